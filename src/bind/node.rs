//! What a transfer loads inside a node.

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::{Binder, Direction, Load, Part, Path, Place};
use crate::cluster::{Device, Distance, reverse};
use crate::schedule::{NicUse, Protocol, Task, Transfer, Via};
use crate::units::{GpuId, NodeId};

impl Binder<'_> {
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

    pub(super) fn through_adder(
        &self,
        transfer: &Transfer,
        (node, gpu): Place,
        direction: Direction,
        path: &mut Path,
    ) {
        let up = self.cluster.node.switch_link(gpu).expect("NVLS runs through an NVSwitch");
        if direction == Direction::Out {
            let channel = self.channel(transfer, gpu);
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

    /// Loads what every send by a GPU does, whatever its transport.
    pub(super) fn copy_out(&self, transfer: &Transfer, (node, gpu): Place, path: &mut Path) {
        path.write.push(self.load(node, self.channel(transfer, gpu), self.channel_cost(transfer)));
        if transfer.copy.task == Task::BesideNvls {
            path.write.push(self.load(
                node,
                Part::Nvls(gpu, Direction::Out),
                self.costs.nvls_tree_cost * self.nvls_per_byte(gpu),
            ));
        }
        // A message's fence is the wait that its channel is charged for, so it is not a delay as well.
        let is_message = matches!(transfer.copy.task, Task::Message { .. });
        path.latency =
            self.costs.step(if is_message { Protocol::LL } else { transfer.copy.protocol });
        path.credit_latency = self.costs.step(Protocol::LL);
    }

    pub(super) fn within_node(&self, transfer: &Transfer, from: Place, to: GpuId, path: &mut Path) {
        let graph = &self.cluster.node;
        let (node, wire) = (from.0, transfer.copy.protocol.wire_ratio());
        match transfer.via {
            Via::OwnMemory => (path.latency, path.credit_latency) = (0.0, 0.0),
            Via::NvLink => self.over_nvlink(transfer, from, to, path),
            Via::Pcie => {
                self.load_links(
                    node,
                    &graph.host_path(graph.gpu(from.1), graph.gpu(to)),
                    wire,
                    &mut path.write,
                );
                path.latency += self.costs.pcie_latency;
            }
            Via::HostMemory => {
                let cpu = self.stage(from, Direction::Out, wire, &mut path.write);
                self.load_links(
                    node,
                    &graph.host_path(cpu, graph.gpu(to)),
                    wire,
                    &mut path.forward,
                );
                self.slow_to_staging(path.forward.last_mut());
                path.latency += self.costs.pcie_latency;
            }
            Via::Net(_) | Via::Sharp(_) => unreachable!("it leaves the node"),
        }
    }

    fn channel_cost(&self, transfer: &Transfer) -> f64 {
        let copy = self.costs.channel_per_byte(transfer.copy.protocol);
        match transfer.copy.task {
            Task::Stream | Task::BesideNvls | Task::Raw { .. } => copy,
            Task::RingLoop { steps } => copy + self.costs.drain_per_byte / f64::from(steps),
            Task::Message { peers } => {
                let waits =
                    transfer.copy.protocol == Protocol::Simple && transfer.via != Via::OwnMemory;
                let wait = if waits { self.costs.message_sync / f64::from(peers) } else { 0.0 };
                copy * self.costs.message_cost + wait / transfer.slice_bytes()
            }
        }
    }

    pub(super) fn over_nvlink(
        &self,
        transfer: &Transfer,
        (node, from): Place,
        to: GpuId,
        path: &mut Path,
    ) {
        let links =
            self.cluster.node.nvlink_path(from, to).expect("a plan uses only links that exist");
        let first = path.write.len();
        self.load_links(node, &links, transfer.copy.protocol.wire_ratio(), &mut path.write);
        if let Task::RingLoop { steps } = transfer.copy.task {
            // A GPU's channels move in step, so its link idles while they all copy a last chunk out.
            let sharing =
                self.lane_counts[transfer.job.index()] as f64 * self.cluster.node.share_of_nvlink();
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

    fn channel(&self, transfer: &Transfer, gpu: GpuId) -> Part {
        Part::Channel(
            gpu,
            self.first_channels[transfer.job.index()] + usize::from(transfer.copy.channel),
        )
    }

    /// Loads a NIC, and the way between it and a GPU. By itself the NIC takes `per_byte`.
    pub(super) fn beside_nic(
        &self,
        transfer: &Transfer,
        place: Place,
        using: NicUse,
        direction: Direction,
        mut per_byte: f64,
        path: &mut Path,
    ) {
        let (graph, wire) = (&self.cluster.node, transfer.copy.protocol.wire_ratio());
        let leg = if direction == Direction::In && self.packets {
            &mut path.receive
        } else {
            &mut path.forward
        };
        let memory = match (using.gdr, direction) {
            (true, _) => graph.gpu(place.1),
            (false, Direction::Out) => self.stage(place, direction, wire, &mut path.write),
            (false, Direction::In) => self.stage(place, direction, wire, leg),
        };
        let links = match direction {
            Direction::Out => graph.host_path(memory, graph.nic(using.nic)),
            Direction::In => graph.host_path(graph.nic(using.nic), memory),
        };
        self.load_links(place.0, &links, wire, leg);
        if using.gdr
            && direction == Direction::Out
            && graph.distance(&links) >= Distance::ThroughCpu
        {
            // A NIC has only so many reads outstanding, and a CPU lengthens each. Writes do not wait.
            let own_link = &graph.graph[links[links.len() - 1]];
            per_byte =
                per_byte.max(own_link.rate.scaled(self.costs.cpu_read_efficiency).picos_per_byte());
        }
        leg.push(self.load(place.0, Part::NicEngine(using.nic, direction), wire * per_byte));
    }
}
