//! What `calibrate` and `accept` make of tests without NCCL. The figures are made up.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::*;

const H100: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }";

/// A run in a measurement folder of format 1.
fn store(folder: &Path, name: &str, kind: &str, text: &str) {
    let record = json!({
        "format": 1, "railcast": "0.1.0", "subject": { "kind": kind }, "command": [], "started": "",
        "seconds": 1, "status": "ok", "exit_code": 0, "sha256": hex::encode(Sha256::digest(text)),
    });
    std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    std::fs::write(folder.join(name), text).unwrap();
    std::fs::write(folder.join(format!("{name}.record")), record.to_string()).unwrap();
}

/// A bandwidth test of mlx5_0, with some keys changed.
fn timed(gbit_s: f64, changes: Value) -> String {
    let mut timed = json!({
        "test": "bandwidth", "verb": "write", "queue_pairs": 1, "memory": "host", "counters": {},
        "flows": [["n01 mlx5_0", "n02 mlx5_0"]],
        "points": [{ "size_bytes": 1 << 20, "messages": 9, "gbit_s": gbit_s, "samples_us": [] }],
    });
    timed.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    timed.to_string()
}

fn site_with(site: &str, tests: &[String]) -> (tempfile::TempDir, Vec<PathBuf>) {
    let folder = tempfile::tempdir().unwrap();
    let paths = vec![folder.path().join("site.toml"), folder.path().join("measured")];
    std::fs::write(&paths[0], site).unwrap();
    for (text, number) in tests.iter().zip(0..) {
        store(&paths[1], &format!("rdma/{number}.json"), "rdma", text);
    }
    (folder, paths)
}

/// A parameter's value over its prior, and all that was said.
fn calibrated(paths: &[PathBuf], parameter: &str) -> (f64, String) {
    let scenario = Scenario::from_files(paths, Options::default()).unwrap();
    let calibration = scenario.calibrate().unwrap();
    let own = calibration.parameters.iter().find(|own| own.name.starts_with(parameter)).unwrap();
    (
        own.value.map_or(1.0, |value| value / own.prior),
        [scenario.warnings(), &calibration.warnings].concat().join("\n"),
    )
}

#[test]
fn a_healthy_nic_is_not_halved_by_a_bond_or_by_host_memory() {
    for (name, words) in [("bonded", ""), ("host-memory", "says nothing of the NIC")] {
        let paths = [format!("{name}.toml"), name.into()]
            .map(|file| Path::new("tests/cases/rdma").join(file));
        let (share, said) = calibrated(&paths, "nic_efficiency");
        assert!(
            share > 0.99
                && said.contains(words)
                && said.lines().count() == usize::from(!words.is_empty()),
            "{name}: {share} {said}"
        );
    }
}

#[test]
fn a_healthy_host_hides_no_slow_nic_of_the_same_name() {
    let slow = timed(190.0, json!({ "flows": [["n03 mlx5_0", "n04 mlx5_0"]] }));
    let (_folder, paths) = site_with(H100, &[timed(390.0, json!({})), slow]);
    let (share, said) = calibrated(&paths, "nic_efficiency");
    assert!(share < 0.55 && said.contains("mlx5_0 of n03"), "{share} {said}");
}

#[test]
fn a_slow_nic_is_still_found_behind_a_bond_or_a_narrow_host_link() {
    let [bonded, gb300] = ["bonded", "host-memory"]
        .map(|name| std::fs::read_to_string(format!("tests/cases/rdma/{name}.toml")).unwrap());
    let [one, many, on_gpu] =
        [json!({}), json!({ "test": "queue-pairs", "queue_pairs": 8 }), json!({ "memory": "gpu" })]
            .map(|changes| move |gbit_s: f64| timed(gbit_s, changes.clone()));
    let second = |gbit_s: f64| timed(gbit_s, json!({ "flows": [["n01 mlx5_1", "n02 mlx5_1"]] }));
    for (site, tests, share) in [
        (&*bonded, vec![one(196.0)], 1.0),
        (&bonded, vec![one(196.0), many(196.0)], 0.5),
        (&bonded, vec![one(196.0), many(391.0), second(98.0)], 0.5),
        (H100, vec![one(196.0), many(391.0), second(196.0)], 1.0),
        (H100, vec![one(196.0)], 0.5),
        (H100, vec![one(390.0), on_gpu(196.0)], 0.5),
        (&gb300, vec![one(196.0)], 0.25),
        (&gb300, vec![one(440.0), on_gpu(780.0)], 1.0),
        (&gb300, vec![one(440.0), on_gpu(390.0)], 0.5),
    ] {
        let (_folder, paths) = site_with(site, &tests);
        let (found, said) = calibrated(&paths, "nic_efficiency");
        assert!((found / share - 1.0).abs() < 0.04, "{site} {tests:?}: {found} {said}");
    }
}

#[test]
fn only_a_slow_posting_thread_moves_the_proxys_cost() {
    let [quick, slow] = [0.1, 5.0].map(|time_us: f64| {
        let points = json!([{ "size_bytes": 512, "messages": 9, "gbit_s": 8.0 * 512.0 / time_us / 1e3, "samples_us": [] }]);
        let (_folder, paths) = site_with(H100, &[timed(390.0, json!({})), timed(0.0, json!({ "test": "start-up", "points": points }))]);
        calibrated(&paths, "proxy_post").0
    });
    assert!(quick == 1.0 && slow > 2.0, "{quick} {slow}");
}

#[test]
fn a_collapsed_incast_and_a_host_with_slow_memory_are_findings_that_fail_nobody() {
    let fleet = std::fs::read_to_string("scenarios/fleet.toml").unwrap();
    let plain = scenario(&fleet, "").accept().unwrap();
    let names = Vec::from_iter(plain.hosts.iter().map(|own| own.host.clone()));
    for (incast_gbit_s, first_us, kinds) in
        [(380.0, 21e3, vec![]), (150.0, 40e3, vec!["incast", "slow-memory"])]
    {
        let flows = json!([["n02 mlx5_0", "n01 mlx5_0"], ["n03 mlx5_0", "n01 mlx5_0"]]);
        let (_folder, paths) = site_with(
            &fleet,
            &[
                timed(390.0, json!({})),
                // A slow NIC of the same name on another host is no yardstick.
                timed(160.0, json!({ "flows": [["n00 mlx5_0", "n02 mlx5_0"]] })),
                timed(incast_gbit_s, json!({ "test": "incast", "flows": flows })),
            ],
        );
        for (host, time_us) in names.iter().zip([first_us, 20e3, 19e3, 20e3]) {
            let rows =
                format!("size_bytes,blocks,method,time_us\n16777216,16,one-pass,{time_us}\n");
            store(&paths[1], &format!("reduction/{host}/16777216.csv"), "reduction", &rows);
        }
        let accepted = Scenario::from_files(&paths, Options::default()).unwrap().accept().unwrap();
        let added = &accepted.findings[plain.findings.len()..];
        assert_eq!(Vec::from_iter(added.iter().map(|own| &*own.kind)), kinds);
        assert_eq!(
            accepted.hosts[0].reasons.concat().contains("50% of the median host"),
            !kinds.is_empty()
        );
        assert!(
            (&accepted.drain, &accepted.hold) == (&plain.drain, &plain.hold)
                && added.iter().all(|own| !own.fails)
        );
    }
}

#[test]
fn the_read_latency_of_format_1_becomes_a_whole_round_trip() {
    let points =
        json!([{ "size_bytes": 8, "messages": 9, "time_us": 1.75, "samples_us": [[3.5]] }]);
    let tests = ["read", "write"]
        .map(|verb| timed(0.0, json!({ "test": "latency", "verb": verb, "points": points })));
    let (_folder, paths) = site_with(H100, &tests);
    let said = crate::command::json(&format!("import {}", paths[1].display())).to_string();
    assert!(said.contains("by Read: 3.5 us") && said.contains("by Write: 1.75 us"), "{said}");
}

#[test]
fn data_directs_name_for_an_adapter_is_that_adapter() {
    let log = "n1:1:1 [0] NCCL INFO NET/IB : Made virtual device [0] name=mlx5_0_dma speed=800000 ndevs=1\n\
               n1:1:1 [0] NCCL INFO NET/IB : Using [0]mlx5_0_dma:1/IB [RO]; OOB eth0:192.0.2.1<0>\n";
    let xml = "<system version=\"1\"><cpu numaid=\"0\"><pci busid=\"0000:03:00.0\" class=\"0x020700\"><nic>\n<net name=\"mlx5_0_dma\" dev=\"0\" speed=\"800000\" port=\"1\" gdr=\"1\"/>\n</nic></pci></cpu></system>";
    let ibstat =
        "CA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\n\t\tRate: 800\n\t\tLink layer: InfiniBand\n";
    let imported = railcast::import_texts(
        &[("a.log", log), ("topo.xml", xml), ("ibstat.txt", ibstat)],
        &Options::default(),
    )
    .unwrap();
    assert!(
        imported.scenario.matches("[[nic]]").count() == 1 && !imported.scenario.contains("_dma"),
        "{}",
        imported.scenario
    );
}
