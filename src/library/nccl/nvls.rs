//! NVLS: the NVSwitch adds and multicasts. Each head reads the sum of one part and sends it back to
//! all. Between those two steps, NVLSTree sums over a tree of nodes, and NVLS on several
//! nodes sums by SHARP.

use std::ops::Range;

use smallvec::smallvec;

use super::tree;
use super::tuner::Algorithm;
use super::{Call, Nccl, halved};
use crate::library::forest::{After, push, sum_and_spread};
use crate::operation::Op;
use crate::schedule::{Blocks, End, Hop, Merge, Stage, Task, Transfer, Via};
use crate::units::{Bytes, NodeId};

/// Builds the hops of one channel.
struct Builder<'a> {
    nccl: &'a Nccl,
    call: Call,
    part: Bytes,
    slices: u32,
    hops: Vec<Hop>,
}

impl Nccl {
    pub(super) fn nvls(&self, call: Call, algorithm: Algorithm) -> Stage {
        let part = Bytes(call.bytes.0.div_ceil(self.layout.graphs(0).heads.len() as u64));
        let slices = part.0.div_ceil(self.nvls_chunk(part, algorithm).0) as u32;
        let mut builder = Builder { nccl: self, call, part, slices, hops: Vec::new() };
        let nodes = self.layout.nodes();
        // By head, then by node: what its copy of the sum waits for.
        let mut sums = vec![vec![After::new(); nodes]; self.layout.graphs(0).heads.len()];
        if self.op != Op::AllGather {
            (0..nodes).for_each(|node| builder.sum_in_switch(node, &mut sums));
        }
        if nodes > 1 {
            sums = sums
                .into_iter()
                .enumerate()
                .map(|(head, ready)| builder.sum_between_nodes(algorithm, head, ready))
                .collect();
        }
        if self.op != Op::ReduceScatter {
            (0..nodes).for_each(|node| builder.multicast(node, &mut sums));
        }
        Stage::Pipeline(builder.hops)
    }

    fn nvls_chunk(&self, part: Bytes, algorithm: Algorithm) -> Bytes {
        let (usual, kib, nodes) = (self.settings.nvls_chunk, Bytes::kib, self.layout.nodes());
        if algorithm == Algorithm::NvlsTree {
            let own = self.nvls_tree_chunk;
            let most = self
                .settings
                .nvls_tree_chunk
                .map_or(if nodes >= 4 { own } else { own.max(usual) }, |most| most.min(usual));
            return halved(most, part, &[(kib(64), 4.0), (kib(32), 1.0)]);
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

impl Builder<'_> {
    fn transfer(&self, parts: Range<usize>, merge: Merge, task: Task) -> Transfer {
        let blocks = Blocks::Parts { first: parts.start as u32, count: parts.len() as u32, merge };
        self.call.transfer(Bytes(self.part.0 * parts.len() as u64), self.slices, blocks, task)
    }

    fn hop(
        &mut self,
        from: End,
        to: End,
        parts: Range<usize>,
        merge: Merge,
        after: After,
    ) -> Range<u32> {
        let task = if self.nccl.layout.nodes() > 1 { Task::NvlsAndNetwork } else { Task::Stream };
        let send = self.call.routed(self.transfer(parts, merge, task), from, to, Via::NvLink);
        push(&mut self.hops, send, after)
    }

    fn sum_in_switch(&mut self, node: usize, sums: &mut [Vec<After>]) {
        let (layout, heads) = (&self.nccl.layout, &self.nccl.layout.graphs(node).heads);
        let (switch, first) = (End::NvSwitch(NodeId::new(node)), self.hops.len() as u32);
        for gpu in 0..layout.topology(node).gpus.len() {
            self.hop(layout.rank((node, gpu)), switch, 0..heads.len(), Merge::Add, After::new());
        }
        let input = Blocks::Input { parts: heads.len() as u32 };
        self.hops[first as usize..].iter_mut().for_each(|hop| hop.send.blocks = input);
        let all = first..self.hops.len() as u32;
        for (part, head) in heads.iter().enumerate() {
            let read = self.hop(
                switch,
                layout.rank((node, head.gpu)),
                part..part + 1,
                Merge::Add,
                smallvec![all.clone()],
            );
            sums[part][node].push(read);
        }
    }

    fn sum_between_nodes(
        &mut self,
        algorithm: Algorithm,
        part: usize,
        ready: Vec<After>,
    ) -> Vec<After> {
        let (layout, call) = (&self.nccl.layout, self.call);
        let head = |node: usize| &layout.graphs(node).heads[part];
        if algorithm == Algorithm::Nvls {
            let like = self.transfer(part..part + 1, Merge::Add, Task::NvlsAndNetwork);
            return self.nccl.through_sharp(
                &mut self.hops,
                like,
                (head(0).gpu, head(0).nic_for(call.channel)),
                ready,
            );
        }
        let parent_of = |node: usize| {
            tree::parent(node, layout.nodes(), call.channel % 2 == 1).map(|(parent, _)| parent)
        };
        let parents: Vec<Option<usize>> = (0..layout.nodes()).map(parent_of).collect();

        let [up, down] = [Merge::Add, Merge::Replace]
            .map(|merge| self.transfer(part..part + 1, merge, Task::NvlsAndNetwork));
        let send = |from: usize, to: usize, merge: Merge| {
            let nics = [from, to].map(|node| head(node).nic_for(call.channel));
            let [from, to] = [from, to].map(|node| (node, head(node).gpu));
            call.routed(
                if merge == Merge::Add { up } else { down },
                layout.rank(from),
                layout.rank(to),
                layout.via(from, to, nics, call.channel),
            )
        };
        sum_and_spread(&mut self.hops, &parents, ready, send)
    }

    fn multicast(&mut self, node: usize, sums: &mut [Vec<After>]) {
        let (layout, heads) = (&self.nccl.layout, &self.nccl.layout.graphs(node).heads);
        let (switch, first) = (End::NvSwitch(NodeId::new(node)), self.hops.len() as u32);
        for (part, head) in heads.iter().enumerate() {
            self.hop(
                layout.rank((node, head.gpu)),
                switch,
                part..part + 1,
                Merge::Replace,
                std::mem::take(&mut sums[part][node]),
            );
        }
        let all = first..self.hops.len() as u32;
        for gpu in 0..layout.topology(node).gpus.len() {
            self.hop(
                switch,
                layout.rank((node, gpu)),
                0..heads.len(),
                Merge::Replace,
                smallvec![all.clone()],
            );
        }
    }
}
