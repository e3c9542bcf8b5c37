//! What becomes of a packet at the end of a link: which link it takes next, or where it ends.

use petgraph::graph::NodeIndex;
use smallvec::SmallVec;

use super::event::{Event, EventKind, NONE, PortId, Route};
use super::lane::CONTROL;
use super::network::{Draw, Network};
use crate::base::random::{below, mix};
use crate::base::units::{Bytes, Picos};
use crate::model::scenario::{FlowControl, PathChoice, Routing};

/// The last entry of a fixed path.
pub const END: PortId = PortId::NONE;

/// Every switch's links towards one leaf. Empty until a packet needs it.
#[derive(Default)]
pub struct ForwardingTable {
    starts: Vec<u32>,
    links: Vec<PortId>,
    /// Beside each link; empty if they are all equal.
    weights: Vec<f32>,
}

impl Network<'_> {
    #[inline(always)]
    pub(super) fn arrive(&mut self, mut packet: Event, now: Picos) {
        let link = packet.link;
        let mut out = if self.can_lose && self.is_lost(&packet.by_field(), now) {
            None
        } else {
            self.next_link(&mut packet, now)
        };
        if out == Some(END) && packet.kind == EventKind::Data {
            out = self.inside_nic(link, now);
        }
        match out {
            Some(END) => {
                self.return_credit(&packet, now);
                self.receive(packet.by_field(), now);
            }
            Some(out) => self.offer(packet, out, now),
            None => {
                self.return_credit(&packet, now);
                self.drop_packet(packet.by_field(), link, now);
            }
        }
    }

    fn is_lost(&self, packet: &Event, now: Picos) -> bool {
        self.ports[packet.link.index()].is_dead
            || (!self.spec.transport.has_link_retry && self.is_damaged(packet, packet.link, now))
    }

    /// A NIC that drains slowly has a link inside it. Random loss strikes at the very end.
    #[inline(always)]
    fn inside_nic(&self, link: PortId, now: Picos) -> Option<PortId> {
        let transport = &self.spec.transport;
        let switches = self.tables.len() as u32;
        let far_end = || self.ports[link.index()].far_end;
        if transport.nic_drain.is_some() && (switches..NONE).contains(&far_end()) {
            return Some(PortId(self.fabric.graph.edge_count() as u32 + far_end() - switches));
        }
        (transport.loss == 0.0 || self.draw(Draw::Loss, link, now) >= transport.loss).then_some(END)
    }

    #[inline(always)]
    fn next_link(&mut self, packet: &mut Event, now: Picos) -> Option<PortId> {
        if let Some(place) = packet.route.next() {
            let next = self.paths[place];
            if next == END {
                return Some(END);
            } else if !(self.has_dead_links && self.ports[next.index()].is_known_dead(now))
                || self.connections[packet.qp().index()].pair.is_none()
            {
                packet.route.advance();
                return Some(next);
            }
            packet.route = Route::unfixed(0);
        }
        let switch = self.ports[packet.link.index()].far_end;
        if switch >= self.tables.len() as u32 {
            return Some(END);
        }
        let way = self.connections[packet.qp().index()].way(packet.plane, packet.is_reply());
        if switch == way.leaf {
            return Some(way.last_link);
        } else if packet.route.waypoint() == Some(switch) {
            packet.route = Route::unfixed(0);
        }
        let direct = self.choose(
            &packet.by_field(),
            switch,
            packet.route.waypoint().unwrap_or(way.leaf),
            now,
        )?;
        if self.takes_detours && packet.link == way.first_link && packet.kind == EventKind::Data {
            let mut copy = packet.by_field();
            let out = self.weigh_detour(&mut copy, [switch, way.leaf], direct, now);
            packet.route = copy.route;
            return Some(out);
        }
        Some(direct)
    }

    /// UGAL: a detour is twice as long, so it is taken only when the direct port has over twice its load.
    fn weigh_detour(
        &mut self,
        packet: &mut Event,
        leaves: [u32; 2],
        direct: PortId,
        now: Picos,
    ) -> PortId {
        let bits = self.random_bits(Draw::Waypoint, packet.link, now);
        let Some(waypoint) =
            self.router.waypoint(leaves.map(|leaf| leaf as usize), bits, self.epoch)
        else {
            return direct;
        };
        let Some(detour) = self.choose(packet, leaves[0], waypoint as u32, now) else {
            return direct;
        };
        let bias = self.spec.transport.ugal_bias * self.spec.packet().0;
        if self.load(direct, now).0 <= 2 * self.load(detour, now).0 + bias {
            return direct;
        }
        packet.route = Route::by_way_of(waypoint);
        detour
    }

    /// What a port has queued, and the credit that it has in use.
    fn load(&mut self, out: PortId, now: Picos) -> Bytes {
        let mut load = self.ports[out.index()].queued;
        if self.flow_control == FlowControl::Credit {
            let credit = self.router.credit(out.edge());
            for lane in 1..self.lanes_per_port as u8 {
                let lane = self.lane_mut(out, lane);
                lane.collect_credits(credit, now);
                load += credit - lane.credits;
            }
        }
        load
    }

    #[inline]
    fn choose(&mut self, packet: &Event, switch: u32, target: u32, now: Picos) -> Option<PortId> {
        if self.tables[target as usize].starts.is_empty() {
            self.fill_table(target as usize);
        }
        let ForwardingTable { starts, links, weights } = &self.tables[target as usize];
        let own = starts[switch as usize] as usize..starts[switch as usize + 1] as usize;
        let mut offered = &links[own.clone()];
        let is_live = |link: &PortId| !self.ports[link.index()].is_known_dead(now);
        let is_whole = !self.has_dead_links || offered.iter().all(is_live);
        let weights = weights.get(own).filter(|_| packet.kind == EventKind::Data);
        let fewer: SmallVec<[PortId; 32]>;
        if let Some(weights) = weights {
            fewer = self.links_of_one_weight(offered, weights, packet.link, now);
            offered = &fewer;
        } else if !is_whole {
            fewer = offered.iter().copied().filter(is_live).collect();
            offered = &fewer;
        }
        if offered.len() < 2 {
            return offered.first().copied();
        }
        let any = below(self.random_bits(Draw::Port, packet.link, now), offered.len());
        let link = match self.router.routing {
            Routing::Adaptive | Routing::Ugal if packet.lane == CONTROL => offered[any],
            Routing::Adaptive | Routing::Ugal => self.emptiest(offered, any, now),
            Routing::Flowlet if packet.kind == EventKind::Data => {
                let key = (packet.qp(), switch);
                let gap = self.spec.transport.flowlet_gap;
                let recent =
                    self.flowlets.get(&key).filter(|own| now <= own.1 + gap && is_live(&own.0));
                let link = recent.map_or_else(|| self.emptiest(offered, any, now), |own| own.0);
                self.flowlets.insert(key, (link, now));
                link
            }
            _ => offered[self.hash(packet, switch, offered.len())],
        };
        Some(link)
    }

    /// Weighted routing draws a weight by its share of the traffic, and then adapts among the links that have it.
    fn links_of_one_weight(
        &self,
        links: &[PortId],
        weights: &[f32],
        input: PortId,
        now: Picos,
    ) -> SmallVec<[PortId; 32]> {
        let live = || {
            links.iter().zip(weights).filter(|own| !self.ports[own.0.index()].is_known_dead(now))
        };
        let mut left =
            self.draw(Draw::Weight, input, now) as f32 * live().map(|own| own.1).sum::<f32>();
        let drawn = live().find(|own| {
            left -= own.1;
            left < 0.0
        });
        let weight = drawn.or(live().next()).map(|own| own.1);
        live().filter(|own| Some(own.1) == weight).map(|own| *own.0).collect()
    }

    fn hash(&self, packet: &Event, switch: u32, choices: usize) -> usize {
        let salt = self.connections[packet.qp().index()].salt ^ u64::from(switch) << 32;
        let entropy = packet.route.entropy();
        match self.rules.spraying {
            // Static source routes: the values of one plane take its uplinks in turn.
            Some((PathChoice::Rotation, _)) => {
                (below(mix(salt), choices) + usize::from(entropy) / self.fabric.planes) % choices
            }
            _ => below(mix(mix(salt) ^ u64::from(entropy)), choices),
        }
    }

    #[inline]
    fn emptiest(&self, offered: &[PortId], first: usize, now: Picos) -> PortId {
        let mut least = Picos::NEVER;
        let mut best = offered[first];
        for &link in offered[first..].iter().chain(&offered[..first]) {
            match self.ports[link.index()].backlog(now) {
                Picos::ZERO => return link,
                backlog if backlog < least => (least, best) = (backlog, link),
                _ => {}
            }
        }
        best
    }

    #[cold]
    fn fill_table(&mut self, target: usize) {
        let mut table = ForwardingTable { starts: vec![0], ..ForwardingTable::default() };
        for ways in self.router.table(NodeIndex::new(self.fabric.nic_count() + target), self.epoch)
        {
            table.links.extend(ways.iter().map(|way| PortId::of(way.0)));
            table.weights.extend(ways.iter().map(|way| way.1));
            table.starts.push(table.links.len() as u32);
        }
        if table.weights.iter().all(|&weight| weight == 1.0) {
            table.weights = Vec::new();
        }
        self.tables[target] = table;
    }

    #[cold]
    pub(super) fn drop_packet(&mut self, packet: Event, port: PortId, now: Picos) {
        self.ports[port.index()].rest.drops += 1;
        self.bytes_ended += packet.bytes();
        if self.connections[packet.qp().index()].pair.is_none() {
            self.give_up(packet.qp(), now + self.spec.transport.patience());
        }
    }
}
