//! One case's part of a finished run, as a prediction held against its ceiling.

use super::simulation::TimedRun;
use super::{
    Engine, Explanation, FlowTime, Model, Prediction, Simulation, Split, band_of, caveats,
    idle_keys,
};
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, JobId, Picos};
use crate::model::profile::Band;
use crate::model::scenario::Buffers;
use crate::sim::bind::Bind;
use crate::sim::schedule::{End, Stage, Stream};
use crate::sim::workload::PlacedCase;

const CLAMPED: &str = "the shortcut's estimate was above the ceiling, so the result is clamped to \
                       the ceiling; a real run will be slower";

/// The whole simulation's busbw over a shortcut's, at its ends, where links are down and routing
/// does not even that out. `docs/performance.md` has the trials.
const BAND_OF_UNEVEN_DAMAGE: Band = [0.78, 1.08];
/// The same on a whole fabric that hashes.
const BAND_OF_HASHED_SAMPLE: Band = [0.9, 1.05];

/// Independent errors add as squares, in logarithms.
fn with_error([low, high]: Band, other: Band) -> Band {
    [(-low.ln().hypot(other[0].ln())).exp(), high.ln().hypot(other[1].ln()).exp()]
}

impl Simulation<'_> {
    pub(super) fn conclude(
        &self,
        place: usize,
        size: Bytes,
        run: &TimedRun,
        explanation: Explanation,
        model: Model,
    ) -> Result<Prediction> {
        let PlacedCase { case, nodes, .. } = &self.cases[place];
        let mut calls = run.planned.workload.calls();
        let (call, ..) =
            calls.find(|own| own.1.job == JobId::new(place)).expect("a case has a call");
        let schedule = &run.planned.schedules[call.index()];
        let packets = run.packets.as_ref();
        let time = run.outcome.jobs[place].time.max(Picos(1));
        let ceiling = self.ceiling(place, size);
        let ceiling = ceiling.as_ref();
        let ceiling_gbs = ceiling.map_or(0.0, |ceiling| ceiling.busbw_gbs);
        // A sample may miss the narrowest cut, which limits the whole all the same.
        let least_us =
            if (run.approximations.is_empty() && run.congestion.is_none()) || ceiling_gbs == 0.0 {
                0.0
            } else {
                case.busbw_gbs(size, 1.0) / ceiling_gbs
            };
        let least = Picos((least_us * 1e6).ceil() as u64);
        let is_clamped = time < least;
        let time = time.max(least);
        // A run that gave up moved less than its size, and has no bandwidth to report.
        let has_failed = run.outcome.jobs[place].has_failed;
        let moved = if has_failed { Bytes(0) } else { size };
        let busbw_gbs = case.busbw_gbs(moved, time.micros());
        if busbw_gbs > ceiling_gbs * (1.0 + 1e-9) {
            return Err(Error::failed(format!(
                "internal error: {busbw_gbs} GB/s beats the ceiling of {ceiling_gbs}"
            )));
        }
        let bottleneck = explanation.bottleneck();
        let mut band = band_of(model.profile, case, size);
        if let Some(congestion) = &run.congestion {
            band = with_error(band, congestion.band);
        }
        let router = &self.site.router;
        let feels_damage =
            router.pools_damage && (case.op.is_exchange() || bottleneck.is_of_fabric());
        if !run.approximations.is_empty() && feels_damage && !router.evens_out_damage() {
            band = with_error(band, BAND_OF_UNEVEN_DAMAGE);
        } else if case.op.is_exchange() && !run.approximations.is_empty() && !router.is_pooled() {
            band = with_error(band, BAND_OF_HASHED_SAMPLE);
        }
        let [low, high] = band.map(|end| busbw_gbs * end);
        let high =
            if case.launch.buffers == Buffers::Plain { high.min(ceiling_gbs) } else { ceiling_gbs };
        let streams = schedule.streams.iter().zip(&run.outcome.stream_finishes[call.index()]);
        let flows: Option<Vec<FlowTime>> =
            case.op.is_raw().then(|| streams.filter_map(flow_time).collect());
        let mut notes = case.notes.clone();
        for note in self.notes(place) {
            if !notes.contains(&note.text) {
                notes.push(note.text.clone());
            }
        }
        let is_fluid = model.engine != Engine::Packet && run.congestion.is_none();
        notes.extend(caveats::notes(case, &explanation, flows.as_deref(), is_fluid));
        notes.extend(run.congestion.iter().map(|congestion| congestion.note.clone()));
        let has_queues = packets.is_some() || run.congestion.is_some() || bottleneck.is_of_fabric();
        notes.extend(caveats::on_transport(&self.site, &explanation, has_queues));
        if run.binder.least_duration(call) >= time {
            notes.push(caveats::bound_by_enqueueing(case));
        }
        notes.extend(model.profile.notes.iter().cloned());
        let fabric = &self.site.cluster.fabric;
        let is_sampled = run.congestion.as_ref().is_some_and(|congestion| congestion.is_sampled);
        notes.extend(idle_keys::notes(
            case,
            nodes,
            fabric,
            &explanation,
            packets.is_some() || is_sampled,
        ));
        for (name, how) in &run.approximations {
            notes.push(format!("an inexact shortcut was taken ({name}): {how}"));
        }
        if let Some(pair) = run.outcome.gave_up.and_then(|own| own.pair).filter(|_| has_failed) {
            notes.push(fabric.out_of_retries([pair.from, pair.to]));
        }
        if is_clamped {
            notes.push(CLAMPED.into());
        }
        notes.extend(packets.iter().flat_map(|packets| packets.notes.clone()));
        let shortcuts = run.approximations.iter().map(|own| own.0.name());
        Ok(Prediction {
            case: case.index,
            op: case.op.name().into(),
            nodes: case.shape[0],
            gpus_per_node: case.shape[1],
            size_bytes: size.0,
            time_us: time.micros(),
            algbw_gbs: moved.as_f64() / time.micros() / 1e3,
            busbw_gbs,
            low_gbs: low,
            high_gbs: high,
            ceiling_gbs,
            ceiling_reason: ceiling.map_or("a single rank sends nothing".into(), |ceiling| {
                ceiling.in_words(case, size)
            }),
            algorithm: schedule.algorithm.name().into(),
            protocol: schedule.protocol_name().into(),
            bottleneck,
            evidence: caveats::evidence(case, self.departs(place), &explanation, model),
            assumed: case.setup.assumed.clone(),
            key_defaults: caveats::key_defaults(case, &explanation, model.engine),
            notes,
            explain: model.explain.then_some(explanation),
            shortcuts: shortcuts.chain(is_sampled.then_some("trains")).map(String::from).collect(),
            needs_sample: run.congestion.as_ref().is_some_and(|own| own.awaits_sample),
            flaps: None,
            spread: None,
            method: Some(run.method),
            sharing: None,
            calls: case.calls,
            groups: case.split.as_ref().map(|split| split.groups),
            split: schedule.mesh_share.map(|used| Split {
                mesh_share: used,
                best_mesh_share: used,
                best_busbw_gbs: busbw_gbs,
            }),
            flows,
            counters: packets.map(|packets| packets.counters.clone()),
            ports: packets.and_then(|packets| packets.ports.clone()),
            history: packets.and_then(|packets| packets.history.clone()),
        })
    }
}

fn flow_time((stream, finish): (&Stream, &Picos)) -> Option<FlowTime> {
    let Stage::Single(send) = stream.stages.first()? else { return None };
    let (End::Gpu(from), End::Gpu(to)) = (send.from, send.to) else { return None };
    Some(FlowTime {
        from: from.index(),
        to: to.index(),
        size_bytes: send.bytes.0,
        start_us: stream.start.micros(),
        finish_us: finish.micros(),
    })
}
