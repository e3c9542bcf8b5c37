//! Finds the terms that best explain some measurements.
//!
//! Residuals are in log time, under a Student t loss so that one odd run cannot steer the fit.
//! Terms are fitted as logarithms, each held to its prior by its spread.

use nalgebra::{DMatrix, DVector};

use super::sketch::{Powers, Sketch};

const DEGREES_OF_FREEDOM: f64 = 4.0;
/// The loss forgives large misses, so it starts with wide scales, which leave it fewer false valleys.
const WIDENINGS: [f64; 3] = [4.0, 2.0, 1.0];
const MOST_STEPS: usize = 30;
/// A smaller fall in the loss is no progress.
const SETTLED: f64 = 0.02;

/// All in logarithms.
#[derive(Clone, Copy)]
pub struct Prior {
    pub log: f64,
    pub spread: f64,
    pub bounds: [f64; 2],
}

pub struct Datum<'a> {
    pub sketch: &'a Sketch,
    pub measured_us: f64,
    pub scale: f64,
    pub weight: f64,
}

struct Search<'a> {
    data: &'a [Datum<'a>],
    priors: &'a [Prior],
    widening: f64,
    logs: Vec<f64>,
    loss: f64,
}

pub fn best(data: &[Datum], priors: &[Prior]) -> Vec<f64> {
    let mut logs: Vec<f64> = priors.iter().map(|prior| prior.log).collect();
    for widening in WIDENINGS {
        let mut search = Search { data, priors, widening, logs: logs.clone(), loss: f64::INFINITY };
        search.try_at(logs);
        for _ in 0..MOST_STEPS {
            let before = search.loss;
            search.step_together();
            // Where the resource that binds changes, the loss has a crease, on which such steps stall.
            if before - search.loss < SETTLED {
                (0..priors.len()).for_each(|term| search.step_alone(term));
            }
            if before - search.loss < SETTLED {
                break;
            }
        }
        logs = search.logs;
    }
    logs
}

impl Search<'_> {
    /// Moves there, within the bounds, if that is better.
    fn try_at(&mut self, mut logs: Vec<f64>) -> bool {
        logs.iter_mut()
            .zip(self.priors)
            .for_each(|(log, prior)| *log = log.clamp(prior.bounds[0], prior.bounds[1]));
        let powers = Powers::new(&logs);
        let t_loss = |datum: &Datum| {
            let miss = (datum.sketch.time(&powers) / datum.measured_us).ln()
                / (datum.scale * self.widening);
            datum.weight * (DEGREES_OF_FREEDOM + 1.0) * (miss * miss / DEGREES_OF_FREEDOM).ln_1p()
        };
        let strain = self
            .priors
            .iter()
            .zip(&logs)
            .map(|(prior, log)| ((log - prior.log) / prior.spread).powi(2));
        let loss = self.data.iter().map(t_loss).chain(strain).sum();
        let is_better = loss < self.loss;
        if is_better {
            (self.logs, self.loss) = (logs, loss);
        }
        is_better
    }

    /// Reweighted Gauss-Newton, damped until it helps.
    fn step_together(&mut self) {
        let (powers, count) = (Powers::new(&self.logs), self.logs.len());
        let stiffness = DVector::from_fn(count, |term, _| self.priors[term].spread.powi(-2));
        let mut curvature = DMatrix::from_diagonal(&stiffness);
        let mut gradient = DVector::from_fn(count, |term, _| {
            stiffness[term] * (self.logs[term] - self.priors[term].log)
        });
        for datum in self.data {
            let (miss, slopes) = (
                (datum.sketch.time(&powers) / datum.measured_us).ln(),
                datum.sketch.slopes(&powers),
            );
            let weight = datum.weight * (DEGREES_OF_FREEDOM + 1.0)
                / (DEGREES_OF_FREEDOM * (datum.scale * self.widening).powi(2) + miss * miss);
            for &(term, slope) in &slopes {
                gradient[term] += weight * slope * miss;
                slopes.iter().for_each(|&(other, its_slope)| {
                    curvature[(term, other)] += weight * slope * its_slope
                });
            }
        }
        for damping in [0.0, 1.0, 10.0, 100.0, 1000.0] {
            let damped = &curvature + DMatrix::from_diagonal(&stiffness) * damping;
            let step =
                damped.cholesky().expect("the priors make it positive definite").solve(&gradient);
            if self.try_at(self.logs.iter().zip(&step).map(|(log, step)| log - step).collect()) {
                return;
            }
        }
    }

    fn step_alone(&mut self, term: usize) {
        for spreads in [0.5, -0.5, 0.05, -0.05] {
            let moved = |logs: &[f64]| {
                let mut logs = logs.to_vec();
                logs[term] += spreads * self.priors[term].spread;
                logs
            };
            while self.try_at(moved(&self.logs)) {}
        }
    }
}
