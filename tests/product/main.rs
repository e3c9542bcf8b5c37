//! The product as its users meet it: the library's public verbs, and the command.

mod accuracy;
mod command;
mod hardware;
mod input;
mod reference_site;
mod settings;
mod source;
mod verdicts;

use std::ops::RangeInclusive;

use railcast::{Options, Prediction, Scenario};

const SITE: &str = include_str!("../../scenarios/reference-site.toml");

/// Options from overrides with spaces between them.
fn options(overrides: &str) -> Options {
    let mut options = Options::default();
    options.overrides = overrides.split_whitespace().map(String::from).collect();
    options.explain = true;
    options
}

fn scenario(text: &str, overrides: &str) -> Scenario {
    Scenario::from_text(text, options(overrides)).unwrap()
}

/// The reference site's hardware with one case: a 16 GiB all_reduce on both whole nodes.
fn site_hardware() -> String {
    SITE.split("[[case]]").next().unwrap().to_owned()
        + "[[case]]\nop = 'all_reduce'\nnodes = 2\nsize = '16G'\n"
}

fn on_site(overrides: &str) -> Prediction {
    scenario(&site_hardware(), overrides).predict().unwrap().results.remove(0)
}

/// A 16 GiB all_reduce on two whole nodes of some GPU, with a usual NIC for each GPU.
fn on(gpu: &str, overrides: &str) -> Prediction {
    let text = format!("node.gpu = '{gpu}'\n[rails]\n[[case]]\nnodes = 2\nsize = '16G'");
    scenario(&text, overrides).predict().unwrap().results.remove(0)
}

#[track_caller]
fn assert_within(value: f64, range: RangeInclusive<f64>) {
    assert!(range.contains(&value), "{value} is outside {range:?}");
}

/// The bytes on each rail, in blocks of an alltoall on 16 GPUs.
fn blocks_by_rail(result: &Prediction) -> Vec<u64> {
    result
        .explain
        .as_ref()
        .unwrap()
        .rail_bytes
        .iter()
        .map(|bytes| bytes / (result.size_bytes / 16))
        .collect()
}
