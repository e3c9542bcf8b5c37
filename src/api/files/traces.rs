//! Feeds a job's traces to their readers. A file may be packed by gzip, and is never held whole.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::packed::{
    MAX_LINE, MAX_STREAM, is_plainly_too_large, line_is_too_long, stream_is_too_long, unpacked,
};
use super::{files_under, name_of, open};
use crate::base::error::{Error, Result};
use crate::base::progress::{Progress, check_in};
use crate::model::trace::{Recording, TraceFormat};
use crate::read::traces::{ChakraFile, JobSize, TraceReader, format_of};

/// A format is told from so many of a file's first bytes.
const START_BYTES: u64 = 1 << 16;
/// The most bytes in the length of a protobuf message.
const LONGEST_VARINT: usize = 10;

/// The files, and those in the folders, are traces of one job.
pub fn read_traces(
    paths: &[PathBuf],
    size: JobSize,
    progress: Option<&dyn Progress>,
) -> Result<Recording> {
    let mut reader = TraceReader::new(size);
    let mut seen = std::collections::BTreeSet::new();
    for path in paths {
        for file in files_under(path)? {
            check_in(progress)?;
            if seen.insert(file.canonicalize().unwrap_or(file.clone())) {
                let stream = unpacked(BufReader::new(open(&file)?));
                read_file(stream, &file, &mut reader).map_err(|error| error.at(&name_of(&file)))?;
            }
        }
    }
    reader.finish().map_err(|error| match paths {
        [path] => error.at(&name_of(path)),
        _ => error,
    })
}

fn failed(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => cut_short(),
        _ => Error::bad_input(format!("it cannot be read: {error}")),
    }
}

fn cut_short() -> Error {
    Error::bad_input("it is cut short: it ends in the middle of a record")
}

fn read_file(stream: impl Read, path: &Path, reader: &mut TraceReader) -> Result<()> {
    let past_limit = || Error::bad_input(stream_is_too_long());
    if is_plainly_too_large(path) {
        return Err(past_limit());
    }
    let mut limited = stream.take(MAX_STREAM.0 + 1);
    let mut start = Vec::new();
    limited.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(failed)?;
    let format = format_of(&start)?;
    let read = read_as(format, &mut start.as_slice().chain(&mut limited), &name_of(path), reader);
    match limited.limit() {
        0 => Err(past_limit()),
        _ => read,
    }
}

fn read_as(
    format: TraceFormat,
    stream: &mut dyn Read,
    name: &str,
    reader: &mut TraceReader,
) -> Result<()> {
    if format == TraceFormat::Chakra {
        return reader.add_chakra(name, read_messages(BufReader::new(stream))?);
    }
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(stream);
    if format == TraceFormat::Profiler {
        let text = BufReader::with_capacity(1 << 16, ShortValues { json: decoded, unquoted: 0 });
        let profile = serde_json::from_reader(text).map_err(|error| match error {
            _ if error.is_eof() => cut_short(),
            _ if error.is_io() => failed(error.into()),
            _ => Error::bad_input(format!(
                "it cannot be read as a trace of PyTorch's profiler: {error}"
            )),
        });
        return reader.add_profile(name, profile?);
    }
    let mut text = BufReader::with_capacity(1 << 16, decoded);
    let lines = std::iter::from_fn(|| {
        let mut line = Vec::new();
        match text.by_ref().take(MAX_LINE.0).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(length) if length as u64 == MAX_LINE.0 => {
                Some(Err(Error::bad_input(line_is_too_long())))
            }
            read => Some(read.map(|_| String::from_utf8_lossy(&line).into_owned()).map_err(failed)),
        }
    });
    reader.add_lines(name, format, lines)
}

/// JSON that fails at a value past `MAX_LINE`, since the parser holds each value whole.
struct ShortValues<R> {
    json: R,
    /// The bytes since the last quote mark.
    unquoted: u64,
}

impl<R: Read> Read for ShortValues<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.json.read(buffer)?;
        let has_quote = buffer[..count].windows(2).any(|pair| pair[1] == b'"' && pair[0] != b'\\');
        self.unquoted = if has_quote { 0 } else { self.unquoted + count as u64 };
        if self.unquoted > MAX_LINE.0 {
            return Err(std::io::Error::other(format!("a value is past the limit of {MAX_LINE}")));
        }
        Ok(count)
    }
}

/// Each message comes after its length.
fn read_messages(mut stream: impl BufRead) -> Result<ChakraFile> {
    let mut chakra = ChakraFile::default();
    let mut bytes = Vec::new();
    while !stream.fill_buf().map_err(failed)?.is_empty() {
        bytes.clear();
        while bytes.last().is_none_or(|last| last & 0x80 != 0) && bytes.len() < LONGEST_VARINT {
            let mut byte = [0];
            stream.read_exact(&mut byte).map_err(failed)?;
            bytes.extend(byte);
        }
        let length = prost::decode_length_delimiter(bytes.as_slice())
            .ok()
            .filter(|&own| own as u64 <= MAX_LINE.0);
        bytes.resize(
            length.ok_or_else(|| {
                Error::bad_input(format!(
                    "it is not a Chakra trace, or a node of it is past the limit of {MAX_LINE}"
                ))
            })?,
            0,
        );
        stream.read_exact(&mut bytes).map_err(failed)?;
        chakra.add_message(&bytes)?;
    }
    Ok(chakra)
}
