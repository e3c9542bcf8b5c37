//! A model of NCCL 2.27: which NICs, channels, algorithm, protocol and chunks it takes.

mod messages;
mod nvls;
mod ring;
mod search;
mod settings;
#[cfg(test)]
mod tests;
mod topology;
mod tree;
mod tuner;

use std::sync::Arc;

use super::{Note, Plan, Planner};
use crate::catalog::nccl::Generation;
use crate::catalog::{Catalog, Interconnect};
use crate::cluster::Cluster;
use crate::error::{Error, Result, excerpt, name_of};
use crate::operation::Op;
use crate::scenario::Case;
use crate::schedule::{Blocks, Copying, End, Lane, Protocol, Schedule, Task, Transfer, Via};
use crate::units::{Bytes, NodeId, Rank};
use messages::MessageChannels;
use search::Graphs;
use settings::{MAX_CHANNELS, STEPS, Settings};
use topology::{PathKind, Topology};
use tuner::{Algorithm, Candidate, Graph, System};

/// alltoall has a transfer for every pair of ranks, and each is simulated.
const MOST_ALLTOALL_RANKS: usize = 8192;

pub struct Nccl {
    op: Op,
    settings: Settings,
    topology: Arc<Topology>,
    graphs: Graphs,
    channels: Vec<Channel>,
    nvls_channels: usize,
    message_channels: MessageChannels,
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
    pub fn new(case: &Case, cluster: &Cluster, catalog: &Catalog) -> Result<Self> {
        if case.op == Op::AllToAll && case.ranks() > MOST_ALLTOALL_RANKS {
            return Err(Error::unsupported(format!(
                "alltoall past the limit of {MOST_ALLTOALL_RANKS} GPUs"
            )));
        }
        let node = &case.setup.node;
        let generation = catalog.nccl.generation_of(&node.gpu.family)?;
        let mut notes = general_notes(case, catalog);
        let settings = Settings::read(case, &mut notes)?;
        let topology =
            Topology::new(case, &cluster.node, &settings, &catalog.nccl, generation, &mut notes)?;
        let mesh = node.interconnect == Interconnect::Mesh && topology.all_nvlink();
        let graphs = Graphs::search(&topology, mesh, settings.cross_nic, generation);
        let has_nvls =
            settings.nvls && node.switch_adds() && topology.all_nvlink() && case.gpus.len() > 2;
        let usual_nvls = usize::from(generation.nvls_channels[usize::from(case.nodes > 1)]);
        let blocks = &settings.thread_blocks;
        let nvls_channels = if has_nvls {
            settings.nvls_channels.unwrap_or(usual_nvls).clamp(*blocks.start(), *blocks.end())
        } else {
            0
        };
        let channels = run_channels(graphs.ring, case.nodes, nvls_channels, generation, &settings);

        let raised =
            channels.len() > run_channels(graphs.ring, case.nodes, 0, generation, &settings).len();
        if raised && case.setup.library.release() >= (2, 28) && !case.op.is_point_to_point() {
            notes.push(Note::departure("from 2.28 Ring and Tree no longer get as many channels as NVLS, so they may be slower"));
        }

        let nvlinks = node.gpu.links.as_ref().map_or(0, |links| usize::from(**links))
            / if mesh { node.gpus.max(2) - 1 } else { 1 };
        let own_link = node
            .platform
            .c2c_rate
            .as_ref()
            .or((*node.platform.gpus_per_switch == 0).then_some(&node.platform.pcie_rate));
        let nics_to_fill = own_link
            .map_or(0.0, |rate| (catalog.nccl.pcie_rate(**rate) / topology.nic_rate).ceil());
        let message_channels = MessageChannels::new(
            &topology,
            &settings,
            channels.len(),
            nvlinks,
            nics_to_fill as usize,
        );
        let system = System {
            beliefs: &catalog.nccl,
            generation,
            cpu: &catalog.nccl.cpu[&node.platform.cpu],
            nodes: case.nodes,
            gpus: case.gpus.len(),
            channels: channels.len(),
            nvlink: topology.all_nvlink(),
            balanced_tree: graphs.balanced,
            one_ring_order: graphs.rings.iter().all(|ring| ring.order == graphs.rings[0].order),
            ring: graphs.ring,
            tree: graphs.tree,
            nvls: has_nvls.then_some(graphs.nvls),
            collnet_direct: None,
            collnet_chain: None,
        };
        let topology = Arc::new(topology);
        let mut nccl = Self {
            op: case.op,
            settings,
            topology,
            graphs,
            channels,
            nvls_channels,
            message_channels,
            candidates: Vec::new(),
            notes,
        };
        if !case.op.is_point_to_point() {
            nccl.candidates = nccl.permitted(system.candidates(case.op), generation)?;
        } else if case.algorithm.is_some() {
            nccl.notes.push(Note::remark(format!(
                "`algorithm` has no effect on {}, which is plain sends and receives",
                case.op.name()
            )));
        }
        Ok(nccl)
    }

    /// The candidates that the hardware and the user's settings leave.
    fn permitted(
        &mut self,
        mut candidates: Vec<Candidate>,
        generation: &Generation,
    ) -> Result<Vec<Candidate>> {
        let (op, nodes) = (self.op.name(), self.topology.nodes);
        let mut wants_collnet = self.settings.collnet && nodes > 1;
        if let Some(allowed) = &self.settings.algorithms {
            let is_collnet = |a: &Algorithm| {
                matches!(a, Algorithm::CollNetChain | Algorithm::CollNetDirect)
                    || (*a == Algorithm::Nvls && nodes > 1)
            };
            if candidates.iter().any(|candidate| allowed.choices.contains(&candidate.algorithm)) {
                candidates.retain(|candidate| allowed.choices.contains(&candidate.algorithm));
            } else if allowed.choices.iter().any(is_collnet) {
                wants_collnet = true;
            } else if allowed.choices.contains(&Algorithm::Pat) {
                return Err(Error::unsupported("NCCL's PAT algorithm").at(&allowed.setting.origin));
            } else {
                let mut possible: Vec<&str> =
                    candidates.iter().map(|c| name_of(c.algorithm, &Algorithm::NAMES)).collect();
                possible.dedup();
                let (asked, gpus) = (excerpt(&allowed.setting.value), self.topology.gpus.len());
                let message = format!(
                    "NCCL cannot run {op} by `{asked}` on {nodes} x {gpus} of these GPUs; it can by {}",
                    possible.join(", ")
                );
                return Err(Error::bad_input(message).at(&allowed.setting.origin));
            }
        }
        if wants_collnet {
            self.notes.push(Note::remark("CollNet needs SHARP, which this fabric lacks, so NCCL falls back to its other algorithms"));
        }
        let Some(allowed) = &self.settings.protocols else {
            let ll128 = self.ll128_is_safe(generation);
            candidates.retain(|candidate| ll128 || candidate.protocol != Protocol::LL128);
            return Ok(candidates);
        };
        candidates.retain(|candidate| allowed.choices.contains(&candidate.protocol));
        if candidates.is_empty() {
            let message = format!(
                "NCCL_PROTO leaves no protocol by which the allowed algorithms can run {op}"
            );
            return Err(Error::bad_input(message).at(&allowed.setting.origin));
        }
        Ok(candidates)
    }

    /// LL128 relies on 128-byte writes arriving whole, which only some paths promise.
    fn ll128_is_safe(&self, generation: &Generation) -> bool {
        let worst = if generation.is_hopper_or_later() { PathKind::Pxn } else { PathKind::Pxb };
        let nics = &self.topology.nics;
        let stays_close = |ring: &search::Channel| {
            nics[ring.nics[0]].direct[ring.order[0]].kind <= worst
                && nics[ring.nics[1]].best[ring.order[ring.order.len() - 1]].kind <= worst
        };
        self.topology.all_nvlink()
            && (self.topology.nodes == 1 || self.graphs.rings.iter().all(stays_close))
    }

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
            let call =
                Call { channel, protocol, bytes: size.share(channel as u64, channels as u64) };
            Lane::from(match algorithm {
                Algorithm::Ring => self.ring(call),
                Algorithm::Tree => self.tree(call),
                Algorithm::Nvls | Algorithm::NvlsTree => self.nvls(call),
                Algorithm::CollNetChain | Algorithm::CollNetDirect | Algorithm::Pat => {
                    unreachable!("the tuner has no graph for it")
                }
            })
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
        let gpus = &self.topology.gpus;
        let ranks = (0..self.topology.nodes)
            .flat_map(|node| gpus.iter().map(move |&gpu| (NodeId::new(node), gpu)))
            .collect();
        let channels = self.channels.len().max(self.message_channels.total);
        Plan { algorithm, protocol, schedule: Schedule { ranks, channels, lanes } }
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }
}

/// The channels that run: each of the search's twice, once for each tree, then as the limits say.
fn run_channels(
    ring: Graph,
    nodes: usize,
    nvls_channels: usize,
    generation: &Generation,
    settings: &Settings,
) -> Vec<Channel> {
    let both_trees = 2 * ring.channels;
    let too_few =
        generation.is_hopper_or_later() && nodes > 1 && ring.inside > 45.0 && both_trees < 16;
    let kept = (if too_few { 2 * both_trees } else { both_trees }).min(settings.most_channels);
    let count = kept.max(settings.least_channels).max(nvls_channels).min(MAX_CHANNELS);
    let channel = |index: usize| Channel {
        way: index % ring.channels,
        second_tree: index % both_trees >= ring.channels,
    };
    (0..kept).cycle().take(count).map(channel).collect()
}

fn general_notes(case: &Case, catalog: &Catalog) -> Vec<Note> {
    let (library, node) = (&case.setup.library, &case.setup.node);
    let mut notes = Vec::new();
    if library.release() != (2, 27) {
        let (version, modelled) = (excerpt(&library.version), &catalog.library["nccl"].version);
        notes.push(Note::remark(format!("NCCL {version} is modelled as {modelled}")));
    }
    if library.release() >= (2, 29) && case.nodes > 1 && case.op.is_point_to_point() {
        notes.push(Note::departure(
            "from 2.29 NCCL gives a network peer more channels, so it may beat this prediction",
        ));
    }
    if library.release() >= (2, 23)
        && case.gpus.len() == 1
        && matches!(case.op, Op::AllGather | Op::ReduceScatter)
    {
        notes.push(Note::remark("PAT is not modelled; NCCL may choose it for small and middling sizes with one GPU a node"));
    }
    if node.gpu.library != "nccl" {
        notes.push(Note::departure(format!(
            "{} normally runs {}, not NCCL",
            node.gpu_name, node.gpu.library
        )));
    }
    let links = node.gpu.links.as_ref().map_or(0, |links| usize::from(**links));
    if node.interconnect == Interconnect::Mesh && links + 1 < node.gpus {
        notes.push(Note::remark(format!(
            "{links} links cannot join {} GPUs directly; they are shared evenly as a full mesh",
            node.gpus
        )));
    }
    notes
}
