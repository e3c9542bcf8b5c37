//! Send/receive, and the operations made of it. There is no tuner here: a message's channels follow
//! from how far apart its two ranks are, and a channel serves its peers in batches of up to eight.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::settings::{CrossNic, STEPS, Settings};
use super::topology::{PathKind, Topology, mirrored};
use super::{Call, Nccl};
use crate::catalog::Interconnect;
use crate::catalog::nccl::Beliefs;
use crate::operation::Op;
use crate::scenario::NodeSpec;
use crate::schedule::{
    Blocks, End, Lane, NetRoute, Protocol, Round, Rounds, Stage, Task, Transfer, Via,
};
use crate::units::{Bytes, JobId, Rank};

const BATCH: usize = 8;
/// Chunks in the buffer that the peers of a batch share on the network.
const SHARED_CHUNKS: usize = 16;

/// How many channels send/receive has, in all and for each peer. Both are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct MessageChannels {
    pub total: usize,
    pub per_peer: usize,
}

impl MessageChannels {
    pub fn new(
        node: &NodeSpec,
        beliefs: &Beliefs,
        topology: &Topology,
        settings: &Settings,
        channels: usize,
    ) -> Self {
        let peers = if node.interconnect == Interconnect::Mesh { node.gpus.max(2) - 1 } else { 1 };
        let nvlinks = node.gpu.links.as_ref().map_or(0, |links| usize::from(**links)) / peers;
        // A GPU wired straight to its CPU gets a channel for each NIC that it takes to fill that link.
        let platform = &node.platform;
        let own_link = platform
            .c2c_rate
            .as_ref()
            .or((*platform.gpus_per_switch == 0).then_some(&platform.pcie_rate));
        let nics_to_fill = own_link
            .zip(topology.nics.first())
            .map_or(0, |(link, nic)| (beliefs.pcie_rate(**link) / nic.rate).ceil() as usize);
        let total = channels.min(settings.most_p2p_channels).max(settings.least_p2p_channels);
        let local = match topology.gpus.len() {
            1 => total,
            _ if topology.all_nvlink() => 2 * nvlinks.max(1),
            _ => 2,
        };
        let remote = match topology.nodes {
            1 => total,
            _ => settings.channels_per_net_peer.unwrap_or_else(|| {
                let by_scale = if topology.ranks() > 2 * total { 1 } else { 2 };
                nics_to_fill.min(topology.local_nic_count(0)).max(by_scale)
            }),
        };
        Self {
            total: total.next_power_of_two(),
            per_peer: total.min(local).min(remote).next_power_of_two(),
        }
    }
}

/// How far a receiver is from its sender: in nodes, then in GPUs within the node.
type Offset = (usize, usize);

/// One share of the message to the peer at an offset.
#[derive(Clone, Copy)]
struct Share {
    offset: Offset,
    bytes: Bytes,
}

/// What every channel needs to turn a share into a transfer.
struct Context {
    job: JobId,
    shared_queue_pairs: bool,
    topology: Arc<Topology>,
    pxn_level: usize,
    same_rail: bool,
    /// By whether the message crosses the network: its protocol and its chunk.
    framing: [(Protocol, Bytes); 2],
}

/// 0, 1, 3, 6, 10... modulo a power of two, which visits every offset below `count` once.
fn offsets(count: usize) -> impl Iterator<Item = usize> + Clone {
    let span = count.next_power_of_two();
    (0..span).map(move |step| step * (step + 1) / 2 % span).filter(move |&offset| offset < count)
}

impl Nccl {
    pub(super) fn messages(&self, size: Bytes) -> (Vec<Lane>, Protocol) {
        let topology = &self.topology;
        let block =
            Bytes(size.0.div_ceil(if self.op.is_divided() { topology.ranks() as u64 } else { 1 }));
        let chunk = self.message_chunk();
        let local = match block.0 <= self.message_channels.per_peer as u64 * Bytes::kib(16).0 {
            true => (Protocol::LL, self.settings.step(Protocol::LL)),
            false => (Protocol::Simple, chunk),
        };
        let net_chunk = chunk.0
            / if block < chunk {
                4
            } else if block.0 < 8 * chunk.0 {
                2
            } else {
                1
            };
        let context = Arc::new(Context {
            job: self.job,
            shared_queue_pairs: self.settings.shared_queue_pairs,
            topology: topology.clone(),
            pxn_level: if self.settings.pxn { self.settings.p2p_pxn_level } else { 0 },
            same_rail: self.settings.cross_nic == CrossNic::Never,
            framing: [local, (Protocol::Simple, Bytes(net_chunk))],
        });
        let channels = self
            .batches(block, chunk)
            .into_iter()
            .enumerate()
            .filter(|(_, batches)| !batches.is_empty());
        let lane = |(channel, batches): (usize, Vec<Vec<Share>>)| {
            let all = AllToAll { context: context.clone(), channel, batches };
            let rounds: Arc<dyn Rounds> = if self.op == Op::AllToAll {
                Arc::new(all)
            } else {
                Arc::new(Sparse::of(&all, self.op))
            };
            Lane::of(self.job, Stage::Rounds(rounds))
        };
        (channels.map(lane).collect(), if topology.nodes == 1 { local.0 } else { Protocol::Simple })
    }

    fn message_chunk(&self) -> Bytes {
        let usual = match self.topology.nodes {
            1 if self.topology.all_nvlink() => Bytes::kib(512),
            1 => Bytes::kib(128),
            _ => self.settings.p2p_net_chunk,
        };
        usual.min(self.settings.step(Protocol::Simple))
    }

    /// How many channels one message is cut over.
    fn parts(&self, block: Bytes, chunk: Bytes) -> usize {
        let MessageChannels { total, per_peer } = self.message_channels;
        let (smallest, largest) = if self.topology.nodes > 1 {
            (chunk.0 / 2, chunk.0)
        } else {
            (chunk.0 / 8, chunk.0 * 32)
        };
        let fair = (total / self.topology.ranks().next_power_of_two()).clamp(1, per_peer);
        let mut parts = fair.min(block.0.div_ceil(smallest) as usize);
        while block.0.div_ceil(parts as u64) > largest && 2 * parts <= per_peer {
            parts *= 2;
        }
        parts
    }

    /// For each channel, its batches in the order in which it runs them.
    fn batches(&self, block: Bytes, chunk: Bytes) -> Vec<Vec<Vec<Share>>> {
        let (nodes, gpus, total) =
            (self.topology.nodes, self.topology.gpus.len(), self.message_channels.total);
        let parts = self.parts(block, chunk);
        let mut channels: Vec<Vec<Vec<Share>>> = vec![Vec::new(); total];
        let mut last_group = vec![usize::MAX; total];
        for (node_turn, node_offset) in offsets(nodes).enumerate() {
            for (gpu_turn, gpu_offset) in offsets(gpus).enumerate() {
                // On one node each offset starts at a channel of its own; on several, each batch does.
                let base = if nodes == 1 {
                    gpu_turn
                } else {
                    node_turn * gpus.div_ceil(BATCH) + gpu_turn / BATCH
                };
                let group = if nodes == 1 { 0 } else { base };
                for part in 0..parts {
                    let channel = (base + mirrored(part, total)) % total;
                    let share = Share {
                        offset: (node_offset, gpu_offset),
                        bytes: block.share(part as u64, parts as u64),
                    };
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
}

impl Context {
    fn transfer(&self, sender: usize, share: Share, channel: usize, peers: usize) -> Transfer {
        let (topology, gpus) = (&*self.topology, self.topology.gpus.len());
        let (node, from) = (sender / gpus, sender % gpus);
        let (to_node, to) =
            ((node + share.offset.0) % topology.nodes, (from + share.offset.1) % gpus);
        let via = if to_node == node {
            topology.inside(from, to, channel)
        } else {
            self.across(from, to, channel)
        };
        let on_network = matches!(via, Via::Net(_));
        let (protocol, chunk) = self.framing[usize::from(on_network)];
        let call = Call { job: self.job, channel, protocol, bytes: share.bytes };
        let like = call.transfer(
            share.bytes,
            share.bytes.0.div_ceil(chunk.0) as u32,
            Blocks::Message,
            Task::Message { peers: peers as u8 },
        );
        let window = if on_network { STEPS.min((SHARED_CHUNKS / peers) as u16) } else { STEPS };
        call.routed(
            Transfer { window, ..like },
            topology.rank(node, from),
            topology.rank(to_node, to),
            via,
        )
    }

    /// The receiver always uses its own NIC. The sender uses the same rail if it can.
    fn across(&self, from: usize, to: usize, channel: usize) -> Via {
        let topology = &*self.topology;
        let into = topology.local_nic(to, channel);
        let rail = &topology.nics[into];
        let (out, relay) = match (self.pxn_level, rail.owner) {
            (2, Some(owner)) if topology.peer(from, owner).kind <= PathKind::Nvl => {
                (into, (owner != from).then_some(owner))
            }
            (1, _) if rail.best[from].kind <= PathKind::Pxn => (into, rail.best[from].relay),
            _ if self.same_rail => (into, None),
            _ => (topology.local_nic(from, channel), None),
        };
        Via::Net(NetRoute {
            shared: self.shared_queue_pairs,
            ..topology.route(from, out, relay, to, into)
        })
    }
}

/// One channel on which every rank sends to, and receives from, the peer at each offset.
struct AllToAll {
    context: Arc<Context>,
    channel: usize,
    batches: Vec<Vec<Share>>,
}

impl Rounds for AllToAll {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let batch = self.batches.get(first as usize)?;
        sends.extend(
            batch.iter().map(|&share| {
                self.context.transfer(rank.index(), share, self.channel, batch.len())
            }),
        );
        Some(Round { number: first, receives: batch.len() as u32 })
    }
}

/// One channel of an operation with one message a rank: sends and a count of receives, by rank and round.
struct Sparse(BTreeMap<(Rank, u32), (Vec<Transfer>, u32)>);

impl Sparse {
    fn of(all: &AllToAll, op: Op) -> Self {
        let (nodes, gpus) = (all.context.topology.nodes, all.context.topology.gpus.len());
        let senders = |(node_offset, gpu_offset): Offset| -> Vec<usize> {
            let on_every_node = |gpus_sending: std::ops::Range<usize>| {
                (0..nodes)
                    .flat_map(|node| gpus_sending.clone().map(move |gpu| node * gpus + gpu))
                    .collect()
            };
            match op {
                Op::Scatter => vec![0],
                Op::Gather => {
                    vec![(nodes - node_offset) % nodes * gpus + (gpus - gpu_offset) % gpus]
                }
                _ if gpu_offset != 1 % gpus => Vec::new(),
                _ => on_every_node(
                    if node_offset == 0 { 0 } else { gpus - 1 }..if node_offset == 1 % nodes {
                        gpus
                    } else {
                        gpus - 1
                    },
                ),
            }
        };
        let mut rounds = BTreeMap::<(Rank, u32), (Vec<Transfer>, u32)>::new();
        for (batch, round) in all.batches.iter().zip(0..) {
            let peers = if op == Op::Scatter { batch.len() } else { 1 };
            for &share in batch {
                for sender in senders(share.offset) {
                    let send = all.context.transfer(sender, share, all.channel, peers);
                    let End::Gpu(receiver) = send.to else { unreachable!("messages go to ranks") };
                    rounds.entry((Rank::new(sender), round)).or_default().0.push(send);
                    rounds.entry((receiver, round)).or_default().1 += 1;
                }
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
