//! Queue pairs: cutting messages into packets, pacing them, and going back after a loss.
//!
//! Acknowledgements and CNPs travel at top priority, so they take a path's flight time and no queue.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::congestion::{self, CongestionControl};
use super::event::{Event, EventKind, NONE};
use super::forward::UNFIXED;
use super::network::{Delivery, Network};
use super::port::MARKED;
use crate::base::error::{Error, Result};
use crate::base::units::Picos;
use crate::model::cluster::WRITE_HEADER;
use crate::model::routing::QueuePair;
use crate::model::scenario::Routing;

/// A packet's flag for the end of a message.
pub const LAST: u16 = 2;

struct Message {
    first: u32,
    end: u32,
    bytes: u64,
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
    pub first_link: u32,
    pub route: u32,
    pub leaf: u32,
    pub last_link: u32,
    /// The flight time from its receiver back to it.
    back: u64,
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
    last_sent: u64,
    last_size: u64,
    expected: u32,
    /// Packets placed ahead of `expected`.
    ahead: BinaryHeap<Reverse<u32>>,
    nak_sent: bool,
    timer_armed: bool,
    progressed: u64,
    retries: u32,
    cnp_allowed: u64,
    cnp_waiting: bool,
    /// Bytes that have arrived in order, headers included.
    pub received_bytes: u64,
}

impl Qp {
    /// One link of a SHARP tree.
    pub fn of_branch(sink: Sink, first_link: u32, route: u32) -> Self {
        Self { sink, first_link, last_link: first_link, route, ..Self::default() }
    }

    pub fn is_waiting(&self) -> bool {
        !self.messages.is_empty()
    }
}

impl Network<'_> {
    pub fn connect(&mut self, pair: QueuePair) -> Result<u32> {
        self.qps.push(Qp { pair: Some(pair), first_link: NONE, ..Qp::default() });
        let qp = self.qps.len() as u32 - 1;
        self.find_route(qp).map(|()| qp)
    }

    fn find_route(&mut self, qp: u32) -> Result<()> {
        let Some(pair) = self.qps[qp as usize].pair else { return Ok(()) };
        let links = self.router.pinned(pair, self.epoch)?;
        let is_fixed = matches!(self.router.routing, Routing::Ecmp | Routing::Static);
        let route = if is_fixed {
            self.add_path(links[1..].iter().map(|link| link.index() as u32))
        } else {
            UNFIXED
        };
        let state = &mut self.qps[qp as usize];
        let last = links[links.len() - 1];
        state.first_link = links[0].index() as u32;
        state.route = route;
        state.last_link = last.index() as u32;
        state.leaf =
            self.fabric.switch_index(self.fabric.ends(last).0).expect("a leaf is a switch") as u32;
        state.back = links.iter().map(|&link| self.fabric.flight(link).0).sum();
        Ok(())
    }

    /// After a fault. A queue pair that is idle may be left with no route, until it is next bound.
    pub(super) fn reroute(&mut self, qp: u32) -> Result<()> {
        self.find_route(qp)
            .or_else(|error| if self.qps[qp as usize].is_waiting() { Err(error) } else { Ok(()) })
    }

    pub fn post(&mut self, qp: u32, bytes: u64, tag: u64, now: Picos) -> Result<()> {
        if self.ports[self.qps[qp as usize].first_link as usize].dead
            || self.ports[self.qps[qp as usize].last_link as usize].dead
        {
            self.find_route(qp)?;
        }
        let state = &mut self.qps[qp as usize];
        let end = u32::try_from(u64::from(state.end) + bytes.div_ceil(self.mtu).max(1));
        let end =
            end.map_err(|_| Error::bad_input("a queue pair is past the limit of 2^32 packets"))?;
        state.messages.push_back(Message { first: state.end, end, bytes, tag });
        state.end = end;
        self.list(qp, now.0);
        Ok(())
    }

    fn list(&mut self, qp: u32, now: u64) {
        if !std::mem::replace(&mut self.qps[qp as usize].listed, true) {
            self.unpark(qp, now);
        }
    }

    pub(super) fn unpark(&mut self, qp: u32, now: u64) {
        let link = self.qps[qp as usize].first_link;
        self.senders[self.ports[link as usize].senders as usize].push_back(qp);
        if !self.ports[link as usize].waking {
            self.serve(link, now);
        }
    }

    /// The size of the next packet of a NIC's port. Its queue pair is left first among the senders.
    #[inline]
    pub(super) fn next_from_nic(&mut self, link: u32, now: u64) -> Option<u64> {
        let senders = &mut self.senders[self.ports[link as usize].senders as usize];
        loop {
            let qp = *senders.front()?;
            let state = &mut self.qps[qp as usize];
            state.next = state.next.max(state.expected);
            if state.next == state.end || state.retries > self.transport.retries {
                state.listed = false;
                senders.pop_front();
                continue;
            }
            if let Some(control) = &mut state.control {
                let allowed = state.last_sent
                    + (state.last_size as f64 * control.rate(Picos(now)).picos_per_byte()) as u64;
                if allowed > now {
                    self.wheel.remind(
                        allowed.min(control.next_change().0.max(now + 1)),
                        EventKind::Pace,
                        qp,
                    );
                    senders.pop_front();
                    continue;
                }
            }
            while state.messages[state.sending].end <= state.next {
                state.sending += 1;
            }
            let message = &state.messages[state.sending];
            let payload =
                (message.bytes - u64::from(state.next - message.first) * self.mtu).min(self.mtu);
            return Some(
                payload.next_multiple_of(4)
                    + self.header
                    + if state.next == message.first { WRITE_HEADER.0 } else { 0 },
            );
        }
    }

    /// Makes the packet that [`Self::next_from_nic`] sized. Queue pairs take turns, a packet each.
    #[inline(always)]
    pub(super) fn make_packet(&mut self, link: u32, size: u64, now: u64) -> Event {
        let senders = &mut self.senders[self.ports[link as usize].senders as usize];
        let qp = senders.pop_front().expect("one was just sized");
        senders.push_back(qp);
        let state = &mut self.qps[qp as usize];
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
            subject: qp,
            sequence,
            route: state.route,
            size: size as u32,
            flags,
            ..Event::default()
        }
    }

    #[inline(always)]
    pub(super) fn receive(&mut self, packet: Event, now: u64) {
        let qp = packet.subject;
        let sink = self.qps[packet.subject as usize].sink;
        if self.transport.loss > 0.0 && self.random.unit() < self.transport.loss {
            return self.drop_packet(packet.by_field(), packet.link, now);
        }
        self.bytes_ended += u64::from(packet.size);
        match sink {
            Sink::Nic => {}
            Sink::Reducer { reduction, branch } => {
                if self.qps[qp as usize].is_waiting() {
                    self.advance(qp, now, false);
                }
                return self.add_up(reduction, branch, packet.by_field(), now);
            }
            Sink::Copier { reduction, branch } => {
                return self.copy_down(reduction, branch, packet.by_field(), now);
            }
        }
        if packet.flags & MARKED != 0 {
            self.notice_mark(qp, now);
        }
        let state = &mut self.qps[qp as usize];
        let reorder_limit =
            if self.router.routing.is_per_packet() { self.transport.reorder_limit } else { 0 };
        if packet.sequence == state.expected {
            state.received_bytes += u64::from(packet.size);
            self.advance(qp, now, true);
        } else if packet.sequence > state.expected && state.ahead.len() < reorder_limit {
            state.received_bytes += u64::from(packet.size);
            state.ahead.push(Reverse(packet.sequence));
        } else if packet.sequence > state.expected {
            if !std::mem::replace(&mut state.nak_sent, true) {
                self.wheel.remind(now + state.back, EventKind::Nak, qp);
            }
            self.arm_timer(qp, now);
        }
    }

    /// The expected packet has come: moves past it, and past those that had come early.
    #[inline]
    fn advance(&mut self, qp: u32, now: u64, deliver: bool) {
        let state = &mut self.qps[qp as usize];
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

    pub(super) fn go_back(&mut self, qp: u32, now: u64) {
        let state = &mut self.qps[qp as usize];
        state.next = state.expected;
        state.sending = 0;
        self.list(qp, now);
    }

    /// A time-out can only follow a loss, so the timer runs only after one.
    pub(super) fn arm_timer(&mut self, qp: u32, now: u64) {
        let state = &mut self.qps[qp as usize];
        if state.pair.is_some() && !std::mem::replace(&mut state.timer_armed, true) {
            self.wheel.remind(now + self.transport.timeout.0, EventKind::Timeout, qp);
        }
    }

    pub(super) fn time_out(&mut self, qp: u32, now: u64) {
        let state = &mut self.qps[qp as usize];
        let timeout = self.transport.timeout.0;
        if state.expected >= state.sent {
            state.timer_armed = false;
            return;
        } else if now < state.progressed + timeout {
            return self.wheel.remind(state.progressed + timeout, EventKind::Timeout, qp);
        }
        self.counters.timeouts += 1;
        state.retries += 1;
        if state.retries <= self.transport.retries {
            self.wheel.remind(now + timeout, EventKind::Timeout, qp);
            return self.go_back(qp, now);
        }
        state.timer_armed = false;
        if let (None, Some(pair)) = (self.gave_up, state.pair) {
            let [from, to] =
                [pair.from, pair.to].map(|nic| self.fabric.vertex_name(self.fabric.nic(nic)));
            self.notes.push(format!("the run failed: {from} ran out of retries sending to {to}, and the time is when it gave up"));
            self.gave_up = Some(Picos(now));
        }
    }

    /// A receiver sends one CNP at once, and at most one more for each gap after that.
    fn notice_mark(&mut self, qp: u32, now: u64) {
        let state = &mut self.qps[qp as usize];
        if !std::mem::replace(&mut state.cnp_waiting, true) {
            self.wheel.remind(now.max(state.cnp_allowed), EventKind::CnpDue, qp);
        }
    }

    pub(super) fn send_cnp(&mut self, qp: u32, now: u64) {
        let state = &mut self.qps[qp as usize];
        state.cnp_waiting = false;
        state.cnp_allowed =
            now + self.transport.congestion.as_ref().map_or(0, |congestion| congestion.cnp_gap.0);
        self.wheel.remind(now + state.back, EventKind::Cnp, qp);
    }

    pub(super) fn receive_cnp(&mut self, qp: u32, now: u64) {
        let link = self.qps[qp as usize].first_link;
        let (Some(line_rate), Some(settings)) = (self.rate(link), &self.transport.congestion)
        else {
            return;
        };
        self.ports[link as usize].cnps += 1;
        let control = &mut self.qps[qp as usize].control;
        control
            .get_or_insert_with(|| congestion::start(settings, line_rate, Picos(now)))
            .on_cnp(Picos(now));
    }
}
