//! All that someone needs in order to accept a cluster or send it back.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use crate::ask::baseline::{Baseline, Expected, Likeness};
use crate::ask::check::{self, Checked, Fact, Settled, Unjudged, Upgrade};
use crate::ask::describe::{Description, describe};
use crate::ask::diagnose::{Diagnosis, diagnose};
use crate::base::error::Result;
use crate::model::scenario::{Case, FaultTarget, Keys, Routing, Scenario, Shortcuts, keys};
use crate::read::Clue;
use crate::read::LinkTests;
use crate::sim::predict::{self, Model, Prediction, SizeSweep};

const MAX_CURVES: usize = 8;
const MAX_RANKS_ON_CURVES: usize = 1024;
/// Beyond this many cases, not all are tried on other hardware.
const MAX_TRIED: usize = 64;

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
    /// A note on any inexact shortcut in the alternatives and the diagnosis.
    pub shortcut: Option<String>,
    /// The same cases on a fabric that adds nothing to their time: non-blocking, adaptive and packed.
    pub on_best_fabric: Option<Alternative>,
    /// The facts that the verdicts rest on, and how each is known.
    pub facts: Vec<Fact>,
    /// The settings that the scenario lists as tried already.
    pub tried: Vec<String>,
    /// The runs and targets that have no verdict.
    pub unjudged: Vec<Unjudged>,
}

/// What to put to a vendor.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Letter {
    /// What was understood of the hardware.
    pub hardware: Description,
    /// As `check` gives them.
    pub results: Vec<Checked>,
    /// The facts that the verdicts rest on, and how each is known.
    pub facts: Vec<Fact>,
    /// Ports that carry no collectives, each with the reason.
    pub unused_ports: Vec<String>,
    /// The runs and targets that have no verdict.
    pub unjudged: Vec<Unjudged>,
}

/// `results` are those of `check`.
pub fn letter(scenario: &Scenario, results: Vec<Checked>) -> Result<Letter> {
    let rails = &scenario.setup.rails;
    let mut unused_ports = scenario.provenance().unused_ports.clone();
    for fault in &scenario.setup.faults {
        let FaultTarget::Rail { node, rail } = fault.target else { continue };
        let place = node.map_or(String::new(), |node| {
            format!(
                " of {}",
                scenario.setup.fabric.hosts.get(node).cloned().unwrap_or(format!("node {node}"))
            )
        });
        let name =
            rails.nics.get(rail.index()).map_or(format!("rail{rail}"), |nic| nic.name.clone());
        unused_ports.push(match fault.rate {
            Some(rate) => format!("{name}{place} ({}G): slower", rate.gbit_s()),
            None => format!("{name}{place}: down"),
        });
    }
    Ok(Letter {
        hardware: describe(scenario)?,
        results,
        facts: check::facts(scenario),
        unused_ports,
        unjudged: check::unjudged(scenario),
    })
}

/// The cases on other hardware.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Alternative {
    /// In words.
    pub name: String,
    /// The keys that make it.
    pub set: Keys,
    /// Each case that was tried, in order, and what it would measure.
    pub expected: Vec<(usize, Expected)>,
}

/// `results` are those of `check`.
pub fn decide(
    settled: &Settled,
    results: Vec<Checked>,
    clues: &[Clue],
    tests: &LinkTests,
    model: Model,
) -> Result<Decision> {
    let scenario = &settled.scenario;
    let design = scenario.without_faults();
    let model = model.plain();
    let cases = design.runnable_cases()?;
    let tried = worth_trying(&cases);
    let alternative = |name: &str, set: Keys, changed: Result<Vec<Case>>| {
        let mut changed = changed.ok()?;
        // Traffic that is spread packet by packet stays symmetric, and so is quick as it is.
        for case in changed.iter_mut().filter(|case| !case.setup.fabric.routing.is_per_packet()) {
            if predict::is_tried_by_sample(case) {
                case.shortcuts = Shortcuts::Sample;
            }
        }
        let changed: Vec<&Case> =
            changed.iter().filter(|case| tried.contains(&case.index)).collect();
        let expected = changed
            .iter()
            .zip(model.predict_all(&changed).ok()?)
            .map(|(case, rows)| (case.index, Expected::of(case, &rows)))
            .collect();
        Some(Alternative { name: name.into(), set, expected })
    };
    let under = |name: &str, set: Keys| {
        let changed = design.cases_with(&set);
        alternative(name, set, changed)
    };
    let under_upgrade = |upgrade: Upgrade| under(&upgrade.to_string(), upgrade.keys());
    let mut alternatives: Vec<Alternative> = design
        .variants
        .iter()
        .filter_map(|own| {
            alternative(&own.name, own.keys().collect(), design.cases_under(Some(own), &[]))
        })
        .collect();
    let setup = &scenario.setup;
    let has_network = cases.iter().any(|case| case.nodes > 1);
    let is_untried = |key: &str, value: serde_json::Value| {
        has_network && alternatives.iter().all(|own| own.set.get(key) != Some(&value))
    };
    let gpus = setup.node.gpus;
    let rails = setup.rails.count();
    let usual = [
        (rails < gpus && is_untried("rails.count", gpus.into()))
            .then(|| under_upgrade(Upgrade::to_count(gpus))),
        (!setup.fabric.sharp && is_untried("fabric.sharp", true.into()))
            .then(|| under("SHARP and its plugin", Upgrade::with_sharp().keys())),
    ];
    alternatives.extend(usual.into_iter().flatten().flatten());
    let needs = results.iter().filter_map(|row| Some(row.needs.as_ref()?.first()?.upgrade));
    let best_fabric = [
        ("fabric.routing", "adaptive".into()),
        ("fabric.oversubscription", 1.into()),
        ("fabric.placement", "packed".into()),
    ];
    Ok(Decision {
        hardware: describe(scenario)?,
        upgrade: needs.reduce(Upgrade::and).and_then(under_upgrade),
        baseline: settled.baseline(&settled.policy, false, model)?,
        on_best_fabric: has_network.then(|| under("the best fabric", keys(best_fabric))).flatten(),
        facts: check::facts(scenario),
        tried: setup.library.tried.clone(),
        unjudged: check::unjudged(scenario),
        under_ecmp: (has_network && setup.fabric.routing != Routing::Ecmp)
            .then(|| under("ECMP", keys([("fabric.routing", "ecmp".into())])))
            .flatten(),
        alternatives,
        diagnosis: cases
            .iter()
            .any(|case| case.measured().is_some())
            .then(|| diagnose(settled, clues, tests, model))
            .transpose()?,
        curves: curves(&cases, model)?,
        shortcut: predict::note_on_trials(&cases),
        results,
    })
}

/// All of a few cases. Of many: those with a target or concurrent jobs, and the first of each kind.
fn worth_trying(cases: &[&Case]) -> BTreeSet<usize> {
    let mut kinds = BTreeSet::new();
    let mut tried = BTreeSet::new();
    for case in cases {
        let is_new = kinds.len() < MAX_TRIED && kinds.insert(Likeness::of(case));
        let matters = case.target_gbs.is_some() || case.is_concurrent();
        if cases.len() <= MAX_TRIED || is_new || matters {
            tried.insert(case.index);
        }
    }
    tried
}

/// For the first few cases that have only one size of their own.
fn curves(cases: &[&Case], model: Model) -> Result<Vec<Prediction>> {
    let is_drawn = |case: &&&Case| {
        case.ranks() <= MAX_RANKS_ON_CURVES
            && !case.is_concurrent()
            && case.sizes.len() == 1
            && !case.op.is_raw()
    };
    let from_small = |case: &&Case| {
        Ok(SizeSweep::new("1024", &case.sizes[0].0.max(1024).to_string(), 4)?.applied_to(case))
    };
    let drawn: Vec<Case> =
        cases.iter().filter(is_drawn).take(MAX_CURVES).map(from_small).collect::<Result<_>>()?;
    Ok(model.predict_all(&drawn.iter().collect::<Vec<_>>())?.concat())
}
