//! Simulates faults under a suite's runs, to say which it would catch.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::ask::acceptance::causes::{FaultEffect, effects, shares_left};
use crate::ask::acceptance::planned::PlannedRun;
use crate::ask::baseline::{Expected, MIN_PEERS, MIN_SPREAD, NoisePrior, Policy};
use crate::base::error::Result;
use crate::base::units::Bytes;
use crate::model::cause::CauseKind;
use crate::model::cluster::Roster;
use crate::model::operation::Op;
use crate::model::scenario::{Scenario, keys};
use crate::sim::predict::{Model, Prediction};
use crate::sim::reduce::is_costly_on_static_routes;

/// A loss is caught for sure if it is past the margin by twice the noise.
const BEYOND_NOISE: f64 = 2.0 * MIN_SPREAD;
const LINKS_DOWN: [(&str, &str); 3] = [
    ("1", "one link between switches"),
    ("10%", "10% of the links between switches"),
    ("50%", "50% of the links between switches"),
];

/// One fault, and the run that shows it best.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Catch {
    /// Its kind.
    pub fault: String,
    /// Where it is, and how severe. All but `link-down` are in one node.
    #[serde(rename = "where")]
    pub place: String,
    /// Whether that run would fall under its threshold, by more than noise.
    pub caught: bool,
    /// What that run would lose.
    pub loss_percent: f64,
    /// The least loss that it surely shows.
    pub needed_percent: f64,
    /// Its operation and its purpose.
    pub run: String,
}

impl Catch {
    /// Its `fault`, unless that has been changed to one that railcast does not know.
    pub fn kind(&self) -> Option<CauseKind> {
        CauseKind::from_name(&self.fault)
    }
}

/// all_reduce, which most tools run; and the operation that catches most of the faults that it misses on two nodes, if any does.
pub fn ops_for_pairs(site: &Scenario, size: Bytes, model: Model) -> Vec<Op> {
    let caught_by = |op: Op| {
        let pair = json!({
            "op": op.name(),
            "nodes": 2,
            "size": size.0,
            "set": { "node": { "nvlink_domain_nodes": 1 } },
        });
        let design = site.with_one_case("a pair", &pair).ok()?;
        let is_caught = |own: &FaultEffect| {
            own.share
                .is_some_and(|share| 1.0 - share >= NoisePrior::LARGE.least_margin + BEYOND_NOISE)
        };
        // Runs on one node see those of NVLink.
        let all = effects(&design, design.cases[0].as_ref().ok()?, model).0;
        Some(Vec::from_iter(
            all.iter().map(|own| is_caught(own) && own.cause != CauseKind::NvlinkDegraded),
        ))
    };
    let usual = caught_by(Op::AllReduce).unwrap_or_default();
    let more = |op: Op| {
        (
            caught_by(op)
                .unwrap_or_default()
                .iter()
                .zip(&usual)
                .filter(|&(own, usual)| own > usual)
                .count(),
            op,
        )
    };
    let best = [Op::AllToAll, Op::AllGather]
        .map(more)
        .into_iter()
        .max_by_key(|own| own.0)
        .filter(|own| own.0 > 0);
    [Op::AllReduce].into_iter().chain(best.map(|own| own.1)).collect()
}

/// `runs` and `predictions` are those of the design's cases.
pub fn catches(
    design: &Scenario,
    runs: &[PlannedRun],
    predictions: &[Arc<Vec<Prediction>>],
    policy: &Policy,
    model: Model,
) -> Result<Vec<Catch>> {
    let cases = design.runnable_cases()?;
    let roster = Roster::of(design);
    let mut kinds = BTreeMap::<_, Vec<usize>>::new();
    for (place, run) in runs.iter().enumerate() {
        kinds.entry((run.hosts.len().min(3), &run.purpose, &run.op)).or_default().push(place);
    }
    let mut best = Vec::<Catch>::new();
    let mut has_untried_run = false;
    for ((nodes, purpose, op), like) in kinds {
        let case = cases[like[0]];
        let expected = Expected::of(cases[like[0]], &predictions[like[0]]);
        let rule = policy.rule(case, &roster);
        let margin = match like.len() >= MIN_PEERS && !rule.is_frozen() {
            true => policy.margin.unwrap_or(NoisePrior::LARGE.least_margin),
            false => 1.0 - rule.threshold_gbs(&expected) / rule.reference_gbs(&expected),
        };
        let mut shares = Vec::new();
        if nodes <= 2 {
            shares.extend(
                effects(design, case, model)
                    .0
                    .into_iter()
                    .map(|own| (own.cause, own.place, own.share)),
            );
        } else if is_costly_on_static_routes(case) {
            has_untried_run = true;
        } else if case.nodes == roster.names.len() && roster.leaves.len() > 1 {
            let faults = LINKS_DOWN.map(|(amount, _)| keys([("fabric.links_down", amount.into())]));
            let left = shares_left(design, case, &Vec::from_iter(&faults), model).0;
            shares.extend(
                LINKS_DOWN
                    .iter()
                    .zip(left)
                    .map(|(own, share)| (CauseKind::LinkDown, own.1.to_owned(), share)),
            );
        }
        for (fault, place, share) in shares {
            let Some(loss) = share.map(|share| 1.0 - share) else { continue };
            let needed = margin + BEYOND_NOISE;
            let catch = Catch {
                fault: fault.into(),
                place,
                caught: loss >= needed,
                loss_percent: 100.0 * loss,
                needed_percent: 100.0 * needed,
                run: format!("{op}, {purpose}"),
            };
            let shows = |own: &Catch| own.loss_percent / own.needed_percent;
            match best
                .iter_mut()
                .find(|known| (&known.fault, &known.place) == (&catch.fault, &catch.place))
            {
                Some(known) if shows(&catch) > shows(known) => *known = catch,
                Some(_) => {}
                None => best.push(catch),
            }
        }
    }
    // The run that was not simulated may catch the dead links that the others miss.
    best.retain(|own| own.caught || !has_untried_run || own.fault != CauseKind::LinkDown.name());
    Ok(best)
}
