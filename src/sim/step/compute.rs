//! How long a GPU computes, from FLOPs, memory traffic and the host's launches.

use super::parameters::{Parameter, Parameters};
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::catalog::Catalog;
use crate::model::scenario::job::{Job, Sharding};

/// What Adam reads and writes for each weight: the gradient, two moments, and two copies of the weight.
const OPTIMIZER_BYTES: f64 = 34.0;
/// The least that it keeps for each: an fp32 copy, and two moments in bf16.
const LEAST_OPTIMIZER_STATE: f64 = 8.0;
/// Without a fused kernel, each attention score goes through memory for the scaling, the mask, the softmax and the dropout.
const SCORE_BYTES: f64 = 16.0;
/// The same for each logit, in the loss.
const LOGIT_BYTES: f64 = 12.0;

/// The best that a GPU has given, in FLOPs and bytes a second.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub bf16: f64,
    /// In the job's precision.
    pub matmul: f64,
    memory: f64,
}

impl Gpu {
    /// It refuses a job that cannot fit, however little it keeps for its backward passes.
    pub fn of(job: &Job, catalog: &Catalog) -> Result<Self> {
        let node = &job.site.pattern.setup.node;
        let name = &node.gpu_name;
        let lacks = |what: &str| {
            Error::bad_input(format!(
                "no rate of {what} is known for the {name}; add it under [compute.{name}] in a file for --models"
            ))
        };
        let compute = catalog.compute.get(name).ok_or_else(|| lacks("compute"))?;
        let matmul = if job.is_fp8 {
            compute.fp8.as_ref().ok_or_else(|| lacks("fp8"))?
        } else {
            &compute.bf16
        };
        let held = if job.sharding.shards_weights() {
            job.optimized_weights()
        } else {
            job.stage_weights().iter().sum()
        };
        let state = held * (2.0 + job.grad_bytes) + job.optimized_weights() * LEAST_OPTIMIZER_STATE;
        let inputs = 2.0 * job.tokens() * job.model.hidden as f64 / job.layout.tensor as f64
            * job.layers_per_stage();
        let [state, inputs, memory] =
            [state, inputs, *compute.memory * (1 << 30) as f64].map(|own| Bytes(own as u64));
        if state.as_f64() + inputs.as_f64() > memory.as_f64() {
            let remedy = if job.sharding == Sharding::Zero3 {
                "tp, pp or the GPUs"
            } else {
                "tp, pp or ep, or use `sharding = \"zero3\"`"
            };
            return Err(Error::bad_input(format!(
                "the model cannot fit in memory: each GPU needs {state} for weights, gradients and optimizer, and at least \
                 {inputs} for activations, but the {name} has {memory}; raise {remedy}"
            )));
        }
        Ok(Self {
            bf16: *compute.bf16 * 1e12,
            matmul: **matmul * 1e12,
            memory: *catalog.memory[&node.gpu.family].rate * 1e9,
        })
    }
}

/// In seconds. Pairs are forward and backward, for one micro batch.
#[derive(Clone, Copy, Debug)]
pub struct ComputeTimes {
    pub layer: [f64; 2],
    /// The part of a layer that is attention's core.
    pub attention: [f64; 2],
    /// The part of a layer's backward pass that is its weight gradients.
    pub weight_gradient: f64,
    /// What the host takes to launch a layer.
    pub host: [f64; 2],
    pub logits: [f64; 2],
    /// Once a step.
    pub optimizer: f64,
}

impl ComputeTimes {
    pub fn of(job: &Job, gpu: Gpu, parameters: &Parameters) -> Self {
        let model = &job.model;
        let tensor = job.layout.tensor as f64;
        let tokens = job.tokens() / tensor;
        let by_kind = |fused: Parameter, eager: Parameter| {
            parameters[if job.is_eager { eager } else { fused }]
        };
        let rate = gpu.matmul
            * parameters[if job.is_fp8 { Parameter::Fp8Share } else { Parameter::MatmulShare }];
        let routed = model.expert_weights()[0] * job.imbalance / parameters[Parameter::ExpertShare];
        let own_experts = model.experts.map_or(0.0, |own| (own.count / job.layout.expert) as f64);
        let products = 4.0 + 2.0 * own_experts * model.moe_share();
        let matmuls = 2.0 * tokens * (model.dense_weights() + routed) / rate
            + products * parameters[Parameter::MatmulMicros] / 1e6;
        let mut attention = tokens * model.attention_flops(job.seq)
            / (gpu.bf16 * parameters[Parameter::AttentionShare]);
        if !job.has_fused_attention {
            // It computes the masked half too.
            attention = 2.0 * attention
                + SCORE_BYTES * tokens * (job.seq * model.heads) as f64 / gpu.memory;
        }
        let copies = if job.is_sequence_parallel { 1.0 } else { tensor };
        let routings = model.experts.map_or(0.0, |own| own.topk as f64 * model.moe_share());
        let width = model.hidden as f64 * (copies + routings / 4.0)
            + model.mlp_widths().iter().sum::<f64>() / 4.0;
        let elementwise =
            by_kind(Parameter::MemoryPasses, Parameter::EagerMemoryPasses) * 2.0 * tokens * width
                / gpu.memory;
        // A fused kernel's backward pass already computes the scores again, which is half a forward one.
        let attention_again = if job.has_fused_attention {
            0.5 + job.recompute.rest
        } else {
            job.recompute.attention
        };
        let attention = [attention, attention * (2.0 + attention_again)];
        let rest = matmuls + elementwise;
        let on_gpu = [rest + attention[0], rest * (2.0 + job.recompute.rest) + attention[1]];
        // Each micro batch reads the weights both ways, and adds to their gradients.
        let weights = job.layer_weights().iter().sum::<f64>() / gpu.memory;
        let on_gpu =
            [on_gpu[0] + 2.0 * weights, on_gpu[1] + (2.0 + 2.0 * job.grad_bytes) * weights];
        let host = (parameters[Parameter::HostMillis]
            + model.moe_share() * parameters[Parameter::MoeHostMillis])
            / 1e3;
        let drift = 1.0
            + by_kind(Parameter::Drift, Parameter::EagerDrift)
                * (job.layout.gpus as f64 / 8.0).log2().max(0.0);
        let drift = drift * job.site.compute_slowdown(job.layout.gpus);
        let logits = 2.0 * tokens * model.embedding_weights()
            / (gpu.bf16 * parameters[Parameter::MatmulShare])
            + LOGIT_BYTES * tokens * model.vocab as f64 / gpu.memory / 3.0;
        Self {
            layer: on_gpu.map(|own| own * drift),
            attention: attention.map(|own| own * drift),
            weight_gradient: matmuls * drift,
            host: [1.0, 1.0 + job.recompute.rest].map(|passes| passes * host / 2.0),
            logits: [logits * drift, 2.0 * logits * drift],
            optimizer: job.optimized_weights() * OPTIMIZER_BYTES / gpu.memory
                + parameters[Parameter::OverheadMillis] / 1e3,
        }
    }

    pub fn scaled(self, factor: f64) -> Self {
        let [layer, attention, host, logits] = [self.layer, self.attention, self.host, self.logits]
            .map(|pair| pair.map(|own| own * factor));
        Self {
            layer,
            attention,
            host,
            logits,
            weight_gradient: self.weight_gradient * factor,
            optimizer: self.optimizer * factor,
        }
    }
}
