//! Fits the shipped parameters to measured systems, and finds the error on each system when held out.

mod bands;
pub mod problem;
pub mod solve;
pub mod surrogate;

use rayon::prelude::*;

use crate::ask::accuracy::{self, Ratios, System};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::units::Bytes;
use crate::model::catalog::{Catalog, FittedPer};
use crate::model::profile::SizeClass;
use crate::model::profile::{HeldOutFit, LARGE_SIZE, Profile, rounded};
use crate::sim::predict::BottleneckKind;
use crate::sim::predict::{self, LoneCase, Model};
use bands::{Residuals, bands};
use problem::{CURVE_SCALE, FitPoint, FitRun, PEAK_SCALE, Problem};
use solve::Prior;

/// Classes differ from each other by this part of the uncertainty of all of them.
const CLASS_SPREAD: f64 = 0.7;
/// A system's peaks, and its curves, each count as at most this many independent runs.
const RUNS_PER_SYSTEM: f64 = 8.0;
/// Curves on more ranks than this are scored but not fitted, because they are slow to simulate.
const MAX_RANKS_ON_CURVES: usize = 96;

/// `progress` is told the name of each step.
pub fn fit(systems: &[System], catalog: &Catalog, progress: &dyn Fn(&str)) -> Result<Profile> {
    let mut problem = problem(systems, catalog)?;
    progress("all systems");
    let fitted = problem.fit()?;
    let written = |logs: &[f64]| {
        let mut profile = problem.profile(logs);
        for value in profile.values.values_mut() {
            *value = rounded(*value);
        }
        profile
    };
    let mut profile = written(&fitted);
    progress("without each system");
    let present: Vec<usize> = (0..systems.len())
        .filter(|&system| problem.runs.iter().any(|run| run.system == system))
        .collect();
    let leave_out = |&system: &usize| {
        let without = written(&problem.solve(|point| problem.runs[point.run].system != system));
        score(
            problem.runs.iter().filter(|run| run.system == system),
            explained_from(&systems[system].0),
            Model::new(catalog, &without),
        )
    };
    let scored: Vec<(HeldOutFit, Residuals)> =
        present.par_iter().with_max_len(1).map(leave_out).collect::<Result<_>>()?;
    let bands_but = |place: Option<usize>| {
        bands(
            &scored
                .iter()
                .enumerate()
                .filter(|own| Some(own.0) != place)
                .map(|(_, own)| &own.1)
                .collect::<Vec<_>>(),
        )
    };
    profile.bands = bands_but(None);
    for (place, (&system, (left_out, _))) in present.iter().zip(&scored).enumerate() {
        let bands = bands_but(Some(place)).into_values().collect();
        profile
            .left_out
            .insert(systems[system].0.clone(), HeldOutFit { bands, ..left_out.clone() });
    }
    for case in problem.runs.iter().filter(|run| !run.lone_case.departs()).map(FitRun::case) {
        let most = profile.validated_nodes.entry(predict::domain_key(case)).or_default();
        *most = case.nodes.max(*most);
    }
    Ok(profile)
}

fn problem<'a>(systems: &'a [System], catalog: &'a Catalog) -> Result<Problem<'a>> {
    let mut problem = Problem::new(catalog, None);
    let prior = |problem: &mut Problem<'a>, name: &'a str, expected: f64| {
        let parameter = &catalog.parameter[name];
        let spread = parameter.spread;
        let bounds = parameter.bounds.map(f64::ln);
        let shared =
            Prior { log: parameter.prior.ln(), spread, bounds, parent: None, is_loose: false };
        let parent = matches!(parameter.per, FittedPer::Family | FittedPer::Link)
            .then(|| problem.parameter(name.into(), name, shared));
        Prior {
            log: expected.ln(),
            parent,
            spread: if parent.is_some() { CLASS_SPREAD * spread } else { spread },
            ..shared
        }
    };
    for (system, (name, scenario)) in systems.iter().enumerate() {
        let (Ok(scenario), first) = (scenario, problem.runs.len()) else { continue };
        let counts = |case: &&crate::model::scenario::Case| {
            !case.is_concurrent() && accuracy::exclusion(scenario, case).is_none()
        };
        for case in scenario.cases.iter().flatten().filter(counts) {
            match LoneCase::new(case, catalog, 0) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                lone_case => problem.add_run(system, lone_case?, prior),
            }
        }
        add_points(&mut problem, first, explained_from(name));
    }
    match problem.points.is_empty() {
        true => Err(Error::bad_input("there is no healthy measurement to fit")),
        false => Ok(problem),
    }
}

fn explained_from(system: &str) -> Bytes {
    accuracy::unexplained(system).map_or(Bytes(0), |own| own.0)
}

/// Adds the peaks of one system's runs, and every other size of their curves.
fn add_points(problem: &mut Problem, first_run: usize, least: Bytes) {
    let mut peaks = Vec::new();
    let mut curves = Vec::new();
    let runs = problem.runs.iter().enumerate().skip(first_run);
    for (index, run) in runs.filter(|(_, run)| !run.lone_case.departs()) {
        for (back, row) in (0..run.rows.len()).rev().enumerate().step_by(2) {
            if back == 0 && run.rows[row].0 >= LARGE_SIZE {
                peaks.push((index, row));
            } else if run.rows[row].0 >= least && run.case().ranks() <= MAX_RANKS_ON_CURVES {
                curves.push((index, row));
            }
        }
    }
    for (rows, scale) in [(peaks, PEAK_SCALE), (curves, CURVE_SCALE)] {
        let weight = (RUNS_PER_SYSTEM / rows.len() as f64).min(1.0);
        problem.points.extend(rows.into_iter().map(|(run, row)| FitPoint {
            run,
            row,
            scale,
            weight,
        }));
    }
}

/// One system's runs, simulated in full. Of its large sizes, only each run's largest is a residual.
fn score<'a>(
    runs: impl Iterator<Item = &'a FitRun<'a>>,
    least: Bytes,
    model: Model,
) -> Result<(HeldOutFit, Residuals)> {
    let (mut all, mut residuals): (Vec<Ratios>, _) = (Vec::new(), Residuals::new());
    for run in runs {
        let ratio = |(row, &(size, measured)): (usize, &(Bytes, f64))| {
            let predicted = run.lone_case.predict(size, model)?;
            let kind = predict::kind_of(
                run.case(),
                size,
                predicted.bottleneck.is(BottleneckKind::Latency),
            );
            let counts =
                size >= least && (kind.size != SizeClass::Large || row + 1 == run.rows.len());
            if counts {
                residuals.push((kind, measured / predicted.busbw_gbs));
            }
            Ok((size, predicted.busbw_gbs / measured))
        };
        all.push(run.rows.iter().enumerate().map(ratio).collect::<Result<_>>()?);
    }
    let errors = accuracy::errors_of(&all);
    let left_out = HeldOutFit {
        peak_percent: errors.peak_percent.map(rounded),
        curve_percent: errors.curve_percent.map(rounded),
        values: model.profile.values.values().copied().collect(),
        bands: Vec::new(),
    };
    Ok((left_out, residuals))
}
