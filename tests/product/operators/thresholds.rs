//! Thresholds from a fleet's own runs, whole curves, and the exports.

use super::*;
use crate::{Dice, assert_within};

const SITE: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n";

/// Thirty healthy pairs in `fleet`, with 1% of noise.
fn fleet(seed: u64, op: &str, gbs: f64) -> Folder {
    let (folder, mut dice) = (Folder::of(&[("site.toml", SITE)]), Dice(seed));
    fs::create_dir(folder.path.join("fleet")).unwrap();
    for pair in 0..30 {
        folder.write(
            &format!("fleet/{pair}.log"),
            run(op, &format!("a{pair} b{pair}"), 8, gbs * dice.noise(0.01)).log(),
        );
    }
    folder
}

/// From 1 MiB to 8 GiB, and so many times slower up to 256 MiB.
fn curve(hosts: &str, slowdown: f64) -> String {
    let time_us =
        |size: u64| (40.0 + size as f64 / 251e3) * if size <= 256 << 20 { slowdown } else { 1.0 };
    Run {
        rows: Vec::from_iter((20..=33).map(|power| (1 << power, time_us(1 << power)))),
        ..run("all_reduce", hosts, 8, 1.0)
    }
    .after("NCCL version 2.27.7")
    .log()
}

#[test]
fn frozen_thresholds_are_within_five_percent_and_fail_a_dead_rail() {
    let gbs = |faults: &str| {
        crate::on("h100-sxm", &format!("case.op=alltoall case.size=8G {faults}")).busbw_gbs
    };
    let (healthy, dead) = (gbs(""), gbs("fault=[{kind='rail-down',node=1,rail=3}]"));
    for seed in 0..8 {
        let folder = fleet(seed, "alltoall", healthy);
        let baseline = folder.run("baseline site.toml fleet --freeze frozen.toml");
        let row = &baseline.says("the fleet's own healthy runs").json["results"][0];
        let threshold = row["threshold_gbs"].as_f64().unwrap();
        assert_within(
            threshold / baseline.json["peers"][0]["median_gbs"].as_f64().unwrap(),
            0.95..=0.965,
        );
        for left in [dead, healthy * 7.0 / 8.0] {
            folder.write("new.log", run("alltoall", "c d", 8, left).log());
            let checked = folder.run("check site.toml new.log --thresholds frozen.toml");
            assert_eq!(checked.gives("slow").rows()[0]["threshold_gbs"], threshold);
        }
    }
}

#[test]
fn check_accept_and_the_exports_all_use_the_frozen_file() {
    let folder = fleet(1, "all_reduce", 480.0);
    folder.run("baseline site.toml fleet --freeze frozen.toml --margin 3%").exits(0);
    folder.write("new.log", run("all_reduce", "c d", 8, 455.0).log());
    folder.run("check site.toml new.log").gives("healthy");
    folder.run("accept site.toml new.log").exits(0);
    let threshold = folder
        .run("check site.toml new.log --thresholds frozen.toml")
        .gives("slow")
        .rows()[0]["threshold_gbs"]
        .as_f64()
        .unwrap();
    assert_within(threshold, 463.0..=468.0);
    folder
        .run("accept site.toml new.log --thresholds frozen.toml")
        .exits(1)
        .says("that was frozen");
    folder.run("diagnose site.toml new.log --thresholds frozen.toml").exits(1);
    folder.run("baseline site.toml new.log --thresholds frozen.toml --table t.csv --superbench-rules r.yaml --min-bw m.sh");
    assert!(
        ["t.csv", "r.yaml", "m.sh"]
            .iter()
            .all(|name| folder.read(name).contains(&threshold.to_string()))
    );
    folder.write(
        "typo.toml",
        folder
            .read("frozen.toml")
            .replace(&format!("threshold_gbs = {threshold}"), "threshold_gbs = 46.5"),
    );
    folder
        .run("accept site.toml new.log --thresholds typo.toml")
        .exits(1)
        .says("far under its median");
    folder.write("typo.toml", folder.read("frozen.toml").replace("float", "flaot"));
    folder.run("check site.toml new.log --thresholds typo.toml").exits(2).says("flaot");
    folder.write("other.log", run("all_gather", "c d", 8, 350.0).log());
    folder
        .run("check site.toml other.log --thresholds frozen.toml")
        .gives("healthy")
        .says("no frozen threshold");
    folder.run("check site.toml new.log --thresholds t.csv").exits(2).says("--targets");
    folder
        .run("check site.toml new.log --thresholds frozen.toml --csv frozen.toml --force")
        .exits(2)
        .says("one of the inputs");
}

#[test]
fn a_fault_of_the_whole_fleet_is_not_frozen() {
    fleet(1, "all_reduce", 240.0)
        .run("baseline site.toml fleet --freeze frozen.toml")
        .exits(2)
        .says("must not become the baseline");
}

#[test]
fn a_threshold_follows_the_margin_and_not_the_folder() {
    let folder = fleet(1, "all_reduce", 480.0);
    let first = |arguments: &str| {
        folder.run(&format!("check site.toml fleet/0.log {arguments}")).rows()[0].clone()
    };
    for (number, op) in
        ["all_gather", "reduce_scatter", "broadcast", "reduce", "alltoall"].iter().enumerate()
    {
        folder.write(&format!("fleet/other{number}.log"), run(op, "a0 b0", 8, 80.0).log());
    }
    assert_eq!(first("")["threshold_gbs"], first("fleet")["threshold_gbs"]);
    let row = first("--margin 10%");
    assert_within(
        row["threshold_gbs"].as_f64().unwrap() / row["busbw_gbs"].as_f64().unwrap(),
        0.8999..=0.9001,
    );
    folder.run("check site.toml fleet --margin 5").exits(2).says("write it like 0.05 or 5%");
}

#[test]
fn a_curve_is_held_against_peers_and_earlier_runs() {
    let folder = fleet(1, "all_reduce", 480.0);
    (0..30).for_each(|pair| {
        folder.write(&format!("fleet/{pair}.log"), curve(&format!("a{pair} b{pair}"), 1.0))
    });
    folder.write("new.log", curve("c d", 2.0));
    let words = "from 1 MiB to 256 MiB";
    folder
        .run("check site.toml new.log fleet/0.log")
        .gives("slow healthy")
        .says("takes 2.0 times as long as like runs do")
        .says(words);
    assert_eq!(folder.run("accept site.toml fleet new.log").says(words).json["hold"], "c,d");
    folder.run("diagnose site.toml fleet new.log").exits(1).says(words);
    folder.run("baseline site.toml fleet --freeze frozen.toml");
    folder.run("check site.toml new.log --thresholds frozen.toml").gives("slow").says(words);
    let upgrade = Folder::at("tests/cases/fleet");
    upgrade
        .run("check site.toml before after")
        .gives(&["healthy"; 5].into_iter().chain(["slow"; 5]).collect::<Vec<_>>().join(" "));
}

#[test]
fn a_vendors_table_of_size_against_busbw_is_a_target_at_each_size() {
    let folder = Folder::of(&[("site.toml", SITE), ("new.log", &curve("c d", 2.0))]);
    let tables = [
        "all_reduce on 2 nodes x 8 GPUs\nsize,busbw (GB/s)\n64M,350\n256M,400\n8G,450\n",
        "| op | nodes | 64 MiB | 256 MiB | 8 GiB |\n|---|---|---|---|---|\n| all_reduce | 2 | 350 | 400 | 450 |\n",
        "2 nodes\nMessage size (bytes);all_reduce busbw\n67108864;350\n268435456;400\n8589934592;450\n",
    ];
    for table in tables {
        folder.write("vendor.txt", table);
        let answer = folder.run("check site.toml new.log --targets vendor.txt");
        let mut met =
            Vec::from_iter(answer.rows().iter().map(|row| {
                (row["size_bytes"].as_u64().unwrap() >> 20, row["meets_target"].as_bool())
            }));
        met.sort();
        assert_eq!(
            met,
            [(64, Some(false)), (256, Some(false)), (8192, Some(true))],
            "{}",
            answer.text
        );
    }
}

fn exported(gpu: &str, cases: &[&str], flags: &str) -> Folder {
    let cases = String::from_iter(
        cases.iter().map(|keys| format!("[[case]]\n{}\n", keys.replace(", ", "\n"))),
    );
    let folder = Folder::of(&[("site.toml", &(SITE.replace("h100-sxm", gpu) + &cases))]);
    // The second time, each is replaced as railcast's own.
    folder.run(&format!("baseline site.toml --superbench b.json --superbench-rules r.yaml --nhc nhc.conf --min-bw m.sh {flags}")).exits(0).json["results"][0].as_object().unwrap();
    folder
}

fn metrics(folder: &Folder) -> Vec<String> {
    serde_json::from_str::<serde_json::Map<String, Value>>(&folder.read("b.json"))
        .unwrap()
        .keys()
        .cloned()
        .collect()
}

#[test]
fn superbench_gets_its_own_names_and_a_missing_metric_fails() {
    let cases = [
        "nodes = 1, dtype = 'half'",
        "nodes = 1, redop = 'max'",
        "nodes = 1",
        "nodes = 2",
        "nodes = 3, op = 'all_gather'",
    ];
    let folder = exported("h100-sxm", &cases, "");
    let names = [
        "nccl-bw:default-1x8-half/allreduce_8589934592_busbw",
        "nccl-bw:default/allreduce_8589934592_busbw",
        "nccl-bw:default/allreduce_0_0:8589934592_busbw",
        "nccl-bw:default/allgather_0_0:8589934464_busbw",
    ];
    assert_eq!(metrics(&folder), names);
    let rules = folder.read("r.yaml");
    assert_eq!(
        (rules.matches("failure_check").count(), rules.matches("multi_rules").count()),
        (2, 2)
    );
    assert!(rules.contains(r#""nccl-bw:default/allreduce_\\d+_\\d+:8589934592_busbw""#), "{rules}");
    assert_eq!(
        metrics(&exported("mi300x", &["nodes = 1, size = '16G'"], "")),
        ["rccl-bw/allreduce_17179869184_busbw"]
    );
}

#[test]
fn nhc_gets_its_checks_of_rccl_and_of_the_rails() {
    let lines = exported("mi300x", &["nodes = 1, size = '16G'", "nodes = 1, dtype = 'half'"], "")
        .read("nhc.conf");
    let checks =
        Vec::from_iter(lines.lines().skip(1).map(|line| Vec::from_iter(line.split(' ').skip(2))));
    assert_eq!(
        (checks.len(), checks[0][0], &checks[0][2..], checks[1][0]),
        (2, "check_rccl_allreduce", &["1", "16G"][..], "check_ib_bw_gdr")
    );
    assert_within(checks[1][1].parse().unwrap(), 350.0..=390.0);
}

#[cfg(unix)]
#[test]
fn min_bw_lines_run_as_pasted() {
    use std::os::unix::fs::PermissionsExt;
    let folder = exported(
        "h100-sxm",
        &["nodes = 1", "hosts = 'n[1-2]', dtype = 'bf16', redop = 'max', env.NCCL_ALGO = 'Ring'"],
        "",
    );
    let programs = [
        ("all_reduce_perf", "echo \"${NCCL_TESTS_MIN_BW:+floor} $NCCL_ALGO $*\""),
        ("mpirun", "while [ \"$1\" != env ]; do printf '%s ' \"$1\"; shift; done; exec \"$@\""),
    ];
    for (name, body) in programs {
        folder.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(folder.path.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", folder.path.display(), std::env::var("PATH").unwrap());
    let output =
        Command::new("sh").arg(folder.path.join("m.sh")).env("PATH", path).output().unwrap();
    assert_eq!(
        unwrapped(&String::from_utf8(output.stdout).unwrap()),
        "floor -b 8589934592 -e 8589934592 -f 2 -g 8 -d float -o sum \
         -np 16 --map-by ppr:8:node --bind-to none --host n1:8,n2:8 floor Ring -b 8589934592 -e 8589934592 -f 2 -g 1 -d bfloat16 -o max"
    );
}
