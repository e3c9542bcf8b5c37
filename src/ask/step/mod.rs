//! How long a training step takes, and what the network costs it.

mod accuracy;
mod estimate;
mod published;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use accuracy::{StepAccuracy, StepErrors, accuracy};

use crate::base::error::{Error, Result};
use crate::model::scenario::job::{Dimension, ReadFile};
use crate::model::scenario::{Scenario, Variant};
use crate::sim::predict::{Bottleneck, Model};
use crate::sim::step::{Conditions, PricedJob, Terms};
use estimate::{Estimate, estimate};

/// One step of a training job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// The scenario's name.
    pub name: Option<String>,
    /// The job's GPUs.
    pub gpus: usize,
    /// The model's weights.
    pub parameters: f64,
    /// How many each rank runs in a step.
    pub micro_batches: usize,
    /// Its likeliest time.
    pub step_s: f64,
    /// The low end of its range.
    pub low_s: f64,
    /// The high end of its range.
    pub high_s: f64,
    /// The step of the job as its file has it, to which compute was scaled.
    pub measured_s: Option<f64>,
    /// The global batch's tokens over the step's time, for each GPU.
    pub tokens_per_s_per_gpu: f64,
    /// The model's FLOPs, with causal attention and no recompute, for each GPU.
    pub tflops_per_gpu: f64,
    /// That, as a share of the best matrix product that the GPU has given in the job's precision.
    pub utilization: f64,
    /// The step's time if no call took any.
    pub compute_s: f64,
    /// The part of that for which the busiest stage of the pipeline waits for the others.
    pub bubble_s: f64,
    /// By `tp`, `cp`, `pp`, `dp` and `ep`: how much shorter the step would be if those calls took no time.
    pub exposed_s: BTreeMap<String, f64>,
    /// What one rank of a middle stage sends.
    pub calls: Vec<StepCall>,
    /// What the model left out or took for granted.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(crate) timeline: Vec<Span>,
}

/// The calls of one kind and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepCall {
    /// `tp`, `cp`, `pp`, `dp` or `ep`; `dp-shard` and `dp-replicate` under HSDP; `etp` and `edp` for the experts' own.
    pub group: String,
    /// As nccl-tests names it, or DeepEP's `dispatch` or `combine`.
    pub op: String,
    /// The size of the group.
    pub ranks: usize,
    /// The ranks of the group that rank 0 is in.
    pub members: Vec<usize>,
    /// The whole buffer, as nccl-tests counts it; for DeepEP, one copy of a rank's tokens.
    pub size_bytes: u64,
    /// In a step. It is a mean where the stages have unequal layers.
    pub count: f64,
    /// Of one, while every group of its kind makes it.
    pub time_us: f64,
    /// What limits it.
    pub bottleneck: Bottleneck,
}

/// One task of a stage.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub stage: usize,
    pub name: String,
    pub start_s: f64,
    pub end_s: f64,
}

#[derive(Clone, Copy)]
pub enum Detail {
    Figures,
    WithTimeline,
}

pub fn step(scenario: &Scenario, read_file: ReadFile, model: Model) -> Result<Step> {
    step_under(scenario, None, &[], Detail::WithTimeline, read_file, model)?.ok_or_else(|| {
        Error::bad_input(
            "there is no job; add a [job] with a `model`, `gpus`, `seq` and `global_batch`",
        )
    })
}

/// Under a variant and the `KEY=VALUE` that were typed after `--vary`; nothing if there is no job.
pub fn step_under(
    scenario: &Scenario,
    variant: Option<&Variant>,
    varied: &[String],
    detail: Detail,
    read_file: ReadFile,
    model: Model,
) -> Result<Option<Step>> {
    let Some(job) = scenario.job_under(variant, varied, read_file)? else { return Ok(None) };
    let measured_s = job.measured_s;
    let priced = PricedJob::new(job, model)?;
    let is_what_if = scenario.has_overrides() || variant.is_some() || !varied.is_empty();
    let written = match measured_s.is_some() && is_what_if {
        true => {
            scenario.job_as_written(read_file)?.map(|job| PricedJob::new(job, model)).transpose()?
        }
        false => None,
    };
    let anchor = measured_s.map(|seconds| (written.as_ref().unwrap_or(&priced), seconds));
    let Estimate { conditions, step_s, range_s: [low_s, high_s] } =
        estimate(&priced, anchor, &Terms::of(model.catalog))?;
    let without = |is_free: &dyn Fn(Dimension) -> bool| {
        let own = priced.calls.iter().zip(&priced.seconds);
        Vec::from_iter(
            own.map(|(call, &seconds)| if is_free(call.group.dimension()) { 0.0 } else { seconds }),
        )
    };
    let exposed = |dimension: Dimension| {
        step_s
            - priced.step_s(Conditions { seconds: &without(&|own| own == dimension), ..conditions })
    };
    let no_calls = Conditions { seconds: &without(&|_| true), ..conditions };
    let ideal = priced.run(&priced.pipelines[0], no_calls);
    let busy =
        ideal.spans.iter().map(|spans| spans.iter().map(|[start, end]| end - start).sum::<f64>());
    let job = &priced.job;
    let tokens_per_s_per_gpu =
        job.global_batch as f64 * job.seq as f64 / step_s / job.layout.gpus as f64;
    let flops = tokens_per_s_per_gpu * job.model.flops_per_token(job.seq);
    Ok(Some(Step {
        name: scenario.name.clone(),
        gpus: job.layout.gpus,
        parameters: job.model.weights(),
        micro_batches: job.micro_batches(),
        step_s,
        low_s,
        high_s,
        measured_s,
        tokens_per_s_per_gpu,
        tflops_per_gpu: flops / 1e12,
        utilization: flops / priced.gpu.matmul,
        compute_s: priced.step_s(no_calls),
        bubble_s: (ideal.seconds - conditions.compute.optimizer - busy.fold(0.0, f64::max))
            .max(0.0),
        exposed_s: Dimension::NAMES
            .iter()
            .map(|&(name, dimension)| (name.into(), exposed(dimension)))
            .collect(),
        calls: calls(&priced),
        notes: notes(&priced),
        timeline: match detail {
            Detail::WithTimeline => spans(&priced, conditions),
            Detail::Figures => Vec::new(),
        },
    }))
}

fn calls(priced: &PricedJob) -> Vec<StepCall> {
    let job = &priced.job;
    let mut calls: Vec<StepCall> = Vec::new();
    for (call, price) in priced.calls.iter().zip(&priced.prices) {
        let kind = (call.group.name(), call.exchange.name(), call.size.0);
        match calls
            .iter_mut()
            .find(|own| (own.group.as_str(), own.op.as_str(), own.size_bytes) == kind)
        {
            Some(same) => same.count += call.count_in_step(job),
            None => calls.push(StepCall {
                group: kind.0.into(),
                op: kind.1.into(),
                ranks: job.layout.size(call.group),
                members: job.layout.first(call.group),
                size_bytes: kind.2,
                count: call.count_in_step(job),
                time_us: price.seconds * 1e6,
                bottleneck: price.bottleneck.clone(),
            }),
        }
    }
    calls
}

fn notes(priced: &PricedJob) -> Vec<String> {
    let mut notes = priced.job.notes.clone();
    if priced.job.measured_s.is_none() {
        notes.push(
            "compute is estimated from FLOPs; give job.measured_step to narrow the range".into(),
        );
    }
    for note in priced.prices.iter().flat_map(|price| &price.notes) {
        if !notes.contains(note) {
            notes.push(note.clone());
        }
    }
    notes
}

fn spans(priced: &PricedJob, conditions: Conditions) -> Vec<Span> {
    let pipeline = priced.shown_pipeline();
    let mut all = Vec::new();
    for (stage, (tasks, spans)) in
        pipeline.tasks.iter().zip(priced.run(&pipeline, conditions).spans).enumerate()
    {
        for (task, [start_s, end_s]) in tasks.iter().zip(spans) {
            let passes = [("forward", task.forward), ("backward", task.backward)];
            let names =
                Vec::from_iter(passes.iter().filter_map(|(way, pass)| {
                    pass.map(|own| format!("{way} {}", own.micro_batch))
                }));
            let name =
                if names.is_empty() { "weight gradients".into() } else { names.join(" and ") };
            all.push(Span { stage, name, start_s, end_s });
        }
    }
    all
}
