//! How each case's threshold is set. It never depends on what other logs are read with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use statrs::distribution::{ContinuousCDF, Normal};

use super::frozen::{Entry, Frozen};
use super::{Expected, Likeness};
use crate::base::error::{Error, Result};
use crate::model::cluster::Roster;
use crate::model::profile::RANGE_Z;
use crate::model::scenario::{Case, Scenario};

/// How often a healthy cluster may fail a whole suite, unless another rate is asked for.
const FALSE_REJECT: f64 = 0.05;
/// A case that comes from a file is taken as one of a suite of so many kinds.
const DEFAULT_KINDS: usize = 4;

#[derive(Clone)]
pub struct Policy {
    pub false_reject: f64,
    /// In place of that rate: how far below its reference each threshold is, from 0 to 1.
    pub margin: Option<f64>,
    pub frozen: Option<Arc<Frozen>>,
    /// The kinds of case that the user wrote. Those that differ only in their hosts share the model's error.
    written_kinds: usize,
}

/// What sets one case's threshold.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// So many standard deviations down the log-normal tail that the lower end of the range fixes.
    Tail(f64),
    /// This share of the prediction below it.
    Margin(f64),
    Frozen {
        median_gbs: f64,
        threshold_gbs: f64,
    },
}

impl Policy {
    /// `scenario` is as it was written, before any log is joined to it.
    pub fn new(scenario: &Scenario, margin: Option<f64>, frozen: Option<Frozen>) -> Result<Self> {
        if let Some(margin) = margin.filter(|margin| !(0.001..=0.5).contains(margin)) {
            return Err(Error::bad_input(format!(
                "a margin of {margin} is outside the limits of 0.001 to 0.5; write it like 0.05 or 5%"
            )));
        }
        let written = scenario.cases.iter().flatten().filter(|case| case.is_written);
        let written_kinds = written.map(Likeness::of).collect::<BTreeSet<_>>().len();
        Ok(Self { false_reject: FALSE_REJECT, margin, frozen: frozen.map(Arc::new), written_kinds })
    }

    pub fn at_rate(&self, false_reject: f64) -> Result<Self> {
        if (1e-6..=0.5).contains(&false_reject) {
            return Ok(Self { false_reject, ..self.clone() });
        }
        Err(Error::bad_input(format!(
            "a false-reject rate of {false_reject} is outside the limits of 0.000001 to 0.5; write it like 0.05 or 5%"
        )))
    }

    /// With neither a margin nor frozen thresholds.
    pub fn by_model(&self) -> Self {
        Self { margin: None, frozen: None, ..*self }
    }

    pub fn frozen_for(&self, case: &Case, roster: &Roster) -> Option<&Entry> {
        self.frozen.as_ref()?.entry_for(case, roster.reach(case))
    }

    pub fn rule(&self, case: &Case, roster: &Roster) -> Rule {
        if let Some((median_gbs, frozen_gbs)) =
            self.frozen_for(case, roster).and_then(|entry| entry.figures_for(case))
        {
            let threshold_gbs =
                self.margin.map_or(frozen_gbs, |margin| median_gbs * (1.0 - margin));
            return Rule::Frozen { median_gbs, threshold_gbs };
        }
        let kinds = self.written_kinds.max(if case.is_written { 1 } else { DEFAULT_KINDS });
        self.margin.map_or_else(|| Rule::among(kinds, self.false_reject), Rule::Margin)
    }
}

impl Rule {
    /// For one of some checks that must all pass. They are taken as independent, which errs towards
    /// passing: those of one cluster tend to be low together.
    pub fn among(checks: usize, false_reject: f64) -> Self {
        Self::Tail(
            -Normal::standard().inverse_cdf(1.0 - (1.0 - false_reject).powf(1.0 / checks as f64)),
        )
    }

    pub fn threshold_gbs(self, expected: &Expected) -> f64 {
        match self {
            Self::Tail(z) => {
                expected.busbw_gbs * (expected.low_gbs / expected.busbw_gbs).powf(z / RANGE_Z)
            }
            Self::Margin(margin) => expected.busbw_gbs * (1.0 - margin),
            Self::Frozen { threshold_gbs, .. } => threshold_gbs,
        }
    }

    /// The figure that the threshold is set below.
    pub fn reference_gbs(self, expected: &Expected) -> f64 {
        match self {
            Self::Frozen { median_gbs, .. } => median_gbs,
            _ => expected.busbw_gbs,
        }
    }

    /// Why a frozen threshold looks mistyped, if it does.
    pub fn uncertainty(self, expected: &Expected) -> Option<String> {
        let Self::Frozen { median_gbs, threshold_gbs } = self else { return None };
        if median_gbs > expected.ceiling_gbs && expected.busbw_gbs > 0.0 {
            Some(format!(
                "the frozen median of {median_gbs} is above the ceiling of {:.2}",
                expected.ceiling_gbs
            ))
        } else {
            let least = 0.5 * (median_gbs * expected.low_gbs / expected.busbw_gbs);
            (threshold_gbs < least).then(|| format!("the frozen threshold of {threshold_gbs} is far under its median of {median_gbs}"))
        }
    }

    pub fn is_frozen(self) -> bool {
        matches!(self, Self::Frozen { .. })
    }
}

#[test]
fn one_case_is_held_to_the_range_and_a_suite_to_less() {
    // The second is 0.64% a case.
    for (checks, wanted) in [(1, RANGE_Z), (8, 2.49)] {
        assert!(matches!(Rule::among(checks, 0.05), Rule::Tail(z) if (z - wanted).abs() < 0.01));
    }
}
