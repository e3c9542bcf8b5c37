//! What the fabric knows of a queue pair: its two ends, and its ways between them in each plane.

use std::sync::Arc;

use super::congestion::Line;
use super::event::{Address, Device, Packet, PortId, QpId, Route, SenderId};
use super::forward::END;
use super::lane::data_lane;
use super::network::Network;
use crate::base::error::Result;
use crate::base::random::mix;
use crate::base::units::{JobId, Picos, Rate};
use crate::model::routing::{QueuePair, RetryTimer};
use crate::model::scenario::Routing;

/// What takes a queue pair's packets.
#[derive(Clone, Copy)]
pub enum Sink {
    Nic,
    /// The upper end of a branch of a SHARP tree.
    Reducer {
        reduction: u32,
        branch: u32,
    },
    /// Its lower end.
    Copier {
        reduction: u32,
        branch: u32,
    },
}

/// From one end to the other, in one plane.
#[derive(Clone, Copy, Default)]
pub struct Way {
    pub first_link: PortId,
    pub last_link: PortId,
    /// The switch that the last link leaves.
    pub leaf: Device,
    /// A stored path, if switches have no choice.
    pub route: Route,
}

/// What each packet needs of it is in its first cache line.
#[repr(C, align(64))]
pub struct Connection {
    /// There, and back: in the first plane, and in the others.
    ways: [Way; 2],
    other_ways: Box<[[Way; 2]]>,
    /// What its packets' headers add to a switch's hash.
    pub salt: u32,
    /// Where its two ends are, each among those of its own partition.
    pub sender: SenderId,
    pub receiver: u32,
    /// The first lane of its traffic class.
    pub lane: u8,
    pub home_plane: u8,
    /// A bit for each plane that has a route, as far as routing has learnt.
    pub live_planes: u16,

    /// Absent for a branch of a SHARP tree.
    pub pair: Option<QueuePair>,
    pub job: JobId,
    pub sink: Sink,
    pub round_trip: Picos,
}

impl Connection {
    #[inline(always)]
    pub fn way(&self, plane: u8, is_back: bool) -> Way {
        let ways =
            usize::from(plane).checked_sub(1).map_or(&self.ways, |own| &self.other_ways[own]);
        ways[usize::from(is_back)]
    }

    /// Readies a packet of this queue pair to set out, and returns its first link.
    #[inline(always)]
    pub fn address(&self, packet: &mut Packet) -> PortId {
        let Way { first_link, last_link, leaf, route } = self.way(packet.plane, packet.is_reply());
        let end = if packet.is_reply() { self.sender.0 } else { self.receiver };
        packet.to = Address { last_link, leaf, end, salt: self.salt };
        packet.link = PortId::NONE;
        packet.route =
            if route.next().is_some() { route } else { Route::unfixed(packet.route.entropy()) };
        first_link
    }
}

pub(super) fn owned<T>(shared: &mut Arc<T>) -> &mut T {
    Arc::get_mut(shared).expect("routes change only while no other partition has them")
}

impl Network<'_> {
    /// For a network that is one partition.
    #[cfg(test)]
    pub fn connect(&mut self, pair: QueuePair, job: JobId, class: usize) -> Result<QpId> {
        let (connection, line, timer) = self.plan_connection(pair, job, class)?;
        Ok(self.add_queue_pair(connection, line, timer))
    }

    fn add_queue_pair(
        &mut self,
        mut connection: Connection,
        line: Line,
        timer: RetryTimer,
    ) -> QpId {
        connection.sender =
            self.add_sender(QpId::new(self.connections.len()), &connection, line, timer);
        connection.receiver = self.add_receiver(&connection, line);
        self.add_connection(connection)
    }

    pub(super) fn add_connection(&mut self, connection: Connection) -> QpId {
        owned(&mut self.connections).push(connection);
        QpId::new(self.connections.len() - 1)
    }

    pub(super) fn plan_connection(
        &mut self,
        pair: QueuePair,
        job: JobId,
        class: usize,
    ) -> Result<(Connection, Line, RetryTimer)> {
        let links = self.router.pinned(self.router.on_live_plane(pair, 0), 0)?;
        let ends = [pair.from, pair.to].map(|nic| self.fabric.nic(nic).index() as u64);
        let mut connection = Connection {
            pair: Some(pair),
            job,
            sink: Sink::Nic,
            lane: data_lane(class, self.virtual_lanes),
            home_plane: pair.plane as u8,
            live_planes: 0,
            salt: mix(mix(self.router.seed() ^ pair.number) ^ (ends[0] << 32 | ends[1])) as u32,
            round_trip: self.router.longest_round_trip(&links),
            sender: SenderId(0),
            receiver: 0,
            ways: [Way::default(); 2],
            other_ways: Box::default(),
        };
        self.find_ways(&mut connection);
        let ports = if self.spec.spans_planes() { self.spec.planes / self.rules.rates } else { 1 };
        let rate =
            self.fabric.rate(links[0], 0).expect("routes start on live links").scaled(ports as f64);
        let line = self.line(rate, connection.round_trip, links.len() - 1);
        let timer = self.router.retry_timer(connection.round_trip);
        Ok((connection, line, timer))
    }

    fn line(&self, rate: Rate, round_trip: Picos, switches: usize) -> Line {
        let is_trimmed = self.spec.transport.trims;
        Line {
            rate,
            round_trip,
            switches,
            mtu: self.spec.mtu,
            packet: self.spec.packet(),
            train: self.spec.train,
            is_trimmed,
        }
    }

    /// One link of a SHARP tree.
    pub(super) fn connect_branch(
        &mut self,
        sink: Sink,
        link: PortId,
        job: JobId,
        class: usize,
    ) -> QpId {
        let way =
            Way { first_link: link, last_link: link, leaf: Device(0), route: self.add_path([]) };
        let round_trip = self.router.longest_round_trip(&[]);
        let connection = Connection {
            pair: None,
            job,
            sink,
            lane: data_lane(class, self.virtual_lanes),
            home_plane: 0,
            live_planes: 1,
            salt: 0,
            round_trip,
            sender: SenderId(0),
            receiver: 0,
            ways: [way; 2],
            other_ways: Box::default(),
        };
        let line = self.line(self.fabric.graph[link.edge()].rate, round_trip, 0);
        let qp = self.add_queue_pair(connection, line, RetryTimer::default());
        self.send_queues[qp.index()].sender.go_uncontrolled();
        qp
    }

    /// Routes have changed. Packets that are under way keep to the paths that they set out on.
    pub(super) fn find_all_ways(&mut self) {
        let mut connections = std::mem::take(owned(&mut self.connections));
        for connection in &mut connections {
            self.find_ways(connection);
        }
        self.connections = Arc::new(connections);
    }

    fn find_ways(&mut self, connection: &mut Connection) {
        let Some(pair) = connection.pair else { return };
        let live = self.router.live_planes(pair, self.epoch);
        connection.live_planes = live.iter().map(|plane| 1 << plane).sum();
        connection.ways = self.ways_on_plane(pair, 0);
        connection.other_ways =
            (1..self.fabric.planes).map(|plane| self.ways_on_plane(pair, plane)).collect();
    }

    fn ways_on_plane(&mut self, pair: QueuePair, plane: usize) -> [Way; 2] {
        let pair = QueuePair { plane, ..pair };
        [pair, pair.reversed()].map(|pair| self.find_way(pair))
    }

    fn find_way(&mut self, pair: QueuePair) -> Way {
        let access = self.router.own_links(pair).expect("a NIC has a port in every plane");
        let is_fixed = matches!(self.router.routing, Routing::Ecmp | Routing::Static);
        let links = is_fixed.then(|| self.router.pinned(pair, self.epoch).ok()).flatten();
        Way {
            first_link: PortId::of(access.up),
            last_link: PortId::of(access.down),
            leaf: Device::new(
                self.fabric.switch_index(access.leaves[1]).expect("a leaf is a switch"),
            ),
            route: links.map_or(Route::unfixed(0), |links| {
                self.add_path(links[1..].iter().copied().map(PortId::of))
            }),
        }
    }

    fn add_path(&mut self, links: impl IntoIterator<Item = PortId>) -> Route {
        let route = Route::fixed(self.paths.len());
        owned(&mut self.paths).extend(links.into_iter().chain([END]));
        route
    }
}
