//! Fits the parameters of a step to published runs, and scores each source with that source held out of the fit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::estimate::{Anchor, estimate, likeliest};
use super::published::{self, PublishedRun};
use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use crate::sim::predict::Model;
use crate::sim::step::{Parameter, Parameters};

/// What it costs a fit to move a parameter by a factor of e from its prior, as a mean error.
const PRIOR_WEIGHT: f64 = 0.002;
/// A fit takes so many steps of Gauss-Newton at the most, and moves no parameter by more than this, in logarithms, in one.
const MAX_ROUNDS: usize = 12;
const LONGEST_STEP: f64 = 0.7;
/// By how much a parameter is moved to find its slope, in logarithms.
const NUDGE: f64 = 0.02;
/// Errors count by their size, and not by their squares, down to this.
const SMALL_ERROR: f64 = 0.02;

/// The errors of steps, on sources that the fit left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepAccuracy {
    /// For each kind of estimate, and then for each source.
    pub results: Vec<StepErrors>,
    /// The parameters that fit all the runs.
    pub terms: BTreeMap<String, f64>,
    /// By source: the parameters that fit all the other sources.
    pub left_out: BTreeMap<String, BTreeMap<String, f64>>,
}

/// The errors of some runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepErrors {
    /// Which runs, and how they were estimated.
    pub name: String,
    /// How many.
    pub runs: usize,
    /// The mean size of the error in the step's time.
    pub mean_percent: f64,
    /// The mean error with its sign; below 0 the estimates are too quick.
    pub bias_percent: f64,
    /// How often the range holds the measurement.
    pub in_range_percent: f64,
}

/// A run to estimate, from the first of its series or else from nothing.
#[derive(Clone, Copy)]
struct Trial<'a> {
    run: &'a PublishedRun,
    first: Option<&'a PublishedRun>,
}

impl<'a> Trial<'a> {
    fn all(runs: &'a [PublishedRun]) -> Vec<Self> {
        let anchored = runs.iter().filter(|run| !run.series.is_empty()).filter_map(|run| {
            // The smallest, and of those the best connected.
            let rank = |own: &PublishedRun| (own.job.job.layout.gpus, -own.node_gbit_s);
            let series = runs.iter().filter(|other| other.series == run.series);
            let first =
                series.reduce(|best, other| if rank(other) < rank(best) { other } else { best })?;
            (!std::ptr::eq(first, run)).then_some(Self { run, first: Some(first) })
        });
        runs.iter().map(|run| Self { run, first: None }).chain(anchored).collect()
    }

    fn anchor(self) -> Option<Anchor<'a>> {
        self.first.map(|first| (&first.job, first.step_s))
    }

    /// A measurement that cannot be explained counts as a miss by a factor of e.
    fn log_error(self, parameters: &Parameters) -> f64 {
        let conditions = likeliest(&self.run.job, self.anchor(), parameters);
        conditions
            .map_or(1.0, |conditions| (self.run.job.step_s(conditions) / self.run.step_s).ln())
    }
}

/// A source counts by the square root of its trials, since its runs share their software.
fn fit(trials: &[Trial], model: Model) -> Result<Parameters> {
    let trials_of_source = |own: &Trial| {
        trials
            .iter()
            .filter(|other| {
                other.run.source == own.run.source && other.first.is_some() == own.first.is_some()
            })
            .count()
    };
    let weights =
        Vec::from_iter(trials.iter().map(|own| (trials_of_source(own) as f64).powf(-0.5)));
    let total = weights.iter().sum::<f64>().max(1.0);
    let weights = DVector::from_vec(weights) / total;
    let priors = DVector::from_row_slice(&Parameters::priors().0).map(f64::ln);
    let most = DVector::from_iterator(
        priors.len(),
        Parameter::NAMES.iter().map(|own| own.1.prior_and_most().1.ln()),
    );
    let parameters_of =
        |logs: &DVector<f64>| Parameters(std::array::from_fn(|parameter| logs[parameter].exp()));
    let errors_of = |logs: &DVector<f64>| {
        let parameters = parameters_of(logs);
        DVector::from_iterator(
            trials.len(),
            trials.iter().map(|trial| trial.log_error(&parameters)),
        )
    };
    let cost = |logs: &DVector<f64>, errors: &DVector<f64>| {
        errors.map(|own| own.hypot(SMALL_ERROR)).dot(&weights)
            + PRIOR_WEIGHT * (logs - &priors).norm_squared()
    };
    let mut logs = priors.clone();
    let mut errors = errors_of(&logs);
    for _ in 0..MAX_ROUNDS {
        model.check_in()?;
        let slope = |parameter: usize| {
            let mut lower = logs.clone();
            lower[parameter] -= NUDGE;
            (&errors - errors_of(&lower)) / NUDGE
        };
        let slopes = DMatrix::from_columns(&Vec::from_iter((0..logs.len()).map(slope)));
        // Weighing each square by one over its error makes the sum that of the errors' sizes.
        let weighted = slopes.transpose()
            * DMatrix::from_diagonal(
                &weights.zip_map(&errors, |weight, own| weight / own.hypot(SMALL_ERROR)),
            );
        let mut curvature =
            &weighted * &slopes + DMatrix::identity(logs.len(), logs.len()) * 2.0 * PRIOR_WEIGHT;
        let mut gradient = &weighted * &errors + (&logs - &priors) * 2.0 * PRIOR_WEIGHT;
        for parameter in (0..logs.len()).filter(|&parameter| logs[parameter] >= most[parameter]) {
            if gradient[parameter] < 0.0 {
                curvature.fill_row(parameter, 0.0);
                curvature.fill_column(parameter, 0.0);
                (curvature[(parameter, parameter)], gradient[parameter]) = (1.0, 0.0);
            }
        }
        let step = curvature.cholesky().expect("the priors make it positive").solve(&gradient);
        let step = &step * (LONGEST_STEP / step.amax()).min(1.0);
        let tried = [2.0, 1.0, 0.3]
            .map(|length| (&logs - &step * length).inf(&most))
            .map(|own| (errors_of(&own), own));
        let best = tried.into_iter().min_by(|a, b| cost(&a.1, &a.0).total_cmp(&cost(&b.1, &b.0)));
        match best.filter(|own| cost(&own.1, &own.0) < cost(&logs, &errors) - 1e-4) {
            Some(better) => (errors, logs) = better,
            None => break,
        }
    }
    Ok(parameters_of(&logs))
}

struct Score<'a> {
    trial: Trial<'a>,
    error: f64,
    is_in_range: bool,
}

fn summary<'a>(name: &str, scores: impl Iterator<Item = &'a Score<'a>>) -> Option<StepErrors> {
    let scores = Vec::from_iter(scores);
    let mean = |pick: fn(&Score) -> f64| {
        100.0 * scores.iter().map(|own| pick(own)).sum::<f64>() / scores.len() as f64
    };
    (!scores.is_empty()).then(|| StepErrors {
        name: name.into(),
        runs: scores.len(),
        mean_percent: mean(|own| own.error.abs()),
        bias_percent: mean(|own| own.error),
        in_range_percent: mean(|own| u8::from(own.is_in_range).into()),
    })
}

/// `text` has the columns of `validation/steps.csv`.
pub fn accuracy(text: &str, catalog: &Arc<Catalog>, model: Model) -> Result<StepAccuracy> {
    score(text, catalog, model, |_, trials| fit(trials, model))
}

/// That of the shipped table. Its fits take a minute, so they are stored; its estimates are made anew.
pub fn shipped_accuracy(catalog: &Arc<Catalog>, model: Model) -> Result<StepAccuracy> {
    let stored: StepAccuracy =
        serde_json::from_str(include_str!("../../../validation/steps-fit.json"))
            .expect("`accuracy` wrote it");
    score(include_str!("../../../validation/steps.csv"), catalog, model, |left_out, _| {
        let parameters = left_out.map_or(&stored.terms, |source| &stored.left_out[source]);
        Ok(Parameters(Parameter::NAMES.map(|(name, _)| parameters[name])))
    })
}

/// `fit` is given the source that is left out, if one is, and the trials of the others.
fn score(
    text: &str,
    catalog: &Arc<Catalog>,
    model: Model,
    fit: impl Fn(Option<&str>, &[Trial]) -> Result<Parameters> + Sync,
) -> Result<StepAccuracy> {
    let runs = published::read(text, catalog, model)?;
    if runs.is_empty() {
        return Err(Error::bad_input("the table has no runs"));
    }
    let trials = Trial::all(&runs);
    let sources = Vec::from_iter(BTreeSet::from_iter(runs.iter().map(|run| run.source.as_str())));
    let held_out = |source: &&str| {
        let (own, others): (Vec<Trial>, Vec<Trial>) =
            trials.iter().partition(|trial| trial.run.source == *source);
        let parameters = fit(Some(source), &others)?;
        let score = |trial: Trial<'_>| {
            let estimate = estimate(&trial.run.job, trial.anchor(), &parameters)?;
            let [low, high] = estimate.range_s;
            Ok((estimate.step_s / trial.run.step_s - 1.0, (low..=high).contains(&trial.run.step_s)))
        };
        let scores = own.into_iter().map(|trial| {
            score(trial).map(|(error, is_in_range)| Score { trial, error, is_in_range })
        });
        Ok((scores.collect::<Result<Vec<_>>>()?, parameters))
    };
    let (scores, fits): (Vec<_>, Vec<_>) =
        sources.par_iter().map(held_out).collect::<Result<_>>()?;
    let with = |is_anchored: bool| {
        scores.iter().flatten().filter(move |own| own.trial.first.is_some() == is_anchored)
    };
    let has_experts = |own: &&Score| own.trial.run.job.job.model.experts.is_some();
    let changes_network = |own: &&Score| {
        own.trial.first.is_some_and(|first| first.node_gbit_s != own.trial.run.node_gbit_s)
    };
    let mut results = vec![
        summary("From one measured step", with(true)),
        summary("The same, where the network's speed changes", with(true).filter(changes_network)),
        summary("With no measurement, dense models", with(false).filter(|own| !has_experts(own))),
        summary("With no measurement, models with experts", with(false).filter(has_experts)),
    ];
    for (is_anchored, how) in [(true, "from one measured step"), (false, "with no measurement")] {
        let of = |source: &&str| {
            summary(
                &format!("{source}, {how}"),
                with(is_anchored).filter(|own| own.trial.run.source == *source),
            )
        };
        results.extend(sources.iter().map(of));
    }
    let named = |parameters: Parameters| {
        Parameter::NAMES
            .iter()
            .map(|&(name, parameter)| (name.into(), parameters[parameter]))
            .collect()
    };
    Ok(StepAccuracy {
        results: results.into_iter().flatten().collect(),
        terms: named(fit(None, &trials)?),
        left_out: sources
            .iter()
            .map(|&source| source.into())
            .zip(fits.into_iter().map(named))
            .collect(),
    })
}
