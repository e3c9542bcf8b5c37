//! Writing the user's files.

mod kinds;
mod streams;

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

pub use kinds::OutputKind;
pub use streams::is_stream;

use crate::base::error::{Error, Result};
use crate::measure::AtomicFile;
use crate::read;

/// Whether replacing it would lose anything.
pub fn holds_something(path: &Path) -> bool {
    !is_stream(path) && fs::metadata(path).is_ok_and(|about| about.is_file() && about.len() > 0)
}

pub fn exists(path: &Path) -> Error {
    Error::bad_input(format!("{} exists; --force replaces it", path.display()))
}

/// Writes a file whole or not at all.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    write_new(path, bytes, true)
}

/// As [`write_whole`], but a file that is not empty is replaced only with `force`.
pub fn write_new(path: &Path, bytes: &[u8], force: bool) -> Result<()> {
    let write = || -> std::io::Result<()> {
        if is_stream(path) || path.is_dir() {
            return streams::append(path, bytes);
        }
        let earlier = fs::metadata(path).ok();
        let force = force || earlier.as_ref().is_some_and(|about| about.len() == 0);
        let path = path.canonicalize().unwrap_or(path.into());
        let mut draft = AtomicFile::create(&path)?;
        if let Some(earlier) = earlier {
            draft.file().set_permissions(earlier.permissions())?;
        }
        draft.file().write_all(bytes)?;
        if force { draft.commit() } else { draft.commit_new() }
    };
    write().map_err(|error| {
        let message = format!("cannot write {}: {error}", path.display());
        match error.kind() {
            ErrorKind::AlreadyExists => exists(path),
            ErrorKind::NotFound
            | ErrorKind::PermissionDenied
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory => Error::bad_input(message),
            _ => Error::failed(message),
        }
    })
}

impl read::Imported {
    /// Writes the scenario to a file. One that is not empty is replaced only with `force`.
    pub fn save(&self, path: &Path, force: bool) -> Result<()> {
        write_new(path, self.scenario.as_bytes(), force)
    }
}
