//! Every healthy system, as logs with no description.

use std::collections::BTreeMap;

use railcast::{Checked, MeasuredVerdict, Options, Scenario};

use super::*;

const SHIPPED: &str = "validation/measured/healthy";
/// It also holds systems that are not shipped.
const ALL: &str = "../shared/measured/healthy";
/// A log cannot show TCP, or which cards a bridge joins.
const UNKNOWABLE: [&str; 2] = ["a100-ipoib-azure-aks", "a100pcie-bridge-azure-nc"];

fn product(gpu: &str) -> String {
    match gpu {
        "a100-sxm" => "NVIDIA A100-SXM4-80GB".into(),
        "a100-pcie" => "NVIDIA A100 80GB PCIe".into(),
        "h100-sxm" => H100.into(),
        "h200-sxm" => "NVIDIA H200".into(),
        "t4" => "Tesla T4".into(),
        "v100-sxm" => "Tesla V100-SXM2-32GB".into(),
        "rtx-pro-6000" => "NVIDIA RTX PRO 6000 Blackwell Server Edition".into(),
        _ if gpu.starts_with("mi") => format!("AMD Instinct {}", gpu.to_uppercase()),
        _ => format!("NVIDIA {}", gpu.to_uppercase()),
    }
}

fn as_log(system: &Value, index: usize, slowdown: f64) -> String {
    let case = &system["case"][index];
    let number = |value: &Value| value.as_u64().map(|number| number as usize);
    let listed = case["use_gpus"].as_array().map(|gpus| gpus.iter().filter_map(number).collect());
    let hosts = (0..number(&case["nodes"]).unwrap()).map(|node| format!("job{index}-{node}"));
    let mut run = Run {
        hosts: hosts.collect(),
        devices: listed.unwrap_or_else(|| (0..number(&case["gpus_per_node"]).unwrap()).collect()),
        gpus_per_thread: number(&case["gpus_per_thread"]).unwrap_or(1),
        ..run(case["op"].as_str().unwrap(), "a", 2, 1.0)
            .on(&product(system["node"]["gpu"].as_str().unwrap()))
    };
    match case["measured_gbs"].as_f64() {
        Some(busbw) => run = run.at(16 << 30, busbw),
        None => run.rows = serde_json::from_value(case["measured_us"].clone()).unwrap(),
    }
    run.rows.iter_mut().for_each(|row| row.1 *= slowdown);
    for (name, value) in
        [&system["library"]["env"], &case["env"]].iter().filter_map(|env| env.as_object()).flatten()
    {
        run = run.after(&format!("export {name}={value}"));
    }
    if let Some(version) = system["library"]["version"].as_str() {
        run = run.after(&format!("NCCL version {version}"));
    }
    run.log()
}

/// By system, the verdicts on its runs.
fn checked(slowdown: f64) -> BTreeMap<String, Vec<Checked>> {
    let files = [SHIPPED, ALL]
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .map(|file| file.unwrap().path());
    let mut systems = BTreeMap::new();
    for file in files {
        systems.entry(file.file_stem().unwrap().to_string_lossy().into_owned()).or_insert(file);
    }
    let check = |file: PathBuf| {
        let (system, folder): (Value, _) =
            (toml::from_str(&fs::read_to_string(file).unwrap()).unwrap(), Folder::of(&[]));
        for (index, case) in system["case"].as_array().unwrap().iter().enumerate() {
            if case["health"].is_null() {
                folder.write(&format!("{index:02}.log"), as_log(&system, index, slowdown));
            }
        }
        let report = Scenario::from_files(std::slice::from_ref(&folder.path), Options::default())
            .unwrap()
            .check()
            .unwrap();
        assert_eq!(report.unjudged, []);
        report.results.into_iter().filter(|row| row.measured_verdict.is_some()).collect()
    };
    systems.into_iter().map(|(name, file)| (name, check(file))).collect()
}

/// How many runs of the shipped systems have a verdict, as the manual gives it.
fn share(systems: &BTreeMap<String, Vec<Checked>>, verdict: MeasuredVerdict) -> String {
    let is_shipped = |name: &str| Path::new(SHIPPED).join(format!("{name}.toml")).exists();
    let rows: Vec<&Checked> =
        systems.iter().filter(|own| is_shipped(own.0)).flat_map(|own| own.1).collect();
    let count = rows.iter().filter(|row| row.measured_verdict == Some(verdict)).count();
    format!("{count} ({:.0}%)", 100.0 * count as f64 / rows.len() as f64)
}

#[track_caller]
fn assert_published(label: &str, systems: &BTreeMap<String, Vec<Checked>>) {
    use MeasuredVerdict::*;
    let shares =
        [Healthy, Mismatch, Undecided, Slow, Inconsistent].map(|verdict| share(systems, verdict));
    let row = format!("| {label} | {} |", shares.join(" | "));
    assert!(crate::accuracy::manual().contains(&row), "{row}");
}

#[test]
fn no_true_run_is_condemned() {
    let (systems, manual) = (checked(1.0), crate::accuracy::manual());
    let mut wrong = Vec::new();
    for (name, row) in
        systems.iter().flat_map(|(name, rows)| rows.iter().map(move |row| (name, row)))
    {
        let own = &row.prediction;
        let run = format!("| `{name}` | {} on {} x {} |", own.op, own.nodes, own.gpus_per_node);
        let is_condemned = row.fails() && row.measured_verdict != Some(MeasuredVerdict::Undecided);
        if is_condemned && !manual.contains(&run) && !UNKNOWABLE.contains(&name.as_str()) {
            wrong.push(run);
        }
    }
    assert_eq!(wrong, [""; 0]);
    let rows: Vec<&Checked> = systems.values().flatten().collect();
    let undecided = rows.iter().filter(|row| row.hangs_on.is_some()).count();
    eprintln!("{undecided} of {} true runs are undecided", rows.len());
    assert!(3 * undecided < rows.len());
    assert_published("As measured", &systems);
}

#[test]
fn few_runs_at_half_speed_pass() {
    let systems = checked(2.0);
    let large: Vec<&Checked> =
        systems.values().flatten().filter(|row| row.prediction.size_bytes >= 128 << 20).collect();
    let passed = large.iter().filter(|row| !row.fails()).count();
    eprintln!("{passed} of {} large runs pass at half speed", large.len());
    assert!(20 * passed <= large.len());
    assert_published("Times doubled", &systems);
}
