//! A node and a fabric as rows of devices with links between them, for a plot.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

use super::{Device, Fabric, Host};

/// A larger fabric is drawn in part: the first few of each row.
const MAX_IN_A_ROW: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Drawing {
    pub title: String,
    pub vertices: Vec<Vertex>,
    pub links: Vec<DrawnLink>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vertex {
    pub name: String,
    /// From the top.
    pub row: usize,
}

/// All the links between two vertices, both ways.
#[derive(Clone, Debug, PartialEq)]
pub struct DrawnLink {
    pub ends: [usize; 2],
    /// The part of a call for which the busiest of them works.
    pub busy: f64,
}

impl Drawing {
    fn new(
        title: &str,
        mut vertices: Vec<Vertex>,
        links: impl Iterator<Item = ([usize; 2], f64)>,
    ) -> Self {
        let mut merged = BTreeMap::<[usize; 2], f64>::new();
        for ([a, b], busy) in links {
            let most = merged.entry([a.min(b), a.max(b)]).or_default();
            *most = most.max(busy.min(1.0));
        }
        let mut rows: Vec<usize> = vertices.iter().map(|vertex| vertex.row).collect();
        rows.sort_unstable();
        rows.dedup();
        for vertex in vertices.iter_mut() {
            vertex.row = rows.partition_point(|&row| row < vertex.row);
        }
        Self {
            title: title.into(),
            vertices,
            links: merged.into_iter().map(|(ends, busy)| DrawnLink { ends, busy }).collect(),
        }
    }

    pub fn of_node(host: &Host, busy: impl Fn(EdgeIndex) -> f64) -> Self {
        const DEVICES: usize = 100;
        let graph = &host.graph.graph;
        let vertex = |device: NodeIndex| match graph[device] {
            Device::Gpu(_) => Vertex { name: graph[device].to_string(), row: DEVICES + 1 },
            Device::Nic(nic) => Vertex { name: host.rails.name(nic).into(), row: DEVICES },
            Device::NvSwitch => Vertex { name: "NVSwitch".into(), row: DEVICES + 2 },
            Device::Cpu(_) => Vertex { name: graph[device].to_string(), row: 0 },
            _ => Vertex {
                name: graph[device].to_string().replace("PCIe ", ""),
                row: host.graph.climb(device).0.len(),
            },
        };
        let links = graph
            .edge_references()
            .map(|link| ([link.source().index(), link.target().index()], busy(link.id())));
        Self::new("The first node", graph.node_indices().map(vertex).collect(), links)
    }

    pub fn of_fabric(fabric: &Fabric, busy: impl Fn(EdgeIndex) -> f64) -> Self {
        let tiers = fabric.tiers();
        let nodes = fabric.nodes.min(MAX_IN_A_ROW);
        let mut vertices: Vec<Vertex> =
            (0..nodes).map(|node| Vertex { name: format!("node{node}"), row: tiers }).collect();
        let mut counts = vec![0; tiers];
        let mut drawn = BTreeMap::new();
        for (index, switch) in fabric.switches.iter().enumerate() {
            counts[switch.tier] += 1;
            if counts[switch.tier] <= MAX_IN_A_ROW {
                drawn.insert(fabric.nic_count() + index, vertices.len());
                vertices.push(Vertex { name: switch.name.clone(), row: tiers - 1 - switch.tier });
            }
        }
        let place = |vertex: NodeIndex| match fabric.endpoint(vertex) {
            Some((node, _)) => Some(node.index()).filter(|&node| node < nodes),
            None => drawn.get(&vertex.index()).copied(),
        };
        let live = drawn
            .keys()
            .flat_map(|&switch| fabric.graph.edges(NodeIndex::new(switch)))
            .filter(|link| fabric.rate(link.id(), 0).is_some());
        let links = live.filter_map(|link| {
            Some((
                [place(link.source())?, place(link.target())?],
                busy(link.id()).max(busy(super::reverse(link.id()))),
            ))
        });
        let is_whole = vertices.len() == fabric.nodes + fabric.switches.len();
        Self::new(if is_whole { "The fabric" } else { "Part of the fabric" }, vertices, links)
    }
}
