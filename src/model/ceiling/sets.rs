//! The sets of ranks that are worth cutting off, and the links around each.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, EdgeRef};

use crate::base::units::{NodeId, Rate};
use crate::model::cluster::{Cluster, Device, NodeGraph};
use crate::model::scenario::Case;

pub struct Set {
    pub name: String,
    /// In rising order.
    pub ranks: Vec<usize>,
    /// Fastest first.
    pub links: Vec<Rate>,
}

/// Where the ranks all have as much to send, one set stands for all that are like it.
#[derive(Default)]
pub struct Sets {
    /// Nodes, or the nodes that share NVLink.
    pub domains: Vec<Set>,
    pub gpus: Vec<Set>,
    /// All that is under a PCIe switch or a CPU.
    pub branches: Vec<Set>,
}

impl Set {
    fn new(name: String, ranks: Vec<usize>, mut links: Vec<Rate>) -> Self {
        links.retain(|rate| rate.gbs() > 0.0);
        links.sort_by(|a, b| b.gbs().total_cmp(&a.gbs()));
        Self { name, ranks, links }
    }
}

impl Sets {
    pub fn of(case: &Case, nodes: &[NodeId], cluster: &Cluster) -> Self {
        let mut sets = Self::default();
        let gpus = case.gpus.len();
        let wants_all = !case.division.is_even();
        let mut shapes = BTreeMap::new();
        let mut exits = Vec::new();
        let mut seen = BTreeSet::new();
        let mut place = 0;
        for domain in nodes.chunk_by(|&a, &b| cluster.domain(a) == cluster.domain(b)) {
            let mut own_shapes = Vec::new();
            for &node in domain {
                let rates = nic_rates(node, cluster).collect::<Vec<_>>();
                let graph = &cluster.host(node).graph;
                let key = (
                    cluster.hosts.kind(node, 0),
                    rates.iter().map(|rate| rate.gbs().to_bits()).collect::<Vec<_>>(),
                );
                let shape = *shapes.entry(key).or_insert(exits.len());
                if shape == exits.len() || wants_all {
                    sets.add_inner(case, (node, place * gpus), graph, &rates);
                }
                if shape == exits.len() {
                    exits.push(if domain.len() < nodes.len() {
                        narrowest_exit(case, graph, &rates)
                    } else {
                        Vec::new()
                    });
                }
                own_shapes.push(shape);
                place += 1;
            }
            if wants_all || !seen.contains(&own_shapes) {
                let links = own_shapes.iter().flat_map(|&shape| &exits[shape]).copied().collect();
                let name = format!(
                    "{}node {}",
                    if domain.len() > 1 { "the NVLink domain of " } else { "" },
                    domain[0]
                );
                sets.domains.push(Set::new(
                    name,
                    ((place - domain.len()) * gpus..place * gpus).collect(),
                    links,
                ));
                seen.insert(own_shapes);
            }
        }
        sets
    }

    /// The sets of one node, whose ranks start at `first`.
    fn add_inner(
        &mut self,
        case: &Case,
        (id, first): (NodeId, usize),
        node: &NodeGraph,
        nic_rates: &[Rate],
    ) {
        let graph = &node.graph;
        let mut below = vec![BTreeSet::new(); graph.node_count()];
        for device in graph.node_indices().filter(|&device| !is_idle(case, graph[device])) {
            let above = node.climb(device).0.into_iter().map(|link| node.ends(link).1);
            for top in above.chain([device]) {
                below[top.index()].insert(device);
            }
        }
        for (top, within) in graph.node_indices().zip(&below) {
            let held =
                (first..).zip(&case.gpus).filter(|(_, gpu)| within.contains(&node.gpu(**gpu)));
            let ranks: Vec<usize> = held.map(|(rank, _)| rank).collect();
            if ranks.is_empty() {
                continue;
            }
            let leaving = within.iter().flat_map(|&device| graph.edges(device));
            let crossing = leaving.filter(|link| {
                !within.contains(&link.target()) && !is_idle(case, graph[link.target()])
            });
            let ports = node
                .nics()
                .filter(|&nic| within.contains(&node.nic(nic)))
                .map(|nic| nic_rates[nic.index()]);
            let links = crossing.map(|link| link.weight().rate).chain(ports).collect();
            let name = format!(
                "{}{}",
                graph[top],
                if case.nodes > 1 { format!(" of node {id}") } else { String::new() }
            );
            match graph[top] {
                Device::Gpu(_) => self.gpus.push(Set::new(name, ranks, links)),
                _ => self.branches.push(Set::new(format!("the GPUs under {name}"), ranks, links)),
            }
        }
    }
}

/// Faults only ever lower a rate after the start.
pub fn nic_rates(node: NodeId, cluster: &Cluster) -> impl Iterator<Item = Rate> {
    cluster
        .host(node)
        .graph
        .nics()
        .map(move |nic| Rate::from_gbs(cluster.fabric.nic_gbs((node, nic), 0)))
}

fn is_idle(case: &Case, device: Device) -> bool {
    match device {
        Device::Gpu(gpu) => !case.gpus.contains(&gpu),
        _ => false,
    }
}

/// The links of the narrowest cut between a node's working GPUs and its network ports.
fn narrowest_exit(case: &Case, node: &NodeGraph, nic_rates: &[Rate]) -> Vec<Rate> {
    // In whole bytes a second, so that a full link is recognised exactly.
    let whole = |rate: Rate| (rate.gbs() * 1e9).round() as u64;
    let mut network: DiGraph<(), u64> = node.graph.map(
        |_, _| (),
        |edge, link| {
            let (from, to) = node.ends(edge);
            if is_idle(case, node.graph[from]) || is_idle(case, node.graph[to]) {
                0
            } else {
                whole(link.rate)
            }
        },
    );
    let source = network.add_node(());
    let sink = network.add_node(());
    for &gpu in &case.gpus {
        network.add_edge(source, node.gpu(gpu), u64::MAX >> 9);
    }
    for nic in node.nics() {
        network.add_edge(node.nic(nic), sink, whole(nic_rates[nic.index()]));
    }
    let (_, flows) = petgraph::algo::dinics(&network, source, sink);
    let mut spare = network
        .filter_map(|_, _| Some(()), |edge, &rate| (flows[edge.index()] < rate).then_some(()));
    for link in network.edge_references().filter(|link| flows[link.id().index()] > 0) {
        spare.add_edge(link.target(), link.source(), ());
    }
    let mut search = Bfs::new(&spare, source);
    while search.next(&spare).is_some() {}
    let reached = |device: NodeIndex| search.discovered.contains(device.index());
    let cut =
        network.edge_references().filter(|link| reached(link.source()) && !reached(link.target()));
    cut.map(|link| Rate::from_gbs(*link.weight() as f64 / 1e9)).collect()
}
