//! Which groups make a call at once, and the case that stands for them.

use std::collections::{BTreeMap, BTreeSet};

use super::price::Price;
use crate::base::error::Result;
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::job::{Group, Job, JobSite};
use crate::model::scenario::{Case, Placement, RankSplit};
use crate::sim::predict::Model;

/// The nodes that are simulated for one kind of group, and the groups on them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConcurrentGroups {
    /// The nodes of the whole job.
    job_nodes: usize,
    pub nodes: Vec<usize>,
    pub gpus: usize,
    /// Each lists places among the GPUs of those nodes.
    pub groups: Vec<Vec<usize>>,
}

/// Groups that share no node meet only between switches, where this fabric has room for all.
fn is_roomy(site: &JobSite) -> bool {
    let fabric = &site.pattern.setup.fabric;
    fabric.routing.is_per_packet()
        && fabric.is_regular()
        && fabric.placement == Placement::Packed
        && !fabric.stated.shape_the_switches()
}

fn has_like_nodes(site: &JobSite) -> bool {
    let setup = &site.pattern.setup;
    setup.faults.is_empty() && setup.groups.is_empty() && site.tenants.is_empty()
}

/// Whether some ranks, in rising order, are in more than one NVLink domain.
fn leave_domain(site: &JobSite, ranks: &[usize]) -> bool {
    let domain = site.pattern.gpus.len() * site.pattern.setup.node.nvlink_domain_nodes;
    ranks[0] / domain != ranks[ranks.len() - 1] / domain
}

/// Copies of a group, each moved along by some ranks, that take in every rank once. The group is one of them.
fn tiling(members: &[usize], ranks: usize) -> Option<Vec<Vec<usize>>> {
    let mut is_taken = vec![false; ranks];
    let mut groups = Vec::new();
    for first in 0..ranks {
        if !is_taken[first] {
            let copy = Vec::from_iter(members.iter().map(|member| member - members[0] + first));
            for &rank in &copy {
                (!std::mem::replace(is_taken.get_mut(rank)?, true)).then_some(())?;
            }
            groups.push(copy);
        }
    }
    groups.iter().any(|own| own == members).then_some(groups)
}

impl ConcurrentGroups {
    /// Those of one group's nodes stand for all, unless the fabric can be crowded or some nodes differ.
    pub fn of(job: &Job, group: Group) -> Self {
        let site = &job.site;
        let gpus = site.pattern.gpus.len().min(job.layout.gpus);
        let job_nodes = job.layout.gpus / gpus;
        let mut ranks = BTreeMap::<_, Vec<usize>>::new();
        (0..job.layout.gpus)
            .for_each(|rank| ranks.entry(job.layout.key(group, rank)).or_default().push(rank));
        let widest = ranks.values().find(|own| leave_domain(site, own));
        let mut waiting = if has_like_nodes(site) && (widest.is_none() || is_roomy(site)) {
            vec![widest.map_or(0, |own| own[0]) / gpus]
        } else {
            Vec::from_iter(0..job_nodes)
        };
        let mut nodes = BTreeSet::new();
        let mut chosen = Vec::new();
        while let Some(node) = waiting.pop() {
            for rank in (node * gpus..(node + 1) * gpus).filter(|_| !nodes.contains(&node)) {
                let Some(members) = ranks.remove(&job.layout.key(group, rank)) else { continue };
                waiting.extend(members.iter().map(|member| member / gpus));
                chosen.push(members);
            }
            nodes.insert(node);
        }
        chosen.sort();
        let mut own = Self { job_nodes, nodes: Vec::from_iter(nodes), gpus, groups: Vec::new() };
        own.groups = chosen.iter().map(|members| own.places(members)).collect();
        own
    }

    /// A traced group. Every rank runs the same program, so the other GPUs are taken to be in groups of its shape.
    pub fn around(site: &JobSite, members: &[usize], job_gpus: usize) -> Self {
        let gpus = site.pattern.gpus.len().min(job_gpus);
        let job_nodes = job_gpus.div_ceil(gpus);
        let can_be_crowded = leave_domain(site, members) && !is_roomy(site);
        if let Some(groups) = can_be_crowded.then(|| tiling(members, job_nodes * gpus)).flatten() {
            return Self { job_nodes, nodes: Vec::from_iter(0..job_nodes), gpus, groups };
        }
        let mut nodes = Vec::from_iter(members.iter().map(|member| member / gpus));
        nodes.dedup();
        let mut own = Self { job_nodes, nodes, gpus, groups: Vec::new() };
        let count = own.nodes.len();
        own.groups = tiling(&own.places(members), count * gpus).unwrap_or_else(|| {
            own.gpus = members.len().div_ceil(count);
            vec![Vec::from_iter(0..count * own.gpus)]
        });
        // Like groups on other nodes are then priced only once.
        if has_like_nodes(site) && !can_be_crowded {
            let domain = site.pattern.setup.node.nvlink_domain_nodes;
            let first = own.nodes[0] / domain * domain;
            own.nodes.iter_mut().for_each(|node| *node -= first);
        }
        own
    }

    fn places(&self, ranks: &[usize]) -> Vec<usize> {
        let node = |rank: usize| self.nodes.partition_point(|&node| node < rank / self.gpus);
        ranks.iter().map(|&rank| node(rank) * self.gpus + rank % self.gpus).collect()
    }

    fn use_the_network(&self, site: &JobSite) -> bool {
        let domain = |place: usize| {
            self.nodes[place / self.gpus] / site.pattern.setup.node.nvlink_domain_nodes
        };
        self.groups.iter().any(|own| domain(own[0]) != domain(own[own.len() - 1]))
    }

    pub fn case(&self, site: &JobSite, op: Op, sizes: Vec<Bytes>) -> Case {
        let mut case = site.pattern.clone();
        case.hosts = Some(self.nodes.iter().map(|&node| site.host_name(node)).collect());
        case.nodes = self.nodes.len();
        case.gpus.truncate(self.gpus);
        case.shape = [case.nodes, self.gpus];
        case.op = op;
        case.sizes = sizes;
        let mut of_rank = vec![(0, 0); case.nodes * self.gpus];
        for (members, group) in self.groups.iter().zip(0..) {
            members.iter().zip(0..).for_each(|(&place, rank)| of_rank[place] = (group, rank));
        }
        let groups = self.groups.len();
        case.split =
            (groups > 1 && !op.is_raw()).then(|| RankSplit { of_rank: of_rank.into(), groups });
        case
    }

    /// One price for each size of a [case](Self::case), with the site's other tenants beside it.
    pub fn price(&self, site: &JobSite, case: Case, model: Model) -> Result<Vec<Price>> {
        let tenants = site.tenants.iter().map(|own| Case {
            sizes: vec![own.sizes[own.largest_row()]],
            measured_us: None,
            ..own.clone()
        });
        let mut cases = Vec::from_iter(std::iter::once(case).chain(tenants));
        let together = (cases.len() > 1).then(|| "the job".to_owned());
        let mut others =
            BTreeSet::from_iter(site.tenants.iter().flat_map(|own| own.hosts.clone()).flatten());
        if !others.is_empty() {
            (0..self.job_nodes).for_each(|node| _ = others.remove(&site.host_name(node)));
        }
        let nodes = site
            .tenants
            .iter()
            .map(|own| own.nodes)
            .fold(self.job_nodes + others.len(), usize::max);
        for case in &mut cases {
            case.together.clone_from(&together);
            case.setup.fabric.nodes.get_or_insert(nodes);
        }
        let model = Model { seeds: model.seeds.or(Some(1)), ..model };
        let rows = model.predict_all(&Vec::from_iter(&cases))?.swap_remove(0);
        rows.into_iter().map(|row| Price::of(row, self.use_the_network(site))).collect()
    }
}
