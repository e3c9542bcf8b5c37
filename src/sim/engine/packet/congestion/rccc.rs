//! Ultra Ethernet's RCCC: senders state their demand, and each receiver grants it at its line rate.
//!
//! Totals of bytes wrap, and are compared by their difference.

use std::collections::VecDeque;

use super::{Ack, CongestionControl, Line, Loss};
use crate::base::random::Random;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Rccc;
use crate::sim::engine::packet::event::QpId;

/// A share of marks above this slows a receiver's grants.
const MARKS_TOLERATED: f64 = 0.3;
const LEAST_FACTOR: f64 = 0.01;
const FACTOR_STEP: f64 = 0.01;

fn ahead(total: u32, of: u32) -> i64 {
    (total.wrapping_sub(of) as i32).into()
}

/// The sender's side.
pub struct Credit {
    largest: i64,
    packet: i64,
    credit: i64,
    granted: u32,
    /// Until the first reply, it spends credit that nobody gave it.
    is_speculating: bool,
}

impl Credit {
    pub fn new(settings: Rccc, line: Line) -> Self {
        let largest = Self::largest(settings, line).0 as i64;
        Self {
            largest,
            packet: line.packet.0 as i64,
            credit: largest,
            granted: 0,
            is_speculating: true,
        }
    }

    fn largest(settings: Rccc, line: Line) -> Bytes {
        Bytes(line.bytes(settings.largest_window) as u64).clamp(line.packet, Bytes(1 << 29))
    }

    fn stop_speculating(&mut self) {
        if std::mem::take(&mut self.is_speculating) {
            self.credit = self.credit.min(0);
        }
    }
}

impl CongestionControl for Credit {
    fn allows(&self, _: Bytes, _: Bytes) -> bool {
        self.credit > 0
    }

    fn demand(&self, backlog: Bytes, sharing: usize) -> Option<u32> {
        let backlog = backlog.0 as i64;
        let lacking = (backlog.min(self.largest) - self.credit) / sharing.max(1) as i64;
        // It always asks for enough to send again.
        let is_stuck = backlog > 0 && (self.is_speculating || self.credit <= 0);
        let least = if is_stuck { self.packet - self.credit.min(0) } else { 0 };
        Some(self.granted.wrapping_add(lacking.max(least) as u32))
    }

    fn on_sent(&mut self, bytes: Bytes) {
        self.credit -= bytes.0 as i64;
    }

    fn on_ack(&mut self, _: &Ack) {
        self.stop_speculating();
    }

    fn on_loss(&mut self, _: &Loss) {
        self.stop_speculating();
    }

    fn on_grant(&mut self, total: u32) {
        self.stop_speculating();
        let more = ahead(total, self.granted);
        if more > 0 {
            self.granted = total;
            self.credit = (self.credit + more).min(self.largest);
        }
    }
}

/// What a receiver knows of one sender.
#[derive(Default)]
pub struct Demand {
    wanted: u32,
    pub granted: u32,
    /// What it may be granted beyond that, in spare turns.
    spare: i64,
    is_waiting: bool,
    is_idle: bool,
}

impl Demand {
    pub fn new(settings: Rccc, line: Line) -> Self {
        Self { spare: Credit::largest(settings, line).0 as i64, ..Self::default() }
    }
}

/// One receiving NIC's turns.
pub struct Granter {
    settings: Rccc,
    rate: Rate,
    waiting: VecDeque<QpId>,
    idle: VecDeque<QpId>,
    pub is_running: bool,
    /// Present where the fabric can be narrower than the receiver.
    throttle: Option<Throttle>,
}

/// Slows the grants when packets are marked or trimmed before the last hop.
struct Throttle {
    factor: f64,
    /// Just under its share of the fabric when all receive at once.
    least_factor: f64,
    marked_share: f64,
    rises: i32,
    round_trip: Picos,
    next_revision: Picos,
    random: Random,
    whole: u32,
    marked: u32,
    trimmed: u32,
    trimmed_early: u32,
}

impl Throttle {
    /// After a long silence, a few revisions bring it back to full rate, and the rest are skipped.
    fn catch_up(&mut self, now: Picos) {
        while self.next_revision <= now {
            self.revise();
            if self.factor == 1.0 && self.marked_share < LEAST_FACTOR {
                self.next_revision = self.next_revision.max(now + Picos(1));
            }
        }
    }

    fn revise(&mut self) {
        let marked_share = f64::from(self.marked) / f64::from(self.whole.max(1));
        self.marked_share = (self.marked_share + marked_share) / 2.0;
        let excess = (self.marked_share - MARKS_TOLERATED).max(0.0);
        if self.trimmed_early > 0 || excess > 0.0 {
            let lost =
                f64::from(self.trimmed_early) / f64::from((self.whole + self.trimmed).max(1));
            self.factor = (self.factor - lost) * (1.0 - excess / 2.0);
            self.rises = 0;
        } else {
            self.factor +=
                FACTOR_STEP * if self.marked == 0 { 2f64.powi(self.rises.min(8)) } else { 1.0 };
            self.rises = self.rises.saturating_add(1);
        }
        self.factor = self.factor.clamp(self.least_factor, 1.0);
        [self.whole, self.marked, self.trimmed, self.trimmed_early] = [0; 4];
        // The jitter keeps receivers out of step.
        let round_trips = 1.5 * (0.75 + 0.5 * self.random.unit());
        self.next_revision += Picos(1) + Picos::nearest(round_trips * self.round_trip.as_f64());
    }
}

impl Granter {
    /// The fabric can be narrower than the NICs by the ratio of its `oversubscription`.
    pub fn new(
        settings: Rccc,
        rate: Rate,
        oversubscription: f64,
        round_trip: Picos,
        seed: u64,
    ) -> Self {
        let throttle = (oversubscription > 1.0 + 1e-9).then(|| Throttle {
            factor: 1.0,
            least_factor: (0.9 / oversubscription).max(LEAST_FACTOR),
            marked_share: 0.0,
            rises: 0,
            round_trip,
            next_revision: Picos::ZERO,
            random: Random::new(seed),
            whole: 0,
            marked: 0,
            trimmed: 0,
            trimmed_early: 0,
        });
        Self {
            settings,
            rate,
            waiting: VecDeque::new(),
            idle: VecDeque::new(),
            is_running: false,
            throttle,
        }
    }

    pub fn count_whole(&mut self, is_marked: bool, now: Picos) {
        if let Some(throttle) = &mut self.throttle {
            throttle.catch_up(now);
            throttle.whole += 1;
            throttle.marked += u32::from(is_marked);
        }
    }

    pub fn count_trimmed(&mut self, is_on_last_hop: bool, now: Picos) {
        if let Some(throttle) = &mut self.throttle {
            throttle.catch_up(now);
            throttle.trimmed += 1;
            throttle.trimmed_early += u32::from(!is_on_last_hop);
        }
    }

    /// A sender has stated the total that it wants.
    pub fn hear(&mut self, qp: QpId, demand: &mut Demand, wanted: u32) {
        if ahead(wanted, demand.wanted) > 0 {
            demand.wanted = wanted;
        }
        if ahead(demand.wanted, demand.granted) > 0
            && !std::mem::replace(&mut demand.is_waiting, true)
        {
            self.waiting.push_back(qp);
        }
    }

    pub fn has_turns(&self) -> bool {
        !self.waiting.is_empty() || !self.idle.is_empty()
    }

    /// Whose turn it is, and whether it is a spare one.
    pub fn next_turn(&mut self) -> Option<(QpId, bool)> {
        self.waiting
            .pop_front()
            .map(|qp| (qp, false))
            .or_else(|| Some((self.idle.pop_front()?, true)))
    }

    /// Grants that turn, and returns when the next is due; or nothing if there was nothing to grant.
    pub fn grant(
        &mut self,
        (qp, is_spare): (QpId, bool),
        demand: &mut Demand,
        now: Picos,
    ) -> Option<Picos> {
        *if is_spare { &mut demand.is_idle } else { &mut demand.is_waiting } = false;
        let unmet = ahead(demand.wanted, demand.granted);
        let room = if is_spare { unmet + demand.spare } else { unmet };
        let bytes = room.min(self.settings.grant.0 as i64);
        if bytes > 0 {
            demand.granted = demand.granted.wrapping_add(bytes as u32);
        }
        self.hear(qp, demand, demand.wanted);
        let has_spare = ahead(demand.wanted, demand.granted) + demand.spare > 0;
        if !demand.is_waiting && has_spare && !std::mem::replace(&mut demand.is_idle, true) {
            self.idle.push_back(qp);
        }
        if let Some(throttle) = &mut self.throttle {
            throttle.catch_up(now);
        }
        let share = self.settings.share * self.throttle.as_ref().map_or(1.0, |own| own.factor);
        (bytes > 0).then(|| {
            now + Picos(1) + self.rate.scaled(share).byte_cost().of(bytes as f64).rounded()
        })
    }
}
