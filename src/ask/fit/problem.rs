//! The measurements to be fitted, the terms that they bear on, and sketches of the one in the other.

use rayon::prelude::*;

use super::sketch::{Powers, Sketch};
use super::solve::{self, Datum, Prior};
use crate::ask::accuracy;
use crate::base::error::Result;
use crate::base::progress::{Progress, check_in};
use crate::base::units::Bytes;
use crate::model::catalog::{Catalog, Parameter};
use crate::model::profile::{FORMAT, Profile};
use crate::model::scenario::Case;
use crate::sim::predict::{self, LoneCase, Model};

/// The misses expected of a good model, at a case's largest size and along its curve.
pub const PEAK_SCALE: f64 = 0.025;
pub const CURVE_SCALE: f64 = 0.12;
/// A sketch is drawn again where it is off by this part of its point's scale.
const SKETCH_ERROR: f64 = 0.1;
const ROUNDS: usize = 8;

pub struct Term<'a> {
    pub key: String,
    pub name: &'a str,
    pub parameter: &'a Parameter,
    pub prior: Prior,
}

pub struct Run<'a> {
    pub system: usize,
    pub lone_case: LoneCase<'a>,
    /// Sizes and their busbw, largest last.
    pub rows: Vec<(Bytes, f64)>,
    pub terms: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub run: usize,
    pub row: usize,
    pub scale: f64,
    pub weight: f64,
}

pub struct Problem<'a> {
    pub catalog: &'a Catalog,
    pub progress: Option<&'a dyn Progress>,
    pub terms: Vec<Term<'a>>,
    pub runs: Vec<Run<'a>>,
    pub points: Vec<Point>,
    /// By point.
    sketches: Vec<Sketch>,
}

impl Run<'_> {
    pub fn case(&self) -> &Case {
        self.lone_case.case
    }

    pub fn measured_us(&self, row: usize) -> f64 {
        let (size, busbw) = self.rows[row];
        self.case().busbw_gbs(size, 1.0) / busbw
    }
}

impl<'a> Problem<'a> {
    pub fn new(catalog: &'a Catalog, progress: Option<&'a dyn Progress>) -> Self {
        Self {
            catalog,
            progress,
            terms: Vec::new(),
            runs: Vec::new(),
            points: Vec::new(),
            sketches: Vec::new(),
        }
    }

    /// A term's place; it is added if it is new.
    pub fn term(&mut self, key: String, name: &'a str, prior: Prior) -> usize {
        self.terms.iter().position(|term| term.key == key).unwrap_or_else(|| {
            self.terms.push(Term { key, name, parameter: &self.catalog.parameter[name], prior });
            self.terms.len() - 1
        })
    }

    /// `prior` is given a term's name, and what the catalog expects of it in this case's class.
    pub fn add_run(
        &mut self,
        system: usize,
        lone_case: LoneCase<'a>,
        mut prior: impl FnMut(&mut Self, &'a str, f64) -> Prior,
    ) {
        let (case, catalog) = (lone_case.case, self.catalog);
        let rows = accuracy::measurements(case)
            .into_iter()
            .map(|(_, size, busbw)| (size, busbw))
            .collect();
        let term = |name: &'a String| {
            let (key, expected) = predict::classes(&case.setup).term(catalog, name);
            let prior = prior(self, name, expected);
            self.term(key, name, prior)
        };
        let terms = catalog.parameter.keys().map(term).collect();
        self.runs.push(Run { system, lone_case, rows, terms });
    }

    pub fn priors(&self) -> Vec<Prior> {
        self.terms.iter().map(|term| term.prior).collect()
    }

    /// The terms, given their logarithms.
    pub fn profile(&self, logs: &[f64]) -> Profile {
        let values =
            self.terms.iter().zip(logs).map(|(term, log)| (term.key.clone(), log.exp())).collect();
        Profile { format: FORMAT, values, ..Profile::default() }
    }

    /// Simulates where the sketches lead, and mends them there, until they are true at the best fit.
    pub fn fit(&mut self) -> Result<Vec<f64>> {
        let mut logs: Vec<f64> = self.terms.iter().map(|term| term.prior.log).collect();
        if !self.sketches.is_empty() {
            logs = self.solve(|_| true);
        }
        self.sketches.resize(self.points.len(), Sketch::default());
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
                check_in(self.progress)?;
                Ok(run
                    .lone_case
                    .estimate(run.rows[point.row].0, Model::new(self.catalog, profile))?
                    .micros())
            };
            let (here, allowed) = (time(&profile)?, SKETCH_ERROR * point.scale);
            if (sketch.time(&powers) / here - 1.0).abs() <= allowed {
                return Ok(0);
            }
            let near: Vec<(usize, f64)> = run
                .terms
                .par_iter()
                .map(|&term| Ok((term, time(&nudged[term])?)))
                .collect::<Result<_>>()?;
            sketch.add(&powers, here, &near, allowed);
            Ok(1)
        };
        self.points.par_iter().zip(&mut self.sketches).map(mend).sum()
    }

    /// By point. Those that `keeps` refuses weigh nothing.
    pub fn data(&self, keeps: impl Fn(&Point) -> bool) -> Vec<Datum<'_>> {
        let datum = |(point, sketch)| {
            let &Point { run, row, scale, weight } = point;
            Datum {
                sketch,
                measured_us: self.runs[run].measured_us(row),
                scale,
                weight: if keeps(point) { weight } else { 0.0 },
            }
        };
        self.points.iter().zip(&self.sketches).map(datum).collect()
    }

    /// The best fit to some of the points, by their sketches. It starts from the priors, so it owes nothing to the others.
    pub fn solve(&self, keeps: impl Fn(&Point) -> bool) -> Vec<f64> {
        solve::best(&self.data(keeps), &self.priors())
    }
}
