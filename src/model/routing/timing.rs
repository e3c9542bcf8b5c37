//! Round trips, and the timer that runs on them.

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::Router;
use super::distances::UNREACHABLE;
use crate::base::units::{Bytes, NicId, NodeId, Picos};
use crate::model::cluster::{CREDIT, reverse};
use crate::model::scenario::{Depth, FlowControl, Recovery};

/// A kilometre of fibre. Longer cables count only for the ports and queue pairs that use them, or
/// one far site would deepen every local queue.
const LONG_CABLE: Picos = Picos(5_000_000);
/// Ultra Ethernet's time-out is this, and the time to drain so many full queues.
const UET_TIMEOUT: (Picos, f64) = (Picos(15_000_000), 6.0);
/// A site that is well run sets no time-out shorter than so many round trips.
const ROUND_TRIPS_IN_A_TIMEOUT: u64 = 4;

/// When a queue pair that hears nothing sends again, and when it gives up.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetryTimer {
    pub first: Picos,
    pub longest: Picos,
    pub patience: Picos,
}

impl RetryTimer {
    /// After so many time-outs in a row.
    #[inline]
    pub fn wait(self, timeouts: u32) -> Picos {
        Picos(self.first.0.saturating_mul(1 << timeouts.min(48))).min(self.longest)
    }

    pub fn covering(self, round_trip: Picos) -> Self {
        let least = Picos(round_trip.0.saturating_mul(ROUND_TRIPS_IN_A_TIMEOUT));
        Self { first: self.first.max(least).min(self.longest), ..self }
    }

    /// From a loss until the first time-out that is at least `outage` later, unless it gives up first.
    pub fn first_after(self, outage: Picos) -> Option<Picos> {
        let mut waited = Picos::ZERO;
        let mut times = (0..).map(|timeouts| {
            waited += self.wait(timeouts);
            waited
        });
        times.find(|&time| time >= outage.min(self.patience)).filter(|&time| time < self.patience)
    }
}

impl Router {
    fn long_delay(&self, link: EdgeIndex) -> Picos {
        Some(self.fabric.graph[link].delay).filter(|&delay| delay >= LONG_CABLE).unwrap_or_default()
    }

    /// For a full packet to cross an idle link, and an ACK to come back.
    fn there_and_back(&self, link: EdgeIndex) -> Picos {
        let bytes = Bytes(self.spec.packet().0 / u64::from(self.spec.train))
            + self.spec.transport.control_packet;
        let sending = self.fabric.graph[link].rate.byte_cost().of(bytes.as_f64());
        self.fabric.flight(link) + self.fabric.flight(reverse(link)) + sending.rounded()
    }

    /// Of the longest path between NICs when idle, with the long cables among these links and no others.
    pub fn longest_round_trip(&self, links: &[EdgeIndex]) -> Picos {
        let local = *self.local_round_trip.get_or_init(|| self.find_local_round_trip());
        links
            .iter()
            .map(|&link| self.long_delay(link))
            .fold(local, |sum, delay| sum + delay + delay)
    }

    /// The leaf that is furthest from any leaf is an end of a longest path, or nearly so.
    fn find_local_round_trip(&self) -> Picos {
        let fabric = &self.fabric;
        let mut ports =
            (0..fabric.nodes).flat_map(|node| fabric.port((NodeId::new(node), NicId(0)), 0));
        let Some(port) = ports.next() else { return Picos::ZERO };
        let furthest = |leaf: NodeIndex| {
            let distances = self.distances(leaf, 0);
            let is_leaf = |&switch: &usize| {
                fabric.switches[switch].tier == 0 && distances[switch] != UNREACHABLE
            };
            let far = (0..distances.len()).filter(is_leaf).max_by_key(|&switch| distances[switch]);
            NodeIndex::new(fabric.nic_count() + far.expect("it reaches itself"))
        };
        let one_end = furthest(fabric.ends(port.uplink).1);
        let distances = self.distances(one_end, 0);
        let mut switch = self.index(furthest(one_end));
        let mut links = vec![port.uplink; 2];
        while let Some((link, next)) = self.onward(switch, distances, 0).next() {
            links.push(link);
            switch = next as usize;
        }
        let local = |link: EdgeIndex| self.there_and_back(link).0 - 2 * self.long_delay(link).0;
        Picos(links.into_iter().map(local).sum())
    }

    /// What a depth comes to at a link's port, as it was designed.
    pub fn depth_at(&self, link: EdgeIndex, depth: Depth) -> Bytes {
        let rate = self.fabric.graph[link].rate;
        depth.in_packets(rate, self.longest_round_trip(&[link]), self.spec.packet())
    }

    /// The memory that a link has to itself, if it has any.
    pub fn own_buffer(&self, link: EdgeIndex) -> Option<Bytes> {
        Some(self.depth_at(link, self.fabric.port_buffers.get(&link)?.size?))
    }

    /// For each lane of a link.
    pub fn credit(&self, link: EdgeIndex) -> Bytes {
        let credit = self.own_buffer(link).unwrap_or(self.spec.transport.credit);
        let train = (self.spec.packet() + self.spec.transport.write_header).rounded_up_to(CREDIT).0;
        if self.spec.train == 1 {
            credit
        } else {
            Bytes(((credit.0 + train / 2) / train).max(1) * train)
        }
    }

    /// The part of a link's designed rate that its credits can keep up, since each is away from the
    /// start of its packet until word comes back that this has left the next switch.
    pub fn share_that_credits_allow(&self, link: EdgeIndex) -> f64 {
        if self.spec.transport.flow_control != FlowControl::Credit {
            return 1.0;
        }
        let cable = self.fabric.graph[link];
        let packets = (self.credit(link).0 / self.spec.packet().rounded_up_to(CREDIT).0).max(1);
        let sending = cable.rate.byte_cost().of(self.spec.packet().as_f64()).0;
        let away = sending + (self.fabric.flight(link) + cable.delay).as_f64();
        (packets as f64 * sending / away).min(1.0)
    }

    /// For a queue pair whose [longest round trip](Self::longest_round_trip) is this.
    pub fn retry_timer(&self, round_trip: Picos) -> RetryTimer {
        let transport = &self.spec.transport;
        let longest = transport.timeout;
        let by_queues = || {
            let rate = self.spec.port_rate;
            let queue = transport.queue_limit?.in_packets(rate, round_trip, self.spec.packet());
            Some(UET_TIMEOUT.0 + rate.byte_cost().of(UET_TIMEOUT.1 * queue.as_f64()).rounded())
        };
        let first = match transport.first_timeout {
            None if transport.recovery == Recovery::Uet => by_queues(),
            first => first,
        };
        RetryTimer { first: first.unwrap_or(longest), longest, patience: transport.patience() }
            .covering(round_trip)
    }
}
