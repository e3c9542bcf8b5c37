//! NICs: their queue pairs take turns at their ports, and their replies go out as packets.

use super::congestion::{Demand, Granter, Line};
use super::connection::{Connection, Sink};
use super::event::{
    ASKS, MARKED, ON_LAST_HOP, Packet, PacketKind, PortId, QpId, RESENT, Reminder, Route, SenderId,
    TIMED,
};
use super::lane::CONTROL;
use super::network::Network;
use super::prefetch::Lines;
use super::receiver::{Receiver, reply_to};
use super::sender::{Readiness, Sender};
use super::store::PacketId;
use crate::base::error::Result;
use crate::base::random::{below, mix};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::routing::RetryTimer;
use crate::model::scenario::Rule;

/// A sender, and its place in its NIC's order of service.
#[repr(C, align(64))]
pub struct SendQueue {
    pub lines: Lines,
    pub sender: Sender,
    pub qp: QpId,
    /// It is not a branch of a SHARP tree.
    is_acknowledged: bool,
    /// The plane of the port at which it waits, or last did.
    plane: u8,
    is_listed: bool,
    /// When it is to be reminded of its pace, and of its timer. Other reminders are stale.
    pace_at: Picos,
    timer_at: Picos,
}

impl Network<'_> {
    pub(super) fn add_sender(
        &mut self,
        qp: QpId,
        connection: &Connection,
        line: Line,
        timer: RetryTimer,
    ) -> SenderId {
        self.send_queues.push(SendQueue {
            lines: Lines::default(),
            sender: Sender::new(&self.rules, line, timer, mix(connection.salt.into())),
            qp,
            is_acknowledged: connection.pair.is_some(),
            plane: connection.home_plane,
            is_listed: false,
            pace_at: Picos::NEVER,
            timer_at: Picos::NEVER,
        });
        SenderId::new(self.send_queues.len() - 1)
    }

    pub(super) fn add_receiver(&mut self, connection: &Connection, line: Line) -> u32 {
        let mut receiver = Receiver::default();
        if let (Some(Rule::Rccc(settings)), Some(pair)) = (self.rules.congestion, connection.pair) {
            receiver.demand = Demand::new(settings, line);
            let nic = self.fabric.nic(pair.to).index();
            let rate = Rate::from_gbs(self.fabric.nic_gbs(pair.to, 0));
            let seed = self.router.seed() ^ nic as u64;
            self.granters.entry(nic as u32).or_insert_with(|| {
                Granter::new(settings, rate, self.oversubscription, line.round_trip, seed)
            });
        }
        self.receivers.push(receiver);
        self.receivers.len() as u32 - 1
    }

    /// For a network that is one partition. The receiver is told of its arrival by `tag`.
    #[cfg(test)]
    pub fn post(&mut self, qp: QpId, bytes: Bytes, tag: u64, now: Picos) -> Result<()> {
        let connection = &self.connections[qp.index()];
        self.scheduler.device =
            self.ports[connection.way(0, false).first_link.index()].rest.near_end;
        let receiver = connection.receiver;
        let end = self.write(connection.sender, bytes, 0, now)?;
        self.receivers[receiver as usize].post(end, tag);
        Ok(())
    }

    /// Starts a write, which waits until the packets before `waits_for` are acknowledged. Returns
    /// the sequence number that follows it.
    pub(super) fn write(
        &mut self,
        id: SenderId,
        bytes: Bytes,
        waits_for: u32,
        now: Picos,
    ) -> Result<u32> {
        let end = self.send_queues[id.index()].sender.post(bytes, waits_for, now)?;
        self.list(id, now);
        Ok(end)
    }

    /// Of the planes that it may take, the one that its pace allows soonest. Equals take turns.
    #[inline(always)]
    fn choose_plane(&mut self, id: SenderId, now: Picos) -> u8 {
        if self.fabric.planes == 1 { 0 } else { self.choose_among_planes(id, now) }
    }

    fn choose_among_planes(&mut self, id: SenderId, now: Picos) -> u8 {
        let planes = self.fabric.planes as u8;
        let queue = &mut self.send_queues[id.index()];
        let connection = &self.connections[queue.qp.index()];
        let is_up = |plane: &u8| {
            connection.live_planes >> plane & 1 == 1
                && !self.ports[connection.way(*plane, false).first_link.index()].is_known_dead(now)
        };
        if self.spec.spans_planes() && connection.pair.is_some() {
            let in_turn = (1..=planes).map(|step| (queue.plane + step) % planes).filter(is_up);
            let sender = &mut queue.sender;
            return in_turn
                .min_by_key(|&plane| sender.next_allowed(plane, now))
                .unwrap_or(connection.home_plane);
        } else if is_up(&connection.home_plane) {
            return connection.home_plane;
        }
        let others = || (0..planes).filter(is_up);
        let number = connection.pair.map_or(0, |pair| pair.number);
        others().nth(below(mix(number), others().count())).unwrap_or(connection.home_plane)
    }

    /// Puts a queue pair among those that wait at a port, unless it is there or has nothing to send.
    /// Returns the port.
    #[inline(always)]
    fn join_port(&mut self, id: SenderId, now: Picos) -> Option<PortId> {
        let queue = &self.send_queues[id.index()];
        if queue.is_listed || !queue.sender.has_work() {
            return None;
        }
        let plane = self.choose_plane(id, now);
        let queue = &mut self.send_queues[id.index()];
        queue.plane = plane;
        queue.is_listed = true;
        let connection = &self.connections[queue.qp.index()];
        let (out, lane) = (connection.way(plane, false).first_link, connection.lane);
        self.waits(out, lane).senders.push_back(id);
        self.ports[out.index()].waiting |= 1 << lane;
        Some(out)
    }

    fn list(&mut self, id: SenderId, now: Picos) {
        if let Some(out) = self.join_port(id, now) {
            self.serve(out, now);
        }
    }

    pub(super) fn resume_pace(&mut self, id: SenderId, now: Picos) {
        let queue = &mut self.send_queues[id.index()];
        if queue.pace_at == now {
            queue.pace_at = Picos::NEVER;
            self.list(id, now);
        }
    }

    /// The next data packet of a lane that has none queued. Queue pairs take turns, a packet each.
    #[inline(never)]
    pub(super) fn take_from_senders(
        &mut self,
        out: PortId,
        lane: u8,
        now: Picos,
    ) -> Option<PacketId> {
        let mut packet = None;
        if let Some((id, size)) = self.next_from_senders(out, lane, now) {
            self.take_room_or_wait(out, lane, size, now)?;
            let sharing = self.waits(out, lane).senders.len();
            packet = Some(self.make_packet(id, size, sharing, now));
            if self.pass_turn(id, out, lane, now) {
                return packet;
            }
        }
        if self.waits(out, lane).senders.is_empty() {
            self.ports[out.index()].waiting &= !(1 << lane);
        }
        packet
    }

    /// The first queue pair at a port has sent a packet. Returns true if it surely waits there again.
    #[inline(always)]
    fn pass_turn(&mut self, id: SenderId, out: PortId, lane: u8, now: Picos) -> bool {
        let stays = self.fabric.planes == 1 && self.send_queues[id.index()].sender.has_work();
        let senders = &mut self.waits(out, lane).senders;
        if stays && senders.len() == 1 {
            return true;
        }
        senders.pop_front();
        if stays {
            senders.push_back(id);
        }
        if let Some((&next, &after_next)) = senders.front().zip(senders.get(1)) {
            self.fetch_senders(next, after_next);
        }
        if !stays {
            self.send_queues[id.index()].is_listed = false;
            if let Some(next) = self.join_port(id, now).filter(|&next| next != out) {
                self.wake(next, now);
            }
        }
        stays
    }

    /// The queue pair of a NIC's lane that is next to send, and the size of its packet. It is left first among those that wait.
    #[inline(always)]
    fn next_from_senders(
        &mut self,
        out: PortId,
        lane: u8,
        now: Picos,
    ) -> Option<(SenderId, Bytes)> {
        loop {
            let id = *self.waits(out, lane).senders.front()?;
            let queue = &mut self.send_queues[id.index()];
            match queue.sender.readiness(&self.rules, queue.plane, now) {
                Readiness::Ready(size) => return Some((id, size)),
                Readiness::At(time) if time < queue.pace_at => {
                    queue.pace_at = time;
                    self.scheduler.remind(time, Reminder::Pace, id.0, 0);
                }
                Readiness::At(_) => {}
                // It may have to ask for credit, and that is sent once this port is served.
                Readiness::No if self.rules.has_grants && queue.sender.has_work() => {
                    self.starved.push(id)
                }
                Readiness::No => {}
            }
            queue.is_listed = false;
            self.waits(out, lane).senders.pop_front();
        }
    }

    /// Makes the packet that [`Self::next_from_senders`] sized.
    #[inline(always)]
    fn make_packet(&mut self, id: SenderId, size: Bytes, sharing: usize, now: Picos) -> PacketId {
        let queue = &mut self.send_queues[id.index()];
        let had_packets_in_flight = queue.sender.has_packets_in_flight();
        let mut packet = queue.sender.send(&self.rules, size, queue.plane, sharing, now);
        self.bytes_made += size;
        self.has_resent |= packet.has(RESENT);
        packet.qp = queue.qp;
        self.connections[queue.qp.index()].address(&mut packet);
        // No other packet can bring the timer forward.
        let starts_timer = !had_packets_in_flight || packet.has(ASKS);
        if !queue.is_acknowledged {
            queue.sender.forget_sent();
        } else if starts_timer {
            self.arm_timer(id, now);
        }
        self.packets.add(packet)
    }

    #[inline(always)]
    fn arm_timer(&mut self, id: SenderId, now: Picos) {
        let deadline = self.send_queues[id.index()].sender.deadline(&self.rules, now);
        self.set_timer(id, deadline);
    }

    #[inline(always)]
    fn set_timer(&mut self, id: SenderId, time: Option<Picos>) {
        let queue = &mut self.send_queues[id.index()];
        if let Some(time) = time.filter(|&time| time < queue.timer_at) {
            queue.timer_at = time;
            self.scheduler.remind(time, Reminder::Timeout, id.0, 0);
        }
    }

    pub(super) fn check_timer(&mut self, id: SenderId, now: Picos) {
        let queue = &mut self.send_queues[id.index()];
        if queue.timer_at != now {
            return;
        }
        queue.timer_at = Picos::NEVER;
        let timeouts = queue.sender.counts.timeouts;
        let again = queue.sender.check_timer(&self.rules, now);
        let has_run_out = queue.sender.counts.timeouts > timeouts;
        let (qp, has_given_up) = (queue.qp, queue.sender.has_given_up);
        self.set_timer(id, again);
        if has_run_out && has_given_up {
            self.give_up(qp, now);
        } else if has_run_out {
            self.sample_until(now);
            self.list(id, now);
            self.send_probes(id, now);
        }
    }

    pub(super) fn give_up(&mut self, qp: QpId, time: Picos) {
        self.gave_up = Some(self.gave_up.map_or((time, qp), |first| first.min((time, qp))));
    }

    /// What to say of the first queue pair that gave up.
    pub(super) fn failure(&self) -> Option<String> {
        Some(match self.connections[self.gave_up?.1.index()].pair {
            Some(pair) => self.fabric.out_of_retries([pair.from, pair.to]),
            None => "the run failed: a SHARP tree lost a packet, and the time is when its members gave up".into(),
        })
    }

    pub(super) fn send_probes(&mut self, id: SenderId, now: Picos) {
        while let Some(probe) = self.send_queues[id.index()].sender.probe(&self.rules, now) {
            let plane = self.choose_plane(id, now);
            self.send_control(Packet { qp: self.send_queues[id.index()].qp, plane, ..probe }, now);
        }
        if self.rules.has_grants {
            self.arm_timer(id, now);
        }
    }

    /// Queues a control packet at the port of whichever end sends it.
    fn send_control(&mut self, mut packet: Packet, now: Picos) {
        let connection = &self.connections[packet.qp.index()];
        let out = connection.address(&mut packet);
        let is_with_data = matches!(packet.kind, PacketKind::Ack | PacketKind::Nak)
            && !self.spec.transport.acks_have_priority
            && !packet.has(TIMED);
        let lane = if is_with_data { connection.lane } else { CONTROL };
        let size = self.spec.transport.control_packet;
        self.bytes_made += size;
        let id = self.packets.add(Packet { size: size.0 as u32, lane, ..packet });
        self.offer(id, out, now);
    }

    #[inline(always)]
    pub(super) fn receive(&mut self, id: PacketId, now: Picos) {
        let packet = self.packets.remove(id);
        self.bytes_ended += packet.bytes();
        let has_trees = !self.reductions.is_empty();
        match if has_trees { self.connections[packet.qp.index()].sink } else { Sink::Nic } {
            Sink::Nic if packet.is_reply() => self.take_reply(&packet, now),
            Sink::Nic => self.take_request(&packet, now),
            Sink::Reducer { reduction, branch } => self.reduce_up(reduction, branch, packet, now),
            Sink::Copier { reduction, branch } => self.copy_down(reduction, branch, packet, now),
        }
    }

    fn take_reply(&mut self, reply: &Packet, now: Picos) {
        let id = SenderId(reply.to.end);
        if reply.kind == PacketKind::Cnp {
            let own = self.connections[reply.qp.index()].way(reply.plane, false).first_link;
            self.ports[own.index()].rest.cnps += 1;
        }
        self.send_queues[id.index()].sender.hear(&self.rules, reply, now);
        self.arm_timer(id, now);
        self.list(id, now);
        if self.rules.spraying.is_some() && self.send_queues[id.index()].sender.has_work() {
            self.send_probes(id, now);
        }
    }

    #[inline(always)]
    fn take_request(&mut self, packet: &Packet, now: Picos) {
        let end = packet.to.end as usize;
        let receiver = &mut self.receivers[end];
        let (reply, is_ack_due) = match packet.kind {
            PacketKind::Data => receiver.take_data(&self.rules, packet),
            PacketKind::Trimmed => (receiver.take_trimmed(&self.rules, packet), false),
            _ => (
                Some(Packet {
                    total: receiver.demand.granted,
                    ..reply_to(packet, PacketKind::ProbeReply)
                }),
                false,
            ),
        };
        if let Some(due) = self.rules.cnp_gap.and_then(|gap| receiver.take_marks(packet, gap, now))
        {
            self.scheduler.remind(due, Reminder::CnpDue, packet.qp.0, 0);
        }
        while let Some(tag) = self.receivers[end].take_message() {
            self.deliver(tag, now);
        }
        if let Some(reply) = reply {
            self.send_control(reply, now);
        }
        if is_ack_due {
            let ack = self.receivers[end].ack(&self.rules, packet);
            self.send_control(ack, now);
        }
        if self.rules.has_grants {
            self.hear_demand(packet, now);
        }
    }

    pub(super) fn send_cnp(&mut self, qp: QpId, now: Picos) {
        let (plane, next) =
            self.receivers[self.connections[qp.index()].receiver as usize].send_cnp(now);
        if let Some(next) = next {
            self.scheduler.remind(next, Reminder::CnpDue, qp.0, 0);
        }
        let route = Route::unfixed(mix(now.0) as u16);
        self.send_control(
            Packet { kind: PacketKind::Cnp, qp, plane, route, ..Packet::default() },
            now,
        );
    }

    fn hear_demand(&mut self, packet: &Packet, now: Picos) {
        let qp = packet.qp;
        let pair = self.connections[qp.index()].pair.expect("only NICs grant");
        let nic = self.fabric.nic(pair.to).index() as u32;
        let granter = self.granters.get_mut(&nic).expect("it was made with the queue pair");
        match packet.kind {
            PacketKind::Data => granter.count_whole(packet.has(MARKED), now),
            PacketKind::Trimmed => granter.count_trimmed(packet.has(ON_LAST_HOP), now),
            _ => {}
        }
        let receiver = &mut self.receivers[self.connections[qp.index()].receiver as usize];
        receiver.last_plane = packet.plane;
        granter.hear(qp, &mut receiver.demand, packet.total);
        if granter.has_turns() && !std::mem::replace(&mut granter.is_running, true) {
            self.scheduler.remind(now, Reminder::GrantDue, nic, 0);
        }
    }

    pub(super) fn send_grant(&mut self, nic: u32, now: Picos) {
        let granter = self.granters.get_mut(&nic).expect("it asked for this");
        while let Some(turn @ (qp, _)) = granter.next_turn() {
            let receiver = &mut self.receivers[self.connections[qp.index()].receiver as usize];
            let Some(next) = granter.grant(turn, &mut receiver.demand, now) else { continue };
            self.scheduler.remind(next, Reminder::GrantDue, nic, 0);
            let grant = Packet {
                kind: PacketKind::Grant,
                qp,
                total: receiver.demand.granted,
                plane: receiver.last_plane,
                route: Route::unfixed(mix(now.0) as u16),
                ..Packet::default()
            };
            return self.send_control(grant, now);
        }
        granter.is_running = false;
    }
}
