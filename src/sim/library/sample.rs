//! Which nodes stand for all those of a call.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::units::Place;
use crate::model::cluster::Cluster;

/// With more kinds of node than have so many ranks together, a sample gains little.
const MAX_RANKS: usize = 2048;

/// The same for nodes that are built alike and have the same faults.
pub fn condition(ranks: &[Place], cluster: &Cluster) -> u64 {
    let hosts = ranks.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0);
    let marks = hosts.flat_map(|node| {
        let rates = cluster
            .host(node)
            .graph
            .nics()
            .map(move |nic| cluster.fabric.planned_nic_gbs((node, nic)).to_bits());
        rates.chain([cluster.hosts.kind(node, 0) as u64])
    });
    marks.fold(0, |sum, mark| crate::base::random::mix(sum ^ mark))
}

/// The first node of each condition.
pub fn examples(conditions: &[u64]) -> BTreeSet<usize> {
    let firsts: BTreeMap<u64, usize> =
        conditions.iter().enumerate().rev().map(|(node, &kind)| (kind, node)).collect();
    firsts.into_values().collect()
}

/// Of nodes with `width` ranks: one of each condition, and others until there are so many. Nothing, if they would be most of all.
pub fn nodes(conditions: &[u64], width: usize, least: usize) -> Option<Vec<usize>> {
    let mut nodes = examples(conditions);
    (nodes.len() * width <= MAX_RANKS).then_some(())?;
    let mut others = 0..conditions.len();
    while nodes.len() < least {
        nodes.insert(others.next()?);
    }
    (2 * nodes.len() <= conditions.len()).then(|| nodes.into_iter().collect())
}
