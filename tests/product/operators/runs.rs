//! What a log shows of its own run.

use serde_json::json;

use super::*;

const NICS: &str = "--set rails.count=8 --set rails.rate=400G";

fn pair(busbw: f64) -> Run {
    run("all_reduce", "ga gb", 8, busbw)
}

#[test]
fn the_version_that_ran_is_read() {
    case(1).run("check .").gives("healthy slow").says("2.29.2 read from ./good.log, line 1");
    let header =
        |built, ran| format!("# nccl-tests version 2.17.6 nccl-headers={built} nccl-library={ran}");
    let send = |hosts, busbw, header: &str| run("sendrecv", hosts, 1, busbw).after(header).log();
    check(&[&send("a b", 24.0, &header(22902, 22707))], NICS).gives("healthy");
    check(&[&send("a b", 24.0, &header(22707, 22902))], NICS).gives("slow");
    let (old, new) =
        (send("a b", 24.0, &header(22105, 22105)), send("c d", 41.0, &header(23000, 23000)));
    check(&[&old, &new], NICS).gives("healthy healthy");
}

#[test]
fn settings_on_the_command_line_are_obeyed() {
    case(2).run("check ring.log").gives("healthy");
    case(2).run("diagnose ring.log").exits(0).omits("slow-rail");
    case(2).run("check one-nic.log").gives("healthy").says("NCCL_IB_HCA=mlx5_0 is taken as 1");
    check(&[&pair(345.0).log()], NICS).gives("slow");
    for line in [
        "NCCL_ALGO=Ring srun -N2 all_reduce_perf -b 8G",
        "srun --export=ALL,NCCL_DEBUG=WARN,NCCL_ALGO=Ring all_reduce_perf",
        "$ mpirun -np 16 \\\n  -x NCCL_ALGO=\"Ring\" \\\n  ./build/all_reduce_perf -b 8G",
        "+ export NCCL_ALGO=Ring",
    ] {
        let ring = pair(345.0).after(line).log();
        check(&[&ring], NICS).gives("healthy");
        // A setting in one file says nothing of another.
        check(&[&ring, &run("all_reduce", "gc gd", 8, 345.0).log()], NICS).gives("healthy slow");
    }
}

#[test]
fn a_run_with_no_rows_has_failed() {
    case(4).run("check logs").gives("healthy failed").says("ga, gc; logs/ga-gc.log");
    case(4).run("diagnose logs").exits(1).omits("The cluster is healthy");
    let hung = run("all_reduce", "ga gc", 8, 470.0).head();
    let before_heads = &hung[..hung.find("#       size").unwrap()];
    let killed =
        format!("{hung}slurmstepd: error: *** STEP 7.0 ON ga CANCELLED DUE TO TIME LIMIT ***\n");
    for log in [before_heads, &killed, &format!("{hung}  8589934592    2147483648     float")] {
        check(&[&pair(470.0).log(), log], "").gives("healthy failed").says("ga, gc; ./1.log");
    }
    let stopped_at = |size| {
        let mut run = pair(470.0).at(size, 300.0);
        run.rows.push((8 << 30, 1.0));
        let log = run.log();
        log[..log.find("  8589934592  ").unwrap()].to_owned()
    };
    check(&[&stopped_at(2 << 20)], "").gives("failed").says("stopped at 2 MiB of 8 GiB");
    check(&[&(stopped_at(1 << 30) + "^C\n")], "").gives("failed");
    check(&[&(hung + &pair(470.0).log())], "").says("1 failed, 1 healthy");
}

#[test]
fn a_fault_that_a_log_proves_is_given_and_stays_with_its_run() {
    for flags in ["--set rails.rate=200G", ""] {
        let answer = case(12).run(&format!("diagnose no-gdr.log {flags}"));
        answer
            .says("A log proves that GPUDirect RDMA is off (no-gdr.log, line 12")
            .says("does not explain all");
        answer.omits("Or run all_reduce of 4 GiB on 2 x 1 (GPU 0).");
    }
    let scenario = case(12).run("import .").json["scenario"].as_str().unwrap().to_owned();
    let cases: Vec<&str> = scenario.split("[[case]]").collect();
    assert_eq!(
        Vec::from_iter(cases.iter().map(|own| own.contains("gdr-off"))),
        [false, false, true]
    );

    let one = |hosts, busbw, has_gdr| {
        run("all_reduce", hosts, 1, busbw).using(&["mlx5_0"], "IB", has_gdr).log()
    };
    let answer = ask("diagnose", &[&one("a b", 47.0, true), &one("c d", 25.0, false)], "");
    answer.says("A log proves that GPUDirect RDMA is off (./1.log").omits("does not explain all");
    ask("diagnose", &[&one("a b", 25.0, true)], "--set rails.rate=400G").omits("A log proves");
    let sockets = run("all_reduce", "a b", 1, 2.5)
        .info("NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:192.0.2.1<0>")
        .info("Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0");
    let excerpt = run("all_reduce", "a b", 8, 3.0).info("Using network Socket").log();
    check(&[&excerpt, &run("all_reduce", "a b", 8, 470.0).log()], NICS).gives("slow healthy");
    ask("diagnose", &[&sockets.log()], "").says("A log proves that NCCL");
}

#[test]
fn processes_that_each_begin_at_rank_0_did_not_test_the_network() {
    const WARNING: &str =
        "so the network was not tested: nccl-tests was probably built without MPI=1";
    case(13).run("check run.log").says(WARNING);
    case(13).run("diagnose run.log").says(WARNING).omits("The cluster is healthy");
    let alone = |host, gpus| Run { gpus_per_thread: gpus, ..run("all_reduce", host, gpus, 470.0) };
    let mingled = |runs: &[Run]| {
        let rest = runs.iter().map(|run| run.log().replace(&run.head(), ""));
        runs.iter().map(Run::head).chain(rest).collect::<String>()
    };
    check(&[&mingled(&[alone("a", 8), alone("b", 8), alone("c", 8)])], "")
        .says("3 processes each began");
    check(&[&mingled(&[alone("a", 4), alone("b", 4)])], "").says(WARNING);
    // One after the other, they are two honest runs.
    check(&[&(alone("a", 8).log() + &alone("b", 8).log())], "")
        .gives("healthy healthy")
        .omits(WARNING);
}

#[test]
fn split_groups_keep_their_hosts() {
    for file in ["split-mod8.log", "split.json"] {
        let answer = case(14).run(&format!("check site.toml {file}"));
        answer.gives("healthy").says("4 x 8").says("n01, n02, n03, n04");
        assert_eq!(answer.rows()[0]["measured_gbs"].as_f64().unwrap().round(), 47.0);
    }
    let split =
        |hosts, busbw| Run { groups: 8, ..run("all_reduce", hosts, 8, 1.0) }.at(8 << 30, busbw);
    check(&[&split("a b", 47.0).log()], NICS).gives("healthy").says("2 x 8");
    check(&[&split("a b c", 23.0).json().to_string()], NICS).gives("slow").says("3 x 8");
    let threaded = Run { gpus_per_thread: 8, ..pair(475.0) };
    check(&[&threaded.json().to_string()], NICS).gives("healthy").says("2 x 8").says("ga, gb");
}

#[test]
fn json_gives_the_verdict_of_its_text() {
    case(15).run("check warn.json").gives("healthy");
    let with = |key: &str, value| {
        let mut file = pair(475.0).json();
        file[key] = value;
        check(&[&file.to_string()], NICS)
    };
    with("errors", json!(["NET/IB : Got async event : port active"])).gives("healthy");
    with("out_of_bounds", json!({"count": 3, "okay": "false"})).gives("failed");
    with("args", json!(["all_reduce_perf", "-R", "2"])).says("-R");
    for busbw in [475.0, 240.0, 900.0] {
        let verdict = check(&[&pair(busbw).log()], NICS).verdicts("measured_verdict");
        check(&[&pair(busbw).json().to_string()], NICS).gives(&verdict);
    }
}

#[test]
fn a_run_that_cannot_be_planned_hides_no_other() {
    case(17).run("check .").gives("healthy healthy").says("falls back to Ring");
    let gather = |version: &str| {
        let run = run("all_gather", "gc gd", 8, 340.0).info("NCCL_ALGO set by environment to Tree");
        run.after(version).log()
    };
    let good = pair(470.0).log();
    check(&[&good, &gather("NCCL version 2.27.7+cuda12.8")], "")
        .gives("healthy")
        .says("./1.log: case 1 is not judged");
    // It ran, so its release was one that allows it.
    check(&[&good, &gather("")], "").gives("healthy healthy");
    let unknown = run("all_reduce", "ge", 2, 20.0).on("Imaginary Z9").log();
    check(&[&good, &unknown], "").gives("healthy").says("Imaginary Z9");
}

#[test]
fn a_run_that_is_unusable_for_two_reasons_hides_no_other() {
    let whole = run("all_reduce", "a b", 8, 470.0).log();
    let odd = run("all_reduce", "c d", 8, 470.0).log().replace("H100", "Z900");
    let odd = odd.replacen(" on c ", " on e ", 1);
    check(&[&whole, &odd], NICS).gives("healthy").says("not spread evenly");
}

#[test]
fn one_slow_repeat_makes_a_case_unstable() {
    let weeks = Folder::at("tests/cases/fleet").run("check site.toml weeks");
    weeks
        .gives("unstable")
        .says("7 runs, 240-")
        .says("weeks/2026-w06/ar.log, weeks/2026-w07/ar.log");
    let repeats = |all: &[f64]| {
        let logs: Vec<String> = all.iter().map(|&busbw| pair(busbw).log()).collect();
        check(&Vec::from_iter(logs.iter().map(String::as_str)), NICS)
    };
    repeats(&[470.0, 474.0, 478.0]).gives("healthy").says("3 runs, 470-478");
    repeats(&[240.0, 250.0, 478.0]).gives("slow");
    let in_one_file = [476.0, 300.0, 474.0].map(|busbw| pair(busbw).log()).concat();
    check(&[&in_one_file], NICS).gives("unstable");
}

#[test]
fn every_output_names_hosts_and_logs() {
    let folder = Folder::of(&[("night.log", &run("all_reduce", "oak elm", 8, 240.0).log())]);
    let outputs = "--junit o.xml --csv o.csv --html o.html --markdown o.md --letter l.md";
    let answer = folder.run(&format!("check night.log {NICS} {outputs}"));
    let diagnosis = folder.run(&format!("diagnose night.log {NICS}"));
    let texts = [answer.text, answer.json.to_string(), diagnosis.text, diagnosis.json.to_string()];
    for text in
        ["o.xml", "o.csv", "o.html", "o.md"].map(|name| folder.read(name)).iter().chain(&texts)
    {
        assert!(["oak", "elm", "night.log"].iter().all(|name| text.contains(name)), "{text}");
    }
    assert!(folder.read("l.md").contains("oak"));
}
