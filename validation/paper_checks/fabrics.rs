//! The sizes and delays of published fabrics, and what other simulators find.

use super::*;
use crate::Description;

const FAT_TREE: &str = include_str!("fat-tree.toml");
const H800: &str = "node.gpu = 'h800-sxm'\nrails = { count = 8, rate = '400G' }\n[[case]]";

fn describe(text: &str, overrides: &str) -> Description {
    Scenario::from_text(text, options(overrides, Engine::Flow, 0)).unwrap().describe().unwrap()
}

#[test]
fn alibaba_hpn_has_its_published_sizes() {
    let hpn = describe(
        H800,
        "rails.link=roce fabric.nodes=3840 fabric.topology=dual-plane fabric.switch_ports=128 fabric.uplink_rate=400G \
         fabric.leaf_downlinks=128 fabric.leaf_uplinks=60 fabric.spine_uplinks=8",
    );
    gate_near("16", "GPUs in a segment", 1024.0, hpn.gpus_per_leaf_group as f64, 0.0);
    gate_near("16", "GPUs in a pod", 15360.0, hpn.gpus_per_pod as f64, 0.0);
    gate_near(
        "16",
        "Oversubscription at the ToR",
        1.067,
        (hpn.oversubscription.unwrap() * 1e3).round() / 1e3,
        0.0,
    );
}

#[test]
fn deepseek_fabrics_have_their_published_sizes() {
    for (what, overrides, switches, links) in [
        ("2,048 ports on two tiers", "rails.count=1 fabric.nodes=2048", 96.0, 2048.0),
        ("16,384 on eight planes", "fabric.nodes=2048 fabric.topology=rail-only", 768.0, 16384.0),
        ("65,536 on three tiers", "fabric.nodes=8192", 5120.0, 131_072.0),
    ] {
        let fabric = describe(H800, overrides);
        gate_near(
            "18",
            &format!("{what}: switches"),
            switches,
            (fabric.leaves + fabric.spines + fabric.cores) as f64,
            0.0,
        );
        gate_near("18", "Links between them", links, fabric.switch_links as f64, 0.0);
    }
}

#[test]
fn deepseek_latencies_and_planes() {
    for (link, placement, published) in [
        ("ib", "packed", 2.8),
        ("ib", "spread", 3.7),
        ("roce", "packed", 3.6),
        ("roce", "spread", 5.6),
    ] {
        let write = format!(
            "rails.link={link} fabric.placement={placement} case.op=incast case.nodes=2 case.gpus_per_node=1 case.size=64"
        );
        let place = if placement == "packed" { "under one leaf" } else { "across leaves" };
        gate_near(
            "18",
            &format!("64 B on `{link}` {place}, us (sets the defaults)"),
            published,
            by_packets(H800, &write, 0).time_us,
            0.05,
        );
    }
    let ratio = |nodes: usize| {
        let alltoall = |topology: &str| {
            by_flows(
                H800,
                &format!(
                    "case.op=alltoall case.size=1G case.nodes={nodes} fabric.topology={topology}"
                ),
                0,
            )
            .busbw_gbs
        };
        alltoall("rail-only") / alltoall("rail-optimized")
    };
    gate_near("18", "alltoall on separate planes over joined rails, 32 GPUs", 1.0, ratio(4), 0.05);
    gate_near("18", "128 GPUs", 1.0, ratio(16), 0.05);
}

#[test]
fn leonardo_under_one_switch() {
    let both_nodes = "node.gpu=a100-sxm node.gpus=4 rails.count=4 rails.rate=100G case.nodes=2 case.op=shift case.size=256M";
    let gbit_s = 4.0 * 8.0 * by_packets(H800, both_nodes, 0).busbw_gbs;
    gate_near("19", "A node's four HDR100 ports, Gb/s", 395.0, gbit_s, 0.015);
    advisory("19", "An idle fabric against the same machine when busy", 328.0, gbit_s);
}

#[test]
fn htsim_and_ns3_agree() {
    let results = |overrides: &str, seed: u64| {
        let options = options(overrides, Engine::Packet, seed);
        Scenario::from_text(FAT_TREE, options).unwrap().predict().unwrap().results
    };
    let incast = results("", 0).remove(1);
    gate(
        "I64",
        "64 hosts write 2 MB to one: the last finish, us",
        "2604-2625",
        incast.time_us,
        2610.0..=2650.0,
    );
    gate("I64", "Drops", "0", incast.counters.unwrap().drops as f64, 0.0..=0.0);
    let median = |overrides: &str| {
        let flows = (0..10).flat_map(|seed| results(overrides, seed).remove(0).flows.unwrap());
        quantile(flows.map(|flow| flow.finish_us).collect(), 0.5)
    };
    // htsim was run to pause at 15 packets, so its pauses also hold flows that share no link.
    gate(
        "P128",
        "128 hosts write 2 MB across, with htsim's packets and pause threshold: the median finish over ten seeds, us",
        "98-116",
        median("fabric.mtu=4000 fabric.xoff=60kB"),
        98.0..=116.0,
    );
    advisory("P128", "The same with a real switch's buffer, against ns-3, us", 98.0, median(""));
}
