//! A quick run by packets, in which several travel as one, on a part of the data.

use super::simulation::network_bytes;
use super::{Model, Simulation};
use crate::base::error::Result;
use crate::base::units::{Bytes, Picos, trimmed};
use crate::model::profile::Band;
use crate::model::scenario::Rule;
use crate::sim::bind::{FabricModel, Holds};
use crate::sim::engine::packet::{self, PacketEngine, PacketSettings};
use crate::sim::run::{self, Outcome, PlannedWorkload};
use crate::sim::workload::Workload;

/// The fewest and the most packets in a train.
const TRAINS: [f64; 2] = [4.0, 16.0];
/// A control that keeps about one round trip in flight needs so many trains in that.
const TRAINS_IN_A_WINDOW: f64 = 10.0;
/// For a control that has no such window.
const DEFAULT_TRAIN: f64 = 10.0;
/// For a large call. With the last, a third of samples are over 15% off, which still beats a guess.
const LONGER_TRAINS: [f64; 2] = [16.0, 32.0];
/// A sample is no more than this part of the work of a packet run, if it can be shortened; and no
/// more than so many hops of trains, which take about a quarter of a second.
const MAX_SAMPLE_SHARE: f64 = 0.11;
const MAX_SAMPLE_HOPS: f64 = 2e6;
/// The same, for a sample that cannot be made shorter.
const MAX_SAMPLE_HOPS_IF_NEEDED: f64 = 6e6;
/// What a slice costs the hosts, in such hops.
const HOPS_PER_SLICE: f64 = 6.0;
const MAX_RANKS: usize = 1024;
/// A shortened sample lasts at least this long, for DCQCN to settle; or this, for any other control.
const LEAST_SPAN: [Picos; 2] = [Picos(3_000_000_000), Picos(400_000_000)];

impl Simulation<'_> {
    pub(super) fn is_small_enough_to_sample(&self) -> bool {
        self.cases.iter().map(|placed| placed.case.ranks()).sum::<usize>() <= MAX_RANKS
    }

    /// Nothing, if even trains would take too long.
    pub(super) fn sample(
        &self,
        by_flows: &Outcome,
        workload: &Workload,
        model: Model,
    ) -> Result<Option<Sample>> {
        let spec = &self.site.router.spec;
        let whole = self.plan_whole(workload.clone());
        let least_span =
            LEAST_SPAN[usize::from(!matches!(spec.transport.rule(), Some(Rule::Dcqcn(_))))];
        let least_part = least_span.as_f64() / by_flows.end.as_f64();
        // Faults strike at times of their own, so a run that has any in mid-run cannot be shortened.
        let can_shorten = self.site.cluster.fabric.epochs.len() == 1;
        let cut_down = |train: f64| {
            let hops = |planned: &PlannedWorkload| self.hops_of_trains(planned, by_flows, train);
            let part =
                (MAX_SAMPLE_HOPS / hops(&whole)).min(train * MAX_SAMPLE_SHARE).max(least_part);
            let mut short = whole.clone();
            let is_shortened = can_shorten && part < 0.75;
            if is_shortened {
                short.schedules.iter_mut().for_each(|schedule| schedule.shorten(part));
            }
            (hops(&short) <= MAX_SAMPLE_HOPS_IF_NEEDED).then_some((train, short, is_shortened))
        };
        let longer = (!self.has_windows() && self.train() > 1.0)
            .then_some(LONGER_TRAINS)
            .into_iter()
            .flatten();
        let Some((train, short, is_shortened)) =
            [self.train()].into_iter().chain(longer).find_map(cut_down)
        else {
            return Ok(None);
        };
        let fluid = match is_shortened {
            true => self.by_best_detours(&short, model)?.1,
            false => by_flows.clone(),
        };
        let router = self.site.router.in_trains(train as u32);
        let binder = self.binder(&short, FabricModel::Packets, model);
        let settings =
            PacketSettings { takes_turns: train as u32 > 1, ..PacketSettings::default() };
        // What only trains cannot do, such as fit in a tiny buffer, leaves the fluid's own estimate.
        let Ok(mut engine) = PacketEngine::new(&binder, &router, settings) else { return Ok(None) };
        let sampled = match run::drive(&short, &binder, &mut engine, model.progress) {
            Ok(sampled) if sampled.gave_up.is_none() => sampled,
            _ => return model.check_in().map(|()| None),
        };
        let slowdown = |(sampled, fluid): (&run::JobTime, &run::JobTime)| {
            sampled.time.max(Picos(1)).as_f64() / fluid.time.max(Picos(1)).as_f64()
        };
        let kept = network_bytes(&short) / network_bytes(&whole);
        let mut how = match train as u64 {
            1 => "one by one".into(),
            train => format!("with packets grouped in trains of {}", Bytes(spec.mtu.0 * train)),
        };
        if is_shortened {
            how += &format!(
                ", on {}% of the data",
                trimmed(100.0 * kept, if kept < 0.01 { 2 } else { 0 })
            );
        }
        let holds = engine
            .report(sampled.end)
            .holds
            .into_iter()
            .zip(sampled.jobs.iter().zip(&by_flows.jobs).zip(&fluid.jobs));
        let holds = holds
            .map(|(own, ((_, whole), short))| {
                own.scaled(whole.time.as_f64() / short.time.max(Picos(1)).as_f64())
            })
            .collect();
        Ok(Some(Sample {
            slowdowns: sampled.jobs.iter().zip(&fluid.jobs).map(slowdown).collect(),
            holds,
            how,
            band: if train > TRAINS[1] { [0.7, 1.3] } else { [0.85, 1.15] },
        }))
    }

    /// Whether the congestion control keeps a window, which a long train would not fit.
    fn has_windows(&self) -> bool {
        !matches!(
            self.site.router.spec.transport.rule(),
            None | Some(Rule::Dcqcn(_) | Rule::Rtt(_))
        )
    }

    /// How many packets travel as one in a sample.
    fn train(&self) -> f64 {
        let router = &self.site.router;
        let spec = &router.spec;
        if router.has_lossy_links() || router.has_noisy_links() {
            // A train would be lost whole, with no later packet to show the gap.
            return 1.0;
        } else if !self.has_windows() {
            // A train that holds a slow link for long makes a queue that single packets would not.
            let slowed =
                router.fabric.epochs.iter().flat_map(|epoch| epoch.damage.values().flatten());
            let slowest = slowed.map(|rate| rate.gbs() / spec.port_rate.gbs()).fold(1.0, f64::min);
            return (DEFAULT_TRAIN * slowest).round().max(TRAINS[0]);
        }
        let packet = spec.port_rate.byte_cost().of(spec.packet().as_f64());
        let in_round_trip = router.longest_round_trip(&[]).as_f64() / packet.0;
        (in_round_trip / TRAINS_IN_A_WINDOW).round().clamp(TRAINS[0], TRAINS[1])
    }

    /// About what a sample costs, with each background job's repeats.
    fn hops_of_trains(&self, planned: &PlannedWorkload, by_flows: &Outcome, train: f64) -> f64 {
        let links = 2.0 * self.site.cluster.fabric.tiers().max(2) as f64;
        let train_bytes = train * self.site.router.spec.mtu.as_f64();
        let calls = planned.workload.operations.iter().zip(planned.sized_schedules());
        let each = calls.map(|(operation, (schedule, ranks))| {
            let trains = packet::network_bytes(schedule, ranks) / train_bytes;
            let slices = schedule.total(ranks, |send| send.slices.into());
            (trains * links + slices * HOPS_PER_SLICE)
                * by_flows.jobs[operation.job.index()].iterations as f64
        });
        each.sum()
    }
}

pub struct Sample {
    /// By job: its time by packets, over its time by flows.
    pub slowdowns: Vec<f64>,
    pub holds: Vec<Holds>,
    pub how: String,
    /// The ends of a whole packet run's busbw, over the sample's.
    pub band: Band,
}
