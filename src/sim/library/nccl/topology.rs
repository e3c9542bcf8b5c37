//! One of NCCL's nodes as it sees it: how each GPU of the job reaches the others and the NICs.
//! Such a node is a host, or all the hosts that share NVLink. GPUs are numbered here by their place
//! among those that take part.

use petgraph::graph::EdgeIndex;

use super::adapters;
use super::settings::Settings;
use crate::base::error::Result;
use crate::base::units::{GpuId, NicId};
use crate::model::catalog::nccl::TuningModel;
use crate::model::cluster::{Distance, Host, Links, Medium, reverse};
use crate::model::scenario::CpuKind;
use crate::sim::library::Note;
use crate::sim::schedule::{NetRoute, NicUse, Via};

/// NCCL's kinds of path, best first.
/// NCCL 2.27.7, graph/topo.h, PATH_LOC to PATH_DIS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathKind {
    Loc,
    Nvl,
    Nvb,
    Pix,
    Pxb,
    P2c,
    Pxn,
    Phb,
    Sys,
    /// The NIC is on another host.
    None,
}

impl PathKind {
    pub const NAMES: [(&'static str, Self); 10] = [
        ("LOC", Self::Loc),
        ("NVL", Self::Nvl),
        ("NVB", Self::Nvb),
        ("C2C", Self::Nvb),
        ("PIX", Self::Pix),
        ("PXB", Self::Pxb),
        ("P2C", Self::P2c),
        ("PXN", Self::Pxn),
        ("PHB", Self::Phb),
        ("SYS", Self::Sys),
    ];

    fn of(distance: Distance) -> Self {
        match distance {
            Distance::SameSwitch => Self::Pix,
            Distance::SeveralSwitches => Self::Pxb,
            Distance::OverC2c => Self::P2c,
            Distance::ThroughCpu => Self::Phb,
            Distance::AcrossSockets => Self::Sys,
        }
    }

    /// Whether a GPU this far from a NIC counts as its own.
    pub fn is_near(self) -> bool {
        self <= Self::P2c
    }
}

/// A path from a GPU to another GPU or to a NIC.
#[derive(Clone, Debug)]
pub struct DevicePath {
    pub kind: PathKind,
    pub links: Links,
    /// What NCCL expects of it, in GB/s.
    pub rate: f64,
    pub gdr: bool,
    pub relay: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeenGpu {
    /// Its host's place among those of this node.
    pub host: usize,
    pub id: GpuId,
}

/// A NIC that NCCL may use.
#[derive(Clone, Debug)]
pub struct UsableNic {
    pub id: NicId,
    pub beside: SeenGpu,
    /// In GB/s.
    pub rate: f64,
    /// By GPU: without PXN, which is how data is always received.
    pub direct: Vec<DevicePath>,
    /// By GPU: the best path to send by.
    pub best: Vec<DevicePath>,
    /// The GPU that relays for the others.
    pub owner: Option<usize>,
    /// NCCL joins the ports of one card into one device, as AWS's plugin does a GPU's NICs. Those
    /// beside one GPU are taken to be so, unless `node.tree` lists them as devices of their own.
    pub is_fused: bool,
}

/// What is the same for all the nodes of a job.
#[derive(Clone, Copy)]
pub struct JobFacts<'a> {
    pub nodes: usize,
    pub settings: &'a Settings,
    pub tuning: &'a TuningModel,
    /// See [`adapters::health`].
    pub health: &'a [f64],
}

#[derive(Clone, Debug)]
pub struct NodeTopology {
    /// In the whole job.
    pub nodes: usize,
    pub gpus: Vec<SeenGpu>,
    /// The GPUs in the order of the PCIe tree.
    pub tree_order: Vec<usize>,
    /// Whether NVLinks join GPUs directly, and not through a switch.
    pub is_mesh: bool,
    /// In the order of the PCIe tree.
    pub nics: Vec<UsableNic>,
    /// What NCCL expects of each link, host after host, in GB/s.
    pub link_rates: Vec<f64>,
    /// What a GPU's traffic through the CPU is charged on each link, over its size.
    pub root_charges: Vec<f64>,
    /// By host.
    first_links: Vec<usize>,
    /// By sender and receiver.
    peers: Vec<Vec<(DevicePath, Option<Via>)>>,
    /// By GPU: its local NICs, and how many of them it takes turns on.
    local_nics: Vec<(Vec<usize>, usize)>,
    gdr_reads: bool,
    sockets: bool,
    queue_pairs: u8,
    split: bool,
}

impl NodeTopology {
    pub fn new(
        hosts: &[&Host],
        gpus: Vec<SeenGpu>,
        job: JobFacts,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let JobFacts { settings, tuning, .. } = job;
        let mut tree_order: Vec<usize> = (0..gpus.len()).collect();
        tree_order
            .sort_by_key(|&gpu| (gpus[gpu].host, hosts[gpus[gpu].host].seen.gpu(gpus[gpu].id)));
        let mut topology = Self {
            nodes: job.nodes,
            gpus,
            tree_order,
            is_mesh: false,
            nics: Vec::new(),
            link_rates: Vec::new(),
            root_charges: Vec::new(),
            first_links: Vec::new(),
            peers: Vec::new(),
            local_nics: Vec::new(),
            gdr_reads: true,
            sockets: settings.sockets,
            queue_pairs: settings.queue_pairs,
            split: settings.split_over_queue_pairs,
        };
        hosts.iter().try_for_each(|host| topology.add_links(host, tuning))?;
        let node = &hosts[0].node;
        let count = topology.gpus.len();
        let usual_p2p = if node.cpu_kind() == CpuKind::Amd && count <= 2 {
            PathKind::Sys
        } else {
            PathKind::Pxb
        };
        let level = settings.p2p_level.unwrap_or(usual_p2p);
        let row = |&from: &SeenGpu| {
            topology
                .gpus
                .iter()
                .map(|&to| topology.peer_reach(hosts, from, to, level, settings))
                .collect()
        };
        topology.peers = topology.gpus.iter().map(row).collect();
        topology.is_mesh = !node.mesh.is_empty()
            && topology.peers.iter().flatten().any(|(reach, _)| reach.kind == PathKind::Nvl);
        let is_old = tuning.generation_of(&node.gpu.family)?.is_before_ampere();
        topology.gdr_reads = settings.gdr_read.unwrap_or(!is_old || topology.all_nvlink());
        if job.nodes > 1 || topology.peers.iter().flatten().any(|(_, via)| via.is_none()) {
            for (place, host) in hosts.iter().enumerate() {
                for (id, rate) in adapters::working(&host.rails, job.health, settings, notes)? {
                    let beside = SeenGpu { host: place, id: host.rails.nics[id.index()].near_gpu };
                    let nic = topology.nic((id, rate), beside, host, settings);
                    topology.nics.push(nic);
                }
            }
            topology.local_nics = (0..count).map(|gpu| topology.find_local_nics(gpu)).collect();
        }
        Ok(topology)
    }

    /// The node as NCCL's search finds it, with the NICs of each card as one; unless none are fused.
    pub fn with_cards_fused(&self) -> Option<Self> {
        let mut cards: Vec<UsableNic> = Vec::new();
        for nic in &self.nics {
            let is_same =
                |card: &&mut UsableNic| card.is_fused && nic.is_fused && card.beside == nic.beside;
            match cards.iter_mut().find(is_same) {
                Some(card) => card.rate += nic.rate,
                None => cards.push(nic.clone()),
            }
        }
        if cards.len() == self.nics.len() {
            return None;
        }
        for card in &mut cards {
            for path in card.direct.iter_mut().chain(&mut card.best).filter(|path| path.rate > 0.0)
            {
                path.rate = self.reach(path.kind, path.links.clone(), card.rate).rate;
            }
            // The NICs of a card may have had several owners.
            let beside = self.gpus.iter().position(|&gpu| gpu == card.beside);
            card.owner = card.owner.map(|owner| beside.unwrap_or(owner));
        }
        let mut fused = Self { nics: cards, ..self.clone() };
        fused.local_nics = (0..self.gpus.len()).map(|gpu| fused.find_local_nics(gpu)).collect();
        Some(fused)
    }

    fn add_links(&mut self, host: &Host, tuning: &TuningModel) -> Result<()> {
        let generation = tuning.generation_of(&host.node.gpu.family)?;
        let cpu = &host.node.cpu;
        self.first_links.push(self.link_rates.len());
        for link in host.seen.graph.edge_weights() {
            self.link_rates.push(match link.medium {
                Medium::NvLink => link.rate.gbs() * *generation.nvlink_share,
                Medium::Pcie => tuning.pcie_rate(link.rate.gbs()),
                Medium::C2c | Medium::OnChip => link.rate.gbs(),
                Medium::BetweenSockets => *tuning.cpu[cpu].socket_rate,
            });
            let is_charged = link.medium == Medium::Pcie && cpu.starts_with("intel");
            self.root_charges.push(if is_charged { *tuning.intel_root_charge } else { 1.0 });
        }
        Ok(())
    }

    /// A host's links, by their numbers among those of all the hosts.
    fn on_host(&self, host: usize, links: impl IntoIterator<Item = EdgeIndex>) -> Links {
        links
            .into_iter()
            .map(|link| EdgeIndex::new(self.first_links[host] + link.index()))
            .collect()
    }

    fn reach(&self, kind: PathKind, links: Links, most: f64) -> DevicePath {
        let rate = links.iter().map(|link| self.link_rates[link.index()]).fold(most, f64::min);
        DevicePath { kind, links, rate, gdr: false, relay: None }
    }

    /// The path to a peer, and its transport: none if only the network is left.
    /// NCCL 2.27.7, graph/paths.cc, ncclTopoCheckP2p.
    fn peer_reach(
        &self,
        hosts: &[&Host],
        from: SeenGpu,
        to: SeenGpu,
        level: PathKind,
        settings: &Settings,
    ) -> (DevicePath, Option<Via>) {
        let node = &hosts[from.host].seen;
        let reach = |kind: PathKind, links: Links| {
            self.reach(kind, self.on_host(from.host, links), f64::INFINITY)
        };
        if from == to {
            return (reach(PathKind::Loc, Links::new()), Some(Via::OwnMemory));
        } else if from.host != to.host {
            let [up, down] = [from, to]
                .map(|gpu| self.on_host(gpu.host, hosts[gpu.host].seen.switch_link(gpu.id))[0]);
            return (
                self.reach(PathKind::Nvl, Links::from_slice(&[up, reverse(down)]), f64::INFINITY),
                Some(Via::NvLink),
            );
        } else if let Some(links) =
            node.nvlink_path(from.id, to.id).filter(|_| level >= PathKind::Nvl)
        {
            return (reach(PathKind::Nvl, links), Some(Via::NvLink));
        }
        let bridged = |relay: &SeenGpu| {
            let links = node
                .nvlink_path(from.id, relay.id)?
                .into_iter()
                .chain(node.nvlink_path(relay.id, to.id)?);
            Some((reach(PathKind::Nvb, links.collect()), Some(Via::Through(relay.id))))
        };
        let relays =
            self.gpus.iter().filter(|relay| level >= PathKind::Nvb && relay.host == from.host);
        if let Some(best) = relays.filter_map(bridged).max_by(|a, b| a.0.rate.total_cmp(&b.0.rate))
        {
            return best;
        }
        let links = node.host_path(node.gpu(from.id), node.gpu(to.id));
        let kind = PathKind::of(node.distance(&links));
        if kind <= level && hosts[from.host].node.gpu.has_peer_access() {
            return (reach(kind, links), Some(Via::Pcie));
        }
        let staged =
            reach(kind.max(PathKind::Phb), node.staged_path(node.gpu(from.id), node.gpu(to.id)));
        (staged, settings.host_memory.then_some(Via::HostMemory))
    }

    /// NCCL 2.27.7, graph/paths.cc, ncclTopoComputePaths and ncclTopoCheckGdr.
    fn nic(
        &self,
        (id, rate): (NicId, f64),
        beside: SeenGpu,
        host: &Host,
        settings: &Settings,
    ) -> UsableNic {
        let node = &host.seen;
        let direct_from = |gpu: &SeenGpu| {
            if gpu.host != beside.host {
                return self.reach(PathKind::None, Links::new(), 0.0);
            }
            let links = node.host_path(node.gpu(gpu.id), node.nic(id));
            let has_own_nic = || node.nics().any(|nic| node.share_a_switch(gpu.id, nic));
            let kind = match PathKind::of(node.distance(&links)) {
                PathKind::P2c if node.share_a_switch(gpu.id, id) => PathKind::Pix,
                PathKind::P2c if !settings.gdr_over_c2c => PathKind::Phb,
                PathKind::P2c if settings.switch_makes_nic_private && has_own_nic() => {
                    PathKind::Phb
                }
                kind => kind,
            };
            let close_enough = kind <= settings.gdr_level
                || (kind == PathKind::P2c && settings.gdr_level > PathKind::Loc);
            match host.gdr && !settings.sockets && close_enough {
                true => DevicePath {
                    gdr: true,
                    ..self.reach(kind, self.on_host(gpu.host, links), rate)
                },
                false => self.reach(
                    kind.max(PathKind::Phb),
                    self.on_host(gpu.host, node.staged_path(node.gpu(gpu.id), node.nic(id))),
                    rate,
                ),
            }
        };
        let direct: Vec<DevicePath> = self.gpus.iter().map(direct_from).collect();
        let owned = |gpu: usize| self.nics.iter().filter(|nic| nic.owner == Some(gpu)).count();
        let near = (0..self.gpus.len()).filter(|&gpu| direct[gpu].kind.is_near());
        let owner =
            near.min_by_key(|&gpu| (direct[gpu].kind, owned(gpu), self.gpus[gpu] != beside));
        let relays = |&owner: &usize| {
            settings.pxn && (direct[owner].kind < PathKind::P2c || settings.pxn_over_c2c)
        };
        let best_from = |gpu: usize| match owner.filter(relays) {
            Some(owner)
                if self.peer(gpu, owner).kind == PathKind::Nvl
                    && (PathKind::Pxn..PathKind::None).contains(&direct[gpu].kind) =>
            {
                let links = self
                    .peer(gpu, owner)
                    .links
                    .iter()
                    .chain(&direct[owner].links)
                    .copied()
                    .collect();
                DevicePath {
                    gdr: true,
                    relay: Some(owner),
                    ..self.reach(PathKind::Pxn, links, rate)
                }
            }
            _ => direct[gpu].clone(),
        };
        let name = host.rails.name(id);
        UsableNic {
            is_fused: !host.rails.uses_verbs() || !host.node.lists_nic(name),
            id,
            beside,
            rate,
            best: (0..self.gpus.len()).map(best_from).collect(),
            direct,
            owner,
        }
    }

    fn find_local_nics(&self, gpu: usize) -> (Vec<usize>, usize) {
        let local = best_of(self.nics.iter().map(|nic| &nic.best[gpu]));
        let sharers = best_of(self.nics[local[0]].direct.iter()).len();
        let turns = local.len().div_ceil(sharers);
        (local, turns)
    }

    /// The NIC that a GPU takes for a channel. A GPU with none of its own finds every NIC equally
    /// local through PXN, and this rule can then load them unevenly.
    /// NCCL 2.27.7, graph/topo.cc, ncclTopoGetLocalNet.
    pub fn local_nic(&self, gpu: usize, channel: usize) -> usize {
        let (local, turns) = &self.local_nics[gpu];
        let device = self.gpus[gpu].id.index();
        let first =
            if local.len().is_power_of_two() { mirrored(device, local.len()) } else { device };
        local[(first + channel % turns) % local.len()]
    }

    pub fn local_nic_count(&self, gpu: usize) -> usize {
        self.local_nics[gpu].0.len()
    }

    pub fn local_nic_turns(&self, gpu: usize) -> usize {
        self.local_nics[gpu].1
    }

    pub fn peer(&self, from: usize, to: usize) -> &DevicePath {
        &self.peers[from][to].0
    }

    pub fn all_nvlink(&self) -> bool {
        self.peers.iter().flatten().all(|(reach, _)| reach.kind <= PathKind::Nvb)
    }

    /// The GPU on the same host as one, that has this number there.
    pub fn same_gpu_as(&self, gpu: usize, id: GpuId) -> Option<usize> {
        self.gpus.iter().position(|other| *other == SeenGpu { id, ..self.gpus[gpu] })
    }

    /// The transport between two GPUs of one node.
    pub fn inside(&self, from: usize, to: usize, channel: usize) -> Via {
        let through_nics = || {
            Via::Net(self.route(
                from,
                self.local_nic(from, channel),
                None,
                self.receiving(to, self.local_nic(to, channel)),
            ))
        };
        self.peers[from][to].1.unwrap_or_else(through_nics)
    }

    pub fn sending(&self, gpu: usize, nic: usize) -> NicUse {
        NicUse { nic: self.nics[nic].id, gdr: self.gdr_reads && self.nics[nic].direct[gpu].gdr }
    }

    pub fn receiving(&self, gpu: usize, nic: usize) -> NicUse {
        NicUse { nic: self.nics[nic].id, gdr: self.nics[nic].direct[gpu].gdr }
    }

    /// The path from a GPU, by a NIC and perhaps a relay, to a GPU behind another NIC.
    pub fn route(&self, from: usize, out: usize, relay: Option<usize>, into: NicUse) -> NetRoute {
        let Self { sockets, queue_pairs, split, .. } = *self;
        let out = self.sending(relay.unwrap_or(from), out);
        let relay = relay.map(|gpu| self.gpus[gpu].id);
        NetRoute { relay, out, into, sockets, queue_pairs, split, shared: false }
    }

    pub fn links_from_nic(&self, nic: usize, gpu: usize) -> impl Iterator<Item = EdgeIndex> {
        self.nics[nic].direct[gpu].links.iter().map(|&link| reverse(link))
    }
}

/// The low bits of `value`, as many as count to `span`, in reverse order.
/// NCCL 2.27.7, graph/topo.h, mirrorBits.
pub fn mirrored(value: usize, span: usize) -> usize {
    value.reverse_bits().checked_shr(usize::BITS - span.ilog2()).unwrap_or(0)
}

/// The positions of the paths with the best rate and, among those, the best kind.
fn best_of<'a>(reaches: impl Iterator<Item = &'a DevicePath> + Clone) -> Vec<usize> {
    let merit = |reach: &DevicePath| (reach.rate.to_bits(), std::cmp::Reverse(reach.kind));
    let best = reaches.clone().map(merit).max();
    reaches
        .enumerate()
        .filter(|(_, reach)| Some(merit(reach)) == best)
        .map(|(position, _)| position)
        .collect()
}
