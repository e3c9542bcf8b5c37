//! The packet engine: against the flow engine, and in what only it can show.

use railcast::Engine::{Flow, Packet};
use railcast::ErrorKind;

use crate::*;

const INCAST: &str = "rails.link=roce case.op=incast case.nodes=9 case.size=8M fabric.congestion_control=none fabric.xoff=64K";

/// Five switches in a ring, each host writing to the one two switches on.
const RING: &str = "case.op=shift case.shift=2 case.size=16M rails.link=roce fabric.congestion_control=none fabric.xoff=32K \
                    fabric.links=[['a','b'],['b','c'],['c','d'],['d','e'],['e','a'],\
                    ['node0','a'],['node1','b'],['node2','c'],['node3','d'],['node4','e']]";

#[test]
fn the_engines_agree_on_the_reference_site() {
    for (sizes, allowed) in [("['1G']", 0.03), ("[8,'4K','256K','4M','64M']", 0.15)] {
        let [flow, packet] = [Flow, Packet]
            .map(|engine| try_by(engine, SITE, &format!("case.sizes={sizes}")).unwrap());
        for (flow, packet) in flow.iter().zip(&packet) {
            assert!(
                (packet.time_us / flow.time_us - 1.0).abs() <= allowed,
                "{} against {}: {flow:?}",
                packet.time_us,
                flow.time_us
            );
        }
    }
}

#[test]
fn the_engines_agree_on_other_uncongested_collectives() {
    for overrides in [
        "case.algorithm=ring",
        // Two children crowd their parent's link, so ACKs that queue with data cost a tree 8% more.
        "case.algorithm=tree fabric.ack_class=control",
        "case.algorithm=nvlstree",
        "case.op=all_gather rails.link=roce",
        "case.op=broadcast fabric.routing=spray",
        "case.op=alltoall case.gpus_per_node=2",
        "case.op=sendrecv fabric.topology=dual-plane",
        "case.op=reduce_scatter node.gpu=a100-sxm rails.rate=200G rails.gdr=false",
        "fabric.sharp=true case.algorithm=collnetchain",
        "fabric.sharp=true case.algorithm=collnetdirect",
        "fabric.sharp=true case.algorithm=nvls",
    ] {
        let [flow, packet] = [Flow, Packet].map(|engine| {
            try_by(
                engine,
                &site_hardware(),
                &format!("case.nodes=4 case.sizes=['1G',64,'64K','1M','16M'] {overrides}"),
            )
            .unwrap()
        });
        for (flow, packet) in flow.iter().zip(&packet) {
            let allowed = if flow.size_bytes >= 1 << 30 { 0.03 } else { 0.15 };
            let error = packet.time_us / flow.time_us - 1.0;
            assert!(error.abs() <= allowed, "{overrides} at {}: {error:+.3}", flow.size_bytes);
        }
    }
}

#[test]
fn pfc_drops_only_when_headroom_is_short() {
    let enough = by(Packet, HOSTS, INCAST).counters.unwrap();
    assert!(enough.pause_frames > 0 && enough.drops == 0);
    let short = by(
        Packet,
        HOSTS,
        &format!("{INCAST} fabric.headroom=8K fabric.timeout=100us fabric.routing=ecmp"),
    );
    let counters = short.counters.unwrap();
    assert!(counters.drops > 0 && counters.retransmits >= counters.drops);
    assert!(short.notes.iter().any(|note| note.contains("`fabric.headroom` is too small")));
}

#[test]
fn credit_waits_show_upstream_of_the_bottleneck() {
    let result = by(Packet, HOSTS, "case.op=incast case.nodes=5 case.size=8M");
    for port in result.ports.unwrap() {
        let is_sender = port.name.ends_with("to leaf0") && !port.name.starts_with("node0");
        // A sender has the link for a quarter of the time, and a tick is 8 B at 50 GB/s.
        assert_within(
            port.xmit_wait_us / result.time_us,
            if is_sender { 0.7..=0.76 } else { 0.0..=0.0 },
        );
        assert_within(f64::from(port.port_xmit_wait) - port.xmit_wait_us * 6250.0, -1.0..=1.0);
    }
}

#[test]
fn dcqcn_trades_pauses_for_marks() {
    let long = format!("{INCAST} case.size=64M fabric.xoff=1M");
    let paused = by(Packet, HOSTS, &long).counters.unwrap();
    assert_eq!((paused.ecn_marks, paused.cnps), (0, 0));
    for control in ["dcqcn", "dcqcn-paper"] {
        let marked = by(Packet, HOSTS, &format!("{long} fabric.congestion_control={control}"))
            .counters
            .unwrap();
        assert!(
            0 < marked.cnps
                && marked.cnps <= marked.ecn_marks
                && marked.pause_us < paused.pause_us / 2.0,
            "{marked:?}"
        );
    }
}

#[test]
fn a_run_out_of_retries_still_gives_its_counters() {
    let result = by(Packet, HOSTS, "case.op=incast case.nodes=2 case.size=1K fabric.loss=1");
    let counters = result.counters.unwrap();
    assert_eq!((counters.drops, counters.timeouts, result.busbw_gbs), (8, 8, 0.0));
    assert_within(result.time_us / 8.0 / 4.295e6, 0.999..=1.001);
    assert!(
        result
            .notes
            .iter()
            .any(|note| note.contains("node1.rail0 ran out of retries sending to node0.rail0"))
    );
}

#[test]
fn a_deadlock_is_reported_with_its_cycle() {
    for flow_control in ["credit", "pfc"] {
        let error = try_by(
            Packet,
            HOSTS,
            &format!("{RING} fabric.flow_control={flow_control} fabric.watchdog=off fabric.virtual_lanes=1"),
        )
        .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Failed);
        assert!(
            error.message().starts_with("deadlock")
                && error.message().ends_with("a to b, b to c, c to d, d to e, e to a"),
            "{error}"
        );
    }
    let rescued = by(
        Packet,
        HOSTS,
        &format!(
            "{RING} fabric.watchdog=100us fabric.timeout=1ms fabric.routing=ecmp fabric.retries=100 fabric.virtual_lanes=1"
        ),
    );
    assert!(rescued.busbw_gbs > 0.0 && rescued.counters.unwrap().watchdog_flushes > 0);
    assert!(rescued.notes.iter().any(|note| note.contains("watchdog ended a deadlock")));
}

#[test]
fn the_flow_engine_says_what_it_cannot_judge() {
    let sends_to_packets = |engine, overrides: &str| {
        by(engine, HOSTS, &format!("case.nodes=9 case.size=1M {overrides}"))
            .notes
            .iter()
            .any(|note| note.contains("use the packet engine"))
    };
    for overrides in ["case.op=incast", "fabric.flow_control=none"] {
        assert!(
            sends_to_packets(Flow, overrides) && !sends_to_packets(Packet, overrides),
            "{overrides}"
        );
    }
    assert!(!sends_to_packets(Flow, "") && !sends_to_packets(Flow, "case.op=shift"));
}

#[test]
fn a_history_accounts_for_every_byte() {
    let mut options = options(INCAST);
    (options.engine, options.history_us) = (Packet, Some(10.0));
    let history = Scenario::from_text(HOSTS, options)
        .unwrap()
        .predict()
        .unwrap()
        .results
        .remove(0)
        .history
        .unwrap();
    let received = |series: &railcast::Series| series.rate_gbit_s.iter().sum::<f64>() * 10e3 / 8.0;
    assert_within(
        history.queue_pairs.iter().map(received).sum::<f64>() / (8.0 * 2048.0 * 4178.0),
        0.99..=1.001,
    );
    let last_hop = history.ports.iter().find(|port| port.name == "leaf0 to node0.rail0").unwrap();
    assert!(
        last_hop.queue_bytes[5..100].iter().all(|&queue| queue > 0)
            && last_hop.rate_gbit_s[5..100].iter().all(|&rate| rate > 395.0)
    );
}

#[test]
fn too_many_hops_are_refused_before_any_is_run() {
    let error = try_by(Packet, HOSTS, "case.op=shift case.nodes=4096 case.size=1T").unwrap_err();
    assert!(error.message().contains("past the limit of 1.0e11; raise --max-hops"), "{error}");
}

#[test]
fn adaptive_routing_goes_round_dead_links_of_upper_tiers_in_both_engines() {
    let keys = "case.op=shift case.shift=128 case.nodes=256 case.size=16M \
                fabric.switch_ports=16 fabric.tiers=3 fabric.links_down=5%";
    let [flow, packet] = [Engine::Flow, Engine::Packet].map(|engine| by(engine, HOSTS, keys));
    assert_within(flow.busbw_gbs / packet.busbw_gbs, 0.9..=1.1);
}

#[test]
fn a_payload_that_takes_several_ways_is_counted_once() {
    let sent = |keys: &str| {
        let mut options = options(&format!("case.nodes=2 case.size=1G {keys}"));
        options.explain = true;
        let mut report = Scenario::from_text(HOSTS, options).unwrap().predict().unwrap();
        report.results.remove(0).explain.unwrap().rail_bytes
    };
    for keys in ["", "library.env.NCCL_IB_QPS_PER_CONNECTION=4", "fabric.topology=dual-plane"] {
        assert_eq!(sent(keys), [1 << 30], "{keys}");
    }
}

#[test]
fn packets_sent_again_that_outlast_the_call_are_no_part_of_its_load() {
    let mut options = options(
        "node.gpu=a100-sxm node.gpus=5 rails.count=6 rails.rate=25G rails.link=efa \
         fabric.topology=tor fabric.switch_ports=16 fabric.routing=flowlet \
         fault=[{kind='link-down',switch='spine0'},{kind='slow-rail',rail=2,rate='10G',at='20us'}] \
         case.nodes=3 case.op=incast case.size=44864 fabric.first_timeout=30us",
    );
    (options.engine, options.seeds, options.explain) = (Packet, Some(1), true);
    let mut report = Scenario::from_text("[[case]]", options).unwrap().predict().unwrap();
    let row = report.results.remove(0);
    assert!(row.counters.unwrap().retransmits > 0);
    let link = &row.explain.unwrap().links[0];
    assert!(link.bytes >= 14 * 44864 && link.rate_gbs < link.line_gbs.unwrap(), "{link:?}");
}
