//! Builds a fabric from a list of cables. Each plane is a copy of it, at its share of every rate.

use std::collections::{BTreeMap, VecDeque};

use petgraph::graph::NodeIndex;

use super::fabric::{Cable, CabledPort, Fabric, Switch};
use crate::base::error::{Error, Result};
use crate::base::units::Rate;
use crate::model::scenario::{CableSpec, EndSpec, FabricSpec};

pub fn build(
    spec: &FabricSpec,
    nodes: usize,
    rails: usize,
    rates: super::NicRates,
) -> Result<Fabric> {
    let joins_switches =
        |cable: &&CableSpec| cable.ends.iter().all(|end| matches!(end, EndSpec::Switch(_)));
    let between_switches = spec.cables.iter().filter(joins_switches);
    let planes = spec.planes;
    super::check_cables(between_switches.map(|cable| (cable.count * planes) as f64).sum())?;
    let mut fabric = Fabric::of_nics(nodes, rails, spec);
    let mut named: BTreeMap<(&str, usize), NodeIndex> = BTreeMap::new();
    for (plane, listed) in
        (0..planes).flat_map(|plane| spec.cables.iter().map(move |own| (plane, own)))
    {
        let mut ends = listed.ends.each_ref().map(|end| match end {
            EndSpec::Nics { node, rail } => rail
                .map_or(0..rails, |rail| rail..rail + 1)
                .map(|rail| NodeIndex::new(node * rails + rail))
                .collect(),
            EndSpec::Switch(name) => vec![*named.entry((name, plane)).or_insert_with(|| {
                let name = if plane == 0 { name.clone() } else { format!("{name}.plane{plane}") };
                fabric.add_switch(Switch { tier: usize::MAX, name, pod: None, group: 0 })
            })],
        });
        ends.sort();
        let share = |rate: Rate| rate.scaled(1.0 / planes as f64);
        for &lower in ends[0].iter().flat_map(|lower| std::iter::repeat_n(lower, listed.count)) {
            let is_nic = fabric.endpoint(lower).is_some();
            let own = if is_nic {
                rates(lower.index() / rails, lower.index() % rails).map(share)
            } else {
                Some(spec.uplink_rate)
            };
            let Some(rate) = own.map(|own| listed.rate.map_or(own, share)) else { continue };
            let delay = listed.delay.unwrap_or(spec.tier(usize::from(!is_nic)).link_delay);
            let uplink = fabric.join(lower, ends[1][0], Cable { rate, delay });
            fabric.set_buffer(uplink, listed.buffer);
            let port = CabledPort { uplink, address: 0 };
            if is_nic && fabric.ports[lower.index() * planes + plane].replace(port).is_some() {
                return Err(Error::bad_input(format!(
                    "`fabric.links` gives {} more than one cable",
                    fabric.vertex_name(lower)
                )));
            }
        }
    }
    let mut cabled: Vec<(NodeIndex, usize)> = fabric
        .ports
        .iter()
        .enumerate()
        .filter_map(|(nic, port)| Some((fabric.ends(port.as_ref()?.uplink).1, nic)))
        .collect();
    cabled.sort();
    for (&(_, nic), address) in cabled.iter().zip(0..) {
        for port in fabric.ports[nic].iter_mut() {
            port.address = address;
        }
    }
    // A switch's tier is how far it is from the nearest leaf.
    let mut reached: VecDeque<(NodeIndex, usize)> =
        cabled.into_iter().map(|(leaf, _)| (leaf, 0)).collect();
    while let Some((vertex, tier)) = reached.pop_front() {
        if let Some(index) =
            fabric.switch_index(vertex).filter(|&index| fabric.switches[index].tier > tier)
        {
            fabric.switches[index].tier = tier;
            reached.extend(fabric.graph.neighbors(vertex).map(|next| (next, tier + 1)));
        }
    }
    match fabric.switches.iter().find(|switch| switch.tier == usize::MAX) {
        Some(island) => Err(Error::bad_input(format!(
            "in `fabric.links`, nothing joins `{}` to a node (node0, node1...)",
            crate::base::error::excerpt(&island.name)
        ))),
        None => Ok(fabric),
    }
}
