//! `measure rdma` with real traffic, over Soft-RoCE. It runs in the guest of `rxe-vm`, one test at a time.
//!
//! The guest's own speed means nothing, so only rates and delays that are imposed on it are asserted.

mod bench;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Output, Stdio};
use std::time::{Duration, Instant};

use bench::*;
use serde_json::Value;

const MEASURE: &str =
    "RAILCAST_TOKEN=${RAILCAST_TOKEN:-a-token-for-the-tests} exec railcast measure rdma --json";
const QUICK: &str = "-b 4K -e 16K --sample 5ms";

/// Changes the guest's network, until it is dropped.
struct Changed(&'static str);

impl Changed {
    fn by(change: &str, undo: &'static str) -> Self {
        assert!(Bench::new().run(change).status.success(), "{change}");
        Self(undo)
    }
}

impl Drop for Changed {
    fn drop(&mut self) {
        Bench::new().run(self.0);
    }
}

fn start(bench: &Bench, line: &str) -> Child {
    bench.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn leader(bench: &Bench, arguments: &str) -> Child {
    start(bench, &format!("{MEASURE} --listen 127.0.0.1 {arguments}"))
}

fn peer(bench: &Bench, rails: &str) -> Child {
    start(bench, &format!("{MEASURE} --leader 127.0.0.1 --rails {rails}"))
}

fn end(child: Child) -> Output {
    child.wait_with_output().unwrap()
}

/// What the leader stored for each test.
fn timed(bench: &Bench, leader: Child, peers: impl IntoIterator<Item = Child>) -> Vec<Value> {
    let files = column(&json(&end(leader)), "runs", "file");
    peers.into_iter().map(end).for_each(|peer| assert!(peer.status.success(), "{}", errors(&peer)));
    files.iter().map(|file| serde_json::from_str(&bench.read(file)).unwrap()).collect()
}

fn on_rail_0(arguments: &str) -> Vec<Value> {
    let bench = Bench::new();
    timed(&bench, leader(&bench, &format!("--rails rxe0a {arguments}")), [peer(&bench, "rxe0b")])
}

fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
fn assert_fails(child: Child, words: &[&str]) {
    let output = end(child);
    assert_eq!(output.status.code(), Some(3), "{}", errors(&output));
    let said = errors(&output) + &String::from_utf8_lossy(&output.stdout);
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
}

#[test]
fn every_verb_runs_on_two_rails_and_the_folder_is_imported() {
    let bench = Bench::new();
    let tests = "--tests bandwidth,duplex,queue-pairs,all-rails,start-up";
    let runs = timed(
        &bench,
        leader(&bench, &format!("--rails rxe0a,rxe1a {QUICK} {tests}")),
        [peer(&bench, "rxe0b,rxe1b")],
    );
    let forms: Vec<String> = runs
        .iter()
        .take(6)
        .map(|run| format!("{} {}", run["verb"], run["flows"][0][1]).replace('"', ""))
        .collect();
    assert_eq!(
        forms,
        ["rxe0b", "rxe1b"]
            .map(|port| ["write", "read", "send"].map(|verb| format!("{verb} rxe-vm {port}")))
            .concat()
    );
    assert_eq!(runs.len(), 6 + 2 + 6 + 1 + 1);
    assert!(
        runs.iter().all(|run| column(run, "points", "gbit_s")
            .iter()
            .all(|rate| rate.as_f64() > Some(0.0))
            && run["counters"].to_string().contains("sent_pkts"))
    );
    assert_eq!(column(&runs[15], "points", "messages"), [4, 1]);
    assert!(bench.run("railcast measure host").status.success());
    let imported = json(&bench.run("railcast import measurements --json")).to_string();
    assert!(
        imported.contains("data verified")
            && imported.contains(": active 10G roce")
            && !imported.contains("not recognised"),
        "{imported}"
    );
}

#[test]
fn four_peers_under_mpirun_run_an_incast_and_the_other_patterns() {
    let bench = Bench::new();
    let task = |rail: &str| {
        format!(
            "railcast measure rdma --json --listen 127.0.0.1 --rails {rail} -b 16K -e 16K --sample 5ms --tests incast,exchange,slowest,relay,fan-out"
        )
    };
    // One device can reach itself, so the three others share one.
    let line = format!(
        "mpirun --allow-run-as-root --oversubscribe --mca plm isolated -np 1 {} : -np 3 {} >/dev/null",
        task("rxe0a"),
        task("rxe0b")
    );
    let output = bench.run(&line);
    let files = bench.run("cd measurements/rdma; cat incast*json exchange*json slowest*json relay*json fan-out*json").stdout;
    let runs: Vec<Value> =
        serde_json::Deserializer::from_slice(&files).into_iter().map(Result::unwrap).collect();
    let flows: Vec<usize> = runs.iter().map(|run| run["flows"].as_array().unwrap().len()).collect();
    assert_eq!(flows, [2, 3, 6, 12, 2, 4, 6, 2, 3, 4, 1, 2, 3], "{}", errors(&output));
    assert!(
        runs[1]["test"] == "incast"
            && runs[1]["flows"].as_array().unwrap().iter().all(|ends| ends[1] == "rxe-vm rxe0a")
    );
    assert!(!bench.0.path().join("measurements/.meeting").exists());
}

#[test]
fn measure_all_takes_nccls_settings_starts_its_peer_by_ssh_and_resumes_after_an_interrupt() {
    let bench = Bench::new();
    let site = "node.gpu = 'h100-sxm'\nlibrary.env = { NCCL_IB_HCA = '=rxe0a', NCCL_IB_TC = '106' }\ncase = [{ nodes = 1, gpus_per_node = 2 }]";
    std::fs::write(bench.0.path().join("site.toml"), site).unwrap();
    let all = "PATH=$STAND_INS:$PATH NCCL_IB_GID_INDEX=1 NCCL_IB_TC=4 railcast measure all site.toml --json --hosts there,rxe-vm -e 32 --repeats 1 --tests $STAND_INS --set case.hosts=rxe-vm -- --allow-run-as-root --oversubscribe --mca plm isolated";
    let interrupt = "timeout 100 sh -c 'until ls measurements/rdma/*.json; do sleep 0.2; done' >/dev/null 2>&1; kill -INT -- -$!; wait $!";
    let first = bench.run(&format!("set -m; {all} & {interrupt}"));
    assert!(!first.status.success() && first.stdout.is_empty(), "{}", errors(&first));
    wait_until(|| !is_running("--token-on-stdin"));
    let output = bench.run(all);
    assert!(output.status.success(), "{}", errors(&output));
    let runs = json(&output)["runs"].take();
    let of = |folder: &str| {
        Vec::from_iter(
            runs.as_array()
                .unwrap()
                .iter()
                .filter(|run| run["file"].as_str().unwrap().contains(folder)),
        )
    };
    let rdma = of("/rdma/");
    assert!(rdma[0]["resumed"] == true && rdma[rdma.len() - 1]["resumed"] == false, "{runs}");
    assert!(
        of("/host/").iter().chain(&of("/reduction/")).all(|run| run["resumed"] == true)
            && of("/nccl/").len() == 1
    );
    let record = bench.read(&format!("{}.record", rdma[0]["file"].as_str().unwrap()).into());
    for piece in ["--tclass=106", "--gid-index=1", "rxe-vm rxe0a to rxe-vm rxe0b"] {
        assert!(record.contains(piece), "{record}");
    }
    assert!(
        !is_running("--token-on-stdin")
            && bench.run("railcast import measurements").status.success()
    );
}

/// One column of the row that a test of perftest prints for a size. It prints 0 when it doubts the clock, so it has several tries.
fn perftest(program: &str, size: usize, count: usize, column: usize) -> f64 {
    let once = |_| {
        let run = format!("timeout 40 {program} -x 1 -F -s {size} -n {count}");
        let both = format!(
            "{run} -d rxe0b >/dev/null & until ss -ltn | grep -q :18515; do sleep 0.1; done; {run} -d rxe0a localhost; wait"
        );
        let printed = String::from_utf8(Bench::new().run(&both).stdout).unwrap();
        let row = printed.lines().find(|line| line.starts_with(&format!(" {size} ")))?;
        row.split_whitespace().nth(column)?.parse().ok().filter(|&figure| figure > 0.0)
    };
    (0..5).find_map(once).unwrap()
}

#[track_caller]
fn assert_agree(what: &str, [own, theirs, imposed]: [f64; 3]) {
    println!("{what}: {own:.2}, perftest {theirs:.2}, imposed {imposed}");
    assert!((own / theirs - 1.0).abs() < 0.15 && (own / imposed - 1.0).abs() < 0.15, "{what}");
}

#[test]
fn each_verbs_bandwidth_on_a_shaped_rail_is_perftests() {
    let _shaped = Changed::by(
        "for end in a b; do tc qdisc add dev rail0$end root tbf rate 10mbit burst 32k limit 16m; done",
        "for end in a b; do tc qdisc del dev rail0$end root; done",
    );
    for run in on_rail_0("--tests bandwidth -b 64K -e 64K --sample 1s") {
        let verb = run["verb"].as_str().unwrap();
        let own = 1e3 * run["points"][0]["gbit_s"].as_f64().unwrap();
        assert_agree(
            &format!("{verb}, Mb/s"),
            [own, perftest(&format!("ib_{verb}_bw"), 65536, 30, 3) * 8.388608, 10.0],
        );
    }
}

#[test]
fn each_verbs_latency_on_a_long_rail_is_perftests() {
    let _delayed = Changed::by(
        "for end in a b; do tc qdisc add dev rail0$end root netem delay 60ms; done",
        "for end in a b; do tc qdisc del dev rail0$end root; done",
    );
    for run in on_rail_0("--tests latency -b 8 -e 8") {
        let verb = run["verb"].as_str().unwrap();
        let own = run["points"][0]["time_us"].as_f64().unwrap();
        let imposed = if verb == "read" { 120e3 } else { 60e3 };
        assert_agree(
            &format!("{verb}, us"),
            [own, perftest(&format!("ib_{verb}_lat"), 8, 10, 4), imposed],
        );
    }
}

/// Passes a peer's control connection on to the leader, but gives each of its buffers as one byte further on.
fn misplace_buffers(listener: TcpListener) -> std::io::Result<()> {
    const HANDSHAKE_BYTES: u64 = 64;
    let (peer, _) = listener.accept()?;
    let leader = TcpStream::connect("127.0.0.1:18520")?;
    std::thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut &leader, &mut &peer).and(peer.shutdown(Shutdown::Write)));
        std::io::copy(&mut (&peer).take(HANDSHAKE_BYTES), &mut &leader)?;
        BufReader::new(&peer).lines().try_for_each(|line| {
            let mut reply: Value = serde_json::from_str(&line?)?;
            if let Some(buffer) = reply.pointer_mut("/Addresses/0/1/buffer") {
                *buffer = (buffer.as_u64().unwrap() + 1).into();
            }
            writeln!(&leader, "{reply}")
        })
    })
}

#[test]
fn corrupt_data_fails_its_test_and_the_others_go_on() {
    let bench = Bench::new();
    let arguments = format!("--rails rxe0a {QUICK} --tests bandwidth");
    let first = leader(&bench, &arguments);
    wait_until(|| TcpStream::connect("127.0.0.1:18520").is_ok());
    let listener = TcpListener::bind("127.0.0.1:18521").unwrap();
    let between = std::thread::spawn(|| misplace_buffers(listener));
    assert!(end(peer(&bench, "rxe0b --port 18521")).status.success());
    _ = between.join().unwrap();
    let output = end(first);
    // A SEND names no address.
    assert_eq!(column(&json(&output), "runs", "status"), ["failed", "failed", "ok"]);
    let summaries = column(&json(&output), "runs", "summary");
    assert!(
        summaries[..2]
            .iter()
            .all(|text| text.as_str().unwrap().contains("the data received is wrong")),
        "{summaries:?}"
    );
    assert!(
        output.status.code() == Some(3)
            && errors(&bench.run("railcast import measurements")).contains("an RDMA test failed")
    );
    let (second, peer) = (leader(&bench, &arguments), peer(&bench, "rxe0b"));
    assert_eq!(column(&json(&end(second)), "runs", "resumed"), [false, false, true]);
    assert!(end(peer).status.success());
}

#[test]
fn a_port_that_is_down_is_named() {
    let _down = Changed::by("ip link set rail2b down", "true");
    assert_fails(leader(&Bench::new(), "--rails rxe0a,rxe2a"), &["rxe2a on rxe-vm is down"]);
}

#[test]
fn nobody_waits_for_ever() {
    let bench = Bench::new();
    assert_fails(
        leader(&bench, "--rails rxe0a --timeout 2s"),
        &["1 of 2 peers did not come", "rxe-vm rxe0a"],
    );
    assert_fails(
        peer(&bench, "rxe0b --timeout 2s"),
        &["the leader on 127.0.0.1, port 18520, cannot be reached"],
    );
    let (leader, peer) = (
        leader(&bench, &format!("--rails rxe0a {QUICK} --timeout 20s --tests duplex")),
        peer(&bench, "rxe1b"),
    );
    assert_fails(leader, &["rail 0", "rxe1b"]);
    assert!(end(peer).status.success());
}

#[test]
fn a_peer_killed_mid_run_loses_no_finished_test() {
    let bench = Bench::new();
    let arguments = "--rails rxe0a --tests bandwidth -b 64K -e 64K --sample 500ms";
    let (first, mut victim) = (leader(&bench, arguments), peer(&bench, "rxe0b"));
    let is_result = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.unwrap().path().extension().is_some_and(|extension| extension == "json")
    };
    wait_until(|| {
        bench
            .0
            .path()
            .join("measurements/rdma")
            .read_dir()
            .is_ok_and(|mut files| files.any(is_result))
    });
    victim.kill().unwrap();
    victim.wait().unwrap();
    assert_fails(first, &["peer 1 (rxe-vm rxe0b) has gone"]);
    assert!(!is_running("measure rdma"));
    let (second, peer) = (leader(&bench, arguments), peer(&bench, "rxe0b"));
    let resumed = column(&json(&end(second)), "runs", "resumed");
    assert!(end(peer).status.success() && resumed[0] == true && resumed[2] == false, "{resumed:?}");
}

#[test]
fn strangers_are_turned_away_and_the_run_goes_on() {
    let bench = Bench::new();
    let (leader, connect) =
        (leader(&bench, &format!("--rails rxe0a {QUICK} --tests duplex")), || {
            TcpStream::connect("127.0.0.1:18520")
        });
    wait_until(|| connect().is_ok());
    let (_silent, mut noisy) = (connect().unwrap(), connect().unwrap());
    noisy.write_all(&[0xff; 64]).unwrap();
    assert_fails(
        start(
            &bench,
            &format!(
                "RAILCAST_TOKEN=another-token-altogether; {MEASURE} --leader 127.0.0.1 --rails rxe0b"
            ),
        ),
        &["another token"],
    );
    assert!(end(peer(&bench, "rxe0b")).status.success());
    let output = end(leader);
    assert!(
        output.status.success()
            && ["not this version of railcast", "another token"]
                .iter()
                .all(|why| errors(&output).contains(why)),
        "{}",
        errors(&output)
    );
}

#[test]
fn a_low_limit_of_locked_memory_says_how_to_raise_it() {
    let bench = Bench::new();
    let limited = format!(
        "ulimit -l 64; {} --leader 127.0.0.1 --rails rxe0b",
        MEASURE.replace("exec", "exec setpriv --bounding-set -ipc_lock")
    );
    let (leader, peer) = (leader(&bench, "--rails rxe0a --tests duplex"), start(&bench, &limited));
    assert_fails(leader, &["rxe0b", "64 KiB", "ulimit -l"]);
    assert!(end(peer).status.success());
}
