//! Reading and writing the user's files.

mod outputs;

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

pub use outputs::findings;

use crate::error::{Error, Result};
use crate::import;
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

/// Writes a file whole or not at all: a full disk or a kill leaves any earlier one as it was.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    write_new(path, bytes, true)
}

/// As [`write_whole`], but a file that exists is replaced only with `force`.
pub fn write_new(path: &Path, bytes: &[u8], force: bool) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let earlier = fs::metadata(path).ok();
        if earlier.as_ref().is_some_and(|about| !about.is_file()) {
            return File::options().write(true).open(path)?.write_all(bytes);
        }
        let path = path.canonicalize().unwrap_or(path.into());
        let create = |draft: &Path| File::options().write(true).create_new(true).open(draft);
        let mut draft = tempfile::Builder::new()
            .prefix(".railcast")
            .make_in(path.parent().unwrap_or(Path::new("")), create)?;
        earlier
            .iter()
            .try_for_each(|about| draft.as_file().set_permissions(about.permissions()))?;
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        if force { draft.persist(&path) } else { draft.persist_noclobber(&path) }
            .map(drop)
            .map_err(|error| error.error)
    };
    write().map_err(|error| {
        let message = format!("cannot write {}: {error}", path.display());
        match error.kind() {
            ErrorKind::AlreadyExists => {
                Error::bad_input(format!("{} exists; --force replaces it", path.display()))
            }
            ErrorKind::NotFound
            | ErrorKind::PermissionDenied
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory => Error::bad_input(message),
            _ => Error::failed(message),
        }
    })
}

impl import::Imported {
    /// Writes the scenario to a file. One that exists is replaced only with `force`.
    pub fn save(&self, path: &Path, force: bool) -> Result<()> {
        write_new(path, self.scenario.as_bytes(), force)
    }
}
