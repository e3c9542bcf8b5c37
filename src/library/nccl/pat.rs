//! PAT: all_gather and reduce_scatter in a logarithmic number of steps, with one GPU a node.

use std::sync::Arc;

use super::{Call, Nccl, halved};
use crate::library::pattern::Pattern;
use crate::library::steps::{Portions, Program, Steps};
use crate::operation::Op;
use crate::schedule::{Blocks, Protocol, Stage, Task};
use crate::units::Bytes;

impl Nccl {
    pub(super) fn pat(&self, call: Call) -> Stage {
        let (layout, way, ranks) =
            (self.layout.clone(), self.channels[call.channel].way, self.layout.ranks());
        let wanted = if self.op == Op::AllGather { 32.0 } else { 16.0 };
        let chunk =
            halved(self.settings.step(Protocol::Simple), call.bytes, &[(Bytes::kib(64), wanted)]);
        let carrier = Arc::new(move |from: usize, to: usize, bytes: Bytes| {
            let via = layout.via(
                (from, 0),
                (to, 0),
                [from, to].map(|node| layout.graphs(node).rings[way].nics[0]),
                call.channel,
            );
            let like = call.transfer(
                bytes,
                bytes.0.div_ceil(chunk.0) as u32,
                Blocks::Message,
                Task::Stream,
            );
            call.routed(like, layout.rank((from, 0)), layout.rank((to, 0)), via)
        });
        let (program, portions) = (
            Program::new(self.op, Pattern::Nhr, ranks, 1),
            Portions::new(&self.division, call.bytes, ranks),
        );
        Stage::Rounds(Arc::new(Steps { program, portions, loops: 1, carrier }))
    }
}
