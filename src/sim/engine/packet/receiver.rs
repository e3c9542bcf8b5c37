//! The receiving end of a queue pair: it places packets, and decides what to answer.

use std::collections::VecDeque;

use super::congestion::Demand;
use super::event::{ASKS, MARKED, ON_LAST_HOP, Packet, PacketKind, RESENT, TIMED, TRIM};
use super::prefetch::Lines;
use super::rules::Rules;
use crate::base::units::{Bytes, Picos};
use crate::model::scenario::Recovery;

/// An ACK's bitmap is of the 64 packets that end so far after the one that it answers.
pub const BITMAP_AHEAD: u32 = 32;

/// The packets that have come ahead of a missing one, a bit for each.
#[derive(Default)]
struct Early {
    words: VecDeque<u64>,
    first_word: u32,
    count: u32,
}

impl Early {
    #[inline]
    fn word(&self, index: u32) -> u64 {
        self.words.get(index.wrapping_sub(self.first_word) as usize).copied().unwrap_or(0)
    }

    #[inline]
    fn has(&self, sequence: u32) -> bool {
        self.count > 0 && self.word(sequence / 64) >> (sequence % 64) & 1 == 1
    }

    fn insert(&mut self, sequence: u32, expected: u32) {
        if self.count == 0 {
            self.words.clear();
            self.first_word = expected / 64;
        }
        let index = (sequence / 64 - self.first_word) as usize;
        self.words.resize(self.words.len().max(index + 1), 0);
        self.words[index] |= 1 << (sequence % 64);
        self.count += 1;
    }

    /// Takes those that follow on from `next`, and returns the first that is missing.
    #[inline]
    fn take_run(&mut self, mut next: u32) -> u32 {
        while self.has(next) {
            self.count -= 1;
            next += 1;
        }
        while self.first_word < next / 64 && self.words.pop_front().is_some() {
            self.first_word += 1;
        }
        next
    }

    /// Of the 64 packets that end at `last`, which has the highest bit.
    fn bitmap(&self, last: u32) -> u64 {
        if self.count == 0 {
            return 0;
        }
        let both = u128::from(self.word(last / 64)) << 64
            | u128::from(self.word((last / 64).wrapping_sub(1)));
        (both >> (last % 64 + 1)) as u64
    }
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Receiver {
    pub lines: Lines,
    /// The messages for which its host has posted room: where each ends, and its tag. The first is apart.
    awaited: Option<(u32, u64)>,
    posted: VecDeque<(u32, u64)>,
    expected: u32,
    early: Early,
    /// One past the highest packet that has come, and past the highest that asked for an ACK.
    highest: u32,
    asked: u32,
    /// `expected` at the last ACK, and the bytes since then.
    reported: u32,
    unreported: Bytes,
    has_sent_nak: bool,
    /// Without duplicates, and with headers.
    pub received: Bytes,
    last_arrival: Picos,
    /// The CNPs that are still to be sent, how far apart, and when the next may be.
    cnps_owed: u32,
    cnp_spacing: Picos,
    cnp_allowed: Picos,
    marked_plane: u8,
    pub demand: Demand,
    /// The plane by which its grants go back.
    pub last_plane: u8,
}

/// A reply to a packet goes back by its plane and its entropy value.
pub fn reply_to(packet: &Packet, kind: PacketKind) -> Packet {
    Packet { kind, flags: packet.flags & (MARKED | RESENT | TIMED | ON_LAST_HOP), ..*packet }
}

impl Receiver {
    pub fn post(&mut self, end: u32, tag: u64) {
        match self.awaited {
            None => self.awaited = Some((end, tag)),
            Some(_) => self.posted.push_back((end, tag)),
        }
    }

    /// The tag of a message that has wholly arrived.
    #[inline]
    pub fn take_message(&mut self) -> Option<u64> {
        let (_, tag) = self.awaited.filter(|message| message.0 <= self.expected)?;
        self.awaited = self.posted.pop_front();
        Some(tag)
    }

    #[inline]
    fn has(&self, sequence: u32) -> bool {
        sequence < self.expected || self.early.has(sequence)
    }

    /// Returns its NAK if it has one, and whether an ACK is due.
    #[inline(always)]
    pub fn take_data(&mut self, rules: &Rules, packet: &Packet) -> (Option<Packet>, bool) {
        let sequence = packet.sequence;
        let is_go_back_n = rules.recovery == Recovery::GoBackN;
        if self.has(sequence) {
            return (None, packet.has(ASKS) || !is_go_back_n);
        } else if sequence > self.expected && self.early.count >= rules.reorder_limit {
            return (self.nak_from_expected(packet), false);
        }
        let shows_gap = sequence > self.highest
            && rules.is_in_order
            && rules.recovery == Recovery::SelectiveRepeat;
        let nak = shows_gap.then(|| Packet {
            cumulative: self.highest,
            sequence: sequence - 1,
            ..reply_to(packet, PacketKind::Nak)
        });
        let is_first = self.received == Bytes::ZERO;
        let before = self.expected;
        self.highest = self.highest.max(sequence + 1);
        self.received += packet.bytes();
        self.unreported += packet.bytes();
        if sequence == self.expected {
            self.expected = match self.early.count {
                0 => sequence + 1,
                _ => self.early.take_run(sequence + 1),
            };
            self.has_sent_nak = false;
        } else {
            self.early.insert(sequence, self.expected);
        }
        if packet.has(ASKS) {
            self.asked = self.asked.max(sequence + 1);
        }
        let closes_last_hole = before < self.asked && self.expected >= self.asked;
        let is_due = match rules.recovery {
            Recovery::Uet => is_first || self.unreported >= rules.ack_every,
            // A late packet may open much of the sender's window.
            _ => {
                self.expected > sequence + 1
                    && u64::from(self.expected - self.reported) * rules.mtu.0 >= rules.ack_every.0
            }
        };
        let echoes_mark = packet.has(MARKED) && rules.cnp_gap.is_none();
        (nak, packet.has(ASKS) || closes_last_hole || is_due || echoes_mark)
    }

    /// It answers a mark with a CNP at once, and with at most one more in each `gap` after that.
    /// Returns when one is due, unless one was already.
    #[inline]
    pub fn take_marks(&mut self, packet: &Packet, gap: Picos, now: Picos) -> Option<Picos> {
        // A train's packets would have come spread over the time since the one before.
        let span = now - std::mem::replace(&mut self.last_arrival, now);
        if !packet.has(MARKED) {
            return None;
        }
        let span = span.min(Picos(gap.0.saturating_mul(packet.cumulative.into())));
        let cnps = (span.0 / gap.0.max(1)).max(1) as u32;
        self.marked_plane = packet.plane;
        self.cnp_spacing = gap;
        let was_owed = self.cnps_owed > 0;
        self.cnps_owed = self.cnps_owed.max(cnps);
        (!was_owed).then(|| now.max(self.cnp_allowed))
    }

    /// Returns the plane of the CNP that is due, and when the next is, if more are owed.
    pub fn send_cnp(&mut self, now: Picos) -> (u8, Option<Picos>) {
        self.cnps_owed -= 1;
        self.cnp_allowed = now + self.cnp_spacing;
        (self.marked_plane, (self.cnps_owed > 0).then_some(self.cnp_allowed))
    }

    pub fn take_trimmed(&mut self, rules: &Rules, packet: &Packet) -> Option<Packet> {
        if self.has(packet.sequence) {
            return Some(self.ack(rules, packet));
        }
        let nak = if rules.reorder_limit == 0 {
            self.has_sent_nak &= packet.sequence != self.expected;
            self.nak_from_expected(packet)?
        } else {
            self.highest += u32::from(packet.sequence == self.highest);
            Packet { cumulative: packet.sequence, ..reply_to(packet, PacketKind::Nak) }
        };
        Some(Packet { flags: nak.flags | TRIM, ..nak })
    }

    fn nak_from_expected(&mut self, packet: &Packet) -> Option<Packet> {
        let is_first = !std::mem::replace(&mut self.has_sent_nak, true);
        is_first.then(|| Packet { cumulative: self.expected, ..reply_to(packet, PacketKind::Nak) })
    }

    #[inline]
    pub fn ack(&mut self, rules: &Rules, packet: &Packet) -> Packet {
        self.reported = self.expected;
        self.unreported = Bytes::ZERO;
        let word = if rules.has_telemetry {
            packet.word
        } else {
            self.early.bitmap(packet.sequence + BITMAP_AHEAD)
        };
        Packet {
            cumulative: self.expected,
            total: self.received.0 as u32,
            word,
            ..reply_to(packet, PacketKind::Ack)
        }
    }
}
