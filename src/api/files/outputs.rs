//! Feeds tools' output and workbooks to the importer's readers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use calamine::Reader;
use rayon::prelude::*;

use super::{files_under, unreadable};
use crate::error::Result;
use crate::import::{self, Found, Reading};
use crate::measure;
use crate::units::Bytes;

const MAX_STREAM: Bytes = Bytes::mib(4 << 10);
/// A longer line is read as several, up to the limit.
const LONGEST_PIECE: u64 = 1 << 20;
const MAX_LINE: Bytes = Bytes::mib(16);
const MOST_CELLS: usize = 1 << 18;

/// What each file under some paths says. Files with the same text count once.
pub fn findings(paths: &[PathBuf], are_tables: bool) -> Result<Vec<Found>> {
    let mut files =
        paths.iter().map(|path| files_under(path)).collect::<Result<Vec<_>>>()?.concat();
    files.retain(|file| !measure::is_bookkeeping(file));
    if let Some(large) =
        files.iter().find(|file| fs::metadata(file).is_ok_and(|about| about.len() > MAX_STREAM.0))
    {
        return Err(unreadable(large, format!("it is past the limit of {MAX_STREAM}")));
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

fn read_workbook(path: &Path, is_table: bool, hash: &mut impl Hasher) -> Result<Found> {
    let mut found = Found::new(&path.display().to_string());
    let mut book = match calamine::open_workbook::<calamine::Xlsx<_>, _>(path) {
        Ok(book) => book,
        Err(error) => return if is_table { Err(unreadable(path, error)) } else { Ok(found) },
    };
    for sheet in book.sheet_names() {
        let Ok(mut cells) = book.worksheet_cells_reader(&sheet) else { continue };
        let (mut rows, mut count) = (BTreeMap::<u32, Vec<String>>::new(), 0);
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
