//! What if? A scenario under many settings, each held against the scenario as it is.

mod grid;
mod hardware;
mod search;
mod steps;
mod upgrades;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use grid::SweepGrid;
pub use hardware::Hardware;
pub use search::{Design, Search, search};
pub use steps::{DEFAULT_SLOWDOWN, search_steps};

use crate::ask::step::{Detail, Step};
use crate::base::error::Result;
use crate::base::progress::{Progress, Uncounted};
use crate::sim::predict::{self, Model, Prediction};
use grid::PointSetting;

/// A scenario under each of some settings.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Sweep {
    /// The scenario's name.
    pub name: Option<String>,
    /// The keys that were varied, in order.
    pub keys: Vec<String>,
    /// The scenario as it is.
    pub base: Point,
    /// The last key varies fastest, and the variant slowest.
    pub points: Vec<Point>,
    /// Where the kind of bottleneck changes, along the last key.
    pub shifts: Vec<Shift>,
}

/// One setting, and its results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Point {
    /// The name of its `[[variant]]`.
    pub variant: Option<String>,
    /// The keys that were set.
    pub set: Map<String, Value>,
    /// One for each case and size; none if it has an error.
    pub results: Vec<Prediction>,
    /// For each result: 100 x (its busbw / the base's - 1), where the base has such a row.
    pub change_percent: Vec<Option<f64>>,
    /// Where cases have `calls`: the time that they take in one training step.
    pub step_us: Option<f64>,
    /// The step of the scenario's `[job]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// Why it could not be run.
    pub error: Option<String>,
}

/// A change of bottleneck from one point to the next, at a case's last size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Shift {
    /// The case.
    pub case: usize,
    /// The first point at which `to` is the bottleneck.
    pub point: usize,
    /// The bottleneck before.
    pub from: String,
    /// The bottleneck now.
    pub to: String,
}

impl Point {
    /// Each case's last row, with its change.
    pub(crate) fn last_rows(&self) -> impl Iterator<Item = (&Prediction, Option<f64>)> {
        let is_last = |row: usize| {
            self.results.get(row + 1).is_none_or(|next| next.case != self.results[row].case)
        };
        (0..self.results.len())
            .filter(move |&row| is_last(row))
            .map(|row| (&self.results[row], self.change_percent.get(row).copied().flatten()))
    }
}

impl SweepGrid<'_> {
    fn try_point(
        &self,
        setting: &PointSetting,
        model: Model,
    ) -> Result<(Vec<Prediction>, Option<f64>, Option<Step>)> {
        let cases = self.cases(setting)?;
        let cases: Vec<_> = cases.iter().collect();
        let rows = setting.seeded(model)?.predict_all(&cases)?;
        let step_us = predict::step_us(&cases, &rows);
        let job = self.job.under(setting.variant, &setting.overrides())?;
        let seed = setting.seeded(model)?.seed;
        let step = job.map(|job| self.job.step(job, Detail::Figures, model, seed)).transpose()?;
        Ok((rows.concat(), step_us, step))
    }

    fn point(&self, setting: &PointSetting, model: Model) -> Point {
        let outcome = self.try_point(setting, model);
        let variant = setting.variant.map(|variant| variant.name.clone());
        let error = outcome.as_ref().err().map(|error| error.message().into());
        let (results, step_us, step) = outcome.unwrap_or_default();
        Point {
            variant,
            set: setting.keys(),
            results,
            change_percent: Vec::new(),
            step_us,
            step,
            error,
        }
    }

    /// Maps some points, in parallel and in order.
    fn each<T: Send>(
        points: std::ops::Range<usize>,
        model: Model,
        run: impl Fn(usize, Model) -> T + Sync,
    ) -> Result<Vec<T>> {
        model.progress.inspect(|progress| progress.add_work(points.len() as f64));
        let within = model.progress.map(Uncounted);
        let inner = Model { progress: within.as_ref().map(|own| own as &dyn Progress), ..model };
        let one = |index: usize| {
            let done = run(index, inner);
            model.progress.inspect(|progress| progress.advance(1.0));
            // A point that was cut short would pass for one that cannot run.
            model.check_in().map(|()| done)
        };
        points.into_par_iter().with_max_len(16).panic_fuse().map(one).collect()
    }

    pub fn run(&self, points: std::ops::Range<usize>, model: Model) -> Result<Vec<Point>> {
        Self::each(points, model, |index, model| self.point(&self.setting(index), model))
    }

    pub fn base(&self, model: Model) -> Point {
        let within = model.progress.map(Uncounted);
        let progress = within.as_ref().map(|own| own as &dyn Progress);
        self.point(&PointSetting::default(), Model { progress, ..model })
    }

    /// Holds all its points against the base. If none ran, that is an error of the whole.
    pub fn assemble(&self, base: Point, mut points: Vec<Point>, model: Model) -> Result<Sweep> {
        if points.iter().all(|point| point.error.is_some()) {
            self.try_point(&self.setting(0), model)?;
        }
        for point in &mut points {
            let change = |row: &Prediction| {
                let mut same_case =
                    base.results.iter().filter(|own| own.case == row.case && own.busbw_gbs > 0.0);
                let like = same_case
                    .clone()
                    .find(|own| own.size_bytes == row.size_bytes)
                    .or(same_case.next_back())?;
                Some(100.0 * (row.busbw_gbs / like.busbw_gbs - 1.0))
            };
            point.change_percent = point.results.iter().map(change).collect();
        }
        let mut shifts = Vec::new();
        let along = self.axes.last().map_or(1, |axis| axis.values.len());
        for point in (0..points.len()).filter(|point| point % along > 0) {
            let rows = points[point - 1].last_rows().zip(points[point].last_rows());
            shifts.extend(rows.filter(|(a, b)| a.0.bottleneck.kind != b.0.bottleneck.kind).map(
                |((before, _), (after, _))| Shift {
                    case: after.case,
                    point,
                    from: before.bottleneck.kind.clone(),
                    to: after.bottleneck.kind.clone(),
                },
            ));
        }
        let keys = self.axes.iter().map(|axis| axis.key.clone()).collect();
        Ok(Sweep { name: self.scenario.name.clone(), keys, base, points, shifts })
    }

    pub fn sweep(&self, model: Model) -> Result<Sweep> {
        self.assemble(self.base(model), self.run(0..self.count(), model)?, model)
    }
}
