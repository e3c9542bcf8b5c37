//! Finds the fewest hosts and parts that explain the bad runs.
//!
//! Small runs are weighed first, and what they show is never taken back. So a larger run can only add to the findings.

use std::collections::{BTreeMap, BTreeSet};

use statrs::distribution::{Binomial, DiscreteCDF};

use super::Finding;
use super::parts::BadPart;
use super::runs::RunStatus;
use super::trials::{HostSetTest, Ledger, PAIRS};

/// Points against a host: for a bad run whose other hosts have all passed elsewhere, or whose error names it.
const SINGLED_OUT: u32 = 3;
/// For one whose other hosts are in no bad run without it.
const IN_COMMON: u32 = 2;
const FAILING: u32 = 6;
/// A host fails on its count of bad runs only if chance would give that less often than this.
const CHANCE: f64 = 1e-3;
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct Blame {
    /// By host, the trials that count against it.
    pub failed: BTreeMap<usize, Vec<usize>>,
    pub suspected: BTreeMap<usize, Vec<usize>>,
    pub parts: Vec<BadPart>,
    /// Bad trials that point at no host: at full scale, or on hosts that are not known.
    unexplained: Vec<usize>,
}

impl Blame {
    pub fn of(ledger: &Ledger) -> Self {
        let mut blame = Self::default();
        blame.fail_by_own_errors(ledger);
        for tier in ledger.trials.iter().map(|trial| trial.tier).collect::<BTreeSet<u32>>() {
            blame.find_parts(tier, ledger);
            while blame.fail_singled_out(tier, ledger) || blame.fail_erratic(tier, ledger) {}
            blame.suspect(tier, ledger);
        }
        for host in Vec::from_iter(blame.failed.keys().copied()) {
            let is_its_own = |place: &usize| {
                let trial = &ledger.trials[*place];
                let has_other = trial
                    .hosts
                    .iter()
                    .any(|other| *other != host && blame.failed.contains_key(other));
                trial.is_bad()
                    && !has_other
                    && !blame.failed[&host].contains(place)
                    && !blame.parts.iter().any(|part| part.explains(trial, ledger))
            };
            let further = Vec::from_iter(ledger.of_host[host].iter().copied().filter(is_its_own));
            blame.failed.entry(host).or_default().extend(further);
            blame.suspected.remove(&host);
        }
        blame
    }

    pub fn is_explained(&self, trial: &HostSetTest, ledger: &Ledger) -> bool {
        trial.hosts.iter().any(|host| self.failed.contains_key(host))
            || self.parts.iter().any(|part| part.explains(trial, ledger))
    }

    fn has_suspect(&self, trial: &HostSetTest) -> bool {
        trial.hosts.iter().any(|host| self.suspected.contains_key(host))
    }

    /// The bad trials up to a tier that nothing explains yet.
    fn open(&self, tier: u32, ledger: &Ledger) -> Vec<usize> {
        let is_open = |trial: &HostSetTest| {
            trial.tier <= tier && trial.is_bad() && !self.is_explained(trial, ledger)
        };
        (0..ledger.trials.len()).filter(|&trial| is_open(&ledger.trials[trial])).collect()
    }

    /// An error of a host's own hardware needs no second run.
    fn fail_by_own_errors(&mut self, ledger: &Ledger) {
        for (place, trial) in ledger.trials.iter().enumerate() {
            let runs = trial.runs.iter().map(|&run| &ledger.runs[run]);
            let local = runs
                .filter(|run| run.case.files.error.as_ref().is_some_and(|error| error.is_local));
            for host in local.filter_map(|run| run.accused(ledger.roster)).collect::<BTreeSet<_>>()
            {
                self.failed.entry(host).or_default().push(place);
            }
        }
    }

    fn add_part(&mut self, part: BadPart, ledger: &Ledger) {
        let left =
            self.parts.iter_mut().try_fold(part, |part, known| known.merge(part, ledger.roster));
        self.parts.extend(left);
    }

    fn find_parts(&mut self, tier: u32, ledger: &Ledger) {
        let counts = |blame: &Self, trial: &HostSetTest| {
            trial.tier == tier
                && (trial.is_good()
                    || (trial.is_bad()
                        && !blame.is_explained(trial, ledger)
                        && !blame.has_suspect(trial)))
        };
        let mut trials = Vec::from_iter(0..ledger.trials.len());
        loop {
            trials.retain(|&trial| counts(self, &ledger.trials[trial]));
            let Some(part) = BadPart::likeliest(&trials, ledger) else { return };
            trials.retain(|trial| !part.trials.contains(trial));
            self.add_part(part, ledger);
        }
    }

    /// For each host in an open trial: its points, and the trials that give them.
    fn points(&self, tier: u32, ledger: &Ledger) -> BTreeMap<usize, (u32, Vec<usize>)> {
        let mut open_of = BTreeMap::<usize, Vec<usize>>::new();
        for place in self
            .open(tier, ledger)
            .into_iter()
            .filter(|&own| !ledger.is_at_full_scale(&ledger.trials[own]))
        {
            ledger.trials[place]
                .hosts
                .iter()
                .for_each(|&host| open_of.entry(host).or_default().push(place));
        }
        let is_cleared = |host: usize, trial: &HostSetTest| {
            ledger.is_cleared(host, trial)
                && !(trial.tier > PAIRS && self.suspected.contains_key(&host))
        };
        let points_for = |host: usize, trial: &HostSetTest| {
            let mut others = trial
                .hosts
                .iter()
                .copied()
                .filter(|&other| other != host && !is_cleared(other, trial))
                .peekable();
            let is_bad_only_with_it =
                |other: usize| open_of[&other].iter().all(|&own| ledger.trials[own].has(host));
            if trial.tier < PAIRS {
                points_alone(trial, ledger)
            } else if is_cleared(host, trial) {
                0
            } else if ledger.accused(trial) == Some(host)
                || (!trial.is_partial && others.peek().is_none())
            {
                SINGLED_OUT
            } else if !trial.is_partial
                && open_of[&host].len() > 1
                && others.all(is_bad_only_with_it)
            {
                IN_COMMON
            } else {
                0
            }
        };
        let tally = |(&host, open): (&usize, &Vec<usize>)| {
            // Other tests on the same hosts add nothing to which of them it is.
            let (mut by_host_set, mut trials) = (BTreeMap::<&[usize], u32>::new(), Vec::new());
            for &place in open {
                let trial = &ledger.trials[place];
                let points = points_for(host, trial);
                let most = by_host_set.entry(&trial.hosts).or_default();
                *most = points.max(*most);
                if points > 0 {
                    trials.push(place);
                }
            }
            let first = &ledger.trials[*trials.first()?];
            let is_twin = |&other: &usize| {
                other != host
                    && trials
                        .iter()
                        .map(|&own| &ledger.trials[own])
                        .all(|own| own.has(other) && !is_cleared(other, own))
            };
            let has_twin = ledger.accused(first) != Some(host) && first.hosts.iter().any(is_twin);
            (!has_twin).then(|| (host, (by_host_set.values().sum(), trials)))
        };
        open_of.iter().filter_map(tally).collect()
    }

    /// Returns whether any host failed.
    fn fail_singled_out(&mut self, tier: u32, ledger: &Ledger) -> bool {
        // Where runs often go bad for no reason, two are not enough.
        let is_noisy = self.background(tier, ledger).powi(2) > CHANCE;
        let mut found = self.points(tier, ledger);
        found.retain(|_, (points, trials)| {
            *points >= FAILING && !(is_noisy && tier >= PAIRS && trials.len() < 3)
        });
        let is_any = !found.is_empty();
        self.failed.extend(found.into_iter().map(|(host, (_, trials))| (host, trials)));
        is_any
    }

    /// The host, if any, that passes some runs but is bad in too many others. Returns whether there is one.
    fn fail_erratic(&mut self, tier: u32, ledger: &Ledger) -> bool {
        let mut odd = BTreeMap::<(usize, usize), Vec<usize>>::new();
        for place in self.open(tier, ledger) {
            let trial = &ledger.trials[place];
            if trial.tier == tier
                && trial.hosts.iter().all(|&host| ledger.like_passes(host, trial) > 0)
            {
                trial
                    .hosts
                    .iter()
                    .for_each(|&host| odd.entry((host, trial.test)).or_default().push(place));
            }
        }
        let background = self.background(tier, ledger);
        let chance = |host: usize, trials: &[usize]| {
            let all = trials.len() + ledger.like_passes(host, &ledger.trials[trials[0]]);
            Binomial::new(background, all as u64)
                .expect("it is a share")
                .sf(trials.len() as u64 - 1)
        };
        let is_alone = |host: usize, trials: &[usize]| {
            let is_in_all = |&other: &usize| {
                other != host && trials.iter().all(|&own| ledger.trials[own].has(other))
            };
            !ledger.trials[trials[0]].hosts.iter().any(is_in_all)
        };
        odd.retain(|&(host, _), trials| {
            trials.len() > 2 && chance(host, trials) < CHANCE && is_alone(host, trials)
        });
        let worst = odd.into_iter().max_by_key(|(_, trials)| trials.len());
        worst.map(|((host, _), trials)| self.failed.insert(host, trials)).is_some()
    }

    /// The share of a tier's trials that are bad among sound hosts: all but the worst tenth, and those that never pass.
    fn background(&self, tier: u32, ledger: &Ledger) -> f64 {
        let counts = |trial: &&HostSetTest| {
            trial.tier == tier
                && (trial.is_good() || (trial.is_bad() && !self.is_explained(trial, ledger)))
        };
        let trials: Vec<&HostSetTest> = ledger.trials.iter().filter(counts).collect();
        let mut tallies = BTreeMap::<usize, [f64; 2]>::new();
        for trial in &trials {
            for &host in trial.hosts.iter() {
                tallies.entry(host).or_default()[usize::from(trial.is_bad())] += 1.0;
            }
        }
        let mut shares =
            Vec::from_iter(tallies.iter().map(|(&host, [good, bad])| (bad / (good + bad), host)));
        shares.sort_by(|a, b| a.0.total_cmp(&b.0));
        shares.truncate(shares.len() - shares.len().div_ceil(10));
        let sound: BTreeSet<usize> =
            shares.into_iter().filter(|own| own.0 < 1.0).map(|own| own.1).collect();
        let among_sound =
            trials.iter().filter(|trial| trial.hosts.iter().all(|host| sound.contains(host)));
        // Before any is seen, one in a hundred is taken to be bad.
        (among_sound.clone().filter(|trial| trial.is_bad()).count() as f64 + 0.1)
            / (among_sound.count() as f64 + 10.0)
    }

    /// Every bad trial of a tier that is still open gets its suspects.
    fn suspect(&mut self, tier: u32, ledger: &Ledger) {
        for (host, (points, trials)) in self.points(tier, ledger) {
            if points >= SINGLED_OUT || tier < PAIRS {
                self.suspected.insert(host, trials);
            }
        }
        let mut open = self.open(tier, ledger);
        open.retain(|&own| {
            ledger.trials[own].tier == tier && !self.has_suspect(&ledger.trials[own])
        });
        let mut counts = BTreeMap::<usize, usize>::new();
        for &host in open.iter().flat_map(|&own| &ledger.trials[own].hosts) {
            *counts.entry(host).or_default() += 1;
        }
        for place in open {
            let trial = &ledger.trials[place];
            let uncleared = Vec::from_iter(
                trial.hosts.iter().copied().filter(|&host| !ledger.is_cleared(host, trial)),
            );
            let accused = ledger
                .accused(trial)
                .filter(|host| uncleared.is_empty() || uncleared.contains(host));
            let most = trial.hosts.iter().map(|host| counts[host]).max().unwrap_or(0);
            let is_mild = trial.bad.iter().all(|&run| !ledger.runs[run].is_clearly_bad())
                && trial.bad.len() == 1;
            let is_well_tested =
                |&host: &usize| trial.tier == PAIRS && ledger.like_passes(host, trial) > 1;
            let suspects = if let Some(host) = accused {
                vec![host]
            } else if let Some(part) = BadPart::filled_by(place, ledger).filter(|_| tier > PAIRS) {
                self.add_part(part, ledger);
                continue;
            } else if trial.hosts.is_empty()
                || (ledger.is_at_full_scale(trial) && !(1..=2).contains(&uncleared.len()))
            {
                self.unexplained.push(place);
                continue;
            } else if !uncleared.is_empty() {
                uncleared
            } else if is_mild && most == 1 && trial.hosts.iter().all(is_well_tested) {
                continue;
            } else {
                trial.hosts.iter().copied().filter(|host| counts[host] == most).collect()
            };
            for host in suspects {
                self.suspected.entry(host).or_default().push(place);
            }
        }
    }

    pub fn findings(&self, ledger: &Ledger) -> Vec<Finding> {
        let trials = self.unexplained.iter().map(|&trial| &ledger.trials[trial]);
        let (nameless, large): (Vec<&HostSetTest>, Vec<&HostSetTest>) =
            trials.partition(|trial| trial.hosts.is_empty());
        let finding = |(trials, lead): (Vec<&HostSetTest>, &str)| {
            let named = Vec::from_iter(
                trials
                    .iter()
                    .take(MAX_NAMED)
                    .map(|trial| ledger.worst(trial).in_words(None, ledger.roster)),
            );
            let more = if trials.len() > MAX_NAMED {
                format!("; and {} more", trials.len() - MAX_NAMED)
            } else {
                String::new()
            };
            let is_undecided = trials
                .iter()
                .all(|trial| matches!(ledger.worst(trial).outcome, RunStatus::Undecided(_)));
            (!trials.is_empty()).then(|| Finding {
                kind: if is_undecided { "undecided" } else { "unexplained" }.into(),
                text: format!("{lead}: {}{more}.", named.join("; ")),
                fails: true,
                cases: trials.iter().map(|trial| ledger.worst(trial).case.index).collect(),
            })
        };
        let all = [
            (
                large,
                "These full-scale runs are slow or failed, and no bad host, leaf or rack explains that",
            ),
            (nameless, "These runs name no host"),
        ];
        all.into_iter().filter_map(finding).collect()
    }
}

/// A run on one node has nobody else to blame, so it is enough if it is far out or was repeated.
fn points_alone(trial: &HostSetTest, ledger: &Ledger) -> u32 {
    let worst = ledger.worst(trial);
    // A log that lists no ranks may have been of more hosts than the one that it names.
    let is_certain = worst.is_clearly_bad() && worst.case.hosts.is_some();
    if matches!(worst.outcome, RunStatus::Undecided(_)) {
        IN_COMMON
    } else if trial.bad.len() > trial.passes + 1
        || (is_certain && (trial.passes == 0 || worst.gave_wrong_values()))
    {
        FAILING
    } else {
        SINGLED_OUT
    }
}
