//! Everything that transfers compete for, numbered densely.

use petgraph::graph::EdgeIndex;

use crate::cluster::{Cluster, NodeGraph};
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
    /// One direction of a cable of the fabric.
    Cable(EdgeIndex),
    Pool(Pool),
    /// A sample's share of the uplinks of all blocks like this one.
    Sampled(Pool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Link(EdgeIndex),
    /// A NIC moving data between memory and its port.
    NicEngine(NicId, Direction),
    /// A GPU's traffic through the NVSwitch's adder.
    Nvls(GpuId, Direction),
    /// The host memory that stages data for a socket's GPUs.
    Staging(usize),
    /// A GPU's memory, as it adds blocks.
    Memory(GpuId),
    /// A thread block.
    Channel(GpuId, usize),
}

#[derive(Clone, Debug)]
pub struct Resources {
    channels: usize,
    /// Where each kind of [`Part`] starts within a node, and then the node's total.
    starts: [usize; 7],
    first_cable: usize,
    first_pool: usize,
    first_sampled: usize,
    sampled: Vec<Pool>,
}

impl Resources {
    /// For the first `nodes` nodes. A `pooled` fabric has pools in place of cables between switches.
    pub fn new(
        cluster: &Cluster,
        nodes: usize,
        channels: usize,
        pooled: bool,
        sampled: Vec<Pool>,
    ) -> Self {
        let most = |count: fn(&NodeGraph) -> usize| {
            cluster.hosts.kinds.iter().map(|host| count(&host.graph)).max().unwrap_or(0)
        };
        let (gpus, nics, fabric) =
            (most(NodeGraph::gpu_count), cluster.fabric.rails, &cluster.fabric);
        let counts = [
            most(|node| node.graph.edge_count()),
            2 * nics,
            2 * gpus,
            most(NodeGraph::socket_count),
            gpus,
            gpus * channels,
        ];
        let mut starts = [0; 7];
        for (kind, count) in counts.into_iter().enumerate() {
            starts[kind + 1] = starts[kind] + count;
        }
        let (cables, pools) = if pooled {
            (
                (2 * nodes * nics * fabric.planes).min(fabric.graph.edge_count()),
                2 * fabric.blocks.len(),
            )
        } else {
            (fabric.graph.edge_count(), 0)
        };
        let first_cable = nodes * starts[6];
        Self {
            channels,
            starts,
            first_cable,
            first_pool: first_cable + cables,
            first_sampled: first_cable + cables + pools,
            sampled,
        }
    }

    pub fn count(&self) -> usize {
        self.first_sampled + self.sampled.len()
    }

    pub fn first_sampled(&self) -> usize {
        self.first_sampled
    }

    pub fn of_node(&self, node: NodeId, part: Part) -> ResourceId {
        let (kind, offset) = match part {
            Part::Link(link) => (0, link.index()),
            Part::NicEngine(nic, direction) => (1, 2 * nic.index() + direction as usize),
            Part::Nvls(gpu, direction) => (2, 2 * gpu.index() + direction as usize),
            Part::Staging(socket) => (3, socket),
            Part::Memory(gpu) => (4, gpu.index()),
            Part::Channel(gpu, channel) => (5, gpu.index() * self.channels + channel),
        };
        ResourceId::new(node.index() * self.starts[6] + self.starts[kind] + offset)
    }

    pub fn of_cable(&self, link: EdgeIndex) -> ResourceId {
        ResourceId::new(self.first_cable + link.index())
    }

    pub fn of_pool(&self, pool: Pool) -> ResourceId {
        ResourceId::new(self.first_pool + 2 * pool.block + usize::from(pool.upward))
    }

    pub fn resource(&self, id: ResourceId) -> Resource {
        if let Some(sampled) = id.index().checked_sub(self.first_sampled) {
            return Resource::Sampled(self.sampled[sampled]);
        } else if let Some(pool) = id.index().checked_sub(self.first_pool) {
            return Resource::Pool(Pool { block: pool / 2, upward: pool % 2 == 1 });
        } else if let Some(cable) = id.index().checked_sub(self.first_cable) {
            return Resource::Cable(EdgeIndex::new(cable));
        }
        let (node, within) = (id.index() / self.starts[6], id.index() % self.starts[6]);
        let kind = self.starts.partition_point(|&start| start <= within) - 1;
        let offset = within - self.starts[kind];
        let direction = [Direction::Out, Direction::In][offset % 2];
        let part = match kind {
            0 => Part::Link(EdgeIndex::new(offset)),
            1 => Part::NicEngine(NicId::new(offset / 2), direction),
            2 => Part::Nvls(GpuId::new(offset / 2), direction),
            3 => Part::Staging(offset),
            4 => Part::Memory(GpuId::new(offset)),
            _ => Part::Channel(GpuId::new(offset / self.channels), offset % self.channels),
        };
        Resource::OfNode(NodeId::new(node), part)
    }
}
