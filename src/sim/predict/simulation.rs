//! Cases on their site, with all worked out that depends on neither a size nor a fitted value.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::congestion::Congestion;
use super::jobs::{self, SoloRun};
use super::{Engine, Model};
use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::base::units::Bytes;
use crate::model::catalog::Catalog;
use crate::model::ceiling::Ceiling;
use crate::model::cluster::Cluster;
use crate::model::profile::Classes;
use crate::model::scenario::{Case, Setup};
use crate::sim::bind::{Binder, Costs, FabricModel};
use crate::sim::engine::packet::{self, PacketReport};
use crate::sim::library::{Communicator, Note, Shortcut};
use crate::sim::reduce::{self, Approximation, Reduced};
use crate::sim::run::{self, Outcome, PlannedWorkload};
use crate::sim::schedule::{self, Postcondition};
use crate::sim::site::Site;
use crate::sim::workload::{Call, PlacedCase, Workload};

const DETOUR_SHARES: [f64; 4] = [0.25, 0.5, 0.75, 0.9];
const MAX_CASES: usize = 1024;
const MAX_GROUPS: usize = 1 << 16;

/// Cases that run at once, under one seed.
pub struct Simulation<'a> {
    pub site: Site<'a>,
    pub cases: Vec<PlacedCase<'a>>,
    communicators: Vec<Communicator>,
    /// By communicator: the place of its case.
    owners: Vec<usize>,
    /// By case. Each is found once, where it is the same at every size.
    ceilings: Vec<OnceLock<Option<Ceiling>>>,
}

/// A workload as it is to be run.
pub enum RunPlan {
    Whole(PlannedWorkload),
    Reduced(Reduced),
}

/// A finished run, with what is needed to explain it.
pub struct TimedRun<'a> {
    pub planned: &'a PlannedWorkload,
    pub binder: Binder<'a>,
    pub outcome: Outcome,
    /// The engine that timed it.
    pub method: Engine,
    pub packets: Option<PacketReport>,
    pub approximations: Vec<(Approximation, String)>,
    /// Present where a run by flows was corrected for congestion.
    pub congestion: Option<Congestion>,
}

pub fn classes(setup: &Setup) -> Classes<'_> {
    Classes {
        gpu: &setup.node.gpu_name,
        family: &setup.node.gpu.family,
        link: &setup.rails.link_name,
    }
}

impl RunPlan {
    pub fn planned(&self) -> &PlannedWorkload {
        match self {
            Self::Whole(planned) => planned,
            Self::Reduced(reduced) => &reduced.planned,
        }
    }
}

impl<'a> Simulation<'a> {
    pub fn new(cases: &[&'a Case], catalog: &Catalog, seed: u64) -> Result<Self> {
        let groups: usize = cases.iter().map(|case| case.ranks() / case.group_size()).sum();
        if cases.len() > MAX_CASES || groups > MAX_GROUPS {
            return Err(Error::bad_input(format!(
                "{} cases that run together are past the limit of {MAX_CASES}, or of {MAX_GROUPS} groups",
                cases.len()
            )));
        }
        // This has checked that they all describe the same hardware.
        let (cluster, allocations) = Cluster::hosting(cases, seed)?;
        let mut site = Site::new(&cases[0].setup, cluster, seed);
        let mut placed = Vec::new();
        let mut owners = Vec::new();
        for (place, (&case, allocation)) in cases.iter().zip(allocations).enumerate() {
            let own = PlacedCase::new(case, allocation, owners.len());
            owners.extend(own.groups.iter().map(|_| place));
            placed.push(own);
        }
        site.router.pools_damage = reduce::pools_damage(&placed, &site.router);
        let mut communicators = Vec::new();
        for PlacedCase { case, groups, .. } in &placed {
            for group in groups {
                let built = Communicator::new(case, &[case.op], group, &mut site, catalog);
                communicators.push(built.map_err(|error| error.at(&case.origin))?);
            }
        }
        let ceilings = vec![OnceLock::new(); placed.len()];
        Ok(Self { site, cases: placed, communicators, owners, ceilings })
    }

    pub fn communicators_of(&self, place: usize) -> impl Iterator<Item = &Communicator> {
        self.cases[place].groups.iter().map(|group| &self.communicators[group.communicator.index()])
    }

    pub fn notes(&self, place: usize) -> impl Iterator<Item = &Note> {
        self.communicators_of(place).flat_map(Communicator::notes)
    }

    /// Whether the real library is known to plan a case otherwise.
    pub fn departs(&self, place: usize) -> bool {
        self.notes(place).any(|note| note.departs)
    }

    pub fn ceiling(&self, place: usize, size: Bytes) -> Option<Ceiling> {
        let PlacedCase { case, nodes, .. } = &self.cases[place];
        let find = || Ceiling::of(case, nodes, &self.site.cluster, size);
        if Ceiling::depends_on_size(case) {
            find()
        } else {
            self.ceilings[place].get_or_init(find).clone()
        }
    }

    /// One job for each case, at its size.
    pub fn workload(&self, sizes: &[Bytes]) -> Workload {
        let mut workload = Workload::default();
        for (placed, &size) in self.cases.iter().zip(sizes) {
            workload.add_case(placed, size, &self.site.cluster);
        }
        workload
    }

    /// One case with the site to itself.
    pub fn workload_of(&self, place: usize, size: Bytes) -> Workload {
        let mut workload = Workload::default();
        let job = workload.add_case(&self.cases[place], size, &self.site.cluster);
        workload.jobs[job.index()].is_background = false;
        workload
    }

    pub fn shortcut(&self, engine: Engine) -> Option<Shortcut> {
        reduce::choose(&self.site, &self.cases).filter(|_| engine == Engine::Flow)
    }

    pub fn plan_whole(&self, workload: Workload) -> PlannedWorkload {
        let plan =
            |call: Call| self.communicators[call.communicator.index()].plan(call.op, call.size);
        PlannedWorkload::new(workload, plan)
    }

    pub fn plan(&self, workload: &Workload, shortcut: Option<Shortcut>) -> RunPlan {
        match shortcut.and_then(|own| Reduced::new(&self.site, workload, &self.communicators, own))
        {
            Some(reduced) if reduced.is_whole() => RunPlan::Whole(reduced.planned),
            Some(reduced) => RunPlan::Reduced(reduced),
            None => RunPlan::Whole(self.plan_whole(workload.clone())),
        }
    }

    fn case_of(&self, call: Call) -> &'a Case {
        self.cases[self.owners[call.communicator.index()]].case
    }

    /// Each call takes the costs of its own library and operation.
    pub fn binder<'b>(
        &'b self,
        planned: &'b PlannedWorkload,
        fabric_model: FabricModel<'b>,
        model: Model,
    ) -> Binder<'b> {
        let mut known = BTreeMap::new();
        let costs = |call: Call| {
            let find = || -> Arc<[Costs]> {
                let profile = model.profile.for_operation(call.op.name());
                let case = self.case_of(call);
                let kinds = self.site.cluster.hosts.kinds.iter();
                kinds.map(|host| Costs::new(&profile, model.catalog, host, case)).collect()
            };
            let key = (self.owners[call.communicator.index()], call.op);
            (known.entry(key).or_insert_with(find).clone(), self.case_of(call).class)
        };
        Binder::new(&self.site, planned.bound_operations(costs), fabric_model)
    }

    /// Proves that every call's schedule does its operation.
    pub fn verify(&self, planned: &PlannedWorkload, progress: Option<&dyn Progress>) -> Result<()> {
        planned.try_for_each_call(|call, schedule, participants| {
            let case = self.case_of(call).calling(call.op);
            let postcondition = Postcondition {
                op: call.op,
                ranks: case.group_size() as u32,
                size: call.size,
                division: &case.division,
            };
            schedule::verify(schedule, participants, postcondition, self.site.seed, progress)
        })
    }

    /// By flows. UGAL detours as much as pays, so under it this is the best of a few shares.
    pub(super) fn by_best_detours<'b>(
        &'b self,
        planned: &'b PlannedWorkload,
        model: Model,
    ) -> Result<(Binder<'b>, Outcome)> {
        let with_share = |share: f64| {
            let mut binder = self.binder(planned, FabricModel::Links, model);
            binder.detour_share = share;
            run::by_flows(planned, &binder, model.progress).map(|outcome| (binder, outcome))
        };
        let mut best = with_share(0.0)?;
        for share in DETOUR_SHARES.into_iter().filter(|_| self.site.router.takes_detours()) {
            match with_share(share)? {
                run if run.1.end < best.1.end => best = run,
                _ => break,
            }
        }
        Ok(best)
    }

    /// By the flow engine, with no fallback to slices. `workload` is what `plan` was made of.
    pub fn run_flows<'b>(
        &'b self,
        workload: &Workload,
        plan: &'b RunPlan,
        model: Model,
    ) -> Result<TimedRun<'b>> {
        self.admit_flows(plan)?;
        self.warn_of_flows(plan, model);
        let RunPlan::Reduced(reduced) = plan else {
            let (binder, outcome) = self.by_best_detours(plan.planned(), model)?;
            return Ok(self.timed(plan, binder, outcome, Engine::Flow));
        };
        let binder = self.binder(&reduced.planned, reduced.fabric_model(), model);
        let mut outcome = reduced.run(&binder, model.explain, model.progress)?;
        if let Some(shortcut) = reduced.briefer()
            && let RunPlan::Reduced(briefer) = self.plan(workload, Some(shortcut))
        {
            let binder = self.binder(&briefer.planned, briefer.fabric_model(), model);
            reduced.extend(&mut outcome, &briefer.run(&binder, false, model.progress)?);
        }
        Ok(self.timed(plan, binder, outcome, Engine::Flow))
    }

    /// By the engine that the model names. `workload` is what `plan` was made of, and `solo_runs`
    /// are of its jobs, if it has several.
    pub(super) fn run<'b>(
        &'b self,
        workload: &Workload,
        plan: &'b RunPlan,
        solo_runs: &[SoloRun],
        model: Model<'b>,
    ) -> Result<TimedRun<'b>> {
        let planned = plan.planned();
        let progress = model.progress;
        match model.engine {
            Engine::Flow => {
                let mut timed = self.run_flows(workload, plan, model)?;
                let shares_full_link = jobs::share_a_full_link(&timed, solo_runs);
                self.allow_for_congestion(&mut timed, workload, shares_full_link, model)?;
                if matches!(plan, RunPlan::Whole(_))
                    && timed.congestion.is_none()
                    && run::needs_slices(planned, &timed.binder, &timed.outcome, progress)?
                {
                    timed.outcome = run::by_slices(planned, &timed.binder, progress)?;
                    timed.method = Engine::Slice;
                }
                Ok(timed)
            }
            Engine::Slice => {
                self.verify(planned, progress)?;
                let binder = self.binder(planned, FabricModel::Links, model);
                let outcome = run::by_slices(planned, &binder, progress)?;
                Ok(self.timed(plan, binder, outcome, Engine::Slice))
            }
            Engine::Packet => {
                let binder = self.binder(planned, FabricModel::Packets, model);
                let (outcome, report) =
                    self.by_packets(planned, &binder, self.packet_settings(model))?;
                let packets = Some(report);
                Ok(TimedRun { packets, ..self.timed(plan, binder, outcome, Engine::Packet) })
            }
        }
    }

    fn timed<'b>(
        &self,
        plan: &'b RunPlan,
        binder: Binder<'b>,
        outcome: Outcome,
        method: Engine,
    ) -> TimedRun<'b> {
        let mut approximations = match plan {
            RunPlan::Whole(_) => Vec::new(),
            RunPlan::Reduced(reduced) => reduced.approximations(),
        };
        let router = &self.site.router;
        if method != Engine::Packet && router.is_pooled() && router.pools_damage {
            let how = "it treated each pod's live uplinks as one link";
            approximations.push((Approximation::Pooled, how.into()));
        }
        TimedRun {
            planned: plan.planned(),
            binder,
            outcome,
            method,
            packets: None,
            approximations,
            congestion: None,
        }
    }
}

/// The bytes that a workload hands to NICs, if each job runs once.
pub fn network_bytes(planned: &PlannedWorkload) -> f64 {
    planned.sized_schedules().map(|(schedule, ranks)| packet::network_bytes(schedule, ranks)).sum()
}
