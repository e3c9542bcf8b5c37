//! What was understood of a scenario's hardware.

mod differences;
mod drawing;

use petgraph::graph::NodeIndex;
use petgraph::visit::{Bfs, EdgeRef, NodeFiltered, Walker};
use schemars::JsonSchema;
use serde::Serialize;

pub use crate::model::cluster::Drawing;
pub use differences::{Difference, Differences, differences};

use crate::base::error::{Result, name_of};
use crate::base::units::{NicId, NodeId};
use crate::model::catalog::{Interconnect, Mark};
use crate::model::cluster::{Buffers, Cable, Cluster, Device, Fabric, Host};
use crate::model::scenario::{FlowControl, NodeSpec, Routing, Scenario, Topology};
use drawing::{draw, in_words};

/// A cluster with every default filled in.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Description {
    /// The scenario's name.
    pub name: Option<String>,
    /// The model of GPU.
    pub gpu: String,
    /// The GPUs in each node.
    pub gpus: usize,
    /// `nvswitch`, `mesh` or `pcie`.
    pub interconnect: String,
    /// All of one GPU's NVLinks together, one way, at line rate.
    pub nvlink_gbs: Option<f64>,
    /// One PCIe link, one way, at line rate.
    pub pcie_gbs: f64,
    /// The CPU sockets in each node.
    pub cpus: usize,
    /// For each CPU, the GPUs and NICs under it; brackets are PCIe switches and cards.
    pub tree: Vec<String>,
    /// The same, drawn a line for each device.
    pub drawing: Vec<String>,
    /// The nodes that share NVLink.
    pub nvlink_domain_nodes: usize,
    /// How many groups of nodes are built otherwise than is described here.
    pub node_groups: usize,
    /// The NICs in each node.
    pub rails: Vec<Rail>,
    /// The fabric's own size, or else that of the largest case.
    pub nodes: usize,
    /// The levels of switches.
    pub tiers: usize,
    /// Switches of the first tier.
    pub leaves: usize,
    /// Switches of the second tier.
    pub spines: usize,
    /// Switches of all higher tiers.
    pub cores: usize,
    /// Cables between switches.
    pub switch_links: usize,
    /// The shape of the fabric.
    pub topology: String,
    /// The separate fabrics among which each NIC's rate is split.
    pub planes: usize,
    /// How many sites there are, joined by long links.
    pub sites: usize,
    /// `go-back-n`, `selective-repeat` or `uet`.
    pub transport: String,
    /// What the fabric's presets only stand in for, because their makers do not publish it.
    pub stand_ins: Vec<String>,
    /// How switches choose among equal paths.
    pub routing: String,
    /// `credit`, `pfc` or `none`.
    pub flow_control: String,
    /// The name of its preset, or `none`.
    pub congestion_control: String,
    /// The first leaf's cabled rate down over its rate up; absent if it has no uplinks.
    pub oversubscription: Option<f64>,
    /// From the leaves up, for each tier that has uplinks: the highest such ratio of its switches.
    pub tier_oversubscription: Vec<f64>,
    /// Whether no key says what switches and cables there are, so that these are only assumed.
    pub switches_are_assumed: bool,
    /// The GPUs of the nodes that share a leaf with the first node.
    pub gpus_per_leaf_group: usize,
    /// The GPUs of the nodes that the first node reaches without a core.
    pub gpus_per_pod: usize,
    /// How a switch's buffer is divided, under PFC.
    pub pfc: Option<Pfc>,
    /// How many faults the scenario has.
    pub faults: usize,
    /// The collective library and its version.
    pub library: String,
    /// How many cases the scenario has.
    pub cases: usize,
    /// The scenario keys that took their default.
    pub assumed: Vec<String>,
    /// The figures of this GPU and its platform that are marked as guessed in `models/`.
    pub guessed: Vec<String>,
    #[serde(skip)]
    pub(crate) drawings: Vec<Drawing>,
    #[serde(skip)]
    pub(crate) hides_switches: bool,
}

impl Description {
    /// The same, but its text and drawings list no switches or cables that were only assumed.
    pub fn without_assumed_switches(&self) -> Self {
        let mut shown = self.clone();
        if self.switches_are_assumed {
            shown.hides_switches = true;
            // The node is drawn first, and the fabric after it.
            shown.drawings.truncate(1);
        }
        shown
    }
}

/// A switch's buffer under PFC.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Pfc {
    /// All of it.
    pub buffer_bytes: u64,
    /// What each port keeps for packets that come after it has asked for a pause.
    pub headroom_bytes: u64,
    /// The highest fixed pause threshold at which every queue can fill at once.
    pub even_share_bytes: f64,
    /// Marking must start below this if it is always to come before a pause.
    pub ecn_below_bytes: f64,
}

/// One NIC of each node.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Rail {
    /// Its name in results and in `NCCL_IB_HCA`.
    pub name: String,
    /// Its line rate.
    pub rate_gbit_s: f64,
    /// The kind of link.
    pub link: String,
    /// The GPU beside it.
    pub near_gpu: usize,
}

pub fn describe(scenario: &Scenario) -> Result<Description> {
    let setup = &scenario.setup;
    let node = &setup.node;
    let rails = &setup.rails;
    let transport = &setup.fabric.transport;
    let buffers = Buffers { spec: &setup.fabric, tier: 0 };
    let largest = scenario.cases.iter().flatten().map(|case| case.nodes).max().unwrap_or(1);
    let fabric = Cluster::build(setup, largest, 0)?.fabric;
    let host = Host::new(node, rails, &[]);
    let sockets: Vec<NodeIndex> = host
        .graph
        .graph
        .node_indices()
        .filter(|&device| matches!(host.graph.graph[device], Device::Cpu(_)))
        .collect();
    let rail = |nic: &crate::model::scenario::Nic| Rail {
        name: nic.name.clone(),
        rate_gbit_s: nic.rate.gbit_s(),
        link: nic.link.clone(),
        near_gpu: nic.near_gpu.index(),
    };
    let has_network = |key: &&String| {
        rails.count() > 0 || !(key.starts_with("rails.") || key.starts_with("fabric."))
    };
    Ok(Description {
        name: scenario.name.clone(),
        gpu: node.gpu_name.clone(),
        gpus: node.gpus,
        interconnect: name_of(node.interconnect, &Interconnect::NAMES).into(),
        nvlink_gbs: node.nvlink_gbs(),
        pcie_gbs: node.pcie.gbs(),
        cpus: node.sockets.len(),
        tree: sockets.iter().map(|&cpu| in_words(&host, cpu)).collect(),
        drawing: sockets.iter().flat_map(|&cpu| draw(&host, cpu, ["", ""])).collect(),
        nvlink_domain_nodes: node.nvlink_domain_nodes,
        node_groups: setup.groups.len(),
        rails: rails.nics.iter().map(rail).collect(),
        nodes: fabric.nodes,
        tiers: fabric.tiers(),
        leaves: fabric.switches_in(..1),
        spines: fabric.switches_in(1..2),
        cores: fabric.switches_in(2..),
        switch_links: fabric
            .graph
            .edge_indices()
            .filter(|&link| fabric.joins_switches(link))
            .count()
            / 2,
        topology: name_of(setup.fabric.topology, &Topology::NAMES).into(),
        planes: fabric.planes,
        sites: setup.fabric.sites.map_or(1, |sites| sites.count),
        transport: transport.recovery.name().into(),
        stand_ins: transport.stand_ins.clone(),
        routing: name_of(setup.fabric.routing, &Routing::NAMES).into(),
        flow_control: name_of(transport.flow_control, &FlowControl::NAMES).into(),
        congestion_control: transport
            .congestion
            .as_ref()
            .map_or("none".into(), |congestion| congestion.name.clone()),
        oversubscription: oversubscription(&fabric),
        tier_oversubscription: tier_oversubscription(&fabric),
        switches_are_assumed: !setup.fabric.stated.shape_the_switches(),
        hides_switches: false,
        gpus_per_leaf_group: node.gpus * nodes_near_first(&fabric, 0),
        gpus_per_pod: node.gpus * nodes_near_first(&fabric, 1),
        pfc: (transport.flow_control == FlowControl::Pfc).then(|| Pfc {
            buffer_bytes: buffers.size().0,
            headroom_bytes: buffers
                .headroom(Cable {
                    rate: setup.fabric.port_rate,
                    delay: setup.fabric.tier(0).link_delay,
                })
                .0,
            even_share_bytes: buffers.even_share(),
            ecn_below_bytes: buffers.ecn_bound(),
        }),
        faults: setup.faults.len(),
        library: format!("{} {}", setup.library.name, setup.library.version),
        cases: scenario.cases.len(),
        assumed: setup.assumed.iter().filter(has_network).cloned().collect(),
        guessed: guessed(node),
        drawings: [Drawing::of_node(&host, |_| 0.0)]
            .into_iter()
            .chain((rails.count() > 0).then(|| Drawing::of_fabric(&fabric, |_| 0.0)))
            .collect(),
    })
}

fn guessed(NodeSpec { gpu, platform, .. }: &NodeSpec) -> Vec<String> {
    let marks = [
        ("links", gpu.links.as_ref().map(|figure| figure.mark)),
        ("link_rate", gpu.link_rate.as_ref().map(|figure| figure.mark)),
        ("pcie_rate", Some(platform.pcie_rate.mark)),
        ("gpus_per_switch", Some(platform.gpus_per_switch.mark)),
        ("gpus_per_socket", Some(platform.gpus_per_socket.mark)),
        ("socket_rate", Some(platform.socket_rate.mark)),
        ("c2c_rate", platform.c2c_rate.as_ref().map(|figure| figure.mark)),
    ];
    marks
        .into_iter()
        .filter(|&(_, mark)| mark == Some(Mark::Guessed))
        .map(|(name, _)| name.into())
        .collect()
}

fn first_leaf(fabric: &Fabric) -> Option<NodeIndex> {
    let port = (fabric.rails > 0).then(|| fabric.port((NodeId(0), NicId(0)), 0))??;
    Some(fabric.ends(port.uplink).1)
}

fn oversubscription(fabric: &Fabric) -> Option<f64> {
    let links = fabric.graph.edges(first_leaf(fabric)?);
    let gbs = |upward: bool| {
        links
            .clone()
            .filter(|link| fabric.joins_switches(link.id()) == upward)
            .map(|link| link.weight().rate.gbs())
            .sum::<f64>()
    };
    (gbs(true) > 0.0).then(|| gbs(false) / gbs(true))
}

/// A cable to a switch of the same tier, which only a graph has, counts as an uplink.
fn tier_oversubscription(fabric: &Fabric) -> Vec<f64> {
    let mut highest = vec![0.0_f64; fabric.tiers()];
    for (index, switch) in fabric.switches.iter().enumerate() {
        let mut down = 0.0;
        let mut up = 0.0;
        for link in fabric.graph.edges(NodeIndex::new(fabric.nic_count() + index)) {
            if fabric.switch(link.target()).is_some_and(|far| far.tier >= switch.tier) {
                up += link.weight().rate.gbs();
            } else {
                down += link.weight().rate.gbs();
            }
        }
        if up > 0.0 {
            highest[switch.tier] = highest[switch.tier].max(down / up);
        }
    }
    highest.retain(|&ratio| ratio > 0.0);
    highest
}

/// How many nodes the first leaf reaches through switches of no higher tier than this.
fn nodes_near_first(fabric: &Fabric, tier: usize) -> usize {
    let low = NodeFiltered::from_fn(&fabric.graph, |vertex| {
        fabric.switch(vertex).is_some_and(|switch| switch.tier <= tier)
    });
    let switches = first_leaf(fabric).into_iter().flat_map(|leaf| Bfs::new(&low, leaf).iter(&low));
    let nics = switches
        .flat_map(|switch| fabric.graph.neighbors(switch))
        .filter_map(|vertex| fabric.endpoint(vertex));
    nics.map(|(node, _)| node).collect::<std::collections::BTreeSet<_>>().len()
}
