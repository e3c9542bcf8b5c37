//! The acceptance run that the product exists for.

use railcast::{MeasuredVerdict, TargetVerdict};

use crate::*;

#[test]
fn two_targets_are_impossible_and_every_measurement_is_healthy() {
    let results = scenario(SITE, "").check().unwrap().results;
    let impossible: Vec<_> = results
        .iter()
        .filter(|row| row.target_verdict == Some(TargetVerdict::Impossible))
        .collect();
    let against: Vec<_> = impossible
        .iter()
        .map(|row| (row.target_gbs.unwrap(), row.prediction.ceiling_gbs))
        .collect();
    assert_eq!(against, [(491.84, 375.0), (76.54, 46.875)]);
    assert!(
        impossible[0]
            .prediction
            .ceiling_reason
            .starts_with("each node must send 16 GiB through 4 x 50 GB/s")
    );
    assert!(results.iter().all(|row| row.measured_verdict == Some(MeasuredVerdict::Healthy)));
    assert_eq!(results.iter().filter(|row| row.meets_target == Some(false)).count(), 7);
}

#[test]
fn what_a_target_needs_is_the_least_that_brings_it_in_range() {
    let verdict = |case: usize, rails: u64| {
        scenario(SITE, &format!("rails.count={rails}")).check().unwrap().results[case]
            .target_verdict
            .unwrap()
    };
    for case in [3, 7] {
        let needs = scenario(SITE, "").check().unwrap().results.remove(case).needs.unwrap();
        let rails = needs[0].set["rails.count"].as_u64().unwrap();
        assert!((6..=8).contains(&rails));
        assert_eq!(verdict(case, rails), TargetVerdict::Marginal);
        assert!(matches!(
            verdict(case, rails - 1),
            TargetVerdict::Impossible | TargetVerdict::Unlikely
        ));
    }
}

#[test]
fn on_eight_rails_no_target_is_impossible() {
    let results = scenario(SITE, "rails.count=8").check().unwrap().results;
    assert!(results.iter().all(|row| row.target_verdict != Some(TargetVerdict::Impossible)));
}

#[test]
fn the_eight_measurements_are_predicted() {
    let results = scenario(SITE, "").check().unwrap().results;
    let errors: Vec<f64> = results
        .iter()
        .map(|row| (row.prediction.busbw_gbs / row.measured_gbs.unwrap() - 1.0).abs())
        .collect();
    assert_within(errors.iter().sum::<f64>() / 8.0, 0.0..=0.05);
    errors.into_iter().for_each(|error| assert_within(error, 0.0..=0.12));
}

#[test]
fn predictions_ignore_the_name_the_source_and_the_answers() {
    let hardware = &SITE[SITE.find("[node]").unwrap()..];
    let bare: Vec<&str> = hardware.lines().filter(|line| !line.contains("_gbs")).collect();
    assert_eq!(
        scenario(&bare.join("\n"), "").predict().unwrap().results,
        scenario(SITE, "").predict().unwrap().results
    );
}

#[test]
fn more_rails_help_only_once_gpus_share_them() {
    let [four, eight] =
        ["", "rails.count=8"].map(|set| scenario(SITE, set).predict().unwrap().results);
    for (four, eight) in four.iter().zip(&eight).filter(|(four, _)| four.gpus_per_node <= 4) {
        assert_eq!(four.time_us, eight.time_us);
    }
    assert_within(eight[3].busbw_gbs, 465.0..=500.0);
    assert_eq!(eight[3].bottleneck.kind, "nvlink");
    assert_eq!(four[3].bottleneck.kind, "nic");
}

#[test]
fn the_two_node_bonus_needs_a_tree_and_two_nodes() {
    assert_within(on_site("case.algorithm=ring").busbw_gbs, 180.0..=200.0);
    for algorithm in ["ring", "tree", "nvlstree"] {
        assert_within(
            on_site(&format!("case.nodes=8 case.algorithm={algorithm}")).busbw_gbs,
            0.0..=200.0,
        );
    }
    assert_within(on_site("case.nodes=8").busbw_gbs, 180.0..=200.0);
}

#[test]
fn gpus_far_from_half_the_nics_get_half() {
    assert_within(
        on_site("case.use_gpus=[0,1,2,3]").busbw_gbs / on_site("case.use_gpus=[0,1,4,5]").busbw_gbs,
        0.49..=0.51,
    );
}

#[test]
fn pxn_loads_the_rails_unevenly() {
    let skewed = on_site("case.op=alltoall");
    assert_eq!(blocks_by_rail(&skewed), [24, 8, 24, 8]);
    assert_within(skewed.busbw_gbs, 28.0..=31.25);
}

#[test]
fn one_node_gains_by_nvls() {
    assert_within(on_site("case.nodes=1 case.algorithm=ring").busbw_gbs, 355.0..=375.0);
    let chosen = on_site("case.nodes=1");
    assert_eq!(chosen.algorithm, "NVLS");
    assert_within(chosen.busbw_gbs, 465.0..=490.0);
}

#[test]
fn no_fabric_would_speed_up_the_alltoall() {
    let modes = include_str!("../../scenarios/reference-site-fabric.toml");
    let results = try_by(Engine::Packet, modes, "case.size=256M").unwrap();
    let perfect = results.last().unwrap().busbw_gbs;
    for result in &results {
        assert_within(result.busbw_gbs / perfect, 0.999..=1.001);
        assert_eq!(result.ceiling_gbs, 46.875);
    }
    // The same run does feel a fabric that is too thin.
    let thin = try_by(
        Engine::Packet,
        modes,
        "case.size=256M fabric.uplink_rate=100G fabric.leaf_uplinks=1",
    );
    assert_within(thin.unwrap()[0].busbw_gbs / perfect, 0.0..=0.5);
}
