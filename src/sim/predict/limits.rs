//! Refuses a run that is too large for its engine, before the memory for it is taken, and warns of a long one.

use super::jobs::SoloRun;
use super::simulation::{RunPlan, network_bytes};
use super::{Engine, Model, Simulation};
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, counted};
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
/// What one core does in a minute, roughly.
const TRANSFERS_IN_A_MINUTE: f64 = 3e7;
const HOPS_IN_A_MINUTE: f64 = 6e8;
/// Libraries other than NCCL start all of an alltoall's messages at once, and each takes about this much memory.
const BYTES_FOR_A_FLOW: f64 = 700.0;
const MAX_RANKS_SENDING_AT_ONCE: usize = 4096;

impl Simulation<'_> {
    pub(super) fn warn_of_flows(&self, plan: &RunPlan, model: Model) {
        let (Some(progress), RunPlan::Whole(planned)) = (model.progress, plan) else { return };
        let each = reduce::cost_of_a_transfer(&self.site, &self.cases);
        // The cost of a hashed transfer allows for its seeds, and under one leaf they are all one run.
        let seeds = model.seeds.filter(|_| !self.site.router.routing.is_hashed());
        let runs = (seeds.unwrap_or(1) * self.cases[0].case.sizes.len()) as f64;
        let minutes = runs * each * planned.many_transfers().unwrap_or(0.0) / TRANSFERS_IN_A_MINUTE;
        let gigabytes = (self.ranks_sending_at_once() as f64).powi(2) * BYTES_FOR_A_FLOW / 1e9;
        let cost = match (minutes, gigabytes) {
            (_, 2.0..) => format!("{gigabytes:.0} GB of memory"),
            (1.0.., _) => format!("{} or more", counted(minutes.ceil() as usize, "CPU minute")),
            _ => return,
        };
        let quicker = match reduce::against_sampling(&self.site, &self.cases) {
            Some(why) => {
                format!("It cannot be sampled, because {why}; change that, or try fewer nodes")
            }
            None => "Try fewer nodes".into(),
        };
        progress.warn(&format!("{} will take about {cost}. {quicker}", self.cases[0].case.name()));
    }

    fn ranks_sending_at_once(&self) -> usize {
        let cases = self.cases.iter().map(|placed| placed.case);
        let at_once =
            cases.filter(|case| case.op.is_exchange() && !case.setup.library.kind.is_like_nccl());
        at_once.map(|case| case.group_size()).max().unwrap_or(0)
    }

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
        exchanges.try_for_each(|placed| library::check_pairs(&what, placed.case.group_size()))?;
        match self.ranks_sending_at_once() > MAX_RANKS_SENDING_AT_ONCE {
            true => Err(Error::unsupported(format!(
                "{what}, with all its messages at once, past the limit of {MAX_RANKS_SENDING_AT_ONCE} GPUs"
            ))),
            false => Ok(()),
        }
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
        let hops = self.hops(network_bytes(&planned), planned.slice_count());
        admit("about", hops)?;
        if let Some(progress) =
            model.progress.filter(|_| hops >= 2.0 * HOPS_IN_A_MINUTE && !model.fast_forward)
        {
            progress.warn(&format!(
                "{} will take about {:.0} CPU minutes by packets. Try --fast-forward, a smaller size or the flow engine",
                self.cases[0].case.name(),
                hops / HOPS_IN_A_MINUTE
            ));
        }
        Ok(())
    }
}
