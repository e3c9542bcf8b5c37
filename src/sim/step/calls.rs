//! What one rank of a middle stage sends in a step.

use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::job::{Dispatcher, Group, Job, Schedule, Sharding};

/// Of an element in bf16.
const BYTES: f64 = 2.0;
/// Megatron's bucket of gradients, in elements: at least the first, and the second for each rank.
const BUCKET: [f64; 2] = [40e6, 1e6];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exchange {
    Library(Op),
    /// DeepEP's own kernels. Their size is that of one copy of a rank's tokens.
    Dispatch,
    Combine,
}

impl Exchange {
    pub fn name(self) -> &'static str {
        match self {
            Self::Library(op) => op.name(),
            Self::Dispatch => "dispatch",
            Self::Combine => "combine",
        }
    }
}

/// When a call is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// So many times for each layer and micro batch, forward and backward.
    Layer([f64; 2]),
    /// The same, for calls that run beside a weight gradient whatever the job asks for.
    WeightGradient(f64),
    /// Once for each pass through a chunk.
    BetweenStages,
    /// So many times in a step.
    FirstForward(f64),
    LastBackward(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub group: Group,
    pub exchange: Exchange,
    /// The whole buffer, as nccl-tests counts it.
    pub size: Bytes,
    pub moment: Moment,
}

impl Call {
    pub fn count_in_step(&self, job: &Job) -> f64 {
        let passes = job.micro_batches() as f64;
        match self.moment {
            Moment::Layer([forward, backward]) => {
                (forward + backward) * passes * job.layers_per_stage()
            }
            Moment::WeightGradient(count) => count * passes * job.layers_per_stage(),
            Moment::BetweenStages => 2.0 * passes * job.chunks as f64,
            Moment::FirstForward(count) | Moment::LastBackward(count) => count,
        }
    }
}

struct Calls<'a> {
    job: &'a Job,
    all: Vec<Call>,
}

pub fn of(job: &Job) -> Vec<Call> {
    let mut calls = Calls { job, all: Vec::new() };
    let activation = BYTES * job.tokens() * job.model.hidden as f64;
    calls.add_tensor(activation);
    let keys_and_values = BYTES * job.tokens() * job.model.kv_width() / job.layout.tensor as f64;
    let hops = job.layout.context as f64 - 1.0;
    // The backward pass sends their gradients too.
    calls.add(
        Group::Context,
        Op::SendRecv,
        keys_and_values,
        Moment::Layer([hops, hops * (2.0 + job.recompute.rest)]),
    );
    let own_part =
        if job.is_sequence_parallel { activation / job.layout.tensor as f64 } else { activation };
    calls.add(Group::Pipeline, Op::SendRecv, own_part, Moment::BetweenStages);
    calls.add_data();
    calls.add_experts(activation / job.layout.tensor as f64);
    calls.all
}

impl Calls<'_> {
    fn add(&mut self, group: Group, op: Op, bytes: f64, moment: Moment) {
        self.add_exchange(group, Exchange::Library(op), bytes, moment);
    }

    fn add_exchange(&mut self, group: Group, exchange: Exchange, bytes: f64, moment: Moment) {
        if self.job.layout.size(group) > 1 && bytes > 0.0 {
            self.all.push(Call { group, exchange, size: Bytes(bytes.ceil() as u64), moment });
        }
    }

    /// Attention and the dense MLP each have their own. A layer whose MLPs are all routed has only attention's.
    fn add_tensor(&mut self, activation: f64) {
        let job = self.job;
        let is_all_routed = job.model.experts.is_some_and(|own| own.shared_ffn == 0);
        let blocks = if is_all_routed { 2.0 - job.model.moe_share() } else { 2.0 };
        let again = blocks * job.recompute.rest;
        let mut add = |op, moment| self.add(Group::Tensor, op, activation, moment);
        if job.is_sequence_parallel {
            add(Op::AllGather, Moment::Layer([blocks, blocks + again]));
            add(Op::ReduceScatter, Moment::Layer([blocks, again]));
            // The inputs are gathered a second time, for the weight gradient.
            add(Op::AllGather, Moment::WeightGradient(blocks));
            add(Op::ReduceScatter, Moment::WeightGradient(blocks));
        } else {
            add(Op::AllReduce, Moment::Layer([blocks, again]));
            add(Op::AllReduce, Moment::WeightGradient(blocks));
        }
    }

    fn add_data(&mut self) {
        let job = self.job;
        let weights = job.stage_weights();
        let layers = job.layers_per_stage();
        for (group, weights) in job.data_groups().into_iter().zip(weights) {
            if job.sharding.shards_weights() {
                let layer =
                    weights / layers / if job.schedule == Schedule::DualPipe { 2.0 } else { 1.0 };
                // Between a matrix's recompute and its backward pass, the rest of its layer is used twice.
                let dropped =
                    job.reuse_distance.map_or(0.0, |most| (1.0 - most / (2.0 * layer)).max(0.0));
                let again = if job.sharding == Sharding::KeptWeights {
                    0.0
                } else {
                    1.0 + job.recompute.rest * dropped
                };
                self.add(group, Op::AllGather, BYTES * layer, Moment::Layer([1.0, again]));
                self.add(
                    group,
                    Op::ReduceScatter,
                    job.grad_bytes * layer,
                    Moment::Layer([0.0, 1.0]),
                );
                if group == Group::Shards {
                    let shard = job.grad_bytes * layer / job.layout.shards as f64;
                    self.add(Group::Replicas, Op::AllReduce, shard, Moment::Layer([0.0, 1.0]));
                }
                continue;
            }
            // Only a first stage cuts its gradients into buckets.
            let bucket = BUCKET[0].max(BUCKET[1] * job.layout.size(group) as f64);
            let buckets = if job.layout.pipeline > 1 { 1.0 } else { (weights / bucket).ceil() };
            let gradients = job.grad_bytes * weights / buckets;
            if job.sharding == Sharding::Ddp {
                self.add(group, Op::AllReduce, gradients, Moment::LastBackward(buckets));
            } else {
                self.add(group, Op::ReduceScatter, gradients, Moment::LastBackward(buckets));
                self.add(
                    group,
                    Op::AllGather,
                    BYTES * weights / buckets,
                    Moment::FirstForward(buckets),
                );
            }
        }
    }

    /// `tokens` are the bytes of one rank's own. The busiest rank sets the time of an exchange.
    fn add_experts(&mut self, tokens: f64) {
        let job = self.job;
        let Some(experts) = job.model.experts else { return };
        let times = |each: f64| {
            Moment::Layer(
                [1.0, 1.0 + job.recompute.rest].map(|own| own * each * job.model.moe_share()),
            )
        };
        let tokens = tokens * job.imbalance;
        let routed = tokens * experts.topk as f64;
        if job.dispatcher == Dispatcher::AllToAll {
            self.add(Group::Expert, Op::AllToAll, routed, times(2.0));
        } else {
            // In fp8 a token has a scale of four bytes for each 128 elements.
            let sent = if job.is_fp8 { tokens / BYTES * (1.0 + 1.0 / 32.0) } else { tokens };
            self.add_exchange(Group::Expert, Exchange::Dispatch, sent, times(1.0));
            self.add_exchange(Group::Expert, Exchange::Combine, tokens, times(1.0));
        }
        for op in [Op::AllGather, Op::ReduceScatter] {
            self.add(Group::ExpertTensor, op, routed * job.layout.expert_tensor as f64, times(1.0));
        }
    }
}
