//! Fits the shipped parameters to measured systems, and finds the error on each publisher when held out.

mod bands;
mod held_out;
pub mod problem;
pub mod solve;
pub mod surrogate;

use crate::ask::accuracy::{self, System};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::units::Bytes;
use crate::model::catalog::{Catalog, FittedPer};
use crate::model::profile::{LARGE_SIZE, Profile};
use crate::sim::predict::LoneCase;
use problem::{CURVE_SCALE, FitPoint, PEAK_SCALE, Problem};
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
    progress("without each publisher and each generation");
    held_out::complete(&problem, &fitted, systems)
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
