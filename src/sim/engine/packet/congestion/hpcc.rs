//! HPCC (SIGCOMM 2019): switches stamp their load on each packet, and the sender sizes its window to it.
//!
//! A real sender compares each hop's stamp with the one before. Here the port does that, and the
//! packet carries only the busiest hop's result, which on a fixed path comes to the same.

use super::{Ack, CongestionControl, Line};
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Hpcc;

/// A port's state as one queue pair's packet left it.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: Picos,
    pub sent: Bytes,
    pub queued: Bytes,
}

/// The load of the busiest hop, and the picoseconds over which that was measured.
fn unpack(telemetry: u64) -> [f64; 2] {
    [telemetry >> 32, telemetry].map(|bits| f32::from_bits(bits as u32).into())
}

impl Stamp {
    /// A packet's telemetry, with this hop in it.
    pub fn added_to(self, telemetry: u64, before: Self, rate: Rate, round_trip: Picos) -> u64 {
        let span = (self.time - before.time).as_f64();
        let sending = (self.sent - before.sent).as_f64() / span;
        let queueing = self.queued.min(before.queued).as_f64() / round_trip.as_f64();
        let load = (sending + queueing) * rate.picos_per_byte();
        if load <= unpack(telemetry)[0] {
            return telemetry;
        }
        u64::from((load as f32).to_bits()) << 32 | u64::from((span as f32).to_bits())
    }
}

/// Windows are in bytes.
pub struct HpccControl {
    settings: Hpcc,
    line: Line,
    additive: f64,
    window: f64,
    /// What each ACK's window is worked out from. It changes once in a round trip, when this packet is answered.
    reference: f64,
    renews_at: u32,
    load: f64,
    stage: u32,
}

impl HpccControl {
    pub fn new(settings: Hpcc, line: Line) -> Self {
        let window = line.bytes_in(line.round_trip).max(1.0);
        let additive = line.bytes(settings.additive).max(1.0);
        Self {
            settings,
            line,
            additive,
            window,
            reference: window,
            renews_at: 0,
            load: 1.0,
            stage: 0,
        }
    }
}

impl CongestionControl for HpccControl {
    fn allows(&self, in_flight: Bytes, _: Bytes) -> bool {
        in_flight.as_f64() < self.window
    }

    fn rate(&mut self, _: Picos) -> Option<Rate> {
        Some(Rate::from_gbs(1e3 * self.window / self.line.round_trip.as_f64()))
    }

    fn on_ack(&mut self, ack: &Ack) {
        let [load, span] = unpack(ack.telemetry);
        if span == 0.0 {
            self.renews_at = ack.next_sequence;
            return;
        }
        self.load += (span / self.line.round_trip.as_f64()).min(1.0) * (load - self.load);
        let Hpcc { utilization, stages, .. } = self.settings;
        let scales = self.load >= utilization || self.stage >= stages;
        let factor = if scales { utilization / self.load } else { 1.0 };
        self.window = (self.reference * factor + self.additive)
            .min(self.line.bytes_in(self.line.round_trip).max(1.0));
        if ack.sequence >= self.renews_at {
            self.reference = self.window;
            self.renews_at = ack.next_sequence;
            self.stage = if scales { 0 } else { self.stage + 1 };
        }
    }
}
