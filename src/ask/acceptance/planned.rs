//! Runs that are yet to be made, put into rounds and written as a scenario.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use toml::{Table, Value};

use crate::base::error::{name_of, printable};
use crate::base::units::Bytes;
use crate::model::cluster::Roster;
use crate::model::operation::{Op, Operator};
use crate::model::scenario::{Case, Setup};

const DEFAULT_DTYPE: &str = "float";
const DEFAULT_REDOP: &str = "sum";

/// A run of nccl-tests on named hosts.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PlannedRun {
    /// What it is for.
    pub purpose: String,
    /// The operation.
    pub op: String,
    /// Where it is to run.
    pub hosts: Vec<String>,
    /// The GPUs on each; empty for all.
    pub use_gpus: Vec<usize>,
    /// Its sizes.
    pub sizes_bytes: Vec<u64>,
    /// The library's settings, as `NAME=VALUE`.
    pub env: Vec<String>,
    /// The data type.
    pub dtype: String,
    /// The operator.
    pub redop: String,
    /// Runs of one round share no host, and may be made at once.
    pub round: usize,
}

impl PlannedRun {
    /// On all GPUs, with nothing set.
    pub(super) fn new(purpose: &str, op: Op, hosts: Vec<String>, sizes: &[Bytes]) -> Self {
        Self {
            purpose: purpose.into(),
            op: op.name().into(),
            hosts,
            use_gpus: Vec::new(),
            sizes_bytes: sizes.iter().map(|size| size.0).collect(),
            env: Vec::new(),
            dtype: DEFAULT_DTYPE.into(),
            redop: DEFAULT_REDOP.into(),
            round: 0,
        }
    }

    pub(super) fn like(purpose: &str, case: &Case, hosts: Vec<String>, sizes: &[Bytes]) -> Self {
        let algorithm = case.algorithm.as_ref().map(|name| format!("NCCL_ALGO={}", name.value));
        let is_part = case.gpus.len() < case.setup.node.gpus;
        Self {
            use_gpus: case.gpus.iter().filter(|_| is_part).map(|gpu| gpu.index()).collect(),
            env: case.settings().into_iter().chain(algorithm).collect(),
            dtype: case.data_type.name.into(),
            redop: name_of(case.operator, &Operator::NAMES).into(),
            ..Self::new(purpose, case.op, hosts, sizes)
        }
    }

    /// As a `[[case]]`.
    fn keys(&self) -> Table {
        let mut keys = Table::new();
        let mut set = |key: &str, value: Value| keys.insert(key.into(), value);
        let size = |&bytes: &u64| Value::from(Bytes(bytes).exactly());
        set("op", self.op.as_str().into());
        set("nodes", (self.hosts.len() as i64).into());
        set("hosts", self.hosts.clone().into());
        if !self.use_gpus.is_empty() {
            set("use_gpus", Vec::from_iter(self.use_gpus.iter().map(|&gpu| gpu as i64)).into());
        }
        match &self.sizes_bytes[..] {
            [one] => set("size", size(one)),
            all => set("sizes", Vec::from_iter(all.iter().map(size)).into()),
        };
        if !self.env.is_empty() {
            let settings = self.env.iter().filter_map(|setting| setting.split_once('='));
            let settings = settings.map(|(name, value)| (name.into(), value.into()));
            set("env", Table::from_iter(settings).into());
        }
        let defaults =
            [("dtype", &self.dtype, DEFAULT_DTYPE), ("redop", &self.redop, DEFAULT_REDOP)];
        for (key, value, default) in defaults {
            if value != default {
                set(key, value.as_str().into());
            }
        }
        set("round", (self.round as i64).into());
        keys
    }

    fn to_toml(&self) -> String {
        let lines: String =
            self.keys().iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        format!("\n# {}\n[[case]]\n{lines}", printable(&self.purpose))
    }
}

/// The text of a scenario with these runs as its cases.
pub fn scenario(hardware: Table, runs: &[PlannedRun]) -> String {
    format!("\n{hardware}") + &String::from_iter(runs.iter().map(PlannedRun::to_toml))
}

/// The same, as data.
pub fn document(mut hardware: Table, runs: &[PlannedRun]) -> Table {
    hardware.insert("case".into(), Vec::from_iter(runs.iter().map(PlannedRun::keys)).into());
    hardware
}

/// Puts each run into the first round that has room. Runs that leave a leaf together must not crowd its uplinks, or
/// they would measure each other.
pub fn assign_rounds(runs: &mut [PlannedRun], roster: &Roster, setup: &Setup) {
    let fabric = &setup.fabric;
    let room = |leaf: usize| match fabric.routing.is_per_packet() {
        true => roster.leaves[leaf].hosts.len().min(
            roster.leaves[leaf].hosts.len() * fabric.leaf_uplinks / fabric.leaf_downlinks.max(1),
        ),
        false => 1,
    };
    let mut rounds: Vec<(BTreeSet<usize>, BTreeMap<usize, usize>)> = Vec::new();
    for run in runs.iter_mut() {
        let hosts = Vec::from_iter(run.hosts.iter().filter_map(|name| roster.find(name)));
        let mut leaves: BTreeSet<usize> =
            hosts.iter().filter_map(|&host| roster.leaf_of[host]).collect();
        if leaves.len() == 1 {
            leaves.clear();
        }
        let has_room = |(busy, leaving): &(BTreeSet<usize>, BTreeMap<usize, usize>)| {
            hosts.iter().all(|host| !busy.contains(host))
                && leaves
                    .iter()
                    .all(|&leaf| leaving.get(&leaf).is_none_or(|&count| count < room(leaf)))
        };
        let round = rounds.iter().position(has_room).unwrap_or(rounds.len());
        rounds.resize_with(rounds.len().max(round + 1), Default::default);
        rounds[round].0.extend(hosts);
        for leaf in leaves {
            *rounds[round].1.entry(leaf).or_default() += 1;
        }
        run.round = round + 1;
    }
    runs.sort_by_key(|run| run.round);
}
