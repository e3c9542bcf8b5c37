//! Reading and writing the user's files.

mod outputs;
mod workbook;
pub mod write;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use outputs::findings;

use crate::error::{Error, Result};
pub use crate::import::decode;
use crate::units::Bytes;

const MAX_FILE: Bytes = Bytes::mib(64);

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("cannot read {}: {why}", path.display()))
}

/// The files in a folder and below it, in order of name; or the file itself.
fn files_under(path: &Path) -> Result<Vec<PathBuf>> {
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

/// Whether a path is a scenario, and not tools' output. A pipe can be read only once, so it is taken for one.
pub fn is_scenario(path: &Path) -> bool {
    has_extension(path, "toml") || (!path.is_dir() && (!path.is_file() || holds_scenario(path)))
}

pub fn holds_scenario(path: &Path) -> bool {
    let table = read_text(path).ok().and_then(|text| text.parse::<toml::Table>().ok());
    table.is_some_and(|table| table.keys().any(|key| key.eq_ignore_ascii_case("node")))
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE.0 + 1).read_to_end(&mut bytes))
        .map_err(|e| unreadable(path, e))?;
    if bytes.len() as u64 > MAX_FILE.0 {
        return Err(unreadable(path, format!("it is past the limit of {MAX_FILE}")));
    }
    Ok(decode(&bytes))
}
