//! What becomes of a packet at the end of a link: which link it takes next, or where it ends.

use petgraph::graph::NodeIndex;

use super::network::Network;
use super::wheel::NONE;
use crate::scenario::Routing;

/// The last entry of a fixed path.
pub const END: u32 = u32::MAX;
/// A packet's `route` when each switch chooses for it.
pub const UNFIXED: u32 = u32::MAX;

/// Every switch's links towards one leaf. Empty until a queue pair needs it.
#[derive(Default)]
pub struct Table {
    starts: Vec<u32>,
    links: Vec<u32>,
}

impl Network<'_> {
    #[inline]
    pub(super) fn arrive(&mut self, id: u32, now: u64) {
        let packet = &mut self.wheel.events[id as usize];
        let (link, size, qp) = (packet.link, packet.size.into(), packet.subject);
        let (at, is_dead) = (self.ports[link as usize].peer, self.ports[link as usize].dead);
        let switches = self.tables.len() as u32;
        let out = if is_dead {
            None
        } else if at >= switches {
            Some(END)
        } else if packet.route == UNFIXED {
            self.choose(qp, at, now)
        } else {
            packet.route += 1;
            Some(self.paths[packet.route as usize - 1])
        };
        match out {
            Some(END) if self.transport.nic_drain.is_some() && (switches..NONE).contains(&at) => {
                self.offer(id, self.fabric.graph.edge_count() as u32 + at - switches, now);
            }
            Some(END) => {
                self.return_credit(link, size, now);
                self.receive(id, now);
            }
            Some(out) => self.offer(id, out, now),
            None => {
                self.return_credit(link, size, now);
                self.drop_packet(id, link, now);
            }
        }
    }

    #[inline]
    fn choose(&mut self, qp: u32, switch: u32, now: u64) -> Option<u32> {
        let (leaf, last_link) = (self.qps[qp as usize].leaf, self.qps[qp as usize].last_link);
        if switch == leaf {
            return Some(last_link);
        }
        if self.tables[leaf as usize].starts.is_empty() {
            self.fill_table(leaf as usize);
        }
        let Table { starts, links } = &self.tables[leaf as usize];
        let offered =
            &links[starts[switch as usize] as usize..starts[switch as usize + 1] as usize];
        if offered.len() < 2 {
            return offered.first().copied();
        }
        let first = self.random.below(offered.len());
        let emptiest = || {
            let (mut least, mut best) = (u64::MAX, offered[first]);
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
        let mut table = Table { starts: vec![0], links: Vec::new() };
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
    pub(super) fn drop_packet(&mut self, id: u32, port: u32, now: u64) {
        let packet = self.wheel.events[id as usize];
        self.ports[port as usize].drops += 1;
        self.bytes_ended += u64::from(packet.size);
        self.wheel.free(id);
        self.arm_timer(packet.subject, now);
    }
}
