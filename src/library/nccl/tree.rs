//! Tree: a chain inside each node, and two binary trees between nodes.

use super::{Call, Nccl, halved};
use crate::library::forest::{After, sum_and_spread};
use crate::schedule::{Blocks, Merge, Protocol, Stage, Task, Transfer};
use crate::units::Bytes;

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

impl Nccl {
    pub(super) fn tree(&self, call: Call) -> Stage {
        let (layout, channel) = (&self.layout, self.channels[call.channel]);
        // Vertices are numbered by node, then by place in the chain.
        let parent_of = |vertex: usize| match layout.spot(vertex) {
            (node, 0) => parent(node, layout.nodes(), channel.second_tree).map(|(node, lower)| {
                layout.index((node, usize::from(lower && layout.graphs(0).balanced)))
            }),
            _ => Some(vertex - 1),
        };
        let parents: Vec<Option<usize>> = (0..layout.ranks()).map(parent_of).collect();
        let slices = call.bytes.0.div_ceil(self.tree_chunk(call).0) as u32;
        let send = |from: usize, to: usize, merge: Merge| {
            let like = call.transfer(
                call.bytes,
                slices,
                Blocks::Parts { first: 0, count: 1, merge },
                Task::Stream,
            );
            self.along_chains(call, like, from, to)
        };
        let mut hops = Vec::with_capacity(2 * parents.len());
        sum_and_spread(&mut hops, &parents, vec![After::new(); parents.len()], send);
        Stage::Pipeline(hops)
    }

    /// From one vertex to another, of those that are numbered by node and by place in its chain.
    pub(super) fn along_chains(
        &self,
        call: Call,
        like: Transfer,
        from: usize,
        to: usize,
    ) -> Transfer {
        let (layout, way) = (&self.layout, self.channels[call.channel].way);
        let [from, to] = [from, to]
            .map(|vertex| layout.spot(vertex))
            .map(|(node, place)| (node, layout.graphs(node).chains[way][place]));
        let nics = [from, to].map(|(node, _)| layout.graphs(node).rings[way].nics[0]);
        call.routed(
            like,
            layout.rank(from),
            layout.rank(to),
            layout.via(from, to, nics, call.channel),
        )
    }

    /// LL128 takes smaller chunks until there are enough to fill the tree.
    fn tree_chunk(&self, call: Call) -> Bytes {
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
