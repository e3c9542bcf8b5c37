//! One case's part of a finished run, as a prediction held against its ceiling.

use super::prepared::Member;
use super::{Explanation, FlowTime, Model, Prediction, Prepared, Split, caveats, idle_keys};
use crate::ceiling::Ceiling;
use crate::engine::packet::Findings;
use crate::error::{Error, Result};
use crate::library::Plan;
use crate::schedule::{End, Lane, Stage};
use crate::units::{Bytes, Picos};

const CLAMPED: &str = "the shortcut's estimate was above the ceiling, so the result is clamped to \
                       the ceiling; a real run will be slower";

/// One case's part of a run.
pub struct Share<'a> {
    pub plan: &'a Plan,
    pub lanes: Vec<(&'a Lane, Picos)>,
    pub size: Bytes,
    pub approximations: Vec<(&'static str, String)>,
}

impl Prepared<'_> {
    pub(super) fn conclude(
        &self,
        member: &Member,
        share: &Share,
        time: Picos,
        explanation: Explanation,
        findings: Option<&Findings>,
        model: Model,
    ) -> Result<Prediction> {
        let (case, size) = (member.case, share.size);
        let find_ceiling = || Ceiling::of(case, &member.nodes, &self.cluster, size);
        let ceiling = if Ceiling::depends_on_size(case) {
            &find_ceiling()
        } else {
            member.ceiling.get_or_init(find_ceiling)
        };
        let ceiling = ceiling.as_ref();
        let ceiling_gbs = ceiling.map_or(0.0, |ceiling| ceiling.busbw_gbs);
        // A sample may miss the narrowest cut, which binds the whole all the same.
        let least_us = if share.approximations.is_empty() || ceiling_gbs == 0.0 {
            0.0
        } else {
            case.busbw_gbs(size, 1.0) / ceiling_gbs
        };
        let least = Picos((least_us * 1e6).ceil() as u64);
        let is_clamped = time < least;
        let time = time.max(least);
        // A run that gave up moved less than its size, and has no bandwidth to report.
        let moved = if findings.is_some_and(|findings| findings.gave_up) { Bytes(0) } else { size };
        let busbw_gbs = case.busbw_gbs(moved, time.micros());
        if busbw_gbs > ceiling_gbs * (1.0 + 1e-9) {
            return Err(Error::failed(format!(
                "internal error: {busbw_gbs} GB/s beats the ceiling of {ceiling_gbs}"
            )));
        }
        let bottleneck = explanation.bottleneck();
        let band = model.profile.band(caveats::kind_of(case, size, bottleneck.kind == "latency"));
        let flows: Option<Vec<FlowTime>> =
            case.op.is_raw().then(|| share.lanes.iter().filter_map(flow_time).collect());
        let mut notes = case.notes.clone();
        for note in member.notes() {
            notes.extend((!notes.contains(&note.text)).then(|| note.text.clone()));
        }
        notes.extend(caveats::notes(case, &explanation, flows.as_deref(), model.engine));
        let fabric = &self.cluster.fabric;
        notes.extend(idle_keys::notes(case, &member.nodes, fabric, &explanation, model.engine));
        notes.extend(share.approximations.iter().map(|own| own.1.clone()));
        if is_clamped {
            notes.push(CLAMPED.into());
        }
        notes.extend(findings.iter().flat_map(|findings| findings.notes.clone()));
        Ok(Prediction {
            case: case.index,
            op: case.op.name().into(),
            nodes: case.shape[0],
            gpus_per_node: case.shape[1],
            size_bytes: size.0,
            time_us: time.micros(),
            algbw_gbs: moved.as_f64() / time.micros() / 1e3,
            busbw_gbs,
            low_gbs: busbw_gbs * band[0],
            high_gbs: (busbw_gbs * band[1]).min(ceiling_gbs),
            ceiling_gbs,
            ceiling_reason: ceiling.map_or("a single rank sends nothing".into(), |ceiling| {
                ceiling.in_words(case, size)
            }),
            algorithm: share.plan.algorithm.into(),
            protocol: share.plan.protocol.into(),
            bottleneck,
            evidence: caveats::evidence(member, &explanation, model),
            assumed: case.setup.assumed.clone(),
            key_defaults: caveats::key_defaults(case, &explanation, model.engine),
            notes,
            explain: model.explain.then_some(explanation),
            shortcuts: share.approximations.iter().map(|own| own.0.into()).collect(),
            spread: None,
            calls: case.calls,
            groups: case.split.as_ref().map(|split| split.groups),
            split: share.plan.mesh_share.map(|used| Split {
                mesh_share: used,
                best_mesh_share: used,
                best_busbw_gbs: busbw_gbs,
            }),
            flows,
            counters: findings.map(|findings| findings.counters.clone()),
            ports: findings.and_then(|findings| findings.ports.clone()),
            history: findings.and_then(|findings| findings.history.clone()),
        })
    }
}

fn flow_time(&(lane, finish): &(&Lane, Picos)) -> Option<FlowTime> {
    let Stage::Single(send) = lane.stages.first()? else { return None };
    let (End::Gpu(from), End::Gpu(to)) = (send.from, send.to) else { return None };
    Some(FlowTime {
        from: from.index(),
        to: to.index(),
        size_bytes: send.bytes.0,
        start_us: lane.start.micros(),
        finish_us: finish.micros(),
    })
}
