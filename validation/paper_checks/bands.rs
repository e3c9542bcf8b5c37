//! Measurements whose set-up is not wholly published. Ours is printed beside each, and nothing is fitted to them.

use super::*;

const H100: &str =
    "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G', link = 'roce' }\n[[case]]";
const ONE_NIC: &str =
    "node = { gpu = 'h100-sxm', gpus = 1 }\nrails = { count = 1, rate = '400G' }\n[[case]]";

#[track_caller]
fn band(check: &str, what: &str, published: &str, simulated: f64) {
    row(check, what, published, simulated, "band");
}

/// Of one flow of raw traffic, from its start to its finish.
fn gbit_s(flow: &crate::FlowTime) -> f64 {
    8e-3 * flow.size_bytes as f64 / (flow.finish_us - flow.start_us)
}

#[test]
fn go_back_n_wastes_a_lossy_link() {
    let keys = "rails.link=roce rails.rate=111.2G case.nodes=4 fabric.routing=ecmp fabric.flow_control=none fabric.congestion_control=none fabric.buffer=2M \
                fabric.links=[['node0','a'],['node1','a'],['node2','b'],['node3','b'],{from='a',to='b',rate='200G'}]";
    let both = by_packets(
        ONE_NIC,
        &format!("{keys} {}", flows([(0, 2, "size='64M'"), (1, 3, "size='64M'")])),
        0,
    );
    band(
        "M3",
        "Two 109G flows on a lossy 200G link, Gb/s each (2 MiB of buffer assumed)",
        "81.9",
        mean(&Vec::from_iter(both.flows.unwrap().iter().map(gbit_s))),
    );
}

#[test]
fn ecmp_between_two_racks() {
    let racks = "fabric.design=roce fabric.topology=tor fabric.leaf_downlinks=24 fabric.leaf_uplinks=24 case.nodes=6 case.size=256MB";
    band(
        "M4",
        "all_reduce of 256 MB on two racks under ECMP, GB/s",
        "93 (141-185 at other sizes)",
        by_packets(H100, racks, 0).busbw_gbs,
    );
}

#[test]
fn an_incast_has_a_victim_unless_it_is_sprayed() {
    let racks = "case.nodes=16 fabric.tiers=2 fabric.leaf_downlinks=8 fabric.leaf_uplinks=8 fabric.spines=4";
    let traffic = flows((8..15).map(|from| (from, 0, "size='64M'")).chain([(
        15,
        1,
        "size='96M',start='1ms'",
    )]));
    for (what, published, keys) in [
        ("A victim of a 7 to 1 incast under DCQCN, Gb/s", "about 295", "fabric.design=roce"),
        ("Under PFC alone", "30-100", "fabric.design=roce fabric.congestion_control=none"),
        ("Under MRC", "no loss", "fabric.design=mrc"),
    ] {
        let victim = |seed: u64| {
            gbit_s(
                &by_packets(ONE_NIC, &format!("{racks} {traffic} {keys}"), seed).flows.unwrap()[7],
            )
        };
        band("M5", what, published, mean(&[0, 1, 2].map(victim)));
    }
}

#[test]
fn a_ring_under_roce_and_under_mrc() {
    let ring = "case.nodes=16 case.size=64M case.algorithm=ring fabric.placement=spread fabric.tiers=2 fabric.leaf_downlinks=8 fabric.leaf_uplinks=8";
    let share = |keys: &str| by_packets(ONE_NIC, &format!("{ring} {keys}"), 0).busbw_gbs / 50.0;
    band(
        "M6",
        "A ring under RoCE with one queue pair, share of line rate (16 hosts here, 64 there)",
        "about 0.5",
        share("fabric.design=roce"),
    );
    band("M6", "Under MRC", "near 1", share("fabric.design=mrc"));
    band("M6", "Under MRC with 0.1% loss", "near 1", share("fabric.design=mrc fabric.loss=0.001"));
    band("M6", "With 1% loss", "about 0.33", share("fabric.design=mrc fabric.loss=0.01"));
}

#[test]
fn spectrum_x_against_ecmp() {
    let alltoall = "case.op=alltoall case.nodes=32 case.size=64M fabric.tiers=2 fabric.leaf_downlinks=8 fabric.leaf_uplinks=8";
    let [adaptive, hashed] = ["spectrum-x", "roce"].map(|design| {
        by_packets(ONE_NIC, &format!("{alltoall} fabric.design={design}"), 0).busbw_gbs
    });
    band(
        "M7",
        "alltoall under ECMP and DCQCN, over Spectrum-X's (32 hosts here)",
        "0.87",
        hashed / adaptive,
    );

    // Two of four planes have a leaf whose uplinks are cut to a quarter.
    let planes = "rails.rate=800G fabric.design=spectrum-x fabric.planes=4 case.nodes=16 fabric.tiers=2 fabric.leaf_downlinks=8 fabric.leaf_uplinks=2 fabric.spines=1 \
                  fault=[{kind='link-down',from='leaf0',to='spine0',links=2,rate='50G'},{kind='link-down',from='leaf2',to='spine1',links=2,rate='50G'}]";
    let traffic = flows((8..12).map(|to| (0, to, "size='32M'")));
    let sent =
        |keys: &str| 4.0 * by_packets(ONE_NIC, &format!("{planes} {traffic} {keys}"), 0).busbw_gbs;
    let ratio = sent("fabric.across_planes=packets") / sent("");
    band("M8", "One rate for all planes, over a rate for each, where two are cut", "0.5", ratio);
}

#[test]
fn deeper_marking_helps_a_collective() {
    let fabric = "rails.rate=200G fabric.design=roce fabric.topology=tor fabric.leaf_downlinks=16 fabric.leaf_uplinks=16 fabric.placement=spread case.nodes=4 case.size=256M";
    let [shallow, deep] =
        ["fabric.ecn_min=300kB fabric.ecn_max=600kB", "fabric.ecn_min=5MB fabric.ecn_max=5MB"]
            .map(|marks| by_packets(H100, &format!("{fabric} {marks}"), 0).time_us);
    band(
        "M10",
        "all_reduce on 32 GPUs with marks at 300-600 kB against 5 MB, % slower",
        "about 5",
        100.0 * (shallow / deep - 1.0),
    );
}

#[test]
fn a_second_port_rides_out_a_flap() {
    let flap = "rails.link=roce case.nodes=4 case.size=256M fault={kind='port-down',node=1,rail=0,plane=0,at='1ms',until='5s'}";
    let stall = |keys: &str| by_packets(ONE_NIC, &format!("{flap} {keys}"), 0).time_us / 1e6;
    band("M11", "A call across a 5 s flap (assumed) of a host's only link, s", "over 9", stall(""));
    band("M11", "Of one of its two", "hardly any", stall("fabric.topology=dual-plane"));
}
