//! The fabric as one case sees it, made small. Merging vertices only widens a cut, so every bound
//! on this network holds for the real one.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};
use rustc_hash::FxHashMap;

use crate::base::units::{NodeId, Rate};
use crate::model::cluster::{Cluster, Fabric};

/// Its first vertices are leaf groups, and the rest are switches. In a Clos, one vertex stands for
/// all the switches of a tier that serve the same leaves.
pub struct CapacityGraph {
    /// The places in the case of the nodes that are cabled to the same leaves. An NVLink domain is
    /// never divided, because its GPUs can forward to each other's rails.
    pub groups: Vec<Vec<usize>>,
    /// For each vertex: 0 for a leaf group, 1 for a leaf, 2 for a spine and so on.
    pub heights: Vec<usize>,
    pub trunks: Vec<Trunk>,
    /// For each vertex: a trunk, and the vertex at its other end.
    pub neighbours: Vec<Vec<(usize, usize)>>,
}

/// The live cables between two vertices.
pub struct Trunk {
    pub ends: [usize; 2],
    /// Each rate, and how many cables have it.
    pub cables: Vec<(Rate, usize)>,
}

impl Trunk {
    pub fn gbs(&self) -> f64 {
        self.cables.iter().map(|&(rate, count)| rate.gbs() * count as f64).sum()
    }
}

/// A switch's number among the merged ones.
fn merged(fabric: &Fabric, switch: NodeIndex) -> usize {
    let index = fabric.switch_index(switch).expect("it is a switch");
    fabric.switches[index].pod.unwrap_or(index)
}

/// The leaf and the rate of each live port of some nodes.
fn live_ports(nodes: &[NodeId], cluster: &Cluster) -> Vec<(usize, Rate)> {
    let fabric = &cluster.fabric;
    let mut ports = Vec::new();
    for &node in nodes {
        for nic in cluster.host(node).graph.nics() {
            for port in fabric.ports_of((node, nic)) {
                if let Some(rate) = fabric.rate(port.uplink, 0) {
                    ports.push((merged(fabric, fabric.ends(port.uplink).1), rate));
                }
            }
        }
    }
    ports
}

impl CapacityGraph {
    /// Absent if the nodes are all on the same leaves, so that no cut of the fabric parts them.
    pub fn of(nodes: &[NodeId], cluster: &Cluster) -> Option<Self> {
        let fabric = &cluster.fabric;
        let mut group_on = BTreeMap::<Vec<usize>, usize>::new();
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut access = Vec::new();
        let mut place = 0;
        for domain in nodes.chunk_by(|&a, &b| cluster.domain(a) == cluster.domain(b)) {
            let ports = live_ports(domain, cluster);
            let mut leaves: Vec<usize> = ports.iter().map(|port| port.0).collect();
            leaves.sort_unstable();
            leaves.dedup();
            let group = *group_on.entry(leaves).or_insert(groups.len());
            if group == groups.len() {
                groups.push(Vec::new());
            }
            groups[group].extend(place..place + domain.len());
            place += domain.len();
            access.extend(ports.into_iter().map(|(leaf, rate)| (group, leaf, rate)));
        }
        if groups.len() < 2 {
            return None;
        }

        let first = groups.len();
        let mut heights = vec![0; first];
        if fabric.pods.is_empty() {
            heights.extend(fabric.switches.iter().map(|switch| switch.tier + 1));
        }
        for pod in &fabric.pods {
            heights.push(fabric.switch(pod.switches[0])?.tier + 1);
        }
        let neighbours = vec![Vec::new(); heights.len()];
        let mut network = Self { groups, heights, trunks: Vec::new(), neighbours };
        let mut known = FxHashMap::default();
        for (group, leaf, rate) in access {
            network.add_cable([group, first + leaf], rate, &mut known);
        }
        for link in (0..fabric.graph.edge_count()).step_by(2).map(EdgeIndex::new) {
            if fabric.joins_switches(link)
                && let Some(rate) = fabric.rate(link, 0)
            {
                let (lower, upper) = fabric.ends(link);
                let ends = [first + merged(fabric, lower), first + merged(fabric, upper)];
                network.add_cable(ends, rate, &mut known);
            }
        }
        Some(network)
    }

    fn add_cable(
        &mut self,
        ends: [usize; 2],
        rate: Rate,
        known: &mut FxHashMap<[usize; 2], usize>,
    ) {
        let trunk = *known.entry(ends).or_insert(self.trunks.len());
        if trunk == self.trunks.len() {
            self.trunks.push(Trunk { ends, cables: Vec::new() });
            self.neighbours[ends[0]].push((trunk, ends[1]));
            self.neighbours[ends[1]].push((trunk, ends[0]));
        }
        let cables = &mut self.trunks[trunk].cables;
        match cables.iter_mut().find(|own| own.0 == rate) {
            Some(same) => same.1 += 1,
            None => cables.push((rate, 1)),
        }
    }

    pub fn is_group(&self, vertex: usize) -> bool {
        vertex < self.groups.len()
    }

    pub fn joins_switches(&self, trunk: usize) -> bool {
        !self.is_group(self.trunks[trunk].ends[0])
    }

    pub fn switch_name(&self, vertex: usize, fabric: &Fabric) -> String {
        let index = vertex - self.groups.len();
        if fabric.pods.is_empty() {
            fabric.switches[index].name.clone()
        } else {
            fabric.block_name(index)
        }
    }

    /// For each leaf group, the fewest cables between switches on a way from this one. Forwarding
    /// through other nodes counts for nothing. Absent for a group that cannot be reached.
    pub fn hops_from(&self, group: usize) -> Vec<Option<usize>> {
        let mut hops = vec![None; self.heights.len()];
        let mut queue = std::collections::VecDeque::from([(group, 0)]);
        while let Some((vertex, distance)) = queue.pop_front() {
            if hops[vertex].is_some() {
                continue;
            }
            hops[vertex] = Some(distance);
            for &(trunk, next) in &self.neighbours[vertex] {
                if hops[next].is_some() {
                    continue;
                }
                if self.joins_switches(trunk) {
                    queue.push_back((next, distance + 1));
                } else {
                    queue.push_front((next, distance));
                }
            }
        }
        hops.truncate(self.groups.len());
        hops
    }
}
