//! The sending end of a queue pair. It knows of its receiver only what comes back in packets.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::congestion::{self, Ack, CongestionControl, Line, Loss, LossSignal};
use super::entropy::{Echo, Entropy};
use super::event::{ASKS, Event, EventKind, LAST, MARKED, ON_LAST_HOP, RESENT, Route, TIMED, TRIM};
use super::receiver::BITMAP_AHEAD;
use super::rules::Rules;
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::routing::RetryTimer;
use crate::model::scenario::Recovery;
use crate::sim::bind::Hold;

const PAYLOAD_ALIGNMENT: Bytes = Bytes(4);

/// A message of which some is still to be sent for the first time.
struct Message {
    bytes_left: Bytes,
    has_begun: bool,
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
struct Pacer {
    control: Option<Box<dyn CongestionControl>>,
    /// The bytes that must still be paid for before the next packet, as of when, and at what rate.
    debt: f64,
    updated: Picos,
    rate: Option<Rate>,
}

impl Pacer {
    fn catch_up(&mut self, now: Picos) {
        let elapsed = (now - std::mem::replace(&mut self.updated, now)).as_f64();
        let rate = self.control.as_mut().and_then(|control| control.rate(now));
        self.debt = match std::mem::replace(&mut self.rate, rate).or(rate) {
            Some(before) => (self.debt - elapsed / before.picos_per_byte()).max(0.0),
            None => 0.0,
        };
    }

    fn next_allowed(&mut self, now: Picos) -> Picos {
        self.catch_up(now);
        let Some((control, rate)) = self.control.as_ref().zip(self.rate) else { return now };
        let allowed = now + Picos(rate.byte_cost().of(self.debt).0 as u64);
        allowed.min(control.next_change().max(now + Picos(1)))
    }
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
    pub fn post(&mut self, bytes: Bytes, now: Picos) -> Result<u32> {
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
        self.messages.push_back(Message { bytes_left: bytes, has_begun: false });
        self.backlog += bytes;
        Ok(self.end)
    }

    pub fn has_work(&self) -> bool {
        !self.has_given_up && (self.lost > 0 || !self.messages.is_empty())
    }

    pub fn is_done(&self) -> bool {
        self.acked == self.end
    }

    fn next_sequence(&self) -> u32 {
        self.acked + self.unacked.len() as u32
    }

    fn in_flight(&self) -> Bytes {
        Bytes(self.in_flight.max(0) as u64)
    }

    fn pacer(&mut self, plane: u8) -> &mut Pacer {
        let index = usize::from(plane) % self.pacers.len();
        &mut self.pacers[index]
    }

    pub fn next_allowed(&mut self, plane: u8, now: Picos) -> Picos {
        self.pacer(plane).next_allowed(now)
    }

    /// Resends go before new data.
    #[inline]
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
        } else {
            let message = &self.messages[0];
            let address = if message.has_begun { Bytes::ZERO } else { rules.write_header };
            message.bytes_left.min(rules.mtu).rounded_up_to(PAYLOAD_ALIGNMENT)
                + rules.header
                + address
        };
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

    #[inline]
    fn set_hold(&mut self, hold: Option<Hold>, now: Picos) {
        if let Some((ended, since)) =
            std::mem::replace(&mut self.hold, hold.map(|hold| (hold, now)))
        {
            self.counts.held[ended as usize] += now - since;
        }
    }

    /// Makes the packet that [`Self::readiness`] sized. `sharing` queue pairs wait at its port.
    #[inline]
    pub fn send(
        &mut self,
        rules: &Rules,
        size: Bytes,
        plane: u8,
        sharing: usize,
        now: Picos,
    ) -> Event {
        let entropy = self.entropy.as_mut().map_or(0, |entropy| entropy.next());
        let (sequence, mut flags) = self.take_next(rules, size);
        self.in_flight += size.0 as i64;
        self.sent_since_asking += size;
        let in_flight = self.in_flight();
        let gap = now - std::mem::replace(&mut self.last_sent, now);
        let pacer = self.pacer(plane);
        pacer.debt = size.as_f64();
        pacer.updated = now;
        let mut is_last_for_now = false;
        if let Some(control) = &mut pacer.control {
            control.on_sent(size);
            flags |= if control.times(now) { TIMED | ASKS } else { 0 };
            is_last_for_now = !control.allows(in_flight, size);
        }
        is_last_for_now |= self.lost == 0 && self.unacked.len() >= rules.send_window;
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
            || (flags & RESENT != 0 && (self.lost == 0 || rules.recovery != Recovery::GoBackN))
        {
            flags |= ASKS;
        }
        if flags & ASKS != 0 {
            self.sent_since_asking = Bytes::ZERO;
            self.waiting_since = if self.asked <= self.acked { now } else { self.waiting_since };
            self.asked = self.asked.max(sequence + 1);
        }
        self.unacked[(sequence - self.acked) as usize] =
            Unacked { sent_at: now, size: size.0 as u32, entropy, flags, fate: Fate::InFlight };
        let total = self.state_demand(sharing).unwrap_or(0);
        Event {
            sequence,
            size: size.0 as u32,
            flags,
            total,
            plane,
            route: Route::unfixed(entropy),
            ..Event::default()
        }
    }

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
        self.unacked.push_back(Unacked {
            sent_at: Picos::ZERO,
            size: 0,
            entropy: 0,
            flags: 0,
            fate: Fate::InFlight,
        });
        (self.next_sequence() - 1, if is_last { LAST } else { 0 })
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
    pub fn probe(&mut self, rules: &Rules, now: Picos) -> Option<Event> {
        let retired = self.entropy.as_mut().and_then(|entropy| entropy.due_probe(now));
        let lacks_credit =
            rules.has_grants && self.needs_to_ask && self.has_work() && self.hold.is_some();
        if retired.is_none() && !lacks_credit {
            return None;
        }
        let entropy = retired.or_else(|| Some(self.entropy.as_mut()?.next())).unwrap_or(0);
        let total = self.state_demand(1).unwrap_or(0);
        self.waiting_since = if lacks_credit { now } else { self.waiting_since };
        Some(Event {
            kind: EventKind::Probe,
            total,
            route: Route::unfixed(entropy),
            ..Event::default()
        })
    }

    pub fn hear(&mut self, rules: &Rules, reply: &Event, now: Picos) {
        match reply.kind {
            EventKind::Ack => self.hear_ack(rules, reply, now),
            EventKind::Nak => self.hear_nak(rules, reply, now),
            EventKind::Cnp => {
                let line = self.line;
                let rule = rules.congestion.expect("only congestion control has CNPs");
                let control = &mut self.pacer(reply.plane).control;
                control.get_or_insert_with(|| congestion::start(rule, line, now)).on_cnp(now);
            }
            _ => {
                self.counts.grants += u64::from(reply.kind == EventKind::Grant);
                if let (EventKind::ProbeReply, Some(entropy)) = (reply.kind, &mut self.entropy) {
                    entropy.restore(reply.route.entropy());
                }
                if let Some(control) = self.pacers[0].control.as_mut().filter(|_| rules.has_grants)
                {
                    control.on_grant(reply.total);
                    self.needs_to_ask |= reply.total.wrapping_sub(self.stated_demand) as i32 >= 0;
                    if self.unacked.len() == self.lost as usize {
                        self.make_progress(now);
                    }
                }
            }
        }
    }

    fn make_progress(&mut self, now: Picos) {
        self.progressed = now;
        self.waiting_since = now;
        self.timeouts_in_a_row = 0;
    }

    /// The time since the packet that a reply answers was sent, if it is clear which copy that was.
    fn round_trip(&self, reply: &Event, now: Picos) -> Option<Picos> {
        let packet = self.unacked.get(reply.sequence.checked_sub(self.acked)? as usize)?;
        let is_that_copy =
            packet.fate == Fate::InFlight && (packet.flags ^ reply.flags) & RESENT == 0;
        is_that_copy.then(|| now - packet.sent_at)
    }

    fn hear_ack(&mut self, rules: &Rules, ack: &Event, now: Picos) {
        self.counts.acks += 1;
        let round_trip = self.round_trip(ack, now);
        let bytes = (ack.total.wrapping_sub(self.received_total) as i32).max(0) as u32;
        self.received_total = self.received_total.wrapping_add(bytes);
        self.in_flight -= i64::from(bytes);
        if ack.cumulative > self.acked || (bytes > 0 && rules.recovery == Recovery::Uet) {
            self.make_progress(now);
        }
        while self.acked < ack.cumulative {
            self.note_arrival(self.acked);
            self.unacked.pop_front();
            self.acked += 1;
            if self.acked == self.end {
                self.counts.busy += now - self.busy_since;
                self.counts.finished = now;
            }
        }
        if rules.recovery != Recovery::GoBackN && ack.sequence + BITMAP_AHEAD > self.acked {
            let mut bitmap = if rules.has_telemetry { 1 << (63 - BITMAP_AHEAD) } else { ack.word };
            while bitmap != 0 {
                self.note_arrival(
                    (ack.sequence + BITMAP_AHEAD + bitmap.trailing_zeros()).wrapping_sub(63),
                );
                bitmap &= bitmap - 1;
            }
        }
        if let Some(round_trip) = round_trip.filter(|_| rules.recovery != Recovery::Uet) {
            self.timer = self.timer.covering(round_trip);
        }
        self.hear_of_path(
            ack.route.entropy(),
            if ack.has(MARKED) { Echo::Marked } else { Echo::Clear },
            now,
        );
        let heard = Ack {
            now,
            bytes: Bytes(bytes.into()),
            in_flight: self.in_flight(),
            round_trip,
            is_marked: ack.has(MARKED),
            is_timed: ack.has(TIMED),
            sequence: ack.sequence,
            next_sequence: self.next_sequence(),
            telemetry: ack.word,
        };
        if let Some(control) = &mut self.pacer(ack.plane).control {
            control.on_ack(&heard);
        }
        if !self.has_work() {
            self.set_hold(None, now);
        }
    }

    fn hear_of_path(&mut self, value: u16, echo: Echo, now: Picos) {
        if let Some(entropy) = &mut self.entropy {
            entropy.hear(value, echo, now);
        }
    }

    fn note_arrival(&mut self, sequence: u32) {
        let Some(packet) = self.unacked.get_mut(sequence.wrapping_sub(self.acked) as usize) else {
            return;
        };
        // The receiver's total has it too, so it was taken off twice.
        if std::mem::replace(&mut packet.fate, Fate::Arrived) == Fate::Lost {
            self.lost -= 1;
            self.in_flight += i64::from(packet.size);
            self.backlog -= Bytes(packet.size.into());
        }
    }

    /// Takes these packets for lost, if they are in flight, and returns their bytes.
    fn write_off(&mut self, sequences: std::ops::Range<u32>) -> Bytes {
        let mut bytes = Bytes::ZERO;
        for sequence in sequences.start.max(self.acked)..sequences.end.min(self.next_sequence()) {
            let packet = &mut self.unacked[(sequence - self.acked) as usize];
            if packet.fate == Fate::InFlight {
                packet.fate = Fate::Lost;
                bytes += Bytes(packet.size.into());
                self.first_lost =
                    if self.lost == 0 { sequence } else { self.first_lost.min(sequence) };
                self.lost += 1;
            }
        }
        self.in_flight -= bytes.0 as i64;
        self.backlog += bytes;
        bytes
    }

    /// Everything from this packet on is to be sent again. Under go-back-N, what is lost already is at the end.
    fn go_back(&mut self, sequence: u32) -> Bytes {
        self.asked = self.asked.min(sequence);
        self.write_off(sequence..self.next_sequence() - self.lost)
    }

    fn hear_nak(&mut self, rules: &Rules, nak: &Event, now: Picos) {
        self.counts.naks += 1;
        let round_trip = self.round_trip(nak, now);
        let in_flight = self.in_flight();
        let bytes = match rules.recovery {
            _ if nak.cumulative < self.acked => return,
            Recovery::GoBackN => self.go_back(nak.cumulative),
            _ => self.write_off(nak.cumulative..nak.sequence + 1),
        };
        if bytes == Bytes::ZERO {
            return;
        }
        let signal = if nak.has(TRIM) { LossSignal::Trim } else { LossSignal::Nak };
        if signal == LossSignal::Trim {
            self.make_progress(now);
            let echo = match (nak.has(ON_LAST_HOP), nak.has(MARKED)) {
                (false, _) => Echo::Trimmed,
                (true, true) => Echo::Marked,
                (true, false) => Echo::Clear,
            };
            self.hear_of_path(nak.route.entropy(), echo, now);
        }
        if let Some(control) = &mut self.pacer(nak.plane).control {
            control.on_loss(&Loss { now, signal, bytes, in_flight, round_trip });
        }
    }

    /// A time by which its timer is to be looked at, if that runs. Under Ultra Ethernet, whose
    /// packets each have a timer, it holds only for a packet that was sent just now.
    pub fn deadline(&self, rules: &Rules, now: Picos) -> Option<Picos> {
        let is_in_flight = self.unacked.len() > self.lost as usize;
        let since = match rules.recovery {
            _ if self.has_given_up => return None,
            Recovery::Uet if is_in_flight => now,
            _ if is_in_flight && self.asked > self.acked => self.waiting_since,
            _ if rules.has_grants && !is_in_flight && self.has_work() => self.waiting_since,
            _ => return None,
        };
        let due = since + self.timer.wait(self.timeouts_in_a_row);
        Some(due.min(self.progressed + self.timer.patience).max(now))
    }

    /// Acts on the timer if it has run out, and returns when to look at it again.
    pub fn check_timer(&mut self, rules: &Rules, now: Picos) -> Option<Picos> {
        let wait = self.timer.wait(self.timeouts_in_a_row);
        let by_packet = rules.recovery == Recovery::Uet && self.unacked.len() > self.lost as usize;
        let oldest = |sender: &Self| {
            let in_flight = sender.unacked.iter().filter(|packet| packet.fate == Fate::InFlight);
            in_flight.map(|packet| packet.sent_at).min()
        };
        let mut due = self.deadline(rules, now)?;
        if by_packet {
            due = due.min(oldest(self)? + wait);
        }
        if due > now {
            return Some(due);
        }
        self.counts.timeouts += 1;
        let stalled_since = self.waiting_since.max(self.progressed);
        self.counts.held[Hold::Resends as usize] +=
            if by_packet { wait.min(now - stalled_since) } else { now - stalled_since };
        self.hold = self.hold.map(|(hold, _)| (hold, now));
        self.has_given_up = now >= self.progressed + self.timer.patience;
        self.needs_to_ask = true;
        // Packets of one window time out one after another, and that is one time-out.
        if !by_packet || now >= stalled_since + wait {
            self.timeouts_in_a_row += 1;
            self.waiting_since = now;
        }
        self.time_out(rules, by_packet.then_some(wait), now);
        match oldest(self).filter(|_| by_packet && !self.has_given_up) {
            Some(sent_at) => {
                Some((sent_at + self.timer.wait(self.timeouts_in_a_row)).max(now + Picos(1)))
            }
            None => self.deadline(rules, now),
        }
    }

    /// If `age` is given, only packets as old as that are lost.
    fn time_out(&mut self, rules: &Rules, age: Option<Picos>, now: Picos) {
        let in_flight = self.in_flight();
        let mut bytes = Bytes::ZERO;
        for sequence in self.acked..self.next_sequence() {
            let Unacked { sent_at, entropy, fate, .. } =
                self.unacked[(sequence - self.acked) as usize];
            if fate == Fate::InFlight && age.is_none_or(|age| sent_at + age <= now) {
                bytes += self.write_off(sequence..sequence + 1);
                self.hear_of_path(entropy, Echo::TimedOut, now);
            }
        }
        if rules.recovery != Recovery::Uet {
            self.asked = self.acked;
        }
        let loss = Loss { now, signal: LossSignal::Timeout, bytes, in_flight, round_trip: None };
        for control in self.pacers.iter_mut().flat_map(|pacer| &mut pacer.control) {
            control.on_loss(&loss);
        }
    }
}
