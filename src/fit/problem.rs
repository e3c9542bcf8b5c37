//! The measurements to be fitted, the terms that they bear on, and sketches of the one in the other.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::sketch::{Powers, Sketch};
use super::solve::{self, Datum, Prior};
use crate::accuracy::{self, System};
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::predict::{self, Model, Prepared};
use crate::profile::{LARGE_SIZE, Profile};
use crate::units::Bytes;

/// The misses expected of a good model, at a case's largest size and along its curve.
const PEAK_SCALE: f64 = 0.025;
const CURVE_SCALE: f64 = 0.12;
/// A system's peaks, and its curves, each count as at most this many independent runs.
const RUNS_PER_SYSTEM: f64 = 8.0;
/// A sketch is drawn again where it is off by this part of its point's scale.
const SKETCH_ERROR: f64 = 0.1;
const ROUNDS: usize = 8;
/// Curves on more ranks than this are scored but not fitted, because they are slow to simulate.
const MOST_RANKS_ON_CURVES: usize = 96;

struct Term {
    key: String,
    prior: Prior,
}

pub struct Run<'a> {
    pub system: usize,
    pub prepared: Prepared<'a>,
    /// Sizes and their busbw, largest last.
    pub rows: Vec<(Bytes, f64)>,
    terms: Vec<usize>,
}

struct Point {
    run: usize,
    row: usize,
    scale: f64,
    weight: f64,
}

pub struct Problem<'a> {
    catalog: &'a Catalog,
    terms: Vec<Term>,
    pub runs: Vec<Run<'a>>,
    points: Vec<Point>,
    /// By point.
    sketches: Vec<Sketch>,
}

impl<'a> Problem<'a> {
    pub fn new(systems: &'a [System], catalog: &'a Catalog) -> Result<Self> {
        let mut problem = Self {
            catalog,
            terms: Vec::new(),
            runs: Vec::new(),
            points: Vec::new(),
            sketches: Vec::new(),
        };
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
                prior: Prior {
                    log: prior.ln(),
                    spread: parameter.spread,
                    bounds: parameter.bounds.map(f64::ln),
                },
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

    /// The terms that have moved from their priors, given the logarithms of all.
    pub fn profile(&self, logs: &[f64]) -> Profile {
        let moved =
            self.terms.iter().zip(logs).filter(|(term, log)| (*log - term.prior.log).abs() > 1e-6);
        let values: BTreeMap<String, f64> =
            moved.map(|(term, log)| (term.key.clone(), log.exp())).collect();
        Profile { format: 1, values, ..Profile::default() }
    }

    /// Simulates where the sketches lead, and mends them there, until they are true at the best fit.
    pub fn fit(&mut self) -> Result<Vec<f64>> {
        let mut logs: Vec<f64> = self.terms.iter().map(|term| term.prior.log).collect();
        self.sketches = vec![Sketch::default(); self.points.len()];
        for _ in 0..ROUNDS {
            if self.mend_sketches(&logs)? == 0 {
                break;
            }
            logs = self.solve(|_| true);
        }
        Ok(logs)
    }

    /// Returns how many needed it.
    fn mend_sketches(&mut self, logs: &[f64]) -> Result<usize> {
        let (profile, powers) = (self.profile(logs), Powers::new(logs));
        let nudged: Vec<Profile> =
            (0..logs.len()).map(|term| self.profile(&Sketch::nudged(logs, term))).collect();
        let mend = |(point, sketch): (&Point, &mut Sketch)| {
            let run = &self.runs[point.run];
            let time = |profile: &Profile| {
                Ok(run
                    .prepared
                    .estimate(run.rows[point.row].0, Model::new(self.catalog, profile))?
                    .micros())
            };
            let (here, allowed) = (time(&profile)?, SKETCH_ERROR * point.scale);
            if (sketch.time(&powers) / here - 1.0).abs() <= allowed {
                return Ok(0);
            }
            let near: Vec<(usize, f64)> = run
                .terms
                .iter()
                .map(|&term| Ok((term, time(&nudged[term])?)))
                .collect::<Result<_>>()?;
            sketch.add(&powers, here, &near, allowed);
            Ok(1)
        };
        self.points.par_iter().zip(&mut self.sketches).map(mend).sum()
    }

    /// The best fit to some of the runs, by their sketches. It starts from the priors, so it owes nothing to the other runs.
    pub fn solve(&self, keeps: impl Fn(&Run) -> bool) -> Vec<f64> {
        let kept = self
            .points
            .iter()
            .zip(&self.sketches)
            .filter(|(point, _)| keeps(&self.runs[point.run]));
        let data: Vec<Datum> = kept
            .map(|(point, sketch)| {
                let run = &self.runs[point.run];
                let (size, busbw) = run.rows[point.row];
                Datum {
                    sketch,
                    measured_us: run.prepared.members[0].case.busbw_gbs(size, 1.0) / busbw,
                    scale: point.scale,
                    weight: point.weight,
                }
            })
            .collect();
        solve::best(&data, &self.terms.iter().map(|term| term.prior).collect::<Vec<_>>())
    }
}
