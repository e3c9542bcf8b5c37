//! An amount of data that may be given in bytes, or by the time that a port takes to send it.

use crate::base::error::Result;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::field::Field;

const MOST: Bytes = Bytes(1 << 36);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    Bytes(Bytes),
    Time(Picos),
    RoundTrips(f64),
}

impl Depth {
    /// Reads `"150kB"`, `"30us"` or `"0.8 rtt"`.
    pub(in crate::model::scenario) fn read(field: Field) -> Result<Self> {
        let text = field.text()?.to_lowercase();
        if let Some(number) = text.strip_suffix("rtt").or(text.strip_suffix("bdp")) {
            let trips = number.trim().parse().ok().filter(|trips| (0.0..=1e3).contains(trips));
            return trips.map(Self::RoundTrips).ok_or_else(|| {
                field.error("must be from 0 to 1000 round trips, as in \"0.8 rtt\"")
            });
        }
        match field.size() {
            Err(_) if text.ends_with('s') => field.time().map(Self::Time),
            size => size.map(Self::Bytes),
        }
    }

    pub fn at(self, rate: Rate, round_trip: Picos) -> Bytes {
        let time = match self {
            Self::Bytes(bytes) => return bytes,
            Self::Time(time) => time.as_f64(),
            Self::RoundTrips(trips) => trips * round_trip.as_f64(),
        };
        Bytes((time / rate.picos_per_byte()) as u64).min(MOST)
    }

    /// As a switch sets it: a time is rounded up to whole packets.
    pub fn in_packets(self, rate: Rate, round_trip: Picos, packet: Bytes) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes,
            _ => self.at(rate, round_trip).rounded_up_to(packet),
        }
    }
}
