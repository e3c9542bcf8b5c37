//! The flow engine: a discrete-event simulation in which each transfer or pipeline is a fluid flow
//! at its max-min share. An event is a flow starting or ending, so cost does not grow with size.

use super::Outcome;
use super::fluid::Fluid;
use super::pipeline::{self, Shape, Tally};
use super::queue::Queue;
use crate::bind::{Bind, Load, Path};
use crate::error::Result;
use crate::schedule::{Agenda, Schedule, Ticket, Transfer, Work};
use crate::units::Picos;

/// Events closer together than this part of a flow's life share one solve. What waits for the
/// earlier ones starts up to that much late, and nothing ever runs faster for it.
pub const GRAIN: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Begin { lane: usize },
    Arrive { ticket: Ticket },
}

struct Running {
    ticket: Ticket,
    started: Picos,
    ending: Ending,
}

/// What lies between the end of a flow and its last arrival.
enum Ending {
    After(Picos),
    Shaped(Box<Shape>),
}

struct Engine<'a, B> {
    binder: &'a B,
    agenda: Agenda<'a>,
    fluid: Fluid<Running>,
    events: Queue<Event>,
    tally: Tally,
    outcome: Outcome,
    now: Picos,
}

/// Runs a schedule. `grain` is [`GRAIN`], or 0 to solve at every event.
pub fn run(schedule: &Schedule, binder: &impl Bind, grain: f64) -> Result<Outcome> {
    let resources = binder.resource_count();
    let mut engine = Engine {
        binder,
        agenda: Agenda::new(schedule),
        fluid: Fluid::new(resources),
        events: Queue::new(),
        tally: Tally::new(resources),
        outcome: Outcome::new(resources),
        now: Picos::ZERO,
    };
    for (lane, plan) in schedule.lanes.iter().enumerate() {
        engine.events.push(plan.start, Event::Begin { lane });
    }
    let mut latest_life = Picos::ZERO;
    loop {
        let finish =
            engine.fluid.next_finish().map(|(time, running)| (time, time - running.started));
        let event = engine.events.next_time().map(|time| (time, latest_life));
        let Some((time, life)) = finish.into_iter().chain(event).min() else { break };
        latest_life = life;
        engine.advance(time + Picos::nearest(life.as_f64() * grain));
        engine.start_ready();
        engine.fluid.settle(engine.now);
    }
    engine.agenda.all_done()?;
    Outcome { time: engine.now, ..engine.outcome }.checked()
}

impl<B: Bind> Engine<'_, B> {
    fn advance(&mut self, horizon: Picos) {
        while let Some((time, Running { ticket, started, ending })) = self.fluid.pop_by(horizon) {
            self.now = self.now.max(time);
            let arrival = match ending {
                Ending::After(delay) => time + delay,
                Ending::Shaped(shape) => {
                    time.max(started + Picos::nearest(shape.duration((time - started).as_f64())))
                }
            };
            self.events.push(arrival, Event::Arrive { ticket });
        }
        while let Some((time, event)) = self.events.pop_by(horizon) {
            self.now = self.now.max(time);
            match event {
                Event::Begin { lane } => self.agenda.begin(lane),
                Event::Arrive { ticket } => self.agenda.finish(ticket),
            }
        }
    }

    fn start_ready(&mut self) {
        let (mut transfers, mut stages) = (Vec::new(), Vec::new());
        while let Some((ticket, work)) = self.agenda.next_ready() {
            match work {
                Work::Transfer(transfer) => transfers.push((ticket, transfer)),
                stage => stages.push((ticket, stage)),
            }
        }
        self.start_transfers(&transfers);
        let works: Vec<&Work> = stages.iter().map(|(_, work)| work).collect();
        let streams = pipeline::streams(&works, self.binder, &mut self.tally, &mut self.outcome);
        for (stream, &(ticket, _)) in streams.into_iter().zip(&stages) {
            let running = Running {
                ticket,
                started: self.now,
                ending: Ending::Shaped(Box::new(stream.shape)),
            };
            self.fluid.add(&stream.loads, stream.bytes, stream.cap, running);
        }
    }

    fn start_transfers(&mut self, transfers: &[(Ticket, Transfer)]) {
        let mut path = Path::default();
        for (_, transfer) in transfers {
            self.binder.bind(transfer, &mut path);
            self.tally.add(path.loads(), transfer.slice_bytes());
        }
        for (ticket, transfer) in transfers {
            self.binder.bind(transfer, &mut path);
            self.outcome.record(&path, transfer.bytes.as_f64());
            // The legs overlap but for one slice, whose time on the faster leg is therefore extra.
            let [write, forward] = path.legs().map(|leg| self.tally.slowest(leg));
            let ending = Ending::After(Picos::nearest(path.latency + write.min(forward)));
            let running = Running { ticket: *ticket, started: self.now, ending };
            self.fluid.add(
                path.loads(),
                transfer.bytes.as_f64(),
                window_cap(transfer, &path),
                running,
            );
        }
        self.tally.clear();
    }
}

/// The rate at which a transfer's window lets it go: bytes in flight over the round trip.
fn window_cap(transfer: &Transfer, path: &Path) -> f64 {
    let Some(later_slices) =
        transfer.slices.checked_sub(transfer.window.into()).filter(|&later| later > 0)
    else {
        return f64::INFINITY;
    };
    let alone = |leg: &[Load]| {
        leg.iter().map(|load| load.cost).fold(0.0, f64::max) * transfer.slice_bytes()
    };
    let [write, forward] = path.legs().map(alone);
    let round_trip = write + forward + path.latency + path.credit_latency;
    // Each full window waits a round trip; the last needs only to be sent.
    let waits = later_slices.div_ceil(transfer.window.into());
    let last = transfer.slices - waits * u32::from(transfer.window);
    transfer.bytes.as_f64() / (f64::from(waits) * round_trip + f64::from(last) * write.max(forward))
}
