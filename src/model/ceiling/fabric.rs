//! The tightest bounds that the switches and their cables set.

use std::collections::{BTreeMap, BTreeSet};

use super::candidates::{self, Groups};
use super::min_cut::{Crossing, MinCut};
use super::network::CapacityGraph;
use super::{Cut, MARGIN, demand};
use crate::base::units::{Bytes, NodeId, Rate};
use crate::model::cluster::Cluster;
use crate::model::operation::Op;
use crate::model::scenario::Case;

/// The steps spent on the sets under switches. Only a huge, tangled graph takes them all.
const MAX_WORK: usize = 1 << 29;
/// The steps spent on each further search, in a fabric whose sets do not nest.
const MAX_SEARCH_WORK: usize = 1 << 23;

struct CutSearch<'a> {
    case: &'a Case,
    size: Bytes,
    network: &'a CapacityGraph,
    min_cut: MinCut<'a>,
    tried: BTreeMap<Groups, Vec<Crossing>>,
    /// The least algbw so far, and the groups that it is for.
    tightest: Option<(f64, Groups)>,
}

pub fn cuts(case: &Case, nodes: &[NodeId], cluster: &Cluster, size: Bytes) -> Vec<Cut> {
    let Some(network) = CapacityGraph::of(nodes, cluster) else { return Vec::new() };
    let mut search = CutSearch {
        case,
        size,
        network: &network,
        min_cut: MinCut::new(&network),
        tried: BTreeMap::new(),
        tightest: None,
    };
    let partitions = candidates::partitions(&network);
    for groups in partitions.iter().flatten() {
        search.try_cut(groups, MAX_WORK);
    }
    let nested = search.tried.len();
    for groups in candidates::under_switches(&network) {
        search.try_cut(&groups, MAX_WORK);
    }
    let is_graph = cluster.fabric.pods.is_empty();
    if is_graph || search.tried.len() > nested {
        search.look_further();
    }

    let mut cuts = Vec::from_iter(search.narrowest(nodes, cluster));
    // Parameter servers reduce outside the sets, as SHARP does.
    if case.op == Op::AllReduce && !case.setup.fabric.sharp && !case.wants_servers() {
        cuts.extend(partitions.iter().filter_map(|parts| search.reduced_among(parts)));
    }
    if is_graph && case.op.is_exchange() && case.division.is_even() && case.split.is_none() {
        cuts.extend(over_all_cables(case, &network));
    }
    cuts
}

/// The rate of each cable, fastest first.
fn rates(network: &CapacityGraph, trunks: impl Iterator<Item = usize>) -> Vec<Rate> {
    let mut rates = Vec::new();
    for trunk in trunks {
        for &(rate, count) in &network.trunks[trunk].cables {
            rates.extend(std::iter::repeat_n(rate, count));
        }
    }
    rates.sort_by(|a, b| b.gbs().total_cmp(&a.gbs()));
    rates
}

impl CutSearch<'_> {
    /// In rising order.
    fn ranks(&self, groups: &[usize]) -> Vec<usize> {
        let gpus = self.case.gpus.len();
        let mut places: Vec<usize> =
            groups.iter().flat_map(|&group| &self.network.groups[group]).copied().collect();
        places.sort_unstable();
        places.into_iter().flat_map(|place| place * gpus..(place + 1) * gpus).collect()
    }

    fn demand(&self, ranks: &[usize]) -> [f64; 2] {
        if self.case.op.is_raw() {
            demand::of_raw_traffic(self.case, ranks, self.size)
        } else {
            demand::across(self.case, ranks)
        }
    }

    fn try_cut(&mut self, groups: &Groups, max_work: usize) {
        if self.min_cut.work > max_work || self.tried.contains_key(groups) {
            return;
        }
        let cut = self.min_cut.around(groups);
        let gbs: f64 = cut.iter().map(|own| self.network.trunks[own.trunk].gbs()).sum();
        self.tried.insert(groups.clone(), cut);
        let ranks = self.ranks(groups);
        let is_by_pairs = self.case.op.is_exchange() && !self.case.division.is_even();
        self.min_cut.work += ranks.len() * if is_by_pairs { self.case.group_size() } else { 1 };
        self.min_cut.work += self.case.flows.len();
        let [out, into] = self.demand(&ranks);
        let algbw = gbs / out.max(into);
        let least = self.tightest.as_ref().map_or(f64::INFINITY, |tightest| tightest.0);
        if gbs > 0.0 && algbw < least * MARGIN {
            self.tightest = Some((algbw, groups.clone()));
        }
    }

    /// Finding the narrowest cut of any graph is NP-hard, so beyond a few groups this is a search.
    fn look_further(&mut self) {
        let max_work = self.min_cut.work + MAX_SEARCH_WORK;
        if let Some(all) = candidates::all_of_few(self.network) {
            for groups in all {
                self.try_cut(&groups, max_work);
            }
            return;
        }
        for from in 0..self.network.groups.len() {
            self.min_cut.work += 4 * self.network.trunks.len();
            for (order, lengths) in candidates::sweeps(self.network, from) {
                for length in lengths {
                    let mut groups = order[..length].to_vec();
                    groups.sort_unstable();
                    self.try_cut(&groups, max_work);
                    if self.min_cut.work > max_work {
                        return;
                    }
                }
            }
        }
    }

    fn narrowest(&self, nodes: &[NodeId], cluster: &Cluster) -> Option<Cut> {
        let (_, groups) = self.tightest.as_ref()?;
        let cut = &self.tried[groups];
        let ranks = self.ranks(groups);
        let [out, into] = self.demand(&ranks);
        Some(Cut {
            inside: self.name(&ranks, cut, nodes, cluster),
            demand: out.max(into),
            inwards: into > out || (into == out && self.case.op == Op::AllGather),
            links: rates(self.network, cut.iter().map(|own| own.trunk)),
        })
    }

    fn name(
        &self,
        ranks: &[usize],
        cut: &[Crossing],
        nodes: &[NodeId],
        cluster: &Cluster,
    ) -> String {
        let gpus = self.case.gpus.len();
        let count = ranks.len() / gpus;
        let first = nodes[ranks[0] / gpus];
        let inner: BTreeSet<usize> = cut.iter().map(|own| own.inner).collect();
        let switches: Vec<usize> =
            inner.into_iter().filter(|&vertex| !self.network.is_group(vertex)).collect();
        let are_leaves = switches.iter().all(|&switch| self.network.heights[switch] == 1);
        let name = |switch: usize| self.network.switch_name(switch, &cluster.fabric);
        let place = match switches[..] {
            [] if count == 1 => return format!("node {first}"),
            [] => return format!("the {count} nodes that are cabled like node {first}"),
            _ if are_leaves && ranks[0] == 0 && count > 1 && !cluster.fabric.pods.is_empty() => {
                "on the first node's leaves".into()
            }
            [one] => format!("behind {}", name(one)),
            [one, other] => format!("behind {} and {}", name(one), name(other)),
            [one, ..] => format!("behind {} and {} more", name(one), switches.len() - 1),
        };
        if count == 1 {
            format!("node {first} {place}")
        } else {
            format!("the {count} nodes {place}")
        }
    }

    /// Summing each element over m sets and telling all of them takes 2(m - 1) messages.
    fn reduced_among(&self, parts: &[Groups]) -> Option<Cut> {
        let mut trunks = Vec::new();
        let mut meetings = 0;
        for groups in parts {
            trunks.extend(self.tried.get(groups)?.iter().map(|own| own.trunk));
            let calls = self.ranks(groups).into_iter().map(|rank| self.case.group_of(rank).0);
            meetings += calls.collect::<BTreeSet<_>>().len();
        }
        let calls = self.case.ranks() / self.case.group_size();
        let are_leaf_groups = parts.len() == self.network.groups.len();
        let kind = if are_leaf_groups { "leaf groups" } else { "parts of the fabric" };
        Some(Cut {
            inside: format!("together, the {} {kind}", parts.len()),
            demand: 2.0 * (meetings - calls) as f64,
            inwards: true,
            links: rates(self.network, trunks.into_iter()),
        })
    }
}

/// An alltoall's bytes load every cable that they pass, so the sum over all switches can be tighter
/// than any one cut. In a Clos it never is: there it is a mean of the cuts round the pods.
fn over_all_cables(case: &Case, network: &CapacityGraph) -> Option<Cut> {
    if network.groups.len() * network.trunks.len() > MAX_SEARCH_WORK {
        return None;
    }
    let ranks = |group: usize| (network.groups[group].len() * case.gpus.len()) as f64;
    let mut demand = 0.0;
    for from in 0..network.groups.len() {
        for (to, hops) in network.hops_from(from).into_iter().enumerate() {
            demand += ranks(from) * ranks(to) * hops? as f64 / case.ranks() as f64;
        }
    }
    let trunks = (0..network.trunks.len()).filter(|&trunk| network.joins_switches(trunk));
    Some(Cut {
        inside: "counting each hop and both directions of each cable, the switches".into(),
        demand,
        inwards: false,
        links: rates(network, trunks.flat_map(|trunk| [trunk, trunk])),
    })
}
