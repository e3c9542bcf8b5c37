//! What becomes of a packet at the end of a link: which link it takes next, or where it ends.

use petgraph::graph::NodeIndex;

use super::event::{Event, NONE};
use super::network::Network;
use crate::model::scenario::Routing;

/// The last entry of a fixed path.
pub const END: u32 = u32::MAX;
/// A packet's `route` when each switch chooses for it.
pub const UNFIXED: u32 = u32::MAX;

/// Every switch's links towards one leaf. Empty until a queue pair needs it.
#[derive(Default)]
pub struct ForwardingTable {
    starts: Vec<u32>,
    links: Vec<u32>,
}

impl Network<'_> {
    #[inline(always)]
    pub(super) fn arrive(&mut self, mut packet: Event, now: u64) {
        let link = packet.link;
        let size = packet.size.into();
        let qp = packet.subject;
        // The far end's own state is far away in memory, so it is looked at only when it must be.
        let at = |network: &Self| network.ingresses[link as usize].owner;
        let switches = self.tables.len() as u32;
        let mut out = if self.epoch > 0 && self.ports[link as usize].dead {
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
            out = Some(self.fabric.graph.edge_count() as u32 + at(self) - switches);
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
    fn choose(&mut self, qp: u32, switch: u32, now: u64) -> Option<u32> {
        let leaf = self.qps[qp as usize].leaf;
        let last_link = self.qps[qp as usize].last_link;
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
            let mut least = u64::MAX;
            let mut best = offered[first];
            for &link in offered[first..].iter().chain(&offered[..first]) {
                match self.ports[link as usize].backlog(now) {
                    0 => return link,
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
                    .filter(|&&(_, last)| now <= last + self.transport.flowlet_gap.0);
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
            table.links.extend(links.iter().map(|link| link.index() as u32));
            table.starts.push(table.links.len() as u32);
        }
        self.tables[leaf] = table;
    }

    /// Stores a fixed path, and returns where it starts.
    pub(super) fn add_path(&mut self, links: impl IntoIterator<Item = u32>) -> u32 {
        let start = self.paths.len() as u32;
        self.paths.extend(links.into_iter().chain([END]));
        start
    }

    #[cold]
    pub(super) fn drop_packet(&mut self, packet: Event, port: u32, now: u64) {
        self.ports[port as usize].drops += 1;
        self.bytes_ended += u64::from(packet.size);
        self.arm_timer(packet.subject, now);
    }
}
