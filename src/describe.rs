//! What was understood of a scenario's hardware.

use serde::Serialize;

use crate::catalog::{Interconnect, Mark};
use crate::cluster::Cluster;
use crate::error::{Result, name_of};
use crate::scenario::{NodeSpec, Scenario};

/// A cluster with every default filled in.
#[derive(Clone, Debug, PartialEq, Serialize)]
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
    /// The collective library and its version.
    pub library: String,
    /// How many cases the scenario has.
    pub cases: usize,
    /// The scenario keys that took their default.
    pub assumed: Vec<String>,
    /// The figures of this GPU and its platform that are marked as guessed in `models/`.
    pub guessed: Vec<String>,
}

/// One NIC of each node.
#[derive(Clone, Debug, PartialEq, Serialize)]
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
    let (node, rails) = (&setup.node, &setup.rails);
    let largest = scenario.cases.iter().flatten().map(|case| case.nodes).max().unwrap_or(1);
    let Cluster { node: graph, fabric } = Cluster::build(setup, largest)?;
    let rail = |nic| Rail {
        name: rails.name(nic),
        rate_gbit_s: rails.rate.gbit_s(),
        link: rails.link_name.clone(),
        near_gpu: rails.near_gpu[nic.index()].index(),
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
        pcie_gbs: *node.platform.pcie_rate,
        rails: graph.nics().map(rail).collect(),
        nodes: fabric.nodes,
        tiers: fabric.tiers(),
        leaves: fabric.switches_in(..1),
        spines: fabric.switches_in(1..2),
        cores: fabric.switches_in(2..),
        switch_links: fabric.graph.edge_count(),
        library: format!("{} {}", setup.library.name, setup.library.version),
        cases: scenario.cases.len(),
        assumed: setup.assumed.iter().filter(has_network).cloned().collect(),
        guessed: guessed(node),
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
