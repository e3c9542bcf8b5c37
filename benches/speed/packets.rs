//! The packet engine: beside htsim, on two threads, and with fast-forward.

use std::process::{Command, Stdio};
use std::time::Instant;

use railcast::{Options, Prediction, Scenario};

use crate::{FAT_TREE, SITE, by_packets, verdict};

/// The programs `htsim_roce` of csg-htsim and `htsim_uec` of uet-htsim.
const CSG: &str = "RAILCAST_BENCH_CSG_HTSIM";
const UET: &str = "RAILCAST_BENCH_UET_HTSIM";
const HOSTS: &str = "node = { gpu = 'h100-sxm', gpus = 1 }\nrails = { count = 1, rate = '400G', link = 'roce' }\nfabric.link_delay = '1us'\n";

/// With its seconds.
fn run(text: &str, options: Options, threads: usize) -> (Vec<Prediction>, f64) {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("there are threads");
    let start = Instant::now();
    let answer = pool.install(|| Scenario::from_text(text, options)?.predict());
    (answer.expect("the job runs").results, start.elapsed().as_secs_f64())
}

fn options(overrides: &str) -> Options {
    by_packets(&Vec::from_iter(overrides.split_whitespace().map(String::from)))
}

fn hops(results: &[Prediction]) -> f64 {
    results.iter().flat_map(|own| &own.counters).map(|own| own.packet_hops as f64).sum()
}

/// Millions of data hops a second, in the best of two runs.
fn rate(text: &str, overrides: &str, threads: usize) -> f64 {
    let once = |_| run(text, options(overrides), threads);
    (0..2).map(once).map(|(results, seconds)| hops(&results) / seconds / 1e6).fold(0.0, f64::max)
}

/// The seconds that htsim takes for flows of so many bytes, if its program is given.
fn htsim(
    variable: &str,
    hosts: usize,
    flows: &[[usize; 2]],
    bytes: usize,
    flags: &str,
    topology: &str,
) -> Option<f64> {
    let folder = tempfile::tempdir().expect("there is room");
    let lines = flows
        .iter()
        .zip(1..)
        .map(|([from, to], id)| format!("{from}->{to} id {id} start 0 size {bytes}\n"));
    let matrix =
        format!("Nodes {hosts}\nConnections {}\n{}", flows.len(), lines.collect::<String>());
    for (name, text) in [("flows.cm", matrix.as_str()), ("fabric.topo", topology)] {
        std::fs::write(folder.path().join(name), text).expect("there is room");
    }
    let mut command = Command::new(std::env::var_os(variable)?);
    command.args(format!("-tm flows.cm -linkspeed 400000 -end 20000 -seed 1 {flags}").split(' '));
    let start = Instant::now();
    assert!(
        command.current_dir(&folder).stdout(Stdio::null()).status().expect("it starts").success()
    );
    Some(start.elapsed().as_secs_f64())
}

fn beside(name: &str, ours: f64, theirs: Option<f64>, goal: f64) {
    let Some(theirs) = theirs else {
        return println!("{name:58} {ours:9.1} M hops a second; set {CSG} and {UET} for its goal");
    };
    let met = if ours >= goal * theirs { "met" } else { "MISSED" };
    println!(
        "{name:58} {ours:9.1} M hops a second, {:.0} times htsim's {theirs:.2}, goal {goal}: {met}",
        ours / theirs
    );
}

/// Every host of a three-tier fat tree writes to the one opposite.
fn report_fat_tree(ports: usize, goal: f64) {
    let hosts = ports.pow(3) / 4;
    let shift = FAT_TREE.split("# Hosts 64").next().expect("the shift comes first");
    let overrides = format!(
        "fabric.nodes={hosts} fabric.switch_ports={ports} fabric.mtu=4000 fabric.xoff=60kB case.size=20MB"
    );
    let flows = Vec::from_iter((0..hosts).map(|from| [from, (from + hosts / 2) % hosts]));
    let flags = format!(
        "-nodes {hosts} -mtu 4000 -hop_latency 1 -strat ecmp_host -paths 1 -queue_type lossless_input -q 1000 -pfc_thresholds 12 15"
    );
    let theirs = htsim(CSG, hosts, &flows, 2_000_000, &flags, "")
        .map(|seconds| (hosts * 500 * 6) as f64 / seconds / 1e6);
    let ours = rate(shift, &overrides, 1);
    beside(&format!("a shift on a fat tree of {hosts} hosts"), ours, theirs, goal);
    if hosts == 1024 {
        let gain = rate(shift, &overrides, 2) / ours;
        verdict(
            &format!("  on two threads, which are {gain:.2} times as fast"),
            1.0 / gain,
            1.0 / 1.6,
            "times",
        );
    }
}

/// On two tiers, with leaves of so many hosts.
fn report_ultra_ethernet(
    name: &str,
    hosts: usize,
    on_a_leaf: usize,
    flows: Vec<[usize; 2]>,
    bytes: usize,
) {
    let tier = "Downlink_speed_Gbps 400\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 0";
    let topology = format!(
        "Nodes {hosts}\nTiers 2\nPodsize {hosts}\n\nTier 0\nOversubscribed 1\n{tier}\nRadix_Down {on_a_leaf}\nRadix_Up {on_a_leaf}\n\nTier 1\n{tier}\nRadix_Down {}\n",
        hosts / on_a_leaf
    );
    let listed =
        Vec::from_iter(flows.iter().map(|[from, to]| format!("{{ from = {from}, to = {to} }}")))
            .join(", ");
    let text = format!(
        "{HOSTS}[[case]]\nop = 'flows'\nnodes = {hosts}\nsize = {bytes}\nflows = [{listed}]"
    );
    let overrides = format!(
        "fabric.design=ultra-ethernet fabric.switch_delay=0us fabric.leaf_downlinks={on_a_leaf} fabric.leaf_uplinks={on_a_leaf}"
    );
    let links =
        flows.iter().map(|[from, to]| if from / on_a_leaf == to / on_a_leaf { 2 } else { 4 });
    let all_hops = (links.sum::<usize>() * bytes / 4096) as f64;
    let theirs = htsim(UET, hosts, &flows, bytes, "-topo fabric.topo -mtu 4160", &topology)
        .map(|seconds| all_hops / seconds / 1e6);
    beside(name, rate(&text, &overrides, 1), theirs, 50.0);
}

pub fn report_all() {
    report_fat_tree(8, 30.0);
    report_fat_tree(16, 100.0);
    let each = |hosts: usize, to: fn(usize) -> usize| {
        Vec::from_iter((0..hosts).map(|from| [from, to(from) % hosts]))
    };
    report_ultra_ethernet(
        "Ultra Ethernet, a shift on 128 hosts",
        128,
        16,
        each(128, |from| from + 64),
        4 << 20,
    );
    report_ultra_ethernet(
        "Ultra Ethernet, a permutation on 1,024",
        1024,
        32,
        each(1024, |from| 33 * from + 97),
        2 << 20,
    );
    let pairs = (0..128).flat_map(|from| (1..128).map(move |step| [from, (from + step) % 128]));
    report_ultra_ethernet("Ultra Ethernet, all to all on 128", 128, 16, pairs.collect(), 128 << 10);
    let on_512 = format!("{HOSTS}[[case]]\nnodes = 512");
    let quiet = rate(
        &on_512,
        "fabric.leaf_downlinks=32 fabric.leaf_uplinks=32 fabric.routing=static case.op=shift case.size=16M",
        1,
    );
    let congested = rate(
        &on_512,
        "fabric.leaf_downlinks=32 fabric.leaf_uplinks=8 case.op=alltoall case.size=64M",
        1,
    );
    verdict(
        &format!("a quiet shift ({quiet:.1}) against a congested alltoall ({congested:.1})"),
        quiet / congested,
        2.0,
        "times",
    );
}

pub fn report_fast_forward() {
    let two_nodes = "node.gpu = 'h100-sxm'\nrails = { count = 4, rate = '400G' }\n[[case]]\nnodes = 2\nsize = '16G'";
    for (name, text, overrides) in [
        ("the reference site", SITE, ""),
        ("a ring", two_nodes, "case.algorithm=ring"),
        ("a tree", two_nodes, "case.algorithm=tree"),
        (
            "a ring under DCQCN",
            two_nodes,
            "case.algorithm=ring rails.link=roce fabric.topology=tor fabric.leaf_downlinks=4 fabric.leaf_uplinks=2",
        ),
        (
            "a ring with a fault",
            two_nodes,
            "case.algorithm=ring fault={kind='slow-rail',node=1,rail=3,rate='100G',at='50ms'}",
        ),
    ] {
        let [(exact, exact_s), (quick, quick_s)] = [false, true].map(|fast_forward| {
            let mut options = options(overrides);
            options.fast_forward = fast_forward;
            run(text, options, 1)
        });
        let error = |figure: fn(&Prediction) -> f64| {
            let pairs = exact.iter().zip(&quick).filter(|own| figure(own.0) > 0.0);
            pairs
                .map(|(exact, quick)| 100.0 * (figure(quick) / figure(exact) - 1.0).abs())
                .fold(0.0, f64::max)
        };
        fn counted(own: &Prediction) -> &railcast::Counters {
            own.counters.as_ref().expect("packets are counted")
        }
        let counters: [fn(&Prediction) -> f64; 4] = [
            |own| counted(own).packet_hops as f64,
            |own| counted(own).acks as f64,
            |own| counted(own).ecn_marks as f64,
            |own| counted(own).cnps as f64,
        ];
        verdict(
            &format!("fast-forward on {name}, against {exact_s:.1} s"),
            quick_s,
            exact_s / 30.0,
            "s",
        );
        verdict("  its error in time", error(|own| own.time_us), 1.0, "%");
        verdict(
            "  its worst error in a counter",
            counters.map(error).into_iter().fold(0.0, f64::max),
            10.0,
            "%",
        );
    }
}
