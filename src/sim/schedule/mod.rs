//! The seam between libraries and engines: who sends what to whom, and after what.
//!
//! A schedule takes memory in proportion to ranks x channels, never to the size of the message.

mod checker;
mod scheduler;
mod shorten;
mod stepper;

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

pub use checker::{Postcondition, verify};
pub use scheduler::{Handle, Released, Scheduler, Work};
pub use stepper::{Signal, Stepper, TransferId};

use crate::base::names::names;
use crate::base::units::{Bytes, GpuId, NicId, NodeId, Picos, Rank, TreeId};
use crate::model::algorithm::Algorithm;

/// One operation's transfers. The default sends nothing.
#[derive(Clone, Default)]
pub struct Schedule {
    pub algorithm: Algorithm,
    /// NCCL's protocol; other libraries have none.
    pub protocol: Option<Protocol>,
    /// How many thread blocks each GPU has for copying.
    pub channels: usize,
    /// Streams run at once.
    pub streams: Vec<Stream>,
    pub launch: Launch,
    /// Where the data is split between a mesh and the fabric: the mesh's share.
    pub mesh_share: Option<f64>,
}

/// What a rank does before its first transfer and after its last. `bind` gives it a cost.
#[derive(Clone, Copy, Debug)]
pub enum Launch {
    Kernel {
        enqueued: Enqueued,
        last_copies: LastCopies,
    },
    /// A write is posted straight to the NIC.
    Raw,
}

/// What each channel still has to copy after its last arrival, when nothing is left to overlap that.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastCopies {
    /// Out of its buffer.
    pub drained: Bytes,
    /// From all the heads of NVLS.
    pub gathered: Bytes,
}

/// The sends and receives that the host must sort into batches before it launches a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Enqueued {
    pub by_each_rank: f64,
    /// Further ones, of a gather or a scatter.
    pub by_root: f64,
}

impl Default for Launch {
    fn default() -> Self {
        Self::Kernel { enqueued: Enqueued::default(), last_copies: LastCopies::default() }
    }
}

impl Schedule {
    /// The protocol, as results name it.
    pub fn protocol_name(&self) -> &'static str {
        match (self.protocol, self.algorithm) {
            (Some(protocol), _) => protocol.name(),
            (None, Algorithm::None) => "none",
            (None, Algorithm::Rdma) => "write",
            (None, _) => "plain",
        }
    }

    /// The sum of some figure over all transfers. Rounds are estimated from a few of the `ranks`.
    pub fn total(&self, ranks: usize, figure: impl Fn(&Transfer) -> f64) -> f64 {
        const RANKS_COUNTED: usize = 64;
        let in_stage = |stage: &Stage| match stage {
            Stage::Ring(ring) => ring.hops.iter().map(&figure).sum(),
            Stage::Pipeline(hops) => hops.iter().map(|hop| figure(&hop.send)).sum(),
            Stage::Single(send) => figure(send),
            Stage::Rounds(rounds) => {
                let counted = ranks.min(RANKS_COUNTED);
                let mut sends = Vec::new();
                for rank in (ranks - counted..ranks).rev().map(Rank::new) {
                    let mut first = 0;
                    while let Some(round) = rounds.next(rank, first, &mut sends) {
                        first = round.number + 1;
                    }
                }
                sends.iter().map(&figure).sum::<f64>() * ranks as f64 / counted as f64
            }
        };
        self.streams.iter().flat_map(|stream| &stream.stages).map(in_stage).sum()
    }
}

/// Stages that run in turn, each when the one before has wholly arrived.
#[derive(Clone)]
pub struct Stream {
    /// How long after the last rank's launch it starts.
    pub start: Picos,
    pub stages: Vec<Stage>,
}

impl Stream {
    pub fn of(stages: Vec<Stage>) -> Self {
        Self { start: Picos::ZERO, stages }
    }
}

#[derive(Clone)]
pub enum Stage {
    Ring(Ring),
    /// Chains, trees and NVLS. Every hop has the same number of slices.
    Pipeline(Vec<Hop>),
    Rounds(Arc<dyn Rounds>),
    Single(Transfer),
}

/// A cycle of hops: slice k of each waits for slice k - `lag` of the one before.
#[derive(Clone)]
pub struct Ring {
    pub hops: Vec<Transfer>,
    /// The slices in one step.
    pub lag: u32,
}

#[derive(Clone, Debug)]
pub struct Hop {
    pub send: Transfer,
    /// Slice k waits for slice k of these earlier hops.
    pub after: SmallVec<[Range<u32>; 2]>,
}

impl Hop {
    pub fn upstream(&self) -> impl Iterator<Item = usize> {
        self.after.iter().cloned().flatten().map(|hop| hop as usize)
    }
}

/// Sends and receives in rounds, generated as they are needed. There is no barrier: a rank moves
/// on when its own round is done, and a send starts when both its ends have reached it.
pub trait Rounds: Send + Sync {
    /// The first round from `first` on in which `rank` has anything to do, with its sends.
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round>;

    /// For [`Blocks::Listed`]: each part that a send carries, which piece of it, and its bytes.
    fn carried(&self, _from: Rank, _to: Rank, _round: u32) -> Vec<(u32, u32, Bytes)> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub number: u32,
    pub receives: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: End,
    pub to: End,
    /// Payload, in all. Never zero.
    pub bytes: Bytes,
    pub slices: u32,
    /// The most slices in flight.
    pub window: u16,
    pub via: Via,
    pub copy: Copying,
    pub blocks: Blocks,
}

impl Transfer {
    pub fn slice_bytes(&self) -> f64 {
        self.bytes.as_f64() / f64::from(self.slices)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Gpu(Rank),
    /// The reduction engine of a node's NVSwitch.
    NvSwitch(NodeId),
    /// The reduction engines in the switches of a SHARP tree. A hop from a tree to itself moves nothing,
    /// and lets many hops wait for many others.
    Sharp(TreeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// A rank's copy to itself.
    OwnMemory,
    NvLink,
    /// Over two NVLinks, by way of a third GPU.
    Through(GpuId),
    /// Straight into the peer's memory.
    Pcie,
    HostMemory,
    Net(NetRoute),
    /// Between a GPU and a SHARP tree.
    Sharp(NicUse),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetRoute {
    /// The GPU that takes the data over NVLink and hands it to its own NIC (PXN).
    pub relay: Option<GpuId>,
    pub out: NicUse,
    pub into: NicUse,
    /// Through the kernel's TCP stack, not RDMA.
    pub sockets: bool,
    /// On each of the NIC's ports.
    pub queue_pairs: u8,
    /// Each slice is cut over all the queue pairs; otherwise they take slices in turn.
    pub split: bool,
    /// All senders behind a NIC use the same queue pairs to one receiver.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicUse {
    pub nic: NicId,
    /// The NIC reaches GPU memory itself; otherwise data is staged in host memory.
    pub gdr: bool,
}

/// What the sending GPU does. These are names: `bind` gives them costs.
#[derive(Clone, Copy, Debug)]
pub struct Copying {
    pub channel: u8,
    pub protocol: Protocol,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    LL,
    LL128,
    Simple,
}

names!(Protocol { LL => "LL", LL128 => "LL128", Simple => "Simple" });

impl Protocol {
    /// Bytes on a link for each byte of payload: flags travel with the data.
    pub fn wire_ratio(self) -> f64 {
        match self {
            Self::LL => 2.0,
            Self::LL128 => 128.0 / 120.0,
            Self::Simple => 1.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// A plain write from NIC to NIC, in which no GPU takes part. It has one queue pair of its own.
    Raw { flow: u32 },
    /// A step of a chain.
    Pipelined,
    /// A step of a tree, whose thread block sums with some of its warps and broadcasts with the rest.
    UpAndDown,
    /// A step to or from each of `peers` GPUs at once, which wait together.
    Fanned { peers: u8 },
    /// Every `steps` chunks, the channel stops sending to copy the last chunk out of its buffer.
    RingLoop { steps: u32 },
    /// A step of NVLS on several nodes, whose channels drive both the NVSwitch and the network.
    NvlsAndNetwork,
    /// A send/receive that is cut over `parts` channels, in a batch of `peers` that wait together.
    /// It is two-way if its ranks both send and receive.
    Message { peers: u8, parts: u8, is_two_way: bool },
    /// One message after another, by no thread block, straight into the receiver's memory. There
    /// it is one of `arrivals` that go into a sum of `blocks` blocks; 0 if nothing is added.
    Plain { blocks: u32, arrivals: u32 },
}

/// Which data a transfer carries: what the checker follows. A stream's data is in numbered parts;
/// where an operation gives each rank a block, a part's number is that rank.
#[derive(Clone, Copy, Debug)]
pub enum Blocks {
    /// Slice k carries piece k of each of these parts.
    Parts { first: u32, count: u32, on_arrival: OnArrival },
    /// The same for parts that are so far apart.
    Strided { first: u32, stride: u16, count: u32, on_arrival: OnArrival },
    /// One rank's block, into or out of a SHARP tree that carries a block for each of its members.
    OwnBlock { part: u32 },
    /// Slice k hands over piece k of every part of the sender's own input, to be added elsewhere.
    Input { parts: u32 },
    /// In step j of each loop, the part of the rank `behind + j` places back along the ring.
    Rotating { behind: u8, steps: u32, reducing_steps: u32 },
    /// What its [`Rounds`] say that it carries.
    Listed { round: u32, on_arrival: OnArrival },
    /// The sender's own block for the receiver.
    Message,
    /// The sender's block for a rank that is not simulated, which another receives in its place.
    Redirected { receiver: Rank },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnArrival {
    Reduce,
    Replace,
}
