//! Reading and writing the user's files.

mod outputs;
mod packed;
mod source;
mod traces;
mod workbook;
pub mod write;

use std::fs::File;
use std::hash::DefaultHasher;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

pub use outputs::findings;
pub use source::Source;
pub use traces::read_traces;

use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
pub use crate::read::decode;
use crate::read::{Found, TableHints};

const MAX_FILE: Bytes = Bytes::mib(64);

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("cannot read {}: {why}", name_of(path)))
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn name_of(path: &Path) -> String {
    if is_standard_input(path) { "standard input".into() } else { path.display().to_string() }
}

fn open(path: &Path) -> Result<Box<dyn Read>> {
    if is_standard_input(path) {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| unreadable(path, error))?))
}

/// The files in a folder and below it, in order of name; or the file itself.
fn files_under(path: &Path) -> Result<Vec<PathBuf>> {
    if is_standard_input(path) {
        return Ok(vec![path.into()]);
    }
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries =
        walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown);
    let entries = entries.collect::<std::result::Result<Vec<_>, _>>().map_err(|error| {
        unreadable(path, error.io_error().map_or(error.to_string(), ToString::to_string))
    })?;
    let is_file = |entry: &walkdir::DirEntry| {
        entry.path().is_file() || (entry.depth() == 0 && !entry.path().is_dir())
    };
    Ok(entries.into_iter().filter(is_file).map(walkdir::DirEntry::into_path).collect())
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub fn toml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let files: Vec<PathBuf> =
        files_under(folder)?.into_iter().filter(|file| has_extension(file, "toml")).collect();
    if files.is_empty() { Err(unreadable(folder, "it holds no .toml file")) } else { Ok(files) }
}

/// The first of a command's files.
pub enum First {
    Scenario(String),
    /// Tools' output, which is yet to be read.
    Output,
    /// Tools' output from a pipe, which can be read only once.
    Piped(Vec<Found>),
}

pub fn read_first(source: &Source, hints: &TableHints) -> Result<First> {
    let Some(path) = source.path() else { return source.text().map(First::Scenario) };
    let is_pipe = is_standard_input(path) || (!path.is_dir() && !path.is_file());
    if has_extension(path, "toml") || (!is_pipe && holds_scenario(path)) {
        return read_text(path).map(First::Scenario);
    } else if !is_pipe {
        return Ok(First::Output);
    }
    let mut stream = open(path)?;
    let start = read_start(&mut stream, path)?;
    let text = (start.len() as u64 <= MAX_FILE.0).then(|| decode(&start));
    if let Some(text) = text.as_ref().filter(|text| is_scenario(text)) {
        return Ok(First::Scenario(text.clone()));
    }
    let whole = BufReader::new(start.as_slice().chain(stream));
    let found = outputs::read_stream(whole, path, hints, &mut DefaultHasher::new())?;
    // What no reader knows is more likely a scenario with a slip in it, and is told so.
    let is_known = found.iter().any(|own| own.is_usable() || !own.warnings.is_empty());
    Ok(text.filter(|_| !is_known).map_or(First::Piped(found), First::Scenario))
}

fn is_scenario(text: &str) -> bool {
    let table = text.parse::<toml::Table>();
    table.is_ok_and(|table| table.keys().any(|key| key.eq_ignore_ascii_case("node")))
}

pub fn holds_scenario(path: &Path) -> bool {
    read_text(path).is_ok_and(|text| is_scenario(&text))
}

/// One byte more than a scenario may have, or else all.
fn read_start(stream: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(MAX_FILE.0 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    within_limit(&read_start(open(path)?, path)?, path)
}

fn within_limit(bytes: &[u8], path: &Path) -> Result<String> {
    if bytes.len() as u64 > MAX_FILE.0 {
        return Err(unreadable(path, format!("it is past the limit of {MAX_FILE}")));
    }
    Ok(decode(bytes))
}
