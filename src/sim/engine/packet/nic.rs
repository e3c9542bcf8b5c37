//! Queue pairs: cutting messages into packets, pacing them, and going back after a loss.
//!
//! Acknowledgements and CNPs travel at top priority, so they take a path's flight time and no queue.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::congestion::{self, CongestionControl};
use super::event::{Event, EventKind, PortId, QpId};
use super::forward::UNFIXED;
use super::network::{Delivery, Network};
use super::port::MARKED;
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, Picos};
use crate::model::cluster::WRITE_HEADER;
use crate::model::routing::QueuePair;
use crate::model::scenario::Routing;

/// A packet's flag for the end of a message.
pub const LAST: u16 = 2;

const PAYLOAD_ALIGNMENT: Bytes = Bytes(4);

struct Message {
    first: u32,
    end: u32,
    bytes: Bytes,
    tag: u64,
}

/// What takes a queue pair's packets.
#[derive(Clone, Copy, Default)]
pub enum Sink {
    #[default]
    Nic,
    /// The upper end of a branch of a SHARP tree.
    Reducer { reduction: u32, branch: u32 },
    /// Its lower end.
    Copier { reduction: u32, branch: u32 },
}

#[derive(Default)]
pub struct Qp {
    pub pair: Option<QueuePair>,
    pub sink: Sink,
    pub first_link: PortId,
    pub route: u32,
    pub leaf: u32,
    pub last_link: PortId,
    /// The flight time from its receiver back to it.
    back: Picos,
    /// Those not yet wholly received.
    messages: VecDeque<Message>,
    /// The message that holds `next`, or an earlier one.
    sending: usize,
    /// Sequence numbers: to send next, one past the highest sent, and one past all messages.
    next: u32,
    sent: u32,
    end: u32,
    /// It is among its port's senders, or waits to be.
    listed: bool,
    control: Option<Box<dyn CongestionControl>>,
    last_sent: Picos,
    last_size: Bytes,
    expected: u32,
    /// Packets placed ahead of `expected`.
    ahead: BinaryHeap<Reverse<u32>>,
    nak_sent: bool,
    timer_armed: bool,
    progressed: Picos,
    retries: u32,
    cnp_allowed: Picos,
    cnp_waiting: bool,
    /// Bytes that have arrived in order, headers included.
    pub received_bytes: Bytes,
}

impl Qp {
    /// One link of a SHARP tree.
    pub fn of_branch(sink: Sink, first_link: PortId, route: u32) -> Self {
        Self { sink, first_link, last_link: first_link, route, ..Self::default() }
    }

    pub fn is_waiting(&self) -> bool {
        !self.messages.is_empty()
    }
}

impl Network<'_> {
    pub fn connect(&mut self, pair: QueuePair) -> Result<QpId> {
        self.qps.push(Qp { pair: Some(pair), first_link: PortId::NONE, ..Qp::default() });
        let qp = QpId::new(self.qps.len() - 1);
        self.find_route(qp).map(|()| qp)
    }

    fn find_route(&mut self, qp: QpId) -> Result<()> {
        let Some(pair) = self.qps[qp.index()].pair else { return Ok(()) };
        let links = self.router.pinned(pair, self.epoch)?;
        let is_fixed = matches!(self.router.routing, Routing::Ecmp | Routing::Static);
        let route = if is_fixed {
            self.add_path(links[1..].iter().copied().map(PortId::of))
        } else {
            UNFIXED
        };
        let state = &mut self.qps[qp.index()];
        let last = links[links.len() - 1];
        state.first_link = PortId::of(links[0]);
        state.route = route;
        state.last_link = PortId::of(last);
        state.leaf =
            self.fabric.switch_index(self.fabric.ends(last).0).expect("a leaf is a switch") as u32;
        state.back = Picos(links.iter().map(|&link| self.fabric.flight(link).0).sum());
        Ok(())
    }

    /// After a fault. A queue pair that is idle may be left with no route, until it is next bound.
    pub(super) fn reroute(&mut self, qp: QpId) -> Result<()> {
        self.find_route(qp)
            .or_else(|error| if self.qps[qp.index()].is_waiting() { Err(error) } else { Ok(()) })
    }

    pub fn post(&mut self, qp: QpId, bytes: Bytes, tag: u64, now: Picos) -> Result<()> {
        if self.ports[self.qps[qp.index()].first_link.index()].dead
            || self.ports[self.qps[qp.index()].last_link.index()].dead
        {
            self.find_route(qp)?;
        }
        let state = &mut self.qps[qp.index()];
        let end = u32::try_from(u64::from(state.end) + bytes.0.div_ceil(self.mtu.0).max(1));
        let end =
            end.map_err(|_| Error::bad_input("a queue pair is past the limit of 2^32 packets"))?;
        state.messages.push_back(Message { first: state.end, end, bytes, tag });
        state.end = end;
        self.list(qp, now);
        Ok(())
    }

    fn list(&mut self, qp: QpId, now: Picos) {
        if !std::mem::replace(&mut self.qps[qp.index()].listed, true) {
            self.unpark(qp, now);
        }
    }

    pub(super) fn unpark(&mut self, qp: QpId, now: Picos) {
        let link = self.qps[qp.index()].first_link;
        self.senders[self.ports[link.index()].senders as usize].push_back(qp);
        if !self.ports[link.index()].waking {
            self.serve(link, now);
        }
    }

    /// The size of the next packet of a NIC's port. Its queue pair is left first among the senders.
    #[inline]
    pub(super) fn next_from_nic(&mut self, link: PortId, now: Picos) -> Option<Bytes> {
        let senders = &mut self.senders[self.ports[link.index()].senders as usize];
        loop {
            let qp = *senders.front()?;
            let state = &mut self.qps[qp.index()];
            state.next = state.next.max(state.expected);
            if state.next == state.end || state.retries > self.transport.retries {
                state.listed = false;
                senders.pop_front();
                continue;
            }
            if let Some(control) = &mut state.control {
                let gap = state.last_size.as_f64() * control.rate(now).picos_per_byte();
                let allowed = state.last_sent + Picos(gap as u64);
                if allowed > now {
                    self.wheel.remind(
                        allowed.min(control.next_change().max(now + Picos(1))),
                        EventKind::Pace,
                        qp.0,
                    );
                    senders.pop_front();
                    continue;
                }
            }
            while state.messages[state.sending].end <= state.next {
                state.sending += 1;
            }
            let message = &state.messages[state.sending];
            let sent = Bytes(u64::from(state.next - message.first) * self.mtu.0);
            let payload = (message.bytes - sent).min(self.mtu);
            let address = if state.next == message.first { WRITE_HEADER } else { Bytes::ZERO };
            return Some(payload.rounded_up_to(PAYLOAD_ALIGNMENT) + self.header + address);
        }
    }

    /// Makes the packet that [`Self::next_from_nic`] sized. Queue pairs take turns, a packet each.
    #[inline(always)]
    pub(super) fn make_packet(&mut self, link: PortId, size: Bytes, now: Picos) -> Event {
        let senders = &mut self.senders[self.ports[link.index()].senders as usize];
        let qp = senders.pop_front().expect("one was just sized");
        senders.push_back(qp);
        let state = &mut self.qps[qp.index()];
        let sequence = state.next;
        state.next += 1;
        self.counters.retransmits += u64::from(sequence < state.sent);
        state.sent = state.sent.max(state.next);
        state.last_sent = now;
        state.last_size = size;
        if let Some(control) = &mut state.control {
            control.on_sent(size);
        }
        self.bytes_made += size;
        let flags = if state.next == state.messages[state.sending].end { LAST } else { 0 };
        Event {
            subject: qp.0,
            sequence,
            route: state.route,
            size: size.0 as u32,
            flags,
            ..Event::default()
        }
    }

    #[inline(always)]
    pub(super) fn receive(&mut self, packet: Event, now: Picos) {
        let qp = packet.qp();
        let sink = self.qps[qp.index()].sink;
        if self.transport.loss > 0.0 && self.random.unit() < self.transport.loss {
            return self.drop_packet(packet.by_field(), packet.link, now);
        }
        self.bytes_ended += packet.bytes();
        match sink {
            Sink::Nic => {}
            Sink::Reducer { reduction, branch } => {
                if self.qps[qp.index()].is_waiting() {
                    self.advance(qp, now, false);
                }
                return self.reduce_up(reduction, branch, packet.by_field(), now);
            }
            Sink::Copier { reduction, branch } => {
                return self.copy_down(reduction, branch, packet.by_field(), now);
            }
        }
        if packet.flags & MARKED != 0 {
            self.notice_mark(qp, now);
        }
        let state = &mut self.qps[qp.index()];
        let reorder_limit =
            if self.router.routing.is_per_packet() { self.transport.reorder_limit } else { 0 };
        if packet.sequence == state.expected {
            state.received_bytes += packet.bytes();
            self.advance(qp, now, true);
        } else if packet.sequence > state.expected && state.ahead.len() < reorder_limit {
            state.received_bytes += packet.bytes();
            state.ahead.push(Reverse(packet.sequence));
        } else if packet.sequence > state.expected {
            if !std::mem::replace(&mut state.nak_sent, true) {
                self.wheel.remind(now + state.back, EventKind::Nak, qp.0);
            }
            self.arm_timer(qp, now);
        }
    }

    /// The expected packet has come: moves past it, and past those that had come early.
    #[inline]
    fn advance(&mut self, qp: QpId, now: Picos, deliver: bool) {
        let state = &mut self.qps[qp.index()];
        state.expected += 1;
        state.nak_sent = false;
        state.progressed = now;
        state.retries = 0;
        while let Some(&Reverse(early)) =
            state.ahead.peek().filter(|early| early.0 <= state.expected)
        {
            state.expected += u32::from(early == state.expected);
            state.ahead.pop();
        }
        while let Some(message) =
            state.messages.front().filter(|message| message.end <= state.expected)
        {
            if deliver {
                self.deliveries.push_back(Delivery { time: now, tag: message.tag });
            }
            state.messages.pop_front();
            state.sending = state.sending.saturating_sub(1);
        }
    }

    pub(super) fn go_back(&mut self, qp: QpId, now: Picos) {
        let state = &mut self.qps[qp.index()];
        state.next = state.expected;
        state.sending = 0;
        self.list(qp, now);
    }

    /// A time-out can only follow a loss, so the timer runs only after one.
    pub(super) fn arm_timer(&mut self, qp: QpId, now: Picos) {
        let state = &mut self.qps[qp.index()];
        if state.pair.is_some() && !std::mem::replace(&mut state.timer_armed, true) {
            self.wheel.remind(now + self.transport.timeout, EventKind::Timeout, qp.0);
        }
    }

    pub(super) fn time_out(&mut self, qp: QpId, now: Picos) {
        let state = &mut self.qps[qp.index()];
        let timeout = self.transport.timeout;
        if state.expected >= state.sent {
            state.timer_armed = false;
            return;
        } else if now < state.progressed + timeout {
            return self.wheel.remind(state.progressed + timeout, EventKind::Timeout, qp.0);
        }
        self.counters.timeouts += 1;
        state.retries += 1;
        if state.retries <= self.transport.retries {
            self.wheel.remind(now + timeout, EventKind::Timeout, qp.0);
            return self.go_back(qp, now);
        }
        state.timer_armed = false;
        if let (None, Some(pair)) = (self.gave_up, state.pair) {
            let [from, to] =
                [pair.from, pair.to].map(|nic| self.fabric.vertex_name(self.fabric.nic(nic)));
            self.notes.push(format!("the run failed: {from} ran out of retries sending to {to}, and the time is when it gave up"));
            self.gave_up = Some(now);
        }
    }

    /// A receiver sends one CNP at once, and at most one more for each gap after that.
    fn notice_mark(&mut self, qp: QpId, now: Picos) {
        let state = &mut self.qps[qp.index()];
        if !std::mem::replace(&mut state.cnp_waiting, true) {
            self.wheel.remind(now.max(state.cnp_allowed), EventKind::CnpDue, qp.0);
        }
    }

    pub(super) fn send_cnp(&mut self, qp: QpId, now: Picos) {
        let state = &mut self.qps[qp.index()];
        state.cnp_waiting = false;
        state.cnp_allowed = now
            + self
                .transport
                .congestion
                .as_ref()
                .map_or(Picos::ZERO, |congestion| congestion.cnp_gap);
        self.wheel.remind(now + state.back, EventKind::Cnp, qp.0);
    }

    pub(super) fn receive_cnp(&mut self, qp: QpId, now: Picos) {
        let link = self.qps[qp.index()].first_link;
        let (Some(line_rate), Some(settings)) = (self.rate(link), &self.transport.congestion)
        else {
            return;
        };
        self.ports[link.index()].cnps += 1;
        let control = &mut self.qps[qp.index()].control;
        control.get_or_insert_with(|| congestion::start(settings, line_rate, now)).on_cnp(now);
    }
}
