//! Accepting a fleet: the runs to make, and from their logs the hosts that may go into service.

mod blame;
mod causes;
mod coverage;
mod evidence;
mod hosts;
mod levels;
mod parts;
mod planned;
mod retest;
mod runs;
mod suite;
mod trials;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

pub use planned::PlannedRun;
pub use suite::{Catch, Suite, suite};

use crate::ask::check::{Settled, Unjudged};
use crate::base::error::{Error, Result};
use crate::base::units::{compress_hosts, short_host};
use crate::model::cause::CauseKind;
use crate::model::cluster::Roster;
use crate::read::LinkTests;
use crate::sim::predict::Model;
use blame::Blame;
use coverage::HostCoverage;
use trials::Ledger;

/// How a scenario of runs to repeat begins.
pub const RETEST_MARK: &str = "# Runs that `railcast accept` asks for";

/// The verdict on each host of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Acceptance {
    /// The scenario's name.
    pub name: Option<String>,
    /// Those of the fabric in its order, then any others that a run names.
    pub hosts: Vec<HostVerdict>,
    /// The leaves, racks and rails that are at fault.
    pub parts: Vec<Part>,
    /// What holds of the cluster as a whole, and blames no host.
    pub findings: Vec<Finding>,
    /// The hosts that fail, as a Slurm host list.
    pub drain: String,
    /// Those that are suspect or untested, in the same form.
    pub hold: String,
    /// The fewest runs that would settle those.
    pub retest: Vec<PlannedRun>,
    /// Every run, beside what it was held against.
    pub runs: Vec<JudgedRun>,
    /// The runs that cannot be simulated.
    pub unjudged: Vec<Unjudged>,
    /// What was taken for granted.
    pub notes: Vec<String>,
    #[serde(skip)]
    retest_scenario: String,
}

/// Whether a host may go into service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HostStatus {
    /// The runs single it out.
    Fail,
    /// It may be what made a run slow or fail, it is behind a bad part, or its snapshot shows a bad port.
    Suspect,
    /// No run shows whether it is sound.
    Untested,
    /// It has passed its runs, but for any that another's fault explains.
    Pass,
}

/// The verdict on one host.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HostVerdict {
    /// Its name.
    pub host: String,
    /// The verdict.
    pub status: HostStatus,
    /// The evidence, in sentences.
    pub reasons: Vec<String>,
    /// The logs of its runs, of which those that count against it come first.
    pub logs: Vec<String>,
    /// The likeliest: a kind of fault, `crash`, `hang`, `wrong-values` or `unexplained`.
    pub cause: Option<String>,
    /// The adapter that a log's error names, or to which its bad runs were held.
    pub adapter: Option<String>,
    /// Its leaf, where that is known.
    pub leaf: Option<String>,
    /// Its NVLink rack, if it is in one.
    pub rack: Option<String>,
}

impl HostVerdict {
    /// Its `cause`, if it has one that railcast knows.
    pub fn cause(&self) -> Option<CauseKind> {
        CauseKind::from_name(self.cause.as_deref()?)
    }
}

/// A part that many hosts share, and that is at fault.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Part {
    /// `leaf`, `rack` or `rail`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The hosts that depend on it.
    pub hosts: Vec<String>,
    /// The evidence.
    pub reason: String,
    /// The logs of the runs that it explains.
    pub logs: Vec<String>,
}

/// Something about the whole cluster.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// `shortfall`, `undecided`, `inconsistent`, `slow-sizes`, `two-levels`, `failures`, `unexplained`, `missing`, `coverage`, `incast` or `slow-memory`.
    pub kind: String,
    /// In sentences.
    pub text: String,
    /// Whether it keeps the cluster from being accepted.
    pub fails: bool,
    /// The cases that it is about.
    pub cases: Vec<usize>,
}

/// One run; each repeat of a case is one.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct JudgedRun {
    /// Its place in the scenario.
    pub case: usize,
    /// The operation.
    pub op: String,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The file that holds it.
    pub log: String,
    /// `healthy`, `slow` or `failed`; or `undecided` if it says nothing of its hosts.
    pub verdict: String,
    /// Its busbw.
    pub measured_gbs: Option<f64>,
    /// What it was held against: its `peers`, a `frozen` threshold, or the `model`.
    pub against: String,
    /// The busbw that those give.
    pub reference_gbs: f64,
    /// The least that passes.
    pub threshold_gbs: f64,
}

impl Acceptance {
    /// Whether every host passes, and nothing is wrong with the cluster.
    pub fn passes(&self) -> bool {
        self.hosts.iter().all(|host| host.status == HostStatus::Pass)
            && self.parts.is_empty()
            && self.unjudged.is_empty()
            && !self.findings.iter().any(|finding| finding.fails)
    }

    /// The runs of [`Self::retest`], as a scenario for `measure nccl`.
    pub fn retest_scenario(&self) -> &str {
        &self.retest_scenario
    }
}

pub fn no_runs() -> Error {
    Error::bad_input(
        "there is no run to judge; give the folder of nccl-tests logs after the scenario",
    )
}

pub fn accept(settled: &Settled, link_tests: &LinkTests, model: Model) -> Result<Acceptance> {
    let cases = settled.scenario.runnable_cases()?;
    let roster = &settled.roster;
    let (mut runs, tests) = runs::gather(&cases, settled);
    if runs.is_empty() {
        return Err(no_runs());
    } else if roster.names.is_empty() {
        return Err(Error::bad_input(
            "no log names its hosts; keep the `Rank ... on HOST` lines of nccl-tests, or list `fabric.hosts` and put the hosts in each log's name",
        ));
    }
    let mut findings = levels::judge(&mut runs, &tests, &cases, settled);
    let ledger = Ledger::new(runs, tests, roster);
    let blame = Blame::of(&ledger);
    findings.extend(blame.findings(&ledger));
    let coverage = HostCoverage::of(&ledger, &settled.scenario);
    let mut hosts = hosts::verdicts(&ledger, &blame, &coverage, settled, model);
    findings.extend(coverage.findings(&ledger, &hosts, &settled.scenario));
    let retest = retest::runs(&ledger, &blame, &coverage, &hosts, &settled.scenario.setup);
    findings.extend(evidence::findings(link_tests, &settled.scenario.setup, &mut hosts));
    let listed = |wanted: &[HostStatus]| {
        let names = slurm_names(roster)
            .into_iter()
            .zip(&hosts)
            .filter(|(_, own)| wanted.contains(&own.status));
        compress_hosts(&Vec::from_iter(names.map(|(name, _)| name)))
    };
    let heading = format!(
        "{RETEST_MARK}. Make them with `railcast measure nccl`,\n# and give their logs beside the others.\n"
    );
    Ok(Acceptance {
        name: settled.scenario.name.clone(),
        parts: blame.parts.iter().map(|part| part.described(&ledger)).collect(),
        findings,
        drain: listed(&[HostStatus::Fail]),
        hold: listed(&[HostStatus::Suspect, HostStatus::Untested]),
        retest_scenario: heading + &planned::scenario(settled.scenario.hardware()?, &retest),
        retest,
        runs: ledger.runs.iter().map(|run| run.judged(roster)).collect(),
        unjudged: crate::ask::check::unjudged(&settled.scenario),
        notes: notes(&ledger, settled),
        hosts,
    })
}

/// Slurm knows a node without its domain, unless that is all that tells two apart.
fn slurm_names(roster: &Roster) -> Vec<String> {
    let short: Vec<String> = roster.names.iter().map(|name| short_host(name)).collect();
    let is_distinct = short.iter().collect::<BTreeSet<_>>().len() == short.len();
    let name = |(name, short): (&String, &String)| match name.split_once('.') {
        Some((first, _)) if is_distinct && !short.contains('.') => first.to_owned(),
        _ => name.clone(),
    };
    roster.names.iter().zip(&short).map(name).collect()
}

fn notes(ledger: &Ledger, settled: &Settled) -> Vec<String> {
    let roster = ledger.roster;
    let fabric = &settled.scenario.setup.fabric;
    let setup = &settled.scenario.setup;
    let may_have_racks = setup.assumes("node.nvlink_domain_nodes")
        && !settled.scenario.catalog().rack_sizes(&setup.node.gpu_name).is_empty();
    let unfrozen = ledger
        .runs
        .iter()
        .filter(|run| run.gbs.is_some() && !settled.rule(run.case).is_frozen())
        .count();
    let unnamed = fabric.nodes.unwrap_or(0).saturating_sub(roster.names.len());
    let notes = [
        may_have_racks.then(|| {
            "nothing says which hosts share NVLink, so pairs across racks may pass for slow; give `node.nvlink_domain_nodes` with `fabric.hosts`, or Slurm's topology.conf".into()
        }),
        (unnamed > 0).then(|| format!("the fabric has {unnamed} more nodes, which nothing names and no run tests; list `fabric.hosts`")),
        roster.is_placed_by_number.then(|| "hosts are taken to be cabled in the order of their numbers; `fabric.hosts` states the order".into()),
        (roster.leaves.is_empty() && fabric.hosts.is_empty() && roster.names.len() > 2).then(|| {
            "nothing lists the hosts, so no leaf can be blamed and a host that has no log goes unnoticed; give `fabric.hosts`, or Slurm's topology.conf".into()
        }),
        (settled.policy.frozen.is_some() && unfrozen > 0)
            .then(|| format!("no frozen threshold fits {unfrozen} of the runs, which are compared with their peers and with the model")),
    ];
    notes.into_iter().flatten().collect()
}
