//! Are the targets possible and met, and are the measurements healthy?

mod needs;

use schemars::JsonSchema;
use serde::Serialize;

pub use needs::{Need, Upgrade};

use crate::baseline::{Expected, FALSE_REJECT, Suite, judged_row};
use crate::error::{Error, Result, excerpt};
use crate::predict::{Model, Prediction};
use crate::profile::LARGE_SIZE;
use crate::scenario::{Case, Scenario};

/// How far above the range a measurement may lie before the description is doubted.
const MISMATCH: f64 = 1.1;
/// How far two statements of one measurement may differ.
const AGREEMENT: f64 = 0.03;

/// What to think of a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TargetVerdict {
    /// Above the ceiling.
    Impossible,
    /// Above the range.
    Unlikely,
    /// Inside the range: healthy clusters will sometimes fail it.
    Marginal,
    /// Below the range.
    Safe,
}

/// What to think of a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MeasuredVerdict {
    /// The run crashed, or gave wrong values.
    Failed,
    /// Above the ceiling: the log or the description is wrong.
    Inconsistent,
    /// Over 10% above the range: the description probably misses something.
    Mismatch,
    /// Below the threshold.
    Slow,
    /// None of the others.
    Healthy,
}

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
    /// The least that a healthy cluster should measure.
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
}

impl Checked {
    /// Whether this row should fail an acceptance run.
    pub fn fails(&self) -> bool {
        self.meets_target == Some(false)
            || self.target_verdict == Some(TargetVerdict::Impossible)
            || matches!(
                self.measured_verdict,
                Some(
                    MeasuredVerdict::Failed | MeasuredVerdict::Inconsistent | MeasuredVerdict::Slow
                )
            )
    }
}

impl Expected {
    fn judge_target(&self, target: f64) -> TargetVerdict {
        match () {
            () if target > self.ceiling_gbs => TargetVerdict::Impossible,
            () if target > self.high_gbs => TargetVerdict::Unlikely,
            () if target >= self.low_gbs => TargetVerdict::Marginal,
            () => TargetVerdict::Safe,
        }
    }

    /// How a target above the ceiling would make sense. `is_hopeless` says that no rails would reach it.
    fn other_reading(&self, target: f64, is_hopeless: bool) -> Option<String> {
        let fits = |gbs: f64| {
            target > self.ceiling_gbs && (self.low_gbs..=self.ceiling_gbs).contains(&gbs)
        };
        match () {
            () if fits(target / 8.0) => Some(format!(
                "the target of {target} makes sense only in bits: as Gb/s it is {:.2} GB/s",
                target / 8.0
            )),
            () if fits(target / 2.0) && is_hopeless => Some(format!(
                "the target of {target} makes sense only as both directions added: one way is {:.2} GB/s",
                target / 2.0
            )),
            () => None,
        }
    }

    fn judge_measurement(&self, measured: f64, threshold: f64) -> MeasuredVerdict {
        match () {
            () if measured > self.ceiling_gbs => MeasuredVerdict::Inconsistent,
            () if measured > self.high_gbs * MISMATCH => MeasuredVerdict::Mismatch,
            () if measured < threshold => MeasuredVerdict::Slow,
            () => MeasuredVerdict::Healthy,
        }
    }
}

/// Judges against the design, so that a fault never becomes the baseline.
pub fn check(scenario: &Scenario, model: Model) -> Result<Vec<Checked>> {
    let design = scenario.without_faults();
    let cases = design.runnable_cases()?;
    let suite = Suite::of(&cases, FALSE_REJECT);
    let mut results = Vec::new();
    for (case, mut predictions) in cases.iter().zip(model.predict_all(&cases)?) {
        if scenario.cases[case.index].as_ref().is_ok_and(|written| !written.setup.faults.is_empty())
        {
            predictions.iter_mut().for_each(|row| {
                row.notes.push("judged against the design, without its faults".into())
            });
        }
        results.extend(
            check_case(&design, case, predictions, suite, model)
                .map_err(|error| error.at(&case.origin))?,
        );
    }
    Ok(results)
}

fn check_case(
    scenario: &Scenario,
    case: &Case,
    predictions: Vec<Prediction>,
    suite: Suite,
    model: Model,
) -> Result<Vec<Checked>> {
    let expected = Expected::of(case, &predictions);
    let judged = judged_row(case, &predictions);
    let unjudged = |(row, prediction): (usize, Prediction)| Checked {
        prediction,
        expected: None,
        target_gbs: None,
        measured_gbs: case.measured_at(row),
        threshold_gbs: None,
        meets_target: None,
        gap_percent: None,
        target_verdict: None,
        measured_verdict: None,
        needs: None,
    };
    let mut rows: Vec<Checked> = predictions.into_iter().enumerate().map(unjudged).collect();
    let row = &mut rows[judged];
    if let Some((given, timed)) = case
        .measured_gbs
        .zip(case.timed())
        .filter(|(given, timed)| (given / timed - 1.0).abs() > AGREEMENT)
    {
        return Err(Error::bad_input(format!(
            "`measured_gbs` is {given}, but `measured_us` gives {timed:.2} as the {}",
            expected.statistic
        )));
    }
    if row.prediction.size_bytes < LARGE_SIZE.0 && case.measured().is_some() {
        row.prediction.notes.push(format!(
            "below {LARGE_SIZE} the range is wide, so only a very slow run is called slow"
        ));
    }
    (row.target_gbs, row.measured_gbs) = (case.target_gbs, case.measured());
    if expected.busbw_gbs > 0.0 {
        let threshold = suite.threshold_gbs(&expected);
        let both = row.measured_gbs.zip(row.target_gbs);
        row.threshold_gbs = Some(threshold);
        row.meets_target = both.map(|(measured, target)| measured >= target);
        row.gap_percent = both.map(|(measured, target)| 100.0 * (measured / target - 1.0));
        row.target_verdict = row.target_gbs.map(|target| expected.judge_target(target));
        row.measured_verdict =
            row.measured_gbs.map(|measured| expected.judge_measurement(measured, threshold));
        let out_of_range = row.target_gbs.filter(|&target| target > expected.high_gbs);
        row.needs = out_of_range.map(|target| needs::find(scenario, case, target, model));
    }
    if let Some(why) = &case.failed {
        (row.measured_verdict, row.meets_target, row.gap_percent) =
            (Some(MeasuredVerdict::Failed), row.target_gbs.map(|_| false), None);
        row.prediction.notes.push(format!("the run failed: {}", excerpt(why)));
    }
    row.prediction.notes.extend(case.target_gbs.and_then(|target| {
        expected.other_reading(target, row.needs.as_ref().is_some_and(Vec::is_empty))
    }));
    row.expected = Some(expected);
    Ok(rows)
}
