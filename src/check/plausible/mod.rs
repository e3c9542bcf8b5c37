//! No verdict rests on a guess. Each is tried under the plausible values of what is not known,
//! less those that the runs rule out, and stands only if they agree.

mod doubt;
mod hardware;
mod run;
mod trials;

use std::collections::{BTreeMap, BTreeSet};

pub use doubt::Possibility;

use super::facts::value_of;
use super::verdict::{Claims, Excess, MeasuredVerdict, TargetVerdict, word};
use crate::baseline::{Expected, FALSE_REJECT, Suite};
use crate::error::Result;
use crate::predict::{Keys, Model, Prediction, keys, overrides};
use crate::scenario::{Case, Scenario};
use doubt::Judged;
use hardware::{Build, Open};
use run::Weight;
use trials::{Outcome, Trials};

const TARGET: &str = "target";
const MEASUREMENT: &str = "measurement";

/// A scenario on the likeliest hardware that its runs allow.
pub struct Settled {
    pub scenario: Scenario,
    /// For each runnable case of its design.
    pub predictions: Vec<Vec<Prediction>>,
    /// By case, for those with a verdict that hangs on a guess.
    pub doubts: BTreeMap<usize, Doubt>,
}

#[derive(Clone, Debug, Default)]
pub struct Doubt {
    pub hangs_on: Vec<Possibility>,
    pub settled_by: String,
}

impl Doubt {
    pub fn is_of_target(&self) -> bool {
        self.hangs_on.iter().any(|own| own.of == TARGET)
    }

    pub fn is_of_measurement(&self) -> bool {
        self.hangs_on.iter().any(|own| own.of == MEASUREMENT)
    }

    /// The hardware on which its run would be healthy, likeliest first.
    pub fn excuses(&self) -> impl Iterator<Item = &Possibility> {
        self.hangs_on.iter().filter(|own| own.of == MEASUREMENT && !own.fails)
    }
}

/// What was found for the cases so far.
#[derive(Default)]
struct Findings {
    shared_guess: Keys,
    case_guesses: BTreeMap<usize, Keys>,
    doubts: BTreeMap<usize, Doubt>,
    notes: BTreeMap<usize, Vec<String>>,
}

/// Judges against the design, so that a fault never becomes the baseline.
pub fn settle(scenario: &Scenario, model: Model) -> Result<Settled> {
    let design = scenario.without_faults();
    let cases = design.runnable_cases()?;
    let mut predictions = model.predict_all(&cases)?;
    let expected: Vec<Expected> =
        cases.iter().zip(&predictions).map(|(case, rows)| Expected::of(case, rows)).collect();
    let suite = Suite::of(&cases, FALSE_REJECT);

    // Runs share their hardware unless they name different GPUs.
    let mut clusters = BTreeMap::<&str, Vec<(&Case, &Expected)>>::new();
    for (&case, expected) in cases.iter().zip(&expected) {
        clusters.entry(&case.setup.node.gpu_name).or_default().push((case, expected));
    }
    let mut findings = Findings::default();
    for cases in clusters.values() {
        let is_amiss = |&(case, expected): &(&Case, &Expected)| {
            let claims = Claims::of(case);
            claims.excess(expected) > Excess::None
                || claims.measured_verdict(expected, suite).is_some_and(MeasuredVerdict::is_slow)
                || claims.target_verdict(expected) == Some(TargetVerdict::Impossible)
        };
        // The user's own defaults are doubted only where they give a failing verdict.
        if design.provenance().is_imported || cases.iter().any(is_amiss) {
            Inquiry::new(&design, cases, suite, model).add_to(&mut findings, clusters.len() == 1);
        }
    }

    let Findings { shared_guess, case_guesses, doubts, mut notes } = findings;
    let mut scenario = scenario.clone();
    if !shared_guess.is_empty() || !case_guesses.is_empty() {
        let by_case = case_guesses.iter().map(|(&index, keys)| (index, overrides(keys))).collect();
        scenario = scenario.with_guesses(&overrides(&shared_guess), &by_case)?;
        predictions = model.predict_all(&scenario.without_faults().runnable_cases()?)?;
    }
    for rows in &mut predictions {
        let own = notes.remove(&rows[0].case).unwrap_or_default();
        rows.iter_mut().for_each(|row| row.notes.extend(own.clone()));
    }
    Ok(Settled { scenario, predictions, doubts })
}

/// The cases of one cluster, and the builds that their runs allow.
struct Inquiry<'a> {
    cases: Vec<&'a Case>,
    trials: Trials<'a>,
    suite: Suite,
    is_imported: bool,
    has_stand_in: bool,
    /// The keys of the cluster as it is described.
    described: Keys,
    /// Likeliest first.
    allowed: Vec<Build>,
}

impl<'a> Inquiry<'a> {
    fn new(
        design: &'a Scenario,
        cases: &[(&'a Case, &Expected)],
        suite: Suite,
        model: Model<'a>,
    ) -> Self {
        let plain: Vec<&Case> = cases.iter().map(|own| own.0).collect();
        let open = Open::new(design, &plain);
        let (builds, has_stand_in) = (open.builds(), open.has_stand_in());
        let with_version = plain.iter().filter(|case| !case.setup.assumes("library.version"));
        let mut versions: BTreeSet<String> =
            with_version.map(|case| case.setup.library.version.clone()).collect();
        let mut inquiry = Self {
            trials: Trials::new(design, cases, &versions, model),
            cases: plain,
            suite,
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
        let (usual, worst) = self.best_of(builds.iter().filter(|build| !build.is_rare).collect());
        self.allowed = usual;
        if worst >= Excess::AboveCeiling && builds.iter().any(|build| build.is_rare) {
            let (rare, its_worst) = self.best_of(builds.iter().collect());
            if its_worst < worst {
                self.allowed = rare;
            }
        }
    }

    /// Drops each build under which a run is faster than it could be, if under another it is not.
    /// Returns the rest, and the worst excess that they leave.
    fn best_of(&mut self, mut builds: Vec<&Build>) -> (Vec<Build>, Excess) {
        let kinds = 0..self.trials.kinds.len();
        for kind in kinds.clone().filter(|_| builds.len() > 1).collect::<Vec<_>>() {
            let possible: Vec<&Build> = builds
                .iter()
                .copied()
                .filter(|build| self.trials.is_under_ceiling(kind, build))
                .collect();
            if !possible.is_empty() {
                builds = possible;
            }
        }
        let mut worst = Excess::None;
        for kind in kinds {
            self.trials.run(kind, &builds, Weight::Equal);
            let unexplained = builds
                .iter()
                .copied()
                .filter(|build| self.trials.excess(kind, build)[1] > Excess::None);
            self.trials.run(kind, &unexplained.collect::<Vec<_>>(), Weight::LastResort);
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
    fn allowed_by(claims: Claims, by_build: &[Vec<Outcome>]) -> [Vec<&Outcome>; 2] {
        let (mut firm, mut excuses) = (Vec::new(), Vec::new());
        for outcomes in by_build {
            let least = outcomes.iter().map(|own| claims.excess(&own.expected)).min();
            let allowed = outcomes.iter().filter(|own| Some(claims.excess(&own.expected)) == least);
            for (place, outcome) in allowed.enumerate() {
                let counts = place == 0 || outcome.weight == Weight::Equal;
                if counts { firm.push(outcome) } else { excuses.push(outcome) }
            }
        }
        [firm, excuses]
    }

    /// Each verdict on a case under some outcomes: on its target, then on its measurement.
    fn judge<'o>(&self, claims: Claims, outcomes: &[&'o Outcome]) -> [Vec<Judged<'o>>; 2] {
        let on_target = |&outcome: &&'o Outcome| {
            let verdict = claims.target_verdict(&outcome.expected)?;
            Some((outcome, word(verdict), verdict == TargetVerdict::Impossible))
        };
        let on_measurement = |&outcome: &&'o Outcome| {
            let verdict = claims.measured_verdict(&outcome.expected, self.suite)?;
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

    fn outcomes(&self, kind: usize) -> Vec<Vec<Outcome>> {
        self.allowed.iter().map(|build| self.trials.outcomes(kind, build)).collect()
    }

    fn add_to(mut self, findings: &mut Findings, is_only_cluster: bool) {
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
                self.trials.run(kind, &self.allowed.iter().collect::<Vec<_>>(), Weight::LastResort);
            }
            let by_build = self.outcomes(kind);
            for &(case, claims) in &self.trials.kinds[kind].cases {
                self.add_case(case, claims, &by_build, findings);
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

    fn add_case(
        &self,
        case: &Case,
        claims: Claims,
        by_build: &[Vec<Outcome>],
        findings: &mut Findings,
    ) {
        let [firm, excuses] = Self::allowed_by(claims, by_build);
        let mut notes = Vec::new();
        if let Some(first) = firm.first().filter(|first| !first.reading.is_empty()) {
            findings.case_guesses.entry(case.index).or_default().extend(first.reading.clone());
            notes.push(format!(
                "only other keys explain this run, so {} is taken",
                overrides(&first.reading).join(" and ")
            ));
        }
        let mut hangs_on = Vec::new();
        let both = self.judge(claims, &firm).into_iter().zip(self.judge(claims, &excuses));
        for ((mut judged, excuses), of) in both.zip([TARGET, MEASUREMENT]) {
            let Some((_, verdict, likeliest_fails)) = judged.first().cloned() else { continue };
            if judged.iter().all(|own| own.2) {
                judged.extend(excuses.into_iter().filter(|own| !own.2));
            }
            let is_split = judged.iter().any(|own| own.2 != likeliest_fails);
            if is_split && (likeliest_fails || self.is_imported) {
                hangs_on.extend(doubt::possibilities(case, of, &judged));
            } else if likeliest_fails && self.has_stand_in {
                // The real GPU may be anything, so the one possibility that is known cannot condemn it.
                let mut known = doubt::possibilities(case, of, &judged[..1]);
                known[0].set = keys([("node.gpu", value_of("node.gpu", &case.setup))]);
                hangs_on.extend(known);
            } else if let Some(other) =
                judged.iter().find(|own| own.1 != verdict).filter(|_| self.is_imported)
            {
                notes.push(format!("the verdict on the {of} is that of the likeliest hardware; on some other that the runs allow it would be {}", other.1));
            }
        }
        findings.notes.entry(case.index).or_default().extend(notes);
        if !hangs_on.is_empty() {
            let settled_by = match self.has_stand_in {
                true => "railcast models gpu".into(),
                false => doubt::settling_command(case, &hangs_on),
            };
            findings.doubts.insert(case.index, Doubt { hangs_on, settled_by });
        }
    }
}
