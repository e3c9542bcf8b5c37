//! Builds a dragonfly: groups of fully joined switches, with links between every two groups.

use petgraph::graph::NodeIndex;

use super::fabric::{Cable, CabledPort, Fabric, Switch};
use crate::base::error::{Error, Result};
use crate::model::scenario::{FabricSpec, Placement};

struct Shape {
    groups: usize,
    group_switches: usize,
    downlinks: usize,
    /// Between each two groups.
    pair_links: usize,
}

/// What is not stated is that of the smallest balanced dragonfly that holds the NICs: p of them and
/// p global links on a switch, 2p switches in a group, and up to 2p^2 + 1 groups.
fn shape(spec: &FabricSpec, nics: usize) -> Result<Shape> {
    let stated = spec.dragonfly;
    let sized = |downlinks: usize| {
        let group_switches = stated.group_switches.unwrap_or(2 * downlinks);
        let global_links = stated.global_links.unwrap_or(downlinks);
        let most_groups = stated.groups.unwrap_or(group_switches * global_links + 1);
        (group_switches, global_links, downlinks * group_switches * most_groups)
    };
    let fitting = || (1..=nics).find(|&downlinks| sized(downlinks).2 >= nics).unwrap_or(1);
    let downlinks = stated.downlinks.unwrap_or_else(fitting);
    let (group_switches, global_links, room) = sized(downlinks);
    let groups = stated.groups.unwrap_or(nics.div_ceil(downlinks * group_switches));
    let pair_links = group_switches * global_links / (groups - 1).max(1);
    let ports = downlinks + group_switches - 1 + global_links;
    let why = if room < nics {
        format!("holds only {room} of the {nics} NICs")
    } else if pair_links == 0 {
        format!("has too few `fabric.global_links` to join {groups} groups")
    } else if ports > spec.switch_ports {
        format!(
            "needs {ports} ports on a switch, and `fabric.switch_ports` is {}",
            spec.switch_ports
        )
    } else {
        return Ok(Shape { groups, group_switches, downlinks, pair_links });
    };
    Err(Error::bad_input(format!(
        "a dragonfly of {group_switches} switches in a group and {downlinks} NICs on each {why}"
    )))
}

pub fn build(
    spec: &FabricSpec,
    nodes: usize,
    rails: usize,
    rates: super::NicRates,
    seed: u64,
) -> Result<Fabric> {
    let mut fabric = Fabric::of_nics(nodes, rails, spec);
    if rails == 0 {
        return Ok(fabric);
    }
    let Shape { groups, group_switches, downlinks, pair_links } = shape(spec, nodes * rails)?;
    let pairs = |count: usize| (0..count).flat_map(|far| (0..far).map(move |near| (near, far)));
    let cables = group_switches * (group_switches - 1) + (groups - 1) * pair_links;
    super::check_cables((spec.planes * groups * cables / 2) as f64)?;
    let per_plane = groups * group_switches;
    for index in 0..spec.planes * per_plane {
        let name = format!("leaf{index}");
        fabric.add_switch(Switch { tier: 0, name, pod: None, group: index / group_switches });
    }
    let switch =
        |plane: usize, index: usize| NodeIndex::new(nodes * rails + plane * per_plane + index);
    for (node, slot) in super::slots(spec, nodes, seed).into_iter().enumerate() {
        // Spread nodes take the groups in turn.
        let slot = match spec.placement {
            Placement::Spread => {
                (0..slot % groups).map(|own| (nodes - own).div_ceil(groups)).sum::<usize>()
                    + slot / groups
            }
            _ => slot,
        };
        for (rail, rate) in (0..rails).filter_map(|rail| Some((rail, rates(node, rail)?))) {
            let nic = node * rails + rail;
            let address = slot * rails + rail;
            let cable = Cable {
                rate: rate.scaled(1.0 / spec.planes as f64),
                delay: spec.tier(0).link_delay,
            };
            for plane in 0..spec.planes {
                let uplink =
                    fabric.join(NodeIndex::new(nic), switch(plane, address / downlinks), cable);
                fabric.ports[nic * spec.planes + plane] =
                    Some(CabledPort { uplink, address: address as u32 });
            }
        }
    }
    let [local, global] =
        [1, 2].map(|tier| Cable { rate: spec.uplink_rate, delay: spec.tier(tier).link_delay });
    for plane in 0..spec.planes {
        let member = |group: usize, place: usize| switch(plane, group * group_switches + place);
        for (group, (near, far)) in
            (0..groups).flat_map(|group| pairs(group_switches).map(move |pair| (group, pair)))
        {
            fabric.join(member(group, near), member(group, far), local);
        }
        // A group deals its links round its switches, those to the next group first.
        let end = |own: usize, other: usize, link: usize| {
            let ahead = (other + groups - own - 1) % groups;
            member(own, (ahead * pair_links + link) % group_switches)
        };
        for (near, far) in pairs(groups) {
            for link in 0..pair_links {
                fabric.join(end(near, far, link), end(far, near, link), global);
            }
        }
    }
    Ok(fabric)
}
