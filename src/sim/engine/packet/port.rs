//! A port: it takes its lanes' packets in turn, and sends them down its link.
//!
//! Switches queue at their outputs, and store and forward.

use super::congestion::Stamp;
use super::event::{Device, MARKED, Mail, NONE, Packet, PortId, Reminder};
use super::lane::CONTROL;
use super::network::{Draw, Network};
use super::scheduler::Scheduler;
use super::store::PacketId;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::FlowControl;

/// Times per byte are fixed-point numbers with this many bits after the point.
const FRACTION: u32 = 16;
/// A queue never grows so long.
pub const UNLIMITED: Bytes = Bytes(u64::MAX);

/// What every packet touches is in two cache lines.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Port {
    pub busy_until: Picos,
    /// Picoseconds, in fixed point.
    per_byte: u64,
    /// A bit for each lane that may have something to send, and for each that is paused.
    pub waiting: u64,
    pub paused: u64,
    /// Over all its lanes.
    pub queued: Bytes,
    /// When it is next to be served, if ever. Other reminders are stale.
    wake_at: Picos,
    /// For a credit or a frame to come back to it.
    pub back: Picos,
    /// The partitions of its own end and of the far one.
    pub partitions: [u16; 2],
    pub is_of_nic: bool,
    pub is_dead: bool,
    pub is_stalled: bool,
    last_lane: u8,

    pub flight: Picos,
    pub data_bytes: Bytes,
    pub data_packets: u64,
    pub max_queued: Bytes,
    /// The bytes of queue between which it starts to mark, and marks all.
    pub marks_between: [u32; 2],
    /// The most that one queue may hold.
    pub queue_limit: Bytes,
    /// The device at the far end, and which of its inputs this is. A port inside a NIC has none.
    pub far_end: Device,
    pub input: u16,
    /// See [`crate::model::routing::Router::lane_ranks`].
    pub lane_ranks: [u8; 2],
    pub leads_to_nic: bool,
    /// It is a live link inside one partition, and does nothing to a packet but carry it.
    pub is_plain: bool,
    /// Its queue is in memory of its own.
    pub is_deep: bool,
    pub rest: PortDetails,
}

/// What few packets touch.
#[derive(Default)]
#[repr(C)]
pub struct PortDetails {
    pub control_bytes: Bytes,
    pub control_packets: u64,
    pub marks: u64,
    pub near_end: Device,
    /// At the far end, for each lane; and how long this port goes on after a pause has reached it.
    pub headroom: Bytes,
    pub reaction: Picos,
    /// The chance that each bit is damaged.
    pub bit_error_rate: f64,
    /// From when its own switch avoids it, if it is dead.
    pub noticed_at: Picos,
    stalled_since: Picos,
    pub paused_since: Picos,
    pub waited: Picos,
    pub paused_for: Picos,
    pub pause_frames: u64,
    pub drops: u64,
    pub trims: u64,
    pub cnps: u64,
    pub link_retries: u64,
}

impl Port {
    pub fn new(flight: Picos, back: Picos, [near_end, far_end]: [Device; 2]) -> Self {
        Self {
            flight,
            back,
            far_end,
            wake_at: Picos::NEVER,
            marks_between: [u32::MAX; 2],
            queue_limit: UNLIMITED,
            rest: PortDetails { near_end, ..PortDetails::default() },
            ..Self::default()
        }
    }

    /// The least time in which either end of its link hears of the other.
    pub fn least_delay(&self, flow_control: FlowControl) -> Picos {
        match flow_control {
            FlowControl::Credit => self.flight.min(self.back),
            FlowControl::Pfc => self.flight.min(self.back + self.rest.reaction),
            FlowControl::None => self.flight,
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

    /// Returns the time for a new reminder, if it needs one to be served by then.
    #[inline(always)]
    pub fn wake_by(&mut self, time: Picos) -> Option<Picos> {
        let time = time.max(self.busy_until);
        (time < self.wake_at).then(|| {
            self.wake_at = time;
            time
        })
    }

    #[inline(always)]
    fn start_sending(&mut self, packet: &mut Packet, own: PortId, lane: u8, now: Picos) {
        (packet.link, packet.lane, self.last_lane) = (own, lane, lane);
        self.busy_until = now + self.time_for(packet.bytes());
        if packet.is_data() {
            self.data_bytes += packet.bytes();
            self.data_packets += 1;
        } else {
            self.rest.control_bytes += packet.bytes();
            self.rest.control_packets += 1;
        }
    }

    /// Whether a packet has only to be put on its link.
    #[inline(always)]
    fn is_ready(&self) -> bool {
        self.is_plain && !self.is_stalled
    }

    #[inline(always)]
    fn expect_at_far_end(&self, id: PacketId, scheduler: &mut Scheduler) {
        scheduler.expect(self.busy_until + self.flight, self.far_end, self.input, id);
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
    pub(super) fn offer(&mut self, id: PacketId, out: PortId, now: Picos) {
        let lane = self.next_lane(id, out);
        let (port, packet) = (&mut self.ports[out.index()], &mut self.packets[id]);
        let size = packet.bytes();
        if port.waiting != 0 || port.busy_until > now {
            self.enqueue(id, out, lane, now);
        } else if port.is_ready() && self.flow_control != FlowControl::Credit && port.paused == 0 {
            port.start_sending(packet, out, lane, now);
            port.expect_at_far_end(id, &mut self.scheduler);
        } else if self.take_room(out, lane, size, now) {
            self.return_credit(id, now);
            self.transmit(id, out, lane, now);
        } else {
            self.enqueue(id, out, lane, now);
        }
    }

    #[inline(always)]
    fn next_lane(&self, id: PacketId, out: PortId) -> u8 {
        let packet = &self.packets[id];
        let moves_on = self.virtual_lanes > 1
            && packet.lane != CONTROL
            && packet.link != PortId::NONE
            && self.ports[out.index()].lane_ranks[0]
                < self.ports[packet.link.index()].lane_ranks[1];
        packet.lane
            + u8::from(moves_on && !usize::from(packet.lane).is_multiple_of(self.virtual_lanes))
    }

    /// For a port of the device that is at work.
    #[inline(always)]
    pub(super) fn wake(&mut self, out: PortId, time: Picos) {
        if let Some(time) = self.ports[out.index()].wake_by(time) {
            self.scheduler.remind(time, Reminder::Wake, out.0, 0);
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
            if let Some(id) = self.take_next(out, lane, now) {
                self.transmit(id, out, lane, now);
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
        while let Some(sender) = self.starved.pop() {
            self.send_probes(sender, now);
        }
    }

    /// A lane's next packet, if it has one that may go. At a NIC, replies go before data.
    #[inline(always)]
    fn take_next(&mut self, out: PortId, lane: u8, now: Picos) -> Option<PacketId> {
        let Some(id) = self.lane(out, lane).queue.first() else {
            return self.take_from_senders(out, lane, now);
        };
        self.take_room_or_wait(out, lane, self.packets[id].bytes(), now)?;
        self.give_room_back(id, out, now);
        let index = self.lane_index(out, lane);
        let (port, own) = (&mut self.ports[out.index()], &mut self.lanes[index]);
        port.queued -= own.pop(&mut self.packets).1;
        let is_idle =
            own.queue.is_empty() & (!port.is_of_nic || self.waits[index].senders.is_empty());
        port.waiting &= !(u64::from(is_idle) << lane);
        let queued = own.queued;
        if queued.0 > port.marks_between[0].into() && !self.marks_on_arrival {
            self.mark_by_chance(id, out, queued, now);
        }
        Some(id)
    }

    /// Puts a packet on a free link.
    #[inline(always)]
    fn transmit(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        let port = &mut self.ports[out.index()];
        if !port.is_ready() {
            return self.transmit_with_care(id, out, lane, now);
        }
        port.start_sending(&mut self.packets[id], out, lane, now);
        port.expect_at_far_end(id, &mut self.scheduler);
    }

    #[inline(never)]
    fn transmit_with_care(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        if self.rules.has_telemetry {
            self.stamp(id, out, lane, now);
        }
        let size = self.packets[id].bytes();
        self.arbiter.charge(out.index(), lane, size);
        let port = &mut self.ports[out.index()];
        if std::mem::take(&mut port.is_stalled) {
            port.rest.waited += now.since(port.rest.stalled_since);
        }
        if port.is_dead {
            (port.busy_until, port.last_lane) = (now + port.time_for(size), lane);
            return self.drop_packet(id, out, now);
        }
        port.start_sending(&mut self.packets[id], out, lane, now);
        if self.has_bit_errors && self.spec.transport.has_link_retry {
            self.retry_on_link(size, out, now);
        }
        let port = &self.ports[out.index()];
        // A switch sends on the head of a train while the rest is still coming.
        let sent = match self.rules.train {
            train if train > 1 && !port.leads_to_nic => {
                now + Picos((port.busy_until - now).0.div_ceil(train.into()))
            }
            _ => port.busy_until,
        };
        let (time, partition) = (sent + port.flight, port.partitions[1]);
        if port.far_end.0 == NONE {
            self.scheduler.remind(time, Reminder::Drained, id.0, 0);
        } else if partition == self.partition {
            self.scheduler.expect(time, port.far_end, port.input, id);
        } else {
            let packet = self.packets.remove(id);
            self.send_mail(partition, time, Mail::Packet(time, packet));
        }
    }

    /// The chance that a packet of this size has a bit damaged on this link.
    pub(super) fn damage(&self, size: Bytes, link: PortId) -> f64 {
        -(8.0 * size.as_f64() * (-self.ports[link.index()].rest.bit_error_rate).ln_1p()).exp_m1()
    }

    /// A link that sends a damaged packet again stands still for one round trip of its own.
    #[cold]
    fn retry_on_link(&mut self, size: Bytes, out: PortId, now: Picos) {
        // Each copy may be damaged in its turn, so their number is geometric.
        let retries =
            ((1.0 - self.draw(Draw::BitError, out, now)).ln() / self.damage(size, out).ln()) as u64;
        let port = &mut self.ports[out.index()];
        port.busy_until += Picos(retries * (port.back + port.back + port.time_for(size)).0);
        port.rest.link_retries += retries;
    }

    /// Adds this port's telemetry to a data packet's.
    #[inline(never)]
    fn stamp(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        let port = &self.ports[out.index()];
        if !self.packets[id].is_data() || port.is_of_nic || port.far_end.0 == NONE {
            return;
        }
        let stamp =
            Stamp { time: now, sent: port.sent_bytes(), queued: self.lane(out, lane).queued };
        let packet = &mut self.packets[id];
        let before = self.stamps.insert((out, packet.qp), stamp);
        if let Some((before, rate)) = before.zip(self.fabric.rate(out.edge(), self.epoch)) {
            let round_trip = self.connections[packet.qp.index()].round_trip;
            packet.word = stamp.added_to(packet.word, before, rate, round_trip);
        }
    }

    /// Random early marking, by the bytes in the lane's queue.
    #[inline(always)]
    pub(super) fn mark(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        let queued = self.lane(out, lane).queued;
        if queued.0 > self.ports[out.index()].marks_between[0].into() {
            self.mark_by_chance(id, out, queued, now);
        }
    }

    #[inline(never)]
    fn mark_by_chance(&mut self, id: PacketId, out: PortId, queued: Bytes, now: Picos) {
        let [min, max] = self.ports[out.index()].marks_between.map(|bytes| Bytes(bytes.into()));
        let packet = &self.packets[id];
        if !packet.is_data() {
            return;
        }
        let link = if self.marks_on_arrival { packet.link } else { out };
        let chance = match queued > max {
            true => 1.0,
            false => self.mark_probability * (queued - min).as_f64() / (max - min).as_f64(),
        };
        // Each mark in a train may cause a CNP, but one ACK answers for them all.
        let packets = if self.rules.cnp_gap.is_some() { self.rules.train } else { 1 };
        let marks = (chance * f64::from(packets - packet.cumulative)
            + self.draw(Draw::Mark, link, now)) as u32;
        if marks > 0 {
            self.packets[id].cumulative += marks;
            self.packets[id].flags |= MARKED;
            self.ports[out.index()].rest.marks += 1;
        }
    }
}
