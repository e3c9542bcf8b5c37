//! Reading and writing the user's files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use calamine::Reader;
use rayon::prelude::*;

use crate::error::{Error, Result};
pub use crate::import::decode;
use crate::import::{self, Found, Reading};
use crate::measure;
use crate::units::Bytes;

const MAX_FILE: Bytes = Bytes::mib(64);
/// For files that are read a line at a time.
const MAX_STREAM: Bytes = Bytes::mib(4 << 10);
/// A longer line is read as several, up to the limit.
const LONGEST_PIECE: u64 = 1 << 20;
const MAX_LINE: Bytes = Bytes::mib(16);
const MOST_CELLS: usize = 1 << 18;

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

/// What each file under some paths says. Files with the same text count once.
pub fn findings(paths: &[PathBuf], are_tables: bool) -> Result<Vec<Found>> {
    let mut files =
        paths.iter().map(|path| files_under(path)).collect::<Result<Vec<_>>>()?.concat();
    files.retain(|file| !measure::is_bookkeeping(file));
    if let Some(large) =
        files.iter().find(|file| fs::metadata(file).is_ok_and(|about| about.len() > MAX_STREAM.0))
    {
        return Err(unreadable(large, "it is past the limit of 4 GiB"));
    }
    let read: Vec<Result<(u64, Found)>> =
        files.par_iter().map(|file| read_output(file, are_tables)).collect();
    let mut seen = BTreeSet::new();
    // Two readings of counters may well be the same.
    let is_new = |(text, found): &(u64, Found)| {
        seen.insert(*text) || !found.is_usable() || !found.counters.is_empty()
    };
    Ok(read
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .filter(is_new)
        .map(|(_, found)| found)
        .collect())
}

/// With a hash of its text.
fn read_output(path: &Path, is_table: bool) -> Result<(u64, Found)> {
    let (name, mut hash) = (path.display().to_string(), DefaultHasher::new());
    let mut file = BufReader::new(
        File::open(path).map_err(|error| unreadable(path, error))?.take(MAX_STREAM.0 + 1),
    );
    if file.fill_buf().is_ok_and(|start| start.starts_with(b"PK\x03\x04")) {
        return read_workbook(path, is_table, &mut hash).map(|found| (hash.finish(), found));
    }
    let mut text =
        BufReader::with_capacity(1 << 16, encoding_rs_io::DecodeReaderBytes::new(&mut file));
    let (mut reading, mut line, mut unended) = (Reading::new(&name, is_table), Vec::new(), 0);
    while text
        .by_ref()
        .take(LONGEST_PIECE)
        .read_until(b'\n', &mut line)
        .map_err(|error| unreadable(path, error))?
        > 0
    {
        unended = if line.len() as u64 == LONGEST_PIECE && !line.contains(&b'\r') {
            unended + LONGEST_PIECE
        } else {
            0
        };
        if unended > MAX_LINE.0 {
            return Err(unreadable(path, format!("a line is past the limit of {MAX_LINE}")));
        }
        hash.write(line.trim_ascii_end());
        reading.feed(&encoding_rs::UTF_8.decode_without_bom_handling(&line).0);
        line.clear();
    }
    match file.get_ref().limit() {
        0 => Err(unreadable(path, "it is past the limit of 4 GiB")),
        _ => {
            let mut found = reading.finish()?;
            // Two measured runs are two, though both hung and printed nothing.
            if measure::vouch(path, &mut found)? {
                hash.write(path.file_name().unwrap_or_default().as_encoded_bytes());
            }
            Ok((hash.finish(), found))
        }
    }
}

fn read_workbook(path: &Path, is_table: bool, hash: &mut impl Hasher) -> Result<Found> {
    let mut found = Found::new(&path.display().to_string());
    let mut book = match calamine::open_workbook::<calamine::Xlsx<_>, _>(path) {
        Ok(book) => book,
        Err(error) => return if is_table { Err(unreadable(path, error)) } else { Ok(found) },
    };
    for sheet in book.sheet_names() {
        let Ok(mut cells) = book.worksheet_cells_reader(&sheet) else { continue };
        let (mut rows, mut count) = (std::collections::BTreeMap::<u32, Vec<String>>::new(), 0);
        while let Some(cell) = cells.next_cell().map_err(|error| unreadable(path, error))? {
            let ((row, column), text) =
                (cell.get_position(), calamine::Data::from(cell.get_value().clone()).to_string());
            count += 1;
            if count > MOST_CELLS {
                return Err(unreadable(
                    path,
                    format!("a sheet is past the limit of {MOST_CELLS} cells"),
                ));
            } else if column < 256 && !text.trim().is_empty() {
                let row = rows.entry(row).or_default();
                row.resize(row.len().max(column as usize + 1), String::new());
                row[column as usize] = text.trim().into();
            }
        }
        rows.hash(hash);
        import::read_sheet(&rows.into_values().collect::<Vec<_>>(), is_table, &mut found)?;
    }
    if is_table && found.targets.is_empty() {
        Err(unreadable(path, "no sheet holds a table of targets"))
    } else {
        Ok(found)
    }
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
