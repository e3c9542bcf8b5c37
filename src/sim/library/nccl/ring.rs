//! Ring: every channel is one cycle through all the ranks.

use super::settings::STEPS;
use super::{ChannelCall, Nccl};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::sim::library::forest::chain;
use crate::sim::schedule::{Blocks, OnArrival, Protocol, Ring, Stage, Task, Transfer};

impl Nccl {
    pub(super) fn rings(&self, call: ChannelCall) -> Vec<Stage> {
        let ranks = self.layout.ranks();
        match self.op {
            Op::Broadcast | Op::Reduce => vec![self.cut_ring(call, 0)],
            _ if self.division.is_even() => vec![self.whole_ring(call)],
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
    /// NCCL 2.27.7, graph/connect.cc, connectRings.
    fn around(&self, call: ChannelCall, like: Transfer) -> Vec<Transfer> {
        let layout = &self.layout;
        let own = self.channels[call.channel].path;
        let path_on = |node: usize| {
            let rings = &layout.graphs(node).rings;
            &rings[if node % 2 == 1 { rings[own].partner } else { own }]
        };
        let mut hops = Vec::with_capacity(layout.ranks());
        for node in 0..layout.nodes() {
            let next_node = (node + 1) % layout.nodes();
            let path = path_on(node);
            let next_path = path_on(next_node);
            for (place, &gpu) in path.order.iter().enumerate() {
                let to = path
                    .order
                    .get(place + 1)
                    .map_or((next_node, next_path.order[0]), |&next| (node, next));
                let via =
                    layout.via((node, gpu), to, [path.nics[1], next_path.nics[0]], call.channel);
                hops.push(call.routed(like, layout.rank((node, gpu)), layout.rank(to), via));
            }
        }
        hops
    }

    /// A channel works in loops of one chunk for each rank.
    /// NCCL 2.27.7, device/all_reduce.h, runRing.
    fn whole_ring(&self, call: ChannelCall) -> Stage {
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
        Stage::Ring(Ring { hops: self.around(call, Transfer { window, ..like }), lag })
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
