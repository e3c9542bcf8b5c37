//! The evidence: each test on each set of hosts, with its repeats taken together.

use std::collections::{BTreeMap, BTreeSet};

use super::runs::{FleetRun, LoadClass, RunStatus, Scope};
use crate::model::cluster::Roster;

/// The tier of pairs. That of single nodes is 0, and each further one has groups up to twice as large.
pub const PAIRS: u32 = 1;

pub struct HostSetTest {
    pub test: usize,
    pub tier: u32,
    /// In rising order.
    pub hosts: Vec<usize>,
    pub runs: Vec<usize>,
    /// The runs that count against its hosts, worst first.
    pub bad: Vec<usize>,
    pub passes: usize,
    /// Some of its hosts are not known.
    pub is_partial: bool,
}

impl HostSetTest {
    pub fn is_bad(&self) -> bool {
        !self.bad.is_empty()
    }

    pub fn is_good(&self) -> bool {
        self.bad.is_empty() && self.passes > 0
    }

    pub fn has(&self, host: usize) -> bool {
        self.hosts.binary_search(&host).is_ok()
    }
}

pub struct Ledger<'a> {
    pub runs: Vec<FleetRun<'a>>,
    pub tests: Vec<LoadClass<'a>>,
    pub roster: &'a Roster,
    /// Smallest first.
    pub trials: Vec<HostSetTest>,
    /// By host, the places of its trials.
    pub of_host: Vec<Vec<usize>>,
    /// By host, test and tier: the trials that it passed.
    passed: BTreeMap<(usize, usize, u32), usize>,
}

impl<'a> Ledger<'a> {
    pub fn new(runs: Vec<FleetRun<'a>>, tests: Vec<LoadClass<'a>>, roster: &'a Roster) -> Self {
        let mut repeats = BTreeMap::<_, Vec<usize>>::new();
        for (place, run) in runs.iter().enumerate() {
            let nodes = run.case.nodes.max(run.hosts.len());
            let is_partial = run.hosts.len() < nodes;
            let key = (
                nodes.next_power_of_two().ilog2(),
                run.test,
                &run.hosts,
                is_partial.then_some(run.place),
            );
            repeats.entry(key).or_default().push(place);
        }
        let mut trials = Vec::new();
        for ((tier, test, hosts, partial), own) in repeats {
            let mut bad = Vec::from_iter(own.iter().copied().filter(|&run| runs[run].is_bad()));
            bad.sort_by(|&a, &b| {
                runs[a].share().unwrap_or(0.0).total_cmp(&runs[b].share().unwrap_or(0.0))
            });
            let passes = own.iter().filter(|&&run| runs[run].outcome == RunStatus::Passed).count();
            trials.push(HostSetTest {
                test,
                tier,
                hosts: hosts.clone(),
                runs: own,
                bad,
                passes,
                is_partial: partial.is_some(),
            });
        }
        forgive_chance(&mut trials, &runs);
        let mut of_host = vec![Vec::new(); roster.names.len()];
        let mut passed = BTreeMap::new();
        for (place, trial) in trials.iter().enumerate() {
            for &host in &trial.hosts {
                of_host[host].push(place);
                *passed.entry((host, trial.test, trial.tier)).or_default() +=
                    usize::from(trial.is_good());
            }
        }
        Self { runs, tests, roster, trials, of_host, passed }
    }

    pub fn trials_of(&self, host: usize) -> impl Iterator<Item = &HostSetTest> + Clone {
        self.of_host[host].iter().map(|&trial| &self.trials[trial])
    }

    pub fn scope(&self, trial: &HostSetTest) -> Scope {
        self.tests[trial.test].scope
    }

    /// How many trials like this one a host has passed.
    pub fn like_passes(&self, host: usize, trial: &HostSetTest) -> usize {
        self.passed.get(&(host, trial.test, trial.tier)).copied().unwrap_or(0)
    }

    /// Whether a host has passed what a trial asks of it. A larger run clears nobody, because it can hide a loss.
    pub fn is_cleared(&self, host: usize, trial: &HostSetTest) -> bool {
        let is_smaller = |own: &&HostSetTest| {
            (PAIRS..trial.tier).contains(&own.tier) && self.scope(own) >= self.scope(trial)
        };
        self.like_passes(host, trial) > 0
            || (trial.tier > PAIRS
                && self.trials_of(host).filter(is_smaller).any(HostSetTest::is_good))
    }

    /// Whether a trial takes most of the cluster, and so tells no host from the rest.
    pub fn is_at_full_scale(&self, trial: &HostSetTest) -> bool {
        trial.tier > PAIRS && 2 * trial.hosts.len() > self.roster.names.len()
    }

    /// The host that an error in a bad trial's logs names.
    pub fn accused(&self, trial: &HostSetTest) -> Option<usize> {
        trial
            .bad
            .iter()
            .find_map(|&run| self.runs[run].accused(self.roster))
            .filter(|&host| trial.has(host))
    }

    /// Of a bad trial.
    pub fn worst(&self, trial: &HostSetTest) -> &FleetRun<'a> {
        &self.runs[trial.bad[0]]
    }

    /// Each once.
    pub fn logs<'t>(&self, trials: impl IntoIterator<Item = &'t HostSetTest>) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let runs = trials.into_iter().flat_map(|trial| trial.bad.iter().chain(&trial.runs));
        runs.map(|&run| self.runs[run].log)
            .filter(|log| !log.is_empty() && seen.insert(*log))
            .map(String::from)
            .collect()
    }
}

/// A bad run is put down to chance once enough repeats of it have passed; but not wrong values, nor a host that is far out with two partners.
fn forgive_chance(trials: &mut [HostSetTest], runs: &[FleetRun]) {
    let mut companies = BTreeMap::<usize, BTreeSet<Vec<usize>>>::new();
    let is_far_out = |trial: &HostSetTest| trial.bad.iter().any(|&run| runs[run].is_clearly_bad());
    for trial in trials.iter().filter(|trial| trial.passes > 0 && is_far_out(trial)) {
        trial
            .hosts
            .iter()
            .for_each(|&host| _ = companies.entry(host).or_default().insert(trial.hosts.clone()));
    }
    for trial in trials {
        let needed: usize =
            trial.bad.iter().map(|&run| if runs[run].is_clearly_bad() { 3 } else { 2 }).sum();
        let recurs = is_far_out(trial)
            && trial.hosts.iter().any(|host| companies.get(host).is_some_and(|all| all.len() > 1));
        if trial.passes >= needed
            && !recurs
            && !trial.bad.iter().any(|&run| runs[run].gave_wrong_values())
        {
            trial.bad.clear();
        }
    }
}
