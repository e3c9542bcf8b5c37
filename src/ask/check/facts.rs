//! The facts that bear on a verdict, and how each is known.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::base::error::name_of;
use crate::base::units::trimmed;
use crate::model::catalog::Interconnect;
use crate::model::scenario::{Case, Scenario, Setup};

pub const DOMAIN: &str = "node.nvlink_domain_nodes";
const NODE_KEYS: [&str; 4] = ["node.gpu", "node.gpus", "node.interconnect", DOMAIN];
const NIC_KEYS: [&str; 4] = ["rails.count", "rails.rate", "rails.link", "rails.near_gpu"];

/// How a fact is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Standing {
    /// The scenario or the command line gives it.
    Stated,
    /// A file shows it.
    Read,
    /// Nothing shows it, and the likeliest value that the runs allow is taken.
    Guessed,
}

/// One fact that the verdicts rest on.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Fact {
    /// Its key in a scenario, or a kind of fault.
    pub key: String,
    /// The value that was used.
    pub value: Value,
    /// How it is known.
    pub standing: Standing,
    /// For one that was read: the file and the line.
    pub source: Option<String>,
}

pub fn rate(gbit_s: f64) -> Value {
    format!("{}G", trimmed(gbit_s, 3)).into()
}

/// As `--set` would give it.
pub fn value_of(key: &str, setup: &Setup) -> Value {
    let node = &setup.node;
    let rails = &setup.rails;
    match key {
        "node.gpu" => node.gpu_name.as_str().into(),
        "node.gpus" => node.gpus.into(),
        "node.interconnect" => name_of(node.interconnect, &Interconnect::NAMES).into(),
        DOMAIN => node.nvlink_domain_nodes.into(),
        "rails.count" => rails.count().into(),
        "rails.rate" => rate(
            rails.nics.iter().map(|nic| nic.rate.gbit_s() / nic.ports as f64).fold(0.0, f64::max),
        ),
        "rails.link" => rails.link_name.as_str().into(),
        "rails.near_gpu" => rails.nics.iter().map(|nic| nic.near_gpu.index()).collect(),
        "library.version" => setup.library.version.as_str().into(),
        "library.env" => {
            setup.library.env.iter().map(|(name, own)| (name.clone(), own.value.clone())).collect()
        }
        // A fault that a log proves.
        _ => true.into(),
    }
}

/// The facts of the cluster, as far as its cases use them.
pub fn of_cluster(scenario: &Scenario) -> Vec<Fact> {
    let setup = &scenario.setup;
    let cases = || scenario.cases.iter().flatten();
    let has_network = setup.rails.count() > 0 && cases().any(|case| case.nodes > 1);
    let mut keys = NODE_KEYS.to_vec();
    keys.retain(|&key| {
        key != DOMAIN || setup.assumes(DOMAIN) || setup.node.nvlink_domain_nodes > 1
    });
    keys.extend(NIC_KEYS.iter().filter(|_| has_network));
    if cases().any(|case| !case.files.read.contains_key("library.version")) {
        keys.push("library.version");
    }
    let fact = |key: &str| {
        // A node's tree places its NICs.
        let by_tree =
            scenario.provenance().read.get("node.tree").filter(|_| key == "rails.near_gpu");
        let source = scenario.provenance().read.get(key).or(by_tree);
        let source =
            source.filter(|_| !setup.assumes(key) && !scenario.is_overridden(key)).cloned();
        let standing = match source {
            Some(_) => Standing::Read,
            None if setup.assumes(key) => Standing::Guessed,
            None => Standing::Stated,
        };
        Fact { key: key.into(), value: value_of(key, setup), standing, source }
    };
    keys.into_iter().map(fact).collect()
}

/// What a run's own log shows of it.
pub fn of_run(scenario: &Scenario, case: &Case) -> Vec<Fact> {
    let shown = case.files.read.iter().filter(|(key, _)| !scenario.is_overridden(key));
    let fact = |(key, place): (&String, &String)| {
        // A scenario's keys lose their hyphens, which the kinds of fault have.
        let key = if key.contains('.') { key.clone() } else { key.replace('_', "-") };
        Fact {
            value: value_of(&key, &case.setup),
            key,
            standing: Standing::Read,
            source: Some(place.clone()),
        }
    };
    shown.map(fact).collect()
}
