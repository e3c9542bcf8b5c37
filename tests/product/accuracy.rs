//! Predictions against every shipped measurement.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use crate::*;

static ACCURACY: LazyLock<railcast::Accuracy> =
    LazyLock::new(|| railcast::accuracy(None, &Options::default()).unwrap());

pub fn manual() -> String {
    std::fs::read_to_string("docs/accuracy.md").unwrap()
}

#[test]
fn left_out_errors_and_ranges_are_no_worse() {
    assert_within(ACCURACY.median_left_out.peak_percent.unwrap(), 0.0..=3.5);
    assert_within(ACCURACY.median_left_out.curve_percent.unwrap(), 0.0..=18.5);
    let peak_of = |name: &str| {
        let group = ACCURACY.groups.iter().find(|group| group.name == name).unwrap();
        group.errors.peak_percent.unwrap()
    };
    assert_within(peak_of("alltoall on several nodes"), 0.0..=10.0);
    assert_within(peak_of("The reference site"), 0.0..=3.6);
    let range = ACCURACY.range_left_out.unwrap();
    assert_within(range.holds_percent, 85.0..=95.0);
    assert_within(range.median_width_percent, 0.0..=20.0);
    assert_within(ACCURACY.curve_holds_percent.unwrap(), 85.0..=95.0);
    assert_within(ACCURACY.generation_holds_percent.unwrap(), 80.0..=95.0);
}

fn cell(percent: Option<f64>) -> String {
    percent.map_or(String::new(), |percent| format!("{percent:.1}%"))
}

#[test]
fn the_fit_and_the_manual_are_of_this_model() {
    let fit: toml::Table = include_str!("../../models/fit.toml").parse().unwrap();
    let manual = manual();
    for system in &ACCURACY.systems {
        let errors = system.left_out.unwrap();
        let [peak, curve] = [errors.peak_percent, errors.curve_percent].map(cell);
        let row = format!("| `{}` | {} | {peak} | {curve} |", system.name, system.cases.len());
        assert!(manual.contains(&format!("| {} {row}", system.publisher)), "{row}");
    }
    for group in &ACCURACY.groups {
        let [peak, curve] = [group.errors.peak_percent, group.errors.curve_percent].map(cell);
        let row = format!("| {} | {} | {peak} | {curve} |", group.name, group.systems);
        assert!(group.by == "publisher" || manual.contains(&row), "{row}");
        if group.by == "publisher" && group.systems == 1 {
            let when_fitted = fit["left_out"][&group.name]["peak_percent"].as_float().unwrap();
            assert_within(group.errors.peak_percent.unwrap() - when_fitted, -0.05..=0.05);
        }
    }
}

#[test]
fn a_left_out_fit_has_seen_nothing_of_its_publisher() {
    let publishers: toml::Table = include_str!("../../validation/publishers.toml").parse().unwrap();
    let fit: toml::Table = include_str!("../../models/fit.toml").parse().unwrap();
    for system in &ACCURACY.systems {
        let names = |list: &toml::Value| {
            BTreeSet::from_iter(list.as_array().unwrap().iter().map(ToString::to_string))
        };
        let left_out = names(&fit["left_out"][&system.publisher]["systems"]);
        assert_eq!(left_out, names(&publishers[&system.publisher]));
    }
}

#[test]
fn known_misses_stay_listed() {
    let manual = manual();
    let manual = manual.split("## Known misses").nth(1).unwrap();
    let mut count = 0;
    for (system, case) in ACCURACY
        .systems
        .iter()
        .flat_map(|system| system.cases.iter().map(move |case| (system, case)))
    {
        let error = case.left_out.as_ref().unwrap().error_percent;
        if case.size_bytes >= 128 << 20 && error.abs() > 15.0 {
            let row = format!(
                "| `{}` | {} on {} x {} | {:+.0}% |",
                system.name, case.op, case.nodes, case.gpus_per_node, error
            );
            assert!(manual.contains(&row), "{row}");
            count += 1;
        }
    }
    assert_eq!(manual.lines().filter(|line| line.starts_with("| `")).count(), count);
}

#[test]
fn every_healthy_case_is_predicted() {
    let accuracy = &*ACCURACY;
    for system in &accuracy.systems {
        let text =
            std::fs::read_to_string(format!("validation/measured/healthy/{}.toml", system.name))
                .unwrap();
        assert_eq!(
            system.cases.len() + system.skipped.len(),
            text.matches("[[case]]").count(),
            "{}",
            system.name
        );
        assert!(system.skipped.iter().all(|skipped| skipped.reason.contains("not marked healthy")));
        assert_eq!(
            system.left_out.is_some(),
            !system.cases.is_empty(),
            "{} is not in the fit",
            system.name
        );
    }
    assert_eq!(accuracy.above_ceiling, 0);
    // A model that has drifted from its fit is no closer to the systems that it saw than to others.
    assert!(accuracy.median.peak_percent.unwrap() < accuracy.median_left_out.peak_percent.unwrap());
    assert!(
        accuracy.median.curve_percent.unwrap() < accuracy.median_left_out.curve_percent.unwrap()
    );
}

#[test]
fn no_measurement_of_any_health_is_above_its_ceiling() {
    let above = |folder: &str, overrides: &str| {
        let folder = Path::new("validation/measured").join(folder);
        railcast::accuracy(Some(&folder), &options(overrides)).unwrap().above_ceiling
    };
    assert_eq!([ACCURACY.above_ceiling, above("degraded", ""), above("unknown", "")], [0; 3]);
    assert!(above("degraded", "rails.rate=10G") > 20);
}

#[test]
fn the_fit_recovers_a_known_nic() {
    let folder = tempfile::tempdir().unwrap();
    for (name, rate, busbw) in [("a", "100G", 11.25), ("b", "200G", 22.5), ("c", "50G", 5.625)] {
        let text = format!(
            "node.gpu = 'h20'\nrails.rate = '{rate}'\n[[case]]\nnodes = 2\ngpus_per_node = 1\nmeasured_gbs = {busbw}\n"
        );
        let case = &text[text.find("[[case]]").unwrap()..];
        std::fs::write(folder.path().join(format!("{name}.toml")), text.clone() + &case.repeat(7))
            .unwrap();
    }
    let fitted: toml::Table =
        railcast::fit(Some(folder.path()), &Options::default(), &|_| ()).unwrap().parse().unwrap();
    assert_within(fitted["values"]["nic_efficiency.ib"].as_float().unwrap(), 0.899..=0.903);
    assert_within(fitted["left_out"]["a"]["peak_percent"].as_float().unwrap(), 0.0..=0.4);
}

#[test]
fn every_measured_case_runs_whatever_its_health() {
    for folder in ["degraded", "unknown"] {
        for file in std::fs::read_dir(format!("validation/measured/{folder}")).unwrap() {
            let report = Scenario::from_file(file.unwrap().path(), Options::default())
                .unwrap()
                .predict()
                .unwrap();
            assert!(report.results.iter().any(|result| result.busbw_gbs > 0.0));
        }
    }
}

#[test]
fn all_reduce_on_single_node_systems_is_within_a_tenth() {
    // The first crosses sockets in a virtual machine, and the second's sweep is erratic.
    const MISSED: [&str; 2] = ["a100pcie-bridge-azure-nc", "mi350x-1node-amd"];
    let accuracy = &*ACCURACY;
    let systems: Vec<_> = accuracy
        .systems
        .iter()
        .filter(|system| system.cases.iter().all(|case| case.nodes == 1))
        .collect();
    assert!(systems.len() >= 10);
    for (system, case) in
        systems.iter().flat_map(|system| system.cases.iter().map(move |case| (system, case)))
    {
        assert!(
            case.op != "all_reduce"
                || case.predicted.error_percent.abs() <= 10.0
                || MISSED.contains(&&*system.name),
            "{} {case:?}",
            system.name
        );
    }
}

#[test]
fn the_errors_of_steps_are_those_of_the_stored_fit_and_of_the_manual() {
    let steps = ACCURACY.steps.as_ref().unwrap();
    let stored: serde_json::Value =
        serde_json::from_str(include_str!("../../validation/steps-fit.json")).unwrap();
    for (place, (errors, most)) in steps.results.iter().zip([5.0, 8.0, 14.0, 30.0]).enumerate() {
        assert_within(errors.mean_percent, 1.0..=most);
        assert_within(
            errors.mean_percent - stored["results"][place]["mean_percent"].as_f64().unwrap(),
            -0.1..=0.1,
        );
        let row = format!(
            "| {} | {:.1}% | {:.0}% |",
            errors.runs, errors.mean_percent, errors.in_range_percent
        );
        assert!(include_str!("../../docs/steps.md").contains(&row), "{row}");
    }
    let shipped: toml::Table = include_str!("../../models/jobs.toml").parse().unwrap();
    for (name, value) in &steps.terms {
        assert_within(shipped["step"][name]["value"].as_float().unwrap() - value, -1e-4..=1e-4);
    }
}
