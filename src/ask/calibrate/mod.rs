//! Fits the parameters to one site's own runs, with the shipped fit as the prior.

mod findings;
mod links;
mod site_profile;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use nalgebra::DMatrix;
use rayon::prelude::*;
use statrs::statistics::{Data, Median};

pub use findings::{Calibration, Estimate, NextRun, RunError};

use crate::ask::accuracy;
use crate::ask::baseline::Likeness;
use crate::ask::fit::problem::{CURVE_SCALE, FitPoint, FitRun, PEAK_SCALE, Problem};
use crate::ask::fit::solve::{self, Prior};
use crate::ask::fit::surrogate::Powers;
use crate::base::error::{Error, Result, folded};
use crate::model::ceiling::Ceiling;
use crate::model::cluster::{Allocation, Cluster};
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::{Case, Scenario, Setup, Shortcuts, Statistic};
use crate::read::LinkTests;
use crate::sim::predict::{self, LoneCase, Model};

/// Sites of one class differ by this part of the uncertainty of a parameter before any measurement.
const SITE_SPREAD: f64 = 0.4;
/// The sizes of one sweep err together, so only a few of them are evidence.
const CURVE_POINTS: usize = 6;
/// The usual scale of the noise counts as this many points, against the site's own.
const DEFAULT_NOISE_WEIGHT: f64 = 1.0;
/// The scale of the Student t that best stands for normal noise, over its standard deviation.
const T_SCALE: f64 = 0.95;
/// A run is wild if the others miss its peak, or the middle of its curve, by these logarithms.
const WILD: [f64; 2] = [0.25, 0.7];
const MIN_RUNS_TO_JUDGE: usize = 5;
/// More runs than this are left out in groups, and not one by one.
const MAX_FOLDS: usize = 48;
/// Of more runs than this, a sample is fitted.
const MAX_RUNS: usize = 256;

/// The best fit to a site.
struct Fitted<'a> {
    problem: Problem<'a>,
    logs: Vec<f64>,
    covariance: DMatrix<f64>,
    /// By run: the fit that left it out.
    left_out: Vec<Vec<f64>>,
    wild: Vec<usize>,
}

pub fn calibrate(scenario: &Scenario, tests: &LinkTests, model: Model) -> Result<Calibration> {
    let mut warnings = Vec::new();
    let usual =
        |name: &str| model.profile.value(model.catalog, predict::classes(&scenario.setup), name);
    let shifts = links::shifts(tests, &scenario.setup, usual, &mut warnings);
    // A fit times each run a hundred times. An alltoall already takes a shortcut where that is close.
    let quick = |case: &Case| {
        let is_pruned = predict::is_tried_by_sample(case) && !case.op.is_exchange();
        Case {
            shortcuts: if is_pruned { Shortcuts::Sample } else { case.shortcuts },
            ..case.clone()
        }
    };
    let cases = Vec::from_iter(usable_cases(scenario, &mut warnings).into_iter().map(quick));
    let mut problem = Problem::new(model.catalog, model.progress);
    if cases.is_empty() && shifts.is_empty() && tests.shares(&scenario.setup).is_empty() {
        let why: String = warnings.iter().take(5).map(|warning| format!("\n  {warning}")).collect();
        return Err(Error::bad_input(format!(
            "there is nothing to calibrate on; give nccl-tests or perftest logs, a `measure` folder, or cases with `measured_gbs`{why}"
        )));
    }
    let prior = |setup: &Setup, name: &str| {
        let parameter = &model.catalog.parameter[name];
        let usual = model.profile.value(model.catalog, predict::classes(setup), name);
        let bounds = parameter.site_bounds(name);
        let centre = shifts
            .iter()
            .find(|shift| shift.parameter == name)
            .map_or(usual, |shift| shift.applied_to(usual));
        Prior {
            log: centre.clamp(bounds[0], bounds[1]).ln(),
            spread: SITE_SPREAD * parameter.spread,
            bounds: bounds.map(f64::ln),
            parent: None,
            is_loose: true,
        }
    };
    for name in model.catalog.parameter.keys() {
        problem.parameter(
            predict::classes(&scenario.setup).key_and_prior(model.catalog, name).0,
            name,
            prior(&scenario.setup, name),
        );
    }
    for case in &cases {
        let lone_case = LoneCase::new(case, model.catalog, model.seed)
            .map_err(|error| error.at(&case.origin))?;
        problem.add_run(0, lone_case, |_, name, _| prior(&case.setup, name));
        problem.points.extend(points_of(&problem, problem.runs.len() - 1));
    }
    findings::report(&fit(problem)?, scenario, &shifts, warnings, model)
}

fn usable_cases<'a>(scenario: &'a Scenario, warnings: &mut Vec<String>) -> Vec<&'a Case> {
    let mut cases = Vec::new();
    for case in scenario
        .cases
        .iter()
        .flatten()
        .filter(|case| case.measured().is_some() || case.failed.is_some())
    {
        let why = match &case.health {
            _ if case.failed.is_some() => "its run failed",
            Some(health) if folded(health) != "healthy" => "it is not marked healthy",
            _ if case.is_concurrent() => "it ran at the same time as other cases",
            _ if case.measured_us.is_none()
                && case.statistic != Statistic::Largest
                && case.sizes.len() > 1 =>
            {
                "its figure is a mean or a peak over sizes that are not known"
            }
            _ if accuracy::measurements(case).is_empty() => "it sends nothing",
            _ if beats_ceiling(case) => {
                "it is above its ceiling, so the log or the scenario is wrong"
            }
            _ => {
                cases.push(case);
                continue;
            }
        };
        warnings.push(format!("case {} is not used: {why}", case.index));
    }
    let sample = sample(&cases);
    if sample.len() < cases.len() {
        warnings.push(format!("of {} runs, {} are used", cases.len(), sample.len()));
    }
    sample
}

/// Like runs tell the same, so it is the commonest kinds that are thinned. The order is kept.
fn sample<'a>(cases: &[&'a Case]) -> Vec<&'a Case> {
    fn spaced<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
        let count = items.len().min(most);
        (0..count).map(move |pick| &items[pick * items.len() / count])
    }
    let mut kinds = BTreeMap::<Likeness, Vec<&Case>>::new();
    for &case in cases.iter() {
        kinds.entry(Likeness::of(case)).or_default().push(case);
    }
    let kinds: Vec<Vec<&Case>> = kinds.into_values().collect();
    let fits =
        |each: &usize| kinds.iter().map(|like| like.len().min(*each)).sum::<usize>() <= MAX_RUNS;
    let each = (1..=MAX_RUNS).take_while(fits).last().unwrap_or(1);
    let mut sample: Vec<&Case> =
        spaced(&kinds, MAX_RUNS).flat_map(|like| spaced(like, each)).copied().collect();
    sample.sort_by_key(|case| case.index);
    sample
}

fn beats_ceiling(case: &Case) -> bool {
    let beats = |(cluster, nodes): (Cluster, Vec<Allocation>)| {
        let &(_, size, busbw) = accuracy::measurements(case).last()?;
        Some(busbw > Ceiling::of(case, &nodes[0].nodes, &cluster, size)?.busbw_gbs)
    };
    Cluster::hosting(&[case], 0).ok().and_then(beats) == Some(true)
}

/// A run's peak, and a few sizes spread over its curve.
fn points_of(problem: &Problem, run: usize) -> Vec<FitPoint> {
    let rows = &problem.runs[run].rows;
    let has_peak = rows[rows.len() - 1].0 >= LARGE_SIZE;
    let on_curve = rows.len() - usize::from(has_peak);
    let count = on_curve.min(CURVE_POINTS);
    let curve = (0..count).map(|pick| ((2 * pick + 1) * on_curve / (2 * count), CURVE_SCALE));
    let peak = has_peak.then_some((rows.len() - 1, PEAK_SCALE));
    peak.into_iter()
        .chain(curve)
        .map(|(row, scale)| FitPoint { run, row, scale, weight: 1.0 })
        .collect()
}

fn is_peak(problem: &Problem, point: &FitPoint) -> bool {
    let rows = &problem.runs[point.run].rows;
    point.row + 1 == rows.len() && rows[point.row].0 >= LARGE_SIZE
}

impl<'a> Fitted<'a> {
    /// The runs that were not set aside, with their places.
    fn kept_runs(&self) -> impl Iterator<Item = (usize, &FitRun<'a>)> {
        self.problem.runs.iter().enumerate().filter(|(place, _)| !self.wild.contains(place))
    }
}

fn fit(mut problem: Problem) -> Result<Fitted> {
    problem.fit()?;
    let wild = wild_runs(&problem);
    problem
        .points
        .iter_mut()
        .filter(|point| wild.contains(&point.run))
        .for_each(|point| point.weight = 0.0);
    let mut logs = problem.fit()?;
    for _ in 0..2 {
        learn_noise(&mut problem, &logs);
        logs = problem.fit()?;
    }
    let covariance = solve::covariance(&problem.data(|_| true), &problem.priors(), &logs);
    Ok(Fitted { left_out: leave_each_out(&problem), problem, logs, covariance, wild })
}

fn leave_each_out(problem: &Problem) -> Vec<Vec<f64>> {
    let folds = problem.runs.len().min(MAX_FOLDS);
    let fits: Vec<Vec<f64>> = (0..folds)
        .into_par_iter()
        .map(|fold| problem.solve(|point| point.run % folds != fold))
        .collect();
    (0..problem.runs.len()).map(|run| fits[run % folds].clone()).collect()
}

/// The runs that the others cannot explain; none if those are so many that they may be the truth.
fn wild_runs(problem: &Problem) -> Vec<usize> {
    let data = problem.data(|_| true);
    let fits = leave_each_out(problem);
    let is_wild = |&run: &usize| {
        let powers = Powers::new(&fits[run]);
        [true, false].into_iter().zip(WILD).any(|(peak, allowed)| {
            let own = problem
                .points
                .iter()
                .zip(&data)
                .filter(|(point, _)| point.run == run && is_peak(problem, point) == peak);
            Data::new(own.map(|(_, datum)| datum.miss(&powers).abs()).collect::<Vec<_>>()).median()
                > allowed
        })
    };
    let wild: Vec<usize> = (0..problem.runs.len()).filter(is_wild).collect();
    if MIN_RUNS_TO_JUDGE * wild.len() <= problem.runs.len() { wild } else { Vec::new() }
}

/// Sets the scales of peaks and of curves from the site's own misses.
fn learn_noise(problem: &mut Problem, logs: &[f64]) {
    let data = problem.data(|_| true);
    let powers = Powers::new(logs);
    let covariance = solve::covariance(&data, &problem.priors(), logs);
    let peaks: Vec<bool> = problem.points.iter().map(|point| is_peak(problem, point)).collect();
    let scales = [(false, CURVE_SCALE), (true, PEAK_SCALE)].map(|(peak, usual)| {
        let mut squares = DEFAULT_NOISE_WEIGHT * usual * usual;
        let mut freedom = DEFAULT_NOISE_WEIGHT;
        for (datum, _) in
            data.iter().zip(&peaks).filter(|(datum, own)| **own == peak && datum.weight > 0.0)
        {
            squares += datum.miss(&powers).abs().min(3.0 * datum.scale).powi(2);
            // A point that the fit bends to tells less of the noise.
            let leverage = solve::variance(&covariance, &datum.surrogate.slopes(&powers))
                / (datum.scale / T_SCALE).powi(2);
            freedom += 1.0 - leverage.min(1.0);
        }
        T_SCALE * (squares / freedom).sqrt()
    });
    problem
        .points
        .iter_mut()
        .zip(peaks)
        .for_each(|(point, peak)| point.scale = scales[usize::from(peak)]);
}
