//! Naming the cause of slow runs, and none for healthy ones.

use railcast::Diagnosis;

use crate::*;

fn names(diagnosis: &Diagnosis) -> Vec<&str> {
    diagnosis.causes.iter().map(|cause| cause.cause.as_str()).collect()
}

fn degraded(name: &str) -> String {
    measured(&format!("degraded/{name}"), |case| health(case).is_none_or(|own| own == "degraded"))
}

#[test]
fn the_reference_site_is_healthy_and_pxn_is_advice() {
    let diagnosis = scenario(SITE, "").diagnose().unwrap();
    assert_eq!((diagnosis.verdict.as_str(), diagnosis.causes.len()), ("healthy", 0));
    assert!(diagnosis.remarks.iter().any(|remark| remark.contains("expectation is wrong")));
    let skewed =
        scenario(&site_hardware(), "case.op=alltoall case.measured_gbs=30.06").diagnose().unwrap();
    assert!(skewed.causes.is_empty());
    assert_eq!(
        (skewed.advice[0].cause.as_str(), &skewed.advice[0].set["library.env.NCCL_PXN_DISABLE"]),
        ("pxn-skew", &"1".into())
    );
}

#[test]
fn published_faults_are_found() {
    for name in
        ["a100-4x200-ib-nic-firmware", "h100-8x400-roce-cross-rack", "h100-8x400-roce-half-speed"]
    {
        let diagnosis = scenario(&degraded(name), "").diagnose().unwrap();
        println!("{name}: {:?}", names(&diagnosis));
        assert!(diagnosis.verdict == "slow" && !diagnosis.causes.is_empty(), "{name}");
    }
    let polaris =
        scenario(&degraded("a100-tcp-fallback-polaris"), "rails.link=slingshot rails.gdr=true")
            .diagnose()
            .unwrap();
    assert_eq!(names(&polaris)[0], "tcp-fallback", "{:?}", names(&polaris));
}

#[test]
fn each_stated_cause_is_in_the_top_three() {
    let mut tried = 0;
    for file in
        std::fs::read_dir("validation/measured/degraded").unwrap().map(|file| file.unwrap().path())
    {
        let system: toml::Table = std::fs::read_to_string(&file).unwrap().parse().unwrap();
        let stated =
            system["source"].get("cause").and_then(toml::Value::as_str).unwrap_or_default();
        // Where the description itself has GDR off, the model explains the runs and none is slow.
        let is_described = system.get("rails").is_some_and(|rails| rails.get("gdr").is_some())
            && stated == "gdr-off";
        if !is_described && ["acs", "tcp-fallback", "pcie-degraded", "gdr-off"].contains(&stated) {
            let diagnosis =
                Scenario::from_file(&file, Options::default()).unwrap().diagnose().unwrap();
            assert!(
                names(&diagnosis).iter().take(3).any(|&name| name == stated),
                "{file:?}: {:?}",
                names(&diagnosis)
            );
            tried += 1;
        }
    }
    assert_eq!(tried, 6);
}

#[test]
fn no_cause_is_sure_outside_what_was_validated() {
    let first = |gpu: &str| {
        let text = format!(
            "node.gpu = '{gpu}'\nrails = {{ count = 4, rate = '200G' }}\n[[case]]\nnodes = 2\nop = 'all_gather'\nmeasured_gbs = 4"
        );
        scenario(&text, "").diagnose().unwrap()
    };
    let (known, unknown) = (first("h100-sxm"), first("h200-nvl"));
    assert!(
        !known.causes[0].extrapolated && known.causes[0].probability > 0.5,
        "{:?}",
        known.causes[0]
    );
    assert!(
        unknown.causes.iter().all(|cause| cause.probability <= 0.5
            && (cause.extrapolated || cause.cause == "other-hardware"))
    );
}

#[test]
fn a_run_that_was_given_is_not_suggested() {
    let mut text = site_hardware() + "measured_gbs = 200\n";
    let mut suggested = Vec::new();
    for _ in 0..3 {
        let diagnosis = scenario(&text, "").diagnose().unwrap();
        let tests =
            Vec::from_iter(diagnosis.causes.iter().filter_map(|cause| cause.next_test.as_ref()));
        assert!(tests.iter().all(|test| !suggested.contains(&test.run)), "{suggested:?}");
        let Some(railcast::NextTest { run, .. }) = tests.first() else { break };
        // Even one that failed was made.
        let settings = String::from_iter(
            run.env.iter().map(|own| format!("env.{}'\n", own.to_lowercase().replace('=', " = '"))),
        );
        text += &format!(
            "[[case]]\nop = '{}'\nnodes = {}\nuse_gpus = {:?}\nfailed = true\n{settings}",
            run.op, run.nodes, run.use_gpus
        );
        suggested.push(run.clone());
    }
    assert!(suggested.len() > 1);
}

#[test]
fn the_gh200_without_gdr_is_slow_beside_its_twin() {
    let twin = measured("healthy/gh200-4x200-gdr-on", |_| true);
    let (profile, mut options) =
        (calibrate::profile_of(&scenario(&twin, "").calibrate().unwrap()), Options::default());
    options.profile = Some(profile.path().into());
    let (mut described, slow): (toml::Table, toml::Table) =
        (twin.parse().unwrap(), degraded("gh200-4x200-gdr-off").parse().unwrap());
    for case in described["case"].as_array_mut().unwrap() {
        let same =
            slow["case"].as_array().unwrap().iter().find(|own| own["op"] == case["op"]).unwrap();
        case.as_table_mut().unwrap().extend(
            same.as_table()
                .unwrap()
                .clone()
                .into_iter()
                .filter(|(key, _)| key.starts_with("measured")),
        );
    }
    let diagnosis =
        Scenario::from_text(&described.to_string(), options).unwrap().diagnose().unwrap();
    assert!(
        names(&diagnosis).iter().take(3).any(|&name| name == "gdr-off"),
        "{:?}",
        names(&diagnosis)
    );
}

#[test]
fn only_the_worst_known_misses_among_healthy_systems_get_a_cause() {
    let files: Vec<_> = std::fs::read_dir("validation/measured/healthy")
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    let is_blamed = |name: &String| {
        let text = measured(&format!("healthy/{name}"), |case| {
            health(case).is_none_or(|own| own == "healthy")
        });
        !scenario(&text, "").diagnose().unwrap().causes.is_empty()
    };
    // The model misses one run of each by far: see docs/accuracy.md.
    let known_misses = [
        "a100pcie-bridge-azure-nc",
        "gb200-4x400-ib-coreweave",
        "gb300-8x400-roce-oci",
        "h100-4x200-tcpx-a3high",
        "mi355x-8x400-roce-mit",
    ];
    let names = files.iter().map(|file| file.file_stem().unwrap().to_string_lossy().into_owned());
    let others = names.filter(|name| !known_misses.contains(&name.as_str()));
    assert_eq!(Vec::from_iter(others.filter(is_blamed)), [""; 0]);
}

#[test]
fn an_injected_fault_is_in_the_top_three() {
    let (mut dice, mut found, mut tried) = (Dice(1), 0, 0);
    while tried < 40 {
        let (gpu, rails, rate) = (
            dice.pick(&["h100-sxm", "a100-sxm", "b200"]),
            dice.pick(&[2, 4, 8]),
            dice.pick(&[100, 200, 400]),
        );
        let hardware = format!(
            "node.gpu = '{gpu}'\nrails = {{ count = {rails}, rate = '{rate}G', link = '{}' }}\n",
            dice.pick(&["ib", "roce"])
        );
        let cases = [
            ("all_reduce", 1, 8),
            ("all_reduce", 2, 1),
            ("all_reduce", 2, 8),
            ("alltoall", 2, 8),
            ("all_gather", 4, 8),
        ]
        .map(|(op, nodes, gpus)| {
            format!("[[case]]\nop = '{op}'\nnodes = {nodes}\ngpus_per_node = {gpus}\nsize = '4G'\n")
        });
        let (node, rail) = (dice.pick(&["", ",node=0", ",node=1"]), dice.below(rails));
        let (kind, keys) = dice.pick(&[
            ("tcp-fallback", node.to_owned()),
            ("gdr-off", node.into()),
            ("acs", node.into()),
            ("wrong-nic", node.into()),
            ("pcie-degraded", node.into()),
            ("nvls-off", node.into()),
            ("nvlink-degraded", node.into()),
            ("straggler", format!("{node},gpu={rail},slowdown=2.5")),
            ("rail-down", format!("{node},rail={rail}")),
            ("slow-rail", format!("{node},rail={rail},rate='{}G'", rate / 2)),
        ]);
        let [healthy, faulty] = [String::new(), format!("fault=[{{kind='{kind}'{keys}}}]")]
            .map(|fault| try_by(Engine::Flow, &(hardware.clone() + &cases.concat()), &fault));
        let (Ok(healthy), Ok(faulty)) = (healthy, faulty) else { continue };
        // A fault that costs under a quarter may rightly pass for a healthy cluster.
        if healthy.iter().zip(&faulty).all(|(a, b)| b.busbw_gbs > 0.75 * a.busbw_gbs) {
            continue;
        }
        let runs: String = cases
            .iter()
            .zip(faulty)
            .map(|(case, row)| {
                format!("{case}measured_gbs = {}\n", row.busbw_gbs * dice.noise(0.02))
            })
            .collect();
        let diagnosis = scenario(&(hardware + &runs), "").diagnose().unwrap();
        let is_found = names(&diagnosis).iter().take(3).any(|&name| name == kind);
        if !is_found {
            println!("{gpu} {rails} x {rate}: {kind}{keys} was taken for {:?}", names(&diagnosis));
        }
        (found, tried) = (found + usize::from(is_found), tried + 1);
    }
    println!("found {found} of {tried}");
    assert!(10 * found >= 9 * tried);
}

fn pairs(nodes: usize, head: &str, seed: u64, share: impl Fn(usize, usize) -> f64) -> Diagnosis {
    let (mut dice, mut text) =
        (Dice(seed), format!("node.gpu = 'h100-sxm'\nrails.count = 8\n{head}\n"));
    for (a, b) in (0..nodes).flat_map(|a| (0..a).map(move |b| (a, b))) {
        text += &format!(
            "[[case]]\nhosts = ['n{b:02}', 'n{a:02}']\nmeasured_gbs = {}\n",
            475.0 * share(a, b) * dice.noise(0.02)
        );
    }
    scenario(&text, "").diagnose().unwrap()
}

fn blamed(diagnosis: &Diagnosis) -> Vec<&str> {
    let mut places: Vec<&str> = diagnosis.causes.iter().map(|cause| cause.place.as_str()).collect();
    places.sort_unstable();
    places
}

#[test]
fn pairwise_runs_find_two_bad_nodes_among_64_and_blame_no_good_one() {
    let share = |node: usize| {
        [(17, 0.5), (42, 0.85)].iter().find(|bad| bad.0 == node).map_or(1.0, |bad| bad.1)
    };
    assert_eq!(blamed(&pairs(64, "", 1, |a, b| f64::min(share(a), share(b)))), ["n17", "n42"]);
    assert_eq!(pairs(64, "", 2, |_, _| 1.0).verdict, "healthy");
    assert!((3..13).all(|seed| pairs(12, "", seed, |_, _| 1.0).causes.is_empty()));
}

#[test]
fn pairwise_runs_find_a_leafs_uplinks() {
    let fabric = "fabric = { hosts = ['n[00-15]'], topology = 'tor' }";
    assert_eq!(
        blamed(&pairs(16, fabric, 1, |a, b| if (a < 4) == (b < 4) { 1.0 } else { 0.5 })),
        ["the uplinks of leaf0"]
    );
}

#[test]
fn a_log_decides_between_causes_that_the_figures_cannot() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["site.toml", "lspci.txt"].map(|name| folder.path().join(name));
    std::fs::write(
        &paths[0],
        site_hardware() + &format!("measured_gbs = {}", on_site("fault=[{kind='acs'}]").busbw_gbs),
    )
    .unwrap();
    assert!(
        !Scenario::from_files(&paths[..1], Options::default()).unwrap().diagnose().unwrap().causes
            [0]
        .tied_with
        .is_empty()
    );
    std::fs::copy("tests/product/import/made-up/lspci.txt", &paths[1]).unwrap();
    let diagnosis = Scenario::from_files(&paths, Options::default()).unwrap().diagnose().unwrap();
    assert!(
        diagnosis.causes[0].cause == "acs" && diagnosis.causes[0].evidence[0].contains("ACS is on"),
        "{diagnosis:?}"
    );
}

#[test]
fn a_small_run_does_not_hide_the_advice_for_a_large_one() {
    let case = |size: &str| format!("[[case]]\nnodes = 2\nsize = '{size}'\nmeasured_gbs = 1e4\n");
    let text = "node = { gpu = 'h100-sxm', gpus = 1 }\nrails = { count = 1, rate = '400G' }\n"
        .to_owned()
        + &case("1M")
        + &case("16G");
    let advice = scenario(&text, "case.op=sendrecv").diagnose().unwrap().advice;
    assert_eq!((advice[0].case, advice[0].cause.as_str()), (1, "channels"));
}
