//! Everything that transfers compete for, numbered densely.

use petgraph::graph::EdgeIndex;

use crate::cluster::Cluster;
use crate::routing::Pool;
use crate::units::{GpuId, NicId, NodeId, id};

id!(/** An index into [`Resources`]. */ ResourceId(u32));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    OfNode(NodeId, Part),
    Pool(Pool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Link(EdgeIndex),
    /// A NIC moving data between memory and its port.
    NicEngine(NicId, Direction),
    /// The cable between a NIC and its leaf.
    Port(NicId, Direction),
    /// A GPU's traffic through the NVSwitch's adder.
    Nvls(GpuId, Direction),
    /// The host memory that stages data for a socket's GPUs.
    Staging(usize),
    /// A thread block.
    Channel(GpuId, u8),
}

#[derive(Clone, Debug)]
pub struct Resources {
    nodes: usize,
    channels: usize,
    pools: usize,
    /// Where each kind of [`Part`] starts within a node, and then the node's total.
    starts: [usize; 7],
}

impl Resources {
    pub fn new(cluster: &Cluster, nodes: usize, channels: usize) -> Self {
        let (gpus, nics) = (cluster.node.gpu_count(), cluster.node.nics().len());
        let counts =
            [cluster.node.graph.edge_count(), 2 * nics, 2 * nics, 2 * gpus, gpus, gpus * channels];
        let mut starts = [0; 7];
        for (kind, count) in counts.into_iter().enumerate() {
            starts[kind + 1] = starts[kind] + count;
        }
        Self { nodes, channels, pools: 2 * cluster.fabric.blocks.len(), starts }
    }

    pub fn count(&self) -> usize {
        self.nodes * self.starts[6] + self.pools
    }

    pub fn of_node(&self, node: NodeId, part: Part) -> ResourceId {
        let (kind, offset) = match part {
            Part::Link(link) => (0, link.index()),
            Part::NicEngine(nic, direction) => (1, 2 * nic.index() + direction as usize),
            Part::Port(nic, direction) => (2, 2 * nic.index() + direction as usize),
            Part::Nvls(gpu, direction) => (3, 2 * gpu.index() + direction as usize),
            Part::Staging(socket) => (4, socket),
            Part::Channel(gpu, channel) => (5, gpu.index() * self.channels + usize::from(channel)),
        };
        ResourceId::new(node.index() * self.starts[6] + self.starts[kind] + offset)
    }

    pub fn of_pool(&self, pool: Pool) -> ResourceId {
        ResourceId::new(self.nodes * self.starts[6] + 2 * pool.block + usize::from(pool.upward))
    }

    pub fn resource(&self, id: ResourceId) -> Resource {
        if let Some(pool) = id.index().checked_sub(self.nodes * self.starts[6]) {
            return Resource::Pool(Pool { block: pool / 2, upward: pool % 2 == 1 });
        }
        let (node, within) = (id.index() / self.starts[6], id.index() % self.starts[6]);
        let kind = self.starts.partition_point(|&start| start <= within) - 1;
        let offset = within - self.starts[kind];
        let direction = [Direction::Out, Direction::In][offset % 2];
        let part = match kind {
            0 => Part::Link(EdgeIndex::new(offset)),
            1 => Part::NicEngine(NicId::new(offset / 2), direction),
            2 => Part::Port(NicId::new(offset / 2), direction),
            3 => Part::Nvls(GpuId::new(offset / 2), direction),
            4 => Part::Staging(offset),
            _ => Part::Channel(GpuId::new(offset / self.channels), (offset % self.channels) as u8),
        };
        Resource::OfNode(NodeId::new(node), part)
    }
}
