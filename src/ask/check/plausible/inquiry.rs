//! Which hardware the runs of one cluster allow, and whether its verdicts agree under all of it.

use std::collections::BTreeSet;

use super::hardware::{Build, Open};
use super::run::ReadingRank;
use super::trials::{BuildOutcome, Trials};
use super::uncertainty::{self, JudgedOutcome};
use super::{Findings, JudgedCase, MEASUREMENT, SHOW_GPU_MODELS, TARGET, Uncertainty};
use crate::ask::baseline::{Expected, Rule};
use crate::ask::check::facts::value_of;
use crate::ask::check::verdict::{Claims, Excess, MeasuredVerdict, TargetVerdict, word};
use crate::model::scenario::{Case, Keys, Scenario, keys, overrides};
use crate::sim::predict::Model;

/// On a GPU that no measurement covers, a prediction may be so many times too high. Of the known
/// misses, all but one are less.
const UNMEASURED_MISS: f64 = 1.5;
/// On a node that no file shows, a run is slow only if fewer than this share of healthy ones are as slow.
const UNVALIDATED_FALSE_REJECT: f64 = 0.01;

/// The cases of one cluster, and the builds that their runs allow.
pub struct HardwareSearch<'a> {
    cases: Vec<&'a Case>,
    trials: Trials<'a>,
    is_imported: bool,
    has_stand_in: bool,
    /// The keys of the cluster as it is described.
    described: Keys,
    /// Likeliest first.
    allowed: Vec<Build>,
    /// Those that only the model rules out, and no ceiling. They can excuse a run, since the model errs.
    unlikely: Vec<Build>,
    /// Whether neither the fit nor a calibration knows this GPU.
    is_unmeasured: bool,
}

/// What the cases of one kind share.
#[derive(Clone, Copy)]
struct GroupEvidence<'a> {
    /// Their outcomes under each allowed build.
    by_build: &'a [Vec<BuildOutcome>],
    unlikely: &'a [BuildOutcome],
    /// The best of their measurements.
    best_gbs: f64,
}

impl<'a> HardwareSearch<'a> {
    pub(super) fn new(design: &'a Scenario, cases: &[JudgedCase<'a>], model: Model<'a>) -> Self {
        let plain: Vec<&Case> = cases.iter().map(|own| own.case).collect();
        let open = Open::new(design, &plain);
        let builds = open.builds();
        let has_stand_in = open.has_stand_in();
        let with_version = plain.iter().filter(|case| !case.setup.assumes("library.version"));
        let mut versions: BTreeSet<String> =
            with_version.map(|case| case.setup.library.version.clone()).collect();
        let mut inquiry = Self {
            is_unmeasured: !plain[0].setup.node.gpu.is_measured
                && model.profile.calibrated_nodes.is_empty(),
            unlikely: Vec::new(),
            trials: Trials::new(design, cases, &versions, model),
            cases: plain,
            is_imported: design.provenance().is_imported,
            has_stand_in,
            described: builds[0].keys.clone(),
            allowed: Vec::new(),
        };
        inquiry.rule_out(&builds);
        // If one run needs another release, the others may well have had it too.
        let needed = inquiry.needed_versions();
        if !needed.is_subset(&versions) {
            versions.extend(needed);
            inquiry.trials = Trials::new(design, cases, &versions, model);
            inquiry.rule_out(&builds);
        }
        inquiry
    }

    fn needed_versions(&self) -> BTreeSet<String> {
        let mut needed = BTreeSet::new();
        for (kind, own) in self.trials.kinds.iter().enumerate() {
            let outcomes = self.trials.outcomes(kind, &self.allowed[0]);
            let likeliest = own.cases.iter().filter_map(|(_, claims)| {
                outcomes.iter().min_by_key(|own| claims.excess(&own.expected))
            });
            needed.extend(
                likeliest.filter_map(|own| {
                    Some(own.reading.get("library.version")?.as_str()?.to_owned())
                }),
            );
        }
        needed
    }

    fn rule_out(&mut self, builds: &[Build]) {
        let usual = self.under_ceilings(builds.iter().filter(|build| !build.is_rare).collect());
        let worst;
        (self.allowed, worst) = self.best_of(usual.clone());
        let is_dropped = |build: &&Build| self.allowed.iter().all(|own| own.keys != build.keys);
        // A NIC's rate limits a run directly, but the model may misjudge a board or where the NICs are.
        let has_allowed_rate = |build: &&Build| {
            self.allowed
                .iter()
                .any(|own| own.keys.get("rails.rate") == build.keys.get("rails.rate"))
        };
        self.unlikely =
            usual.into_iter().filter(is_dropped).filter(has_allowed_rate).cloned().collect();
        if worst >= Excess::AboveCeiling && builds.iter().any(|build| build.is_rare) {
            let (rare, its_worst) = self.best_of(self.under_ceilings(builds.iter().collect()));
            if its_worst < worst {
                self.allowed = rare;
                self.unlikely = Vec::new();
            }
        }
    }

    /// Drops each build whose ceiling a run beats, unless it beats that of all.
    fn under_ceilings<'b>(&self, mut builds: Vec<&'b Build>) -> Vec<&'b Build> {
        for kind in 0..self.trials.kinds.len() {
            let allows =
                |build: &&Build| builds.len() == 1 || self.trials.is_under_ceiling(kind, build);
            let possible: Vec<&Build> = builds.iter().copied().filter(allows).collect();
            if !possible.is_empty() {
                builds = possible;
            }
        }
        builds
    }

    /// Drops each build under which a run is above the range, if under another it is not.
    /// Returns the rest, and the worst excess that they leave.
    fn best_of(&mut self, mut builds: Vec<&Build>) -> (Vec<Build>, Excess) {
        let mut worst = Excess::None;
        for kind in 0..self.trials.kinds.len() {
            self.trials.run(kind, &builds, ReadingRank::Equal);
            let unexplained = builds
                .iter()
                .copied()
                .filter(|build| self.trials.excess(kind, build)[1] > Excess::None);
            self.trials.run(kind, &unexplained.collect::<Vec<_>>(), ReadingRank::LastResort);
            let least = builds
                .iter()
                .map(|build| self.trials.excess(kind, build))
                .min()
                .expect("there is a build");
            builds.retain(|build| self.trials.excess(kind, build) == least);
            worst = worst.max(least[0]);
        }
        (builds.into_iter().cloned().collect(), worst)
    }

    /// The outcomes of a kind that one of its cases allows: those that count, and those that may excuse it.
    fn allowed_by(claims: Claims, by_build: &[Vec<BuildOutcome>]) -> [Vec<&BuildOutcome>; 2] {
        let mut firm = Vec::new();
        let mut excuses = Vec::new();
        for outcomes in by_build {
            let least = outcomes.iter().map(|own| claims.excess(&own.expected)).min();
            let allowed = outcomes.iter().filter(|own| Some(claims.excess(&own.expected)) == least);
            excuses
                .extend(outcomes.iter().filter(|own| Some(claims.excess(&own.expected)) != least));
            for (place, outcome) in allowed.enumerate() {
                let counts = place == 0 || outcome.weight == ReadingRank::Equal;
                if counts { firm.push(outcome) } else { excuses.push(outcome) }
            }
        }
        [firm, excuses]
    }

    /// Each verdict on a case under some outcomes: on its target, then on its measurement.
    fn judge<'o>(
        &self,
        claims: Claims,
        outcomes: &[&'o BuildOutcome],
    ) -> [Vec<JudgedOutcome<'o>>; 2] {
        let on_target = |&outcome: &&'o BuildOutcome| {
            let verdict = claims.target_verdict(&outcome.expected)?;
            Some((outcome, word(verdict), verdict == TargetVerdict::Impossible))
        };
        let on_measurement = |&outcome: &&'o BuildOutcome| {
            let verdict = claims.measured_verdict(&outcome.expected)?;
            Some((
                outcome,
                word(verdict),
                verdict.is_slow() || verdict == MeasuredVerdict::Inconsistent,
            ))
        };
        [
            outcomes.iter().filter_map(on_target).collect(),
            outcomes.iter().filter_map(on_measurement).collect(),
        ]
    }

    fn outcomes(&self, kind: usize) -> Vec<Vec<BuildOutcome>> {
        self.allowed.iter().map(|build| self.trials.outcomes(kind, build)).collect()
    }

    pub(super) fn add_to(mut self, findings: &mut Findings, is_only_cluster: bool) {
        let likeliest = self.allowed[0].clone();
        if likeliest.keys != self.described {
            self.add_guess(&likeliest, findings, is_only_cluster);
        }
        for kind in 0..self.trials.kinds.len() {
            let by_build = self.outcomes(kind);
            let always_fails = |&(_, claims): &(&Case, Claims)| {
                let verdicts = self.judge(claims, &Self::allowed_by(claims, &by_build)[0]);
                verdicts.iter().any(|all| !all.is_empty() && all.iter().all(|own| own.2))
            };
            if self.trials.kinds[kind].cases.iter().any(always_fails) {
                self.trials.run(
                    kind,
                    &self.allowed.iter().collect::<Vec<_>>(),
                    ReadingRank::LastResort,
                );
                self.trials.run(
                    kind,
                    &self.unlikely.iter().collect::<Vec<_>>(),
                    ReadingRank::Equal,
                );
            }
            let by_build = self.outcomes(kind);
            let unlikely: Vec<BuildOutcome> =
                self.unlikely.iter().flat_map(|build| self.trials.outcomes(kind, build)).collect();
            let cases = &self.trials.kinds[kind].cases;
            let best_gbs = cases.iter().filter_map(|own| own.1.median_gbs()).fold(0.0, f64::max);
            for &(case, claims) in cases {
                self.add_case(
                    case,
                    claims,
                    GroupEvidence { by_build: &by_build, unlikely: &unlikely, best_gbs },
                    findings,
                );
            }
        }
    }

    fn add_guess(&self, likeliest: &Build, findings: &mut Findings, is_only_cluster: bool) {
        if is_only_cluster {
            findings.shared_guess.clone_from(&likeliest.keys);
        }
        for case in &self.cases {
            let keys = likeliest.keys_for(case);
            let changed = keys.iter().filter(|(key, value)| value_of(key, &case.setup) != **value);
            let changed = overrides(changed).join(" and ");
            if !changed.is_empty() {
                let note = format!(
                    "the runs rule out the usual hardware, so {changed} is taken; state it with --set if that is wrong"
                );
                findings.notes.entry(case.index).or_default().push(note);
            }
            if !is_only_cluster {
                findings.case_guesses.insert(case.index, keys);
            }
        }
    }

    /// The fact of which so little is known that a run's shortfall may be the model's own error.
    fn unmodelled_hardware(
        &self,
        case: &Case,
        measured_gbs: f64,
        expected: &Expected,
    ) -> Option<&'static str> {
        let strict = Rule::among(1, UNVALIDATED_FALSE_REJECT).threshold_gbs(expected);
        if !self.is_imported {
            None
        } else if self.is_unmeasured && measured_gbs * UNMEASURED_MISS >= expected.busbw_gbs {
            Some("node.gpu")
        } else {
            Some("node.interconnect")
                .filter(|key| case.setup.assumes(key) && measured_gbs >= strict)
        }
    }

    fn add_case(&self, case: &Case, claims: Claims, peers: GroupEvidence, findings: &mut Findings) {
        let [firm, excuses] = Self::allowed_by(claims, peers.by_build);
        let Some(&likeliest) = firm.first() else { return };
        let mut notes = Vec::new();
        if !likeliest.reading.is_empty() {
            findings.case_guesses.entry(case.index).or_default().extend(likeliest.reading.clone());
            notes.push(format!(
                "the measurement does not fit the defaults, so {} is assumed, which fits it better; no file confirms that",
                overrides(&likeliest.reading).join(" and ")
            ));
        }
        let [on_target, mut on_run] = self.judge(claims, &firm);
        let [target_excuses, mut run_excuses] = self.judge(claims, &excuses);
        let [_, by_unlikely] = self.judge(claims, &Vec::from_iter(peers.unlikely));
        run_excuses.extend(by_unlikely);
        // Like runs share their hardware, so none excuses a run that is far behind another.
        let Expected { low_gbs, high_gbs, .. } = likeliest.expected;
        let median = claims.median_gbs().unwrap_or(0.0);
        let is_behind = median * high_gbs < peers.best_gbs * low_gbs;
        if is_behind && on_run.first().is_some_and(|own| own.2) {
            on_run.retain(|own| own.0.build == likeliest.build);
            run_excuses.retain(|own| own.0.build == likeliest.build);
        }
        let is_typical = !is_behind && !claims.rule.is_frozen() && peers.best_gbs < low_gbs;
        let unmodelled_hardware =
            self.unmodelled_hardware(case, median, &likeliest.expected).filter(|_| is_typical);
        let is_met = case.target_gbs.is_some_and(|target| peers.best_gbs >= target);

        let mut uncertainty = Uncertainty::default();
        let all = [(on_target, target_excuses, TARGET), (on_run, run_excuses, MEASUREMENT)];
        for (mut judged, excuses, of) in all {
            let Some((_, verdict, likeliest_fails)) = judged.first().cloned() else { continue };
            if judged.iter().all(|own| own.2) {
                judged.extend(excuses.into_iter().filter(|own| !own.2));
            }
            let is_split = judged.iter().any(|own| own.2 != likeliest_fails);
            let unknown = match self.has_stand_in {
                true => Some("node.gpu"),
                false => unmodelled_hardware
                    .filter(|_| of == MEASUREMENT && verdict == word(MeasuredVerdict::Slow)),
            };
            if is_split && (likeliest_fails || self.is_imported) {
                uncertainty.hangs_on.extend(uncertainty::possibilities(case, of, &judged));
                uncertainty.settled_by = uncertainty::settling_command(case, &uncertainty.hangs_on);
            } else if let Some(key) = unknown.filter(|_| likeliest_fails) {
                // The one possibility that is known cannot condemn hardware that may differ from its model.
                let mut known = uncertainty::possibilities(case, of, &judged[..1]);
                known[0].set = keys([(key, value_of(key, &case.setup))]);
                uncertainty.hangs_on.extend(known);
                uncertainty.settled_by = match key {
                    "node.gpu" => uncertainty::rerun_command(case),
                    _ => uncertainty::settling_command(case, &uncertainty.hangs_on),
                };
            } else if let Some(other) = judged
                .iter()
                .find(|own| own.1 != verdict)
                .filter(|_| self.is_imported && !(of == TARGET && is_met))
            {
                notes.push(format!("the verdict on the {of} is for the likeliest hardware; on other hardware that fits the runs it would be {}", other.1));
            }
        }
        findings.notes.entry(case.index).or_default().extend(notes);
        if self.has_stand_in {
            uncertainty.settled_by = SHOW_GPU_MODELS.into();
        }
        if !uncertainty.hangs_on.is_empty() {
            findings.uncertainties.insert(case.index, uncertainty);
        }
    }
}
