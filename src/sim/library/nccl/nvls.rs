//! NVLS: the NVSwitch reduces and multicasts. Each head reads the sum of one part and sends it back to
//! all. Between those two steps, NVLSTree sums over a tree of nodes, and NVLS on several
//! nodes sums by SHARP.

use std::ops::Range;

use smallvec::smallvec;

use super::layout::Layout;
use super::prune::Branches;
use super::settings::Settings;
use super::topology::PathKind;
use super::{ChannelCall, Nccl, halved};
use crate::base::units::{Bytes, NodeId};
use crate::model::algorithm::Algorithm;
use crate::model::catalog::nccl::{Generation, Rules};
use crate::model::operation::Op;
use crate::sim::library::OmittedHops;
use crate::sim::library::forest::{After, push, sum_and_spread};
use crate::sim::schedule::{Blocks, End, Hop, OnArrival, Stage, Task, Transfer, Via};

#[derive(Clone, Copy)]
pub struct NvlsTuning {
    /// 0 where there is no NVLS.
    pub channels: usize,
    /// The largest chunks of NVLS and of NVLSTree.
    pub chunk: Bytes,
    tree_chunk: Bytes,
}

impl NvlsTuning {
    /// NCCL 2.27.7, transport/nvls.cc, ncclNvlsInit; enqueue.cc, calcCollChunking.
    pub fn new(
        layout: &Layout,
        generation: &Generation,
        rules: &Rules,
        settings: &Settings,
        has_nvls: bool,
    ) -> Self {
        let nodes = layout.nodes();
        let follows_nics = *rules.tunes_nvls_to_nics && *generation.capability >= 100 && nodes > 1;
        let by_nics = follows_nics.then(|| by_nics(layout)).flatten();
        let usual = usize::from(generation.nvls_channels[usize::from(nodes > 1)]);
        let channels = settings.nvls_channels.unwrap_or(by_nics.map_or(usual, |own| own.0));
        let chunk = settings
            .nvls_chunk
            .unwrap_or(by_nics.map_or(Bytes::kib(128), |own| own.1.max(Bytes::kib(128))));
        let usual_in_tree =
            Bytes::kib(rules.nvls_tree_chunks[usize::from(nodes >= 4)].get().into());
        let tree_chunk = match settings.nvls_tree_chunk.or(by_nics.map(|own| own.1)) {
            Some(most) => most.min(chunk),
            None if nodes >= 4 => usual_in_tree,
            None => usual_in_tree.max(chunk),
        };
        let blocks = &settings.thread_blocks;
        let channels = if has_nvls { channels.clamp(*blocks.start(), *blocks.end()) } else { 0 };
        Self { channels, chunk, tree_chunk }
    }
}

/// Blackwell's channels and NVLSTree's chunk, where the NICs are of 400G or more.
/// NCCL 2.30.7, transport/nvls.cc, ncclNvlsTuning.
fn by_nics(layout: &Layout) -> Option<(usize, Bytes)> {
    let topology = layout.topology(0);
    let head = layout.graphs(0).heads.first()?;
    let rate: f64 = head.nics.iter().map(|&nic| topology.nics[nic].rate).sum();
    let is_on_pcie = topology.nics[head.nics[0]].direct[head.gpu].kind <= PathKind::Pxb;
    let is_800g = rate >= 96.0;
    let (channels, kib) = match (layout.nodes(), layout.widest()) {
        _ if rate < 48.0 => return None,
        (2, ..=4) => (32, 256),
        (2, ..=8) if is_on_pcie && !is_800g => (32, 64),
        (2, ..=15) => (32, 128),
        (2, _) => (32, 64),
        _ if !is_800g => (24, if is_on_pcie { 64 } else { 128 }),
        (_, ..=8) => (24, 256),
        (_, ..=31) => (32, 128),
        _ => (32, 64),
    };
    Some((channels, Bytes::kib(kib)))
}

/// Builds the hops of one channel.
struct HopBuilder<'a> {
    nccl: &'a Nccl,
    call: ChannelCall,
    tree: &'a Branches,
    part: Bytes,
    slices: u32,
    hops: Vec<Hop>,
}

impl Nccl {
    pub(super) fn nvls(
        &self,
        call: ChannelCall,
        algorithm: Algorithm,
        tree: &Branches,
        omitted_hops: &mut Vec<OmittedHops>,
    ) -> Stage {
        let part = Bytes(call.bytes.0.div_ceil(self.layout.graphs(0).heads.len() as u64));
        let slices = part.0.div_ceil(self.nvls_chunk(part, algorithm).0) as u32;
        let mut builder = HopBuilder { nccl: self, call, tree, part, slices, hops: Vec::new() };
        let nodes = tree.nodes.len();
        let send = builder.between_heads();
        omitted_hops.extend(tree.omitted_hops(
            self.layout.graphs(0).heads.len(),
            move |part, node, (above, _), on_arrival| {
                if on_arrival == OnArrival::Reduce {
                    send(part, node, above, on_arrival)
                } else {
                    send(part, above, node, on_arrival)
                }
            },
        ));
        // By head, then by node: what its copy of the sum waits for.
        let mut sums = vec![vec![After::new(); nodes]; self.layout.graphs(0).heads.len()];
        if self.op != Op::AllGather {
            for node in 0..nodes {
                builder.sum_in_switch(node, &mut sums);
            }
        }
        if nodes > 1 {
            sums = sums
                .into_iter()
                .enumerate()
                .map(|(head, ready)| builder.sum_between_nodes(algorithm, head, ready))
                .collect();
        }
        if self.op != Op::ReduceScatter {
            for node in 0..nodes {
                builder.multicast(node, &mut sums);
            }
        }
        Stage::Pipeline(builder.hops)
    }

    /// NCCL 2.27.7, enqueue.cc, calcCollChunking.
    fn nvls_chunk(&self, part: Bytes, algorithm: Algorithm) -> Bytes {
        let usual = self.nvls.chunk;
        let kib = Bytes::kib;
        let nodes = self.layout.nodes();
        if algorithm == Algorithm::NvlsTree {
            let rules = [(kib(256), 32.0), (kib(128), 16.0), (kib(64), 4.0), (kib(32), 1.0)];
            return halved(self.nvls.tree_chunk, part, &rules);
        }
        let is_slow = nodes > 1
            && self
                .candidates
                .iter()
                .any(|candidate| candidate.algorithm == algorithm && candidate.algbw_gbs < 150.0);
        halved(
            if is_slow { usual.min(kib(32)) } else { usual },
            part,
            &[(kib(64), 64.0), (kib(32), 8.0), (kib(16), 2.0)],
        )
    }
}

impl HopBuilder<'_> {
    fn transfer(&self, parts: Range<usize>, on_arrival: OnArrival, task: Task) -> Transfer {
        let blocks =
            Blocks::Parts { first: parts.start as u32, count: parts.len() as u32, on_arrival };
        self.call.transfer(Bytes(self.part.0 * parts.len() as u64), self.slices, blocks, task)
    }

    fn hop(
        &mut self,
        from: End,
        to: End,
        parts: Range<usize>,
        on_arrival: OnArrival,
        after: After,
    ) -> Range<u32> {
        let task =
            if self.nccl.layout.nodes() > 1 { Task::NvlsAndNetwork } else { Task::Pipelined };
        let send = self.call.routed(self.transfer(parts, on_arrival, task), from, to, Via::NvLink);
        push(&mut self.hops, send, after)
    }

    /// Makes the hop of one part from a node's head to another's.
    fn between_heads(&self) -> impl Fn(usize, usize, usize, OnArrival) -> Transfer + use<> {
        let layout = self.nccl.layout.clone();
        let call = self.call;
        let like = self.transfer(0..1, OnArrival::Reduce, Task::NvlsAndNetwork);
        move |part, from, to, on_arrival| {
            let head = |node: usize| &layout.graphs(node).heads[part];
            let nics = [from, to].map(|node| head(node).nic_for(call.channel));
            let [from, to] = [from, to].map(|node| (node, head(node).gpu));
            let like = Transfer {
                blocks: Blocks::Parts { first: part as u32, count: 1, on_arrival },
                ..like
            };
            call.routed(
                like,
                layout.rank(from),
                layout.rank(to),
                layout.via(from, to, nics, call.channel),
            )
        }
    }

    fn sum_in_switch(&mut self, kept: usize, sums: &mut [Vec<After>]) {
        let node = self.tree.nodes[kept];
        let layout = &self.nccl.layout;
        let heads = &self.nccl.layout.graphs(node).heads;
        let switch = End::NvSwitch(NodeId::new(node));
        let first = self.hops.len() as u32;
        for gpu in 0..layout.topology(node).gpus.len() {
            self.hop(
                layout.rank((node, gpu)),
                switch,
                0..heads.len(),
                OnArrival::Reduce,
                After::new(),
            );
        }
        let input = Blocks::Input { parts: heads.len() as u32 };
        for hop in self.hops[first as usize..].iter_mut() {
            hop.send.blocks = input;
        }
        let all = first..self.hops.len() as u32;
        for (part, head) in heads.iter().enumerate() {
            let read = self.hop(
                switch,
                layout.rank((node, head.gpu)),
                part..part + 1,
                OnArrival::Reduce,
                smallvec![all.clone()],
            );
            sums[part][kept].push(read);
        }
    }

    /// NCCL 2.27.7, graph/connect.cc, connectNvls.
    fn sum_between_nodes(
        &mut self,
        algorithm: Algorithm,
        part: usize,
        ready: Vec<After>,
    ) -> Vec<After> {
        let layout = &self.nccl.layout;
        let call = self.call;
        let head = |node: usize| &layout.graphs(node).heads[part];
        if algorithm == Algorithm::Nvls {
            let like = self.transfer(part..part + 1, OnArrival::Reduce, Task::NvlsAndNetwork);
            return self.nccl.through_sharp(
                &mut self.hops,
                like,
                (head(0).gpu, head(0).nic_for(call.channel)),
                ready,
            );
        }
        let nodes = &self.tree.nodes;
        let send = self.between_heads();
        let parents: Vec<Option<usize>> =
            (0..nodes.len()).map(|kept| self.tree.parent(kept).map(|above| above.0)).collect();
        sum_and_spread(&mut self.hops, &parents, ready, |from, to, on_arrival| {
            send(part, nodes[from], nodes[to], on_arrival)
        })
    }

    fn multicast(&mut self, kept: usize, sums: &mut [Vec<After>]) {
        let node = self.tree.nodes[kept];
        let layout = &self.nccl.layout;
        let heads = &self.nccl.layout.graphs(node).heads;
        let switch = End::NvSwitch(NodeId::new(node));
        let first = self.hops.len() as u32;
        for (part, head) in heads.iter().enumerate() {
            self.hop(
                layout.rank((node, head.gpu)),
                switch,
                part..part + 1,
                OnArrival::Replace,
                std::mem::take(&mut sums[part][kept]),
            );
        }
        let all = first..self.hops.len() as u32;
        for gpu in 0..layout.topology(node).gpus.len() {
            self.hop(
                switch,
                layout.rank((node, gpu)),
                0..heads.len(),
                OnArrival::Replace,
                smallvec![all.clone()],
            );
        }
    }
}
