//! The command: its exit status, its streams and its JSON.

use std::process::{Command, Output};

use serde_json::Value;

pub fn railcast(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_railcast"))
        .args(arguments.split_whitespace())
        .output()
        .unwrap()
}

pub fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

pub fn json(arguments: &str) -> Value {
    let answer: Value =
        serde_json::from_slice(&railcast(&format!("{arguments} --json")).stdout).unwrap();
    assert_eq!(answer["format"], 1);
    answer
}

#[test]
fn the_exit_status_says_what_happened() {
    for (arguments, status) in [
        ("check scenarios/reference-site.toml", 1),
        ("check scenarios/reference-site.toml --exit-zero", 0),
        ("check scenarios/reference-site.toml --set case.target_gbs=20", 0),
        ("check scenarios/reference-site.toml --exit-zero --set case.nodes=0", 2),
        ("predict scenarios/reference-site.toml --set library.name=mpi", 2),
        ("predict scenarios/reference-site.toml -b 8G -e 8", 2),
        ("predict scenarios/reference-site.toml -b -8", 2),
        ("predict scenarios/reference-site.toml -b 8 -e 1G -f 1", 2),
        ("predict scenarios/reference-site.toml -b 1T --engine slice", 2),
        ("predict no-such-file.toml", 2),
        ("accuracy src", 2),
    ] {
        let output = railcast(arguments);
        assert_eq!(output.status.code(), Some(status), "{arguments}");
        assert_eq!(output.stdout.is_empty(), status == 2, "{arguments}");
        assert_eq!(text(&output.stderr).starts_with("error: "), status == 2, "{arguments}");
    }
}

#[test]
fn json_has_the_promised_keys() {
    let has = |object: &Value, keys: &str| {
        keys.split_whitespace().for_each(|key| assert!(!object[key].is_null(), "{key}"))
    };
    let predicted = "case op nodes gpus_per_node size_bytes time_us algbw_gbs busbw_gbs low_gbs high_gbs ceiling_gbs \
                     algorithm protocol bottleneck evidence assumed notes";
    let results = &json("predict scenarios/reference-site.toml -b 8 -e 8G -f 2")["results"];
    assert_eq!(results.as_array().unwrap().len(), 8 * 31);
    has(&results[0], predicted);
    has(&results[0]["bottleneck"], "kind name utilization");
    let judged = &json("check scenarios/reference-site.toml")["results"][3];
    has(judged, predicted);
    has(judged, "target_gbs measured_gbs meets_target gap_percent");
    has(&judged["needs"][0], "set busbw_gbs");
    assert_eq!(
        (&judged["target_verdict"], &judged["measured_verdict"]),
        (&"impossible".into(), &"healthy".into())
    );
    let description = json("describe scenarios/reference-site.toml");
    has(&description, "gpus nodes leaves spines cores");
    has(&description["rails"][0], "name rate_gbit_s link near_gpu");
}

#[test]
fn the_slice_engine_gives_the_flow_engines_answer() {
    let [flow, slice] = ["flow", "slice"].map(|engine| {
        json(&format!("predict scenarios/reference-site.toml -b 256M --engine {engine}"))
    });
    for case in 0..8 {
        let [flow, slice] =
            [&flow, &slice].map(|answer| answer["results"][case]["time_us"].as_f64().unwrap());
        crate::assert_within(flow / slice, 0.95..=1.05);
    }
}

#[test]
fn output_is_the_same_on_any_number_of_threads() {
    let on_threads = |threads: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_railcast"));
        command
            .args("predict scenarios/reference-site.toml -b 8 -e 1G --json".split(' '))
            .env("RAYON_NUM_THREADS", threads);
        command.output().unwrap().stdout
    };
    assert_eq!(on_threads("1"), on_threads("3"));
}

#[test]
fn every_scenario_runs_and_its_tables_fit() {
    let files = ["scenarios", "scenarios/nodes", "scenarios/experiments"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap());
    for file in files.filter(|file| file.as_ref().unwrap().path().is_file()) {
        for verb in ["describe", "predict --explain", "check --exit-zero"] {
            let output = railcast(&format!("{verb} {}", file.as_ref().unwrap().path().display()));
            assert!(output.status.success(), "{verb} {file:?}");
            assert_eq!(text(&output.stdout).lines().find(|line| line.chars().count() > 100), None);
        }
    }
}

#[test]
fn the_readme_shows_real_output() {
    let readme = std::fs::read_to_string("README.md").unwrap();
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(readme.contains("cargo run -- check scenarios/reference-site.toml --exit-zero"));
    let printed = railcast("check scenarios/reference-site.toml --exit-zero");
    for excerpt in shown.split("...\n") {
        assert!(text(&printed.stdout).contains(excerpt), "{excerpt}");
    }
}
