//! The time of each of a job's calls, made at once by every group that it would meet.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::calls::{Call, Exchange};
use super::deepep;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::job::{Group, Job};
use crate::model::scenario::{Case, MAX_SIZE, Placement, RankSplit};
use crate::sim::predict::{Bottleneck, Model, Prediction};

#[derive(Clone, Debug)]
pub struct Price {
    pub seconds: f64,
    /// The ends of its range, over it.
    pub band: [f64; 2],
    pub bottleneck: Bottleneck,
    pub notes: Vec<String>,
}

impl Price {
    pub fn of(prediction: Prediction) -> Result<Self> {
        let Prediction { time_us, busbw_gbs, low_gbs, high_gbs, bottleneck, notes, op, .. } =
            prediction;
        if busbw_gbs == 0.0 {
            return Err(Error::bad_input(format!(
                "the job's {op} never ends: {}",
                notes.join("; ")
            )));
        }
        let band = [high_gbs, low_gbs].map(|end| busbw_gbs / end);
        Ok(Self { seconds: time_us / 1e6, band, bottleneck, notes })
    }
}

/// By call.
pub fn all(job: &Job, calls: &[Call], model: Model) -> Result<Vec<Price>> {
    if let Some(call) = calls.iter().find(|call| call.size > MAX_SIZE) {
        return Err(Error::bad_input(format!(
            "the job's {} of {} is past the limit of {MAX_SIZE}",
            call.exchange.name(),
            call.size
        )));
    }
    let model = Model { seeds: model.seeds.or(Some(1)), ..model };
    let kind = |call: &Call| (call.group, call.exchange, call.size);
    let kinds = Vec::from_iter(BTreeSet::from_iter(calls.iter().map(kind)));
    let price = |&(group, exchange, size): &(Group, Exchange, Bytes)| {
        let concurrent = ConcurrentGroups::of(job, group);
        let price = match exchange {
            Exchange::Library(op) => Price::of(
                model.predict_all(&[&concurrent.case(job, op, size)])?.remove(0).remove(0),
            ),
            Exchange::Dispatch | Exchange::Combine => deepep::price(job, &concurrent, size, model),
        };
        Ok(((group, exchange, size), price?))
    };
    let prices = kinds.par_iter().map(price).collect::<Result<BTreeMap<_, _>>>()?;
    Ok(calls.iter().map(|call| prices[&kind(call)].clone()).collect())
}

/// The nodes that are simulated for one kind of group, and the groups on them.
pub struct ConcurrentGroups {
    pub nodes: Vec<usize>,
    pub gpus: usize,
    /// Each lists places among the GPUs of those nodes.
    pub groups: Vec<Vec<usize>>,
}

impl ConcurrentGroups {
    /// Groups that share no node meet only between switches. So those of the first group's nodes
    /// stand for all, unless the fabric can be crowded or some nodes differ.
    fn of(job: &Job, group: Group) -> Self {
        let setup = &job.pattern.setup;
        let gpus = job.pattern.gpus.len().min(job.layout.gpus);
        let mut ranks = BTreeMap::<_, Vec<usize>>::new();
        (0..job.layout.gpus)
            .for_each(|rank| ranks.entry(job.layout.key(group, rank)).or_default().push(rank));
        let domain = gpus * setup.node.nvlink_domain_nodes;
        let leaves_domain = |own: &&Vec<usize>| own[0] / domain != own[own.len() - 1] / domain;
        let widest = ranks.values().find(leaves_domain);
        let fabric = &setup.fabric;
        let is_roomy = fabric.routing.is_per_packet()
            && fabric.is_regular()
            && fabric.placement == Placement::Packed
            && !fabric.stated.shape_the_switches();
        let is_alike =
            setup.faults.is_empty() && setup.groups.is_empty() && (widest.is_none() || is_roomy);
        let mut waiting = if is_alike {
            vec![widest.map_or(0, |own| own[0]) / gpus]
        } else {
            Vec::from_iter(0..job.layout.gpus / gpus)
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
        let nodes = Vec::from_iter(nodes);
        let place =
            |rank: &usize| nodes.partition_point(|&node| node < rank / gpus) * gpus + rank % gpus;
        let groups = chosen.iter().map(|members| members.iter().map(place).collect()).collect();
        Self { nodes, gpus, groups }
    }

    pub fn case(&self, job: &Job, op: Op, size: Bytes) -> Case {
        let mut case = job.pattern.clone();
        let fabric = &mut case.setup.fabric;
        fabric.nodes = fabric.nodes.or(Some(job.layout.gpus / self.gpus));
        let name = |&node: &usize| fabric.hosts.get(node).cloned().unwrap_or(format!("node{node}"));
        case.hosts = Some(self.nodes.iter().map(name).collect());
        case.nodes = self.nodes.len();
        case.gpus.truncate(self.gpus);
        case.shape = [case.nodes, self.gpus];
        case.op = op;
        case.sizes = vec![size];
        let mut of_rank = vec![(0, 0); case.nodes * self.gpus];
        for (members, group) in self.groups.iter().zip(0..) {
            members.iter().zip(0..).for_each(|(&place, rank)| of_rank[place] = (group, rank));
        }
        let groups = self.groups.len();
        case.split =
            (groups > 1 && !op.is_raw()).then(|| RankSplit { of_rank: of_rank.into(), groups });
        case
    }
}
