//! The product as its users meet it: the library's public verbs, and the command.

mod accuracy;
mod algorithms;
mod baseline;
mod calibrate;
mod cancelling;
mod command;
mod concurrent;
mod congested;
mod cuts;
mod damaged;
mod diagnose;
mod engines;
mod fabric;
mod hardware;
mod import;
mod input;
mod launch;
mod libraries;
mod limits;
mod link_tests;
mod measure;
mod nccl_tests;
mod nodes;
mod operators;
mod output;
mod overwriting;
mod planner;
mod promises;
mod quick;
mod random;
mod range;
mod reference_site;
mod scale;
mod settings;
mod sharp;
mod source;
mod step;
mod sweep;
mod traces;
mod transports;
mod uneven;
mod verdicts;

use std::ops::RangeInclusive;

use railcast::{Engine, Options, Prediction, Scenario};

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

/// H100 hosts of one 400G NIC each, with one case.
const HOSTS: &str =
    "node = { gpu = 'h100-sxm', gpus = 1 }\nrails = { count = 1, rate = '400G' }\n[[case]]";

/// Under one seed, and with the counters of every port if there are packets.
fn try_by(engine: Engine, text: &str, overrides: &str) -> railcast::Result<Vec<Prediction>> {
    let mut options = options(overrides);
    (options.engine, options.seeds, options.ports) = (engine, Some(1), engine == Engine::Packet);
    Ok(Scenario::from_text(text, options)?.predict()?.results)
}

fn by(engine: Engine, text: &str, overrides: &str) -> Prediction {
    try_by(engine, text, overrides).unwrap().remove(0)
}

/// A file of `validation/measured` with only the cases that `keeps` takes.
fn measured(name: &str, keeps: impl Fn(&toml::Value) -> bool) -> String {
    let mut file: toml::Table = std::fs::read_to_string(format!("validation/measured/{name}.toml"))
        .unwrap()
        .parse()
        .unwrap();
    file["case"].as_array_mut().unwrap().retain(keeps);
    file.to_string()
}

fn health(case: &toml::Value) -> Option<&str> {
    case.get("health")?.as_str()
}

/// Seeded random numbers.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Changes up to three bytes. A digit stays part of a number, so that more files still parse.
    fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(3) {
            let place = self.below(bytes.len());
            let is_digit = bytes[place].is_ascii_digit();
            bytes[place] = if is_digit { self.pick(b"0123-.") } else { self.below(256) as u8 };
        }
    }

    /// A factor near 1, with this standard deviation.
    fn noise(&mut self, sigma: f64) -> f64 {
        1.0 + sigma * ((0..12).map(|_| self.below(1000) as f64 / 999.0).sum::<f64>() - 6.0)
    }
}

#[track_caller]
fn assert_within(value: f64, range: RangeInclusive<f64>) {
    assert!(range.contains(&value), "{value} is outside {range:?}");
}

/// The results of a shipped scenario.
fn shipped(name: &str, engine: Engine) -> Vec<Prediction> {
    try_by(engine, &std::fs::read_to_string(format!("scenarios/{name}.toml")).unwrap(), "").unwrap()
}

/// Why a scenario is refused.
#[track_caller]
fn complaint(text: &str, overrides: &str) -> String {
    try_by(Engine::Flow, text, overrides).unwrap_err().message().into()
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
