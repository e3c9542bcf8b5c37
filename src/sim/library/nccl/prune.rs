//! The part of a tree or a ring of nodes that is simulated in full.
//!
//! A tree's rate is set by its busiest node and link, and its depth by its longest branch. So one
//! node of each kind and role, with all its neighbours, and the longest branch stand for all nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::tree::parent;
use crate::sim::library::{OmittedHops, sample};
use crate::sim::schedule::{OnArrival, Transfer};

/// So many nodes in a row cross between leaves about as often as a whole ring does.
const RING_NODES: usize = 64;

/// The nodes whose hops stand for a whole ring's, in rising order, unless they would be most of it.
/// Its rate is that of its busiest node, and its latency the mean of its hops'.
pub fn of_ring(conditions: &[u64]) -> Option<Arc<[usize]>> {
    let all = conditions.len();
    let with_neighbours = sample::examples(conditions)
        .into_iter()
        .flat_map(|node| [all - 1, 0, 1].map(|step| (node + step) % all));
    let nodes = BTreeSet::from_iter(with_neighbours.chain(0..RING_NODES));
    (2 * nodes.len() <= all).then(|| nodes.into_iter().collect())
}

/// Some nodes of one of the two trees, with the parent of each.
#[derive(Clone)]
pub struct Branches {
    /// In rising order.
    pub nodes: Arc<[usize]>,
    all: usize,
    second: bool,
}

impl Branches {
    pub fn whole(all: usize) -> [Self; 2] {
        let nodes: Arc<[usize]> = (0..all).collect();
        [false, true].map(|second| Self { nodes: nodes.clone(), all, second })
    }

    /// `conditions` tell the kinds of node apart.
    pub fn pruned(conditions: &[u64]) -> [Self; 2] {
        let all = conditions.len();
        let above = |second: bool| move |&node: &usize| parent(node, all, second).map(|own| own.0);
        let mut children = vec![[0u8; 2]; all];
        for (node, tree) in (0..all).flat_map(|node| [(node, 0), (node, 1)]) {
            for &(parent, lower) in parent(node, all, tree == 1).iter() {
                children[parent][tree] += 1 + u8::from(lower);
            }
        }
        let role = |node: usize| {
            (
                conditions[node],
                children[node],
                [false, true].map(|second| above(second)(&node).is_some()),
            )
        };
        let examples: BTreeMap<_, usize> = (0..all).rev().map(|node| (role(node), node)).collect();
        let mut in_focus = vec![false; all];
        let branch = |node: usize, second: bool| std::iter::successors(Some(node), above(second));
        let longest = |second| {
            branch((0..all).max_by_key(|&node| branch(node, second).count()).unwrap_or(0), second)
        };
        // A first slice waits at each node of the longest branch for all else that the node sends.
        for node in examples.into_values().chain(longest(false)).chain(longest(true)) {
            in_focus[node] = true;
        }
        [false, true].map(|second| {
            let near_focus = (0..all).filter(|node| {
                in_focus[*node] || above(second)(node).is_some_and(|parent| in_focus[parent])
            });
            let nodes: BTreeSet<usize> = near_focus.flat_map(|node| branch(node, second)).collect();
            Self { nodes: nodes.into_iter().collect(), all, second }
        })
    }

    /// The place of a kept node's parent, and whether it is that parent's lower child.
    pub fn parent(&self, place: usize) -> Option<(usize, bool)> {
        let (node, lower) = parent(self.nodes[place], self.all, self.second)?;
        Some((
            if self.nodes.len() == self.all {
                node
            } else {
                self.nodes.partition_point(|&kept| kept < node)
            },
            lower,
        ))
    }

    /// `send` is given a path up a pruned branch, as in [`Self::parent`], and makes its hop up or down for each of `parts`.
    pub fn omitted_hops(
        &self,
        parts: usize,
        send: impl Fn(usize, usize, (usize, bool), OnArrival) -> Transfer + Send + Sync + 'static,
    ) -> Option<OmittedHops> {
        let Self { nodes, all, second } = self.clone();
        (nodes.len() < all).then(|| -> OmittedHops {
            Arc::new(move |visit| {
                let pruned = (0..all).filter(|node| nodes.binary_search(node).is_err());
                for (node, above) in
                    pruned.filter_map(|node| Some((node, parent(node, all, second)?)))
                {
                    for part in 0..parts {
                        [OnArrival::Reduce, OnArrival::Replace]
                            .into_iter()
                            .for_each(|on_arrival| visit(&send(part, node, above, on_arrival)));
                    }
                }
            })
        })
    }
}
