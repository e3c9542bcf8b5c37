//! CollNet: each node sums its own data, and SHARP sums between nodes. A node then sends the data
//! once and receives it once, however many nodes there are. The nodes are all alike here.
//! NCCL 2.27.7, graph/connect.cc, connectCollNet; the chunks are from enqueue.cc, calcCollChunking.

use smallvec::smallvec;

use super::{ChannelCall, Nccl, halved};
use crate::base::units::Bytes;
use crate::sim::library::forest::{After, push, spread_down, sum_up};
use crate::sim::schedule::{Blocks, End, Hop, OnArrival, Stage, Task, Transfer, Via};

impl Nccl {
    /// Sums what one GPU of every node holds, through the tree of one rail. `ready` says what each
    /// node's data waits for, and the result says what its copy of the sum waits for.
    pub(super) fn through_sharp(
        &self,
        hops: &mut Vec<Hop>,
        like: Transfer,
        ends: (usize, usize),
        ready: Vec<After>,
    ) -> Vec<After> {
        let Blocks::Parts { first, count, .. } = like.blocks else {
            unreachable!("SHARP carries parts")
        };
        let up_and_down = [OnArrival::Reduce, OnArrival::Replace].map(|on_arrival| Transfer {
            blocks: Blocks::Parts { first, count, on_arrival },
            ..like
        });
        self.through_sharp_with(hops, |_| up_and_down, ends, ready)
    }

    /// The same, given what each node sends up the tree and what it gets back.
    pub(super) fn through_sharp_with(
        &self,
        hops: &mut Vec<Hop>,
        up_and_down: impl Fn(usize) -> [Transfer; 2],
        (gpu, nic): (usize, usize),
        ready: Vec<After>,
    ) -> Vec<After> {
        let layout = &self.layout;
        let tree = End::Sharp(self.sharp_trees[&nic]);
        let out = Via::Sharp(layout.topology(0).sending(gpu, nic));
        let into = Via::Sharp(layout.topology(0).receiving(gpu, nic));
        let start = hops.len() as u32;
        for (node, after) in ready.into_iter().enumerate() {
            let from = layout.rank((node, gpu));
            push(hops, Transfer { from, to: tree, via: out, ..up_and_down(node)[0] }, after);
        }
        let all_up = start..hops.len() as u32;
        let blocks = Blocks::Parts { first: 0, count: 0, on_arrival: OnArrival::Replace };
        let barrier =
            Transfer { from: tree, to: tree, via: Via::OwnMemory, blocks, ..up_and_down(0)[0] };
        let at_root = push(hops, barrier, smallvec![all_up]);
        let down = |node: usize| {
            let to = layout.rank((node, gpu));
            let send = Transfer { from: tree, to, via: into, ..up_and_down(node)[1] };
            smallvec![push(hops, send, smallvec![at_root.clone()])]
        };
        (0..layout.nodes()).map(down).collect()
    }

    /// Sums along Tree's chain, whose first GPU talks to the switches.
    pub(super) fn collnet_chain(&self, call: ChannelCall) -> Stage {
        let layout = &self.layout;
        let path = self.channels[call.channel].path;
        let graphs = layout.graphs(0);
        let gpus = layout.widest();
        let rules = [(128, 64), (64, 8), (32, 1)]
            .map(|(kib, wanted)| (Bytes::kib(kib), (wanted * gpus) as f64));
        let slices = call.bytes.0.div_ceil(halved(Bytes::kib(256), call.bytes, &rules).0) as u32;
        let like = |on_arrival: OnArrival| {
            call.transfer(
                call.bytes,
                slices,
                Blocks::Parts { first: 0, count: 1, on_arrival },
                Task::UpAndDown,
            )
        };
        let send = |from: usize, to: usize, on_arrival: OnArrival| {
            self.along_chains(call, like(on_arrival), from, to)
        };
        let parents: Vec<Option<usize>> =
            (0..layout.ranks()).map(|vertex| (vertex % gpus > 0).then(|| vertex - 1)).collect();
        let mut hops = Vec::new();
        let mut ready = vec![After::new(); parents.len()];
        let order = sum_up(&mut hops, &parents, &mut ready, &send);
        let at_heads = ready.iter().step_by(gpus).cloned().collect();
        let sums = self.through_sharp(
            &mut hops,
            like(OnArrival::Reduce),
            (graphs.chains.paths[path].order[0], graphs.chains.paths[path].nics[0]),
            at_heads,
        );
        for (head, sum) in ready.iter_mut().step_by(gpus).zip(sums) {
            *head = sum;
        }
        spread_down(&mut hops, &parents, &order, &mut ready, &send);
        Stage::Pipeline(hops)
    }

    /// Every GPU sends each part straight to its head, and gets the sum straight back.
    pub(super) fn collnet_direct(&self, call: ChannelCall) -> Stage {
        let layout = &self.layout;
        let topology = self.layout.topology(0);
        let heads = &self.layout.graphs(0).heads;
        let part = Bytes(call.bytes.0.div_ceil(heads.len() as u64));
        let slices = part.0.div_ceil(
            halved(Bytes::kib(512), part, &[(Bytes::kib(128), 128.0), (Bytes::kib(32), 16.0)]).0,
        ) as u32;
        let mut hops = Vec::new();
        for (head, first) in heads.iter().zip(0..) {
            let like = |on_arrival: OnArrival| {
                call.transfer(
                    part,
                    slices,
                    Blocks::Parts { first, count: 1, on_arrival },
                    Task::Fanned { peers: topology.gpus.len() as u8 },
                )
            };
            let send = |node: usize, from: usize, to: usize, on_arrival: OnArrival| {
                call.routed(
                    like(on_arrival),
                    layout.rank((node, from)),
                    layout.rank((node, to)),
                    topology.inside(from, to, call.channel),
                )
            };
            let others = || (0..topology.gpus.len()).filter(|&gpu| gpu != head.gpu);
            let gather = |node: usize| {
                others()
                    .map(|gpu| {
                        push(&mut hops, send(node, gpu, head.gpu, OnArrival::Reduce), After::new())
                    })
                    .collect()
            };
            let ready = (0..topology.nodes).map(gather).collect();
            let sums = self.through_sharp(
                &mut hops,
                like(OnArrival::Reduce),
                (head.gpu, head.nic_for(call.channel)),
                ready,
            );
            for (node, sum) in sums.into_iter().enumerate() {
                for gpu in others() {
                    push(&mut hops, send(node, head.gpu, gpu, OnArrival::Replace), sum.clone());
                }
            }
        }
        Stage::Pipeline(hops)
    }
}
