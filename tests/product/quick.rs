//! What makes a question quick must leave its answer as it is, or say by how much it does not.

use std::sync::{Arc, Mutex};

use railcast::{Progress, Render};

use crate::*;

const CLUSTER: &str =
    "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n[[case]]\nnodes = 2\nsize = '8G'";
const SLOW_RAIL: &str = "fault={kind='slow-rail',node=1,rail=3,rate='100G'}";

fn by_packets(overrides: &str, fast_forward: bool) -> railcast::Report<Prediction> {
    let mut options = options(overrides);
    (options.engine, options.fast_forward) = (Engine::Packet, fast_forward);
    Scenario::from_text(CLUSTER, options).unwrap().predict().unwrap()
}

#[test]
fn fast_forward_keeps_the_time_and_the_counters() {
    let narrow =
        "rails.link=roce fabric.topology=tor fabric.leaf_downlinks=2 fabric.leaf_uplinks=1";
    for (overrides, least_skipped) in [
        ("case.algorithm=ring", 90.0),
        ("case.algorithm=tree", 80.0),
        (
            "case.op=all_gather fault={kind='slow-rail',node=1,rail=1,rate='100G',at='4ms',until='12ms'}",
            50.0,
        ),
        (&format!("case.algorithm=ring {narrow}"), 50.0),
    ] {
        let overrides = format!("node.gpus=2 rails.count=2 case.size=2G {overrides}");
        let [exact, quick] = [false, true].map(|own| by_packets(&overrides, own).results.remove(0));
        let [all, some] = [&exact, &quick].map(|own| own.counters.clone().unwrap());
        assert!(
            (quick.time_us / exact.time_us - 1.0).abs() < 0.01
                && some.skipped_percent > least_skipped,
            "{overrides}: {} {} {some:?}",
            exact.time_us,
            quick.time_us
        );
        for (all, some) in
            [(all.packet_hops, some.packet_hops), (all.acks, some.acks), (all.cnps, some.cnps)]
        {
            assert!(all.abs_diff(some) <= all / 10, "{overrides}: {some} for {all}");
        }
        assert!(quick.notes.iter().any(|note| note.contains("fast-forward skipped")));
    }
}

#[test]
fn fast_forward_changes_nothing_where_nothing_is_steady() {
    for overrides in
        ["case.op=alltoall case.size=32M", "case.op=incast case.size=1M", "case.size=8M"]
    {
        let [exact, mut quick] =
            [false, true].map(|own| by_packets(overrides, own).results.remove(0));
        quick.notes.retain(|note| !note.contains("found no steady period"));
        assert_eq!(exact, quick);
    }
}

#[test]
fn a_packet_run_gives_the_same_bytes_on_any_number_of_threads() {
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let overrides = "case.nodes=32 case.op=permutation case.size=1M rails.link=roce fabric.link_delay=1us fabric.switch_ports=32";
        pool.install(|| by_packets(overrides, false).to_json())
    });
    assert_eq!(one, three);
}

#[test]
fn a_part_of_a_call_stands_for_the_whole_within_two_percent() {
    let small = "node.gpus=4 rails.count=4 case.nodes=160";
    for (overrides, shortcut) in [
        (format!("case.op=alltoall case.nodes=16 {SLOW_RAIL}"), "sampled"),
        (format!("case.op=alltoall case.nodes=16 library.name=textbook {SLOW_RAIL}"), "sampled"),
        ("case.op=alltoall case.nodes=16 library.name=textbook fabric.switch_ports=8 fabric.oversubscription=3".into(), "sampled"),
        ("case.op=alltoall case.nodes=8 library.name=hccl".into(), "sampled"),
        ("case.nodes=8 library.name=hccl".into(), "sampled"),
        ("case.nodes=20 case.size=1G library.name=hccl fabric.switch_ports=8 fabric.oversubscription=3".into(), "sampled"),
        (format!("case.op=all_gather case.nodes=12 library.name=hccl {SLOW_RAIL}"), "sampled"),
        (format!("{small} case.op=all_gather case.size=16M"), "pruned"),
        (format!("{small} case.op=reduce_scatter fault={{kind='gdr-off',node=101}}"), "pruned"),
        (format!("{small} case.algorithm=ring rails.link=roce fabric.placement=random fabric.oversubscription=3"), "pruned"),
        (format!("{small} case.size=16M"), "pruned"),
    ] {
        let [whole, part] = ["none", "sample"].map(|own| {
            let mut options = options(&format!("{overrides} case.shortcuts={own} fabric.congestion_control=none"));
            options.seeds = Some(1);
            Scenario::from_text(CLUSTER, options).unwrap().predict().unwrap().results.remove(0)
        });
        assert!(part.shortcuts == [shortcut] && (part.time_us / whole.time_us - 1.0).abs() < 0.02, "{overrides}: {} {} {:?}", whole.time_us, part.time_us, part.shortcuts);
    }
}

#[test]
fn nodes_on_the_same_switches_are_one_node_exactly() {
    let overrides = "case.op=alltoall case.nodes=12 library.env.NCCL_PXN_DISABLE=1 fabric.leaf_uplinks=2 fabric.nodes=64";
    let [whole, one] = ["none", "auto"]
        .map(|own| by(Engine::Flow, CLUSTER, &format!("{overrides} case.shortcuts={own}")));
    assert!(one.shortcuts.is_empty() && one.bottleneck.kind == "fabric");
    assert_within(one.time_us / whole.time_us, 0.995..=1.005);
}

/// It cancels a run at its first warning.
#[derive(Default)]
struct Warned(Mutex<Option<String>>);

impl Progress for Warned {
    fn add_work(&self, _: f64) {}

    fn advance(&self, _: f64) {}

    fn is_cancelled(&self) -> bool {
        self.0.lock().unwrap().is_some()
    }

    fn warn(&self, warning: &str) {
        *self.0.lock().unwrap() = Some(warning.into());
    }
}

#[test]
fn a_long_run_says_so_first_with_the_quicker_way() {
    for (engine, overrides, words) in [
        (
            Engine::Flow,
            "case.op=alltoall case.nodes=800 case.shortcuts=none",
            "CPU minutes or more. It cannot be sampled, because its shortcuts",
        ),
        (
            Engine::Flow,
            "case.op=alltoall case.nodes=256 case.shortcuts=none library.name=textbook",
            "3 GB of memory",
        ),
        (
            Engine::Flow,
            "case.op=alltoall case.nodes=100 fabric.topology=dragonfly",
            "CPU minutes or more. It cannot be sampled",
        ),
        (
            Engine::Flow,
            "case.op=alltoall case.nodes=128 fabric.routing=static fabric.links_down=2%",
            "CPU minutes or more. It cannot be sampled, because its static routes",
        ),
        (Engine::Packet, "case.nodes=64 case.size=32G", "Try --fast-forward"),
    ] {
        let warned = Arc::new(Warned::default());
        let mut options = options(overrides);
        (options.engine, options.progress) = (engine, Some(warned.clone() as _));
        Scenario::from_text(CLUSTER, options).unwrap().predict().unwrap_err();
        let warning = warned.0.lock().unwrap().clone().unwrap_or_default();
        assert!(warning.contains(words), "{overrides}: {warning}");
    }
    let too_many = scenario(
        CLUSTER,
        "case.op=alltoall case.nodes=1024 case.shortcuts=none library.name=textbook",
    )
    .predict();
    assert!(too_many.unwrap_err().message().contains("past the limit of 4096 GPUs"));
}

#[test]
fn a_large_alltoall_round_dead_links_is_pooled_and_sampled() {
    let result = on("h100-sxm", "case.op=alltoall case.nodes=128 fabric.links_down=2%");
    assert_eq!(result.shortcuts, ["sampled", "pooled"]);
}

const HASHED: &str = "case.op=alltoall fabric.routing=ecmp";

fn with_seeds(overrides: &str, seed: u64, seeds: Option<usize>) -> Prediction {
    let mut options = options(&format!("{HASHED} {overrides}"));
    (options.seed, options.seeds) = (seed, seeds);
    Scenario::from_text(CLUSTER, options).unwrap().predict().unwrap().results.remove(0)
}

#[test]
fn one_run_stands_for_all_seeds_only_where_nothing_is_hashed() {
    let narrow = "case.nodes=3 fabric.nodes=64 fabric.leaf_uplinks=2";
    for (pxn_is_off, varies) in [(0, false), (1, true)] {
        let overrides = format!("{narrow} library.env.NCCL_PXN_DISABLE={pxn_is_off}");
        let spread = with_seeds(&overrides, 0, Some(5)).spread.unwrap();
        assert_eq!((spread.seeds, spread.min_gbs < spread.max_gbs), (5, varies));
        let [first, second] = [1, 2].map(|seed| with_seeds(&overrides, seed, Some(1)).time_us);
        assert_eq!(first != second, varies);
    }
}

#[test]
fn a_hashed_alltoall_runs_fewer_seeds_only_where_they_agree() {
    let seeds = |overrides: &str| with_seeds(overrides, 0, None).spread.unwrap().seeds;
    let few_uplinks = "case.nodes=5 fabric.switch_ports=8";
    assert_eq!(seeds(few_uplinks), 15);
    assert_eq!(seeds(&format!("{few_uplinks} case.size=4K")), 3);
    assert_eq!(seeds("case.nodes=128"), 1);
    assert!(seeds("case.nodes=128 library.name=textbook") >= 3);
    let spread = with_seeds("case.nodes=128", 0, Some(3)).spread.unwrap();
    assert!(spread.max_gbs < 1.02 * spread.min_gbs, "{spread:?}");
}

#[test]
fn a_hashed_sample_is_within_five_percent_on_two_tiers() {
    let overrides = "case.nodes=64 node.gpus=4 rails.count=4 fabric.switch_ports=32";
    let [whole, part] = ["none", "sample"]
        .map(|own| with_seeds(&format!("{overrides} case.shortcuts={own}"), 0, Some(1)));
    assert_eq!(part.shortcuts, ["sampled"]);
    assert_within(part.time_us / whole.time_us, 0.95..=1.05);
}

#[test]
fn a_run_whose_flows_collide_sets_no_parameter() {
    let overrides = format!("{HASHED} case.nodes=6 fabric.switch_ports=8 case.measured_gbs=35");
    let calibration = scenario(CLUSTER, &overrides).calibrate().unwrap();
    assert!(calibration.parameters.iter().all(|own| own.value.is_none()));
    assert!(calibration.runs.len() == 1 && calibration.warnings[0].contains("sets no parameter"));
}

/// The work that has begun, and that which is done.
#[derive(Default)]
struct Counted(Mutex<[f64; 2]>);

impl Progress for Counted {
    fn add_work(&self, amount: f64) {
        self.0.lock().unwrap()[0] += amount;
    }

    fn advance(&self, amount: f64) {
        self.0.lock().unwrap()[1] += amount;
    }
}

#[test]
fn progress_counts_each_seed_at_each_size() {
    let counted = Arc::new(Counted::default());
    let mut options = options("case.nodes=5 fabric.switch_ports=8 fabric.routing=ecmp");
    options.progress = Some(counted.clone() as _);
    let two_sizes = CLUSTER.replace("size = '8G'", "sizes = ['1G', '8G']");
    Scenario::from_text(&two_sizes, options).unwrap().predict().unwrap();
    assert_eq!(*counted.0.lock().unwrap(), [30.0, 30.0]);
}

#[test]
fn a_large_diagnosis_on_static_routes_tries_dead_links() {
    let overrides =
        "node.gpus=2 rails.count=2 case.op=alltoall case.nodes=2048 fabric.routing=static";
    let cut = scenario(CLUSTER, &format!("{overrides} fabric.links_down=50% case.nodes=4200"));
    assert!(cut.predict().unwrap_err().message().contains("static routes go round dead links"));
    let diagnosis = scenario(CLUSTER, &format!("{overrides} case.measured_gbs=15")).diagnose();
    assert!(diagnosis.unwrap().causes.iter().any(|own| own.cause == "link-down"));
}

#[test]
fn a_node_with_no_rails_has_no_leaf_to_leave() {
    let node = "node.gpu = 'h100-sxm'\n[[case]]\nop = 'alltoall'\nnodes = 1\nsize = '1G'";
    let [hashed, plain] = ["fabric.routing=ecmp", ""].map(|own| by(Engine::Flow, node, own));
    assert_eq!(hashed.time_us, plain.time_us);
}

#[test]
fn dead_links_on_static_routes_are_tried_exactly_where_that_is_quick() {
    let site = "node.gpus=4 rails.count=4 case.op=alltoall case.nodes=32 fabric.routing=static fabric.switch_ports=32";
    let mut options = options(&format!("{site} fabric.links_down=10%"));
    options.seeds = Some(1);
    let cut = Scenario::from_text(CLUSTER, options).unwrap().predict().unwrap().results.remove(0);
    let measured = format!("{site} case.measured_gbs={}", cut.busbw_gbs);
    let causes = scenario(CLUSTER, &measured).diagnose().unwrap().causes;
    let dead_links = causes.iter().find(|own| own.cause == "link-down").unwrap();
    assert_within(dead_links.effects[0].busbw_gbs / cut.busbw_gbs, 0.999..=1.001);
    let faults = scenario(CLUSTER, site).suite(None).unwrap().faults;
    assert!(faults.iter().any(|own| own.fault == "link-down" && own.caught));
}
