//! NVLS: the NVSwitch adds and multicasts. Each head reads the sum of one part and sends it back to
//! all. Between those two steps, NVLSTree sums over a tree of nodes, and NVLS on several
//! nodes sums by SHARP.

use std::ops::Range;

use smallvec::smallvec;

use super::prune::Branches;
use super::{ChannelCall, Nccl, halved};
use crate::base::units::{Bytes, NodeId};
use crate::model::algorithm::Algorithm;
use crate::model::operation::Op;
use crate::sim::library::OmittedHops;
use crate::sim::library::forest::{After, push, sum_and_spread};
use crate::sim::schedule::{Blocks, End, Hop, Merge, Stage, Task, Transfer, Via};

/// Builds the hops of one channel.
struct Builder<'a> {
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
        let mut builder = Builder { nccl: self, call, tree, part, slices, hops: Vec::new() };
        let (nodes, send) = (tree.nodes.len(), builder.between_heads());
        omitted_hops.extend(tree.omitted_hops(
            self.layout.graphs(0).heads.len(),
            move |part, node, (above, _), merge| {
                if merge == Merge::Add {
                    send(part, node, above, merge)
                } else {
                    send(part, above, node, merge)
                }
            },
        ));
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
        let task =
            if self.nccl.layout.nodes() > 1 { Task::NvlsAndNetwork } else { Task::Pipelined };
        let send = self.call.routed(self.transfer(parts, merge, task), from, to, Via::NvLink);
        push(&mut self.hops, send, after)
    }

    /// Makes the hop of one part from a node's head to another's.
    fn between_heads(&self) -> impl Fn(usize, usize, usize, Merge) -> Transfer + use<> {
        let (layout, call, like) = (
            self.nccl.layout.clone(),
            self.call,
            self.transfer(0..1, Merge::Add, Task::NvlsAndNetwork),
        );
        move |part, from, to, merge| {
            let head = |node: usize| &layout.graphs(node).heads[part];
            let nics = [from, to].map(|node| head(node).nic_for(call.channel));
            let [from, to] = [from, to].map(|node| (node, head(node).gpu));
            let like =
                Transfer { blocks: Blocks::Parts { first: part as u32, count: 1, merge }, ..like };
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
            sums[part][kept].push(read);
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
        let (nodes, send) = (&self.tree.nodes, self.between_heads());
        let parents: Vec<Option<usize>> =
            (0..nodes.len()).map(|kept| self.tree.parent(kept).map(|above| above.0)).collect();
        sum_and_spread(&mut self.hops, &parents, ready, |from, to, merge| {
            send(part, nodes[from], nodes[to], merge)
        })
    }

    fn multicast(&mut self, kept: usize, sums: &mut [Vec<After>]) {
        let node = self.tree.nodes[kept];
        let (layout, heads) = (&self.nccl.layout, &self.nccl.layout.graphs(node).heads);
        let (switch, first) = (End::NvSwitch(NodeId::new(node)), self.hops.len() as u32);
        for (part, head) in heads.iter().enumerate() {
            self.hop(
                layout.rank((node, head.gpu)),
                switch,
                part..part + 1,
                Merge::Replace,
                std::mem::take(&mut sums[part][kept]),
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
