//! Tree: a chain inside each node, and two binary trees between nodes.

use super::layout::{Layout, NodeGpu};
use super::prune::Branches;
use super::{ChannelCall, Nccl, halved};
use crate::base::units::Bytes;
use crate::sim::library::OmittedHops;
use crate::sim::library::forest::{After, sum_and_spread};
use crate::sim::schedule::{Blocks, OnArrival, Protocol, Stage, Task, Transfer};

/// A node's parent in one of the two trees, and whether it is that parent's lower child.
/// A leaf of one tree is, but for one node, an inner node of the other.
/// NCCL 2.27.7, graph/trees.cc, ncclGetDtree.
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

/// Between two places in the chains of some nodes.
fn along_chains(
    layout: &Layout,
    (call, path): (ChannelCall, usize),
    like: Transfer,
    ends: [NodeGpu; 2],
) -> Transfer {
    let [from, to] =
        ends.map(|(node, place)| (node, layout.graphs(node).chains.paths[path].order[place]));
    let nics = [from, to].map(|(node, _)| layout.graphs(node).chains.paths[path].nics[0]);
    call.routed(like, layout.rank(from), layout.rank(to), layout.via(from, to, nics, call.channel))
}

impl Nccl {
    pub(super) fn tree(
        &self,
        call: ChannelCall,
        trees: &[Branches; 2],
        omitted_hops: &mut Vec<OmittedHops>,
    ) -> Stage {
        let layout = self.layout.clone();
        let channel = self.channels[call.channel];
        let tree = &trees[usize::from(channel.second_tree)];
        let balanced = layout.graphs(0).chains.is_balanced;
        // Vertices are numbered by node, then by place in the chain.
        let mut vertices = Vec::new();
        let mut firsts = Vec::new();
        for (kept, &node) in tree.nodes.iter().enumerate() {
            firsts.push(vertices.len());
            vertices
                .extend((0..layout.topology(node).gpus.len()).map(|place| (kept, (node, place))));
        }
        let parent_of = |(vertex, &(kept, (_, place))): (usize, &(usize, NodeGpu))| match place {
            0 => tree
                .parent(kept)
                .map(|(above, lower)| firsts[above] + usize::from(lower && balanced)),
            _ => Some(vertex - 1),
        };
        let parents: Vec<Option<usize>> = vertices.iter().enumerate().map(parent_of).collect();
        let slices = call.bytes.0.div_ceil(self.tree_chunk(call).0) as u32;
        let send = move |from: NodeGpu, to: NodeGpu, on_arrival: OnArrival| {
            let like = call.transfer(
                call.bytes,
                slices,
                Blocks::Parts { first: 0, count: 1, on_arrival },
                Task::UpAndDown,
            );
            along_chains(&layout, (call, channel.path), like, [from, to])
        };
        let mut hops = Vec::with_capacity(2 * parents.len());
        sum_and_spread(
            &mut hops,
            &parents,
            vec![After::new(); parents.len()],
            |from, to, on_arrival| send(vertices[from].1, vertices[to].1, on_arrival),
        );
        omitted_hops.extend(tree.omitted_hops(1, move |_, node, (above, lower), on_arrival| {
            let child = (node, 0);
            let parent = (above, usize::from(lower && balanced));
            if on_arrival == OnArrival::Reduce {
                send(child, parent, on_arrival)
            } else {
                send(parent, child, on_arrival)
            }
        }));
        Stage::Pipeline(hops)
    }

    /// From one vertex to another, of those that are numbered by node and by place in its chain.
    pub(super) fn along_chains(
        &self,
        call: ChannelCall,
        like: Transfer,
        from: usize,
        to: usize,
    ) -> Transfer {
        along_chains(
            &self.layout,
            (call, self.channels[call.channel].path),
            like,
            [from, to].map(|vertex| self.layout.node_gpu(vertex)),
        )
    }

    /// LL128 takes smaller chunks until there are enough to fill the tree.
    /// NCCL 2.27.7, enqueue.cc, calcCollChunking.
    fn tree_chunk(&self, call: ChannelCall) -> Bytes {
        let step = self.settings.step(call.protocol);
        if call.protocol == Protocol::Simple && self.settings.shrinks_tree_chunks {
            let depth = (self.layout.widest() - 1) as f64 + f64::from(self.layout.nodes().ilog2());
            return halved(
                step,
                call.bytes,
                &[
                    (Bytes::kib(128), 8.0 * depth),
                    (Bytes::kib(64), 4.0 * depth),
                    (Bytes::kib(32), depth),
                ],
            );
        } else if call.protocol != Protocol::LL128 {
            return step;
        }
        let gpus = self.layout.widest() as f64;
        let depth = 1.0 + f64::from(self.layout.nodes().ilog2()) + gpus / 10.0;
        halved(
            step,
            call.bytes,
            &[(Bytes::kib(128), 64.0 * depth / gpus), (Bytes::kib(32), 16.0 * depth / gpus)],
        )
    }
}
