//! Are the targets possible and met, and are the measurements healthy?

mod facts;
mod needs;
mod plausible;
mod screen;
mod verdict;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

pub use facts::{Fact, Standing, of_cluster as facts};
pub use needs::{Need, Upgrade};
pub use plausible::{Possibility, SHOW_GPU_MODELS, Settled, Uncertainty, settle};
pub use screen::{Unjudged, screened, unjudged};
pub use verdict::{MeasuredVerdict, Runs, TargetVerdict, word};

use crate::ask::baseline::{
    self, Baseline, Expected, Likeness, Policy, Rule, SlowSizes, ThresholdBasis, judged_row,
};
use crate::base::error::{Error, Result, excerpt};
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::{Case, Scenario};
use crate::sim::predict::{Model, Prediction};
use verdict::Claims;

/// How far two statements of one measurement may differ.
const AGREEMENT: f64 = 0.03;

/// A prediction beside what was hoped for and measured. Each case is judged on one of its rows.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Checked {
    /// The prediction for this row.
    #[serde(flatten)]
    pub prediction: Prediction,
    /// Present on the row that is judged.
    pub expected: Option<Expected>,
    /// The busbw hoped for.
    pub target_gbs: Option<f64>,
    /// The busbw measured: on the judged row, by the case's statistic.
    pub measured_gbs: Option<f64>,
    /// The least that a healthy cluster should measure; none if the description does not explain the run.
    pub threshold_gbs: Option<f64>,
    /// Whether the measurement reaches the target.
    pub meets_target: Option<bool>,
    /// 100 x (measured / target - 1).
    pub gap_percent: Option<f64>,
    /// The verdict on the target.
    pub target_verdict: Option<TargetVerdict>,
    /// The verdict on the measurement.
    pub measured_verdict: Option<MeasuredVerdict>,
    /// For an impossible or unlikely target: the smallest changes that bring it in range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Vec<Need>>,
    /// On the row that is judged: the hosts that it ran on, where they are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<String>>,
    /// On that row: the files that hold its measurement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<String>>,
    /// The tables that hold its target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<String>,
    /// The runs of which `measured_gbs` is the median.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Runs>,
    /// The logs of those that are under the threshold, if there are several runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slow_logs: Vec<String>,
    /// The stretches of sizes over which it is slow, beside the site's own runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slow_sizes: Vec<SlowSizes>,
    /// Why its run does not count, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// What its own log shows of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<Fact>,
    /// For an undecided verdict: the plausible values of what was guessed, and what each gives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hangs_on: Option<Vec<Possibility>>,
    /// The command whose output would settle it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_by: Option<String>,
}

impl Checked {
    /// Whether this row should fail an acceptance run.
    pub fn fails(&self) -> bool {
        let passes =
            |verdict| matches!(verdict, MeasuredVerdict::Healthy | MeasuredVerdict::Mismatch);
        self.meets_target == Some(false)
            || matches!(
                self.target_verdict,
                Some(TargetVerdict::Impossible | TargetVerdict::Undecided)
            )
            || !self.measured_verdict.is_none_or(passes)
    }

    fn unjudged(prediction: Prediction, measured_gbs: Option<f64>) -> Self {
        Self {
            prediction,
            expected: None,
            target_gbs: None,
            measured_gbs,
            threshold_gbs: None,
            meets_target: None,
            gap_percent: None,
            target_verdict: None,
            measured_verdict: None,
            needs: None,
            hosts: None,
            logs: None,
            tables: Vec::new(),
            runs: None,
            slow_logs: Vec::new(),
            slow_sizes: Vec::new(),
            failure: None,
            facts: Vec::new(),
            hangs_on: None,
            settled_by: None,
        }
    }
}

impl Expected {
    /// How a target above the ceiling would make sense. `is_hopeless` says that no rails would reach it.
    fn other_reading(&self, target: f64, is_hopeless: bool) -> Option<String> {
        let fits = |gbs: f64| {
            target > self.ceiling_gbs && (self.low_gbs..=self.ceiling_gbs).contains(&gbs)
        };
        if fits(target / 8.0) {
            Some(format!(
                "the target of {target} makes sense only in bits: as Gb/s it is {:.2} GB/s",
                target / 8.0
            ))
        } else if fits(target / 2.0) && is_hopeless {
            Some(format!(
                "the target of {target} makes sense only as both directions added: one way is {:.2} GB/s",
                target / 2.0
            ))
        } else {
            None
        }
    }
}

impl Settled {
    pub fn rule(&self, case: &Case) -> Rule {
        self.policy.rule(case, &self.roster)
    }

    /// The verdict on a case's own figure, with what was guessed taken into account.
    pub fn verdict_on_figure(&self, case: &Case, expected: &Expected) -> Option<MeasuredVerdict> {
        if case.failed.is_some() {
            Some(MeasuredVerdict::Failed)
        } else if self.uncertainties.get(&case.index).is_some_and(Uncertainty::is_of_measurement) {
            Some(MeasuredVerdict::Undecided)
        } else {
            Claims::of(case, self.rule(case)).measured_verdict(expected)
        }
    }

    /// The same for its whole curve. That is held against the site's own runs, so it depends on no guess.
    pub fn measured_verdict(&self, case: &Case, expected: &Expected) -> Option<MeasuredVerdict> {
        use MeasuredVerdict::*;
        let verdict = self.verdict_on_figure(case, expected)?;
        Some(match self.slow_sizes.get(&case.index).map(|all| all[0].log.is_some()) {
            Some(false) if matches!(verdict, Healthy | Mismatch | Unstable) => Slow,
            Some(true) if matches!(verdict, Healthy | Mismatch) => Unstable,
            _ => verdict,
        })
    }

    /// With `from_fleet`, the site's own runs set the thresholds where there are enough of them.
    pub fn baseline(&self, policy: &Policy, from_fleet: bool, model: Model) -> Result<Baseline> {
        let mut basis = ThresholdBasis {
            scenario: &self.scenario,
            cases: self.scenario.runnable_cases()?,
            expected: &self.expected,
            roster: &self.roster,
            unexplained: self.unexplained()?,
        };
        let mut policy = policy.clone();
        let (frozen, refused) = baseline::freeze(&basis, &policy, from_fleet);
        if from_fleet {
            basis.unexplained.extend(refused);
            policy.frozen = Some(frozen.clone().into());
        }
        let judged = |place: usize| self.judged_row(place, basis.cases[place]);
        Ok(Baseline { frozen, ..baseline::thresholds(&basis, judged, &policy, model) })
    }

    /// By case, why no threshold is offered for it.
    fn unexplained(&self) -> Result<BTreeMap<usize, String>> {
        let mut reasons = BTreeMap::new();
        for (case, expected) in self.scenario.runnable_cases()?.into_iter().zip(&self.expected) {
            let reason = match self.verdict_on_figure(case, expected) {
                _ if self.rule(case).is_frozen() => continue,
                Some(MeasuredVerdict::Undecided) => format!(
                    "whether its run is healthy depends on hardware that was guessed; `{}` settles that",
                    self.uncertainties[&case.index].settled_by
                ),
                Some(MeasuredVerdict::Inconsistent) => {
                    "its run is above the ceiling, so the log or the scenario is wrong".into()
                }
                Some(MeasuredVerdict::Mismatch) => {
                    "its run is well above the range, so the scenario understates the hardware"
                        .into()
                }
                _ => continue,
            };
            reasons.insert(case.index, reason);
        }
        Ok(reasons)
    }
}

/// What the verdicts of all cases share.
struct Judge<'a> {
    settled: &'a Settled,
    design: &'a Scenario,
    model: Model<'a>,
}

pub fn check(settled: &Settled, model: Model) -> Result<Vec<Checked>> {
    let design = settled.scenario.without_faults();
    let cases = design.runnable_cases()?;
    let judge = Judge { settled, design: &design, model };
    let mut best_runs = BTreeMap::<_, f64>::new();
    for (case, expected) in cases.iter().zip(&settled.expected) {
        let verdict = settled.measured_verdict(case, expected);
        if matches!(verdict, Some(MeasuredVerdict::Healthy | MeasuredVerdict::Mismatch)) {
            let best = best_runs.entry(Likeness::with_devices(case)).or_default();
            *best = best.max(case.measured().unwrap_or(0.0));
        }
    }
    let mut results = Vec::new();
    for (place, case) in cases.iter().enumerate() {
        let best_run = best_runs.get(&Likeness::with_devices(case)).copied();
        results.extend(
            judge
                .rows(case, &settled.rows(place, case), best_run)
                .map_err(|error| error.at(&case.origin))?,
        );
    }
    Ok(results)
}

impl Judge<'_> {
    /// `best_run` is the busbw of the best healthy run like this one.
    fn rows(
        &self,
        case: &Case,
        predictions: &[Prediction],
        best_run: Option<f64>,
    ) -> Result<Vec<Checked>> {
        let expected = Expected::of(case, predictions);
        let both = case.measured_gbs.zip(case.timed());
        if let Some((given, timed)) =
            both.filter(|(given, timed)| (given / timed - 1.0).abs() > AGREEMENT)
        {
            return Err(Error::bad_input(format!(
                "`measured_gbs` is {given}, but `measured_us` gives {timed:.2} as the {}",
                expected.statistic
            )));
        }
        let written = &self.settled.scenario.cases[case.index];
        let has_faults = written.as_ref().is_ok_and(|written| !written.setup.faults.is_empty());
        let mut rows = Vec::new();
        for (row, mut prediction) in predictions.iter().cloned().enumerate() {
            if has_faults {
                prediction.notes.push("the verdicts compare with a healthy cluster, so the scenario's faults are not simulated".into());
            }
            rows.push(Checked::unjudged(prediction, case.measured_at(row)));
        }
        let row = &mut rows[judged_row(case, predictions)];
        row.hosts = Some(case.hosts.clone().unwrap_or_default());
        row.logs = Some(case.files.logs.clone());
        row.tables.clone_from(&case.files.tables);
        row.facts = facts::of_run(self.design, case);
        if let Some(uncertainty) = self.settled.uncertainties.get(&case.index) {
            row.hangs_on = Some(uncertainty.hangs_on.clone());
            row.settled_by = Some(uncertainty.settled_by.clone());
        }
        self.judge_measurement(case, &expected, row);
        self.judge_target(case, &expected, best_run, row);
        row.expected = Some(expected);
        Ok(rows)
    }

    fn judge_measurement(&self, case: &Case, expected: &Expected, row: &mut Checked) {
        row.measured_gbs = case.measured();
        row.runs = Runs::of(case);
        row.measured_verdict = self.settled.measured_verdict(case, expected);
        row.slow_sizes = self.settled.slow_sizes.get(&case.index).cloned().unwrap_or_default();
        if row.prediction.size_bytes < LARGE_SIZE.0 && row.measured_gbs.is_some() {
            row.prediction.notes.push(format!(
                "below {LARGE_SIZE} the range is wide, so only a very slow run is called slow"
            ));
        }
        if let Some(why) = &case.failed {
            row.failure = Some(excerpt(why));
            row.prediction.notes.push(format!("the run failed: {}", excerpt(why)));
        }
        let rule = self.settled.rule(case);
        let is_explained = self
            .settled
            .verdict_on_figure(case, expected)
            .is_none_or(MeasuredVerdict::is_explained);
        if expected.busbw_gbs > 0.0 && (is_explained || rule.is_frozen()) {
            let threshold = rule.threshold_gbs(expected);
            row.threshold_gbs = Some(threshold);
            let runs = case.runs();
            let slow = runs.iter().filter(|run| runs.len() > 1 && run.0 < threshold);
            row.slow_logs = slow.map(|run| run.1.to_owned()).collect();
            row.slow_logs.extend(row.slow_sizes.iter().filter_map(|own| own.log.clone()));
            row.slow_logs.sort();
            row.slow_logs.dedup();
        }
    }

    fn judge_target(
        &self,
        case: &Case,
        expected: &Expected,
        best_run: Option<f64>,
        row: &mut Checked,
    ) {
        row.target_gbs = case.target_gbs;
        let Some(target) = case.target_gbs else { return };
        if case.failed.is_some() {
            row.meets_target = Some(false);
        } else if let Some(measured) = row.measured_gbs.filter(|_| expected.busbw_gbs > 0.0) {
            row.meets_target = Some(measured >= target);
            row.gap_percent = Some(100.0 * (measured / target - 1.0));
        }
        let is_undecided =
            self.settled.uncertainties.get(&case.index).is_some_and(Uncertainty::is_of_target);
        row.target_verdict =
            match Claims::of(case, self.settled.rule(case)).target_verdict(expected) {
                _ if is_undecided => Some(TargetVerdict::Undecided),
                // A run that met it counts for more than the model.
                Some(TargetVerdict::Unlikely) if best_run >= Some(target) => {
                    Some(TargetVerdict::Marginal)
                }
                verdict => verdict,
            };
        if matches!(row.target_verdict, Some(TargetVerdict::Impossible | TargetVerdict::Unlikely)) {
            row.needs = Some(needs::find(self.design, case, target, self.model));
        }
        let is_hopeless = case.nodes == 1 || row.needs.as_ref().is_some_and(Vec::is_empty);
        row.prediction.notes.extend(expected.other_reading(target, is_hopeless));
    }
}
