//! Turns faults into the state of every link from each moment on.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use petgraph::graph::{EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

use super::fabric::{Epoch, Fabric};
use super::node::reverse;
use crate::base::error::{Error, Result, excerpt, folded, nearest};
use crate::base::random::Random;
use crate::base::units::{NicId, NodeId, Picos, Rate};
use crate::model::scenario::{Amount, Fault, FaultTarget};

/// A fault, and one direction of each cable that it hits.
struct Strike<'a> {
    fault: &'a Fault,
    links: Vec<EdgeIndex>,
    /// What it leaves of each.
    rate: Option<Rate>,
    /// When routes avoid them.
    withdrawn: Range<Picos>,
}

/// `reroute` is how long routes take to learn that a link has gone, or come back.
pub fn epochs(fabric: &Fabric, faults: &[Fault], reroute: Picos, seed: u64) -> Result<Vec<Epoch>> {
    let strikes = strikes(fabric, faults, reroute, seed)?;
    let mut moments = BTreeSet::from([Picos::ZERO]);
    for Strike { fault, withdrawn, .. } in &strikes {
        moments.extend([fault.at, fault.until, withdrawn.start, withdrawn.end]);
    }
    moments.remove(&Picos::NEVER);
    let epoch = |from: Picos| {
        let mut epoch = Epoch { from, ..Epoch::default() };
        for &Strike { fault, ref links, rate, ref withdrawn } in &strikes {
            let both_ways = || links.iter().flat_map(|&link| [link, reverse(link)]);
            if withdrawn.contains(&from) {
                epoch.withdrawn.extend(both_ways());
            }
            for link in both_ways().filter(|_| fault.is_in_force(from)) {
                if let Some(errors) = fault.bit_error_rate {
                    *epoch.bit_error_rates.entry(link).or_default() += errors;
                    continue;
                }
                let left = epoch.damage.entry(link).or_insert(rate);
                *left = if *left < rate { *left } else { rate };
            }
        }
        epoch
    };
    Ok(moments.into_iter().map(epoch).collect())
}

fn strikes<'a>(
    fabric: &Fabric,
    faults: &'a [Fault],
    reroute: Picos,
    seed: u64,
) -> Result<Vec<Strike<'a>>> {
    let mut in_order: Vec<&Fault> = faults.iter().collect();
    in_order.sort_by_key(|fault| fault.at);
    let names = Names::of(fabric);
    let mut hit_until = BTreeMap::new();
    let mut strikes = Vec::new();
    for fault in in_order {
        let is_hit = |link: EdgeIndex| hit_until.get(&link).is_some_and(|&end| end > fault.at);
        let links =
            links_hit(&names, fault, is_hit, seed).map_err(|error| error.at(&fault.origin))?;
        let is_rail = matches!(fault.target, FaultTarget::Rail { .. });
        let share = if is_rail { 1.0 / fabric.planes as f64 } else { 1.0 };
        let rate = fault.rate.map(|rate| rate.scaled(share));
        if links.iter().any(|&link| rate.is_some_and(|rate| rate > fabric.graph[link].rate)) {
            let message = "a fault's `rate` cannot be above that of the link it hits";
            return Err(Error::bad_input(message).at(&fault.origin));
        }
        for link in links.iter().flat_map(|&link| [link, reverse(link)]) {
            let end = hit_until.entry(link).or_insert(fault.until);
            *end = fault.until.max(*end);
        }
        let learnt = if fault.at == Picos::ZERO { Picos::ZERO } else { fault.at + reroute };
        // Routes never hear of a link that is back before they would have.
        let is_learnt = fault.cuts_cables() && learnt < fault.until;
        let withdrawn =
            if is_learnt { learnt..fault.until + reroute } else { Picos::ZERO..Picos::ZERO };
        strikes.push(Strike { fault, links, rate, withdrawn });
    }
    Ok(strikes)
}

/// Of parallel cables, it takes first those that no other fault has hit.
fn links_hit(
    names: &Names,
    fault: &Fault,
    is_hit: impl Fn(EdgeIndex) -> bool,
    seed: u64,
) -> Result<Vec<EdgeIndex>> {
    let fabric = names.fabric;
    match &fault.target {
        FaultTarget::Inside { .. } => Ok(Vec::new()),
        _ if fault.node().is_some_and(|node| node >= fabric.nodes) => Ok(Vec::new()),
        &FaultTarget::Port { node, rail, plane } => {
            let nodes = node.map_or(0..fabric.nodes, |node| node..node + 1).map(NodeId::new);
            let rails = rail.map_or(0..fabric.rails, |rail| rail.index()..rail.index() + 1);
            let nics =
                nodes.flat_map(|node| rails.clone().map(move |rail| (node, NicId::new(rail))));
            Ok(nics.filter_map(|nic| fabric.port(nic, plane)).map(|port| port.uplink).collect())
        }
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
            links.sort_by_key(|link| (is_hit(*link), *link));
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
