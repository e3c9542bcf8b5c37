//! A model of NCCL 2.27: which NICs, channels, algorithm, protocol and chunks it takes.

mod collnet;
mod messages;
mod nvls;
mod ring;
mod search;
mod settings;
mod setup;
#[cfg(test)]
mod tests;
mod topology;
mod tree;
mod tuner;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Note, Plan, Planner};
use crate::error::name_of;
use crate::operation::Op;
use crate::schedule::{Blocks, Copying, End, Lane, Protocol, Task, Transfer, Via};
use crate::units::{Bytes, JobId, Rank, TreeId};
use messages::MessageChannels;
use search::Graphs;
use settings::{STEPS, Settings};
use topology::Topology;
use tuner::{Algorithm, Candidate};

pub struct Nccl {
    op: Op,
    job: JobId,
    settings: Settings,
    topology: Arc<Topology>,
    graphs: Graphs,
    channels: Vec<Channel>,
    nvls_channels: usize,
    message_channels: MessageChannels,
    /// By NIC; empty without CollNet.
    sharp_trees: BTreeMap<usize, TreeId>,
    candidates: Vec<Candidate>,
    notes: Vec<Note>,
}

/// A thread block on every GPU, with the way that it takes through each node.
#[derive(Clone, Copy, Debug)]
struct Channel {
    way: usize,
    second_tree: bool,
}

/// One channel's share of a call.
#[derive(Clone, Copy)]
struct Call {
    job: JobId,
    channel: usize,
    protocol: Protocol,
    bytes: Bytes,
}

impl Call {
    /// A transfer of this channel that goes nowhere yet.
    fn transfer(self, bytes: Bytes, slices: u32, blocks: Blocks, task: Task) -> Transfer {
        let (nowhere, copy) = (
            End::Gpu(Rank(0)),
            Copying { channel: self.channel as u8, protocol: self.protocol, task },
        );
        Transfer {
            job: self.job,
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

    fn routed(self, like: Transfer, from: End, to: End, mut via: Via) -> Transfer {
        if let (Via::Net(route), Protocol::LL) = (&mut via, self.protocol) {
            // The proxy thread must read LL's flags, so its buffer is in host memory.
            route.out.gdr = false;
        }
        Transfer { from, to, via, ..like }
    }
}

/// Halves a chunk for each `(floor, chunks wanted)` in turn, while `bytes` make too few chunks.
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
    fn channels_for(&self, size: Bytes, algorithm: Algorithm, protocol: Protocol) -> usize {
        let (available, least_share) = match (algorithm, protocol) {
            (Algorithm::Nvls | Algorithm::NvlsTree, _) => (self.nvls_channels, 8),
            (_, Protocol::Simple) => (self.channels.len(), 32),
            (_, Protocol::LL128) => {
                (self.channels.len(), if self.op == Op::AllReduce { 8 } else { 5 })
            }
            (Algorithm::Ring, Protocol::LL) => {
                (self.channels.len(), 4 * self.topology.ranks() as u64)
            }
            (_, Protocol::LL) => (self.channels.len(), 4),
        };
        ((size.0 / Bytes::kib(least_share).0) as usize).clamp(1, available)
    }

    fn collective(&self, size: Bytes) -> (Algorithm, Protocol, Vec<Lane>) {
        let &Candidate { algorithm, protocol, .. } =
            tuner::choose(&self.candidates, size).expect("some pair is permitted");
        let channels = self.channels_for(size, algorithm, protocol);
        let lane = |channel: usize| {
            let call = Call {
                job: self.job,
                channel,
                protocol,
                bytes: size.share(channel as u64, channels as u64),
            };
            Lane::of(
                self.job,
                match algorithm {
                    Algorithm::Ring => self.ring(call),
                    Algorithm::Tree => self.tree(call),
                    Algorithm::Nvls | Algorithm::NvlsTree => self.nvls(call, algorithm),
                    Algorithm::CollNetChain => self.collnet_chain(call),
                    Algorithm::CollNetDirect => self.collnet_direct(call),
                    Algorithm::Pat => unreachable!("the tuner has no graph for it"),
                },
            )
        };
        (algorithm, protocol, (0..channels).map(lane).collect())
    }
}

impl Planner for Nccl {
    fn plan(&self, size: Bytes) -> Plan {
        let (algorithm, protocol, lanes) = if self.op.is_point_to_point() {
            let (lanes, protocol) = self.messages(size);
            ("P2P", protocol, lanes)
        } else {
            let (algorithm, protocol, lanes) = self.collective(size);
            (name_of(algorithm, &Algorithm::NAMES), protocol, lanes)
        };
        let channels = self.channels.len().max(self.message_channels.total);
        Plan { algorithm, protocol: name_of(protocol, &Protocol::NAMES), channels, lanes }
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }
}
