//! What a host has yet to pass, though nothing counts against it.

use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use super::runs::{Against, Scope};
use super::trials::{HostSetTest, Ledger, PAIRS};
use super::{HostStatus, HostVerdict};
use crate::base::error::excerpt;
use crate::base::units::{compress_hosts, counted};
use crate::model::scenario::{Case, Scenario};

pub struct Gap {
    pub reason: String,
    /// The test that would close it, if any run was of that.
    pub test: Option<usize>,
}

pub struct HostCoverage<'a> {
    /// By host, the first that it has.
    pub gaps: BTreeMap<usize, Gap>,
    /// The scenario's cases that name their hosts and have no log.
    pub missing: Vec<&'a Case>,
}

impl Scope {
    fn in_words(self) -> &'static str {
        match self {
            Self::Node => "on all its GPUs",
            Self::Rack => "over its rack's NVLink",
            Self::Network => "over the network",
        }
    }
}

/// Whether a trial loads what a scope stands for. Any run on whole nodes loads their GPUs.
fn covers(trial: &HostSetTest, scope: Scope, ledger: &Ledger) -> bool {
    let test = &ledger.tests[trial.test];
    if scope == Scope::Node { test.is_of_whole_nodes() } else { test.scope == scope }
}

/// The test of a scope that most hosts have passed alone or in pairs, and on whole nodes if any was.
pub fn commonest(scope: Scope, ledger: &Ledger) -> Option<usize> {
    let mut counts = BTreeMap::<usize, usize>::new();
    for trial in ledger.trials.iter().filter(|trial| ledger.scope(trial) == scope) {
        *counts.entry(trial.test).or_default() +=
            usize::from(trial.is_good() && trial.tier <= PAIRS);
    }
    counts
        .into_iter()
        .max_by_key(|&(test, count)| (ledger.tests[test].is_of_whole_nodes(), count))
        .map(|own| own.0)
}

/// Whether more than half of the hosts that ran at all are in a trial of some kind.
fn most_have(ledger: &Ledger, is_of_kind: impl Fn(&HostSetTest) -> bool) -> bool {
    let hosts: BTreeSet<&usize> = ledger
        .trials
        .iter()
        .filter(|trial| is_of_kind(trial))
        .flat_map(|trial| &trial.hosts)
        .collect();
    2 * hosts.len() > ledger.of_host.iter().filter(|trials| !trials.is_empty()).count()
}

impl<'a> HostCoverage<'a> {
    pub fn of(ledger: &Ledger, scenario: &'a Scenario) -> Self {
        let is_missing = |case: &&Case| {
            case.hosts.is_some() && case.measured().is_none() && case.failed.is_none()
        };
        let mut coverage = Self {
            gaps: BTreeMap::new(),
            missing: scenario.cases.iter().flatten().filter(is_missing).collect(),
        };
        coverage.add_absent(ledger, scenario);
        for scope in [Scope::Node, Scope::Network, Scope::Rack] {
            coverage.add_scope(scope, ledger);
        }
        coverage.add_tests(ledger);
        coverage
    }

    fn add(&mut self, host: usize, test: Option<usize>, reason: String) {
        self.gaps.entry(host).or_insert(Gap { reason, test });
    }

    /// The hosts that have passed nothing, and those that lack the kind of small run that the scenario has for them.
    fn add_absent(&mut self, ledger: &Ledger, scenario: &Scenario) {
        let roster = ledger.roster;
        let widest = [Scope::Network, Scope::Rack, Scope::Node]
            .into_iter()
            .find_map(|scope| commonest(scope, ledger));
        // A run that cannot be judged takes nothing from what a host has passed.
        for (index, files, why) in scenario.unusable_cases() {
            for host in scenario.hosts_named_by(index).iter().filter_map(|name| roster.find(name)) {
                if !ledger.trials_of(host).any(HostSetTest::is_good) {
                    self.add(
                        host,
                        widest,
                        format!(
                            "Its run in {} cannot be judged: {}.",
                            excerpt(&files.join(", ")),
                            why.message()
                        ),
                    );
                }
            }
        }
        for host in 0..roster.names.len() {
            if roster.inferred.contains(&host) {
                self.add(
                    host,
                    widest,
                    "No log names it; it is a gap in the numbers of the other hosts.".into(),
                );
            } else if ledger.of_host[host].is_empty() {
                self.add(host, widest, "No log includes this host.".into());
            } else if !ledger.trials_of(host).any(HostSetTest::is_good) {
                self.add(host, widest, "It has passed no run.".into());
            }
        }
        for case in self.missing.clone().into_iter().filter(|case| case.nodes <= 2) {
            let scope = Scope::of(case, roster);
            let is_like = |trial: &HostSetTest| {
                trial.is_good()
                    && ledger.scope(trial) == scope
                    && ledger.tests[trial.test].case.op == case.op
            };
            for host in roster
                .hosts_of(case)
                .into_iter()
                .filter(|&host| !ledger.trials_of(host).any(is_like))
            {
                self.add(
                    host,
                    None,
                    format!(
                        "Its {} {} has no log (case {}).",
                        case.op.name(),
                        scope.in_words(),
                        case.index
                    ),
                );
            }
        }
    }

    /// A bad group says little of a host that is in no other run over the network, so that alone leaves no gap.
    fn add_scope(&mut self, scope: Scope, ledger: &Ledger) {
        let is_pass = |trial: &HostSetTest| trial.is_good() && covers(trial, scope, ledger);
        let most_pass_small = most_have(ledger, |trial| trial.tier <= PAIRS && is_pass(trial));
        let most_pass = most_have(ledger, is_pass);
        // A large run that only the model judges is too coarse to stand in for small ones.
        let is_fine = |trial: &HostSetTest| {
            trial.tier <= PAIRS
                || trial
                    .runs
                    .iter()
                    .any(|&run| ledger.runs[run].reference.against != Against::Model)
        };
        let was_meant_to_show = |trial: &HostSetTest| {
            trial.tier <= PAIRS
                || (!trial.is_bad() && trial.runs.iter().any(|&run| ledger.runs[run].gbs.is_none()))
        };
        let test = commonest(scope, ledger).or(commonest(Scope::Network, ledger));
        for host in 0..ledger.roster.names.len() {
            let mut own =
                ledger.trials_of(host).filter(|trial| covers(trial, scope, ledger)).peekable();
            let has_gap = if own.peek().is_none() {
                most_pass
            } else if most_pass_small {
                !own.any(|trial| trial.is_good() && is_fine(trial))
            } else {
                own.clone().any(was_meant_to_show) && !own.any(HostSetTest::is_good)
            };
            let shapes = ledger
                .trials_of(host)
                .map(|trial| ledger.runs[trial.runs[0]].case)
                .map(|case| (case.gpus.len(), case.setup.node.gpus));
            match shapes.max().filter(|(most, all)| scope == Scope::Node && most < all) {
                Some((most, all)) if has_gap => {
                    self.add(host, test, format!("Its runs show only {most} of its {all} GPUs."))
                }
                None if has_gap => self.add(
                    host,
                    test,
                    format!(
                        "It has passed no run {} that was sensitive enough to show a fault in one host.",
                        scope.in_words()
                    ),
                ),
                _ => {}
            }
        }
    }

    /// A host that is left out of a test that most hosts ran alone or in pairs may have hung before it printed a line.
    fn add_tests(&mut self, ledger: &Ledger) {
        for (place, test) in ledger.tests.iter().enumerate() {
            if most_have(ledger, |trial| {
                trial.test == place && trial.tier <= PAIRS && trial.is_good()
            }) {
                let is_like = |trial: &HostSetTest| {
                    ledger.tests[trial.test].case.op == test.case.op
                        && ledger.scope(trial) >= test.scope
                };
                for host in (0..ledger.roster.names.len())
                    .filter(|&host| !ledger.trials_of(host).any(is_like))
                {
                    self.add(
                        host,
                        Some(place),
                        format!(
                            "Most hosts have a run of {} {}, and this one has none.",
                            test.case.op.name(),
                            test.scope.in_words()
                        ),
                    );
                }
            }
        }
    }

    pub fn findings(
        &self,
        ledger: &Ledger,
        hosts: &[HostVerdict],
        scenario: &Scenario,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(first) = self.missing.first() {
            findings.push(Finding {
                kind: "missing".into(),
                text: format!(
                    "No log was given for {} of the scenario, such as {}.",
                    counted(self.missing.len(), "case"),
                    first.name()
                ),
                fails: true,
                cases: self.missing.iter().map(|case| case.index).collect(),
            });
        }
        let has_used_nics = |host: usize| {
            ledger
                .trials_of(host)
                .any(|trial| trial.is_good() && ledger.scope(trial) == Scope::Network)
        };
        let unproven =
            ledger
                .roster
                .named((0..hosts.len()).filter(|&host| {
                    hosts[host].status == HostStatus::Pass && !has_used_nics(host)
                }));
        if !unproven.is_empty() && hosts.len() > 1 && scenario.setup.rails.count() > 0 {
            findings.push(Finding {
                kind: "coverage".into(),
                text: format!(
                    "These hosts pass, but no run has shown that their NICs are healthy: {}.",
                    excerpt(&compress_hosts(&unproven))
                ),
                fails: false,
                cases: Vec::new(),
            });
        }
        findings
    }
}
