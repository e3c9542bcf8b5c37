//! No verdict rests on a guess. Each is tried under the plausible values of what is not known,
//! less those that the runs rule out, and stands only if they agree.

mod hardware;
mod inquiry;
mod run;
mod trials;
mod uncertainty;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use uncertainty::Possibility;

use super::verdict::{Claims, Excess, MeasuredVerdict, TargetVerdict};
use crate::ask::baseline::{self, Expected, Policy, SlowSizes, judged_row};
use crate::base::error::Result;
use crate::model::cluster::Roster;
use crate::model::scenario::{Case, Keys, Scenario};
use crate::sim::predict::{Model, Prediction};
use inquiry::HardwareSearch;

const TARGET: &str = "target";
const MEASUREMENT: &str = "measurement";
/// What settles a verdict on a GPU that has no model.
pub const SHOW_GPU_MODELS: &str = "railcast models gpu";

/// A scenario on the likeliest hardware that its runs allow.
pub struct Settled {
    pub scenario: Scenario,
    pub roster: Roster,
    pub policy: Policy,
    /// For each runnable case of its design.
    pub expected: Vec<Expected>,
    /// The same by size. Like cases may share their rows.
    predictions: Vec<Arc<Vec<Prediction>>>,
    /// By case, for those with a verdict that depends on a guess.
    pub uncertainties: BTreeMap<usize, Uncertainty>,
    /// By case, for those that are slow over a stretch of sizes.
    pub slow_sizes: BTreeMap<usize, Vec<SlowSizes>>,
    notes: BTreeMap<usize, Vec<String>>,
}

impl Settled {
    /// The predictions for a runnable case, which is at this place among those.
    pub fn rows(&self, place: usize, case: &Case) -> Vec<Prediction> {
        self.predictions[place].iter().map(|row| self.own_row(row, case)).collect()
    }

    pub fn judged_row(&self, place: usize, case: &Case) -> Prediction {
        let rows = &self.predictions[place];
        self.own_row(&rows[judged_row(case, rows)], case)
    }

    fn own_row(&self, shared: &Prediction, case: &Case) -> Prediction {
        let mut row = Prediction { case: case.index, ..shared.clone() };
        if shared.case != case.index && case.setup.fabric.nodes.is_some() {
            row.notes.push("its prediction is that of the same run on other hosts, whose node numbers the bottleneck shows".into());
        }
        row.notes.extend(self.notes.get(&case.index).into_iter().flatten().cloned());
        row
    }
}

/// A case, its prediction, and what it is judged on.
#[derive(Clone, Copy)]
struct JudgedCase<'a> {
    case: &'a Case,
    expected: &'a Expected,
    claims: Claims,
    /// The place of the first case that the model cannot tell from it.
    first_alike: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Uncertainty {
    pub hangs_on: Vec<Possibility>,
    pub settled_by: String,
}

impl Uncertainty {
    pub fn is_of_target(&self) -> bool {
        self.hangs_on.iter().any(|own| own.of == TARGET)
    }

    pub fn is_of_measurement(&self) -> bool {
        self.hangs_on.iter().any(|own| own.of == MEASUREMENT)
    }

    /// The hardware on which its run would be healthy, likeliest first.
    pub fn excuses(&self) -> impl Iterator<Item = &Possibility> {
        self.hangs_on.iter().filter(|own| own.of == MEASUREMENT && !own.fails)
    }
}

/// What was found for the cases so far.
#[derive(Default)]
struct Findings {
    shared_guess: Keys,
    case_guesses: BTreeMap<usize, Keys>,
    uncertainties: BTreeMap<usize, Uncertainty>,
    notes: BTreeMap<usize, Vec<String>>,
}

/// Judges against the design, so that a fault never becomes the baseline.
pub fn settle(scenario: &Scenario, policy: &Policy, model: Model) -> Result<Settled> {
    let design = scenario.without_faults();
    let cases = design.runnable_cases()?;
    let mut roster = Roster::of(&design);
    let mut predictions = baseline::predict_alike(&cases, model)?;
    let mut expected = reduced(&cases, &predictions);

    // Runs share their hardware unless they name different GPUs.
    let mut clusters = BTreeMap::<&str, Vec<JudgedCase>>::new();
    for ((&case, expected), first_alike) in
        cases.iter().zip(&expected).zip(baseline::first_alike(&cases, model))
    {
        let claims = Claims::of(case, policy.rule(case, &roster));
        clusters.entry(&case.setup.node.gpu_name).or_default().push(JudgedCase {
            case,
            expected,
            claims,
            first_alike,
        });
    }
    let mut findings = Findings::default();
    for subjects in clusters.values() {
        let is_amiss = |&JudgedCase { claims, expected, .. }: &JudgedCase| {
            claims.excess(expected) > Excess::None
                || claims.measured_verdict(expected).is_some_and(MeasuredVerdict::is_slow)
                || claims.target_verdict(expected) == Some(TargetVerdict::Impossible)
        };
        // The user's own defaults are doubted only where they give a failing verdict.
        if design.provenance().is_imported || subjects.iter().any(is_amiss) {
            HardwareSearch::new(&design, subjects, model)
                .add_to(&mut findings, clusters.len() == 1);
        }
    }

    let Findings { shared_guess, case_guesses, uncertainties, mut notes } = findings;
    drop(design);
    let scenario = if shared_guess.is_empty() && case_guesses.is_empty() {
        scenario.clone()
    } else {
        let likeliest = scenario.with_guesses(&shared_guess, &case_guesses)?;
        let design = likeliest.without_faults();
        let cases = design.runnable_cases()?;
        predictions = baseline::predict_alike(&cases, model)?;
        expected = reduced(&cases, &predictions);
        roster = Roster::of(&design);
        likeliest
    };
    let cases = scenario.runnable_cases()?;
    for case in cases
        .iter()
        .filter(|case| policy.frozen.is_some() && !policy.rule(case, &roster).is_frozen())
    {
        let note = "no frozen threshold is for a run of this GPU, shape, size and settings, so the model's is used";
        let own_notes = notes.entry(case.index).or_default();
        if case.failed.is_none() {
            own_notes.push(note.into());
        }
    }
    for (case, expected) in cases.iter().zip(&expected).filter(|_| policy.frozen.is_some()) {
        notes
            .entry(case.index)
            .or_default()
            .extend(policy.rule(case, &roster).uncertainty(expected));
    }
    let slow_sizes = baseline::slow_sizes(&cases, &predictions, &roster, policy);
    Ok(Settled {
        scenario,
        roster,
        policy: policy.clone(),
        expected,
        predictions,
        uncertainties,
        slow_sizes,
        notes,
    })
}

fn reduced(cases: &[&Case], predictions: &[Arc<Vec<Prediction>>]) -> Vec<Expected> {
    cases.iter().zip(predictions).map(|(case, rows)| Expected::of(case, rows)).collect()
}
