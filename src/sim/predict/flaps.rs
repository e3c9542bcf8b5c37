//! What faults that come and go cost a job that makes its call again and again.

use super::{FlapCost, Model, Prediction, Simulation};
use crate::base::error::{ErrorKind, Result};
use crate::base::units::{Bytes, Picos};
use crate::model::scenario::{Case, Fault};

const MICROS_A_DAY: f64 = 86_400e6;
const TOO_LATE: &str = "a fault with a `per_day` strikes after this call has ended, so its cost is left out; give it an earlier `at`";

/// One flap under one seed, for one job.
#[derive(Clone, Copy)]
struct Strike {
    /// It is below 0 where the fault happens to part flows that were hashed together.
    lost_us: f64,
    ends_the_job: bool,
}

/// Each fault with a `per_day` is tried alone, beside the faults that have none. Flaps meet other
/// hashes each time, so a cost is the mean over the seeds.
pub fn add_costs(
    cases: &[&Case],
    sizes: &[Bytes],
    seeds: &[u64],
    results: &mut [Prediction],
    model: Model,
) -> Result<()> {
    let (flaps, lasting): (Vec<Fault>, Vec<Fault>) =
        cases[0].setup.faults.iter().cloned().partition(|fault| fault.per_day.is_some());
    let mut costs = vec![FlapCost::default(); results.len()];
    for flap in &flaps {
        let by_seed = seeds
            .iter()
            .map(|&seed| strikes(cases, sizes, &lasting, flap, Model { seed, ..model }));
        let by_seed = by_seed.collect::<Result<Vec<_>>>()?;
        let per_day = flap.per_day.expect("it is a flap");
        for (job, cost) in costs.iter_mut().enumerate() {
            let own = Vec::from_iter(by_seed.iter().filter_map(|jobs| jobs[job]));
            if own.is_empty() {
                results[job].notes.push(TOO_LATE.into());
                continue;
            }
            let mean =
                |pick: fn(&Strike) -> f64| own.iter().map(pick).sum::<f64>() / own.len() as f64;
            cost.per_day += per_day;
            cost.lost_us_each += per_day * mean(|strike| strike.lost_us).max(0.0);
            cost.failures_per_day += per_day * mean(|strike| u8::from(strike.ends_the_job).into());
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

/// By job; nothing for one that ends before the flap.
fn strikes(
    cases: &[&Case],
    sizes: &[Bytes],
    lasting: &[Fault],
    flap: &Fault,
    model: Model,
) -> Result<Vec<Option<Strike>>> {
    let with = |flap: Option<&Fault>| {
        let mut changed: Vec<Case> = cases.iter().map(|&case| case.clone()).collect();
        for case in &mut changed {
            case.setup.faults = lasting.iter().chain(flap).cloned().collect();
        }
        let model = Model { explain: false, ports: false, history: None, ..model };
        Simulation::new(&Vec::from_iter(&changed), model.catalog, model.seed)?.predict(sizes, model)
    };
    let healthy = with(None)?;
    let struck = with(Some(flap))?;
    // The call may end before the fault does, and the calls after it run on what is left.
    let outlasts = struck.iter().any(|own| own.time_us < flap.until.micros());
    let from_start = Fault { at: Picos::ZERO, until: Picos::NEVER, ..flap.clone() };
    let degraded = match outlasts.then(|| with(Some(&from_start))) {
        // The fault leaves no route, so nothing runs while it lasts.
        Some(Err(error)) if error.kind() == ErrorKind::BadInput => None,
        degraded => degraded.transpose()?,
    };
    let of_job = |(job, (healthy, struck)): (usize, (&Prediction, &Prediction))| {
        let kept =
            degraded.as_ref().map_or(0.0, |degraded| healthy.time_us / degraded[job].time_us);
        let afterwards = (flap.until.micros() - struck.time_us).max(0.0) * (1.0 - kept);
        (healthy.time_us > flap.at.micros()).then_some(Strike {
            lost_us: struck.time_us - healthy.time_us + afterwards,
            ends_the_job: struck.busbw_gbs == 0.0 && healthy.busbw_gbs > 0.0,
        })
    };
    Ok(healthy.iter().zip(&struck).enumerate().map(of_job).collect())
}
