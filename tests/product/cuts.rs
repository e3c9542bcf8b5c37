//! Ceilings at the cuts of the fabric, what would lift them, and the keys that shape them.

use railcast::{Checked, Render, TargetVerdict, Vary};

use crate::*;

const SPINE_7_TO_1: &str = include_str!("../cases/fabric/spine-7-to-1.toml");
const IGNORED_LEAF: &str = include_str!("../cases/fabric/ignored-leaf.toml");
/// Hosts of one 400G NIC, so that the arithmetic is plain.
const ALLTOALL: &str = "case.op=alltoall case.size=1G";

fn on_hosts(overrides: &str) -> Prediction {
    by(Engine::Flow, HOSTS, &format!("{ALLTOALL} {overrides}"))
}

fn checked(text: &str, overrides: &str) -> Checked {
    scenario(text, overrides).check().unwrap().results.remove(0)
}

fn needs(row: &Checked) -> Vec<String> {
    row.needs.iter().flatten().map(|need| need.overrides().join(" ")).collect()
}

/// The alltoall ceiling where `inside` of so many ranks are behind links of so many GB/s.
fn bound(inside: usize, ranks: usize, gbs: f64) -> f64 {
    gbs * (ranks - 1) as f64 / (inside * (ranks - inside)) as f64
}

#[track_caller]
fn assert_ceiling(result: &Prediction, gbs: f64, words: &str) {
    let reason = &result.ceiling_reason;
    assert!((result.ceiling_gbs / gbs - 1.0).abs() < 1e-9, "not {gbs}: {reason}");
    assert!(reason.contains(words), "{reason}");
}

/// A graph with so many nodes on each of the leaves `l0`, `l1`... and these other cables.
fn graph(nodes_on_leaves: &[usize], trunks: &[(String, String, usize)]) -> String {
    let mut links = Vec::new();
    for (leaf, &nodes) in nodes_on_leaves.iter().enumerate() {
        for _ in 0..nodes {
            links.push(format!("['node{}','l{leaf}']", links.len()));
        }
    }
    for (from, to, count) in trunks {
        links.push(format!("{{from='{from}',to='{to}',count={count}}}"));
    }
    format!("fabric.links=[{}]", links.join(","))
}

/// Two halves of so many leaves, each under a switch of its own, with a bridge between those.
fn dumbbell(leaves: usize, nodes: usize, uplinks: usize, bridge: usize) -> String {
    let mut trunks = vec![("s0".into(), "s1".into(), bridge)];
    for leaf in 0..2 * leaves {
        trunks.push((format!("l{leaf}"), format!("s{}", leaf % 2), uplinks));
    }
    graph(&vec![nodes; 2 * leaves], &trunks)
}

#[test]
fn a_target_behind_thin_spines_is_impossible_and_needs_spine_uplinks() {
    let row = checked(SPINE_7_TO_1, "");
    assert_ceiling(
        &row.prediction,
        bound(1792, 32768, 256.0 * 50.0),
        "the 224 nodes behind spine0-spine31",
    );
    assert_within(row.prediction.ceiling_gbs, 7.555..=7.565);
    assert_eq!(row.target_verdict, Some(TargetVerdict::Impossible));
    assert_eq!(needs(&row), ["fabric.spine_uplinks=24"]);
    let description = scenario(SPINE_7_TO_1, "").describe().unwrap();
    assert_eq!(description.tier_oversubscription, [1.0, 7.0]);
    assert!(description.to_text().contains("leaves 1:1, spines 7:1 as cabled"));
}

#[test]
fn pods_and_higher_blocks_are_cut_off() {
    let pods = "fabric.switch_ports=8 fabric.spine_uplinks=1 case.nodes=56";
    assert_ceiling(&on_hosts(pods), bound(28, 56, 4.0 * 50.0), "the 28 nodes behind spine0-spine3");
    let same = on_hosts("fabric.switch_ports=8 fabric.spine_oversubscription=7 case.nodes=56");
    assert_eq!(same.time_us, on_hosts(pods).time_us);
    // Two nodes a leaf, three leaves a pod and three pods a block, each with a third of the uplinks.
    let four_tiers =
        on_hosts("fabric.switch_ports=4 fabric.spine_uplinks=1 fabric.tiers=4 case.nodes=36");
    assert_ceiling(&four_tiers, bound(18, 36, 2.0 * 50.0), "the 18 nodes behind core");
    let planes = on_hosts(&format!("{pods} fabric.topology=dual-plane"));
    assert_ceiling(&planes, bound(28, 56, 8.0 * 25.0), "8 x 25 GB/s");
}

#[test]
fn a_pod_takes_whole_leaf_groups_unless_that_costs_a_tier() {
    let keys = "node.gpus=4 rails.count=4 fabric.switch_ports=8 fabric.spine_uplinks=2";
    let ratios = |nodes: usize| {
        let overrides = format!("{keys} case.nodes={nodes}");
        scenario(HOSTS, &overrides).describe().unwrap().tier_oversubscription
    };
    assert_eq!((ratios(32), ratios(48)), (vec![1.0, 2.0], vec![1.0, 3.0]));
    let notes = on_hosts(&format!("{keys} case.nodes=12")).notes;
    assert!(notes.iter().any(|note| note.contains("uses 4 of its 6 downlinks")), "{notes:?}");
}

#[test]
fn every_leaf_group_is_cut_off_and_not_only_the_first() {
    let leaves = "fabric.nodes=32 fabric.leaf_downlinks=8 fabric.leaf_uplinks=2";
    let fullest = on_hosts(&format!("{leaves} case.hosts=[0,8,9,10,11,12,16,17,24,25]"));
    assert_ceiling(&fullest, bound(5, 10, 100.0), "the 5 nodes behind leaf1");
    let fault = "fault={kind='link-down',from='leaf2',to='spine0'}";
    let damaged = on_hosts(&format!("{leaves} {fault}"));
    assert_ceiling(&damaged, bound(8, 32, 50.0), "the 8 nodes behind leaf2");
    let plane = on_hosts(&format!("{leaves} {fault} fabric.topology=dual-plane"));
    assert_ceiling(&plane, bound(8, 32, 75.0), "3 x 25 GB/s");
    let shift = on_hosts(&format!("{leaves} case.op=shift"));
    assert_ceiling(&shift, 100.0 / 8.0, "2 x 50 GB/s");
}

#[test]
fn a_graph_is_cut_where_it_is_narrowest() {
    for leaves in [2, 8] {
        let result = on_hosts(&dumbbell(leaves, 2, 2, 1));
        assert_ceiling(&result, bound(2 * leaves, 4 * leaves, 50.0), "through 50 GB/s");
    }
    let link = |from: usize, to: usize, count| (format!("l{from}"), format!("l{to}"), count);
    // No switch is above the others here, so only the search finds the thin place.
    let chain: Vec<_> = (0..13).map(|at| link(at, at + 1, if at == 4 { 1 } else { 4 })).collect();
    assert_ceiling(&on_hosts(&graph(&[2; 14], &chain)), bound(10, 28, 50.0), "behind l");
    // Two switches each joined to three others: 28 hops on 12 links is tighter than any cut.
    let mut bipartite = Vec::new();
    for from in 0..2 {
        bipartite.extend((2..5).map(|to| link(from, to, 1)));
    }
    let sum = 12.0 * 50.0 * 19.0 / (28.0 * 16.0);
    assert_ceiling(&on_hosts(&graph(&[4; 5], &bipartite)), sum, "counting each hop");
}

#[test]
fn the_ceiling_allows_for_nvlink_and_for_sharp() {
    // One rail is thin, but software could forward over NVLink to the other.
    let links = "fabric.links=[['node0.rail0','a'],['node1.rail0','b'],['node0.rail1','c'],['node1.rail1','d'],\
                 {from='a',to='b',rate='100G'},['c','d']]";
    let rails = on_hosts(&format!("node.gpus=2 rails.count=2 {links} case.op=sendrecv"));
    assert_ceiling(&rails, 62.5, "50 GB/s + 12.5 GB/s");
    let thin = "case.op=all_reduce fabric.nodes=16 fabric.leaf_downlinks=4 fabric.leaf_uplinks=1 fabric.uplink_rate=100G";
    let factor = 2.0 * 15.0 / 16.0;
    assert_ceiling(
        &on_hosts(thin),
        factor * 4.0 * 12.5 / 6.0,
        "the 4 leaf groups must receive 6 GiB",
    );
    assert_ceiling(
        &on_hosts(&format!("{thin} fabric.sharp=true")),
        factor * 12.5,
        "must send 1 GiB",
    );
}

#[test]
fn a_result_that_is_clamped_to_its_ceiling_says_so() {
    let thin = "fabric.switch_ports=16 fabric.leaf_downlinks=8 fabric.leaf_uplinks=2 case.shortcuts=sample";
    for (nodes, is_clamped) in [(200, false), (500, true)] {
        let result = on_hosts(&format!("{thin} case.nodes={nodes}"));
        let is_noted = result.notes.iter().any(|note| note.contains("clamped to the ceiling"));
        assert_eq!(is_noted, is_clamped);
        assert_eq!(result.busbw_gbs > result.ceiling_gbs * (1.0 - 1e-9), is_clamped);
    }
}

#[test]
fn needs_and_search_try_uplinks_and_the_nvlink_domain() {
    assert_eq!(needs(&checked(IGNORED_LEAF, "case.target_gbs=30")), ["fabric.leaf_uplinks=8"]);
    let thin =
        format!("{ALLTOALL} fabric.nodes=48 fabric.switch_ports=16 fabric.oversubscription=7");
    let row = checked(HOSTS, &format!("{thin} case.target_gbs=40"));
    assert_eq!(needs(&row), ["fabric.oversubscription=1"]);
    let bridge = format!("{ALLTOALL} {} fabric.uplink_rate=400G", dumbbell(2, 2, 2, 1));
    assert_eq!(
        needs(&checked(HOSTS, &format!("{bridge} case.target_gbs=30"))),
        ["fabric.uplink_rate=800G"]
    );

    let rack = "node.gpu = 'gb200'\nnode.nvlink_domain_nodes = 1\nrails.count = 4\n[[case]]\nop = 'alltoall'\nnodes = 4\nsize = '1G'\ntarget_gbs = 500";
    assert_eq!(needs(&checked(rack, "")), ["node.nvlink_domain_nodes=4"]);
    assert!(needs(&checked(rack, "node.gpu=b200 node.gpus=4")).is_empty());

    let least = |text: &str, overrides: &str, key: &str| {
        let search = scenario(text, overrides).search(&Vary::default(), None).unwrap();
        search.designs[search.least_in_range.unwrap()].set[key].clone()
    };
    assert_eq!(least(rack, "", "node.nvlink_domain_nodes"), 4);
    assert_eq!(least(HOSTS, &format!("{thin} case.target_gbs=40"), "fabric.oversubscription"), 1);
}

#[test]
fn a_stated_leaf_is_built_though_one_switch_would_hold_the_nodes() {
    assert_within(
        by(Engine::Flow, IGNORED_LEAF, "fabric.congestion_control=none").busbw_gbs,
        15.5..=16.1,
    );
    let shape = |text: &str, overrides: &str| {
        let fabric = scenario(text, overrides).describe().unwrap();
        (fabric.leaves, fabric.tier_oversubscription)
    };
    assert_eq!(shape(IGNORED_LEAF, ""), (4, vec![4.0]));
    assert_eq!(shape(HOSTS, "fabric.nodes=64 fabric.oversubscription=3"), (2, vec![3.0]));
    assert_eq!(shape(HOSTS, "fabric.nodes=16 fabric.leaf_downlinks=4"), (4, vec![1.0]));
    assert_eq!(shape(HOSTS, "fabric.nodes=64 fabric.leaf_uplinks=8"), (2, vec![7.0]));
    // Spines with two uplinks have six ports left, too few for eight leaves.
    let spines = "fabric.nodes=32 fabric.switch_ports=8 fabric.spine_uplinks=2";
    assert_eq!(shape(HOSTS, spines), (8, vec![1.0, 3.0]));
}

#[test]
fn stating_a_default_changes_nothing() {
    for size in ["case.nodes=12", "case.nodes=20", "case.nodes=80"] {
        let size = format!("fabric.switch_ports=16 {size}");
        let plain = on_hosts(&size);
        let stated = on_hosts(&format!(
            "{size} fabric.oversubscription=1 fabric.spine_oversubscription=1 fabric.spine_uplinks=8 \
             fabric.uplink_rate=400G fabric.topology=rail-optimized fabric.placement=packed \
             fabric.routing=adaptive fabric.flow_control=credit fabric.congestion_control=none"
        ));
        assert_eq!((stated.time_us, stated.notes), (plain.time_us, plain.notes));
    }
}

#[test]
fn a_key_that_cannot_matter_is_named() {
    let two_tiers = "case.nodes=16 fabric.leaf_downlinks=4";
    let cables = dumbbell(1, 2, 1, 1);
    for (base, key, why) in [
        ("case.nodes=4", "oversubscription=4", "passes between switches"),
        ("case.nodes=4 fabric.nodes=512", "oversubscription=4", "passes between switches"),
        ("case.nodes=4", "spines=2", "passes between switches"),
        ("case.nodes=4", "routing=static", "passes between switches"),
        ("case.nodes=4", "placement=random", "fit on one switch"),
        ("case.nodes=4 fabric.tiers=1", "leaf_downlinks=2", "tiers is 1"),
        ("case.nodes=4 fabric.topology=single-switch", "tiers=2", "single-switch"),
        ("case.nodes=4 fabric.topology=single-switch", "placement=spread", "single-switch"),
        (&cables, "leaf_uplinks=1", "gives every cable"),
        (&cables, "placement=spread", "gives every cable"),
        (two_tiers, "spine_uplinks=4", "no tier above"),
        ("case.nodes=8 fabric.switch_ports=8 fabric.nodes=64", "spine_uplinks=1", "one pod"),
        (two_tiers, "polarized=true", "does not hash"),
        (two_tiers, "sharp_trees=1", "sharp is off"),
        (two_tiers, "ecn_min=1K", "no congestion control"),
        (two_tiers, "xoff=1M", "by credits"),
        (two_tiers, "ack_every=4K", "only the packet engine"),
    ] {
        let result = on_hosts(&format!("{base} fabric.{key}"));
        let start = format!("fabric.{} has no effect", key.split('=').next().unwrap());
        let is_named = |note: &String| note.starts_with(&start) && note.contains(why);
        assert!(result.notes.iter().any(is_named), "{key}: {:?}", result.notes);
        assert_within(result.time_us / on_hosts(base).time_us, 0.999..=1.001);
    }
    let rounded = on_hosts(&format!("{two_tiers} fabric.oversubscription=3"));
    assert!(rounded.notes.iter().any(|note| note.contains("a full leaf give 4:1")));
}

#[test]
fn switches_that_were_only_assumed_can_be_left_out() {
    let shown =
        |overrides: &str| scenario(SITE, overrides).describe().unwrap().without_assumed_switches();
    let assumed = shown("fabric.nodes=64");
    assert!(assumed.switches_are_assumed);
    assert!(!assumed.to_html().contains("leaves") && !assumed.to_html().contains("spine"));
    assert!(shown("fabric.leaf_uplinks=16").to_html().contains("spine0"));
}

/// The kind of an oversubscribed fabric, and its keys.
fn draw_fabric(dice: &mut Dice) -> (&'static str, String) {
    let rails = dice.pick(&[1, 2, 4]);
    let node = format!("node.gpus={rails} rails.count={rails}");
    let topology = dice.pick(&["rail-optimized", "tor", "dual-plane", "graph"]);
    if topology == "graph" {
        let leaves = 2 + dice.below(5);
        let cables = dumbbell(leaves, 2 + dice.below(2), dice.pick(&[1, 2, 4]), 1 + dice.below(4));
        return (topology, format!("{node} {cables}"));
    }
    let leaves_in_group = if topology == "tor" { 1 } else { rails };
    let per_leaf = dice.pick(&[2, 3, 4, 6]);
    let downlinks = per_leaf * rails / leaves_in_group;
    let placement = dice.pick(&["packed", "spread", "random"]);
    let (groups, above) = if dice.below(2) == 0 {
        let uplinks = 1 + dice.below(downlinks / 2);
        (2 + dice.below(5), format!("fabric.tiers=2 fabric.leaf_uplinks={uplinks}"))
    } else {
        let spine_uplinks = 1 + dice.below(2);
        let ports = 6 + dice.below(5);
        let groups_in_pod = (ports - spine_uplinks) / leaves_in_group;
        let uplinks = 1 + dice.below(downlinks.min(ports - 1));
        let keys = format!(
            "fabric.tiers=3 fabric.switch_ports={ports} fabric.spine_uplinks={spine_uplinks} fabric.leaf_uplinks={uplinks}"
        );
        (groups_in_pod + 1 + dice.below(groups_in_pod + 1), keys)
    };
    let nodes = groups * per_leaf - dice.below(per_leaf);
    let used = nodes - dice.below(2) * dice.below(nodes / 3 + 1);
    let keys = format!(
        "{node} fabric.topology={topology} fabric.placement={placement} fabric.leaf_downlinks={downlinks} \
         {above} fabric.nodes={nodes} case.nodes={used}"
    );
    (topology, keys)
}

#[test]
fn where_a_cut_limits_an_alltoall_its_ceiling_is_close() {
    const DRAWS: usize = 80;
    let mut dice = Dice(15);
    let mut limited = Vec::new();
    let mut loose = Vec::new();
    for _ in 0..DRAWS {
        let (topology, keys) = draw_fabric(&mut dice);
        let result = on_hosts(&format!("{keys} rails.link=ib case.size=4G"));
        if result.bottleneck.kind == "fabric" {
            limited.push(topology);
            let ratio = result.ceiling_gbs / result.busbw_gbs;
            if ratio > 1.25 {
                loose.push(format!("{ratio:.2}, {:?}: {keys}", result.bottleneck));
            }
        }
    }
    assert!(loose.is_empty(), "{loose:#?}");
    assert!(limited.len() >= DRAWS * 3 / 4, "{}", limited.len());
    for topology in ["rail-optimized", "tor", "dual-plane", "graph"] {
        assert!(limited.iter().filter(|own| **own == topology).count() >= 8, "{topology}");
    }
}
