//! Settings that would beat a healthy result.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::given::{given_runs, has_setting};
use crate::model::cause::CauseKind;
use crate::model::profile::LARGE_SIZE;
use crate::model::scenario::{Case, Keys, Routing, Scenario, keys, overrides};
use crate::sim::predict::{self, Model, Prediction};

/// A smaller gain is within the model's error.
const WORTH_TRYING: f64 = 1.1;

/// A setting that is predicted to help a case.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Advice {
    /// What it fixes: `pxn-skew`, `ecmp-collision`, `channels`, `algorithm`, `nvls-off`, `nics-unused` or `sharp-unused`.
    pub cause: String,
    /// The case.
    pub case: usize,
    /// The keys to set, as for `--set`.
    pub set: Keys,
    /// The busbw predicted with them, at the case's largest size.
    pub busbw_gbs: f64,
    /// Over the prediction without them.
    pub gain_percent: f64,
}

impl Advice {
    /// Its `cause`, unless that has been changed to one that railcast does not know.
    pub fn kind(&self) -> Option<CauseKind> {
        CauseKind::from_name(&self.cause)
    }
}

/// Whether NCCL's settings bear on a case's bandwidth.
pub fn suits(case: &Case) -> bool {
    case.setup.library.kind.is_like_nccl()
        && !case.op.is_raw()
        && case.group_size() > 1
        && case.sizes[case.largest_row()] >= LARGE_SIZE
}

/// The settings that help a case, whose largest size gives `now`.
pub fn advice(design: &Scenario, case: &Case, now: &Prediction, model: Model) -> Vec<Advice> {
    let setup = &case.setup;
    let env = |name: &str, value: &str| {
        keys([(format!("library.env.NCCL_{name}").as_str(), value.into())])
    };
    let is_skewed = now.notes.iter().any(|note| note.starts_with(predict::UNEVEN_RAILS));
    let mut tries: Vec<(CauseKind, Keys)> = match case.op.is_point_to_point() {
        true if is_skewed => vec![
            (CauseKind::PxnSkew, env("PXN_DISABLE", "1")),
            (CauseKind::PxnSkew, env("NCHANNELS_PER_NET_PEER", "16")),
        ],
        true => vec![
            (CauseKind::Channels, env("NCHANNELS_PER_NET_PEER", "4")),
            (CauseKind::Channels, env("NCHANNELS_PER_NET_PEER", "8")),
        ],
        false => ["Ring", "Tree", "NVLS", "NVLSTree"]
            .map(|name| (CauseKind::Algorithm, env("ALGO", name)))
            .to_vec(),
    };
    if setup.fabric.sharp {
        tries.push((CauseKind::SharpUnused, env("COLLNET_ENABLE", "1")));
    }
    if setup.fabric.routing == Routing::Ecmp {
        tries.extend(
            [env("IB_QPS_PER_CONNECTION", "8"), keys([("fabric.routing", "adaptive".into())])]
                .map(|set| (CauseKind::EcmpCollision, set)),
        );
    }
    let is_set =
        |name: &str, value: &str| setup.library.env.get(name).is_some_and(|own| own.value == value);
    if is_set("NCCL_NVLS_ENABLE", "0") {
        tries.push((CauseKind::NvlsOff, env("NVLS_ENABLE", "1")));
    }
    if is_set("NCCL_IB_DISABLE", "1") {
        tries.push((CauseKind::NicsUnused, env("IB_DISABLE", "0")));
    }
    if setup.library.env.contains_key("NCCL_IB_HCA") {
        tries.push((CauseKind::NicsUnused, env("IB_HCA", "")));
    }
    let shape = |case: &Case| (case.op, case.nodes, case.gpus.len());
    let like: Vec<&Case> = given_runs(design).filter(|other| shape(other) == shape(case)).collect();
    let was_tried = |text: &String| {
        let setting = text.trim_start_matches("library.env.");
        setup.library.has_tried(setting) || like.iter().any(|other| has_setting(other, setting))
    };
    tries.retain(|(_, set)| !overrides(set).iter().all(was_tried));
    let sizes = [case.sizes[case.largest_row()]];
    let attempt = |(cause, set): (CauseKind, Keys)| {
        let busbw_gbs = model
            .what_if(design, case, &set, Some(&sizes))
            .ok()?
            .into_iter()
            .max_by_key(|row| row.size_bytes)?
            .busbw_gbs;
        let gain = busbw_gbs / now.busbw_gbs;
        (gain > WORTH_TRYING).then(|| Advice {
            cause: cause.into(),
            case: case.index,
            set,
            busbw_gbs,
            gain_percent: 100.0 * (gain - 1.0),
        })
    };
    let mut advice: Vec<Advice> = tries.into_par_iter().filter_map(attempt).collect();
    // The larger number of channels must be worth trying over the smaller.
    advice.dedup_by(|later, earlier| {
        later.kind() == Some(CauseKind::Channels)
            && later.busbw_gbs < earlier.busbw_gbs * WORTH_TRYING
    });
    advice
}
