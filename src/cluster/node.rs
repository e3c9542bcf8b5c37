//! The inside of a node: GPUs, NVSwitch or mesh, PCIe switches, CPUs and NICs.

use std::fmt;

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use smallvec::SmallVec;

use crate::catalog::Interconnect;
use crate::scenario::Setup;
use crate::units::{GpuId, NicId, Rate};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Gpu(GpuId),
    Nic(NicId),
    NvSwitch,
    PcieSwitch(usize),
    Cpu(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(gpu) => write!(f, "GPU {gpu}"),
            Self::Nic(nic) => write!(f, "NIC {nic}"),
            Self::NvSwitch => write!(f, "NVSwitch"),
            Self::PcieSwitch(switch) => write!(f, "PCIe switch {switch}"),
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
}

/// The other direction of a link: the two are always added one after the other.
pub fn reverse(link: EdgeIndex) -> EdgeIndex {
    EdgeIndex::new(link.index() ^ 1)
}

impl NodeGraph {
    pub fn build(setup: &Setup) -> Self {
        let mut node = Self {
            graph: DiGraph::new(),
            gpus: vec![],
            nics: vec![],
            uplink: vec![],
            switch_link: vec![],
        };
        node.add_host_side(setup);
        node.add_gpu_links(setup);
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

    fn add_host_side(&mut self, setup: &Setup) {
        let platform = &setup.node.platform;
        let pcie = *platform.pcie_rate;
        let per_socket = usize::from(*platform.gpus_per_socket);
        let per_switch = usize::from(*platform.gpus_per_switch);
        let (mut cpus, mut switches, mut parents) = (Vec::new(), Vec::new(), Vec::new());
        for gpu in 0..setup.node.gpus {
            if gpu % per_socket == 0 {
                let cpu = self.add(Device::Cpu(cpus.len()));
                for &other in &cpus {
                    self.join(other, cpu, Medium::BetweenSockets, *platform.socket_rate);
                }
                cpus.push(cpu);
            }
            let cpu = cpus[gpu / per_socket];
            if per_switch > 0 && gpu % per_socket % per_switch == 0 {
                switches.push(self.hang(
                    Device::PcieSwitch(switches.len()),
                    cpu,
                    Medium::Pcie,
                    pcie,
                ));
            }
            let parent = switches.last().copied().unwrap_or(cpu);
            let device = Device::Gpu(GpuId::new(gpu));
            let vertex = match &platform.c2c_rate {
                Some(c2c) => self.hang(device, cpu, Medium::C2c, **c2c),
                None => self.hang(device, parent, Medium::Pcie, pcie),
            };
            self.gpus.push(vertex);
            parents.push(parent);
        }
        for (nic, gpu) in setup.rails.near_gpu.iter().enumerate() {
            let vertex =
                self.hang(Device::Nic(NicId::new(nic)), parents[gpu.index()], Medium::Pcie, pcie);
            self.nics.push(vertex);
        }
    }

    fn add_gpu_links(&mut self, setup: &Setup) {
        let Some(total) = setup.node.nvlink_gbs() else { return };
        let gpus = self.gpus.clone();
        match setup.node.interconnect {
            Interconnect::NvSwitch => {
                let switch = self.add(Device::NvSwitch);
                self.switch_link =
                    gpus.iter().map(|&gpu| self.join(gpu, switch, Medium::NvLink, total)).collect();
            }
            Interconnect::Mesh => {
                for (index, &a) in gpus.iter().enumerate() {
                    for &b in &gpus[..index] {
                        self.join(a, b, Medium::NvLink, total / (gpus.len() - 1) as f64);
                    }
                }
            }
            Interconnect::Pcie => {}
        }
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

    /// A GPU's link to the NVSwitch, if there is one.
    pub fn switch_link(&self, gpu: GpuId) -> Option<EdgeIndex> {
        self.switch_link.get(gpu.index()).copied()
    }

    /// The NVLinks from one GPU to another, if any join them.
    pub fn nvlink_path(&self, from: GpuId, to: GpuId) -> Option<Links> {
        match (self.switch_link(from), self.switch_link(to)) {
            (Some(up), Some(down)) => Some(Links::from_slice(&[up, reverse(down)])),
            _ => self
                .graph
                .find_edge(self.gpu(from), self.gpu(to))
                .map(|link| Links::from_slice(&[link])),
        }
    }

    /// The part of a GPU's NVLink rate that goes to any one peer at most.
    pub fn share_of_nvlink(&self) -> f64 {
        if self.switch_link.is_empty() { 1.0 / (self.gpus.len() - 1) as f64 } else { 1.0 }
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
        let ((mut up, near_cpu), (mut down, far_cpu)) = (self.climb(from), self.climb(to));
        while !up.is_empty() && up.last() == down.last() {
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
        match () {
            () if crosses(Medium::BetweenSockets) => Distance::AcrossSockets,
            () if crosses(Medium::C2c) => Distance::OverC2c,
            () if meets_cpu => Distance::ThroughCpu,
            () => Distance::SameSwitch,
        }
    }
}
