//! Finds the parameters that best explain some measurements.
//!
//! Residuals are in log time, under a Student t loss so that one odd run cannot steer the fit.
//! Parameters are fitted as logarithms, each held to its prior by its spread.

use nalgebra::{DMatrix, DVector};

use super::surrogate::{Powers, Surrogate};

const DEGREES_OF_FREEDOM: f64 = 4.0;
/// The loss forgives large misses, so it starts with wide scales, which leave it fewer false valleys.
const WIDENINGS: [f64; 3] = [4.0, 2.0, 1.0];
const SLACK: f64 = 30.0;
const MAX_STEPS: usize = 30;
/// A smaller fall in the loss is no progress.
const SETTLED: f64 = 0.02;

/// All in logarithms.
#[derive(Clone, Copy)]
pub struct Prior {
    pub log: f64,
    pub spread: f64,
    pub bounds: [f64; 2],
    /// The parameter of all classes, whose moves this one's prior follows.
    pub parent: Option<usize>,
    /// Under a Cauchy distribution, so that clear data can take it far.
    pub is_loose: bool,
}

pub struct Datum<'a> {
    pub surrogate: &'a Surrogate,
    pub measured_us: f64,
    pub scale: f64,
    pub weight: f64,
}

struct Minimizer<'a> {
    data: &'a [Datum<'a>],
    priors: &'a [Prior],
    widening: f64,
    logs: Vec<f64>,
    loss: f64,
}

pub fn best(data: &[Datum], priors: &[Prior]) -> Vec<f64> {
    let start: Vec<f64> = priors.iter().map(|prior| prior.log).collect();
    let near = WIDENINGS
        .into_iter()
        .fold((start.clone(), 0.0), |(logs, _), widening| descend(data, priors, widening, logs));
    if !priors.iter().any(|prior| prior.is_loose) {
        return near.0;
    }
    // A parameter may belong far out in its prior's tail, which only a start that is hardly held finds.
    let slack: Vec<Prior> =
        priors.iter().map(|prior| Prior { spread: SLACK * prior.spread, ..*prior }).collect();
    let far = descend(data, priors, 1.0, descend(data, &slack, WIDENINGS[0], start).0);
    if far.1 < near.1 - 1.0 { far.0 } else { near.0 }
}

/// The nearest least loss, and where it is.
fn descend(data: &[Datum], priors: &[Prior], widening: f64, logs: Vec<f64>) -> (Vec<f64>, f64) {
    let mut search = Minimizer { data, priors, widening, logs: logs.clone(), loss: f64::INFINITY };
    search.try_at(logs);
    for _ in 0..MAX_STEPS {
        let before = search.loss;
        search.step_together();
        // Where the bottleneck changes, the loss has a crease, on which such steps stall.
        if before - search.loss < SETTLED {
            for parameter in 0..priors.len() {
                search.step_alone(parameter);
            }
        }
        if before - search.loss < SETTLED {
            break;
        }
    }
    (search.logs, search.loss)
}

impl Datum<'_> {
    pub fn miss(&self, powers: &Powers) -> f64 {
        (self.surrogate.time(powers) / self.measured_us).ln()
    }
}

fn t_loss(miss: f64) -> f64 {
    (DEGREES_OF_FREEDOM + 1.0) * (miss * miss / DEGREES_OF_FREEDOM).ln_1p()
}

/// The weight with which least squares pulls as the t loss does.
fn t_weight(miss: f64, scale: f64) -> f64 {
    (DEGREES_OF_FREEDOM + 1.0) / (DEGREES_OF_FREEDOM * scale * scale + miss * miss)
}

fn prior_residual(priors: &[Prior], logs: &[f64], parameter: usize) -> f64 {
    let moved = |parameter: usize| logs[parameter] - priors[parameter].log;
    moved(parameter) - priors[parameter].parent.map_or(0.0, moved)
}

fn normal_equations(
    data: &[Datum],
    priors: &[Prior],
    logs: &[f64],
    widening: f64,
) -> (DMatrix<f64>, DVector<f64>) {
    let powers = Powers::new(logs);
    let count = logs.len();
    let mut curvature = DMatrix::zeros(count, count);
    let mut gradient = DVector::zeros(count);
    let mut add = |slopes: &[(usize, f64)], miss: f64, weight: f64| {
        for &(parameter, slope) in slopes {
            gradient[parameter] += weight * slope * miss;
            for &(other, its_slope) in slopes.iter() {
                curvature[(parameter, other)] += weight * slope * its_slope;
            }
        }
    };
    for (parameter, prior) in priors.iter().enumerate() {
        let slopes: Vec<_> = prior
            .parent
            .map(|parent| (parent, -1.0))
            .into_iter()
            .chain([(parameter, 1.0)])
            .collect();
        let prior_residual = prior_residual(priors, logs, parameter);
        add(
            &slopes,
            prior_residual,
            if prior.is_loose {
                2.0 / (2.0 * prior.spread.powi(2) + prior_residual * prior_residual)
            } else {
                prior.spread.powi(-2)
            },
        );
    }
    for datum in data {
        let miss = datum.miss(&powers);
        add(
            &datum.surrogate.slopes(&powers),
            miss,
            datum.weight * t_weight(miss, datum.scale * widening),
        );
    }
    (curvature, gradient)
}

/// Of the parameters' logarithms at the best fit, by Laplace's approximation.
pub fn covariance(data: &[Datum], priors: &[Prior], logs: &[f64]) -> DMatrix<f64> {
    // Reweighting overstates what a t distribution tells, by this much on average.
    const INFORMATION: f64 = (DEGREES_OF_FREEDOM + 1.0) / (DEGREES_OF_FREEDOM + 3.0);
    let curvature = normal_equations(data, priors, logs, 1.0).0 * INFORMATION;
    curvature.cholesky().expect("the priors make it positive definite").inverse()
}

impl Minimizer<'_> {
    /// Moves there, within the bounds, if that is better.
    fn try_at(&mut self, mut logs: Vec<f64>) -> bool {
        for (log, prior) in logs.iter_mut().zip(self.priors) {
            *log = log.clamp(prior.bounds[0], prior.bounds[1]);
        }
        let powers = Powers::new(&logs);
        let misses = self.data.iter().map(|datum| {
            datum.weight * t_loss(datum.miss(&powers) / (datum.scale * self.widening))
        });
        let prior_residuals = self.priors.iter().enumerate().map(|(parameter, prior)| {
            let prior_residual = prior_residual(self.priors, &logs, parameter) / prior.spread;
            if prior.is_loose {
                2.0 * (prior_residual * prior_residual / 2.0).ln_1p()
            } else {
                prior_residual * prior_residual
            }
        });
        let loss = misses.chain(prior_residuals).sum();
        let is_better = loss < self.loss;
        if is_better {
            self.logs = logs;
            self.loss = loss;
        }
        is_better
    }

    /// Reweighted Gauss-Newton, damped until it helps.
    fn step_together(&mut self) {
        let (curvature, gradient) =
            normal_equations(self.data, self.priors, &self.logs, self.widening);
        let stiffness = DVector::from_fn(self.logs.len(), |parameter, _| {
            self.priors[parameter].spread.powi(-2)
        });
        for damping in [0.0, 1.0, 10.0, 100.0, 1000.0] {
            let damped = &curvature + DMatrix::from_diagonal(&stiffness) * damping;
            let step =
                damped.cholesky().expect("the priors make it positive definite").solve(&gradient);
            if self.try_at(self.logs.iter().zip(&step).map(|(log, step)| log - step).collect()) {
                return;
            }
        }
    }

    fn step_alone(&mut self, parameter: usize) {
        for spreads in [0.5, -0.5, 0.05, -0.05] {
            let moved = |logs: &[f64]| {
                let mut logs = logs.to_vec();
                logs[parameter] += spreads * self.priors[parameter].spread;
                logs
            };
            while self.try_at(moved(&self.logs)) {}
        }
    }
}

/// Of the logarithm of a time that has these slopes.
pub fn variance(covariance: &DMatrix<f64>, slopes: &[(usize, f64)]) -> f64 {
    slopes
        .iter()
        .flat_map(|&(a, own)| {
            slopes.iter().map(move |&(b, other)| own * other * covariance[(a, b)])
        })
        .sum()
}
