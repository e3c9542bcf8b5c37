//! The network between NICs, as a graph of NICs, switches and cables.

use std::collections::BTreeMap;

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};

use crate::base::units::{NicId, NodeId, Picos, Rate};

/// A NIC of some node.
pub type Endpoint = (NodeId, NicId);

/// One direction of a cable.
#[derive(Clone, Copy, Debug)]
pub struct Cable {
    pub rate: Rate,
    pub delay: Picos,
}

#[derive(Clone, Debug)]
pub struct Switch {
    /// 0 for a leaf.
    pub tier: usize,
    pub name: String,
    /// Absent in an explicit graph.
    pub pod: Option<usize>,
}

/// The switches of one tier that serve the same leaves. Each leaf is a pod of its own.
#[derive(Clone, Debug)]
pub struct Pod {
    pub switches: Vec<NodeIndex>,
    /// The pod that its uplinks lead to.
    pub parent: Option<usize>,
    pub uplinks: usize,
    pub leaves: usize,
}

/// The faults in force from one moment until the next epoch.
#[derive(Clone, Debug, Default)]
pub struct Epoch {
    pub from: Picos,
    /// What is left of each link that is hit; none of a dead one.
    pub damage: BTreeMap<EdgeIndex, Option<Rate>>,
}

/// Where a NIC's port is cabled.
#[derive(Clone, Copy, Debug)]
pub struct CabledPort {
    pub uplink: EdgeIndex,
    /// Its number among all ports, counted leaf by leaf.
    pub address: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Fabric {
    /// NICs come first, by node and rail, and then switches. A cable is two links in a row.
    pub graph: DiGraph<(), Cable>,
    pub switches: Vec<Switch>,
    /// Empty for an explicit graph.
    pub pods: Vec<Pod>,
    /// The first starts at time 0.
    pub epochs: Vec<Epoch>,
    pub nodes: usize,
    pub rails: usize,
    /// The ports of each NIC.
    pub planes: usize,
    pub switch_delay: Picos,
    /// By node, rail and plane.
    pub(super) ports: Vec<Option<CabledPort>>,
}

impl Fabric {
    pub(super) fn of_nics(nodes: usize, rails: usize, planes: usize, switch_delay: Picos) -> Self {
        let mut fabric = Self {
            nodes,
            rails,
            planes,
            switch_delay,
            ports: vec![None; nodes * rails * planes],
            ..Self::default()
        };
        for _ in 0..nodes * rails {
            fabric.graph.add_node(());
        }
        fabric
    }

    pub(super) fn add_switch(&mut self, switch: Switch) -> NodeIndex {
        self.switches.push(switch);
        self.graph.add_node(())
    }

    /// Returns the link from `lower` to `upper`.
    pub(super) fn join(&mut self, lower: NodeIndex, upper: NodeIndex, cable: Cable) -> EdgeIndex {
        let up = self.graph.add_edge(lower, upper, cable);
        self.graph.add_edge(upper, lower, cable);
        up
    }

    pub fn nic_count(&self) -> usize {
        self.nodes * self.rails
    }

    pub fn nic(&self, (node, nic): Endpoint) -> NodeIndex {
        NodeIndex::new(node.index() * self.rails + nic.index())
    }

    /// Which NIC a vertex is, unless it is a switch.
    pub fn endpoint(&self, vertex: NodeIndex) -> Option<Endpoint> {
        (vertex.index() < self.nic_count()).then(|| {
            (NodeId::new(vertex.index() / self.rails), NicId::new(vertex.index() % self.rails))
        })
    }

    pub fn switch_index(&self, vertex: NodeIndex) -> Option<usize> {
        vertex.index().checked_sub(self.nic_count())
    }

    pub fn switch(&self, vertex: NodeIndex) -> Option<&Switch> {
        self.switch_index(vertex).map(|index| &self.switches[index])
    }

    pub fn port(&self, nic: Endpoint, plane: usize) -> Option<CabledPort> {
        self.ports[self.nic(nic).index() * self.planes + plane]
    }

    pub fn ports_of(&self, nic: Endpoint) -> impl Iterator<Item = CabledPort> {
        (0..self.planes).filter_map(move |plane| self.port(nic, plane))
    }

    /// The switch that a NIC's first port is cabled to.
    pub fn leaf_of(&self, nic: Endpoint) -> Option<NodeIndex> {
        let port = (nic.1.index() < self.rails).then(|| self.port(nic, 0))??;
        Some(self.ends(port.uplink).1)
    }

    pub fn ends(&self, link: EdgeIndex) -> (NodeIndex, NodeIndex) {
        self.graph.edge_endpoints(link).expect("links are never removed")
    }

    pub fn joins_switches(&self, link: EdgeIndex) -> bool {
        let (from, to) = self.ends(link);
        from.min(to).index() >= self.nic_count()
    }

    /// A link's rate in an epoch, unless it is dead.
    pub fn rate(&self, link: EdgeIndex, epoch: usize) -> Option<Rate> {
        self.epochs[epoch].damage.get(&link).copied().unwrap_or(Some(self.graph[link].rate))
    }

    /// All of a NIC's live ports together, in GB/s.
    pub fn nic_gbs(&self, nic: Endpoint, epoch: usize) -> f64 {
        self.ports_of(nic).filter_map(|port| self.rate(port.uplink, epoch)).map(Rate::gbs).sum()
    }

    /// From the end of sending on a link until the packet can be sent on.
    pub fn flight(&self, link: EdgeIndex) -> Picos {
        self.graph[link].delay
            + if self.ends(link).1.index() >= self.nic_count() {
                self.switch_delay
            } else {
                Picos::ZERO
            }
    }

    pub fn vertex_name(&self, vertex: NodeIndex) -> String {
        match self.endpoint(vertex) {
            Some((node, nic)) => format!("node{node}.rail{nic}"),
            None => self.switches[vertex.index() - self.nic_count()].name.clone(),
        }
    }

    /// Parallel links get a number after the first.
    pub fn link_name(&self, link: EdgeIndex) -> String {
        let (from, to) = self.ends(link);
        let earlier = self
            .graph
            .edges_connecting(from, to)
            .filter(|other| petgraph::visit::EdgeRef::id(other) < link)
            .count();
        let number = if earlier > 0 { format!(" #{earlier}") } else { String::new() };
        format!("{} to {}{number}", self.vertex_name(from), self.vertex_name(to))
    }

    pub fn block_name(&self, pod: usize) -> String {
        match &self.pods[pod].switches[..] {
            [first, .., last] => {
                format!("{}-{}", self.vertex_name(*first), self.vertex_name(*last))
            }
            switches => self.vertex_name(switches[0]),
        }
    }

    pub fn switches_in(&self, tiers: impl std::ops::RangeBounds<usize>) -> usize {
        self.switches.iter().filter(|switch| tiers.contains(&switch.tier)).count()
    }

    pub fn tiers(&self) -> usize {
        self.switches.iter().map(|switch| switch.tier + 1).max().unwrap_or(0)
    }
}
