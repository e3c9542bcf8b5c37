//! What a transfer loads inside a node.

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::{Costs, Direction, FirstPass, Load, NodePart, Path, Resources};
use crate::base::units::{ByteCost, CommunicatorId, Delay, GpuId, JobId, NodeId, Place};
use crate::model::cluster::{Device, Distance, Host, reverse};
use crate::sim::schedule::{Blocks, NicUse, Protocol, Task, Transfer, Via};

/// The payload of one pass under LL: 8 bytes for each of 512 threads.
const LL_PASS: f64 = 4096.0;

/// The payload of one warp's pass under LL128. NCCL 2.27.7, device/prims_ll128.h, GenericOp.
const LL128_WARP_PASS: f64 = 1920.0;

/// More parts than this are blocks of a rail, which go to its head together.
const MAX_NVLS_HEADS: u32 = 32;

/// The GPU at one end of a transfer, and its node as it is just then.
#[derive(Clone, Copy)]
pub struct BoundGpu<'a> {
    pub node: NodeId,
    pub gpu: GpuId,
    pub host: &'a Host,
    pub costs: &'a Costs,
    pub resources: &'a Resources,
    pub job: JobId,
    pub class: usize,
    pub communicator: CommunicatorId,
    pub channel: usize,
    pub proxy: usize,
    /// The ranks of its operation, and its own place among them.
    pub ranks: (&'a [Place], usize),
    /// How many streams the transfer's operation has.
    pub streams: f64,
}

impl BoundGpu<'_> {
    pub fn load(self, part: NodePart, cost: ByteCost) -> Load {
        Load::new(self.resources.of_node(self.node, part), cost)
    }

    pub fn slowdown(self) -> f64 {
        self.host.slowdown[self.gpu.index()]
    }

    /// Another GPU of the same node.
    pub fn beside(self, gpu: GpuId) -> Self {
        Self { gpu, ..self }
    }

    fn load_links(self, links: &[EdgeIndex], wire: f64, phase: &mut Vec<Load>) {
        phase.extend(
            links.iter().map(|&link| {
                self.load(NodePart::Link(link), self.costs.links[link.index()] * wire)
            }),
        );
    }

    fn load_channel(self, per_byte: ByteCost, path: &mut Path) {
        path.write
            .push(self.load(NodePart::Channel(self.gpu, self.channel), per_byte * self.slowdown()));
    }

    fn switch_link(self) -> EdgeIndex {
        self.host.graph.switch_link(self.gpu).expect("the plan saw an NVSwitch")
    }

    fn nvls_per_byte(self) -> ByteCost {
        self.host.graph.graph[self.switch_link()]
            .rate
            .scaled(self.costs.nvls_efficiency)
            .byte_cost()
    }

    pub fn through_nvswitch(self, transfer: &Transfer, direction: Direction, path: &mut Path) {
        let up = self.switch_link();
        // A head's sum goes back by warps of its own, so only scattering the input takes the channel's time.
        let mut waiting = ByteCost::ZERO;
        if let (Direction::Out, Blocks::Input { parts }) = (direction, transfer.blocks) {
            let heads = f64::from(parts.min(MAX_NVLS_HEADS));
            waiting = (self.costs.nvls_head_wait * heads).per(transfer.slice_bytes());
            self.load_channel(self.costs.nvls_copy_per_byte() + waiting, path);
        }
        let sharing = if transfer.copy.task == Task::NvlsAndNetwork {
            self.costs.nvls_network_cost
        } else {
            1.0
        };
        // The input is scattered in the GPU's own memory first, and then the switch reads it.
        self.load_links(
            &[if direction == Direction::Out { up } else { reverse(up) }],
            1.0,
            &mut path.forward,
        );
        path.forward.push(self.load(
            NodePart::Nvls(self.gpu, direction),
            self.nvls_per_byte() * sharing + waiting / self.streams,
        ));
        path.latency = self.costs.hop_latency + self.costs.protocol_latency(Protocol::Simple);
        path.credit_latency = self.costs.hop_latency;
    }

    /// Loads what every send by a thread block does, whatever its transport.
    pub fn copy_out(self, transfer: &Transfer, path: &mut Path) {
        // An NVLS head sends its sum on by warps of its own.
        if transfer.copy.task != Task::NvlsAndNetwork {
            self.load_channel(self.channel_cost(transfer), path);
        }
        path.latency = self.costs.hop_latency;
        if !matches!(transfer.copy.task, Task::Message { .. }) {
            path.latency += self.costs.protocol_latency(transfer.copy.protocol);
        }
        path.credit_latency = self.costs.hop_latency;
    }

    /// To a GPU of the same node, or of one that NVLink reaches.
    pub fn within_domain(self, transfer: &Transfer, to: Self, path: &mut Path) {
        let graph = &self.host.graph;
        let wire = transfer.copy.protocol.wire_ratio();
        match transfer.via {
            Via::OwnMemory => (path.latency, path.credit_latency) = (Delay::ZERO, Delay::ZERO),
            Via::NvLink => self.over_nvlink(transfer, to, path),
            Via::Through(relay) => {
                self.over_nvlink(transfer, self.beside(relay), path);
                self.beside(relay).over_nvlink(transfer, to, path);
                path.latency += self.costs.hop_latency;
            }
            Via::Pcie => {
                let first = path.write.len();
                self.load_links(
                    &graph.host_path(graph.gpu(self.gpu), graph.gpu(to.gpu)),
                    wire,
                    &mut path.write,
                );
                self.idle_in_pauses(transfer, 1.0, &mut path.write[first]);
            }
            Via::HostMemory => {
                let first = path.write.len();
                let cpu = self.stage(Direction::Out, wire, &mut path.write);
                self.idle_in_pauses(transfer, 1.0, &mut path.write[first]);
                self.load_links(&graph.host_path(cpu, graph.gpu(to.gpu)), wire, &mut path.forward);
                self.slow_to_staging(path.forward.last_mut());
            }
            Via::Net(_) | Via::Sharp(_) => unreachable!("it leaves the node"),
        }
    }

    /// See [`Path::first_pass`].
    pub fn first_pass(self, transfer: &Transfer) -> Option<FirstPass> {
        let protocol = transfer.copy.protocol;
        let is_chained = matches!(
            transfer.copy.task,
            Task::Pipelined | Task::UpAndDown | Task::Fanned { .. } | Task::RingLoop { .. }
        );
        let waited_for = match protocol {
            _ if !is_chained => return None,
            Protocol::LL => transfer.slice_bytes().min(LL_PASS),
            Protocol::LL128 => transfer.slice_bytes().min(LL128_WARP_PASS),
            Protocol::Simple => return None,
        };
        if matches!(transfer.via, Via::Net(_)) {
            return Some(FirstPass::WhenForwarded);
        }
        let copying =
            self.costs.channel_per_byte(Protocol::Simple).of(waited_for * protocol.wire_ratio());
        Some(FirstPass::After(copying * self.slowdown()))
    }

    /// What a collective's channel does besides sending: its wait for each slice, and in each loop
    /// of a ring the copy of the last chunk out of its buffer.
    fn pauses(self, transfer: &Transfer) -> ByteCost {
        let waiting = match transfer.copy.protocol {
            Protocol::Simple => self.costs.simple_pause.per(transfer.slice_bytes()),
            Protocol::LL | Protocol::LL128 => ByteCost::ZERO,
        };
        match transfer.copy.task {
            Task::Pipelined | Task::UpAndDown => waiting,
            Task::Fanned { peers } => waiting / f64::from(peers),
            Task::RingLoop { steps } => waiting + self.costs.drain_per_byte / f64::from(steps),
            _ => ByteCost::ZERO,
        }
    }

    /// The receiver's channel copies a message out of its buffer, beside sending its own.
    pub fn copy_in(self, transfer: &Transfer, phase: &mut Vec<Load>) {
        if matches!(transfer.copy.task, Task::Message { .. })
            && transfer.via != Via::OwnMemory
            && transfer.copy.protocol == Protocol::Simple
        {
            let channel = NodePart::Channel(self.gpu, self.channel);
            phase.push(self.load(channel, self.costs.message_per_byte * self.slowdown()));
        }
    }

    fn channel_cost(self, transfer: &Transfer) -> ByteCost {
        let protocol = transfer.copy.protocol;
        let slice = transfer.slice_bytes();
        let mut copy = self.costs.channel_per_byte(protocol);
        if protocol == Protocol::LL && slice > LL_PASS {
            // Its threads move one line each and then wait, so a pass that is partly empty takes as long.
            copy *= (slice / LL_PASS).ceil() * LL_PASS / slice;
        }
        match transfer.copy.task {
            Task::Message { peers, parts, .. } => {
                let waits = protocol == Protocol::Simple && transfer.via != Via::OwnMemory;
                // One proxy thread serves the channels of a message in turn.
                let polled =
                    if matches!(transfer.via, Via::Net(_)) { f64::from(parts) } else { 0.0 };
                let sync = self.costs.message_sync + self.costs.proxy_poll * polled;
                let wait = if waits { sync / f64::from(peers) } else { Delay::ZERO };
                let is_plain_copy = protocol == Protocol::Simple || transfer.via == Via::OwnMemory;
                (if is_plain_copy { self.costs.message_per_byte } else { copy }) + wait.per(slice)
            }
            // While half of its warps pause, the others copy.
            Task::UpAndDown => copy + self.pauses(transfer) / 2.0,
            _ => copy + self.pauses(transfer),
        }
    }

    /// Sends and receives are not in step with each other as a collective's are, and leave gaps on
    /// NVLink. A NIC queues what it is given, and has none.
    fn link_cost(self, transfer: &Transfer) -> f64 {
        if matches!(transfer.copy.task, Task::Message { is_two_way: true, .. }) {
            self.costs.message_link_cost
        } else {
            1.0
        }
    }

    pub fn over_nvlink(self, transfer: &Transfer, to: Self, path: &mut Path) {
        let graph = &self.host.graph;
        let wire = transfer.copy.protocol.wire_ratio() * self.link_cost(transfer);
        let first = path.write.len();
        let link = graph
            .switch_link(self.gpu)
            .or_else(|| graph.graph.find_edge(graph.gpu(self.gpu), graph.gpu(to.gpu)));
        let link = link.expect("a plan uses only links that exist");
        self.load_links(&[link], wire, &mut path.write);
        to.load_links(
            to.host.graph.switch_link(to.gpu).map(reverse).as_slice(),
            wire,
            &mut path.write,
        );
        self.idle_in_pauses(transfer, self.share_of_nvlink(link), &mut path.write[first]);
    }

    /// The GPUs of this node that take part.
    fn ranks_here(self) -> impl Iterator<Item = GpuId> {
        let (all, own) = self.ranks;
        let is_here = move |place: &&Place| place.0 == self.node;
        let before = all[..own].iter().rev().take_while(is_here);
        before.chain(all[own..].iter().take_while(is_here)).map(|place| place.1)
    }

    /// The part of its GPU's channels that one link has: that of its rate to the GPUs that take part.
    fn share_of_nvlink(self, link: EdgeIndex) -> f64 {
        let graph = &self.host.graph;
        if graph.switch_link(self.gpu).is_some() {
            return 1.0;
        }
        let gbs = |link: EdgeIndex| graph.graph[link].rate.gbs();
        let to_peers = self.ranks_here().filter_map(|peer| graph.nvlink_path(self.gpu, peer));
        gbs(link) / to_peers.map(|links| gbs(links[0])).sum::<f64>().max(gbs(link))
    }

    /// A GPU's channels move in step, so its link idles while they all pause.
    /// `share` of those channels take this link.
    fn idle_in_pauses(self, transfer: &Transfer, share: f64, link: &mut Load) {
        link.cost += self.pauses(transfer) / (self.streams * share).max(1.0);
    }

    /// Loads the way between the GPU and the memory of its own CPU, and returns that CPU.
    fn stage(self, direction: Direction, wire: f64, phase: &mut Vec<Load>) -> NodeIndex {
        let graph = &self.host.graph;
        let (mut links, cpu) = graph.climb(graph.gpu(self.gpu));
        if direction == Direction::In {
            for link in links.iter_mut() {
                *link = reverse(*link);
            }
        }
        let first = phase.len();
        self.load_links(&links, wire, phase);
        self.slow_to_staging(phase.get_mut(first));
        // Memory is charged once for each pass through it, to the side that writes.
        if let (Direction::Out, Device::Cpu(socket)) = (direction, graph.graph[cpu]) {
            phase.push(self.load(NodePart::Staging(socket), self.costs.staging_per_byte * wire));
        }
        cpu
    }

    /// A GPU's own loads and stores use its link less well than a NIC's bulk transfers do.
    fn slow_to_staging(self, gpu_link: Option<&mut Load>) {
        if let Some(load) = gpu_link {
            load.cost *= self.costs.pcie_efficiency / self.costs.staging_efficiency;
        }
    }

    /// Loads a NIC and the way between it and the GPU into `phase`, and any staging before that into
    /// `write`. By itself the NIC takes `per_byte`.
    pub fn beside_nic(
        self,
        wire: f64,
        using: NicUse,
        direction: Direction,
        mut per_byte: ByteCost,
        [write, phase]: [&mut Vec<Load>; 2],
    ) {
        let graph = &self.host.graph;
        let gdr = using.gdr && self.host.gdr;
        let memory = match (gdr, direction) {
            (true, _) => graph.gpu(self.gpu),
            (false, Direction::Out) => self.stage(direction, wire, write),
            (false, Direction::In) => self.stage(direction, wire, phase),
        };
        let links = match direction {
            Direction::Out => graph.host_path(memory, graph.nic(using.nic)),
            Direction::In => graph.host_path(graph.nic(using.nic), memory),
        };
        self.load_links(&links, wire, phase);
        if gdr && direction == Direction::Out && graph.distance(&links) >= Distance::ThroughCpu {
            // A NIC has only so many reads outstanding, and a CPU lengthens each. Writes do not wait.
            let own_link = &graph.graph[links[links.len() - 1]];
            per_byte =
                per_byte.max(own_link.rate.scaled(self.costs.cpu_read_efficiency).byte_cost());
        }
        phase.push(self.load(NodePart::NicEngine(using.nic, direction), per_byte * wire));
    }
}
