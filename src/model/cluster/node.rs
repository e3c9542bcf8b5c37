//! The inside of a node: GPUs, NVSwitch or mesh, PCIe switches, CPUs and NICs.

use std::fmt;

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use smallvec::SmallVec;

use crate::base::units::{GpuId, NicId, Rate};
use crate::model::catalog::Interconnect;
use crate::model::scenario::{Holds, NodeSpec, PcieBranch, Rails, Trouble};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Gpu(GpuId),
    Nic(NicId),
    NvSwitch,
    PcieSwitch(usize),
    /// The switch on a card of several chips.
    Card(usize),
    Cpu(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(gpu) => write!(f, "GPU {gpu}"),
            Self::Nic(nic) => write!(f, "NIC {nic}"),
            Self::NvSwitch => write!(f, "NVSwitch"),
            Self::PcieSwitch(switch) => write!(f, "PCIe switch {switch}"),
            Self::Card(card) => write!(f, "card {card}"),
            Self::Cpu(socket) => write!(f, "CPU {socket}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    NvLink,
    Pcie,
    /// The coherent link between a GPU and its CPU.
    C2c,
    BetweenSockets,
    /// Between a GPU and a network port of its own.
    OnChip,
}

/// One direction of a link, at its line rate.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub medium: Medium,
    pub rate: Rate,
}

pub type Links = SmallVec<[EdgeIndex; 8]>;

/// How far apart two devices are on the host's side, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    SameSwitch,
    SeveralSwitches,
    /// A coherent link to the CPU, then PCIe.
    OverC2c,
    ThroughCpu,
    AcrossSockets,
}

#[derive(Clone, Debug)]
pub struct NodeGraph {
    pub graph: DiGraph<Device, Link>,
    gpus: Vec<NodeIndex>,
    nics: Vec<NodeIndex>,
    /// Each device's link towards its CPU.
    uplink: Vec<Option<EdgeIndex>>,
    /// Each GPU's link to the NVSwitch.
    switch_link: Vec<EdgeIndex>,
    /// The CPU or PCIe switch in which each GPU has its slot.
    slots: Vec<NodeIndex>,
    sockets: usize,
    acs: bool,
}

/// Where a GPU or a named NIC was hung: the CPU or switch in which it has its slot.
#[derive(Default)]
struct Slots<'a> {
    gpus: Vec<NodeIndex>,
    nics: Vec<(&'a str, NodeIndex, Option<Rate>)>,
    switches: usize,
    cards: usize,
}

/// The other direction of a link: the two are always added one after the other.
pub fn reverse(link: EdgeIndex) -> EdgeIndex {
    EdgeIndex::new(link.index() ^ 1)
}

impl NodeGraph {
    pub fn build(spec: &NodeSpec, rails: &Rails, troubles: &[Trouble], acs: bool) -> Self {
        let gpus = vec![NodeIndex::end(); spec.gpus];
        let sockets = spec.sockets.len();
        let mut slots = Slots { gpus: gpus.clone(), ..Slots::default() };
        let mut node = Self {
            graph: DiGraph::new(),
            gpus,
            nics: vec![],
            uplink: vec![],
            switch_link: vec![],
            slots: vec![],
            sockets,
            acs,
        };
        let mut cpus = Vec::new();
        for branches in &spec.sockets {
            let cpu = node.add(Device::Cpu(cpus.len()));
            for &other in cpus.iter() {
                node.join(other, cpu, Medium::BetweenSockets, spec.socket_rate.gbs());
            }
            cpus.push(cpu);
            for branch in branches.iter() {
                node.add_branch(spec, branch, [cpu; 3], &mut slots);
            }
        }
        node.add_nics(spec, rails, troubles, &slots);
        node.add_gpu_links(spec);
        node.slots = slots.gpus;
        for trouble in troubles {
            match *trouble {
                Trouble::PcieDegraded { gpu, nic, rate } => node.narrow_pcie(gpu, nic, rate),
                Trouble::NvlinkDegraded { gpu, share } => node.narrow_nvlink(gpu, share),
                _ => {}
            }
        }
        node
    }

    fn add(&mut self, device: Device) -> NodeIndex {
        self.uplink.push(None);
        self.graph.add_node(device)
    }

    fn join(&mut self, a: NodeIndex, b: NodeIndex, medium: Medium, gbs: f64) -> EdgeIndex {
        let link = Link { medium, rate: Rate::from_gbs(gbs) };
        let forward = self.graph.add_edge(a, b, link);
        self.graph.add_edge(b, a, link);
        forward
    }

    fn hang(&mut self, device: Device, parent: NodeIndex, medium: Medium, gbs: f64) -> NodeIndex {
        let child = self.add(device);
        self.uplink[child.index()] = Some(self.join(child, parent, medium, gbs));
        child
    }

    /// Hangs a branch from `parent`, which is `slot` itself or a card in it, under `cpu`.
    fn add_branch<'a>(
        &mut self,
        spec: &NodeSpec,
        branch: &'a PcieBranch,
        [cpu, slot, parent]: [NodeIndex; 3],
        slots: &mut Slots<'a>,
    ) {
        let pcie = branch.pcie.unwrap_or(spec.pcie).gbs();
        let above = match &branch.holds {
            &Holds::Gpu(gpu) => {
                self.gpus[gpu.index()] = match &spec.platform.c2c_rate {
                    Some(c2c) => self.hang(Device::Gpu(gpu), cpu, Medium::C2c, **c2c),
                    None => self.hang(Device::Gpu(gpu), parent, Medium::Pcie, pcie),
                };
                slots.gpus[gpu.index()] = slot;
                return;
            }
            Holds::Nic(name) => return slots.nics.push((name, parent, branch.pcie)),
            Holds::Switch(_) => {
                slots.switches += 1;
                let switch =
                    self.hang(Device::PcieSwitch(slots.switches - 1), parent, Medium::Pcie, pcie);
                [cpu, switch, switch]
            }
            Holds::Card(_) => {
                slots.cards += 1;
                [cpu, slot, self.hang(Device::Card(slots.cards - 1), parent, Medium::Pcie, pcie)]
            }
        };
        for child in branch.children().iter() {
            self.add_branch(spec, child, above, slots);
        }
    }

    fn add_nics(&mut self, spec: &NodeSpec, rails: &Rails, troubles: &[Trouble], slots: &Slots) {
        for (index, nic) in rails.nics.iter().enumerate() {
            let id = NicId::new(index);
            let is_misplaced =
                [None, Some(id)].iter().any(|&which| troubles.contains(&Trouble::WrongNic(which)));
            let gpu =
                (nic.near_gpu.index() + if is_misplaced { spec.gpus / 2 } else { 0 }) % spec.gpus;
            let named = slots.nics.iter().find(|slot| slot.0 == nic.name);
            let pcie = nic.pcie.or(named.and_then(|slot| slot.2)).unwrap_or(spec.pcie).gbs();
            let vertex = match named.filter(|_| !is_misplaced) {
                Some(&(_, parent, _)) => self.hang(Device::Nic(id), parent, Medium::Pcie, pcie),
                // The way to a port on the chip is taken never to be what limits that port.
                None if spec.platform.on_chip_nics.is_some() => {
                    self.hang(Device::Nic(id), self.gpus[gpu], Medium::OnChip, 4.0 * nic.rate.gbs())
                }
                None => self.hang(Device::Nic(id), slots.gpus[gpu], Medium::Pcie, pcie),
            };
            self.nics.push(vertex);
        }
    }

    fn add_gpu_links(&mut self, spec: &NodeSpec) {
        if spec.interconnect == Interconnect::NvSwitch {
            let switch = self.add(Device::NvSwitch);
            let gbs = spec.link_count() * spec.link_gbs();
            self.switch_link = self
                .gpus
                .clone()
                .into_iter()
                .map(|gpu| self.join(gpu, switch, Medium::NvLink, gbs))
                .collect();
        }
        for link in &spec.mesh {
            self.join(
                self.gpu(link.ends[0]),
                self.gpu(link.ends[1]),
                Medium::NvLink,
                link.count * spec.link_gbs(),
            );
        }
    }

    fn narrow_nvlink(&mut self, gpu: Option<GpuId>, share: f64) {
        for link in self.graph.edge_indices() {
            let (from, to) = self.ends(link);
            let is_hit = gpu.is_none_or(|gpu| [from, to].contains(&self.gpu(gpu)));
            if is_hit && self.graph[link].medium == Medium::NvLink {
                self.graph[link].rate = self.graph[link].rate.scaled(share);
            }
        }
    }

    fn narrow_pcie(&mut self, gpu: Option<GpuId>, nic: Option<NicId>, rate: Option<Rate>) {
        let is_hit = |device: Device| match device {
            Device::Gpu(own) => gpu.map_or(nic.is_none(), |gpu| gpu == own),
            Device::Nic(own) => nic.map_or(gpu.is_none(), |nic| nic == own),
            _ => false,
        };
        for up in self.uplink.clone().into_iter().flatten() {
            if is_hit(self.graph[self.ends(up).0]) && self.graph[up].medium == Medium::Pcie {
                let left = Rate::from_gbs(rate.map_or(self.graph[up].rate.gbs() / 2.0, |rate| {
                    rate.gbs().min(self.graph[up].rate.gbs())
                }));
                self.graph[up].rate = left;
                self.graph[reverse(up)].rate = left;
            }
        }
    }

    pub fn socket_count(&self) -> usize {
        self.sockets
    }

    pub fn gpu(&self, gpu: GpuId) -> NodeIndex {
        self.gpus[gpu.index()]
    }

    pub fn nic(&self, nic: NicId) -> NodeIndex {
        self.nics[nic.index()]
    }

    pub fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    pub fn nics(&self) -> impl ExactSizeIterator<Item = NicId> + use<> {
        (0..self.nics.len()).map(NicId::new)
    }

    pub fn ends(&self, link: EdgeIndex) -> (NodeIndex, NodeIndex) {
        self.graph.edge_endpoints(link).expect("links are never removed")
    }

    /// Whether a GPU and a NIC are in one PCIe switch. A GPU on C2C may be so as well.
    pub fn share_a_switch(&self, gpu: GpuId, nic: NicId) -> bool {
        let slot = self.slots[gpu.index()];
        let above_nic = self.uplink[self.nic(nic).index()].map(|link| self.ends(link).1);
        matches!(self.graph[slot], Device::PcieSwitch(_)) && above_nic == Some(slot)
    }

    /// A GPU's link to the NVSwitch, if there is one.
    pub fn switch_link(&self, gpu: GpuId) -> Option<EdgeIndex> {
        self.switch_link.get(gpu.index()).copied()
    }

    /// The NVLinks from one GPU to another, if they are neighbours or share an NVSwitch.
    pub fn nvlink_path(&self, from: GpuId, to: GpuId) -> Option<Links> {
        match (self.switch_link(from), self.switch_link(to)) {
            (Some(up), Some(down)) => Some(Links::from_slice(&[up, reverse(down)])),
            _ => self
                .graph
                .find_edge(self.gpu(from), self.gpu(to))
                .map(|link| Links::from_slice(&[link])),
        }
    }

    /// The links from a device up to its CPU, and that CPU.
    pub fn climb(&self, mut device: NodeIndex) -> (Links, NodeIndex) {
        let mut links = Links::new();
        while let Some(link) = self.uplink[device.index()] {
            links.push(link);
            device = self.ends(link).1;
        }
        (links, device)
    }

    /// The shortest path between two devices that uses no NVLink.
    pub fn host_path(&self, from: NodeIndex, to: NodeIndex) -> Links {
        let (mut up, near_cpu) = self.climb(from);
        let (mut down, far_cpu) = self.climb(to);
        // Under ACS no switch turns traffic round, but a GPU still reaches a port of its own.
        let turns_early = !self.acs || up.ends_with(&down) || down.ends_with(&up);
        while turns_early && !up.is_empty() && up.last() == down.last() {
            up.pop();
            down.pop();
        }
        if near_cpu != far_cpu {
            up.extend(self.graph.find_edge(near_cpu, far_cpu));
        }
        up.extend(down.into_iter().rev().map(reverse));
        up
    }

    /// The path between two devices by way of the memory of the first one's CPU.
    pub fn staged_path(&self, from: NodeIndex, to: NodeIndex) -> Links {
        let (mut links, cpu) = self.climb(from);
        links.extend(self.host_path(cpu, to));
        links
    }

    pub fn distance(&self, path: &[EdgeIndex]) -> Distance {
        let crosses = |medium: Medium| path.iter().any(|&link| self.graph[link].medium == medium);
        let meets_cpu =
            path.iter().any(|&link| matches!(self.graph[self.ends(link).1], Device::Cpu(_)));
        if crosses(Medium::BetweenSockets) {
            Distance::AcrossSockets
        } else if crosses(Medium::C2c) {
            Distance::OverC2c
        } else if meets_cpu {
            Distance::ThroughCpu
        } else if path.len() > 2 {
            Distance::SeveralSwitches
        } else {
            Distance::SameSwitch
        }
    }
}
