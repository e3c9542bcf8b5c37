//! PAT: all_gather and reduce_scatter in a logarithmic number of steps, with one GPU a node.
//! NCCL 2.27.7, include/collectives.h, PatAGAlgorithm and PatRSAlgorithm.

use std::sync::Arc;

use super::{ChannelCall, Nccl, halved};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::sim::library::pattern::Pattern;
use crate::sim::library::steps::{Portions, Program, Steps};
use crate::sim::schedule::{Blocks, Protocol, Stage, Task};

impl Nccl {
    pub(super) fn pat(&self, call: ChannelCall) -> Stage {
        let layout = self.layout.clone();
        let path = self.channels[call.channel].path;
        let ranks = self.layout.ranks();
        let wanted = if self.op == Op::AllGather { 32.0 } else { 16.0 };
        let chunk =
            halved(self.settings.step(Protocol::Simple), call.bytes, &[(Bytes::kib(64), wanted)]);
        let make_transfer = Arc::new(move |from: usize, to: usize, bytes: Bytes| {
            let via = layout.via(
                (from, 0),
                (to, 0),
                [from, to].map(|node| layout.graphs(node).chains.paths[path].nics[0]),
                call.channel,
            );
            let like = call.transfer(
                bytes,
                bytes.0.div_ceil(chunk.0) as u32,
                Blocks::Message,
                Task::Pipelined,
            );
            call.routed(like, layout.rank((from, 0)), layout.rank((to, 0)), via)
        });
        let program = Program::new(self.op, Pattern::Nhr, ranks, 1);
        let portions = Portions::new(&self.division, call.bytes, ranks);
        Stage::Rounds(Arc::new(Steps { program, portions, loops: 1, make_transfer }))
    }
}
