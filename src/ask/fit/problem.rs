//! The measurements to be fitted, the parameters that they bear on, and surrogate models of the one in the other.

use rayon::prelude::*;

use super::solve::{self, Datum, Prior};
use super::surrogate::{Powers, Surrogate};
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
/// A surrogate model is refined where it is off by this part of its point's scale.
const SURROGATE_ERROR: f64 = 0.1;
/// How many parameters are tried at once for whether any of them matters.
const GROUP: usize = 12;
const ROUNDS: usize = 8;

pub struct FittedParameter<'a> {
    pub key: String,
    pub name: &'a str,
    pub spec: &'a Parameter,
    pub prior: Prior,
}

pub struct FitRun<'a> {
    pub system: usize,
    pub lone_case: LoneCase<'a>,
    /// Sizes and their busbw, largest last.
    pub rows: Vec<(Bytes, f64)>,
    pub parameters: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct FitPoint {
    pub run: usize,
    pub row: usize,
    pub scale: f64,
    pub weight: f64,
}

pub struct Problem<'a> {
    pub catalog: &'a Catalog,
    pub progress: Option<&'a dyn Progress>,
    pub parameters: Vec<FittedParameter<'a>>,
    pub runs: Vec<FitRun<'a>>,
    pub points: Vec<FitPoint>,
    /// By point.
    surrogates: Vec<Surrogate>,
}

impl FitRun<'_> {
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
            parameters: Vec::new(),
            runs: Vec::new(),
            points: Vec::new(),
            surrogates: Vec::new(),
        }
    }

    /// A parameter's place; it is added if it is new.
    pub fn parameter(&mut self, key: String, name: &'a str, prior: Prior) -> usize {
        self.parameters.iter().position(|parameter| parameter.key == key).unwrap_or_else(|| {
            self.parameters.push(FittedParameter {
                key,
                name,
                spec: &self.catalog.parameter[name],
                prior,
            });
            self.parameters.len() - 1
        })
    }

    /// `prior` is given a parameter's name, and what the catalog expects of it in this case's class.
    pub fn add_run(
        &mut self,
        system: usize,
        lone_case: LoneCase<'a>,
        mut prior: impl FnMut(&mut Self, &'a str, f64) -> Prior,
    ) {
        let case = lone_case.case;
        let catalog = self.catalog;
        let rows = accuracy::measurements(case)
            .into_iter()
            .map(|(_, size, busbw)| (size, busbw))
            .collect();
        let parameter = |name: &'a String| {
            let (key, expected) = predict::classes(&case.setup).key_and_prior(catalog, name);
            let prior = prior(self, name, expected);
            self.parameter(key, name, prior)
        };
        let parameters = catalog.parameter.keys().map(parameter).collect();
        self.runs.push(FitRun { system, lone_case, rows, parameters });
    }

    pub fn priors(&self) -> Vec<Prior> {
        self.parameters.iter().map(|parameter| parameter.prior).collect()
    }

    /// The parameters, given their logarithms.
    pub fn profile(&self, logs: &[f64]) -> Profile {
        let values = self
            .parameters
            .iter()
            .zip(logs)
            .map(|(parameter, log)| (parameter.key.clone(), log.exp()))
            .collect();
        Profile { format: FORMAT, values, ..Profile::default() }
    }

    /// Simulates where the surrogate models lead, and refines them there, until they are true at the best fit.
    pub fn fit(&mut self) -> Result<Vec<f64>> {
        let mut logs: Vec<f64> =
            self.parameters.iter().map(|parameter| parameter.prior.log).collect();
        if !self.surrogates.is_empty() {
            logs = self.solve(|_| true);
        }
        self.surrogates.resize(self.points.len(), Surrogate::default());
        for _ in 0..ROUNDS {
            if self.refine_surrogates(&logs)? == 0 {
                break;
            }
            logs = self.solve(|_| true);
        }
        Ok(logs)
    }

    /// Returns how many needed it.
    fn refine_surrogates(&mut self, logs: &[f64]) -> Result<usize> {
        let profile = self.profile(logs);
        let powers = Powers::new(logs);
        let mut surrogates = std::mem::take(&mut self.surrogates);
        let mut points: Vec<(&FitPoint, &mut Surrogate)> =
            self.points.iter().zip(&mut surrogates).collect();
        points.sort_by_key(|(point, _)| (point.run, point.row));
        let refine = |points: &mut [(&FitPoint, &mut Surrogate)]| {
            let run = &self.runs[points[0].0.run];
            // The next size of a run mostly depends on the same parameters.
            let mut likely: Vec<usize> = Vec::new();
            let mut refined = 0;
            for (point, surrogate) in points {
                let time = |profile: &Profile| {
                    check_in(self.progress)?;
                    let model = Model::new(self.catalog, profile);
                    Ok(run.lone_case.estimate(run.rows[point.row].0, model)?.micros())
                };
                let here = time(&profile)?;
                let allowed = SURROGATE_ERROR * point.scale;
                if (surrogate.time(&powers) / here - 1.0).abs() <= allowed {
                    continue;
                }
                refined += 1;
                if run.lone_case.has_collisions() {
                    surrogate.add(&powers, here, &[], allowed);
                    continue;
                }
                likely
                    .extend(surrogate.slopes(&powers).into_iter().map(|(parameter, _)| parameter));
                let (alone, together): (Vec<usize>, Vec<usize>) =
                    run.parameters.iter().partition(|parameter| likely.contains(parameter));
                let groups: Vec<&[usize]> = alone.chunks(1).chain(together.chunks(GROUP)).collect();
                let found =
                    groups.into_par_iter().map(|group| self.effects(group, logs, here, &time));
                let near = found.collect::<Result<Vec<_>>>()?.concat();
                likely = near.iter().map(|(parameter, _)| *parameter).collect();
                surrogate.add(&powers, here, &near, allowed);
            }
            Ok(refined)
        };
        let refined = points.par_chunk_by_mut(|a, b| a.0.run == b.0.run).map(refine).sum();
        self.surrogates = surrogates;
        refined
    }

    /// The time with each parameter of a group nudged, for those that change it. Most change
    /// nothing, so a group is tried at once, with every one nudged the slower way.
    fn effects(
        &self,
        group: &[usize],
        logs: &[f64],
        here: f64,
        time: &(impl Fn(&Profile) -> Result<f64> + Sync),
    ) -> Result<Vec<(usize, f64)>> {
        let matters =
            |time: f64| (time / here - 1.0).abs() > Surrogate::LEAST_SHARE * Surrogate::NUDGE;
        if let &[only] = group {
            let near = time(&self.profile(&Surrogate::nudged(logs, only)))?;
            return Ok(Vec::from_iter(matters(near).then_some((only, near))));
        }
        let mut slower = logs.to_vec();
        for &place in group {
            let FittedParameter { spec, name, .. } = &self.parameters[place];
            slower[place] += if spec.is_speed(name) { -Surrogate::NUDGE } else { Surrogate::NUDGE };
        }
        if !matters(time(&self.profile(&slower))?) {
            return Ok(Vec::new());
        }
        let (first, second) = group.split_at(group.len() / 2);
        Ok([self.effects(first, logs, here, time)?, self.effects(second, logs, here, time)?]
            .concat())
    }

    /// By point. Those that `keeps` refuses weigh nothing.
    pub fn data(&self, keeps: impl Fn(&FitPoint) -> bool) -> Vec<Datum<'_>> {
        let datum = |(point, surrogate)| {
            let &FitPoint { run, row, scale, weight } = point;
            Datum {
                surrogate,
                measured_us: self.runs[run].measured_us(row),
                scale,
                weight: if keeps(point) { weight } else { 0.0 },
            }
        };
        self.points.iter().zip(&self.surrogates).map(datum).collect()
    }

    /// The best fit to some of the points, by their surrogate models. It starts from the priors, so it owes nothing to the others.
    pub fn solve(&self, keeps: impl Fn(&FitPoint) -> bool) -> Vec<f64> {
        solve::best(&self.data(keeps), &self.priors())
    }
}
