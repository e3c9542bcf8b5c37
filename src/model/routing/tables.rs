//! What a switch needs to forward packet by packet: its links towards a leaf, their weights, UGAL's
//! waypoints, and enough virtual lanes.

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::Router;
use super::distances::UNREACHABLE;
use crate::base::random::below;
use crate::model::scenario::{FlowControl, MAX_VIRTUAL_LANES, Routing, Topology};

impl Router {
    /// For each switch, its links towards a leaf. Each has the share of its designed capacity that
    /// is left on the way beyond it, which is 1 unless the routing is weighted.
    pub fn table(&self, leaf: NodeIndex, epoch: usize) -> Vec<Vec<(EdgeIndex, f32)>> {
        let distances = self.distances(leaf, epoch);
        let mut table: Vec<Vec<(EdgeIndex, f32)>> = (0..distances.len())
            .map(|switch| {
                self.onward(switch, distances, epoch).map(|(link, _)| (link, 1.0)).collect()
            })
            .collect();
        if !(self.spec.transport.is_weighted
            && self.routing == Routing::Adaptive
            && self.is_damaged())
        {
            return table;
        }
        let whole = self.whole_map.get_or_init(|| self.map_of(|_| true));
        let whole_distances = whole.distances(self.index(leaf));
        let mut nearest_first = Vec::from_iter(0..table.len());
        nearest_first.sort_by_key(|&switch| distances[switch]);
        let mut health = vec![1.0_f32; table.len()];
        for switch in nearest_first.into_iter().skip(1) {
            for (link, weight) in &mut table[switch] {
                let designed = self.fabric.graph[*link].rate.gbs();
                let left = self.fabric.rate(*link, epoch).map_or(1.0, |rate| rate.gbs() / designed);
                *weight = health[self.index(self.fabric.ends(*link).1)].min(left as f32);
            }
            let designed = whole.onward(switch, whole_distances).count().max(table[switch].len());
            health[switch] = table[switch].iter().map(|way| way.1).sum::<f32>() / designed as f32;
        }
        table
    }

    /// The switch by way of which UGAL may send a packet between two leaves, picked by random `bits`.
    pub fn waypoint(&self, [near, far]: [usize; 2], bits: u64, epoch: usize) -> Option<usize> {
        let switches = &self.fabric.switches;
        let per_plane = switches.len() / self.fabric.planes;
        let picked = near - near % per_plane + below(bits, per_plane);
        let stays_in_group = self.spec.topology == Topology::Dragonfly
            && switches[near].group == switches[far].group;
        let is_between = ![near, far].contains(&picked)
            && self.map(epoch).distances(picked)[near] != UNREACHABLE;
        (is_between && !stays_in_group).then_some(picked)
    }

    pub fn takes_detours(&self) -> bool {
        self.routing == Routing::Ugal
            && matches!(self.spec.topology, Topology::Dragonfly | Topology::Graph)
    }

    /// A link's rank as a packet enters it, and as the packet leaves it. A packet that would fall in
    /// rank moves to the next virtual lane, so that no lane holds a cycle. Within one lane it goes up
    /// and then down; or, in a dragonfly, over a local link and then a global one.
    pub fn lane_ranks(&self, link: EdgeIndex) -> [u8; 2] {
        let descends = self.fabric.descends(link);
        match self.spec.topology {
            Topology::Dragonfly if self.fabric.joins_groups(link) => [2, 3],
            Topology::Dragonfly if self.fabric.joins_switches(link) => [1, 2],
            _ if descends => [3; 2],
            _ => [0; 2],
        }
    }

    /// For each class. InfiniBand's subnet manager sets such lanes on any graph; PFC has them only in a
    /// dragonfly, unless they are asked for.
    pub fn virtual_lanes(&self) -> usize {
        let transport = &self.spec.transport;
        let has_credits = transport.flow_control == FlowControl::Credit;
        let round_dead_links = usize::from(self.is_damaged());
        let needed = match self.spec.topology {
            _ if transport.flow_control == FlowControl::None => return 1,
            Topology::Dragonfly if self.takes_detours() => 4 + 3 * round_dead_links,
            Topology::Dragonfly => 2 + 3 * round_dead_links,
            Topology::Graph if has_credits => MAX_VIRTUAL_LANES,
            _ if has_credits => 1 + 2 * round_dead_links,
            _ => 1,
        };
        transport.virtual_lanes.unwrap_or(needed)
    }
}
