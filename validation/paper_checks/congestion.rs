//! PFC and DCQCN, against DCQCN (SIGCOMM 2015), HPCC (SIGCOMM 2019) and Meta's RoCE (SIGCOMM 2024).

use super::*;

const TESTBED: &str = include_str!("dcqcn-testbed.toml");
const DCQCN: &str = "fabric.congestion_control=dcqcn-paper";
const ONE_SWITCH: &str = "rails.rate=40G fabric.topology=single-switch fabric.switch_ports=32 fabric.mtu=1000 \
                          fabric.buffer=12MB fabric.buffer_alpha=1 fabric.congestion_control=dcqcn-paper";

/// The seeds whose hashes put so many of the testbed's flows on one of these two links.
fn seeds_that_split(
    traffic: &str,
    links: [&str; 2],
    most_on_one: u64,
) -> impl Iterator<Item = u64> {
    (0..200).filter(move |&seed| {
        let ports = by_packets(TESTBED, &format!("{traffic} case.size=1"), seed).ports.unwrap();
        ports
            .iter()
            .filter(|port| links.contains(&port.name.as_str()))
            .map(|port| port.port_xmit_packets)
            .max()
            == Some(most_on_one)
    })
}

/// Each flow's Gb/s on the wire, over a span of milliseconds.
fn rates(overrides: &str, seed: u64, span: std::ops::Range<usize>) -> Vec<f64> {
    sampled(TESTBED, overrides, seed, 1000.0)
        .queue_pairs
        .iter()
        .map(|flow| mean(&flow.rate_gbit_s[span.clone()]))
        .collect()
}

#[test]
fn buffer_thresholds() {
    let pfc =
        Scenario::from_text(TESTBED, Options::default()).unwrap().describe().unwrap().pfc.unwrap();
    gate_near("1", "Static PFC threshold, kB", 24.47, pfc.even_share_bytes / 1e3, 0.001);
    gate_near("1", "Highest ECN threshold, kB", 21.75, pfc.ecn_below_bytes / 1e3, 0.001);
}

#[test]
fn pfc_shares_by_port_and_dcqcn_by_flow() {
    let [together, apart] =
        [3, 2].map(|most| seeds_that_split("", ["l3 to t4", "l4 to t4"], most).next().unwrap());
    let shares = rates("", together, 10..30);
    gate_near("2", "Parking lot split 3+0: H4, Gb/s", 20.0, shares[3], 0.1);
    gate_near("2", "The other three together", 20.0, shares[..3].iter().sum(), 0.1);
    let shares = rates("", apart, 10..30);
    gate_near("2", "Split 2+1: H4", 13.3, shares[3], 0.1);
    gate(
        "2",
        "H4 over the best of the others",
        "above 1",
        shares[3] / shares[..3].iter().copied().fold(0.0, f64::max),
        0.9..=f64::INFINITY,
    );
    gate(
        "2",
        "Drops",
        "0",
        by_packets(TESTBED, "", together).counters.unwrap().drops as f64,
        0.0..=0.0,
    );

    let shares = rates(&format!("{DCQCN} case.size=400MB"), together, 100..250);
    gate_near("4", "With DCQCN: the slowest flow, Gb/s", 10.0, quantile(shares.clone(), 0.0), 0.15);
    gate_near("4", "The fastest", 10.0, quantile(shares.clone(), 0.99), 0.15);
    let squares: Vec<f64> = shares.iter().map(|share| share * share).collect();
    gate(
        "4",
        "Fairness index",
        "equal shares",
        mean(&shares).powi(2) / mean(&squares),
        0.98..=f64::INFINITY,
    );
}

#[test]
fn pfc_has_victims_and_dcqcn_has_none() {
    let incast = |senders: &[usize]| flows(senders.iter().map(|&from| (from, 0, "start=0")));
    // How the flows hash beyond T1 moves the victim between 6 and 13, so the median needs many seeds.
    let seeds: Vec<u64> =
        seeds_that_split(&incast(&[5, 6, 7, 8]), ["t1 to l1", "t1 to l2"], 2).take(31).collect();
    let victim = |senders: &[usize],
                  [own, others]: [&str; 2],
                  settings: &str,
                  span: std::ops::Range<usize>,
                  seeds: &[u64]| {
        let mut all: Vec<_> = senders.iter().map(|&from| (from, 0, others)).collect();
        all.insert(4, (9, 10, own));
        quantile(
            seeds
                .iter()
                .map(|&seed| {
                    rates(&format!("{} {settings}", flows(all.clone())), seed, span.clone())[4]
                })
                .collect(),
            0.5,
        )
    };
    let [few, more] = [&[5, 6, 7, 8][..], &[5, 6, 7, 8, 11, 12]];
    let [alone, crowded] = [few, more]
        .map(|senders| victim(senders, ["size='60MB'", "size='60MB'"], "", 5..20, &seeds));
    gate("3", "The victim's median, Gb/s, where 20 are free", "10", alone, 8.0..=12.0);
    advisory("3", "With two more senders under T3", 4.5, crowded);
    let [alone, crowded] = [few, more].map(|senders| {
        victim(senders, ["size='1GB'", "size='300MB'"], DCQCN, 100..200, &seeds[..5])
    });
    gate("4", "The victim with DCQCN, Gb/s", "about 20", alone, 16.0..=f64::INFINITY);
    // The paper claims no fall. A rise is what fair shares give: the two flows on the victim's
    // uplink go from a quarter of the receiver's link each to a sixth.
    let change = 100.0 * (crowded / alone - 1.0);
    gate("4", "Its change with two more senders, %", "no fall", change, -15.0..=f64::INFINITY);
    gate_near("4", "Its rate then, against its fair share", 40.0 - 2.0 * 40.0 / 6.0, crowded, 0.15);
}

#[test]
fn dcqcn_converges() {
    let two = format!(
        "{ONE_SWITCH} case.nodes=3 {}",
        flows([(1, 0, "size='1200MB'"), (2, 0, "size='1200MB',start='10ms'")])
    );
    let history = sampled(HOSTS, &two, 0, 1000.0);
    let [first, second] = [0, 1].map(|flow| &history.queue_pairs[flow].rate_gbit_s);
    let is_fair =
        |&at: &usize| [first[at], second[at]].iter().all(|rate| (18.0..=22.0).contains(rate));
    gate(
        "5",
        "Milliseconds to a fair millisecond",
        "under 100",
        (10..400).find(is_fair).unwrap() as f64 - 9.0,
        0.0..=100.0,
    );
    let [first, second] = [first, second].map(|rates| mean(&rates[110..400]));
    gate(
        "5",
        "The first flow's share after that, %",
        "50",
        100.0 * first / (first + second),
        45.0..=55.0,
    );
    gate("5", "Use of the link, %", "full", 100.0 * (first + second) / 40.0, 98.0..=f64::INFINITY);
    let qcn_like = "fabric.dcqcn_byte_counter=150kB fabric.dcqcn_rate_timer=1.5ms fabric.ecn_min=40kB fabric.ecn_max=40kB \
                    fabric.ecn_probability=1 fabric.dcqcn_gain=0.0625 fabric.dcqcn_always_clamp=false";
    let history = sampled(HOSTS, &format!("{two} {qcn_like}"), 0, 1000.0);
    let [first, second] = [0, 1].map(|flow| mean(&history.queue_pairs[flow].rate_gbit_s[20..110]));
    row(
        "5",
        "The larger share with the paper's untuned settings, %",
        "unequal",
        100.0 * first.max(second) / (first + second),
        "advisory",
    );
}

#[test]
fn dcqcn_keeps_an_incast_full_and_its_queue_short() {
    let incast = |senders: usize| {
        let settings = "fabric.ecn_on=departure fabric.dcqcn_always_clamp=false";
        let overrides = format!(
            "{ONE_SWITCH} {settings} case.op=incast case.nodes={} case.size={}MB",
            senders + 1,
            3000 / senders
        );
        let history = sampled(HOSTS, &overrides, 0, 100.0);
        let port = named(&history.ports, "leaf0 to node0.rail0");
        let queue = port.queue_bytes[2500..5000].iter().map(|&bytes| bytes as f64 / 1e3).collect();
        (100.0 * mean(&port.rate_gbit_s[2500..5000]) / 40.0, quantile(queue, 0.95))
    };
    let results = [2, 4, 8, 16, 20].map(incast);
    gate(
        "6",
        "Least use of the link over 2 to 20 senders, %",
        "over 97.5",
        quantile(results.map(|result| result.0).into(), 0.0),
        97.5..=f64::INFINITY,
    );
    gate(
        "6",
        "95th percentile of the queue with 2 senders, kB",
        "under 100",
        results[0].1,
        0.0..=100.0,
    );
    gate("6", "With 20 senders", "76.6 (not reproduced)", results[4].1, 0.0..=260.0);
}

#[test]
fn connectx_recovers_slowly_and_queues_long() {
    let rack = "rails.rate=25G fabric.topology=single-switch fabric.mtu=1000 fabric.link_delay=1.25us fabric.buffer=32M \
                fabric.congestion_control=dcqcn fabric.ecn_min=100kB fabric.ecn_max=400kB case.nodes=10";
    let visited = sampled(
        HOSTS,
        &format!("{rack} {}", flows([(1, 0, "size='30MB'"), (2, 0, "size='1MB',start='1ms'")])),
        0,
        100.0,
    );
    let gone = visited.queue_pairs[1].rate_gbit_s.iter().rposition(|&rate| rate > 0.0).unwrap();
    row(
        "8",
        "A long flow 2 ms after a 1 MB flow has left, Gb/s",
        "under 25",
        visited.queue_pairs[0].rate_gbit_s[gone + 20],
        "advisory",
    );
    let joined =
        flows((1..=8).map(|from| {
            (from, 0, if from == 1 { "size='30MB'" } else { "size='5MB',start='1ms'" })
        }));
    advisory(
        "8",
        "The queue when seven senders join, kB",
        550.0,
        by_packets(HOSTS, &format!("{rack} {joined}"), 0).counters.unwrap().max_queue_bytes as f64
            / 1e3,
    );
    let starts: Vec<String> = (10..60).map(|at| format!("size=1000,start='{at}ms'")).collect();
    let mixed = flows(
        [(1, 0, "size='120MB'"), (2, 0, "size='120MB'")]
            .into_iter()
            .chain(starts.iter().map(|start| (3, 0, start.as_str()))),
    );
    let mice = by_packets(HOSTS, &format!("{rack} {mixed}"), 0).flows.unwrap().split_off(2);
    advisory(
        "8",
        "A 1 kB flow beside two elephants, 95th percentile, us",
        35.0,
        quantile(mice.iter().map(|flow| flow.finish_us - flow.start_us).collect(), 0.95),
    );
}

#[test]
fn a_collectives_window_stops_pfc() {
    // NCCL has at most 1 MiB in flight from each sender here; a leaf pauses an input at 20 MiB.
    let fabric = "case.nodes=17 fabric.placement=spread fabric.switch_ports=4 fabric.leaf_downlinks=9 fabric.leaf_uplinks=2 \
                  fabric.routing=adaptive fabric.buffer=128M fabric.xoff=20M";
    let pauses = |traffic: &str| {
        by_packets(HOSTS, &format!("{fabric} {traffic}"), 0).counters.unwrap().pause_frames as f64
    };
    gate(
        "11",
        "Pause frames, 16 to 1 streaming",
        "some",
        pauses("case.op=incast case.size=64M fabric.send_window=65536"),
        1.0..=f64::INFINITY,
    );
    gate(
        "11",
        "Pause frames, NCCL gather",
        "none",
        pauses("case.op=gather case.size=1088M"),
        0.0..=0.0,
    );
    let slow = by_packets(
        HOSTS,
        &format!("{fabric} case.op=gather case.size=1088M fabric.nic_drain=100G"),
        0,
    );
    let paused: Vec<_> = slow.ports.unwrap().into_iter().filter(|port| port.rx_pause > 0).collect();
    assert_eq!(paused.iter().map(|port| &port.name).collect::<Vec<_>>(), ["leaf0 to node0.rail0"]);
    gate(
        "11",
        "Time paused by a receiver cut to a quarter, %",
        "75",
        100.0 * paused[0].rx_pause_duration_us / slow.time_us,
        72.0..=78.0,
    );
}
