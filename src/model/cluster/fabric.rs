//! The network between NICs, as a graph of NICs, switches and cables.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};

use crate::base::units::{NicId, NodeId, Picos, Rate};
use crate::model::scenario::{FabricSpec, PortBuffer};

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
    /// Absent unless the fabric is one Clos.
    pub pod: Option<usize>,
    /// Its group in a dragonfly, or its site.
    pub group: usize,
}

/// The switches of one tier that serve the same leaves. Each leaf is a pod of its own.
#[derive(Clone, Debug)]
pub struct Pod {
    pub switches: Vec<NodeIndex>,
    /// The pod that its uplinks lead to.
    pub parent: Option<usize>,
    pub uplinks: usize,
    /// One of those, if it has any.
    pub first_uplink: EdgeIndex,
    pub leaves: usize,
}

/// The faults in force from one moment until the next epoch.
#[derive(Clone, Debug, Default)]
pub struct Epoch {
    pub from: Picos,
    /// What is left of each link that is hit; none of a dead one.
    pub damage: BTreeMap<EdgeIndex, Option<Rate>>,
    /// Beside the rate that every link has.
    pub bit_error_rates: BTreeMap<EdgeIndex, f64>,
    /// The links that routes avoid. They lag behind the dead ones, both in going and in coming back.
    pub withdrawn: BTreeSet<EdgeIndex>,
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
    /// Empty unless the fabric is one Clos.
    pub pods: Vec<Pod>,
    /// The first starts at time 0.
    pub epochs: Vec<Epoch>,
    pub nodes: usize,
    pub rails: usize,
    /// The ports of each NIC.
    pub planes: usize,
    /// By tier. The last holds for all higher ones.
    switch_delays: Vec<Picos>,
    /// Of the few links that have settings of their own.
    pub port_buffers: BTreeMap<EdgeIndex, PortBuffer>,
    /// By node, rail and plane.
    pub(super) ports: Vec<Option<CabledPort>>,
}

impl Fabric {
    pub(super) fn of_nics(nodes: usize, rails: usize, spec: &FabricSpec) -> Self {
        let planes = spec.planes;
        let mut fabric = Self {
            nodes,
            rails,
            planes,
            switch_delays: spec.by_tier.iter().map(|tier| tier.switch_delay).collect(),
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

    pub(super) fn set_buffer(&mut self, link: EdgeIndex, buffer: PortBuffer) {
        if buffer != PortBuffer::default() {
            self.port_buffers.extend([(link, buffer), (super::reverse(link), buffer)]);
        }
    }

    /// Whether a link joins two groups of a dragonfly, or two sites.
    pub fn joins_groups(&self, link: EdgeIndex) -> bool {
        let (from, to) = self.ends(link);
        self.switch(from).zip(self.switch(to)).is_some_and(|(from, to)| from.group != to.group)
    }

    /// The tier whose `cable` and `link_delay` a link has: 0 for a NIC's. A dragonfly's links
    /// within a group count as tier 1, and those between groups as tier 2.
    pub fn tier_of_cable(&self, link: EdgeIndex) -> usize {
        let (from, to) = self.ends(link);
        match self.switch(from).zip(self.switch(to)) {
            None => 0,
            Some((from, to)) if from.tier == to.tier => {
                from.tier + 1 + usize::from(from.group != to.group)
            }
            Some((from, to)) => from.tier.max(to.tier),
        }
    }

    /// Whether a link leads down, in an order of all switches that agrees with their tiers.
    pub fn descends(&self, link: EdgeIndex) -> bool {
        let height = |vertex: NodeIndex| (self.switch(vertex).map(|switch| switch.tier), vertex);
        let (from, to) = self.ends(link);
        height(to) < height(from)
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

    /// `usual` is that of every link.
    pub fn bit_error_rate(&self, link: EdgeIndex, epoch: usize, usual: f64) -> f64 {
        (usual + self.epochs[epoch].bit_error_rates.get(&link).unwrap_or(&0.0)).min(1.0)
    }

    /// All of a NIC's live ports together, in GB/s.
    pub fn nic_gbs(&self, nic: Endpoint, epoch: usize) -> f64 {
        self.ports_of(nic).filter_map(|port| self.rate(port.uplink, epoch)).map(Rate::gbs).sum()
    }

    /// The rate that the library plans for. A NIC's ports are one device to it, so it does not see
    /// that one of them is down while another works.
    pub fn planned_nic_gbs(&self, nic: Endpoint) -> f64 {
        let seen = |link: EdgeIndex| self.rate(link, 0).unwrap_or(self.graph[link].rate).gbs();
        match self.nic_gbs(nic, 0) > 0.0 {
            true => self.ports_of(nic).map(|port| seen(port.uplink)).sum(),
            false => 0.0,
        }
    }

    /// From the end of sending on a link until the packet can be sent on.
    pub fn flight(&self, link: EdgeIndex) -> Picos {
        let switch = self.switch(self.ends(link).1);
        self.graph[link].delay + switch.map_or(Picos::ZERO, |switch| self.switch_delay(switch.tier))
    }

    pub fn switch_delay(&self, tier: usize) -> Picos {
        self.switch_delays[tier.min(self.switch_delays.len() - 1)]
    }

    pub fn vertex_name(&self, vertex: NodeIndex) -> String {
        match self.endpoint(vertex) {
            Some((node, nic)) => format!("node{node}.rail{nic}"),
            None => self.switches[vertex.index() - self.nic_count()].name.clone(),
        }
    }

    /// What a result says when one NIC has given up on another.
    pub fn out_of_retries(&self, ends: [Endpoint; 2]) -> String {
        let [from, to] = ends.map(|nic| self.vertex_name(self.nic(nic)));
        let to = if from == to { "its SHARP tree".into() } else { to };
        format!(
            "the run failed: {from} ran out of retries sending to {to}, and the time is when it gave up"
        )
    }

    /// Of a Clos: the rate of the NICs under the first leaf's pods over that of their uplinks, at its highest.
    pub fn oversubscription(&self) -> Option<f64> {
        let gbs = |link: EdgeIndex| self.graph[link].rate.gbs();
        let links = self
            .graph
            .edges(self.pods.first()?.switches[0])
            .map(|link| petgraph::visit::EdgeRef::id(&link));
        let leaf_gbs: f64 = links.filter(|&link| !self.joins_switches(link)).map(gbs).sum();
        let pods = std::iter::successors(self.pods.first(), |pod| Some(&self.pods[pod.parent?]));
        let ratio =
            |pod: &Pod| pod.leaves as f64 * leaf_gbs / (pod.uplinks as f64 * gbs(pod.first_uplink));
        Some(pods.filter(|pod| pod.uplinks > 0).map(ratio).fold(1.0, f64::max))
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
