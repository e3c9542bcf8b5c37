//! The state of the packet network, and its event loop.

use std::collections::VecDeque;

use prefetch_index::prefetch_index;
use rustc_hash::FxHashMap;

use super::counters::{Counters, Recorder};
use super::event::{EventKind, NONE, PortId, QpId};
use super::forward::ForwardingTable;
use super::nic::Qp;
use super::port::{Ingress, Port, SharedBuffer};
use super::sharp::Reduction;
use super::wheel::Wheel;
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::cluster::{Buffers, Cable, Fabric};
use crate::model::routing::Router;
use crate::model::scenario::{FlowControl, Setup, Transport};

/// A message has wholly arrived.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub time: Picos,
    pub tag: u64,
}

pub struct Network<'a> {
    pub router: &'a Router,
    pub fabric: &'a Fabric,
    pub setup: &'a Setup,
    pub transport: &'a Transport,
    pub flow_control: FlowControl,
    pub mtu: Bytes,
    pub header: Bytes,
    pub wheel: Wheel,
    pub random: Random,
    pub epoch: usize,
    /// One for each link of the fabric and then, if NICs drain slowly, one inside each NIC.
    pub ports: Vec<Port>,
    /// What the far end of each of those holds of its packets.
    pub ingresses: Vec<Ingress>,
    /// The buffer of each switch, and then of each NIC.
    pub pools: Vec<SharedBuffer>,
    pub qps: Vec<Qp>,
    /// By NIC port: the queue pairs that have something to send.
    pub senders: Vec<VecDeque<QpId>>,
    /// Fixed paths, one after another.
    pub paths: Vec<PortId>,
    pub tables: Vec<ForwardingTable>,
    /// By queue pair and switch: its last link, and when it last took it.
    pub flowlets: FxHashMap<(QpId, u32), (PortId, Picos)>,
    pub reductions: Vec<Reduction>,
    pub deliveries: VecDeque<Delivery>,
    pub counters: Counters,
    /// Packet bytes made, and those delivered, added up or dropped.
    pub bytes_made: Bytes,
    pub bytes_ended: Bytes,
    /// Drops for lack of buffer.
    pub overflows: u64,
    pub recorder: Recorder,
    pub notes: Vec<String>,
    /// When a queue pair first ran out of retries.
    pub gave_up: Option<Picos>,
}

impl<'a> Network<'a> {
    pub fn new(
        router: &'a Router,
        setup: &'a Setup,
        seed: u64,
        history: Option<Picos>,
    ) -> Result<Self> {
        let fabric = &*router.fabric;
        let transport = &setup.fabric.transport;
        let buffers = Buffers(setup);
        let packet = buffers.largest_packet();
        let shared = if transport.flow_control == FlowControl::Pfc {
            buffers.shared()
        } else {
            buffers.size()
        };
        if transport.flow_control == FlowControl::Credit
            && transport.credit.0 < packet.0.next_multiple_of(64)
        {
            return Err(Error::bad_input(format!(
                "`fabric.credit` is {}, less than one packet",
                transport.credit
            )));
        } else if transport.flow_control != FlowControl::Credit && shared < packet {
            return Err(Error::bad_input(format!(
                "a switch's buffer of {} leaves no room beside its headroom; raise `fabric.buffer`",
                buffers.size()
            )));
        }
        let switches = fabric.switches.len();
        let links = fabric.graph.edge_count();
        let pool_of = |vertex: petgraph::graph::NodeIndex| {
            fabric.switch_index(vertex).unwrap_or(switches + vertex.index()) as u32
        };
        let bucket_picos = packet.as_f64() * setup.fabric.port_rate.picos_per_byte() / 8.0;
        let mut network = Self {
            router,
            fabric,
            setup,
            transport,
            flow_control: transport.flow_control,
            mtu: setup.fabric.mtu,
            header: Bytes((*setup.rails.link.header).into()),
            wheel: Wheel::new(Picos(bucket_picos.max(1024.0) as u64)),
            random: Random::new(seed),
            epoch: 0,
            ports: Vec::with_capacity(links),
            ingresses: Vec::with_capacity(links),
            pools: vec![SharedBuffer::new(shared, transport.buffer.xoff); switches],
            qps: Vec::new(),
            senders: Vec::new(),
            paths: Vec::new(),
            tables: Vec::new(),
            flowlets: FxHashMap::default(),
            reductions: Vec::new(),
            deliveries: VecDeque::new(),
            counters: Counters::default(),
            bytes_made: Bytes::ZERO,
            bytes_ended: Bytes::ZERO,
            overflows: 0,
            recorder: Recorder::new(history),
            notes: Vec::new(),
            gave_up: None,
        };
        network.pools.extend(
            (0..fabric.nic_count())
                .map(|_| SharedBuffer::new(transport.nic_buffer, Some(transport.nic_buffer))),
        );
        for link in fabric.graph.edge_indices() {
            let (from, to) = fabric.ends(link);
            let cable = fabric.graph[link];
            let senders = if fabric.switch_index(from).is_some() {
                NONE
            } else {
                network.senders.len() as u32
            };
            if senders != NONE {
                network.senders.push(VecDeque::new());
            }
            network.ports.push(Port::new(fabric.flight(link), transport.credit, senders));
            network.ingresses.push(Ingress::new(
                pool_of(to),
                cable,
                buffers.headroom(cable),
                buffers.pause_reaction(cable.rate),
            ));
        }
        for rate in transport
            .nic_drain
            .into_iter()
            .flat_map(|rate| std::iter::repeat_n(rate, fabric.nic_count()))
        {
            network.ports.push(Port::new(Picos::ZERO, Bytes(u64::MAX / 4), NONE));
            network.ingresses.push(Ingress::new(
                NONE,
                Cable { rate, delay: Picos::ZERO },
                packet,
                Picos::ZERO,
            ));
            network.ports.last_mut().expect("just added").set_rate(Some(rate));
        }
        network.enter_epoch(0, Picos::ZERO)?;
        for (epoch, starts) in (1..).zip(&fabric.epochs[1..]) {
            network.wheel.remind(starts.from, EventKind::Fault, epoch);
        }
        Ok(network)
    }

    /// Runs until a message has arrived, or else until `limit`.
    pub fn next_delivery_unless(
        &mut self,
        limit: Picos,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Option<Delivery>> {
        // One large write can take minutes to arrive, so this is asked each time the count wraps.
        let mut events = 0u16;
        while self.deliveries.is_empty() && self.wheel.seek(limit) {
            events = events.wrapping_add(1);
            if events == 0 && is_cancelled() {
                return Err(Error::cancelled());
            }
            let event = self.wheel.pop();
            if self.wheel.store.is_large() {
                self.look_ahead();
            }
            let now = event.time;
            if now >= self.recorder.next_sample {
                self.sample(now);
            }
            match event.kind {
                EventKind::Packet => self.arrive(event, now),
                EventKind::Wake => {
                    self.ports[event.port().index()].waking = false;
                    self.serve(event.port(), now);
                }
                EventKind::Pause => self.pause(event.port(), now),
                EventKind::Resume => self.resume(event.port(), now),
                EventKind::Watchdog => self.watch(event.port(), now),
                EventKind::Pace => self.unpark(event.qp(), now),
                EventKind::Nak => self.go_back(event.qp(), now),
                EventKind::Timeout => self.time_out(event.qp(), now),
                EventKind::CnpDue => self.send_cnp(event.qp(), now),
                EventKind::Cnp => self.receive_cnp(event.qp(), now),
                EventKind::Fault => self.enter_epoch(event.subject as usize, now)?,
            }
        }
        Ok(self.deliveries.pop_front())
    }

    /// Starts to fetch what the next few events will need. It changes nothing.
    #[inline(always)]
    fn look_ahead(&self) {
        let Some(far) = self.wheel.upcoming(6) else { return };
        let port = if far.kind == EventKind::Packet {
            self.paths.get(far.route as usize).map_or(far.link, |&link| link)
        } else {
            far.port()
        };
        prefetch_index(&self.ports, port.index());
        let near = self.wheel.upcoming(2).filter(|near| near.kind == EventKind::Wake);
        if let Some(port) = near.and_then(|near| self.ports.get(near.port().index())) {
            self.wheel.store.prefetch_first(port.queue);
        }
    }

    /// Links take their new rates, and routes are found afresh at once.
    fn enter_epoch(&mut self, epoch: usize, now: Picos) -> Result<()> {
        self.epoch = epoch;
        self.flowlets.clear();
        self.tables = self.fabric.switches.iter().map(|_| ForwardingTable::default()).collect();
        for link in 0..self.fabric.graph.edge_count() {
            let rate = self.rate(PortId::new(link));
            self.ports[link].set_rate(rate);
            if rate.is_none() {
                self.drop_queue(PortId::new(link), now);
            }
        }
        (0..self.qps.len()).try_for_each(|qp| self.reroute(QpId::new(qp)))
    }

    pub fn rate(&self, link: PortId) -> Option<Rate> {
        self.fabric.rate(link.edge(), self.epoch)
    }
}
