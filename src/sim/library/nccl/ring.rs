//! Ring: every channel is one cycle through all the ranks.

use std::sync::Arc;

use super::layout::Layout;
use super::settings::STEPS;
use super::{ChannelCall, Nccl};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::sim::library::OmittedHops;
use crate::sim::library::forest::chain;
use crate::sim::schedule::{Blocks, OnArrival, Protocol, Ring, Stage, Task, Transfer};

impl Nccl {
    /// A whole ring has only the hops from the `kept` nodes, if those are given.
    pub(super) fn rings(
        &self,
        call: ChannelCall,
        kept: Option<&Arc<[usize]>>,
        omitted: &mut Vec<OmittedHops>,
    ) -> Vec<Stage> {
        let ranks = self.layout.ranks();
        match self.op {
            Op::Broadcast | Op::Reduce => vec![self.cut_ring(call, 0)],
            _ if self.division.is_even() => vec![self.whole_ring(call, kept, omitted)],
            _ => {
                let calls = (0..ranks).map(|root| {
                    (
                        ChannelCall {
                            bytes: self.division.block(call.bytes, ranks, root, root),
                            ..call
                        },
                        root,
                    )
                });
                calls
                    .filter(|(call, _)| call.bytes.0 > 0)
                    .map(|(call, root)| self.cut_ring(call, root))
                    .collect()
            }
        }
    }

    /// One copy of `like` from each rank to the next.
    fn around(
        &self,
        call: ChannelCall,
        like: Transfer,
        nodes: impl Iterator<Item = usize>,
    ) -> Vec<Transfer> {
        let path = self.channels[call.channel].path;
        nodes.flat_map(|node| hops_from(&self.layout, path, node, call, like)).collect()
    }

    /// A channel works in loops of one chunk for each rank.
    /// NCCL 2.27.7, device/all_reduce.h, runRing.
    fn whole_ring(
        &self,
        call: ChannelCall,
        kept: Option<&Arc<[usize]>>,
        omitted: &mut Vec<OmittedHops>,
    ) -> Stage {
        let ranks = self.layout.ranks() as u32;
        let (behind, steps, reducing_steps) = match self.op {
            Op::AllReduce => (0, 2 * (ranks - 1), ranks - 1),
            Op::ReduceScatter => (1, ranks - 1, ranks - 1),
            _ => (0, ranks - 1, 0),
        };
        let part = call.bytes.0.div_ceil(ranks.into());
        let step = self.settings.step(call.protocol).0;
        let (chunk, lag, window) = match call.protocol {
            Protocol::Simple => (4 * step, 2, STEPS / 2),
            _ => (step, 1, STEPS),
        };
        let slices = part.div_ceil(chunk) as u32 * steps * lag;
        let blocks = Blocks::Rotating { behind, steps, reducing_steps };
        let like =
            call.transfer(Bytes(part * u64::from(steps)), slices, blocks, Task::RingLoop { steps });
        let like = Transfer { window, ..like };
        let Some(kept) = kept.cloned() else {
            return Stage::Ring(Ring {
                hops: self.around(call, like, 0..self.layout.nodes()),
                lag,
            });
        };
        let hops = self.around(call, like, kept.iter().copied());
        let (layout, path) = (self.layout.clone(), self.channels[call.channel].path);
        omitted.push(Arc::new(move |visit| {
            let others = (0..layout.nodes()).filter(|node| kept.binary_search(node).is_err());
            others
                .filter_map(|node| hops_from(&layout, path, node, call, like).next_back())
                .for_each(|hop| visit(&hop));
        }));
        Stage::Ring(Ring { hops, lag })
    }

    /// Broadcast and reduce stream along the ring, cut open at the root.
    /// NCCL 2.27.7, device/broadcast.h, runRing.
    fn cut_ring(&self, call: ChannelCall, root: usize) -> Stage {
        let on_arrival = if self.op.reduces() { OnArrival::Reduce } else { OnArrival::Replace };
        let slices = call.bytes.0.div_ceil(self.settings.step(call.protocol).0) as u32;
        let mut hops = self.around(
            call,
            call.transfer(
                call.bytes,
                slices,
                Blocks::Parts { first: root as u32, count: 1, on_arrival },
                Task::Pipelined,
            ),
            0..self.layout.nodes(),
        );
        let root = hops
            .iter()
            .position(|hop| hop.from == self.layout.rank(self.layout.node_gpu(root)))
            .expect("a ring has every rank");
        let first = (root + usize::from(self.op.reduces())) % hops.len();
        hops.rotate_left(first);
        hops.pop();
        Stage::Pipeline(chain(hops))
    }
}

/// Through one node and on to the next, by the ring `path` of their graphs.
/// NCCL 2.27.7, graph/connect.cc, connectRings.
fn hops_from(
    layout: &Layout,
    path: usize,
    node: usize,
    call: ChannelCall,
    like: Transfer,
) -> impl DoubleEndedIterator<Item = Transfer> {
    let next_node = (node + 1) % layout.nodes();
    let [own, next] = [node, next_node].map(|node| {
        let rings = &layout.graphs(node).rings;
        &rings[if node % 2 == 1 { rings[path].partner } else { path }]
    });
    own.order.iter().enumerate().map(move |(place, &gpu)| {
        let to = own.order.get(place + 1).map_or((next_node, next.order[0]), |&next| (node, next));
        let via = layout.via((node, gpu), to, [own.nics[1], next.nics[0]], call.channel);
        call.routed(like, layout.rank((node, gpu)), layout.rank(to), via)
    })
}
