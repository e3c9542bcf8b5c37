//! The links between switches, for a few nodes that stand for many.

use std::sync::Arc;

use crate::base::error::Result;
use crate::base::random::{below, mix};
use crate::base::units::{NicId, NodeId, Place};
use crate::model::routing::{QueuePair, UplinkPool};
use crate::model::scenario::{Routing, Topology};
use crate::sim::bind::{Binder, Load, Redirection, ResourceId, Uplinks};
use crate::sim::site::Site;

/// So many rounds, evenly spaced, show how the damage at the two ends of a path adds up.
const ROUNDS_FOR_DAMAGE: usize = 8;

pub struct SharedUplinks {
    /// Where each rank of the whole call is.
    whole: Arc<[Place]>,
    /// From the leaves up. Absent where the rest of the cluster is copies of the simulated nodes
    /// and their switches, whose own uplinks are then loaded.
    tiers: Option<Vec<Tier>>,
    /// How many of those copies load the same uplinks.
    sharing: usize,
}

/// The share of one tier's uplinks that falls to the sampled nodes, in one direction.
#[derive(Clone, Copy, Debug)]
struct Tier {
    /// The pod with the fewest live uplinks for each port below it, which sets the rate of all.
    worst: usize,
    /// How many sets of links there are: one for each rail, where each has leaves of its own.
    rails: usize,
    /// The links in each set, as a count and as what they are worth.
    slots: usize,
    capacity: f64,
    /// The rate of the busiest link against the others', where hashing can hit it alone.
    slowest: f64,
}

impl Tier {
    fn resources(&self) -> usize {
        2 * self.rails * self.each_set()
    }

    /// Its links, and after them the one that stands for the busiest.
    fn each_set(&self) -> usize {
        self.slots + usize::from(self.slowest < 1.0)
    }
}

fn hosts(ranks: &[Place]) -> impl Iterator<Item = NodeId> {
    ranks.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0)
}

fn tiers(site: &Site, whole: &[Place], sample: &[Place]) -> Vec<Tier> {
    let Site { router, setup, .. } = site;
    let fabric = &router.fabric;
    let mut ports_below = vec![(0, 0.0); fabric.pods.len()];
    let ports = |node: NodeId| {
        (0..fabric.rails).flat_map(move |rail| fabric.ports_of((node, NicId::new(rail))))
    };
    for port in hosts(whole).flat_map(ports) {
        router
            .blocks_above(fabric.ends(port.uplink).1)
            .enumerate()
            .for_each(|(tier, pod)| ports_below[pod] = (tier, ports_below[pod].1 + 1.0));
    }
    let live = router.uplinks(0);
    let leaves: Vec<usize> = (0..live.len())
        .filter(|&pod| ports_below[pod].0 == 0 && ports_below[pod].1 > 0.0)
        .collect();
    let sampled_ports = hosts(sample).flat_map(ports).count() as f64;
    let tier = |tier: usize| {
        let pods =
            (0..live.len()).filter(|&pod| ports_below[pod].0 == tier && ports_below[pod].1 > 0.0);
        let rate_share = pods.clone().map(|pod| live[pod].rate_share).fold(1.0, f64::min);
        let for_each_port = |pod: usize| live[pod].capacity / ports_below[pod].1;
        let worst = pods.min_by(|&a, &b| for_each_port(a).total_cmp(&for_each_port(b)))?;
        // A round lasts as long as its slowest pair of leaves takes.
        let slowest_pair = |apart: usize| {
            let pairs = leaves.iter().zip(leaves.iter().cycle().skip(apart));
            let times = pairs.flat_map(|(&near, &far)| {
                let pools = router.pools_between([near, far], 0).unwrap_or_default();
                let crowding =
                    router.crowding([near, far], 0).into_iter().chain(std::iter::repeat(1.0));
                pools.into_iter().zip(crowding).skip(2 * tier).take(2)
            });
            times
                .map(|(pool, times)| times / for_each_port(pool.pod))
                .fold(1.0 / for_each_port(worst), f64::max)
        };
        let rounds = (0..ROUNDS_FOR_DAMAGE)
            .map(|round| (2 * round + 1) * leaves.len() / (2 * ROUNDS_FOR_DAMAGE));
        let each = match router.pools_damage {
            true => ROUNDS_FOR_DAMAGE as f64 / rounds.map(slowest_pair).sum::<f64>(),
            false => for_each_port(worst),
        };
        let rails =
            if tier == 0 && setup.fabric.topology != Topology::Tor { fabric.rails } else { 1 };
        let capacity = each * sampled_ports / rails as f64;
        let (slots, slowest) = match router.routing {
            Routing::Ecmp => {
                let usual_share = live[worst].capacity / fabric.pods[worst].uplinks as f64;
                // Hashing over n links gives each a variance of 1 - 1/n of its mean. This count
                // gives the sample's links the relative variance of the pod's.
                let slots = 1.0 + capacity * (1.0 - 1.0 / live[worst].capacity.max(1.0));
                (slots.round() as usize, (rate_share / usual_share).min(1.0))
            }
            _ => (1, 1.0),
        };
        Some(Tier { worst, rails, slots, capacity, slowest })
    };
    (0..).map_while(tier).collect()
}

impl SharedUplinks {
    pub fn of_symmetry(whole: Arc<[Place]>, sharing: usize) -> Self {
        Self { whole, tiers: None, sharing }
    }

    pub fn of_sample(site: &Site, whole: Arc<[Place]>, sample: &[Place]) -> Self {
        Self { tiers: Some(tiers(site, &whole, sample)), whole, sharing: 1 }
    }

    pub fn is_exact(&self) -> bool {
        self.tiers.is_none()
    }
}

impl Uplinks for SharedUplinks {
    fn shares(&self) -> Vec<UplinkPool> {
        let of_tier = |tier: &Tier| {
            let pod = tier.worst;
            let count = tier.resources();
            (0..count).map(move |place| UplinkPool { pod, upward: 2 * place >= count })
        };
        self.tiers.iter().flatten().flat_map(of_tier).collect()
    }

    /// Loads as many tiers as the route to the real receiver climbs.
    fn load(&self, binder: &Binder, route: Redirection, phase: &mut Vec<Load>) -> Result<usize> {
        let Redirection { pair, access, receiver, wire_ratio } = route;
        let router = &binder.site.router;
        let real = QueuePair { to: (self.whole[receiver.index()].0, pair.to.1), ..pair };
        // A receiver that lacks this NIC is one of the sampled nodes in its own right.
        let real = router.on_live_plane(real, 0);
        let real_access = router.access(real, 0).unwrap_or(access);
        let height = router.pools(real, real_access, 0)?.len() / 2;
        for (upward, leaf, nic) in
            [(true, access.leaves[0], pair.from.1), (false, access.leaves[1], pair.to.1)]
        {
            let Some(tiers) = &self.tiers else {
                phase.extend(router.blocks_above(leaf).take(height).map(|pod| {
                    binder.load_pool(
                        UplinkPool { pod, upward },
                        wire_ratio * self.sharing as f64,
                        0,
                    )
                }));
                continue;
            };
            let mut first = binder.resources.first_share();
            for tier in tiers.iter().take(height) {
                let set = usize::from(upward) * tier.rails + nic.index() % tier.rails;
                let hash = [
                    real.from.0.0.into(),
                    real.to.0.0.into(),
                    real.from.1.0.into(),
                    (first + set) as u64,
                ]
                .into_iter()
                .fold(router.seed() ^ pair.number, |hash, name| mix(hash) ^ name);
                let mut load = |slot: usize, links: f64| {
                    let resource = ResourceId::new(first + set * tier.each_set() + slot);
                    let by_credits = router
                        .share_that_credits_allow(router.fabric.pods[tier.worst].first_uplink);
                    let rate = binder.site.setup.fabric.uplink_rate.scaled(links * by_credits);
                    phase.push(Load::new(resource, rate.byte_cost() * wire_ratio));
                };
                load(below(mix(hash), tier.slots), tier.capacity / tier.slots as f64);
                // A sample has too few flows to give the busiest link its true part by hashing,
                // so every flow of the first set is held to that link's rate.
                if set == 0 && tier.slowest < 1.0 {
                    load(tier.slots, tier.capacity * tier.slowest);
                }
                first += tier.resources();
            }
        }
        Ok(2 * height)
    }
}
