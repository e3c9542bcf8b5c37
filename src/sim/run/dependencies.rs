//! Which ranks of a workload are ready, as others finish.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::units::{OperationId, Place, Rank};
use crate::sim::workload::{Operation, Workload};

/// Which ranks of a later operation wait for which of an earlier one.
enum RankMap {
    /// They have the same ranks.
    Same,
    /// By rank of the earlier: the rank of the later that is on the same GPU.
    ByGpu(Vec<Option<Rank>>),
    /// They share no GPU, so all wait for all.
    Whole,
}

struct Edge {
    later: OperationId,
    ranks: RankMap,
}

pub struct Dependencies {
    /// By earlier operation.
    edges: Vec<Vec<Edge>>,
    /// By operation and rank: what it waits for when its job starts, which is itself one thing.
    initial_waits: Vec<Vec<u32>>,
    waits: Vec<Vec<u32>>,
    /// By operation.
    unfinished_ranks: Vec<usize>,
}

impl RankMap {
    fn between(earlier: &Operation, later: &Operation) -> Self {
        if Arc::ptr_eq(&earlier.ranks, &later.ranks) {
            return Self::Same;
        }
        let rank_on: FxHashMap<Place, Rank> =
            later.ranks.iter().enumerate().map(|(rank, &place)| (place, Rank::new(rank))).collect();
        let ranks: Vec<_> = earlier.ranks.iter().map(|place| rank_on.get(place).copied()).collect();
        if ranks.iter().any(Option::is_some) { Self::ByGpu(ranks) } else { Self::Whole }
    }
}

impl Dependencies {
    pub fn of(workload: &Workload) -> Self {
        let operations = &workload.operations;
        let mut edges: Vec<Vec<Edge>> = operations.iter().map(|_| Vec::new()).collect();
        let mut initial_waits = Vec::with_capacity(operations.len());
        for (id, later) in operations.iter().enumerate() {
            let mut waits = vec![1; later.ranks.len()];
            for earlier in &later.after {
                let ranks = RankMap::between(&operations[earlier.index()], later);
                match &ranks {
                    RankMap::ByGpu(ranks) => {
                        ranks.iter().flatten().for_each(|rank| waits[rank.index()] += 1);
                    }
                    RankMap::Same | RankMap::Whole => waits.iter_mut().for_each(|own| *own += 1),
                }
                edges[earlier.index()].push(Edge { later: OperationId::new(id), ranks });
            }
            initial_waits.push(waits);
        }
        let waits = vec![Vec::new(); operations.len()];
        Self { edges, initial_waits, waits, unfinished_ranks: vec![0; operations.len()] }
    }

    pub fn is_awaited(&self, operation: OperationId) -> bool {
        !self.edges[operation.index()].is_empty()
    }

    /// Its job starts, or starts again. Returns the ranks that wait for nothing else.
    pub fn start(&mut self, operation: OperationId) -> Vec<Rank> {
        let index = operation.index();
        self.waits[index].clone_from(&self.initial_waits[index]);
        self.unfinished_ranks[index] = self.waits[index].len();
        let all = (0..self.waits[index].len()).map(Rank::new);
        count_down(&mut self.waits[index], all)
    }

    /// Returns the ranks of later operations that were waiting only for these.
    pub fn finish(
        &mut self,
        earlier: OperationId,
        ranks: &[Rank],
    ) -> Vec<(OperationId, Vec<Rank>)> {
        self.unfinished_ranks[earlier.index()] -= ranks.len();
        let is_whole = self.unfinished_ranks[earlier.index()] == 0;
        let mut ready = Vec::new();
        for edge in &self.edges[earlier.index()] {
            let waits = &mut self.waits[edge.later.index()];
            let count = waits.len();
            let freed = match &edge.ranks {
                RankMap::Same => count_down(waits, ranks.iter().copied()),
                RankMap::ByGpu(later) => {
                    count_down(waits, ranks.iter().filter_map(|rank| later[rank.index()]))
                }
                RankMap::Whole if is_whole => count_down(waits, (0..count).map(Rank::new)),
                RankMap::Whole => continue,
            };
            ready.push((edge.later, freed));
        }
        ready
    }
}

/// Returns those that reach zero.
fn count_down(waits: &mut [u32], ranks: impl Iterator<Item = Rank>) -> Vec<Rank> {
    let is_last = |rank: &Rank| {
        waits[rank.index()] -= 1;
        waits[rank.index()] == 0
    };
    ranks.filter(is_last).collect()
}
