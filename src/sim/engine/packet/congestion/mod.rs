//! The seam for congestion control.
//!
//! To add a scheme: implement the trait in a file here, give it a [`Rule`] that [`start`] names,
//! and add a `[congestion.NAME]` preset to `models/network.toml`.

mod dcqcn;
mod hpcc;
mod nscc;
mod rccc;
mod rtt;
mod swift;

pub use hpcc::Stamp;
pub use rccc::{Demand, Granter};

use crate::base::units::{Bytes, Picos, Rate};
use crate::model::scenario::{Depth, Rule};

/// What a sender knows of its path before it has sent anything.
#[derive(Clone, Copy)]
pub struct Line {
    pub rate: Rate,
    /// Of the longest path like its own, when idle.
    pub round_trip: Picos,
    pub switches: usize,
    /// A full packet's payload, and its size on the wire.
    pub mtu: Bytes,
    pub packet: Bytes,
    /// How many real packets that stands for.
    pub train: u32,
    pub is_trimmed: bool,
}

impl Line {
    fn real_packet(&self) -> f64 {
        self.packet.as_f64() / f64::from(self.train)
    }

    fn bytes(&self, depth: Depth) -> f64 {
        depth.at(self.rate, self.round_trip).as_f64()
    }

    fn bytes_in(&self, time: Picos) -> f64 {
        self.bytes(Depth::Time(time))
    }
}

pub struct Ack {
    pub now: Picos,
    /// Newly acknowledged, and still in flight.
    pub bytes: Bytes,
    pub in_flight: Bytes,
    /// Absent where it is not clear which copy of a packet is answered.
    pub round_trip: Option<Picos>,
    pub is_marked: bool,
    /// It answers a packet that [`CongestionControl::times`] picked.
    pub is_timed: bool,
    /// The packet that it answers, and the next that is to be sent.
    pub sequence: u32,
    pub next_sequence: u32,
    pub telemetry: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LossSignal {
    Trim,
    Nak,
    Timeout,
}

pub struct Loss {
    pub now: Picos,
    pub signal: LossSignal,
    pub bytes: Bytes,
    pub in_flight: Bytes,
    pub round_trip: Option<Picos>,
}

/// One sender's state. It owns no queue and no timer: each call brings it up to date.
pub trait CongestionControl: Send {
    /// Whether its window or its credit has room for another packet.
    fn allows(&self, _in_flight: Bytes, _packet: Bytes) -> bool {
        true
    }

    /// The rate to which it paces its packets, if it does.
    fn rate(&mut self, _now: Picos) -> Option<Rate> {
        None
    }

    /// When that rate may next rise with nothing else happening.
    fn next_change(&self) -> Picos {
        Picos::NEVER
    }

    /// Whether the packet that is about to leave is to have its round trip timed.
    fn times(&mut self, _now: Picos) -> bool {
        false
    }

    /// Where the receiver grants credit: the running total to ask for, given what is still to be
    /// sent and how many queue pairs wait at the NIC.
    fn demand(&self, _backlog: Bytes, _sharing: usize) -> Option<u32> {
        None
    }

    fn on_sent(&mut self, _: Bytes) {}
    fn on_ack(&mut self, _: &Ack) {}
    fn on_loss(&mut self, _: &Loss) {}
    fn on_cnp(&mut self, _now: Picos) {}
    fn on_grant(&mut self, _total: u32) {}
}

pub fn start(rule: Rule, line: Line, now: Picos) -> Box<dyn CongestionControl> {
    match rule {
        Rule::Dcqcn(settings) => match settings.cut_gap {
            Some(cut_gap) => Box::new(dcqcn::ConnectX::new(settings, cut_gap, line.rate, now)),
            None => Box::new(dcqcn::Published::new(settings, line.rate, now)),
        },
        Rule::Rtt(settings) => Box::new(rtt::RttControl::new(settings, line)),
        Rule::Nscc { largest_window } => Box::new(nscc::Nscc::new(largest_window, line)),
        Rule::Rccc(settings) => Box::new(rccc::Credit::new(settings, line)),
        Rule::Hpcc(settings) => Box::new(hpcc::HpccControl::new(settings, line)),
        Rule::Swift(settings) => Box::new(swift::SwiftControl::new(settings, line)),
    }
}

/// Whether a queue pair has no state, and runs at line rate, until its first CNP.
pub fn starts_at_first_cnp(rule: Rule) -> bool {
    matches!(rule, Rule::Dcqcn(_))
}
