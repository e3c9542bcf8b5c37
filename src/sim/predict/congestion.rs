//! Where a fluid cannot know what a congested fabric does, the flow engine samples it with trains
//! of packets; or, if even that would take too long, widens its range.

use super::explain::time_at_line_rate;
use super::simulation::TimedRun;
use super::trains::Sample;
use super::{Model, Simulation};
use crate::base::error::Result;
use crate::base::units::{Delay, Picos};
use crate::model::profile::Band;
use crate::model::scenario::{FlowControl, PathChoice, Routing, Rule, Shortcuts};
use crate::sim::bind::{Hold, Holds, Resource, ResourceId};
use crate::sim::run::JobTime;
use crate::sim::workload::Workload;

/// A link that is as busy as this has a queue that lasts.
pub const FULL: f64 = 0.8;
/// Under hashing, queues come and go on links that are only so busy.
const BUSY_WHEN_HASHED: f64 = 0.3;
/// No queue lasts on a link that carries less than this in the whole run.
const LEAST_BUSY: Picos = Picos(20_000_000);

/// Why the flow engine's own time may be well off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CongestionCause {
    Dcqcn,
    Tenants,
    /// Senders learn from feedback which paths are weak.
    Steering,
    /// They take every path in turn, and skip one for a time when it is congested.
    Rotation,
    Losses,
    BackPressure,
    /// Any other congestion control.
    Control,
}

impl CongestionCause {
    /// Of the others, the usual loss is nearly as good a guess as a sample.
    fn needs_sample(self) -> bool {
        !matches!(self, Self::Steering | Self::Control)
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Dcqcn => "queues persist, so DCQCN cuts rates and is slow to raise them",
            Self::Tenants => "jobs share a full link",
            Self::Steering | Self::Rotation => {
                "senders spray packets over paths that are unequal or long"
            }
            Self::Losses => "packets are lost or damaged, and sent again",
            Self::BackPressure => {
                "flow control spreads congestion to traffic that does not cross the full link"
            }
            Self::Control => {
                "queues persist, and congestion control usually leaves their links idle for 4% of the time"
            }
        }
    }

    /// With no sample: the packet engine's usual busbw over the fluid's, and the ends of that ratio
    /// over the usual one. They were set by eye from the spread on `validation/congested.rs`,
    /// but for losses and back-pressure, which are guesses.
    fn unsampled(self) -> (f64, Band) {
        match self {
            Self::Dcqcn => (0.7, [0.46, 1.4]),
            Self::Tenants => (1.0, [0.6, 1.6]),
            Self::Steering | Self::Rotation => (0.93, [0.8, 1.07]),
            Self::Losses => (1.0, [0.1, 10.0]),
            Self::BackPressure => (1.0, [0.55, 1.0]),
            Self::Control => (0.96, [0.88, 1.04]),
        }
    }
}

/// How a run by flows was corrected for congestion.
#[derive(Clone, Debug)]
pub struct Congestion {
    pub is_sampled: bool,
    /// A sample would have been tried, had the model allowed one.
    pub awaits_sample: bool,
    /// The ends of the packet engine's busbw, over that of this run.
    pub band: Band,
    /// By job, where more is known of them than a fluid shows.
    pub holds: Vec<Holds>,
    pub note: String,
}

/// How busy the busiest links are, as parts of the run.
struct Crowding {
    between_switches: f64,
    into_nics: f64,
    out_of_nics: f64,
}

impl Crowding {
    fn of(run: &TimedRun) -> Self {
        let fabric = &run.binder.site.cluster.fabric;
        let mut busiest = [0.0_f64; 3];
        let first = run.binder.resources.first_of_fabric();
        for (id, usage) in run.outcome.usage.iter().enumerate().skip(first) {
            let kind = match run.binder.resources.resource(ResourceId::new(id)) {
                _ if usage.busy < LEAST_BUSY.into() => continue,
                Resource::Cable(link) if !fabric.joins_switches(link) => {
                    1 + usize::from(!fabric.descends(link))
                }
                _ => 0,
            };
            busiest[kind] = busiest[kind].max(usage.busy.0 / run.outcome.transferring.as_f64());
        }
        let [between_switches, into_nics, out_of_nics] = busiest;
        Self { between_switches, into_nics, out_of_nics }
    }
}

impl Simulation<'_> {
    fn congestion_cause(&self, run: &TimedRun, shares_full_link: bool) -> Option<CongestionCause> {
        let router = &self.site.router;
        let spec = &router.spec;
        let transport = &spec.transport;
        let Crowding { between_switches, into_nics, out_of_nics } = Crowding::of(run);
        let is_hashed = spec.routing.is_hashed();
        let is_narrow = between_switches >= FULL && between_switches > 1.02 * out_of_nics;
        let collides = is_hashed
            && between_switches >= BUSY_WHEN_HASHED
            && between_switches > 0.7 * out_of_nics;
        let is_raw_incast = self.cases.iter().any(|placed| placed.case.op.is_raw())
            && into_nics >= FULL
            && into_nics > 1.5 * out_of_nics;
        let has_queue = is_narrow || collides || is_raw_incast;
        let steers = spec.routing == Routing::Spray
            && !matches!(transport.path_choice, PathChoice::Random | PathChoice::Oblivious);
        let has_errors = router.has_lossy_links() || router.has_noisy_links();
        let overflows =
            transport.flow_control == FlowControl::None && transport.congestion.is_none();
        if run.outcome.gave_up.is_some() || between_switches.max(into_nics) == 0.0 {
            None
        } else if has_errors || (overflows && has_queue) {
            Some(CongestionCause::Losses)
        } else if has_queue && matches!(transport.rule(), Some(Rule::Dcqcn(_))) {
            Some(CongestionCause::Dcqcn)
        } else if shares_full_link {
            Some(CongestionCause::Tenants)
        } else if steers
            && (router.is_damaged() || spec.sites.is_some())
            && between_switches >= BUSY_WHEN_HASHED
        {
            Some(if transport.path_choice == PathChoice::Rotation {
                CongestionCause::Rotation
            } else {
                CongestionCause::Steering
            })
        } else if has_queue && spec.sites.is_none() && !spec.is_regular() && router.has_crossroads()
        {
            Some(CongestionCause::BackPressure)
        } else if is_narrow && transport.congestion.is_some() {
            Some(CongestionCause::Control)
        } else {
            None
        }
    }

    /// A sample can beat the fluid by more than the whole call could, since fixed costs weigh more in a part of the data.
    fn keep_to_line_rates(&self, run: &TimedRun, slowdowns: &mut [f64]) {
        // A background job's traffic grows and shrinks with the others' times, so the run's sets no bound.
        let has_background = run.planned.workload.jobs.iter().any(|job| job.is_background);
        if has_background || slowdowns.iter().all(|&slowdown| slowdown >= 1.0) {
            return;
        }
        let least = time_at_line_rate(self.cases[0].case, &run.binder, &run.outcome.usage);
        let times = run.outcome.jobs.iter().zip(&*slowdowns);
        let longest = times.map(|(job, slowdown)| job.time.as_f64() * slowdown).fold(1.0, f64::max);
        let correction = (least.as_f64() / longest).max(1.0);
        slowdowns.iter_mut().for_each(|slowdown| *slowdown *= correction);
    }

    /// Corrects the times of a run by flows, if its fabric is congested. `workload` is what it ran.
    pub(super) fn allow_for_congestion(
        &self,
        run: &mut TimedRun,
        workload: &Workload,
        shares_full_link: bool,
        model: Model,
    ) -> Result<()> {
        let Some(cause) = self.congestion_cause(run, shares_full_link) else { return Ok(()) };
        let wants_sample = cause.needs_sample()
            && self.is_small_enough_to_sample()
            && self.cases.iter().all(|own| own.case.shortcuts != Shortcuts::Sample);
        let may_sample = wants_sample && model.samples_congestion;
        let awaits_sample = wants_sample && !may_sample;
        let sample = if may_sample { self.sample(&run.outcome, workload, model)? } else { None };
        let why = cause.in_words();
        let (slowdowns, congestion) = match sample {
            Some(Sample { mut slowdowns, holds, how, mut band }) => {
                match (cause, &mut slowdowns[..]) {
                    // A few time-outs decide the time, and a sample draws other losses than the whole run.
                    (CongestionCause::Losses, _) => band = [0.6, 1.6],
                    // One job may gain at another's cost, but a job that is alone gains nothing from queues.
                    (CongestionCause::Dcqcn | CongestionCause::Rotation, [only]) => {
                        *only = only.max(1.0)
                    }
                    _ => {}
                }
                self.keep_to_line_rates(run, &mut slowdowns);
                let note = format!(
                    "{why}. The time is scaled from a short run of the packet engine ({how}); --engine packet simulates every packet"
                );
                (slowdowns, Congestion { is_sampled: true, awaits_sample, band, holds, note })
            }
            None => {
                let (mut usual, band) = cause.unsampled();
                if matches!(
                    cause,
                    CongestionCause::Steering
                        | CongestionCause::Rotation
                        | CongestionCause::Control
                ) {
                    // These leave a link idle for a part of the time, which costs only if it had none to spare.
                    usual = (usual / Crowding::of(run).between_switches).min(1.0);
                }
                let note = format!(
                    "{why}; the flow engine only estimates that here, and widens its range, so use the packet engine (--engine packet)"
                );
                let lost = |job: &JobTime| {
                    let time = Delay(job.time.as_f64() / usual);
                    let mut holds = Holds::default();
                    holds.add(Hold::CongestionControl, time, time);
                    holds
                };
                // DCQCN paces its senders throughout. The others leave the fluid's own account of what held them.
                let holds = run
                    .outcome
                    .jobs
                    .iter()
                    .filter(|_| cause == CongestionCause::Dcqcn)
                    .map(lost)
                    .collect();
                (
                    vec![1.0 / usual; workload.jobs.len()],
                    Congestion { is_sampled: false, awaits_sample, band, holds, note },
                )
            }
        };
        run.outcome.stretch(&slowdowns, &run.planned.workload);
        run.congestion = Some(congestion);
        Ok(())
    }
}
