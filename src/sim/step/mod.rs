//! A training step: its calls are priced by the model of the library, and laid out with its compute.

mod calls;
mod compute;
mod deepep;
mod graph;
mod groups;
mod layer;
mod parameters;
mod pipeline;
mod price;
mod replay;
#[cfg(test)]
mod tests;
mod timeline;
mod whole;

pub use compute::ComputeTimes;
pub use parameters::{Parameter, Parameters};
pub use price::Price;
pub use replay::{Assuming, PricedRecording, RecordedKind};
pub use timeline::{Conditions, Overlap, SLOWDOWNS};

use crate::base::error::Result;
use crate::model::scenario::job::{Job, Schedule};
use crate::sim::predict::Model;
use calls::Call;
use compute::Gpu;
use pipeline::Pipeline;

/// After so many micro batches for each stage, a pipeline is steady, and each further round takes the same time.
const ROUNDS_TO_SETTLE: usize = 2;

/// A timeline shows every micro batch if that makes no more passes than this.
const MAX_PASSES_SHOWN: usize = 200_000;

/// The time of two kinds of work that feed each other through a short queue: the slower one's, and
/// up to a fifth more where they are close.
fn coupled(first: f64, second: f64) -> f64 {
    (first.powi(4) + second.powi(4)).sqrt().sqrt()
}

/// A job, with all worked out that depends on no parameter of its compute.
pub struct PricedJob {
    pub job: Job,
    pub gpu: Gpu,
    pub calls: Vec<Call>,
    /// These two are by call.
    pub prices: Vec<Price>,
    pub seconds: Vec<f64>,
    /// The whole of it; or two shorter ones, from which its time is drawn.
    pub pipelines: Vec<Pipeline>,
}

impl PricedJob {
    pub fn new(job: Job, model: Model) -> Result<Self> {
        let gpu = Gpu::of(&job, model.catalog)?;
        let calls = calls::of(&job);
        let prices = price::all(&job, &calls, model)?;
        let stages = job.layout.pipeline;
        let all = job.micro_batches();
        let round = if job.schedule == Schedule::DualPipe { 2 } else { stages };
        let settled = ROUNDS_TO_SETTLE * stages;
        let has_odd_round = job.schedule != Schedule::OneForwardOneBackward
            && all > round
            && !all.is_multiple_of(round);
        let counts = match (all / round * round).min(settled) {
            fewer if all > settled + round || has_odd_round => vec![fewer, fewer + round],
            _ => vec![all],
        };
        let pipelines = counts
            .into_iter()
            .map(|count| Pipeline::new(job.schedule, stages, job.chunks, count))
            .collect();
        Ok(Self {
            seconds: prices.iter().map(|price| price.seconds).collect(),
            job,
            gpu,
            calls,
            prices,
            pipelines,
        })
    }

    /// What is likeliest, with no measurement.
    pub fn conditions(&self, parameters: &Parameters) -> Conditions<'_> {
        let share = parameters
            [if self.job.is_eager { Parameter::EagerOverlap } else { Parameter::Overlap }];
        Conditions {
            compute: ComputeTimes::of(&self.job, self.gpu, parameters),
            seconds: &self.seconds,
            overlap: Overlap::of_share(share),
        }
    }

    pub fn step_s(&self, conditions: Conditions) -> f64 {
        let layer = self.layer_times(conditions);
        let time = |pipeline: &Pipeline| self.run(pipeline, conditions, layer).seconds;
        let [fewer, more] = &self.pipelines[..] else { return time(&self.pipelines[0]) };
        let first = time(fewer);
        let each = (time(more) - first) / (more.micro_batches - fewer.micro_batches) as f64;
        first + each * (self.job.micro_batches() - fewer.micro_batches) as f64
    }

    /// With all its micro batches if it can; or else the whole rounds of them, or a few.
    pub fn shown_pipeline(&self) -> Pipeline {
        let job = &self.job;
        let stages = job.layout.pipeline;
        let count = match (job.micro_batches(), job.schedule) {
            (all, _) if 2 * all * stages * job.chunks > MAX_PASSES_SHOWN => {
                self.pipelines[0].micro_batches
            }
            (all, Schedule::Interleaved) if all > stages => all / stages * stages,
            (all, Schedule::DualPipe) => all / 2 * 2,
            (all, _) => all,
        };
        Pipeline::new(job.schedule, stages, job.chunks, count)
    }

    /// The factor on compute with which a step takes so long; nothing if its calls alone take longer.
    pub fn scale_for(&self, measured_s: f64, conditions: Conditions) -> Option<f64> {
        let time = |scale: f64| {
            self.step_s(Conditions { compute: conditions.compute.scaled(scale), ..conditions })
        };
        let mut below = (0.0, time(0.0));
        if below.1 >= measured_s {
            return None;
        }
        let mut above = (1.0, time(1.0));
        while above.1 < measured_s {
            above = (2.0 * above.0, time(2.0 * above.0));
        }
        // The time is made of a few straight pieces, so a secant finds it; halving keeps that from creeping.
        for turn in 0..100 {
            let part =
                if turn % 4 == 3 { 0.5 } else { (measured_s - below.1) / (above.1 - below.1) };
            let scale = below.0 + part * (above.0 - below.0);
            match time(scale) {
                seconds if (seconds / measured_s - 1.0).abs() < 1e-7 => return Some(scale),
                seconds if seconds < measured_s => below = (scale, seconds),
                seconds => above = (scale, seconds),
            }
        }
        Some(above.0)
    }
}
