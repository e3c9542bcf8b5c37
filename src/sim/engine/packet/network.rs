//! The state of one partition of the packet network, and its event loop.
//!
//! Each piece of state that changes belongs to one port, switch or NIC, and only events there touch
//! it. The one exception is a link's credits, which wait in a list with the times of their arrival.

use std::collections::VecDeque;
use std::sync::Arc;

use petgraph::graph::{EdgeIndex, NodeIndex};
use prefetch_index::prefetch_index;
use rustc_hash::FxHashMap;

use super::congestion::{Granter, Stamp};
use super::connection::Connection;
use super::counters::Recorder;
use super::event::{Event, EventKind, NONE, PortId, QpId};
use super::forward::ForwardingTable;
use super::lane::{Arbiter, Ingress, Lane, LaneWaits, SharedBuffer, data_lane};
use super::nic::SendQueue;
use super::port::{Port, UNLIMITED};
use super::receiver::Receiver;
use super::rules::Rules;
use super::sharp::Reduction;
use super::wheel::Wheel;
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
    Write { qp: QpId, bytes: Bytes, waits_for: u32 },
    AskForSum { reduction: u32, member: usize },
}

/// It has every port, but works only those of its own partition.
pub struct Network<'a> {
    pub partition: u16,
    /// By partition: the events for it, and the time of the first of them all.
    pub outboxes: Vec<Vec<Event>>,
    pub first_sent: Picos,
    pub posts: VecDeque<(Picos, Post)>,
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
    pub wheel: Wheel,
    pub epoch: usize,
    /// One for each link of the fabric and then, if NICs drain slowly, one inside each NIC.
    pub ports: Vec<Port>,
    /// These three are by lane, and then by port, so that a lane that is not in use takes no cache.
    pub lanes: Vec<Lane>,
    pub waits: Vec<LaneWaits>,
    pub ingresses: Vec<Ingress>,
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
    pub starved: Vec<QpId>,
    /// Fixed paths, one after another.
    pub paths: Arc<Vec<PortId>>,
    /// By the switch that they lead to.
    pub tables: Vec<ForwardingTable>,
    /// By queue pair and switch: its last link, and when it last took it.
    pub flowlets: FxHashMap<(QpId, u32), (PortId, Picos)>,
    pub stamps: FxHashMap<(PortId, QpId), Stamp>,
    pub reductions: Vec<Reduction>,
    pub deliveries: VecDeque<Delivery>,
    /// Packet bytes made, and those delivered, added up, trimmed off or dropped.
    pub bytes_made: Bytes,
    pub bytes_ended: Bytes,
    /// Drops under PFC, for lack of headroom.
    pub overflows: u64,
    pub watchdog_flushes: u64,
    pub has_resent: bool,
    pub recorder: Recorder,
    pub notes: Vec<String>,
    /// When a queue pair first ran out of retries.
    pub gave_up: Option<Picos>,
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
            wheel: Wheel::new(
                spec.port_rate
                    .byte_cost()
                    .of(spec.packet().as_f64() / 8.0)
                    .rounded()
                    .max(Picos(1024)),
            ),
            epoch: 0,
            ports: Vec::with_capacity(ports),
            lanes: Vec::new(),
            waits: Vec::new(),
            ingresses: Vec::new(),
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
            deliveries: VecDeque::new(),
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
        network.enter_epoch(0, Picos::ZERO);
        for (epoch, starts) in (1..).zip(&fabric.epochs[1..]) {
            network.wheel.remind(starts.from, EventKind::Fault, epoch);
        }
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
        for link in fabric.graph.edge_indices() {
            let (from, to) = fabric.ends(link);
            let cable = fabric.graph[link];
            let far_end = fabric.switch_index(to).unwrap_or(fabric.switches.len() + to.index());
            let mut port = Port::new(fabric.flight(link), cable.delay, far_end as u32);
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
        for rate in self
            .spec
            .transport
            .nic_drain
            .into_iter()
            .flat_map(|rate| std::iter::repeat_n(rate, fabric.nic_count()))
        {
            let mut port = Port::new(Picos::ZERO, Picos::ZERO, NONE);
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
        mix(mix(self.router.seed ^ (u64::from(link.0) << 8 | draw as u64)) ^ now.0)
    }

    /// From 0 up to 1.
    #[inline(always)]
    pub fn draw(&self, draw: Draw, link: PortId, now: Picos) -> f64 {
        (self.random_bits(draw, link, now) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// An event for a partition, which may be this one.
    #[inline(always)]
    pub fn send_to(&mut self, partition: u16, event: Event) {
        if partition == self.partition {
            self.wheel.schedule(event);
        } else {
            self.first_sent = self.first_sent.min(event.time);
            self.outboxes[usize::from(partition)].push(event.by_field());
        }
    }

    /// Takes in what another partition sent.
    pub fn take_mail(&mut self, events: &mut Vec<Event>) {
        for event in events.drain(..) {
            match event.kind {
                EventKind::Credit => {
                    self.take_credit(event.port(), event.lane, event.time, event.bytes())
                }
                _ => self.wheel.schedule(event),
            }
        }
    }

    /// Runs its events and posts until `limit`, or until `reaction` after its first delivery, when a host may answer that.
    pub fn run_until(
        &mut self,
        mut limit: Picos,
        reaction: Picos,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<()> {
        loop {
            let next_post = self.posts.front().map_or(Picos::NEVER, |post| post.0);
            let has_delivered = !self.deliveries.is_empty();
            self.run_events(limit.min(next_post), !has_delivered, &is_cancelled)?;
            if let Some(first) = self.deliveries.front().filter(|_| !has_delivered) {
                limit = limit.min(first.time + reaction);
                continue;
            } else if self.posts.is_empty() || next_post > limit {
                return Ok(());
            }
            match self.posts.pop_front().expect("it is not empty") {
                (now, Post::Write { qp, bytes, waits_for }) => {
                    _ = self.write(qp, bytes, waits_for, now)?
                }
                (now, Post::AskForSum { reduction, member }) => {
                    self.ask_for_sum(reduction, member, now)
                }
            }
        }
    }

    /// For a network that is one partition. Runs until a message has arrived, or else until `limit`.
    #[cfg(test)]
    pub fn next_delivery(&mut self, limit: Picos) -> Option<Delivery> {
        self.run_events(limit, true, || false).expect("it is never cancelled");
        self.deliveries.pop_front()
    }

    fn run_events(
        &mut self,
        limit: Picos,
        stops_at_delivery: bool,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<()> {
        while !stops_at_delivery || self.deliveries.is_empty() {
            let Some(event) = self.wheel.pop_by(limit) else { break };
            self.events += 1;
            // One large write can take minutes to arrive.
            if self.events as u16 == 0 && is_cancelled() {
                return Err(Error::cancelled());
            }
            self.look_ahead();
            let now = event.time;
            // Timers and faults may be left for long after the run, and are no part of its history.
            if !matches!(event.kind, EventKind::Timeout | EventKind::Watchdog | EventKind::Fault) {
                self.sample_until(now);
            }
            match event.kind {
                // Fast-forward brings a fault nearer, and leaves its first reminder.
                EventKind::Fault if event.subject as usize <= self.epoch => {}
                EventKind::Fault => self.enter_epoch(event.subject as usize, now),
                EventKind::Pause => self.pause(event.port(), event.lane, now),
                EventKind::Resume => self.resume(event.port(), event.lane, now),
                EventKind::Wake => self.woken(event.port(), now),
                EventKind::Watchdog => self.watch(event.port(), event.lane, now),
                EventKind::Pace => self.resume_pace(event.qp(), now),
                EventKind::Timeout => self.check_timer(event.qp(), now),
                EventKind::CnpDue => self.send_cnp(event.qp(), now),
                EventKind::GrantDue => self.send_grant(event.subject, now),
                _ => self.arrive(event, now),
            }
        }
        Ok(())
    }

    /// Starts to fetch the port that a later event will need. It changes nothing.
    #[inline(always)]
    fn look_ahead(&self) {
        let Some(later) = self.wheel.upcoming(6) else { return };
        let port = match later.route.next().and_then(|place| self.paths.get(place)) {
            _ if !later.is_packet() => later.port(),
            Some(&next) => next,
            None => later.link,
        };
        prefetch_index(&self.ports, port.index());
    }

    /// Links take their new rates. Routes change only if they have learnt of something.
    fn enter_epoch(&mut self, epoch: usize, now: Picos) {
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
        let Some(rate) = rate else {
            if !was_dead {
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
