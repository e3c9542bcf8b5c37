//! Graphs of operations on real clusters.

use std::sync::Arc;

use super::Model;
use crate::base::random::Random;
use crate::base::units::*;
use crate::model::cluster::Cluster;
use crate::model::operation::Op;
use crate::model::profile::Profile;
use crate::model::scenario::Case;
use crate::sim::bind::{Binder, Costs, FabricModel};
use crate::sim::engine::packet::{PacketEngine, PacketSettings};
use crate::sim::library::Communicator;
use crate::sim::run::{self, Outcome, PlannedWorkload};
use crate::sim::site::Site;
use crate::sim::workload::*;
use crate::testing::{CATALOG, case};

const OPS: [Op; 6] =
    [Op::AllReduce, Op::AllGather, Op::ReduceScatter, Op::Broadcast, Op::AllToAll, Op::SendRecv];

struct Graph<'a> {
    case: &'a Case,
    site: Site<'a>,
    groups: Vec<(RankGroup, Communicator)>,
    workload: Workload,
}

impl<'a> Graph<'a> {
    fn on(case: &'a Case) -> Self {
        let site = Site::new(&case.setup, Cluster::build(&case.setup, case.nodes, 0).unwrap(), 0);
        Self { case, site, groups: Vec::new(), workload: Workload::default() }
    }

    /// One communicator for all operations, on the case's GPUs of these nodes.
    fn group(&mut self, nodes: std::ops::Range<u32>) -> usize {
        let gpus = &self.case.gpus;
        let places: Arc<[Place]> =
            nodes.flat_map(|node| gpus.iter().map(move |&gpu| (NodeId(node), gpu))).collect();
        let communicator = CommunicatorId::new(self.groups.len());
        let group = RankGroup { communicator, rank_count: places.len(), places };
        let built = Communicator::new(self.case, &OPS, &group, &mut self.site, &CATALOG).unwrap();
        self.groups.push((group, built));
        communicator.index()
    }

    /// Forgets all operations.
    fn restart(&mut self) -> &mut Self {
        self.workload = Workload::default();
        self.workload.add_job(Job { is_background: false });
        self
    }

    fn add(&mut self, ranks: Arc<[Place]>, action: Action, after: &[OperationId]) -> OperationId {
        let job = JobId::new(self.workload.jobs.len() - 1);
        self.workload.add(Operation { job, ranks, action, after: after.into() })
    }

    fn call(&mut self, group: usize, op: Op, size: Bytes, after: &[OperationId]) -> OperationId {
        let RankGroup { communicator, places, .. } = self.groups[group].0.clone();
        self.add(places, Action::Call(Call { communicator, op, size }), after)
    }

    fn compute(&mut self, node: u32, time: Picos, after: &[OperationId]) -> OperationId {
        self.add([(NodeId(node), GpuId(0))].into(), Action::Compute(time), after)
    }

    fn with_binder<T>(
        &self,
        fabric: FabricModel,
        run: impl Fn(&PlannedWorkload, &Binder) -> T,
    ) -> T {
        let plan = |call: Call| self.groups[call.communicator.index()].1.plan(call.op, call.size);
        let planned = PlannedWorkload::new(self.workload.clone(), plan);
        let profile = Profile::shipped();
        let model = Model::new(&CATALOG, &profile);
        let costs = |host| Costs::new(model.profile, &CATALOG, host, self.case);
        let costs: Arc<[Costs]> = self.site.cluster.hosts.kinds.iter().map(costs).collect();
        run(
            &planned,
            &Binder::new(&self.site, planned.bound_operations(|_| (costs.clone(), 0)), fabric),
        )
    }

    /// By flows, with no fallback, and by slices.
    fn outcomes(&self) -> [Outcome; 2] {
        self.with_binder(FabricModel::Links, |planned, binder| {
            [run::by_flows(planned, binder, None), run::by_slices(planned, binder, None)]
                .map(Result::unwrap)
        })
    }

    /// By each of the three engines.
    fn times(&self) -> [f64; 3] {
        let [flows, slices] = self.outcomes();
        let packets = self.with_binder(FabricModel::Packets, |planned, binder| {
            let settings = PacketSettings::default();
            run::drive(
                planned,
                binder,
                &mut PacketEngine::new(binder, &binder.site.router, settings).unwrap(),
                None,
            )
            .unwrap()
        });
        [flows, slices, packets].map(|outcome| outcome.end.micros())
    }
}

#[track_caller]
fn assert_close(found: [f64; 3], expected: [f64; 3], tolerance: f64) {
    for (found, expected) in found.into_iter().zip(expected) {
        assert!((found / expected - 1.0).abs() <= tolerance, "{found} against {expected}");
    }
}

#[test]
fn a_chain_takes_the_sum_of_its_times_and_separate_hardware_the_longer() {
    let case = case("case.nodes=4 case.gpus_per_node=2");
    let mut graph = Graph::on(&case);
    let (left, right) = (graph.group(0..2), graph.group(2..4));
    let (small, large) = (Bytes::mib(2), Bytes::mib(8));
    graph.restart().call(left, Op::AllReduce, large, &[]);
    let first = graph.times();
    graph.restart().call(left, Op::AllGather, small, &[]);
    let second = graph.times();
    let sum = [0, 1, 2].map(|engine| first[engine] + second[engine]);

    // The second waits whether or not it shares the first one's GPUs.
    for group in [left, right] {
        let before = graph.restart().call(left, Op::AllReduce, large, &[]);
        graph.call(group, Op::AllGather, small, &[before]);
        assert_close(graph.times(), sum, 1e-4);
    }
    graph.restart().call(left, Op::AllReduce, large, &[]);
    graph.call(right, Op::AllGather, small, &[]);
    assert_close(graph.times(), first, 1e-4);
}

#[test]
fn a_late_rank_delays_only_what_depends_on_it() {
    let case = case("case.nodes=8 case.gpus_per_node=1");
    let mut graph = Graph::on(&case);
    let all = graph.group(0..8);
    let (late, long) = (Picos::from_micros(1e4), Picos::from_micros(1e5));
    // The long work that follows a call on one node shows when that node's call returned.
    let mut returns = |op: Op, delay: Picos, node: u32| {
        let straggler = graph.restart().compute(0, delay, &[]);
        let call = graph.call(all, op, Bytes::kib(64), &[straggler]);
        graph.compute(node, long, &[call]);
        graph.times().map(|time| time - long.micros())
    };
    for (op, node, waits) in [
        (Op::SendRecv, 1, true),
        (Op::SendRecv, 7, true),
        (Op::SendRecv, 4, false),
        (Op::AllReduce, 4, true),
    ] {
        let expected =
            returns(op, Picos::ZERO, node).map(|time| time + f64::from(waits) * late.micros());
        assert_close(returns(op, late, node), expected, if waits { 0.002 } else { 1e-6 });
    }
}

#[test]
fn a_background_job_repeats_until_the_foreground_ends() {
    let case = case("case.nodes=2 case.gpus_per_node=1");
    let mut graph = Graph::on(&case);
    let pair = graph.group(0..2);
    let add_loop = |graph: &mut Graph| {
        let call = graph.call(pair, Op::AllReduce, Bytes::mib(1), &[]);
        graph.compute(0, Picos::from_micros(50.0), &[call]);
    };
    add_loop(graph.restart());
    for (engine, alone) in graph.outcomes().into_iter().enumerate() {
        graph.restart().compute(1, Picos::nearest(alone.end.as_f64() * 9.5), &[]);
        graph.workload.add_job(Job { is_background: true });
        add_loop(&mut graph);
        let job = graph.outcomes()[engine].jobs[1];
        assert_eq!(job.iterations, 10);
        assert!((job.time.as_f64() / alone.end.as_f64() - 1.0).abs() < 1e-6);
    }
}

/// How far the flow engine, with no fallback, is from the slice engine: for some graphs of `calls`
/// calls on overlapping groups, in rising order.
fn errors_of_random_graphs(graphs: u64, calls: usize, nodes: [usize; 2], largest: f64) -> Vec<f64> {
    let error = |seed: u64| {
        let mut random = Random::new(seed);
        let count = nodes[0] + random.below(nodes[1] - nodes[0] + 1);
        let gpus = if nodes[0] > 8 { 8 } else { [1, 2, 4, 8][random.below(4)] };
        let case = case(&format!(
            "node.gpu={} rails.count={} case.nodes={count} case.gpus_per_node={gpus}",
            ["h100-sxm", "a100-sxm"][random.below(2)],
            [2, 4, 8][random.below(3)],
        ));
        let mut graph = Graph::on(&case);
        let (count, half) = (count as u32, count as u32 / 2);
        let groups =
            [graph.group(0..count), graph.group(0..half + 1), graph.group(half - 1..count)];
        graph.restart();
        // As in NCCL, the calls of one communicator run in turn.
        let mut latest = [None; 3];
        let mut added: Vec<OperationId> = Vec::new();
        for index in 0..calls {
            let group = if index == 0 { 0 } else { random.below(3) };
            let mut after = Vec::from_iter(latest[group]);
            if !added.is_empty() && random.below(3) == 0 {
                let before = added[random.below(added.len())];
                let time = Picos::from_micros(200.0 * random.unit());
                after.push(graph.compute(random.below(count as usize) as u32, time, &[before]));
            }
            let size = Bytes((12.0 + (largest - 12.0) * random.unit()).exp2() as u64);
            let call = graph.call(groups[group], OPS[random.below(OPS.len())], size, &after);
            latest[group] = Some(call);
            added.push(call);
        }
        let [flows, slices] = graph.outcomes();
        (flows.end.as_f64() / slices.end.as_f64() - 1.0).abs()
    };
    let mut errors: Vec<f64> = (0..graphs).map(error).collect();
    errors.sort_by(f64::total_cmp);
    errors
}

/// `GRAPHS=200` gives the figures in docs/accuracy.md.
#[test]
fn flows_agree_with_slices_on_graphs_as_on_single_calls() {
    let asked = std::env::var("GRAPHS").ok().map(|count| count.parse().unwrap());
    for (ranks, nodes, largest, graphs) in
        [("up to 64", [2, 8], 27.0, 40), ("72 to 96", [9, 12], 26.0, 6)]
    {
        for calls in [1, 5] {
            let errors = errors_of_random_graphs(asked.unwrap_or(graphs), calls, nodes, largest);
            let [median, high, worst] =
                [0.5, 0.9, 1.0].map(|share| errors[((errors.len() - 1) as f64 * share) as usize]);
            println!(
                "{ranks} ranks, {calls} calls: median {median:.3}, 90% {high:.3}, worst {worst:.3}"
            );
            assert!(median <= 0.05 && high <= 0.15);
        }
    }
}
