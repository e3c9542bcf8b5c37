//! all_gather and reduce_scatter by SHARP, where every GPU has a NIC. The GPUs of one rail gather
//! or scatter their blocks through its switches. NVLS, or direct sends, join the rails in each node.
//! NCCL 2.27.7, device/all_gather.h and device/reduce_scatter.h, RunWorkColl.

use smallvec::smallvec;

use super::{ChannelCall, Nccl};
use crate::base::units::{Bytes, NodeId};
use crate::model::algorithm::Algorithm;
use crate::model::operation::Op;
use crate::sim::library::forest::{After, push};
use crate::sim::schedule::{Blocks, End, Hop, OnArrival, Stage, Task, Transfer, Via};

/// Builds the hops of one channel.
struct RailBuilder<'a> {
    nccl: &'a Nccl,
    call: ChannelCall,
    uses_nvls: bool,
    block: Bytes,
    slices: u32,
    hops: Vec<Hop>,
}

impl Nccl {
    pub(super) fn along_rails(&self, call: ChannelCall, algorithm: Algorithm) -> Stage {
        let nodes = self.layout.nodes();
        let gpus = self.layout.widest();
        let block = Bytes(call.bytes.0.div_ceil(self.layout.ranks() as u64));
        let slices = (block.0 * nodes as u64).div_ceil(self.nvls.chunk.0).min(block.0) as u32;
        let uses_nvls = algorithm == Algorithm::Nvls;
        let mut builder =
            RailBuilder { nccl: self, call, uses_nvls, block, slices, hops: Vec::new() };
        // By rail, then by node: what its data waits for.
        let mut ready = vec![vec![After::new(); nodes]; gpus];
        if self.op == Op::ReduceScatter {
            (0..nodes).for_each(|node| builder.sum_in_node(node, &mut ready));
        }
        let ready: Vec<Vec<After>> = ready
            .into_iter()
            .enumerate()
            .map(|(rail, own)| builder.between_nodes(rail, own))
            .collect();
        if self.op == Op::AllGather {
            (0..nodes).for_each(|node| builder.spread_in_node(node, &ready));
        }
        Stage::Pipeline(builder.hops)
    }
}

impl RailBuilder<'_> {
    fn carrying(&self, count: usize, blocks: Blocks) -> Transfer {
        let task = if self.uses_nvls {
            Task::NvlsAndNetwork
        } else {
            Task::Fanned { peers: self.nccl.layout.widest() as u8 }
        };
        self.call.transfer(Bytes(self.block.0 * count as u64), self.slices, blocks, task)
    }

    /// The blocks of every rank on a rail.
    fn of_rail(&self, rail: usize, on_arrival: OnArrival) -> Transfer {
        let layout = &self.nccl.layout;
        let (stride, count) = (layout.widest() as u16, layout.nodes() as u32);
        self.carrying(
            layout.nodes(),
            Blocks::Strided { first: rail as u32, stride, count, on_arrival },
        )
    }

    fn between_nodes(&mut self, rail: usize, ready: Vec<After>) -> Vec<After> {
        let layout = &self.nccl.layout;
        let own_blocks: Vec<Transfer> = (0..layout.nodes())
            .map(|node| layout.index((node, rail)) as u32)
            .map(|part| self.carrying(1, Blocks::OwnBlock { part }))
            .collect();
        let scatters = self.nccl.op == Op::ReduceScatter;
        let whole =
            self.of_rail(rail, if scatters { OnArrival::Reduce } else { OnArrival::Replace });
        let up_and_down = |node: usize| {
            if scatters { [whole, own_blocks[node]] } else { [own_blocks[node], whole] }
        };
        let nic = layout.graphs(0).heads[rail].nic_for(self.call.channel);
        self.nccl.through_sharp_with(&mut self.hops, up_and_down, (rail, nic), ready)
    }

    /// From a GPU of a node to another; or from or to its NVSwitch, where one of them is absent.
    fn inside(
        &mut self,
        node: usize,
        ends: [Option<usize>; 2],
        like: Transfer,
        after: After,
    ) -> After {
        let layout = &self.nccl.layout;
        let via = match ends {
            [Some(from), Some(to)] => layout.topology(node).inside(from, to, self.call.channel),
            _ => Via::NvLink,
        };
        let [from, to] = ends.map(|gpu| {
            gpu.map_or(End::NvSwitch(NodeId::new(node)), |gpu| layout.rank((node, gpu)))
        });
        smallvec![push(&mut self.hops, self.call.routed(like, from, to, via), after)]
    }

    fn sum_in_node(&mut self, node: usize, ready: &mut [Vec<After>]) {
        let ranks = self.nccl.layout.ranks();
        let gpus = ready.len();
        let mut inputs = After::new();
        for gpu in (0..gpus).filter(|_| self.uses_nvls).collect::<Vec<_>>() {
            let input = self.carrying(ranks, Blocks::Input { parts: ranks as u32 });
            inputs.extend(self.inside(node, [Some(gpu), None], input, After::new()));
        }
        for (rail, ready) in ready.iter_mut().enumerate() {
            let like = self.of_rail(rail, OnArrival::Reduce);
            for from in self.partners(rail) {
                ready[node].extend(self.inside(node, [from, Some(rail)], like, inputs.clone()));
            }
        }
    }

    fn spread_in_node(&mut self, node: usize, ready: &[Vec<After>]) {
        let ranks = self.nccl.layout.ranks();
        let mut sent = After::new();
        for (rail, ready) in ready.iter().enumerate() {
            let like = self.of_rail(rail, OnArrival::Replace);
            for to in self.partners(rail) {
                sent.extend(self.inside(node, [Some(rail), to], like, ready[node].clone()));
            }
        }
        if self.uses_nvls {
            let all =
                Blocks::Parts { first: 0, count: ranks as u32, on_arrival: OnArrival::Replace };
            for gpu in 0..ready.len() {
                self.inside(node, [None, Some(gpu)], self.carrying(ranks, all), sent.clone());
            }
        }
    }

    /// What a rail's GPU exchanges data with in its node: the NVSwitch, or every other GPU.
    fn partners(&self, rail: usize) -> Vec<Option<usize>> {
        if self.uses_nvls {
            return vec![None];
        }
        (0..self.nccl.layout.widest()).filter(|&gpu| gpu != rail).map(Some).collect()
    }
}
