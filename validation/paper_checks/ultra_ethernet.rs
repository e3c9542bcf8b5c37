//! Ultra Ethernet, against the consortium's simulator (uet-htsim at 40ccb05) on the same fabrics and flows.
//!
//! Its times run to the sender's last ACK, which no result of ours gives, so these drive the network itself.

use std::sync::Arc;

use super::*;
use crate::base::units::{Bytes, JobId, NicId, NodeId, Picos};
use crate::model::cluster::Cluster;
use crate::model::routing::{QueuePair, Router};
use crate::sim::engine::packet::{Counters, Network};
use crate::testing::case;

const UET: &str = "node.gpus=1 rails.count=1 rails.link=roce fabric.transport=uet fabric.link_delay=1us fabric.switch_delay=0us";
const A: &str = "fabric.nodes=128 fabric.tiers=2 fabric.leaf_downlinks=16 fabric.leaf_uplinks=16 fabric.spines=16";
const B: &str = "fabric.nodes=128 fabric.tiers=2 fabric.leaf_downlinks=16 fabric.leaf_uplinks=4 fabric.spines=4";
const C: &str = "fabric.nodes=1024 fabric.tiers=2 fabric.leaf_downlinks=32 fabric.leaf_uplinks=32 fabric.spines=32";
const K: &str = "fabric.nodes=128 fabric.tiers=3 fabric.switch_ports=8";
const SLOW_SPINE: &str = "fault={kind='link-down',switch='spine0',rate='100G'}";
const RCCC: &str = "fabric.congestion_control=rccc";

struct Run {
    /// In rising order.
    finishes_us: Vec<f64>,
    counters: Counters,
    packets: f64,
}

impl Run {
    fn last(&self) -> f64 {
        self.finishes_us[self.finishes_us.len() - 1]
    }
}

fn run_on(
    keys: &[&str],
    flows: &[(usize, usize)],
    size: Bytes,
    alter: impl Fn(&mut Cluster),
) -> Run {
    let setup = case(&format!("{UET} {}", keys.join(" "))).setup;
    let mut cluster = Cluster::build(&setup, 2, 0).unwrap();
    alter(&mut cluster);
    let router = Router::new(cluster.fabric, &setup.fabric, 1);
    let mut network = Network::new(&router, None).unwrap();
    for (&(from, to), number) in flows.iter().zip(0..) {
        let [from, to] = [from, to].map(|node| (NodeId::new(node), NicId(0)));
        let qp = network.connect(QueuePair { from, to, plane: 0, number }, JobId(0), 0).unwrap();
        network.post(qp, size, 0, Picos::ZERO).unwrap();
    }
    network.deliveries_until(Picos::NEVER);
    network.audit().unwrap();
    let mut finishes_us =
        Vec::from_iter(network.send_queues.iter().map(|own| own.sender.counts.finished.micros()));
    finishes_us.sort_by(f64::total_cmp);
    Run {
        finishes_us,
        counters: network.totals(),
        packets: flows.len() as f64 * size.as_f64() / 4096.0,
    }
}

fn run(keys: &[&str], flows: &[(usize, usize)], size: Bytes) -> Run {
    run_on(keys, flows, size, |_| {})
}

fn across() -> Vec<(usize, usize)> {
    (0..128).map(|from| (from, (from + 64) % 128)).collect()
}

fn incast(hosts: usize) -> Vec<(usize, usize)> {
    (hosts / 2..hosts).map(|from| (from, 0)).collect()
}

/// What uet-htsim gives over its seeds.
struct Theirs {
    median: [f64; 2],
    last: [f64; 2],
    trims: [f64; 2],
    acks: [f64; 2],
}

fn span([least, most]: [f64; 2]) -> String {
    if least == most { least.to_string() } else { format!("{least}-{most}") }
}

/// With no tolerance, it is only compared.
#[track_caller]
fn within(check: &str, what: &str, theirs: [f64; 2], ours: f64, tolerance: Option<f64>) {
    let round = |bound: f64| (bound * 10.0).round() / 10.0;
    match tolerance {
        Some(share) => gate(
            check,
            what,
            &span(theirs),
            ours,
            round(theirs[0] * (1.0 - share))..=round(theirs[1] * (1.0 + share)),
        ),
        None => row(check, what, &span(theirs), ours, "advisory"),
    }
}

#[track_caller]
fn compare(check: &str, what: &str, ours: &Run, theirs: Theirs, for_last: Option<f64>) {
    within(check, &format!("{what}: the last finish, us"), theirs.last, ours.last(), for_last);
    let median = ours.finishes_us[ours.finishes_us.len() / 2];
    within(check, "The median", theirs.median, median, (check != "V3").then_some(0.05));
    within(check, "ACKs", theirs.acks, ours.counters.acks as f64, Some(0.1));
    let trims = ours.counters.naks as f64;
    match theirs.trims[1] {
        0.0..200.0 => {
            gate(check, "Trims", &span(theirs.trims), trims, 0.0..=(0.003 * ours.packets).floor())
        }
        _ => within(check, "Trims", theirs.trims, trims, Some(0.25)),
    }
}

#[test]
fn one_flow_is_acknowledged_as_in_uet_htsim() {
    let alone = run(&[A], &[(0, 64)], Bytes::mib(4));
    gate_near("U0", "One flow of 4 MiB, us", 93.45, alone.last(), 0.005);
    gate_near("U0", "ACKs", 257.0, alone.counters.acks as f64, 0.0);
}

#[test]
fn nscc_fills_a_whole_fabric() {
    let theirs = Theirs {
        median: [98.4, 99.0],
        last: [101.2, 101.8],
        trims: [0.0, 25.0],
        acks: [38_426.0, 39_611.0],
    };
    compare("U1", "128 hosts across", &run(&[A], &across(), Bytes::mib(4)), theirs, Some(0.03));
    let flows = Vec::from_iter((0..1024).map(|from| (from, (33 * from + 97) % 1024)));
    let theirs = Theirs {
        median: [55.2, 55.3],
        last: [57.0, 57.6],
        trims: [0.0; 2],
        acks: [146_671.0, 147_465.0],
    };
    compare("U2", "A permutation of 1,024", &run(&[C], &flows, Bytes::mib(2)), theirs, Some(0.03));
    let flows = Vec::from_iter(
        (0..128).flat_map(|from| (1..128).map(move |ahead| (from, (from + ahead) % 128))),
    );
    let theirs = Theirs {
        median: [344.3; 2],
        last: [350.4, 350.5],
        trims: [0.0, 3.0],
        acks: [151_380.0, 151_818.0],
    };
    compare("U5", "All to all", &run(&[A], &flows, Bytes::kib(128)), theirs, Some(0.03));
    let theirs = Theirs {
        median: [176.0, 177.4],
        last: [272.0, 438.0],
        trims: [5075.0, 5416.0],
        acks: [89_472.0, 90_906.0],
    };
    compare(
        "V4",
        "U1 on one path each",
        &run(&[A, "fabric.paths=1"], &across(), Bytes::mib(4)),
        theirs,
        None,
    );
}

#[test]
fn nscc_and_rccc_share_an_incast() {
    let by_senders = run(&[A], &incast(128), Bytes::mib(1));
    let theirs = Theirs {
        median: [1286.0, 1320.0],
        last: [1396.0, 1403.0],
        trims: [9587.0, 9930.0],
        acks: [16_065.0, 16_161.0],
    };
    compare("U3", "64 to 1", &by_senders, theirs, Some(0.03));
    let theirs = Theirs {
        median: [2697.0, 2726.0],
        last: [2930.0, 2940.0],
        trims: [132_281.0, 134_196.0],
        acks: [32_768.0; 2],
    };
    compare("U4", "512 to 1", &run(&[C], &incast(1024), Bytes::kib(256)), theirs, Some(0.05));
    let by_receiver = run(&[A, RCCC], &incast(128), Bytes::mib(1));
    let theirs = Theirs {
        median: [1376.0, 1380.0],
        last: [1387.4, 1387.5],
        trims: [6898.0, 6918.0],
        acks: [9360.0, 9372.0],
    };
    compare("V1", "U3 under RCCC", &by_receiver, theirs, Some(0.03));
    gate(
        "U3",
        "The first finish, which shows NSCC's unfairness, us",
        "601-648",
        by_senders.finishes_us[0],
        0.0..=1000.0,
    );
    within("V1", "The first finish", [1345.0, 1363.0], by_receiver.finishes_us[0], Some(0.05));
    let theirs = Theirs {
        median: [1231.0, 1371.0],
        last: [1577.0, 1583.0],
        trims: [0.0; 2],
        acks: [15_989.0, 16_073.0],
    };
    let untrimmed = run(&[A, "fabric.trimming=false"], &incast(128), Bytes::mib(1));
    compare("V3", "U3 with no trimming", &untrimmed, theirs, Some(0.05));
    within("V3", "Resends", [8845.0, 8892.0], untrimmed.counters.retransmits as f64, Some(0.25));
}

#[test]
fn nscc_and_rccc_share_oversubscribed_uplinks() {
    let theirs = Theirs {
        median: [344.1, 345.4],
        last: [374.4, 383.2],
        trims: [15_627.0, 16_278.0],
        acks: [125_132.0, 125_484.0],
    };
    compare("U6", "U1 at 4:1", &run(&[B], &across(), Bytes::mib(4)), theirs, Some(0.05));
    let theirs =
        Theirs { median: [364.2; 2], last: [376.3; 2], trims: [19_587.0; 2], acks: [81_200.0; 2] };
    compare("V2", "U6 under RCCC", &run(&[B, RCCC], &across(), Bytes::mib(4)), theirs, Some(0.05));
}

#[test]
fn senders_steer_round_slow_links() {
    let with = |choice: &str| {
        run(&[A, SLOW_SPINE, &format!("fabric.path_choice={choice}")], &across(), Bytes::mib(4))
    };
    let [mixed, oblivious, reps, bitmap] = ["mixed", "oblivious", "reps", "bitmap"].map(with);
    let theirs = Theirs {
        median: [104.8, 105.5],
        last: [107.9, 108.8],
        trims: [2672.0, 2851.0],
        acks: [54_082.0, 55_032.0],
    };
    compare("U7", "U1 with a spine at 100G", &mixed, theirs, Some(0.03));
    let theirs = Theirs {
        median: [110.1, 110.4],
        last: [131.3, 133.7],
        trims: [6623.0, 6697.0],
        acks: [52_032.0, 52_289.0],
    };
    compare("V5", "U7, oblivious", &oblivious, theirs, Some(0.05));
    let theirs = Theirs {
        median: [105.9, 107.0],
        last: [118.1, 118.3],
        trims: [4817.0, 5322.0],
        acks: [48_869.0, 51_312.0],
    };
    compare("V6", "U7 with REPS", &reps, theirs, Some(0.05));
    let theirs =
        Theirs { median: [104.6; 2], last: [108.5; 2], trims: [2674.0; 2], acks: [53_659.0; 2] };
    compare("V7", "U7 with the bitmap alone", &bitmap, theirs, Some(0.03));
    assert!(mixed.last() < reps.last() && reps.last() < oblivious.last());

    let only_downwards = |cluster: &mut Cluster| {
        let fabric = Arc::get_mut(&mut cluster.fabric).unwrap();
        let upwards =
            *fabric.epochs[0].damage.keys().find(|&&link| !fabric.descends(link)).unwrap();
        fabric.epochs[0].damage.remove(&upwards);
    };
    let slow_link = "fault={kind='link-down',from='spine0',to='core0',rate='100G'}";
    let theirs = Theirs {
        median: [105.8, 106.5],
        last: [113.4, 114.3],
        trims: [101.0, 172.0],
        acks: [39_254.0, 40_138.0],
    };
    compare(
        "U8",
        "Three tiers, one slow link",
        &run_on(&[K, slow_link], &across(), Bytes::mib(4), only_downwards),
        theirs,
        Some(0.03),
    );
}
