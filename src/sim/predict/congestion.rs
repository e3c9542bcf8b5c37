//! Where a fluid cannot know what a congested fabric does, the flow engine samples it with trains
//! of packets; or, if even that would take too long, widens its range.

use super::simulation::{TimedRun, network_bytes};
use super::{Model, Simulation};
use crate::base::error::Result;
use crate::base::units::{Bytes, Delay, Picos};
use crate::model::profile::Band;
use crate::model::scenario::{FlowControl, PathChoice, Routing, Rule, Shortcuts};
use crate::sim::bind::{FabricModel, Hold, Holds, Resource, ResourceId};
use crate::sim::engine::packet::{PacketEngine, PacketSettings};
use crate::sim::run::{self, Outcome, PlannedWorkload};
use crate::sim::workload::Workload;

/// A link that is as busy as this has a queue that lasts.
pub const FULL: f64 = 0.8;
/// Under hashing, queues come and go on links that are only so busy.
const BUSY_WHEN_HASHED: f64 = 0.3;
/// No queue lasts on a link that carries less than this in the whole run.
const LEAST_BUSY: Picos = Picos(100_000_000);
/// The fewest and the most packets in a train. With 32, a third of samples are over 15% off.
const TRAINS: [f64; 2] = [4.0, 16.0];
/// A control that keeps about one round trip in flight needs so many trains in that.
const TRAINS_IN_A_WINDOW: f64 = 10.0;
/// For a control that has no such window.
const USUAL_TRAIN: f64 = 10.0;
/// A sample is no more than this part of the work of a packet run, if it can be shortened; and no
/// more than so many hops of trains, which take about a quarter of a second.
const MOST_OF_WHOLE: f64 = 0.11;
const MOST_HOPS: f64 = 2e6;
/// What a slice costs the hosts, in such hops.
const HOPS_PER_SLICE: f64 = 6.0;
const MAX_RANKS: usize = 1024;
/// A shortened sample lasts at least this long, for DCQCN to settle; or this, for any other control.
const LEAST_SPAN: [Picos; 2] = [Picos(3_000_000_000), Picos(400_000_000)];

/// Why the flow engine's own time may be well off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Dcqcn,
    Tenants,
    /// Senders learn from feedback which paths are weak.
    Steering,
    /// They take every path in turn, and skip one for a time when it is congested.
    Rotation,
    Losses,
    BackPressure,
    /// Any other congestion control.
    Control,
}

impl Doubt {
    /// Of the others, the usual loss is nearly as good a guess as a sample.
    pub fn is_worth_a_sample(self) -> bool {
        !matches!(self, Self::Steering | Self::Control)
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Dcqcn => "queues last, so DCQCN cuts rates and is slow to raise them",
            Self::Tenants => "jobs share a full link",
            Self::Steering | Self::Rotation => {
                "senders must find their own way among unequal or long paths"
            }
            Self::Losses => "packets are lost and sent again",
            Self::BackPressure => "a full link holds back traffic that does not cross it",
            Self::Control => {
                "queues last, and congestion control usually leaves their links idle for 4% of the time"
            }
        }
    }

    /// With no sample: the packet engine's usual busbw over the fluid's, and the ends of that ratio
    /// over the usual one. They are the median and the 5% tails on `validation/congested.rs`,
    /// but for losses and back-pressure, which are guesses.
    fn unsampled(self) -> (f64, Band) {
        match self {
            Self::Dcqcn => (0.7, [0.46, 1.4]),
            Self::Tenants => (1.0, [0.6, 1.6]),
            Self::Steering | Self::Rotation => (0.96, [0.8, 1.04]),
            Self::Losses => (1.0, [0.4, 2.5]),
            Self::BackPressure => (1.0, [0.55, 1.0]),
            Self::Control => (0.96, [0.88, 1.04]),
        }
    }
}

/// What was done about a doubt.
#[derive(Clone, Debug)]
pub struct Congestion {
    pub doubt: Doubt,
    pub is_sampled: bool,
    /// The ends of the packet engine's busbw, over that of this run.
    pub band: Band,
    /// By job, where more is known of them than a fluid shows.
    pub holds: Vec<Holds>,
    pub note: String,
}

/// How busy the busiest links are, as parts of the run.
struct Crowding {
    between_switches: f64,
    into_nics: f64,
    out_of_nics: f64,
}

impl Crowding {
    fn of(run: &TimedRun) -> Self {
        let fabric = &run.binder.site.cluster.fabric;
        let mut busiest = [0.0_f64; 3];
        let first = run.binder.resources.first_of_fabric();
        for (id, usage) in run.outcome.usage.iter().enumerate().skip(first) {
            let kind = match run.binder.resources.resource(ResourceId::new(id)) {
                _ if usage.busy < LEAST_BUSY.into() => continue,
                Resource::Cable(link) if !fabric.joins_switches(link) => {
                    1 + usize::from(!fabric.descends(link))
                }
                _ => 0,
            };
            busiest[kind] = busiest[kind].max(usage.busy.0 / run.outcome.transferring.as_f64());
        }
        let [between_switches, into_nics, out_of_nics] = busiest;
        Self { between_switches, into_nics, out_of_nics }
    }
}

impl Simulation<'_> {
    fn doubt(&self, run: &TimedRun, shares_full_link: bool) -> Option<Doubt> {
        let router = &self.site.router;
        let spec = &router.spec;
        let transport = &spec.transport;
        let Crowding { between_switches, into_nics, out_of_nics } = Crowding::of(run);
        let is_hashed = !spec.routing.is_per_packet() && spec.routing != Routing::Static;
        let is_narrow = between_switches >= FULL && between_switches > 1.02 * out_of_nics;
        let collides = is_hashed
            && between_switches >= BUSY_WHEN_HASHED
            && between_switches > 0.7 * out_of_nics;
        let is_raw_incast = self.cases.iter().any(|placed| placed.case.op.is_raw())
            && into_nics >= FULL
            && into_nics > 1.5 * out_of_nics;
        let has_queue = is_narrow || collides || is_raw_incast;
        let steers = spec.routing == Routing::Spray
            && !matches!(transport.path_choice, PathChoice::Random | PathChoice::Oblivious);
        let has_errors = router.has_lossy_links();
        let overflows =
            transport.flow_control == FlowControl::None && transport.congestion.is_none();
        if run.outcome.gave_up.is_some() || between_switches.max(into_nics) == 0.0 {
            None
        } else if has_errors || (overflows && has_queue) {
            Some(Doubt::Losses)
        } else if has_queue && matches!(transport.rule(), Some(Rule::Dcqcn(_))) {
            Some(Doubt::Dcqcn)
        } else if shares_full_link {
            Some(Doubt::Tenants)
        } else if steers
            && (router.is_damaged() || spec.sites.is_some())
            && between_switches >= BUSY_WHEN_HASHED
        {
            Some(if transport.path_choice == PathChoice::Rotation {
                Doubt::Rotation
            } else {
                Doubt::Steering
            })
        } else if has_queue && spec.sites.is_none() && !spec.is_regular() && router.has_crossroads()
        {
            Some(Doubt::BackPressure)
        } else if is_narrow && transport.congestion.is_some() {
            Some(Doubt::Control)
        } else {
            None
        }
    }

    /// Corrects the times of a run by flows, if they are in doubt. `workload` is what it ran.
    pub(super) fn allow_for_congestion(
        &self,
        run: &mut TimedRun,
        workload: &Workload,
        shares_full_link: bool,
        model: Model,
    ) -> Result<()> {
        let Some(doubt) = self.doubt(run, shares_full_link) else { return Ok(()) };
        let may_sample = model.samples_congestion
            && doubt.is_worth_a_sample()
            && self.cases.iter().all(|own| own.case.shortcuts != Shortcuts::Sample);
        let sample = if may_sample { self.sample(&run.outcome, workload, model)? } else { None };
        let why = doubt.in_words();
        let (slowdowns, congestion) = match sample {
            Some(Sample { slowdowns, holds, how }) => {
                let note = format!(
                    "{why}, so the time is from a sample by packets ({how}); --engine packet runs them all"
                );
                (slowdowns, Congestion { doubt, is_sampled: true, band: [0.85, 1.15], holds, note })
            }
            None => {
                let (usual, band) = doubt.unsampled();
                let note = format!(
                    "{why}; the flow engine only estimates that here, and widens its range, so use the packet engine (--engine packet)"
                );
                let lost = |job: &run::JobTime| {
                    let time = Delay(job.time.as_f64() / usual);
                    let mut holds = Holds::default();
                    holds.add(Hold::CongestionControl, time, time);
                    holds
                };
                // DCQCN paces its senders throughout. The others leave the fluid's own account of what held them.
                let holds =
                    run.outcome.jobs.iter().filter(|_| doubt == Doubt::Dcqcn).map(lost).collect();
                (
                    vec![1.0 / usual; workload.jobs.len()],
                    Congestion { doubt, is_sampled: false, band, holds, note },
                )
            }
        };
        run.outcome.stretch(&slowdowns, &run.planned.workload);
        run.congestion = Some(congestion);
        Ok(())
    }

    fn sample(
        &self,
        by_flows: &Outcome,
        workload: &Workload,
        model: Model,
    ) -> Result<Option<Sample>> {
        if self.cases.iter().map(|placed| placed.case.ranks()).sum::<usize>() > MAX_RANKS {
            return Ok(None);
        }
        let spec = &self.site.router.spec;
        let train = self.train();
        let whole = self.plan_whole(workload.clone());
        let hops = |planned: &PlannedWorkload| self.hops_of_trains(planned, by_flows, train);
        let least_span =
            LEAST_SPAN[usize::from(!matches!(spec.transport.rule(), Some(Rule::Dcqcn(_))))];
        let least_part = least_span.as_f64() / by_flows.end.as_f64();
        // Faults strike at times of their own, so a run that has any in mid-run cannot be shortened.
        let can_shorten = self.site.cluster.fabric.epochs.len() == 1;
        let part = (MOST_HOPS / hops(&whole)).min(train * MOST_OF_WHOLE).max(least_part);
        let mut short = whole.clone();
        let is_shortened = can_shorten && part < 0.75;
        if is_shortened {
            short.schedules.iter_mut().for_each(|schedule| schedule.shorten(part));
        }
        if hops(&short) > 2.0 * MOST_HOPS {
            return Ok(None);
        }
        let fluid = match is_shortened {
            true => self.by_best_detours(&short, model)?.1,
            false => by_flows.clone(),
        };
        let router = self.site.router.in_trains(train as u32);
        let binder = self.binder(&short, FabricModel::Packets, model);
        let settings = PacketSettings { ports: false, history: None, progress: None };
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
        let mut how = format!("in trains of {}", Bytes(spec.mtu.0 * train as u64));
        if is_shortened {
            how += &format!(
                ", on {}% of the data",
                crate::base::units::trimmed(100.0 * kept, if kept < 0.01 { 2 } else { 0 })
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
        }))
    }

    /// How many packets travel as one in a sample.
    fn train(&self) -> f64 {
        let router = &self.site.router;
        let spec = &router.spec;
        if matches!(spec.transport.rule(), None | Some(Rule::Dcqcn(_) | Rule::Rtt(_))) {
            // A train that holds a slow link for long makes a queue that single packets would not.
            let slowed =
                router.fabric.epochs.iter().flat_map(|epoch| epoch.damage.values().flatten());
            let slowest = slowed.map(|rate| rate.gbs() / spec.port_rate.gbs()).fold(1.0, f64::min);
            return (USUAL_TRAIN * slowest).round().max(TRAINS[0]);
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
            let trains = crate::sim::engine::packet::network_bytes(schedule, ranks) / train_bytes;
            let slices = schedule.total(ranks, |send| send.slices.into());
            (trains * links + slices * HOPS_PER_SLICE)
                * by_flows.jobs[operation.job.index()].iterations as f64
        });
        each.sum()
    }
}

struct Sample {
    /// By job: its time by packets, over its time by flows.
    slowdowns: Vec<f64>,
    holds: Vec<Holds>,
    how: String,
}
