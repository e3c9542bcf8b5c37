//! The hardware as graphs: one for the inside of a node, and one for the fabric between nodes.

mod buffers;
mod clos;
mod dragonfly;
mod explicit;
mod fabric;
mod faults;
mod host;
mod node;
mod picture;
mod roster;

use std::sync::Arc;

pub use buffers::{Buffers, CREDIT, QUANTUM};
pub use fabric::{Cable, Endpoint, Epoch, Fabric, Pod};
pub use host::{Host, Hosts};
pub use node::{Device, Distance, Links, Medium, NodeGraph, reverse};
pub use picture::Drawing;
pub use roster::{Group, Reach, Roster};

use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::base::units::{NodeId, Picos, Rate, short_host};
use crate::model::scenario::{Case, FabricSpec, MAX_GPUS, Placement, Setup, Topology};

const MAX_NICS: usize = 1 << 22;
const MAX_CABLES: f64 = (1 << 24) as f64;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub hosts: Hosts,
    pub fabric: Arc<Fabric>,
    domain_nodes: usize,
}

/// The nodes of one case.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub nodes: Vec<NodeId>,
    /// Further ones, for parameter servers.
    pub servers: Vec<NodeId>,
}

/// The rate of each NIC of each node; none where a node has fewer than others.
type NicRates<'a> = &'a dyn Fn(usize, usize) -> Option<Rate>;

impl Cluster {
    /// The cluster of a setup, with `nodes` nodes unless its fabric has a size of its own.
    pub fn build(setup: &Setup, nodes: usize, seed: u64) -> Result<Self> {
        let spec = &setup.fabric;
        let nodes = setup.fabric.nodes.unwrap_or(nodes);
        let builds: Vec<_> = setup.builds().map(|(_, rails)| &rails.nics).collect();
        let rails = builds.iter().map(|nics| nics.len()).max().unwrap_or(0);
        if nodes * rails * spec.planes.div_ceil(2) > MAX_NICS {
            return Err(Error::bad_input(format!(
                "{nodes} nodes of {rails} rails are past the limit of {MAX_NICS} NICs, each of which counts once for every two planes"
            )));
        }
        let rates: NicRates =
            &|node, rail| builds[setup.build_of(node)].get(rail).map(|nic| nic.rate);
        let mut fabric = match spec.topology {
            Topology::Graph => explicit::build(spec, nodes, rails, rates)?,
            Topology::Dragonfly => dragonfly::build(spec, nodes, rails, rates, seed)?,
            _ => clos::build(spec, nodes, rails, rates, seed)?,
        };
        fabric.epochs = faults::epochs(&fabric, &setup.faults, spec.transport.reroute, seed)?;
        let starts: Vec<Picos> = fabric.epochs.iter().map(|epoch| epoch.from).collect();
        let hosts = Hosts::build(setup, nodes, &starts)?;
        Ok(Self { hosts, fabric: Arc::new(fabric), domain_nodes: setup.node.nvlink_domain_nodes })
    }

    /// A node as it is at the start.
    pub fn host(&self, node: NodeId) -> &Host {
        &self.hosts.kinds[self.hosts.kind(node, 0)]
    }

    /// Which NVLink domain a node is in. Mostly each is in one of its own.
    pub fn domain(&self, node: NodeId) -> usize {
        node.index() / self.domain_nodes
    }

    /// The cluster on which some cases run at once, and the nodes of each case.
    pub fn hosting(cases: &[&Case], seed: u64) -> Result<(Self, Vec<Allocation>)> {
        let setup = &cases[0].setup;
        if let Some(odd) = cases.iter().find(|case| !case.setup.has_hardware_of(setup)) {
            return Err(Error::bad_input(
                "cases that run together must have the same node, rails, fabric and faults",
            )
            .at(&odd.origin));
        }
        let mut names: Vec<&String> = cases.iter().flat_map(|case| &case.hosts).flatten().collect();
        let mut seen = std::collections::BTreeSet::new();
        names.retain(|name| seen.insert(*name));
        let places = listed_places(&names, &setup.fabric.hosts)
            .or_else(|| numbered(&names, setup.fabric.nodes?))
            .unwrap_or_else(|| (0..names.len()).collect());
        let place_of: std::collections::BTreeMap<&String, usize> =
            names.into_iter().zip(places).collect();
        let nodes_of = |case: &&Case| match &case.hosts {
            Some(hosts) => hosts.iter().map(|host| NodeId::new(place_of[host])).collect(),
            None => (0..case.nodes).map(NodeId::new).collect(),
        };
        let mut nodes: Vec<Vec<NodeId>> = cases.iter().map(nodes_of).collect();
        if setup.node.nvlink_domain_nodes > 1 {
            for nodes in nodes.iter_mut() {
                nodes.sort_by_key(|node| node.index() / setup.node.nvlink_domain_nodes);
            }
        }
        let mut needed = nodes.iter().flatten().map(|node| node.index() + 1).max().unwrap_or(1);
        let most = setup.fabric.nodes.unwrap_or(MAX_GPUS / setup.node.gpus);
        if needed > most {
            return Err(Error::bad_input(format!(
                "the cases that run together name {needed} hosts, but the fabric has room for {most}"
            )));
        }
        let allocate = |(case, nodes): (&&Case, Vec<NodeId>)| {
            let has_room =
                case.wants_servers() && setup.rails.count() > 0 && needed + case.servers <= most;
            let first = needed;
            needed += if has_room { case.servers } else { 0 };
            Allocation { nodes, servers: (first..needed).map(NodeId::new).collect() }
        };
        let allocations = cases.iter().zip(nodes).map(allocate).collect();
        Ok((Self::build(setup, needed, seed)?, allocations))
    }
}

/// Each node's place in the racks.
fn slots(spec: &FabricSpec, nodes: usize, seed: u64) -> Vec<usize> {
    let mut slots: Vec<usize> = (0..nodes).collect();
    if spec.placement == Placement::Random {
        Random::new(seed).shuffle(&mut slots);
    }
    slots
}

fn check_cables(between_switches: f64) -> Result<()> {
    match between_switches > MAX_CABLES {
        true => Err(Error::bad_input(format!(
            "the fabric is past the limit of {MAX_CABLES} cables between switches"
        ))),
        false => Ok(()),
    }
}

/// The place of each host among those of the fabric, if they are all there. Domains may be left off.
pub fn listed_places(names: &[&String], hosts: &[String]) -> Option<Vec<usize>> {
    let places_by = |key: fn(&str) -> String| {
        let listed: std::collections::BTreeMap<String, usize> =
            hosts.iter().map(|host| key(host)).zip(0..).collect();
        let places: Vec<usize> =
            names.iter().map(|name| listed.get(&key(name)).copied()).collect::<Option<_>>()?;
        (places.iter().collect::<std::collections::BTreeSet<_>>().len() == places.len())
            .then_some(places)
    };
    if names.is_empty() {
        Some(Vec::new())
    } else {
        places_by(str::to_owned).or_else(|| places_by(short_host))
    }
}

/// The numbers that end some host names, if they tell the hosts apart and fit the fabric.
/// They count from 0, unless the highest shows that they count from 1.
pub fn numbered(names: &[&String], nodes: usize) -> Option<Vec<usize>> {
    let number = |name: &&String| {
        name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse::<usize>().ok()
    };
    let numbers: Vec<usize> = names.iter().map(number).collect::<Option<_>>()?;
    let first = usize::from(numbers.contains(&nodes));
    let places: Vec<usize> = numbers
        .iter()
        .map(|number| number.checked_sub(first).filter(|&place| place < nodes))
        .collect::<Option<_>>()?;
    (places.iter().collect::<std::collections::BTreeSet<_>>().len() == places.len())
        .then_some(places)
}
