//! Ring: every channel is one cycle through all the ranks.

use smallvec::SmallVec;

use super::settings::STEPS;
use super::{Call, Nccl};
use crate::operation::Op;
use crate::schedule::{Blocks, Hop, Merge, Protocol, Ring, Stage, Task, Transfer};
use crate::units::Bytes;

impl Nccl {
    pub(super) fn ring(&self, call: Call) -> Stage {
        match self.op {
            Op::Broadcast | Op::Reduce => self.cut_ring(call),
            _ => self.whole_ring(call),
        }
    }

    /// One copy of `like` from each rank to the next.
    fn around(&self, call: Call, like: Transfer) -> Vec<Transfer> {
        let (topology, rings) = (&self.topology, &self.graphs.rings);
        let own = self.channels[call.channel].way;
        let way_on = |node: usize| &rings[if node % 2 == 1 { rings[own].partner } else { own }];
        let mut hops = Vec::with_capacity(topology.ranks());
        for node in 0..topology.nodes {
            let next_node = (node + 1) % topology.nodes;
            let (way, next_way) = (way_on(node), way_on(next_node));
            for (place, &gpu) in way.order.iter().enumerate() {
                let (to, via) =
                    match way.order.get(place + 1).or((next_node == node).then_some(&way.order[0]))
                    {
                        Some(&next) => {
                            (topology.rank(node, next), topology.inside(gpu, next, call.channel))
                        }
                        None => {
                            let next = next_way.order[0];
                            (
                                topology.rank(next_node, next),
                                topology.across_by_best(gpu, way.nics[1], next, next_way.nics[0]),
                            )
                        }
                    };
                hops.push(call.routed(like, topology.rank(node, gpu), to, via));
            }
        }
        hops
    }

    /// A channel works in loops of one chunk for each rank.
    fn whole_ring(&self, call: Call) -> Stage {
        let ranks = self.topology.ranks() as u32;
        let (behind, steps, adding_steps) = match self.op {
            Op::AllReduce => (0, 2 * (ranks - 1), ranks - 1),
            Op::ReduceScatter => (1, ranks - 1, ranks - 1),
            _ => (0, ranks - 1, 0),
        };
        let part = call.bytes.0.div_ceil(ranks.into());
        let step = self.settings.step(call.protocol).0;
        let (chunk, lag, window) = if call.protocol == Protocol::Simple {
            (4 * step, 2, STEPS / 2)
        } else {
            (step, 1, STEPS)
        };
        let slices = part.div_ceil(chunk) as u32 * steps * lag;
        let blocks = Blocks::Rotating { behind, steps, adding_steps };
        let like =
            call.transfer(Bytes(part * u64::from(steps)), slices, blocks, Task::RingLoop { steps });
        Stage::Ring(Ring { hops: self.around(call, Transfer { window, ..like }), lag })
    }

    /// Broadcast and reduce stream along the ring, cut open at the root.
    fn cut_ring(&self, call: Call) -> Stage {
        let merge = if self.op == Op::Reduce { Merge::Add } else { Merge::Replace };
        let slices = call.bytes.0.div_ceil(self.settings.step(call.protocol).0) as u32;
        let mut hops = self.around(
            call,
            call.transfer(
                call.bytes,
                slices,
                Blocks::Parts { first: 0, count: 1, merge },
                Task::Stream,
            ),
        );
        let root = hops
            .iter()
            .position(|hop| hop.from == self.topology.rank(0, 0))
            .expect("a ring has every rank");
        let first = (root + usize::from(self.op == Op::Reduce)) % hops.len();
        hops.rotate_left(first);
        hops.pop();
        let hop = |(send, at): (Transfer, u32)| Hop {
            send,
            after: SmallVec::from_iter(at.checked_sub(1).map(|before| before..at)),
        };
        Stage::Pipeline(hops.into_iter().zip(0..).map(hop).collect())
    }
}
