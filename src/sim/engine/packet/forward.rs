//! What becomes of a packet at the end of a link: which link it takes next, or where it ends.

use petgraph::graph::NodeIndex;
use smallvec::SmallVec;

use super::event::{Device, Packet, PortId, Route};
use super::lane::CONTROL;
use super::network::{Draw, Network};
use super::store::PacketId;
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
    pub(super) fn arrive(&mut self, id: PacketId, now: Picos) {
        if self.can_lose && self.is_lost(&self.packets[id], now) {
            return self.lose(id, now);
        } else if self.scheduler.device.index() >= self.tables.len() {
            return self.reach_nic(id, now);
        }
        match self.next_link(id, now) {
            Some(END) => self.end_journey(id, now),
            Some(out) => self.offer(id, out, now),
            None => self.lose(id, now),
        }
    }

    #[inline(never)]
    fn is_lost(&self, packet: &Packet, now: Picos) -> bool {
        let port = &self.ports[packet.link.index()];
        port.is_dead
            || (!self.spec.transport.has_link_retry
                && port.rest.bit_error_rate > 0.0
                && self.draw(Draw::BitError, packet.link, now)
                    >= 1.0 - self.damage(packet.bytes(), packet.link))
    }

    #[cold]
    fn lose(&mut self, id: PacketId, now: Picos) {
        self.return_credit(id, now);
        self.drop_packet(id, self.packets[id].link, now);
    }

    /// A NIC that drains slowly has a link inside it.
    #[inline(always)]
    fn reach_nic(&mut self, id: PacketId, now: Picos) {
        if self.spec.transport.nic_drain.is_some() && self.packets[id].is_data() {
            let nic = self.scheduler.device.index() - self.tables.len();
            return self.offer_inside_nic(id, nic, now);
        }
        self.end_journey(id, now);
    }

    #[inline(never)]
    fn offer_inside_nic(&mut self, id: PacketId, nic: usize, now: Picos) {
        self.offer(id, PortId::new(self.fabric.graph.edge_count() + nic), now);
    }

    /// Random loss strikes at the very end.
    pub(super) fn end_journey(&mut self, id: PacketId, now: Picos) {
        let (packet, loss) = (&self.packets[id], self.spec.transport.loss);
        if loss > 0.0 && packet.is_data() && self.draw(Draw::Loss, packet.link, now) < loss {
            return self.lose(id, now);
        }
        self.return_credit(id, now);
        self.receive(id, now);
    }

    #[inline(always)]
    fn next_link(&mut self, id: PacketId, now: Picos) -> Option<PortId> {
        let packet = &mut self.packets[id];
        if let Some(place) = packet.route.next() {
            let next = self.paths[place];
            if !self.has_dead_links || next == END || !self.ports[next.index()].is_known_dead(now) {
                packet.route.advance();
                return Some(next);
            }
            packet.route = Route::unfixed(0);
        }
        if self.scheduler.device == packet.to.leaf {
            return Some(packet.to.last_link);
        }
        let leaf = packet.to.leaf;
        if self.takes_detours {
            self.choose_with_detours(id, now)
        } else {
            self.choose(id, leaf, now)
        }
    }

    /// UGAL: a detour is twice as long, so it is taken only when the direct port has over twice its load.
    #[inline(never)]
    fn choose_with_detours(&mut self, id: PacketId, now: Picos) -> Option<PortId> {
        let switch = self.scheduler.device;
        if self.packets[id].route.waypoint() == Some(switch) {
            self.packets[id].route = Route::unfixed(0);
        }
        let packet = self.packets[id];
        let direct = self.choose(id, packet.route.waypoint().unwrap_or(packet.to.leaf), now)?;
        if !self.ports[packet.link.index()].is_of_nic || !packet.is_data() {
            return Some(direct);
        }
        let bits = self.random_bits(Draw::Waypoint, packet.link, now);
        let leaves = [switch, packet.to.leaf].map(Device::index);
        let Some(waypoint) = self.router.waypoint(leaves, bits, self.epoch).map(Device::new) else {
            return Some(direct);
        };
        let Some(detour) = self.choose(id, waypoint, now) else { return Some(direct) };
        let bias = self.spec.transport.ugal_bias * self.spec.packet().0;
        if self.load(direct, now).0 <= 2 * self.load(detour, now).0 + bias {
            return Some(direct);
        }
        self.packets[id].route = Route::by_way_of(waypoint);
        Some(detour)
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

    /// One of the working switch's links towards another.
    fn choose(&mut self, id: PacketId, target: Device, now: Picos) -> Option<PortId> {
        if self.tables[target.index()].starts.is_empty() {
            self.fill_table(target.index());
        }
        let (switch, packet) = (self.scheduler.device, &self.packets[id]);
        let ForwardingTable { starts, links, weights } = &self.tables[target.index()];
        let own = starts[switch.index()] as usize..starts[switch.index() + 1] as usize;
        let mut offered = &links[own.clone()];
        let is_live = |link: &PortId| !self.ports[link.index()].is_known_dead(now);
        let is_whole = !self.has_dead_links || offered.iter().all(is_live);
        let weights = weights.get(own).filter(|_| packet.is_data());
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
        let any = || below(self.random_bits(Draw::Port, packet.link, now), offered.len());
        let link = match self.router.routing {
            Routing::Adaptive | Routing::Ugal if packet.lane == CONTROL => offered[any()],
            Routing::Adaptive | Routing::Ugal => self.emptiest(offered, any(), now),
            Routing::Flowlet if packet.is_data() => {
                let key = (packet.qp, switch);
                let gap = self.spec.transport.flowlet_gap;
                let recent =
                    self.flowlets.get(&key).filter(|own| now <= own.1 + gap && is_live(&own.0));
                let link = recent.map_or_else(|| self.emptiest(offered, any(), now), |own| own.0);
                self.flowlets.insert(key, (link, now));
                link
            }
            _ => offered[self.hash(packet, offered.len())],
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

    #[inline(always)]
    fn hash(&self, packet: &Packet, choices: usize) -> usize {
        let salt = u64::from(packet.to.salt) | u64::from(self.scheduler.device.0) << 32;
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
    pub(super) fn drop_packet(&mut self, id: PacketId, port: PortId, now: Picos) {
        let packet = self.packets.remove(id);
        self.ports[port.index()].rest.drops += 1;
        self.bytes_ended += packet.bytes();
        if self.connections[packet.qp.index()].pair.is_none() {
            self.give_up(packet.qp, now + self.spec.transport.patience());
        }
    }
}
