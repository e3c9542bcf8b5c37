//! What later releases must keep: stored files, flags, and the Rust interface. `tests/promised` holds them.

use std::collections::BTreeSet;
use std::path::Path;

use railcast::Render;
use serde_json::Value;

use crate::*;

/// A line may be added, by `NEW_PROMISES=1`, and none may go.
fn hold(name: &str, now: BTreeSet<String>) {
    let path = format!("tests/promised/{name}.txt");
    let promised: BTreeSet<String> =
        std::fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    assert_eq!(promised.difference(&now).collect::<Vec<_>>(), [""; 0], "these were promised");
    match std::env::var("NEW_PROMISES") {
        Ok(_) => {
            std::fs::write(path, now.iter().map(|line| line.clone() + "\n").collect::<String>())
                .unwrap()
        }
        Err(_) => {
            assert_eq!(now.difference(&promised).collect::<Vec<_>>(), [""; 0], "these are new")
        }
    }
}

#[test]
fn every_flag_stays() {
    hold("flags", railcast::cli::flags().into_iter().collect());
}

/// The names that `lib.rs` exports; the members of each open-ended type; and the documented functions.
#[test]
fn the_rust_interface_stays() {
    let find = |pattern: &str, text: &str| -> Vec<(String, String)> {
        let tidy = |text: &str| {
            text.split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .replace("( ", "(")
                .replace(", )", ")")
        };
        regex::Regex::new(pattern)
            .unwrap()
            .captures_iter(text)
            .map(|parts| (tidy(&parts[1]), parts.get(2).map_or("", |part| part.as_str()).into()))
            .collect()
    };
    let exports: Vec<String> =
        find(r"pub use (?:\w+::)+([^;]+);", include_str!("../../src/lib.rs"))
            .into_iter()
            .filter(|own| own.0 != "requests")
            .map(|own| own.0)
            .collect();
    let mut lines: BTreeSet<String> =
        find(r"(\w+)[,} ]", &(exports.join(" ") + " ")).into_iter().map(|own| own.0).collect();
    let names = lines.clone();
    for (module, _, text) in
        source::sources().filter(|own| own.0 != "cli" && !own.1.starts_with("src/api/requests"))
    {
        for (name, body) in find(r"(?s)#\[non_exhaustive\]\npub \w+ (\w+)[^{]*\{(.*?)\n\}", &text)
            .into_iter()
            .filter(|own| names.contains(&own.0))
        {
            lines.extend(
                find(r"(?m)^    (pub \w+: .*|[A-Z].*),$", &body)
                    .iter()
                    .map(|member| format!("{name}: {}", member.0)),
            );
        }
        let is_own = |name: &str| {
            names.contains(name)
                && (module == "api"
                    || !["Scenario", "Options", "Split", "Series", "Shift"].contains(&name))
        };
        for (name, body) in find(r"(?sm)^(?:impl|pub trait) (?:\w+::)?(\w+)[^{]*\{(.*?)\n\}", &text)
            .into_iter()
            .filter(|own| is_own(&own.0))
        {
            lines.extend(
                find(r"///.*\n    ((?:pub )?fn [^{;]*)", &body)
                    .iter()
                    .filter(|own| {
                        own.0.starts_with("pub") || ["Render", "Progress"].contains(&name.as_str())
                    })
                    .map(|own| format!("{name}: {}", own.0)),
            );
        }
        lines.extend(
            find(r"(?m)^(pub fn (\w+)[^{]*)", &text)
                .into_iter()
                .filter(|own| module == "api" && names.contains(&own.1))
                .map(|own| own.0),
        );
    }
    hold("rust", lines);
}

#[test]
fn a_stored_scenario_and_profile_open_whole() {
    let mut options = Options::default();
    options.profile = Some("tests/promised/profile-1.toml".into());
    let scenario = Scenario::from_file("tests/promised/scenario-1.toml", options).unwrap();
    let checked = scenario.check().unwrap().results;
    assert_eq!(
        (checked.len(), checked[3].prediction.ceiling_gbs, checked[3].prediction.evidence),
        (8, 375.0, railcast::Evidence::Calibrated)
    );
    assert_eq!(scenario.sweep(&Default::default()).unwrap().points.len(), 3);
}

#[test]
fn stored_thresholds_a_stored_suite_and_a_stored_import_open_whole() {
    let mut frozen = options("rails.count=8 case.measured_gbs=450");
    frozen.thresholds = Some("tests/promised/thresholds-1.toml".into());
    let site = Scenario::from_file("scenarios/two-nodes.toml", frozen).unwrap();
    assert_eq!(site.check().unwrap().results[0].threshold_gbs, Some(456.4));
    for (name, cases) in [("suite-1", 12), ("imported-1", 8), ("transports-1", 2)] {
        let stored = Scenario::from_file(format!("tests/promised/{name}.toml"), Options::default());
        assert_eq!(stored.unwrap().describe().unwrap().cases, cases, "{name}");
    }
}

#[test]
fn a_stored_job_and_its_shard_open_whole() {
    let job = Scenario::from_file("tests/promised/job-1.toml", Options::default()).unwrap();
    assert_within(job.step().unwrap().step_s, 1.4999..=1.5001);
    let folder = Path::new("tests/promised/job-shards-1");
    let merged: Value =
        serde_json::from_str(&railcast::merge_shards(folder).unwrap().to_json()).unwrap();
    let stored: Value =
        serde_json::from_slice(&std::fs::read(folder.join("shard-0.json")).unwrap()).unwrap();
    for (key, value) in stored["points"][0]["step"].as_object().unwrap() {
        assert_eq!(&merged["points"][0]["step"][key], value, "{key}");
    }
}

#[test]
fn stored_shards_merge_to_what_they_hold() {
    let folder = Path::new("tests/promised/shards-1");
    let merged: Value =
        serde_json::from_str(&railcast::merge_shards(folder).unwrap().to_json()).unwrap();
    let stored: Value =
        serde_json::from_slice(&std::fs::read(folder.join("shard-1.json")).unwrap()).unwrap();
    for (key, value) in stored["points"][0]["results"][0].as_object().unwrap() {
        assert_eq!(&merged["points"][1]["results"][0][key], value, "{key}");
    }
}

/// Each key of `stored`, at any depth, is in `now` with a value of the same type.
fn keeps_keys(stored: &Value, now: &Value, path: &str) {
    match (stored, now) {
        // Its keys are causes, which come and go with the result.
        (Value::Object(_), Value::Object(_)) if path == "rivals" => {}
        (Value::Object(keys), _) => keys.iter().for_each(|(key, own)| {
            keeps_keys(own, now.get(key).unwrap_or_else(|| panic!("{path}.{key}")), key)
        }),
        (Value::Array(own), Value::Array(others)) => {
            own.iter().zip(others).for_each(|(own, other)| keeps_keys(own, other, path))
        }
        (Value::Null, _) | (_, Value::Null) => {}
        _ => assert_eq!(std::mem::discriminant(stored), std::mem::discriminant(now), "{path}"),
    }
}

#[test]
fn the_keys_of_stored_results_stay() {
    for file in ["results-1.json", "fleet-and-job-results-1.json"] {
        let stored = std::fs::read(Path::new("tests/promised").join(file)).unwrap();
        let stored: Value = serde_json::from_slice(&stored).unwrap();
        for (arguments, answer) in stored.as_object().unwrap() {
            keeps_keys(answer, &command::json(arguments), arguments);
        }
    }
}
