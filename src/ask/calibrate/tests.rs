//! Calibration on made-up sites, whose parameters are known.

use statrs::distribution::{ContinuousCDF, Normal};

use super::*;
use crate::base::random::Random;
use crate::model::profile::Profile;
use crate::testing::CATALOG;

const HARDWARE: &str =
    "node = { gpu = 'h100-sxm', gpus = 4 }\nrails = { count = 4, rate = '400G' }\n";

fn normal(random: &mut Random) -> f64 {
    Normal::standard().inverse_cdf(random.unit().max(1e-9))
}

fn read(text: &str) -> Scenario {
    Scenario::read("test", text, &[], CATALOG.clone()).unwrap()
}

fn shapes() -> Vec<String> {
    let ops = ["all_reduce", "all_gather", "sendrecv"];
    let all = ops.iter().flat_map(|op| [(1, 4), (2, 1), (2, 4), (3, 2)].map(|shape| (op, shape)));
    all.map(|(op, (nodes, gpus))| {
        format!("[[case]]\nop = '{op}'\nnodes = {nodes}\ngpus_per_node = {gpus}\n")
    })
    .collect()
}

fn times(shape: &str, sizes: &[u64], profile: &Profile) -> Vec<f64> {
    let scenario = read(&format!("{HARDWARE}{shape}"));
    let lone_case = LoneCase::new(scenario.cases[0].as_ref().unwrap(), &CATALOG, 0).unwrap();
    sizes
        .iter()
        .map(|&size| {
            lone_case
                .estimate(crate::base::units::Bytes(size), Model::new(&CATALOG, profile))
                .unwrap()
                .micros()
        })
        .collect()
}

/// Parameters drawn as sites differ, and a noisy run of each shape.
fn site(random: &mut Random) -> (Profile, Vec<String>) {
    let mut truth = Profile { left_out: Default::default(), ..(*Profile::shipped()).clone() };
    for (key, value) in &mut truth.values {
        let name = key.split('.').next().unwrap();
        let (parameter, bounds) =
            (&CATALOG.parameter[name], CATALOG.parameter[name].site_bounds(name));
        *value = (*value * (SITE_SPREAD * parameter.spread * normal(random)).exp())
            .clamp(bounds[0], bounds[1]);
    }
    let sizes = [1 << 10, 1 << 16, 1 << 20, 1 << 24, 1 << 32];
    let run = |shape: &String| {
        let noisy = |(size, time): (&u64, f64)| {
            format!(
                "[{size}, {}]",
                time * (if *size < 1 << 30 { 0.05 } else { 0.015 } * normal(random)).exp()
            )
        };
        format!(
            "{shape}measured_us = [{}]\n",
            sizes.iter().zip(times(shape, &sizes, &truth)).map(noisy).collect::<Vec<_>>().join(",")
        )
    };
    let runs = shapes().iter().map(run).collect();
    (truth, runs)
}

fn calibrated(runs: &[String]) -> Calibration {
    let scenario = read(&(HARDWARE.to_owned() + &runs.concat()));
    calibrate(&scenario, &LinkTests::default(), Model::new(&CATALOG, &Profile::shipped())).unwrap()
}

#[test]
fn intervals_cover_the_truth_nine_times_in_ten() {
    let (mut random, mut covered) = (Random::new(1), Vec::new());
    for _ in 0..24 {
        let (truth, runs) = site(&mut random);
        let holds =
            |own: &Estimate| Some((own.low?..=own.high?).contains(&truth.values[&own.name]));
        covered.extend(calibrated(&runs).parameters.iter().filter_map(holds));
    }
    let share = covered.iter().filter(|&&holds| holds).count() as f64 / covered.len() as f64;
    println!("{share:.3} of {} intervals hold the truth", covered.len());
    assert!(covered.len() > 100 && (0.85..=0.95).contains(&share), "{share} of {}", covered.len());
}

#[test]
fn one_wild_run_moves_no_prediction() {
    let (_, runs) = site(&mut Random::new(2));
    let peaks = |calibration: &Calibration| {
        let profile = Profile::shipped().under(&calibration.profile, &CATALOG).unwrap();
        shapes()
            .iter()
            .flat_map(|shape| times(shape, &[8, 1 << 22, 1 << 33], &profile))
            .collect::<Vec<f64>>()
    };
    let clean = peaks(&calibrated(&runs));
    for (shape, busbw) in [(0, 100.0), (1, 9.0), (2, 150.0), (10, 5.0), (5, 62.0)] {
        let wild = calibrated(
            &[
                runs.clone(),
                vec![format!("{}size = '4G'\nmeasured_gbs = {busbw}\n", shapes()[shape])],
            ]
            .concat(),
        );
        assert!(wild.runs.last().unwrap().set_aside, "{shape}");
        let worst =
            peaks(&wild).iter().zip(&clean).map(|(a, b)| (a / b - 1.0).abs()).fold(0.0, f64::max);
        assert!(worst < 0.01, "{shape}: {worst}");
    }
}

#[test]
fn a_sample_of_many_runs_has_every_kind() {
    let pair = "[[case]]\nop = 'all_reduce'\n[[case]]\nop = 'alltoall'\n";
    let scenario = read(&format!("{HARDWARE}{}[[case]]\nop = 'sendrecv'", pair.repeat(200)));
    let cases = scenario.runnable_cases().unwrap();
    let taken = sample(&cases);
    let count = |op: &str| taken.iter().filter(|case| case.op.name() == op).count();
    assert_eq!(["all_reduce", "alltoall", "sendrecv"].map(count), [127, 127, 1]);
    assert_eq!(sample(&cases[..MAX_RUNS]).len(), MAX_RUNS);
}
