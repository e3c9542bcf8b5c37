//! RCCL's all_reduce on one node: every GPU sums one part, and sends that sum straight to all.

use super::{ChannelCall, Nccl};
use crate::base::units::Bytes;
use crate::sim::library::forest::{After, push};
use crate::sim::schedule::{Blocks, OnArrival, Stage, Task};

impl Nccl {
    pub(super) fn all_pairs(&self, call: ChannelCall) -> Stage {
        let layout = &self.layout;
        let gpus = layout.ranks();
        let part = Bytes(call.bytes.0.div_ceil(gpus as u64));
        let slices = part.0.div_ceil(self.settings.step(call.protocol).0) as u32;
        let mut hops = Vec::new();
        for owner in 0..gpus {
            let send = |from: usize, to: usize, on_arrival: OnArrival| {
                let blocks = Blocks::Parts { first: owner as u32, count: 1, on_arrival };
                let like =
                    call.transfer(part, slices, blocks, Task::Fanned { peers: gpus as u8 - 1 });
                let via = layout.topology(0).inside(from, to, call.channel);
                call.routed(like, layout.rank((0, from)), layout.rank((0, to)), via)
            };
            let others = || (0..gpus).filter(|&gpu| gpu != owner);
            let summed: After = others()
                .map(|gpu| push(&mut hops, send(gpu, owner, OnArrival::Reduce), After::new()))
                .collect();
            for gpu in others() {
                push(&mut hops, send(owner, gpu, OnArrival::Replace), summed.clone());
            }
        }
        Stage::Pipeline(hops)
    }
}
