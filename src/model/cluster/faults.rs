//! Turns faults into the state of every link from each moment on.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

use super::fabric::{Epoch, Fabric};
use super::node::reverse;
use crate::base::error::{Error, Result, excerpt, folded, nearest};
use crate::base::random::Random;
use crate::base::units::NodeId;
use crate::model::scenario::{Amount, Fault, FaultTarget};

pub fn epochs(fabric: &Fabric, faults: &[Fault], seed: u64) -> Result<Vec<Epoch>> {
    let mut in_order: Vec<&Fault> = faults.iter().collect();
    in_order.sort_by_key(|fault| fault.at);
    let mut epochs = Vec::new();
    let mut epoch = Epoch::default();
    let names = Names::of(fabric);
    for fault in in_order {
        if fault.at > epoch.from {
            epochs.push(epoch.clone());
            epoch.from = fault.at;
        }
        let share = if matches!(fault.target, FaultTarget::Rail { .. }) {
            1.0 / fabric.planes as f64
        } else {
            1.0
        };
        for link in
            links_hit(&names, fault, &epoch, seed).map_err(|error| error.at(&fault.origin))?
        {
            let rate = fault.rate.map(|rate| rate.scaled(share));
            if rate.is_some_and(|rate| rate > fabric.graph[link].rate) {
                return Err(Error::bad_input(
                    "a fault's `rate` cannot be above that of the link it hits",
                )
                .at(&fault.origin));
            }
            for link in [link, reverse(link)] {
                epoch
                    .damage
                    .entry(link)
                    .and_modify(|left| *left = if *left < rate { *left } else { rate })
                    .or_insert(rate);
            }
        }
    }
    epochs.push(epoch);
    Ok(epochs)
}

fn links_hit(names: &Names, fault: &Fault, before: &Epoch, seed: u64) -> Result<Vec<EdgeIndex>> {
    let fabric = names.fabric;
    match &fault.target {
        FaultTarget::Inside { .. } => Ok(Vec::new()),
        FaultTarget::Rail { node: Some(node), .. } if *node >= fabric.nodes => Ok(Vec::new()),
        FaultTarget::Rail { node, rail } => {
            let nodes = node.map_or(0..fabric.nodes, |node| node..node + 1);
            Ok(nodes
                .flat_map(|node| fabric.ports_of((NodeId::new(node), *rail)))
                .map(|port| port.uplink)
                .collect())
        }
        &FaultTarget::Random { spines: true, amount } => {
            let spines = fabric
                .graph
                .node_indices()
                .filter(|&vertex| fabric.switch(vertex).is_some_and(|switch| switch.tier == 1));
            let picked = pick(spines.collect(), amount, "spines", seed)?;
            Ok(picked
                .into_iter()
                .flat_map(|spine| fabric.graph.edges(spine))
                .map(|link| link.id())
                .collect())
        }
        &FaultTarget::Random { spines: false, amount } => pick(
            fabric
                .graph
                .edge_indices()
                .step_by(2)
                .filter(|&link| fabric.joins_switches(link))
                .collect(),
            amount,
            "links between switches",
            seed,
        ),
        FaultTarget::Switch(name) => {
            Ok(fabric.graph.edges(names.switch(name)?).map(|link| link.id()).collect())
        }
        FaultTarget::Cables { ends: [from, to], count } => {
            let between = fabric.graph.edges_connecting(names.switch(from)?, names.switch(to)?);
            let mut links: Vec<EdgeIndex> = between.map(|link| link.id()).collect();
            if links.is_empty() {
                return Err(Error::bad_input(format!(
                    "no cable joins {} and {}",
                    excerpt(from),
                    excerpt(to)
                )));
            }
            links.sort_by_key(|link| (before.damage.contains_key(link), *link));
            links.truncate(*count);
            Ok(links)
        }
    }
}

/// Under one seed, more of them include the fewer. A fabric of one switch has none to lose.
fn pick<T>(mut all: Vec<T>, amount: Amount, what: &str, seed: u64) -> Result<Vec<T>> {
    let count = match amount {
        Amount::Count(count) if count > all.len() && !all.is_empty() => {
            return Err(Error::bad_input(format!(
                "{count} {what} are to be down, but the fabric has {}",
                all.len()
            )));
        }
        Amount::Count(count) => count,
        Amount::Share(share) => (share * all.len() as f64).round() as usize,
    };
    Random::new(!seed).shuffle(&mut all);
    all.truncate(count);
    Ok(all)
}

/// Finds switches by name.
struct Names<'a> {
    fabric: &'a Fabric,
    places: OnceCell<BTreeMap<String, usize>>,
}

impl<'a> Names<'a> {
    fn of(fabric: &'a Fabric) -> Self {
        Self { fabric, places: OnceCell::new() }
    }

    fn switch(&self, name: &str) -> Result<NodeIndex> {
        let names = || self.fabric.switches.iter().map(|switch| switch.name.as_str());
        let places = self.places.get_or_init(|| {
            names().enumerate().rev().map(|(place, name)| (folded(name), place)).collect()
        });
        let found = places.get(&folded(name));
        found.map(|place| NodeIndex::new(self.fabric.nic_count() + place)).ok_or_else(|| {
            let hint = nearest(name, names())
                .map_or(String::new(), |near| format!("; did you mean `{near}`?"));
            Error::bad_input(format!(
                "none of this fabric's {} switches is named `{}`{hint}",
                self.fabric.switches.len(),
                excerpt(name)
            ))
        })
    }
}
