//! What a design is made of, and what that costs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::base::units::{NodeId, Rate};
use crate::model::cluster::Cluster;
use crate::model::scenario::{Case, FabricSpec, PartFigures, PriceList};

/// The parts of a network.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Hardware {
    /// Of all tiers.
    pub switches: usize,
    /// In all nodes.
    pub nics: usize,
    /// From NICs and between switches.
    pub cables: usize,
    /// Those of the cables that are copper, and so need no optics.
    pub copper_cables: usize,
    /// One at each end of each other cable.
    pub optics: usize,
    /// Those of the optics that are on links between sites.
    pub long_optics: usize,
    /// The line rate of all NICs together.
    pub nic_gbit_s: f64,
    /// By the list of prices, if there is one.
    pub cost: Option<f64>,
    /// The power of all the parts, if that list has `[watts]`.
    pub watts: Option<f64>,
}

/// How many there are of each part, at each rate, which is kept as the bits of its Gb/s.
#[derive(Default)]
struct Parts(BTreeMap<(&'static str, u64), usize>);

impl Parts {
    fn of(cluster: &Cluster, spec: &FabricSpec) -> Self {
        let fabric = &cluster.fabric;
        let mut parts = Self::default();
        parts.add("switch", spec.port_rate, fabric.switches.len());
        for nic in (0..fabric.nodes).flat_map(|node| &cluster.host(NodeId::new(node)).rails.nics) {
            parts.add("nic", nic.rate, 1);
        }
        for link in fabric.graph.edge_indices().step_by(2) {
            let rate = fabric.graph[link].rate;
            let joins_sites = spec.sites.is_some() && fabric.joins_groups(link);
            if !joins_sites && spec.tier(fabric.tier_of_cable(link)).is_copper {
                parts.add("copper", rate, 1);
            } else {
                parts.add("cable", rate, 1);
                parts.add(if joins_sites { "long_optic" } else { "optic" }, rate, 2);
            }
        }
        parts
    }

    fn add(&mut self, part: &'static str, rate: Rate, count: usize) {
        if count > 0 {
            *self.0.entry((part, rate.gbit_s().to_bits())).or_default() += count;
        }
    }

    fn each(&self) -> impl Iterator<Item = (&'static str, Rate, usize)> {
        self.0
            .iter()
            .map(|(&(part, rate), &count)| (part, Rate::from_gbit_s(f64::from_bits(rate)), count))
    }

    fn count(&self, wanted: &str) -> usize {
        self.each().filter(|own| own.0 == wanted).map(|own| own.2).sum()
    }

    fn total(&self, figures: &PartFigures, what: &str) -> Result<f64> {
        let mut total = 0.0;
        for (part, rate, count) in self.each() {
            let Some(by_rate) = figures.get(part) else { continue };
            let (_, each) =
                by_rate.iter().find(|(own, _)| own.is_none_or(|own| own == rate)).ok_or_else(
                    || Error::bad_input(format!("the {what} have no {part} of {}G", rate.gbit_s())),
                )?;
            total += count as f64 * each;
        }
        Ok(total)
    }
}

impl Hardware {
    /// Of the fabric's own size, or else of the largest case's.
    pub(super) fn of(cases: &[Case], list: Option<&PriceList>) -> Result<Self> {
        let largest =
            cases.iter().max_by_key(|case| case.nodes).expect("a scenario that runs has a case");
        let cluster = Cluster::build(&largest.setup, largest.nodes, 0)?;
        let parts = Parts::of(&cluster, &largest.setup.fabric);
        let nics = parts.each().filter(|own| own.0 == "nic");
        let watts = list.and_then(|list| list.watts.as_ref());
        Ok(Self {
            switches: parts.count("switch"),
            nics: parts.count("nic"),
            cables: parts.count("cable") + parts.count("copper"),
            copper_cables: parts.count("copper"),
            optics: parts.count("optic") + parts.count("long_optic"),
            long_optics: parts.count("long_optic"),
            nic_gbit_s: nics.fold(0.0, |sum, (_, rate, count)| sum + rate.gbit_s() * count as f64),
            cost: list.map(|list| parts.total(&list.prices, "prices")).transpose()?,
            watts: watts.map(|watts| parts.total(watts, "watts")).transpose()?,
        })
    }
}
