//! How many seeds a prediction runs, and the range that they give it.

use super::{Engine, Model, Prediction, Spread, in_parallel};
use crate::base::error::{Error, Result};
use crate::base::random::mix;
use crate::model::operation::Op;
use crate::model::scenario::{Case, FaultTarget, Placement};

/// Where the seed matters: the seeds run for up to so many ranks. A larger job runs one.
const DEFAULT_SEEDS: [(usize, usize); 3] = [(256, 15), (4096, 5), (8192, 3)];
/// The same for NCCL's alltoall, where only the hashes differ. It hashes anew in each round, and from
/// 1,024 ranks up it has so many rounds that seeds differ by less than the error of its sample.
const SEEDS_OF_A_HASHED_EXCHANGE: [(usize, usize); 3] = [(256, 15), (512, 5), (1023, 3)];
/// Such an alltoall is slow to simulate, so it stops after so many seeds if they agree by this factor.
const EARLY_STOP: (usize, f64) = (3, 1.02);
const MAX_SEEDS: usize = 10_000;

/// By size, and then by job.
type Rows = Vec<Vec<Prediction>>;

pub struct Seeds {
    pub all: Vec<u64>,
    /// The cluster and the traffic are the same under all of them.
    differ_only_in_routes: bool,
    /// They are the default for an alltoall in which only the hashes differ.
    are_of_hashed_exchange: bool,
}

impl Seeds {
    pub fn of(cases: &[&Case], model: Model) -> Result<Self> {
        let setup = &cases[0].setup;
        let is_hashed = setup.fabric.routing.is_hashed();
        let is_cluster_random = setup.fabric.placement == Placement::Random
            || setup.faults.iter().any(|fault| matches!(fault.target, FaultTarget::Random { .. }));
        let is_traffic_random = cases
            .iter()
            .any(|case| case.op == Op::Permutation || case.setup.library.plain.jitter.0 > 0);
        let has_network = cases.iter().any(|case| case.nodes > 1);
        let varies = is_traffic_random || (has_network && (is_hashed || is_cluster_random));
        let is_default = model.seeds.is_none() && model.engine == Engine::Flow && varies;
        let differ_only_in_routes = !is_cluster_random && !is_traffic_random;
        let are_of_hashed_exchange = is_default
            && differ_only_in_routes
            && matches!(cases, [only] if only.op.is_exchange() && only.split.is_none());
        let ranks: usize = cases.iter().map(|case| case.ranks()).sum();
        let count = match model.seeds {
            Some(count) if (1..=MAX_SEEDS).contains(&count) => count,
            Some(count) => {
                return Err(Error::bad_input(format!(
                    "{count} seeds are outside the limits of 1 to {MAX_SEEDS}"
                )));
            }
            None if !is_default => 1,
            None => {
                let has_rounds = are_of_hashed_exchange && setup.library.kind.is_like_nccl();
                let usual = if has_rounds { SEEDS_OF_A_HASHED_EXCHANGE } else { DEFAULT_SEEDS };
                usual.iter().find(|&&(most, _)| ranks <= most).map_or(1, |&(_, seeds)| seeds)
            }
        };
        let seed = |index: u64| if index == 0 { model.seed } else { mix(mix(model.seed) ^ index) };
        let all = (0..count as u64).map(seed).collect();
        Ok(Self { all, differ_only_in_routes, are_of_hashed_exchange })
    }

    /// The rows under the first so many seeds. `announce` is told how many more are about to run, and
    /// `simulate` also says whether any route depended on its seed.
    pub fn run(
        &self,
        cases: &[&Case],
        announce: impl Fn(usize),
        simulate: impl Fn(u64) -> Result<(Rows, bool)> + Sync + Send,
    ) -> Result<Vec<Rows>> {
        let mut done = Vec::new();
        if self.differ_only_in_routes {
            announce(1);
            match simulate(self.all[0])? {
                (rows, false) => return Ok(vec![rows; self.all.len()]),
                (rows, true) => done.push(rows),
            }
        }
        let run_up_to = |count: usize, done: &mut Vec<Rows>| {
            let seeds = &self.all[done.len()..count.min(self.all.len())];
            announce(seeds.len());
            in_parallel(cases, seeds, |&seed| Ok(simulate(seed)?.0)).map(|more| done.extend(more))
        };
        if self.are_of_hashed_exchange {
            run_up_to(EARLY_STOP.0, &mut done)?;
            if agree(&done) {
                return Ok(done);
            }
        }
        run_up_to(self.all.len(), &mut done)?;
        Ok(done)
    }

    /// A result that varies with the seed says how many were run, even if one was enough.
    pub fn note_a_lone_one(&self, prediction: &mut Prediction) {
        let gbs = prediction.busbw_gbs;
        if self.are_of_hashed_exchange && self.all.len() == 1 && gbs > 0.0 {
            prediction.spread =
                Some(Spread { seeds: 1, min_gbs: gbs, median_gbs: gbs, max_gbs: gbs });
        }
    }
}

/// At every size of a lone job.
fn agree(by_seed: &[Rows]) -> bool {
    (0..by_seed[0].len()).all(|row| {
        let times = by_seed.iter().map(|rows| rows[row][0].time_us);
        times.clone().fold(0.0, f64::max) <= EARLY_STOP.1 * times.fold(f64::INFINITY, f64::min)
    })
}

/// The place of the run whose time is the median; of two, the slower.
pub fn median_seed(runs: &[&Prediction]) -> usize {
    let mut places = Vec::from_iter(0..runs.len());
    places.sort_by(|&a, &b| runs[b].time_us.total_cmp(&runs[a].time_us));
    places[(runs.len() - 1) / 2]
}

/// One seed's result, with its range widened by the variance over all the `runs`. Among those, it
/// had the busbw `own_gbs`.
pub fn over_seeds(middle: &Prediction, mut runs: Vec<&Prediction>, own_gbs: f64) -> Prediction {
    if runs.len() == 1 || middle.busbw_gbs == 0.0 || own_gbs == 0.0 {
        return middle.clone();
    }
    runs.sort_by(|a, b| b.time_us.total_cmp(&a.time_us));
    let gbs = |place: usize| match runs[place].busbw_gbs {
        gbs if own_gbs == middle.busbw_gbs => gbs,
        gbs => (gbs / own_gbs * middle.busbw_gbs).min(runs[place].ceiling_gbs),
    };
    let tail = runs.len() / 20;
    // That variance and the model's own error are independent, so in logarithms they add as squares.
    let widened = |model_gbs: f64, seed_gbs: f64| {
        (model_gbs / middle.busbw_gbs).ln().hypot((seed_gbs / middle.busbw_gbs).ln()).exp()
    };
    let spread = Spread {
        seeds: runs.len(),
        min_gbs: gbs(0),
        median_gbs: middle.busbw_gbs,
        max_gbs: gbs(runs.len() - 1),
    };
    Prediction {
        low_gbs: middle.busbw_gbs / widened(middle.low_gbs, gbs(tail)),
        high_gbs: (middle.busbw_gbs * widened(middle.high_gbs, gbs(runs.len() - 1 - tail)))
            .min(middle.ceiling_gbs),
        spread: Some(spread),
        ..middle.clone()
    }
}
