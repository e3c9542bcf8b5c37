//! A model of NCCL and RCCL: which NICs, channels, algorithm, protocol and chunks it takes.
//!
//! Beside each rule is the release, the file under `src/` and the function where it can be checked.

mod adapters;
mod all_pairs;
mod budget;
mod chains;
mod collnet;
mod fill;
mod known_rings;
mod layout;
mod messages;
mod nvls;
mod pat;
mod prune;
mod rails;
mod ring;
mod search;
mod settings;
mod setup;
#[cfg(test)]
mod tests;
mod topology;
mod tree;
mod tuner;
#[cfg(test)]
mod vector_tests;
mod vendor;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Note, PartialSchedule, Planner, Shortcut};
use crate::base::units::{Bytes, Rank, TreeId};
use crate::model::algorithm::Algorithm;
use crate::model::operation::{Division, Op};
use crate::sim::schedule::{
    Blocks, Copying, End, Enqueued, LastCopies, Launch, Protocol, Schedule, Stage, Stream, Task,
    Transfer, Via,
};
use layout::Layout;
use messages::MessageChannels;
use prune::Branches;
use settings::{STEPS, Settings};

use tuner::Candidate;

/// A communicator, tuned for one operation.
#[derive(Clone)]
pub struct Nccl {
    op: Op,
    settings: Settings,
    division: Division,
    layout: Arc<Layout>,
    /// By node: the same for those that are alike.
    conditions: Arc<[u64]>,
    channels: Vec<Channel>,
    nvls: nvls::NvlsTuning,
    message_channels: MessageChannels,
    /// By NIC; empty without CollNet.
    sharp_trees: BTreeMap<usize, TreeId>,
    candidates: Vec<Candidate>,
    /// Empty where the tuning model alone chooses.
    table: Vec<vendor::TableChoice>,
    notes: Vec<Note>,
}

/// A thread block on every GPU, with its path through each node.
#[derive(Clone, Copy, Debug)]
struct Channel {
    path: usize,
    second_tree: bool,
}

/// One channel's share of a call.
#[derive(Clone, Copy)]
struct ChannelCall {
    channel: usize,
    protocol: Protocol,
    bytes: Bytes,
}

impl ChannelCall {
    /// A transfer of this channel that goes nowhere yet.
    fn transfer(self, bytes: Bytes, slices: u32, blocks: Blocks, task: Task) -> Transfer {
        let nowhere = End::Gpu(Rank(0));
        let copy = Copying { channel: self.channel as u8, protocol: self.protocol, task };
        Transfer {
            from: nowhere,
            to: nowhere,
            bytes,
            slices,
            window: STEPS,
            via: Via::OwnMemory,
            copy,
            blocks,
        }
    }

    /// NCCL 2.27.7, transport/net.cc, sendProxyConnect.
    fn routed(self, like: Transfer, from: End, to: End, mut via: Via) -> Transfer {
        if let (Via::Net(route), Protocol::LL) = (&mut via, self.protocol) {
            // The proxy thread must read LL's flags, so its buffer is in host memory.
            route.out.gdr = false;
        }
        Transfer { from, to, via, ..like }
    }
}

/// Halves a chunk for each `(floor, chunks wanted)` in turn, while `bytes` make too few chunks.
/// NCCL 2.27.7, enqueue.cc, calcCollChunking.
fn halved(mut chunk: Bytes, bytes: Bytes, rules: &[(Bytes, f64)]) -> Bytes {
    for &(floor, wanted) in rules {
        while chunk > floor && bytes.as_f64() / chunk.as_f64() < wanted {
            chunk.0 /= 2;
        }
    }
    chunk
}

impl Nccl {
    /// A small call uses only the first few channels, and so fewer NICs.
    /// NCCL 2.27.7, enqueue.cc, topoGetAlgoInfo.
    fn channels_for(&self, size: Bytes, algorithm: Algorithm, protocol: Protocol) -> usize {
        let (available, least_share) = match (algorithm, protocol) {
            (Algorithm::Nvls | Algorithm::NvlsTree, _) => (self.nvls.channels, 8),
            (_, Protocol::Simple) => (self.channels.len(), 32),
            (_, Protocol::LL128) => {
                (self.channels.len(), if self.op == Op::AllReduce { 8 } else { 5 })
            }
            (Algorithm::Ring, Protocol::LL) => {
                (self.channels.len(), 4 * self.layout.ranks() as u64)
            }
            (_, Protocol::LL) => (self.channels.len(), 4),
        };
        ((size.0 / Bytes::kib(least_share).0) as usize).clamp(1, available)
    }

    /// With `prunes`, trees and rings of nodes are cut down.
    fn collective(&self, size: Bytes, prunes: bool) -> PartialSchedule {
        // Uneven parts are one broadcast or reduce for each rank, and it is those that are tuned.
        let tuned =
            if self.division.is_even() { size } else { Bytes(size.0 / self.layout.ranks() as u64) };
        let (algorithm, protocol) = vendor::choose_with(&self.table, &self.candidates, tuned);
        let channels = self.channels_for(tuned, algorithm, protocol);
        let is_tree = matches!(algorithm, Algorithm::Tree | Algorithm::NvlsTree);
        let trees = if prunes && is_tree {
            Branches::pruned(&self.conditions)
        } else {
            Branches::whole(self.layout.nodes())
        };
        let ring_nodes = (prunes && algorithm == Algorithm::Ring)
            .then(|| prune::of_ring(&self.conditions))
            .flatten();
        let mut omitted_hops = Vec::new();
        let stream = |channel: usize| {
            let call = ChannelCall {
                channel,
                protocol,
                bytes: size.share(channel as u64, channels as u64),
            };
            let stages = match algorithm {
                Algorithm::Ring => self.rings(call, ring_nodes.as_ref(), &mut omitted_hops),
                Algorithm::Tree => vec![self.tree(call, &trees, &mut omitted_hops)],
                Algorithm::Nvls | Algorithm::CollNetDirect
                    if self.op != Op::AllReduce && self.layout.nodes() > 1 =>
                {
                    vec![self.along_rails(call, algorithm)]
                }
                Algorithm::AllPairs => vec![self.all_pairs(call)],
                Algorithm::Nvls | Algorithm::NvlsTree => {
                    vec![self.nvls(call, algorithm, &trees[channel % 2], &mut omitted_hops)]
                }
                Algorithm::CollNetChain => vec![self.collnet_chain(call)],
                Algorithm::CollNetDirect => vec![self.collnet_direct(call)],
                Algorithm::Pat => vec![self.pat(call)],
                _ => unreachable!("{algorithm} is no collective of NCCL"),
            };
            Stream::of(stages)
        };
        let streams: Vec<Stream> = (0..channels).map(stream).collect();
        let last_copies = last_copies(algorithm, protocol, &streams[0]);
        let schedule = self.schedule(algorithm, protocol, streams, last_copies);
        PartialSchedule { schedule, omitted_hops, ..PartialSchedule::default() }
    }

    fn enqueued(&self) -> Enqueued {
        let ranks = self.layout.ranks() as f64;
        let (by_each_rank, by_root) = match self.op {
            Op::AllToAll | Op::Gather | Op::Scatter if self.settings.has_native_alltoall => {
                (1.0, 0.0)
            }
            Op::AllToAll | Op::AllToAllV => (2.0 * ranks, 0.0),
            Op::SendRecv => (2.0, 0.0),
            Op::Gather | Op::Scatter => (1.0, ranks),
            _ => (0.0, 0.0),
        };
        Enqueued { by_each_rank, by_root }
    }

    fn schedule(
        &self,
        algorithm: Algorithm,
        protocol: Protocol,
        streams: Vec<Stream>,
        last_copies: LastCopies,
    ) -> Schedule {
        Schedule {
            algorithm,
            protocol: Some(protocol),
            channels: self.channels.len().max(self.message_channels.total).max(self.nvls.channels),
            streams,
            launch: Launch::Kernel { enqueued: self.enqueued(), last_copies },
            mesh_share: None,
        }
    }
}

fn last_copies(algorithm: Algorithm, protocol: Protocol, stream: &Stream) -> LastCopies {
    let slice_of = |send: &Transfer| Bytes(send.slice_bytes() as u64);
    let none = LastCopies::default();
    match (algorithm, stream.stages.last()) {
        // Under LL and LL128 a receiver takes each line as it comes.
        _ if protocol != Protocol::Simple => none,
        (Algorithm::Ring, Some(Stage::Ring(ring))) => {
            LastCopies { drained: slice_of(&ring.hops[0]), ..none }
        }
        (Algorithm::Ring | Algorithm::Tree, Some(Stage::Pipeline(hops))) => {
            LastCopies { drained: slice_of(&hops[0].send), ..none }
        }
        (_, Some(Stage::Pipeline(hops))) => {
            let scattered = hops.iter().find(|hop| matches!(hop.send.blocks, Blocks::Input { .. }));
            scattered.map_or(none, |hop| LastCopies { gathered: slice_of(&hop.send), ..none })
        }
        _ => none,
    }
}

impl Planner for Nccl {
    fn plan(&self, size: Bytes) -> Schedule {
        if self.op.is_point_to_point() {
            self.messages(size, None).schedule
        } else {
            self.collective(size, false).schedule
        }
    }

    fn plan_part(&self, shortcut: Shortcut, size: Bytes) -> Option<PartialSchedule> {
        match (self.op, shortcut) {
            (Op::AllReduce | Op::AllGather | Op::ReduceScatter, Shortcut::Sample { .. }) => {
                Some(self.collective(size, true))
            }
            (Op::AllToAll | Op::AllToAllV, _) if self.division.is_even() => {
                Some(self.messages(size, Some(self.representatives(shortcut)?)))
            }
            _ => None,
        }
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }

    fn algorithms(&self) -> Vec<Algorithm> {
        let mut algorithms: Vec<_> = self.candidates.iter().map(|own| own.algorithm).collect();
        algorithms.dedup();
        algorithms
    }
}
