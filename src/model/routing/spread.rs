//! Traffic that is spread packet by packet, seen as a fluid.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};
use smallvec::SmallVec;

use super::uplinks::{self, UplinksLeft};
use super::{Access, QueuePair, Router};
use crate::base::error::Result;
use crate::model::scenario::Routing;

/// All the uplinks of one pod, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UplinkPool {
    pub pod: usize,
    pub upward: bool,
}

impl Router {
    /// Whether each pod's uplinks are always equally loaded, and so act as one pooled link.
    pub fn is_pooled(&self) -> bool {
        self.routing.is_per_packet()
            && !self.fabric.pods.is_empty()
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

    /// Whether any link between switches is dead from the start.
    pub fn has_dead_links(&self) -> bool {
        let mut damage = self.fabric.epochs[0].damage.iter();
        damage.any(|(&link, left)| left.is_none() && self.fabric.joins_switches(link))
    }

    /// By pod.
    pub fn uplinks(&self, epoch: usize) -> &[UplinksLeft] {
        self.pool_rates[epoch].get_or_init(|| uplinks::left(self, epoch))
    }

    /// How many leaves send through a link between switches.
    fn leaves_sharing(&self, link: EdgeIndex) -> f64 {
        self.pool_of(link).map_or(1.0, |pool| self.fabric.pods[pool.pod].leaves as f64)
    }

    /// The pods above a leaf, its own first, that have uplinks.
    pub fn blocks_above(&self, leaf: NodeIndex) -> impl Iterator<Item = usize> {
        let pods = &self.fabric.pods;
        std::iter::successors(self.fabric.switches[self.index(leaf)].pod, |&pod| pods[pod].parent)
            .filter(|&pod| pods[pod].parent.is_some())
    }

    /// The pools between a queue pair's leaves.
    pub fn pools(
        &self,
        pair: QueuePair,
        access: Access,
        epoch: usize,
    ) -> Result<SmallVec<[UplinkPool; 6]>> {
        let [mut near, mut far] =
            access.leaves.map(|leaf| self.fabric.switches[self.index(leaf)].pod);
        let mut pools = SmallVec::new();
        while let (Some(from), Some(to)) = (near, far) {
            if from == to {
                return Ok(pools);
            }
            if [from, to]
                .iter()
                .any(|&pod| self.pools_damage && self.uplinks(epoch)[pod].capacity < 1e-9)
            {
                break;
            }
            pools.extend([
                UplinkPool { pod: from, upward: true },
                UplinkPool { pod: to, upward: false },
            ]);
            [near, far] = [from, to].map(|pod| self.fabric.pods[pod].parent);
        }
        Err(self.no_route(pair, epoch))
    }

    /// The pool of a link between switches of a generated fabric.
    pub fn pool_of(&self, link: EdgeIndex) -> Option<UplinkPool> {
        let (from, to) = self.fabric.ends(link);
        let from = self.fabric.switch(from)?;
        let to = self.fabric.switch(to)?;
        let upward = from.tier < to.tier;
        Some(UplinkPool { pod: if upward { from.pod? } else { to.pod? }, upward })
    }

    /// The share of a queue pair's bytes on each link between its leaves. Spraying is oblivious, and
    /// splits evenly. Adaptive routing splits by what each way has left for one leaf when all are
    /// sending, as back-pressure makes it.
    pub fn shares(&self, pair: QueuePair, epoch: usize) -> Result<Vec<(EdgeIndex, f64)>> {
        let access = self.access(pair, epoch)?;
        let distances = self.distances(access.leaves[1], epoch);
        let start = self.index(access.leaves[0]);
        let end = self.index(access.leaves[1]);
        let mut switches = vec![start];
        let mut flow = BTreeMap::from([(start, 1.0)]);
        let mut inputs = BTreeMap::new();
        let mut next = 0;
        while let Some(&switch) = switches.get(next) {
            for (_, to) in self.onward(switch, distances, epoch) {
                *inputs.entry(to).or_insert(0.0) += 1.0;
                if flow.insert(to as usize, 0.0).is_none() {
                    switches.push(to as usize);
                }
            }
            next += 1;
        }
        if switches.last() != Some(&end) {
            return Err(self.no_route(pair, epoch));
        }
        let mut carries = BTreeMap::from([(end, f64::INFINITY)]);
        let mut weights: Vec<Vec<(EdgeIndex, usize, f64)>> = Vec::new();
        for &switch in switches.iter().rev().skip(1) {
            let weigh = |(link, to): (EdgeIndex, u32)| {
                let gbs = self.fabric.rate(link, epoch).map_or(0.0, |rate| rate.gbs());
                let gbs =
                    (gbs / self.leaves_sharing(link)).min(carries[&(to as usize)] / inputs[&to]);
                (link, to as usize, if self.routing == Routing::Spray { 1.0 } else { gbs })
            };
            let weighed: Vec<_> = self.onward(switch, distances, epoch).map(weigh).collect();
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
