//! The step of a traced job, replayed on a scenario's network.

use std::collections::BTreeMap;

use super::recorded::{Busy, Recorded};
use super::{Span, Step, StepCall, add_notes};
use crate::base::error::Result;
use crate::model::scenario::Scenario;
use crate::model::scenario::job::JobSite;
use crate::model::trace::{CallKind, RankTrace, Recording, TracedCall, Work};
use crate::sim::predict::Model;
use crate::sim::step::{Assuming, PricedRecording, RecordedKind};

const MAX_SPANS_SHOWN: usize = 200_000;

pub fn replay(
    scenario: &Scenario,
    site: &JobSite,
    recording: &Recording,
    model: Model,
) -> Result<Step> {
    let priced = PricedRecording::new(recording, site, model)?;
    let (rank, step_s) = priced.slowest();
    let [replayed, no_calls] =
        [Assuming::Likeliest, Assuming::NoCalls].map(|own| priced.replay(rank, own));
    let busy = Busy::of(rank, &replayed.spans);
    let mut exposed_s = BTreeMap::new();
    for (group, seconds) in busy.exposed_by_group {
        *exposed_s.entry(recording.groups[group].name.clone()).or_default() +=
            seconds / rank.steps();
    }
    let recorded = Recorded::of(&priced, site, scenario.overrides_hardware());
    let steps = &recorded.steps_s;
    let mut notes = notes(&priced, site);
    let is_timed = recording.ranks.len() > 1 && no_calls.step_s > 0.0;
    notes.extend(is_timed.then(|| {
        format!(
            "the parts of the step are those of {}, for whose rank the others wait longest",
            rank.file
        )
    }));
    add_notes(&mut notes, priced.kinds.values().flat_map(|kind| &kind.price));
    Ok(Step {
        name: scenario.name.clone(),
        gpus: recording.gpus,
        parameters: None,
        micro_batches: None,
        step_s,
        low_s: priced.longest_s(Assuming::Best).min(step_s),
        high_s: priced.longest_s(Assuming::Worst).max(step_s),
        overlap_s: None,
        measured_s: (!steps.is_empty()).then(|| steps.iter().sum::<f64>() / steps.len() as f64),
        tokens_per_s_per_gpu: site.tokens.map(|tokens| tokens / step_s / recording.gpus as f64),
        tflops_per_gpu: None,
        utilization: None,
        compute_s: no_calls.step_s,
        bubble_s: no_calls.bubble_s,
        exposed_s,
        calls: priced.kinds.iter().map(|(&call, kind)| step_call(recording, call, kind)).collect(),
        recorded: Some(recorded),
        notes,
        timeline: spans(recording, rank, &replayed.spans),
    })
}

fn op_name(kind: CallKind) -> &'static str {
    match kind {
        CallKind::Sized(op, _) => op.name(),
        CallKind::Unsized(name) => name,
    }
}

fn step_call(recording: &Recording, call: TracedCall, kind: &RecordedKind) -> StepCall {
    let group = &recording.groups[call.group];
    let ranks = group.members.len();
    let sized = if let CallKind::Sized(op, size) = call.kind { Some((op, size)) } else { None };
    let recorded_us = kind.least_s.map(|seconds| seconds * 1e6);
    let timed = sized.zip(recorded_us.filter(|&micros| micros > 0.0));
    StepCall {
        group: group.name.clone(),
        op: op_name(call.kind).into(),
        ranks,
        members: group.members.clone(),
        size_bytes: sized.map(|(_, size)| size.0),
        count: kind.count,
        time_us: kind.price.as_ref().map(|price| price.seconds * 1e6),
        bottleneck: kind.price.as_ref().map(|price| price.bottleneck.clone()),
        recorded_us,
        recorded_algbw_gbs: timed.map(|((_, size), micros)| size.as_f64() / micros / 1e3),
        recorded_busbw_gbs: timed.map(|((op, size), micros)| op.busbw_gbs(ranks, size, micros)),
    }
}

fn notes(priced: &PricedRecording, site: &JobSite) -> Vec<String> {
    let recording = priced.recording;
    let mut notes = recording.notes.clone();
    let mut events = recording.ranks.iter().flat_map(|rank| &rank.events);
    if !events.any(|event| event.work == Work::Compute && event.seconds.is_some()) {
        notes.push(
            "the trace has no times of compute, so the step is its communication alone".into(),
        );
    }
    if let Some(name) = super::recorded::other_gpu(recording, site) {
        notes.push(format!(
            "the trace is from another GPU, the {name}, and its compute keeps its recorded time"
        ));
    }
    if priced.kinds.keys().any(|call| matches!(call.kind, CallKind::Unsized(_))) {
        notes.push("the sizes of some calls are missing, as those of DeepEP always are; they keep their recorded time on any network".into());
    }
    let is_guessed = |call: &&TracedCall| {
        recording.groups[call.group].is_guessed && priced.kinds[call].price.is_some()
    };
    if let Some(call) = priced.kinds.keys().find(is_guessed) {
        notes.push(format!(
            "the trace does not say where the ranks of some groups are, such as \"{}\", so they are taken to be consecutive; \
             a group that is spread over more nodes would be slower",
            recording.groups[call.group].name
        ));
    }
    notes
}

fn spans(recording: &Recording, rank: &RankTrace, times: &[[f64; 2]]) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for (event, &[start_s, end_s]) in rank.events.iter().zip(times).take(MAX_SPANS_SHOWN) {
        let (track, name) = match event.work {
            Work::Compute => (format!("stream {}", event.stream), "compute"),
            Work::Copy { .. } => (format!("stream {}", event.stream), "copy"),
            Work::Host => (format!("host {}", event.stream), "host"),
            Work::Call(call) => {
                (format!("{} calls", recording.groups[call.group].name), op_name(call.kind))
            }
        };
        spans.push(Span { track, name: name.into(), start_s, end_s });
    }
    spans
}
