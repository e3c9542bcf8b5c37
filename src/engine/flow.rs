//! The flow engine: a discrete-event simulation in which each transfer or pipeline is a fluid flow
//! at its max-min share. An event is a flow starting or ending, so cost does not grow with size.

use super::fluid::Fluid;
use super::pipeline::{self, Stream, Tally};
use super::queue::Queue;
use super::shape::{Overlap, Shape};
use super::{Outcome, burst, slice};
use crate::bind::{Bind, Load, Path};
use crate::error::Result;
use crate::schedule::{Agenda, Schedule, Stage, Ticket, Transfer, Unseen, Work};
use crate::units::Picos;

/// Events closer together than this part of a flow's life share one solve. What waits for the
/// earlier ones starts up to that much late, and nothing ever runs faster for it.
pub const GRAIN: f64 = 1e-3;
/// With more flows at once than this, the grain grows in proportion, up to so many times.
const FLOWS_AT_FINE_GRAIN: f64 = 2048.0;
const MOST_COARSENESS: f64 = 10.0;
/// What is small enough to walk: a few tenths of a second at the most.
const MOST_SLICES_WALKED: f64 = 250_000.0;
const MOST_RANKS_WALKED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Begin { lane: usize },
    Arrive { ticket: Ticket },
    Fault,
}

/// Work that is to become a flow: all of it, or what a fault left.
#[derive(Clone, Copy)]
struct Pending<'a> {
    ticket: Ticket,
    work: Work<'a>,
    started: Picos,
    share_left: f64,
}

struct Running<'a> {
    pending: Pending<'a>,
    whole_bytes: f64,
    ending: Ending,
}

/// What lies between the end of a flow and its last arrival.
enum Ending {
    After(Picos),
    Shaped(Box<Shape>),
}

struct Engine<'a, B> {
    binder: &'a B,
    overlap: Overlap,
    unseen: &'a [Unseen],
    agenda: Agenda<'a>,
    fluid: Fluid<Running<'a>>,
    events: Queue<Event>,
    tally: Tally,
    outcome: Outcome,
    now: Picos,
    epoch: usize,
}

/// Runs a schedule. `grain` is [`GRAIN`], or 0 to solve at every event.
///
/// With few slices, the time can hang on which of them happen to meet. So a small schedule is run
/// under both extremes, and if those disagree its slices are walked after all.
pub fn run(schedule: &Schedule, binder: &impl Bind, grain: f64) -> Result<Outcome> {
    if let Some(outcome) = burst::run(schedule, binder, grain)? {
        return Ok(outcome);
    }
    let crowded = as_flows(schedule, binder, grain, Overlap::Most)?;
    let Some(doubt) = tolerable_doubt(schedule).filter(|_| {
        binder.changes().is_empty() && schedule.fold.is_none() && schedule.unseen.is_empty()
    }) else {
        return Ok(crowded);
    };
    let sparse = as_flows(schedule, binder, grain, Overlap::Least)?;
    if crowded.time.as_f64() > sparse.time.as_f64() * (1.0 + doubt) {
        slice::run(schedule, binder)
    } else {
        Ok(crowded)
    }
}

/// How far apart the extremes may be, for a schedule that is small enough to walk.
fn tolerable_doubt(schedule: &Schedule) -> Option<f64> {
    let is_fluid = match schedule.lanes.first()?.stages.first()? {
        Stage::Pipeline(hops) => hops[0].send.slices >= 128,
        Stage::Single(_) => return None,
        Stage::Ring(_) | Stage::Rounds(_) => true,
    };
    (schedule.jobs.iter().map(|job| job.ranks.len()).sum::<usize>() <= MOST_RANKS_WALKED
        && schedule.slice_count() <= MOST_SLICES_WALKED)
        .then_some(if is_fluid { 0.04 } else { 0.14 })
}

/// As [`run`], but never walking slices: quicker, and smooth in the costs, which a fit needs.
pub fn estimate(schedule: &Schedule, binder: &impl Bind) -> Result<Outcome> {
    as_flows(schedule, binder, GRAIN, Overlap::Most)
}

fn as_flows(
    schedule: &Schedule,
    binder: &impl Bind,
    grain: f64,
    overlap: Overlap,
) -> Result<Outcome> {
    let resources = binder.resource_count();
    let mut engine = Engine {
        binder,
        overlap,
        unseen: &schedule.unseen,
        agenda: Agenda::new(schedule),
        fluid: Fluid::new(resources),
        events: Queue::new(),
        tally: Tally::new(resources),
        outcome: Outcome::new(schedule.lanes.len(), resources),
        now: Picos::ZERO,
        epoch: 0,
    };
    for (lane, plan) in schedule.lanes.iter().enumerate() {
        engine.events.push(plan.start, Event::Begin { lane });
    }
    binder.changes().into_iter().for_each(|time| engine.events.push(time, Event::Fault));
    let mut latest_life = Picos::ZERO;
    loop {
        let finish = engine
            .fluid
            .next_finish()
            .map(|(time, running)| (time, time - running.pending.started));
        let event = engine.events.next_time().map(|time| (time, latest_life));
        let Some((time, life)) = finish.into_iter().chain(event).min() else { break };
        latest_life = life;
        let interrupted =
            engine.advance(time + Picos::nearest(life.as_f64() * grain * engine.coarseness()))?;
        engine.start(interrupted)?;
        engine.fluid.settle(engine.now);
    }
    engine.agenda.all_done()?;
    engine.outcome.checked()
}

impl<'a, B: Bind> Engine<'a, B> {
    /// One solve takes longer with more flows, so they are fewer.
    fn coarseness(&self) -> f64 {
        (self.fluid.most_flows() as f64 / FLOWS_AT_FINE_GRAIN).clamp(1.0, MOST_COARSENESS)
    }

    /// Handles all that is due by `horizon`, and returns the work that a fault interrupted.
    fn advance(&mut self, horizon: Picos) -> Result<Vec<Pending<'a>>> {
        while let Some((time, Running { pending: Pending { ticket, started, .. }, ending, .. })) =
            self.fluid.pop_by(horizon)
        {
            self.now = self.now.max(time);
            let arrival = match ending {
                Ending::After(delay) => time + delay,
                Ending::Shaped(shape) => {
                    time.max(started + Picos::nearest(shape.duration((time - started).as_f64())))
                }
            };
            self.events.push(arrival, Event::Arrive { ticket });
        }
        let mut interrupted = Vec::new();
        while let Some((time, event)) = self.events.pop_by(horizon) {
            self.now = self.now.max(time);
            match event {
                Event::Begin { lane } => self.agenda.begin(lane),
                Event::Arrive { ticket } => {
                    self.outcome.arrive(ticket.lane(), time);
                    self.agenda.finish(ticket);
                }
                Event::Fault => {
                    self.interrupt(&mut interrupted)?;
                    self.epoch += 1;
                }
            }
        }
        Ok(interrupted)
    }

    /// Stops every flow, and takes what it had not yet sent off the resources' account.
    fn interrupt(&mut self, interrupted: &mut Vec<Pending<'a>>) -> Result<()> {
        let mut path = Path::default();
        for (running, bytes_left) in self.fluid.interrupt(self.now) {
            let pending =
                Pending { share_left: bytes_left / running.whole_bytes, ..running.pending };
            pending.work.try_for_each(|transfer| {
                self.binder.bind(transfer, self.epoch, &mut path)?;
                self.outcome.record(&path, -pending.share_left * transfer.bytes.as_f64());
                Ok(())
            })?;
            interrupted.push(pending);
        }
        Ok(())
    }

    /// Starts this work, and all else that is ready.
    fn start(&mut self, mut all: Vec<Pending<'a>>) -> Result<()> {
        while let Some((ticket, work)) = self.agenda.next_ready() {
            all.push(Pending { ticket, work, started: self.now, share_left: 1.0 });
        }
        let stages: Vec<Pending> =
            all.extract_if(.., |pending| !matches!(pending.work, Work::Transfer(_))).collect();
        let crowd = if self.overlap == Overlap::Most { all.len().max(1) } else { 1 };
        all.chunks(crowd).try_for_each(|together| self.start_transfers(together))?;
        let works: Vec<Work> = stages.iter().map(|pending| pending.work).collect();
        let streams =
            pipeline::streams(&works, self.overlap, &mut self.tally, |stage, hop, path| {
                self.binder.bind(hop, self.epoch, path)?;
                self.outcome.record(path, stages[stage].share_left * hop.bytes.as_f64());
                Ok(())
            })?;
        for (mut stream, pending) in streams.into_iter().zip(stages) {
            if let Some(unseen) = self.unseen.get(pending.ticket.lane()) {
                self.add_unseen(unseen, &mut stream)?;
            }
            let running = Running {
                pending,
                whole_bytes: stream.bytes,
                ending: Ending::Shaped(Box::new(stream.shape)),
            };
            self.fluid.add(&stream.loads, pending.share_left * stream.bytes, stream.cap, running);
        }
        Ok(())
    }

    fn add_unseen(&mut self, unseen: &Unseen, stream: &mut Stream) -> Result<()> {
        let (mut loads, mut bound) = (Vec::new(), Ok(()));
        unseen(&mut |hop| {
            loads.clear();
            if let Err(error) = self.binder.bind_fabric(hop, &mut loads) {
                bound = Err(error);
            }
            self.outcome.record_loads(&loads, hop.bytes.as_f64());
            self.tally.add(&loads, hop.bytes.as_f64() / stream.bytes);
        });
        stream.loads.extend(self.tally.drain().map(|(resource, cost)| Load::new(resource, cost)));
        bound
    }

    fn start_transfers(&mut self, together: &[Pending<'a>]) -> Result<()> {
        let mut path = Path::default();
        let transfers = || {
            together.iter().filter_map(|pending| {
                if let Work::Transfer(transfer) = &pending.work {
                    Some((pending, transfer))
                } else {
                    None
                }
            })
        };
        for (_, transfer) in transfers() {
            self.binder.bind(transfer, self.epoch, &mut path)?;
            self.tally.add(path.loads(), transfer.slice_bytes());
        }
        for (&pending, transfer) in transfers() {
            let whole_bytes = transfer.bytes.as_f64();
            self.binder.bind(transfer, self.epoch, &mut path)?;
            self.outcome.record(&path, pending.share_left * whole_bytes);
            // The legs overlap but for one slice, whose time on the faster leg is therefore extra.
            let legs = path.legs().map(|leg| self.tally.slowest(leg));
            let ending = Ending::After(Picos::nearest(path.latency + legs[0].min(legs[1])));
            self.fluid.add(
                path.loads(),
                pending.share_left * whole_bytes,
                window_cap(transfer, &path, legs),
                Running { pending, whole_bytes, ending },
            );
        }
        self.tally.clear();
        Ok(())
    }
}

/// The rate at which a transfer's window lets it go, given the time of a slice on each leg.
fn window_cap(transfer: &Transfer, path: &Path, [write, forward]: [f64; 2]) -> f64 {
    let (window, period) = (u32::from(transfer.window), write.max(forward));
    let round_trip = write + forward + path.latency + path.credit_latency;
    // Each full window waits a round trip; the last needs only to be sent.
    let waits = (transfer.slices - 1) / window;
    if waits == 0 || round_trip <= f64::from(window) * period {
        return f64::INFINITY;
    }
    transfer.bytes.as_f64()
        / (f64::from(waits) * round_trip + f64::from(transfer.slices - waits * window) * period)
}
