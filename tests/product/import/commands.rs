//! `import`, `check` with logs, and `describe`, as commands.

use std::fs::write;

use serde_json::Value;

use super::*;
use crate::command::{json, railcast, text};

fn column(answer: &Value, list: &str, key: &str) -> Vec<Value> {
    answer[list].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn two_commands_find_the_reference_sites_rails_and_impossible_targets() {
    let folder = tempfile::tempdir().unwrap();
    let site = folder.path().join("site.toml").display().to_string();
    assert!(railcast(&format!("import {COLLECTED} -o {site}")).status.success());
    let answer = json(&format!("check {site}"));
    let impossible = answer["results"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["target_verdict"] == "impossible");
    assert_eq!(
        impossible.map(|row| row["target_gbs"].clone()).collect::<Vec<_>>(),
        [491.84, 76.54]
    );

    assert_eq!(column(&answer, "results", "measured_verdict"), ["healthy"; 8]);
    assert_eq!(
        column(&json(&format!("describe {site}")), "rails", "name"),
        ["mlx5_0", "mlx5_1", "mlx5_6", "mlx5_7"]
    );
    let scenario = read_to_string(site).unwrap();
    for reason in
        ["mlx5_3 mlx5_9, down", "mlx5_2 mlx5_8, other link layer", "mlx5_4 mlx5_5, slower"]
    {
        assert!(scenario.contains(reason), "{reason}");
    }
}

#[test]
fn nothing_is_overwritten_and_nothing_is_skipped_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    let [notes, site] =
        ["notes.txt", "site.toml"].map(|name| folder.path().join(name).display().to_string());
    write(&notes, b"call the vendor \xff").unwrap();
    write(&site, "mine").unwrap();
    for (arguments, status, words, is_kept) in [
        (format!("{notes} -o {site} --force"), 2, "notes.txt: not recognised", true),
        (format!("{COLLECTED} -o {site}"), 2, "--force", true),
        (format!("{COLLECTED} {notes} -o {site} --force"), 0, "notes.txt: not recognised", false),
    ] {
        let output = railcast(&format!("import {arguments}"));
        assert_eq!(output.status.code(), Some(status), "{arguments}");
        assert!(text(&output.stderr).contains(words), "{arguments}");
        assert_eq!(read_to_string(&site).unwrap() == "mine", is_kept, "{arguments}");
    }
}

#[test]
fn a_log_is_judged_alone_or_beside_a_scenario() {
    let verdict = |arguments: String| {
        column(&json(&format!("check {arguments}")), "results", "measured_verdict").pop().unwrap()
    };
    assert_eq!(verdict(format!("{MADE_UP}/run.log --set rails.count=4")), "healthy");
    assert_eq!(verdict(format!("{MADE_UP}/run.log --set rails.count=2")), "inconsistent");
    assert_eq!(verdict(format!("scenarios/reference-site.toml {MADE_UP}/run.log")), "healthy");
    let (folder, log) = (tempfile::tempdir().unwrap(), file(MADE_UP, "run.log"));
    let path = folder.path().join("log");
    let crashed = log.split("  1073741824 ").next().unwrap().to_owned()
        + "n02: Test NCCL failure common.cu:1 'remote process exited'";
    for bad in
        [log.replace(": 0 OK", ": 8 FAILED"), log.replacen("      0\n", "     12\n", 1), crashed]
    {
        write(&path, bad).unwrap();
        assert_eq!(verdict(path.display().to_string()), "failed");
        assert_eq!(railcast(&format!("check {}", path.display())).status.code(), Some(1));
    }
}

#[test]
fn describe_draws_a_node_and_compares_two() {
    let drawn = railcast(&format!("describe {COLLECTED}")).stdout;
    assert!(
        text(&drawn).contains("dual root") && text(&drawn).contains("`- mlx5_6 (400G ib)"),
        "{}",
        text(&drawn)
    );
    let differing = |other: &str| {
        column(
            &json(&format!("describe scenarios/reference-site.toml {other}")),
            "differences",
            "key",
        )
    };
    assert!(differing("scenarios/reference-site.toml").is_empty());
    assert!(differing("scenarios/dgx-h100.toml").contains(&"rails.count".into()));
    assert!(!differing(COLLECTED).iter().any(|key| key.as_str().unwrap().starts_with("rails")));
}

#[test]
fn what_does_not_belong_together_is_pointed_out() {
    let warned = railcast(&format!(
        "check scenarios/reference-site.toml {MADE_UP}/run.log --set node.gpu=b200"
    ))
    .stderr;
    assert!(text(&warned).contains("the scenario's GPU is b200"), "{}", text(&warned));
    let one_slow = file(COLLECTED, "ibstat.txt").replacen("Rate: 400", "Rate: 100", 1);
    assert!(
        shown(import(&[("ibstat", &one_slow)])).contains("3 rails for 8 GPUs looks like a fault")
    );
}

#[test]
fn overrides_decide_how_ranks_fall_into_nodes() {
    let folder = tempfile::tempdir().unwrap();
    let log = file(MADE_UP, "run.log");
    write(
        folder.path().join("rows"),
        log.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    let answer = json(&format!(
        "check {} --set node.gpu=h100-sxm --set node.gpus=4",
        folder.path().display()
    ));
    assert_eq!(column(&answer, "results", "nodes"), [4, 4]);
}
