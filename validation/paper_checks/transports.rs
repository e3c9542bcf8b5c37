//! Long links, Swift, HPCC and dragonflies, against measurements and BookSim 2 (at 28f4329).

use super::*;

#[test]
fn one_queue_pair_cannot_fill_50_km() {
    let far = "case.nodes=2 case.op=incast case.size=256M fabric.congestion_control=dcqcn \
               fabric.links=[['node0','a'],['node1','b'],{from='a',to='b',rate='800G',delay='245us'}]";
    for (engine, result) in
        [("packets", by_packets(HOSTS, far, 0)), ("flows", by_flows(HOSTS, far, 0))]
    {
        gate_near(
            "M1",
            &format!("One queue pair over 50 km, by {engine}, Gb/s"),
            32.0,
            8.0 * result.busbw_gbs,
            0.1,
        );
        assert_eq!(result.bottleneck.kind, "window");
    }
}

#[test]
fn tuned_dcqcn_drops_nothing_on_a_long_link() {
    // The measurement was over a minute, so what counts is the state that the senders settle into.
    // The report does not say how often a NIC may cut its rate. At the default of 4 us it cuts
    // dozens of times before the first cut can show, and the link swings between full and idle.
    for (what, round_trip_us, timer_ms, size, settled_ms) in
        [("50 km", 632.0, 5, "500MB", 1600..2000), ("500 km", 5179.0, 7, "200MB", 400..900)]
    {
        // Four senders of 16 queue pairs each, which start one after another as people would start them.
        let window = (100e3 / 8.0 * round_trip_us / 16.0 / 4178.0) as usize;
        let trip = |trips: f64| format!("{}us", trips * round_trip_us);
        let starts =
            [0.0, 10.0, 20.0, 30.0].map(|trips| format!("size='{size}',start='{}'", trip(trips)));
        let [delay, buffer, ecn_min, ecn_max] = [0.5, 2.5, 0.75, 1.5].map(trip);
        let keys = format!(
            "rails.rate=100G case.nodes=5 fabric.routing=ecmp fabric.flow_control=none fabric.first_timeout=off fabric.send_window={window} \
             fabric.links=[['node0','b'],['node1','a'],['node2','a'],['node3','a'],['node4','a'],\
             {{from='a',to='b',rate='100G',delay='{delay}',buffer='{buffer}',ecn_min='{ecn_min}',ecn_max='{ecn_max}'}}] \
             fabric.congestion_control=dcqcn fabric.dcqcn_least_kept=0.95 fabric.dcqcn_always_clamp=true fabric.dcqcn_rate_timer={timer_ms}ms {}",
            flows((0..64).map(|flow| (1 + flow / 16, 0, starts[flow / 16].as_str()))),
        );
        let result =
            run(HOSTS, Options { history_us: Some(1e3), ..options(&keys, Engine::Packet, 0) });
        let history = result.history.unwrap();
        let port = named(&history.ports, "a to b");
        let drops = result.counters.unwrap().drops as f64;
        gate("M2", &format!("4 senders into 100G over {what}: drops"), "0", drops, 0.0..=0.0);
        let rate = mean(&port.rate_gbit_s[settled_ms.clone()]);
        let verdict = if rate > 99.0 { "met" } else { "**missed**" };
        row("M2", &format!("The link's rate over {what}, Gb/s"), "99.99", rate, verdict);
        let longest = port.queue_bytes[settled_ms].iter().copied().max().unwrap();
        row(
            "M2",
            &format!("The longest queue over {what}, in round trips"),
            "about 1",
            longest as f64 / (100e3 / 8.0 * round_trip_us),
            "band",
        );
    }
}

#[test]
fn swift_carries_five_thousand_flows_to_one_host() {
    let keys = format!(
        "rails.rate=50G case.nodes=51 fabric.transport=selective-repeat fabric.flow_control=none fabric.congestion_control=swift fabric.buffer=32M {}",
        flows((0..5000).map(|flow| (1 + flow / 100, 0, "size='400K'")))
    );
    let with = |more: &str| {
        run(
            HOSTS,
            Options {
                history_us: Some(1e4),
                ..options(&format!("{keys} {more}"), Engine::Packet, 0)
            },
        )
    };
    let paced = with("");
    let history = paced.history.unwrap();
    let port = named(&history.ports, "leaf0 to node0.rail0");
    gate(
        "M9",
        "Swift, 5,000 flows to one 50G host, Gb/s",
        "49.5",
        mean(&port.rate_gbit_s[10..20]),
        47.0..=50.01,
    );
    let queue_us = port.queue_bytes[10..20].iter().map(|&bytes| bytes as f64 / 6250.0);
    row(
        "M9",
        "Its mean queue, us, against the round trip measured",
        "110",
        mean(&Vec::from_iter(queue_us)),
        "band",
    );
}

#[test]
fn hpcc_queues_by_its_additive_step() {
    for (additive, published, allowed) in [(150, "4", 0.0..=8.0), (300, "13", 7.0..=26.0)] {
        let keys = format!(
            "rails.rate=100G fabric.mtu=1000 case.op=incast case.nodes=17 case.size=8M fabric.congestion_control=hpcc fabric.hpcc_additive={additive}"
        );
        let history = sampled(HOSTS, &keys, 0, 1.0);
        let port = named(&history.ports, "leaf0 to node0.rail0");
        let queue = port.queue_bytes[..10_000].iter().map(|&bytes| bytes as f64 / 1e3).collect();
        let what =
            format!("HPCC, 16 to 1 with a step of {additive} B: 95th percentile of the queue, kB");
        gate("7", &what, published, quantile(queue, 0.95), allowed);
        gate(
            "7",
            "Use of the link, %",
            "95",
            mean(&port.rate_gbit_s[..10_000]),
            90.0..=f64::INFINITY,
        );
    }
}

#[test]
fn a_dragonfly_carries_what_booksim_does() {
    // The mean of what each host receives, as a share of its link.
    let received = |p: usize, routing: &str, traffic: &str| {
        let hosts = 2 * p * p * (2 * p * p + 1);
        let keys = format!(
            "rails.link=ib fabric.topology=dragonfly fabric.link_delay=100ns fabric.leaf_downlinks={p} fabric.routing={routing} case.nodes={hosts} {traffic}"
        );
        let history = sampled(HOSTS, &keys, 0, 20.0);
        let last_hops = history.ports.iter().filter(|port| port.name.contains("to node"));
        last_hops.map(|port| mean(&port.rate_gbit_s[3..7])).sum::<f64>() / hosts as f64 / 400.0
    };
    let uniform = flows((0..72).flat_map(|from| {
        (1..72).map(move |ahead| (from, (from + ahead * 29) % 72, "size='256K'"))
    }));
    let to_next_group = |p: usize| {
        let group = 2 * p * p;
        let hosts = group * (group + 1);
        let size = if p == 2 { "size='1M'" } else { "size='16K'" };
        let pairs = (0..hosts).flat_map(|from| {
            (0..group).map(move |place| {
                (from, (from / group * group + group + (from + place) % group) % hosts)
            })
        });
        flows(pairs.map(|(from, to)| (from, to, size)))
    };
    gate(
        "DF",
        "A dragonfly of 72, uniform traffic on direct routes",
        "0.94",
        received(2, "adaptive", &uniform),
        0.9..=1.0,
    );
    gate("DF", "Under UGAL", "0.96", received(2, "ugal", &uniform), 0.9..=1.0);
    gate_near(
        "DF",
        "Each group to the next, direct",
        0.125,
        received(2, "adaptive", &to_next_group(2)),
        0.01,
    );
    gate_near("DF", "On 1,056 hosts", 0.03125, received(4, "adaptive", &to_next_group(4)), 0.01);
    gate("DF", "On 72 under UGAL", "0.29", received(2, "ugal", &to_next_group(2)), 0.27..=0.5);
}
