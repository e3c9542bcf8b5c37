//! A workload whose calls have their schedules.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::error::Result;
use crate::base::units::{CommunicatorId, OperationId, Place};
use crate::sim::bind::{BoundOperation, Costs};
use crate::sim::schedule::{Schedule, Transfer};
use crate::sim::workload::{Action, Call, Operation, Workload};

#[derive(Clone)]
pub struct PlannedWorkload {
    pub workload: Workload,
    /// By operation. One that makes no call has an empty schedule.
    pub schedules: Vec<Schedule>,
}

impl PlannedWorkload {
    pub fn new(workload: Workload, plan: impl Fn(Call) -> Schedule) -> Self {
        let schedule = |operation: &Operation| match operation.action {
            Action::Call(call) => plan(call),
            Action::Compute(_) => Schedule::default(),
        };
        Self { schedules: workload.operations.iter().map(schedule).collect(), workload }
    }

    /// Whether these operations send nothing.
    pub fn is_idle(&self, operations: &[OperationId]) -> bool {
        operations.iter().all(|own| self.schedules[own.index()].streams.is_empty())
    }

    /// Each operation's schedule, with its count of ranks.
    pub fn sized_schedules(&self) -> impl Iterator<Item = (&Schedule, usize)> {
        self.schedules.iter().zip(self.workload.operations.iter().map(|own| own.ranks.len()))
    }

    /// About the sum of some figure over all transfers, if each job runs once.
    pub fn total(&self, figure: impl Fn(&Transfer) -> f64) -> f64 {
        self.sized_schedules().map(|(schedule, ranks)| schedule.total(ranks, &figure)).sum()
    }

    /// About how many transfers its rounds have, if they may take seconds. A ring or a pipeline is one flow.
    pub fn many_transfers(&self) -> Option<f64> {
        const MANY: f64 = 60_000.0;
        let in_rounds = |&(schedule, ranks): &(&Schedule, usize)| {
            ranks >= 256 && schedule.streams.iter().any(|own| own.is_joined_by_rank())
        };
        let transfers = self
            .sized_schedules()
            .filter(in_rounds)
            .map(|(schedule, ranks)| schedule.total(ranks, |_| 1.0))
            .sum();
        Some(transfers).filter(|&count| count >= MANY)
    }

    pub fn slice_count(&self) -> f64 {
        self.total(|send| send.slices.into())
    }

    /// Visits each call, with its schedule and its count of ranks.
    pub fn try_for_each_call(
        &self,
        mut visit: impl FnMut(Call, &Schedule, usize) -> Result<()>,
    ) -> Result<()> {
        self.workload.calls().try_for_each(|(id, operation, call)| {
            visit(call, &self.schedules[id.index()], operation.ranks.len())
        })
    }

    /// Gives each call its costs and its traffic class, and each communicator thread blocks of its own on its GPUs.
    pub fn bound_operations(
        &self,
        mut costs: impl FnMut(Call) -> (Arc<[Costs]>, usize),
    ) -> Vec<Option<BoundOperation<'_>>> {
        let first_channels = self.first_channels();
        let mut bound = vec![None; self.schedules.len()];
        for (id, operation, call) in self.workload.calls() {
            let (costs, class) = costs(call);
            bound[id.index()] = Some(BoundOperation {
                job: operation.job,
                class,
                communicator: call.communicator,
                ranks: &operation.ranks,
                schedule: &self.schedules[id.index()],
                first_channel: first_channels[&call.communicator],
                costs,
            });
        }
        bound
    }

    fn first_channels(&self) -> FxHashMap<CommunicatorId, usize> {
        let mut needs = BTreeMap::<CommunicatorId, (&[Place], usize)>::new();
        for (id, operation, call) in self.workload.calls() {
            let need = needs.entry(call.communicator).or_insert((&operation.ranks, 0));
            need.1 = need.1.max(self.schedules[id.index()].channels);
        }
        let mut taken = FxHashMap::<Place, usize>::default();
        let mut firsts = FxHashMap::default();
        while let Some((communicator, (ranks, channels))) = needs.pop_first() {
            let first =
                ranks.iter().filter_map(|place| taken.get(place)).max().map_or(0, |&own| own);
            firsts.insert(communicator, first);
            // Nothing comes after the last, which may have a million ranks.
            if !needs.is_empty() {
                taken.extend(ranks.iter().map(|&place| (place, first + channels)));
            }
        }
        firsts
    }
}
