//! The flow engine beside the packet engine, where the fabric is the bottleneck.

#[path = "../../validation/congested.rs"]
#[expect(dead_code, reason = "the benchmark reads the names and the times")]
mod seeded;

use railcast::Engine::{Flow, Packet};
use rayon::prelude::*;

use crate::*;

fn case(name: &str) -> String {
    std::fs::read_to_string(format!("tests/cases/fabric/{name}.toml")).unwrap()
}

/// Of each job: its result by flows, which must be within 15% of that by packets.
#[track_caller]
fn agreed(name: &str, overrides: &str) -> Vec<Prediction> {
    let [flows, packets] =
        [Flow, Packet].map(|engine| try_by(engine, &case(name), overrides).unwrap());
    for (flow, packet) in flows.iter().zip(&packets) {
        assert_within(packet.time_us / flow.time_us, 0.85..=1.15);
        assert_eq!(flow.bottleneck.kind, packet.bottleneck.kind);
    }
    flows
}

#[test]
fn every_design_with_every_trouble_agrees_in_both_engines() {
    let jobs: Vec<_> = (0..40).into_par_iter().flat_map_iter(seeded::agreement).collect();
    let near = jobs.iter().filter(|job| job.is_within_15_percent).count();
    let held = jobs.iter().filter(|job| job.is_in_range).count();
    assert!(100 * near >= 90 * jobs.len() && 100 * held >= 95 * jobs.len(), "{near}, {held}");
}

#[test]
fn jobs_share_a_link_as_switches_do_and_not_flow_by_flow() {
    assert_within(agreed("two-tenants", "")[0].busbw_gbs, 180.0..=215.0);
}

#[test]
fn credits_limit_a_long_infiniband_link() {
    let result = &agreed("long-infiniband", "")[0];
    assert_within(result.busbw_gbs, 46.0..=52.0);
    assert_eq!(result.bottleneck.kind, "credits");
}

#[test]
fn a_window_limits_one_queue_pair_over_50_km() {
    let result = &agreed("one-queue-pair-50km", "")[0];
    assert_within(8.0 * result.busbw_gbs, 29.0..=35.0);
    assert_eq!(result.bottleneck.kind, "window");
}

#[test]
fn congestion_control_is_named_where_it_leaves_links_idle() {
    for (name, overrides) in [("slow-link", "rails.link=roce"), ("alltoall-2-to-1", "")] {
        let result = &agreed(name, overrides)[0];
        assert_eq!(result.bottleneck.kind, "congestion-control");
        assert_eq!(result.shortcuts, ["trains"]);
    }
    let unsampled = by(Flow, &case("alltoall-2-to-1"), "case.shortcuts=sample");
    assert_eq!(unsampled.bottleneck.kind, "congestion-control");
    assert!((unsampled.low_gbs..unsampled.high_gbs).contains(&18.4));
}

#[test]
fn reordering_round_dead_links_is_not_taken_for_loss() {
    let plain = "rails.link=roce fabric.congestion_control=none";
    assert_within(agreed("three-links-down", plain)[0].busbw_gbs, 26.0..=31.3);
}

#[test]
fn a_link_lost_in_mid_run_stalls_both_engines() {
    assert!(agreed("link-down-mid-run", "").iter().all(|own| own.bottleneck.kind == "resends"));
}

#[test]
fn a_nic_lost_in_mid_run_fails_the_run_and_not_the_input() {
    for engine in [Flow, Packet] {
        for result in try_by(engine, &case("nic-down-mid-run"), "").unwrap() {
            assert!(result.busbw_gbs == 0.0 && result.time_us > 1e6);
            assert!(result.notes.iter().any(|note| note.contains("ran out of retries")));
        }
        let recovered = by(
            engine,
            &case("nic-down-mid-run"),
            "fault=[{kind='rail-down',node=1,rail=0,at='1ms',until='20ms'}]",
        );
        assert!(recovered.busbw_gbs > 0.0 && recovered.time_us > 20e3);
    }
}

#[test]
fn the_other_plane_carries_the_nics_of_a_dead_leaf() {
    let whole = by(Flow, &case("dual-plane-leaf-down"), "fault=[]");
    let struck = by(Flow, &case("dual-plane-leaf-down"), "");
    assert_within(struck.busbw_gbs / whole.busbw_gbs, 0.5..=0.7);
    let pair =
        "case.op=incast case.nodes=2 case.size=32M fabric.planes=2 fabric.across_planes=packets";
    for engine in [Flow, Packet] {
        let [whole, half] = ["", "fault={kind='port-down',node=1,rail=0,plane=0}"]
            .map(|fault| by(engine, HOSTS, &format!("{pair} {fault}")).busbw_gbs);
        assert_within(half / whole, 0.49..=0.51);
    }
}

#[test]
fn headroom_that_does_not_fit_is_refused_and_too_little_drops() {
    let error = try_by(Packet, &case("long-pfc"), "").unwrap_err();
    assert!(error.message().starts_with("PFC cannot be lossless here"), "{error}");
    let noted = by(Flow, &case("long-pfc"), "");
    assert!(noted.notes.iter().any(|note| note.starts_with("PFC cannot be lossless here")));
    let stated = "fabric.headroom=100K fabric.routing=ecmp case.size=32M";
    let counters = by(Packet, &case("long-pfc"), stated).counters.unwrap();
    assert!(counters.drops > 0 && counters.max_queue_bytes < 64 << 20, "{counters:?}");
}

#[test]
fn virtual_lanes_keep_a_dragonfly_free_of_deadlock() {
    assert!(agreed("dragonfly-graph", "")[0].busbw_gbs > 0.0);
    let error = try_by(Packet, &case("dragonfly-graph"), "fabric.virtual_lanes=1").unwrap_err();
    assert!(error.message().starts_with("deadlock"), "{error}");
}

#[test]
fn pooled_links_allow_for_the_damage_at_both_ends_of_a_path() {
    let cluster = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n\
                   fabric = { switch_ports = 16, links_down = '5%' }\n[[case]]\nnodes = 32";
    for traffic in [
        "case.op=shift case.shift=64 case.size=256M",
        "case.op=all_gather case.size=4G fabric.placement=random",
    ] {
        let [exact, pooled] = ["none", "sample"]
            .map(|shortcuts| by(Flow, cluster, &format!("{traffic} case.shortcuts={shortcuts}")));
        assert!(pooled.shortcuts.contains(&"pooled".into()));
        assert_within(pooled.busbw_gbs / exact.busbw_gbs, 0.95..=1.05);
    }
    let [adaptive, ecmp] = ["adaptive", "ecmp"].map(|routing| {
        let keys =
            format!("case.op=alltoall case.size=4G case.shortcuts=sample fabric.routing={routing}");
        by(Flow, cluster, &keys).busbw_gbs
    });
    assert!(ecmp < adaptive);
}

#[test]
fn a_job_in_the_background_is_not_slowed_by_its_own_repeats() {
    let is_wanted = |&number: &usize| {
        let own = seeded::scenario(number);
        (own.design, own.trouble) == ("infiniband", "a background job")
    };
    let jobs = Vec::from_iter((0..200).filter(is_wanted).flat_map(seeded::agreement));
    assert!(jobs.len() == 10 && jobs.iter().all(|job| job.is_in_range));
}
