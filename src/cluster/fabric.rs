//! The network between NICs: a non-blocking, rail-optimised Clos of as many tiers as it takes.

use petgraph::graph::{DiGraph, NodeIndex};

use crate::error::{Error, Result};
use crate::scenario::{FabricSpec, Placement};
use crate::units::{NicId, NodeId, Rate};

/// The switches of one tier that serve the same leaves. Each leaf is a block of its own.
#[derive(Clone, Debug)]
pub struct Block {
    /// 0 for a leaf.
    pub tier: usize,
    pub switches: Vec<NodeIndex>,
    /// The block that its uplinks lead to.
    pub parent: Option<usize>,
    pub uplinks: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Fabric {
    /// Switches, weighted by tier, and the cables between them, each pointing up.
    pub graph: DiGraph<usize, Rate>,
    pub blocks: Vec<Block>,
    pub nodes: usize,
    rails: usize,
    /// The block of each NIC's leaf.
    leaf_of: Vec<u32>,
}

impl Fabric {
    pub fn build(spec: &FabricSpec, nodes: usize, rails: usize, rate: Rate) -> Result<Self> {
        let mut fabric = Self { nodes, rails, ..Self::default() };
        if rails == 0 {
            return Ok(fabric);
        }
        let ports = spec.switch_ports;
        let spread = spec.placement == Placement::Spread && nodes > 1;
        if nodes * rails <= ports && !spread && spec.tiers.is_none_or(|tiers| tiers == 1) {
            fabric.add_block(0, 1);
            fabric.leaf_of = vec![0; nodes * rails];
            return Ok(fabric);
        }
        let per_leaf = ports / 2;
        let groups = nodes.div_ceil(per_leaf).max(if spread { 2 } else { 1 });
        let mut level: Vec<usize> = (0..groups * rails).map(|_| fabric.add_block(0, 1)).collect();
        for node in 0..nodes {
            let group = if spread { node % groups } else { node / per_leaf };
            fabric.leaf_of.extend((0..rails).map(|rail| (group * rails + rail) as u32));
        }
        for tier in 1.. {
            let is_top = level.len() <= ports && spec.tiers.is_none_or(|tiers| tier + 1 >= tiers);
            if spec.tiers.is_some_and(|tiers| tier >= tiers) {
                return Err(Error::bad_input(format!(
                    "`fabric.tiers` is {tier}, too few for {nodes} nodes of {rails} rails on {ports}-port switches{}",
                    if spread { " with spread placement" } else { "" }
                )));
            }
            let fan_in = if is_top { ports } else { ports / 2 };
            level = level
                .chunks(fan_in)
                .map(|children| fabric.add_parent(children, ports / 2, fan_in, is_top, rate))
                .collect();
            if is_top {
                break;
            }
        }
        Ok(fabric)
    }

    fn add_block(&mut self, tier: usize, switches: usize) -> usize {
        let switches = (0..switches).map(|_| self.graph.add_node(tier)).collect();
        self.blocks.push(Block { tier, switches, parent: None, uplinks: 0 });
        self.blocks.len() - 1
    }

    /// Adds the switches above some blocks. Like-numbered switches of those blocks share a set of
    /// upper switches; at the top that set is the smallest that takes their uplinks evenly.
    fn add_parent(
        &mut self,
        children: &[usize],
        uplinks: usize,
        down_ports: usize,
        is_top: bool,
        rate: Rate,
    ) -> usize {
        let takes_all = |set: &usize| {
            uplinks.is_multiple_of(*set) && children.len() * uplinks / set <= down_ports
        };
        let set = (1..uplinks).find(takes_all).filter(|_| is_top).unwrap_or(uplinks);
        let Block { tier, ref switches, .. } = self.blocks[children[0]];
        let parent = self.add_block(tier + 1, switches.len() * set);
        for &child in children {
            for (position, &lower) in self.blocks[child].switches.iter().enumerate() {
                for uplink in 0..uplinks {
                    self.graph.add_edge(
                        lower,
                        self.blocks[parent].switches[position * set + uplink % set],
                        rate,
                    );
                }
            }
            self.blocks[child].parent = Some(parent);
            self.blocks[child].uplinks = self.blocks[child].switches.len() * uplinks;
        }
        parent
    }

    /// The block of the leaf that a NIC is cabled to.
    pub fn leaf(&self, node: NodeId, nic: NicId) -> usize {
        self.leaf_of[node.index() * self.rails + nic.index()] as usize
    }

    pub fn block_name(&self, block: usize) -> String {
        let tier = self.blocks[block].tier;
        let number = self.blocks[..block].iter().filter(|other| other.tier == tier).count();
        if tier == 0 {
            format!("leaf {number}")
        } else {
            format!("pod {number} of tier {}", tier + 1)
        }
    }

    pub fn switches_in(&self, tiers: impl std::ops::RangeBounds<usize>) -> usize {
        self.graph.node_weights().filter(|tier| tiers.contains(tier)).count()
    }

    pub fn tiers(&self) -> usize {
        self.blocks.last().map_or(0, |top| top.tier + 1)
    }
}
