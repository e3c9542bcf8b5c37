//! The verdicts on one case, for one description of its hardware.

use schemars::JsonSchema;
use serde::Serialize;

use crate::ask::baseline::{Expected, Rule};
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::Case;

/// How far above the range a measurement may lie before the description is doubted.
const MISMATCH: f64 = 1.1;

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
    /// Impossible under some plausible value of a guessed fact, and not under another.
    Undecided,
}

/// What to think of a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MeasuredVerdict {
    /// The run crashed, or gave wrong values.
    Failed,
    /// Above the ceiling: the log or the scenario is wrong.
    Inconsistent,
    /// Over 10% above the range: the description probably misses something.
    Mismatch,
    /// Below the threshold.
    Slow,
    /// None of the others.
    Healthy,
    /// The median of repeated runs passes, but one of them is slow.
    Unstable,
    /// Slow under some plausible hardware that the runs allow, and healthy under another.
    Undecided,
}

impl MeasuredVerdict {
    pub(crate) fn is_slow(self) -> bool {
        matches!(self, Self::Slow | Self::Unstable)
    }

    /// Whether the description accounts for the run, so that a threshold from it means something.
    pub(crate) fn is_explained(self) -> bool {
        !matches!(self, Self::Inconsistent | Self::Mismatch | Self::Undecided)
    }
}

/// The runs that were merged into one measurement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Runs {
    /// How many there were.
    pub count: usize,
    /// The busbw of the slowest.
    pub min_gbs: f64,
    /// The busbw of the fastest.
    pub max_gbs: f64,
}

impl Runs {
    pub(crate) fn of(case: &Case) -> Option<Self> {
        let runs = case.runs();
        let figures = || runs.iter().map(|run| run.0);
        Some(Self {
            count: runs.len(),
            min_gbs: figures().reduce(f64::min)?,
            max_gbs: figures().reduce(f64::max)?,
        })
    }
}

/// How far a run lies above what a description allows. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excess {
    None,
    AboveRange,
    AboveCeiling,
    /// It could not have run at all.
    Unrunnable,
}

/// What a case is judged on.
#[derive(Clone, Copy)]
pub struct Claims {
    target: Option<f64>,
    /// The median and the spread, of a run that did not fail.
    measured: Option<(f64, Runs)>,
    is_large: bool,
    pub rule: Rule,
}

impl Claims {
    pub fn of(case: &Case, rule: Rule) -> Self {
        Self {
            rule,
            target: case.target_gbs,
            measured: case.measured().zip(Runs::of(case)).filter(|_| case.failed.is_none()),
            is_large: case.sizes[case.largest_row()] >= LARGE_SIZE,
        }
    }

    pub fn is_empty(self) -> bool {
        self.target.is_none() && self.measured.is_none()
    }

    pub fn median_gbs(self) -> Option<f64> {
        self.measured.map(|(median, _)| median)
    }

    pub fn fastest_gbs(self) -> Option<f64> {
        self.measured.map(|(_, runs)| runs.max_gbs)
    }

    pub fn target_verdict(self, expected: &Expected) -> Option<TargetVerdict> {
        let target = self.target.filter(|_| expected.busbw_gbs > 0.0)?;
        Some(if target > expected.ceiling_gbs {
            TargetVerdict::Impossible
        } else if target > expected.high_gbs {
            TargetVerdict::Unlikely
        } else if target >= expected.low_gbs {
            TargetVerdict::Marginal
        } else {
            TargetVerdict::Safe
        })
    }

    pub fn measured_verdict(self, expected: &Expected) -> Option<MeasuredVerdict> {
        let (median, runs) = self.measured.filter(|_| expected.busbw_gbs > 0.0)?;
        let threshold = self.rule.threshold_gbs(expected);
        Some(if runs.max_gbs > expected.ceiling_gbs {
            MeasuredVerdict::Inconsistent
        } else if median < threshold {
            MeasuredVerdict::Slow
        } else if runs.min_gbs < threshold {
            MeasuredVerdict::Unstable
        } else if median > expected.high_gbs * MISMATCH {
            MeasuredVerdict::Mismatch
        } else {
            MeasuredVerdict::Healthy
        })
    }

    /// The model is too rough at small sizes for a run above its range to rule hardware out.
    pub fn excess(self, expected: &Expected) -> Excess {
        match self.fastest_gbs().filter(|_| expected.busbw_gbs > 0.0) {
            Some(gbs) if gbs > expected.ceiling_gbs => Excess::AboveCeiling,
            Some(gbs) if gbs > expected.high_gbs * MISMATCH && self.is_large => Excess::AboveRange,
            _ => Excess::None,
        }
    }
}

/// A verdict as JSON and tables spell it.
pub fn word(verdict: impl std::fmt::Debug) -> String {
    format!("{verdict:?}").to_lowercase()
}
