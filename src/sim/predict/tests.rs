use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;
use crate::model::algorithm::Algorithm;
use crate::model::operation::Op;
use crate::sim::bind::{Binder, FabricModel, Resource, ResourceId};
use crate::sim::run::{self, Outcome, PlannedWorkload};
use crate::sim::schedule::{Schedule, Stage};
use crate::testing::{CATALOG, case, seeded, small_cluster, small_fabric};

fn with_binder<T>(case: &Case, test: impl FnOnce(&PlannedWorkload, &Binder) -> T) -> T {
    let simulation = Simulation::new(&[case], &CATALOG, 0).unwrap();
    let planned = simulation.plan_whole(simulation.workload(&case.sizes));
    let profile = Profile::shipped();
    test(&planned, &simulation.binder(&planned, FabricModel::Links, Model::new(&CATALOG, &profile)))
}

/// As a prediction runs it: by flows, and then by slices if that is in doubt.
fn with_fallback(planned: &PlannedWorkload, binder: &Binder) -> Outcome {
    let outcome = run::by_flows(planned, binder, None).unwrap();
    if run::needs_slices(planned, binder, &outcome, None).unwrap() {
        return run::by_slices(planned, binder, None).unwrap();
    }
    outcome
}

/// The payload that all NICs send, and that all receive.
fn network_bytes(outcome: &Outcome, binder: &Binder) -> [f64; 2] {
    let (mut bytes, fabric) = ([0.0; 2], &binder.site.router.fabric);
    for (id, usage) in outcome.usage.iter().enumerate() {
        if let Resource::Cable(link) = binder.resources.resource(ResourceId::new(id))
            && usage.payload_bytes > 0.0
            && !fabric.joins_switches(link)
        {
            bytes[usize::from(fabric.endpoint(fabric.ends(link).0).is_none())] +=
                usage.payload_bytes;
        }
    }
    bytes
}

fn by_engine(case: &Case, engine: Engine) -> Result<Prediction> {
    let profile = Profile::shipped();
    Ok(Model { engine, seeds: Some(1), ..Model::new(&CATALOG, &profile) }
        .predict_all(&[case])?
        .remove(0)
        .remove(0))
}

/// What all nodes together must put on the network, over the size, by each algorithm's arithmetic.
fn network_traffic(case: &Case, algorithm: Algorithm) -> f64 {
    let (nodes, gpus, ranks) = (case.nodes as f64, case.gpus.len() as f64, case.ranks() as f64);
    match (case.op, algorithm) {
        _ if case.nodes == 1 => 0.0,
        (Op::AllReduce, Algorithm::Ring) => nodes * 2.0 * (ranks - 1.0) / ranks,
        (Op::AllReduce, Algorithm::Nvls | Algorithm::CollNetChain | Algorithm::CollNetDirect) => {
            nodes
        }
        (Op::AllReduce, _) => 2.0 * (nodes - 1.0),
        (Op::AllGather | Op::ReduceScatter, _) => nodes * (ranks - 1.0) / ranks,
        (Op::AllToAll, _) => ranks - gpus,
        (Op::SendRecv, _) => nodes,
        (Op::Gather | Op::Scatter, _) => (ranks - gpus) / ranks,
        _ => unreachable!("it depends on where each ring is cut"),
    }
}

fn fewest_slices(schedule: &Schedule, ranks: usize) -> u32 {
    let mut sends = Vec::new();
    for stage in schedule.streams.iter().flat_map(|stream| &stream.stages) {
        match stage {
            Stage::Ring(ring) => sends.push(ring.hops[0]),
            Stage::Single(send) => sends.push(*send),
            Stage::Pipeline(hops) => sends.push(hops[0].send),
            Stage::Rounds(rounds) => (0..ranks).for_each(|rank| {
                _ = rounds.next(crate::base::units::Rank::new(rank), 0, &mut sends)
            }),
        }
    }
    sends.iter().map(|send| send.slices).min().unwrap()
}

/// The flow engine's time over the stepper's, less 1, and how much of that is allowed.
fn disagreement(case: &Case) -> (f64, f64) {
    with_binder(case, |plan, binder| {
        let flow = with_fallback(plan, binder);
        let slice = run::by_slices(plan, binder, None).unwrap();
        for (by_flow, by_slice) in flow.usage.iter().zip(&slice.usage) {
            assert!(
                (by_flow.payload_bytes - by_slice.payload_bytes).abs()
                    <= 1e-6 * by_flow.payload_bytes
            );
        }
        let tight = matches!(plan.schedules[0].streams[0].stages[0], Stage::Ring(_))
            || fewest_slices(&plan.schedules[0], case.ranks()) >= 128;
        (
            flow.transferring.as_f64() / slice.transferring.as_f64() - 1.0,
            if tight { 0.05 } else { 0.15 },
        )
    })
}

#[test]
fn the_flow_engine_seldom_needs_slices() {
    // Otherwise its agreement with the stepper would say nothing of its own arithmetic.
    let mut runner = TestRunner::new(seeded(1));
    let falls_back = |_: &usize| {
        let case = case(&small_cluster(29.0).new_tree(&mut runner).unwrap().current());
        by_engine(&case, Engine::Flow).unwrap().method == Some(Engine::Slice)
    };
    let count = (0..500).filter(falls_back).count();
    println!("{count} of 500 fall back");
    assert!((1..125).contains(&count), "{count}");
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn schedules_deliver_every_contribution_exactly_once(overrides in small_cluster(26.0), seed: u64) {
        let case = case(&overrides);
        let simulation = Simulation::new(&[&case], &CATALOG, seed).unwrap();
        simulation.verify(&simulation.plan_whole(simulation.workload(&case.sizes)), None).unwrap();
    }

    #[test]
    fn bytes_are_conserved(overrides in small_cluster(34.0)) {
        let case = case(&format!("{overrides} node.nvlink_domain_nodes=1"));
        with_binder(&case, |plan, binder| {
            let outcome = with_fallback(plan, binder);
            let [sent, received] = network_bytes(&outcome, binder);
            let size = case.sizes[0].as_f64();
            let is_by_sharp = case.nodes > 1 && matches!(plan.schedules[0].algorithm, Algorithm::Nvls | Algorithm::CollNetDirect);
            if is_by_sharp && case.op != Op::AllReduce {
                // The switches copy each block to every node, or sum it over all of them.
                let (once, by_all) = if case.op == Op::AllGather { (sent, received) } else { (received, sent) };
                let padded = size + (plan.schedules[0].streams.len() * case.ranks()) as f64;
                assert!(size <= once + 1e-3 && once <= padded + 1e-3, "{once}");
                assert!((by_all / once - case.nodes as f64).abs() < 1e-9, "{by_all} against {once}");
                return;
            }
            assert!((sent - received).abs() <= 1e-12 * sent);
            if matches!(case.op, Op::Broadcast | Op::Reduce) {
                assert!((case.nodes as f64 - 1.0) * size <= sent + 1e-3 && sent <= case.nodes as f64 * size + 1e-3);
            } else {
                let padded = size + (plan.schedules[0].streams.len() * case.ranks()) as f64;
                let traffic = network_traffic(&case, plan.schedules[0].algorithm);
                assert!(traffic * size <= sent + 1e-3 && sent <= traffic * padded + 1e-3, "{sent} against {}", traffic * size);
            }
        });
    }

    #[test]
    fn no_prediction_beats_the_ceiling(overrides in small_cluster(40.0)) {
        // With every fitted parameter at its most hopeful bound, so that the margin is as thin as it can be.
        let case = case(&overrides);
        let hopeful = |(name, parameter): (&String, &crate::model::catalog::Parameter)| {
            let more_is_faster = name.ends_with("efficiency") || name.ends_with("rate");
            (classes(&case.setup).key_and_prior(&CATALOG, name).0, parameter.bounds[usize::from(more_is_faster)])
        };
        let profile = Profile { values: CATALOG.parameter.iter().map(hopeful).collect(), ..Profile::default() };
        let result = &Model::new(&CATALOG, &profile).predict_all(&[&case]).unwrap()[0][0];
        prop_assert!(0.0 < result.low_gbs && result.low_gbs <= result.busbw_gbs);
        prop_assert!(result.busbw_gbs <= result.high_gbs && result.high_gbs <= result.ceiling_gbs);
    }

    /// Each run is checked against the ceiling, and with no host costs little lies between them.
    #[test]
    fn no_library_beats_the_ceiling_even_with_perfect_hosts(overrides in small_cluster(28.0), library in 0..3usize, choice: prop::sample::Index) {
        let case = case(&format!("{overrides} library.host_costs=false library.name={}", ["nccl", "hccl", "textbook"][library]));
        let algorithms = LoneCase::new(&case, &CATALOG, 0).unwrap().algorithms();
        let algorithm = (!algorithms.is_empty()).then(|| crate::model::scenario::Setting::imposed(choice.get(&algorithms).name()));
        let result = by_engine(&Case { algorithm, ..case }, Engine::Flow).unwrap();
        prop_assert!(result.busbw_gbs > 0.0);
    }

    /// Each run audits itself: bytes, rates, losslessness and the ceiling. Only a cut fabric may stop it.
    #[test]
    fn any_fabric_carries_any_traffic(cluster in small_cluster(24.0), fabric in small_fabric()) {
        let case = case(&format!("{cluster} {fabric}"));
        let [flow, packet] = [Engine::Flow, Engine::Packet].map(|engine| by_engine(&case, engine));
        for error in [&flow, &packet].into_iter().filter_map(|result| result.as_ref().err()) {
            prop_assert!(error.message().starts_with("no route from node") && fabric.contains("-down"), "{error}");
        }
        if let (Ok(packet), true) = (packet, case.setup.fabric.transport.is_lossless() && !fabric.contains("at=")) {
            prop_assert_eq!(packet.counters.unwrap().drops, 0);
        }
    }

    #[test]
    fn the_flow_engine_agrees_with_the_stepper(overrides in small_cluster(29.0)) {
        let (error, allowed) = disagreement(&case(&overrides));
        prop_assert!(error.abs() <= allowed, "{error:+.3}");
    }
}
