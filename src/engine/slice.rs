//! The slice engine: the stepper against the clock, with every slice a fluid flow of its own.
//! It is slow, takes no shortcut, and is what the flow engine is held to.

use super::Outcome;
use super::fluid::Fluid;
use super::queue::Queue;
use crate::bind::{Bind, Path};
use crate::error::Result;
use crate::schedule::{Schedule, Signal, Stepper, StreamId};
use crate::units::Picos;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Begin(usize),
    Arrive(StreamId),
    Credit(StreamId),
}

#[derive(Clone, Copy)]
enum Leg {
    Write(StreamId),
    Forward(StreamId),
}

#[derive(Default)]
struct Connection {
    path: Path,
    slice_bytes: f64,
    /// Slices that are written and not yet forwarded, the one on its way included.
    buffered: u32,
}

struct Engine<'a, B> {
    binder: &'a B,
    stepper: Stepper<'a>,
    connections: Vec<Connection>,
    fluid: Fluid<Leg>,
    events: Queue<Event>,
    outcome: Outcome,
}

pub fn run(schedule: &Schedule, binder: &impl Bind) -> Result<Outcome> {
    let mut engine = Engine {
        binder,
        stepper: Stepper::new(schedule),
        connections: Vec::new(),
        fluid: Fluid::new(binder.resource_count()),
        events: Queue::new(),
        outcome: Outcome::new(binder.resource_count()),
    };
    for (lane, plan) in schedule.lanes.iter().enumerate() {
        engine.events.push(plan.start, Event::Begin(lane));
    }
    while let Some(now) = engine
        .fluid
        .next_finish()
        .map(|(time, _)| time)
        .into_iter()
        .chain(engine.events.next_time())
        .min()
    {
        engine.outcome.time = now;
        while let Some((_, leg)) = engine.fluid.pop_by(now) {
            engine.finish_leg(leg, now);
        }
        while let Some((_, event)) = engine.events.pop_by(now) {
            match event {
                Event::Begin(lane) => engine.stepper.begin(lane),
                Event::Arrive(stream) => engine.stepper.arrived(stream),
                Event::Credit(stream) => engine.stepper.credited(stream),
            }
        }
        engine.obey_signals(now);
        engine.fluid.settle(now);
    }
    engine.stepper.all_done()?;
    engine.outcome.checked()
}

impl<B: Bind> Engine<'_, B> {
    fn obey_signals(&mut self, now: Picos) {
        while let Some(signal) = self.stepper.next_signal() {
            match signal {
                Signal::Credit { stream } => {
                    let delay =
                        Picos::nearest(self.connections[stream.index()].path.credit_latency);
                    self.events.push(now + delay, Event::Credit(stream));
                }
                Signal::Send { stream, slice } => {
                    if slice == 0 {
                        self.connect(stream);
                    }
                    let Connection { path, slice_bytes, .. } = &self.connections[stream.index()];
                    self.outcome.record(path, *slice_bytes);
                    self.fluid.add(&path.write, *slice_bytes, f64::INFINITY, Leg::Write(stream));
                }
            }
        }
    }

    fn connect(&mut self, stream: StreamId) {
        if self.connections.len() <= stream.index() {
            self.connections.resize_with(stream.index() + 1, Connection::default);
        }
        let (connection, transfer) =
            (&mut self.connections[stream.index()], self.stepper.transfer(stream));
        self.binder.bind(transfer, &mut connection.path);
        connection.slice_bytes = transfer.slice_bytes();
    }

    fn finish_leg(&mut self, leg: Leg, now: Picos) {
        let (Leg::Write(stream) | Leg::Forward(stream)) = leg;
        let connection = &mut self.connections[stream.index()];
        let (delivered, forward_next) = match leg {
            Leg::Write(_) if connection.path.forward.is_empty() => (true, false),
            Leg::Write(_) => {
                connection.buffered += 1;
                (false, connection.buffered == 1)
            }
            Leg::Forward(_) => {
                connection.buffered -= 1;
                (true, connection.buffered > 0)
            }
        };
        if forward_next {
            self.fluid.add(
                &connection.path.forward,
                connection.slice_bytes,
                f64::INFINITY,
                Leg::Forward(stream),
            );
        }
        if delivered {
            self.events.push(now + Picos::nearest(connection.path.latency), Event::Arrive(stream));
        }
        if let Leg::Write(_) = leg {
            self.stepper.left(stream);
        }
    }
}
