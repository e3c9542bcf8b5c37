//! Topologies, routing, faults and sharing, in both engines.

use railcast::Engine::{Flow, Packet};

use crate::*;

/// Two leaves of eight hosts, each host writing to one under the other leaf.
const ACROSS: &str =
    "case.op=shift case.nodes=16 case.size=32M fabric.switch_ports=16 fabric.tiers=2";
/// The payload rate of a 400G InfiniBand link.
const GOODPUT: f64 = 50.0 * 4096.0 / 4122.0;

/// Asserts that both engines get this share of a link's rate.
#[track_caller]
fn both_get(overrides: &str, share: f64) {
    for engine in [Flow, Packet] {
        assert_within(by(engine, HOSTS, overrides).busbw_gbs / GOODPUT / share, 0.95..=1.001);
    }
}

#[test]
fn routing_that_spreads_gets_the_whole_bisection() {
    for routing in ["adaptive", "spray", "static", "flowlet"] {
        both_get(&format!("{ACROSS} fabric.routing={routing} fabric.spines=8"), 1.0);
    }
}

#[test]
fn oversubscription_binds_at_the_uplinks() {
    both_get(&format!("{ACROSS} fabric.leaf_downlinks=8 fabric.oversubscription=4:1"), 0.25);
    both_get(
        &format!("{ACROSS} fabric.leaf_downlinks=8 fabric.leaf_uplinks=2 fabric.uplink_rate=800G"),
        0.5,
    );
    let alltoall = on(
        "h100-sxm",
        "case.op=alltoall case.nodes=12 fabric.switch_ports=8 fabric.oversubscription=3",
    );
    assert_eq!(alltoall.bottleneck.kind, "fabric");
    assert!(alltoall.ceiling_reason.starts_with(
        "the 6 nodes on the first node's leaves must send 384 GiB through 16 x 50 GB/s"
    ));
    assert_within(alltoall.busbw_gbs / alltoall.ceiling_gbs, 0.7..=1.0);
}

#[test]
fn both_engines_hash_alike() {
    let ecmp = format!("{ACROSS} fabric.routing=ecmp");
    let [flow, packet] = [Flow, Packet].map(|engine| by(engine, HOSTS, &ecmp).busbw_gbs);
    assert!(flow < 0.51 * GOODPUT);
    assert_within(packet / flow, 0.7..=1.01);
}

#[test]
fn luck_is_reported_where_there_is_some() {
    let result = |overrides: &str| {
        scenario(HOSTS, &format!("{ACROSS} {overrides}")).predict().unwrap().results.remove(0)
    };
    let (hashed, adaptive) = (result("fabric.routing=ecmp"), result(""));
    let spread = hashed.spread.unwrap();
    assert!(spread.min_gbs < spread.max_gbs && spread.median_gbs == hashed.busbw_gbs);
    assert!(hashed.low_gbs / hashed.busbw_gbs < adaptive.low_gbs / adaptive.busbw_gbs);
    assert_eq!(adaptive.spread, None);
    assert!(result("fabric.placement=random fabric.oversubscription=3").spread.is_some());
}

#[test]
fn one_hash_on_every_tier_leaves_links_idle() {
    let links_used = |polarized: bool| {
        let tree = format!(
            "case.op=shift case.nodes=128 case.size=1 fabric.switch_ports=8 fabric.routing=ecmp fabric.polarized={polarized}"
        );
        by(Packet, HOSTS, &tree)
            .ports
            .unwrap()
            .iter()
            .filter(|port| port.name.contains("to core"))
            .count()
    };
    assert!(links_used(true) <= 32 && links_used(false) > 64);
}

#[test]
fn topologies_have_their_shapes() {
    let shape = |topology: &str| {
        let fabric = scenario(
            SITE,
            &format!("fabric.nodes=64 fabric.placement=packed fabric.topology={topology}"),
        )
        .describe()
        .unwrap();
        (fabric.leaves, fabric.spines, fabric.gpus_per_leaf_group)
    };
    assert_eq!(
        ["rail-optimized", "rail-only", "tor", "dual-plane", "single-switch"].map(shape),
        [(8, 4, 256), (4, 0, 512), (8, 4, 64), (16, 8, 256), (1, 0, 512)]
    );
}

#[test]
fn hosts_say_where_a_case_runs() {
    let time = |hosts: &str| {
        by(Flow, HOSTS, &format!("fabric.nodes=128 case.op=incast case.size=8 case.hosts={hosts}"))
            .time_us
    };
    assert_within(time("['n01','n40']") - time("['n01','n17']"), 0.899..=0.901);
    assert_eq!(time("['n128','n097']"), time("['left','right']"));
}

#[test]
fn traffic_that_cannot_be_routed_names_both_ends() {
    for engine in [Flow, Packet] {
        let error = |text: &str, overrides: &str| {
            try_by(engine, text, overrides).unwrap_err().message().to_owned()
        };
        let across_rails =
            "fabric.topology=rail-only case.op=flows case.flows=[{from=0,to=9}] case.size=1M";
        assert!(
            error(&site_hardware(), across_rails)
                .starts_with("no route from node 0, rail 0 to node 1, rail 1")
        );
        assert!(
            error(HOSTS, "case.nodes=2 case.size=1M fault={kind='rail-down',node=1,rail=0}")
                .starts_with("no route from node 0, rail 0 to node 1, rail 0")
        );
        let cut = format!("{ACROSS} fault={{kind='link-down',switch='spine0',at='100us'}}");
        let failed = by(engine, HOSTS, &cut);
        assert!(
            failed.notes.iter().any(|note| note.contains("ran out of retries sending to node"))
        );
    }
}

#[test]
fn a_dead_or_slow_link_costs_what_the_routing_cannot_make_up() {
    let with = |fault: &str| format!("{ACROSS} fabric.spines=8 fault={{kind='link-down',{fault}}}");
    both_get(&with("from='leaf0',to='spine3'"), 7.0 / 8.0);
    both_get(&with("switch='spine3'"), 7.0 / 8.0);
    both_get(&(with("from='leaf0',to='spine3',rate='200G'") + " fabric.routing=static"), 0.5);
    both_get(&(with("from='leaf0',to='spine3',rate='200G'") + " fabric.routing=spray"), 0.5);
    assert_within(
        by(Flow, HOSTS, &with("from='leaf0',to='spine3',rate='200G'")).busbw_gbs / GOODPUT,
        0.92..=0.9375,
    );
}

#[test]
fn a_fault_can_strike_mid_run() {
    // Half the bytes go at full rate, and the rest at a quarter.
    let half_way = 64.0 * 1024.0 * 1024.0 / GOODPUT / 1e3;
    both_get(
        &format!(
            "case.op=incast case.nodes=2 case.size=128M fault={{kind='slow-rail',node=1,rail=0,rate='100G',at='{half_way}us'}}"
        ),
        0.4,
    );
    let rerouted = by(
        Packet,
        HOSTS,
        &format!(
            "{ACROSS} fabric.spines=8 fabric.routing=static fault={{kind='link-down',switch='spine3',at='100us'}}"
        ),
    );
    let counters = rerouted.counters.unwrap();
    assert!(
        counters.drops > 0 && counters.retransmits > 0 && counters.timeouts == 0,
        "{counters:?}"
    );
}

#[test]
fn nccl_plans_around_a_rail_that_is_down_from_the_start_and_not_one_that_slows_later() {
    let rings = "case.algorithm=ring case.env.NCCL_NVLS_ENABLE=0";
    let share = |fault: &str| {
        on_site(&format!("{rings} fault={{{fault}}}")).busbw_gbs / on_site(rings).busbw_gbs
    };
    assert_within(share("kind='rail-down',node=1,rail=2"), 0.74..=0.76);
    assert_within(share("kind='slow-rail',node=1,rail=2,rate='200G'"), 0.86..=0.88);
    assert_within(share("kind='slow-rail',node=1,rail=2,rate='200G',at='1us'"), 0.49..=0.51);
}

#[test]
fn check_judges_against_the_design() {
    let figures = |overrides| {
        scenario(SITE, overrides)
            .check()
            .unwrap()
            .results
            .iter()
            .map(|row| (row.threshold_gbs, row.target_verdict))
            .collect::<Vec<_>>()
    };
    assert_eq!(figures("fault={kind='rail-down',rail=2}"), figures(""));
}

#[test]
fn jobs_that_run_together_share_only_what_they_both_use() {
    let jobs = |second: &str| {
        format!("{HOSTS}\nhosts = [0, 8]\ntogether = 'x'\n[[case]]\ntogether = 'x'\n{second}")
    };
    let thin = "fabric.nodes=16 fabric.tiers=2 fabric.leaf_downlinks=8 fabric.leaf_uplinks=1 case.size=256M";
    let alone = by(Flow, HOSTS, &format!("{thin} case.hosts=[0,8]")).busbw_gbs;
    for engine in [Flow, Packet] {
        let share = |second: &str| by(engine, &jobs(second), thin).busbw_gbs / alone;
        assert_within(share("hosts = [1, 2]"), 0.99..=1.01);
        assert_within(share("hosts = [1, 9]"), 0.5..=0.53);
        assert_within(share("hosts = [0, 8]"), 0.49..=0.52);
        // One raw flow beside four channels takes between a fifth (by flow) and half (by port).
        assert_within(share("hosts = [1, 9]\nop = 'shift'"), 0.5..=0.85);
    }
}

#[test]
fn a_mistake_in_a_fabric_is_named() {
    for (overrides, cause) in [
        ("fabric.routing=adaptve", "did you mean `adaptive`?"),
        ("fabric.switch=tomahawk5x", "did you mean `tomahawk-5`?"),
        ("fabric.oversubscription=2:0", "must be a ratio"),
        ("fabric.topology=graph", "needs `fabric.links`"),
        ("fabric.links=[['node0','node1']]", "must join a switch"),
        ("fabric.links=[['node0','a'],['node0','b'],['node1','a']]", "more than one cable"),
        ("fabric.sharp=true rails.link=roce", "needs lossless InfiniBand"),
        ("fabric.spines=5", "does not divide"),
        ("fault={kind='link-down'}", "needs just one of"),
        ("fault={kind='slow-rail',rail=0}", "needs the `rate`"),
        ("fault={kind='slow-rail',rail=0,rate='800G'}", "cannot be above"),
        ("fault={kind='rail-down',rail=4}", "a node has 4 rails"),
        ("fault={kind='rail-down',rail=0,node=2}", "the fabric has 2 nodes"),
        ("fault={kind='link-down',switch='spine99'}", "is named `spine99`"),
        ("case.op=flows", "needs `flows"),
        ("case.op=flows case.flows=[{from=0,to=16}]", "must be a rank from 0 to 15"),
        ("case.shift=1", "is only for `op = \"shift\"`"),
        ("fabric.credit=1K", "less than one packet"),
        ("rails.link=roce fabric.buffer=1M", "no room beside its headroom"),
    ] {
        let error =
            try_by(Packet, &site_hardware(), &format!("case.size=1K {overrides}")).unwrap_err();
        assert!(error.message().contains(cause), "{overrides}: {error}");
    }
}
