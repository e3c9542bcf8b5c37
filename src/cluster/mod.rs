//! The hardware as graphs: one for the inside of a node, and one for the fabric between nodes.

mod fabric;
mod node;

pub use fabric::Fabric;
pub use node::{Device, Distance, Links, Medium, NodeGraph, reverse};

use crate::error::Result;
use crate::scenario::Setup;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub node: NodeGraph,
    pub fabric: Fabric,
}

impl Cluster {
    /// The cluster of a setup, with `nodes` nodes unless its fabric has a size of its own.
    pub fn build(setup: &Setup, nodes: usize) -> Result<Self> {
        let nodes = setup.fabric.nodes.unwrap_or(nodes);
        let fabric = Fabric::build(&setup.fabric, nodes, setup.rails.count(), setup.rails.rate)?;
        Ok(Self { node: NodeGraph::build(setup), fabric })
    }
}
