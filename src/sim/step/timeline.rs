//! A step's time, from its compute, the prices of its calls and how well the two overlap.

use super::calls::Moment;
use super::compute::ComputeTimes;
use super::pipeline::{Pipeline, Task};
use super::{PricedJob, coupled};
use crate::model::scenario::job::{Dimension, Schedule};

/// While both run, compute and a collective take so many times as long.
const SLOWDOWNS: [f64; 2] = [1.15, 1.3];

/// How well a job hides what it tries to.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    share: f64,
    slowdowns: [f64; 2],
}

impl Overlap {
    pub const PERFECT: Self = Self { share: 1.0, slowdowns: [1.0; 2] };
    pub const NONE: Self = Self { share: 0.0, slowdowns: [1.0; 2] };

    pub fn of_share(share: f64) -> Self {
        Self { share, slowdowns: SLOWDOWNS }
    }

    /// What traffic adds to the compute that it runs beside.
    fn added(self, compute: f64, traffic: f64) -> f64 {
        let [of_compute, of_traffic] = self.slowdowns;
        let together = (compute * of_compute).min(self.share * traffic * of_traffic);
        traffic + together * (1.0 - 1.0 / of_compute - 1.0 / of_traffic)
    }
}

/// All that a step's time depends on, beside its job.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub compute: ComputeTimes,
    /// By call.
    pub seconds: &'a [f64],
    pub overlap: Overlap,
}

/// A step as it was simulated.
pub struct Timeline {
    pub seconds: f64,
    /// By stage, each task's start and end.
    pub spans: Vec<Vec<[f64; 2]>>,
}

impl PricedJob {
    /// The time of the calls for which `count` gives a number.
    fn traffic(
        &self,
        conditions: Conditions,
        dimension: Dimension,
        count: impl Fn(Moment) -> f64,
    ) -> f64 {
        let own = self
            .calls
            .iter()
            .zip(conditions.seconds)
            .filter(|own| own.0.group.dimension() == dimension);
        own.map(|(call, seconds)| count(call.moment) * seconds).sum()
    }

    fn overlap_of(&self, conditions: Conditions, dimension: Dimension) -> Overlap {
        if self.job.overlaps.contains(&dimension) { conditions.overlap } else { Overlap::NONE }
    }

    /// One layer with its calls. Each kind can hide only behind the work that does not wait for it.
    fn layer(&self, conditions: Conditions, direction: usize) -> f64 {
        let ComputeTimes { layer, attention, weight_gradient, .. } = conditions.compute;
        let in_layer =
            |moment| if let Moment::Layer(counts) = moment { counts[direction] } else { 0.0 };
        let added = |dimension, beside: f64| {
            self.overlap_of(conditions, dimension)
                .added(beside, self.traffic(conditions, dimension, in_layer))
        };
        let mut matmuls = layer[direction] - attention[direction];
        let mut time = layer[direction] + added(Dimension::Context, attention[direction]);
        if direction == 1 {
            let of_gradient =
                |moment| if let Moment::WeightGradient(count) = moment { count } else { 0.0 };
            time += conditions
                .overlap
                .added(weight_gradient, self.traffic(conditions, Dimension::Tensor, of_gradient));
            matmuls -= weight_gradient;
        }
        time += added(Dimension::Tensor, matmuls);
        // Experts' exchanges hide behind another micro batch, which is going the other way.
        time += added(Dimension::Expert, (layer[0] + layer[1]) / 2.0);
        // FSDP fetches a layer ahead. It shares the NICs with the experts, so it hides behind compute alone.
        time += added(Dimension::Data, layer[direction]);
        // The host runs ahead where it can.
        coupled(time, conditions.compute.host[direction])
    }

    pub fn run(&self, pipeline: &Pipeline, conditions: Conditions) -> Timeline {
        let job = &self.job;
        let compute = conditions.compute;
        let layer = [0, 1].map(|direction| self.layer(conditions, direction));
        let layers = job.model.layers as f64 / pipeline.parts as f64;
        // Layers that do not divide evenly are moved off the last part, to make room for the logits.
        let is_balanced = !job.model.layers.is_multiple_of(pipeline.parts);
        let pass = |part: usize, direction: usize| {
            let logits = if is_balanced {
                1.0 / pipeline.parts as f64
            } else {
                f64::from(part + 1 == pipeline.parts)
            };
            layers * layer[direction] + logits * compute.logits[direction]
        };
        let send = self.traffic(conditions, Dimension::Pipeline, |_| 1.0);
        let sends = if job.schedule == Schedule::OneForwardOneBackward {
            Overlap::NONE
        } else {
            self.overlap_of(conditions, Dimension::Pipeline)
        };
        let blocked = sends.added(layers * layer[0], send);
        let weights = layers * compute.weight_gradient;
        let times = Vec::from_iter(
            (0..pipeline.parts).map(|part| [0, 1].map(|direction| pass(part, direction) + blocked)),
        );
        let duration = |task: &Task| {
            let passes = [task.forward, task.backward].into_iter().enumerate();
            match passes
                .filter_map(|(direction, own)| Some(times[own?.part][direction]))
                .reduce(|a, b| a + b)
            {
                Some(time) if task.defers_weights => time - weights,
                time => time.unwrap_or(weights),
            }
        };
        let stages = pipeline.tasks.len();
        let embedding = job.model.embedding_weights()
            / job.layout.tensor as f64
            / job.stage_weights().iter().sum::<f64>();
        let data = self.overlap_of(conditions, Dimension::Data);
        let gathering = self.traffic(conditions, Dimension::Data, |moment| {
            if let Moment::FirstForward(count) = moment { count } else { 0.0 }
        });
        let reducing = self.traffic(conditions, Dimension::Data, |moment| {
            if let Moment::LastBackward(count) = moment { count } else { 0.0 }
        });
        // It hides behind one pass through the stage, or behind one through each chunk for each stage. The
        // nearest layer's own part cannot. The two end stages have an embedding's weights as well.
        let exposed = |stage: usize, traffic: f64, direction: usize| {
            let traffic = traffic
                * if stages > 1 && (stage == 0 || stage + 1 == stages) {
                    1.0 + embedding
                } else {
                    1.0
                };
            let passes = 1 + (job.chunks - 1) * stages.min(pipeline.micro_batches);
            let nearest = traffic / job.layers_per_stage().max(1.0);
            nearest + data.added(passes as f64 * pass(stage, direction), traffic - nearest)
        };
        let spans = pipeline.run(|stage| exposed(stage, gathering, 0), duration, send - blocked);
        let ends = spans
            .iter()
            .enumerate()
            .map(|(stage, own)| own[own.len() - 1][1] + exposed(stage, reducing, 1));
        Timeline { seconds: ends.fold(0.0, f64::max) + compute.optimizer, spans }
    }
}
