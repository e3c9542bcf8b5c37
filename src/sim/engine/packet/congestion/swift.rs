//! Swift (SIGCOMM 2020): a window that holds the round trip to a target, and is paced below one packet.
//!
//! The hosts here add no delay of their own to an ACK, so only its window for the fabric is kept.

use super::{Ack, CongestionControl, Line, Loss};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Swift;

/// Each switch adds this share of the base target.
const FOR_EACH_HOP: f64 = 1.0 / 6.55;
/// Many flows need a longer queue, so small windows add up to so many base targets, between these windows.
const FLOW_SCALING: f64 = 5.0;
const SCALED_WINDOWS: [f64; 2] = [0.1, 100.0];

/// Windows are in packets.
pub struct SwiftControl {
    settings: Swift,
    line: Line,
    window: f64,
    round_trip: Picos,
    next_cut: Picos,
}

impl SwiftControl {
    pub fn new(settings: Swift, line: Line) -> Self {
        let window = (line.bytes_in(line.round_trip) / line.packet.as_f64()).max(1.0);
        Self { settings, line, window, round_trip: line.round_trip, next_cut: Picos::ZERO }
    }

    fn target(&self) -> f64 {
        let [least, most] = SCALED_WINDOWS.map(|window| window.powf(-0.5));
        let crowding = ((self.window.powf(-0.5) - most) / (least - most)).clamp(0.0, 1.0);
        // Across a long cable, the base target is taken to be set above the idle round trip.
        let base = self.settings.base_target.as_f64();
        let hops = FOR_EACH_HOP * self.line.switches as f64;
        base.max(self.line.round_trip.as_f64()) + base * (hops + FLOW_SCALING * crowding)
    }

    fn cut(&mut self, share: f64, now: Picos) {
        if now >= self.next_cut {
            let kept = 1.0 - share.min(self.settings.largest_cut);
            self.window = (self.window * kept).max(self.settings.least_window);
            self.next_cut = now + self.round_trip;
        }
    }
}

impl CongestionControl for SwiftControl {
    fn allows(&self, in_flight: Bytes, _: Bytes) -> bool {
        in_flight.as_f64() < self.window.max(1.0).floor() * self.line.packet.as_f64()
            || self.window < 1.0
    }

    fn rate(&mut self, _: Picos) -> Option<Rate> {
        let bytes = self.window * self.line.packet.as_f64();
        (self.window < 1.0).then(|| Rate::from_gbs(1e3 * bytes / self.round_trip.as_f64()))
    }

    fn on_ack(&mut self, ack: &Ack) {
        let Some(round_trip) = ack.round_trip else { return };
        self.round_trip = round_trip;
        let target = self.target();
        if round_trip.as_f64() < target {
            let packets = ack.bytes.as_f64() / self.line.packet.as_f64();
            // No more than the line can send within the target is of any use.
            let most = self.line.bytes_in(Picos::nearest(target)) / self.line.packet.as_f64();
            self.window = (self.window + self.settings.additive * packets / self.window.max(1.0))
                .min(most.max(1.0));
        } else {
            self.cut(self.settings.beta * (1.0 - target / round_trip.as_f64()), ack.now);
        }
    }

    fn on_loss(&mut self, loss: &Loss) {
        self.cut(1.0, loss.now);
    }
}
