//! A run's version and settings, from its header and its command, under what NCCL itself printed.

use super::PartialRun;
use crate::read::formats::launch::{LaunchReader, take_visible_gpus};
use crate::read::found::LoggedRun;

const SPLIT: &str = "NCCL_TESTS_SPLIT";

/// NCCL's code for a version is 22902 for 2.29.2; up to 2.8 it was 2804 for 2.8.4.
pub fn version_of(code: u64) -> String {
    match code {
        ..10_000 => format!("{}.{}.{}", code / 1000, code / 100 % 10, code % 100),
        _ => format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100),
    }
}

/// `is_alone` says that the file holds no other run.
pub fn add(table: &PartialRun, launches: &LaunchReader, is_alone: bool, run: &mut LoggedRun) {
    let facts = &mut run.facts;
    if let Some((version, line)) = table.version.clone().filter(|_| facts.version.is_none()) {
        facts.version = Some(version);
        facts.version_line = line;
    }
    let (mut env, mut line) = launches.exported_before(table.line);
    if let Some(launch) = table.launch.as_ref().filter(|launch| !launch.env.is_empty()) {
        env.extend(launch.env.clone());
        line = launch.line;
    }
    if let Some(own) = &table.env {
        env = own.clone();
        line = table.line;
    }
    let visible = take_visible_gpus(&mut env);
    if run.devices.iter().map(|device| device.0).eq(0..run.devices.len()) {
        run.gpus = visible.and_then(|gpus| Some(gpus.get(..run.devices.len())?.to_vec()));
    }
    if facts.env.is_empty() {
        facts.env_line = line;
    }
    env.append(&mut facts.env);
    facts.env = env;

    // What follows a lone table may be how it was run, or what was tried next.
    if is_alone && table.launch.is_none() && table.env.is_none() && !facts.has_debug {
        run.doubtful_env = launches.final_env();
        run.doubtful_env.retain(|name, value| facts.env.get(name) != Some(value));
    }
    if table.ranks.values().any(|rank| rank.group.is_some()) && Some(table.ranks.len()) == run.ranks
    {
        facts.env.retain(|name, _| !name.starts_with(SPLIT));
        if table.group_count() > 1 {
            // No rule is no split that a scenario can hold, and so the case is refused with its cause.
            facts.env.insert(SPLIT.into(), table.split_rule().unwrap_or("uneven groups".into()));
        }
    }

    let arguments = table.launch.iter().flat_map(|launch| launch.arguments.windows(2));
    let registers =
        |pair: &[String]| ["-R", "--local_register"].contains(&pair[0].as_str()) && pair[1] != "0";
    if arguments.into_iter().any(registers) {
        run.caveats.push(
            "it ran with registered buffers (-R), which are not modelled and can be faster".into(),
        );
    }
    if table.uses_graphs {
        run.caveats.push(
            "it ran in CUDA graphs (-G), which are not modelled and make small sizes faster".into(),
        );
    }
}
