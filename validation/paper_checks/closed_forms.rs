//! Textbook results, for the packet engine. Those for the flow engine are in `src/engine/tests.rs`.

use super::*;
use crate::base::random::Random;
use crate::base::units::Bytes;
use crate::base::units::{JobId, NicId, NodeId, Picos};
use crate::model::cluster::Cluster;
use crate::model::routing::{QueuePair, Router};
use crate::sim::engine::packet::Network;
use crate::testing::case;

/// What a plain write's two NICs add, in microseconds.
const NICS_US: f64 = 2.5;

#[test]
fn a_port_under_poisson_arrivals_is_an_md1_queue() {
    const PACKETS: u64 = 10_000_000;
    const SERVICE: f64 = 4178.0 * 20.0;
    // The sender's own link is so fast that packets reach the switch as they are posted.
    let links = "fabric.links=[['node0','s'],{from='node1',to='s',rate='1000T'}]";
    let setup = case(&format!("node.gpus=1 rails.link=roce fabric.congestion_control=none fabric.flow_control=none fabric.link_delay=0us fabric.switch_delay=0us {links}")).setup;
    let router = Router::new(Cluster::build(&setup, 2, 0).unwrap().fabric, &setup.fabric, 0);
    for load in [0.5, 0.8, 0.9] {
        let (mut network, mut random) = (Network::new(&router, None).unwrap(), Random::new(1));
        let qp = network
            .connect(
                QueuePair {
                    from: (NodeId(1), NicId(0)),
                    to: (NodeId(0), NicId(0)),
                    plane: 0,
                    number: 0,
                },
                JobId(0),
                0,
            )
            .unwrap();
        let (mut now, mut waited) = (Picos::ZERO, 0.0);
        for _ in 0..PACKETS {
            now += Picos::nearest(-(1.0 - random.unit()).ln() * SERVICE / load);
            for delivery in network.deliveries_until(now) {
                waited += (delivery.time - Picos(delivery.tag)).as_f64() - SERVICE;
            }
            network.post(qp, Bytes(4080), now.0, now).unwrap();
        }
        let expected = load * SERVICE / (2.0 * (1.0 - load));
        gate_near(
            "20",
            &format!("M/D/1 wait at load {load}, ns"),
            (expected / 1e2).round() / 10.0,
            waited / PACKETS as f64 / 1e3,
            0.03,
        );
    }
}

#[test]
fn packets_store_and_forward() {
    // The first packet has 16 more bytes of header, and holds all the others back by that at each link.
    let expected_ps = (500.0 + 5.0) * 4178.0 * 20.0 + 6.0 * 16.0 * 20.0 + 6e6;
    let write = format!(
        "fabric.nodes=128 fabric.switch_ports=8 fabric.routing=ecmp case.hosts=[0,64] case.op=incast case.size={}",
        500 * 4096
    );
    gate(
        "20",
        "500 packets over 6 links: the error, ps",
        "0",
        ((by_packets(HOSTS, &write, 0).time_us - NICS_US) * 1e6 - expected_ps).abs().round(),
        0.0..=1.0,
    );
}

#[test]
fn a_lossless_incast_keeps_the_last_link_busy() {
    for flow_control in ["pfc", "credit"] {
        let incast = by_packets(
            HOSTS,
            &format!(
                "case.op=incast case.nodes=17 case.size=16M fabric.flow_control={flow_control}"
            ),
            0,
        );
        let expected = (16.0 * 4096.0 * 4178.0 / 50e3 + 2.0 + NICS_US).round();
        gate_near(
            "20",
            &format!("16 to 1 under `{flow_control}`, us"),
            expected,
            incast.time_us,
            0.01,
        );
    }
}

#[test]
fn credits_allow_their_bytes_in_each_loop() {
    // 31 packets fit in the credit, and each one's comes back 10 us after it was sent.
    let far = by_packets(
        HOSTS,
        "case.op=incast case.nodes=2 case.size=256M fabric.flow_control=credit fabric.link_delay=5us",
        0,
    );
    gate_near(
        "20",
        "128 KiB of credit on a 5 us link, GB/s",
        (31.0f64 * 4096.0 / 10.08356 / 10.0).round() / 100.0,
        far.busbw_gbs,
        0.02,
    );
}

#[test]
fn saturated_queues_share_the_buffer_by_the_dynamic_threshold() {
    for queues in [1, 4] {
        // A go-back-N sender never slows down, so each queue stays full.
        let traffic =
            flows((0..2 * queues).map(|sender| (queues + sender, sender / 2, "size='8M'")));
        let lossy = "fabric.flow_control=none fabric.buffer=1000kB fabric.cell=1 fabric.buffer_alpha=0.5 fabric.timeout=1ms fabric.retries=1000 fabric.routing=ecmp";
        let history =
            sampled(HOSTS, &format!("case.nodes={} {lossy} {traffic}", 3 * queues), 0, 1.0);
        let queue = named(&history.ports, "leaf0 to node0.rail0").queue_bytes[50..100]
            .iter()
            .map(|&bytes| bytes as f64 / 1e3)
            .collect();
        let expected = (500.0 / (1.0 + 0.5 * queues as f64) * 10.0).round() / 10.0;
        gate(
            "20",
            &format!("Each of {queues} saturated queues, kB"),
            &expected.to_string(),
            quantile(queue, 0.5),
            expected - 8.356..=expected + 8.356,
        );
    }
}

#[test]
fn go_back_n_loses_a_round_trip_for_each_loss() {
    // A loss shows when the next packet arrives, and the NAK takes two links back: 100 packets' time.
    let lossy = "case.op=incast case.nodes=2 case.size=8G fabric.routing=ecmp fabric.loss=0.001 fabric.link_delay=2.03us fabric.timeout=20us";
    gate_near(
        "20",
        "Go-back-N's efficiency at a loss of 0.001",
        0.909,
        by_packets(HOSTS, lossy, 0).busbw_gbs / (50.0 * 4096.0 / 4178.0),
        0.03,
    );
}
