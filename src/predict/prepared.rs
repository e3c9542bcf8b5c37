//! Cases on their cluster, with all worked out that depends on neither a size nor a fitted value.

use super::{Engine, Explanation, FlowTime, Model, Prediction, caveats};
use crate::bind::{Binder, Costs};
use crate::catalog::Catalog;
use crate::ceiling::Ceiling;
use crate::cluster::Cluster;
use crate::engine::packet::{self, Findings};
use crate::engine::{self, Outcome};
use crate::error::{Error, Result};
use crate::library::{self, Note, Plan, Planner, Seat};
use crate::profile::Classes;
use crate::routing::Router;
use crate::scenario::Case;
use crate::schedule::{self, End, Job, Lane, Schedule, Stage};
use crate::units::{Bytes, JobId, NodeId, Picos};

/// The slice engine is refused a run of more slices than about this.
const MOST_SLICES: f64 = 5e7;
/// What a slice costs the packet engine, in packet hops.
const HOPS_PER_SLICE: f64 = 30.0;
const MOST_JOBS: usize = 1024;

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
    /// Absent for a single rank.
    planner: Option<Box<dyn Planner>>,
}

/// One job's part of a run.
struct Share<'a> {
    plan: &'a Plan,
    lanes: Vec<(&'a Lane, Picos)>,
    size: Bytes,
}

pub fn classes(case: &Case) -> Classes<'_> {
    Classes { family: &case.setup.node.gpu.family, link: &case.setup.rails.link_name }
}

impl Member<'_> {
    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.planner.iter().flat_map(|planner| planner.notes())
    }

    /// Whether the real library is known to plan this case otherwise.
    pub fn departs(&self) -> bool {
        self.notes().any(|note| note.departs)
    }

    /// What a call takes beyond its transfers.
    fn overhead(&self, costs: &Costs) -> Picos {
        if self.case.op.is_raw() {
            Picos::from_micros(*self.case.setup.rails.link.nic_delay)
        } else {
            costs.launch
        }
    }
}

impl<'a> Prepared<'a> {
    pub fn new(cases: &[&'a Case], catalog: &Catalog, seed: u64) -> Result<Self> {
        if cases.len() > MOST_JOBS {
            return Err(Error::bad_input(format!(
                "{} cases that run together are past the limit of {MOST_JOBS}",
                cases.len()
            )));
        }
        let (cluster, nodes) = Cluster::hosting(cases, seed)?;
        let mut router = Router::new(cluster.fabric.clone(), &cases[0].setup.fabric, seed);
        let mut members = Vec::new();
        for (&case, nodes) in cases.iter().zip(nodes) {
            let seat = Seat { job: JobId::new(members.len()), nodes: &nodes, seed };
            let planner = (case.ranks() > 1)
                .then(|| library::planner(case, seat, &cluster, &mut router, catalog));
            members.push(Member {
                case,
                planner: planner.transpose().map_err(|error| error.at(&case.origin))?,
                nodes,
            });
        }
        Ok(Self { members, cluster, router, seed })
    }

    /// One schedule for all members, each at its size, and their plans with the lanes taken out.
    pub fn plan(&self, sizes: &[Bytes]) -> (Schedule, Vec<Plan>) {
        let (mut schedule, mut plans) = (Schedule::default(), Vec::new());
        for (Member { case, nodes, planner }, &size) in self.members.iter().zip(sizes) {
            let mut plan = match planner {
                Some(planner) if size.0 > 0 => planner.plan(size),
                _ => Plan { algorithm: "none", protocol: "none", channels: 0, lanes: Vec::new() },
            };
            let ranks = nodes
                .iter()
                .flat_map(|&node| case.gpus.iter().map(move |&gpu| (node, gpu)))
                .collect();
            schedule.jobs.push(Job { ranks, channels: plan.channels });
            schedule.lanes.append(&mut plan.lanes);
            plans.push(plan);
        }
        (schedule, plans)
    }

    pub fn costs(&self, model: Model) -> Costs {
        Costs::new(model.profile, model.catalog, classes(self.members[0].case))
    }

    pub fn binder<'b>(
        &'b self,
        costs: &'b Costs,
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
        let (costs, (schedule, _)) = (self.costs(model), self.plan(&[size]));
        Ok(self.members[0].overhead(&costs)
            + engine::flow::estimate(&schedule, &self.binder(&costs, &schedule, Engine::Flow))?
                .time)
    }

    /// Refuses a run that is too long for its engine.
    pub fn admit(&self, sizes: &[Bytes], model: Model) -> Result<()> {
        let (schedule, _) = self.plan(sizes);
        let slices = schedule.slice_count();
        let packets =
            packet::network_bytes(&schedule) / self.members[0].case.setup.fabric.mtu.as_f64();
        let longest_path = 2.0 * self.cluster.fabric.tiers() as f64;
        let (hops, most_hops) = (packets * longest_path + slices * HOPS_PER_SLICE, model.max_hops);
        match model.engine {
            Engine::Slice if slices > MOST_SLICES => Err(Error::bad_input(format!(
                "{slices:.1e} slices are past the slice engine's limit of {MOST_SLICES:.0e}; use the flow engine"
            ))),
            Engine::Packet if hops > most_hops => Err(Error::bad_input(format!(
                "about {hops:.1e} packet hops are past the limit of {most_hops:.1e}; raise --max-hops, or use the flow engine"
            ))),
            _ => Ok(()),
        }
    }

    /// One prediction for each member.
    pub fn predict(&self, sizes: &[Bytes], model: Model) -> Result<Vec<Prediction>> {
        let (costs, (schedule, plans)) = (self.costs(model), self.plan(sizes));
        let binder = self.binder(&costs, &schedule, model.engine);
        let (outcome, findings) = self.run(&schedule, sizes, &binder, model)?;
        let result = |(job, member): (usize, &Member)| {
            let overhead = member.overhead(&costs);
            let own = schedule
                .lanes
                .iter()
                .zip(&outcome.finishes)
                .filter(|(lane, _)| lane.job.index() == job);
            let share = Share {
                plan: &plans[job],
                lanes: own.map(|(lane, &finish)| (lane, finish + overhead)).collect(),
                size: sizes[job],
            };
            let time = share.lanes.iter().map(|&(_, finish)| finish).max().unwrap_or(overhead);
            let channels = if member.case.op.is_raw() { 0 } else { share.lanes.len() };
            let explanation = Explanation::new(
                member,
                &self.cluster,
                &binder.resources,
                &outcome,
                outcome.time + overhead,
                channels,
            );
            self.result(member, &share, time, explanation, findings.as_ref(), model)
        };
        self.members.iter().enumerate().map(result).collect()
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
                for (job, (member, &size)) in self.members.iter().zip(sizes).enumerate() {
                    let lanes: Vec<Lane> = schedule
                        .lanes
                        .iter()
                        .filter(|lane| lane.job.index() == job)
                        .cloned()
                        .collect();
                    if !lanes.is_empty() {
                        schedule::verify(
                            &Schedule { jobs: schedule.jobs.clone(), lanes },
                            member.case.op,
                            size,
                            self.seed,
                        )?;
                    }
                }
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

    fn result(
        &self,
        member: &Member,
        share: &Share,
        time: Picos,
        explanation: Explanation,
        findings: Option<&Findings>,
        model: Model,
    ) -> Result<Prediction> {
        let (case, size) = (member.case, share.size);
        let ceiling = Ceiling::of(case, &member.nodes, &self.cluster, size);
        let ceiling_gbs = ceiling.as_ref().map_or(0.0, |ceiling| ceiling.busbw_gbs);
        // A run that gave up moved less than its size, and has no bandwidth to report.
        let moved = if findings.is_some_and(|findings| findings.gave_up) { Bytes(0) } else { size };
        let busbw_gbs = case.op.busbw_gbs(case.ranks(), moved, time.micros());
        if busbw_gbs > ceiling_gbs {
            return Err(Error::failed(format!(
                "internal error: {busbw_gbs} GB/s beats the ceiling of {ceiling_gbs}"
            )));
        }
        let band = model.profile.band(size);
        let flows: Option<Vec<FlowTime>> =
            case.op.is_raw().then(|| share.lanes.iter().filter_map(flow_time).collect());
        let mut notes: Vec<String> = case
            .notes
            .iter()
            .cloned()
            .chain(member.notes().map(|note| note.text.clone()))
            .collect();
        notes.extend(caveats::notes(case, &explanation, flows.as_deref(), model.engine));
        notes.extend(findings.iter().flat_map(|findings| findings.notes.clone()));
        Ok(Prediction {
            case: case.index,
            op: case.op.name().into(),
            nodes: case.nodes,
            gpus_per_node: case.gpus.len(),
            size_bytes: size.0,
            time_us: time.micros(),
            algbw_gbs: moved.as_f64() / time.micros() / 1e3,
            busbw_gbs,
            low_gbs: busbw_gbs * band.low,
            high_gbs: (busbw_gbs * band.high).min(ceiling_gbs),
            ceiling_gbs,
            ceiling_reason: ceiling.map_or("a single rank sends nothing".into(), |ceiling| {
                ceiling.in_words(case, size)
            }),
            algorithm: share.plan.algorithm.into(),
            protocol: share.plan.protocol.into(),
            bottleneck: explanation.bottleneck(),
            evidence: caveats::evidence(member, &explanation, model),
            assumed: case.setup.assumed.clone(),
            notes,
            explain: model.explain.then_some(explanation),
            spread: None,
            flows,
            counters: findings.map(|findings| findings.counters.clone()),
            ports: findings.and_then(|findings| findings.ports.clone()),
            history: findings.and_then(|findings| findings.history.clone()),
        })
    }
}

fn flow_time(&(lane, finish): &(&Lane, Picos)) -> Option<FlowTime> {
    let Stage::Single(send) = lane.stages.first()? else { return None };
    let (End::Gpu(from), End::Gpu(to)) = (send.from, send.to) else { return None };
    Some(FlowTime {
        from: from.index(),
        to: to.index(),
        size_bytes: send.bytes.0,
        start_us: lane.start.micros(),
        finish_us: finish.micros(),
    })
}
