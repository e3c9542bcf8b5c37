//! Calibrating on some runs, and predicting others.

use std::collections::BTreeMap;

use railcast::Calibration;
use tempfile::NamedTempFile;

use crate::*;

fn without(system: &str) -> Options {
    let mut options = Options::default();
    options.without = Some(system.into());
    options
}

pub fn profile_of(calibration: &Calibration) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, &calibration.profile).unwrap();
    file
}

fn healthy_cases(system: &str, keeps: impl Fn(&toml::Value) -> bool) -> String {
    measured(&format!("healthy/{system}"), |case| {
        keeps(case) && health(case).is_none_or(|own| own == "healthy")
    })
}

/// On some of a published system's cases, from the fit that left it out.
fn calibrated(system: &str, keeps: impl Fn(&toml::Value) -> bool) -> NamedTempFile {
    profile_of(
        &Scenario::from_text(&healthy_cases(system, keeps), without(system))
            .unwrap()
            .calibrate()
            .unwrap(),
    )
}

/// The mean error of some of its cases, each at its largest size.
fn error(
    system: &str,
    profile: Option<&NamedTempFile>,
    keeps: impl Fn(&toml::Value) -> bool,
) -> f64 {
    let mut file: toml::Table = healthy_cases(system, keeps).parse().unwrap();
    for rows in file["case"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .filter_map(|case| case.get_mut("measured_us")?.as_array_mut())
    {
        rows.drain(..rows.len() - 1);
    }
    let (folder, mut options) = (tempfile::tempdir().unwrap(), without(system));
    std::fs::write(folder.path().join("rest.toml"), file.to_string()).unwrap();
    options.profile = profile.map(|file| file.path().into());
    railcast::accuracy(Some(folder.path()), &options).unwrap().median.peak_percent.unwrap()
}

fn count(case: &toml::Value, key: &str) -> i64 {
    case.get(key).map_or(4, |own| own.as_integer().unwrap())
}

#[test]
fn two_nodes_of_alps_predict_up_to_128() {
    let error = error(
        "gh200-4x200-slingshot-alps",
        Some(&calibrated("gh200-4x200-slingshot-alps", |case| count(case, "nodes") <= 2)),
        |case| (4..=128).contains(&count(case, "nodes")),
    );
    println!("Alps: {error:.2}");
    assert_within(error, 0.0..=3.0);
}

#[test]
fn the_reference_sites_small_cases_predict_its_large_ones() {
    let error = error(
        "reference-site",
        Some(&calibrated("reference-site", |case| count(case, "gpus_per_node") <= 2)),
        |case| count(case, "gpus_per_node") > 2,
    );
    println!("the reference site: {error:.2}");
    assert_within(error, 0.0..=5.0);
}

#[test]
fn calibrating_on_one_operation_spoils_no_other() {
    let mut worst = f64::MIN;
    for (system, ops) in [
        ("reference-site", "all_reduce alltoall"),
        ("h100-8x400-10node", "all_reduce all_gather alltoall sendrecv"),
        ("b200-1node-aiconfigurator", "all_reduce all_gather alltoall"),
        ("h100-1node-aiconfigurator", "all_reduce all_gather alltoall"),
        ("gb200-4x400-ib-oci", "all_reduce alltoall"),
    ] {
        let is = |op: &'static str| move |case: &toml::Value| case["op"].as_str() == Some(op);
        let profiles: BTreeMap<_, _> =
            ops.split(' ').map(|op| (op, calibrated(system, is(op)))).collect();
        for (fitted, other) in ops
            .split(' ')
            .flat_map(|op| ops.split(' ').map(move |other| (op, other)))
            .filter(|pair| pair.0 != pair.1)
        {
            let change =
                error(system, Some(&profiles[fitted]), is(other)) - error(system, None, is(other));
            println!("{system}: {fitted} changes {other} by {change:+.2}");
            worst = worst.max(change);
        }
    }
    assert!(worst <= 1.0, "{worst}");
}

/// Of a system's cases, those of ten sizes or more on up to 96 GPUs.
fn is_sweep(case: &toml::Value) -> bool {
    let rows = case.get("measured_us").and_then(toml::Value::as_array);
    rows.is_some_and(|rows| rows.len() >= 10) && ranks(case) <= 96
}

fn ranks(case: &toml::Value) -> i64 {
    count(case, "nodes") * count(case, "gpus_per_node")
}

fn is_all_reduce(case: &toml::Value) -> bool {
    case["op"].as_str() == Some("all_reduce")
}

#[test]
fn one_all_reduce_sweep_keeps_the_median_error_of_published_sites_other_curves() {
    let mut errors = [Vec::new(), Vec::new()];
    for file in std::fs::read_dir("validation/measured/healthy").unwrap() {
        let path = file.unwrap().path();
        let system = path.file_stem().unwrap().to_str().unwrap();
        let all: toml::Table = healthy_cases(system, is_sweep).parse().unwrap();
        let (sweeps, others): (Vec<_>, Vec<_>) =
            all["case"].as_array().unwrap().iter().partition(|case| is_all_reduce(case));
        let Some(&largest) = sweeps.iter().max_by_key(|case| ranks(case)) else { continue };
        if others.is_empty() {
            continue;
        }
        let profile = calibrated(system, |case| case == largest);
        let folder = tempfile::tempdir().unwrap();
        let rest = healthy_cases(system, |case| others.contains(&case));
        std::fs::write(folder.path().join("rest.toml"), rest).unwrap();
        for (errors, profile) in errors.iter_mut().zip([None, Some(profile.path().into())]) {
            let mut options = without(system);
            options.profile = profile;
            let accuracy = railcast::accuracy(Some(folder.path()), &options).unwrap();
            errors.push(accuracy.median.curve_percent.unwrap());
        }
        println!("{system}: {:.1?}", errors.each_ref().map(|own| own[own.len() - 1]));
    }
    assert!(errors[0].len() >= 15);
    let [before, after] = errors.map(|mut own| {
        own.sort_by(f64::total_cmp);
        (own[own.len() / 2] + own[(own.len() - 1) / 2]) / 2.0
    });
    println!("the median falls from {before:.1} to {after:.1}");
    assert!(after <= 16.0 && after <= before + 1.0, "{before} {after}");
}

#[test]
fn a_slow_launch_and_network_learnt_from_all_reduce_carry_over_to_all_gather() {
    let times = |op: &str, profile: Option<&NamedTempFile>| {
        let mut options =
            options(&format!("case.op={op} case.sizes=[1024,8192,65536,524288,4194304,33554432]"));
        options.profile = profile.map(|file| file.path().into());
        let rows =
            Scenario::from_text(&site_hardware(), options).unwrap().predict().unwrap().results;
        Vec::from_iter(rows.iter().map(|row| (row.size_bytes, row.time_us)))
    };
    let truth = NamedTempFile::new().unwrap();
    std::fs::write(&truth, "format = 1\n[values]\n'launch.hopper' = 9\n'nic_latency.ib' = 6")
        .unwrap();
    let rows =
        times("all_reduce", Some(&truth)).into_iter().map(|(size, us)| format!("[{size}, {us}],"));
    let sweep = site_hardware()
        .replace("size = '16G'", &format!("measured_us = [{}]", String::from_iter(rows)));
    let learnt = profile_of(&scenario(&sweep, "").calibrate().unwrap());
    let wanted = times("all_gather", Some(&truth));
    let [before, after] = [None, Some(&learnt)].map(|profile| {
        let pairs = times("all_gather", profile).into_iter().zip(&wanted);
        100.0 * pairs.map(|(own, true_row)| (true_row.1 / own.1 - 1.0).abs()).sum::<f64>() / 6.0
    });
    println!("the made-up site falls from {before:.1} to {after:.1}");
    assert!(after < 0.7 * before, "{before} {after}");
}

#[test]
fn a_profile_with_a_retired_parameter_opens_with_a_note() {
    let predict = |text: &str| {
        let (file, mut options) = (NamedTempFile::new().unwrap(), Options::default());
        std::fs::write(&file, format!("format = 1\n[values]\n'nic_efficiency.ib' = 0.8\n{text}"))
            .unwrap();
        options.profile = Some(file.path().into());
        Scenario::from_text(&site_hardware(), options).unwrap().predict().unwrap().results.remove(0)
    };
    let (plain, old) = (predict(""), predict("proxy_time = 9\n'message_cost.hopper' = 2"));
    assert_eq!(old.time_us, plain.time_us);
    assert!(old.time_us > 1.1 * on_site("").time_us);
    assert!(
        old.notes.iter().any(|note| note.contains("(message_cost, proxy_time)")),
        "{:?}",
        old.notes
    );
    assert!(!plain.notes.iter().any(|note| note.contains("no longer")));
}

#[test]
fn a_slow_nic_under_perftest_slows_nccl_in_proportion() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["site.toml", "perftest.txt"].map(|name| folder.path().join(name));
    std::fs::write(&paths[0], site_hardware()).unwrap();
    let under = |gbit_s: f64| {
        let table = format!(
            "RDMA_Write BW Test\n#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n8388608 5000 {gbit_s} {gbit_s} 0.003\n"
        );
        std::fs::write(&paths[1], table).unwrap();
        let calibration =
            Scenario::from_files(&paths, Options::default()).unwrap().calibrate().unwrap();
        let (profile, mut options) = (profile_of(&calibration), Options::default());
        options.profile = Some(profile.path().into());
        (
            Scenario::from_file(&paths[0], options).unwrap().predict().unwrap().results[0]
                .busbw_gbs,
            calibration,
        )
    };
    let ((healthy_gbs, healthy), (slow_gbs, slow)) = (under(389.0), under(194.5));
    assert_within(slow_gbs / healthy_gbs, 0.495..=0.505);
    assert_within(healthy_gbs / on_site("").busbw_gbs, 0.99..=1.0);
    assert!(healthy.warnings.is_empty() && slow.warnings[0].contains("looks like a fault"));
    for term in &slow.parameters {
        assert_eq!(
            term.status == "not determined",
            term.name != "nic_efficiency.ib",
            "{}",
            term.name
        );
    }
}

#[test]
fn a_site_at_half_speed_is_followed_and_called_faulty() {
    let halved = site_hardware()
        + "measured_gbs = 176\n[[case]]\nnodes = 2\ngpus_per_node = 1\nmeasured_gbs = 23.6";
    let calibration = scenario(&halved, "").calibrate().unwrap();
    assert!(calibration.parameters.iter().any(|term| term.looks_faulty));
    let (profile, mut options) = (profile_of(&calibration), Options::default());
    options.profile = Some(profile.path().into());
    let result =
        Scenario::from_text(&halved, options).unwrap().predict().unwrap().results.remove(0);
    assert_within(result.busbw_gbs, 170.0..=182.0);
    assert_eq!(result.evidence, railcast::Evidence::Calibrated);
}

#[test]
fn a_wrong_profile_is_refused_with_its_cause() {
    for (text, cause) in [
        ("format = 2", "format 2"),
        (SITE, "not a profile"),
        ("format = 1\nvalues.lunch = 3", "did you mean `launch`"),
        ("format = 1\nvalues.nic_efficiency = 1.5", "outside its limits"),
        ("format = 1\nvalues.launch = nan", "outside its limits"),
        ("format = 1\nbands.'ib collective large' = [1.2, 0.8]", "from below 1"),
        ("format = 1\n[values]\n'nic_efficiency.rocce' = 0.9", "line 3: unknown link `rocce`"),
        ("format = 1\n[values]\n'group_launch.hopper' = 2", "one value for all hardware"),
        ("format = 1\n\n[values]\nlaunch = 'slow'", "line 4: it is not a profile"),
        ("format = 1\n[values", "line 2: it is not a profile"),
        ("format\u{a0}=\u{a0}1\nvalues.launch\u{3000}= 1e9", "line 2: `launch` is"),
    ] {
        let (file, mut options) = (NamedTempFile::new().unwrap(), Options::default());
        std::fs::write(&file, text).unwrap();
        options.profile = Some(file.path().into());
        let error = Scenario::from_text(SITE, options).err().unwrap();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_run_that_sends_nothing_is_no_measurement() {
    for nothing in ["gpus_per_node = 1", "size = 0"] {
        let text = format!("node.gpu = 'h100-sxm'\n[[case]]\n{nothing}\nmeasured_gbs = 5");
        let error = scenario(&text, "").calibrate().unwrap_err();
        assert!(error.message().contains("sends nothing"), "{error}");
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("site.toml"), text).unwrap();
        let accuracy = railcast::accuracy(Some(folder.path()), &Options::default()).unwrap();
        assert_eq!((accuracy.systems[0].skipped.len(), accuracy.above_ceiling), (1, 0));
    }
}
