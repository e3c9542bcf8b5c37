//! The runs behind an acceptance, each with its hosts and the test that it is of.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::JudgedRun;
use crate::ask::baseline::{SlowSizes, nic_choice};
use crate::ask::check::Settled;
use crate::base::error::excerpt;
use crate::base::units::{compress_hosts, expand_hosts};
use crate::model::cluster::{Reach, Roster};
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::Case;

/// A loss is beyond doubt at this many times the margin.
const CLEAR_LOSS: f64 = 1.5;
/// Of a host's name, as `-`, `_` or `.` divide it.
const MAX_NAME_PARTS: usize = 8;

/// What a run's traffic goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Node,
    Rack,
    Network,
}

/// Runs that load the same parts of a host. Passing one says nothing of another.
pub struct LoadClass<'a> {
    /// Its smallest run that finished, if any did.
    pub case: &'a Case,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Against {
    Peers,
    Frozen,
    Model,
}

/// Figures are busbw in GB/s.
#[derive(Clone, Copy)]
pub struct Reference {
    pub against: Against,
    pub gbs: f64,
    pub floor: f64,
}

#[derive(Clone, PartialEq)]
pub enum RunStatus {
    Passed,
    Slow,
    /// Slow only on hardware that was guessed; with the command that would settle that.
    Undecided(String),
    SlowSizes(SlowSizes),
    Failed(String),
    /// It says nothing of its hosts, for this reason.
    Silent(&'static str),
}

pub struct FleetRun<'a> {
    /// Its case's place among those that can be run.
    pub place: usize,
    pub case: &'a Case,
    pub log: &'a str,
    /// In rising order. They may be fewer than its nodes.
    pub hosts: Vec<usize>,
    pub test: usize,
    pub gbs: Option<f64>,
    pub reference: Reference,
    pub outcome: RunStatus,
}

impl Scope {
    pub fn of(case: &Case, roster: &Roster) -> Self {
        match roster.reach(case) {
            _ if case.nodes == 1 => Self::Node,
            Some(Reach::Nvlink) => Self::Rack,
            None if case.nodes <= case.setup.node.nvlink_domain_nodes => Self::Rack,
            _ => Self::Network,
        }
    }
}

impl LoadClass<'_> {
    /// Whether it takes all of a node's GPUs and NICs.
    pub fn is_of_whole_nodes(&self) -> bool {
        let names_one_nic =
            crate::ask::diagnose::rail_of(self.case).is_some() && self.case.setup.rails.count() > 1;
        self.case.gpus.len() == self.case.setup.node.gpus && !names_one_nic
    }
}

impl FleetRun<'_> {
    pub fn is_bad(&self) -> bool {
        !matches!(self.outcome, RunStatus::Passed | RunStatus::Silent(_))
    }

    /// What it measured, over its reference.
    pub fn share(&self) -> Option<f64> {
        Some(self.gbs? / self.reference.gbs)
    }

    /// Whether it is too bad to be chance.
    pub fn is_clearly_bad(&self) -> bool {
        match &self.outcome {
            RunStatus::Failed(_) => true,
            RunStatus::Slow => {
                self.share() < Some((self.reference.floor / self.reference.gbs).powf(CLEAR_LOSS))
            }
            _ => false,
        }
    }

    pub fn gave_wrong_values(&self) -> bool {
        matches!(&self.outcome, RunStatus::Failed(why) if why.contains("wrong values"))
    }

    /// The host that an error in its log names.
    pub fn accused(&self, roster: &Roster) -> Option<usize> {
        roster.find(&self.case.files.error.as_ref().filter(|_| self.is_bad())?.host)
    }

    /// As a sentence, seen from one of its hosts or from none.
    pub fn in_words(&self, from: Option<usize>, roster: &Roster) -> String {
        let others = roster.named(self.hosts.iter().copied().filter(|&host| Some(host) != from));
        let peers = match (from, &others[..]) {
            (Some(_), []) if self.case.nodes == 1 => "alone".into(),
            (_, []) => format!("on {} x {}", self.case.nodes, self.case.gpus.len()),
            (Some(_), _) => format!("with {}", excerpt(&compress_hosts(&others))),
            (None, _) => format!("on {}", excerpt(&compress_hosts(&others))),
        };
        let rail =
            crate::ask::diagnose::rail_of(self.case).filter(|_| self.case.setup.rails.count() > 1);
        let gbs = self.gbs.unwrap_or(0.0);
        let Reference { against, gbs: usual, .. } = self.reference;
        let against = match against {
            Against::Peers => "of its peers",
            Against::Frozen => "that was frozen",
            Against::Model => "that is predicted",
        };
        let slow = format!(
            "gave {gbs:.2}, {:.0}% under the {usual:.2} {against}",
            100.0 * (1.0 - gbs / usual)
        );
        let what = match &self.outcome {
            RunStatus::Passed => format!("gave {gbs:.2}"),
            RunStatus::Slow => slow,
            RunStatus::Undecided(command) => {
                format!("{slow} on hardware that was guessed; `{command}` settles that")
            }
            RunStatus::SlowSizes(stretch) => stretch.to_string(),
            RunStatus::Failed(why) => format!("failed: {}", excerpt(why.trim_end_matches('.'))),
            RunStatus::Silent(why) => (*why).into(),
        };
        let log = if self.log.is_empty() {
            format!("case {}", self.case.index)
        } else {
            excerpt(self.log)
        };
        let rail = rail.map_or(String::new(), |rail| format!(" over {rail}"));
        format!("{} {peers}{rail} {what} ({log})", self.case.op.name())
    }

    pub fn judged(&self, roster: &Roster) -> JudgedRun {
        let verdict = match self.outcome {
            RunStatus::Passed => "healthy",
            RunStatus::Slow | RunStatus::SlowSizes(_) => "slow",
            RunStatus::Failed(_) => "failed",
            RunStatus::Undecided(_) | RunStatus::Silent(_) => "undecided",
        };
        let against = match self.reference.against {
            Against::Peers => "peers",
            Against::Frozen => "frozen",
            Against::Model => "model",
        };
        JudgedRun {
            case: self.case.index,
            op: self.case.op.name().into(),
            hosts: roster.named(self.hosts.iter().copied()),
            log: self.log.into(),
            verdict: verdict.into(),
            measured_gbs: self.gbs,
            against: against.into(),
            reference_gbs: self.reference.gbs,
            threshold_gbs: self.reference.floor,
        }
    }
}

/// A run that fails early lists no ranks, but scripts put the hosts in the name of its log.
fn hosts_in_name(log: &str, roster: &Roster) -> BTreeSet<usize> {
    let name = Path::new(log).file_name().unwrap_or_default().to_string_lossy();
    let mut found = BTreeSet::new();
    for word in name.split(['_', '.', ' ', '+']).filter(|word| word.contains('[')) {
        let starts = [0].into_iter().chain(word.match_indices('-').map(|(at, _)| at + 1));
        let listed =
            starts.filter_map(|start| expand_hosts(&word[start..], roster.names.len()).ok());
        found.extend(listed.flatten().filter_map(|host| roster.find(&host)));
    }
    let ends: Vec<usize> = name
        .match_indices(['-', '_', '.', ',', ' ', '+'])
        .map(|(at, _)| at)
        .chain([name.len()])
        .collect();
    let mut part = 0;
    while part < ends.len() {
        let start = if part == 0 { 0 } else { ends[part - 1] + 1 };
        // The longest name wins, as `gpu-1-10` must over `gpu-1`. A dot would pass for the start of a domain.
        let host_to = |last: usize| {
            Some(&name[start..ends[last]])
                .filter(|own| !own.contains('.'))
                .and_then(|own| roster.find(own))
        };
        let longest = (part..ends.len().min(part + MAX_NAME_PARTS))
            .rev()
            .find_map(|last| Some((host_to(last)?, last)));
        found.extend(longest.map(|own| own.0));
        part = longest.map_or(part, |own| own.1) + 1;
    }
    found
}

fn hosts_of(case: &Case, log: &str, roster: &Roster) -> Vec<usize> {
    if case.hosts.is_some() {
        return roster.hosts_of(case);
    }
    let mut hosts = hosts_in_name(log, roster);
    if case.failed.is_some() {
        hosts.extend(case.files.error.as_ref().and_then(|error| roster.find(&error.host)));
    } else if hosts.len() != case.nodes {
        hosts.clear();
    }
    Vec::from_iter(hosts)
}

/// Every run, as yet held only against its case's own threshold; and the tests.
pub fn gather<'a>(
    cases: &[&'a Case],
    settled: &Settled,
) -> (Vec<FleetRun<'a>>, Vec<LoadClass<'a>>) {
    let roster = &settled.roster;
    let mut runs = Vec::new();
    for (place, (&case, expected)) in cases.iter().zip(&settled.expected).enumerate() {
        let rule = settled.rule(case);
        let against = if rule.is_frozen() { Against::Frozen } else { Against::Model };
        let reference = Reference {
            against,
            gbs: rule.reference_gbs(expected),
            floor: rule.threshold_gbs(expected),
        };
        let first_log = case.files.logs.first().map_or("", String::as_str);
        let mut add = |log: &'a str, gbs, outcome| {
            runs.push(FleetRun {
                place,
                case,
                log,
                hosts: hosts_of(case, log, roster),
                test: 0,
                gbs,
                reference,
                outcome,
            });
        };
        match case.failure_or_hang() {
            Some(why)
                if why.contains("DUE TO PREEMPTION") || why.contains("DUE TO JOB REQUEUE") =>
            {
                add(first_log, None, RunStatus::Silent("was stopped by the scheduler"));
            }
            Some(why) => add(first_log, None, RunStatus::Failed(why.clone())),
            None if expected.busbw_gbs > 0.0 => case
                .runs()
                .into_iter()
                .for_each(|(gbs, log)| add(log, Some(gbs), RunStatus::Passed)),
            None => {}
        }
    }
    let tests = assign_tests(&mut runs, roster);
    (runs, tests)
}

fn assign_tests<'a>(runs: &mut [FleetRun<'a>], roster: &Roster) -> Vec<LoadClass<'a>> {
    let mut tests = Vec::<LoadClass>::new();
    let mut counts = Vec::new();
    let mut known = BTreeMap::new();
    let (finished, failed): (Vec<&mut FleetRun>, Vec<&mut FleetRun>) =
        runs.iter_mut().partition(|run| run.gbs.is_some());
    for run in finished.into_iter().chain(failed) {
        let case = run.case;
        let scope = match Scope::of(case, roster) {
            Scope::Node if run.hosts.len() > 1 => Scope::Network,
            scope => scope,
        };
        // The log of a run that failed shows little of what it was, so it is taken for the likest that others finished.
        let likeness = |&test: &usize| {
            let other = tests[test].case;
            (
                nic_choice(other) == nic_choice(case),
                other.gpus == case.gpus,
                other.op == case.op,
                counts[test],
            )
        };
        let likest = (0..tests.len())
            .filter(|&test| run.gbs.is_none() && tests[test].scope == scope)
            .max_by_key(likeness);
        let settings = case
            .settings()
            .into_iter()
            .filter(|own| !own.starts_with("NCCL_DEBUG"))
            .collect::<Vec<_>>();
        let algorithm = case.algorithm.as_ref().map(|name| &name.value);
        let key = (
            scope,
            case.op,
            &case.gpus,
            settings,
            algorithm,
            case.sizes[case.largest_row()] >= LARGE_SIZE,
        );
        run.test = likest.unwrap_or_else(|| *known.entry(key).or_insert(tests.len()));
        if run.test == tests.len() {
            tests.push(LoadClass { case, scope });
            counts.push(0);
        }
        counts[run.test] += 1;
        if run.gbs.is_some() && case.nodes < tests[run.test].case.nodes {
            tests[run.test].case = case;
        }
    }
    tests
}
