//! A port's queue and its link, and the flow control that holds them back.
//!
//! Switches queue at their outputs and store and forward. Credits and PFC count a packet against
//! the input that it came by, from when it arrives until it starts to leave.

use std::collections::VecDeque;

use super::event::{Event, EventKind, List, NONE, PortId};
use super::network::Network;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::cluster::{Cable, QUANTUM};
use crate::model::scenario::FlowControl;

/// A packet's flag for congestion experienced.
pub const MARKED: u16 = 1;
/// Credits are counted in units of this size.
const CREDIT: Bytes = Bytes(64);
/// Times per byte are fixed-point numbers with this many bits after the point.
const FRACTION: u32 = 16;
/// The longest pause that one frame can ask for, in quanta.
const LONGEST_PAUSE: u64 = 65_535;

/// What every packet touches fills one cache line.
#[repr(C, align(64))]
pub struct Port {
    pub busy_until: Picos,
    /// Picoseconds, in fixed point.
    per_byte: u64,
    flight: Picos,
    pub sent_bytes: Bytes,
    pub sent_packets: u64,
    pub queued: Bytes,
    pub queue: List,
    /// For a NIC's port, its place in `senders`.
    pub senders: u32,
    /// It is paused, dead or being flushed.
    pub halted: bool,
    pub dead: bool,
    pub waking: bool,
    stalled: bool,

    pub max_queued: Bytes,
    credits: Bytes,
    /// Credits on their way back, and when each arrives.
    returning: VecDeque<(Picos, Bytes)>,
    paused: bool,
    watched: bool,
    stalled_since: Picos,
    paused_since: Picos,
    flushed_until: Picos,
    pub waited: Picos,
    pub paused_for: Picos,
    pub pause_frames: u64,
    pub marks: u64,
    pub drops: u64,
    pub cnps: u64,
}

impl Port {
    /// How long it has been paused, with any pause that is under way.
    pub fn paused_by(&self, now: Picos) -> Picos {
        self.paused_for + if self.paused { now.since(self.paused_since) } else { Picos::ZERO }
    }

    pub fn new(flight: Picos, credits: Bytes, senders: u32) -> Self {
        Self {
            busy_until: Picos::ZERO,
            per_byte: 0,
            flight,
            sent_bytes: Bytes::ZERO,
            sent_packets: 0,
            queue: List::EMPTY,
            senders,
            halted: false,
            dead: false,
            waking: false,
            stalled: false,
            paused: false,
            watched: false,
            credits,
            returning: VecDeque::new(),
            queued: Bytes::ZERO,
            max_queued: Bytes::ZERO,
            stalled_since: Picos::ZERO,
            paused_since: Picos::ZERO,
            flushed_until: Picos::ZERO,
            waited: Picos::ZERO,
            paused_for: Picos::ZERO,
            pause_frames: 0,
            marks: 0,
            drops: 0,
            cnps: 0,
        }
    }

    pub fn set_rate(&mut self, rate: Option<Rate>) {
        self.dead = rate.is_none();
        self.halted |= self.dead;
        self.per_byte = rate.map_or(self.per_byte, |rate| {
            (rate.picos_per_byte() * f64::from(1 << FRACTION)).ceil() as u64
        });
    }

    #[inline]
    fn time_for(&self, bytes: Bytes) -> Picos {
        let scaled = u128::from(bytes.0) * u128::from(self.per_byte);
        Picos(((scaled + (1 << FRACTION) - 1) >> FRACTION) as u64)
    }

    /// Leaves out what is still to go of the packet that it is sending.
    pub fn sent_by(&self, now: Picos) -> Bytes {
        let unsent = (self.busy_until.since(now).0 << FRACTION).checked_div(self.per_byte);
        Bytes(self.sent_bytes.0.saturating_sub(unsent.unwrap_or(0)))
    }

    /// How long a packet that came now would wait, were the port never held back.
    #[inline]
    pub fn backlog(&self, now: Picos) -> Picos {
        self.busy_until.since(now)
            + if self.queue.is_empty() { Picos::ZERO } else { self.time_for(self.queued) }
    }
}

/// What the far end of a link holds of the packets that came by it.
#[derive(Clone, Default)]
pub struct Ingress {
    /// The switch or NIC that it belongs to, which is also its pool.
    pub owner: u32,
    pub held: Bytes,
    /// Held above the threshold, in its headroom.
    pub over: Bytes,
    headroom: Bytes,
    /// For a credit or a frame to get back to the sender, and then for the sender to obey a pause.
    back: Picos,
    reaction: Picos,
    pausing: bool,
    /// When its latest frame takes effect.
    last_frame: Picos,
}

impl Ingress {
    pub fn new(owner: u32, cable: Cable, headroom: Bytes, reaction: Picos) -> Self {
        Self { owner, headroom, back: cable.delay, reaction, ..Self::default() }
    }

    /// When a frame sent now takes effect. A bucket's events run out of the order of their times,
    /// and a resume must never overtake its pause.
    fn frame_due(&mut self, now: Picos) -> Picos {
        self.last_frame = self.last_frame.max(now + self.back + self.reaction);
        self.last_frame
    }
}

/// A shared buffer.
#[derive(Clone)]
pub struct SharedBuffer {
    free: i64,
    fixed_threshold: Option<Bytes>,
}

impl SharedBuffer {
    pub fn new(size: Bytes, fixed_threshold: Option<Bytes>) -> Self {
        Self { free: size.0 as i64, fixed_threshold }
    }

    /// The most that a queue which now holds `held` may hold.
    #[inline]
    fn threshold(&self, held: Bytes, alpha: f64) -> Bytes {
        let free = self.free.max(0);
        let dynamic = Bytes((alpha * free as f64) as i64 as u64);
        self.fixed_threshold.unwrap_or(dynamic).min(held + Bytes(free as u64))
    }
}

/// A packet takes whole cells of a buffer.
#[inline(always)]
fn in_cells(size: Bytes, cell: Bytes) -> i64 {
    (size.0 as u32).next_multiple_of(cell.0.min(1 << 20) as u32).into()
}

impl Network<'_> {
    /// Sends a packet on if its next port is free, and otherwise queues or drops it.
    #[inline(always)]
    pub(super) fn offer(&mut self, mut packet: Event, out: PortId, now: Picos) {
        let (from, size) = (packet.link, packet.bytes());
        let port = &self.ports[out.index()];
        if port.queue.is_empty() && port.busy_until <= now && self.may_send(out, size, now) {
            self.return_credit(from, size, now);
            self.transmit(packet, out, now);
        } else if self.admit(from, out, size, now) {
            if self
                .transport
                .congestion
                .as_ref()
                .is_some_and(|congestion| congestion.marks_on_arrival)
            {
                self.mark(&mut packet, out);
            }
            let port = &mut self.ports[out.index()];
            self.wheel.store.push(&mut port.queue, packet);
            port.queued += size;
            port.max_queued = port.max_queued.max(port.queued);
            if !port.waking {
                self.serve(out, now);
            }
        } else {
            self.return_credit(from, size, now);
            self.drop_packet(packet.by_field(), out, now);
        }
    }

    /// Takes the credit for a packet, if nothing holds the port back.
    #[inline(always)]
    fn may_send(&mut self, out: PortId, size: Bytes, now: Picos) -> bool {
        let port = &mut self.ports[out.index()];
        if port.halted || self.flow_control != FlowControl::Credit {
            return !port.halted;
        }
        let needed = size.rounded_up_to(CREDIT);
        while let Some(&(_, bytes)) =
            port.returning.front().filter(|&&(time, _)| port.credits < needed && time <= now)
        {
            port.returning.pop_front();
            port.credits += bytes;
        }
        let enough = port.credits >= needed;
        port.credits -= if enough { needed } else { Bytes::ZERO };
        enough
    }

    #[inline(always)]
    pub(super) fn return_credit(&mut self, link: PortId, size: Bytes, now: Picos) {
        if self.flow_control == FlowControl::Credit && link != PortId::NONE {
            let port = &mut self.ports[link.index()];
            let time = now + self.ingresses[link.index()].back;
            port.returning.push_back((time, size.rounded_up_to(CREDIT)));
            if port.stalled {
                self.wake(link, time);
            }
        }
    }

    /// Returns when the port will be free.
    #[inline(always)]
    fn transmit(&mut self, packet: Event, out: PortId, now: Picos) -> Picos {
        let port = &mut self.ports[out.index()];
        if port.stalled {
            port.waited += now.since(port.stalled_since);
            port.stalled = false;
        }
        port.busy_until = now + port.time_for(packet.bytes());
        port.sent_bytes += packet.bytes();
        port.sent_packets += 1;
        self.wheel.schedule(Event { time: port.busy_until + port.flight, link: out, ..packet });
        port.busy_until
    }

    #[inline(always)]
    pub(super) fn wake(&mut self, out: PortId, time: Picos) {
        if !std::mem::replace(&mut self.ports[out.index()].waking, true) {
            self.wheel.remind(time, EventKind::Wake, out.0);
        }
    }

    /// Sends a port's next packet if it can, and sees that it is called again when it next can.
    #[inline(always)]
    pub(super) fn serve(&mut self, out: PortId, now: Picos) {
        let port = &self.ports[out.index()];
        if now < port.busy_until {
            self.wake(out, port.busy_until);
        } else if port.senders == NONE {
            self.serve_queue(out, now);
        } else {
            self.serve_nic(out, now);
        }
    }

    fn serve_queue(&mut self, out: PortId, now: Picos) {
        let Some(size) = self.wheel.store.first(self.ports[out.index()].queue).map(Event::bytes)
        else {
            return;
        };
        if !self.may_send(out, size, now) {
            return self.stall(out, now);
        }
        let mut packet = self.dequeue(out, now);
        if self.transport.congestion.as_ref().is_some_and(|congestion| !congestion.marks_on_arrival)
        {
            self.mark(&mut packet, out);
        }
        let free_at = self.transmit(packet, out, now);
        if !self.ports[out.index()].queue.is_empty() {
            self.wake(out, free_at);
        }
    }

    fn serve_nic(&mut self, out: PortId, now: Picos) {
        let Some(size) = self.next_from_nic(out, now) else { return };
        if !self.may_send(out, size, now) {
            return self.stall(out, now);
        }
        let packet = self.make_packet(out, size, now);
        let free_at = self.transmit(packet, out, now);
        self.wake(out, free_at);
    }

    #[cold]
    fn stall(&mut self, out: PortId, now: Picos) {
        let port = &mut self.ports[out.index()];
        if !std::mem::replace(&mut port.stalled, true) {
            port.stalled_since = now;
        }
        if let Some(&(time, _)) = port.returning.front().filter(|_| !port.halted) {
            self.wake(out, time);
        }
    }

    /// Random early marking, by the bytes in the port's queue.
    #[inline(always)]
    fn mark(&mut self, packet: &mut Event, out: PortId) {
        let port = &mut self.ports[out.index()];
        let Some(ecn) = self.transport.congestion.as_ref().filter(|ecn| port.queued > ecn.ecn_min)
        else {
            return;
        };
        let depth = (port.queued - ecn.ecn_min).as_f64() / (ecn.ecn_max - ecn.ecn_min).as_f64();
        let flags = &mut packet.flags;
        if *flags & MARKED == 0 && (depth > 1.0 || self.random.unit() < depth * ecn.ecn_probability)
        {
            *flags |= MARKED;
            port.marks += 1;
        }
    }

    /// Finds room for a packet that must wait, and pauses its sender if the room is short.
    fn admit(&mut self, from: PortId, out: PortId, size: Bytes, now: Picos) -> bool {
        let port = &self.ports[out.index()];
        if port.halted && (port.dead || now < port.flushed_until) {
            return false;
        } else if from == PortId::NONE || self.flow_control == FlowControl::Credit {
            return true;
        }
        let ingress = &mut self.ingresses[from.index()];
        let alpha = self.transport.buffer.alpha;
        let pool = &mut self.pools[ingress.owner as usize];
        let fits = if self.flow_control == FlowControl::None {
            port.queued + size <= pool.threshold(port.queued, alpha)
        } else if ingress.over == Bytes::ZERO
            && ingress.held + size <= pool.threshold(ingress.held, alpha)
        {
            ingress.held += size;
            true
        } else {
            let fits = ingress.over + size <= ingress.headroom;
            ingress.over += if fits { size } else { Bytes::ZERO };
            // Only a packet's leaving ends a pause, so an input that holds none is not paused.
            if ingress.held + ingress.over > Bytes::ZERO
                && !std::mem::replace(&mut ingress.pausing, true)
            {
                self.wheel.remind(ingress.frame_due(now), EventKind::Pause, from.0);
            }
            fits
        };
        pool.free -= if fits { in_cells(size, self.transport.buffer.cell) } else { 0 };
        self.overflows += u64::from(!fits);
        fits
    }

    /// Takes a port's first packet, and gives back the room that it held.
    #[inline(always)]
    fn dequeue(&mut self, out: PortId, now: Picos) -> Event {
        let port = &mut self.ports[out.index()];
        let packet = self.wheel.store.pop(&mut port.queue);
        let (from, size) = (packet.link, packet.bytes());
        port.queued -= size;
        self.return_credit(from, size, now);
        if from == PortId::NONE || self.flow_control == FlowControl::Credit {
            return packet;
        }
        let ingress = &mut self.ingresses[from.index()];
        let pool = &mut self.pools[ingress.owner as usize];
        pool.free += in_cells(size, self.transport.buffer.cell);
        if self.flow_control == FlowControl::Pfc {
            let from_headroom = size.min(ingress.over);
            ingress.over -= from_headroom;
            ingress.held -= size - from_headroom;
            let has_room = || {
                ingress.held + Bytes(2 * self.mtu.0)
                    <= pool.threshold(ingress.held, self.transport.buffer.alpha)
            };
            if ingress.pausing
                && ingress.over == Bytes::ZERO
                && (ingress.held == Bytes::ZERO || has_room())
            {
                ingress.pausing = false;
                self.wheel.remind(ingress.frame_due(now), EventKind::Resume, from.0);
            }
        }
        packet
    }

    pub(super) fn drop_queue(&mut self, out: PortId, now: Picos) {
        while !self.ports[out.index()].queue.is_empty() {
            let packet = self.dequeue(out, now);
            self.drop_packet(packet.by_field(), out, now);
        }
    }

    pub(super) fn pause(&mut self, out: PortId, now: Picos) {
        let port = &mut self.ports[out.index()];
        port.paused = true;
        port.halted = true;
        port.paused_since = now;
        port.pause_frames += 1;
        if let Some(patience) =
            self.transport.watchdog.filter(|_| port.senders == NONE && !port.watched)
        {
            port.watched = true;
            self.wheel.remind(now + patience, EventKind::Watchdog, out.0);
        }
    }

    pub(super) fn resume(&mut self, out: PortId, now: Picos) {
        let port = &mut self.ports[out.index()];
        let paused_for = now.since(port.paused_since);
        (port.paused, port.halted) = (false, port.dead);
        port.paused_for += paused_for;
        // A pause that outlasts one frame must be asked for again.
        port.pause_frames +=
            paused_for.0 / port.time_for(Bytes(LONGEST_PAUSE * QUANTUM.0)).0.max(1);
        self.serve(out, now);
    }

    /// A switch port that has been paused for too long drops what it holds, and for as long again
    /// all that it cannot send.
    pub(super) fn watch(&mut self, out: PortId, now: Picos) {
        let port = &mut self.ports[out.index()];
        let patience = self.transport.watchdog.unwrap_or_default();
        port.watched = port.paused;
        if !port.paused {
            return;
        } else if now < port.paused_since + patience {
            return self.wheel.remind(port.paused_since + patience, EventKind::Watchdog, out.0);
        }
        port.watched = false;
        port.flushed_until = now + patience;
        self.counters.watchdog_flushes += 1;
        if self.counters.watchdog_flushes == 1 {
            let cause = self
                .waiting_cycle()
                .map_or("a long pause".into(), |cycle| format!("a deadlock ({cycle})"));
            self.notes.push(format!("the PFC watchdog ended {cause} by dropping packets"));
        }
        self.drop_queue(out, now);
    }
}
