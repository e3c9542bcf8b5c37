//! What no software could beat. Any set of devices must pass a certain number of bytes to the rest
//! or take them from it, and can do that no faster than the links around it run at line rate.
//!
//! It holds for any algorithm that leaves idle GPUs idle, does not compress, and adds only in
//! GPUs and in switches that can. It shares no code with the plans or the engines, so it checks both.

use std::collections::BTreeSet;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, EdgeRef};

use crate::cluster::{Cluster, Device, Fabric, NodeGraph};
use crate::operation::Op;
use crate::scenario::Case;
use crate::units::{Bytes, NodeId, Rate, trimmed};

/// The cut that takes longest.
#[derive(Clone, Debug)]
pub struct Ceiling {
    pub busbw_gbs: f64,
    cut: Cut,
}

#[derive(Clone, Debug)]
struct Cut {
    inside: String,
    /// What must cross, over the size of the call.
    demand: f64,
    links: Vec<Rate>,
}

impl Cut {
    fn gbs(&self) -> f64 {
        self.links.iter().map(|rate| rate.gbs()).sum()
    }
}

impl Ceiling {
    /// For a case on these nodes, at one size. Absent for a single rank, which sends nothing.
    pub fn of(case: &Case, nodes: &[NodeId], cluster: &Cluster, size: Bytes) -> Option<Self> {
        let algbw = |cut: &Cut| cut.gbs() / cut.demand;
        let mut cuts = Vec::new();
        if case.op.is_raw() {
            cuts.extend(busiest_nic(case, nodes, cluster, size));
        } else {
            if case.nodes > 1 {
                let demand = demand(case, case.gpus.len(), Sides::Equal, case.setup.fabric.sharp);
                cuts.push(Cut {
                    inside: "each node".into(),
                    demand,
                    links: narrowest_exit(case, &cluster.node, &best_rates(nodes, cluster)),
                });
                cuts.extend(leaf_cut(case, nodes, &cluster.fabric));
            }
            cuts.extend(inner_cuts(case, &cluster.node, &best_rates(nodes, cluster)));
        }
        // With no way out there is no result either, and routing says why.
        cuts.retain(|cut| !cut.links.is_empty());
        let cut = cuts.into_iter().min_by(|a, b| algbw(a).total_cmp(&algbw(b)))?;
        Some(Self { busbw_gbs: algbw(&cut) * case.op.bus_factor(case.ranks()), cut })
    }

    /// The arithmetic, for a call of one size.
    pub fn in_words(&self, case: &Case, size: Bytes) -> String {
        let Cut { inside, demand, links } = &self.cut;
        let bytes = size.as_f64() * demand;
        let verb = if matches!(case.op, Op::AllGather | Op::Gather | Op::Reduce | Op::Incast) {
            "receive"
        } else {
            "send"
        };
        let inside = match case.op {
            Op::Broadcast | Op::Reduce | Op::Gather | Op::Scatter => {
                inside.replace("each", "the root")
            }
            _ => inside.clone(),
        };
        let groups = links.chunk_by(|a, b| a == b).map(|same| match same {
            [one] => one.to_string(),
            _ => format!("{} x {}", same.len(), same[0]),
        });
        format!(
            "{inside} must {verb} {} through {}, which takes {} ms: at most {} GB/s of algbw, and x {} = {} of busbw",
            Bytes(bytes.round() as u64),
            groups.collect::<Vec<_>>().join(" + "),
            trimmed(bytes / self.cut.gbs() / 1e6, if bytes < 1e8 { 6 } else { 2 }),
            trimmed(self.cut.gbs() / demand, 2),
            trimmed(case.op.bus_factor(case.ranks()), 4),
            trimmed(self.busbw_gbs, 2),
        )
    }
}

/// Whether the ranks fall into sets that are all like the one inside the cut.
#[derive(Clone, Copy, PartialEq)]
enum Sides {
    Equal,
    Unequal,
}

/// The bytes that must cross in one direction around `inside` ranks, over the size of the call.
fn demand(case: &Case, inside: usize, sides: Sides, switches_add: bool) -> f64 {
    let outside = 1.0 - inside as f64 / case.ranks() as f64;
    match case.op {
        // Summing each element over m sets and telling all of them takes 2(m - 1) messages.
        Op::AllReduce if sides == Sides::Equal && !switches_add => 2.0 * outside,
        Op::AllReduce | Op::Broadcast | Op::Reduce | Op::SendRecv => 1.0,
        Op::AllGather | Op::ReduceScatter | Op::Gather | Op::Scatter => outside,
        Op::AllToAll => inside as f64 * outside,
        Op::Incast | Op::Permutation | Op::Shift | Op::Flows => {
            unreachable!("raw traffic has a cut of its own")
        }
    }
}

/// Each rail's rate on the node where it is fastest. Faults only ever lower a rate after the start.
fn best_rates(nodes: &[NodeId], cluster: &Cluster) -> Vec<Rate> {
    let best =
        |nic| nodes.iter().map(|&node| cluster.fabric.nic_gbs((node, nic), 0)).fold(0.0, f64::max);
    cluster.node.nics().map(|nic| Rate::from_gbs(best(nic))).collect()
}

/// A rank's raw writes all go through one NIC.
fn busiest_nic(case: &Case, nodes: &[NodeId], cluster: &Cluster, size: Bytes) -> Option<Cut> {
    let mut through = vec![[0.0; 2]; case.ranks()];
    for flow in &case.flows {
        let share = flow.size.map_or(1.0, |own| own.as_f64() / size.as_f64().max(1.0));
        through[flow.from][0] += share;
        through[flow.to][1] += share;
    }
    let demand = match case.op {
        Op::Incast => case.ranks() as f64 - 1.0,
        Op::Flows => through.into_iter().flatten().fold(0.0, f64::max),
        _ => 1.0,
    };
    let fastest = best_rates(nodes, cluster).into_iter().max_by(|a, b| a.gbs().total_cmp(&b.gbs()));
    (case.ranks() > 1).then(|| Cut {
        inside: "the busiest NIC".into(),
        demand,
        links: fastest.into_iter().collect(),
    })
}

/// The cut around the first node's leaves, and every node of the case that has a NIC on them.
fn leaf_cut(case: &Case, nodes: &[NodeId], fabric: &Fabric) -> Option<Cut> {
    let uplinks = |node: NodeId| {
        (0..fabric.rails)
            .flat_map(move |rail| fabric.ports_of((node, crate::units::NicId::new(rail))))
            .map(|port| port.uplink)
    };
    let leaves: BTreeSet<NodeIndex> = uplinks(nodes[0]).map(|link| fabric.ends(link).1).collect();
    let on_leaves = |&link: &_| leaves.contains(&fabric.ends(link).1);
    let inside: Vec<NodeId> =
        nodes.iter().copied().filter(|&node| uplinks(node).any(|link| on_leaves(&link))).collect();
    let from_leaves = leaves
        .iter()
        .flat_map(|&leaf| fabric.graph.edges(leaf))
        .map(|link| link.id())
        .filter(|&link| fabric.joins_switches(link));
    let leaving = from_leaves
        .chain(inside.iter().flat_map(|&node| uplinks(node)))
        .filter(|link| !on_leaves(link));
    let mut links: Vec<Rate> = leaving.filter_map(|link| fabric.rate(link, 0)).collect();
    links.sort_by(|a, b| b.gbs().total_cmp(&a.gbs()));
    let demand = demand(case, inside.len() * case.gpus.len(), Sides::Unequal, true);
    (!inside.is_empty() && inside.len() < nodes.len()).then(|| Cut {
        inside: format!("the {} nodes on the first node's leaves", inside.len()),
        demand,
        links,
    })
}

fn is_idle(case: &Case, device: Device) -> bool {
    match device {
        Device::Gpu(gpu) => !case.gpus.contains(&gpu),
        _ => false,
    }
}

/// The cuts around the first GPU, and around each PCIe switch and CPU above it.
fn inner_cuts(case: &Case, node: &NodeGraph, nic_rates: &[Rate]) -> Vec<Cut> {
    let graph = &node.graph;
    let first = node.gpu(case.gpus[0]);
    let tops =
        [first].into_iter().chain(node.climb(first).0.into_iter().map(|link| node.ends(link).1));
    let cut_below = |top: NodeIndex| {
        let below = |device: NodeIndex| {
            device == top || node.climb(device).0.iter().any(|&l| node.ends(l).1 == top)
        };
        let within: Vec<bool> = graph.node_indices().map(below).collect();
        let ranks = case.gpus.iter().filter(|&&gpu| within[node.gpu(gpu).index()]).count();
        let crossing = graph.edge_references().filter(|link| {
            let (from, to) = (link.source(), link.target());
            within[from.index()]
                && !within[to.index()]
                && !is_idle(case, graph[from])
                && !is_idle(case, graph[to])
        });
        let mut links: Vec<Rate> = crossing.map(|link| link.weight().rate).collect();
        links.extend(
            node.nics()
                .filter(|&nic| within[node.nic(nic).index()])
                .map(|nic| nic_rates[nic.index()]),
        );
        links.sort_by(|a, b| b.gbs().total_cmp(&a.gbs()));
        let (inside, sides) = match top == first {
            true => ("each GPU".into(), Sides::Equal),
            false => (format!("the GPUs under {}", graph[top]), Sides::Unequal),
        };
        let switches_add = case.setup.node.switch_adds() || case.setup.fabric.sharp;
        (ranks < case.ranks()).then(|| Cut {
            inside,
            demand: demand(case, ranks, sides, switches_add),
            links,
        })
    };
    tops.filter_map(cut_below).collect()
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
    let (source, sink) = (network.add_node(()), network.add_node(()));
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
    let mut rates: Vec<u64> = cut.map(|link| *link.weight()).filter(|&rate| rate > 0).collect();
    rates.sort_by(|a, b| b.cmp(a));
    rates.into_iter().map(|rate| Rate::from_gbs(rate as f64 / 1e9)).collect()
}
