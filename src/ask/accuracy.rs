//! How close predictions come to measurements, system by system.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use statrs::statistics::{Data, Median};

use crate::base::error::{ErrorKind, Result, folded};
use crate::base::units::Bytes;
use crate::model::ceiling::Ceiling;
use crate::model::cluster::Cluster;
use crate::model::profile::{Errors, LARGE_SIZE};
use crate::model::scenario::{Case, Scenario};
use crate::sim::predict::Model;

/// A case with at least this many sizes counts towards the curve error.
const CURVE_SIZES: usize = 10;

/// The size below which no description explains a shipped system's runs, and why; if there is one.
pub fn unexplained(system: &str) -> Option<(Bytes, &'static str)> {
    static REASONS: LazyLock<BTreeMap<String, (u64, String)>> = LazyLock::new(|| {
        toml::from_str(include_str!("../../validation/unexplained.toml"))
            .expect("it lists reasons by system")
    });
    REASONS.get(system).map(|(mib, reason)| (Bytes::mib(*mib), reason.as_str()))
}

/// A measured system: the name of its file, and its scenario unless that is unsupported.
pub type System = (String, Result<Scenario>);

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
    /// Measurements, of any size, above their ceiling. Each means a wrong description or model.
    pub above_ceiling: usize,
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
    /// With the shipped fit. If `left_out` is present, that fit has seen this system.
    #[serde(flatten)]
    pub errors: Errors,
    /// For a system of the shipped fit: its errors under a fit that left it out.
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

/// Predicted over measured busbw at each measured size of a case, largest size last.
pub type Ratios = Vec<(Bytes, f64)>;

/// The sizes at which a case was measured, with their rows and busbw; largest last. A call that
/// sends nothing has no busbw, whatever figure it is given.
pub fn measurements(case: &Case) -> Vec<(usize, Bytes, f64)> {
    let measured = (0..case.sizes.len())
        .filter_map(|row| Some((row, case.sizes[row], case.measured_at(row)?)));
    let mut rows: Vec<_> = measured
        .filter(|&(_, size, busbw)| busbw > 0.0 && size.0 > 0 && case.group_size() > 1)
        .collect();
    rows.sort_by_key(|&(_, size, _)| size);
    rows
}

/// Why a case does not count, if it does not.
pub fn exclusion(scenario: &Scenario, case: &Case) -> Option<String> {
    match case.health.as_ref().or(scenario.health.as_ref()) {
        _ if case.failed.is_some() => Some("its run failed".into()),
        Some(health) if folded(health) != "healthy" => Some("it is not marked healthy".into()),
        _ if case.group_size() == 1 => Some("it sends nothing".into()),
        _ => measurements(case).is_empty().then(|| "it has no measurement at a known size".into()),
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

pub fn errors_of(cases: &[Ratios]) -> Errors {
    let percent = |&(_, ratio): &(Bytes, f64)| 100.0 * (ratio - 1.0).abs();
    let peaks =
        cases.iter().filter_map(|ratios| ratios.last()).filter(|(size, _)| *size >= LARGE_SIZE);
    let curves = cases.iter().filter(|ratios| ratios.len() >= CURVE_SIZES).flatten();
    Errors { peak_percent: mean(peaks.map(percent)), curve_percent: mean(curves.map(percent)) }
}

fn median(errors: impl Iterator<Item = Errors> + Clone) -> Errors {
    let of = |pick: fn(Errors) -> Option<f64>| {
        let values: Vec<f64> = errors.clone().filter_map(pick).collect();
        (!values.is_empty()).then(|| Data::new(values).median())
    };
    Errors { peak_percent: of(|e| e.peak_percent), curve_percent: of(|e| e.curve_percent) }
}

pub fn accuracy(systems: &[System], model: Model) -> Result<Accuracy> {
    let assessed: Vec<Result<_>> = systems.par_iter().map(|system| assess(system, model)).collect();
    let (systems, above): (Vec<SystemAccuracy>, Vec<usize>) =
        assessed.into_iter().collect::<Result<_>>()?;
    Ok(Accuracy {
        median: median(systems.iter().map(|system| system.errors)),
        median_left_out: median(systems.iter().filter_map(|system| system.left_out)),
        explained_curve_percent: median(
            systems
                .iter()
                .filter(|system| system.unexplained.is_none())
                .filter_map(|system| system.left_out),
        )
        .curve_percent,
        range: coverage(&systems, |case| Some(&case.predicted)),
        range_left_out: coverage(&systems, |case| case.left_out.as_ref()),
        above_ceiling: above.iter().sum(),
        systems,
    })
}

fn coverage(
    systems: &[SystemAccuracy],
    pick: fn(&CaseAccuracy) -> Option<&Attempt>,
) -> Option<Coverage> {
    let of_system = |system: &SystemAccuracy| {
        let large = system.cases.iter().filter(|case| case.size_bytes >= LARGE_SIZE.0);
        let peaks = large.filter_map(|case| Some((case.measured_gbs, pick(case)?)));
        let holds = peaks
            .clone()
            .map(|(measured, own)| f64::from((own.low_gbs..=own.high_gbs).contains(&measured)));
        mean(holds).zip(mean(peaks.map(|(_, own)| (own.high_gbs - own.low_gbs) / own.busbw_gbs)))
    };
    let (holds, widths): (Vec<f64>, Vec<f64>) = systems.iter().filter_map(of_system).unzip();
    Some(Coverage {
        holds_percent: 100.0 * mean(holds.into_iter())?,
        median_width_percent: 100.0 * Data::new(widths).median(),
    })
}

/// One system's accuracy, and how many of its measurements are above their ceiling.
fn assess((name, scenario): &System, model: Model) -> Result<(SystemAccuracy, usize)> {
    let without = model.profile.without(name).ok();
    let mut system = SystemAccuracy {
        name: name.clone(),
        errors: Errors::default(),
        left_out: None,
        unexplained: unexplained(name).map(|own| own.1.into()),
        cases: vec![],
        skipped: vec![],
    };
    let scenario = match scenario {
        Ok(scenario) => scenario,
        Err(error) => {
            system.skipped.push(Skipped { case: None, reason: error.message().into() });
            return Ok((system, 0));
        }
    };
    let mut all_ratios = Vec::new();
    let mut held_out_ratios = Vec::new();
    let mut above_ceiling = 0;
    for (index, case) in scenario.cases.iter().enumerate() {
        let mut skip = |reason: String| system.skipped.push(Skipped { case: Some(index), reason });
        if let Ok(case) = case {
            let (cluster, nodes) = Cluster::hosting(&[case], model.seed)?;
            let ceiling = |size: Bytes| {
                Ceiling::of(case, &nodes[0].nodes, &cluster, size)
                    .map_or(0.0, |ceiling| ceiling.busbw_gbs)
            };
            above_ceiling += measurements(case)
                .iter()
                .filter(|&&(_, size, busbw)| busbw > ceiling(size))
                .count();
            if let Some(reason) = exclusion(scenario, case) {
                skip(reason);
                continue;
            }
        }
        let compare = |model: Model| {
            case.as_ref().map_err(Clone::clone).and_then(|case| compare(scenario, case, model))
        };
        match compare(model) {
            Ok((mut compared, ratios)) => {
                if let Some(profile) = &without {
                    let (held_out, ratios) = compare(Model { profile, ..model })?;
                    compared.left_out = Some(held_out.predicted);
                    held_out_ratios.push(ratios);
                }
                system.cases.push(compared);
                all_ratios.push(ratios);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => skip(error.message().into()),
            Err(error) => return Err(error),
        }
    }
    system.errors = errors_of(&all_ratios);
    system.left_out = without.map(|_| errors_of(&held_out_ratios));
    Ok((system, above_ceiling))
}

fn compare(scenario: &Scenario, case: &Case, model: Model) -> Result<(CaseAccuracy, Ratios)> {
    let concurrent = scenario.concurrent_with(case);
    let measured = measurements(case);
    let predictions: Vec<_> = model
        .predict_all(&concurrent)?
        .into_iter()
        .flatten()
        .filter(|row| row.case == case.index)
        .collect();
    let ratios: Ratios = measured
        .iter()
        .map(|&(row, size, busbw)| (size, predictions[row].busbw_gbs / busbw))
        .collect();
    let &(row, size, measured_gbs) =
        measured.last().expect("a case with no measurement is excluded");
    let largest = &predictions[row];
    let compared = CaseAccuracy {
        case: case.index,
        op: largest.op.clone(),
        nodes: case.nodes,
        gpus_per_node: case.gpus.len(),
        size_bytes: size.0,
        algorithm: largest.algorithm.clone(),
        measured_gbs,
        ceiling_gbs: largest.ceiling_gbs,
        predicted: Attempt {
            busbw_gbs: largest.busbw_gbs,
            low_gbs: largest.low_gbs,
            high_gbs: largest.high_gbs,
            error_percent: 100.0 * (largest.busbw_gbs / measured_gbs - 1.0),
            curve_percent: errors_of(std::slice::from_ref(&ratios)).curve_percent,
        },
        left_out: None,
    };
    Ok((compared, ratios))
}
