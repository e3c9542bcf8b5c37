//! Fits the shipped terms to measured systems, and finds the error on each system when left out.
//!
//! Residuals are in log time, under a Student t loss so that one odd run cannot steer the fit.
//! Terms are fitted as logarithms, each held to its prior by its spread. Every system weighs the same.

use std::collections::BTreeMap;

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use crate::accuracy::{self, Ratios, System};
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::predict::{self, Model, Prepared};
use crate::profile::{Band, Bands, LARGE_SIZE, Profile};
use crate::units::Bytes;

/// The misses expected of a good model, at a case's largest size and along its curve.
const PEAK_SCALE: f64 = 0.025;
const CURVE_SCALE: f64 = 0.12;
/// A system's peaks, and its curves, each count as at most this many independent runs.
const RUNS_PER_SYSTEM: f64 = 8.0;
const DEGREES_OF_FREEDOM: f64 = 4.0;
/// The change in a term's logarithm by which slopes are taken.
const NUDGE: f64 = 0.01;
const ROUNDS: usize = 20;
/// Curves on more ranks than this are scored but not fitted, because they are slow to simulate.
const MOST_RANKS_ON_CURVES: usize = 128;

struct Term {
    key: String,
    prior: f64,
    spread: f64,
    bounds: [f64; 2],
}

struct Run<'a> {
    system: usize,
    prepared: Prepared<'a>,
    /// Sizes and their busbw, largest last.
    rows: Vec<(Bytes, f64)>,
    terms: Vec<usize>,
}

struct Point {
    run: usize,
    row: usize,
    scale: f64,
    weight: f64,
}

struct Problem<'a> {
    catalog: &'a Catalog,
    terms: Vec<Term>,
    runs: Vec<Run<'a>>,
    points: Vec<Point>,
}

/// `progress` is told the name of each step.
pub fn fit(systems: &[System], catalog: &Catalog, progress: &dyn Fn(&str)) -> Result<Profile> {
    let problem = Problem::new(systems, catalog)?;
    let priors =
        DVector::from_iterator(problem.terms.len(), problem.terms.iter().map(|term| term.prior));
    progress("all systems");
    let fitted = problem.solve(priors, None)?;
    let slopes = problem.slopes(&fitted)?;
    let mut profile = problem.profile(&fitted);
    profile.values.values_mut().for_each(|value| *value = rounded(*value));
    let mut left_out: Vec<Vec<Ratios>> = Vec::new();
    for (index, (name, _)) in systems.iter().enumerate() {
        let own: Vec<&Run> = problem.runs.iter().filter(|run| run.system == index).collect();
        if own.is_empty() {
            continue;
        }
        progress(&format!("without {name}"));
        let without = problem.profile(&problem.solve(fitted.clone(), Some((index, &slopes)))?);
        let ratio = |run: &Run, &(size, measured): &(Bytes, f64)| {
            Ok((
                size,
                run.prepared.predict(&[size], Model::new(catalog, &without))?[0].busbw_gbs
                    / measured,
            ))
        };
        let ratios = |run: &&Run| run.rows.iter().map(|row| ratio(run, row)).collect();
        let ratios: Vec<Ratios> = own.par_iter().map(ratios).collect::<Result<_>>()?;
        let mut errors = accuracy::errors_of(&ratios);
        [&mut errors.peak_percent, &mut errors.curve_percent]
            .into_iter()
            .flatten()
            .for_each(|error| *error = rounded(*error));
        profile.left_out.insert(name.clone(), errors);
        left_out.push(
            own.iter()
                .zip(ratios)
                .filter(|(run, _)| !run.prepared.members[0].departs())
                .map(|(_, ratios)| ratios)
                .collect(),
        );
    }
    profile.band = Bands {
        large: band(&left_out, |ratios| {
            ratios.last().filter(|(size, _)| *size >= LARGE_SIZE).into_iter().copied().collect()
        }),
        small: band(&left_out, |ratios| {
            ratios.iter().filter(|(size, _)| *size < LARGE_SIZE).copied().collect()
        }),
    };
    for case in problem
        .runs
        .iter()
        .filter(|run| !run.prepared.members[0].departs())
        .map(|run| run.prepared.members[0].case)
    {
        let most = profile.validated_nodes.entry(predict::domain_key(case)).or_default();
        *most = case.nodes.max(*most);
    }
    Ok(profile)
}

fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().expect("a printed number parses")
}

/// The middle 90% of measured / predicted over the rows that `pick` keeps, each system weighing the same.
fn band(systems: &[Vec<Ratios>], pick: impl Fn(&Ratios) -> Ratios) -> Band {
    let mut weighted = Vec::new();
    for cases in systems {
        let rows: Ratios = cases.iter().flat_map(&pick).collect();
        weighted.extend(rows.iter().map(|(_, ratio)| (1.0 / ratio, 1.0 / rows.len() as f64)));
    }
    weighted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    let quantile = |share: f64| {
        let mut below = 0.0;
        let reaches = |&&(_, weight): &&(f64, f64)| {
            below += weight;
            below >= share * total
        };
        weighted.iter().find(reaches).map_or(1.0, |&(ratio, _)| rounded(ratio))
    };
    Band { low: quantile(0.05).min(1.0), high: quantile(0.95).max(1.0) }
}

impl<'a> Problem<'a> {
    fn new(systems: &'a [System], catalog: &'a Catalog) -> Result<Self> {
        let mut problem = Self { catalog, terms: Vec::new(), runs: Vec::new(), points: Vec::new() };
        for (system, scenario) in systems
            .iter()
            .enumerate()
            .filter_map(|(index, system)| Some((index, system.1.as_ref().ok()?)))
        {
            let first = problem.runs.len();
            for case in scenario.cases.iter().flatten().filter(|case| {
                case.together.is_none() && accuracy::exclusion(scenario, case).is_none()
            }) {
                let prepared = match Prepared::new(&[case], catalog, 0) {
                    Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                    prepared => prepared?,
                };
                let rows = accuracy::measurements(case)
                    .into_iter()
                    .map(|(_, size, busbw)| (size, busbw))
                    .collect();
                let terms = catalog
                    .parameter
                    .keys()
                    .map(|name| problem.term(predict::classes(case).term(catalog, name), name))
                    .collect();
                problem.runs.push(Run { system, prepared, rows, terms });
            }
            problem.add_points(first);
        }
        if problem.points.is_empty() {
            return Err(Error::bad_input("there is no healthy measurement to fit"));
        }
        Ok(problem)
    }

    fn term(&mut self, (key, prior): (String, f64), name: &str) -> usize {
        let parameter = &self.catalog.parameter[name];
        self.terms.iter().position(|term| term.key == key).unwrap_or_else(|| {
            self.terms.push(Term {
                key,
                prior: prior.ln(),
                spread: parameter.spread,
                bounds: parameter.bounds.map(f64::ln),
            });
            self.terms.len() - 1
        })
    }

    /// Adds the peaks of one system's runs, and every other size of their curves.
    fn add_points(&mut self, first_run: usize) {
        let (mut peaks, mut curves) = (Vec::new(), Vec::new());
        for (index, run) in self
            .runs
            .iter()
            .enumerate()
            .skip(first_run)
            .filter(|(_, run)| !run.prepared.members[0].departs())
        {
            for (back, row) in (0..run.rows.len()).rev().enumerate().step_by(2) {
                if back == 0 && run.rows[row].0 >= LARGE_SIZE {
                    peaks.push((index, row));
                } else if run.prepared.members[0].case.ranks() <= MOST_RANKS_ON_CURVES {
                    curves.push((index, row));
                }
            }
        }
        for (rows, scale) in [(peaks, PEAK_SCALE), (curves, CURVE_SCALE)] {
            let weight = (RUNS_PER_SYSTEM / rows.len() as f64).min(1.0);
            self.points.extend(rows.into_iter().map(|(run, row)| Point {
                run,
                row,
                scale,
                weight,
            }));
        }
    }

    fn profile(&self, logs: &DVector<f64>) -> Profile {
        let moved =
            self.terms.iter().zip(logs).filter(|(term, log)| (*log - term.prior).abs() > 1e-9);
        let values: BTreeMap<String, f64> =
            moved.map(|(term, log)| (term.key.clone(), log.exp())).collect();
        Profile { format: 1, values, ..Profile::default() }
    }

    /// The logarithm of predicted over measured busbw.
    fn miss(&self, run: &Run, row: usize, profile: &Profile) -> Result<f64> {
        let (case, (size, measured)) = (run.prepared.members[0].case, run.rows[row]);
        let time = run.prepared.estimate(size, Model::new(self.catalog, profile))?;
        Ok((case.op.busbw_gbs(case.ranks(), size, time.micros()) / measured).ln())
    }

    fn misses(&self, points: &[&Point], logs: &DVector<f64>) -> Result<Vec<f64>> {
        let profile = self.profile(logs);
        points
            .par_iter()
            .map(|point| self.miss(&self.runs[point.run], point.row, &profile))
            .collect()
    }

    fn loss(&self, points: &[&Point], misses: &[f64], logs: &DVector<f64>) -> f64 {
        let t_loss = |(point, miss): (&&Point, &f64)| {
            point.weight
                * (DEGREES_OF_FREEDOM + 1.0)
                * ((miss / point.scale).powi(2) / DEGREES_OF_FREEDOM).ln_1p()
        };
        let strain = self
            .terms
            .iter()
            .zip(logs)
            .map(|(term, log)| ((log - term.prior) / term.spread).powi(2));
        points.iter().zip(misses).map(t_loss).chain(strain).sum()
    }

    /// How each point's miss changes with each term's logarithm.
    fn slopes(&self, logs: &DVector<f64>) -> Result<DMatrix<f64>> {
        let points: Vec<&Point> = self.points.iter().collect();
        let misses = &self.misses(&points, logs)?;
        let nudged = |term: usize| {
            self.profile(
                &(logs
                    + DVector::from_fn(logs.len(), |row, _| if row == term { NUDGE } else { 0.0 })),
            )
        };
        let profiles: Vec<Profile> = (0..logs.len()).map(nudged).collect();
        let row = |(point, miss): (&&Point, &f64)| {
            let (run, mut row) = (&self.runs[point.run], vec![0.0; logs.len()]);
            for &term in &run.terms {
                row[term] = (self.miss(run, point.row, &profiles[term])? - miss) / NUDGE;
            }
            Ok(row)
        };
        let rows: Vec<Vec<f64>> = points.par_iter().zip(misses).map(row).collect::<Result<_>>()?;
        Ok(DMatrix::from_fn(points.len(), logs.len(), |point, term| rows[point][term]))
    }

    /// Reweighted Gauss-Newton, with each step halved until it helps. To leave a system out, give
    /// it with the slopes of all points: they cost most of a fit, and hold no measurement.
    fn solve(
        &self,
        mut logs: DVector<f64>,
        without: Option<(usize, &DMatrix<f64>)>,
    ) -> Result<DVector<f64>> {
        let is_kept = |&index: &usize| {
            without.is_none_or(|(system, _)| self.runs[self.points[index].run].system != system)
        };
        let kept: Vec<usize> = (0..self.points.len()).filter(is_kept).collect();
        let points: Vec<&Point> = kept.iter().map(|&index| &self.points[index]).collect();
        let mut misses = self.misses(&points, &logs)?;
        let stiffness =
            DVector::from_iterator(logs.len(), self.terms.iter().map(|term| term.spread.powi(-2)));
        let priors = DVector::from_iterator(logs.len(), self.terms.iter().map(|term| term.prior));
        for _ in 0..ROUNDS {
            let slopes = match without {
                Some((_, slopes)) => slopes.select_rows(&kept),
                None => self.slopes(&logs)?,
            };
            let weight = |(point, miss): (&&Point, &f64)| {
                point.weight * (DEGREES_OF_FREEDOM + 1.0)
                    / (DEGREES_OF_FREEDOM * point.scale.powi(2) + miss * miss)
            };
            let weights: Vec<f64> = points.iter().zip(&misses).map(weight).collect();
            let weighted = DMatrix::from_fn(logs.len(), points.len(), |term, point| {
                slopes[(point, term)] * weights[point]
            });
            let curvature = &weighted * &slopes + DMatrix::from_diagonal(&stiffness);
            let gradient = weighted * DVector::from_column_slice(&misses)
                + stiffness.component_mul(&(&logs - &priors));
            let step = curvature
                .cholesky()
                .expect("the priors make it positive definite")
                .solve(&gradient);
            let before = self.loss(&points, &misses, &logs);
            let mut gain = 0.0;
            for length in [1.0, 0.5, 0.25, 0.1] {
                let bounded = |term: usize, _| {
                    (logs[term] - length * step[term])
                        .clamp(self.terms[term].bounds[0], self.terms[term].bounds[1])
                };
                let trial = DVector::from_fn(logs.len(), bounded);
                let trial_misses = self.misses(&points, &trial)?;
                gain = before - self.loss(&points, &trial_misses, &trial);
                if gain > 0.0 {
                    (logs, misses) = (trial, trial_misses);
                    break;
                }
            }
            if gain < 0.05 {
                break;
            }
        }
        Ok(logs)
    }
}
