//! One case under other keys or at other sizes, and runs that could be made next.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Engine, Model, Prediction};
use crate::base::error::Result;
use crate::base::units::Bytes;
use crate::model::scenario::{Case, Scenario, Shortcuts};

/// An exchange among this many ranks takes seconds once it is not symmetric.
const FEWEST_RANKS_SAMPLED: usize = 256;

/// Keys to set, as for `--set`.
pub type Keys = BTreeMap<String, Value>;

pub fn keys<const N: usize>(pairs: [(&str, Value); N]) -> Keys {
    pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// As `KEY=VALUE`.
pub fn overrides<'a>(set: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<String> {
    let written = |value: &Value| match value {
        Value::String(text) => text.clone(),
        other => toml::Value::try_from(other).map_or(other.to_string(), |value| value.to_string()),
    };
    set.into_iter().map(|(key, value)| format!("{key}={}", written(value))).collect()
}

/// Whether a case is sampled when it is tried under many faults or settings.
pub fn is_tried_by_sample(case: &Case) -> bool {
    case.op.is_exchange()
        && case.ranks() >= FEWEST_RANKS_SAMPLED
        && case.shortcuts == Shortcuts::Auto
}

/// What to say of those among some cases, if there are any.
pub fn note_on_trials(cases: &[&Case]) -> Option<String> {
    cases.iter().any(|case| is_tried_by_sample(case)).then(|| {
        format!(
            "an inexact shortcut (sampled) is taken where an alltoall of {FEWEST_RANKS_SAMPLED} GPUs or more is tried under other faults or settings; case.shortcuts=none avoids it"
        )
    })
}

/// A run that could be made.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Trial {
    /// The operation.
    pub op: String,
    /// The nodes.
    pub nodes: usize,
    /// The GPUs on each.
    pub use_gpus: Vec<usize>,
    /// The size.
    pub size_bytes: u64,
    /// Further settings, as `NAME=VALUE`.
    pub env: Vec<String>,
}

impl Trial {
    /// Runs that stress different parts of a case's hardware.
    pub(crate) fn on_hardware_of(case: &Case) -> Vec<Self> {
        let (gpus, large) = (case.setup.node.gpus, Bytes::mib(4 << 10));
        let nodes = case.setup.node.nvlink_domain_nodes + 1;
        let trial = |op: &str,
                     nodes: usize,
                     use_gpus: std::ops::Range<usize>,
                     size: Bytes,
                     env: &[&str]| Self {
            op: op.into(),
            nodes,
            use_gpus: use_gpus.collect(),
            size_bytes: size.0,
            env: env.iter().map(|&setting| setting.into()).collect(),
        };
        let mut trials = vec![
            trial("all_reduce", 1, 0..gpus, large, &[]),
            trial("all_gather", 1, 0..gpus, large, &[]),
            trial("all_reduce", nodes, 0..1, large, &[]),
            trial("all_reduce", nodes, 0..gpus, large, &["NCCL_ALGO=Ring"]),
            trial(
                "all_reduce",
                nodes,
                0..gpus,
                large,
                &["NCCL_ALGO=Ring", "NCCL_NET_GDR_LEVEL=LOC"],
            ),
            trial("all_reduce", nodes, 0..gpus, large, &[]),
            trial("alltoall", nodes, 0..gpus, large, &[]),
            trial("all_reduce", nodes, 0..gpus, Bytes(8), &[]),
        ];
        trials.retain(|trial| trial.nodes * trial.use_gpus.len() > 1);
        trials
    }

    /// What turns a case into it.
    pub(crate) fn overrides(&self) -> Vec<String> {
        let Self { op, nodes, use_gpus, size_bytes, env } = self;
        let own = [
            format!("case.op={op}"),
            format!("case.nodes={nodes}"),
            format!("case.use_gpus={use_gpus:?}"),
            format!("case.size={size_bytes}"),
        ];
        own.into_iter().chain(env.iter().map(|setting| format!("library.env.{setting}"))).collect()
    }
}

impl Model<'_> {
    /// By the flow engine, with no extras.
    pub fn plain(self) -> Self {
        Self { engine: Engine::Flow, explain: false, ports: false, history: None, ..self }
    }

    /// A case's rows under further overrides, beside any that run with it. A case that runs alone
    /// takes `sizes`, if they are given.
    pub fn what_if(
        self,
        scenario: &Scenario,
        case: &Case,
        overrides: &[String],
        sizes: Option<&[Bytes]>,
    ) -> Result<Vec<Prediction>> {
        let company = scenario.company(case);
        let own = company.iter().position(|member| member.index == case.index).unwrap_or(0);
        let mut company: Vec<Case> = company
            .iter()
            .map(|member| scenario.what_if(member.index, overrides))
            .collect::<Result<_>>()?;
        if let ([alone], Some(sizes)) = (&mut company[..], sizes) {
            alone.sizes = sizes.to_vec();
        }
        if is_tried_by_sample(case) {
            company[own].shortcuts = Shortcuts::Sample;
        }
        Ok(self.predict_all(&company.iter().collect::<Vec<_>>())?.swap_remove(own))
    }
}
