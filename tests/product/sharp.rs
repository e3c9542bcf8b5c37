//! What SHARP gains, and when NCCL goes without it.

use crate::*;

const SHARP: &str = "fabric.sharp=true case.env.NCCL_COLLNET_ENABLE=1";

/// The best with SHARP over the best without it.
fn gain(nodes: usize) -> f64 {
    let best = |algorithms: &[&str], settings: &str| {
        algorithms
            .iter()
            .map(|algorithm| {
                on_site(&format!("case.nodes={nodes} case.algorithm={algorithm} {settings}"))
                    .busbw_gbs
            })
            .fold(0.0, f64::max)
    };
    best(&["collnetchain", "collnetdirect", "nvls"], SHARP)
        / best(&["ring", "tree", "nvlstree"], "")
}

#[test]
fn sharp_gains_only_beyond_two_nodes_and_only_by_adding() {
    assert_within(gain(2), 0.9..=1.02);
    assert_within(gain(16), 1.65..=1.95);
    assert_within(
        on_site(&format!("case.nodes=16 {SHARP}")).busbw_gbs / on_site("case.nodes=16").busbw_gbs,
        1.65..=1.95,
    );
    assert_eq!(
        on_site(&format!("case.op=alltoall {SHARP}")).time_us,
        on_site("case.op=alltoall").time_us
    );
    assert_eq!(on_site(SHARP).ceiling_gbs, 375.0);
}

#[test]
fn a_b200_cluster_with_sharp_is_predicted() {
    let measured =
        include_str!("../../validation/measured/healthy/b200-8x400-ndr-sharp-together.toml");
    let results = scenario(measured, "case.size=8G").check().unwrap().results;
    let with_sharp: Vec<_> =
        results.iter().filter(|row| row.prediction.algorithm.starts_with("CollNet")).collect();
    assert_eq!(
        with_sharp.iter().map(|row| row.prediction.nodes).collect::<Vec<_>>(),
        [2, 4, 8, 16, 32, 64]
    );
    with_sharp.iter().for_each(|row| {
        assert_within(row.prediction.busbw_gbs / row.measured_gbs.unwrap(), 0.9..=1.1)
    });
}

#[test]
fn without_what_sharp_needs_nccl_falls_back_and_says_why() {
    let usual = on_site("case.nodes=4 fabric.placement=packed");
    for (overrides, why) in [
        ("library.net_plugin=false", "no network plugin"),
        ("fabric.sharp=false", "this fabric has none"),
        ("case.env.NCCL_COLLNET_NODE_THRESHOLD=8", "NCCL_COLLNET_NODE_THRESHOLD"),
        ("fabric.sharp_trees=3", "only 3 SHARP trees"),
        ("fabric.switch=quantum", "a switch carries one streaming tree"),
    ] {
        let result = on_site(&format!("case.nodes=4 fabric.placement=packed {SHARP} {overrides}"));
        assert_eq!(result.time_us, usual.time_us);
        assert!(result.notes.iter().any(|note| note.contains(why)), "{:?}", result.notes);
    }
    assert!(on_site("fabric.sharp=true").notes[0].contains("only with NCCL_COLLNET_ENABLE=1"));
}

#[test]
fn a_second_job_on_the_same_ports_gets_no_tree() {
    let two_jobs = site_hardware() + "[[case]]\nnodes = 2\nsize = '16G'";
    let results =
        scenario(&two_jobs, &format!("{SHARP} case.together=x")).predict().unwrap().results;
    assert_eq!([&results[0].algorithm, &results[1].algorithm], ["CollNetChain", "NVLSTree"]);
}

#[test]
fn the_low_latency_mode_is_slow_for_large_calls() {
    let [streaming, low_latency] = ["port", "none"]
        .map(|streams| on_site(&format!("{SHARP} fabric.sharp_streams={streams}")).busbw_gbs);
    assert!(low_latency < 0.2 * streaming);
}
