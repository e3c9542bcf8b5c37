//! Transports, traffic classes, designs, and the shapes of fabric beyond one Clos.

use railcast::Engine::{Flow, Packet};
use railcast::Render;
use rayon::prelude::*;

use crate::*;

const CLOS: &str = "fabric.tiers=2 fabric.leaf_downlinks=4 fabric.leaf_uplinks=4 fabric.spines=4";

/// Two hosts write 32 MiB each to a third, as jobs of these classes. Returns when each ends.
fn finishes(engine: Engine, classes: &str) -> [f64; 2] {
    let job = |from: usize, class: &str| {
        format!(
            "op = 'flows'\nnodes = 3\nflows = [{{ from = {from}, to = 0 }}]\nsize = '32M'\ntogether = 't'\nclass = '{class}'"
        )
    };
    let text = format!("{HOSTS}\n{}\n[[case]]\n{}", job(1, "first"), job(2, "second"));
    let results = try_by(engine, &text, &format!("fabric.classes=[{classes}]")).unwrap();
    let alone = results[0].sharing.as_ref().unwrap().alone_us;
    [0, 1].map(|job| results[job].time_us / alone)
}

#[test]
fn classes_share_a_link_by_priority_and_by_weight() {
    for engine in [Flow, Packet] {
        for (weight, first) in [("'strict'", 1.0), ("3", 4.0 / 3.0), ("1", 2.0)] {
            let own =
                finishes(engine, &format!("{{name='first',weight={weight}}},{{name='second'}}"));
            assert_within(own[0] / first, 0.97..=1.03);
            assert_within(own[1], 1.95..=2.05);
        }
    }
}

#[test]
fn selective_repeat_sends_again_only_what_was_lost() {
    let [go_back_n, selective] = ["go-back-n", "selective-repeat"].map(|transport| {
        let keys = format!(
            "case.op=incast case.nodes=2 case.size=64M rails.link=roce fabric.routing=ecmp fabric.loss=0.002 \
             fabric.link_delay=2us fabric.timeout=100us fabric.transport={transport}"
        );
        let counters = by(Packet, HOSTS, &keys).counters.unwrap();
        counters.retransmits as f64 / counters.drops as f64
    });
    assert!(go_back_n > 50.0 && selective < 1.5, "{go_back_n}, {selective}");
}

#[test]
fn trimming_reports_a_loss_where_a_drop_leaves_it_to_a_timer() {
    let [trimmed, dropped] = [true, false].map(|trims| {
        let keys = format!("case.op=incast case.nodes=33 case.size=1M fabric.design=ultra-ethernet fabric.trimming={trims}");
        by(Packet, HOSTS, &keys).counters.unwrap()
    });
    assert!(
        trimmed.trims > 0 && trimmed.naks == trimmed.trims && trimmed.drops == 0,
        "{trimmed:?}"
    );
    assert!(dropped.trims == 0 && dropped.drops > 0, "{dropped:?}");
}

#[test]
fn each_congestion_control_runs_its_own_rule() {
    let mut queues: Vec<u64> = ["none", "dcqcn", "rtt", "nscc", "rccc", "hpcc", "swift"]
        .map(|control| {
            let keys = format!("case.op=incast case.nodes=9 case.size=8M rails.link=roce fabric.congestion_control={control}");
            let result = by(Packet, HOSTS, &keys);
            let counters = result.counters.unwrap();
            assert!(result.busbw_gbs > 0.0 && counters.acks > 0);
            assert_eq!(counters.grants > 0, control == "rccc");
            assert!(control != "rtt" || result.notes.iter().any(|note| note.contains("stand-in")));
            counters.max_queue_bytes + counters.packet_hops + counters.acks + counters.ecn_marks
        })
        .into();
    queues.sort();
    queues.dedup();
    assert_eq!(queues.len(), 7);
}

#[test]
fn bit_errors_lose_packets_unless_the_link_sends_them_again() {
    let [plain, retried] = [false, true].map(|retries| {
        let keys = format!(
            "case.op=incast case.nodes=2 case.size=64M fabric.design=ultra-ethernet fabric.bit_error_rate=1e-7 fabric.link_retry={retries}"
        );
        by(Packet, HOSTS, &keys).counters.unwrap()
    });
    // 16,384 packets of 33,000 bits each cross two links.
    assert_within(plain.drops as f64, 80.0..=140.0);
    assert_within(retried.link_retries as f64, 80.0..=140.0);
    assert_eq!(retried.drops, 0);
}

#[test]
fn both_engines_lose_time_to_bit_errors() {
    for (design, rate) in [("infiniband", 1e-5), ("infiniband", 1e-4), ("roce", 1e-7)] {
        let keys = format!("case.op=shift case.nodes=8 case.size=8M {CLOS} fabric.design={design}");
        let healthy = by(Flow, HOSTS, &keys).busbw_gbs;
        let [flow, packet] = [Flow, Packet]
            .map(|engine| by(engine, HOSTS, &format!("{keys} fabric.bit_error_rate={rate}")));
        assert!(flow.busbw_gbs < 0.9 * healthy);
        assert_within(packet.busbw_gbs, flow.low_gbs..=flow.high_gbs);
    }
}

#[test]
fn flaps_cost_in_proportion_to_their_rate() {
    let cost = |design: &str, per_day: usize| {
        let keys = format!(
            "case.op=shift case.nodes=8 case.size=64M {CLOS} fabric.design={design} \
             fault={{kind='link-down',from='leaf0',to='spine1',at='200us',until='2s',per_day={per_day}}}"
        );
        let report = scenario(HOSTS, &keys).predict().unwrap();
        assert!(report.to_text().contains("of the throughput"));
        report.results[0].flaps.clone().unwrap()
    };
    let [rare, often] = [10, 1000].map(|per_day| cost("ultra-ethernet", per_day));
    assert_within(often.throughput_lost_percent / rare.throughput_lost_percent, 99.9..=100.1);
    // A quarter of the leaf's uplinks are gone for two seconds.
    assert_within(rare.lost_us_each, 0.4e6..=0.65e6);
    assert!(cost("infiniband", 10).lost_us_each > rare.lost_us_each);
}

#[test]
fn sites_are_limited_by_the_links_between_them() {
    let sites =
        "case.op=shift case.nodes=16 case.size=64M fabric.sites={count=2,links=2,distance='20m'}";
    for engine in [Flow, Packet] {
        assert_within(by(engine, HOSTS, sites).busbw_gbs, 12.0..=12.5);
    }
    let checked =
        scenario(HOSTS, &format!("{sites} case.op=alltoall case.size=1G case.target_gbs=32"))
            .check()
            .unwrap();
    assert!(checked.to_text().contains("fabric.sites.links="), "{}", checked.to_text());
}

#[test]
fn hardware_counts_planes_copper_long_optics_and_power() {
    let prices = std::env::temp_dir().join(format!("railcast-prices-{}.toml", std::process::id()));
    let list = "switch = 1000\nnic = 100\ncable = 1\noptic = 10\ncopper = 2\nlong_optic = 50\n[watts]\nswitch = 500\nnic = 20\noptic = 5";
    std::fs::write(&prices, list).unwrap();
    let keys = format!(
        "case.op=shift case.nodes=16 case.size=1M case.target_gbs=1 {CLOS} fabric.planes=2 fabric.cable=['copper','optical'] \
         fabric.sites={{count=2,links=4,distance='1km'}}"
    );
    let search =
        scenario(HOSTS, &keys).search(&railcast::Vary::new(["rails.count=1"]), Some(&prices));
    let parts = search.unwrap().designs.remove(0).hardware.unwrap();
    std::fs::remove_file(prices).unwrap();
    // Each plane of each site has 2 leaves, 4 spines and 8 cables between them.
    assert_eq!((parts.switches, parts.copper_cables, parts.long_optics), (24, 32, 8));
    assert_eq!((parts.cables, parts.optics), (32 + 32 + 4, 64 + 8));
    assert_eq!(parts.cost, Some(24_000.0 + 1600.0 + 64.0 + 36.0 + 640.0 + 400.0));
    assert_eq!(parts.watts, Some(12_000.0 + 320.0 + 360.0));
}

#[test]
fn a_mistake_in_a_transport_is_named() {
    for (keys, words) in [
        ("fabric.design=ultra", "ultra-ethernet"),
        ("fabric.bit_error_rate=1", "at most 1e-4"),
        (
            "fault={kind='rail-down',rail=0,at='1us',until='60s',per_day=2000}",
            "longer than the day",
        ),
        ("fabric.planes=0", "planes"),
        ("fabric.sites={count=2}", "needs `links` and a `distance`"),
        ("fabric.sites={links=2,distance='far'}", "such as \"300m\""),
        ("case.class=gold", "gold"),
        ("fabric.classes=[{name='a'},{name='A'}]", "different names"),
        ("fault={kind='port-down',plane=1}", "plane"),
        ("fault={kind='rail-down',rail=0,at='2ms',until='1ms'}", "until"),
    ] {
        let message = complaint(HOSTS, &format!("case.nodes=2 case.size=1M {keys}"));
        assert!(message.contains(words), "{keys}: {message}");
    }
}

fn random_keys(dice: &mut Dice) -> String {
    let transport = dice.pick(&[
        "design=infiniband", "design=roce", "design=spectrum-x", "design=ultra-ethernet", "design=mrc",
        "design=roce fabric.flow_control=none fabric.buffer=2M",
        "design=roce fabric.transport=selective-repeat fabric.routing=adaptive",
        "design=roce fabric.congestion_control=hpcc",
        "design=roce fabric.transport=selective-repeat fabric.flow_control=none fabric.congestion_control=swift",
        "design=ultra-ethernet fabric.congestion_control=rccc",
        "design=ultra-ethernet fabric.trimming=false",
    ]);
    let clos = "fabric.tiers=2 fabric.leaf_downlinks=4 fabric.leaf_uplinks=2 fabric.spines=2";
    let (shape, [near, far]) = match dice.below(5) {
        0 => (
            "fabric.topology=dragonfly fabric.leaf_downlinks=2 fabric.group_switches=2".into(),
            ["leaf0", "leaf1"],
        ),
        1 => (format!("{clos} fabric.planes=2"), ["leaf0", "spine1"]),
        2 => (format!("{clos} fabric.sites={{links=4,distance='300m'}}"), ["leaf0", "spine1"]),
        _ => (clos.into(), ["leaf0", "spine1"]),
    };
    let mut fault = || {
        let at = 5 + dice.below(100);
        let until = at + 1 + dice.below(300);
        let span = dice.pick(&[String::new(), format!(",until='{until}us'")]);
        let node = dice.below(12);
        let what = dice.pick(&[
            format!("'link-down',from='{near}',to='{far}'"),
            format!("'link-down',from='{near}',to='{far}',rate='25G'"),
            format!("'link-down',switch='{far}'"),
            format!("'rail-down',node={node},rail=0"),
            format!("'port-down',node={node},rail=0,plane=0"),
            format!("'bit-errors',from='{near}',to='{far}',bit_error_rate=1e-6"),
        ]);
        format!("{{kind={what},at='{at}us'{span}}}")
    };
    let faults = format!("fault=[{},{}]", fault(), fault());
    let op = dice.pick(&["incast", "permutation", "alltoall", "all_reduce"]);
    let size = 1 + dice.below(3 << 20);
    format!("fabric.{transport} {shape} {faults} case.nodes=12 case.op={op} case.size={size}")
}

/// A packet run fails if its bytes do not add up, or if it deadlocks. `SCENARIOS` asks for more.
#[test]
fn bytes_are_conserved_and_nothing_deadlocks_under_any_transport_with_faults() {
    let wanted: u64 = std::env::var("SCENARIOS").map_or(300, |count| count.parse().unwrap());
    let finishes = |seed: u64| {
        let keys = random_keys(&mut Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let [by_packets, _] = [Packet, Flow].map(|engine| match try_by(engine, HOSTS, &keys) {
            Ok(results) => results[0].busbw_gbs > 0.0,
            Err(error) => panic!("{engine:?}: {error}\n{keys}"),
        });
        by_packets
    };
    // The rest lose a NIC or a leaf for good, and give up.
    let finished = (0..wanted).into_par_iter().filter(|&seed| finishes(seed)).count();
    assert!(2 * finished as u64 > wanted, "{finished}");
}
