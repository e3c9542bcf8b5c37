//! Every host that a scenario names, with the leaf and the rack that it is in.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Cluster, numbered};
use crate::base::units::{NicId, NodeId, short_host};
use crate::model::scenario::{Case, Scenario, Setup};

#[derive(Default)]
pub struct Roster {
    /// Those of the fabric in its order, then any others.
    pub names: Vec<String>,
    /// The hosts whose names are made up from a gap in the numbers of the others.
    pub inferred: BTreeSet<usize>,
    /// Hosts that share their leaves. On a rail-optimised fabric such a group has one for each rail.
    pub leaves: Vec<Group>,
    /// Hosts that share NVLink.
    pub racks: Vec<Group>,
    /// By host, its place in each of those lists.
    pub leaf_of: Vec<Option<usize>>,
    pub rack_of: Vec<Option<usize>>,
    /// Nothing lists the hosts, so the numbers in their names say where they are.
    pub is_placed_by_number: bool,
    by_name: BTreeMap<String, usize>,
    by_short_name: BTreeMap<String, usize>,
}

#[derive(Clone)]
pub struct Group {
    pub name: String,
    pub hosts: Vec<usize>,
    /// The leaf of each rail, where the fabric's own graph gives those.
    pub switches: Vec<String>,
}

/// The furthest that a run's traffic has to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Nvlink,
    Leaf,
    Spine,
}

impl Roster {
    pub fn of(scenario: &Scenario) -> Self {
        let setup = &scenario.setup;
        let mut roster = Self::default();
        let of_cases = || scenario.cases.iter().flatten().flat_map(|case| &case.hosts).flatten();
        for name in setup.fabric.hosts.iter() {
            roster.add(name);
        }
        if let Some(nodes) = setup.fabric.nodes.filter(|_| roster.names.is_empty()) {
            roster.add_by_number(of_cases(), nodes);
        }
        let placed = roster.names.len();
        for stated in &scenario.provenance().host_groups {
            let hosts = stated.hosts.iter().map(|name| roster.add(name)).collect();
            let list = if stated.is_rack { &mut roster.racks } else { &mut roster.leaves };
            list.push(Group { name: stated.name.clone(), hosts, switches: Vec::new() });
        }
        for name in of_cases() {
            roster.add(name);
        }
        for (index, ..) in scenario.unusable_cases() {
            for name in scenario.hosts_named_by(index).iter() {
                roster.add(name);
            }
        }
        if roster.leaves.is_empty() {
            roster.leaves = leaves(setup, placed);
        }
        let domain = setup.node.nvlink_domain_nodes;
        if roster.racks.is_empty() && domain > 1 {
            let rack = |first: usize| Group {
                name: format!("rack{}", first / domain),
                hosts: (first..placed.min(first + domain)).collect(),
                switches: Vec::new(),
            };
            roster.racks = (0..placed).step_by(domain).map(rack).collect();
        }
        roster.leaf_of = places_in(&roster.leaves, roster.names.len());
        roster.rack_of = places_in(&roster.racks, roster.names.len());
        roster
    }

    /// Tools differ in whether they print a domain, but two domains make two hosts.
    pub fn find(&self, name: &str) -> Option<usize> {
        let by_short_name = || {
            let known = *self.by_short_name.get(&short_host(name))?;
            let other = &self.names[known];
            (!name.contains('.') || !other.contains('.') || name.eq_ignore_ascii_case(other))
                .then_some(known)
        };
        self.by_name.get(name).copied().or_else(by_short_name)
    }

    fn add(&mut self, name: &str) -> usize {
        let host = self.find(name).unwrap_or(self.names.len());
        if host == self.names.len() {
            self.names.push(name.into());
            self.by_short_name.entry(short_host(name)).or_insert(host);
        }
        self.by_name.entry(name.into()).or_insert(host);
        host
    }

    /// Lists all of a fabric's nodes, if the names of some differ only in a number that fits it.
    fn add_by_number<'a>(&mut self, names: impl Iterator<Item = &'a String>, nodes: usize) {
        let short: BTreeSet<String> = names.map(|name| short_host(name)).collect();
        let stem = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        let stems: BTreeSet<String> = short.iter().map(|name| stem(name)).collect();
        let (Some(stem), 1) = (stems.first(), stems.len()) else { return };
        let digits: Vec<&str> = short.iter().map(|name| &name[stem.len()..]).collect();
        let width = digits.iter().map(|own| own.len()).min().unwrap_or(0);
        let first = usize::from(digits.iter().all(|own| own.parse() != Ok(0_usize)));
        let all: Vec<String> =
            (first..first + nodes).map(|number| format!("{stem}{number:0width$}")).collect();
        // A few runs of a large fabric show too little of its numbering.
        let fits = 2 * short.len() > nodes && numbered(&Vec::from_iter(&short), nodes).is_some();
        if fits && all.iter().filter(|name| short.contains(*name)).count() == short.len() {
            for name in &all {
                let host = self.add(name);
                if !short.contains(name) {
                    self.inferred.insert(host);
                }
            }
            self.is_placed_by_number = true;
        }
    }

    /// In rising order; empty if the case names none.
    pub fn hosts_of(&self, case: &Case) -> Vec<usize> {
        let found = case.hosts.iter().flatten().filter_map(|name| self.find(name));
        Vec::from_iter(found.collect::<BTreeSet<usize>>())
    }

    pub fn named(&self, hosts: impl IntoIterator<Item = usize>) -> Vec<String> {
        hosts.into_iter().map(|host| self.names[host].clone()).collect()
    }

    /// The racks if there are any, and else the leaves; with each host's place among them.
    pub fn groups(&self) -> (&[Group], &[Option<usize>]) {
        if self.racks.is_empty() {
            (&self.leaves, &self.leaf_of)
        } else {
            (&self.racks, &self.rack_of)
        }
    }

    /// None where the place of some host is not known.
    pub fn reach(&self, case: &Case) -> Option<Reach> {
        let hosts = self.hosts_of(case);
        let spans_one = |group_of: &[Option<usize>]| {
            let groups =
                hosts.iter().map(|&host| group_of[host]).collect::<Option<BTreeSet<_>>>()?;
            (!groups.is_empty()).then_some(groups.len() == 1)
        };
        let shares_nvlink = case.setup.node.nvlink_domain_nodes > 1 && spans_one(&self.rack_of)?;
        if case.nodes == 1 || shares_nvlink {
            Some(Reach::Nvlink)
        } else {
            Some(if spans_one(&self.leaf_of)? { Reach::Leaf } else { Reach::Spine })
        }
    }
}

fn places_in(groups: &[Group], hosts: usize) -> Vec<Option<usize>> {
    let mut places = vec![None; hosts];
    for (place, group) in groups.iter().enumerate().rev() {
        for &host in group.hosts.iter() {
            places[host] = Some(place);
        }
    }
    places
}

/// The first `nodes` nodes of a fabric, by the leaf of their first rail.
fn leaves(setup: &Setup, nodes: usize) -> Vec<Group> {
    let Some(cluster) = (nodes > 0).then(|| Cluster::build(setup, nodes, 0).ok()).flatten() else {
        return Vec::new();
    };
    let fabric = &cluster.fabric;
    let mut groups = BTreeMap::new();
    for node in 0..nodes.min(fabric.nodes) {
        let leaf = |rail: usize| fabric.leaf_of((NodeId::new(node), NicId::new(rail)));
        let Some(first) = leaf(0) else { continue };
        let group = groups.entry(first).or_insert_with(|| Group {
            name: fabric.vertex_name(first),
            hosts: Vec::new(),
            switches: (0..fabric.rails)
                .map(|rail| fabric.vertex_name(leaf(rail).unwrap_or(first)))
                .collect(),
        });
        group.hosts.push(node);
    }
    groups.into_values().collect()
}
