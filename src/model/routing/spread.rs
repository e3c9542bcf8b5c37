//! Traffic that is spread packet by packet, seen as a fluid.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};
use smallvec::SmallVec;

use super::uplinks::{self, UplinksLeft};
use super::{Access, QueuePair, Router, Sight};
use crate::base::error::Result;
use crate::base::random::mix;

/// All the uplinks of one pod, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UplinkPool {
    pub pod: usize,
    pub upward: bool,
}

/// Links, each with the share of some traffic's bytes that it carries.
pub type Shares = Vec<(EdgeIndex, f64)>;

/// A queue pair's detours are by way of so many switches, which stand for all.
const WAYPOINTS: u64 = 8;

impl Router {
    /// Whether each pod's uplinks are always equally loaded, and so act as one pooled link.
    pub fn is_pooled(&self) -> bool {
        self.routing.is_per_packet()
            && !self.fabric.pods.is_empty()
            && (self.pools_damage || !self.is_damaged())
    }

    /// Whether any link between switches is ever slow, dead or noisy.
    pub fn is_damaged(&self) -> bool {
        let hit = self
            .fabric
            .epochs
            .iter()
            .flat_map(|own| own.damage.keys().chain(own.bit_error_rates.keys()));
        hit.into_iter().any(|&link| self.fabric.joins_switches(link))
    }

    /// Whether a link that works ever loses packets.
    pub fn has_lossy_links(&self) -> bool {
        let transport = &self.spec.transport;
        let is_noisy = transport.bit_error_rate > 0.0
            || self.fabric.epochs.iter().any(|epoch| !epoch.bit_error_rates.is_empty());
        transport.loss > 0.0 || (is_noisy && !transport.has_link_retry)
    }

    /// Whether any link damages more than one packet in ten thousand, or has a fault that damages some.
    pub fn has_noisy_links(&self) -> bool {
        8.0 * self.spec.packet().as_f64() * self.spec.transport.bit_error_rate > 1e-4
            || self.fabric.epochs.iter().any(|epoch| !epoch.bit_error_rates.is_empty())
    }

    /// How many times as long a link takes, because it sends damaged packets again itself.
    pub fn slowdown_by_retries(&self, link: EdgeIndex, epoch: usize) -> f64 {
        let transport = &self.spec.transport;
        let rate = self.fabric.bit_error_rate(link, epoch, transport.bit_error_rate);
        if rate == 0.0 || !transport.has_link_retry {
            return 1.0;
        }
        let packet = self.spec.packet().as_f64();
        let retries = (-8.0 * packet * (-rate).ln_1p()).exp_m1();
        let cable = self.fabric.graph[link];
        1.0 + retries * (1.0 + 2.0 * cable.delay.as_f64() / cable.rate.byte_cost().of(packet).0)
    }

    /// Whether it has more than two switches, so that flows can share some of their links and not others.
    pub fn has_crossroads(&self) -> bool {
        self.fabric.switches.len() > 2 * self.fabric.planes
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

    /// Whether two leaves of a Clos lie under one pod.
    pub(super) fn blocks_meet(&self, leaves: [NodeIndex; 2]) -> bool {
        let [near, far] = leaves.map(|leaf| {
            self.blocks_above(leaf).last().and_then(|pod| self.fabric.pods[pod].parent)
        });
        near.is_some() && near == far
    }

    /// The pools between a queue pair's leaves.
    pub fn pools(
        &self,
        pair: QueuePair,
        access: Access,
        epoch: usize,
    ) -> Result<SmallVec<[UplinkPool; 6]>> {
        let [near, far] = access.leaves.map(|leaf| self.fabric.switches[self.index(leaf)].pod);
        let pools = near.zip(far).and_then(|(near, far)| self.pools_between([near, far], epoch));
        pools.ok_or_else(|| self.no_route(pair, epoch))
    }

    /// The same, between two leaves that are given by their pods.
    pub fn pools_between(
        &self,
        leaves: [usize; 2],
        epoch: usize,
    ) -> Option<SmallVec<[UplinkPool; 6]>> {
        let [mut near, mut far] = leaves.map(Some);
        let mut pools = SmallVec::new();
        while let (Some(from), Some(to)) = (near, far) {
            if from == to {
                return Some(pools);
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
        None
    }

    /// The pool of a link between switches of a generated fabric.
    pub fn pool_of(&self, link: EdgeIndex) -> Option<UplinkPool> {
        let (from, to) = self.fabric.ends(link);
        let from = self.fabric.switch(from)?;
        let to = self.fabric.switch(to)?;
        let upward = from.tier < to.tier;
        Some(UplinkPool { pod: if upward { from.pod? } else { to.pod? }, upward })
    }

    /// Of a queue pair's bytes, between its leaves.
    pub fn shares(&self, pair: QueuePair, epoch: usize) -> Result<Shares> {
        let leaves = self.access(pair, epoch)?.leaves.map(|leaf| self.index(leaf));
        self.shares_between(leaves, epoch).ok_or_else(|| self.no_route(pair, epoch))
    }

    /// The same, for the bytes that UGAL sends the long way round.
    pub fn detour_shares(&self, pair: QueuePair, epoch: usize) -> Result<Shares> {
        let [near, far] = self.access(pair, epoch)?.leaves.map(|leaf| self.index(leaf));
        let mut total = BTreeMap::new();
        let salt = mix(self.seed() ^ (near as u64) << 32 ^ far as u64);
        for draw in 0..WAYPOINTS {
            let waypoint = self.waypoint([near, far], mix(salt ^ draw), epoch).unwrap_or(near);
            for leg in [[near, waypoint], [waypoint, far]] {
                for (link, share) in
                    self.shares_between(leg, epoch).ok_or_else(|| self.no_route(pair, epoch))?
                {
                    *total.entry(link).or_default() += share / WAYPOINTS as f64;
                }
            }
        }
        Ok(total.into_iter().collect())
    }

    /// Oblivious spraying splits evenly. Routing that can see splits by what each way has left for one
    /// leaf when all are sending, as back-pressure, weights or the sender's feedback make it.
    fn shares_between(&self, [start, end]: [usize; 2], epoch: usize) -> Option<Shares> {
        let distances = self.map(epoch).distances(end);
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
        switches.sort_by_key(|&switch| std::cmp::Reverse(distances[switch]));
        if switches.last() != Some(&end) {
            return None;
        }
        let mut carries = BTreeMap::from([(end, f64::INFINITY)]);
        let mut weights: Vec<Vec<(EdgeIndex, usize, f64)>> = Vec::new();
        for &switch in switches.iter().rev().skip(1) {
            let weigh = |(link, to): (EdgeIndex, u32)| {
                // A dead link that routes have yet to learn of is taken for a whole one.
                let rate = self.fabric.rate(link, epoch).unwrap_or(self.fabric.graph[link].rate);
                let own = rate.gbs() / self.leaves_sharing(link);
                let weight = match self.sight {
                    Sight::None => 1.0,
                    Sight::OwnPorts => own,
                    Sight::WholeWay => own.min(carries[&(to as usize)] / inputs[&to]),
                };
                (link, to as usize, weight)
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
        Some(shares)
    }
}
