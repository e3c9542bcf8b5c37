//! Engines run a schedule over bound resources. They know nothing of NCCL or of files.

mod burst;
pub mod flow;
mod fluid;
pub mod packet;
mod pipeline;
mod queue;
mod shape;
pub mod share;
pub mod slice;
#[cfg(test)]
mod tests;

use crate::bind::{Load, Path};
use crate::error::{Error, Result};
use crate::units::Picos;

/// What a run took, and what it asked of each resource.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub time: Picos,
    /// When each lane's last slice arrived.
    pub finishes: Vec<Picos>,
    pub usage: Vec<Usage>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub payload_bytes: f64,
    pub busy_picos: f64,
}

impl Outcome {
    fn new(lanes: usize, resources: usize) -> Self {
        Self {
            time: Picos::ZERO,
            finishes: vec![Picos::ZERO; lanes],
            usage: vec![Usage::default(); resources],
        }
    }

    /// From two runs of some rounds each, what `all` rounds would take. The difference leaves out the start and the end.
    pub fn extended(mut self, fewer: &Self, [few, more, all]: [f64; 3]) -> Self {
        let each = (self.time.as_f64() - fewer.time.as_f64()).max(0.0) / (more - few);
        for usage in &mut self.usage {
            (usage.payload_bytes, usage.busy_picos) =
                (usage.payload_bytes * all / more, usage.busy_picos * all / more);
        }
        let busiest = self.usage.iter().map(|usage| usage.busy_picos).fold(0.0, f64::max);
        self.time = Picos::nearest(
            (self.time.as_f64() + each * (all - more))
                .max(busiest.min(self.time.as_f64() * all / more)),
        );
        self.finishes.fill(self.time);
        self
    }

    fn arrive(&mut self, lane: usize, time: Picos) {
        self.finishes[lane] = self.finishes[lane].max(time);
        self.time = self.time.max(time);
    }

    fn record(&mut self, path: &Path, bytes: f64) {
        self.record_loads(path.loads(), bytes);
    }

    fn record_loads<'a>(&mut self, loads: impl IntoIterator<Item = &'a Load>, bytes: f64) {
        for load in loads {
            let usage = &mut self.usage[load.resource.index()];
            usage.payload_bytes += bytes * f64::from(load.part);
            usage.busy_picos += bytes * load.cost;
        }
    }

    /// Refuses a run in which any resource worked for longer than the run lasted.
    fn checked(self) -> Result<Self> {
        if self.time == Picos::NEVER {
            return Err(Error::bad_input("the run would last past the limit of 213 days"));
        }
        let allowed = self.time.as_f64() * (1.0 + 1e-6) + 1.0;
        match self.usage.iter().position(|usage| usage.busy_picos > allowed) {
            Some(resource) => {
                Err(Error::failed(format!("internal error: resource {resource} beat its rate")))
            }
            None => Ok(self),
        }
    }
}
