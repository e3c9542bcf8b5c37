//! Files that are packed by gzip or zip, and the limits on what they unpack to.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use crate::base::units::Bytes;

pub const MAX_STREAM: Bytes = Bytes::mib(4 << 10);
/// Its shared strings are held in memory, at several times their size.
pub const MAX_WORKBOOK: Bytes = Bytes::mib(128);
pub const MAX_LINE: Bytes = Bytes::mib(16);

const GZIP: &[u8] = b"\x1f\x8b";
/// So much of a packed file is unpacked to estimate the whole.
const TRIAL: Bytes = Bytes::mib(32);
/// Logs and traces pack less tightly, and unevenly, so no estimate is trusted for them.
const MIN_ESTIMATED_RATIO: u64 = 100;

pub fn stream_is_too_long() -> String {
    format!("unpacked, it is past the limit of {MAX_STREAM}")
}

pub fn line_is_too_long() -> String {
    format!("a line is past the limit of {MAX_LINE}")
}

/// The stream itself, unless it is packed by gzip.
pub fn unpacked<'a>(mut stream: impl BufRead + 'a) -> Box<dyn Read + 'a> {
    match stream.fill_buf().is_ok_and(|start| start.starts_with(GZIP)) {
        true => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        false => Box::new(stream),
    }
}

/// Whether a file is past `MAX_STREAM` by its length, or by how tightly its start is packed.
/// Reading 4 GiB to find that out would take minutes. Any other fault is left to its reader.
pub fn is_plainly_too_large(path: &Path) -> bool {
    let length = path.metadata().ok().filter(|about| about.is_file()).map_or(0, |own| own.len());
    // Deflate packs at most 1032 bytes into one.
    if length < MAX_STREAM.0 / 1032 {
        return false;
    }
    let is_too_large = |ratio: f64| ratio * length as f64 > MAX_STREAM.0 as f64;
    is_too_large(1.0)
        || packing_ratio(path)
            .is_ok_and(|ratio| ratio > MIN_ESTIMATED_RATIO as f64 && is_too_large(ratio))
}

fn packing_ratio(path: &Path) -> io::Result<f64> {
    let mut file = BufReader::new(File::open(path)?);
    if !file.fill_buf()?.starts_with(GZIP) {
        return Ok(1.0);
    }
    let bytes = io::copy(&mut unpacked(&mut file).take(TRIAL.0), &mut io::sink())?;
    Ok(bytes as f64 / file.stream_position()? as f64)
}

/// Whether an archive may be a workbook, and unpacks to a size past `MAX_WORKBOOK`. The sizes that it declares may be untrue.
pub fn is_too_large_a_workbook(path: &Path) -> bool {
    let unpacked_bytes = || -> zip::result::ZipResult<u64> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?))?;
        // The reader of workbooks unpacks nothing of an archive that lacks a list of parts.
        let is_of_workbook =
            |name: &[u8]| name.starts_with(b"xl/") || name.to_ascii_lowercase().ends_with(b".rels");
        if !archive.file_names_raw().any(is_of_workbook) {
            return Ok(0);
        }
        let mut bytes = 0;
        for index in 0..archive.len() {
            let Ok(part) = archive.by_index(index) else { continue };
            let mut limited = part.take(MAX_WORKBOOK.0 + 1 - bytes);
            let allowed = limited.limit();
            // A part that is damaged still counts for as much as it gave.
            let _ = io::copy(&mut limited, &mut io::sink());
            bytes += allowed - limited.limit();
        }
        Ok(bytes)
    };
    unpacked_bytes().is_ok_and(|bytes| bytes > MAX_WORKBOOK.0)
}
