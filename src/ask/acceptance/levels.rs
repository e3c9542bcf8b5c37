//! Judges each run against its peers and the model. What like runs all share is a finding about the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use super::runs::{Against, FleetRun, LoadClass, Reference, RunStatus, Scope};
use crate::ask::baseline::{Likeness, MIN_PEERS, NoisePrior, PeerBand, pools};
use crate::ask::check::Settled;
use crate::base::units::counted;
use crate::model::cluster::Reach;
use crate::model::scenario::{Case, Statistic};

/// The share of like runs that counts as all of them.
const NEARLY_ALL: f64 = 0.9;
/// A run that is this far under its peers, and under the model's threshold too, is slow however noisy they are.
const WIDEST_GAP: f64 = 0.1;
/// Two levels that are this far apart keep the cluster from passing.
const FAILING_GAP: f64 = 0.08;
/// Runs above the rest make a level of their own from this share of them, and this count.
const MIN_UPPER_LEVEL: (f64, usize) = (0.02, 3);
/// What so many sets of hosts share is of the cluster, though they are not most of it.
const MANY_SETS: usize = 8;
/// A run with no peers has the cluster's shortfall if it keeps this much of the share that the others have.
const LIKE_SHORTFALL: f64 = 0.75;
/// Fewer slow runs than this share of their peers, or than this count, make no level of their own.
const MIN_LEVEL: (f64, usize) = (0.25, 4);

struct LevelJudge<'a, 'b> {
    runs: &'b mut [FleetRun<'a>],
    tests: &'b [LoadClass<'a>],
    settled: &'b Settled,
    findings: Vec<Finding>,
    /// The scope of each shortfall that is common, and the share of the prediction that is left.
    shortfalls: Vec<(Scope, f64)>,
}

pub fn judge<'a>(
    runs: &mut [FleetRun<'a>],
    tests: &[LoadClass<'a>],
    cases: &[&Case],
    settled: &Settled,
) -> Vec<Finding> {
    let mut of_case = vec![Vec::new(); cases.len()];
    for run in (0..runs.len()).filter(|&run| runs[run].gbs.is_some()) {
        of_case[runs[run].place].push(run);
    }
    let in_pool =
        |pool: Vec<usize>| Vec::from_iter(pool.iter().flat_map(|&place| &of_case[place]).copied());
    let mut judge =
        LevelJudge { runs, tests, settled, findings: Vec::new(), shortfalls: Vec::new() };
    let mut alone = Vec::new();
    for mut pool in pools(cases, &settled.expected).into_iter().map(in_pool) {
        judge.set_aside_impossible(&mut pool);
        if judge.by_other_sweeps(&pool, cases) || judge.by_peers(&pool) {
            judge.by_curve(&pool);
        } else {
            alone.push(pool);
        }
    }
    for pool in &alone {
        judge.by_own_threshold(pool);
        judge.by_curve(pool);
    }
    judge.undecide_frozen();
    judge.common_failures();
    judge.findings
}

impl LevelJudge<'_, '_> {
    fn find(&mut self, kind: &str, fails: bool, runs: &[usize], text: String) {
        let cases = Vec::from_iter(
            runs.iter().map(|&run| self.runs[run].case.index).collect::<BTreeSet<_>>(),
        );
        self.findings.push(Finding { kind: kind.into(), text, fails, cases });
    }

    /// Such as `14 runs of all_reduce on 2 x 8`.
    fn named(&self, runs: &[usize]) -> String {
        let case = self.runs[runs[0]].case;
        format!(
            "{} of {} on {} x {}",
            counted(runs.len(), "run"),
            case.op.name(),
            case.nodes,
            case.gpus.len()
        )
    }

    /// How many sets of hosts some runs were on, and whether one host is in them all.
    fn spread(&self, runs: &[usize]) -> (usize, bool) {
        let runs = || runs.iter().map(|&run| &self.runs[run]);
        let sets: BTreeSet<_> =
            runs().map(|run| (&run.hosts, run.hosts.is_empty().then_some(run.place))).collect();
        let is_shared = |host: &usize| runs().all(|run| run.hosts.binary_search(host).is_ok());
        (sets.len(), runs().take(1).flat_map(|run| &run.hosts).any(is_shared))
    }

    fn band(&self, runs: &[usize]) -> PeerBand {
        let figures = runs.iter().filter_map(|&run| self.runs[run].gbs);
        PeerBand::of(figures, NoisePrior::of(self.runs[runs[0]].case))
            .with_margin(self.settled.policy.margin)
    }

    /// A slow majority would be its own peers, so a few runs that are clearly faster come first.
    fn upper_band(&self, runs: &[usize]) -> PeerBand {
        let band = self.band(runs);
        let edge = band.median * (band.median / band.floor).powi(2);
        let above =
            Vec::from_iter(runs.iter().copied().filter(|&run| self.runs[run].gbs > Some(edge)));
        let is_level = above.len() as f64 >= MIN_UPPER_LEVEL.0 * runs.len() as f64
            && self.spread(&above).0 >= MIN_UPPER_LEVEL.1;
        if is_level { self.band(&above) } else { band }
    }

    /// Whether some runs are on so many hosts that what they share is of the cluster.
    fn stand_for_cluster(&self, runs: &[usize]) -> bool {
        let (sets, share_a_host) = self.spread(runs);
        let hosts: BTreeSet<&usize> = runs.iter().flat_map(|&run| &self.runs[run].hosts).collect();
        !share_a_host
            && sets > 2
            && (sets >= MANY_SETS || 2 * hosts.len() > self.settled.roster.names.len())
    }

    fn hold(&mut self, runs: &[usize], reference: impl Fn(&FleetRun) -> Reference) {
        for &run in runs {
            let run = &mut self.runs[run];
            run.reference = reference(run);
            run.outcome = if run.gbs < Some(run.reference.floor) {
                RunStatus::Slow
            } else {
                RunStatus::Passed
            };
        }
    }

    /// The command that would show whether a run's hardware is what was guessed.
    fn uncertainty(&self, run: usize) -> Option<String> {
        let uncertainty = self.settled.uncertainties.get(&self.runs[run].case.index)?;
        uncertainty.is_of_measurement().then(|| uncertainty.settled_by.clone())
    }

    /// Where most runs beat the ceiling it is the description that is wrong, and they are still each other's peers.
    fn set_aside_impossible(&mut self, pool: &mut Vec<usize>) {
        let ceiling = |run: &FleetRun| self.settled.expected[run.place].ceiling_gbs;
        let (above, rest): (Vec<usize>, Vec<usize>) =
            pool.iter().partition(|&&run| self.runs[run].gbs > Some(ceiling(&self.runs[run])));
        let Some(first) = above.first().map(|&run| &self.runs[run]) else { return };
        let text = format!(
            "{} beat the ceiling of {:.2}, so a log or the scenario is wrong; one is {}.",
            self.named(&above),
            ceiling(first),
            first.case.name()
        );
        self.find("inconsistent", true, &above, text);
        if above.len() < rest.len() {
            for &run in above.iter() {
                self.runs[run].outcome = RunStatus::Silent("is above its ceiling");
            }
            *pool = rest;
        }
    }

    /// Returns false if they are no peers to each other.
    fn by_peers(&mut self, pool: &[usize]) -> bool {
        if self.spread(pool).0 < 2 {
            return false;
        }
        let band = self.upper_band(pool);
        let first = &self.runs[pool[0]];
        // A margin of the user's is meant for the peers' median, and says nothing of the model's error.
        let by_model = self.settled.policy.by_model().rule(first.case, &self.settled.roster);
        let own = match first.reference {
            Reference { against: Against::Model, .. } => Reference {
                floor: by_model.threshold_gbs(&self.settled.expected[first.place]),
                ..first.reference
            },
            frozen => frozen,
        };
        let of_peers = |floor: f64| Reference { against: Against::Peers, gbs: band.median, floor };
        if band.median < own.floor {
            if !self.stand_for_cluster(pool) {
                return false;
            }
            self.hold(pool, |_| of_peers(band.floor));
            self.shortfall(pool, band, own);
        } else if own.against == Against::Frozen {
            self.hold(pool, |run| run.reference);
            return true;
        } else {
            let has_margin = self.settled.policy.margin.is_some();
            let by_both =
                if has_margin { 0.0 } else { own.floor.min(band.median * (1.0 - WIDEST_GAP)) };
            self.hold(pool, |_| of_peers(band.floor.max(by_both)));
        }
        self.second_level(pool, own.floor);
        true
    }

    fn shortfall(&mut self, pool: &[usize], band: PeerBand, own: Reference) {
        let typical = Vec::from_iter(pool.iter().copied().filter(|&run| !self.runs[run].is_bad()));
        let first = &self.runs[typical[0]];
        self.shortfalls.push((self.tests[first.test].scope, band.median / own.gbs));
        let lead = format!(
            "{} are all equally slow: their median is {:.2}, against a {} {:.2} and a threshold of {:.2}. No host is blamed for that.",
            self.named(&typical),
            band.median,
            if own.against == Against::Frozen { "baseline of" } else { "prediction of" },
            own.gbs,
            own.floor
        );
        let (kind, next) = match (
            first.case.proven_faults.first(),
            typical.iter().find_map(|&run| self.uncertainty(run)),
        ) {
            (Some(fault), _) => ("shortfall", format!("A log proves {}.", fault.kind)),
            (None, Some(command)) => (
                "undecided",
                format!(
                    "The hardware was guessed, and they may be healthy; `{command}` settles that."
                ),
            ),
            (None, None) => ("shortfall", "`railcast diagnose` looks for the cause.".into()),
        };
        self.find(kind, true, &typical, format!("{lead} {next}"));
    }

    /// Where many runs are slower than the rest and it is not their hosts that set them apart, they are each other's peers.
    fn second_level(&mut self, pool: &[usize], least_by_model: f64) {
        let (slow, fast): (Vec<usize>, Vec<usize>) =
            pool.iter().partition(|&&run| self.runs[run].is_bad());
        if slow.len() < MIN_LEVEL.1
            || (slow.len() as f64) < MIN_LEVEL.0 * pool.len() as f64
            || self.spread(&slow).1
        {
            return;
        }
        let roster = &self.settled.roster;
        let runs = &*self.runs;
        let crossing = |some: &[usize]| {
            some.iter().filter(|&&run| roster.reach(runs[run].case) == Some(Reach::Spine)).count()
                as f64
        };
        let is_by_spine = crossing(&slow) >= NEARLY_ALL * (slow.len() as f64).max(crossing(pool));
        let tested = |run: usize| runs[run].hosts.iter().map(move |&host| (host, runs[run].test));
        let cleared: BTreeSet<(usize, usize)> = fast.iter().flat_map(|&run| tested(run)).collect();
        let among_cleared =
            slow.iter().filter(|&&run| tested(run).all(|own| cleared.contains(&own))).count();
        let is_scattered = roster.leaves.len() < 2 && 2 * among_cleared > slow.len();
        let lower = self.band(&slow);
        let upper = runs[slow[0]].reference.gbs;
        let all: BTreeSet<(usize, usize)> = pool.iter().flat_map(|&run| tested(run)).collect();
        let is_most = 3 * cleared.len() < all.len()
            && lower.median >= least_by_model
            && self.settled.policy.margin.is_none();
        let why = if is_by_spine {
            "They are the runs that cross the spines."
        } else if is_scattered {
            "Their hosts do well in other runs, so the paths between them differ; give `fabric.hosts`."
        } else if is_most {
            "They are most of the fleet, and within the range of the model; --margin would fail them against the faster hosts."
        } else {
            return;
        };
        let gap = 1.0 - lower.median / upper;
        let fails = lower.median < least_by_model || gap >= FAILING_GAP;
        self.hold(&slow, |_| Reference {
            against: Against::Peers,
            gbs: lower.median,
            floor: lower.floor,
        });
        let text = format!(
            "{} give {:.2}, which is {:.0}% under the {upper:.2} of the other {}. {why} No host is blamed for that.",
            self.named(&slow),
            lower.median,
            100.0 * gap,
            fast.len()
        );
        self.find("two-levels", fails, &slow, text);
    }

    fn by_curve(&mut self, pool: &[usize]) {
        let in_lower_level = |case: usize| {
            self.findings
                .iter()
                .any(|own| own.kind == "two-levels" && own.cases.binary_search(&case).is_ok())
        };
        let stretch = |&run: &usize| {
            let own = Some(&self.runs[run]).filter(|own| !in_lower_level(own.case.index))?;
            let all = self.settled.slow_sizes.get(&own.case.index).filter(|_| !own.is_bad())?;
            Some((
                run,
                all.iter()
                    .find(|stretch| stretch.log.as_deref().is_none_or(|log| log == own.log))?
                    .clone(),
            ))
        };
        let (slow, stretches): (Vec<usize>, Vec<_>) = pool.iter().filter_map(stretch).unzip();
        if 2 * slow.len() > pool.len() && self.stand_for_cluster(&slow) {
            let text = format!(
                "{} are slow over part of the curve: one {}. No host is blamed for that.",
                self.named(&slow),
                stretches[0]
            );
            return self.find("slow-sizes", true, &slow, text);
        }
        for (run, stretch) in slow.into_iter().zip(stretches) {
            self.runs[run].outcome = RunStatus::SlowSizes(stretch);
        }
    }

    /// Runs whose sweep ends at a size of its own, or whose library is of another version, have peers in the others' rows.
    /// Returns whether there were enough of those.
    fn by_other_sweeps(&mut self, pool: &[usize], cases: &[&Case]) -> bool {
        let first = pool.first().map(|&run| &self.runs[run]);
        let Some(first) =
            first.filter(|run| run.reference.against == Against::Model && self.spread(pool).1)
        else {
            return false;
        };
        let case = first.case;
        let roster = &self.settled.roster;
        let size = case.sizes[case.largest_row()];
        let kind = Likeness::of_curve(case);
        let is_like = |other: &&&Case| {
            (other.op, other.nodes) == (case.op, case.nodes)
                && other.hosts != case.hosts
                && Likeness::of_curve(other) == kind
                && roster.reach(other) == roster.reach(case)
        };
        let at_size = |other: &&Case| {
            other
                .measured_at(other.sizes.iter().position(|own| *own == size)?)
                .filter(|_| other.failed.is_none())
        };
        let figures = Vec::from_iter(
            cases.iter().filter(is_like).filter_map(at_size).filter(|&gbs| gbs > 0.0),
        );
        if figures.len() < MIN_PEERS.max(2 * pool.len()) || case.statistic != Statistic::Largest {
            return false;
        }
        let band =
            PeerBand::of(figures, NoisePrior::of(case)).with_margin(self.settled.policy.margin);
        self.hold(pool, |_| Reference {
            against: Against::Peers,
            gbs: band.median,
            floor: band.floor,
        });
        true
    }

    /// A slip of the hand in a file of thresholds must not pass a host, nor fail one.
    fn undecide_frozen(&mut self) {
        let mut uncertainties = BTreeMap::<String, Vec<usize>>::new();
        for (place, run) in self.runs.iter().enumerate() {
            if let Some(uncertainty) =
                self.settled.rule(run.case).uncertainty(&self.settled.expected[run.place])
            {
                uncertainties.entry(uncertainty).or_default().push(place);
            }
        }
        for (uncertainty, runs) in uncertainties {
            self.find(
                "inconsistent",
                true,
                &runs,
                format!("For {}, {uncertainty}.", self.named(&runs)),
            );
        }
    }

    fn by_own_threshold(&mut self, pool: &[usize]) {
        for &run in pool {
            let own = &self.runs[run];
            let uncertainty = self.uncertainty(run);
            let is_common = |&(scope, share): &(Scope, f64)| {
                scope <= self.tests[own.test].scope && own.share() >= Some(LIKE_SHORTFALL * share)
            };
            self.runs[run].outcome = match uncertainty {
                _ if own.gbs >= Some(own.reference.floor) => {
                    continue;
                }
                _ if self.shortfalls.iter().any(is_common) => {
                    RunStatus::Silent("has the shortfall that all runs have")
                }
                Some(command) if own.reference.against == Against::Model => {
                    RunStatus::Undecided(command)
                }
                _ => RunStatus::Slow,
            };
        }
    }

    fn common_failures(&mut self) {
        let mut by_shape = BTreeMap::<_, Vec<usize>>::new();
        for (place, run) in self.runs.iter().enumerate() {
            by_shape
                .entry((run.case.op, run.case.nodes, run.case.gpus.len()))
                .or_default()
                .push(place);
        }
        for all in by_shape.values() {
            let failed = Vec::from_iter(
                all.iter()
                    .copied()
                    .filter(|&run| matches!(self.runs[run].outcome, RunStatus::Failed(_))),
            );
            // The logs of runs that fail early have a shape of their own, so they must be on most hosts too.
            let hosts: BTreeSet<&usize> =
                failed.iter().flat_map(|&run| &self.runs[run].hosts).collect();
            let is_wide =
                2 * hosts.len() > self.settled.roster.names.len() || all.len() == self.runs.len();
            let others = self.runs.iter().filter(|run| {
                run.gbs.is_some()
                    && failed.first().is_some_and(|&own| {
                        self.runs[own].case.hosts.is_none() && self.runs[own].test == run.test
                    })
            });
            if is_wide
                && self.stand_for_cluster(&failed)
                && failed.len() as f64
                    >= NEARLY_ALL * (all.len().max(failed.len() + others.count())) as f64
            {
                let text = format!(
                    "{} failed, which is nearly all of them, so no host is blamed. For example, {}.",
                    self.named(&failed),
                    self.runs[failed[0]].in_words(None, &self.settled.roster)
                );
                self.find("failures", true, &failed, text);
                for &run in failed.iter() {
                    self.runs[run].outcome = RunStatus::Silent("failed, as nearly all like it did");
                }
            }
        }
    }
}
