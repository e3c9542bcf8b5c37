//! One case under other keys or at other sizes, and runs that could be made next.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{Engine, Model, Prediction};
use crate::base::error::Result;
use crate::base::units::Bytes;
use crate::model::ceiling::Ceiling;
use crate::model::cluster::Cluster;
use crate::model::operation::Op;
use crate::model::scenario::{Case, Keys, LibraryKind, Scenario, Shortcuts, keys};

/// An exchange, or a call of HCCL, among the first takes a tenth of a second once it is not symmetric, and any other call among the second.
const MIN_RANKS_SAMPLED: [usize; 2] = [128, 1024];

/// Whether a case is sampled when it is tried under many faults or settings.
pub fn is_tried_by_sample(case: &Case) -> bool {
    let is_of_messages = case.op.is_exchange() || case.setup.library.kind == LibraryKind::Hccl;
    case.ranks() >= MIN_RANKS_SAMPLED[usize::from(!is_of_messages)]
        && case.shortcuts == Shortcuts::Auto
}

/// What to say of those among some cases, if there are any.
pub fn note_on_trials(cases: &[&Case]) -> Option<String> {
    cases.iter().any(|case| is_tried_by_sample(case)).then(|| {
        let [of_exchange, of_other] = MIN_RANKS_SAMPLED;
        format!(
            "an inexact shortcut (sampled) is taken where an alltoall or an HCCL call of {of_exchange} GPUs or more, or another call of {of_other}, is simulated again under other faults or settings; --set case.shortcuts=none avoids it"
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
        let gpus = case.setup.node.gpus;
        let large = Bytes::mib(4 << 10);
        let nodes = case.setup.node.nvlink_domain_nodes + 1;
        let trial =
            |op: Op, nodes: usize, use_gpus: std::ops::Range<usize>, size: Bytes, env: &[&str]| {
                Self {
                    op: op.name().into(),
                    nodes,
                    use_gpus: use_gpus.collect(),
                    size_bytes: size.0,
                    env: env.iter().map(|&setting| setting.into()).collect(),
                }
            };
        let mut trials = vec![
            trial(Op::AllReduce, 1, 0..gpus, large, &[]),
            trial(Op::AllGather, 1, 0..gpus, large, &[]),
            trial(Op::AllReduce, nodes, 0..1, large, &[]),
            trial(Op::AllReduce, nodes, 0..gpus, large, &["NCCL_ALGO=Ring"]),
            trial(
                Op::AllReduce,
                nodes,
                0..gpus,
                large,
                &["NCCL_ALGO=Ring", "NCCL_NET_GDR_LEVEL=LOC"],
            ),
            trial(Op::AllReduce, nodes, 0..gpus, large, &[]),
            trial(Op::AllToAll, nodes, 0..gpus, large, &[]),
            trial(Op::AllReduce, nodes, 0..gpus, Bytes(8), &[]),
        ];
        trials.retain(|trial| trial.nodes * trial.use_gpus.len() > 1);
        trials
    }

    /// What turns a case into it.
    pub(crate) fn keys(&self) -> Keys {
        let mut set = keys([
            ("case.op", json!(self.op)),
            ("case.nodes", json!(self.nodes)),
            ("case.use_gpus", json!(self.use_gpus)),
            ("case.size", json!(self.size_bytes)),
        ]);
        for (name, value) in self.env.iter().filter_map(|setting| setting.split_once('=')) {
            set.insert(format!("library.env.{name}"), value.into());
        }
        set
    }
}

/// A case under further keys, beside any that run with it. Every question that asks "what if?" of
/// one case starts here.
pub struct WhatIf {
    cases: Vec<Case>,
    /// The place among them of the case that is asked about.
    own: usize,
}

impl WhatIf {
    pub fn new(scenario: &Scenario, case: &Case, keys: &Keys) -> Result<Self> {
        let concurrent = scenario.concurrent_with(case);
        let own = concurrent.iter().position(|other| other.index == case.index).unwrap_or(0);
        let changed = concurrent.iter().map(|other| scenario.case_with(other.index, keys));
        Ok(Self { cases: changed.collect::<Result<_>>()?, own })
    }

    fn among_many(
        scenario: &Scenario,
        case: &Case,
        keys: &Keys,
        sizes: Option<&[Bytes]>,
    ) -> Result<Self> {
        let mut what_if = Self::new(scenario, case, keys)?;
        if let Some(sizes) = sizes {
            what_if = what_if.at_sizes(sizes);
        }
        if is_tried_by_sample(case) {
            what_if.cases[what_if.own].shortcuts = Shortcuts::Sample;
        }
        Ok(what_if)
    }

    pub fn case(&self) -> &Case {
        &self.cases[self.own]
    }

    /// Cases that run together keep their own sizes, which are paired with each other's.
    pub fn at_sizes(mut self, sizes: &[Bytes]) -> Self {
        if let [alone] = &mut self.cases[..] {
            alone.sizes = sizes.to_vec();
        }
        self
    }

    /// At its largest size. It needs no simulation.
    pub fn ceiling(&self, seed: u64) -> Result<Option<Ceiling>> {
        let (cluster, placements) = Cluster::hosting(&Vec::from_iter(&self.cases), seed)?;
        let case = self.case();
        Ok(Ceiling::of(case, &placements[self.own].nodes, &cluster, case.sizes[case.largest_row()]))
    }

    pub fn predict(&self, model: Model) -> Result<Vec<Prediction>> {
        Ok(model.predict_all(&Vec::from_iter(&self.cases))?.swap_remove(self.own))
    }
}

impl Model<'_> {
    /// By the flow engine, with no extras.
    pub fn plain(self) -> Self {
        Self {
            engine: Engine::Flow,
            explain: false,
            ports: false,
            history: None,
            fast_forward: false,
            ..self
        }
    }

    /// The rows of a [`WhatIf`] that is one of many, so that a large call is sampled.
    pub fn what_if(
        self,
        scenario: &Scenario,
        case: &Case,
        keys: &Keys,
        sizes: Option<&[Bytes]>,
    ) -> Result<Vec<Prediction>> {
        WhatIf::among_many(scenario, case, keys, sizes)?.predict(self)
    }

    /// The same for a fault that `diagnose` only suspects, on which no verdict rests. A large case takes
    /// a rougher sample, and none by packets.
    pub fn what_if_faulty(
        self,
        scenario: &Scenario,
        case: &Case,
        keys: &Keys,
        sizes: Option<&[Bytes]>,
    ) -> Result<Vec<Prediction>> {
        let mut what_if = WhatIf::among_many(scenario, case, keys, sizes)?;
        let is_rough = case.ranks() >= MIN_RANKS_SAMPLED[0] && case.shortcuts == Shortcuts::Auto;
        what_if.cases[what_if.own].is_rough = is_rough;
        what_if.predict(Self { samples_congestion: self.samples_congestion && !is_rough, ..self })
    }
}
