//! Finds the nodes, rails and leaves that the slow runs have in common.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

use crate::ask::baseline::nic_choice;
use crate::base::units::{NicId, NodeId};
use crate::model::cluster::Cluster;
use crate::model::scenario::{Case, Setup};

/// A part is blamed when at least this share of the runs through it are slow.
const MOSTLY: f64 = 0.75;

/// A part of the cluster that is in the slow runs, and hardly in the others.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Culprit {
    /// `node`, `rail` or `leaf`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The slow runs that it explains.
    pub cases: Vec<usize>,
    /// Other parts that are in just the same runs, so that these runs cannot tell them from it.
    pub or: Vec<String>,
}

/// Broad parts come last, so that of two that explain the same runs the narrower is named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Breadth {
    Node,
    RailOfNode,
    WholeRail,
    Leaf,
    Uplinks,
}

impl Breadth {
    fn kind(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::RailOfNode | Self::WholeRail => "rail",
            Self::Leaf | Self::Uplinks => "leaf",
        }
    }
}

/// With its name.
type NamedPart = (Breadth, String);

/// The leaf of each listed host's first rail.
fn leaves(setup: &Setup) -> BTreeMap<&str, String> {
    let Ok(cluster) = Cluster::build(setup, setup.fabric.hosts.len().max(1), 0) else {
        return BTreeMap::new();
    };
    let fabric = &cluster.fabric;
    let leaf = |node: usize| {
        let port = (fabric.rails > 0).then(|| fabric.port((NodeId::new(node), NicId(0)), 0))??;
        Some(fabric.vertex_name(fabric.ends(port.uplink).1))
    };
    setup
        .fabric
        .hosts
        .iter()
        .enumerate()
        .filter_map(|(node, host)| Some((host.as_str(), leaf(node)?)))
        .collect()
}

/// The one rail that a run is held to, if it is.
pub fn rail_of(case: &Case) -> Option<String> {
    let named = nic_choice(case)
        .map(|list| list.trim_start_matches('='))
        .filter(|list| !list.contains([',', '^']));
    let beside = || {
        let [gpu] = case.gpus[..] else { return None };
        case.setup.rails.nics.iter().find(|nic| nic.near_gpu == gpu).map(|nic| nic.name.as_str())
    };
    named.or_else(beside).filter(|_| case.nodes > 1).map(String::from)
}

/// `runs` are cases with hosts, and whether each is slow.
pub fn locate(runs: &[(&Case, bool)], setup: &Setup) -> Vec<Culprit> {
    let (leaves, mut parts) = (leaves(setup), BTreeMap::<NamedPart, BTreeSet<usize>>::new());
    for (run, (case, _)) in runs.iter().enumerate() {
        let hosts = case.hosts.as_deref().unwrap_or_default();
        let rail = rail_of(case);
        let mut add = |part: NamedPart| _ = parts.entry(part).or_default().insert(run);
        let own_leaves: BTreeSet<&String> =
            hosts.iter().filter_map(|host| leaves.get(host.as_str())).collect();
        for host in hosts {
            add((Breadth::Node, host.clone()));
            for rail in rail.iter() {
                add((Breadth::RailOfNode, format!("{rail} of {host}")));
            }
        }
        for rail in rail.iter() {
            add((Breadth::WholeRail, format!("{rail} of every node")));
        }
        for leaf in &own_leaves {
            add((Breadth::Leaf, leaf.to_string()));
            (own_leaves.len() > 1)
                .then(|| add((Breadth::Uplinks, format!("the uplinks of {leaf}"))));
        }
    }
    let mut culprits = Vec::new();
    let mut open: BTreeSet<usize> = (0..runs.len()).collect();
    loop {
        // Runs that another culprit explains say nothing more.
        let slow_runs = |own: &BTreeSet<usize>| {
            let own: Vec<usize> = own.iter().copied().filter(|run| open.contains(run)).collect();
            let slow: Vec<usize> = own.iter().copied().filter(|&run| runs[run].1).collect();
            (!slow.is_empty()
                && slow.len() as f64 >= MOSTLY * own.len() as f64
                && own.len() < open.len())
            .then_some((slow, own.len()))
        };
        let blamed: Vec<(&NamedPart, (Vec<usize>, usize))> =
            parts.iter().filter_map(|(part, own)| Some((part, slow_runs(own)?))).collect();
        let Some((part @ (extent, name), (slow, _))) = blamed
            .iter()
            .rev()
            .max_by_key(|(_, (slow, all))| (slow.len(), std::cmp::Reverse(*all)))
        else {
            return culprits;
        };
        let or = blamed
            .iter()
            .filter(|(other, its)| its.0 == *slow && other.0 == *extent && other.1 != *name)
            .map(|(other, _)| other.1.clone())
            .collect();
        culprits.push(Culprit {
            kind: extent.kind().into(),
            name: name.clone(),
            cases: slow.iter().map(|&run| runs[run].0.index).collect(),
            or,
        });
        let explained = &parts[*part];
        open.retain(|run| !explained.contains(run));
    }
}
