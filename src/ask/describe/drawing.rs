//! A node's PCIe tree, in a line and as a drawing.

use petgraph::graph::NodeIndex;

use crate::base::units::{Rate, trimmed};
use crate::model::cluster::{Device, Host};

/// Comes before the rate of a link that is not the node's usual one.
pub const OWN_LINK: &str = ", linked at ";

/// The devices that hang from one, in the order in which they were added, with their links.
fn below(host: &Host, parent: NodeIndex) -> impl Iterator<Item = (NodeIndex, Rate)> {
    let graph = &host.graph;
    let uplinks =
        graph.graph.node_indices().filter_map(|device| graph.climb(device).0.first().copied());
    uplinks
        .filter(move |&link| graph.ends(link).1 == parent)
        .map(|link| (graph.ends(link).0, graph.graph[link].rate))
}

pub fn in_words(host: &Host, parent: NodeIndex) -> String {
    let words = below(host, parent).map(|(device, _)| match host.graph.graph[device] {
        Device::Gpu(gpu) => gpu.to_string(),
        Device::Nic(nic) => host.rails.name(nic).into(),
        _ => format!("[{}]", in_words(host, device)),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// `leads` go before its own line, and before those below it.
pub fn draw(host: &Host, device: NodeIndex, [own, rest]: [&str; 2]) -> Vec<String> {
    let name = match host.graph.graph[device] {
        Device::Nic(nic) => format!(
            "{} ({}G {})",
            host.rails.name(nic),
            trimmed(host.rails.nics[nic.index()].rate.gbit_s(), 3),
            host.rails.nics[nic.index()].link
        ),
        other => other.to_string(),
    };
    let mut lines = vec![format!("{own}{name}")];
    let children = below(host, device).collect::<Vec<_>>();
    for (place, &(child, rate)) in children.iter().enumerate() {
        let leads = if place + 1 == children.len() { ["`- ", "   "] } else { ["+- ", "|  "] }
            .map(|lead| format!("{rest}{lead}"));
        let first = lines.len();
        lines.extend(draw(host, child, [&leads[0], &leads[1]]));
        if rate != host.node.pcie && !matches!(host.graph.graph[device], Device::Gpu(_)) {
            lines[first] += &format!("{OWN_LINK}{rate}");
        }
    }
    lines
}
