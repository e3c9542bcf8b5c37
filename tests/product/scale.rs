//! Shortcuts against the plain engine.

use crate::*;

const CLUSTER: &str = "node.gpu = 'h100-sxm'\nrails.count = 8\n[[case]]\nsize = '4G'";

/// With shortcuts as `keys` say, and with none.
fn both(keys: &str) -> [Prediction; 2] {
    ["", "case.shortcuts=none"].map(|plain| by(Engine::Flow, CLUSTER, &format!("{keys} {plain}")))
}

#[test]
fn symmetry_changes_no_result_and_is_never_assumed() {
    let mut dice = Dice(3);
    for _ in 0..24 {
        let keys = [
            dice.pick(&[
                "node.gpu=h100-sxm",
                "node.gpu=a100-sxm rails.count=4",
                "rails.count=3 rails.rate=100G",
            ]),
            dice.pick(&[
                "case.nodes=12",
                "case.nodes=16",
                "case.nodes=13",
                "case.nodes=24 case.gpus_per_node=3",
            ]),
            dice.pick(&[
                "fabric.switch_ports=8",
                "fabric.switch_ports=16 fabric.topology=tor",
                "fabric.switch_ports=256",
                "fabric.switch_ports=8 fabric.oversubscription=3",
            ]),
            dice.pick(&[
                "",
                "",
                "fabric.placement=spread",
                "fabric.placement=random",
                "library.env.NCCL_PXN_DISABLE=1",
            ]),
            dice.pick(&[
                "",
                "",
                "",
                "fault=[{kind='slow-rail',node=9,rail=1,rate='25G'}]",
                "fault=[{kind='straggler',node=10}]",
            ]),
            dice.pick(&["case.size=1M", "case.size=1G"]),
        ]
        .join(" ");
        let [short, plain] = both(&format!("case.op=alltoall {keys}"));
        assert!(short.shortcuts.is_empty());
        // Both group events that are within a thousandth of a flow's life.
        assert!(
            (short.time_us / plain.time_us - 1.0).abs() < 0.003,
            "{keys}: {} {}",
            short.time_us,
            plain.time_us
        );
    }
}

#[test]
fn pruned_trees_keep_faults_and_collisions() {
    let mut dice = Dice(4);
    for _ in 0..24 {
        let keys = [
            dice.pick(&["case.algorithm=tree", "case.algorithm=nvlstree"]),
            dice.pick(&["case.nodes=64", "case.nodes=77", "case.nodes=100"]),
            dice.pick(&[
                "fabric.switch_ports=16",
                "fabric.switch_ports=32 fabric.oversubscription=7 fabric.placement=random",
            ]),
            dice.pick(&["", "fabric.routing=ecmp", "fabric.routing=static"]),
            dice.pick(&[
                "",
                "fault=[{kind='slow-rail',node=44,rail=1,rate='100G'}]",
                "fault=[{kind='straggler',node=37,slowdown=4}]",
            ]),
        ]
        .join(" ");
        let [short, plain] = both(&format!("{keys} case.shortcuts=sample"));
        assert_eq!(short.shortcuts, ["pruned"]);
        assert!(
            (short.time_us / plain.time_us - 1.0).abs() < 0.02,
            "{keys}: {} {}",
            short.time_us,
            plain.time_us
        );
    }
}

#[test]
fn a_sampled_alltoall_keeps_its_faults() {
    for keys in [
        "",
        "fault=[{kind='slow-rail',node=29,rail=1,rate='100G'}]",
        "fabric.switch_ports=16 fabric.oversubscription=3",
    ] {
        let [short, plain] =
            both(&format!("case.op=alltoall case.nodes=32 case.shortcuts=sample {keys}"));
        assert!(
            short.shortcuts == ["sampled"]
                && short.notes.iter().any(|note| note.contains("inexact"))
        );
        assert!(
            (short.time_us / plain.time_us - 1.0).abs() < 0.05,
            "{keys}: {} {}",
            short.time_us,
            plain.time_us
        );
    }
}

#[test]
fn blind_routing_meets_slow_and_dead_links_in_a_sample_too() {
    let slow = "fault=[{kind='link-down',from='leaf0',to='spine0',rate='50G'}]";
    let dead = "fabric.links_down=5%";
    for (routing, fault) in [("static", slow), ("ecmp", slow), ("spray", dead)] {
        let [short, plain] = both(&format!(
            "case.op=alltoall case.nodes=32 case.shortcuts=sample fabric.switch_ports=16 \
             fabric.tiers=3 fabric.routing={routing} {fault}"
        ));
        assert_eq!(short.shortcuts[0], "sampled");
        assert_within(short.time_us / plain.time_us, 0.8..=1.25);
    }
}

#[test]
fn static_routes_round_dead_links_are_not_sampled() {
    let keys = "case.op=alltoall case.nodes=16 case.shortcuts=sample fabric.switch_ports=16 \
                fabric.routing=static fabric.links_down=5%";
    let [short, plain] = both(keys);
    assert!(short.shortcuts.is_empty());
    assert_eq!(short.time_us, plain.time_us);
}
