//! A step's time. Every layer is alike, so one is simulated, and a stage's pass is so many of it.

use super::PricedJob;
use super::calls::Moment;
use super::compute::ComputeTimes;
use super::layer::{LayerPass, Traffic};
use super::pipeline::{Pipeline, Task};
use crate::model::scenario::job::{Dimension, Schedule};

/// While both run, compute and a collective take so many times as long.
pub const SLOWDOWNS: [f64; 2] = [1.15, 1.3];

/// How well a job hides what it tries to.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    pub(super) share: f64,
    pub(super) slowdowns: [f64; 2],
}

impl Overlap {
    pub const PERFECT: Self = Self { share: 1.0, slowdowns: [1.0; 2] };
    pub const NONE: Self = Self { share: 0.0, slowdowns: [1.0; 2] };

    pub fn of_share(share: f64) -> Self {
        Self { share, slowdowns: SLOWDOWNS }
    }

    /// What traffic adds to a stretch of compute that it runs beside.
    fn added(self, compute: f64, traffic: Traffic) -> f64 {
        let [of_compute, of_traffic] = self.slowdowns;
        let together = (compute * of_compute).min(traffic.share * traffic.seconds * of_traffic);
        traffic.seconds + together * (1.0 - 1.0 / of_compute - 1.0 / of_traffic)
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

/// What is found from the graphs of single layers.
#[derive(Clone, Copy)]
pub struct LayerTimes {
    /// By [`LayerPass`].
    passes: [f64; 3],
    /// Of an end stage and of a middle one: what gathering weights adds to its start, and reducing gradients to its end.
    data: [[f64; 2]; 2],
}

impl PricedJob {
    pub(super) fn overlap_of(&self, conditions: Conditions, dimension: Dimension) -> Overlap {
        let cannot = dimension == Dimension::Pipeline
            && self.job.schedule == Schedule::OneForwardOneBackward;
        if self.job.overlaps.contains(&dimension) && !cannot {
            conditions.overlap
        } else {
            Overlap::NONE
        }
    }

    pub fn layer_times(&self, conditions: Conditions) -> LayerTimes {
        let job = &self.job;
        let passes = LayerPass::ALL.map(|pass| match pass {
            LayerPass::BackwardWithoutWeights if job.schedule != Schedule::DualPipe => 0.0,
            _ => self.layer_s(conditions, pass, None)[1],
        });
        // It hides behind one pass through the stage, or behind one through each chunk for each
        // stage. The nearest layer's own part cannot.
        let stages = job.layout.pipeline;
        let chunk_passes = 1 + (job.chunks - 1) * stages.min(job.micro_batches());
        let layers = job.layers_per_stage().max(1.0);
        let window = chunk_passes as f64 * layers / job.chunks as f64 - 1.0;
        let exposed = |stage: usize, pass: LayerPass| {
            let all = self.data_traffic(conditions, stage, pass.direction());
            let hidden = all.seconds * all.share * (1.0 - 1.0 / layers);
            if hidden == 0.0 || window <= 0.0 {
                return all.seconds;
            }
            let beside = Traffic { seconds: hidden / window, share: 1.0, ..all };
            all.seconds - hidden
                + window * (self.layer_s(conditions, pass, Some(beside))[1] - passes[pass as usize])
        };
        let of_stage =
            |stage| [LayerPass::Forward, LayerPass::Backward].map(|pass| exposed(stage, pass));
        let end = of_stage(0);
        LayerTimes { passes, data: [end, if stages > 2 { of_stage(1) } else { end }] }
    }

    /// The share of the logits that a part of the model computes. Where layers do not divide
    /// evenly, some are moved off the last part to make room, which evens the parts out.
    pub(super) fn logits_of(&self, part: usize, parts: usize) -> f64 {
        match self.job.model.layers.is_multiple_of(parts) {
            true => f64::from(part + 1 == parts),
            false => 1.0 / parts as f64,
        }
    }

    /// A stage's gathering of weights before its first passes, and its reducing of gradients after its last.
    pub(super) fn data_traffic(
        &self,
        conditions: Conditions,
        stage: usize,
        direction: usize,
    ) -> Traffic {
        let job = &self.job;
        let stages = job.layout.pipeline;
        // The two end stages have an embedding's weights as well.
        let embedding = match stages > 1 && (stage == 0 || stage + 1 == stages) {
            true => {
                job.model.embedding_weights()
                    / job.layout.tensor as f64
                    / job.stage_weights().iter().sum::<f64>()
            }
            false => 0.0,
        };
        self.traffic(conditions, Dimension::Data, |moment| match (moment, direction) {
            (Moment::FirstForward(count), 0) | (Moment::LastBackward(count), 1) => {
                count * (1.0 + embedding)
            }
            _ => 0.0,
        })
    }

    pub fn run(&self, pipeline: &Pipeline, conditions: Conditions, layer: LayerTimes) -> Timeline {
        let job = &self.job;
        let compute = conditions.compute;
        let layers = job.model.layers as f64 / pipeline.parts as f64;
        let pass = |part: usize, pass: LayerPass| {
            layers * layer.passes[pass as usize]
                + self.logits_of(part, pipeline.parts) * compute.logits[pass.direction()]
        };
        let send = self.traffic(conditions, Dimension::Pipeline, |_| 1.0);
        let blocked = conditions.overlap.added(layers * layer.passes[0], send);
        let times = Vec::from_iter(
            (0..pipeline.parts).map(|part| LayerPass::ALL.map(|own| pass(part, own) + blocked)),
        );
        let duration = |task: &Task| {
            let passes = task.passes().map(|(own, pass)| times[own.part][pass as usize]);
            passes.reduce(|a, b| a + b).unwrap_or(layers * compute.weight_gradient)
        };
        let exposed = |stage: usize, own: LayerPass| {
            layer.data[usize::from(stage > 0 && stage + 1 < pipeline.tasks.len())][own.direction()]
        };
        let spans = pipeline.run(
            |stage| exposed(stage, LayerPass::Forward),
            duration,
            send.seconds - blocked,
        );
        let ends = spans
            .iter()
            .enumerate()
            .map(|(stage, own)| own[own.len() - 1][1] + exposed(stage, LayerPass::Backward));
        Timeline { seconds: ends.fold(0.0, f64::max) + compute.optimizer, spans }
    }
}
