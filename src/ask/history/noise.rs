//! How far two runs of one benchmark differ by chance, and over which sizes they differ by more.
//!
//! All figures are of the logarithm of one run's busbw over another's.

use std::collections::BTreeMap;
use std::f64::consts::SQRT_2;
use std::ops::Range;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::{Data, Median};

use super::series::BenchmarkHistory;
use crate::ask::baseline::{MAD_TO_SIGMA, MIN_SPREAD};
use crate::base::units::Bytes;
use crate::model::profile::LARGE_SIZE;

/// How often folders that did not change may show a change.
const FALSE_ALARM: f64 = 0.01;
/// One row differs from the next by at least this much, below the large sizes and at them. Both are guessed.
const MIN_ROW_SPREAD: [f64; 2] = [0.03, 0.005];
/// Fewer samples than this say nothing of a spread.
const MIN_SAMPLES: usize = 5;
/// The tails of real noise are heavier than a normal distribution's.
const DEGREES_OF_FREEDOM: f64 = 30.0;

pub struct RunNoise {
    /// The standard deviation of what all sizes of a run share.
    of_runs: f64,
    /// That of a single size, below the large sizes and at them.
    of_rows: [f64; 2],
    /// How many standard deviations are beyond chance, given how many runs are compared.
    reach: f64,
}

pub fn median(figures: Vec<f64>) -> f64 {
    Data::new(figures).median()
}

fn class(size: Bytes) -> usize {
    usize::from(size >= LARGE_SIZE)
}

/// Of samples around zero, of which a few may be real changes.
fn spread(samples: Vec<f64>) -> f64 {
    let count = samples.len();
    if count < MIN_SAMPLES {
        return 0.0;
    }
    // Few samples understate their spread.
    MAD_TO_SIGMA * median(samples.into_iter().map(f64::abs).collect()) * (1.0 + 3.0 / count as f64)
}

impl RunNoise {
    /// From how each folder differs from the one before: between like runs, and between neighbouring sizes.
    pub fn of(all: &[BenchmarkHistory]) -> Self {
        let mut steps = [Vec::new(), Vec::new()];
        let mut by_kind = BTreeMap::<_, Vec<f64>>::new();
        for (series, pair) in
            all.iter().flat_map(|own| own.runs.windows(2).map(move |pair| (own, pair)))
        {
            let ratios: Vec<f64> =
                pair[1].levels.iter().zip(&pair[0].levels).map(|(new, old)| new - old).collect();
            for (step, size) in ratios.windows(2).zip(&series.sizes) {
                steps[class(*size)].push((step[1] - step[0]) / SQRT_2);
            }
            // Its rows' own noise is counted apart, so a run's level is taken over all its large sizes.
            let large = series.sizes.iter().position(|&size| size >= LARGE_SIZE).unwrap_or(0);
            let case = pair[1].case;
            let level = median(ratios[large..].to_vec());
            by_kind.entry((pair[1].folder, case.op, case.nodes)).or_default().push(level);
        }
        let mut of_runs = Vec::new();
        let has_history = all.iter().any(|own| own.runs.len() > MIN_SAMPLES);
        for ratios in by_kind.into_values().filter(|ratios| ratios.len() > 2 || has_history) {
            // What like runs share is a change, and no noise. With too few to tell, most weeks change nothing.
            let shared = if ratios.len() > 2 { median(ratios.clone()) } else { 0.0 };
            of_runs.extend(ratios.iter().map(|ratio| ratio - shared));
        }
        let tail = FALSE_ALARM / (2 * all.len().max(1)) as f64;
        let distribution = StudentsT::new(0.0, 1.0, DEGREES_OF_FREEDOM).expect("these are valid");
        let [small, large] = steps.map(spread);
        Self {
            of_runs: spread(of_runs).max(SQRT_2 * MIN_SPREAD),
            of_rows: [small.max(SQRT_2 * MIN_ROW_SPREAD[0]), large.max(SQRT_2 * MIN_ROW_SPREAD[1])],
            reach: -distribution.inverse_cdf(tail),
        }
    }

    fn weight(&self, size: Bytes) -> f64 {
        self.of_rows[class(size)].powi(-2)
    }

    /// What its rows add to the variance of a mean over some sizes.
    fn variance(&self, sizes: &[Bytes]) -> f64 {
        1.0 / sizes.iter().map(|&size| self.weight(size)).sum::<f64>()
    }

    /// The most that chance moves the mean over some sizes.
    pub fn bound(&self, sizes: &[Bytes]) -> f64 {
        self.reach * (self.of_runs.powi(2) + self.variance(sizes)).sqrt()
    }

    pub fn detects_percent(&self) -> f64 {
        -100.0 * (-self.bound(&[LARGE_SIZE])).exp_m1()
    }

    /// The mean over some rows, of one run against the first.
    pub fn shift(&self, series: &BenchmarkHistory, run: usize, rows: Range<usize>) -> f64 {
        let ratio = |row: usize| series.runs[run].levels[row] - series.runs[0].levels[row];
        let weighed: f64 =
            rows.clone().map(|row| ratio(row) * self.weight(series.sizes[row])).sum();
        weighed * self.variance(&series.sizes[rows])
    }

    /// The ranges of rows in which one run is beyond chance from the first.
    pub fn changed_ranges(&self, series: &BenchmarkHistory, run: usize) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        self.cut(series, run, 0..series.sizes.len(), &mut ranges);
        ranges.retain(|rows| {
            self.shift(series, run, rows.clone()).abs() > self.bound(&series.sizes[rows.clone()])
        });
        ranges
    }

    /// Cuts rows at their clearest step, until each part moved as one.
    fn cut(
        &self,
        series: &BenchmarkHistory,
        run: usize,
        rows: Range<usize>,
        parts: &mut Vec<Range<usize>>,
    ) {
        let clarity = |at: usize| {
            let [below, above] = [rows.start..at, at..rows.end];
            let uncertainty = self.variance(&series.sizes[below.clone()])
                + self.variance(&series.sizes[above.clone()]);
            let step = (self.shift(series, run, below) - self.shift(series, run, above)).abs();
            // A step that a whole run could take by chance is not worth telling.
            if step > self.of_runs * self.reach { step / uncertainty.sqrt() } else { 0.0 }
        };
        let steps = (rows.start + 1..rows.end).map(|at| (clarity(at), at));
        // The clearest of many steps must pass a higher bar than a single one.
        let bar = (self.reach.powi(2) + 2.0 * (rows.len() as f64).ln()).sqrt();
        match steps.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > bar) {
            Some((_, at)) => {
                self.cut(series, run, rows.start..at, parts);
                self.cut(series, run, at..rows.end, parts);
            }
            None => parts.push(rows),
        }
    }
}
