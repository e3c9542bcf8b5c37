//! The step of a job that a scenario describes.

use std::sync::OnceLock;

use super::estimate::{Estimate, estimate};
use super::{Span, Step, StepCall, add_notes};
use crate::base::error::{Error, Result};
use crate::model::scenario::job::{Dimension, Job, ReadFile};
use crate::model::scenario::{Scenario, Variant};
use crate::sim::predict::Model;
use crate::sim::step::{Conditions, Parameters, PricedJob};

/// A timeline shows every call if its stages pass through no more layers than this in all.
const MAX_LAYERS_SHOWN: usize = 20_000;

#[derive(Clone, Copy)]
pub enum Detail {
    Figures,
    WithTimeline,
}

/// A scenario's `[job]`, under any number of what-ifs.
pub struct DescribedJob<'a> {
    scenario: &'a Scenario,
    pub read_file: ReadFile<'a>,
    /// The job as its file has it, which is the one that was measured.
    written: OnceLock<Option<PricedJob>>,
}

pub fn step(scenario: &Scenario, read_file: ReadFile, model: Model) -> Result<Step> {
    let described = DescribedJob::new(scenario, read_file);
    let job = described.under(None, &[])?.ok_or_else(|| {
        Error::bad_input("there is no job; add a [job] with a `model`, `gpus`, `seq` and `global_batch`, or name a trace")
    })?;
    match scenario.has_overrides() {
        true => described.step(job, Detail::WithTimeline, model, model.seed),
        false => step_of(scenario, &PricedJob::new(job, model)?, None, Detail::WithTimeline, model),
    }
}

impl<'a> DescribedJob<'a> {
    pub fn new(scenario: &'a Scenario, read_file: ReadFile<'a>) -> Self {
        Self { scenario, read_file, written: OnceLock::new() }
    }

    /// Under a variant and the `KEY=VALUE` that were typed after `--vary`; nothing if there is no job.
    pub fn under(&self, variant: Option<&Variant>, varied: &[String]) -> Result<Option<Job>> {
        self.scenario.job_under(variant, varied, self.read_file)
    }

    /// `seed` is the what-if's own.
    pub fn step(&self, job: Job, detail: Detail, model: Model, seed: u64) -> Result<Step> {
        // It is priced outside the lock, since a thread that waits there may hold a part of that work.
        if job.measured_s.is_some() && self.written.get().is_none() {
            let written = self.scenario.job_as_written(self.read_file)?;
            let written = written.map(|job| PricedJob::new(job, model)).transpose()?;
            self.written.get_or_init(|| written);
        }
        let priced = PricedJob::new(job, Model { seed, ..model })?;
        step_of(self.scenario, &priced, self.written.get().and_then(Option::as_ref), detail, model)
    }
}

fn step_of(
    scenario: &Scenario,
    priced: &PricedJob,
    written: Option<&PricedJob>,
    detail: Detail,
    model: Model,
) -> Result<Step> {
    let measured_s = priced.job.measured_s;
    let anchor = measured_s.map(|seconds| (written.unwrap_or(priced), seconds));
    let Estimate { conditions, step_s, range_s: [low_s, high_s], overlap_s } =
        estimate(priced, anchor, &Parameters::of(model.catalog))?;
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
    let ideal = priced.run(&priced.pipelines[0], no_calls, priced.layer_times(no_calls));
    let busy =
        ideal.spans.iter().map(|spans| spans.iter().map(|[start, end]| end - start).sum::<f64>());
    let job = &priced.job;
    let tokens_per_s_per_gpu =
        job.global_batch as f64 * job.seq as f64 / step_s / job.layout.gpus as f64;
    let flops = tokens_per_s_per_gpu * job.model.flops_per_token(job.seq);
    Ok(Step {
        name: scenario.name.clone(),
        gpus: job.layout.gpus,
        parameters: Some(job.model.weights()),
        micro_batches: Some(job.micro_batches()),
        step_s,
        low_s,
        high_s,
        overlap_s: Some(overlap_s),
        measured_s,
        tokens_per_s_per_gpu: Some(tokens_per_s_per_gpu),
        tflops_per_gpu: Some(flops / 1e12),
        utilization: Some(flops / priced.gpu.matmul),
        compute_s: priced.step_s(no_calls),
        bubble_s: (ideal.seconds - conditions.compute.optimizer - busy.fold(0.0, f64::max))
            .max(0.0),
        exposed_s: Dimension::NAMES
            .iter()
            .map(|&(name, dimension)| (name.into(), exposed(dimension)))
            .collect(),
        calls: calls(priced),
        recorded: None,
        notes: notes(priced),
        timeline: match detail {
            Detail::WithTimeline => spans(priced, conditions),
            Detail::Figures => Vec::new(),
        },
    })
}

fn calls(priced: &PricedJob) -> Vec<StepCall> {
    let job = &priced.job;
    let mut calls: Vec<StepCall> = Vec::new();
    for (call, price) in priced.calls.iter().zip(&priced.prices) {
        let kind = (call.group.name(), call.exchange.name(), Some(call.size.0));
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
                time_us: Some(price.seconds * 1e6),
                bottleneck: Some(price.bottleneck.clone()),
                ..StepCall::default()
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
    add_notes(&mut notes, priced.prices.iter());
    notes
}

fn spans(priced: &PricedJob, conditions: Conditions) -> Vec<Span> {
    let pipeline = priced.shown_pipeline();
    let layers = 2 * pipeline.micro_batches * priced.job.model.layers.max(pipeline.parts);
    let (timeline, calls) = if layers <= MAX_LAYERS_SHOWN {
        let whole = priced.whole_step(&pipeline, conditions);
        (whole.timeline, whole.calls)
    } else {
        (priced.run(&pipeline, conditions, priced.layer_times(conditions)), Vec::new())
    };
    let mut all = Vec::new();
    for (stage, (tasks, spans)) in pipeline.tasks.iter().zip(timeline.spans).enumerate() {
        for (task, [start_s, end_s]) in tasks.iter().zip(spans) {
            let names = task.passes().map(|(own, pass)| {
                format!("{} {}", ["forward", "backward"][pass.direction()], own.micro_batch)
            });
            let name =
                names.reduce(|a, b| format!("{a} and {b}")).unwrap_or("weight gradients".into());
            all.push(Span { track: format!("stage {stage}"), name, start_s, end_s });
        }
    }
    all.extend(calls.into_iter().map(|(stage, dimension, [start_s, end_s])| Span {
        track: format!("stage {stage}, {dimension} calls"),
        name: dimension.into(),
        start_s,
        end_s,
    }));
    all
}
