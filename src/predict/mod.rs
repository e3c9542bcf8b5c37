//! What a case will measure: its time, its range, its ceiling and what binds it.

mod explain;
mod sweep;
#[cfg(test)]
mod tests;

use rayon::prelude::*;
use serde::Serialize;

pub use explain::{Bottleneck, Explanation, LinkLoad};
pub use sweep::SizeSweep;

use crate::bind::{Binder, Costs};
use crate::catalog::{Catalog, Interconnect};
use crate::ceiling::Ceiling;
use crate::cluster::Cluster;
use crate::engine::{self, Outcome};
use crate::error::{Error, Result, name_of};
use crate::library::{self, Plan, Planner};
use crate::profile::{Classes, Profile};
use crate::scenario::Case;
use crate::schedule::{self, Protocol};
use crate::units::{Bytes, Picos};

/// The slice engine is refused a run of more slices than about this.
const MOST_SLICES: f64 = 5e7;
/// Cases of more ranks than this run one size at a time, to save memory.
const MOST_RANKS_IN_PARALLEL: usize = 1 << 16;

/// How a schedule is timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Transfers are fluid flows. Its cost does not grow with the size of the message.
    #[default]
    Flow,
    /// Every slice is followed, and the data is checked. Slow; the flow engine's reference.
    Slice,
}

/// Whether measurements vouch for a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Evidence {
    /// Like hardware has been measured on this operation, on at least this many nodes.
    Validated,
    /// It rests on the mechanisms alone.
    Extrapolated,
}

/// What nccl-tests will print for one case at one size. Rates are in 10^9 bytes a second.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The case's place in its scenario, from 0.
    pub case: usize,
    /// The operation, as nccl-tests names it.
    pub op: String,
    /// The nodes that take part.
    pub nodes: usize,
    /// The GPUs that take part on each node.
    pub gpus_per_node: usize,
    /// The size of the call.
    pub size_bytes: u64,
    /// The time of one call; always above 0.
    pub time_us: f64,
    /// Size over time.
    pub algbw_gbs: f64,
    /// algbw times the operation's factor; 0 for size 0 or a single rank.
    pub busbw_gbs: f64,
    /// 5% of healthy clusters of this description are expected to measure less.
    pub low_gbs: f64,
    /// 5% are expected to measure more. Never above the ceiling.
    pub high_gbs: f64,
    /// The busbw that no software could beat.
    pub ceiling_gbs: f64,
    /// The arithmetic of the ceiling, in words.
    pub ceiling_reason: String,
    /// The algorithm that the library takes.
    pub algorithm: String,
    /// The protocol that the library takes.
    pub protocol: String,
    /// What binds.
    pub bottleneck: Bottleneck,
    /// Whether measurements vouch for it.
    pub evidence: Evidence,
    /// The scenario keys that took their default.
    pub assumed: Vec<String>,
    /// What the model left out or did otherwise.
    pub notes: Vec<String>,
    /// The load on each kind of link, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<Explanation>,
}

/// All that a prediction depends on besides its case.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub catalog: &'a Catalog,
    pub profile: &'a Profile,
    pub engine: Engine,
    pub seed: u64,
    pub explain: bool,
}

/// A case with everything worked out that depends on neither the size nor a fitted value.
pub struct Prepared<'a> {
    pub case: &'a Case,
    cluster: Cluster,
    ceiling: Option<Ceiling>,
    /// Absent for a single rank.
    planner: Option<Box<dyn Planner>>,
}

impl<'a> Model<'a> {
    pub fn new(catalog: &'a Catalog, profile: &'a Profile) -> Self {
        Self { catalog, profile, engine: Engine::Flow, seed: 0, explain: false }
    }

    /// One prediction for each of the case's sizes.
    pub fn predict(self, case: &Case) -> Result<Vec<Prediction>> {
        let run = || {
            let prepared = Prepared::new(case, self.catalog)?;
            let together = if case.ranks() > MOST_RANKS_IN_PARALLEL { usize::MAX } else { 1 };
            let rows: Vec<_> = case
                .sizes
                .par_iter()
                .with_min_len(together)
                .map(|&size| prepared.predict(size, self))
                .collect();
            rows.into_iter().collect::<Result<Vec<_>>>()
        };
        run().map_err(|error| error.at(&case.origin))
    }
}

pub fn classes(case: &Case) -> Classes<'_> {
    Classes { family: &case.setup.node.gpu.family, link: &case.setup.rails.link_name }
}

/// The key under which a profile records that runs like this one were measured.
pub fn domain_key(case: &Case) -> String {
    let inside = name_of(case.setup.node.interconnect, &Interconnect::NAMES);
    let joined_by = if case.nodes == 1 { inside } else { &case.setup.rails.link_name };
    Profile::domain_key(&case.setup.node.gpu.family, joined_by, case.op.name())
}

impl<'a> Prepared<'a> {
    pub fn new(case: &'a Case, catalog: &Catalog) -> Result<Self> {
        let cluster = Cluster::build(&case.setup, case.nodes)?;
        let planner =
            (case.ranks() > 1).then(|| library::planner(case, &cluster, catalog)).transpose()?;
        Ok(Self { case, ceiling: Ceiling::of(case, &cluster), cluster, planner })
    }

    /// Whether the real library is known to plan this case otherwise.
    pub fn departs(&self) -> bool {
        self.planner.iter().flat_map(|planner| planner.notes()).any(|note| note.departs)
    }

    fn plan(&self, size: Bytes) -> Plan {
        match &self.planner {
            Some(planner) if size.0 > 0 => planner.plan(size),
            _ => {
                Plan { algorithm: "none", protocol: Protocol::Simple, schedule: Default::default() }
            }
        }
    }

    fn run(&self, plan: &Plan, size: Bytes, binder: &Binder, model: Model) -> Result<Outcome> {
        match model.engine {
            _ if plan.schedule.lanes.is_empty() => Ok(Outcome::default()),
            Engine::Flow => engine::flow::run(&plan.schedule, binder, engine::flow::GRAIN),
            Engine::Slice => {
                let slices = plan.schedule.slice_count();
                if slices > MOST_SLICES {
                    let message = format!(
                        "{slices:.1e} slices are past the slice engine's limit of {MOST_SLICES:.0e}; use the flow engine"
                    );
                    return Err(Error::bad_input(message));
                }
                schedule::verify(&plan.schedule, self.case.op, size, model.seed)?;
                engine::slice::run(&plan.schedule, binder)
            }
        }
    }

    /// The flow engine's first estimate of the time of one call.
    pub fn estimate(&self, size: Bytes, model: Model) -> Result<Picos> {
        let (plan, costs) =
            (self.plan(size), Costs::new(model.profile, model.catalog, classes(self.case)));
        let binder = Binder::new(&self.cluster, &self.case.setup, &costs, &plan.schedule);
        Ok(costs.launch + engine::flow::estimate(&plan.schedule, &binder)?.time)
    }

    pub fn predict(&self, size: Bytes, model: Model) -> Result<Prediction> {
        let case = self.case;
        let (plan, costs) =
            (self.plan(size), Costs::new(model.profile, model.catalog, classes(case)));
        let binder = Binder::new(&self.cluster, &case.setup, &costs, &plan.schedule);
        let outcome = self.run(&plan, size, &binder, model)?;
        let time = costs.launch + outcome.time;
        let busbw_gbs = case.op.busbw_gbs(case.ranks(), size, time.micros());
        let ceiling_gbs = self.ceiling.as_ref().map_or(0.0, |ceiling| ceiling.busbw_gbs);
        if busbw_gbs > ceiling_gbs {
            return Err(Error::failed(format!(
                "internal error: {busbw_gbs} GB/s beats the ceiling of {ceiling_gbs}"
            )));
        }
        let explanation = Explanation::new(
            case,
            &self.cluster,
            &binder.resources,
            &outcome,
            time,
            plan.schedule.lanes.len(),
        );
        let band = model.profile.band(size);
        let measured_nodes =
            model.profile.validated_nodes.get(&domain_key(case)).copied().unwrap_or(0);
        let validated = case.nodes <= measured_nodes && !self.departs();
        Ok(Prediction {
            case: case.index,
            op: case.op.name().into(),
            nodes: case.nodes,
            gpus_per_node: case.gpus.len(),
            size_bytes: size.0,
            time_us: time.micros(),
            algbw_gbs: size.as_f64() / time.micros() / 1e3,
            busbw_gbs,
            low_gbs: busbw_gbs * band.low,
            high_gbs: (busbw_gbs * band.high).min(ceiling_gbs),
            ceiling_gbs,
            ceiling_reason: self
                .ceiling
                .as_ref()
                .map_or("a single rank sends nothing".into(), |c| c.in_words(case, size)),
            algorithm: plan.algorithm.into(),
            protocol: name_of(plan.protocol, &Protocol::NAMES).into(),
            bottleneck: explanation.bottleneck(),
            evidence: if validated { Evidence::Validated } else { Evidence::Extrapolated },
            assumed: case.setup.assumed.clone(),
            notes: self
                .planner
                .iter()
                .flat_map(|planner| planner.notes())
                .map(|note| note.text.clone())
                .collect(),
            explain: model.explain.then_some(explanation),
        })
    }
}
