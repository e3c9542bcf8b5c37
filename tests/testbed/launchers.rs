//! `measure nccl` under real Open MPI and real Slurm, with a stand-in for nccl-tests. It runs under `with-slurm`.

mod bench;

use bench::*;

const HOSTILE: &str = "a b;$(touch owned),'c'";

fn bench_with(cases: &[&str], mark: &str) -> Bench {
    let bench = Bench::new();
    let case = |how: &&str| {
        format!(
            "[[case]]\nuse_gpus = [2, 5]\nsizes = ['256M', '1G']\nenv = {{ NCCL_STAND_IN = '{how}', NCCL_MARK = \"{mark}{HOSTILE}\" }}\n"
        )
    };
    std::fs::write(
        bench.0.path().join("site.toml"),
        "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n".to_owned()
            + &cases.iter().map(case).collect::<String>(),
    )
    .unwrap();
    bench
}

#[test]
fn a_run_that_hangs_or_fails_is_recorded_and_the_others_go_on() {
    for (launcher, nodes, more) in
        [("mpirun", 1, "-- --allow-run-as-root --oversubscribe"), ("srun", 2, "--hosts n[1-2]")]
    {
        let bench = bench_with(&["hang", "fail", "silent", "work"], launcher);
        let line = format!(
            "railcast measure nccl site.toml --json --set case.nodes={nodes} --tests $STAND_INS --repeats 1 --timeout 8s --launcher {launcher} {more}"
        );
        let output = bench.run(&line);
        let first = json(&output);
        assert_eq!(
            column(&first, "runs", "status"),
            ["timed-out", "failed", "failed", "ok"],
            "{first}"
        );
        assert_eq!(output.status.code(), Some(3));
        assert!(!is_running(&format!("stand-in-hanging-{launcher}")), "{launcher}");
        assert!(
            bench
                .read(&first["runs"][3]["file"])
                .contains(&format!("GPUs 2,5 with mark <{launcher}{HOSTILE}>"))
        );
        assert_eq!(column(&json(&bench.run(&line)), "runs", "resumed"), [true; 4]);

        let checked = json(&bench.run(&format!(
            "railcast check site.toml measurements --set case.nodes={nodes} --json"
        )));
        let verdicts: Vec<_> = column(&checked, "results", "measured_verdict")
            .into_iter()
            .filter(|verdict| !verdict.is_null())
            .collect();
        assert_eq!(verdicts, ["failed", "failed", "failed", "slow"]);
        let measured = column(&checked, "results", "measured_gbs").pop().unwrap().as_f64().unwrap();
        assert!((measured - 80.0 * (1.0 - 0.5 / f64::from(nodes))).abs() < 0.01, "{measured}");
    }
}

#[test]
fn every_pair_of_a_slurm_job_is_run() {
    let bench = bench_with(&["work"], "");
    let output = bench.run("salloc --nodes 4 --ntasks 8 railcast measure nccl site.toml --set case.nodes=2 --tests $STAND_INS --repeats 1 --pairs --json");
    assert_eq!(column(&json(&output), "runs", "status"), ["ok"; 6]);
    let scenario = String::from_utf8(bench.run("railcast import measurements").stdout).unwrap();
    for [a, b] in [[1, 2], [1, 3], [1, 4], [2, 3], [2, 4], [3, 4]] {
        assert!(scenario.contains(&format!("hosts = [\"n{a}\", \"n{b}\"]")), "{scenario}");
    }
}

#[test]
fn inherited_settings_are_recorded_and_failures_can_be_retried() {
    let bench = bench_with(&["fail"], "");
    let run = |before: &str, after: &str| {
        json(&bench.run(&format!("{before} railcast measure nccl site.toml --tests $STAND_INS --repeats 1 --launcher srun --json {after}")))["runs"][0].clone()
    };
    let resumed = [("", ""), ("", ""), ("", "--retry-failed"), ("NCCL_IB_TC=106", "")]
        .map(|(before, after)| run(before, after)["resumed"].clone());
    assert_eq!(resumed, [false, true, false, false]);
    assert!(
        String::from_utf8(bench.run("railcast import measurements").stdout)
            .unwrap()
            .contains("NCCL_IB_TC = \"106\"")
    );
}

#[test]
fn a_sweep_with_a_killed_task_resumes_to_the_bytes_of_a_local_run() {
    let bench = bench_with(&["work"], "");
    let sweep = "railcast sweep site.toml --set case.nodes=4 --set case.size=512M --set fabric.placement=spread --set fabric.routing=ecmp --engine packet --vary seed=0..7 --json";
    let on_slurm =
        format!("{sweep} --slurm shards --shards 4 --sbatch=--exclude=n[3-8] --sbatch=--exclusive");
    let kill = "until job=$(squeue --noheader --states=RUNNING --format=%i | grep _3); do sleep 0.05; done; scancel --signal=KILL --batch $job; scancel $job";
    let killed = bench.run(&format!("timeout 100 sh -c '{kill}' & {on_slurm}"));
    assert!(
        killed.status.code() == Some(3)
            && String::from_utf8_lossy(&killed.stderr).contains("1 of 4 shards are missing (3)"),
        "{killed:?}"
    );
    let resumed = bench.run(&on_slurm);
    assert!(String::from_utf8_lossy(&resumed.stderr).contains("submitting 1 of 4"));
    assert_eq!(json(&resumed)["points"].as_array().unwrap().len(), 8);
    assert!(
        resumed.stdout == bench.run(sweep).stdout
            && resumed.stdout == bench.run("railcast sweep shards --json").stdout
    );
    assert_eq!(bench.run(&format!("{on_slurm} --seed 1")).status.code(), Some(2));
}

const FLEET: &str = "railcast measure fleet --hosts n[1-8] --launcher srun --tests $STAND_INS --size 256M --repeats 1 --timeout 3s -o fleet --json";

/// Runs a line of shell in a Slurm job that has every node, with the stand-ins on the path.
fn in_a_job(bench: &Bench, line: &str) -> std::process::Output {
    let line = format!("export PATH=$STAND_INS:$PATH; {line}");
    bench
        .run(&format!("salloc --quiet --nodes 8 --exclusive bash -c {}", shell_words::quote(&line)))
}

#[test]
fn one_command_finds_a_slow_node_and_a_hanging_one_and_resumes_after_an_interrupt() {
    let bench = Bench::new();
    let planted = "export STAND_IN_PORTS=n8 STAND_IN_SLOW=n3 STAND_IN_HANGS=n6 NCCL_MARK=fleet";
    // As a terminal does, it signals the whole group. That is while a run hangs.
    let interrupt = "timeout 60 sh -c 'until ls fleet/suite/nccl/*.log && pgrep -f stand-in-hangin[g]-fleet; do sleep 0.05; done' >/dev/null 2>&1; kill -INT -- -$!; wait $!";
    let first = in_a_job(&bench, &format!("{planted}; set -m; {FLEET} & {interrupt}"));
    assert!(!first.status.success() && first.stdout.is_empty(), "{}", errors(&first));
    let output = in_a_job(&bench, &format!("{planted}; {FLEET} --skip-preflight"));
    let accepted = json(&output);
    assert_eq!(
        column(&accepted, "hosts", "status"),
        ["pass", "pass", "fail", "pass", "pass", "fail", "pass", "suspect"],
        "{}\n{:#}",
        errors(&output),
        accepted["hosts"]
    );
    assert!(accepted["hosts"][5]["cause"] == "hang" && output.status.code() == Some(1));
    assert!(accepted["hosts"][7]["reasons"][0].as_str().unwrap().contains("mlx5_1 is down"));
    assert!(
        column(&accepted, "runs", "hosts").iter().any(|hosts| hosts.as_array().unwrap().len() == 2)
    );
    assert!(
        errors(&output).contains("were made earlier") && !is_running("stand-in-hanging-fleet"),
        "{}",
        errors(&output)
    );
    assert!(bench.read(&"fleet/acceptance.html".into()).contains("n[3,6]"));
    let again = in_a_job(&bench, &format!("{planted}; {FLEET} --skip-preflight"));
    assert!(
        again.stdout == output.stdout && !errors(&again).contains("running"),
        "{}",
        errors(&again)
    );
    let others =
        in_a_job(&bench, &format!("{planted}; {} --skip-preflight", FLEET.replace("1-8", "1-4")));
    assert!(errors(&others).contains("begun with other hosts"), "{}", errors(&others));
    let repaired =
        in_a_job(&bench, &format!("STAND_IN_PORTS=up NCCL_MARK=fleet {FLEET} --again n[3,6,8]"));
    assert_eq!(column(&json(&repaired), "hosts", "status"), ["pass"; 8], "{}", errors(&repaired));
}

#[test]
fn a_fleet_keeps_the_scenarios_leaves_and_never_skips_the_network() {
    let bench = Bench::new();
    let blind = in_a_job(&bench, FLEET);
    assert!(errors(&blind).contains("no run would test the network"), "{}", errors(&blind));
    let design = "node = { gpu = 'a100-sxm', gpus = 2 }\nrails = { count = 2, rate = '200G' }\nfabric = { hosts = 'n1,n3,n5,n2,n4,n6', leaf_downlinks = 3 }";
    std::fs::write(bench.0.path().join("site.toml"), design).unwrap();
    let output = in_a_job(&bench, &format!("{} site.toml", FLEET.replace("1-8", "1,2,4-6")));
    let accepted = json(&output);
    assert_eq!(column(&accepted, "hosts", "host"), ["n1", "n3", "n5", "n2", "n4", "n6"]);
    assert_eq!(
        column(&accepted, "hosts", "status"),
        ["pass", "untested", "pass", "pass", "pass", "pass"]
    );
    let leaves = column(&accepted, "hosts", "leaf");
    assert!(leaves[0] == leaves[2] && leaves[2] != leaves[3], "{leaves:?}");
}

#[test]
fn a_run_that_slurm_never_starts_or_cuts_off_is_not_held_against_its_hosts() {
    let bench = bench_with(&["hang"], "cut");
    let measure =
        "railcast measure nccl site.toml --launcher srun --hosts n1 --tests $STAND_INS --repeats 1";
    let queued = in_a_job(
        &bench,
        &format!("env -i PATH=$PATH SLURM_CONF=$SLURM_CONF {measure} --timeout 2s"),
    );
    assert!(errors(&queued).contains("Slurm never started it"), "{}", errors(&queued));
    let cancel =
        "until pgrep -f stand-in-hangin[g]-cut; do sleep 0.05; done; scancel $SLURM_JOB_ID";
    let cut = in_a_job(
        &bench,
        &format!("trap '' HUP TERM; timeout 20 sh -c '{cancel}' & {measure} --timeout 30s"),
    );
    assert!(errors(&cut).contains("allocation has ended"), "{}", errors(&cut));
    assert!(!bench.run("ls measurements/nccl/*.log").status.success());
    assert!(errors(&bench.run(FLEET)).contains("salloc --exclusive"));
}

#[test]
fn the_script_for_kubernetes_keeps_no_log_of_a_job_that_has_not_ended() {
    let bench = bench_with(&["work"], "");
    let written = "railcast measure nccl site.toml --launcher kubernetes --container nccl-tests --repeats 1 > jobs.sh";
    assert!(bench.run(written).status.success());
    let script = |wait: &str| {
        bench
            .run(&format!("kubectl() {{ [ $1 != wait ] || return {wait}; echo $1; }}; . ./jobs.sh"))
            .status
            .success()
    };
    let has_log = || bench.run("grep -x logs measurements/mpijobs/*.log").status.success();
    assert!(!script("1") && !has_log());
    assert!(script("0") && has_log());
}

#[test]
fn the_preflight_says_what_to_fix_and_writes_nothing() {
    let bench = Bench::new();
    for (before, (old, new), words) in [
        ("", ("$STAND_INS", "nowhere"), "n[1-8]: nowhere/all_reduce_perf is not there"),
        ("STAND_IN_LACKS_GPU=n2", ("", ""), "n2: nvidia-smi sees 1 GPUs where others have 2"),
        ("", ("n[1-8]", "n[7-9]"), "n9: nothing can be started on it"),
        ("NCCL_STAND_IN=hang", ("", ""), "NCCL_SOCKET_IFNAME"),
        ("", ("--json", "<(echo 'node.gpu = \"h100-sxm\"')"), "where the scenario has 8"),
        ("", ("n[1-8] --launcher srun", "localhost --launcher mpirun"), "--allow-run-as-root"),
        ("", ("--json", "--container nccl.sqsh"), "this Slurm has no pyxis"),
    ] {
        let output = in_a_job(&bench, &format!("{before} {}", FLEET.replacen(old, new, 1)));
        assert!(
            output.status.code() == Some(3) && errors(&output).contains(words),
            "{words}: {}",
            errors(&output)
        );
    }
    assert!(in_a_job(&bench, &format!("{FLEET} --preflight")).status.success());
    assert_eq!(bench.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_program_that_only_the_nodes_have_is_found_there() {
    let bench = bench_with(&["work"], "");
    let line = "railcast measure nccl site.toml --set case.op=alltoall --repeats 1 --launcher srun --hosts n1 --json -- --export=SLURM_CONF,PATH=$STAND_INS:$PATH";
    let run = &json(&bench.run(line))["runs"][0];
    assert!(
        run["status"] == "ok" && bench.read(&run["file"]).contains("alltoall_perf_mpi"),
        "{run}"
    );
}

#[test]
fn the_log_of_an_mpijobs_launcher_is_imported_with_its_nodes_and_settings() {
    let bench = bench_with(&["work"], "");
    let written = bench.run("railcast measure nccl site.toml --launcher kubernetes --container nccl-tests --tests $STAND_INS --hosts gpu-7 --repeats 1 -- --oversubscribe");
    assert!(String::from_utf8_lossy(&written.stdout).contains("kubectl logs job/all-reduce-1x2-"));
    let manifest = json(&bench.run("cat measurements/mpijobs/*.json"));
    let command = &manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"]
        [0]["command"];
    let words = Vec::from_iter(
        command.as_array().unwrap().iter().map(|word| word.as_str().unwrap().replace("$$", "$")),
    );
    assert!(
        bench
            .run(&format!("{} > measurements/mpijobs/run.log", shell_words::join(words)))
            .status
            .success()
    );
    assert!(
        bench
            .read(&"measurements/mpijobs/run.log".into())
            .contains(&format!("with mark <{HOSTILE}>"))
    );
    let imported = bench.run("railcast import measurements");
    let scenario = String::from_utf8_lossy(&imported.stdout);
    for piece in ["hosts = [\"gpu-7\"]", "NCCL_STAND_IN = \"work\"", "[1073741824, 26843.55]"] {
        assert!(scenario.contains(piece), "{piece}: {scenario}");
    }
    assert!(
        !errors(&imported).contains("not recognised") && !bench.0.path().join("owned").exists()
    );
}
