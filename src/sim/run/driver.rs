//! The event loop: it launches each rank when that is ready, hands work to an engine, strikes
//! faults and repeats background jobs.

use super::dependencies::Dependencies;
use super::{JobTime, Outcome, PlannedWorkload};
use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::base::units::{JobId, OperationId, Picos, Rank};
use crate::sim::bind::Bind;
use crate::sim::engine::{EventQueue, TransferEngine};
use crate::sim::schedule::{Handle, Released, Scheduler};
use crate::sim::workload::Action;

pub const MAX_REPEATS: usize = 1_000_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum DriverEvent {
    JobStarts(JobId),
    Launched(OperationId, Vec<Rank>),
    StreamStarts(OperationId, usize),
    Finished(OperationId, Vec<Rank>),
    HardwareChanges,
}

#[derive(Clone, Default)]
struct JobProgress {
    operations: Vec<OperationId>,
    /// Over all its operations: the ranks whose time of finishing is not yet known.
    unfinished_ranks: usize,
    latest_finish: Picos,
    /// When each of its iterations ended.
    ends: Vec<Picos>,
}

struct CallProgress<'a> {
    scheduler: Scheduler<'a>,
    unlaunched_ranks: usize,
    /// Absent until its first rank is ready.
    earliest_return: Option<Picos>,
}

struct Driver<'a, B> {
    planned: &'a PlannedWorkload,
    binder: &'a B,
    dependencies: Dependencies,
    jobs: Vec<JobProgress>,
    /// By operation; absent for one that makes no call.
    calls: Vec<Option<CallProgress<'a>>>,
    events: EventQueue<DriverEvent>,
    released: Released<'a>,
    /// By operation and stream, in the first iteration of its job.
    stream_finishes: Vec<Vec<Picos>>,
    unfinished_foreground_jobs: usize,
    foreground_end: Picos,
    first_start: Option<Picos>,
    last_arrival: Picos,
}

/// Runs a workload to its end.
pub fn drive<'a>(
    planned: &'a PlannedWorkload,
    binder: &'a impl Bind,
    engine: &mut impl TransferEngine<'a>,
    progress: Option<&dyn Progress>,
) -> Result<Outcome> {
    let mut driver = Driver::new(planned, binder);
    let mut arrivals = Vec::new();
    let mut now = Picos::ZERO;
    while let Some(horizon) = engine.advance(driver.events.next_time(), &mut arrivals)? {
        if progress.is_some_and(Progress::is_cancelled) {
            return Err(Error::cancelled());
        }
        for (time, handle) in arrivals.drain(..) {
            now = now.max(time);
            driver.arrive(handle, time);
        }
        while let Some((time, event)) = driver.events.pop_by(horizon) {
            now = now.max(time);
            match event {
                DriverEvent::JobStarts(_) if engine.gave_up().is_some() => {}
                DriverEvent::JobStarts(job) => driver.start_job(job, time)?,
                DriverEvent::Launched(call, ranks) => driver.launched(call, &ranks, time),
                DriverEvent::StreamStarts(call, stream) => driver.start_stream(call, stream, time),
                DriverEvent::Finished(operation, ranks) => driver.finished(operation, &ranks, time),
                DriverEvent::HardwareChanges => engine.change_hardware(time)?,
            }
        }
        if !driver.released.work.is_empty() {
            driver.first_start.get_or_insert(now);
        }
        engine.start(now, &mut driver.released.work)?;
    }
    if let Err(deadlock) = driver.check_finished() {
        driver.abandon(engine.gave_up().ok_or(deadlock)?.time);
    }
    driver.into_outcome(engine)
}

impl<'a, B: Bind> Driver<'a, B> {
    fn new(planned: &'a PlannedWorkload, binder: &'a B) -> Self {
        let workload = &planned.workload;
        let mut jobs = vec![JobProgress::default(); workload.jobs.len()];
        for (id, operation) in workload.operations.iter().enumerate() {
            jobs[operation.job.index()].operations.push(OperationId::new(id));
        }
        let mut events = EventQueue::new();
        for time in binder.hardware_changes() {
            events.push(time, DriverEvent::HardwareChanges);
        }
        for job in 0..jobs.len() {
            events.push(Picos::ZERO, DriverEvent::JobStarts(JobId::new(job)));
        }
        let streams = planned.schedules.iter().map(|schedule| schedule.streams.len());
        Self {
            planned,
            binder,
            dependencies: Dependencies::of(workload),
            jobs,
            calls: workload.operations.iter().map(|_| None).collect(),
            events,
            released: Released::default(),
            stream_finishes: streams.map(|count| vec![Picos::ZERO; count]).collect(),
            unfinished_foreground_jobs: workload
                .jobs
                .iter()
                .filter(|own| !own.is_background)
                .count(),
            foreground_end: Picos::ZERO,
            first_start: None,
            last_arrival: Picos::ZERO,
        }
    }

    fn start_job(&mut self, job: JobId, now: Picos) -> Result<()> {
        let repeats = self.jobs[job.index()].ends.len();
        if repeats > 0 && self.unfinished_foreground_jobs == 0 && now >= self.foreground_end {
            return Ok(());
        } else if repeats >= MAX_REPEATS {
            return Err(Error::bad_input(format!(
                "a background case is past the limit of {MAX_REPEATS} repeats; give it a larger size"
            )));
        }
        for id in self.jobs[job.index()].operations.clone() {
            let operation = &self.planned.workload.operations[id.index()];
            let ranks = operation.ranks.len();
            self.jobs[job.index()].unfinished_ranks += ranks;
            if let Action::Call(_) = operation.action {
                let scheduler = Scheduler::new(id, &self.planned.schedules[id.index()], ranks);
                self.calls[id.index()] = Some(CallProgress {
                    scheduler,
                    unlaunched_ranks: ranks,
                    earliest_return: None,
                });
            }
        }
        for id in self.jobs[job.index()].operations.clone() {
            let ranks = self.dependencies.start(id);
            self.ready(id, ranks, now);
        }
        Ok(())
    }

    /// These ranks wait for no earlier operation any more.
    fn ready(&mut self, operation: OperationId, ranks: Vec<Rank>, now: Picos) {
        if let Action::Compute(time) = self.planned.workload.operations[operation.index()].action {
            return self.finish_at(operation, ranks, now + time);
        }
        if let Some(call) = self.calls[operation.index()].as_mut().filter(|_| !ranks.is_empty()) {
            call.earliest_return.get_or_insert(now + self.binder.least_duration(operation));
        }
        for (delay, ranks) in by_delay(ranks, |rank| self.binder.launch(operation, rank)) {
            self.events.push(now + delay, DriverEvent::Launched(operation, ranks));
        }
    }

    fn launched(&mut self, operation: OperationId, ranks: &[Rank], now: Picos) {
        let call = self.calls[operation.index()].as_mut().expect("only calls are launched");
        call.scheduler.join(ranks, &mut self.released);
        call.unlaunched_ranks -= ranks.len();
        if call.unlaunched_ranks == 0 {
            let streams = self.planned.schedules[operation.index()].streams.iter().enumerate();
            for (index, stream) in streams.filter(|(_, stream)| !stream.is_joined_by_rank()) {
                self.events.push(now + stream.start, DriverEvent::StreamStarts(operation, index));
            }
        }
        self.complete_released(operation, now);
    }

    fn start_stream(&mut self, operation: OperationId, stream: usize, now: Picos) {
        let call = self.calls[operation.index()].as_mut().expect("only calls have streams");
        call.scheduler.start(stream, &mut self.released);
        self.complete_released(operation, now);
    }

    fn arrive(&mut self, handle: Handle, now: Picos) {
        let operation = handle.operation;
        self.last_arrival = self.last_arrival.max(now);
        let job = self.planned.workload.operations[operation.index()].job;
        if self.jobs[job.index()].ends.is_empty() {
            self.stream_finishes[operation.index()][handle.stream()] = now;
        }
        let call = self.calls[operation.index()].as_mut().expect("only calls send");
        call.scheduler.finish(handle, &mut self.released);
        self.complete_released(operation, now);
    }

    /// The ranks whose transfers have just ended return from their call.
    fn complete_released(&mut self, operation: OperationId, now: Picos) {
        let ranks = std::mem::take(&mut self.released.ranks);
        let earliest = self.calls[operation.index()].as_ref().and_then(|call| call.earliest_return);
        for (delay, ranks) in by_delay(ranks, |rank| self.binder.completion(operation, rank)) {
            self.finish_at(operation, ranks, (now + delay).max(earliest.unwrap_or_default()));
        }
    }

    fn finish_at(&mut self, operation: OperationId, ranks: Vec<Rank>, time: Picos) {
        if ranks.is_empty() {
            return;
        }
        let id = self.planned.workload.operations[operation.index()].job;
        let job = &mut self.jobs[id.index()];
        job.latest_finish = job.latest_finish.max(time);
        job.unfinished_ranks -= ranks.len();
        if self.dependencies.is_awaited(operation) {
            self.events.push(time, DriverEvent::Finished(operation, ranks));
        }
        if job.unfinished_ranks > 0 {
            return;
        }
        let start = job.ends.last().copied().unwrap_or_default();
        job.ends.push(job.latest_finish);
        if !self.planned.workload.jobs[id.index()].is_background {
            self.unfinished_foreground_jobs -= 1;
            self.foreground_end = self.foreground_end.max(job.latest_finish);
        } else if job.latest_finish > start && !self.planned.is_idle(&job.operations) {
            self.events.push(job.latest_finish, DriverEvent::JobStarts(id));
        }
    }

    fn finished(&mut self, operation: OperationId, ranks: &[Rank], now: Picos) {
        for (later, ranks) in self.dependencies.finish(operation, ranks) {
            self.ready(later, ranks, now);
        }
    }

    fn check_finished(&self) -> Result<()> {
        self.calls.iter().flatten().try_for_each(|call| call.scheduler.check_finished())
    }

    /// The engine gave up, so every job that had not finished fails then.
    fn abandon(&mut self, time: Picos) {
        self.last_arrival = self.last_arrival.max(time);
        self.foreground_end = self.last_arrival;
        for job in self.jobs.iter_mut().filter(|job| job.unfinished_ranks > 0) {
            job.ends = vec![self.last_arrival];
            for operation in &job.operations {
                self.stream_finishes[operation.index()].fill(self.last_arrival);
            }
        }
    }

    fn into_outcome(mut self, engine: &mut impl TransferEngine<'a>) -> Result<Outcome> {
        let ends = self.jobs.iter().filter_map(|job| job.ends.last());
        let end = ends.copied().max().unwrap_or_default();
        if end == Picos::NEVER {
            return Err(Error::bad_input("the run would last past the limit of 213 days"));
        }
        for (operation, ..) in self.planned.workload.calls() {
            let completion = self.binder.completion(operation, Rank(0));
            for finish in &mut self.stream_finishes[operation.index()] {
                *finish += completion;
            }
        }
        let transferring = self.first_start.map_or(Picos::ZERO, |start| self.last_arrival - start);
        Ok(Outcome {
            end,
            transferring,
            jobs: self.jobs.iter().map(|job| job.time(self.foreground_end)).collect(),
            stream_finishes: self.stream_finishes,
            gave_up: engine.gave_up(),
            usage: engine.finish(transferring)?,
        })
    }
}

impl JobProgress {
    /// An iteration that outlasts the foreground has the hardware partly to itself, so it counts
    /// only if it is the first.
    fn time(&self, foreground_end: Picos) -> JobTime {
        let counted = self.ends.partition_point(|&end| end <= foreground_end).max(1);
        let total = self.ends.get(counted - 1).copied().unwrap_or_default();
        JobTime {
            time: Picos(total.0 / counted as u64),
            iterations: self.ends.len(),
            has_failed: self.unfinished_ranks > 0,
        }
    }
}

/// Ranks that act at the same moment stay together, so that an engine starts their work as one.
fn by_delay(ranks: Vec<Rank>, delay: impl Fn(Rank) -> Picos) -> Vec<(Picos, Vec<Rank>)> {
    let mut batches: Vec<(Picos, Vec<Rank>)> = Vec::new();
    for rank in ranks {
        let own = delay(rank);
        match batches.iter_mut().find(|batch| batch.0 == own) {
            Some(batch) => batch.1.push(rank),
            None => batches.push((own, vec![rank])),
        }
    }
    batches
}
