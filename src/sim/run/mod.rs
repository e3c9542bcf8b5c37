//! Runs a planned workload: one driver, with any engine behind it.

mod dependencies;
mod driver;
mod planned;
#[cfg(test)]
mod tests;

pub use driver::{MAX_REPEATS, drive};
pub use planned::PlannedWorkload;

use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::units::Picos;
use crate::sim::bind::Bind;
use crate::sim::engine::{FlowEngine, GaveUp, Overlap, SliceEngine, Usage};
use crate::sim::schedule::Stage;
use crate::sim::workload::Workload;

/// What is small enough to simulate slice by slice: a few tenths of a second at the most.
const MAX_SLICES_IN_FALLBACK: f64 = 250_000.0;
const MAX_RANKS_IN_FALLBACK: usize = 64;

/// What a run took, and what it asked of each resource.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// When the last job ended.
    pub end: Picos,
    /// From the start of the first transfer to the arrival of the last.
    pub transferring: Picos,
    pub jobs: Vec<JobTime>,
    /// By operation and stream: when its last slice could first be used.
    pub stream_finishes: Vec<Vec<Picos>>,
    pub usage: Vec<Usage>,
    pub gave_up: Option<GaveUp>,
}

impl Outcome {
    /// Makes each job of its workload take so many times as long.
    pub fn stretch(&mut self, factors: &[f64], workload: &Workload) {
        let stretched = |time: Picos, job: usize| Picos::nearest(time.as_f64() * factors[job]);
        let before = self.jobs.iter().map(|job| job.time).max().unwrap_or_default().max(Picos(1));
        for (index, job) in self.jobs.iter_mut().enumerate() {
            job.time = stretched(job.time, index);
        }
        for (finishes, operation) in self.stream_finishes.iter_mut().zip(&workload.operations) {
            finishes.iter_mut().for_each(|time| *time = stretched(*time, operation.job.index()));
        }
        let after = self.jobs.iter().map(|job| job.time).max().unwrap_or_default();
        for time in [&mut self.end, &mut self.transferring] {
            *time = Picos::nearest(time.as_f64() * after.as_f64() / before.as_f64());
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct JobTime {
    /// For a background job, the mean of its iterations.
    pub time: Picos,
    pub iterations: usize,
    /// It never finished, and its time is when it gave up.
    pub has_failed: bool,
}

/// By the flow engine alone. Its time is smooth in the costs, which a fit needs.
pub fn by_flows(
    planned: &PlannedWorkload,
    binder: &impl Bind,
    progress: Option<&dyn Progress>,
) -> Result<Outcome> {
    let mut engine = FlowEngine::new(binder, Overlap::Most);
    if let Some((progress, transfers)) =
        progress.and_then(|own| Some((own, planned.many_transfers()?)))
    {
        progress.add_work(transfers);
        engine.progress = Some(progress);
    }
    drive(planned, binder, &mut engine, progress)
}

pub fn by_slices(
    planned: &PlannedWorkload,
    binder: &impl Bind,
    progress: Option<&dyn Progress>,
) -> Result<Outcome> {
    drive(planned, binder, &mut SliceEngine::new(binder), progress)
}

/// Whether a run [by flows](by_flows) should be made again by slices.
///
/// With few slices, the time can depend on which of them happen to meet. So a small workload is
/// also run under the other extreme, to see whether the two agree.
pub fn needs_slices(
    planned: &PlannedWorkload,
    binder: &impl Bind,
    by_flows: &Outcome,
    progress: Option<&dyn Progress>,
) -> Result<bool> {
    let Some(allowed) = allowed_uncertainty(planned, by_flows) else { return Ok(false) };
    if !binder.hardware_changes().is_empty() {
        return Ok(false);
    }
    let sparse = drive(planned, binder, &mut FlowEngine::new(binder, Overlap::Least), progress)?;
    let excess = |crowded: Picos, sparse: Picos| crowded.as_f64() - sparse.as_f64();
    let jobs = by_flows.jobs.iter().zip(&sparse.jobs);
    let worst = jobs.map(|(crowded, sparse)| excess(crowded.time, sparse.time)).fold(0.0, f64::max);
    Ok(worst > sparse.transferring.as_f64() * allowed)
}

/// How far apart the extremes may be, for a workload that is small enough to step through.
fn allowed_uncertainty(planned: &PlannedWorkload, outcome: &Outcome) -> Option<f64> {
    let mut allowed = None;
    for stage in planned.schedules.iter().filter_map(|own| own.streams.first()?.stages.first()) {
        let own: f64 = match stage {
            Stage::Single(_) => continue,
            Stage::Pipeline(hops) if hops[0].send.slices < 128 => 0.14,
            Stage::Pipeline(_) | Stage::Ring(_) | Stage::Rounds(_) => 0.04,
        };
        allowed = Some(own.min(allowed.unwrap_or(own)));
    }
    let ranks: usize = planned.workload.calls().map(|(_, own, _)| own.ranks.len()).sum();
    let slices = || {
        let operations = planned.workload.operations.iter().zip(&planned.schedules);
        let each = operations.map(|(operation, schedule)| {
            let iterations = outcome.jobs[operation.job.index()].iterations as f64;
            iterations * schedule.total(operation.ranks.len(), |send| send.slices.into())
        });
        each.sum::<f64>()
    };
    allowed.filter(|_| ranks <= MAX_RANKS_IN_FALLBACK && slices() <= MAX_SLICES_IN_FALLBACK)
}
