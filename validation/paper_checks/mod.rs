//! Published results that the simulator must reproduce (gates), and others that it is only
//! compared with. Each prints its rows of the table in `docs/validation.md`.

mod bands;
mod closed_forms;
mod congestion;
mod fabrics;
mod routing;
mod sharp;
mod transports;
mod ultra_ethernet;

use std::ops::RangeInclusive;

use crate::{Engine, Options, Prediction, Scenario, Series};

/// Hosts of one NIC each.
const HOSTS: &str = "node = { gpu = 'h100-sxm', gpus = 1 }\nrails = { count = 1, rate = '400G', link = 'roce' }\n\
                     fabric = { congestion_control = 'none', link_delay = '1us', switch_delay = '0us' }\n[[case]]";

fn options(overrides: &str, engine: Engine, seed: u64) -> Options {
    let overrides = overrides.split_whitespace().map(String::from).collect();
    Options {
        overrides,
        engine,
        seed,
        seeds: Some(1),
        ports: engine == Engine::Packet,
        ..Options::default()
    }
}

fn run(text: &str, options: Options) -> Prediction {
    Scenario::from_text(text, options).unwrap().predict().unwrap().results.remove(0)
}

fn by_flows(text: &str, overrides: &str, seed: u64) -> Prediction {
    run(text, options(overrides, Engine::Flow, seed))
}

fn by_packets(text: &str, overrides: &str, seed: u64) -> Prediction {
    run(text, options(overrides, Engine::Packet, seed))
}

/// With a sample every `interval_us`.
fn sampled(text: &str, overrides: &str, seed: u64, interval_us: f64) -> crate::History {
    run(text, Options { history_us: Some(interval_us), ..options(overrides, Engine::Packet, seed) })
        .history
        .unwrap()
}

fn named<'a>(series: &'a [Series], name: &str) -> &'a Series {
    series.iter().find(|series| series.name == name).unwrap()
}

/// The override for these flows, each `(from, to, further keys)`.
fn flows<'a>(flows: impl IntoIterator<Item = (usize, usize, &'a str)>) -> String {
    let tables: Vec<String> = flows
        .into_iter()
        .map(|(from, to, rest)| format!("{{from={from},to={to},{rest}}}"))
        .collect();
    format!("case.op=flows case.flows=[{}]", tables.join(","))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

/// Prints a row, which the manual must have too. `NEW_PAPER_TABLE=1` skips that, to write it anew.
#[track_caller]
fn row(check: &str, what: &str, published: &str, simulated: f64, verdict: &str) {
    let decimals = (3 - simulated.abs().max(1e-3).log10().floor() as i32).clamp(0, 4) as usize;
    let line = format!(
        "| {check} | {what} | {published} | {} | {verdict} |",
        crate::base::units::trimmed(simulated, decimals)
    );
    println!("{line}");
    let is_listed = std::fs::read_to_string("docs/validation.md").unwrap().contains(&line);
    assert!(
        is_listed || std::env::var_os("NEW_PAPER_TABLE").is_some(),
        "docs/validation.md lacks the row\n{line}"
    );
}

#[track_caller]
fn gate(check: &str, what: &str, published: &str, simulated: f64, allowed: RangeInclusive<f64>) {
    let [least, most] =
        [allowed.start(), allowed.end()].map(|&bound| crate::base::units::trimmed(bound, 4));
    let bounds = match (*allowed.start() == 0.0, allowed.end().is_infinite()) {
        _ if least == most => least,
        (_, true) => format!("{least} or more"),
        (true, _) => format!("{most} or less"),
        _ => format!("{least} to {most}"),
    };
    row(check, what, published, simulated, &bounds);
    assert!(
        allowed.contains(&simulated),
        "check {check}, {what}: {simulated} is outside {allowed:?}"
    );
}

#[track_caller]
fn gate_near(check: &str, what: &str, published: f64, simulated: f64, share: f64) {
    gate(
        check,
        what,
        &crate::base::units::trimmed(published, 4),
        simulated,
        published * (1.0 - share)..=published * (1.0 + share),
    );
}

#[track_caller]
fn advisory(check: &str, what: &str, published: f64, simulated: f64) {
    row(
        check,
        what,
        &published.to_string(),
        simulated,
        &format!("advisory: {:+.0}%", 100.0 * (simulated / published - 1.0)),
    );
}
