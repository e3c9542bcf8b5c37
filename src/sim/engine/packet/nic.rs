//! NICs: their queue pairs take turns at their ports, and their replies go out as packets.

use super::congestion::{Demand, Granter, Line};
use super::connection::{Connection, Sink};
use super::event::{Event, EventKind, MARKED, ON_LAST_HOP, PortId, QpId, RESENT, Route, TIMED};
use super::lane::CONTROL;
use super::network::{Delivery, Network};
use super::receiver::{Receiver, reply_to};
use super::sender::{Readiness, Sender};
use crate::base::error::Result;
use crate::base::random::{below, mix};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::routing::RetryTimer;
use crate::model::scenario::Rule;

/// A sender, and its place in its NIC's order of service.
pub struct SendQueue {
    pub sender: Sender,
    /// The plane of the port at which it waits, or last did.
    plane: u8,
    is_listed: bool,
    /// When it is to be reminded of its pace, and of its timer. Other reminders are stale.
    pace_at: Picos,
    timer_at: Picos,
}

impl Network<'_> {
    /// Returns its place.
    pub(super) fn add_sender(
        &mut self,
        connection: &Connection,
        line: Line,
        timer: RetryTimer,
    ) -> u32 {
        let sender = Sender::new(&self.rules, line, timer, connection.salt);
        let plane = connection.home_plane;
        self.send_queues.push(SendQueue {
            sender,
            plane,
            is_listed: false,
            pace_at: Picos::NEVER,
            timer_at: Picos::NEVER,
        });
        self.send_queues.len() as u32 - 1
    }

    pub(super) fn add_receiver(&mut self, connection: &Connection, line: Line) -> u32 {
        let mut receiver = Receiver::default();
        if let (Some(Rule::Rccc(settings)), Some(pair)) = (self.rules.congestion, connection.pair) {
            receiver.demand = Demand::new(settings, line);
            let nic = self.fabric.nic(pair.to).index();
            let rate = Rate::from_gbs(self.fabric.nic_gbs(pair.to, 0));
            let seed = self.router.seed ^ nic as u64;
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
        let end = self.write(qp, bytes, 0, now)?;
        self.receivers[self.connections[qp.index()].receiver as usize].post(end, tag);
        Ok(())
    }

    /// Starts a write, which waits until the packets before `waits_for` are acknowledged. Returns
    /// the sequence number that follows it.
    pub(super) fn write(
        &mut self,
        qp: QpId,
        bytes: Bytes,
        waits_for: u32,
        now: Picos,
    ) -> Result<u32> {
        let end = self.send_queues[self.connections[qp.index()].sender as usize]
            .sender
            .post(bytes, waits_for, now)?;
        self.list(qp, now);
        Ok(end)
    }

    /// Of the planes that it may take, the one that its pace allows soonest. Equals take turns.
    #[inline(always)]
    fn choose_plane(&mut self, qp: QpId, now: Picos) -> u8 {
        if self.fabric.planes == 1 { 0 } else { self.choose_among_planes(qp, now) }
    }

    fn choose_among_planes(&mut self, qp: QpId, now: Picos) -> u8 {
        let planes = self.fabric.planes as u8;
        let connection = &self.connections[qp.index()];
        let is_up = |plane: &u8| {
            connection.live_planes >> plane & 1 == 1
                && !self.ports[connection.way(*plane, false).first_link.index()].is_known_dead(now)
        };
        let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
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
    fn join_port(&mut self, qp: QpId, now: Picos) -> Option<PortId> {
        let queue = &self.send_queues[self.connections[qp.index()].sender as usize];
        if queue.is_listed || !queue.sender.has_work() {
            return None;
        }
        let plane = self.choose_plane(qp, now);
        let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
        queue.plane = plane;
        queue.is_listed = true;
        let connection = &self.connections[qp.index()];
        let (out, lane) = (connection.way(plane, false).first_link, connection.lane);
        self.waits(out, lane).senders.push_back(qp);
        self.ports[out.index()].waiting |= 1 << lane;
        Some(out)
    }

    fn list(&mut self, qp: QpId, now: Picos) {
        if let Some(out) = self.join_port(qp, now) {
            self.serve(out, now);
        }
    }

    pub(super) fn resume_pace(&mut self, qp: QpId, now: Picos) {
        let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
        if queue.pace_at == now {
            queue.pace_at = Picos::NEVER;
            self.list(qp, now);
        }
    }

    /// The size of the next data packet of a NIC's lane. Its queue pair is left first among those that wait.
    #[inline]
    pub(super) fn next_from_senders(&mut self, out: PortId, lane: u8, now: Picos) -> Option<Bytes> {
        loop {
            let qp = *self.waits(out, lane).senders.front()?;
            let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
            match queue.sender.readiness(&self.rules, queue.plane, now) {
                Readiness::Ready(size) => return Some(size),
                Readiness::At(time) if time < queue.pace_at => {
                    queue.pace_at = time;
                    self.wheel.remind(time, EventKind::Pace, qp.0);
                }
                Readiness::At(_) => {}
                // It may have to ask for credit, and that is sent once this port is served.
                Readiness::No if self.rules.has_grants && queue.sender.has_work() => {
                    self.starved.push(qp)
                }
                Readiness::No => {}
            }
            queue.is_listed = false;
            self.waits(out, lane).senders.pop_front();
        }
    }

    /// Makes the packet that [`Self::next_from_senders`] sized. Queue pairs take turns, a packet each.
    #[inline(always)]
    pub(super) fn make_packet(&mut self, out: PortId, lane: u8, size: Bytes, now: Picos) -> Event {
        let senders = &mut self.waits(out, lane).senders;
        let sharing = senders.len();
        let qp = senders.pop_front().expect("one was just sized");
        let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
        let packet = queue.sender.send(&self.rules, size, queue.plane, sharing, now);
        queue.is_listed = false;
        self.bytes_made += size;
        self.has_resent |= packet.has(RESENT);
        let connection = &self.connections[qp.index()];
        let route = connection.way(packet.plane, false).fixed.unwrap_or(packet.route);
        if connection.pair.is_some() {
            self.arm_timer(qp, now);
        } else {
            queue.sender.forget_sent();
        }
        if let Some(next) = self.join_port(qp, now).filter(|&next| next != out) {
            self.wake(next, now);
        }
        Event { subject: qp.0, route, link: PortId::NONE, ..packet.by_field() }
    }

    #[inline]
    fn arm_timer(&mut self, qp: QpId, now: Picos) {
        let deadline = self.send_queues[self.connections[qp.index()].sender as usize]
            .sender
            .deadline(&self.rules, now);
        self.set_timer(qp, deadline);
    }

    #[inline]
    fn set_timer(&mut self, qp: QpId, time: Option<Picos>) {
        let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
        if let Some(time) = time.filter(|&time| time < queue.timer_at) {
            queue.timer_at = time;
            self.wheel.remind(time, EventKind::Timeout, qp.0);
        }
    }

    pub(super) fn check_timer(&mut self, qp: QpId, now: Picos) {
        let queue = &mut self.send_queues[self.connections[qp.index()].sender as usize];
        if queue.timer_at != now {
            return;
        }
        queue.timer_at = Picos::NEVER;
        let timeouts = queue.sender.counts.timeouts;
        let again = queue.sender.check_timer(&self.rules, now);
        let has_run_out = queue.sender.counts.timeouts > timeouts;
        let has_given_up = queue.sender.has_given_up;
        self.set_timer(qp, again);
        if has_run_out && has_given_up {
            self.give_up(qp, now);
        } else if has_run_out {
            self.sample_until(now);
            self.list(qp, now);
            self.send_probes(qp, now);
        }
    }

    pub(super) fn give_up(&mut self, qp: QpId, time: Picos) {
        if self.gave_up.is_some() {
            return;
        }
        self.gave_up = Some(time);
        self.notes.push(match self.connections[qp.index()].pair {
            Some(pair) => self.fabric.out_of_retries([pair.from, pair.to]),
            None => "the run failed: a SHARP tree lost a packet, and the time is when its members gave up".into(),
        });
    }

    pub(super) fn send_probes(&mut self, qp: QpId, now: Picos) {
        while let Some(probe) = self.send_queues[self.connections[qp.index()].sender as usize]
            .sender
            .probe(&self.rules, now)
        {
            let plane = self.choose_plane(qp, now);
            self.send_control(Event { subject: qp.0, plane, ..probe }, now);
        }
        if self.rules.has_grants {
            self.arm_timer(qp, now);
        }
    }

    /// Queues a control packet at the port of whichever end sends it.
    fn send_control(&mut self, packet: Event, now: Picos) {
        let connection = &self.connections[packet.qp().index()];
        let way = connection.way(packet.plane, packet.is_reply());
        let is_with_data = matches!(packet.kind, EventKind::Ack | EventKind::Nak)
            && !self.spec.transport.acks_have_priority
            && !packet.has(TIMED);
        let lane = if is_with_data { connection.lane } else { CONTROL };
        let size = self.spec.transport.control_packet;
        let route = way.fixed.unwrap_or(Route::unfixed(packet.route.entropy()));
        self.bytes_made += size;
        self.offer(
            Event { size: size.0 as u32, route, link: PortId::NONE, lane, ..packet },
            way.first_link,
            now,
        );
    }

    #[inline(always)]
    pub(super) fn receive(&mut self, packet: Event, now: Picos) {
        let qp = packet.qp();
        self.bytes_ended += packet.bytes();
        match self.connections[qp.index()].sink {
            Sink::Nic if packet.is_reply() => self.take_reply(packet, now),
            Sink::Nic => self.take_request(packet, now),
            Sink::Reducer { reduction, branch } => self.reduce_up(reduction, branch, packet, now),
            Sink::Copier { reduction, branch } => self.copy_down(reduction, branch, packet, now),
        }
    }

    fn take_reply(&mut self, reply: Event, now: Picos) {
        let qp = reply.qp();
        if reply.kind == EventKind::Cnp {
            let own = self.connections[qp.index()].way(reply.plane, false).first_link;
            self.ports[own.index()].rest.cnps += 1;
        }
        self.send_queues[self.connections[qp.index()].sender as usize].sender.hear(
            &self.rules,
            &reply,
            now,
        );
        self.arm_timer(qp, now);
        self.list(qp, now);
        if self.rules.spraying.is_some()
            && self.send_queues[self.connections[qp.index()].sender as usize].sender.has_work()
        {
            self.send_probes(qp, now);
        }
    }

    #[inline]
    fn take_request(&mut self, packet: Event, now: Picos) {
        let qp = packet.qp();
        let receiver = &mut self.receivers[self.connections[qp.index()].receiver as usize];
        let replies = match packet.kind {
            EventKind::Data => receiver.take_data(&self.rules, &packet),
            EventKind::Trimmed => [receiver.take_trimmed(&self.rules, &packet), None],
            _ => [
                Some(Event {
                    total: receiver.demand.granted,
                    ..reply_to(&packet, EventKind::ProbeReply)
                }),
                None,
            ],
        };
        while let Some(tag) = receiver.take_message() {
            self.deliveries.push_back(Delivery { time: now, tag });
        }
        if let Some(due) = self.rules.cnp_gap.and_then(|gap| receiver.take_marks(&packet, gap, now))
        {
            self.wheel.remind(due, EventKind::CnpDue, qp.0);
        }
        for reply in replies.into_iter().flatten() {
            self.send_control(reply, now);
        }
        if self.rules.has_grants {
            self.hear_demand(&packet, now);
        }
    }

    pub(super) fn send_cnp(&mut self, qp: QpId, now: Picos) {
        let (plane, next) =
            self.receivers[self.connections[qp.index()].receiver as usize].send_cnp(now);
        if let Some(next) = next {
            self.wheel.remind(next, EventKind::CnpDue, qp.0);
        }
        let route = Route::unfixed(mix(now.0) as u16);
        self.send_control(
            Event { kind: EventKind::Cnp, subject: qp.0, plane, route, ..Event::default() },
            now,
        );
    }

    fn hear_demand(&mut self, packet: &Event, now: Picos) {
        let qp = packet.qp();
        let pair = self.connections[qp.index()].pair.expect("only NICs grant");
        let nic = self.fabric.nic(pair.to).index() as u32;
        let granter = self.granters.get_mut(&nic).expect("it was made with the queue pair");
        match packet.kind {
            EventKind::Data => granter.count_whole(packet.has(MARKED), now),
            EventKind::Trimmed => granter.count_trimmed(packet.has(ON_LAST_HOP), now),
            _ => {}
        }
        let receiver = &mut self.receivers[self.connections[qp.index()].receiver as usize];
        receiver.last_plane = packet.plane;
        granter.hear(qp, &mut receiver.demand, packet.total);
        if granter.has_turns() && !std::mem::replace(&mut granter.is_running, true) {
            self.wheel.remind(now, EventKind::GrantDue, nic);
        }
    }

    pub(super) fn send_grant(&mut self, nic: u32, now: Picos) {
        let granter = self.granters.get_mut(&nic).expect("it asked for this");
        while let Some(turn @ (qp, _)) = granter.next_turn() {
            let receiver = &mut self.receivers[self.connections[qp.index()].receiver as usize];
            let Some(next) = granter.grant(turn, &mut receiver.demand, now) else { continue };
            self.wheel.remind(next, EventKind::GrantDue, nic);
            let grant = Event {
                kind: EventKind::Grant,
                subject: qp.0,
                total: receiver.demand.granted,
                plane: receiver.last_plane,
                route: Route::unfixed(mix(now.0) as u16),
                ..Event::default()
            };
            return self.send_control(grant, now);
        }
        granter.is_running = false;
    }
}
