//! Cases on their cluster, with all worked out that depends on neither a size nor a fitted value.

use std::sync::OnceLock;

use super::conclusion::Share;
use super::{Engine, Explanation, Model, Prediction, shortcut};
use crate::bind::{Binder, Costs};
use crate::catalog::Catalog;
use crate::ceiling::Ceiling;
use crate::cluster::{Allocation, Cluster};
use crate::engine::packet::{self, Findings};
use crate::engine::{self, Outcome};
use crate::error::{Error, Result};
use crate::library::{self, Note, Plan, Planner, Seat, Shortcut};
use crate::profile::Classes;
use crate::routing::Router;
use crate::scenario::{Case, Setup};
use crate::schedule::{self, Duty, Fold, Job, Lane, Schedule};
use crate::units::{Bytes, GpuId, JobId, NodeId, Picos, Place};

const MOST_CASES: usize = 1024;
const MOST_JOBS: usize = 1 << 16;

/// Cases that run at once, under one seed.
pub struct Prepared<'a> {
    pub members: Vec<Member<'a>>,
    pub cluster: Cluster,
    pub router: Router,
    seed: u64,
}

pub struct Member<'a> {
    pub case: &'a Case,
    pub nodes: Vec<NodeId>,
    servers: Vec<NodeId>,
    /// One, unless the case is split.
    groups: Vec<Group>,
    /// Found once, where it is the same at every size.
    pub(super) ceiling: OnceLock<Option<Ceiling>>,
}

/// Ranks that make one call together.
struct Group {
    job: JobId,
    ranks: Vec<Place>,
    /// Absent for a single rank.
    planner: Option<Box<dyn Planner>>,
}

pub fn classes(setup: &Setup) -> Classes<'_> {
    Classes {
        gpu: &setup.node.gpu_name,
        family: &setup.node.gpu.family,
        link: &setup.rails.link_name,
    }
}

impl Member<'_> {
    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.groups.iter().flat_map(|group| &group.planner).flat_map(|planner| planner.notes())
    }

    /// What its `algorithm` could be.
    pub fn algorithms(&self) -> Vec<&'static str> {
        self.groups[0].planner.as_ref().map_or(Vec::new(), |planner| planner.algorithms())
    }

    fn owns(&self, lane: &Lane) -> bool {
        (self.groups[0].job..=self.groups[self.groups.len() - 1].job).contains(&lane.job)
    }

    /// Whether the real library is known to plan this case otherwise.
    pub fn departs(&self) -> bool {
        self.notes().any(|note| note.departs)
    }

    /// What a call takes beyond its transfers.
    fn overhead(&self, plan: &Plan, costs: &[Costs], cluster: &Cluster) -> Picos {
        let setup = &self.case.setup;
        match self.case.op.is_raw() && setup.library.host_costs {
            true => Picos::from_micros(*setup.rails.link.nic_delay),
            false => self
                .nodes
                .iter()
                .map(|&node| {
                    costs[cluster.hosts.kind(node, 0)].overhead(
                        plan.is_grouped,
                        plan.last_slice,
                        plan.channels,
                    )
                })
                .max()
                .unwrap_or_default(),
        }
    }
}

impl<'a> Prepared<'a> {
    pub fn new(cases: &[&'a Case], catalog: &Catalog, seed: u64) -> Result<Self> {
        let jobs: usize = cases.iter().map(|case| case.ranks() / case.group_size()).sum();
        if cases.len() > MOST_CASES || jobs > MOST_JOBS {
            return Err(Error::bad_input(format!(
                "{} cases that run together are past the limit of {MOST_CASES}, or of {MOST_JOBS} groups",
                cases.len()
            )));
        }
        let costs_of = |case: &Case| (case.setup.library.host_costs, case.setup.library.plain);
        if let Some(odd) = cases.iter().find(|case| costs_of(case) != costs_of(cases[0])) {
            return Err(Error::bad_input(
                "cases that run together must have the same costs in [library]",
            )
            .at(&odd.origin));
        }
        let (cluster, allocations) = Cluster::hosting(cases, seed)?;
        let mut router = Router::new(cluster.fabric.clone(), &cases[0].setup.fabric, seed);
        router.pools_damage = shortcut::pools_damage(cases[0], &router);
        let (mut members, mut jobs) = (Vec::new(), 0..);
        for (&case, Allocation { nodes, servers }) in cases.iter().zip(allocations) {
            let mut ranks = vec![Vec::new(); case.ranks() / case.group_size()];
            let places =
                nodes.iter().flat_map(|&node| case.gpus.iter().map(move |&gpu| (node, gpu)));
            places.enumerate().for_each(|(rank, place)| ranks[case.group_of(rank).0].push(place));
            let group = |(ranks, job): (Vec<Place>, usize)| {
                let seat = Seat { job: JobId::new(job), ranks: &ranks, servers: &servers, seed };
                let planner = (ranks.len() > 1)
                    .then(|| library::planner(case, seat, &cluster, &mut router, catalog));
                Ok(Group {
                    job: seat.job,
                    planner: planner.transpose().map_err(|error| error.at(&case.origin))?,
                    ranks,
                })
            };
            let groups = ranks.into_iter().zip(&mut jobs).map(group).collect::<Result<_>>()?;
            members.push(Member { case, nodes, servers, groups, ceiling: OnceLock::new() });
        }
        Ok(Self { members, cluster, router, seed })
    }

    /// One schedule for all members, each at its size, and their plans with the lanes taken out.
    pub fn plan(&self, sizes: &[Bytes], shortcut: Option<Shortcut>) -> (Schedule, Vec<Plan>) {
        let (mut schedule, mut plans, mut first_channel) = (Schedule::default(), Vec::new(), 0);
        for (member, &size) in self.members.iter().zip(sizes) {
            let mut own = member.groups.iter().map(|Group { ranks, planner, .. }| {
                let mut plan = match planner {
                    Some(planner) if size.0 > 0 => shortcut
                        .and_then(|own| planner.plan_by(own, size))
                        .unwrap_or_else(|| planner.plan(size)),
                    _ => Plan { algorithm: "none", protocol: "none", ..Plan::default() },
                };
                // Every rank's result hangs on the one that joins last.
                let delays =
                    ranks.iter().map(|&(node, gpu)| self.cluster.host(node).delay[gpu.index()]);
                let late = delays.max().filter(|_| !member.case.op.is_raw()).unwrap_or_default();
                schedule.lanes.extend(
                    plan.lanes.drain(..).map(|lane| Lane { start: lane.start + late, ..lane }),
                );
                schedule.unseen.clone_from(&plan.unseen);
                schedule.fold = plan.window.as_ref().map(|_| Fold {
                    whole: ranks[..].into(),
                    is_exact: matches!(shortcut, Some(Shortcut::Symmetry { .. })),
                });
                let ranks = match &plan.window {
                    Some(window) => window.iter().map(|&rank| ranks[rank]).collect(),
                    None => ranks
                        .iter()
                        .copied()
                        .chain(member.servers.iter().map(|&node| (node, GpuId(0))))
                        .collect(),
                };
                schedule.jobs.push(Job { ranks, channels: plan.channels, first_channel });
                plan
            });
            let first = own.next().expect("a case has a group");
            first_channel += own.map(|plan| plan.channels).fold(first.channels, usize::max);
            plans.push(first);
        }
        (schedule, plans)
    }

    /// For each kind of node.
    pub fn costs(&self, model: Model) -> Vec<Costs> {
        let case = self.members[0].case;
        let (library, profile) = (&case.setup.library, model.profile.for_operation(case.op.name()));
        self.cluster
            .hosts
            .kinds
            .iter()
            .map(|host| Costs::new(&profile, model.catalog, host, library))
            .collect()
    }

    pub fn binder<'b>(
        &'b self,
        costs: &'b [Costs],
        schedule: &'b Schedule,
        engine: Engine,
    ) -> Binder<'b> {
        Binder::new(
            &self.cluster,
            &self.router,
            &self.members[0].case.setup,
            costs,
            schedule,
            engine == Engine::Packet,
        )
    }

    /// The flow engine's first estimate of the time of a lone case's call.
    pub fn estimate(&self, size: Bytes, model: Model) -> Result<Picos> {
        let shortcut = self.shortcut();
        if matches!(shortcut, Some(Shortcut::Sample { .. })) {
            return Ok(Picos::from_micros(self.predict(&[size], model)?[0].time_us));
        }
        let (costs, (schedule, plans)) = (self.costs(model), self.plan(&[size], shortcut));
        self.admit_flows(&schedule)?;
        Ok(self.members[0].overhead(&plans[0], &costs, &self.cluster)
            + engine::flow::estimate(&schedule, &self.binder(&costs, &schedule, Engine::Flow))?
                .time)
    }

    /// One prediction for each member.
    pub fn predict(&self, sizes: &[Bytes], model: Model) -> Result<Vec<Prediction>> {
        model.progress.inspect(|progress| progress.advance(0.0));
        let shortcut = self.shortcut().filter(|_| model.engine == Engine::Flow);
        let (costs, (schedule, plans)) = (self.costs(model), self.plan(sizes, shortcut));
        self.admit_flows(&schedule)?;
        let binder = self.binder(&costs, &schedule, model.engine);
        let (mut outcome, findings) = self.run(&schedule, sizes, &binder, model)?;
        if let Some([kept, all]) = plans[0].rounds {
            let few = shortcut::SAMPLED_ROUNDS[0];
            let (briefer, _) = self.plan(sizes, Some(Shortcut::Sample { rounds: few }));
            let (first, _) =
                self.run(&briefer, sizes, &self.binder(&costs, &briefer, model.engine), model)?;
            outcome = outcome.extended(&first, [few, kept, all].map(|rounds| rounds as f64));
        }
        let is_exact_fold = schedule.fold.as_ref().is_some_and(|fold| fold.is_exact);
        let result = |(job, member): (usize, &Member)| {
            let overhead = member.overhead(&plans[job], &costs, &self.cluster);
            let own =
                schedule.lanes.iter().zip(&outcome.finishes).filter(|(lane, _)| member.owns(lane));
            let share = Share {
                plan: &plans[job],
                lanes: own.map(|(lane, &finish)| (lane, finish + overhead)).collect(),
                size: sizes[job],
                approximations: self.approximations(
                    &plans[job],
                    is_exact_fold,
                    model.engine != Engine::Packet && self.router.is_pooled(),
                ),
            };
            let time = share
                .lanes
                .iter()
                .map(|&(_, finish)| finish)
                .max()
                .unwrap_or(overhead)
                .max(Picos(1));
            let channels =
                if member.case.op.is_raw() { 0 } else { share.lanes.len() / member.groups.len() };
            let whole = (outcome.time + overhead).max(time);
            let mut explanation = Explanation::new(
                member,
                &self.cluster,
                &binder.resources,
                &outcome,
                whole,
                channels,
            );
            if model.explain {
                explanation.draw(member, &self.cluster, &binder, &outcome, whole);
            }
            self.conclude(member, &share, time, explanation, findings.as_ref(), model)
        };
        self.members.iter().enumerate().map(result).collect()
    }

    /// Proves that every group's lanes do its operation.
    pub fn verify(&self, schedule: &Schedule, sizes: &[Bytes]) -> Result<()> {
        for lanes in schedule.lanes.chunk_by(|a, b| a.job == b.job) {
            let (member, &size) = self
                .members
                .iter()
                .zip(sizes)
                .find(|(member, _)| member.owns(&lanes[0]))
                .expect("a lane has a case");
            let duty = Duty {
                op: member.case.op,
                ranks: member.case.group_size() as u32,
                size,
                division: &member.case.division,
            };
            schedule::verify(
                &Schedule {
                    jobs: schedule.jobs.clone(),
                    lanes: lanes.to_vec(),
                    ..Schedule::default()
                },
                duty,
                self.seed,
            )?;
        }
        Ok(())
    }

    fn run(
        &self,
        schedule: &Schedule,
        sizes: &[Bytes],
        binder: &Binder,
        model: Model,
    ) -> Result<(Outcome, Option<Findings>)> {
        match model.engine {
            Engine::Flow => Ok((engine::flow::run(schedule, binder, engine::flow::GRAIN)?, None)),
            Engine::Slice => {
                self.verify(schedule, sizes)?;
                Ok((engine::slice::run(schedule, binder)?, None))
            }
            Engine::Packet => {
                model
                    .progress
                    .inspect(|progress| progress.add_work(packet::network_bytes(schedule)));
                let progress =
                    &|bytes: f64| _ = model.progress.inspect(|progress| progress.advance(bytes));
                let settings = packet::Settings {
                    seed: self.seed,
                    ports: model.ports,
                    history: model.history,
                    progress,
                };
                packet::run(schedule, binder, settings)
                    .map(|(outcome, findings)| (outcome, Some(findings)))
            }
        }
    }
}
