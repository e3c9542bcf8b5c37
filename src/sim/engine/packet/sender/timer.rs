//! A sender's timer, which finds the losses that no reply reports.

use super::{Fate, Sender, Unacked};
use crate::base::units::{Bytes, Picos};
use crate::model::scenario::Recovery;
use crate::sim::bind::Hold;
use crate::sim::engine::packet::congestion::{Loss, LossSignal};
use crate::sim::engine::packet::entropy::Echo;
use crate::sim::engine::packet::rules::Rules;

impl Sender {
    /// A time by which its timer is to be looked at, if that runs. Under Ultra Ethernet, whose
    /// packets each have a timer, it holds only for a packet that was sent just now.
    #[inline(always)]
    pub fn deadline(&self, rules: &Rules, now: Picos) -> Option<Picos> {
        let is_in_flight = self.has_packets_in_flight();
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
        let by_packet = rules.recovery == Recovery::Uet && self.has_packets_in_flight();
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
