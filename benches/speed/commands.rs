//! Whole commands, each in a process of its own and on one thread.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use wait_timeout::ChildExt;

use crate::import::log;
use crate::{scale, verdict};

pub const JOB: &str = "RAILCAST_BENCH_ONE_THREAD";
/// The program of an earlier release, to time beside this one.
const BEFORE: &str = "RAILCAST_BENCH_BEFORE";
const CLUSTER: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n[[case]]\nop = 'alltoall'\nnodes = 32\nsize = '8G'\n";
const MESH: &str = "node.gpu = 'mi300x'\nrails = { count = 8, rate = '400G', link = 'roce' }\n[[case]]\nnodes = 2\nsize = '8G'\n";
/// A run is stopped after this long, and counts as taking it.
const PATIENCE: Duration = Duration::from_secs(40);

/// In the job's own process.
pub fn run(line: &str) {
    let arguments =
        Vec::from_iter(line.split_whitespace().chain(["--threads", "1"]).map(Into::into));
    let status = railcast::cli::main(Vec::new(), &arguments);
    std::fs::write("peak", scale::peak_mib().unwrap_or(f64::NAN).to_string())
        .expect("its folder is there");
    std::process::exit(status.into());
}

/// Of each host alone, and with its neighbour.
fn write_logs(folder: &Path, nodes: usize) -> std::io::Result<()> {
    std::fs::create_dir(folder)?;
    let runs = (0..nodes).flat_map(|host| [vec![host], vec![host, (host + 1) % nodes]]);
    runs.zip(0..).try_for_each(|(hosts, number)| {
        std::fs::write(folder.join(format!("{number}.log")), log(&hosts, 1.0))
    })
}

/// The seconds and the MiB of a command on the scenario `site.toml`; by this build, unless another `program` is given.
fn timed(scenario: &str, line: &str, program: Option<&Path>) -> [f64; 2] {
    let folder = tempfile::tempdir().expect("there is room");
    std::fs::write(folder.path().join("site.toml"), scenario).expect("there is room");
    if let Some(nodes) =
        line.strip_prefix("accept").and_then(|rest| rest.rsplit('=').next()?.parse().ok())
    {
        write_logs(&folder.path().join("logs"), nodes).expect("there is room");
    }
    let mut command = Command::new(
        program.map_or_else(|| std::env::current_exe().expect("it has a path"), Into::into),
    );
    match program {
        Some(_) => command.args(line.split_whitespace()).env("RAYON_NUM_THREADS", "1"),
        None => command.env(JOB, line),
    };
    let start = Instant::now();
    let mut child = command
        .current_dir(&folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("it starts");
    match child.wait_timeout(PATIENCE).expect("it is our child") {
        Some(status) => assert!(matches!(status.code(), Some(0 | 1)), "{line}: {status}"),
        None => child.kill().expect("it is our child"),
    }
    let seconds = start.elapsed().as_secs_f64();
    child.wait().expect("it has ended");
    [
        seconds,
        std::fs::read_to_string(folder.path().join("peak"))
            .map_or(f64::NAN, |mib| mib.parse().expect("it is a number")),
    ]
}

/// Questions that once took minutes.
pub fn report_slow_ones() {
    let before = std::env::var_os(BEFORE).map(PathBuf::from);
    let slow = "--set case.target_gbs=60 --set case.measured_gbs=25";
    let narrow = "--set case.nodes=1024 --set case.size=4G --set case.target_gbs=30 --set fabric.switch_ports=32 --set fabric.tiers=3 --set fabric.spine_uplinks=4";
    let million = "predict site.toml --set fabric.switch_ports=128 --set case.nodes=131072 --set case.size=16G";
    for (name, scenario, line, gain) in [
        ("diagnose an alltoall on 32 nodes", CLUSTER, format!("diagnose site.toml {slow}"), 10.0),
        ("its page", CLUSTER, format!("check site.toml --html page.html {slow}"), 10.0),
        ("calibrate it", CLUSTER, "calibrate site.toml --set case.measured_gbs=46".into(), 10.0),
        (
            "diagnose two MI300X nodes",
            MESH,
            "diagnose site.toml --set case.measured_gbs=120".into(),
            10.0,
        ),
        (
            "an alltoall on 1,024 nodes",
            CLUSTER,
            "predict site.toml --set case.nodes=1024".into(),
            10.0,
        ),
        ("check it through narrow spines", CLUSTER, format!("check site.toml {narrow}"), 10.0),
        (
            "all_reduce on a million GPUs",
            CLUSTER,
            format!("{million} --set case.op=all_reduce"),
            3.0,
        ),
        (
            "all_gather on a million GPUs",
            CLUSTER,
            format!("{million} --set case.op=all_gather"),
            3.0,
        ),
    ] {
        let [seconds, mib] = timed(scenario, &line, None);
        let name = format!("{name} ({mib:.0} MiB)");
        match &before {
            Some(program) => {
                verdict(&name, seconds, timed(scenario, &line, Some(program))[0] / gain, "s")
            }
            None => println!("{name:58} {seconds:9.3} s; set {BEFORE} for its goal"),
        }
    }
}

/// Each command over operations, libraries and topologies, one of them changed at a time.
pub fn report_all_sizes() {
    let setups = [
        "case.op=alltoall",
        "case.op=all_reduce",
        "case.op=all_gather fabric.topology=tor fabric.oversubscription=3",
        "case.op=alltoall rails.link=roce",
        "case.op=alltoall rails.link=roce fabric.routing=ecmp",
        "case.op=all_reduce rails.link=roce fabric.routing=ecmp fabric.topology=tor",
        "case.op=alltoall fabric.routing=static",
        "case.op=alltoall library.name=textbook",
        "case.op=alltoall library.name=hccl",
        "case.op=all_reduce node.gpu=mi300x",
        "case.op=all_reduce library.name=hccl",
    ];
    let commands = [
        "predict",
        "describe",
        "check --html page.html --set case.target_gbs=45",
        "baseline",
        "suite",
        "accept logs",
        "sweep --vary rails.count=4,8",
        "search --set case.target_gbs=45",
        // So slow that it is outside every range, and each cause is tried.
        "diagnose --set case.measured_gbs=5",
        "calibrate --set case.measured_gbs=45",
    ];
    let jobs =
        Vec::from_iter(setups.iter().flat_map(|setup| commands.map(|command| (setup, command))));
    let report = |&(setup, command): &(&&str, &str)| {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        // The logs of an acceptance bring their own cases.
        let (scenario, size_key) = match verb {
            "accept" => (CLUSTER.split("[[case]]").next().unwrap_or(CLUSTER), "fabric.nodes"),
            _ => (CLUSTER, "case.nodes"),
        };
        let keys = setup.split(' ').filter(|key| verb != "accept" || !key.starts_with("case."));
        let sets: String = keys.map(|own| format!(" --set {own}")).collect();
        let figures = [4, 32, 256, 1024].map(|nodes| {
            timed(
                scenario,
                &format!("{verb} site.toml {rest}{sets} --set {size_key}={nodes}"),
                None,
            )
        });
        let seconds = figures.map(|own| own[0]);
        let mib = figures.iter().map(|own| own[1]).fold(0.0, f64::max);
        let grows_evenly = seconds
            .windows(2)
            .zip([12.0, 12.0, 6.0])
            .all(|(pair, most)| pair[1] <= most * pair[0].max(1.0));
        let is_met = seconds.iter().all(|&own| own < 30.0) && mib < 2048.0 && grows_evenly;
        println!(
            "{verb:9} {setup:76} {seconds:6.2?} s, {mib:4.0} MiB: {}",
            if is_met { "met" } else { "MISSED" }
        );
    };
    println!(
        "on 4, 32, 256 and 1,024 nodes; the goals are 30 s, 2 GiB and, above a second, 12 times the time for 8 times the nodes"
    );
    jobs.par_iter().with_max_len(1).for_each(report);
}
