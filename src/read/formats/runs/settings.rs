//! A run's version and settings, from its header and its command, under what NCCL itself printed.

use super::PartialRun;
use crate::model::scenario::{Buffers, LaunchStyle};
use crate::read::formats::launch::{HOSTS_VARIABLE, LaunchReader, take_visible_gpus};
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
    let hosts =
        env.remove(HOSTS_VARIABLE).map(|list| Vec::from_iter(list.split(',').map(String::from)));
    if let Some(hosts) =
        hosts.filter(|hosts| run.hosts.is_empty() || run.hosts.len() == hosts.len())
    {
        (run.nodes, run.hosts) = (Some(hosts.len()), hosts);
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
        run.uncertain_env = launches.final_env();
        run.uncertain_env.retain(|name, value| facts.env.get(name) != Some(value));
    }
    if table.ranks.values().any(|rank| rank.group.is_some()) && Some(table.ranks.len()) == run.ranks
    {
        facts.env.retain(|name, _| !name.starts_with(SPLIT));
        if table.group_count() > 1 {
            // No rule is no split that a scenario can hold, and so the case is refused with its cause.
            facts.env.insert(SPLIT.into(), table.split_rule().unwrap_or("uneven groups".into()));
        }
    }

    run.launch = launch_style(table);
}

fn launch_style(table: &PartialRun) -> LaunchStyle {
    let arguments = table.launch.as_ref().map_or(&[][..], |launch| &launch.arguments);
    // getopt takes `-g 8`, `-g8`, `--ngpus 8` and `--ngpus=8`, and the last one wins.
    let option = |short: &str, long: &str| {
        arguments.iter().enumerate().rev().find_map(|(place, word)| {
            let attached = word.strip_prefix(long).or(word.strip_prefix(short))?;
            let value = if attached.is_empty() { arguments.get(place + 1)? } else { attached };
            value.trim_start_matches('=').parse::<usize>().ok()
        })
    };
    LaunchStyle {
        gpus_per_thread: table.gpus_per_thread.or(option("-g", "--ngpus")).unwrap_or(1).max(1),
        uses_cuda_graphs: table.uses_graphs || option("-G", "--cudagraph") > Some(0),
        buffers: match option("-R", "--local_register") {
            None | Some(0) => Buffers::Plain,
            Some(1) => Buffers::Registered,
            Some(_) => Buffers::Symmetric,
        },
    }
}
