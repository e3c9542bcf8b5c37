//! Everything that transfers compete for, numbered densely.

use petgraph::graph::EdgeIndex;

use crate::base::units::{GpuId, NicId, NodeId, id};
use crate::model::cluster::{Cluster, NodeGraph};
use crate::model::routing::UplinkPool;

id!(/** An index into [`Resources`]. */ ResourceId(u32));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    OfNode(NodeId, NodePart),
    /// One direction of a cable of the fabric.
    Cable(EdgeIndex),
    Pool(UplinkPool),
    /// A share of the uplinks of all pods like this one.
    PoolShare(UplinkPool),
}

impl Resource {
    pub fn is_of_one_communicator(self) -> bool {
        matches!(self, Self::OfNode(_, NodePart::Channel(..) | NodePart::Proxy(..)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodePart {
    Link(EdgeIndex),
    /// A NIC moving data between memory and its port.
    NicEngine(NicId, Direction),
    /// A GPU's traffic through the NVSwitch's reduction engine.
    Nvls(GpuId, Direction),
    /// The host memory that stages data for a socket's GPUs.
    Staging(usize),
    /// A GPU's memory, as it reduces blocks.
    Memory(GpuId),
    /// The CPU thread that posts a GPU's slices to the network. Each communicator has its own.
    Proxy(GpuId, usize),
    /// A thread block.
    Channel(GpuId, usize),
}

#[derive(Clone, Debug)]
pub struct Resources {
    channels: usize,
    proxies: usize,
    /// Where each kind of [`NodePart`] starts within a node, and then the node's total.
    starts: [usize; 8],
    first_cable: usize,
    first_pool: usize,
    first_share: usize,
    shares: Vec<UplinkPool>,
}

impl Resources {
    /// For the first `nodes` nodes. A `pooled` fabric has pools in place of cables between switches.
    pub fn new(
        cluster: &Cluster,
        nodes: usize,
        [channels, proxies]: [usize; 2],
        pooled: bool,
        shares: Vec<UplinkPool>,
    ) -> Self {
        let most = |count: fn(&NodeGraph) -> usize| {
            cluster.hosts.kinds.iter().map(|host| count(&host.graph)).max().unwrap_or(0)
        };
        let gpus = most(NodeGraph::gpu_count);
        let nics = cluster.fabric.rails;
        let fabric = &cluster.fabric;
        let counts = [
            most(|node| node.graph.edge_count()),
            2 * nics,
            2 * gpus,
            most(NodeGraph::socket_count),
            gpus,
            gpus * proxies,
            gpus * channels,
        ];
        let mut starts = [0; 8];
        for (kind, count) in counts.into_iter().enumerate() {
            starts[kind + 1] = starts[kind] + count;
        }
        let (cables, pools) = if pooled {
            (
                (2 * nodes * nics * fabric.planes).min(fabric.graph.edge_count()),
                2 * fabric.pods.len(),
            )
        } else {
            (fabric.graph.edge_count(), 0)
        };
        let first_cable = nodes * starts[7];
        Self {
            channels,
            proxies,
            starts,
            first_cable,
            first_pool: first_cable + cables,
            first_share: first_cable + cables + pools,
            shares,
        }
    }

    pub fn count(&self) -> usize {
        self.first_share + self.shares.len()
    }

    /// All from this one on are between NICs.
    pub fn first_of_fabric(&self) -> usize {
        self.first_cable
    }

    pub fn first_share(&self) -> usize {
        self.first_share
    }

    pub fn of_node(&self, node: NodeId, part: NodePart) -> ResourceId {
        let (kind, offset) = match part {
            NodePart::Link(link) => (0, link.index()),
            NodePart::NicEngine(nic, direction) => (1, 2 * nic.index() + direction as usize),
            NodePart::Nvls(gpu, direction) => (2, 2 * gpu.index() + direction as usize),
            NodePart::Staging(socket) => (3, socket),
            NodePart::Memory(gpu) => (4, gpu.index()),
            NodePart::Proxy(gpu, proxy) => (5, gpu.index() * self.proxies + proxy),
            NodePart::Channel(gpu, channel) => (6, gpu.index() * self.channels + channel),
        };
        ResourceId::new(node.index() * self.starts[7] + self.starts[kind] + offset)
    }

    pub fn of_cable(&self, link: EdgeIndex) -> ResourceId {
        ResourceId::new(self.first_cable + link.index())
    }

    pub fn of_pool(&self, pool: UplinkPool) -> ResourceId {
        ResourceId::new(self.first_pool + 2 * pool.pod + usize::from(pool.upward))
    }

    /// It must have a number here.
    pub fn id_of(&self, resource: Resource) -> ResourceId {
        match resource {
            Resource::OfNode(node, part) => self.of_node(node, part),
            Resource::Cable(link) => self.of_cable(link),
            Resource::Pool(pool) | Resource::PoolShare(pool) => self.of_pool(pool),
        }
    }

    pub fn resource(&self, id: ResourceId) -> Resource {
        if let Some(share) = id.index().checked_sub(self.first_share) {
            return Resource::PoolShare(self.shares[share]);
        } else if let Some(pool) = id.index().checked_sub(self.first_pool) {
            return Resource::Pool(UplinkPool { pod: pool / 2, upward: pool % 2 == 1 });
        } else if let Some(cable) = id.index().checked_sub(self.first_cable) {
            return Resource::Cable(EdgeIndex::new(cable));
        }
        let node = id.index() / self.starts[7];
        let within = id.index() % self.starts[7];
        let kind = self.starts.partition_point(|&start| start <= within) - 1;
        let offset = within - self.starts[kind];
        let direction = [Direction::Out, Direction::In][offset % 2];
        let part = match kind {
            0 => NodePart::Link(EdgeIndex::new(offset)),
            1 => NodePart::NicEngine(NicId::new(offset / 2), direction),
            2 => NodePart::Nvls(GpuId::new(offset / 2), direction),
            3 => NodePart::Staging(offset),
            4 => NodePart::Memory(GpuId::new(offset)),
            5 => NodePart::Proxy(GpuId::new(offset / self.proxies), offset % self.proxies),
            _ => NodePart::Channel(GpuId::new(offset / self.channels), offset % self.channels),
        };
        Resource::OfNode(NodeId::new(node), part)
    }
}
