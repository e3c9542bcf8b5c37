//! NVIDIA's public rule of rates by round trips. It stands in for Spectrum-X's, which is not public.

use super::{Ack, CongestionControl, Line, Loss};
use crate::base::units::{Picos, Rate};
use crate::model::scenario::RttRule;

/// What is kept of the rate after a NAK with a very long round trip, after a CNP or such a round
/// trip alone, and after one that is merely over the threshold.
const KEPT: [f64; 3] = [0.5, 0.8, 0.9];
const LEAST_SHARE: f64 = 1.0 / 16_384.0;
/// An unanswered probe is replaced after this, and then after twice as long.
const PROBE_PATIENCE: Picos = Picos(300_000_000);

pub struct RttControl {
    settings: RttRule,
    line: Rate,
    /// Of the line rate.
    share: f64,
    least_round_trip: Picos,
    next_probe: Picos,
    unanswered: u32,
    has_seen_cnp: bool,
    has_seen_nak: bool,
}

impl RttControl {
    pub fn new(settings: RttRule, line: Line) -> Self {
        Self {
            settings,
            line: line.rate,
            share: 1.0,
            least_round_trip: Picos::NEVER,
            next_probe: Picos::ZERO,
            unanswered: 0,
            has_seen_cnp: false,
            has_seen_nak: false,
        }
    }
}

impl CongestionControl for RttControl {
    fn rate(&mut self, _: Picos) -> Option<Rate> {
        (self.share < 1.0).then(|| self.line.scaled(self.share))
    }

    fn times(&mut self, now: Picos) -> bool {
        let is_due = now >= self.next_probe;
        if is_due {
            self.next_probe = now + Picos(PROBE_PATIENCE.0 << self.unanswered.min(16));
            self.unanswered += 1;
        }
        is_due
    }

    fn on_ack(&mut self, ack: &Ack) {
        if !ack.is_timed {
            return;
        }
        self.next_probe = ack.now;
        self.unanswered = 0;
        let Some(round_trip) = ack.round_trip else { return };
        self.least_round_trip = self.least_round_trip.min(round_trip);
        // A long cable is no queue, so the limit is taken beyond it.
        let is_very_long =
            round_trip >= self.settings.longest.max(self.least_round_trip + self.least_round_trip);
        let share = if is_very_long && self.has_seen_nak {
            self.share * KEPT[0]
        } else if is_very_long || self.has_seen_cnp {
            self.share * KEPT[1]
        } else if round_trip > self.least_round_trip + self.settings.threshold {
            self.share * KEPT[2]
        } else {
            self.share + self.settings.step
        };
        self.share = share.clamp(LEAST_SHARE, 1.0);
        self.has_seen_cnp = false;
        self.has_seen_nak = false;
    }

    fn on_loss(&mut self, _: &Loss) {
        self.has_seen_nak = true;
    }

    fn on_cnp(&mut self, _: Picos) {
        self.has_seen_cnp = true;
    }
}
