//! How close predictions come to measurements, system by system.

mod groups;
mod results;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rayon::prelude::*;
use statrs::statistics::{Data, Median};

pub use results::{
    Accuracy, Attempt, CaseAccuracy, Coverage, GroupAccuracy, Skipped, SystemAccuracy,
};

use crate::base::error::{ErrorKind, Result, folded};
use crate::base::units::Bytes;
use crate::model::ceiling::Ceiling;
use crate::model::cluster::Cluster;
use crate::model::profile::{Errors, LARGE_SIZE};
use crate::model::scenario::{Case, Scenario};
use crate::sim::predict::Model;
use groups::{ScoredCase, ScoredSystem};

/// A case with at least this many sizes counts towards the curve error.
const CURVE_SIZES: usize = 10;

/// The size below which no description explains a shipped system's runs, and why; if there is one.
pub fn unexplained(system: &str) -> Option<(Bytes, &'static str)> {
    static REASONS: LazyLock<BTreeMap<String, (u64, String)>> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../validation/unexplained.toml"))
            .expect("it lists reasons by system")
    });
    REASONS.get(system).map(|(mib, reason)| (Bytes::mib(*mib), reason.as_str()))
}

/// Who made a shipped system's runs. Any other system stands for itself.
pub fn publisher(system: &str) -> &str {
    static SYSTEMS: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../validation/publishers.toml"))
            .expect("it lists systems by publisher")
    });
    let own = SYSTEMS.iter().find(|(_, systems)| systems.iter().any(|own| own == system));
    own.map_or(system, |(publisher, _)| publisher)
}

/// A measured system: the name of its file, and its scenario unless that is unsupported.
pub type System = (String, Result<Scenario>);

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
    let (systems, scored): (Vec<SystemAccuracy>, Vec<ScoredSystem>) =
        assessed.into_iter().collect::<Result<_>>()?;
    Ok(Accuracy {
        curve_holds_percent: groups::curve_holds_percent(&scored),
        generation_holds_percent: groups::generation_holds_percent(&scored),
        groups: groups::all(&scored),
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
        above_ceiling: scored.iter().map(|system| system.above_ceiling).sum(),
        steps: None,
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

fn assess<'a>(
    (name, scenario): &'a System,
    model: Model,
) -> Result<(SystemAccuracy, ScoredSystem<'a>)> {
    let mut scored = ScoredSystem { publisher: publisher(name), ..ScoredSystem::default() };
    let without_generation = model.profile.without_generation_of(name);
    let without = model.profile.without(name).ok();
    let mut system = SystemAccuracy {
        name: name.clone(),
        publisher: scored.publisher.into(),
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
            return Ok((system, scored));
        }
    };
    let mut all_ratios = Vec::new();
    for (index, case) in scenario.cases.iter().enumerate() {
        let mut skip = |reason: String| system.skipped.push(Skipped { case: Some(index), reason });
        if let Ok(case) = case {
            let (cluster, nodes) = Cluster::hosting(&[case], model.seed)?;
            let ceiling = |size: Bytes| {
                Ceiling::of(case, &nodes[0].nodes, &cluster, size)
                    .map_or(0.0, |ceiling| ceiling.busbw_gbs)
            };
            scored.above_ceiling += measurements(case)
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
            Ok((mut compared, mut points)) => {
                all_ratios.push(points.ratios.clone());
                if let Some(profile) = &without {
                    let held_out = compare(Model { profile, ..model })?;
                    compared.left_out = Some(held_out.0.predicted);
                    points = held_out.1;
                }
                if let Some(profile) = &without_generation {
                    scored.without_generation.push(compare(Model { profile, ..model })?.1);
                }
                system.cases.push(compared);
                scored.cases.push(points);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => skip(error.message().into()),
            Err(error) => return Err(error),
        }
    }
    system.errors = errors_of(&all_ratios);
    let held_out_ratios: Vec<Ratios> =
        scored.cases.iter().map(|case| case.ratios.clone()).collect();
    system.left_out = without.map(|_| errors_of(&held_out_ratios));
    Ok((system, scored))
}

fn compare<'a>(
    scenario: &Scenario,
    case: &'a Case,
    model: Model,
) -> Result<(CaseAccuracy, ScoredCase<'a>)> {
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
    let is_held = |&(row, _, busbw): &(usize, Bytes, f64)| {
        (predictions[row].low_gbs..=predictions[row].high_gbs).contains(&busbw)
    };
    Ok((compared, ScoredCase { case, ratios, held: measured.iter().map(is_held).collect() }))
}
