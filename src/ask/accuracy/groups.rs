//! The errors by publisher, generation, scale, operation and size.

use std::collections::BTreeSet;

use super::{CURVE_SIZES, GroupAccuracy, Ratios, errors_of, mean, median};
use crate::base::units::Bytes;
use crate::model::profile::{Errors, LARGE_SIZE};
use crate::model::scenario::Case;

/// Each with its most nodes.
const SCALES: [(&str, usize); 4] =
    [("1 node", 1), ("2 nodes", 2), ("3 to 16 nodes", 16), ("over 16 nodes", usize::MAX)];
/// Each with the size at which it starts.
const SIZES: [(&str, Bytes); 4] = [
    ("below 256 KiB", Bytes(0)),
    ("256 KiB to 8 MiB", Bytes::kib(256)),
    ("8 to 256 MiB", Bytes::mib(8)),
    ("from 256 MiB", Bytes::mib(256)),
];

pub struct ScoredCase<'a> {
    pub case: &'a Case,
    pub ratios: Ratios,
    /// By size: whether the range holds the measurement.
    pub held: Vec<bool>,
}

#[derive(Default)]
pub struct ScoredSystem<'a> {
    pub publisher: &'a str,
    /// By the fit that left out its publisher, if there is one.
    pub cases: Vec<ScoredCase<'a>>,
    /// Empty unless a fit left out its generation.
    pub without_generation: Vec<ScoredCase<'a>>,
    pub above_ceiling: usize,
}

/// The cases of each system that has any.
type Selection<'a> = Vec<Vec<&'a ScoredCase<'a>>>;

fn select<'a>(
    systems: impl Iterator<Item = &'a [ScoredCase<'a>]>,
    keeps: impl Fn(&Case) -> bool,
) -> Selection<'a> {
    let kept = systems.map(|cases| Vec::from_iter(cases.iter().filter(|own| keeps(own.case))));
    kept.filter(|cases| !cases.is_empty()).collect()
}

fn peak_holds_percent(selection: &Selection) -> Option<f64> {
    let is_held = |own: &&ScoredCase| {
        own.ratios.last().filter(|(size, _)| *size >= LARGE_SIZE)?;
        Some(100.0 * f64::from(*own.held.last()?))
    };
    mean(selection.iter().filter_map(|cases| mean(cases.iter().filter_map(is_held))))
}

fn group(by: &str, name: &str, selection: &Selection) -> GroupAccuracy {
    let errors = |cases: &Vec<&ScoredCase>| {
        errors_of(&Vec::from_iter(cases.iter().map(|own| own.ratios.clone())))
    };
    GroupAccuracy {
        by: by.into(),
        name: name.into(),
        systems: selection.len(),
        errors: median(selection.iter().map(errors)),
        holds_percent: peak_holds_percent(selection),
    }
}

/// Over the points of curves whose size is kept.
fn of_sizes(systems: &[ScoredSystem], name: &str, keeps: impl Fn(Bytes) -> bool) -> GroupAccuracy {
    let of_system = |system: &ScoredSystem| {
        let curves = system.cases.iter().filter(|case| case.ratios.len() >= CURVE_SIZES);
        let points =
            curves.flat_map(|case| case.ratios.iter().zip(&case.held)).filter(|own| keeps(own.0.0));
        let error = mean(points.clone().map(|((_, ratio), _)| 100.0 * (ratio - 1.0).abs()))?;
        let holds = mean(points.map(|(_, &is_held)| 100.0 * f64::from(is_held)))?;
        Some((Errors { peak_percent: None, curve_percent: Some(error) }, holds))
    };
    let (errors, holds): (Vec<Errors>, Vec<f64>) = systems.iter().filter_map(of_system).unzip();
    GroupAccuracy {
        by: "size".into(),
        name: name.into(),
        systems: errors.len(),
        errors: median(errors.into_iter()),
        holds_percent: mean(holds.into_iter()),
    }
}

pub fn curve_holds_percent(systems: &[ScoredSystem]) -> Option<f64> {
    of_sizes(systems, "", |_| true).holds_percent
}

pub fn generation_holds_percent(systems: &[ScoredSystem]) -> Option<f64> {
    peak_holds_percent(&select(systems.iter().map(|own| &own.without_generation[..]), |_| true))
}

fn scale(case: &Case) -> &'static str {
    SCALES.iter().find(|(_, most)| case.nodes <= *most).expect("the last has no limit").0
}

fn operation(case: &Case) -> String {
    let nodes = if case.nodes == 1 { "one node" } else { "several nodes" };
    format!("{} on {nodes}", case.op.name())
}

pub fn all(systems: &[ScoredSystem]) -> Vec<GroupAccuracy> {
    let cases = || systems.iter().map(|system| &system.cases[..]);
    let mut groups = Vec::new();
    for name in BTreeSet::from_iter(systems.iter().map(|system| system.publisher)) {
        let own = systems.iter().filter(|system| system.publisher == name);
        groups.push(group("publisher", name, &select(own.map(|own| &own.cases[..]), |_| true)));
    }
    let strange = || systems.iter().map(|system| &system.without_generation[..]);
    for name in BTreeSet::from_iter(strange().flatten().map(|own| &own.case.setup.node.gpu.family))
    {
        let selection = select(strange(), |case| case.setup.node.gpu.family == *name);
        groups.push(group("generation", name, &selection));
    }
    for (name, _) in SCALES {
        groups.push(group("scale", name, &select(cases(), |case| scale(case) == name)));
    }
    for name in BTreeSet::from_iter(cases().flatten().map(|own| operation(own.case))) {
        groups.push(group("operation", &name, &select(cases(), |case| operation(case) == name)));
    }
    for (place, (name, from)) in SIZES.into_iter().enumerate() {
        let next = SIZES.get(place + 1);
        groups.push(of_sizes(systems, name, |size| {
            size >= from && next.is_none_or(|next| size < next.1)
        }));
    }
    groups.retain(|group| group.systems > 0);
    groups
}
