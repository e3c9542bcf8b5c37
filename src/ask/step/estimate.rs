//! A step's likeliest time and its range, with or without a measurement to scale compute to.

use crate::base::error::{Error, Result};
use crate::base::units::trimmed;
use crate::sim::step::{Conditions, Overlap, Parameters, PricedJob};

/// The ends of a real step over the estimate: of dense models, and of those with experts. All
/// these ends are guessed; `docs/steps.md` says how often the ranges hold.
const UNMEASURED: [[f64; 2]; 2] = [[0.8, 1.45], [0.6, 1.9]];
/// The same for each doubling of the GPUs from a measured step, and for any other change of compute.
const FOR_EACH_DOUBLING: [f64; 2] = [0.98, 1.04];
const FOR_OTHER_COMPUTE: [f64; 2] = [0.85, 1.2];
/// And for a second run of the very same compute.
const FOR_ANOTHER_RUN: [f64; 2] = [0.99, 1.01];

pub struct Estimate<'a> {
    pub conditions: Conditions<'a>,
    pub step_s: f64,
    pub range_s: [f64; 2],
    /// With perfect overlap, and with none. One that cannot give the measured step is the likeliest time.
    pub overlap_s: [f64; 2],
}

/// A job as it was measured, and its step.
pub type Anchor<'a> = (&'a PricedJob, f64);

/// The job's likeliest conditions. With an anchor, compute is scaled so that its step comes out as measured.
pub fn likeliest<'a>(
    job: &'a PricedJob,
    anchor: Option<Anchor>,
    parameters: &Parameters,
) -> Result<Conditions<'a>> {
    let own = job.conditions(parameters);
    let Some((measured, measured_s)) = anchor else { return Ok(own) };
    let usual = measured.conditions(parameters).overlap;
    [usual, Overlap::PERFECT].into_iter().find_map(|overlap| scaled(own, (measured, measured_s), overlap, parameters)).ok_or_else(|| {
        let best = Conditions { overlap: Overlap::PERFECT, ..measured.conditions(parameters) };
        let calls_s = measured.step_s(Conditions { compute: best.compute.scaled(0.0), ..best });
        let why = match calls_s >= measured_s {
            true => format!("its communication alone takes {} s", trimmed(calls_s, 3)),
            false => format!("its GPUs would have to beat their best measured GEMM rate, {:.0} TFLOP/s", measured.gpu.matmul / 1e12),
        };
        Error::bad_input(format!(
            "the job as it is described cannot give the measured step of {} s: {why}. Check its batch, its degrees, its precision and its NICs",
            trimmed(measured_s, 3)
        ))
    })
}

/// Nothing, if the measured job cannot take its time with this overlap.
fn scaled<'a>(
    own: Conditions<'a>,
    (measured, measured_s): Anchor,
    overlap: Overlap,
    parameters: &Parameters,
) -> Option<Conditions<'a>> {
    let conditions = Conditions { overlap, ..measured.conditions(parameters) };
    let scale = measured.scale_for(measured_s, conditions)?;
    let job = &measured.job;
    let compute = conditions.compute.scaled(scale);
    let each_pass = job.model.layers as f64 * (compute.layer[0] + compute.layer[1])
        + compute.logits[0]
        + compute.logits[1];
    let flops = job.model.flops_per_token(job.seq) * job.tokens() / job.layout.tensor as f64;
    (flops / each_pass <= measured.gpu.matmul).then_some(Conditions {
        compute: own.compute.scaled(scale),
        overlap,
        ..own
    })
}

/// The range runs from perfect overlap to none, and takes in the ranges of the calls and of compute.
pub fn estimate<'a>(
    job: &'a PricedJob,
    anchor: Option<Anchor>,
    parameters: &Parameters,
) -> Result<Estimate<'a>> {
    let conditions = likeliest(job, anchor, parameters)?;
    let step_s = job.step_s(conditions);
    let own = job.conditions(parameters);
    let under = |overlap| match anchor {
        Some(anchor) => scaled(own, anchor, overlap, parameters),
        None => Some(Conditions { overlap, ..own }),
    };
    let overlap_s = [Overlap::PERFECT, Overlap::NONE]
        .map(|own| under(own).map_or(step_s, |own| job.step_s(own)));
    let by_overlap =
        [f64::min, f64::max].map(|end| end(end(overlap_s[0], overlap_s[1]), step_s) / step_s);
    let of_calls = |job: &PricedJob, conditions: Conditions, end: usize| {
        let seconds =
            Vec::from_iter(job.prices.iter().map(|price| price.seconds * price.band[end]));
        job.step_s(Conditions { seconds: &seconds, ..conditions }) / job.step_s(conditions)
    };
    let (by_calls, by_compute) = match anchor {
        None => (
            [0, 1].map(|end| of_calls(job, conditions, end)),
            UNMEASURED[usize::from(job.job.model.experts.is_some())],
        ),
        Some((measured, _)) => {
            // An error in the calls that the measured step also has was taken up in its compute.
            let as_measured = likeliest(measured, anchor, parameters)?;
            let [first, second] = [0, 1]
                .map(|end| of_calls(job, conditions, end) / of_calls(measured, as_measured, end));
            let doublings =
                (job.job.layout.gpus as f64 / measured.job.layout.gpus as f64).log2().abs();
            let work = |own: &PricedJob| {
                (
                    own.job.model.clone(),
                    own.job.tokens(),
                    own.job.layout.tensor,
                    own.job.recompute,
                    own.gpu.matmul,
                )
            };
            let other = match work(job) == work(measured) {
                _ if std::ptr::eq(job, measured) => [1.0; 2],
                true => FOR_ANOTHER_RUN,
                false => FOR_OTHER_COMPUTE,
            };
            (
                [first.min(second).min(1.0), first.max(second).max(1.0)],
                [0, 1].map(|end| FOR_EACH_DOUBLING[end].powf(doublings) * other[end]),
            )
        }
    };
    // Independent errors add as squares, in logarithms.
    let width = |end: usize| {
        by_overlap[end].ln().hypot(by_calls[end].ln()).hypot(by_compute[end].ln()).exp()
    };
    Ok(Estimate { conditions, step_s, overlap_s, range_s: [step_s / width(0), step_s * width(1)] })
}
