//! Turns what operators already have into a scenario, and their logs into cases.

mod cables;
mod cases;
mod clues;
mod counters;
mod draft;
mod fabric;
mod faults;
mod formats;
mod found;
mod gpu;
mod layout;
mod library;
mod link_tests;
mod lists;
mod node;
mod products;
mod rails;
mod run_case;
mod sheet;
pub mod traces;

use std::sync::Arc;

use serde::Serialize;

pub use clues::{Clue, clues};
pub use counters::is_trouble;
#[cfg(feature = "rdma")]
pub use formats::adapters::port_name;
pub use formats::text::plain;
pub use formats::{HOSTS_VARIABLE, Reading, TableHints, decode, is_setting, read_sheets};
pub use found::{Found, LoggedRun};
pub use gpu::why_unknown as why_gpu_is_unknown;
pub use link_tests::{AddingRate, Incast, LinkTests, NicRate, RdmaPeak};
pub use lists::natural;

use crate::base::error::{Error, Result, excerpt};
use crate::base::units::Bytes;
use crate::model::catalog::Catalog;
use crate::model::scenario::Scenario;
use found::FactTopic;
use sheet::ScenarioDraft;

/// The scenario lists what was read from at most this many files.
const MAX_LISTED: usize = 40;

/// A scenario made from tools' output.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// Its TOML, with comments that say where each value came from.
    pub scenario: String,
    /// What was skipped, what disagrees, and what to run for what is missing.
    pub warnings: Vec<String>,
    /// Each file that was recognised.
    pub files: Vec<FileFindings>,
}

/// What one file says.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FileFindings {
    /// Its path.
    pub name: String,
    /// In words, which may change from one release to the next.
    pub findings: Vec<String>,
}

/// The files' own warnings; or an error if none of them is of use.
fn warnings_of(files: &[Found]) -> Result<Vec<String>> {
    let skipped = |found: &Found| {
        (found.summary.is_empty() && found.warnings.is_empty())
            .then(|| format!("{}: not recognised, and skipped", excerpt(&found.source)))
    };
    let warnings: Vec<String> = files
        .iter()
        .flat_map(|found| found.warnings.iter().cloned().chain(skipped(found)))
        .collect();
    if files
        .iter()
        .all(|found| !found.is_usable() && (found.summary.is_empty() || !found.warnings.is_empty()))
    {
        let why: String =
            warnings.iter().take(10).map(|warning| format!("\n  {warning}")).collect();
        return Err(Error::bad_input(format!(
            "nothing usable was found; docs/importing.md lists what can be read{why}"
        )));
    }
    Ok(warnings)
}

/// `size` is for targets that give none and match no run. With `merge`, runs that repeat each other become one case.
pub fn import(
    files: &[Found],
    size: Option<Bytes>,
    merge: bool,
    (catalog, overrides): (&Arc<Catalog>, &[String]),
) -> Result<Imported> {
    let mut sheet = ScenarioDraft::new(warnings_of(files)?);
    let known: Vec<&Found> = files.iter().filter(|found| !found.summary.is_empty()).collect();
    sheet.comment("Made by `railcast import` from:");
    for found in known.iter().take(MAX_LISTED) {
        sheet.comment(&format!("  {}", found.source));
        for line in found.summary.iter().take(12) {
            sheet.comment(&format!("    {line}"));
        }
    }
    if known.len() > MAX_LISTED {
        sheet.comment(&format!("  and {} more files", known.len() - MAX_LISTED));
    }
    counters::warn(files, &mut sheet);
    for line in counters::in_words(files).iter() {
        sheet.comment(line);
    }
    let head = sheet.take_text();
    let node = node::Node::new(files, catalog, &mut sheet);
    let rails = rails::choose(files, &node, &mut sheet);
    node.write(&rails, &mut sheet);
    rails.write(files, &node, &mut sheet);
    fabric::write(files, &node, &rails, &mut sheet);
    library::write(files, &mut sheet);
    faults::write(files, &node, &rails, &mut sheet);
    let hardware = sheet.take_text();
    let read = |overrides| Scenario::read("the scenario", &hardware, overrides, catalog.clone());
    if node.gpu.is_some()
        && let Err(error) = read(&[])
    {
        sheet.warn(format!("the scenario needs editing: {}", error.message()));
    }
    // Overrides are not written, but they decide how ranks fall into nodes.
    let described = read(overrides).or_else(|_| read(&[])).ok();
    let is_stated = |key| described.as_ref().is_some_and(|own| !own.setup.assumes(key));
    if !overrides.is_empty() && is_stated("rails.rate") {
        sheet
            .warnings
            .retain(|own| own != rails::RATE_IS_GUESSED && own != rails::NICS_ARE_GUESSED);
    }
    if node.gpu.is_none() && described.is_some() {
        let why = gpu::why_unknown(files);
        sheet.warnings.retain(|own| *own != why);
    }
    let mut site = match &described {
        Some(scenario) => site_of(scenario, files, size),
        None => cases::KnownCluster::unknown(catalog, node.gpus, size),
    };
    site.is_undescribed = !files.iter().any(Found::has_hardware);
    site.beside_nics = rails.gpus_beside(&node);
    if node.listed_domain().is_none()
        && !described.as_ref().is_some_and(|own| own.is_overridden("node.nvlink_domain_nodes"))
    {
        site.stated_domain = None;
    }
    let drafts = cases::gather(Vec::new(), files, &site, merge, &mut sheet);
    for draft in drafts.iter() {
        draft.write(&mut sheet);
    }
    let cases = sheet.take_text();
    let source = sheet.source(files);
    let findings = |found: &&Found| FileFindings {
        name: found.source.clone(),
        findings: found.summary.clone(),
    };
    Ok(Imported {
        scenario: format!("{head}\nformat = 1\n{source}{hardware}{cases}"),
        warnings: sheet.warnings,
        files: known.iter().map(findings).collect(),
    })
}

fn site_of<'a>(
    scenario: &'a Scenario,
    files: &[Found],
    size: Option<Bytes>,
) -> cases::KnownCluster<'a> {
    let setup = &scenario.setup;
    let node = &setup.node;
    cases::KnownCluster {
        catalog: scenario.catalog(),
        gpu: Some(&node.gpu_name),
        is_gpu_overridden: ["node.gpu", "node.machine"]
            .iter()
            .any(|key| scenario.is_overridden(key)),
        is_undescribed: false,
        gpus: node.gpus,
        is_counted: !setup.assumes("node.gpus"),
        buses: node::buses_in(files, node.gpus),
        beside_nics: setup.rails.nics.iter().map(|nic| nic.near_gpu.index()).collect(),
        has_rdma: setup.rails.link.rdma,
        has_nvls: node.switch_reduces(),
        states_sharp: !setup.assumes("fabric.sharp"),
        stated_domain: (!setup.assumes("node.nvlink_domain_nodes"))
            .then_some(node.nvlink_domain_nodes),
        rack_nodes: scenario.catalog().rack_sizes(&node.gpu_name).first().copied().unwrap_or(1),
        version: (!setup.assumes("library.version")).then(|| setup.library.version.clone()),
        size,
    }
}

/// What the files show of the facts that a scenario leaves open: each key, its value and its place.
fn open_facts(scenario: &Scenario, files: &[Found]) -> Vec<(&'static str, String, String)> {
    let setup = &scenario.setup;
    // The scenario's own hardware is not in question, so what the files disagree on does not matter.
    let mut unsaid = ScenarioDraft::default();
    let mut node = node::Node::new(files, scenario.catalog(), &mut unsaid);
    node.gpus = setup.node.gpus;
    let rails = rails::choose(files, &node, &mut unsaid);
    let mut facts = Vec::new();
    if let Some((nodes, found)) = node.listed_domain() {
        facts.push((
            "node.nvlink_domain_nodes",
            nodes.to_string(),
            found.place_of(FactTopic::Domain),
        ));
    }
    if let Some(first) = rails.nics.first() {
        let found = files.iter().find(|found| found.source == first.source);
        let place = found.map_or(String::new(), |found| found.place_of(FactTopic::Adapters));
        let count = rails.counts.is_empty().then(|| rails.nics.len().to_string());
        let rate = first
            .adapter
            .gbit_s
            .map(|rate| format!("{}G", rate * first.adapter.ports.unwrap_or(1) as f64));
        for (key, value) in [
            ("rails.count", count),
            ("rails.rate", rate),
            ("rails.link", first.adapter.link.map(String::from)),
        ] {
            facts.extend(value.map(|value| (key, value, place.clone())));
        }
    }
    facts.retain(|(key, ..)| {
        setup.assumes(key) || (*key == "rails.count" && setup.rails.count() == 0)
    });
    facts
}

/// A scenario with the runs and targets of some files joined to its cases, and warnings.
pub fn amend(
    scenario: &Scenario,
    files: &[Found],
    size: Option<Bytes>,
) -> Result<(Scenario, Vec<String>)> {
    let mut sheet = ScenarioDraft::new(warnings_of(files)?);
    if let Some(found) = files.iter().find(|found| found.runs.is_empty() && found.has_hardware()) {
        sheet.warn(format!("the hardware that the scenario states is used, and not that in {}; `railcast describe` compares the two", excerpt(&found.source)));
    }
    counters::warn(files, &mut sheet);
    let filled_in = scenario.with_findings(&open_facts(scenario, files));
    let scenario = filled_in.as_ref().unwrap_or(scenario);
    let setup = &scenario.setup;
    let rate = setup.rails.nics.iter().map(|nic| nic.rate.gbit_s()).fold(0.0, f64::max);
    let tests = LinkTests::of(files);
    let telling = tests.shares(setup).into_iter().filter(|(_, own)| own.share.is_some());
    rails::compare_peaks(telling.map(|(own, _)| own), (rate, "the scenario"), &mut sheet);
    let site = site_of(scenario, files, size);
    let written = scenario.cases.iter().enumerate().map(|(index, case)| match case {
        Ok(case) => draft::Draft::of(case),
        Err(_) => draft::Draft::kept(index),
    });
    let drafts = cases::gather(written.collect(), files, &site, true, &mut sheet);
    let changes = drafts.iter().map(|draft| {
        draft.write_keys(&mut sheet);
        (draft.base, draft.sources().join(", "), sheet.take_text())
    });
    let groups = files.iter().flat_map(|found| found.host_groups.iter().cloned());
    Ok((scenario.with_cases(changes.collect())?.with_host_groups(groups), sheet.warnings))
}
