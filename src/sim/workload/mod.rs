//! What is simulated: a graph of operations on groups of ranks.

mod cases;

use std::sync::Arc;

pub use cases::{PlacedCase, RankGroup};

use crate::base::units::{Bytes, CommunicatorId, JobId, OperationId, Picos, Place};
use crate::model::operation::Op;

#[derive(Clone, Default)]
pub struct Workload {
    /// By [`JobId`].
    pub jobs: Vec<Job>,
    /// By [`OperationId`]. Each comes after those that it waits for, so there is no cycle.
    pub operations: Vec<Operation>,
}

/// Operations that are timed as one.
#[derive(Clone, Copy)]
pub struct Job {
    /// It starts again each time that it ends, for as long as any other job runs.
    pub is_background: bool,
}

#[derive(Clone)]
pub struct Operation {
    pub job: JobId,
    /// Where each rank is.
    pub ranks: Arc<[Place]>,
    pub action: Action,
    /// Earlier operations of its job. A rank waits for its own GPU's part of each; for one that
    /// shares no GPU with this, every rank waits for the whole.
    pub after: Vec<OperationId>,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// Each rank is busy for so long.
    Compute(Picos),
    Call(Call),
}

/// A collective, a send or raw traffic.
#[derive(Clone, Copy)]
pub struct Call {
    pub communicator: CommunicatorId,
    pub op: Op,
    pub size: Bytes,
}

impl Workload {
    pub fn add_job(&mut self, job: Job) -> JobId {
        self.jobs.push(job);
        JobId::new(self.jobs.len() - 1)
    }

    pub fn add(&mut self, operation: Operation) -> OperationId {
        let is_earlier = |before: &OperationId| {
            self.operations.get(before.index()).is_some_and(|own| own.job == operation.job)
        };
        assert!(operation.after.iter().all(is_earlier), "it must follow what it waits for");
        self.operations.push(operation);
        OperationId::new(self.operations.len() - 1)
    }

    /// Each call, with the operation that makes it.
    pub fn calls(&self) -> impl Iterator<Item = (OperationId, &Operation, Call)> {
        self.operations.iter().enumerate().filter_map(|(id, operation)| match operation.action {
            Action::Call(call) => Some((OperationId::new(id), operation, call)),
            Action::Compute(_) => None,
        })
    }
}
