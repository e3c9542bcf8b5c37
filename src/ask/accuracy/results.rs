//! What `accuracy` reports.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::profile::Errors;

/// The errors of every system in a folder.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Accuracy {
    /// The median over systems of [`SystemAccuracy::errors`].
    pub median: Errors,
    /// The median over systems of [`SystemAccuracy::left_out`].
    pub median_left_out: Errors,
    /// The left-out median curve error, without the systems whose small sizes are unexplained.
    pub explained_curve_percent: Option<f64>,
    /// How well the ranges hold the peaks.
    pub range: Option<Coverage>,
    /// The same, with both a system's predictions and its ranges from a fit that left it out.
    pub range_left_out: Option<Coverage>,
    /// The points of curves that lie in their left-out range, each system weighing the same.
    pub curve_holds_percent: Option<f64>,
    /// The peaks that lie in their range when their whole generation of GPU is left out.
    pub generation_holds_percent: Option<f64>,
    /// The errors by publisher, generation, scale, operation and size.
    pub groups: Vec<GroupAccuracy>,
    /// Measurements, of any size, above their ceiling. Each means a wrong description or model.
    pub above_ceiling: usize,
    /// That of training steps, beside the shipped systems.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<crate::ask::step::StepAccuracy>,
    /// By name.
    pub systems: Vec<SystemAccuracy>,
}

/// How well ranges hold the measured peaks, each system weighing the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Coverage {
    /// The peaks that lie in their range.
    pub holds_percent: f64,
    /// The median over systems of the range's mean width, over the prediction.
    pub median_width_percent: f64,
}

/// One system's healthy cases.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SystemAccuracy {
    /// The name of its file.
    pub name: String,
    /// Who made its runs. A system that is not shipped stands for itself.
    pub publisher: String,
    /// With the shipped fit. If `left_out` is present, that fit has seen this system.
    #[serde(flatten)]
    pub errors: Errors,
    /// For a system of the shipped fit: its errors under a fit that left out its publisher.
    pub left_out: Option<Errors>,
    /// Why no description explains its small sizes, if none does.
    pub unexplained: Option<String>,
    /// The cases that were predicted.
    pub cases: Vec<CaseAccuracy>,
    /// The cases that were not, and why.
    pub skipped: Vec<Skipped>,
}

/// One case, at its largest size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CaseAccuracy {
    /// Its place in the scenario, from 0.
    pub case: usize,
    /// The operation.
    pub op: String,
    /// The nodes that took part.
    pub nodes: usize,
    /// The GPUs that took part on each node.
    pub gpus_per_node: usize,
    /// The largest size.
    pub size_bytes: u64,
    /// The algorithm predicted.
    pub algorithm: String,
    /// The busbw measured.
    pub measured_gbs: f64,
    /// What no software could beat.
    pub ceiling_gbs: f64,
    /// With the fit that was asked for.
    #[serde(flatten)]
    pub predicted: Attempt,
    /// For a system of the shipped fit: with a fit that left it out.
    pub left_out: Option<Attempt>,
}

/// One fit's prediction of a case, at its largest size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Attempt {
    /// The busbw predicted.
    pub busbw_gbs: f64,
    /// The lower end of its range.
    pub low_gbs: f64,
    /// The upper end of its range.
    pub high_gbs: f64,
    /// 100 x (predicted / measured - 1).
    pub error_percent: f64,
    /// The mean absolute error over all its sizes, if it has ten or more.
    pub curve_percent: Option<f64>,
}

/// A case, or a whole system, that was not predicted.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Skipped {
    /// Absent when the reason holds for the whole system.
    pub case: Option<usize>,
    /// Why.
    pub reason: String,
}

/// The errors on some of the runs, each from a fit that left them out where there is one.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupAccuracy {
    /// `publisher`, `generation`, `scale`, `operation` or `size`. A generation is left out whole.
    pub by: String,
    /// Which one.
    pub name: String,
    /// How many systems have such runs.
    pub systems: usize,
    /// The medians over those systems.
    #[serde(flatten)]
    pub errors: Errors,
    /// The peaks that lie in their range; for a size, the points of curves.
    pub holds_percent: Option<f64>,
}
