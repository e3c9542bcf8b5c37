//! Lays SHARP aggregation trees over the switches, within the limits on how many may share them.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::Router;
use super::distances::UNREACHABLE;
use crate::base::units::TreeId;
use crate::model::cluster::Endpoint;
use crate::model::scenario::{Streams, Transport};

/// A link of a tree, pointing towards its root.
#[derive(Clone, Copy, Debug)]
pub struct TreeLink {
    pub link: EdgeIndex,
    /// The branch that leaves its upper end; none at the root.
    pub parent: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct SharpTree {
    /// The members' own links come first, in the members' order.
    pub branches: Vec<TreeLink>,
    /// For each branch, the first member below it.
    pub first_below: Vec<usize>,
    pub members: BTreeMap<Endpoint, usize>,
    pub streams: bool,
}

impl SharpTree {
    /// The branches from a member up to the root.
    pub fn climb(&self, member: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(member), |&branch| self.branches[branch].parent)
    }
}

impl Router {
    /// One tree for each set of NICs, or none at all and the reason.
    pub fn lay_trees(
        &mut self,
        sets: &[Vec<Endpoint>],
        transport: &Transport,
    ) -> Result<Vec<TreeId>, String> {
        let first = self.trees.len();
        let sharp = transport.sharp;
        if first + sets.len() > sharp.trees {
            return Err(format!("the fabric allows only {} SHARP trees", sharp.trees));
        }
        for members in sets {
            let Some(tree) = self.lay_tree(members, sharp.streams) else {
                self.trees.truncate(first);
                let each = if sharp.streams == Streams::OnePerSwitch { "switch" } else { "port" };
                return Err(format!(
                    "no SHARP tree is free for every rail (a {each} carries one streaming tree)"
                ));
            };
            self.trees.push(tree);
        }
        Ok((first..self.trees.len()).map(TreeId::new).collect())
    }

    fn lay_tree(&self, members: &[Endpoint], streams: Streams) -> Option<SharpTree> {
        let fabric = &self.fabric;
        let held = self.trees.iter().filter(|tree| tree.streams).flat_map(|tree| &tree.branches);
        let held_links: BTreeSet<EdgeIndex> = held.map(|branch| branch.link).collect();
        let held_switches: BTreeSet<NodeIndex> =
            held_links.iter().map(|&link| fabric.ends(link).1).collect();
        let is_free = |link: &EdgeIndex| {
            !held_links.contains(link)
                && (streams != Streams::OnePerSwitch
                    || !held_switches.contains(&fabric.ends(*link).1))
        };
        let own_link = |&nic: &Endpoint| {
            fabric
                .port(nic, 0)
                .map(|port| port.uplink)
                .filter(|link| is_free(link) && fabric.rate(*link, 0).is_some())
        };
        let own_links: Vec<EdgeIndex> = members.iter().map(own_link).collect::<Option<_>>()?;
        let leaves: BTreeSet<NodeIndex> =
            own_links.iter().map(|&link| fabric.ends(link).1).collect();
        let from_leaves: Vec<_> = leaves.iter().map(|&leaf| self.distances(leaf, 0)).collect();
        let depth = |switch: usize| {
            from_leaves.iter().map(|distances| distances[switch]).max().unwrap_or(UNREACHABLE)
        };
        let least =
            (0..fabric.switches.len()).map(depth).min().filter(|&least| least != UNREACHABLE)?;
        let mut roots: Vec<NodeIndex> = (0..fabric.switches.len())
            .filter(|&switch| depth(switch) == least)
            .map(|switch| NodeIndex::new(fabric.nic_count() + switch))
            .collect();
        roots.sort_by_key(|root| held_switches.contains(root));
        let (branches, first_below) =
            roots.into_iter().find_map(|root| self.grow(&own_links, root, &is_free))?;
        Some(SharpTree {
            branches,
            first_below,
            members: members.iter().copied().zip(0..).collect(),
            streams: streams != Streams::None,
        })
    }

    /// Climbs from each member towards the root until it meets the tree so far.
    fn grow(
        &self,
        own_links: &[EdgeIndex],
        root: NodeIndex,
        is_free: &dyn Fn(&EdgeIndex) -> bool,
    ) -> Option<(Vec<TreeLink>, Vec<usize>)> {
        let distances = self.distances(root, 0);
        let mut branches: Vec<TreeLink> =
            own_links.iter().map(|&link| TreeLink { link, parent: None }).collect();
        let mut first_below: Vec<usize> = (0..branches.len()).collect();
        let mut leaving = BTreeMap::from([(root, None)]);
        for member in 0..own_links.len() {
            let mut branch = member;
            loop {
                let switch = self.fabric.ends(branches[branch].link).1;
                if let Some(&parent) = leaving.get(&switch) {
                    branches[branch].parent = parent;
                    break;
                }
                let link = self
                    .onward(self.index(switch), distances, 0)
                    .map(|(link, _)| link)
                    .find(is_free)?;
                branches[branch].parent = Some(branches.len());
                branch = branches.len();
                leaving.insert(switch, Some(branch));
                branches.push(TreeLink { link, parent: None });
                first_below.push(member);
            }
        }
        Some((branches, first_below))
    }
}
