//! Whether there is room for a packet: credits, PFC and its watchdog, and trimming.
//!
//! Credits and PFC count a packet against the lane of the input that it came by, from when it
//! arrives until it starts to leave. Credits and pause frames pass every queue.

use super::event::{Mail, ON_LAST_HOP, Packet, PacketKind, PortId, Reminder};
use super::lane::CONTROL;
use super::network::{Draw, Network};
use super::port::UNLIMITED;
use super::store::PacketId;
use crate::base::units::{Bytes, Picos};
use crate::model::cluster::{CREDIT, QUANTUM};
use crate::model::scenario::FlowControl;

/// The longest pause that one frame can ask for, in quanta.
const LONGEST_PAUSE: u64 = 65_535;
/// Where a port's queue has a limit, its control lane may hold so many times that.
const CONTROL_QUEUES: u64 = 2;

impl Network<'_> {
    /// Takes the credit for a packet, if nothing holds its lane back. A dead link swallows all.
    #[inline(always)]
    pub(super) fn take_room(&mut self, out: PortId, lane: u8, size: Bytes, now: Picos) -> bool {
        let port = &self.ports[out.index()];
        if port.is_dead || lane == CONTROL {
            return true;
        } else if self.flow_control != FlowControl::Credit {
            return port.paused >> lane & 1 == 0;
        }
        let needed = size.rounded_up_to(CREDIT);
        let lane = self.lane_mut(out, lane);
        lane.collect_credits(needed, now);
        let is_enough = lane.credits >= needed;
        lane.credits -= if is_enough { needed } else { Bytes::ZERO };
        is_enough
    }

    /// As [`Self::take_room`], and a lane that lacks credit is served again when some has come.
    #[inline(always)]
    pub(super) fn take_room_or_wait(
        &mut self,
        out: PortId,
        lane: u8,
        size: Bytes,
        now: Picos,
    ) -> Option<()> {
        if self.take_room(out, lane, size, now) {
            return Some(());
        }
        self.wait_for_credit(out, lane);
        None
    }

    #[inline(never)]
    fn wait_for_credit(&mut self, out: PortId, lane: u8) {
        match self.lane(out, lane).returning.front() {
            Some(&(time, _)) => self.wake(out, time),
            None => self.waits(out, lane).awaits_credit = true,
        }
    }

    /// A packet has left the input that it came by.
    #[inline(always)]
    pub(super) fn return_credit(&mut self, id: PacketId, now: Picos) {
        if self.flow_control == FlowControl::Credit && Self::is_counted(&self.packets[id]) {
            self.send_credit(id, now);
        }
    }

    #[inline(never)]
    fn send_credit(&mut self, id: PacketId, now: Picos) {
        let Packet { link: port, lane, .. } = self.packets[id];
        let input = &self.ports[port.index()];
        let (time, size) = (now + input.back, self.packets[id].bytes().rounded_up_to(CREDIT));
        match input.partitions[0] {
            own if own == self.partition => self.take_credit(port, lane, time, size),
            other => self.send_mail(other, time, Mail::Credit { time, size, port, lane }),
        }
    }

    /// Of a credit that arrives at `time`. It makes no difference how long before that it is known.
    #[inline(always)]
    pub(super) fn take_credit(&mut self, out: PortId, lane: u8, time: Picos, size: Bytes) {
        let returning = &mut self.lane_mut(out, lane).returning;
        returning.push_back((time, size));
        if returning.len() == 1
            && std::mem::take(&mut self.waits(out, lane).awaits_credit)
            && let Some(time) = self.ports[out.index()].wake_by(time)
        {
            let device = self.ports[out.index()].rest.near_end;
            self.scheduler.remind_later(device, time, Reminder::Wake, out.0, 0);
        }
    }

    #[inline(always)]
    fn is_counted(packet: &Packet) -> bool {
        packet.link != PortId::NONE && packet.lane != CONTROL
    }

    pub(super) fn enqueue(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        if !self.admit(id, out, lane, now) {
            return self.turn_away(id, out, lane, now);
        }
        if self.marks_on_arrival {
            self.mark(id, out, lane, now);
        }
        let (index, size) = (self.lane_index(out, lane), self.packets[id].bytes());
        let (port, own) = (&mut self.ports[out.index()], &mut self.lanes[index]);
        self.packets.push(&mut own.queue, id);
        own.queued += size;
        port.queued += size;
        port.max_queued = port.max_queued.max(port.queued);
        port.waiting |= 1 << lane;
        self.serve(out, now);
    }

    #[cold]
    fn turn_away(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        self.return_credit(id, now);
        let can_trim = self.spec.transport.trims && self.packets[id].is_data();
        match can_trim && !self.ports[out.index()].is_dead {
            true => self.trim(id, out, lane, now),
            false => self.drop_packet(id, out, now),
        }
    }

    /// Cuts to its header the newcomer or the last packet queued, by the toss of a coin.
    fn trim(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) {
        let mut packet = self.packets[id];
        let is_last_trimmed = self.draw(Draw::Trim, packet.link, now) < 0.5;
        let is_like = |&last: &PacketId| {
            self.packets[last].is_data() && self.packets[last].size == packet.size
        };
        if let Some(last) =
            self.lane(out, lane).queue.last().filter(is_like).filter(|_| is_last_trimmed)
        {
            std::mem::swap(&mut self.packets[last], &mut packet);
        }
        let port = &mut self.ports[out.index()];
        port.rest.trims += 1;
        let size = self.spec.transport.control_packet.min(packet.bytes());
        self.bytes_ended += packet.bytes() - size;
        let flags = packet.flags | if port.leads_to_nic { ON_LAST_HOP } else { 0 };
        self.packets[id] = Packet {
            kind: PacketKind::Trimmed,
            size: size.0 as u32,
            flags,
            lane: CONTROL,
            ..packet
        };
        self.enqueue(id, out, CONTROL, now);
    }

    /// Finds room for a packet that must wait, and pauses its sender if the room is short.
    #[inline(always)]
    fn admit(&mut self, id: PacketId, out: PortId, lane: u8, now: Picos) -> bool {
        let packet = &self.packets[id];
        let port = &self.ports[out.index()];
        let own = self.lane(out, lane);
        let size = packet.bytes();
        if port.is_dead || now < own.flushed_until {
            return false;
        } else if lane == CONTROL {
            return port.is_of_nic
                || (own.queued + size).0.div_ceil(CONTROL_QUEUES) <= port.queue_limit.0;
        } else if packet.link == PortId::NONE || self.flow_control == FlowControl::Credit {
            return true;
        }
        let (queued, index) = (own.queued, self.lane_index(packet.link, packet.lane));
        let pool = &mut self.pools[self.scheduler.device.index()];
        let fits =
            match (self.flow_control, Some(port.queue_limit).filter(|&limit| limit < UNLIMITED)) {
                (FlowControl::None, Some(limit)) if port.is_deep => return queued + size <= limit,
                (FlowControl::None, Some(limit)) => queued + size <= limit && size <= pool.free(),
                (FlowControl::None, None) => queued + size <= pool.threshold(queued),
                _ => {
                    let ingress = &mut self.ingresses[index];
                    if ingress.over == Bytes::ZERO
                        && ingress.held + size <= pool.threshold(ingress.held)
                    {
                        ingress.held += size;
                        pool.take(packet.size);
                        return true;
                    }
                    return self.use_headroom(id, now);
                }
            };
        if fits {
            pool.take(packet.size);
        }
        fits
    }

    #[inline(never)]
    fn use_headroom(&mut self, id: PacketId, now: Picos) -> bool {
        let packet = &self.packets[id];
        let input = &self.ports[packet.link.index()];
        let index = self.lane_index(packet.link, packet.lane);
        let ingress = &mut self.ingresses[index];
        let fits = ingress.over + packet.bytes() <= input.rest.headroom;
        if fits {
            ingress.over += packet.bytes();
            self.pools[self.scheduler.device.index()].take(packet.size);
        }
        self.overflows += u64::from(!fits);
        // Only a packet's leaving ends a pause, so an input that holds none is not paused.
        if ingress.held + ingress.over > Bytes::ZERO
            && !std::mem::replace(&mut ingress.is_pausing, true)
        {
            self.send_frame(Reminder::Pause, id, now);
        }
        fits
    }

    /// To the port that a packet came from. Frames take effect in the order in which they were sent.
    #[inline(never)]
    fn send_frame(&mut self, kind: Reminder, id: PacketId, now: Picos) {
        let Packet { link: port, lane, .. } = self.packets[id];
        let input = &self.ports[port.index()];
        let index = self.lane_index(port, lane);
        let time = (now + input.back + input.rest.reaction)
            .max(self.ingresses[index].last_frame + Picos(1));
        self.ingresses[index].last_frame = time;
        match input.partitions[0] {
            own if own == self.partition => self.take_frame(time, kind, port, lane),
            other => self.send_mail(other, time, Mail::Frame { time, kind, port, lane }),
        }
    }

    pub(super) fn take_frame(&mut self, time: Picos, kind: Reminder, port: PortId, lane: u8) {
        self.scheduler.remind_later(
            self.ports[port.index()].rest.near_end,
            time,
            kind,
            port.0,
            lane,
        );
    }

    /// For a packet that leaves a queue of this port.
    #[inline(always)]
    pub(super) fn give_room_back(&mut self, id: PacketId, out: PortId, now: Picos) {
        if self.flow_control == FlowControl::Credit {
            return self.return_credit(id, now);
        }
        let packet = &self.packets[id];
        if !Self::is_counted(packet) || self.ports[out.index()].is_deep {
            return;
        }
        let size = packet.bytes();
        let index = self.lane_index(packet.link, packet.lane);
        let pool = &mut self.pools[self.scheduler.device.index()];
        pool.give_back(packet.size);
        if self.flow_control == FlowControl::Pfc {
            let ingress = &mut self.ingresses[index];
            let from_headroom = size.min(ingress.over);
            ingress.over -= from_headroom;
            ingress.held -= size - from_headroom;
            let has_room =
                || ingress.held + Bytes(2 * self.rules.mtu.0) <= pool.threshold(ingress.held);
            if ingress.is_pausing
                && ingress.over == Bytes::ZERO
                && (ingress.held == Bytes::ZERO || has_room())
            {
                ingress.is_pausing = false;
                self.send_frame(Reminder::Resume, id, now);
            }
        }
    }

    pub(super) fn drop_queue(&mut self, out: PortId, lane: u8, now: Picos) {
        while !self.lane(out, lane).queue.is_empty() {
            let index = self.lane_index(out, lane);
            let (id, size) = self.lanes[index].pop(&mut self.packets);
            self.ports[out.index()].queued -= size;
            self.give_room_back(id, out, now);
            self.drop_packet(id, out, now);
        }
    }

    pub(super) fn pause(&mut self, out: PortId, lane: u8, now: Picos) {
        let port = &mut self.ports[out.index()];
        if port.paused == 0 {
            port.rest.paused_since = now;
        }
        port.paused |= 1 << lane;
        port.rest.pause_frames += 1;
        let patience = self.spec.transport.watchdog.filter(|_| !port.is_of_nic);
        let own = self.waits(out, lane);
        own.paused_since = now;
        if let Some(patience) = patience.filter(|_| !std::mem::replace(&mut own.is_watched, true)) {
            self.scheduler.remind(now + patience, Reminder::Watchdog, out.0, lane);
        }
    }

    pub(super) fn resume(&mut self, out: PortId, lane: u8, now: Picos) {
        let paused_for = now.since(self.waits(out, lane).paused_since);
        let port = &mut self.ports[out.index()];
        port.paused &= !(1 << lane);
        if port.paused == 0 {
            port.rest.paused_for += now.since(port.rest.paused_since);
        }
        // A pause that outlasts one frame must be asked for again.
        port.rest.pause_frames +=
            paused_for.0 / port.time_for(Bytes(LONGEST_PAUSE * QUANTUM.0)).0.max(1);
        self.serve(out, now);
    }

    /// A switch's lane that has been paused for too long drops what it holds, and for as long again
    /// all that it cannot send.
    pub(super) fn watch(&mut self, out: PortId, lane: u8, now: Picos) {
        let is_paused = self.ports[out.index()].paused >> lane & 1 == 1;
        let patience = self.spec.transport.watchdog.unwrap_or_default();
        let own = self.waits(out, lane);
        let due = own.paused_since + patience;
        own.is_watched = is_paused && now < due;
        if own.is_watched {
            return self.scheduler.remind(due, Reminder::Watchdog, out.0, lane);
        } else if !is_paused {
            return;
        }
        self.lane_mut(out, lane).flushed_until = now + patience;
        self.watchdog_flushes += 1;
        if self.watchdog_flushes == 1 {
            let cause = self
                .waiting_cycle()
                .map_or("a long pause".into(), |cycle| format!("a deadlock ({cycle})"));
            self.notes.push(format!("the PFC watchdog ended {cause} by dropping packets"));
        }
        self.drop_queue(out, lane, now);
    }
}
