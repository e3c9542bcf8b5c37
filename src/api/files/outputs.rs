//! Feeds tools' output and workbooks to the importer's readers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::workbook::read_workbook;
use super::{files_under, unreadable};
use crate::error::Result;
use crate::import::{Found, Reading, TableHints};
use crate::measure;
use crate::units::Bytes;

const MAX_STREAM: Bytes = Bytes::mib(4 << 10);
/// A longer line is read as several, up to the limit.
const LONGEST_PIECE: u64 = 1 << 20;
const MAX_LINE: Bytes = Bytes::mib(16);

/// What each file under some paths says. Files with the same text count once.
pub fn findings(paths: &[PathBuf], hints: &TableHints) -> Result<Vec<Found>> {
    let mut files =
        paths.iter().map(|path| files_under(path)).collect::<Result<Vec<_>>>()?.concat();
    files.retain(|file| !measure::is_bookkeeping(file));
    if let Some(large) =
        files.iter().find(|file| fs::metadata(file).is_ok_and(|about| about.len() > MAX_STREAM.0))
    {
        return Err(unreadable(large, format!("it is past the limit of {MAX_STREAM}")));
    }
    let read: Vec<Result<(u64, Found)>> =
        files.par_iter().map(|file| read_output(file, hints)).collect();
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
fn read_output(path: &Path, hints: &TableHints) -> Result<(u64, Found)> {
    let (name, mut hash) = (path.display().to_string(), DefaultHasher::new());
    let mut file = BufReader::new(
        File::open(path).map_err(|error| unreadable(path, error))?.take(MAX_STREAM.0 + 1),
    );
    if file.fill_buf().is_ok_and(|start| start.starts_with(b"PK\x03\x04")) {
        return read_workbook(path, hints, &mut hash).map(|found| (hash.finish(), found));
    }
    let mut text =
        BufReader::with_capacity(1 << 16, encoding_rs_io::DecodeReaderBytes::new(&mut file));
    let (mut reading, mut line, mut unended) = (Reading::new(&name, hints), Vec::new(), 0);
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
        0 => Err(unreadable(path, format!("it is past the limit of {MAX_STREAM}"))),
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
