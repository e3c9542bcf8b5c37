//! The hardware as graphs: one for the inside of a node, and one for the fabric between nodes.

mod buffers;
mod clos;
mod explicit;
mod fabric;
mod faults;
mod node;

use std::sync::Arc;

pub use buffers::{Buffers, QUANTUM, WRITE_HEADER};
pub use fabric::{Cable, Endpoint, Fabric};
pub use node::{Device, Distance, Links, Medium, NodeGraph, reverse};

use crate::error::{Error, Result};
use crate::scenario::{Case, MAX_GPUS, Setup, Topology};
use crate::units::NodeId;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub node: NodeGraph,
    pub fabric: Arc<Fabric>,
}

impl Cluster {
    /// The cluster of a setup, with `nodes` nodes unless its fabric has a size of its own.
    pub fn build(setup: &Setup, nodes: usize, seed: u64) -> Result<Self> {
        let (spec, nodes, rails) =
            (&setup.fabric, setup.fabric.nodes.unwrap_or(nodes), setup.rails.count());
        let mut fabric = match spec.topology {
            Topology::Graph => explicit::build(spec, nodes, rails)?,
            _ => clos::build(spec, nodes, rails, seed)?,
        };
        fabric.epochs = faults::epochs(&fabric, &setup.faults)?;
        Ok(Self { node: NodeGraph::build(setup), fabric: Arc::new(fabric) })
    }

    /// The cluster on which some cases run at once, and the nodes of each case.
    pub fn hosting(cases: &[&Case], seed: u64) -> Result<(Self, Vec<Vec<NodeId>>)> {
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
        let places = setup
            .fabric
            .nodes
            .and_then(|nodes| numbered(&names, nodes))
            .unwrap_or_else(|| (0..names.len()).collect());
        let place_of: std::collections::BTreeMap<&String, usize> =
            names.into_iter().zip(places).collect();
        let nodes_of = |case: &&Case| match &case.hosts {
            Some(hosts) => hosts.iter().map(|host| NodeId::new(place_of[host])).collect(),
            None => (0..case.nodes).map(NodeId::new).collect(),
        };
        let nodes: Vec<Vec<NodeId>> = cases.iter().map(nodes_of).collect();
        let needed = nodes.iter().flatten().map(|node| node.index() + 1).max().unwrap_or(1);
        let most = setup.fabric.nodes.unwrap_or(MAX_GPUS / setup.node.gpus);
        if needed > most {
            return Err(Error::bad_input(format!(
                "the cases that run together name {needed} hosts, but the fabric has room for {most}"
            )));
        }
        Ok((Self::build(setup, needed, seed)?, nodes))
    }
}

/// The numbers that end some host names, if they tell the hosts apart and fit the fabric.
/// They count from 0, unless the highest shows that they count from 1.
fn numbered(names: &[&String], nodes: usize) -> Option<Vec<usize>> {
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
