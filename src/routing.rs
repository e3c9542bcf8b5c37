//! The way through the fabric from one NIC to another.
//!
//! Adaptive routing keeps a block's uplinks equally loaded, so they act as one pooled link.

use smallvec::SmallVec;

use crate::cluster::Fabric;
use crate::units::{NicId, NodeId};

/// All the uplinks of one block, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub block: usize,
    pub upward: bool,
}

/// The pools between two NICs. The route meets one switch more than it has pools.
pub fn route(fabric: &Fabric, from: (NodeId, NicId), to: (NodeId, NicId)) -> SmallVec<[Pool; 6]> {
    let (mut near, mut far) = (fabric.leaf(from.0, from.1), fabric.leaf(to.0, to.1));
    let mut pools = SmallVec::new();
    while near != far {
        pools.extend([Pool { block: near, upward: true }, Pool { block: far, upward: false }]);
        [near, far] =
            [near, far].map(|block| fabric.blocks[block].parent.expect("one block is on top"));
    }
    pools
}
