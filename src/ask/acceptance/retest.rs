//! The fewest runs that would settle the hosts that neither pass nor fail.

use std::collections::{BTreeMap, BTreeSet};

use super::blame::Blame;
use super::coverage::{HostCoverage, commonest};
use super::parts::BadPart;
use super::planned::{PlannedRun, assign_rounds};
use super::runs::{RunStatus, Scope};
use super::trials::{HostSetTest, Ledger, PAIRS};
use super::{HostStatus, HostVerdict};
use crate::model::scenario::Setup;

struct RetestPlanner<'a> {
    ledger: &'a Ledger<'a>,
    hosts: &'a [HostVerdict],
    runs: Vec<PlannedRun>,
    planned: BTreeSet<(usize, Vec<usize>)>,
    /// By host, how many of those it is in.
    loads: Vec<usize>,
}

impl RetestPlanner<'_> {
    fn add(&mut self, purpose: &str, test: usize, mut hosts: Vec<usize>, has_curve: bool) {
        hosts.sort_unstable();
        if self.planned.insert((test, hosts.clone())) {
            let case = self.ledger.tests[test].case;
            let sizes = if has_curve { &case.sizes[..] } else { &[case.sizes[case.largest_row()]] };
            hosts.iter().for_each(|&host| self.loads[host] += 1);
            self.runs.push(PlannedRun::like(purpose, case, self.ledger.roster.named(hosts), sizes));
        }
    }

    /// Whether two hosts make a pair of a test's scope.
    fn suit(&self, test: usize, host: usize, other: usize) -> bool {
        let rack_of = &self.ledger.roster.rack_of;
        let share_a_rack = rack_of[host].is_some() && rack_of[host] == rack_of[other];
        host != other
            && (rack_of[host].is_none()
                || share_a_rack == (self.ledger.tests[test].scope == Scope::Rack))
    }

    /// A new partner: one that has passed if there is any, and then the least busy and the nearest.
    fn partner(&self, test: usize, host: usize) -> Option<usize> {
        let (ledger, leaf_of) = (self.ledger, &self.ledger.roster.leaf_of);
        let met: BTreeSet<usize> = ledger
            .trials_of(host)
            .filter(|own| own.tier == PAIRS)
            .flat_map(|own| own.hosts.clone())
            .collect();
        let fits = |&other: &usize| {
            self.hosts[other].status != HostStatus::Fail && self.suit(test, host, other)
        };
        let order = |&other: &usize| {
            let is_planned = self.planned.contains(&(test, vec![host.min(other), host.max(other)]));
            (
                met.contains(&other) || is_planned,
                self.hosts[other].status != HostStatus::Pass,
                self.loads[other],
                leaf_of[other] != leaf_of[host],
            )
        };
        (0..self.hosts.len()).filter(fits).min_by_key(order)
    }

    fn with_partner(&mut self, purpose: &str, test: usize, host: usize, has_curve: bool) {
        if let Some(partner) = self.partner(test, host) {
            self.add(purpose, test, vec![host, partner], has_curve);
        }
    }

    /// One run is enough for each suspect: if it passes, another has the blame, and if not, that is its second bad run.
    fn settle_suspect(&mut self, host: usize, trial: &HostSetTest) {
        let (ledger, name) = (self.ledger, &self.hosts[host].host);
        let has_curve =
            trial.is_bad() && matches!(ledger.worst(trial).outcome, RunStatus::SlowSizes(_));
        let again = "whether the failure recurs in three repeats";
        let has_others = self.hosts.len() > 2;
        if trial.tier >= PAIRS
            && has_others
            && (!ledger.is_cleared(host, trial) || trial.is_partial)
        {
            let test =
                if trial.tier == PAIRS { None } else { commonest(ledger.scope(trial), ledger) };
            self.with_partner(
                &format!("whether {name} is bad with another partner"),
                test.unwrap_or(trial.test),
                host,
                has_curve,
            );
        } else if trial.tier > PAIRS && trial.bad.len() > 1 {
            let halves = trial.hosts.split_at(trial.hosts.len() / 2);
            for half in [halves.0, halves.1].into_iter().filter(|half| half.len() > 1) {
                self.add("which half of a bad group is bad", trial.test, half.to_vec(), has_curve);
            }
        } else {
            self.add(again, trial.test, trial.hosts.clone(), has_curve);
        }
    }

    /// Each of its hosts once, in the test that showed it.
    fn test_after_repair(&mut self, part: &BadPart) {
        let (ledger, verdicts) = (self.ledger, self.hosts);
        let purpose = format!("whether {} is healthy once it is fixed", part.name(ledger).1);
        let (first, held) = (&ledger.trials[part.trials[0]], part.held_hosts(ledger.roster));
        let has_failed = |host: &usize| verdicts[*host].status == HostStatus::Fail;
        let mut left: BTreeSet<usize> =
            held.iter().copied().filter(|host| !has_failed(host)).collect();
        if first.tier == PAIRS && part.shows_inside() {
            for pair in Vec::from_iter(left.clone()).chunks(2) {
                if let Some(&[a, b]) = Some(pair)
                    .filter(|pair| pair.len() == 2 && self.suit(first.test, pair[0], pair[1]))
                {
                    self.add(&purpose, first.test, vec![a, b], false);
                    left.retain(|host| !pair.contains(host));
                }
            }
        }
        let trials = part
            .trials
            .iter()
            .map(|&trial| &ledger.trials[trial])
            .filter(|trial| !trial.hosts.iter().any(has_failed));
        left.extend(trials.clone().flat_map(|trial| &trial.hosts).filter(|_| held.is_empty()));
        for trial in trials.filter(|trial| !trial.is_partial) {
            if trial.hosts.iter().filter(|host| left.remove(host)).count() > 0 {
                self.add(&purpose, trial.test, trial.hosts.clone(), false);
            }
        }
    }

    /// Two to a run, since most will pass.
    fn test_untested(&mut self, coverage: &HostCoverage) {
        for &case in &coverage.missing {
            let hosts = self.ledger.roster.hosts_of(case);
            if hosts.iter().all(|&host| self.hosts[host].status != HostStatus::Fail) {
                hosts.iter().filter(|_| case.nodes <= 2).for_each(|&host| self.loads[host] += 1);
                self.runs.push(PlannedRun::like(
                    "the result of a run that has no log",
                    case,
                    self.ledger.roster.named(hosts),
                    &case.sizes,
                ));
            }
        }
        let (mut waiting, purpose) =
            (BTreeMap::<usize, Vec<usize>>::new(), "whether an untested host is healthy");
        for (&host, gap) in &coverage.gaps {
            let is_waiting =
                self.hosts[host].status == HostStatus::Untested && self.loads[host] == 0;
            let Some(test) = gap.test.filter(|_| is_waiting) else { continue };
            let others = waiting.entry(test).or_default();
            match others.iter().position(|&other| self.suit(test, host, other)) {
                _ if self.ledger.tests[test].scope == Scope::Node => {
                    self.add(purpose, test, vec![host], false)
                }
                Some(place) => self.add(purpose, test, vec![others.remove(place), host], false),
                None => others.push(host),
            }
        }
        for (test, hosts) in waiting {
            hosts.into_iter().for_each(|host| self.with_partner(purpose, test, host, false));
        }
    }
}

pub fn runs(
    ledger: &Ledger,
    blame: &Blame,
    coverage: &HostCoverage,
    hosts: &[HostVerdict],
    setup: &Setup,
) -> Vec<PlannedRun> {
    let mut planner = RetestPlanner {
        ledger,
        hosts,
        runs: Vec::new(),
        planned: BTreeSet::new(),
        loads: vec![0; hosts.len()],
    };
    let held: BTreeSet<usize> =
        blame.parts.iter().flat_map(|part| part.held_hosts(ledger.roster)).copied().collect();
    for host in (0..hosts.len())
        .filter(|host| hosts[*host].status == HostStatus::Suspect && !held.contains(host))
    {
        let listed = blame.suspected.get(&host).map(|trials| &ledger.trials[trials[0]]);
        let unproven = || {
            ledger.trials_of(host).find(|trial| trial.is_bad() && !ledger.is_cleared(host, trial))
        };
        listed.or_else(unproven).into_iter().for_each(|trial| planner.settle_suspect(host, trial));
    }
    blame.parts.iter().for_each(|part| planner.test_after_repair(part));
    planner.test_untested(coverage);
    assign_rounds(&mut planner.runs, ledger.roster, setup);
    planner.runs
}
