//! Cases that the model predicts alike, because they differ only in which of like hosts they take.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Likeness;
use crate::base::error::Result;
use crate::base::units::{NicId, NodeId};
use crate::model::cluster::{Cluster, listed_places, numbered};
use crate::model::scenario::{Case, Routing, Setup};
use crate::sim::predict::{Model, Prediction};

/// Up to this many cases are each simulated, so that every row names its own bottleneck.
const MAX_SIMULATED_APART: usize = 256;

/// Where the nodes of one setup are.
struct Sites<'a> {
    places: BTreeMap<&'a str, usize>,
    cluster: Option<Cluster>,
}

impl<'a> Sites<'a> {
    fn of(setup: &'a Setup) -> Self {
        Self {
            places: setup.fabric.hosts.iter().map(String::as_str).zip(0..).collect(),
            cluster: setup.fabric.nodes.and_then(|nodes| Cluster::build(setup, nodes, 0).ok()),
        }
    }

    /// Equal for cases whose nodes lie alike to each other. `racks` are the sizes that an NVLink domain may have.
    fn pattern(&self, case: &Case, racks: &[usize]) -> Vec<usize> {
        let (Some(cluster), Some(hosts)) = (&self.cluster, &case.hosts) else { return Vec::new() };
        let spec = &case.setup.fabric;
        let fabric = &cluster.fabric;
        let names = Vec::from_iter(hosts);
        let listed: Option<Vec<usize>> =
            hosts.iter().map(|host| self.places.get(host.as_str()).copied()).collect();
        let nodes = listed
            .or_else(|| listed_places(&names, &spec.hosts))
            .or_else(|| numbered(&names, fabric.nodes))
            .unwrap_or_else(|| (0..hosts.len()).collect());
        // Which flows collide then depends on the very addresses.
        if (spec.routing == Routing::Static && nodes.len() > 2) || !case.setup.faults.is_empty() {
            return nodes;
        }
        let mut seen = BTreeMap::new();
        let mut pattern = Vec::new();
        let mut in_order_met = |level: usize, part: usize| {
            let next = seen.len();
            *seen.entry((level, part)).or_insert(next)
        };
        for node in nodes {
            pattern.push(case.setup.build_of(node));
            for (level, size) in
                racks.iter().chain([&case.setup.node.nvlink_domain_nodes]).enumerate()
            {
                pattern.push(in_order_met(level + 1, node / size));
            }
            let nic = |rail: usize| (NodeId::new(node), NicId::new(rail));
            if !spec.is_regular() {
                for port in (0..fabric.rails).flat_map(|rail| fabric.ports_of(nic(rail))) {
                    let rate = fabric.graph[port.uplink].rate.gbit_s();
                    pattern.extend([fabric.ends(port.uplink).1.index(), rate as usize]);
                }
            }
            let leaf = fabric.leaf_of(nic(0)).and_then(|leaf| fabric.switch(leaf)?.pod);
            let blocks = std::iter::successors(leaf, |&pod| fabric.pods[pod].parent);
            pattern.extend(blocks.map(|pod| in_order_met(0, pod)));
        }
        pattern
    }
}

/// For each case, the place of the first that the model cannot tell from it.
pub fn first_alike(cases: &[&Case], model: Model) -> Vec<usize> {
    let mut sites = BTreeMap::new();
    let mut firsts = BTreeMap::new();
    let first = |place: usize| {
        let case = cases[place];
        let sites = sites.entry(&case.setup_key).or_insert_with(|| Sites::of(&case.setup));
        let key = (
            (&case.setup_key, Likeness::with_devices(case), &case.setup.assumed, &case.notes),
            (case.shape, case.shortcuts as u8, case.calls.map(f64::to_bits)),
            (case.together.as_ref().map(|_| place), case.hosts.is_some()),
            sites.pattern(case, &model.catalog.rack_sizes(&case.setup.node.gpu_name)),
        );
        *firsts.entry(key).or_insert(place)
    };
    (0..cases.len()).map(first).collect()
}

/// Each case's rows. In a large folder like cases share those of the first, which bear its number.
pub fn predict_alike(cases: &[&Case], model: Model) -> Result<Vec<Arc<Vec<Prediction>>>> {
    if cases.len() <= MAX_SIMULATED_APART {
        return Ok(model.predict_all(cases)?.into_iter().map(Arc::new).collect());
    }
    predict_each_kind_once(cases, model)
}

/// Each case's rows, which are those of the first that is like it.
pub fn predict_each_kind_once(cases: &[&Case], model: Model) -> Result<Vec<Arc<Vec<Prediction>>>> {
    let firsts = first_alike(cases, model);
    let places: Vec<usize> = (0..cases.len()).filter(|&place| firsts[place] == place).collect();
    let rows = model.predict_all(&Vec::from_iter(places.iter().map(|&place| cases[place])))?;
    let shared: BTreeMap<usize, _> =
        places.into_iter().zip(rows.into_iter().map(Arc::new)).collect();
    Ok(firsts.iter().map(|first| shared[first].clone()).collect())
}
