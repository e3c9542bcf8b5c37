//! The sending end of a queue pair. It knows of its receiver only what comes back in packets.

mod pacer;
mod replies;
mod timer;

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::congestion::{self, Line};
use super::entropy::Entropy;
use super::event::{ASKS, LAST, Packet, PacketKind, RESENT, Route, TIMED};
use super::prefetch::fetch;
use super::receiver::BITMAP_AHEAD;
use super::rules::Rules;
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, Picos};
use crate::model::routing::RetryTimer;
use crate::model::scenario::Recovery;
use crate::sim::bind::Hold;
use pacer::Pacer;

const PAYLOAD_ALIGNMENT: Bytes = Bytes(4);
/// Room is made for up to so many packets at once.
const RESERVED_UNACKED: u32 = 128;

/// A message of which some is still to be sent for the first time.
struct Message {
    bytes_left: Bytes,
    has_begun: bool,
    /// It waits until all packets before this one are acknowledged.
    waits_for: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    InFlight,
    /// It waits to be sent again.
    Lost,
    Arrived,
}

/// A packet that has been sent, and that no cumulative ACK has covered.
struct Unacked {
    sent_at: Picos,
    size: u32,
    entropy: u16,
    flags: u8,
    fate: Fate,
}

pub enum Readiness {
    Ready(Bytes),
    /// It is paced, and may be asked again then.
    At(Picos),
    /// Only a reply, a time-out or a new message can change that.
    No,
}

#[derive(Default)]
pub struct SenderCounts {
    /// On the wire, with each packet counted once.
    pub bytes: Bytes,
    pub retransmits: u64,
    pub timeouts: u64,
    pub acks: u64,
    pub naks: u64,
    pub grants: u64,
    /// By [`Hold`].
    pub held: [Picos; 3],
    /// How long it had anything unacknowledged or unsent, and when that last ended.
    pub busy: Picos,
    pub finished: Picos,
}

pub struct Sender {
    line: Line,
    messages: VecDeque<Message>,
    /// Sequence numbers: the first that is not acknowledged, and one past all messages.
    acked: u32,
    end: u32,
    /// From `acked` on.
    unacked: VecDeque<Unacked>,
    /// How many of those are lost, and one that is no later than the first of them.
    lost: u32,
    first_lost: u32,
    /// How many of them are known to have arrived.
    arrived: u32,
    /// Bytes sent, less those that the receiver has counted or that are taken for lost.
    in_flight: i64,
    received_total: u32,
    /// Payload still to be sent, or sent again.
    backlog: Bytes,
    last_sent: Picos,
    sent_since_asking: Bytes,
    /// Its last packet filled a window, or used up its credit.
    was_last_for_now: bool,
    /// One for each plane, if each has a rate of its own.
    pacers: SmallVec<[Pacer; 1]>,
    entropy: Option<Box<Entropy>>,
    /// The demand that it last stated, and whether a grant has met that.
    stated_demand: u32,
    needs_to_ask: bool,
    timer: RetryTimer,
    /// One past the last packet that asked for an ACK, since which time it has waited for that,
    /// and when it last made progress.
    asked: u32,
    waiting_since: Picos,
    progressed: Picos,
    timeouts_in_a_row: u32,
    pub has_given_up: bool,
    hold: Option<(Hold, Picos)>,
    busy_since: Picos,
    pub counts: SenderCounts,
}

impl Sender {
    pub fn new(rules: &Rules, line: Line, timer: RetryTimer, seed: u64) -> Self {
        let now = Picos::ZERO;
        let rule = rules.congestion.filter(|&rule| !congestion::starts_at_first_cnp(rule));
        let pacer = |_| Pacer {
            control: rule.map(|rule| congestion::start(rule, line, now)),
            ..Pacer::default()
        };
        Self {
            line,
            messages: VecDeque::new(),
            acked: 0,
            end: 0,
            unacked: VecDeque::new(),
            lost: 0,
            first_lost: 0,
            arrived: 0,
            in_flight: 0,
            received_total: 0,
            backlog: Bytes::ZERO,
            last_sent: now,
            sent_since_asking: Bytes::ZERO,
            was_last_for_now: false,
            pacers: (0..rules.rates).map(pacer).collect(),
            entropy: rules
                .spraying
                .map(|(choice, values)| Box::new(Entropy::new(choice, values, seed))),
            stated_demand: 0,
            needs_to_ask: true,
            timer,
            asked: 0,
            waiting_since: now,
            progressed: now,
            timeouts_in_a_row: 0,
            has_given_up: false,
            hold: None,
            busy_since: now,
            counts: SenderCounts::default(),
        }
    }

    /// Returns the sequence number that follows it.
    pub fn post(&mut self, bytes: Bytes, waits_for: u32, now: Picos) -> Result<u32> {
        if self.acked == self.end {
            self.progressed = now;
            self.busy_since = now;
        }
        if self.line.train > 1 && !self.has_work() {
            // A paced train leaves when its last packet would have, or short messages would outrun their rate.
            let rest =
                bytes.min(self.line.packet).as_f64() * (1.0 - 1.0 / f64::from(self.line.train));
            let line_rate = self.line.rate.gbs();
            for pacer in &mut self.pacers {
                pacer.catch_up(now);
                pacer.debt = pacer
                    .debt
                    .max(rest * pacer.rate.map_or(0.0, |rate| 1.0 - rate.gbs() / line_rate));
            }
        }
        let end = u32::try_from(u64::from(self.end) + bytes.0.div_ceil(self.line.mtu.0).max(1));
        let end = end.ok().filter(|&end| end < u32::MAX - BITMAP_AHEAD);
        self.end =
            end.ok_or_else(|| Error::bad_input("a queue pair is past the limit of 2^32 packets"))?;
        if self.unacked.capacity() == 0 {
            self.unacked.reserve((self.end - self.acked).min(RESERVED_UNACKED) as usize);
        }
        self.messages.push_back(Message { bytes_left: bytes, has_begun: false, waits_for });
        self.backlog += bytes;
        Ok(self.end)
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.has_given_up && (self.lost > 0 || !self.messages.is_empty())
    }

    /// Starts to fetch what its next packet needs from the heap.
    #[inline(always)]
    pub fn fetch_parts(&self) {
        self.messages.front().into_iter().for_each(fetch);
        self.unacked.back().into_iter().for_each(fetch);
        self.entropy.iter().for_each(|entropy| entropy.lines.fetch(size_of::<Entropy>()));
    }

    pub fn is_done(&self) -> bool {
        self.acked == self.end
    }

    #[inline(always)]
    fn next_sequence(&self) -> u32 {
        self.acked + self.unacked.len() as u32
    }

    #[inline(always)]
    pub fn has_packets_in_flight(&self) -> bool {
        self.unacked.len() > (self.lost + self.arrived) as usize
    }

    #[inline(always)]
    fn in_flight(&self) -> Bytes {
        Bytes(self.in_flight.max(0) as u64)
    }

    #[inline(always)]
    fn pacer(&mut self, plane: u8) -> &mut Pacer {
        let index = if self.pacers.len() == 1 { 0 } else { usize::from(plane) % self.pacers.len() };
        &mut self.pacers[index]
    }

    pub fn next_allowed(&mut self, plane: u8, now: Picos) -> Picos {
        self.pacer(plane).next_allowed(now)
    }

    /// Resends go before new data.
    #[inline(always)]
    pub fn readiness(&mut self, rules: &Rules, plane: u8, now: Picos) -> Readiness {
        if !self.has_work() {
            return Readiness::No;
        }
        let size = if self.lost > 0 {
            self.first_lost = self.first_lost.max(self.acked);
            while self.unacked[(self.first_lost - self.acked) as usize].fate != Fate::Lost {
                self.first_lost += 1;
            }
            Bytes(self.unacked[(self.first_lost - self.acked) as usize].size.into())
        } else if self.unacked.len() >= rules.send_window {
            self.set_hold(Some(Hold::Window), now);
            return Readiness::No;
        } else if self.acked < self.messages[0].waits_for {
            self.set_hold(None, now);
            return Readiness::No;
        } else {
            let message = &self.messages[0];
            let address = if message.has_begun { Bytes::ZERO } else { rules.write_header };
            message.bytes_left.min(rules.mtu).rounded_up_to(PAYLOAD_ALIGNMENT)
                + rules.header
                + address
        };
        if rules.congestion.is_none() {
            self.set_hold(None, now);
            return Readiness::Ready(size);
        }
        let in_flight = self.in_flight();
        let pacer = self.pacer(plane);
        let readiness = match pacer.control.as_ref().map(|control| control.allows(in_flight, size))
        {
            None => Readiness::Ready(size),
            Some(false) => Readiness::No,
            Some(true) => match pacer.next_allowed(now) {
                allowed if allowed > now => Readiness::At(allowed),
                _ => Readiness::Ready(size),
            },
        };
        let is_held = !matches!(readiness, Readiness::Ready(_));
        self.set_hold(is_held.then_some(Hold::CongestionControl), now);
        readiness
    }

    #[inline(always)]
    fn set_hold(&mut self, hold: Option<Hold>, now: Picos) {
        if let Some((ended, since)) = self.hold {
            self.counts.held[ended as usize] += now - since;
        }
        self.hold = hold.map(|hold| (hold, now));
    }

    /// Makes the packet that [`Self::readiness`] sized. `sharing` queue pairs wait at its port.
    #[inline(always)]
    pub fn send(
        &mut self,
        rules: &Rules,
        size: Bytes,
        plane: u8,
        sharing: usize,
        now: Picos,
    ) -> Packet {
        let entropy = self.entropy.as_mut().map_or(0, |entropy| entropy.next());
        let (sequence, mut flags) = self.take_next(rules, size);
        self.in_flight += size.0 as i64;
        self.sent_since_asking += size;
        let in_flight = self.in_flight();
        let gap = now - std::mem::replace(&mut self.last_sent, now);
        let mut is_last_for_now = false;
        if rules.congestion.is_some() {
            let pacer = self.pacer(plane);
            pacer.debt = f64::from(size.0 as u32);
            pacer.updated = now;
            if let Some(control) = &mut pacer.control {
                control.on_sent(size);
                flags |= if control.times(now) { TIMED | ASKS } else { 0 };
                is_last_for_now = !control.allows(in_flight, size);
            }
        }
        let is_new = flags & RESENT == 0;
        is_last_for_now |=
            self.lost == 0 && self.unacked.len() + usize::from(is_new) >= rules.send_window;
        // Where the receiver gathers several packets into one ACK, slow ones could outlast the timer.
        let is_due = match rules.recovery {
            Recovery::Uet if self.was_last_for_now => false,
            Recovery::Uet => {
                gap.0.saturating_mul(rules.ack_every.0 / size.0 + 2) > self.timer.first.0
            }
            _ => self.sent_since_asking >= rules.ack_every,
        };
        self.was_last_for_now = is_last_for_now;
        if is_last_for_now
            || is_due
            || flags & LAST != 0
            || (!is_new && (self.lost == 0 || rules.recovery != Recovery::GoBackN))
        {
            flags |= ASKS;
        }
        if flags & ASKS != 0 {
            self.sent_since_asking = Bytes::ZERO;
            self.waiting_since = if self.asked <= self.acked { now } else { self.waiting_since };
            self.asked = self.asked.max(sequence + 1);
        }
        let unacked =
            Unacked { sent_at: now, size: size.0 as u32, entropy, flags, fate: Fate::InFlight };
        match is_new {
            true => self.unacked.push_back(unacked),
            false => self.unacked[(sequence - self.acked) as usize] = unacked,
        }
        let total = if rules.has_grants { self.state_demand(sharing).unwrap_or(0) } else { 0 };
        Packet {
            sequence,
            size: size.0 as u32,
            flags,
            total,
            plane,
            route: Route::unfixed(entropy),
            ..Packet::default()
        }
    }

    #[inline(always)]
    fn take_next(&mut self, rules: &Rules, size: Bytes) -> (u32, u8) {
        if self.lost > 0 {
            self.lost -= 1;
            self.counts.retransmits += 1;
            self.backlog -= size;
            return (
                self.first_lost,
                RESENT | self.unacked[(self.first_lost - self.acked) as usize].flags & LAST,
            );
        }
        let message = &mut self.messages[0];
        let payload = message.bytes_left.min(rules.mtu);
        message.bytes_left -= payload;
        message.has_begun = true;
        self.backlog -= payload;
        self.counts.bytes += size;
        let is_last = message.bytes_left == Bytes::ZERO;
        if is_last {
            self.messages.pop_front();
        }
        (self.next_sequence(), if is_last { LAST } else { 0 })
    }

    /// SHARP's links have no congestion control.
    pub fn go_uncontrolled(&mut self) {
        self.pacers = SmallVec::from_buf([Pacer::default()]);
    }

    /// Nor are its packets acknowledged.
    pub fn forget_sent(&mut self) {
        self.acked = self.next_sequence();
        self.unacked.clear();
    }

    #[inline(always)]
    fn state_demand(&mut self, sharing: usize) -> Option<u32> {
        let headers =
            self.backlog.0.div_ceil(self.line.mtu.0) * (self.line.packet - self.line.mtu).0;
        let backlog = self.backlog + Bytes(headers) + Bytes(self.has_work().into());
        let demand = self.pacers[0].control.as_ref()?.demand(backlog, sharing)?;
        self.stated_demand = demand;
        self.needs_to_ask = !self.has_work();
        Some(demand)
    }

    /// A probe that is due: on a path that was retired, or for credit that nothing has asked for.
    pub fn probe(&mut self, rules: &Rules, now: Picos) -> Option<Packet> {
        let retired = self.entropy.as_mut().and_then(|entropy| entropy.due_probe(now));
        let lacks_credit =
            rules.has_grants && self.needs_to_ask && self.has_work() && self.hold.is_some();
        if retired.is_none() && !lacks_credit {
            return None;
        }
        let entropy = retired.or_else(|| Some(self.entropy.as_mut()?.next())).unwrap_or(0);
        let total = self.state_demand(1).unwrap_or(0);
        self.waiting_since = if lacks_credit { now } else { self.waiting_since };
        Some(Packet {
            kind: PacketKind::Probe,
            total,
            route: Route::unfixed(entropy),
            ..Packet::default()
        })
    }
}
