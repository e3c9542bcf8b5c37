//! Turns what operators already have into a scenario, and their logs into cases.

mod cables;
mod cases;
mod clues;
mod counters;
mod draft;
mod fabric;
mod faults;
mod found;
mod layout;
mod library;
mod lists;
mod node;
mod products;
mod rails;
mod read;
mod sheet;

use std::sync::Arc;

use serde::Serialize;

pub use clues::{Clue, clues};
pub use counters::is_trouble;
pub use found::{Found, Run};
pub use lists::natural;
#[cfg(feature = "rdma")]
pub use read::adapters::port_name;
pub use read::{Reading, TableHints, decode, read_sheet};

use crate::catalog::Catalog;
use crate::error::{Error, Result, excerpt};
use crate::scenario::Scenario;
use crate::units::Bytes;
use sheet::Sheet;

/// The scenario lists what was read from at most this many files.
const MOST_LISTED: usize = 40;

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
        found
            .summary
            .is_empty()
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
    let mut sheet = Sheet::new(warnings_of(files)?);
    let known: Vec<&Found> = files.iter().filter(|found| !found.summary.is_empty()).collect();
    sheet.comment("Made by `railcast import` from:");
    for found in known.iter().take(MOST_LISTED) {
        sheet.comment(&format!("  {}", found.source));
        found.summary.iter().take(12).for_each(|line| sheet.comment(&format!("    {line}")));
    }
    if known.len() > MOST_LISTED {
        sheet.comment(&format!("  and {} more files", known.len() - MOST_LISTED));
    }
    counters::warn(files, &mut sheet);
    counters::in_words(files).iter().for_each(|line| sheet.comment(line));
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
    let overridden = (!overrides.is_empty()).then(|| read(overrides).ok()).flatten();
    let gpus = overridden.map_or(node.gpus, |scenario| scenario.setup.node.gpus);
    let site = cases::Site {
        gpus,
        buses: node::buses_in(files, gpus),
        beside_nics: rails.gpus_beside(&node),
        size,
    };
    let drafts = cases::gather(Vec::new(), files, &site, merge, &mut sheet)?;
    drafts.iter().for_each(|draft| draft.write(&mut sheet));
    let (cases, source) = (sheet.take_text(), sheet.source());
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

/// A scenario with the runs and targets of some files joined to its cases, and warnings.
pub fn amend(
    scenario: &Scenario,
    files: &[Found],
    size: Option<Bytes>,
) -> Result<(Scenario, Vec<String>)> {
    let mut sheet = Sheet::new(warnings_of(files)?);
    if let Some(found) = files.iter().find(|found| found.runs.is_empty() && found.has_hardware()) {
        sheet.warn(format!("the hardware is the scenario's, and not that in {}; `railcast describe` compares the two", excerpt(&found.source)));
    }
    counters::warn(files, &mut sheet);
    let setup = &scenario.setup;
    let rate = setup.rails.nics.iter().map(|nic| nic.rate.gbit_s()).fold(0.0, f64::max);
    rails::compare_peaks(files, |_| true, (rate, "the scenario"), &mut sheet);
    node::compare_gpu(files, &setup.node.gpu_name, &mut sheet);
    let beside_nics = setup.rails.nics.iter().map(|nic| nic.near_gpu.index()).collect();
    let site = cases::Site {
        gpus: setup.node.gpus,
        buses: node::buses_in(files, setup.node.gpus),
        beside_nics,
        size,
    };
    let written =
        scenario.cases.iter().map(|case| case.as_ref().map(draft::Draft::of).map_err(Error::clone));
    let drafts = cases::gather(written.collect::<Result<_>>()?, files, &site, true, &mut sheet)?;
    let changes = drafts.iter().map(|draft| {
        draft.write_keys(&mut sheet);
        (draft.base, draft.sources.join(", "), sheet.take_text())
    });
    Ok((scenario.with_cases(changes.collect())?, sheet.warnings))
}
