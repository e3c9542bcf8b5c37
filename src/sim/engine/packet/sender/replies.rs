//! What a sender makes of ACKs, NAKs, CNPs and grants.

use super::{Fate, Sender};
use crate::base::units::{Bytes, Picos};
use crate::model::scenario::Recovery;
use crate::sim::engine::packet::congestion::{self, Ack, Loss, LossSignal};
use crate::sim::engine::packet::entropy::Echo;
use crate::sim::engine::packet::event::{
    MARKED, ON_LAST_HOP, Packet, PacketKind, RESENT, TIMED, TRIM,
};
use crate::sim::engine::packet::receiver::BITMAP_AHEAD;
use crate::sim::engine::packet::rules::Rules;

impl Sender {
    pub fn hear(&mut self, rules: &Rules, reply: &Packet, now: Picos) {
        match reply.kind {
            PacketKind::Ack => self.hear_ack(rules, reply, now),
            PacketKind::Nak => self.hear_nak(rules, reply, now),
            PacketKind::Cnp => {
                let line = self.line;
                let rule = rules.congestion.expect("only congestion control has CNPs");
                let control = &mut self.pacer(reply.plane).control;
                control.get_or_insert_with(|| congestion::start(rule, line, now)).on_cnp(now);
            }
            _ => {
                self.counts.grants += u64::from(reply.kind == PacketKind::Grant);
                if let (PacketKind::ProbeReply, Some(entropy)) = (reply.kind, &mut self.entropy) {
                    entropy.restore(reply.route.entropy());
                }
                if let Some(control) = self.pacers[0].control.as_mut().filter(|_| rules.has_grants)
                {
                    control.on_grant(reply.total);
                    self.needs_to_ask |= reply.total.wrapping_sub(self.stated_demand) as i32 >= 0;
                    if !self.has_packets_in_flight() {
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
    fn round_trip(&self, reply: &Packet, now: Picos) -> Option<Picos> {
        let packet = self.unacked.get(reply.sequence.checked_sub(self.acked)? as usize)?;
        let is_that_copy =
            packet.fate == Fate::InFlight && (packet.flags ^ reply.flags) & RESENT == 0;
        is_that_copy.then(|| now - packet.sent_at)
    }

    fn hear_ack(&mut self, rules: &Rules, ack: &Packet, now: Picos) {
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
            self.arrived -= 1;
            self.acked += 1;
            if self.acked == self.end {
                self.counts.busy += now - self.busy_since;
                self.counts.finished = now;
                // In an alltoall most queue pairs are idle, and their memory is better used by the others.
                (self.unacked, self.messages) = Default::default();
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

    pub(super) fn hear_of_path(&mut self, value: u16, echo: Echo, now: Picos) {
        if let Some(entropy) = &mut self.entropy {
            entropy.hear(value, echo, now);
        }
    }

    fn note_arrival(&mut self, sequence: u32) {
        let Some(packet) = self.unacked.get_mut(sequence.wrapping_sub(self.acked) as usize) else {
            return;
        };
        let fate = std::mem::replace(&mut packet.fate, Fate::Arrived);
        self.arrived += u32::from(fate != Fate::Arrived);
        // The receiver's total has it too, so it was taken off twice.
        if fate == Fate::Lost {
            self.lost -= 1;
            self.in_flight += i64::from(packet.size);
            self.backlog -= Bytes(packet.size.into());
        }
    }

    /// Takes these packets for lost, if they are in flight, and returns their bytes.
    pub(super) fn write_off(&mut self, sequences: std::ops::Range<u32>) -> Bytes {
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

    fn hear_nak(&mut self, rules: &Rules, nak: &Packet, now: Picos) {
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
}
