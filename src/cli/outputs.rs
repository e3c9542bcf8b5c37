//! The files that a command is asked to write.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::arguments::Outputs;
use crate::api::{holds_scenario, is_read};
use crate::{Error, Options, Result};

/// The flags that say where the work or its output goes. A page is the same whichever were given.
const OUTPUT_FLAGS: [&str; 15] = [
    "--csv",
    "--html",
    "--markdown",
    "--plot",
    "--junit",
    "--table",
    "--superbench",
    "--superbench-rules",
    "--nhc",
    "--min-bw",
    "--output",
    "-o",
    "--slurm",
    "--shards",
    "--sbatch",
];

/// The command that gives the same answer, with no `scratch` before its paths.
pub fn command_without(arguments: &[OsString], scratch: &str) -> String {
    let (mut words, mut kept) =
        (arguments.iter().map(|word| word.to_string_lossy()), vec!["railcast".to_owned()]);
    while let Some(word) = words.next() {
        match word.split_once('=') {
            _ if OUTPUT_FLAGS.contains(&&*word) => _ = words.next(),
            Some((flag, _)) if OUTPUT_FLAGS.contains(&flag) => {}
            _ if word == "--json" || word.starts_with("-o") => {}
            _ => kept.push(word.strip_prefix(scratch).unwrap_or(&word).into()),
        }
    }
    shell_words::join(kept)
}

pub const AN_INPUT: &str = "it is one of the inputs";

pub fn unwritable(path: &Path, why: &str) -> Error {
    Error::bad_input(format!("cannot write {}: {why}", path.display()))
}

pub fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// One name for a file that need not exist yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    let in_folder = || {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_folder)
}

/// Refuses, before any work is done, outputs that could not be written or would replace an input.
/// `more` are the command's own outputs, and the inputs are `files` and those of `options`.
pub fn check_outputs(
    outputs: &Outputs,
    more: &[&Option<PathBuf>],
    files: &[PathBuf],
    options: &Options,
) -> Result<()> {
    if let Some(plot) =
        outputs.plot.as_ref().filter(|plot| !["svg", "png"].contains(&ending(plot).as_str()))
    {
        return Err(Error::bad_input(format!(
            "the plot {} must end in .svg or .png",
            plot.display()
        )));
    }
    let (all, mut taken) =
        ([&outputs.csv, &outputs.html, &outputs.markdown, &outputs.plot], Vec::new());
    for path in all.iter().chain(more).copied().flatten() {
        let place = resolved(path);
        let why = match path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            _ if is_read(path, files, options) => AN_INPUT,
            _ if path.is_file() && holds_scenario(path) => "it holds a scenario",
            _ if path.is_dir() => "it is a folder",
            Some(folder) if !folder.is_dir() => "its folder does not exist",
            _ if place.is_some() && taken.contains(&place) => "two outputs have that name",
            _ => {
                taken.push(place);
                continue;
            }
        };
        return Err(unwritable(path, why));
    }
    Ok(())
}

#[test]
fn a_pages_command_runs_anywhere() {
    let given =
        "sweep /tmp/x/a.toml --slurm d --shards=2 --sbatch -pgpu -oout --json --csv c --seed 1";
    let words: Vec<OsString> = given.split(' ').map(OsString::from).collect();
    assert_eq!(command_without(&words, "/tmp/x/"), "railcast sweep a.toml --seed 1");
}
