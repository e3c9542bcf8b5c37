//! What no software could beat. Any set of devices must pass a certain number of bytes to the rest
//! or take them from it, and can do that no faster than the links around it run at line rate.
//!
//! It holds for any algorithm that leaves idle GPUs idle, does not compress, and reduces only in
//! GPUs and in switches that can. It shares no code with the plans or the engines, so it checks both.

mod candidates;
mod demand;
mod fabric;
mod min_cut;
mod network;
mod sets;
mod upgrade;

use std::collections::BTreeSet;

use crate::base::units::{Bytes, NodeId, Rate, trimmed};
use crate::model::cluster::Cluster;
use crate::model::operation::Op;
use crate::model::scenario::Case;
use sets::{Set, Sets};
pub use upgrade::Upgrade;

/// A later cut must be this much tighter, so that rounding does not choose among equals.
const MARGIN: f64 = 1.0 - 1e-10;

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
    inwards: bool,
    links: Vec<Rate>,
}

fn gbs(links: &[Rate]) -> f64 {
    links.iter().map(|rate| rate.gbs()).sum()
}

impl Ceiling {
    /// For a case on these nodes, at one size. Absent for a single rank, which sends nothing.
    pub fn of(case: &Case, nodes: &[NodeId], cluster: &Cluster, size: Bytes) -> Option<Self> {
        let mut cuts = Vec::new();
        if case.op.is_raw() {
            cuts.extend(busiest_nic(case, nodes, cluster, size));
        } else {
            let Sets { domains, gpus, branches } = Sets::of(case, nodes, cluster);
            let unit =
                if case.setup.node.nvlink_domain_nodes > 1 { "NVLink domain" } else { "node" };
            let sharp = case.setup.fabric.sharp;
            cuts.extend(among(
                case,
                unit,
                &domains,
                (!sharp).then(|| domain_share(case, nodes, cluster)),
            ));
            let switches_add =
                sharp || cluster.hosts.kinds.iter().any(|host| host.node.switch_reduces());
            cuts.extend(among(
                case,
                "GPU",
                &gpus,
                (!switches_add).then(|| 1.0 - 1.0 / case.group_size() as f64),
            ));
            cuts.extend(branches.iter().map(|set| around(case, set, set.name.clone())));
        }
        // With no way out there is no result either, and routing says why.
        let is_crossed = |cut: &Cut| !cut.links.is_empty() && cut.demand > 0.0;
        let algbw = |cut: &Cut| gbs(&cut.links) / cut.demand;
        let mut cut =
            cuts.into_iter().filter(is_crossed).min_by(|a, b| algbw(a).total_cmp(&algbw(b)))?;
        for other in fabric::cuts(case, nodes, cluster, size) {
            if is_crossed(&other) && algbw(&other) < algbw(&cut) * MARGIN {
                cut = other;
            }
        }
        Some(Self { busbw_gbs: algbw(&cut) * case.op.bus_factor(case.group_size()), cut })
    }

    /// Whether a case's ceiling differs from size to size. Listed flows may have sizes of their own.
    pub fn depends_on_size(case: &Case) -> bool {
        case.op == Op::Flows
    }

    /// The arithmetic, for a call of one size.
    pub fn in_words(&self, case: &Case, size: Bytes) -> String {
        let Cut { inside, demand, inwards, links } = &self.cut;
        let bytes = size.as_f64() * demand;
        let verb = if *inwards { "receive" } else { "send" };
        let groups = links.chunk_by(|a, b| a == b).map(|same| match same {
            [one] => one.to_string(),
            _ => format!("{} x {}", same.len(), same[0]),
        });
        format!(
            "{inside} must {verb} {} through {}, which takes {} ms, so algbw is at most {} GB/s and busbw ({} x algbw) at most {}",
            Bytes(bytes.round() as u64),
            groups.collect::<Vec<_>>().join(" + "),
            trimmed(bytes / gbs(links) / 1e6, if bytes < 1e8 { 6 } else { 2 }),
            trimmed(gbs(links) / demand, 2),
            trimmed(case.op.bus_factor(case.group_size()), 4),
            trimmed(self.busbw_gbs, 2),
        )
    }
}

/// The least that NICs must send in one call, over its size; 0 for raw traffic and uneven calls.
pub fn least_traffic(case: &Case, nodes: &[NodeId], cluster: &Cluster) -> f64 {
    let domains = nodes.chunk_by(|&a, &b| cluster.domain(a) == cluster.domain(b));
    if case.op.is_raw() || !case.division.is_even() {
        return 0.0;
    } else if case.op == Op::AllReduce {
        return 2.0 * domain_share(case, nodes, cluster) * domains.count() as f64;
    }
    let mut ranks = 0..;
    let mut totals = [0.0; 2];
    for domain in domains {
        let inside: Vec<usize> = ranks.by_ref().take(domain.len() * case.gpus.len()).collect();
        let [out, into] = demand::across(case, &inside);
        totals = [totals[0] + out, totals[1] + into];
    }
    totals[0].max(totals[1])
}

fn around(case: &Case, set: &Set, inside: String) -> Cut {
    let [out, into] = demand::across(case, &set.ranks);
    let inwards = into > out || (into == out && case.op == Op::AllGather);
    Cut { inside, demand: out.max(into), inwards, links: set.links.clone() }
}

/// The cuts around sets that together hold every rank once. If no switch can add, `spanned` is the
/// mean over the sets of how many others each call reaches.
fn among(case: &Case, unit: &str, sets: &[Set], spanned: Option<f64>) -> Vec<Cut> {
    let alike = case.division.is_even() && sets.iter().all(|set| set.links == sets[0].links);
    let is_rooted = matches!(case.op, Op::Broadcast | Op::Reduce | Op::Gather | Op::Scatter);
    let name = |set: &Set| match (is_rooted, set.ranks[0]) {
        (true, 0) => format!("the root {unit}"),
        (false, _) if alike => format!("each {unit}"),
        _ => set.name.clone(),
    };
    // Summing each element over m sets and telling all of them takes 2(m - 1) messages.
    let widest = sets.iter().max_by(|a, b| gbs(&a.links).total_cmp(&gbs(&b.links)));
    let shared =
        widest.zip(spanned).filter(|_| case.op == Op::AllReduce).map(|(set, spanned)| Cut {
            inside: if alike { format!("each {unit}") } else { format!("on average, each {unit}") },
            demand: 2.0 * spanned,
            inwards: false,
            links: set.links.clone(),
        });
    shared.into_iter().chain(sets.iter().map(|set| around(case, set, name(set)))).collect()
}

/// The domains that each group spans, less one, summed over the groups; over all the domains.
fn domain_share(case: &Case, nodes: &[NodeId], cluster: &Cluster) -> f64 {
    let domains = nodes.chunk_by(|&a, &b| cluster.domain(a) == cluster.domain(b)).count() as f64;
    let Some(split) = &case.split else { return 1.0 - 1.0 / domains };
    let meeting =
        |rank: usize| (case.group_of(rank).0, cluster.domain(nodes[rank / case.gpus.len()]));
    ((0..case.ranks()).map(meeting).collect::<BTreeSet<_>>().len() - split.groups) as f64 / domains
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
    let fastest = nodes
        .iter()
        .flat_map(|&node| sets::nic_rates(node, cluster))
        .max_by(|a, b| a.gbs().total_cmp(&b.gbs()));
    (case.ranks() > 1).then(|| Cut {
        inside: "the busiest NIC".into(),
        demand,
        inwards: case.op == Op::Incast,
        links: fastest.into_iter().collect(),
    })
}
