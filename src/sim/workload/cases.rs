//! nccl-tests cases as workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Action, Call, Job, Operation, Workload};
use crate::base::units::{Bytes, CommunicatorId, GpuId, JobId, NodeId, OperationId, Picos, Place};
use crate::model::cluster::{Allocation, Cluster};
use crate::model::scenario::Case;

/// A case, and the GPUs on which it runs.
pub struct PlacedCase<'a> {
    pub case: &'a Case,
    pub nodes: Vec<NodeId>,
    /// One, unless the case is split.
    pub groups: Vec<RankGroup>,
}

/// The ranks of one communicator.
#[derive(Clone)]
pub struct RankGroup {
    pub communicator: CommunicatorId,
    /// The ranks in their order, which keeps each node's together; then any parameter servers.
    pub places: Arc<[Place]>,
    pub rank_count: usize,
}

impl RankGroup {
    pub fn ranks(&self) -> &[Place] {
        &self.places[..self.rank_count]
    }

    pub fn has_servers(&self) -> bool {
        self.places.len() > self.rank_count
    }
}

impl<'a> PlacedCase<'a> {
    /// Its communicators are numbered from `first_communicator`.
    pub fn new(case: &'a Case, allocation: Allocation, first_communicator: usize) -> Self {
        let Allocation { nodes, servers } = allocation;
        let mut ranks = vec![Vec::new(); case.ranks() / case.group_size()];
        let places = nodes.iter().flat_map(|&node| case.gpus.iter().map(move |&gpu| (node, gpu)));
        for (rank, place) in places.enumerate() {
            ranks[case.group_of(rank).0].push(place);
        }
        let group = |(index, ranks): (usize, Vec<Place>)| RankGroup {
            communicator: CommunicatorId::new(first_communicator + index),
            rank_count: ranks.len(),
            places: ranks.into_iter().chain(servers.iter().map(|&node| (node, GpuId(0)))).collect(),
        };
        Self { case, nodes, groups: ranks.into_iter().enumerate().map(group).collect() }
    }
}

impl Workload {
    /// Adds a job in which each group of the case makes its call once.
    pub fn add_case(&mut self, placed: &PlacedCase, size: Bytes, cluster: &Cluster) -> JobId {
        let op = placed.case.op;
        let job = self.add_job(Job { is_background: placed.case.is_background });
        for group in &placed.groups {
            // No GPU takes part in raw traffic.
            let after =
                if op.is_raw() { Vec::new() } else { self.add_delays(job, group.ranks(), cluster) };
            let action = Action::Call(Call { communicator: group.communicator, op, size });
            self.add(Operation { job, ranks: group.places.clone(), action, after });
        }
        job
    }

    /// A straggler is still computing when the other ranks make the call.
    fn add_delays(&mut self, job: JobId, ranks: &[Place], cluster: &Cluster) -> Vec<OperationId> {
        let mut late = BTreeMap::<Picos, Vec<Place>>::new();
        for &(node, gpu) in ranks {
            let delay = cluster.host(node).delay[gpu.index()];
            if delay > Picos::ZERO {
                late.entry(delay).or_default().push((node, gpu));
            }
        }
        let compute = |(delay, ranks): (Picos, Vec<Place>)| {
            let action = Action::Compute(delay);
            self.add(Operation { job, ranks: ranks.into(), action, after: Vec::new() })
        };
        late.into_iter().map(compute).collect()
    }
}
