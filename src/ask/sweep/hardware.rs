//! What a design is made of, and what that costs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::base::units::{NodeId, Rate};
use crate::model::cluster::Cluster;
use crate::model::scenario::{Case, PriceList};

/// The parts of a network. Each cable is taken to be optical.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Hardware {
    /// Of all tiers.
    pub switches: usize,
    /// In all nodes.
    pub nics: usize,
    /// From NICs and between switches.
    pub cables: usize,
    /// One at each end of each cable.
    pub optics: usize,
    /// The line rate of all NICs together.
    pub nic_gbit_s: f64,
    /// By the list of prices, if there is one.
    pub cost: Option<f64>,
}

fn price_of(prices: &PriceList, part: &str, rate: Rate) -> Result<f64> {
    let price = prices[part].iter().find(|(own, _)| own.is_none_or(|own| own == rate));
    price
        .map(|price| price.1)
        .ok_or_else(|| Error::bad_input(format!("the prices have no {part} of {}G", rate.gbit_s())))
}

impl Hardware {
    /// Of the fabric's own size, or else of the largest case's.
    pub(super) fn of(cases: &[Case], prices: Option<&PriceList>) -> Result<Self> {
        let largest =
            cases.iter().max_by_key(|case| case.nodes).expect("a scenario that runs has a case");
        let cluster = Cluster::build(&largest.setup, largest.nodes, 0)?;
        let (fabric, mut parts) = (&cluster.fabric, BTreeMap::<(&str, u64), usize>::new());
        let mut add = |part, rate: Rate, count: usize| {
            *parts.entry((part, rate.gbit_s().to_bits())).or_default() += count
        };
        add("switch", largest.setup.fabric.port_rate, fabric.switches.len());
        for nic in (0..fabric.nodes).flat_map(|node| &cluster.host(NodeId::new(node)).rails.nics) {
            add("nic", nic.rate, 1);
        }
        for cable in fabric.graph.edge_weights().step_by(2) {
            add("cable", cable.rate, 1);
            add("optic", cable.rate, 2);
        }
        let of = |wanted: &'static str| parts.iter().filter(move |((part, _), _)| *part == wanted);
        let [switches, nics, cables, optics] =
            ["switch", "nic", "cable", "optic"].map(|part| of(part).map(|own| own.1).sum());
        // The sum of no floats is -0, which adding 0 turns to 0.
        let cost = |prices: &PriceList| {
            let each = parts.iter().filter(|own| *own.1 > 0).map(|(&(part, rate), &count)| {
                Ok(count as f64 * price_of(prices, part, Rate::from_gbit_s(f64::from_bits(rate)))?)
            });
            each.sum::<Result<f64>>().map(|cost| cost + 0.0)
        };
        let nic_gbit_s =
            of("nic").map(|(&(_, rate), &count)| f64::from_bits(rate) * count as f64).sum::<f64>()
                + 0.0;
        Ok(Self { switches, nics, cables, optics, nic_gbit_s, cost: prices.map(cost).transpose()? })
    }
}
