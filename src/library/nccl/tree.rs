//! Tree: a chain inside each node, and two binary trees between nodes.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Call, Nccl, halved};
use crate::schedule::{Blocks, Hop, Merge, Protocol, Stage, Task, Transfer};
use crate::units::Bytes;

pub type After = SmallVec<[Range<u32>; 2]>;

/// A node's parent in one of the two trees, and whether it is that parent's lower child.
/// A leaf of one tree is, but for one node, an inner node of the other.
pub fn parent(node: usize, nodes: usize, second: bool) -> Option<(usize, bool)> {
    let rename = |node: usize, shift: usize| match (second, nodes % 2) {
        (false, _) => node,
        (true, 0) => nodes - 1 - node,
        (true, _) => (node + shift) % nodes,
    };
    let own = rename(node, nodes - 1);
    if own == 0 {
        return None;
    }
    let bit = 1 << own.trailing_zeros();
    let above = Some((own - bit) | (2 * bit)).filter(|&above| above < nodes).unwrap_or(own - bit);
    Some((rename(above, 1), own < above))
}

/// Adds a hop, and returns what waits for it.
pub fn push(hops: &mut Vec<Hop>, send: Transfer, after: After) -> Range<u32> {
    hops.push(Hop { send, after });
    hops.len() as u32 - 1..hops.len() as u32
}

/// Sums up a forest. `ready` says what each vertex's own data waits for, and is left saying what
/// each root's sum waits for. Returns the vertices, children first.
pub fn sum_up(
    hops: &mut Vec<Hop>,
    parents: &[Option<usize>],
    ready: &mut [After],
    send: &impl Fn(usize, usize, Merge) -> Transfer,
) -> Vec<usize> {
    let mut waiting = vec![0; parents.len()];
    parents.iter().flatten().for_each(|&parent| waiting[parent] += 1);
    let mut order: Vec<usize> = (0..parents.len()).filter(|&vertex| waiting[vertex] == 0).collect();
    for next in 0..parents.len() {
        let vertex = order[next];
        let Some(parent) = parents[vertex] else { continue };
        let hop = push(hops, send(vertex, parent, Merge::Add), std::mem::take(&mut ready[vertex]));
        ready[parent].push(hop);
        waiting[parent] -= 1;
        order.extend((waiting[parent] == 0).then_some(parent));
    }
    order
}

/// Copies each root's sum down again, and leaves `ready` saying what each vertex's copy waits for.
pub fn spread_down(
    hops: &mut Vec<Hop>,
    parents: &[Option<usize>],
    order: &[usize],
    ready: &mut [After],
    send: &impl Fn(usize, usize, Merge) -> Transfer,
) {
    for &vertex in order.iter().rev() {
        if let Some(parent) = parents[vertex] {
            let hop = push(hops, send(parent, vertex, Merge::Replace), ready[parent].clone());
            ready[vertex].push(hop);
        }
    }
}

pub fn sum_and_spread(
    hops: &mut Vec<Hop>,
    parents: &[Option<usize>],
    mut ready: Vec<After>,
    send: impl Fn(usize, usize, Merge) -> Transfer,
) -> Vec<After> {
    let order = sum_up(hops, parents, &mut ready, &send);
    spread_down(hops, parents, &order, &mut ready, &send);
    ready
}

impl Nccl {
    pub(super) fn tree(&self, call: Call) -> Stage {
        let topology = &self.topology;
        let channel = self.channels[call.channel];
        let (chain, nic) =
            (&self.graphs.chains[channel.way], self.graphs.rings[channel.way].nics[0]);
        let gpus = chain.len();
        // Vertices are numbered by node, then by place in the chain.
        let parent_of = |vertex: usize| match vertex % gpus {
            0 => parent(vertex / gpus, topology.nodes, channel.second_tree)
                .map(|(node, lower)| node * gpus + usize::from(lower && self.graphs.balanced)),
            _ => Some(vertex - 1),
        };
        let parents: Vec<Option<usize>> = (0..topology.ranks()).map(parent_of).collect();
        let slices = call.bytes.0.div_ceil(self.tree_chunk(call).0) as u32;
        let send = |from: usize, to: usize, merge: Merge| {
            let (from, to) = ((from / gpus, chain[from % gpus]), (to / gpus, chain[to % gpus]));
            let via = if from.0 == to.0 {
                topology.inside(from.1, to.1, call.channel)
            } else {
                topology.across_by_best(from.1, nic, to.1, nic)
            };
            let like = call.transfer(
                call.bytes,
                slices,
                Blocks::Parts { first: 0, count: 1, merge },
                Task::Stream,
            );
            call.routed(like, topology.rank(from.0, from.1), topology.rank(to.0, to.1), via)
        };
        let mut hops = Vec::with_capacity(2 * parents.len());
        sum_and_spread(&mut hops, &parents, vec![After::new(); parents.len()], send);
        Stage::Pipeline(hops)
    }

    /// LL128 takes smaller chunks until there are enough to fill the tree.
    fn tree_chunk(&self, call: Call) -> Bytes {
        let step = self.settings.step(call.protocol);
        if call.protocol != Protocol::LL128 {
            return step;
        }
        let gpus = self.topology.gpus.len() as f64;
        let depth = 1.0 + f64::from(self.topology.nodes.ilog2()) + gpus / 10.0;
        halved(
            step,
            call.bytes,
            &[(Bytes::kib(128), 64.0 * depth / gpus), (Bytes::kib(32), 16.0 * depth / gpus)],
        )
    }
}
