//! Engines move work over bound resources. They know nothing of NCCL or of files.

mod flow;
mod fluid;
pub mod packet;
mod pipeline;
mod queue;
mod ranked;
mod shape;
pub mod share;
mod slice;
#[cfg(test)]
mod tests;
mod turns;

pub use flow::FlowEngine;
pub use queue::EventQueue;
pub use shape::Overlap;
pub use slice::SliceEngine;

use crate::base::error::{Error, Result};
use crate::base::units::{Delay, Picos};
use crate::model::routing::QueuePair;
use crate::sim::bind::{Load, Stall};
use crate::sim::schedule::{Handle, Work};

/// Times the work that the driver gives it. Each step is `advance`, then any `change_hardware`,
/// then `start`.
pub trait TransferEngine<'a> {
    /// Moves on to its next event, or to `limit` if that is earlier, and lists the work that has
    /// wholly arrived. Returns the time up to which all is handled, or nothing if nothing is left.
    fn advance(&mut self, limit: Option<Picos>, arrivals: &mut Arrivals) -> Result<Option<Picos>>;

    /// The next epoch begins.
    fn change_hardware(&mut self, now: Picos) -> Result<()>;

    /// Takes all the work that is ready, and starts it no earlier than `now`.
    fn start(&mut self, now: Picos, ready: &mut Vec<(Handle, Work<'a>)>) -> Result<()>;

    /// When it first abandoned some work, if it has.
    fn gave_up(&self) -> Option<GaveUp>;

    /// What each resource carried, in a run whose transfers lasted for `span`.
    fn finish(&mut self, span: Picos) -> Result<Vec<Usage>>;
}

/// A queue pair ran out of retries.
#[derive(Clone, Copy, Debug)]
pub struct GaveUp {
    pub time: Picos,
    /// Absent where the engine says so in its own notes.
    pub pair: Option<QueuePair>,
}

/// When a transfer that is sending at `now` can go on. If it never can, `gave_up` says so.
fn end_of_stall(stall: Option<Stall>, now: Picos, gave_up: &mut Option<GaveUp>) -> Option<Picos> {
    let Some(stall) = stall else { return Some(now) };
    let give_up = |time: &Picos| {
        gave_up.get_or_insert(GaveUp { time: *time, pair: Some(stall.pair) });
    };
    stall.ends(now).inspect_err(give_up).ok()
}

pub type Arrivals = Vec<(Picos, Handle)>;

/// What a run asked of one resource.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub payload_bytes: f64,
    pub busy: Delay,
}

impl Usage {
    pub fn scaled(self, factor: f64) -> Self {
        Self { payload_bytes: self.payload_bytes * factor, busy: self.busy * factor }
    }
}

/// The usage of every resource so far.
struct UsageMeter(Vec<Usage>);

impl UsageMeter {
    fn new(resources: usize) -> Self {
        Self(vec![Usage::default(); resources])
    }

    fn record<'a>(&mut self, loads: impl IntoIterator<Item = &'a Load>, bytes: f64) {
        for load in loads {
            let usage = &mut self.0[load.resource.index()];
            usage.payload_bytes += bytes * f64::from(load.part);
            usage.busy += load.cost.of(bytes);
        }
    }

    /// Refuses a run in which any resource worked for longer than the transfers lasted.
    fn take_checked(&mut self, span: Picos) -> Result<Vec<Usage>> {
        let allowed = Delay::from(span) * (1.0 + 1e-6) + Delay(1.0);
        match self.0.iter().position(|usage| usage.busy > allowed) {
            Some(resource) => {
                Err(Error::failed(format!("internal error: resource {resource} beat its rate")))
            }
            None => Ok(std::mem::take(&mut self.0)),
        }
    }
}
