//! Prints each goal of speed and memory beside its figure. Run it with `cargo bench`, or `cargo bench --bench speed GROUP`.

mod acceptance;
mod agreement;
mod commands;
mod flows;
mod import;
mod packets;
mod questions;
mod scale;
mod steps;

use std::time::Instant;

use railcast::{Engine, Options, Scenario, SizeSweep};

const SITE: &str = include_str!("../../scenarios/reference-site.toml");
const FAT_TREE: &str = include_str!("../../validation/paper_checks/fat-tree.toml");
const RUNS: usize = 5;

/// A goal is an upper bound.
fn verdict(job: &str, figure: f64, goal: f64, unit: &str) {
    println!(
        "{job:58} {figure:9.3} {unit}, goal {goal:.3}: {}",
        if figure < goal { "met" } else { "MISSED" }
    );
}

fn median_seconds(runs: usize, run: impl Fn() -> railcast::Result<usize>) -> f64 {
    let timed = |_| {
        let start = Instant::now();
        assert!(run().expect("the job runs") > 0);
        start.elapsed().as_secs_f64()
    };
    median((0..runs).map(timed).collect())
}

fn report(job: &str, goal_s: f64, run: impl Fn() -> railcast::Result<usize>) {
    verdict(job, median_seconds(RUNS, run), goal_s, "s");
}

fn by_packets(overrides: &[String]) -> Options {
    let mut options = Options::default();
    options.engine = Engine::Packet;
    options.overrides = overrides.to_vec();
    options
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    if let Ok(job) = std::env::var(scale::JOB) {
        return scale::run(&job);
    } else if let Ok(line) = std::env::var(acceptance::JOB) {
        return acceptance::run(&line);
    } else if let Ok(line) = std::env::var(commands::JOB) {
        return commands::run(&line);
    }
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    // Importing comes first, so that the peak of memory is its own.
    let groups: [(&str, fn()); 12] = [
        ("import", || import::report_all().expect("there is room for its files")),
        ("accept", || acceptance::report_all().expect("there is room for its files")),
        ("flows", flows::report_all),
        ("agreement", agreement::report_all),
        ("predict", report_predictions),
        ("questions", questions::report_all),
        ("slow", commands::report_slow_ones),
        ("sizes", commands::report_all_sizes),
        ("packets", packets::report_all),
        ("fast-forward", packets::report_fast_forward),
        ("steps", steps::report_all),
        ("scale", scale::report_all),
    ];
    groups
        .iter()
        .filter(|group| wanted.as_ref().is_none_or(|name| name == group.0))
        .for_each(|group| group.1());
}

fn report_predictions() {
    report("check the reference site", 0.1, || {
        Ok(Scenario::from_text(SITE, Options::default())?.check()?.results.len())
    });
    report("all_reduce from 8 B to 16 GiB on 1,024 GPUs", 2.0, || {
        let cluster = Scenario::from_text(
            "node.gpu = 'h100-sxm'\nrails.count = 8\n[[case]]\nnodes = 128",
            Options::default(),
        )?;
        Ok(cluster.predict_sizes(&SizeSweep::new("8", "16G", 2)?)?.results.len())
    });
}
