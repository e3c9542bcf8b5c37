//! Feeds tools' output and workbooks to the importer's readers.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use rayon::prelude::*;

use super::packed::{
    MAX_LINE, MAX_STREAM, is_plainly_too_large, line_is_too_long, stream_is_too_long, unpacked,
};
use super::workbook::read_workbook;
use super::{Source, files_under, name_of, open, unreadable};
use crate::base::error::{Error, Result};
use crate::base::progress::{Progress, check_in};
use crate::measure;
use crate::read::{Found, Reading, TableHints};

/// A longer line is read as several, up to the limit.
const LONGEST_PIECE: u64 = 1 << 20;

/// What each text, and each file under a path, says. Those with the same text count once.
pub fn findings(
    sources: &[Source],
    hints: &TableHints,
    progress: Option<&dyn Progress>,
) -> Result<Vec<Found>> {
    let mut files = Vec::new();
    for source in sources {
        match source {
            Source::Path(path) => {
                let under = files_under(path)?.into_iter();
                files.extend(under.filter(|file| !measure::is_bookkeeping(file)).map(Source::Path));
            }
            Source::Text { .. } => files.push(source.clone()),
        }
    }
    let is_alone = files.len() == 1;
    let read = |file: &Source| {
        check_in(progress)?;
        match read_source(file, hints) {
            // Among many files, one that cannot be read must not hide the rest.
            Err(error) if !is_alone && !hints.is_table => {
                let mut found = Found::new(&file.name());
                let prefix = format!("cannot read {}: ", found.source);
                let cause = error.message().strip_prefix(&prefix).unwrap_or(error.message());
                found.warn(format!("it is skipped: {cause}"));
                Ok((0, vec![found]))
            }
            read => read,
        }
    };
    let read: Vec<Result<(u64, Vec<Found>)>> = files.par_iter().map(read).collect();
    let mut seen = BTreeSet::new();
    let mut all = Vec::new();
    for file in read {
        let (text, found) = file?;
        // Two readings of counters may well be the same.
        let always_counts = |found: &Found| !found.is_usable() || !found.counters.is_empty();
        if seen.insert(text) || found.iter().all(always_counts) {
            all.extend(found);
        }
    }
    Ok(all)
}

/// With a hash of its text.
fn read_source(source: &Source, hints: &TableHints) -> Result<(u64, Vec<Found>)> {
    match source {
        Source::Path(path) => read_file(path, hints),
        Source::Text { name, text } => {
            let mut hash = DefaultHasher::new();
            let found = read_stream(text.as_bytes(), Path::new(name), hints, &mut hash)?;
            Ok((hash.finish(), found))
        }
    }
}

fn read_file(path: &Path, hints: &TableHints) -> Result<(u64, Vec<Found>)> {
    if is_plainly_too_large(path) {
        return Err(past_limit(path));
    }
    let mut hash = DefaultHasher::new();
    let mut file = BufReader::new(open(path)?);
    if file.fill_buf().is_ok_and(|start| start.starts_with(b"PK\x03\x04")) {
        let found = read_workbook(path, hints, &mut hash)?;
        return Ok((hash.finish(), vec![found]));
    }
    let mut found = read_stream(file, path, hints, &mut hash)?;
    // Two runs that hung before they listed their hosts are two, though they printed the same.
    let is_nameless = found[0].runs.iter().any(|run| run.failure.is_some() && run.hosts.is_empty());
    if measure::apply_record(path, &mut found[0])? || is_nameless {
        hash.write(path.file_name().unwrap_or_default().as_encoded_bytes());
        hash.write(found[0].snapshot_of.as_deref().unwrap_or_default().as_bytes());
    }
    Ok((hash.finish(), found))
}

fn past_limit(path: &Path) -> Error {
    unreadable(path, stream_is_too_long())
}

/// What some text says, which may be packed by gzip. `path` is for its name.
pub fn read_stream(
    stream: impl BufRead,
    path: &Path,
    hints: &TableHints,
    hash: &mut impl Hasher,
) -> Result<Vec<Found>> {
    let mut limited = unpacked(stream).take(MAX_STREAM.0 + 1);
    let mut text =
        BufReader::with_capacity(1 << 16, encoding_rs_io::DecodeReaderBytes::new(&mut limited));
    let mut reading = Reading::new(&name_of(path), hints);
    let mut line = Vec::new();
    let mut unended = 0;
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
            return Err(unreadable(path, line_is_too_long()));
        }
        hash.write(line.trim_ascii_end());
        reading.feed(&encoding_rs::UTF_8.decode_without_bom_handling(&line).0);
        line.clear();
    }
    if limited.limit() == 0 { Err(past_limit(path)) } else { reading.finish() }
}
