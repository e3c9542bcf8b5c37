//! What limits a call, in words.

use super::table::percent;
use crate::sim::predict::{Bottleneck, BottleneckKind};

/// For a cell of a table, and for a sentence.
fn names(kind: &str) -> (&str, &str) {
    match BottleneckKind::from_name(kind) {
        Some(BottleneckKind::Nic) => ("NIC", "the NICs"),
        Some(BottleneckKind::NvLink) => ("NVLink", "NVLink"),
        Some(BottleneckKind::Pcie) => ("PCIe", "PCIe"),
        Some(BottleneckKind::Fabric) => ("fabric", "the links between switches"),
        Some(BottleneckKind::Channel) => ("thread blocks", "NCCL's thread blocks"),
        Some(BottleneckKind::Host) => ("host CPU", "the host's CPU or memory"),
        Some(BottleneckKind::Memory) => ("GPU memory", "the GPU's memory"),
        Some(BottleneckKind::Latency) => ("latency", "latency"),
        Some(BottleneckKind::Credits) => ("link credits", "the credits of a long link"),
        Some(BottleneckKind::Window) => ("send window", "the send window"),
        Some(BottleneckKind::CongestionControl) => ("congestion control", "congestion control"),
        Some(BottleneckKind::Resends) => ("retransmits", "retransmitted packets"),
        None => (kind, kind),
    }
}

pub fn label(kind: &str) -> &str {
    names(kind).0
}

/// It follows "limited by".
pub fn phrase(kind: &str) -> &str {
    names(kind).1
}

/// Such as `NIC, 98% busy`. Only a resource can be busy.
pub fn cell(bottleneck: &Bottleneck) -> String {
    use BottleneckKind::{Channel, Fabric, Host, Memory, Nic, NvLink, Pcie};
    let label = label(&bottleneck.kind);
    match bottleneck.kind() {
        Some(Nic | NvLink | Pcie | Fabric | Channel | Host | Memory) => {
            format!("{label}, {} busy", percent(bottleneck.utilization))
        }
        _ => label.into(),
    }
}
