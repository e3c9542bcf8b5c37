//! What faults that come and go cost a job that makes its call again and again.

use super::{FlapCost, Model, Prediction, Simulation};
use crate::base::error::Result;
use crate::base::units::{Bytes, Picos};
use crate::model::scenario::{Case, Fault};

const MICROS_A_DAY: f64 = 86_400e6;

/// Each fault with a `per_day` is tried alone, beside the faults that have none.
pub fn add_costs(
    cases: &[&Case],
    sizes: &[Bytes],
    seed: u64,
    results: &mut [Prediction],
    model: Model,
) -> Result<()> {
    let (flaps, lasting): (Vec<Fault>, Vec<Fault>) =
        cases[0].setup.faults.iter().cloned().partition(|fault| fault.per_day.is_some());
    if flaps.is_empty() {
        return Ok(());
    }
    let with = |flap: Option<&Fault>| {
        let mut changed: Vec<Case> = cases.iter().map(|&case| case.clone()).collect();
        for case in &mut changed {
            case.setup.faults = lasting.iter().chain(flap).cloned().collect();
        }
        let model = Model { explain: false, ports: false, history: None, ..model };
        Simulation::new(&Vec::from_iter(&changed), model.catalog, seed)?.predict(sizes, model)
    };
    let healthy = with(None)?;
    let mut costs = vec![FlapCost::default(); results.len()];
    for flap in &flaps {
        let struck = with(Some(flap))?;
        // The call may end before the fault does, and the calls after it run on what is left.
        let outlasts = struck.iter().any(|own| own.time_us < flap.until.micros());
        let from_start = Fault { at: Picos::ZERO, until: Picos::NEVER, ..flap.clone() };
        let degraded = outlasts.then(|| with(Some(&from_start)).ok()).flatten();
        model.check_in()?;
        for (job, cost) in costs.iter_mut().enumerate() {
            let (healthy, struck) = (&healthy[job], &struck[job]);
            if healthy.time_us <= flap.at.micros() {
                results[job].notes.push("a fault with a `per_day` strikes after this call has ended, so its cost is left out; give it an earlier `at`".into());
                continue;
            }
            let kept =
                degraded.as_ref().map_or(0.0, |degraded| healthy.time_us / degraded[job].time_us);
            let afterwards =
                (flap.until.micros() - struck.time_us).max(0.0) * (1.0 - kept.min(1.0));
            let per_day = flap.per_day.expect("it is a flap");
            cost.per_day += per_day;
            cost.lost_us_each +=
                per_day * ((struck.time_us - healthy.time_us).max(0.0) + afterwards);
            if struck.busbw_gbs == 0.0 && healthy.busbw_gbs > 0.0 {
                cost.failures_per_day += per_day;
            }
        }
    }
    for (result, cost) in results.iter_mut().zip(costs).filter(|own| own.1.per_day > 0.0) {
        let throughput_lost_percent = (100.0 * cost.lost_us_each / MICROS_A_DAY).min(100.0);
        result.flaps = Some(FlapCost {
            lost_us_each: cost.lost_us_each / cost.per_day,
            throughput_lost_percent,
            ..cost
        });
    }
    Ok(())
}
