//! The stepper against the clock, with every slice a fluid flow of its own.
//!
//! Alone it is the slice engine: slow, and what the flow engine is held to. With a [`NicTransport`]
//! for what passes between NICs, it is the hosts' side of the packet engine.

use std::collections::VecDeque;

use super::fluid::Fluid;
use super::queue::EventQueue;
use super::turns::Turns;
use super::{Arrivals, GaveUp, TransferEngine, Usage, UsageMeter, end_of_stall};
use crate::base::error::Result;
use crate::base::units::{Delay, Picos};
use crate::sim::bind::{Bind, FirstPass, Path, Wire};
use crate::sim::schedule::{Handle, Signal, Stepper, Transfer, TransferId, Work};

/// Takes slices from NIC to NIC, and delivers each transfer's in order.
pub trait NicTransport {
    /// A host acts on a slice no sooner than `latency` after its delivery.
    fn open(
        &mut self,
        id: TransferId,
        transfer: &Transfer,
        wire: &Wire,
        latency: Picos,
    ) -> Result<()>;
    fn send(&mut self, id: TransferId, now: Picos);
    /// One on which a host might act by that time. Hosts may have run on past it, by less than its latency.
    fn next_delivery(&mut self, by: Picos) -> Result<Option<(Picos, TransferId)>>;
}

/// For paths that have no wire.
pub struct NoTransport;

impl NicTransport for NoTransport {
    fn open(&mut self, _: TransferId, _: &Transfer, _: &Wire, _: Picos) -> Result<()> {
        unreachable!("only the packet engine asks for wires")
    }

    fn send(&mut self, _: TransferId, _: Picos) {
        unreachable!("only the packet engine asks for wires")
    }

    fn next_delivery(&mut self, _: Picos) -> Result<Option<(Picos, TransferId)>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SliceEvent {
    BeginToArrive(TransferId),
    Arrive(TransferId),
    Credit(TransferId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SliceStep {
    Write,
    Forward,
    /// The receiver's side, which runs beside the wire and holds no sender back.
    Receive,
}

/// How slices share a resource.
enum Service {
    Fairly(Box<Fluid<(TransferId, SliceStep)>>),
    InTurn(Turns<(TransferId, SliceStep)>),
}

impl Service {
    fn next_finish(&mut self) -> Option<Picos> {
        match self {
            Self::Fairly(fluid) => fluid.next_finish().map(|(time, _)| time),
            Self::InTurn(turns) => turns.finishes.next_time(),
        }
    }

    fn pop_by(&mut self, now: Picos) -> Option<(Picos, (TransferId, SliceStep))> {
        match self {
            Self::Fairly(fluid) => fluid.pop_by(now),
            Self::InTurn(turns) => turns.finishes.pop_by(now),
        }
    }
}

/// A transfer's path, and how many of its slices have passed each point.
#[derive(Default)]
struct Connection {
    path: Path,
    epoch: usize,
    slice_bytes: f64,
    weight: f64,
    written: u32,
    launched: u32,
    forwarded: u32,
    received: u32,
    carried: u32,
    arrived: u32,
    /// From `arrived` on: when the hosts were done with each slice.
    handled: VecDeque<Picos>,
    last_arrival: Picos,
}

pub struct SliceEngine<'a, B, T = NoTransport> {
    binder: &'a B,
    pub(super) transport: T,
    pub(super) stepper: Stepper,
    connections: Vec<Connection>,
    service: Service,
    events: EventQueue<SliceEvent>,
    usage: UsageMeter,
    pub(super) now: Picos,
    gave_up: Option<GaveUp>,
    pub(super) epoch: usize,
    /// Of slices, so far.
    pub(super) arrivals: u64,
}

impl<'a, B: Bind> SliceEngine<'a, B> {
    pub fn new(binder: &'a B) -> Self {
        Self::with_transport(binder, NoTransport, false)
    }
}

impl<'a, B: Bind, T: NicTransport> TransferEngine<'a> for SliceEngine<'a, B, T> {
    fn advance(&mut self, limit: Option<Picos>, arrivals: &mut Arrivals) -> Result<Option<Picos>> {
        let Some(now) = self.take_deliveries(limit)? else { return Ok(None) };
        self.now = now;
        while let Some((_, (id, phase))) = self.service.pop_by(now) {
            self.finish_phase(id, phase)?;
        }
        while let Some((_, event)) = self.events.pop_by(now) {
            match event {
                SliceEvent::BeginToArrive(id) => self.stepper.began_to_arrive(id),
                SliceEvent::Arrive(id) => match self.stepper.arrived(id) {
                    Some(handle) => arrivals.push((now, handle)),
                    None => self.release_downstream(id)?,
                },
                SliceEvent::Credit(id) => self.stepper.credited(id),
            }
        }
        Ok(Some(now))
    }

    fn change_hardware(&mut self, _: Picos) -> Result<()> {
        self.epoch += 1;
        Ok(())
    }

    fn start(&mut self, _: Picos, ready: &mut Vec<(Handle, Work<'a>)>) -> Result<()> {
        for (handle, work) in ready.drain(..) {
            self.stepper.open(handle, work);
        }
        while let Some(signal) = self.stepper.next_signal() {
            match signal {
                Signal::Credit { id } => {
                    let delay = self.connections[id.index()].path.credit_latency.rounded();
                    self.events.push(self.now + delay, SliceEvent::Credit(id));
                }
                Signal::Send { id, slice } => {
                    self.connect(id, slice)?;
                    if let Some(FirstPass::After(pass)) =
                        self.connections[id.index()].path.first_pass
                    {
                        self.announce_first_pass(id, pass);
                    }
                    self.start_phase(id, SliceStep::Write)?;
                }
            }
        }
        if let Service::Fairly(fluid) = &mut self.service {
            fluid.settle(self.now);
        }
        Ok(())
    }

    fn gave_up(&self) -> Option<GaveUp> {
        self.gave_up
    }

    fn finish(&mut self, span: Picos) -> Result<Vec<Usage>> {
        self.usage.take_checked(span)
    }
}

impl<'a, B: Bind, T: NicTransport> SliceEngine<'a, B, T> {
    pub(super) fn with_transport(binder: &'a B, transport: T, takes_turns: bool) -> Self {
        let resources = binder.resource_count();
        Self {
            binder,
            transport,
            stepper: Stepper::default(),
            connections: Vec::new(),
            service: match takes_turns {
                true => Service::InTurn(Turns::new(resources)),
                false => Service::Fairly(Box::new(Fluid::new(resources))),
            },
            events: EventQueue::new(),
            usage: UsageMeter::new(resources),
            now: Picos::ZERO,
            gave_up: None,
            epoch: 0,
            arrivals: 0,
        }
    }

    /// Runs the transport up to the hosts' next event, and returns the time of that.
    fn take_deliveries(&mut self, limit: Option<Picos>) -> Result<Option<Picos>> {
        loop {
            let finish = self.service.next_finish();
            let next = finish.into_iter().chain(self.events.next_time()).chain(limit).min();
            let delivery = self.transport.next_delivery(next.unwrap_or(Picos::NEVER))?;
            let Some((time, id)) = delivery else { return Ok(next) };
            self.connections[id.index()].carried += 1;
            self.arrive_if_whole(id, time);
        }
    }

    /// Binds a transfer before its first slice, and again after a fault.
    fn connect(&mut self, id: TransferId, slice: u32) -> Result<()> {
        if self.connections.len() <= id.index() {
            self.connections.resize_with(id.index() + 1, Connection::default);
        }
        let connection = &mut self.connections[id.index()];
        let transfer = self.stepper.transfer(id);
        if slice == 0 {
            let path = std::mem::take(&mut connection.path);
            let weight = self.binder.weight(self.stepper.handle(id).operation);
            *connection = Connection {
                path,
                handled: std::mem::take(&mut connection.handled),
                slice_bytes: transfer.slice_bytes(),
                weight,
                ..Connection::default()
            };
        } else if connection.epoch == self.epoch {
            return Ok(());
        }
        connection.epoch = self.epoch;
        self.binder.bind(
            self.stepper.handle(id).operation,
            transfer,
            self.epoch,
            &mut connection.path,
        )?;
        match &connection.path.wire {
            Some(wire) if slice == 0 => {
                self.transport.open(id, transfer, wire, connection.path.latency.rounded())
            }
            _ => Ok(()),
        }
    }

    fn start_phase(&mut self, id: TransferId, phase: SliceStep) -> Result<()> {
        let Connection { path, slice_bytes, weight, .. } = &self.connections[id.index()];
        let loads = [&path.write, &path.forward, &path.receive][phase as usize];
        if loads.is_empty() {
            return self.finish_phase(id, phase);
        }
        self.usage.record(loads, *slice_bytes);
        let cap =
            if matches!(phase, SliceStep::Forward) { path.rate_limit() } else { f64::INFINITY };
        match &mut self.service {
            Service::Fairly(fluid) => fluid.add(loads, *slice_bytes, cap, *weight, (id, phase)),
            Service::InTurn(turns) => turns.add(loads, *slice_bytes, self.now, (id, phase)),
        }
        Ok(())
    }

    fn finish_phase(&mut self, id: TransferId, phase: SliceStep) -> Result<()> {
        let connection = &mut self.connections[id.index()];
        match phase {
            SliceStep::Write => {
                connection.written += 1;
                self.stepper.left(id);
            }
            SliceStep::Forward => connection.forwarded += 1,
            SliceStep::Receive => {
                connection.received += 1;
                if connection.received < connection.launched {
                    self.start_phase(id, SliceStep::Receive)?;
                }
            }
        }
        self.launch_if_free(id)?;
        let Connection { forwarded, received, arrived, handled, .. } =
            &mut self.connections[id.index()];
        handled.resize((*forwarded.min(received) - *arrived) as usize, self.now);
        self.arrive_if_whole(id, Picos::ZERO);
        Ok(())
    }

    fn announce_first_pass(&mut self, id: TransferId, pass: Delay) {
        // Rounded down, so that it never comes after the whole slice, whose arrival ends the transfer.
        let delay = Picos((pass + self.connections[id.index()].path.latency).0 as u64);
        self.events.push(self.now + delay, SliceEvent::BeginToArrive(id));
    }

    /// Hops that started on the first bytes of a slice now have the rest of it.
    fn release_downstream(&mut self, id: TransferId) -> Result<()> {
        for next in self.stepper.downstream(id) {
            if self.stepper.has_left(next) {
                self.launch_if_free(next)?;
            }
        }
        Ok(())
    }

    /// Starts the next written slice on its way, once the one before it has left the sender.
    fn launch_if_free(&mut self, id: TransferId) -> Result<()> {
        let connection = &mut self.connections[id.index()];
        if connection.launched >= connection.written.min(self.stepper.supplied(id))
            || connection.launched > connection.forwarded
        {
            return Ok(());
        }
        connection.launched += 1;
        let receiver_was_idle = connection.received + 1 == connection.launched;
        match connection.path.wire {
            Some(_) => self.transport.send(id, self.now),
            None => connection.carried += 1,
        }
        if let Some(FirstPass::WhenForwarded) = self.connections[id.index()].path.first_pass {
            self.announce_first_pass(id, Delay::ZERO);
        }
        self.start_phase(id, SliceStep::Forward)?;
        if receiver_was_idle { self.start_phase(id, SliceStep::Receive) } else { Ok(()) }
    }

    /// `delivered` is the time of a delivery that was made just now.
    fn arrive_if_whole(&mut self, id: TransferId, delivered: Picos) {
        let connection = &mut self.connections[id.index()];
        while connection.arrived < connection.carried
            && let Some(handled) = connection.handled.pop_front()
        {
            connection.arrived += 1;
            connection.last_arrival = handled.max(delivered);
            self.arrivals += 1;
            if let Some(sent) =
                end_of_stall(connection.path.stall, connection.last_arrival, &mut self.gave_up)
            {
                self.events.push(sent + connection.path.latency.rounded(), SliceEvent::Arrive(id));
            }
        }
    }

    /// How many of a transfer's slices have arrived, and when the last did.
    pub(super) fn progress(&self, id: TransferId) -> (u32, Picos) {
        self.connections
            .get(id.index())
            .map_or((0, Picos::ZERO), |own| (own.arrived, own.last_arrival))
    }

    /// Takes so many slices off each transfer, as if they had been sent. Returns how long they
    /// would have kept the busiest resource; if that is over `most`, it does nothing.
    pub(super) fn skip(&mut self, slices: &[(TransferId, u32)], most: Picos) -> Option<Picos> {
        let mut usage = UsageMeter::new(self.usage.0.len());
        for &(id, count) in slices {
            let Connection { path, slice_bytes, .. } = &self.connections[id.index()];
            usage.record(
                [&path.write, &path.forward, &path.receive].into_iter().flatten(),
                slice_bytes * f64::from(count),
            );
        }
        let busiest = Picos(usage.0.iter().map(|own| own.busy.0).fold(0.0, f64::max).ceil() as u64);
        (busiest <= most).then_some(())?;
        for (all, own) in self.usage.0.iter_mut().zip(usage.0) {
            all.payload_bytes += own.payload_bytes;
            all.busy += own.busy;
        }
        slices.iter().for_each(|&(id, count)| self.stepper.skip(id, count));
        Some(busiest)
    }
}
