//! Turns a transfer into the resources it loads and the delays it meets. This is the model of the
//! node, and every engine shares it.

mod costs;
mod resource;

use petgraph::graph::{EdgeIndex, NodeIndex};

pub use costs::Costs;
pub use resource::{Direction, Part, Resource, ResourceId, Resources};

use crate::cluster::{Cluster, Device, Distance, Medium, reverse};
use crate::routing;
use crate::scenario::Setup;
use crate::schedule::{End, NetRoute, NicUse, Protocol, Schedule, Task, Transfer, Via};
use crate::units::{GpuId, NodeId, Rank};

/// A resource, and the picoseconds of its time that each byte of payload takes.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub resource: ResourceId,
    pub cost: f64,
}

/// A slice takes two legs, one after the other. In each it loads all the leg's resources at once.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// The sending GPU writes it: to its peer, or to a buffer.
    pub write: Vec<Load>,
    /// A NIC, or the receiving GPU, takes it from that buffer. Empty if there is no buffer.
    pub forward: Vec<Load>,
    /// Picoseconds from the end of the legs until the receiver can use it.
    pub latency: f64,
    /// Picoseconds for word of a free slot to reach the sender.
    pub credit_latency: f64,
}

impl Path {
    pub fn legs(&self) -> [&[Load]; 2] {
        [&self.write, &self.forward]
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        self.write.iter().chain(&self.forward)
    }
}

/// All that an engine knows of the hardware.
pub trait Bind {
    fn resource_count(&self) -> usize;
    fn bind(&self, transfer: &Transfer, path: &mut Path);
}

pub struct Binder<'a> {
    pub resources: Resources,
    cluster: &'a Cluster,
    setup: &'a Setup,
    costs: &'a Costs,
    schedule: &'a Schedule,
    /// Picoseconds a byte on each of the node's links.
    link_costs: Vec<f64>,
}

type Place = (NodeId, GpuId);

impl Bind for Binder<'_> {
    fn resource_count(&self) -> usize {
        self.resources.count()
    }

    fn bind(&self, transfer: &Transfer, path: &mut Path) {
        path.write.clear();
        path.forward.clear();
        let place = |rank: Rank| self.schedule.ranks[rank.index()];
        match (transfer.from, transfer.to) {
            (End::Gpu(from), End::Gpu(to)) => {
                self.between_gpus(transfer, place(from), place(to), path)
            }
            (End::Gpu(rank), _) => self.through_adder(transfer, place(rank), Direction::Out, path),
            (_, End::Gpu(rank)) => self.through_adder(transfer, place(rank), Direction::In, path),
            _ => unreachable!("switches send only to GPUs"),
        }
    }
}

impl<'a> Binder<'a> {
    pub fn new(
        cluster: &'a Cluster,
        setup: &'a Setup,
        costs: &'a Costs,
        schedule: &'a Schedule,
    ) -> Self {
        let nodes = schedule.ranks.iter().map(|(node, _)| node.index() + 1).max().unwrap_or(0);
        let link_costs = cluster.node.graph.edge_weights().map(|link| {
            let efficiency = if link.medium == Medium::NvLink {
                costs.nvlink_efficiency
            } else {
                costs.pcie_efficiency
            };
            link.rate.scaled(efficiency).picos_per_byte()
        });
        let resources = Resources::new(cluster, nodes, schedule.channels);
        Self { resources, cluster, setup, costs, schedule, link_costs: link_costs.collect() }
    }

    fn load(&self, node: NodeId, part: Part, cost: f64) -> Load {
        Load { resource: self.resources.of_node(node, part), cost }
    }

    fn load_links(&self, node: NodeId, links: &[EdgeIndex], wire: f64, leg: &mut Vec<Load>) {
        leg.extend(
            links.iter().map(|&link| {
                self.load(node, Part::Link(link), wire * self.link_costs[link.index()])
            }),
        );
    }

    fn nvls_per_byte(&self, gpu: GpuId) -> f64 {
        let link = self.cluster.node.switch_link(gpu).expect("NVLS runs through an NVSwitch");
        self.cluster.node.graph[link].rate.scaled(self.costs.nvls_efficiency).picos_per_byte()
    }

    fn through_adder(
        &self,
        transfer: &Transfer,
        (node, gpu): Place,
        direction: Direction,
        path: &mut Path,
    ) {
        let up = self.cluster.node.switch_link(gpu).expect("NVLS runs through an NVSwitch");
        if direction == Direction::Out {
            let channel = Part::Channel(gpu, transfer.copy.channel);
            path.write.push(self.load(
                node,
                channel,
                self.costs.channel_per_byte(Protocol::Simple),
            ));
        }
        self.load_links(
            node,
            &[if direction == Direction::Out { up } else { reverse(up) }],
            1.0,
            &mut path.write,
        );
        path.write.push(self.load(node, Part::Nvls(gpu, direction), self.nvls_per_byte(gpu)));
        path.latency = self.costs.nvls_latency;
        path.credit_latency = self.costs.step(Protocol::LL);
    }

    fn between_gpus(&self, transfer: &Transfer, from: Place, to: Place, path: &mut Path) {
        let graph = &self.cluster.node;
        let (node, wire) = (from.0, transfer.copy.protocol.wire_ratio());
        path.write.push(self.load(
            node,
            Part::Channel(from.1, transfer.copy.channel),
            self.channel_cost(transfer),
        ));
        // A message's fence is the wait that its channel is charged for, so it is not a delay as well.
        let is_message = matches!(transfer.copy.task, Task::Message { .. });
        path.latency =
            self.costs.step(if is_message { Protocol::LL } else { transfer.copy.protocol });
        path.credit_latency = self.costs.step(Protocol::LL);
        match transfer.via {
            Via::OwnMemory => (path.latency, path.credit_latency) = (0.0, 0.0),
            Via::NvLink => self.over_nvlink(transfer, from, to.1, path),
            Via::Pcie => {
                self.load_links(
                    node,
                    &graph.host_path(graph.gpu(from.1), graph.gpu(to.1)),
                    wire,
                    &mut path.write,
                );
                path.latency += self.costs.pcie_latency;
            }
            Via::HostMemory => {
                let cpu = self.stage(from, Direction::Out, wire, &mut path.write);
                let links = graph.host_path(cpu, graph.gpu(to.1));
                self.load_links(node, &links, wire, &mut path.forward);
                self.slow_to_staging(path.forward.last_mut());
                path.latency += self.costs.pcie_latency;
            }
            Via::Net(route) => self.over_network(transfer, route, from, to, path),
        }
        if transfer.copy.task == Task::BesideNvls {
            let cost = self.costs.nvls_tree_cost * self.nvls_per_byte(from.1);
            path.write.push(self.load(node, Part::Nvls(from.1, Direction::Out), cost));
        }
    }

    fn channel_cost(&self, transfer: &Transfer) -> f64 {
        let copy = self.costs.channel_per_byte(transfer.copy.protocol);
        match transfer.copy.task {
            Task::Stream | Task::BesideNvls => copy,
            Task::RingLoop { steps } => copy + self.costs.drain_per_byte / f64::from(steps),
            Task::Message { peers } => {
                let waits =
                    transfer.copy.protocol == Protocol::Simple && transfer.via != Via::OwnMemory;
                let wait = if waits { self.costs.message_sync / f64::from(peers) } else { 0.0 };
                copy * self.costs.message_cost + wait / transfer.slice_bytes()
            }
        }
    }

    fn over_nvlink(&self, transfer: &Transfer, (node, from): Place, to: GpuId, path: &mut Path) {
        let links =
            self.cluster.node.nvlink_path(from, to).expect("a plan uses only links that exist");
        let first = path.write.len();
        self.load_links(node, &links, transfer.copy.protocol.wire_ratio(), &mut path.write);
        if let Task::RingLoop { steps } = transfer.copy.task {
            // A GPU's channels move in step, so its link idles while they all copy a last chunk out.
            let sharing = self.schedule.lanes.len() as f64 * self.cluster.node.share_of_nvlink();
            path.write[first].cost +=
                self.costs.drain_per_byte / f64::from(steps) / sharing.max(1.0);
        }
    }

    /// Loads the way between a GPU and the memory of its own CPU, and returns that CPU.
    fn stage(
        &self,
        (node, gpu): Place,
        direction: Direction,
        wire: f64,
        leg: &mut Vec<Load>,
    ) -> NodeIndex {
        let graph = &self.cluster.node;
        let (mut links, cpu) = graph.climb(graph.gpu(gpu));
        if direction == Direction::In {
            links.iter_mut().for_each(|link| *link = reverse(*link));
        }
        let first = leg.len();
        self.load_links(node, &links, wire, leg);
        self.slow_to_staging(leg.get_mut(first));
        // Memory is charged once for each pass through it, to the side that writes.
        if let (Direction::Out, Device::Cpu(socket)) = (direction, graph.graph[cpu]) {
            leg.push(self.load(node, Part::Staging(socket), wire * self.costs.staging_per_byte));
        }
        cpu
    }

    /// A GPU's own loads and stores use its link less well than a NIC's bulk transfers do.
    fn slow_to_staging(&self, gpu_link: Option<&mut Load>) {
        gpu_link.into_iter().for_each(|load| {
            load.cost *= self.costs.pcie_efficiency / self.costs.staging_efficiency
        });
    }

    fn over_network(
        &self,
        transfer: &Transfer,
        route: NetRoute,
        from: Place,
        to: Place,
        path: &mut Path,
    ) {
        let (protocol, costs) = (transfer.copy.protocol, self.costs);
        if let Some(relay) = route.relay {
            self.over_nvlink(transfer, from, relay, path);
        }
        let sender = (from.0, route.relay.unwrap_or(from.1));
        self.beside_nic(sender, route.out, Direction::Out, route.sockets, protocol, path);
        self.beside_nic(to, route.into, Direction::In, route.sockets, protocol, path);

        let (fabric, rails) = (&self.setup.fabric, &self.setup.rails);
        let framing = 1.0 + f64::from(*rails.link.header) / fabric.mtu.as_f64();
        let on_cable = protocol.wire_ratio() * framing * rails.rate.picos_per_byte();
        path.forward.push(self.load(from.0, Part::Port(route.out.nic, Direction::Out), on_cable));
        path.forward.push(self.load(to.0, Part::Port(route.into.nic, Direction::In), on_cable));
        let pools =
            routing::route(&self.cluster.fabric, (from.0, route.out.nic), (to.0, route.into.nic));
        path.forward.extend(pools.iter().map(|&pool| Load {
            resource: self.resources.of_pool(pool),
            cost: on_cable / self.cluster.fabric.blocks[pool.block].uplinks as f64,
        }));
        let switches = pools.len() as f64 + 1.0;
        let flight =
            switches * fabric.switch_delay.as_f64() + (switches + 1.0) * fabric.link_delay.as_f64();
        let crossing =
            flight + if route.sockets { costs.socket_latency } else { costs.nic_latency };
        path.latency +=
            crossing + if protocol == Protocol::Simple { costs.net_simple_latency } else { 0.0 };
        path.credit_latency += crossing;
    }

    /// Loads a NIC, and the way between it and a GPU.
    fn beside_nic(
        &self,
        place: Place,
        using: NicUse,
        direction: Direction,
        sockets: bool,
        protocol: Protocol,
        path: &mut Path,
    ) {
        let (graph, wire) = (&self.cluster.node, protocol.wire_ratio());
        let memory = match (using.gdr, direction) {
            (true, _) => graph.gpu(place.1),
            (false, Direction::Out) => self.stage(place, direction, wire, &mut path.write),
            (false, Direction::In) => self.stage(place, direction, wire, &mut path.forward),
        };
        let links = match direction {
            Direction::Out => graph.host_path(memory, graph.nic(using.nic)),
            Direction::In => graph.host_path(graph.nic(using.nic), memory),
        };
        self.load_links(place.0, &links, wire, &mut path.forward);
        let mut per_byte = self.setup.rails.rate.scaled(self.costs.nic_efficiency).picos_per_byte();
        if sockets {
            per_byte = per_byte.max(self.costs.socket_per_byte);
        } else if using.gdr
            && direction == Direction::Out
            && graph.distance(&links) >= Distance::ThroughCpu
        {
            // A NIC has only so many reads outstanding, and a CPU lengthens each. Writes do not wait.
            let own_link = &graph.graph[links[links.len() - 1]];
            per_byte =
                per_byte.max(own_link.rate.scaled(self.costs.cpu_read_efficiency).picos_per_byte());
        }
        path.forward.push(self.load(
            place.0,
            Part::NicEngine(using.nic, direction),
            wire * per_byte,
        ));
    }
}
