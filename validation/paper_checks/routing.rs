//! Hashing, static routing and adaptive routing.

use super::*;
use crate::base::random::Random;
use crate::base::units::ByteCost;
use crate::base::units::{NicId, NodeId};
use crate::model::cluster::Cluster;
use crate::model::routing::{QueuePair, Router};
use crate::model::scenario::Setup;
use crate::sim::bind::{Load, ResourceId};
use crate::sim::engine::share::MaxMinSolver;
use crate::testing::case;

const LEAF_SPINE: &str = "fabric.nodes=1024 fabric.spines=32";

fn fabric(overrides: &str) -> (Setup, Cluster) {
    let setup = case(&format!("node.gpus=1 {overrides}")).setup;
    let cluster = Cluster::build(&setup, 2, 0).unwrap();
    (setup, cluster)
}

fn pair(from: usize, to: usize, number: usize) -> QueuePair {
    QueuePair {
        from: (NodeId::new(from), NicId(0)),
        to: (NodeId::new(to), NicId(0)),
        plane: 0,
        number: number as u64,
    }
}

/// The mean max-min rate of each sender, over its link's rate.
fn mean_rate(
    (setup, cluster): &(Setup, Cluster),
    traffic: &[(usize, usize)],
    flows_each: usize,
    seed: u64,
) -> f64 {
    let (router, mut shares) = (
        Router::new(cluster.fabric.clone(), &setup.fabric, seed),
        MaxMinSolver::new(cluster.fabric.graph.edge_count()),
    );
    for (&(from, to), number) in
        traffic.iter().flat_map(|ends| (0..flows_each).map(move |number| (ends, number)))
    {
        let links = router.pinned(pair(from, to, number), 0).unwrap();
        shares.add(
            &links
                .iter()
                .map(|link| Load::new(ResourceId::new(link.index()), ByteCost(1.0)))
                .collect::<Vec<_>>(),
            f64::INFINITY,
            1.0,
        );
    }
    let mut total = 0.0;
    shares.solve(|_, rate| total += rate);
    total / traffic.len() as f64
}

fn shuffled(hosts: usize, seed: u64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..hosts).collect();
    Random::new(seed).shuffle(&mut order);
    order
}

fn permutation(hosts: usize, seed: u64) -> Vec<(usize, usize)> {
    shuffled(hosts, seed).into_iter().enumerate().filter(|(from, to)| from != to).collect()
}

fn shift(hosts: usize, by: usize) -> Vec<(usize, usize)> {
    (0..hosts).map(|from| (from, (from + by) % hosts)).collect()
}

fn over_seeds(rate: impl Fn(u64) -> f64) -> f64 {
    mean(&(0..10).map(rate).collect::<Vec<_>>())
}

#[test]
fn the_hash_fills_links_as_chance_would() {
    let (setup, cluster) = fabric("fabric.nodes=64");
    for (flows, links, exact) in [
        (8, 8, 2.5972),
        (16, 16, 3.0782),
        (32, 32, 3.5329),
        (64, 16, 7.8804),
        (256, 16, 23.436),
        (1000, 16, 76.848),
    ] {
        let fullest = |seed: u64| {
            let (router, mut counts) =
                (Router::new(cluster.fabric.clone(), &setup.fabric, seed), vec![0.0; links]);
            (0..flows).for_each(|flow| {
                counts[router.hash(0, pair(flow % 32, 32 + flow % 32, flow / 32), links)] += 1.0
            });
            counts.into_iter().fold(0.0, f64::max)
        };
        gate_near(
            "9",
            &format!("The fullest of {links} links under {flows} flows"),
            exact,
            mean(&(0..10_000).map(fullest).collect::<Vec<_>>()),
            0.01,
        );
    }
}

#[test]
fn more_queue_pairs_spread_better() {
    let two_leaves = "case.op=sendrecv case.nodes=32 case.size=1G fabric.placement=spread fabric.switch_ports=32 \
                      case.env.NCCL_NCHANNELS_PER_NET_PEER=4 case.env.NCCL_IB_SPLIT_DATA_ON_QPS=1";
    let ideal = by_flows(HOSTS, two_leaves, 0).busbw_gbs;
    let with = |count: usize| {
        over_seeds(|seed| {
            by_flows(
                HOSTS,
                &format!(
                    "{two_leaves} fabric.routing=ecmp case.env.NCCL_IB_QPS_PER_CONNECTION={count}"
                ),
                seed,
            )
            .busbw_gbs
                / ideal
        })
    };
    let [one, four, sixteen] = [1, 4, 16].map(with);
    assert!(one < four && four < sixteen && sixteen < 1.0, "{one} {four} {sixteen}");
    advisory("10", "Gain from 16 queue pairs a connection, %", 40.0, 100.0 * (sixteen / one - 1.0));
    advisory(
        "10",
        "Lateness with 4, against per-packet routing, %",
        40.0,
        100.0 * (1.0 / four - 1.0),
    );
}

#[test]
fn ecmp_wastes_most_of_a_fat_tree() {
    let lost = |ports: usize, flows_each: usize| {
        let hosts = ports.pow(3) / 4;
        let tree = fabric(&format!(
            "fabric.nodes={hosts} fabric.switch_ports={ports} fabric.routing=ecmp"
        ));
        100.0 * (1.0 - mean_rate(&tree, &permutation(hosts, 1), flows_each, 1))
    };
    gate("12", "Bisection lost to ECMP on 27,648 hosts, %", "60.8", lost(48, 1), 58.0..=62.0);
    gate("12", "On 1,024 hosts", "56.6 (trial)", lost(16, 1), 53.6..=59.6);
    gate("12", "With ten flows each", "11.7 (trial)", lost(16, 10), 8.7..=14.7);
}

#[test]
fn static_routing_suits_shifts_and_not_chance() {
    let near = |what: &str, published: &str, trial: f64, rate: f64| {
        gate("13", what, published, rate, trial - 0.02..=trial + 0.02)
    };
    let three_tiers = fabric("fabric.nodes=3456 fabric.switch_ports=24 fabric.routing=static");
    near(
        "d-mod-k on three tiers, a permutation",
        "0.55-0.60; trial 0.526",
        0.526,
        over_seeds(|seed| mean_rate(&three_tiers, &permutation(3456, seed), 1, 0)),
    );
    let one_way = |seed: u64| {
        shuffled(3456, seed).chunks(2).map(|ends| (ends[0], ends[1])).collect::<Vec<_>>()
    };
    near(
        "Half the hosts sending to the other half",
        "0.693 (trial)",
        0.693,
        over_seeds(|seed| mean_rate(&three_tiers, &one_way(seed), 1, 0)),
    );
    let [by_destination, by_hash] =
        ["static", "ecmp"].map(|routing| fabric(&format!("{LEAF_SPINE} fabric.routing={routing}")));
    near(
        "On two tiers, a permutation",
        "0.665 (trial)",
        0.665,
        over_seeds(|seed| mean_rate(&by_destination, &permutation(1024, seed), 1, 0)),
    );
    near(
        "The same under ECMP",
        "0.526 (trial)",
        0.526,
        over_seeds(|seed| mean_rate(&by_hash, &permutation(1024, seed), 1, seed)),
    );
    near(
        "A shift by one leaf under ECMP",
        "0.633 (trial)",
        0.633,
        over_seeds(|seed| mean_rate(&by_hash, &shift(1024, 32), 1, seed)),
    );
    let parallel = fabric("fabric.nodes=128 fabric.switch_ports=32 fabric.routing=static");
    let shifts = [(&by_destination, 1024, 1), (&three_tiers, 3456, 97), (&parallel, 128, 1)];
    let rates = shifts.into_iter().flat_map(|(tree, hosts, step)| {
        (1..hosts).step_by(step).map(move |by| mean_rate(tree, &shift(hosts, by), 1, 0))
    });
    gate("13", "The slowest shift under d-mod-k", "1", rates.fold(1.0, f64::min), 1.0..=1.0);
}

#[test]
fn two_planes_beat_one_polarised() {
    // HPN's ToRs, with the job split over two segments. Without planes, a NIC's traffic is hashed
    // once more on the way down, between its two ToRs.
    let job = "node.gpus=8 rails.count=8 case.nodes=16 case.size=4GB fabric.routing=ecmp case.env.NCCL_ALGO=Ring";
    let planes = "fabric.topology=dual-plane fabric.placement=spread fabric.leaf_downlinks=128 fabric.leaf_uplinks=60 fabric.uplink_rate=400G fabric.switch_ports=128";
    let one_plane = "fabric.placement=spread fabric.leaf_downlinks=64 fabric.leaf_uplinks=60 fabric.switch_ports=128";
    let [dual, single] = [planes, one_plane].map(|fabric| {
        over_seeds(|seed| by_flows(HOSTS, &format!("{job} {fabric}"), seed).busbw_gbs)
    });
    advisory(
        "16",
        "Gain of two planes, % (against one port a NIC: dual-ToR without planes is not modelled)",
        57.0,
        100.0 * (dual / single - 1.0),
    );
}

#[test]
fn adaptive_routing_keeps_what_capacity_is_left() {
    let one_leaf_on = format!("{LEAF_SPINE} case.op=shift case.shift=32 case.size=8M");
    let goodput = |result: Prediction| {
        let rates: Vec<f64> = result
            .flows
            .unwrap()
            .iter()
            .map(|flow| flow.size_bytes as f64 / flow.finish_us / 1e3)
            .collect();
        100.0 * mean(&rates) / (50.0 * 4096.0 / 4178.0)
    };
    let with = |settings: &str| goodput(by_packets(HOSTS, &format!("{one_leaf_on} {settings}"), 0));
    advisory("17", "Adaptive routing, % of goodput", 95.0, with(""));
    advisory("17", "ECMP", 60.0, with("fabric.routing=ecmp"));
    let dead: Vec<String> =
        (0..3).map(|spine| format!("{{kind='link-down',switch='spine{spine}'}}")).collect();
    advisory(
        "17",
        "Adaptive with 3 of 32 spines down",
        90.6,
        with(&format!("fault=[{}]", dead.join(","))),
    );
}
