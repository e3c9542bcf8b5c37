//! The seam for congestion control. A queue pair runs at line rate, at no cost, until its first CNP.
//!
//! To add a scheme: implement the trait in a file here, name it in [`start`], and give it a
//! `[congestion.NAME]` preset in `models/network.toml`.

mod dcqcn;

use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::Congestion;

/// One sender's state. It owns no queue and no timer: each call brings it up to date.
pub trait CongestionControl {
    fn on_cnp(&mut self, now: Picos);
    /// Follows a call of [`Self::rate`] for the same moment.
    fn on_sent(&mut self, bytes: Bytes);
    fn rate(&mut self, now: Picos) -> Rate;
    /// When the rate may next rise with nothing else happening.
    fn next_change(&self) -> Picos;
}

pub fn start(settings: &Congestion, line_rate: Rate, now: Picos) -> Box<dyn CongestionControl> {
    match settings.dcqcn.cut_gap {
        Some(cut_gap) => Box::new(dcqcn::ConnectX::new(settings.dcqcn, cut_gap, line_rate, now)),
        None => Box::new(dcqcn::Published::new(settings.dcqcn, line_rate, now)),
    }
}
