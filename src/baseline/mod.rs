//! Acceptance thresholds: the least that a healthy cluster should measure.

mod expected;
mod likeness;
mod peers;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal};

pub use expected::{Expected, judged_row};
pub use likeness::{Likeness, nic_choice};
pub use peers::{LEAST_SPREAD, MAD_TO_SIGMA, Outlier, Peers, peers};

use crate::error::{Error, Result};
use crate::predict::Prediction;
use crate::profile::RANGE_Z;
use crate::scenario::{Case, Scenario};

/// How often a healthy cluster may fail a whole suite, unless another rate is asked for.
pub const FALSE_REJECT: f64 = 0.05;

/// Thresholds for a scenario's cases.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Baseline {
    /// The scenario's name.
    pub name: Option<String>,
    /// How often a healthy cluster fails one or more of them, from 0 to 1.
    pub false_reject: f64,
    /// One for each case that sends anything, and is not among `withheld`.
    pub results: Vec<Threshold>,
    /// Like runs on different hosts, compared with each other.
    pub peers: Vec<Peers>,
    /// The GPUs in each node.
    pub gpus: usize,
    /// The cases that get no threshold, because the description does not explain their runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withheld>,
}

/// A case that gets no threshold.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Withheld {
    /// Its place in the scenario.
    pub case: usize,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The files that hold its measurement.
    pub logs: Vec<String>,
    /// Why it gets none.
    pub reason: String,
}

/// One case's threshold.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Threshold {
    /// The prediction for the size that its statistic picks.
    #[serde(flatten)]
    pub prediction: Prediction,
    /// `largest`, `peak` or `mean`.
    pub statistic: String,
    /// The sizes that the statistic is of.
    pub sizes_bytes: Vec<u64>,
    /// The predictions, by that statistic.
    pub expected: Expected,
    /// The least busbw that passes. It holds the whole margin.
    pub threshold_gbs: f64,
    /// The smallest loss that it catches on a typical cluster.
    pub detects_loss_percent: f64,
    /// The smallest loss that it catches on one at the top of the range.
    pub surely_detects_loss_percent: f64,
    /// The busbw measured, by that statistic.
    pub measured_gbs: Option<f64>,
    /// Whether that reaches the threshold. A run that failed does not, nor do repeats of which one is slow.
    pub passes: Option<bool>,
    /// The library's settings for this case, as `NAME=VALUE`.
    pub env: Vec<String>,
    /// The GPUs that take part on each node.
    pub use_gpus: Vec<usize>,
    /// The first case that differs from this one only in its hosts, or in which NICs it names; mostly itself.
    pub like_case: usize,
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The files that hold its measurement.
    pub logs: Vec<String>,
}

/// How many standard deviations below the middle each of `checks` independent checks must reach.
fn suite_z(checks: usize, false_reject: f64) -> f64 {
    -Normal::standard().inverse_cdf(1.0 - (1.0 - false_reject).powf(1.0 / checks.max(1) as f64))
}

/// Checks that a cluster must all pass.
#[derive(Clone, Copy)]
pub struct Suite {
    z: f64,
}

impl Suite {
    /// Cases that differ only in their hosts share the model's error, and count once. The others are
    /// taken as independent, which errs towards passing: those of one cluster tend to be low together.
    pub fn of(cases: &[&Case], false_reject: f64) -> Self {
        let kinds: BTreeSet<_> = cases.iter().map(|case| Likeness::of(case)).collect();
        Self { z: suite_z(kinds.len(), false_reject) }
    }

    /// The lower end of the range fixes a log-normal tail.
    pub fn threshold_gbs(self, expected: &Expected) -> f64 {
        expected.busbw_gbs * (expected.low_gbs / expected.busbw_gbs).powf(self.z / RANGE_Z)
    }
}

pub fn check_false_reject(false_reject: f64) -> Result<()> {
    if (1e-6..=0.5).contains(&false_reject) {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "a false-reject rate of {false_reject} is outside the limits of 0.000001 to 0.5; write it like 0.05 or 5%"
    )))
}

/// From the predictions for the design's cases. `unexplained` gives, by case, why one gets no threshold.
pub fn thresholds(
    scenario: &Scenario,
    predictions: Vec<Vec<Prediction>>,
    unexplained: &BTreeMap<usize, String>,
    false_reject: f64,
) -> Result<Baseline> {
    let cases = &scenario.runnable_cases()?;
    let suite = Suite::of(cases, false_reject);
    let expected: Vec<Expected> =
        cases.iter().zip(&predictions).map(|(case, rows)| Expected::of(case, rows)).collect();
    let peers = peers(cases, &expected, false_reject);
    let mut firsts = BTreeMap::new();
    let threshold = |(place, (mut rows, expected)): (usize, (Vec<Prediction>, Expected))| {
        let case = cases[place];
        let threshold_gbs = suite.threshold_gbs(&expected);
        let is_offered = expected.busbw_gbs > 0.0 && !unexplained.contains_key(&case.index);
        let slowest = case.runs().into_iter().map(|run| run.0).reduce(f64::min);
        is_offered.then(|| Threshold {
            hosts: case.hosts.clone().unwrap_or_default(),
            logs: case.files.logs.clone(),
            prediction: rows.swap_remove(judged_row(case, &rows)),
            statistic: expected.statistic.clone(),
            sizes_bytes: case.sizes.iter().map(|size| size.0).collect(),
            threshold_gbs,
            detects_loss_percent: 100.0 * (1.0 - threshold_gbs / expected.busbw_gbs),
            surely_detects_loss_percent: 100.0 * (1.0 - threshold_gbs / expected.high_gbs),
            measured_gbs: case.measured(),
            passes: case.failed.as_ref().map(|_| false).or(slowest.map(|gbs| gbs >= threshold_gbs)),
            env: case
                .settings()
                .into_iter()
                .chain(case.algorithm.iter().map(|name| format!("NCCL_ALGO={}", name.value)))
                .collect(),
            use_gpus: case.gpus.iter().map(|gpu| gpu.index()).collect(),
            like_case: case.hosts.as_ref().map_or(case.index, |_| {
                *firsts.entry((Likeness::of(case), &case.gpus)).or_insert(case.index)
            }),
            expected,
        })
    };
    let results = predictions.into_iter().zip(expected).enumerate().filter_map(threshold).collect();
    let withheld = |case: &&Case| {
        Some(Withheld {
            case: case.index,
            reason: unexplained.get(&case.index)?.clone(),
            hosts: case.hosts.clone().unwrap_or_default(),
            logs: case.files.logs.clone(),
        })
    };
    Ok(Baseline {
        name: scenario.name.clone(),
        false_reject,
        results,
        peers,
        gpus: scenario.setup.node.gpus,
        withheld: cases.iter().filter_map(withheld).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_case_is_held_to_the_range_and_a_suite_to_less() {
        assert!((suite_z(1, 0.05) - RANGE_Z).abs() < 1e-6);
        // 0.64% a case.
        assert!((suite_z(8, 0.05) - 2.49).abs() < 0.01);
    }
}
