//! What a prediction says.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bottleneck, Engine, Explanation};
use crate::model::algorithm::Algorithm;
use crate::model::operation::Op;
use crate::sim::engine::packet::{Counters, History, PortCounters};

/// Whether the model has been checked against measurements like a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Evidence {
    /// Like hardware has been measured on this operation, on at least this many nodes.
    Validated,
    /// The profile was fitted to this site's own runs of this operation, on at least this many nodes.
    Calibrated,
    /// It rests on the mechanisms alone.
    Extrapolated,
}

/// What nccl-tests will print for one case at one size. Rates are in 10^9 bytes a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Prediction {
    /// The case's place in its scenario, from 0.
    pub case: usize,
    /// The operation, as nccl-tests names it.
    pub op: String,
    /// The nodes that take part.
    pub nodes: usize,
    /// The GPUs that take part on each node.
    pub gpus_per_node: usize,
    /// The size of the call.
    pub size_bytes: u64,
    /// The time of one call; always above 0.
    pub time_us: f64,
    /// Size over time.
    pub algbw_gbs: f64,
    /// algbw times the operation's factor; 0 for size 0 or a single rank.
    pub busbw_gbs: f64,
    /// 5% of healthy clusters of this description are expected to measure less.
    pub low_gbs: f64,
    /// 5% are expected to measure more. Never above the ceiling.
    pub high_gbs: f64,
    /// The busbw that no software could beat.
    pub ceiling_gbs: f64,
    /// The arithmetic of the ceiling, in words.
    pub ceiling_reason: String,
    /// The algorithm that the library takes.
    pub algorithm: String,
    /// The protocol that the library takes.
    pub protocol: String,
    /// What limits it.
    pub bottleneck: Bottleneck,
    /// Whether the model has been checked against measurements like it.
    pub evidence: Evidence,
    /// The scenario keys that took their default.
    pub assumed: Vec<String>,
    /// The few of those that could change this result much.
    #[serde(default)]
    pub key_defaults: Vec<String>,
    /// What the model left out or did otherwise.
    pub notes: Vec<String>,
    /// The inexact shortcuts that were taken: `sampled`, `pruned`, `pooled` or `trains`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shortcuts: Vec<String>,
    /// The engine that timed it. The flow engine hands a small call to the slice engine where the
    /// time depends on which slices meet. Older sweep shards do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<Engine>,
    /// For a case that runs `together` with others: what that costs it.
    #[serde(flatten)]
    pub sharing: Option<Sharing>,
    /// The load on each kind of link, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<Explanation>,
    /// Where the seed matters: the busbw over seeds. The result is that of the median seed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
    /// Where faults have a `per_day`: what they cost over time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaps: Option<FlapCost>,
    /// With `copies` or `NCCL_TESTS_SPLIT`: how many groups make the call at once. The time is the slowest's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<usize>,
    /// How often a training step makes this call, if the case says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<f64>,
    /// For HCCL's concurrent executor: the split that it uses, and the best.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// For raw traffic: when each flow finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flows: Option<Vec<FlowTime>>,
    /// From the packet engine: totals over the fabric, with all that ran at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counters>,
    /// From the packet engine, if asked for: every port that was used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<Vec<PortCounters>>,
    /// From the packet engine, if asked for: queues and rates over time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The flow engine would sample its congestion, if it were let.
    #[serde(skip)]
    pub(crate) needs_sample: bool,
}

impl Prediction {
    /// Its `op`, unless that has been changed to one that railcast does not know.
    pub fn op(&self) -> Option<Op> {
        Op::parse(&self.op).ok()
    }

    /// Its `algorithm`, unless that has been changed to one that railcast does not know.
    pub fn algorithm(&self) -> Option<Algorithm> {
        Algorithm::from_name(&self.algorithm)
    }
}

/// What running beside other cases costs one of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Sharing {
    /// The time of its call with the same cluster to itself.
    pub alone_us: f64,
    /// `time_us` over `alone_us`.
    pub slowdown: f64,
    /// How often it ran: once, unless it is a `background` case, whose `time_us` is their mean.
    pub repeats: usize,
}

/// What faults that come and go cost a job that makes this call again and again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FlapCost {
    /// How many strike in a day.
    pub per_day: f64,
    /// The time that the job loses to each, on average.
    pub lost_us_each: f64,
    /// Those two multiplied, as a share of the day.
    pub throughput_lost_percent: f64,
    /// How many of them end the job. The time to start it again is not counted.
    pub failures_per_day: f64,
}

/// How data is shared between a mesh and the fabric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Split {
    /// The share that goes by the mesh, from 0 to 1.
    pub mesh_share: f64,
    /// The share with which the call would be quickest.
    pub best_mesh_share: f64,
    /// The busbw with that share.
    pub best_busbw_gbs: f64,
}

/// What hashing, placement or a random pattern can do to a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Spread {
    /// How many seeds were run.
    pub seeds: usize,
    /// The slowest.
    pub min_gbs: f64,
    /// The middle one.
    pub median_gbs: f64,
    /// The fastest.
    pub max_gbs: f64,
}

/// One flow of raw traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FlowTime {
    /// The rank that sends.
    pub from: usize,
    /// The rank that receives.
    pub to: usize,
    /// Its payload.
    pub size_bytes: u64,
    /// When it began.
    pub start_us: f64,
    /// When its last byte had arrived.
    pub finish_us: f64,
}
