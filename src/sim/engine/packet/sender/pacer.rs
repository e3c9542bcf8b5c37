//! Spaces packets at the rate that a congestion control allows.

use crate::base::units::{Picos, Rate};
use crate::sim::engine::packet::congestion::CongestionControl;

#[derive(Default)]
pub struct Pacer {
    pub control: Option<Box<dyn CongestionControl>>,
    /// The bytes that must still be paid for before the next packet, as of when, and at what rate.
    pub debt: f64,
    pub updated: Picos,
    pub rate: Option<Rate>,
}

impl Pacer {
    pub fn catch_up(&mut self, now: Picos) {
        let elapsed = (now - std::mem::replace(&mut self.updated, now)).as_f64();
        let rate = self.control.as_mut().and_then(|control| control.rate(now));
        self.debt = match std::mem::replace(&mut self.rate, rate).or(rate) {
            Some(before) => (self.debt - elapsed / before.picos_per_byte()).max(0.0),
            None => 0.0,
        };
    }

    pub fn next_allowed(&mut self, now: Picos) -> Picos {
        self.catch_up(now);
        let Some((control, rate)) = self.control.as_ref().zip(self.rate) else { return now };
        let allowed = now + Picos(rate.byte_cost().of(self.debt).0 as u64);
        allowed.min(control.next_change().max(now + Picos(1)))
    }
}
