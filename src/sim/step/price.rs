//! The time of each of a job's calls, made at once by every group that it would meet.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::calls::{Call, Exchange};
use super::deepep;
use super::groups::ConcurrentGroups;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::scenario::MAX_SIZE;
use crate::model::scenario::job::{Group, Job};
use crate::sim::predict::{Bottleneck, Model, Prediction};

#[derive(Clone, Debug)]
pub struct Price {
    pub seconds: f64,
    /// The ends of its range, over it.
    pub band: [f64; 2],
    pub bottleneck: Bottleneck,
    /// The call leaves its NVLink domain.
    pub uses_network: bool,
    pub notes: Vec<String>,
}

impl Price {
    pub fn of(prediction: Prediction, uses_network: bool) -> Result<Self> {
        let Prediction { time_us, busbw_gbs, low_gbs, high_gbs, bottleneck, notes, op, .. } =
            prediction;
        if busbw_gbs == 0.0 {
            return Err(Error::bad_input(format!(
                "the job's {op} never ends: {}",
                notes.join("; ")
            )));
        }
        let band = [high_gbs, low_gbs].map(|end| busbw_gbs / end);
        Ok(Self { seconds: time_us / 1e6, band, bottleneck, uses_network, notes })
    }
}

/// By call.
pub fn all(job: &Job, calls: &[Call], model: Model) -> Result<Vec<Price>> {
    if let Some(call) = calls.iter().find(|call| call.size > MAX_SIZE) {
        return Err(Error::bad_input(format!(
            "the job's {} of {} is past the limit of {MAX_SIZE}",
            call.exchange.name(),
            call.size
        )));
    }
    let kind = |call: &Call| (call.group, call.exchange, call.size);
    let kinds = Vec::from_iter(BTreeSet::from_iter(calls.iter().map(kind)));
    let price = |&(group, exchange, size): &(Group, Exchange, Bytes)| {
        let concurrent = ConcurrentGroups::of(job, group);
        let price = match exchange {
            Exchange::Library(op) => {
                let case = concurrent.case(&job.site, op, vec![size]);
                concurrent.price(&job.site, case, model).map(|mut prices| prices.remove(0))
            }
            Exchange::Dispatch | Exchange::Combine => deepep::price(job, &concurrent, size, model),
        };
        Ok(((group, exchange, size), price?))
    };
    let prices = kinds.par_iter().map(price).collect::<Result<BTreeMap<_, _>>>()?;
    Ok(calls.iter().map(|call| prices[&kind(call)].clone()).collect())
}
