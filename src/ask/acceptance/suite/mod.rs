//! The runs of an acceptance: what they are, how long they take, and what they would catch.

mod catches;
mod plan;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

pub use catches::Catch;

use super::planned::{self, PlannedRun};
use crate::ask::baseline::{Policy, predict_each_kind_once};
use crate::base::error::{Error, Result, excerpt};
use crate::base::units::{Bytes, compress_hosts, counted};
use crate::model::cluster::Roster;
use crate::model::operation::{CALLS, DEFAULT_REPEATS};
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::{Case, Scenario};
use crate::sim::predict::{Model, Prediction};

/// Past this, the scenario of a suite would be too large to read back.
const MAX_HOSTS: usize = 16_384;
/// To launch a run and connect its ranks: so many seconds, and so many for each doubling of them. Both are guessed.
const START_S: (f64, f64) = (5.0, 2.0);

/// The runs that an acceptance should make.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Suite {
    /// The scenario's name.
    pub name: Option<String>,
    /// The cluster with those runs as its cases, as TOML for `measure nccl` and `accept`.
    pub scenario: String,
    /// The runs, by round.
    pub runs: Vec<PlannedRun>,
    /// How often `measure nccl` makes each, unless it is told otherwise.
    pub repeats: usize,
    /// About how long that takes, with the runs of each round made at once.
    pub duration_s: f64,
    /// The faults that were simulated, and whether the runs would catch each.
    pub faults: Vec<Catch>,
    /// What was taken for granted.
    pub notes: Vec<String>,
    /// The scenario has been written to a file, so its text need not repeat it.
    #[serde(skip)]
    pub(crate) is_saved: bool,
}

/// nccl-tests times each size out of place, and then in place.
fn seconds(case: &Case, rows: &[Prediction]) -> f64 {
    let calls = 2.0 * CALLS.iter().sum::<usize>() as f64;
    START_S.0
        + START_S.1 * (case.ranks() as f64).log2()
        + calls * rows.iter().map(|row| row.time_us).sum::<f64>() / 1e6
}

/// The hardware, with every host listed.
fn with_hosts(scenario: &Scenario, notes: &mut Vec<String>) -> Result<toml::Table> {
    let fabric = &scenario.setup.fabric;
    let mut hardware = scenario.hardware()?;
    let mut names = Roster::of(scenario).names;
    let of_cases = scenario.cases.iter().flatten().map(|case| case.nodes).max();
    let count = fabric.nodes.or(of_cases).unwrap_or(0).max(names.len());
    if count == 0 {
        return Err(Error::bad_input(
            "a suite needs the cluster's hosts; give them as --hosts 'n[01-16]', or as `fabric.hosts`",
        ));
    } else if count > MAX_HOSTS {
        return Err(Error::bad_input(format!(
            "{count} hosts are past the limit of {MAX_HOSTS} for a suite"
        )));
    } else if !fabric.hosts.is_empty() {
        return Ok(hardware);
    } else if names.len() < count {
        names = (1..=count)
            .map(|number| format!("node{number:0width$}", width = count.to_string().len()))
            .collect();
        notes.push(format!(
            "nothing lists the hosts, so they are called {}; give their names as --hosts",
            compress_hosts(&names)
        ));
    }
    let fabric = hardware.entry("fabric").or_insert(toml::Table::new().into());
    fabric
        .as_table_mut()
        .expect("it was read as a table")
        .insert("hosts".into(), compress_hosts(&names).into());
    Ok(hardware)
}

/// With `only`, the other hosts keep their places in the fabric and are in no run.
pub fn suite(
    scenario: &Scenario,
    only: Option<&[String]>,
    size: Bytes,
    policy: &Policy,
    model: Model,
) -> Result<Suite> {
    if size < LARGE_SIZE {
        return Err(Error::bad_input(format!(
            "a suite needs a size of at least {LARGE_SIZE}, or it would not load the links"
        )));
    }
    let mut notes = Vec::new();
    let hardware = with_hosts(scenario, &mut notes)?;
    let read = |runs: &[PlannedRun]| {
        scenario.sibling("the suite", &planned::document(hardware.clone(), runs))
    };
    let site = read(&[])?;
    let roster = Roster::of(&site);
    let ops = catches::ops_for_pairs(&site, size, model);
    let place = |name: &String| {
        roster.find(name).ok_or_else(|| {
            Error::bad_input(format!(
                "the host {} is not in the scenario's `fabric.hosts`; add it there, in its place",
                excerpt(name)
            ))
        })
    };
    let tested = match only {
        Some(names) => names.iter().map(place).collect::<Result<_>>()?,
        None => (0..roster.names.len()).collect(),
    };
    let mut runs = plan::runs(&roster, &tested, &site.setup, &ops, size);
    if runs.is_empty() {
        return Err(Error::bad_input(
            "a suite needs two GPUs in a node, or two nodes with `[rails]` between them",
        ));
    } else if site.setup.rails.count() == 0
        && roster.names.len() > site.setup.node.nvlink_domain_nodes
    {
        notes.push("the scenario has no `[rails]`, so no run tests the network".into());
    }
    if !site.setup.library.kind.is_like_nccl() {
        notes.push(
            "`measure nccl` runs only NCCL and RCCL, so these runs need that library's own tests"
                .into(),
        );
    }
    planned::assign_rounds(&mut runs, &roster, &site.setup);
    let design = read(&runs)?;
    let cases = design.runnable_cases()?;
    let predictions = predict_each_kind_once(&cases, model)?;
    let mut longest = BTreeMap::<Option<usize>, f64>::new();
    for (case, rows) in cases.iter().zip(&predictions) {
        let most = longest.entry(case.round).or_default();
        *most = most.max(seconds(case, rows));
    }
    let mut suite = Suite {
        name: scenario.name.clone(),
        scenario: planned::scenario(hardware, &runs),
        repeats: DEFAULT_REPEATS.into(),
        duration_s: f64::from(DEFAULT_REPEATS) * longest.values().sum::<f64>(),
        faults: catches::catches(&design, &runs, &predictions, policy, model)?,
        runs,
        notes,
        is_saved: false,
    };
    suite.scenario.insert_str(0, &suite.heading());
    Ok(suite)
}

impl Suite {
    pub(crate) fn set_repeats(&mut self, repeats: u16) {
        self.duration_s *= f64::from(repeats) / self.repeats as f64;
        self.repeats = repeats.into();
    }

    pub(crate) fn summary(&self) -> String {
        let rounds = self.runs.last().map_or(0, |run| run.round);
        format!(
            "The suite has {} in {}. With {} of each, it takes about {:.0} min if no run hangs. It would catch {} of the {} faults that were simulated.",
            counted(self.runs.len(), "run"),
            counted(rounds, "round"),
            counted(self.repeats, "repeat"),
            (self.duration_s / 60.0).ceil(),
            self.faults.iter().filter(|fault| fault.caught).count(),
            self.faults.len()
        )
    }

    /// Comments for the top of its scenario.
    fn heading(&self) -> String {
        let listed = |lead: &str, caught: bool| {
            let mut by_kind = Vec::<(&str, Vec<&str>)>::new();
            for fault in self.faults.iter().filter(|fault| fault.caught == caught) {
                if by_kind.last().is_none_or(|own| own.0 != fault.fault) {
                    by_kind.push((&fault.fault, Vec::new()));
                }
                by_kind
                    .last_mut()
                    .expect("one was added")
                    .1
                    .extend(Some(fault.place.as_str()).filter(|own| !own.is_empty()));
            }
            let line = |(kind, places): (&str, Vec<&str>)| {
                format!("\n- {kind}: {}", places.join("; ")).trim_end_matches([':', ' ']).to_owned()
            };
            (!by_kind.is_empty())
                .then(|| lead.to_owned() + &String::from_iter(by_kind.into_iter().map(line)))
        };
        let lead = "An acceptance suite: run it with `railcast measure nccl`, and judge the logs with `railcast accept`.";
        let parts = [
            Some(lead.into()),
            Some(self.summary()),
            listed("Caught:", true),
            listed("Missed:", false),
        ];
        let text = Vec::from_iter(parts.into_iter().flatten()).join("\n");
        textwrap::fill(
            &text,
            textwrap::Options::new(98).word_splitter(textwrap::WordSplitter::NoHyphenation),
        )
        .lines()
        .map(|line| format!("# {line}\n"))
        .collect()
    }
}
