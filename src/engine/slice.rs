//! The stepper against the clock, with every slice a fluid flow of its own.
//!
//! Alone it is the slice engine: slow, free of shortcuts, and what the flow engine is held to.
//! With a [`Carrier`] for what passes between NICs, it is the hosts' side of the packet engine.

use super::Outcome;
use super::fluid::Fluid;
use super::queue::Queue;
use crate::bind::{Bind, Path, Wire};
use crate::error::Result;
use crate::schedule::{Schedule, Signal, Stepper, StreamId, Transfer};
use crate::units::Picos;

/// Takes slices from NIC to NIC, and delivers each stream's in order.
pub trait Carrier {
    fn open(&mut self, stream: StreamId, transfer: &Transfer, wire: &Wire) -> Result<()>;
    fn send(&mut self, stream: StreamId, now: Picos) -> Result<()>;
    fn next_delivery(&mut self, by: Picos) -> Result<Option<(Picos, StreamId)>>;
}

/// For paths that have no wire.
struct NoCarrier;

impl Carrier for NoCarrier {
    fn open(&mut self, _: StreamId, _: &Transfer, _: &Wire) -> Result<()> {
        unreachable!("only the packet engine asks for wires")
    }

    fn send(&mut self, _: StreamId, _: Picos) -> Result<()> {
        unreachable!("only the packet engine asks for wires")
    }

    fn next_delivery(&mut self, _: Picos) -> Result<Option<(Picos, StreamId)>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Begin(usize),
    Arrive(StreamId),
    Credit(StreamId),
    Fault,
}

#[derive(Clone, Copy)]
enum Leg {
    Write,
    Forward,
    /// The receiver's side, which runs beside the wire and holds no sender back.
    Receive,
}

/// A stream's path, and how many of its slices have passed each point.
#[derive(Default)]
struct Connection {
    path: Path,
    epoch: usize,
    slice_bytes: f64,
    written: u32,
    launched: u32,
    forwarded: u32,
    received: u32,
    carried: u32,
    arrived: u32,
}

struct Engine<'a, B, C> {
    binder: &'a B,
    carrier: &'a mut C,
    stepper: Stepper<'a>,
    connections: Vec<Connection>,
    fluid: Fluid<(StreamId, Leg)>,
    events: Queue<Event>,
    outcome: Outcome,
    now: Picos,
    epoch: usize,
}

pub fn run(schedule: &Schedule, binder: &impl Bind) -> Result<Outcome> {
    let (outcome, finished) = walk(schedule, binder, &mut NoCarrier)?;
    finished.and(outcome.checked())
}

/// Runs until nothing is left to happen. Also says whether every lane had finished by then.
pub fn walk(
    schedule: &Schedule,
    binder: &impl Bind,
    carrier: &mut impl Carrier,
) -> Result<(Outcome, Result<()>)> {
    let mut engine = Engine {
        binder,
        carrier,
        stepper: Stepper::new(schedule),
        connections: Vec::new(),
        fluid: Fluid::new(binder.resource_count()),
        events: Queue::new(),
        outcome: Outcome::new(schedule.lanes.len(), binder.resource_count()),
        now: Picos::ZERO,
        epoch: 0,
    };
    binder.changes().into_iter().for_each(|time| engine.events.push(time, Event::Fault));
    for (lane, plan) in schedule.lanes.iter().enumerate() {
        engine.events.push(plan.start, Event::Begin(lane));
    }
    loop {
        let next = engine
            .fluid
            .next_finish()
            .map(|(time, _)| time)
            .into_iter()
            .chain(engine.events.next_time())
            .min();
        if let Some((time, stream)) = engine.carrier.next_delivery(next.unwrap_or(Picos::NEVER))? {
            engine.connections[stream.index()].carried += 1;
            engine.arrive_if_whole(stream, time.max(engine.now));
        } else if let Some(time) = next {
            engine.step(time)?;
        } else {
            return Ok((engine.outcome, engine.stepper.all_done()));
        }
    }
}

impl<B: Bind, C: Carrier> Engine<'_, B, C> {
    fn step(&mut self, now: Picos) -> Result<()> {
        self.now = now;
        while let Some((_, (stream, leg))) = self.fluid.pop_by(now) {
            self.finish_leg(stream, leg)?;
        }
        while let Some((_, event)) = self.events.pop_by(now) {
            match event {
                Event::Begin(lane) => self.stepper.begin(lane),
                Event::Arrive(stream) => {
                    self.outcome.arrive(self.stepper.lane(stream), now);
                    self.stepper.arrived(stream);
                }
                Event::Credit(stream) => self.stepper.credited(stream),
                Event::Fault => self.epoch += 1,
            }
        }
        while let Some(signal) = self.stepper.next_signal() {
            match signal {
                Signal::Credit { stream } => {
                    let delay =
                        Picos::nearest(self.connections[stream.index()].path.credit_latency);
                    self.events.push(now + delay, Event::Credit(stream));
                }
                Signal::Send { stream, slice } => {
                    self.connect(stream, slice)?;
                    self.start_leg(stream, Leg::Write)?;
                }
            }
        }
        self.fluid.settle(now);
        Ok(())
    }

    /// Binds a stream before its first slice, and again after a fault.
    fn connect(&mut self, stream: StreamId, slice: u32) -> Result<()> {
        if self.connections.len() <= stream.index() {
            self.connections.resize_with(stream.index() + 1, Connection::default);
        }
        let (connection, transfer) =
            (&mut self.connections[stream.index()], self.stepper.transfer(stream));
        if slice == 0 {
            let path = std::mem::take(&mut connection.path);
            *connection =
                Connection { path, slice_bytes: transfer.slice_bytes(), ..Connection::default() };
        } else if connection.epoch == self.epoch {
            return Ok(());
        }
        connection.epoch = self.epoch;
        self.binder.bind(transfer, self.epoch, &mut connection.path)?;
        match &connection.path.wire {
            Some(wire) if slice == 0 => self.carrier.open(stream, transfer, wire),
            _ => Ok(()),
        }
    }

    fn start_leg(&mut self, stream: StreamId, leg: Leg) -> Result<()> {
        let Connection { path, slice_bytes, .. } = &self.connections[stream.index()];
        let loads = [&path.write, &path.forward, &path.receive][leg as usize];
        if loads.is_empty() {
            return self.finish_leg(stream, leg);
        }
        self.outcome.record_loads(loads, *slice_bytes);
        self.fluid.add(loads, *slice_bytes, f64::INFINITY, (stream, leg));
        Ok(())
    }

    fn finish_leg(&mut self, stream: StreamId, leg: Leg) -> Result<()> {
        let connection = &mut self.connections[stream.index()];
        match leg {
            Leg::Write => {
                connection.written += 1;
                self.stepper.left(stream);
            }
            Leg::Forward => connection.forwarded += 1,
            Leg::Receive => {
                connection.received += 1;
                if connection.received < connection.launched {
                    self.start_leg(stream, Leg::Receive)?;
                }
            }
        }
        self.launch_if_free(stream)?;
        self.arrive_if_whole(stream, self.now);
        Ok(())
    }

    /// Starts the next written slice on its way, once the one before it has left the sender.
    fn launch_if_free(&mut self, stream: StreamId) -> Result<()> {
        let connection = &mut self.connections[stream.index()];
        if connection.launched == connection.written || connection.launched > connection.forwarded {
            return Ok(());
        }
        connection.launched += 1;
        let receiver_was_idle = connection.received + 1 == connection.launched;
        match connection.path.wire {
            Some(_) => self.carrier.send(stream, self.now)?,
            None => connection.carried += 1,
        }
        self.start_leg(stream, Leg::Forward)?;
        if receiver_was_idle { self.start_leg(stream, Leg::Receive) } else { Ok(()) }
    }

    fn arrive_if_whole(&mut self, stream: StreamId, now: Picos) {
        let connection = &mut self.connections[stream.index()];
        while connection.arrived
            < connection.forwarded.min(connection.received).min(connection.carried)
        {
            connection.arrived += 1;
            self.events.push(now + Picos::nearest(connection.path.latency), Event::Arrive(stream));
        }
    }
}
