//! Acceptance thresholds: the least that a healthy cluster should measure.

use statrs::distribution::{ContinuousCDF, Normal};

/// How often a healthy cluster may fail a whole suite.
pub const FALSE_REJECT: f64 = 0.05;
/// The part of healthy clusters that land below a prediction's range.
const BELOW_RANGE: f64 = 0.05;

/// The threshold for one of `cases` checks, all of which a cluster must pass.
///
/// The lower end of the range fixes a log-normal tail. Cases are taken as independent, which errs
/// towards passing: those of one cluster tend to be low together.
pub fn threshold_gbs(predicted_gbs: f64, low_gbs: f64, cases: usize, false_reject: f64) -> f64 {
    let each = 1.0 - (1.0 - false_reject).powf(1.0 / cases as f64);
    let normal = Normal::standard();
    predicted_gbs
        * (low_gbs / predicted_gbs).powf(normal.inverse_cdf(each) / normal.inverse_cdf(BELOW_RANGE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_case_is_held_to_the_range_and_a_suite_to_less() {
        assert!((threshold_gbs(100.0, 90.0, 1, 0.05) - 90.0).abs() < 1e-6);
        // 0.64% a case is 2.49 standard deviations, against the range's 1.645.
        assert!((threshold_gbs(100.0, 90.0, 8, 0.05) - 85.26).abs() < 0.01);
    }
}
