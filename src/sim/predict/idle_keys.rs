//! Notes on the keys of `[fabric]` that cannot change a case's result.

use std::collections::BTreeSet;

use super::{BottleneckKind, Explanation};
use crate::base::units::{NicId, NodeId, trimmed};
use crate::model::cluster::Fabric;
use crate::model::scenario::{Case, EndSpec, FabricSpec, FlowControl, Routing, Rule, Topology};

/// What each of these notes says.
pub const NO_EFFECT: &str = "no effect, because";

/// Lists of keys. A `*` at the end stands for the rest of a name.
const CLOS: &str = "tiers oversubscription leaf_* spine_* spines placement";
const UPLINKS: &str =
    "oversubscription leaf_uplinks spine_* spines uplink_rate routing polarized flowlet_gap";
const CONTROLS: &str = "ecn_* cnp_gap dcqcn_* rtt_* largest_window rccc_* hpcc_* swift_*";
const PACKETS: &str = "buffer* cell xoff headroom lossless_priorities pause_reaction watchdog flowlet_gap \
                       xmit_wait_tick reorder_limit nic_* virtual_lanes ack_* trimming paths ugal_bias";
const OF_DRAGONFLY: &str = "groups group_switches global_links";

fn is_among(key: &str, list: &str) -> bool {
    list.split_whitespace().any(|name| match name.strip_suffix('*') {
        Some(start) => key.starts_with(start),
        None => key == name,
    })
}

pub(super) fn notes(
    case: &Case,
    nodes: &[NodeId],
    fabric: &Fabric,
    explanation: &Explanation,
    has_packets: bool,
) -> Vec<String> {
    let spec = &case.setup.fabric;
    let mut keys: Vec<&str> = spec.stated.changed().collect();
    // Nobody expects the fabric to change a run that stays off it.
    if !explanation.uses(BottleneckKind::Nic) && !explanation.uses(BottleneckKind::Fabric) {
        return Vec::new();
    }
    let mut reasons = of_shape(spec, fabric);
    if !explanation.uses(BottleneckKind::Fabric) {
        reasons.push(("none of this case's traffic passes between switches", UPLINKS));
    } else if spec.stated.is_changed("spine_uplinks")
        || spec.stated.is_changed("spine_oversubscription")
    {
        if fabric.tiers() < 3 {
            reasons.push(("this fabric has no tier above its spines", "spine_*"));
        } else if is_in_one_pod(nodes, fabric) {
            reasons.push(("this case's nodes are all in one pod", "spine_*"));
        }
    }
    reasons.extend(of_transport(spec, has_packets));

    let mut notes = spec.stated.notes.clone();
    notes.extend(on_spare_ports(spec, fabric));
    for (reason, list) in reasons {
        let idle = keys.extract_if(.., |key| is_among(key, list));
        let idle: Vec<String> = idle.map(|key| format!("fabric.{key}")).collect();
        match &idle[..] {
            [] => {}
            [one] => notes.push(format!("{one} has {NO_EFFECT} {reason}")),
            [rest @ .., last] => {
                notes.push(format!("{} and {last} have {NO_EFFECT} {reason}", rest.join(", ")))
            }
        }
    }
    notes
}

/// Pods of whole leaf groups may be less oversubscribed than their spines' ports suggest.
fn on_spare_ports(spec: &FabricSpec, fabric: &Fabric) -> Option<String> {
    let pod = fabric.pods.first()?.parent?;
    let above = fabric.pods[pod].parent?;
    let pods = fabric.pods.iter().filter(|pod| pod.parent == Some(above));
    let used = pods.map(|pod| pod.leaves).max()?;
    if used == spec.spine_downlinks || used == fabric.pods[above].leaves {
        return None;
    }
    Some(format!(
        "pods are built around whole leaf groups, so a spine uses {used} of its {} downlinks and is {}:1",
        spec.spine_downlinks,
        trimmed(used as f64 / spec.spine_uplinks as f64, 2)
    ))
}

/// Each is a reason, and the keys that it leaves with no effect.
type Reasons = Vec<(&'static str, &'static str)>;

fn of_shape(spec: &FabricSpec, fabric: &Fabric) -> Reasons {
    let mut reasons = Vec::new();
    if spec.topology != Topology::Dragonfly {
        reasons.push(("the topology is not a dragonfly", OF_DRAGONFLY));
    }
    if spec.planes == 1 {
        reasons.push(("the fabric has one plane", "across_planes"));
    }
    if spec.topology == Topology::Graph {
        reasons.push(("fabric.links gives every cable", CLOS));
        let is_switch = |end: &EndSpec| matches!(end, EndSpec::Switch(_));
        let mut trunks = spec.cables.iter().filter(|cable| cable.ends.iter().all(is_switch));
        if trunks.all(|cable| cable.rate.is_some()) {
            reasons.push(("each cable between switches has a rate of its own", "uplink_rate"));
        }
        if spec.cables.iter().all(|cable| cable.delay.is_some()) {
            reasons.push(("each cable has a delay of its own", "link_delay"));
        }
    } else if spec.topology == Topology::Dragonfly {
        reasons.push((
            "a dragonfly has no spines",
            "tiers oversubscription leaf_uplinks spine_* spines",
        ));
    } else if spec.topology == Topology::SingleSwitch {
        reasons.push(("fabric.topology is \"single-switch\"", CLOS));
    } else if spec.tiers == Some(1) {
        reasons.push(("fabric.tiers is 1", "oversubscription leaf_* spine_* spines placement"));
    } else if fabric.tiers() == 1 {
        reasons.push(("this case's NICs fit on one switch", "placement"));
    }
    reasons
}

fn of_transport(spec: &FabricSpec, has_packets: bool) -> Reasons {
    let flow_control = spec.transport.flow_control;
    let mut reasons = Vec::new();
    if !spec.sharp {
        reasons.push(("fabric.sharp is off", "sharp_*"));
    }
    if !matches!(spec.routing, Routing::Ecmp | Routing::Flowlet) {
        reasons.push(("this routing does not hash queue pairs onto paths", "polarized"));
    }
    if spec.routing != Routing::Flowlet {
        reasons.push(("the routing is not by flowlets", "flowlet_gap"));
    }
    if spec.routing != Routing::Spray {
        reasons.push(("the routing is not by spraying", "path_choice paths"));
    }
    if spec.routing != Routing::Ugal {
        reasons.push(("the routing is not UGAL", "ugal_bias"));
    }
    if !spec.reorders() {
        reasons.push(("this routing keeps packets in order", "reorder_limit"));
    }
    let rule = spec.transport.rule();
    if rule.is_none() {
        reasons.push(("there is no congestion control", CONTROLS));
    }
    for (is_in_use, keys) in [
        (matches!(rule, Some(Rule::Dcqcn(_))), "dcqcn_*"),
        (matches!(rule, Some(Rule::Rtt(_))), "rtt_*"),
        (matches!(rule, Some(Rule::Dcqcn(_) | Rule::Rtt(_))), "cnp_gap"),
        (matches!(rule, Some(Rule::Nscc { .. } | Rule::Rccc(_))), "largest_window"),
        (matches!(rule, Some(Rule::Rccc(_))), "rccc_*"),
        (matches!(rule, Some(Rule::Hpcc(_))), "hpcc_*"),
        (matches!(rule, Some(Rule::Swift(_))), "swift_*"),
        (!matches!(rule, Some(Rule::Hpcc(_) | Rule::Swift(_))), "ecn_*"),
    ] {
        if !is_in_use {
            reasons.push(("another congestion control is in use", keys));
        }
    }
    if flow_control != FlowControl::None {
        reasons.push(("flow control keeps queues from overflowing", "trimming queue_limit"));
    }
    if flow_control == FlowControl::Credit {
        reasons.push(("the flow control is by credits", "buffer* cell xoff nic_buffer"));
    } else {
        reasons.push(("the flow control is not by credits", "credit"));
    }
    if flow_control != FlowControl::Pfc {
        let keys = "headroom lossless_priorities pause_reaction watchdog";
        reasons.push(("the flow control is not PFC", keys));
    }
    if !has_packets {
        let reason = "only the packet engine (--engine packet) has queues, pauses and losses";
        reasons.extend([(reason, PACKETS), (reason, CONTROLS)]);
        // A switch's preset also holds its SHARP figures.
        if !spec.sharp {
            reasons.push((reason, "switch nic"));
        }
    }
    reasons
}

fn is_in_one_pod(nodes: &[NodeId], fabric: &Fabric) -> bool {
    let mut pods = BTreeSet::new();
    for &node in nodes {
        for port in (0..fabric.rails).flat_map(|rail| fabric.ports_of((node, NicId::new(rail)))) {
            let leaf = fabric.switch(fabric.ends(port.uplink).1).and_then(|leaf| leaf.pod);
            pods.insert(leaf.and_then(|leaf| fabric.pods[leaf].parent));
        }
    }
    // Each plane, and each rail of a rail-only fabric, has pods of its own.
    pods.len() <= fabric.pods.iter().filter(|pod| pod.parent.is_none()).count()
}
