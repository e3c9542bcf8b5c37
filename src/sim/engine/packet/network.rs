//! The state of one partition of the packet network.
//!
//! Each piece of state that changes belongs to one port, switch or NIC, and only events there touch
//! it. The one exception is a link's credits, which wait in a list with the times of their arrival.

use std::collections::VecDeque;
use std::sync::Arc;

use petgraph::graph::{EdgeIndex, NodeIndex};
use rustc_hash::FxHashMap;

use super::congestion::{Granter, Stamp};
use super::connection::Connection;
use super::counters::Recorder;
use super::event::{Device, Mail, NONE, PortId, QpId, SenderId};
use super::forward::ForwardingTable;
use super::lane::{Arbiter, Ingress, Lane, LaneWaits, SharedBuffer, data_lane};
use super::nic::SendQueue;
use super::port::{Port, UNLIMITED};
use super::receiver::Receiver;
use super::rules::Rules;
use super::scheduler::Scheduler;
use super::sharp::Reduction;
use super::store::Store;
use crate::base::error::{Error, Result};
use crate::base::random::mix;
use crate::base::units::{Bytes, Picos};
use crate::model::cluster::{Buffers, CREDIT, Fabric};
use crate::model::routing::{Headroom, Router};
use crate::model::scenario::{Depth, FabricSpec, FlowControl};

/// A message has wholly arrived.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub time: Picos,
    pub tag: u64,
}

/// What a random number is for.
#[derive(Clone, Copy)]
pub enum Draw {
    Port,
    Weight,
    Waypoint,
    Mark,
    Trim,
    Loss,
    BitError,
}

/// What a host asks of its NIC.
#[derive(Clone, Copy)]
pub enum Post {
    Write { sender: SenderId, bytes: Bytes, waits_for: u32 },
    AskForSum { reduction: u32, member: usize },
}

/// It has every port, but works only those of its own partition.
pub struct Network<'a> {
    pub partition: u16,
    /// By partition: the events for it, and the time of the first of them all.
    pub outboxes: Vec<Vec<Mail>>,
    pub first_sent: Picos,
    /// In the order of asking, from the oldest that is not done; and the number of that one.
    pub posts: VecDeque<Option<Post>>,
    pub first_post: u32,
    /// How many events it has run.
    pub events: u64,
    /// As switches know the routes, which lags behind a fault.
    pub router: &'a Router,
    pub fabric: &'a Fabric,
    pub spec: &'a FabricSpec,
    pub rules: Rules,
    pub flow_control: FlowControl,
    pub marks_on_arrival: bool,
    pub mark_probability: f64,
    pub virtual_lanes: usize,
    pub lanes_per_port: usize,
    pub takes_detours: bool,
    /// Infinite where it is not known.
    pub oversubscription: f64,
    pub has_dead_links: bool,
    pub has_bit_errors: bool,
    /// Whether a link can lose a packet, by either of those.
    pub can_lose: bool,
    pub scheduler: Scheduler,
    /// The least time in which one device can affect another.
    pub lookahead: Picos,
    /// How far its clock is behind that of the faults, because of fast-forward.
    pub skipped: Picos,
    pub packets: Store,
    pub epoch: usize,
    /// One for each link of the fabric and then, if NICs drain slowly, one inside each NIC.
    pub ports: Vec<Port>,
    /// These three are by lane, and then by port, so that a lane that is not in use takes no cache.
    pub lanes: Vec<Lane>,
    pub waits: Vec<LaneWaits>,
    pub ingresses: Vec<Ingress>,
    /// By device.
    pub own_ports: Vec<Vec<PortId>>,
    pub arbiter: Arbiter,
    /// The buffer of each switch, and then of each NIC.
    pub pools: Vec<SharedBuffer>,
    /// By queue pair. All partitions read this and `paths`, and the first adds to them.
    pub connections: Arc<Vec<Connection>>,
    pub send_queues: Vec<SendQueue>,
    pub receivers: Vec<Receiver>,
    /// By NIC.
    pub granters: FxHashMap<u32, Granter>,
    /// The queue pairs that the port now being served has found without credit.
    pub starved: Vec<SenderId>,
    /// Fixed paths, one after another.
    pub paths: Arc<Vec<PortId>>,
    /// By the switch that they lead to.
    pub tables: Vec<ForwardingTable>,
    /// By queue pair and switch: its last link, and when it last took it.
    pub flowlets: FxHashMap<(QpId, Device), (PortId, Picos)>,
    pub stamps: FxHashMap<(PortId, QpId), Stamp>,
    pub reductions: Vec<Reduction>,
    pub deliveries: Vec<Delivery>,
    pub first_delivery: Picos,
    /// Packet bytes made, and those delivered, added up, trimmed off or dropped.
    pub bytes_made: Bytes,
    pub bytes_ended: Bytes,
    /// Drops under PFC, for lack of headroom.
    pub overflows: u64,
    pub watchdog_flushes: u64,
    pub has_resent: bool,
    pub recorder: Recorder,
    pub notes: Vec<String>,
    /// The first queue pair to run out of retries, and when.
    pub gave_up: Option<(Picos, QpId)>,
}

impl<'a> Network<'a> {
    pub fn new(router: &'a Router, history: Option<Picos>) -> Result<Self> {
        let router = router.unaware();
        let Router { fabric, spec, .. } = router;
        let transport = &spec.transport;
        let marking = transport.congestion.as_ref().and_then(|congestion| congestion.marking);
        let virtual_lanes = router.virtual_lanes();
        let weights = transport.classes.iter().map(|class| class.weight).collect();
        let ports =
            fabric.graph.edge_count() + transport.nic_drain.map_or(0, |_| fabric.nic_count());
        let mut network = Self {
            partition: 0,
            outboxes: Vec::new(),
            first_sent: Picos::NEVER,
            posts: VecDeque::new(),
            first_post: 0,
            events: 0,
            router,
            fabric,
            spec,
            rules: Rules::of(spec),
            flow_control: transport.flow_control,
            marks_on_arrival: marking.is_some_and(|marking| marking.is_on_arrival),
            mark_probability: marking.map_or(0.0, |marking| marking.probability),
            virtual_lanes,
            lanes_per_port: data_lane(transport.classes.len(), virtual_lanes).into(),
            takes_detours: router.takes_detours(),
            oversubscription: fabric
                .oversubscription()
                .filter(|_| !router.is_damaged())
                .unwrap_or(f64::INFINITY),
            has_dead_links: false,
            has_bit_errors: false,
            can_lose: false,
            scheduler: Scheduler::new(0, Picos::ZERO),
            lookahead: Picos::ZERO,
            skipped: Picos::ZERO,
            packets: Store::default(),
            epoch: 0,
            ports: Vec::with_capacity(ports),
            lanes: Vec::new(),
            waits: Vec::new(),
            ingresses: Vec::new(),
            own_ports: Vec::new(),
            arbiter: Arbiter::new(weights, virtual_lanes, ports),
            pools: Vec::new(),
            connections: Arc::default(),
            send_queues: Vec::new(),
            receivers: Vec::new(),
            granters: FxHashMap::default(),
            starved: Vec::new(),
            paths: Arc::default(),
            tables: Vec::new(),
            flowlets: FxHashMap::default(),
            stamps: FxHashMap::default(),
            reductions: Vec::new(),
            deliveries: Vec::new(),
            first_delivery: Picos::NEVER,
            bytes_made: Bytes::ZERO,
            bytes_ended: Bytes::ZERO,
            overflows: 0,
            watchdog_flushes: 0,
            has_resent: false,
            recorder: Recorder::new(history),
            notes: Vec::new(),
            gave_up: None,
        };
        let headroom = Headroom::of(router);
        network.add_pools(&headroom)?;
        network.add_ports(&headroom)?;
        let delays = network.links().map(|(_, port)| port.least_delay(network.flow_control));
        network.lookahead = delays.min().unwrap_or(Picos::ZERO);
        let packet = spec.port_rate.byte_cost().of(spec.packet().as_f64()).rounded();
        let bucket = Picos((network.lookahead.0 / 4).max(packet.0 / 64));
        network.scheduler = Scheduler::new(network.pools.len(), bucket);
        network.enter_epoch(0, Picos::ZERO);
        Ok(network)
    }

    fn add_pools(&mut self, headroom: &Headroom) -> Result<()> {
        let transport = &self.spec.transport;
        let nics = self.fabric.nic_count();
        for switch in (nics..nics + self.fabric.switches.len()).map(NodeIndex::new) {
            let buffers = headroom.buffers(switch);
            let shared = headroom.shared(switch);
            if self.flow_control != FlowControl::Credit && shared < buffers.largest_packet() {
                return Err(Error::bad_input(format!(
                    "a switch's buffer of {} leaves no room beside its headroom; raise `fabric.buffer`",
                    buffers.size()
                )));
            }
            let own = transport.buffer(buffers.tier);
            self.pools.push(SharedBuffer::new(shared, own.cell, own.alpha, own.xoff));
        }
        let size = transport.nic_buffer;
        self.pools.extend(
            (0..nics).map(|_| SharedBuffer::new(size, transport.buffer(0).cell, 1.0, Some(size))),
        );
        Ok(())
    }

    fn add_ports(&mut self, headroom: &Headroom) -> Result<()> {
        let fabric = self.fabric;
        let packet = Buffers { spec: self.spec, tier: 0 }.largest_packet();
        let mut credits = Vec::new();
        let device = |vertex: NodeIndex| {
            Device::new(
                fabric.switch_index(vertex).unwrap_or(fabric.switches.len() + vertex.index()),
            )
        };
        self.own_ports = vec![Vec::new(); self.pools.len()];
        let mut inputs = vec![0_u16; self.pools.len()];
        for link in fabric.graph.edge_indices() {
            let (from, to) = fabric.ends(link);
            let cable = fabric.graph[link];
            let mut port = Port::new(fabric.flight(link), cable.delay, [from, to].map(device));
            self.own_ports[port.rest.near_end.index()].push(PortId::of(link));
            port.input = inputs[port.far_end.index()];
            inputs[port.far_end.index()] = port.input.wrapping_add(1);
            port.is_of_nic = fabric.switch_index(from).is_none();
            port.leads_to_nic = fabric.switch_index(to).is_none();
            port.lane_ranks = self.router.lane_ranks(link);
            port.is_deep =
                self.flow_control == FlowControl::None && self.router.own_buffer(link).is_some();
            port.rest.headroom = headroom.of_link(link);
            port.rest.reaction = headroom.buffers(to).pause_reaction(cable.rate);
            port.set_rate(cable.rate);
            let credit = self.router.credit(link);
            if self.flow_control == FlowControl::Credit && credit < packet.rounded_up_to(CREDIT) {
                return Err(Error::bad_input(format!(
                    "`fabric.credit` is {credit}, less than one packet"
                )));
            }
            self.ports.push(port);
            credits.push(credit);
        }
        for (rate, nic) in std::iter::repeat(self.spec.transport.nic_drain)
            .map_while(|rate| rate)
            .zip(0..fabric.nic_count())
        {
            let mut port =
                Port::new(Picos::ZERO, Picos::ZERO, [device(NodeIndex::new(nic)), Device(NONE)]);
            port.lane_ranks = [u8::MAX; 2];
            port.set_rate(rate);
            self.ports.push(port);
            credits.push(Bytes(u64::MAX / 4));
        }
        self.lanes =
            (0..self.lanes_per_port).flat_map(|_| credits.iter().copied().map(Lane::new)).collect();
        self.waits.resize_with(self.lanes.len(), LaneWaits::default);
        self.ingresses.resize(self.lanes.len(), Ingress::default());
        Ok(())
    }

    #[inline(always)]
    pub fn lane_index(&self, port: PortId, lane: u8) -> usize {
        usize::from(lane) * self.ports.len() + port.index()
    }

    #[inline(always)]
    pub fn lane(&self, port: PortId, lane: u8) -> &Lane {
        &self.lanes[self.lane_index(port, lane)]
    }

    #[inline(always)]
    pub fn lane_mut(&mut self, port: PortId, lane: u8) -> &mut Lane {
        let index = self.lane_index(port, lane);
        &mut self.lanes[index]
    }

    #[inline(always)]
    pub fn waits(&mut self, port: PortId, lane: u8) -> &mut LaneWaits {
        let index = self.lane_index(port, lane);
        &mut self.waits[index]
    }

    /// A link carries one packet at a time, so the link and the time name a draw, whatever ran before it.
    #[inline(always)]
    pub fn random_bits(&self, draw: Draw, link: PortId, now: Picos) -> u64 {
        mix(mix(self.router.seed() ^ (u64::from(link.0) << 8 | draw as u64)) ^ now.0)
    }

    /// From 0 up to 1.
    #[inline(always)]
    pub fn draw(&self, draw: Draw, link: PortId, now: Picos) -> f64 {
        (self.random_bits(draw, link, now) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Links take their new rates. Routes change only if they have learnt of something.
    pub(super) fn enter_epoch(&mut self, epoch: usize, now: Picos) {
        let epochs = &self.fabric.epochs;
        let transport = &self.spec.transport;
        self.epoch = epoch;
        self.tables = self.fabric.switches.iter().map(|_| ForwardingTable::default()).collect();
        self.has_dead_links = epochs[epoch].damage.values().any(Option::is_none);
        self.has_bit_errors =
            transport.bit_error_rate > 0.0 || !epochs[epoch].bit_error_rates.is_empty();
        self.can_lose = self.has_dead_links || self.has_bit_errors;
        for link in self.fabric.graph.edge_indices() {
            self.update_port(link, now);
        }
        if epoch > 0 && epochs[epoch].withdrawn != epochs[epoch - 1].withdrawn {
            self.flowlets.clear();
            self.find_all_ways();
        }
    }

    fn update_port(&mut self, link: EdgeIndex, now: Picos) {
        let transport = &self.spec.transport;
        let out = PortId::of(link);
        let port = &mut self.ports[out.index()];
        port.rest.bit_error_rate =
            self.fabric.bit_error_rate(link, self.epoch, transport.bit_error_rate);
        let was_dead = port.is_dead;
        let rate = self.fabric.rate(link, self.epoch);
        port.is_dead = rate.is_none();
        let has_extras =
            self.rules.has_telemetry || self.rules.train > 1 || self.arbiter.has_classes();
        port.is_plain = !(port.is_dead || has_extras || port.rest.bit_error_rate > 0.0);
        let Some(rate) = rate else {
            if !was_dead {
                self.scheduler.device = port.rest.near_end;
                port.rest.noticed_at = if self.epoch == 0 { now } else { now + transport.notice };
                (0..self.lanes_per_port as u8).for_each(|lane| self.drop_queue(out, lane, now));
                self.serve(out, now);
            }
            return;
        };
        port.set_rate(rate);
        let own = self.fabric.port_buffers.get(&link).copied().unwrap_or_default();
        let bytes = |depth: Depth| match depth {
            Depth::Bytes(bytes) => bytes,
            _ => {
                depth.in_packets(rate, self.router.longest_round_trip(&[link]), self.spec.packet())
            }
        };
        let limit =
            own.size.or(transport.queue_limit).filter(|_| self.flow_control == FlowControl::None);
        port.queue_limit = limit.map_or(UNLIMITED, bytes);
        let marking = transport.congestion.as_ref().and_then(|congestion| congestion.marking);
        port.marks_between = marking.filter(|own| own.is_on_last_hop || !port.leads_to_nic).map_or(
            [u32::MAX; 2],
            |usual| {
                let [min, max] =
                    [own.ecn_min.unwrap_or(usual.min), own.ecn_max.unwrap_or(usual.max)].map(bytes);
                [min, max.max(min)].map(|bytes| bytes.0.try_into().unwrap_or(u32::MAX))
            },
        );
    }
}
