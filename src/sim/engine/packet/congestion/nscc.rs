//! Ultra Ethernet's NSCC: a window that is driven by marks, queueing delay and trims.

use super::{Ack, CongestionControl, Line, Loss, LossSignal};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Depth;

/// Its gains are stated for 100G and this round trip, and scale with the bytes in flight.
const REFERENCE_ROUND_TRIP: f64 = 12e6;
const REFERENCE_BYTES: f64 = 150_000.0;
/// The weight of a new sample in the mean delay.
const SMOOTHING: f64 = 1.0 / 80.0;
/// A delay below this is that of an empty path.
const NO_QUEUE: f64 = 1e6;

/// Windows are in bytes, and delays in picoseconds.
pub struct Nscc {
    line: Line,
    largest: Depth,
    window: f64,
    largest_window: f64,
    scale: f64,
    target: f64,
    base: Picos,
    mean_delay: f64,
    last_cut: Picos,
    /// Growth that is saved up, times the window; and the bytes acknowledged meanwhile.
    saved: f64,
    acked_since_growth: f64,
    last_bonus: Picos,
    /// The bytes in a row that met no queue.
    clear_run: f64,
    is_rushing: bool,
    quick: QuickAdapt,
}

/// After heavy loss, the window falls at once to what really got through.
#[derive(Default)]
struct QuickAdapt {
    period_ends: Option<Picos>,
    acked: f64,
    is_armed: bool,
    /// What was in flight at the last such fall, and is not yet accounted for.
    stale: f64,
}

impl Nscc {
    pub fn new(largest: Depth, line: Line) -> Self {
        let largest_window = line.bytes(largest).max(line.packet.as_f64());
        Self {
            line,
            largest,
            window: largest_window,
            largest_window,
            scale: line.bytes_in(line.round_trip) / REFERENCE_BYTES,
            target: line.round_trip.as_f64() * if line.is_trimmed { 0.75 } else { 1.0 },
            base: line.round_trip,
            mean_delay: 0.0,
            last_cut: Picos::ZERO,
            saved: 0.0,
            acked_since_growth: 0.0,
            last_bonus: Picos::ZERO,
            clear_run: 0.0,
            is_rushing: false,
            quick: QuickAdapt::default(),
        }
    }

    fn set_window(&mut self, window: f64) {
        self.window = window.min(self.largest_window).max(self.line.real_packet());
    }

    /// Returns the part of it that was spent in queues.
    fn note_round_trip(&mut self, round_trip: Picos) -> f64 {
        if round_trip < self.base {
            self.base = round_trip;
            self.largest_window = self.largest.at(self.line.rate, round_trip).as_f64();
        }
        (round_trip - self.base).as_f64()
    }

    fn average_in(&mut self, delay: f64) {
        self.mean_delay += SMOOTHING * (delay - self.mean_delay);
    }

    /// Returns whether this signal is spent: it caused such a fall, or is older than the last.
    fn adapt_quickly(
        &mut self,
        now: Picos,
        in_flight: Bytes,
        is_congested: bool,
        delay: f64,
    ) -> bool {
        let quick = &mut self.quick;
        let mut is_spent = is_congested && quick.stale > 0.0;
        if !is_spent && quick.period_ends.is_none_or(|end| now > end) {
            let acked = std::mem::take(&mut quick.acked);
            let is_in_trouble = quick.is_armed || delay > 4.0 * self.target;
            is_spent =
                quick.period_ends.is_some() && is_in_trouble && acked < self.largest_window / 8.0;
            quick.period_ends = Some(now + self.base + Picos::nearest(self.target));
            if is_spent {
                quick.is_armed = false;
                quick.stale = in_flight.as_f64();
                self.set_window(acked);
            }
        }
        if is_spent {
            self.saved = 0.0;
            self.acked_since_growth = 0.0;
        }
        is_spent
    }

    fn grow_below_target(&mut self, bytes: f64, delay: f64) {
        self.clear_run = if delay < NO_QUEUE { self.clear_run + bytes } else { 0.0 };
        self.is_rushing = delay < NO_QUEUE && (self.is_rushing || self.clear_run > self.window);
        if self.is_rushing {
            self.set_window(self.window + bytes * self.scale / 4.0);
        } else {
            self.saved += bytes * 4.0 * self.step() * (self.target - delay) / REFERENCE_ROUND_TRIP;
        }
    }

    fn step(&self) -> f64 {
        self.line.mtu.as_f64() / f64::from(self.line.train) * self.scale
    }

    fn cut(&mut self, now: Picos) {
        self.clear_run = 0.0;
        self.is_rushing = false;
        if self.mean_delay > self.target && now > self.last_cut + self.base {
            let excess = 1.0 - self.target / self.mean_delay;
            self.set_window(self.window * (1.0 - 0.8 * excess).max(0.5));
            self.last_cut = now;
        }
    }

    fn apply_growth_if_due(&mut self, now: Picos) {
        let has_bonus = now > self.last_bonus + self.line.round_trip;
        if has_bonus || self.acked_since_growth > 8.0 * self.line.real_packet() {
            let bonus = if has_bonus { 0.15 * self.step() } else { 0.0 };
            self.set_window(self.window + self.saved / self.window + bonus);
            self.last_bonus = if has_bonus { now } else { self.last_bonus };
            self.saved = 0.0;
            self.acked_since_growth = 0.0;
        }
    }
}

impl CongestionControl for Nscc {
    fn allows(&self, in_flight: Bytes, packet: Bytes) -> bool {
        // A train goes when half of it fits.
        let needed = packet.as_f64() * (1.0 + 1.0 / f64::from(self.line.train)) / 2.0;
        in_flight == Bytes::ZERO || in_flight.as_f64() + needed <= self.window
    }

    /// Only a train can be larger than the window.
    fn rate(&mut self, _: Picos) -> Option<Rate> {
        let round_trip = self.base.as_f64() + self.mean_delay;
        (self.window < self.line.packet.as_f64())
            .then(|| Rate::from_gbs(1e3 * self.window / round_trip))
    }

    fn on_ack(&mut self, ack: &Ack) {
        let bytes = ack.bytes.as_f64();
        self.quick.acked += bytes;
        self.quick.stale -= bytes;
        self.acked_since_growth += bytes;
        let sample = ack.round_trip.map(|round_trip| self.note_round_trip(round_trip));
        if let Some(delay) = sample {
            // A long delay with no mark is of a queue that has already drained.
            let is_past = !ack.is_marked && delay > self.target;
            self.average_in(if is_past { self.base.as_f64() / 4.0 } else { delay });
        }
        let delay = sample.unwrap_or(self.mean_delay);
        if self.adapt_quickly(ack.now, ack.in_flight, ack.is_marked, delay) {
            return;
        }
        match (ack.is_marked, delay < self.target) {
            (false, true) => self.grow_below_target(bytes, delay),
            (false, false) => self.saved += bytes * 5.0 * self.step(),
            // One path is crowded, and the sender's choice of paths sees to that.
            (true, true) => {}
            (true, false) => self.cut(ack.now),
        }
        self.apply_growth_if_due(ack.now);
    }

    fn on_loss(&mut self, loss: &Loss) {
        let bytes = loss.bytes.as_f64();
        if loss.signal == LossSignal::Trim {
            if let Some(round_trip) = loss.round_trip {
                self.note_round_trip(round_trip);
            }
            self.average_in(self.line.round_trip.as_f64());
            self.quick.stale -= bytes;
            self.quick.is_armed = true;
            if self.adapt_quickly(loss.now, loss.in_flight, true, 0.0) {
                return;
            }
        }
        self.set_window(self.window - bytes);
    }
}
