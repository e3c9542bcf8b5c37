//! Refuses a run that is too large for its engine, before the memory for it is taken.

use super::jobs::SoloRun;
use super::simulation::{RunPlan, network_bytes};
use super::{Engine, Model, Simulation};
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::ceiling;
use crate::sim::engine::packet;
use crate::sim::library;
use crate::sim::reduce;
use crate::sim::run::{MAX_REPEATS, PlannedWorkload};

const MAX_SLICES: f64 = 5e7;
const MAX_RANKS_IN_SLICES: usize = 1 << 15;
/// Over all the repeats of background cases, on the flow engine.
const MAX_REPEATED_TRANSFERS: f64 = 1e8;
/// What a slice costs the packet engine, in packet hops.
const HOPS_PER_SLICE: f64 = 30.0;

impl Simulation<'_> {
    /// For each case at its size.
    pub(super) fn admit(&self, sizes: &[Bytes], model: Model) -> Result<()> {
        match model.engine {
            Engine::Flow => {
                self.admit_flows(&self.plan(&self.workload(sizes), self.shortcut(Engine::Flow)))
            }
            Engine::Slice => self.admit_pairs().and_then(|()| self.admit_slices(sizes)),
            Engine::Packet => self.admit_pairs().and_then(|()| self.admit_packets(sizes, model)),
        }
    }

    pub(super) fn admit_flows(&self, plan: &RunPlan) -> Result<()> {
        let is_idle = plan.planned().schedules.iter().all(|own| own.streams.is_empty());
        match plan {
            RunPlan::Reduced(reduced) if reduced.has_fewer_ranks() => Ok(()),
            _ if is_idle => Ok(()),
            _ => self.admit_pairs(),
        }
    }

    /// Judges the repeats of background cases by each case's time alone.
    pub(super) fn admit_repeats(
        &self,
        planned: &PlannedWorkload,
        solo_runs: &[SoloRun],
        model: Model,
    ) -> Result<()> {
        let jobs = &planned.workload.jobs;
        let foreground = jobs.iter().zip(solo_runs).filter(|(job, _)| !job.is_background);
        let Some(longest) = foreground.map(|(_, solo)| solo.time).max() else { return Ok(()) };
        let mut work = 0.0;
        for (id, operation, _) in planned.workload.calls() {
            let job = operation.job.index();
            let ranks = operation.ranks.len();
            let schedule = &planned.schedules[id.index()];
            if !jobs[job].is_background || schedule.streams.is_empty() {
                continue;
            }
            let slices = || schedule.total(ranks, |send| send.slices.into());
            let (each, limit) = match model.engine {
                Engine::Flow => (schedule.total(ranks, |_| 1.0), MAX_REPEATED_TRANSFERS),
                Engine::Slice => (slices(), MAX_SLICES),
                Engine::Packet => {
                    (self.hops(packet::network_bytes(schedule, ranks), slices()), model.max_hops)
                }
            };
            let repeats = longest.as_f64() / solo_runs[job].time.as_f64();
            work += each * repeats;
            if work > limit || repeats > MAX_REPEATS as f64 {
                let message = format!(
                    "this background case would repeat about {repeats:.0} times, which is past the limit of this engine; give it a larger size, or the other cases a smaller one"
                );
                return Err(Error::bad_input(message).at(&self.cases[job].case.origin));
            }
        }
        Ok(())
    }

    fn admit_pairs(&self) -> Result<()> {
        let mut exchanges = self.cases.iter().filter(|placed| placed.case.op.is_exchange());
        let because =
            reduce::against_sampling(&self.site, &self.cases).map(|why| format!(" ({why})"));
        let what = format!("an alltoall that cannot be sampled{}", because.unwrap_or_default());
        exchanges.try_for_each(|placed| library::check_pairs(&what, placed.case.group_size()))
    }

    fn admit_slices(&self, sizes: &[Bytes]) -> Result<()> {
        let refusal = |amount: String, limit: String| {
            Error::bad_input(format!(
                "{amount} are past the slice engine's limit of {limit}; use the flow engine"
            ))
        };
        let ranks: usize = self.cases.iter().map(|placed| placed.case.ranks()).sum();
        if ranks > MAX_RANKS_IN_SLICES {
            return Err(refusal(format!("{ranks} GPUs"), MAX_RANKS_IN_SLICES.to_string()));
        }
        let slices = self.plan_whole(self.workload(sizes)).slice_count();
        if slices > MAX_SLICES {
            return Err(refusal(format!("{slices:.1e} slices"), format!("{MAX_SLICES:.0e}")));
        }
        Ok(())
    }

    /// About how many packet hops so much traffic costs.
    fn hops(&self, network_bytes: f64, slices: f64) -> f64 {
        let longest_path = 2.0 * self.site.cluster.fabric.tiers() as f64;
        network_bytes * longest_path / self.site.setup.fabric.mtu.as_f64() + slices * HOPS_PER_SLICE
    }

    fn admit_packets(&self, sizes: &[Bytes], model: Model) -> Result<()> {
        let admit = |how: &str, hops: f64| match model.max_hops {
            most if hops > most => Err(Error::bad_input(format!(
                "{how} {hops:.1e} packet hops are past the limit of {most:.1e}; raise --max-hops, or use the flow engine"
            ))),
            _ => Ok(()),
        };
        // A plan for a million GPUs takes gigabytes, so what any plan must send is tried first.
        let least = self.cases.iter().zip(sizes).map(|(placed, size)| {
            size.as_f64() * ceiling::least_traffic(placed.case, &placed.nodes, &self.site.cluster)
        });
        admit("at least", self.hops(least.sum(), 0.0))?;
        let planned = self.plan_whole(self.workload(sizes));
        admit("about", self.hops(network_bytes(&planned), planned.slice_count()))
    }
}
