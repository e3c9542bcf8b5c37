//! Send/receive, and the operations made of it. There is no tuner here: a message's channels follow
//! from how far apart its two ranks are, and a channel serves its peers in batches of up to eight.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::layout::{Layout, NodeGpu};
use super::settings::{CrossNic, STEPS, Settings};
use super::topology::{PathKind, mirrored};
use super::{ChannelCall, Nccl};
use crate::base::units::{Bytes, Rank};
use crate::model::algorithm::Algorithm;
use crate::model::catalog::nccl::{PeerChannels, TuningModel};
use crate::model::operation::{Division, Op};
use crate::model::scenario::{CpuKind, NodeSpec};
use crate::sim::library::{PartialSchedule, Shortcut, sample};
use crate::sim::schedule::{
    Blocks, End, LastCopies, Launch, NetRoute, Protocol, Round, Rounds, Stage, Stream, Task,
    Transfer, Via,
};

/// NCCL 2.27.7, include/device.h, NCCL_MAX_DEV_WORK_P2P_PER_BATCH.
const BATCH: usize = 8;
/// Chunks in the buffer that the peers of a batch share on the network.
/// NCCL 2.27.7, transport/net.cc, NCCL_SHARED_STEPS.
const SHARED_CHUNKS: usize = 16;

/// How many channels send/receive has, in all and for each peer. Both are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct MessageChannels {
    pub total: usize,
    pub per_peer: usize,
    /// A peer's channels are next to each other; otherwise they are spread out.
    adjacent: bool,
    /// The ranks that are scheduled together, unless they are all those of each node.
    group: Option<usize>,
    net_chunk: Bytes,
}

impl MessageChannels {
    /// NCCL 2.27.7, graph/paths.cc, ncclTopoComputeP2pChannels and ncclTopoGetNchannels.
    pub fn new(
        node: &NodeSpec,
        tuning: &TuningModel,
        layout: &Layout,
        settings: &Settings,
        channels: usize,
    ) -> Self {
        let topology = layout.topology(0);
        let rules = &tuning.rules;
        let ranks = layout.ranks();
        let nvlinks =
            node.mesh.iter().map(|link| link.count).fold(node.link_count(), f64::min) as usize;
        let total = channels.min(settings.most_p2p_channels).max(settings.least_p2p_channels);
        let local = match layout.widest() {
            1 => total,
            _ if layout.topologies().all(|topology| topology.all_nvlink()) => {
                usize::from(*rules.channels_per_link) * nvlinks.max(1)
            }
            _ => 2,
        };
        let by_rule = || match *rules.peer_channels {
            PeerChannels::Two => 2,
            PeerChannels::ByScale => {
                // A GPU wired straight to its CPU gets a channel for each NIC that it takes to fill that link.
                let has_no_switch =
                    node.sockets.iter().flatten().all(|branch| branch.children().is_empty());
                let own_link = node
                    .platform
                    .c2c_rate
                    .as_ref()
                    .map(|rate| **rate)
                    .or(has_no_switch.then_some(node.pcie.gbs()));
                let nics_to_fill = own_link.map_or(0, |gbs| {
                    (tuning.pcie_rate(gbs) / topology.nics[0].rate).ceil() as usize
                });
                nics_to_fill.min(topology.local_nic_count(0)).max(if ranks > 2 * total {
                    1
                } else {
                    2
                })
            }
            PeerChannels::ByRate(each_gbs) => {
                let nics = (0..topology.local_nic_turns(0))
                    .map(|turn| topology.nics[topology.local_nic(0, turn)].rate);
                let wanted = ((nics.sum::<f64>() / each_gbs).ceil() as usize)
                    .clamp(topology.local_nic_turns(0), 1 << 10)
                    .next_power_of_two();
                wanted.min(1 << (total.next_power_of_two() / ranks.div_ceil(BATCH)).max(1).ilog2())
            }
        };
        let remote = if layout.nodes() == 1 {
            total
        } else {
            settings.channels_per_net_peer.unwrap_or_else(by_rule)
        };
        // NCCL 2.28.9, init.cc, ncclP2pSchedule.
        let divides_all =
            |group: &usize| layout.topologies().all(|own| own.gpus.len().is_multiple_of(*group));
        let most = usize::from(*rules.send_group);
        let group = (1..=most).rev().filter(|group| most.is_multiple_of(*group)).find(divides_all);
        // NCCL 2.29.2, init.cc, computeBuffSizes.
        let is_blackwell =
            tuning.generation_of(&node.gpu.family).is_ok_and(|own| *own.capability >= 100);
        let factor = if is_blackwell && node.cpu_kind() == CpuKind::Arm {
            *rules.grace_chunk_factor
        } else {
            1
        };
        Self {
            group: group.filter(|&group| layout.nodes() > 1 && Some(group) != layout.width),
            net_chunk: Bytes(settings.p2p_net_chunk.0 * u64::from(factor.max(1))),
            total: total.next_power_of_two(),
            per_peer: total.min(local).min(remote).next_power_of_two(),
            adjacent: *rules.adjacent_peer_channels,
        }
    }
}

/// How far a receiver is from its sender: in rows of the grid, then within the row.
type Offset = (usize, usize);

/// One part of the message to the peer at an offset.
#[derive(Clone, Copy)]
struct MessagePart {
    offset: Offset,
    part: usize,
}

/// What every channel needs to turn a share into a transfer.
struct TransferContext {
    layout: Arc<Layout>,
    /// The ranks as a row for each group or node or, if nodes differ in size, all in one.
    grid: (usize, usize),
    size: Bytes,
    /// Absent if every message is of the whole size.
    division: Option<Division>,
    channels: MessageChannels,
    chunk: Bytes,
    ll_chunk: Bytes,
    shared_queue_pairs: bool,
    pxn_level: usize,
    same_rail: bool,
    is_two_way: bool,
    representatives: Option<Representatives>,
}

/// The nodes that stand for all, and the most rounds that each channel runs.
pub struct Representatives {
    nodes: Vec<usize>,
    rounds: usize,
}

/// 0, 1, 3, 6, 10... modulo a power of two, which visits every offset below `count` once.
/// NCCL 2.27.7, init.cc, initTransportsRank.
fn offsets(count: usize) -> impl Iterator<Item = usize> + Clone {
    let span = count.next_power_of_two();
    (0..span).map(move |step| step * (step + 1) / 2 % span).filter(move |&offset| offset < count)
}

impl Nccl {
    /// The nodes that stand for all, unless they would be most of them.
    pub(super) fn representatives(&self, shortcut: Shortcut) -> Option<Representatives> {
        let all = self.layout.nodes();
        let width = self.layout.width?;
        let representatives = match shortcut {
            Shortcut::Symmetry { .. } if self.message_channels.group.is_some() => return None,
            Shortcut::Symmetry { nodes, .. } => {
                Representatives { nodes: (0..nodes).collect(), rounds: usize::MAX }
            }
            Shortcut::Sample { rounds, ranks } => Representatives {
                nodes: sample::nodes(&self.conditions, width, ranks / width)?,
                rounds,
            },
        };
        (2 * representatives.nodes.len() <= all).then_some(representatives)
    }

    pub(super) fn messages(
        &self,
        size: Bytes,
        representatives: Option<Representatives>,
    ) -> PartialSchedule {
        let layout = &self.layout;
        let settings = &self.settings;
        let usual_chunk = match layout.nodes() {
            1 if layout.topology(0).all_nvlink() => Bytes::kib(512),
            1 => Bytes::kib(128),
            _ => self.message_channels.net_chunk,
        };
        let group = self.message_channels.group.filter(|_| representatives.is_none());
        let row = group.or(layout.width).unwrap_or(layout.ranks());
        let context = Arc::new(TransferContext {
            layout: layout.clone(),
            grid: (layout.ranks() / row, row),
            size,
            division: self.op.is_divided().then(|| self.division.clone()),
            channels: self.message_channels,
            chunk: usual_chunk.min(settings.step(Protocol::Simple)),
            ll_chunk: settings.step(Protocol::LL),
            shared_queue_pairs: settings.shared_queue_pairs,
            pxn_level: if settings.pxn { settings.p2p_pxn_level } else { 0 },
            is_two_way: !matches!(self.op, Op::Gather | Op::Scatter),
            same_rail: settings.cross_nic == CrossNic::Never,
            representatives,
        });
        let stream = |(channel, batches): (usize, Vec<Vec<MessagePart>>)| {
            let all = AllToAll { context: context.clone(), channel, batches };
            let rounds: Arc<dyn Rounds> = if self.op.is_exchange() {
                Arc::new(all)
            } else {
                Arc::new(Sparse::of(&all, self.op))
            };
            Stream::of(vec![Stage::Rounds(rounds)])
        };
        let mut channels = context.batches();
        let all_rounds = channels.iter().map(Vec::len).max().unwrap_or(0);
        let kept = context
            .representatives
            .as_ref()
            .map(|representatives| representatives.rounds)
            .filter(|&kept| kept < all_rounds);
        for (batches, kept) in
            channels.iter_mut().filter(|batches| !batches.is_empty()).zip(kept.into_iter().cycle())
        {
            *batches = (0..kept)
                .map(|round| batches[(2 * round + 1) * batches.len() / (2 * kept)].clone())
                .collect();
        }
        let streams = channels
            .into_iter()
            .enumerate()
            .filter(|(_, batches)| !batches.is_empty())
            .map(stream)
            .collect();
        let block = context.largest_block();
        let width = context.grid.1;
        let (protocol, _) = context.framing(block, layout.nodes() > 1);
        let mut schedule =
            self.schedule(Algorithm::SendReceive, protocol, streams, LastCopies::default());
        if let (Launch::Kernel { enqueued, .. }, Some(kept)) = (&mut schedule.launch, kept) {
            enqueued.by_each_rank *= kept as f64 / all_rounds as f64;
        }
        PartialSchedule {
            ranks: context.representatives.as_ref().map(|representatives| {
                representatives
                    .nodes
                    .iter()
                    .flat_map(|node| node * width..(node + 1) * width)
                    .collect()
            }),
            rounds: kept.map(|kept| [kept, all_rounds]),
            schedule,
            omitted_hops: Vec::new(),
        }
    }
}

impl TransferContext {
    fn block(&self, from: usize, to: usize) -> Bytes {
        self.division
            .as_ref()
            .map_or(self.size, |division| division.block(self.size, self.layout.ranks(), from, to))
    }

    fn largest_block(&self) -> Bytes {
        let ranks = self.layout.ranks();
        let senders = if let Some(Division::Matrix(_)) = self.division { ranks } else { 1 };
        (0..senders)
            .flat_map(|from| (0..ranks).map(move |to| self.block(from, to)))
            .max()
            .unwrap_or_default()
    }

    /// A message's protocol and chunk.
    /// NCCL 2.27.7, enqueue.cc, addP2pToPlan.
    fn framing(&self, block: Bytes, on_network: bool) -> (Protocol, Bytes) {
        match on_network {
            false if block.0 <= self.channels.per_peer as u64 * Bytes::kib(16).0 => {
                (Protocol::LL, self.ll_chunk)
            }
            true if block < self.chunk => (Protocol::Simple, Bytes(self.chunk.0 / 4)),
            true if block.0 < 8 * self.chunk.0 => (Protocol::Simple, Bytes(self.chunk.0 / 2)),
            _ => (Protocol::Simple, self.chunk),
        }
    }

    /// How many channels one message is cut over.
    /// NCCL 2.27.7, enqueue.cc, addP2pToPlan.
    fn parts(&self, block: Bytes) -> usize {
        let MessageChannels { total, per_peer, .. } = self.channels;
        let chunk = self.chunk.0;
        let (smallest, largest) =
            if self.layout.nodes() > 1 { (chunk / 2, chunk) } else { (chunk / 8, chunk * 32) };
        let fair = (total / self.layout.ranks().next_power_of_two()).clamp(1, per_peer);
        let mut parts = fair.min(block.0.div_ceil(smallest) as usize);
        while block.0 > largest * parts as u64 && 2 * parts <= per_peer {
            parts *= 2;
        }
        parts
    }

    /// For each channel, its batches in the order in which it runs them.
    /// NCCL 2.27.7, include/channel.h, ncclP2pChannelBaseForRound; include/device.h, ncclP2pChannelForPart.
    fn batches(&self) -> Vec<Vec<Vec<MessagePart>>> {
        let (rows, width) = self.grid;
        let total = self.channels.total;
        let is_lone = self.layout.nodes() == 1;
        let parts = self.parts(self.largest_block());
        let mut channels: Vec<Vec<Vec<MessagePart>>> = vec![Vec::new(); total];
        let mut last_group = vec![usize::MAX; total];
        for (row_turn, row_offset) in offsets(rows).enumerate() {
            for (turn, offset) in offsets(width).enumerate() {
                // On one node each offset starts at a channel of its own; on several, each batch does.
                let base =
                    if is_lone { turn } else { row_turn * width.div_ceil(BATCH) + turn / BATCH };
                let group = if is_lone { 0 } else { base };
                for part in 0..parts {
                    let channel = if self.channels.adjacent {
                        mirrored(base, total) + part
                    } else {
                        base + mirrored(part, total)
                    } % total;
                    let share = MessagePart { offset: (row_offset, offset), part };
                    match channels[channel].last_mut() {
                        Some(batch) if batch.len() < BATCH && last_group[channel] == group => {
                            batch.push(share)
                        }
                        _ => channels[channel].push(vec![share]),
                    }
                    last_group[channel] = group;
                }
            }
        }
        channels
    }

    fn ahead(&self, rank: usize, (down, along): Offset) -> usize {
        let (rows, width) = self.grid;
        (rank / width + down) % rows * width + (rank % width + along) % width
    }

    fn behind(&self, rank: usize, (down, along): Offset) -> usize {
        self.ahead(rank, (self.grid.0 - down, self.grid.1 - along))
    }

    /// Where a message starts and ends, as GPUs of NCCL's nodes and as the schedule's ranks.
    fn ends(&self, sender: usize, offset: Offset) -> ([NodeGpu; 2], [End; 2], Blocks) {
        let layout = &self.layout;
        let width = self.grid.1;
        let Some(Representatives { nodes, .. }) = &self.representatives else {
            let node_gpus = [sender, self.ahead(sender, offset)].map(|rank| layout.node_gpu(rank));
            return (node_gpus, node_gpus.map(|node_gpu| layout.rank(node_gpu)), Blocks::Message);
        };
        let ranks = [
            sender,
            (sender / width + offset.0) % nodes.len() * width + (sender % width + offset.1) % width,
        ];
        let node_gpus = ranks.map(|rank| (nodes[rank / width], rank % width));
        let receiver = Rank::new(self.ahead(layout.index(node_gpus[0]), offset));
        (node_gpus, ranks.map(|rank| End::Gpu(Rank::new(rank))), Blocks::Redirected { receiver })
    }

    /// A sender's whole message, and this share of it, unless that is empty.
    fn bytes(&self, sender: usize, share: MessagePart) -> Option<(Bytes, Bytes)> {
        let block = self.block(sender, self.ahead(sender, share.offset));
        let parts = self.parts(block);
        (share.part < parts).then(|| (block, block.share(share.part as u64, parts as u64)))
    }

    fn transfer(
        &self,
        sender: usize,
        share: MessagePart,
        channel: usize,
        peers: usize,
    ) -> Option<Transfer> {
        let (block, bytes) = self.bytes(sender, share)?;
        let layout = &self.layout;
        let ([from, to], ends, blocks) = self.ends(sender, share.offset);
        let is_local =
            if self.representatives.is_some() { share.offset.0 == 0 } else { from.0 == to.0 };
        let via = if is_local {
            layout.topology(from.0).inside(from.1, to.1, channel)
        } else {
            self.across(from, to, channel)
        };
        let on_network = matches!(via, Via::Net(_));
        let (protocol, chunk) = self.framing(block, on_network);
        let call = ChannelCall { channel, protocol, bytes };
        let like = call.transfer(
            bytes,
            bytes.0.div_ceil(chunk.0) as u32,
            blocks,
            Task::Message {
                peers: peers as u8,
                parts: self.parts(block) as u8,
                is_two_way: self.is_two_way,
            },
        );
        let window = if on_network { STEPS.min((SHARED_CHUNKS / peers) as u16) } else { STEPS };
        Some(call.routed(Transfer { window, ..like }, ends[0], ends[1], via))
    }

    /// The receiver always uses its own NIC. The sender, if it can, uses that of the GPU on its own
    /// host that has the receiver's number, which is on the same rail.
    /// NCCL 2.27.7, graph/search.cc, ncclTopoGetNetDev.
    fn across(&self, (node, from): NodeGpu, to: NodeGpu, channel: usize) -> Via {
        let near = self.layout.topology(node);
        let far = self.layout.topology(to.0);
        let same_rail = near
            .same_gpu_as(from, far.gpus[to.1].id)
            .map(|same_gpu_as| near.local_nic(same_gpu_as, channel));
        let (out, relay) = match same_rail.map(|nic| (self.pxn_level, nic, &near.nics[nic])) {
            Some((2, nic, rail))
                if rail.owner.is_some_and(|owner| near.peer(from, owner).kind <= PathKind::Nvl) =>
            {
                (nic, rail.owner.filter(|&owner| owner != from))
            }
            Some((1, nic, rail)) if rail.best[from].kind <= PathKind::Pxn => {
                (nic, rail.best[from].relay)
            }
            Some((_, nic, _)) if self.same_rail => (nic, None),
            _ => (near.local_nic(from, channel), None),
        };
        let route = near.route(from, out, relay, far.receiving(to.1, far.local_nic(to.1, channel)));
        Via::Net(NetRoute { shared: self.shared_queue_pairs, ..route })
    }
}

/// One channel on which every rank sends to, and receives from, the peer at each offset.
struct AllToAll {
    context: Arc<TransferContext>,
    channel: usize,
    batches: Vec<Vec<MessagePart>>,
}

impl Rounds for AllToAll {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let context = &self.context;
        let rank = rank.index();
        let before = sends.len();
        let is_even = context.division.as_ref().is_none_or(Division::is_even);
        self.batches.iter().zip(0..).skip(first as usize).find_map(|(batch, number)| {
            sends.extend(
                batch
                    .iter()
                    .filter_map(|&share| context.transfer(rank, share, self.channel, batch.len())),
            );
            let arrives = |&&share: &&MessagePart| {
                is_even || context.bytes(context.behind(rank, share.offset), share).is_some()
            };
            let receives = batch.iter().filter(arrives).count() as u32;
            (receives > 0 || sends.len() > before).then_some(Round { number, receives })
        })
    }
}

/// One channel of an operation with one message a rank: sends and a count of receives, by rank and round.
struct Sparse(BTreeMap<(Rank, u32), (Vec<Transfer>, u32)>);

impl Sparse {
    fn of(all: &AllToAll, op: Op) -> Self {
        let context = &all.context;
        let ranks = all.context.layout.ranks();
        let senders = |offset: Offset| -> Vec<usize> {
            match op {
                Op::Scatter => vec![0],
                Op::Gather => vec![context.behind(0, offset)],
                _ if offset.0 > 1 || offset.1 > 1 => Vec::new(),
                _ => (0..ranks)
                    .filter(|&rank| context.ahead(rank, offset) == (rank + 1) % ranks)
                    .collect(),
            }
        };
        let mut rounds = BTreeMap::<(Rank, u32), (Vec<Transfer>, u32)>::new();
        for (batch, round) in all.batches.iter().zip(0..) {
            let peers = if op == Op::Scatter { batch.len() } else { 1 };
            for (share, sender) in batch.iter().flat_map(|&share| {
                senders(share.offset).into_iter().map(move |sender| (share, sender))
            }) {
                let send = context
                    .transfer(sender, share, all.channel, peers)
                    .expect("the messages are all as large");
                let End::Gpu(receiver) = send.to else { unreachable!("messages go to ranks") };
                rounds.entry((Rank::new(sender), round)).or_default().0.push(send);
                rounds.entry((receiver, round)).or_default().1 += 1;
            }
        }
        Self(rounds)
    }
}

impl Rounds for Sparse {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let (&(_, number), (own, receives)) =
            self.0.range((rank, first)..=(rank, u32::MAX)).next()?;
        sends.extend(own);
        Some(Round { number, receives: *receives })
    }
}
