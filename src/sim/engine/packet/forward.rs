//! What becomes of a packet at the end of a link: which link it takes next, or where it ends.

use petgraph::graph::NodeIndex;

use super::event::{Event, NONE, PortId, QpId};
use super::network::Network;
use crate::base::units::Picos;
use crate::model::scenario::Routing;

/// The last entry of a fixed path.
pub const END: PortId = PortId::NONE;
/// A packet's `route` when each switch chooses for it.
pub const UNFIXED: u32 = u32::MAX;

/// Every switch's links towards one leaf. Empty until a queue pair needs it.
#[derive(Default)]
pub struct ForwardingTable {
    starts: Vec<u32>,
    links: Vec<PortId>,
}

impl Network<'_> {
    #[inline(always)]
    pub(super) fn arrive(&mut self, mut packet: Event, now: Picos) {
        let link = packet.link;
        let size = packet.bytes();
        let qp = packet.qp();
        // The far end's own state is far away in memory, so it is looked at only when it must be.
        let at = |network: &Self| network.ingresses[link.index()].owner;
        let switches = self.tables.len() as u32;
        let mut out = if self.epoch > 0 && self.ports[link.index()].dead {
            None
        } else if packet.route != UNFIXED {
            let next = self.paths[packet.route as usize];
            packet.route += u32::from(next != END);
            Some(next)
        } else if at(self) < switches {
            self.choose(qp, at(self), now)
        } else {
            Some(END)
        };
        if self.transport.nic_drain.is_some()
            && out == Some(END)
            && (switches..NONE).contains(&at(self))
        {
            out = Some(PortId(self.fabric.graph.edge_count() as u32 + at(self) - switches));
        }
        match out {
            Some(END) => {
                self.return_credit(link, size, now);
                self.receive(packet, now);
            }
            Some(out) => self.offer(packet, out, now),
            None => {
                self.return_credit(link, size, now);
                self.drop_packet(packet.by_field(), link, now);
            }
        }
    }

    #[inline]
    fn choose(&mut self, qp: QpId, switch: u32, now: Picos) -> Option<PortId> {
        let leaf = self.qps[qp.index()].leaf;
        let last_link = self.qps[qp.index()].last_link;
        if switch == leaf {
            return Some(last_link);
        }
        if self.tables[leaf as usize].starts.is_empty() {
            self.fill_table(leaf as usize);
        }
        let ForwardingTable { starts, links } = &self.tables[leaf as usize];
        let offered =
            &links[starts[switch as usize] as usize..starts[switch as usize + 1] as usize];
        if offered.len() < 2 {
            return offered.first().copied();
        }
        let first = self.random.below(offered.len());
        let emptiest = || {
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
        };
        Some(match self.router.routing {
            Routing::Spray => offered[first],
            Routing::Flowlet => {
                let recent = self
                    .flowlets
                    .get(&(qp, switch))
                    .filter(|&&(_, last)| now <= last + self.transport.flowlet_gap);
                let link = recent.map_or_else(emptiest, |&(link, _)| link);
                self.flowlets.insert((qp, switch), (link, now));
                link
            }
            _ => emptiest(),
        })
    }

    #[cold]
    fn fill_table(&mut self, leaf: usize) {
        let mut table = ForwardingTable { starts: vec![0], links: Vec::new() };
        for links in self.router.table(NodeIndex::new(self.fabric.nic_count() + leaf), self.epoch) {
            table.links.extend(links.iter().copied().map(PortId::of));
            table.starts.push(table.links.len() as u32);
        }
        self.tables[leaf] = table;
    }

    /// Stores a fixed path, and returns where it starts.
    pub(super) fn add_path(&mut self, links: impl IntoIterator<Item = PortId>) -> u32 {
        let start = self.paths.len() as u32;
        self.paths.extend(links.into_iter().chain([END]));
        start
    }

    #[cold]
    pub(super) fn drop_packet(&mut self, packet: Event, port: PortId, now: Picos) {
        self.ports[port.index()].drops += 1;
        self.bytes_ended += packet.bytes();
        self.arm_timer(packet.qp(), now);
    }
}
