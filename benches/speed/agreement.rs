//! How well the flow engine agrees with the packet engine on congested fabrics, and at what cost.

#[path = "../../validation/congested.rs"]
mod congested;

use congested::{Agreement, DESIGNS, TROUBLES};

use crate::verdict;

const SCENARIOS: usize = 200;
/// The scenarios before this one were looked at while the flow engine was tuned.
const FIRST_UNSEEN: usize = 400;

/// Prints a row of the table, and returns its three figures.
fn row<'a>(name: &str, jobs: impl Iterator<Item = &'a Agreement>) -> [f64; 3] {
    let jobs = Vec::from_iter(jobs);
    let sum = |pick: fn(&Agreement) -> f64| jobs.iter().map(|job| pick(job)).sum::<f64>();
    let count = jobs.len();
    let near = 100.0 * sum(|job| u8::from(job.is_within_15_percent).into()) / count as f64;
    let held = 100.0 * sum(|job| u8::from(job.is_in_range).into()) / count as f64;
    let cost = 100.0 * sum(|job| job.flow_seconds) / sum(|job| job.packet_seconds);
    println!("| {name} | {count} | {near:.0}% | {held:.0}% | {cost:.0}% |");
    [near, held, cost]
}

pub fn report_all() {
    let run =
        |first: usize| Vec::from_iter((first..first + SCENARIOS).flat_map(congested::agreement));
    let jobs = run(0);
    let [near, held, cost] = row("All", jobs.iter());
    for name in DESIGNS.into_iter().chain(TROUBLES) {
        row(name, jobs.iter().filter(|job| job.design == name || job.trouble == name));
    }
    row("200 more, which no choice was tuned on", run(FIRST_UNSEEN).iter());
    verdict("jobs whose flow result is over 15% off", 100.0 - near, 10.0, "%");
    verdict("jobs whose range misses the packet result", 100.0 - held, 5.0, "%");
    verdict("the flow engine's time, against the packet engine's", cost, 10.0, "%");
}
