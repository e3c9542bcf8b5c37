//! How long a training step takes, and what the network costs it.

mod accuracy;
mod described;
mod estimate;
mod published;
mod recorded;
mod traced;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use accuracy::{StepAccuracy, StepErrors, accuracy, shipped_accuracy};
pub use described::{DescribedJob, Detail, step};
pub use recorded::{GroupVerdict, Recorded, RecordedGroup};
pub use traced::replay;

use crate::sim::predict::{Bottleneck, NO_EFFECT};
use crate::sim::step::Price;

/// One step of a training job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// The scenario's name.
    pub name: Option<String>,
    /// The job's GPUs.
    pub gpus: usize,
    /// The model's weights. A trace gives neither this nor the other figures that may be absent.
    pub parameters: Option<f64>,
    /// How many each rank runs in a step.
    pub micro_batches: Option<usize>,
    /// Its likeliest time.
    pub step_s: f64,
    /// The low end of its range.
    pub low_s: f64,
    /// The high end of its range.
    pub high_s: f64,
    /// Its time if all that the job tries to overlap is hidden, and if none is.
    pub overlap_s: Option<[f64; 2]>,
    /// The step of the job as its file has it, to which compute was scaled; or the step that a trace records.
    pub measured_s: Option<f64>,
    /// The global batch's tokens over the step's time, for each GPU.
    pub tokens_per_s_per_gpu: Option<f64>,
    /// The model's FLOPs, with causal attention and no recompute, for each GPU.
    pub tflops_per_gpu: Option<f64>,
    /// That, as a share of the best matrix product that the GPU has given in the job's precision.
    pub utilization: Option<f64>,
    /// The step's time if no call took any.
    pub compute_s: f64,
    /// The part of that for which the busiest stage of the pipeline waits for the others.
    pub bubble_s: f64,
    /// By `tp`, `cp`, `pp`, `dp` and `ep`: how much shorter the step would be if those calls took no time.
    /// For a trace, by its own groups: the time for which their calls run with no compute beside them.
    pub exposed_s: BTreeMap<String, f64>,
    /// What one rank of a middle stage sends; for a trace, what one rank of each group sends.
    pub calls: Vec<StepCall>,
    /// What the traces show, if it is a replay.
    pub recorded: Option<Recorded>,
    /// What the model left out or took for granted.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(crate) timeline: Vec<Span>,
}

/// The calls of one kind and size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepCall {
    /// `tp`, `cp`, `pp`, `dp` or `ep`; `dp-shard` and `dp-replicate` under HSDP; `etp` and `edp` for the experts' own.
    pub group: String,
    /// As nccl-tests names it, or DeepEP's `dispatch` or `combine`.
    pub op: String,
    /// The size of the group.
    pub ranks: usize,
    /// The ranks of the group; for a described job, of the one that rank 0 is in.
    pub members: Vec<usize>,
    /// The whole buffer, as nccl-tests counts it; for DeepEP, one copy of a rank's tokens. A trace may lack it.
    pub size_bytes: Option<u64>,
    /// In a step. It is a mean where the stages have unequal layers.
    pub count: f64,
    /// Of one, while every group of its kind makes it. A call with no size cannot be predicted.
    pub time_us: Option<f64>,
    /// What limits it.
    pub bottleneck: Option<Bottleneck>,
    /// The least time that a trace records for one. A longer one has waited for another rank.
    pub recorded_us: Option<f64>,
    /// Its size over that time.
    pub recorded_algbw_gbs: Option<f64>,
    /// The same as busbw.
    pub recorded_busbw_gbs: Option<f64>,
}

/// One bar of a timeline.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// The name of its row.
    pub track: String,
    pub name: String,
    pub start_s: f64,
    pub end_s: f64,
}

/// A key that one call has no use for may matter to another.
fn add_notes<'a>(notes: &mut Vec<String>, prices: impl Iterator<Item = &'a Price> + Clone) {
    let is_of_all = |note: &String| {
        prices.clone().all(|price| !price.uses_network || price.notes.contains(note))
    };
    for note in BTreeSet::from_iter(prices.clone().flat_map(|price| &price.notes)) {
        if !notes.contains(note) && (!note.contains(NO_EFFECT) || is_of_all(note)) {
            notes.push(note.clone());
        }
    }
}
