//! All that someone needs in order to accept a cluster or send it back.

use schemars::JsonSchema;
use serde::Serialize;

use crate::baseline::{Baseline, Expected, FALSE_REJECT, baseline};
use crate::calibrate::LinkTests;
use crate::check::Checked;
use crate::describe::{Description, describe};
use crate::diagnose::{Diagnosis, diagnose};
use crate::error::Result;
use crate::import::Clue;
use crate::predict::{self, Keys, Model, Prediction, SizeSweep, keys};
use crate::scenario::{Case, Routing, Scenario, Variant};

/// Curves are drawn for this many cases, of at most so many GPUs.
const MOST_CURVES: (usize, usize) = (8, 1024);
/// Beyond this many cases, only those with a target are tried on other hardware.
const MOST_TRIED: usize = 64;

/// The verdicts, the two ways forward, and what is left to ask.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// What was understood of the hardware.
    pub hardware: Description,
    /// As `check` gives them.
    pub results: Vec<Checked>,
    /// The hardware that the targets imply, if they are out of range and any would do.
    pub upgrade: Option<Alternative>,
    /// The thresholds for the hardware as it is.
    pub baseline: Baseline,
    /// The scenario's variants, and the usual changes that it has no variant for.
    pub alternatives: Vec<Alternative>,
    /// The same cases with each queue pair hashed onto one path, unless they are already.
    pub under_ecmp: Option<Alternative>,
    /// Present if anything was measured.
    pub diagnosis: Option<Diagnosis>,
    /// The first few cases, from small sizes up.
    pub curves: Vec<Prediction>,
}

/// The cases on other hardware.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Alternative {
    /// In words.
    pub name: String,
    /// The keys that make it.
    pub set: Keys,
    /// Each case, and what it would measure.
    pub expected: Vec<(usize, Expected)>,
}

pub fn decide(
    scenario: &Scenario,
    results: Vec<Checked>,
    clues: &[Clue],
    tests: &LinkTests,
    model: Model,
) -> Result<Decision> {
    let (design, model) = (scenario.without_faults(), model.plain());
    let cases = design.runnable_cases()?;
    let attempt = |name: String, variant: Option<&Variant>, set: Keys| {
        let changed = design
            .cases_under(
                variant,
                &if variant.is_some() { Vec::new() } else { predict::overrides(&set) },
            )
            .ok()?;
        let tried: Vec<&Case> = changed
            .iter()
            .filter(|case| changed.len() <= MOST_TRIED || case.target_gbs.is_some())
            .collect();
        let expected = tried
            .iter()
            .zip(model.predict_all(&tried).ok()?)
            .map(|(case, rows)| (case.index, Expected::of(case, &rows)))
            .collect();
        Some(Alternative { name, set, expected })
    };
    let (setup, has_network) = (&scenario.setup, cases.iter().any(|case| case.nodes > 1));
    let mut alternatives: Vec<Alternative> = design
        .variants
        .iter()
        .filter_map(|own| attempt(own.name.clone(), Some(own), own.keys().collect()))
        .collect();
    let usual = [
        (
            setup.rails.count() < setup.node.gpus,
            format!("{} rails", setup.node.gpus),
            keys([("rails.count", setup.node.gpus.into())]),
        ),
        (
            !setup.fabric.sharp,
            "SHARP and its plugin".into(),
            keys([("fabric.sharp", true.into()), ("library.env.NCCL_COLLNET_ENABLE", 1.into())]),
        ),
    ];
    for (_, name, set) in usual.into_iter().filter(|own| own.0 && has_network) {
        let is_given = |own: &Alternative| {
            set.iter().take(1).all(|(key, value)| own.set.get(key) == Some(value))
        };
        if !alternatives.iter().any(is_given) {
            alternatives.extend(attempt(name, None, set));
        }
    }
    let ecmp = keys([("fabric.routing", "ecmp".into())]);
    let sizes = |case: &Case| {
        SizeSweep::new("1024", &case.sizes[case.largest_row()].0.max(1024).to_string(), 4)
    };
    let drawn = cases.iter().filter(|case| {
        case.ranks() <= MOST_CURVES.1
            && case.together.is_none()
            && case.sizes.len() == 1
            && !case.op.is_raw()
    });
    let drawn: Vec<Case> = drawn
        .take(MOST_CURVES.0)
        .map(|case| Ok(sizes(case)?.applied_to(case)))
        .collect::<Result<_>>()?;
    Ok(Decision {
        hardware: describe(scenario)?,
        upgrade: upgrade(&results)
            .and_then(|set| attempt(predict::overrides(&set).join(", "), None, set)),
        baseline: baseline(scenario, model, FALSE_REJECT)?,
        under_ecmp: (has_network && setup.fabric.routing != Routing::Ecmp)
            .then(|| attempt("ECMP".into(), None, ecmp))
            .flatten(),
        alternatives,
        diagnosis: cases
            .iter()
            .any(|case| case.measured().is_some())
            .then(|| diagnose(scenario, clues, tests, model))
            .transpose()?,
        curves: model.predict_all(&drawn.iter().collect::<Vec<_>>())?.concat(),
        results,
    })
}

/// The most of each key that any target needs.
fn upgrade(results: &[Checked]) -> Option<Keys> {
    let amount = |value: &serde_json::Value| {
        value.as_u64().or_else(|| value.as_str()?.trim_end_matches('G').parse().ok())
    };
    let mut set = Keys::new();
    for (key, value) in
        results.iter().filter_map(|row| row.needs.as_ref()?.first()).flat_map(|need| &need.set)
    {
        if set.get(key).is_none_or(|before| amount(before) < amount(value)) {
            set.insert(key.clone(), value.clone());
        }
    }
    (!set.is_empty()).then_some(set)
}
