//! Each case's part of a run, and what running beside the others cost it.

use super::congestion::FULL;
use super::simulation::TimedRun;
use super::{Explanation, Model, Prediction, Sharing, Simulation};
use crate::base::error::Result;
use crate::base::units::{Bytes, Delay, JobId, Picos};
use crate::sim::bind::{Resource, ResourceId, Resources};
use crate::sim::engine::Usage;

const NO_FOREGROUND: &str =
    "every case with this `together` is `background`, so each runs once and none repeats";

/// A case's run with the site to itself.
pub struct SoloRun {
    pub time: Picos,
    resources: Resources,
    /// Of the resources that it uses.
    usage: Vec<(ResourceId, Usage)>,
}

impl Simulation<'_> {
    /// One prediction for each case, at its size.
    pub fn predict(&self, sizes: &[Bytes], model: Model) -> Result<Vec<Prediction>> {
        model.check_in()?;
        let mut workload = self.workload(sizes);
        let mut solo_runs = Vec::new();
        if self.cases.len() > 1 {
            for (place, &size) in sizes.iter().enumerate() {
                solo_runs.push(self.run_alone(place, size, model)?);
            }
        }
        let has_foreground = workload.jobs.iter().any(|job| !job.is_background);
        if !has_foreground {
            for job in workload.jobs.iter_mut() {
                job.is_background = false;
            }
        }
        let plan = self.plan(&workload, self.shortcut(model.engine));
        self.admit_repeats(plan.planned(), &solo_runs, model)?;
        let run = self.run(&workload, &plan, &solo_runs, model)?;
        let predict = |(place, &size): (usize, &Bytes)| {
            let solo = solo_runs.get(place);
            let explanation = self.explain(place, &run, solo, model);
            let mut prediction = self.conclude(place, size, &run, explanation, model)?;
            prediction.sharing = solo.map(|solo| Sharing {
                alone_us: solo.time.micros(),
                slowdown: prediction.time_us / solo.time.micros(),
                repeats: run.outcome.jobs[place].iterations,
            });
            if !has_foreground {
                prediction.notes.push(NO_FOREGROUND.into());
            }
            Ok(prediction)
        };
        sizes.iter().enumerate().map(predict).collect()
    }

    fn run_alone(&self, place: usize, size: Bytes, model: Model) -> Result<SoloRun> {
        let workload = self.workload_of(place, size);
        let plan = self.plan(&workload, None);
        let run =
            self.run(&workload, &plan, &[], Model { ports: false, history: None, ..model })?;
        let usage = run.outcome.usage.iter().enumerate().filter(|own| own.1.busy > Delay::ZERO);
        Ok(SoloRun {
            time: run.outcome.end.max(Picos(1)),
            usage: usage.map(|(id, &usage)| (ResourceId::new(id), usage)).collect(),
            resources: run.binder.resources,
        })
    }

    fn explain(
        &self,
        place: usize,
        run: &TimedRun,
        solo: Option<&SoloRun>,
        model: Model,
    ) -> Explanation {
        let placed = &self.cases[place];
        let time = run.outcome.jobs[place].time.max(Picos(1));
        let calls = run.planned.workload.calls().filter(|own| own.1.job == JobId::new(place));
        let streams: usize =
            calls.map(|(id, ..)| run.planned.schedules[id.index()].streams.len()).sum();
        let channels = if placed.case.op.is_raw() { 0 } else { streams / placed.groups.len() };
        let own_usage = solo.map(|solo| usage_during_job(place, run, solo));
        let usage = own_usage.as_ref().unwrap_or(&run.outcome.usage);
        let sampled = run.congestion.as_ref().map(|congestion| &congestion.holds);
        let counted = run.packets.as_ref().map(|packets| &packets.holds).or(sampled);
        let bound = run.binder.holds(JobId::new(place));
        let holds = match counted.and_then(|holds| holds.get(place)) {
            Some(counted) => counted.with_library_window_of(bound),
            None => bound,
        };
        let mut explanation = Explanation::new(placed, &run.binder, usage, time, channels, holds);
        if model.explain {
            explanation.draw(placed, &run.binder, usage, time);
        }
        explanation
    }
}

/// What the resources that a job uses carry during one of its iterations: all of its own traffic,
/// and its part of the others', which is taken to be even over the run.
fn usage_during_job(place: usize, run: &TimedRun, solo: &SoloRun) -> Vec<Usage> {
    let job = run.outcome.jobs[place];
    let resources = &run.binder.resources;
    let part_of_run = job.time.as_f64() / run.outcome.end.max(Picos(1)).as_f64();
    let own_part = 1.0 - job.iterations as f64 * part_of_run;
    let mut usage = vec![Usage::default(); run.outcome.usage.len()];
    for &(id, own) in &solo.usage {
        let resource = solo.resources.resource(id);
        let id = resources.id_of(resource).index();
        // Thread blocks and proxies are numbered anew when jobs share a GPU, and no other job uses them.
        let all = if resource.is_of_one_communicator() {
            own.scaled(job.iterations as f64)
        } else {
            run.outcome.usage[id]
        };
        usage[id] = Usage {
            payload_bytes: own.payload_bytes * own_part + all.payload_bytes * part_of_run,
            busy: own.busy * own_part + all.busy * part_of_run,
        };
    }
    usage
}

/// Whether two jobs use a link between switches that is full for as long as the shorter runs.
pub(super) fn share_a_full_link(run: &TimedRun, solo_runs: &[SoloRun]) -> bool {
    let fabric = &run.binder.site.cluster.fabric;
    let shortest = run.outcome.jobs.iter().map(|job| job.time).min().unwrap_or_default();
    let mut used = std::collections::BTreeSet::new();
    let resources = solo_runs
        .iter()
        .flat_map(|solo| solo.usage.iter().map(|own| solo.resources.resource(own.0)));
    let mut between_switches = resources.filter(|resource| match *resource {
        Resource::OfNode(..) => false,
        Resource::Cable(link) => fabric.joins_switches(link),
        Resource::Pool(_) | Resource::PoolShare(_) => true,
    });
    between_switches.any(|resource| {
        let id = run.binder.resources.id_of(resource);
        !used.insert(id) && run.outcome.usage[id.index()].busy.0 >= FULL * shortest.as_f64()
    })
}
