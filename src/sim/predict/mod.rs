//! What a case will measure: its time, its range, its ceiling and its bottleneck.

mod best_split;
mod caveats;
mod conclusion;
mod congestion;
mod explain;
mod flaps;
#[cfg(test)]
mod graph_tests;
mod idle_keys;
mod jobs;
mod limits;
mod lone;
#[cfg(test)]
mod packet_tests;
mod packets;
mod range;
mod result;
mod seeds;
mod simulation;
mod sweep;
#[cfg(test)]
mod tests;
mod trains;
mod transport_limit;
mod what_if;

use rayon::prelude::*;

pub use caveats::{INCAST, UNEVEN_RAILS, domain_key};
pub use explain::{Bottleneck, BottleneckKind, Explanation, LinkLoad};
pub use idle_keys::NO_EFFECT;
pub use lone::LoneCase;
pub use range::{band_of, kind_of, kinds_of, unfamiliarity};
pub use result::{Evidence, FlapCost, FlowTime, Prediction, Sharing, Split, Spread};
pub use simulation::{Simulation, classes};
pub use sweep::SizeSweep;
pub use what_if::{Trial, WhatIf, is_tried_by_sample, note_on_trials};

use crate::base::error::{Error, Result};
use crate::base::names::names;
use crate::base::progress::{self, Progress};
use crate::base::units::{Bytes, Picos};
use crate::model::catalog::Catalog;
use crate::model::profile::Profile;
use crate::model::scenario::Case;
use crate::sim::library::MAX_RANKS_IN_PAIRS;
use seeds::{Seeds, median_seed, over_seeds};

/// Runs on more ranks than this go one at a time, to save memory.
const MAX_RANKS_IN_PARALLEL: usize = 1 << 16;
pub const DEFAULT_MAX_HOPS: f64 = 1e11;

/// How a schedule is timed.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// Transfers are fluid flows. Its cost does not grow with the size of the message.
    #[default]
    Flow,
    /// Every slice is followed, and the data is checked. Slow; the flow engine's reference.
    Slice,
    /// Every packet is followed, through queues, flow control and congestion control.
    Packet,
}

names!(Engine { Flow => "flow", Slice => "slice", Packet => "packet" });

/// All that a prediction depends on besides its case.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub catalog: &'a Catalog,
    pub profile: &'a Profile,
    pub engine: Engine,
    pub seed: u64,
    pub seeds: Option<usize>,
    /// Whether the flow engine may sample a congested fabric by packets.
    pub samples_congestion: bool,
    pub explain: bool,
    pub ports: bool,
    pub history: Option<Picos>,
    pub max_hops: f64,
    pub fast_forward: bool,
    pub progress: Option<&'a dyn Progress>,
}

impl<'a> Model<'a> {
    pub fn new(catalog: &'a Catalog, profile: &'a Profile) -> Self {
        let engine = Engine::Flow;
        let max_hops = DEFAULT_MAX_HOPS;
        Self {
            catalog,
            profile,
            engine,
            seed: 0,
            seeds: None,
            samples_congestion: true,
            explain: false,
            ports: false,
            history: None,
            max_hops,
            fast_forward: false,
            progress: None,
        }
    }

    pub fn check_in(self) -> Result<()> {
        progress::check_in(self.progress)
    }

    /// For each case, one prediction for each of its sizes. Cases with one `together` run at once.
    pub fn predict_all(self, cases: &[&Case]) -> Result<Vec<Vec<Prediction>>> {
        if self.engine != Engine::Packet && (self.ports || self.history.is_some()) {
            return Err(Error::bad_input(
                "only the packet engine has ports and histories; add --engine packet",
            ));
        }
        if self.fast_forward && (self.engine != Engine::Packet || self.history.is_some()) {
            return Err(Error::bad_input(
                "--fast-forward needs --engine packet, and leaves no whole --history",
            ));
        }
        let mut concurrent_sets: Vec<Vec<usize>> = Vec::new();
        for (place, case) in cases.iter().enumerate() {
            let joins = case.together.as_ref().and_then(|_| {
                concurrent_sets.iter().position(|set| cases[set[0]].together == case.together)
            });
            match joins {
                Some(set) => concurrent_sets[set].push(place),
                None => concurrent_sets.push(vec![place]),
            }
        }
        let cases_of =
            |set: &[usize]| -> Vec<&Case> { set.iter().map(|&place| cases[place]).collect() };
        // What is past a limit is refused before anything else is started.
        let may_be_refused = |place: &usize| {
            self.engine != Engine::Flow
                || (cases[*place].op.is_exchange()
                    && cases[*place].group_size() > MAX_RANKS_IN_PAIRS)
        };
        for concurrent in concurrent_sets
            .iter()
            .filter(|set| set.iter().any(may_be_refused))
            .map(|set| cases_of(set))
        {
            self.admit(&concurrent).map_err(|error| error.at(&concurrent[0].origin))?;
        }
        let run = |set: &Vec<usize>| {
            self.predict_concurrent(&cases_of(set)).map_err(|error| error.at(&cases[set[0]].origin))
        };
        let mut rows = vec![Vec::new(); cases.len()];
        for (set, predicted) in
            concurrent_sets.iter().zip(in_parallel(cases, &concurrent_sets, run)?)
        {
            for (&place, own) in set.iter().zip(predicted) {
                rows[place] = own;
            }
        }
        Ok(rows)
    }

    fn admit(self, cases: &[&Case]) -> Result<()> {
        let simulation = Simulation::new(cases, self.catalog, self.seed)?;
        size_lists(cases)?.iter().try_for_each(|sizes| simulation.admit(sizes, self))
    }

    fn predict_concurrent(self, cases: &[&Case]) -> Result<Vec<Vec<Prediction>>> {
        let size_lists = size_lists(cases)?;
        let rows = size_lists.len();
        let seeds = Seeds::of(cases, self)?;
        // Of several seeds, only the median one is sampled.
        let samples_congestion = self.samples_congestion && seeds.all.len() == 1;
        let model = Self { samples_congestion, seeds: Some(seeds.all.len()), ..self };
        // The other engines count their own work, in bytes or slices.
        let counted =
            self.progress.filter(|_| self.engine == Engine::Flow && rows * seeds.all.len() > 1);
        let announce =
            |seeds: usize| _ = counted.inspect(|own| own.add_work((seeds * rows) as f64));
        let by_seed = seeds.run(cases, announce, |seed| {
            self.check_in()?;
            let simulation = Simulation::new(cases, self.catalog, seed)?;
            let rows = in_parallel(cases, &size_lists, |sizes| {
                let row = simulation.predict(sizes, model);
                counted.inspect(|progress| progress.advance(1.0));
                row
            })?;
            Ok((rows, simulation.site.router.has_used_seed()))
        })?;
        let of_row = |&row: &usize| {
            let runs = |job: usize| Vec::from_iter(by_seed.iter().map(|rows| &rows[row][job]));
            let middle = median_seed(&runs(0));
            let needs_sample = by_seed[middle][row].iter().any(|own| own.needs_sample);
            let sampled = match needs_sample && self.samples_congestion && !model.samples_congestion
            {
                true => Some(
                    Simulation::new(cases, self.catalog, seeds.all[middle])?
                        .predict(&size_lists[row], self)?,
                ),
                false => None,
            };
            let of_job = |job: usize| match &sampled {
                Some(sampled) => over_seeds(&sampled[job], runs(job), runs(job)[middle].busbw_gbs),
                None => {
                    let middle = runs(job)[median_seed(&runs(job))];
                    over_seeds(middle, runs(job), middle.busbw_gbs)
                }
            };
            let mut predictions = Vec::from_iter((0..cases.len()).map(of_job));
            flaps::add_costs(cases, &size_lists[row], &seeds.all, &mut predictions, model)?;
            predictions.iter_mut().for_each(|own| seeds.note_a_lone_one(own));
            Ok(predictions)
        };
        let by_row = in_parallel(cases, &Vec::from_iter(0..rows), of_row)?;
        // A case of one size beside cases of several is reported beside the last of those.
        let rows_of = |(job, case): (usize, &&Case)| {
            (rows - case.sizes.len()..rows)
                .map(|row| {
                    let mut prediction = by_row[row][job].clone();
                    best_split::find(case, &mut prediction, self).map(|()| prediction)
                })
                .collect()
        };
        cases.iter().enumerate().map(rows_of).collect()
    }
}

/// The time of all `calls` in a training step, at each case's largest size. Cases that run together overlap.
pub fn step_us(cases: &[&Case], rows: &[Vec<Prediction>]) -> Option<f64> {
    let mut longest = std::collections::BTreeMap::<_, f64>::new();
    for (case, rows) in cases.iter().zip(rows) {
        let Some(calls) = case.calls else { continue };
        let time = longest.entry(case.together.as_deref().ok_or(case.index)).or_default();
        *time = time.max(calls * rows[case.largest_row()].time_us);
    }
    (!longest.is_empty()).then(|| longest.values().sum())
}

/// For each run of cases that run together, the size of each.
fn size_lists(cases: &[&Case]) -> Result<Vec<Vec<Bytes>>> {
    let rows = cases.iter().map(|case| case.sizes.len()).max().unwrap_or(0);
    if let Some(odd) = cases.iter().find(|case| ![1, rows].contains(&case.sizes.len())) {
        return Err(Error::bad_input(
            "cases that run together must each have one size, or all as many",
        )
        .at(&odd.origin));
    }
    Ok((0..rows)
        .map(|row| cases.iter().map(|case| case.sizes[row % case.sizes.len()]).collect())
        .collect())
}

/// Maps in order. Of several errors it is always the first that is returned.
fn in_parallel<T: Sync, U: Send>(
    cases: &[&Case],
    items: &[T],
    run: impl Fn(&T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    let is_large = cases.iter().any(|case| case.ranks() > MAX_RANKS_IN_PARALLEL);
    if is_large || items.len() == 1 {
        return items.iter().map(run).collect();
    }
    items.par_iter().with_max_len(1).map(run).collect::<Vec<_>>().into_iter().collect()
}
