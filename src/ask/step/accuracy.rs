//! Fits the terms of a step to published runs, and scores each source by a fit that left it out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::estimate::{Anchor, estimate, likeliest};
use super::published::{self, PublishedRun};
use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use crate::sim::predict::Model;
use crate::sim::step::{Term, Terms};

/// What it costs a fit to move a term by a factor of e from its prior, as a mean error.
const PRIOR_WEIGHT: f64 = 0.002;
/// Each term is tried up and down by these factors in turn, for as long as that helps.
const STEPS: [f64; 4] = [1.5, 1.2, 1.07, 1.02];
const MAX_SWEEPS: usize = 4;

/// The errors of steps, on sources that the fit left out.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct StepAccuracy {
    /// For each kind of estimate, and then for each source.
    pub results: Vec<StepErrors>,
    /// The terms that fit all the runs.
    pub terms: BTreeMap<String, f64>,
}

/// The errors of some runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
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
    fn log_error(self, terms: &Terms) -> f64 {
        let conditions = likeliest(&self.run.job, self.anchor(), terms);
        conditions.map_or(1.0, |conditions| {
            (self.run.job.step_s(conditions) / self.run.step_s).ln().abs()
        })
    }
}

/// A source counts by the square root of its trials, since its runs share their software.
fn fit(trials: &[Trial], model: Model) -> Result<Terms> {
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
    let priors = Terms::priors();
    let cost = |terms: &Terms| {
        let errors =
            trials.iter().zip(&weights).map(|(trial, weight)| weight * trial.log_error(terms));
        let moves = terms.0.iter().zip(priors.0).map(|(own, prior)| (own / prior).ln().powi(2));
        errors.sum::<f64>() / weights.iter().sum::<f64>().max(1.0)
            + PRIOR_WEIGHT * moves.sum::<f64>()
    };
    let mut best = (priors, cost(&priors));
    for step in STEPS {
        for _ in 0..MAX_SWEEPS {
            model.check_in()?;
            let before = best.1;
            for ((_, term), factor) in
                Term::NAMES.into_iter().flat_map(|term| [(term, step), (term, 1.0 / step)])
            {
                let mut tried = best.0;
                tried.0[term as usize] = (tried[term] * factor).min(term.prior_and_most().1);
                let cost = cost(&tried);
                if cost < best.1 {
                    best = (tried, cost);
                }
            }
            if best.1 == before {
                break;
            }
        }
    }
    Ok(best.0)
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
    let runs = published::read(text, catalog, model)?;
    if runs.is_empty() {
        return Err(Error::bad_input("the table has no runs"));
    }
    let trials = Trial::all(&runs);
    let sources = Vec::from_iter(BTreeSet::from_iter(runs.iter().map(|run| run.source.as_str())));
    let held_out = |source: &&str| {
        let (own, others): (Vec<Trial>, Vec<Trial>) =
            trials.iter().partition(|trial| trial.run.source == *source);
        let terms = fit(&others, model)?;
        let score = |trial: Trial<'_>| {
            let estimate = estimate(&trial.run.job, trial.anchor(), &terms)?;
            let [low, high] = estimate.range_s;
            Ok((estimate.step_s / trial.run.step_s - 1.0, (low..=high).contains(&trial.run.step_s)))
        };
        own.into_iter()
            .map(|trial| {
                score(trial).map(|(error, is_in_range)| Score { trial, error, is_in_range })
            })
            .collect()
    };
    let scores: Vec<Vec<Score>> = sources.par_iter().map(held_out).collect::<Result<_>>()?;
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
    let terms = fit(&trials, model)?;
    Ok(StepAccuracy {
        results: results.into_iter().flatten().collect(),
        terms: Term::NAMES.iter().map(|&(name, term)| (name.into(), terms[term])).collect(),
    })
}
