//! The flow engine: a discrete-event simulation in which each transfer or pipeline is a fluid flow
//! at its max-min share. An event is a flow starting or ending, so cost does not grow with size.

use std::collections::BTreeMap;

use super::fluid::Fluid;
use super::pipeline::{self, StageFlow, Tally};
use super::queue::EventQueue;
use super::shape::{Overlap, StageShape};
use super::{Arrivals, GaveUp, TransferEngine, Usage, UsageMeter, end_of_stall};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::units::{ByteCost, Delay, Picos};
use crate::sim::bind::{Bind, Load, Path};
use crate::sim::schedule::{Handle, Transfer, Work};

/// Events closer together than this part of a flow's life share one solve. What waits for the
/// earlier ones starts up to that much late, and nothing ever runs faster for it.
const EVENT_TOLERANCE: f64 = 1e-3;
/// With more flows at once than this, the tolerance grows in proportion, up to so many times.
const FLOWS_AT_LEAST_TOLERANCE: f64 = 2048.0;
const MAX_TOLERANCE_GROWTH: f64 = 10.0;
/// A hashed sample has this tolerance where each rank has so many flows, which keep its links busy
/// while a few wait. With fewer it has less, in proportion.
const TOLERANCE_OF_A_HASHED_SAMPLE: f64 = 0.06;
const FLOWS_OF_A_BUSY_RANK: f64 = 64.0;
/// Of transfers that start together, so many keep their loads. The rest are bound twice, to save memory.
const MAX_KEPT_TRANSFERS: usize = 1 << 16;

/// Work that is to become a flow: all of it, or what a fault left.
#[derive(Clone, Copy)]
struct Pending<'a> {
    handle: Handle,
    work: Work<'a>,
    started: Picos,
    share_left: f64,
}

struct RunningFlow<'a> {
    pending: Pending<'a>,
    whole_bytes: f64,
    tail: FlowTail,
}

/// What lies between the end of a flow and its last arrival.
enum FlowTail {
    After(Picos),
    Shaped(Box<StageShape>),
}

/// What is kept of a transfer's path until it starts.
#[derive(Clone, Copy)]
struct BoundTransfer {
    /// Where its two phases start and end among the loads of all.
    phases: [usize; 3],
    latency: Delay,
    credit_latency: Delay,
    rate_limit: f64,
}

pub struct FlowEngine<'a, B> {
    binder: &'a B,
    overlap: Overlap,
    fluid: Fluid<RunningFlow<'a>>,
    /// Work whose flow has ended, by when it arrives.
    in_flight: EventQueue<Handle>,
    interrupted: Vec<Pending<'a>>,
    /// Work that has lost packets, by when it sends them again.
    stalled: BTreeMap<Picos, Vec<Pending<'a>>>,
    gave_up: Option<GaveUp>,
    tally: Tally,
    /// The part of `tally` that is asked in the second phase.
    forward_tally: Tally,
    /// These three are of the transfers that are starting, and are kept for their memory.
    path: Path,
    bound: Vec<BoundTransfer>,
    loads: Vec<Load>,
    usage: UsageMeter,
    now: Picos,
    /// How long the flow had run that ended last.
    latest_life: Picos,
    epoch: usize,
    /// Is told of the transfers that start.
    pub progress: Option<&'a dyn Progress>,
}

impl<'a, B: Bind> TransferEngine<'a> for FlowEngine<'a, B> {
    fn advance(&mut self, limit: Option<Picos>, arrivals: &mut Arrivals) -> Result<Option<Picos>> {
        let finish =
            self.fluid.next_finish().map(|(time, flow)| (time, time - flow.pending.started));
        let others = self
            .in_flight
            .next_time()
            .into_iter()
            .chain(limit)
            .chain(self.stalled.keys().next().copied());
        let next = others.map(|time| (time, self.latest_life)).chain(finish).min();
        let Some((time, life)) = next else { return Ok(None) };
        self.latest_life = life;
        let horizon = time + Picos::nearest(life.as_f64() * self.tolerance());
        while let Some((time, flow)) = self.fluid.pop_by(horizon) {
            self.now = self.now.max(time);
            let Pending { handle, started, .. } = flow.pending;
            let arrival = match flow.tail {
                FlowTail::After(delay) => time + delay,
                FlowTail::Shaped(shape) => {
                    time.max(started + Picos::nearest(shape.duration((time - started).as_f64())))
                }
            };
            self.in_flight.push(arrival, handle);
        }
        while let Some(arrival) = self.in_flight.pop_by(horizon) {
            self.now = self.now.max(arrival.0);
            arrivals.push(arrival);
        }
        while let Some(stalled) = self.stalled.first_entry().filter(|own| *own.key() <= horizon) {
            self.now = self.now.max(*stalled.key());
            self.interrupted.extend(stalled.remove());
        }
        Ok(Some(horizon))
    }

    /// Stops every flow, and takes what it had not yet sent off the resources' account.
    fn change_hardware(&mut self, now: Picos) -> Result<()> {
        self.now = self.now.max(now);
        let mut path = Path::default();
        for (flow, bytes_left) in self.fluid.interrupt(self.now) {
            let pending = Pending { share_left: bytes_left / flow.whole_bytes, ..flow.pending };
            pending.work.try_for_each(|transfer| {
                self.binder.bind(pending.handle.operation, transfer, self.epoch, &mut path)?;
                self.usage.record(path.loads(), -pending.share_left * transfer.bytes.as_f64());
                Ok(())
            })?;
            self.interrupted.push(pending);
        }
        self.epoch += 1;
        Ok(())
    }

    fn start(&mut self, now: Picos, ready: &mut Vec<(Handle, Work<'a>)>) -> Result<()> {
        self.now = self.now.max(now);
        self.progress.inspect(|progress| progress.advance(ready.len() as f64));
        let mut transfers = std::mem::take(&mut self.interrupted);
        for (handle, work) in ready.drain(..) {
            transfers.push(Pending { handle, work, started: self.now, share_left: 1.0 });
        }
        if self.epoch > 0 {
            transfers = self.set_aside_stalled(transfers)?;
        }
        let is_stage = |pending: &mut Pending| !matches!(pending.work, Work::Transfer(_));
        let stages: Vec<Pending> = transfers.extract_if(.., is_stage).collect();
        let meeting = if self.overlap == Overlap::Most { transfers.len().max(1) } else { 1 };
        for together in transfers.chunks(meeting) {
            self.start_transfers(together)?;
        }
        self.start_stages(&stages)?;
        self.fluid.settle(self.now);
        Ok(())
    }

    fn gave_up(&self) -> Option<GaveUp> {
        self.gave_up
    }

    fn finish(&mut self, span: Picos) -> Result<Vec<Usage>> {
        self.usage.take_checked(span)
    }
}

impl<'a, B: Bind> FlowEngine<'a, B> {
    pub fn new(binder: &'a B, overlap: Overlap) -> Self {
        let resources = binder.resource_count();
        Self {
            binder,
            overlap,
            fluid: Fluid::new(resources),
            in_flight: EventQueue::new(),
            interrupted: Vec::new(),
            stalled: BTreeMap::new(),
            gave_up: None,
            tally: Tally::new(resources),
            forward_tally: Tally::new(resources),
            path: Path::default(),
            bound: Vec::new(),
            loads: Vec::new(),
            usage: UsageMeter::new(resources),
            now: Picos::ZERO,
            latest_life: Picos::ZERO,
            epoch: 0,
            progress: None,
        }
    }

    /// One solve takes longer with more flows, so they are fewer.
    fn tolerance(&self) -> f64 {
        let flows = self.fluid.most_flows() as f64;
        let growth = (flows / FLOWS_AT_LEAST_TOLERANCE).clamp(1.0, MAX_TOLERANCE_GROWTH);
        let of_sample = self.binder.ranks_in_hashed_sample().map_or(0.0, |ranks| {
            TOLERANCE_OF_A_HASHED_SAMPLE * (flows / ranks as f64 / FLOWS_OF_A_BUSY_RANK).min(1.0)
        });
        of_sample.max(EVENT_TOLERANCE * growth)
    }

    /// Returns the rest. A ring or a pipeline stands still with any of its hops.
    fn set_aside_stalled(&mut self, all: Vec<Pending<'a>>) -> Result<Vec<Pending<'a>>> {
        let mut path = Path::default();
        let mut running = Vec::new();
        for pending in all {
            let mut resumes = Some(self.now);
            pending.work.try_for_each(|transfer| {
                self.binder.bind(pending.handle.operation, transfer, self.epoch, &mut path)?;
                let own = end_of_stall(path.stall, self.now, &mut self.gave_up);
                resumes = resumes.zip(own).map(|(others, own)| others.max(own));
                Ok(())
            })?;
            match resumes {
                Some(time) if time > self.now => {
                    // The stall is no part of the time for which its slices stream.
                    let started = pending.started + (time - self.now);
                    self.stalled.entry(time).or_default().push(Pending { started, ..pending });
                }
                Some(_) => running.push(pending),
                None => {}
            }
        }
        Ok(running)
    }

    fn start_stages(&mut self, stages: &[Pending<'a>]) -> Result<()> {
        let works: Vec<Work> = stages.iter().map(|pending| pending.work).collect();
        let bind = |stage: usize, hop: &Transfer, path: &mut Path| {
            let Pending { handle, share_left, .. } = stages[stage];
            self.binder.bind(handle.operation, hop, self.epoch, path)?;
            self.usage.record(path.loads(), share_left * hop.bytes.as_f64());
            Ok(())
        };
        let flows = pipeline::stage_flows(&works, self.overlap, &mut self.tally, bind)?;
        for (mut flow, &pending) in flows.into_iter().zip(stages) {
            self.add_background_loads(pending.handle, &mut flow)?;
            let tail = FlowTail::Shaped(Box::new(flow.shape));
            let running = RunningFlow { pending, whole_bytes: flow.bytes, tail };
            self.fluid.add(
                &flow.loads,
                pending.share_left * flow.bytes,
                flow.cap,
                self.binder.weight(pending.handle.operation),
                running,
            );
        }
        Ok(())
    }

    fn add_background_loads(&mut self, handle: Handle, flow: &mut StageFlow) -> Result<()> {
        self.binder.background_loads(handle.operation, handle.stream(), &mut |loads, bytes| {
            self.usage.record(loads, bytes.as_f64());
            self.tally.add(loads, bytes.as_f64() / flow.bytes);
        })?;
        let loads = self.tally.drain().map(|(resource, cost)| Load::new(resource, ByteCost(cost)));
        flow.loads.extend(loads);
        Ok(())
    }

    fn start_transfers(&mut self, together: &[Pending<'a>]) -> Result<()> {
        let transfers = || {
            together.iter().filter_map(|pending| match &pending.work {
                Work::Transfer(transfer) => Some((pending, transfer)),
                _ => None,
            })
        };
        for (pending, transfer) in transfers() {
            self.binder.bind(pending.handle.operation, transfer, self.epoch, &mut self.path)?;
            self.tally.add(self.path.loads(), transfer.slice_bytes());
            self.forward_tally.add(&self.path.forward, transfer.slice_bytes());
            if self.bound.len() < MAX_KEPT_TRANSFERS {
                let bound = self.keep_path();
                self.bound.push(bound);
            }
        }
        for (place, (&pending, transfer)) in transfers().enumerate() {
            if let Some(&bound) = self.bound.get(place) {
                self.start_transfer(pending, transfer, bound);
                continue;
            }
            self.binder.bind(pending.handle.operation, transfer, self.epoch, &mut self.path)?;
            self.loads.clear();
            let bound = self.keep_path();
            self.start_transfer(pending, transfer, bound);
        }
        self.bound.clear();
        self.loads.clear();
        self.tally.clear();
        self.forward_tally.clear();
        Ok(())
    }

    /// Only the packet engine's paths have loads beyond the two phases.
    fn keep_path(&mut self) -> BoundTransfer {
        let Path { ref write, ref forward, latency, credit_latency, .. } = self.path;
        let first = self.loads.len();
        self.loads.extend_from_slice(write);
        self.loads.extend_from_slice(forward);
        let phases = [first, first + write.len(), self.loads.len()];
        BoundTransfer { phases, latency, credit_latency, rate_limit: self.path.rate_limit() }
    }

    /// The tallies must hold a slice of each transfer that starts with it.
    fn start_transfer(&mut self, pending: Pending<'a>, transfer: &Transfer, bound: BoundTransfer) {
        let whole_bytes = transfer.bytes.as_f64();
        let [first, middle, end] = bound.phases;
        let loads = &self.loads[first..end];
        let (write, forward) = loads.split_at(middle - first);
        self.usage.record(loads, pending.share_left * whole_bytes);
        let phases = [write, forward].map(|phase| self.tally.slowest(phase));
        // The phases overlap but for one slice. What its two phases take in turn, beyond the
        // time at the busiest resource, is therefore extra.
        let in_turn = self.tally.slowest_without(&self.forward_tally, write)
            + self.forward_tally.slowest(forward);
        let extra = (in_turn - phases[0].max(phases[1])).max(0.0);
        let tail = FlowTail::After(Picos::nearest(bound.latency.0 + extra));
        self.fluid.add(
            loads,
            pending.share_left * whole_bytes,
            window_cap(transfer, bound, phases).min(bound.rate_limit),
            self.binder.weight(pending.handle.operation),
            RunningFlow { pending, whole_bytes, tail },
        );
    }
}

/// The rate at which a transfer's window lets it go, given the time of a slice on each phase.
fn window_cap(transfer: &Transfer, path: BoundTransfer, [write, forward]: [f64; 2]) -> f64 {
    let window = u32::from(transfer.window);
    let period = write.max(forward);
    let round_trip = write + forward + path.latency.0 + path.credit_latency.0;
    // Each full window waits a round trip; the last needs only to be sent.
    let waits = (transfer.slices - 1) / window;
    if waits == 0 || round_trip <= f64::from(window) * period {
        return f64::INFINITY;
    }
    transfer.bytes.as_f64()
        / (f64::from(waits) * round_trip + f64::from(transfer.slices - waits * window) * period)
}
