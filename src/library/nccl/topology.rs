//! The node as NCCL sees it: how each GPU of the job reaches the others and the NICs.
//! GPUs are numbered here by their place among those that take part.

use petgraph::graph::EdgeIndex;

use super::settings::Settings;
use crate::catalog::nccl::{Beliefs, Generation};
use crate::cluster::{Cluster, Distance, Links, Medium, NodeGraph, reverse};
use crate::error::{Error, Result, excerpt};
use crate::library::{Note, Seat};
use crate::scenario::{Case, Rails};
use crate::schedule::{End, NetRoute, NicUse, Via};
use crate::units::{GpuId, NicId, Rank};

/// NCCL's kinds of path, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathKind {
    Loc,
    Nvl,
    Pix,
    Pxb,
    P2c,
    Pxn,
    Phb,
    Sys,
}

impl PathKind {
    pub const NAMES: [(&'static str, Self); 10] = [
        ("LOC", Self::Loc),
        ("NVL", Self::Nvl),
        ("NVB", Self::Nvl),
        ("C2C", Self::Nvl),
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

/// A way from a GPU to another GPU or to a NIC.
#[derive(Clone, Debug)]
pub struct Reach {
    pub kind: PathKind,
    pub links: Links,
    /// What NCCL expects of it, in GB/s.
    pub rate: f64,
    pub gdr: bool,
    pub relay: Option<usize>,
}

/// A NIC that NCCL may use.
#[derive(Clone, Debug)]
pub struct Nic {
    pub id: NicId,
    pub beside: GpuId,
    /// In GB/s, on the node where it is slowest: nodes that differ all take the smallest plan.
    pub rate: f64,
    /// By GPU: without PXN, which is how data is always received.
    pub direct: Vec<Reach>,
    /// By GPU: the best way to send.
    pub best: Vec<Reach>,
    /// The GPU that relays for the others.
    pub owner: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Topology {
    pub nodes: usize,
    pub gpus: Vec<GpuId>,
    /// In the order of the PCIe tree.
    pub nics: Vec<Nic>,
    /// What NCCL expects of each link of the node, in GB/s.
    pub link_rates: Vec<f64>,
    /// What a GPU's traffic through the CPU is charged on each link, over its size.
    pub root_charges: Vec<f64>,
    /// By sender and receiver.
    peers: Vec<Vec<(Reach, Option<Via>)>>,
    /// By GPU: its local NICs, and how many of them it takes turns on.
    local_nics: Vec<(Vec<usize>, usize)>,
    gdr_reads: bool,
    sockets: bool,
    queue_pairs: u8,
    split: bool,
}

impl Topology {
    pub fn new(
        case: &Case,
        seat: Seat,
        cluster: &Cluster,
        settings: &Settings,
        beliefs: &Beliefs,
        generation: &Generation,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let (node, cpu) = (&cluster.node, &case.setup.node.platform.cpu);
        let planned = node.graph.edge_weights().map(|link| match link.medium {
            Medium::NvLink => link.rate.gbs() * *generation.nvlink_share,
            Medium::Pcie => beliefs.pcie_rate(link.rate.gbs()),
            Medium::C2c => link.rate.gbs(),
            Medium::BetweenSockets => *beliefs.cpu[cpu].socket_rate,
        });
        let charge = |medium: Medium| {
            if medium == Medium::Pcie && cpu.starts_with("intel") {
                *beliefs.intel_root_charge
            } else {
                1.0
            }
        };
        let mut topology = Self {
            nodes: case.nodes,
            gpus: case.gpus.clone(),
            nics: Vec::new(),
            link_rates: planned.collect(),
            root_charges: node.graph.edge_weights().map(|link| charge(link.medium)).collect(),
            peers: Vec::new(),
            local_nics: Vec::new(),
            gdr_reads: true,
            sockets: settings.sockets,
            queue_pairs: settings.queue_pairs,
            split: settings.split_over_queue_pairs,
        };
        let usual_p2p =
            if cpu == "amd" && case.gpus.len() <= 2 { PathKind::Sys } else { PathKind::Pxb };
        let p2p_level = settings.p2p_level.unwrap_or(usual_p2p);
        let row = |&from: &GpuId| {
            case.gpus
                .iter()
                .map(|&to| topology.peer_reach(node, from, to, p2p_level, settings))
                .collect()
        };
        topology.peers = case.gpus.iter().map(row).collect();
        topology.gdr_reads =
            settings.gdr_read.unwrap_or(!generation.is_before_ampere() || topology.all_nvlink());
        let peers_need_nics = topology.peers.iter().flatten().any(|(_, via)| via.is_none());
        if case.nodes > 1 || peers_need_nics {
            let listed = usable_nics(&case.setup.rails, settings, notes)?;
            for (id, rate) in live_nics(&listed, seat, cluster, &case.setup.rails, notes) {
                let nic = topology.nic((id, rate), node, &case.setup.rails, settings);
                topology.nics.push(nic);
            }
            topology.local_nics =
                (0..case.gpus.len()).map(|gpu| topology.find_local_nics(gpu)).collect();
        }
        Ok(topology)
    }

    fn reach(&self, kind: PathKind, links: Links, most: f64) -> Reach {
        let rate = links.iter().map(|link| self.link_rates[link.index()]).fold(most, f64::min);
        Reach { kind, links, rate, gdr: false, relay: None }
    }

    /// The way to a peer, and its transport: none if only the network is left.
    fn peer_reach(
        &self,
        node: &NodeGraph,
        from: GpuId,
        to: GpuId,
        level: PathKind,
        settings: &Settings,
    ) -> (Reach, Option<Via>) {
        if from == to {
            return (self.reach(PathKind::Loc, Links::new(), f64::INFINITY), Some(Via::OwnMemory));
        }
        if let Some(links) = node.nvlink_path(from, to).filter(|_| level >= PathKind::Nvl) {
            return (self.reach(PathKind::Nvl, links, f64::INFINITY), Some(Via::NvLink));
        }
        let links = node.host_path(node.gpu(from), node.gpu(to));
        let kind = PathKind::of(node.distance(&links));
        if kind <= level {
            return (self.reach(kind, links, f64::INFINITY), Some(Via::Pcie));
        }
        let staged = self.reach(
            kind.max(PathKind::Phb),
            node.staged_path(node.gpu(from), node.gpu(to)),
            f64::INFINITY,
        );
        (staged, settings.host_memory.then_some(Via::HostMemory))
    }

    fn nic(
        &self,
        (id, rate): (NicId, f64),
        node: &NodeGraph,
        rails: &Rails,
        settings: &Settings,
    ) -> Nic {
        let direct_from = |&gpu: &GpuId| {
            let links = node.host_path(node.gpu(gpu), node.nic(id));
            let kind = PathKind::of(node.distance(&links));
            let close_enough = kind <= settings.gdr_level
                || (kind == PathKind::P2c && settings.gdr_level > PathKind::Loc);
            match rails.gdr && !settings.sockets && close_enough {
                true => Reach { gdr: true, ..self.reach(kind, links, rate) },
                false => self.reach(
                    kind.max(PathKind::Phb),
                    node.staged_path(node.gpu(gpu), node.nic(id)),
                    rate,
                ),
            }
        };
        let direct: Vec<Reach> = self.gpus.iter().map(direct_from).collect();
        let owned = |gpu: usize| self.nics.iter().filter(|nic| nic.owner == Some(gpu)).count();
        let near = (0..self.gpus.len()).filter(|&gpu| direct[gpu].kind.is_near());
        let owner = near.min_by_key(|&gpu| {
            (direct[gpu].kind, owned(gpu), self.gpus[gpu] != rails.near_gpu[id.index()])
        });
        let best_from = |gpu: usize| match owner.filter(|_| settings.pxn) {
            Some(owner)
                if self.peer(gpu, owner).kind == PathKind::Nvl && !direct[gpu].kind.is_near() =>
            {
                let links = self
                    .peer(gpu, owner)
                    .links
                    .iter()
                    .chain(&direct[owner].links)
                    .copied()
                    .collect();
                Reach { gdr: true, relay: Some(owner), ..self.reach(PathKind::Pxn, links, rate) }
            }
            _ => direct[gpu].clone(),
        };
        Nic {
            id,
            beside: rails.near_gpu[id.index()],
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
    pub fn local_nic(&self, gpu: usize, channel: usize) -> usize {
        let (local, turns) = &self.local_nics[gpu];
        let device = self.gpus[gpu].index();
        let first =
            if local.len().is_power_of_two() { mirrored(device, local.len()) } else { device };
        local[(first + channel % turns) % local.len()]
    }

    pub fn local_nic_count(&self, gpu: usize) -> usize {
        self.local_nics[gpu].0.len()
    }

    pub fn peer(&self, from: usize, to: usize) -> &Reach {
        &self.peers[from][to].0
    }

    pub fn all_nvlink(&self) -> bool {
        self.peers.iter().flatten().all(|(reach, _)| reach.kind <= PathKind::Nvl)
    }

    pub fn ranks(&self) -> usize {
        self.nodes * self.gpus.len()
    }

    pub fn rank(&self, node: usize, gpu: usize) -> End {
        End::Gpu(Rank::new(node * self.gpus.len() + gpu))
    }

    /// The transport between two GPUs of one node.
    pub fn inside(&self, from: usize, to: usize, channel: usize) -> Via {
        let through_nics = || {
            Via::Net(self.route(
                from,
                self.local_nic(from, channel),
                None,
                to,
                self.local_nic(to, channel),
            ))
        };
        self.peers[from][to].1.unwrap_or_else(through_nics)
    }

    /// How a GPU sends by one NIC, and how another receives by another.
    pub fn nic_uses(&self, from: usize, out: usize, to: usize, into: usize) -> [NicUse; 2] {
        let (out, into) = (&self.nics[out], &self.nics[into]);
        [
            NicUse { nic: out.id, gdr: self.gdr_reads && out.direct[from].gdr },
            NicUse { nic: into.id, gdr: into.direct[to].gdr },
        ]
    }

    /// The way from a GPU, by a NIC and perhaps a relay, to a GPU behind another NIC.
    pub fn route(
        &self,
        from: usize,
        out: usize,
        relay: Option<usize>,
        to: usize,
        into: usize,
    ) -> NetRoute {
        let [out, into] = self.nic_uses(relay.unwrap_or(from), out, to, into);
        let Self { sockets, queue_pairs, split, .. } = *self;
        NetRoute {
            relay: relay.map(|gpu| self.gpus[gpu]),
            out,
            into,
            sockets,
            queue_pairs,
            split,
            shared: false,
        }
    }

    /// That way, with the relay that the sender's best path has.
    pub fn across_by_best(&self, from: usize, out: usize, to: usize, into: usize) -> Via {
        Via::Net(self.route(from, out, self.nics[out].best[from].relay, to, into))
    }

    pub fn links_from_nic(&self, nic: usize, gpu: usize) -> impl Iterator<Item = EdgeIndex> {
        self.nics[nic].direct[gpu].links.iter().map(|&link| reverse(link))
    }
}

/// The low bits of `value`, as many as count to `span`, in reverse order.
pub fn mirrored(value: usize, span: usize) -> usize {
    value.reverse_bits().checked_shr(usize::BITS - span.ilog2()).unwrap_or(0)
}

/// The positions of the paths with the best rate and, among those, the best kind.
fn best_of<'a>(reaches: impl Iterator<Item = &'a Reach> + Clone) -> Vec<usize> {
    let merit = |reach: &Reach| (reach.rate.to_bits(), std::cmp::Reverse(reach.kind));
    let best = reaches.clone().map(merit).max();
    reaches
        .enumerate()
        .filter(|(_, reach)| Some(merit(reach)) == best)
        .map(|(position, _)| position)
        .collect()
}

/// The NICs that `NCCL_IB_HCA` leaves, in the order of the PCIe tree.
fn usable_nics(rails: &Rails, settings: &Settings, notes: &mut Vec<Note>) -> Result<Vec<NicId>> {
    let mut nics: Vec<NicId> = (0..rails.count()).map(NicId::new).collect();
    nics.sort_by_key(|nic| rails.near_gpu[nic.index()]);
    if let Some(setting) = settings.adapters.as_ref().filter(|_| !settings.sockets) {
        let (excluded, list) =
            (setting.value.starts_with('^'), setting.value.trim_start_matches('^'));
        let (exact, list) = (list.starts_with('='), list.trim_start_matches('='));
        let listed = |nic: &NicId| {
            let (name, typed) = (
                rails.name(*nic),
                list.split(',').filter_map(|port| port.trim().split(':').next()),
            );
            typed
                .filter(|typed| !typed.is_empty())
                .any(|typed| if exact { name == typed } else { name.starts_with(typed) })
        };
        if nics.iter().any(listed) {
            nics.retain(|nic| listed(nic) != excluded);
        } else {
            let value = excerpt(&setting.value);
            notes.push(Note::remark(format!(
                "NCCL_IB_HCA={value} names none of the rails (rail0, rail1...), so all are used"
            )));
        }
    }
    if nics.is_empty() {
        return Err(Error::bad_input(
            "NCCL needs the network here, but no NIC is left for it; see [rails] and NCCL_IB_HCA",
        ));
    }
    Ok(nics)
}

/// Those of some NICs that work on every node of the job, with their least rates. If none does,
/// they all stay, and routing then says which two ends cannot meet.
fn live_nics(
    nics: &[NicId],
    seat: Seat,
    cluster: &Cluster,
    rails: &Rails,
    notes: &mut Vec<Note>,
) -> Vec<(NicId, f64)> {
    let least = |nic: NicId| {
        seat.nodes
            .iter()
            .map(|&node| cluster.fabric.nic_gbs((node, nic), 0))
            .fold(f64::INFINITY, f64::min)
    };
    let (live, dead): (Vec<_>, Vec<_>) =
        nics.iter().map(|&nic| (nic, least(nic))).partition(|&(_, rate)| rate > 0.0);
    if live.is_empty() {
        return nics.iter().map(|&nic| (nic, rails.rate.gbs())).collect();
    }
    notes.extend(dead.iter().map(|&(nic, _)| {
        Note::remark(format!("{} is down on some node, so no node uses it", rails.name(nic)))
    }));
    live
}
