//! No verdict rests on a guess. Each is tried under the plausible values of what is not known,
//! less those that the runs rule out, and stands only if they agree.

mod doubt;
mod hardware;
mod inquiry;
mod run;
mod trials;

use std::collections::BTreeMap;

pub use doubt::Possibility;

use super::verdict::{Claims, Excess, MeasuredVerdict, TargetVerdict};
use crate::baseline::{Expected, FALSE_REJECT, Suite};
use crate::error::Result;
use crate::predict::{Keys, Model, Prediction, overrides};
use crate::scenario::{Case, Scenario};
use inquiry::Inquiry;

const TARGET: &str = "target";
const MEASUREMENT: &str = "measurement";
/// What settles a verdict on a GPU that has no model.
pub const SHOW_GPU_MODELS: &str = "railcast models gpu";

/// A scenario on the likeliest hardware that its runs allow.
pub struct Settled {
    pub scenario: Scenario,
    /// For each runnable case of its design.
    pub predictions: Vec<Vec<Prediction>>,
    /// By case, for those with a verdict that hangs on a guess.
    pub doubts: BTreeMap<usize, Doubt>,
}

#[derive(Clone, Debug, Default)]
pub struct Doubt {
    pub hangs_on: Vec<Possibility>,
    pub settled_by: String,
}

impl Doubt {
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
    doubts: BTreeMap<usize, Doubt>,
    notes: BTreeMap<usize, Vec<String>>,
}

/// Judges against the design, so that a fault never becomes the baseline.
pub fn settle(scenario: &Scenario, model: Model) -> Result<Settled> {
    let design = scenario.without_faults();
    let cases = design.runnable_cases()?;
    let mut predictions = model.predict_all(&cases)?;
    let expected: Vec<Expected> =
        cases.iter().zip(&predictions).map(|(case, rows)| Expected::of(case, rows)).collect();
    let suite = Suite::of(&cases, FALSE_REJECT);

    // Runs share their hardware unless they name different GPUs.
    let mut clusters = BTreeMap::<&str, Vec<(&Case, &Expected)>>::new();
    for (&case, expected) in cases.iter().zip(&expected) {
        clusters.entry(&case.setup.node.gpu_name).or_default().push((case, expected));
    }
    let mut findings = Findings::default();
    for cases in clusters.values() {
        let is_amiss = |&(case, expected): &(&Case, &Expected)| {
            let claims = Claims::of(case);
            claims.excess(expected) > Excess::None
                || claims.measured_verdict(expected, suite).is_some_and(MeasuredVerdict::is_slow)
                || claims.target_verdict(expected) == Some(TargetVerdict::Impossible)
        };
        // The user's own defaults are doubted only where they give a failing verdict.
        if design.provenance().is_imported || cases.iter().any(is_amiss) {
            Inquiry::new(&design, cases, suite, model).add_to(&mut findings, clusters.len() == 1);
        }
    }

    let Findings { shared_guess, case_guesses, doubts, mut notes } = findings;
    let mut scenario = scenario.clone();
    if !shared_guess.is_empty() || !case_guesses.is_empty() {
        let by_case = case_guesses.iter().map(|(&index, keys)| (index, overrides(keys))).collect();
        scenario = scenario.with_guesses(&overrides(&shared_guess), &by_case)?;
        predictions = model.predict_all(&scenario.without_faults().runnable_cases()?)?;
    }
    for rows in &mut predictions {
        let own = notes.remove(&rows[0].case).unwrap_or_default();
        rows.iter_mut().for_each(|row| row.notes.extend(own.clone()));
    }
    Ok(Settled { scenario, predictions, doubts })
}
