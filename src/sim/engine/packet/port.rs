//! A port: it takes its lanes' packets in turn, and sends them down its link.
//!
//! Switches queue at their outputs, and store and forward.

use super::congestion::Stamp;
use super::event::{Event, EventKind, MARKED, PortId, QpId};
use super::lane::CONTROL;
use super::network::{Draw, Network};
use crate::base::units::{Bytes, Picos, Rate};

/// Times per byte are fixed-point numbers with this many bits after the point.
const FRACTION: u32 = 16;
/// A queue never grows so long.
pub const UNLIMITED: Bytes = Bytes(u64::MAX);

/// What every packet touches is in one cache line, and what a queued one does in the next.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Port {
    pub busy_until: Picos,
    /// Picoseconds, in fixed point.
    per_byte: u64,
    pub flight: Picos,
    pub data_bytes: Bytes,
    pub data_packets: u64,
    /// A bit for each lane that may have something to send, and for each that is paused.
    pub waiting: u64,
    pub paused: u64,
    /// The partitions of its own end and of the far one.
    pub partitions: [u16; 2],
    pub is_of_nic: bool,
    pub is_dead: bool,
    pub is_stalled: bool,
    last_lane: u8,

    /// Over all its lanes; and the most that has been.
    pub queued: Bytes,
    pub max_queued: Bytes,
    /// When it is next to be served, if ever. Other reminders are stale.
    wake_at: Picos,
    /// The bytes of queue between which it starts to mark, and marks all.
    pub marks_between: [u32; 2],
    /// The most that one queue may hold.
    pub queue_limit: Bytes,
    /// For a credit or a frame to come back to it.
    pub back: Picos,
    /// The switch or NIC at the far end, by its place among the pools.
    pub far_end: u32,
    /// See [`crate::model::routing::Router::lane_ranks`].
    pub lane_ranks: [u8; 2],
    pub leads_to_nic: bool,
    /// Its queue is in memory of its own.
    pub is_deep: bool,
    pub rest: Box<PortDetails>,
}

/// What few packets touch.
#[derive(Default)]
pub struct PortDetails {
    /// At the far end, for each lane; and how long this port goes on after a pause has reached it.
    pub headroom: Bytes,
    pub reaction: Picos,
    /// The chance that each bit is damaged.
    pub bit_error_rate: f64,
    /// From when its own switch avoids it, if it is dead.
    pub noticed_at: Picos,
    stalled_since: Picos,
    pub paused_since: Picos,
    pub control_bytes: Bytes,
    pub control_packets: u64,
    pub waited: Picos,
    pub paused_for: Picos,
    pub pause_frames: u64,
    pub marks: u64,
    pub drops: u64,
    pub trims: u64,
    pub cnps: u64,
    pub link_retries: u64,
}

impl Port {
    pub fn new(flight: Picos, back: Picos, far_end: u32) -> Self {
        Self {
            flight,
            back,
            far_end,
            wake_at: Picos::NEVER,
            marks_between: [u32::MAX; 2],
            queue_limit: UNLIMITED,
            ..Self::default()
        }
    }

    /// How long it has been paused, with any pause that is under way.
    pub fn paused_by(&self, now: Picos) -> Picos {
        self.rest.paused_for
            + if self.paused != 0 { now.since(self.rest.paused_since) } else { Picos::ZERO }
    }

    pub fn set_rate(&mut self, rate: Rate) {
        self.per_byte = (rate.picos_per_byte() * f64::from(1 << FRACTION)).ceil() as u64;
    }

    #[inline]
    pub fn is_known_dead(&self, now: Picos) -> bool {
        self.is_dead && now >= self.rest.noticed_at
    }

    #[inline]
    pub fn time_for(&self, bytes: Bytes) -> Picos {
        let scaled = u128::from(bytes.0) * u128::from(self.per_byte);
        Picos(((scaled + (1 << FRACTION) - 1) >> FRACTION) as u64)
    }

    pub fn sent_bytes(&self) -> Bytes {
        self.data_bytes + self.rest.control_bytes
    }

    /// How long a packet that came now would wait, were the port never held back.
    #[inline]
    pub fn backlog(&self, now: Picos) -> Picos {
        self.busy_until.since(now)
            + if self.waiting == 0 { Picos::ZERO } else { self.time_for(self.queued) }
    }
}

impl Network<'_> {
    /// Sends a packet on if its next port is free, and otherwise queues, trims or drops it.
    #[inline(always)]
    pub(super) fn offer(&mut self, packet: Event, out: PortId, now: Picos) {
        let lane = self.next_lane(&packet, out);
        let port = &self.ports[out.index()];
        if port.waiting == 0
            && port.busy_until <= now
            && self.take_room(out, lane, packet.bytes(), now)
        {
            self.return_credit(&packet, now);
            self.transmit(packet, out, lane, now);
        } else {
            self.enqueue(packet.by_field(), out, lane, now);
        }
    }

    #[inline(always)]
    fn next_lane(&self, packet: &Event, out: PortId) -> u8 {
        let moves_on = self.virtual_lanes > 1
            && packet.lane != CONTROL
            && packet.link != PortId::NONE
            && self.ports[out.index()].lane_ranks[0]
                < self.ports[packet.link.index()].lane_ranks[1];
        packet.lane
            + u8::from(moves_on && !usize::from(packet.lane).is_multiple_of(self.virtual_lanes))
    }

    #[inline(always)]
    pub(super) fn wake(&mut self, out: PortId, time: Picos) {
        let port = &mut self.ports[out.index()];
        let time = time.max(port.busy_until);
        if time < port.wake_at {
            port.wake_at = time;
            self.wheel.remind(time, EventKind::Wake, out.0);
        }
    }

    #[inline(always)]
    pub(super) fn woken(&mut self, out: PortId, now: Picos) {
        let wake_at = &mut self.ports[out.index()].wake_at;
        if *wake_at == now {
            *wake_at = Picos::NEVER;
            self.serve(out, now);
        }
    }

    /// Sends a port's next packet if it can, and sees that it is called again when it next can.
    #[inline(always)]
    pub(super) fn serve(&mut self, out: PortId, now: Picos) {
        match now < self.ports[out.index()].busy_until {
            true => self.wake(out, now),
            false => self.serve_free(out, now),
        }
    }

    fn serve_free(&mut self, out: PortId, now: Picos) {
        let mut untried = self.ports[out.index()].waiting;
        while untried != 0 {
            let lane = self.arbiter.next(out.index(), untried, self.ports[out.index()].last_lane);
            if self.serve_lane(out, lane, now) {
                break;
            }
            untried &= !(1 << lane);
        }
        let port = &mut self.ports[out.index()];
        if port.waiting != 0 && untried != 0 {
            self.wake(out, now);
        } else if port.waiting != 0 && !std::mem::replace(&mut port.is_stalled, true) {
            port.rest.stalled_since = now;
        }
        while let Some(qp) = self.starved.pop() {
            self.send_probes(qp, now);
        }
    }

    /// Returns whether it sent a packet. At a NIC, replies go before data.
    #[inline(always)]
    fn serve_lane(&mut self, out: PortId, lane: u8, now: Picos) -> bool {
        let queued = self.wheel.store.first(self.lane(out, lane).queue).map(Event::bytes);
        let Some(size) = queued.or_else(|| self.next_from_senders(out, lane, now)) else {
            self.ports[out.index()].waiting &= !(1 << lane);
            return false;
        };
        if !self.take_room(out, lane, size, now) {
            match self.lane(out, lane).returning.front() {
                Some(&(time, _)) => self.wake(out, time),
                None => self.waits(out, lane).awaits_credit = true,
            }
            return false;
        }
        let packet = if queued.is_some() {
            let mut packet = self.dequeue(out, lane, now);
            if !self.marks_on_arrival {
                self.mark(&mut packet, out, lane, now);
            }
            packet
        } else {
            self.make_packet(out, lane, size, now)
        };
        if self.lane(out, lane).queue.is_empty()
            && (!self.ports[out.index()].is_of_nic || self.waits(out, lane).senders.is_empty())
        {
            self.ports[out.index()].waiting &= !(1 << lane);
        }
        self.transmit(packet, out, lane, now);
        true
    }

    #[inline(always)]
    fn transmit(&mut self, mut packet: Event, out: PortId, lane: u8, now: Picos) {
        if self.rules.has_telemetry && packet.kind == EventKind::Data {
            packet.word = self.stamped(packet.word, packet.qp(), out, lane, now);
        }
        self.arbiter.charge(out.index(), lane, packet.bytes());
        let port = &mut self.ports[out.index()];
        if port.is_stalled {
            port.rest.waited += now.since(port.rest.stalled_since);
            port.is_stalled = false;
        }
        port.busy_until = now + port.time_for(packet.bytes());
        port.last_lane = lane;
        if port.is_dead {
            return self.drop_packet(packet.by_field(), out, now);
        } else if packet.kind == EventKind::Data {
            port.data_bytes += packet.bytes();
            port.data_packets += 1;
        } else {
            port.rest.control_bytes += packet.bytes();
            port.rest.control_packets += 1;
        }
        if self.has_bit_errors && self.spec.transport.has_link_retry {
            self.retry_on_link(&packet.by_field(), out, now);
        }
        let port = &self.ports[out.index()];
        // A switch sends on the head of a train while the rest is still coming.
        let sent = match self.spec.train {
            train if train > 1 && !port.leads_to_nic => {
                now + Picos((port.busy_until - now).0.div_ceil(train.into()))
            }
            _ => port.busy_until,
        };
        self.send_to(
            port.partitions[1],
            Event { time: sent + port.flight, link: out, lane, ..packet },
        );
    }

    /// Whether a packet that is on this link now has a bit damaged.
    pub(super) fn is_damaged(&self, packet: &Event, link: PortId, now: Picos) -> bool {
        let rate = self.ports[link.index()].rest.bit_error_rate;
        rate > 0.0
            && self.draw(Draw::BitError, link, now)
                >= (8.0 * f64::from(packet.size) * (-rate).ln_1p()).exp()
    }

    /// A link that sends a damaged packet again stands still for one round trip of its own.
    #[cold]
    fn retry_on_link(&mut self, packet: &Event, out: PortId, now: Picos) {
        let rate = self.ports[out.index()].rest.bit_error_rate;
        let damaged = -(8.0 * f64::from(packet.size) * (-rate).ln_1p()).exp_m1();
        // Each copy may be damaged in its turn, so their number is geometric.
        let retries = ((1.0 - self.draw(Draw::BitError, out, now)).ln() / damaged.ln()) as u64;
        let port = &mut self.ports[out.index()];
        port.busy_until +=
            Picos(retries * (port.back + port.back + port.time_for(packet.bytes())).0);
        port.rest.link_retries += retries;
    }

    /// A packet's telemetry, with that of this port.
    fn stamped(&mut self, word: u64, qp: QpId, out: PortId, lane: u8, now: Picos) -> u64 {
        let port = &self.ports[out.index()];
        if port.is_of_nic || out.index() >= self.fabric.graph.edge_count() {
            return word;
        }
        let stamp =
            Stamp { time: now, sent: port.sent_bytes(), queued: self.lane(out, lane).queued };
        let before =
            self.stamps.insert((out, qp), stamp).zip(self.fabric.rate(out.edge(), self.epoch));
        before.map_or(word, |(before, rate)| {
            stamp.added_to(word, before, rate, self.connections[qp.index()].round_trip)
        })
    }

    /// Random early marking, by the bytes in the lane's queue.
    #[inline(always)]
    pub(super) fn mark(&mut self, packet: &mut Event, out: PortId, lane: u8, now: Picos) {
        let [min, max] = self.ports[out.index()].marks_between.map(|bytes| Bytes(bytes.into()));
        let queued = self.lane(out, lane).queued;
        if queued <= min || packet.kind != EventKind::Data {
            return;
        }
        let link = if self.marks_on_arrival { packet.link } else { out };
        let chance = match queued > max {
            true => 1.0,
            false => self.mark_probability * (queued - min).as_f64() / (max - min).as_f64(),
        };
        // Each mark in a train may cause a CNP, but one ACK answers for them all.
        let packets = if self.rules.cnp_gap.is_some() { self.spec.train } else { 1 };
        let marks = (chance * f64::from(packets - packet.cumulative)
            + self.draw(Draw::Mark, link, now)) as u32;
        if marks > 0 {
            packet.cumulative += marks;
            packet.flags |= MARKED;
            self.ports[out.index()].rest.marks += 1;
        }
    }
}
