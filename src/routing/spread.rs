//! Traffic that is spread packet by packet, seen as a fluid.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};
use smallvec::SmallVec;

use super::{Access, QueuePair, Router};
use crate::error::Result;
use crate::scenario::Routing;

/// All the uplinks of one block, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub block: usize,
    pub upward: bool,
}

impl Router {
    /// Whether each block's uplinks are always equally loaded, and so act as one pooled link.
    pub fn is_pooled(&self) -> bool {
        self.routing.is_per_packet()
            && !self.fabric.blocks.is_empty()
            && (self.pools_damage || !self.is_damaged())
    }

    /// Whether any link between switches is ever slow or dead.
    pub fn is_damaged(&self) -> bool {
        self.fabric
            .epochs
            .iter()
            .flat_map(|epoch| epoch.damage.keys())
            .any(|&link| self.fabric.joins_switches(link))
    }

    /// How many whole links each block's uplinks are worth.
    pub fn live_uplinks(&self, epoch: usize) -> &[f64] {
        self.pool_rates[epoch].get_or_init(|| {
            let mut live: Vec<f64> =
                self.fabric.blocks.iter().map(|block| block.uplinks as f64).collect();
            for (&link, left) in &self.fabric.epochs[epoch].damage {
                let lost =
                    1.0 - left.map_or(0.0, |left| left.gbs() / self.fabric.graph[link].rate.gbs());
                self.pool_of(link)
                    .filter(|pool| pool.upward)
                    .iter()
                    .for_each(|pool| live[pool.block] -= lost);
            }
            live
        })
    }

    /// The blocks above a leaf, its own first, that have uplinks.
    pub fn blocks_above(&self, leaf: NodeIndex) -> impl Iterator<Item = usize> {
        let blocks = &self.fabric.blocks;
        std::iter::successors(self.fabric.switches[self.index(leaf)].block, |&block| {
            blocks[block].parent
        })
        .filter(|&block| blocks[block].parent.is_some())
    }

    /// The pools between a queue pair's leaves.
    pub fn pools(
        &self,
        pair: QueuePair,
        access: Access,
        epoch: usize,
    ) -> Result<SmallVec<[Pool; 6]>> {
        let [mut near, mut far] =
            access.leaves.map(|leaf| self.fabric.switches[self.index(leaf)].block);
        let mut pools = SmallVec::new();
        while let (Some(from), Some(to)) = (near, far) {
            if from == to {
                return Ok(pools);
            }
            if [from, to]
                .iter()
                .any(|&block| self.pools_damage && self.live_uplinks(epoch)[block] < 1e-9)
            {
                break;
            }
            pools.extend([Pool { block: from, upward: true }, Pool { block: to, upward: false }]);
            [near, far] = [from, to].map(|block| self.fabric.blocks[block].parent);
        }
        Err(self.no_route(pair, epoch))
    }

    /// The pool of a link between switches of a generated fabric.
    pub fn pool_of(&self, link: EdgeIndex) -> Option<Pool> {
        let (from, to) = self.fabric.ends(link);
        let (from, to) = (self.fabric.switch(from)?, self.fabric.switch(to)?);
        let upward = from.tier < to.tier;
        Some(Pool { block: if upward { from.block? } else { to.block? }, upward })
    }

    /// The share of a queue pair's bytes on each link between its leaves. Spraying is blind, and
    /// splits evenly. Adaptive routing splits by what each way can carry, as back-pressure makes it.
    pub fn shares(&self, pair: QueuePair, epoch: usize) -> Result<Vec<(EdgeIndex, f64)>> {
        let access = self.access(pair, epoch)?;
        let distances = self.distances(access.leaves[1], epoch);
        let (start, end) = (self.index(access.leaves[0]), self.index(access.leaves[1]));
        let mut switches = vec![start];
        let mut flow = BTreeMap::from([(start, 1.0)]);
        let mut next = 0;
        while let Some(&switch) = switches.get(next) {
            let onward = self.onward(switch, distances, epoch).map(|(_, to)| to as usize);
            switches.extend(onward.filter(|&to| flow.insert(to, 0.0).is_none()));
            next += 1;
        }
        if switches.last() != Some(&end) {
            return Err(self.no_route(pair, epoch));
        }
        let mut carries = BTreeMap::from([(end, f64::INFINITY)]);
        let mut weights: Vec<Vec<(EdgeIndex, usize, f64)>> = Vec::new();
        for &switch in switches.iter().rev().skip(1) {
            let onward: Vec<(EdgeIndex, u32)> = self.onward(switch, distances, epoch).collect();
            let weigh = |&(link, to): &(EdgeIndex, u32)| {
                let parallel = onward.iter().filter(|other| other.1 == to).count() as f64;
                let gbs = self
                    .fabric
                    .rate(link, epoch)
                    .map_or(0.0, |rate| rate.gbs())
                    .min(carries[&(to as usize)] / parallel);
                (link, to as usize, if self.routing == Routing::Spray { 1.0 } else { gbs })
            };
            let weighed: Vec<_> = onward.iter().map(weigh).collect();
            carries.insert(switch, weighed.iter().map(|way| way.2).sum());
            weights.push(weighed);
        }
        let mut shares = Vec::new();
        for (switch, ways) in switches.iter().zip(weights.into_iter().rev()) {
            let for_each_unit = flow[switch] / carries[switch];
            for (link, to, weight) in ways {
                shares.push((link, weight * for_each_unit));
                *flow.entry(to).or_default() += weight * for_each_unit;
            }
        }
        Ok(shares)
    }
}
