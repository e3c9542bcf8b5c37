//! The folder of results. A run is its output and a record beside it, and is there whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{AtomicFile, Taken};
use crate::base::error::{Error, Result};
use crate::read::decode;

/// Format 1 differs in that the latency of a READ is half of its round trip.
const FORMAT: u32 = 2;
pub const MANIFEST: &str = "railcast-measurements.json";
pub const RECORD: &str = "record";

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// With exit status 0.
    Ok,
    /// With another, or by a signal.
    Failed,
    /// It was stopped.
    TimedOut,
}

/// What a run was to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum RunSubject {
    Host,
    Nccl(Benchmark),
    Rdma,
    Reduction,
    /// A job for Kubernetes to run.
    Manifest,
}

/// What the output of nccl-tests may not say, above all if it hangs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Benchmark {
    pub op: String,
    pub nodes: usize,
    pub hosts: Vec<String>,
    pub gpus: Vec<usize>,
    pub env: BTreeMap<String, String>,
    pub largest_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub railcast: String,
    pub subject: RunSubject,
    pub command: Vec<String>,
    pub started: String,
    pub seconds: f64,
    pub status: Status,
    pub exit_code: Option<i32>,
    /// Of the output.
    pub sha256: String,
}

/// How a run ended, and its exit status if it has one.
pub type Ending = (Status, Option<i32>);

pub struct Folder {
    path: PathBuf,
    /// Whether a run may replace a file that has no record.
    force: bool,
}

/// A run in the folder, whose output matches its record.
pub struct Stored {
    pub file: PathBuf,
    pub record: Record,
    pub resumed: bool,
}

pub fn trouble(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("cannot use {}: {error}", path.display()))
}

fn checksum(path: &Path) -> io::Result<String> {
    let mut file = BufReader::new(File::open(path)?);
    let mut hash = Sha256::new();
    while let length @ 1.. = file.fill_buf().inspect(|bytes| hash.update(bytes))?.len() {
        file.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}

fn record_of(output: &Path) -> PathBuf {
    let mut path = output.as_os_str().to_owned();
    path.extend([".", RECORD].map(std::ffi::OsStr::new));
    path.into()
}

/// A manifest or a record, unless there is none.
fn read_versioned(path: &Path) -> Result<Option<serde_json::Value>> {
    if !path.is_file() {
        return Ok(None);
    }
    let bytes = fs::read(path).map_err(|error| trouble(path, error))?;
    let value: serde_json::Value =
        serde_json::from_slice(&bytes).map_err(|error| trouble(path, error))?;
    match value["format"].as_u64() {
        Some(format) if (1..=FORMAT.into()).contains(&format) => Ok(Some(value)),
        _ => Err(trouble(
            path,
            format!("its format is {}, and this version reads up to {FORMAT}", value["format"]),
        )),
    }
}

impl Record {
    /// The record beside an output, if there is one. The output must be as it was written.
    pub fn beside(output: &Path) -> Result<Option<Self>> {
        let path = record_of(output);
        let Some(value) = read_versioned(&path)?.filter(|_| output.exists()) else {
            return Ok(None);
        };
        let record: Self = serde_json::from_value(value).map_err(|error| trouble(&path, error))?;
        match checksum(output) {
            Ok(sum) if sum == record.sha256 => Ok(Some(record)),
            Ok(_) => Err(trouble(
                output,
                "it has changed since it was measured; remove it, or its record",
            )),
            Err(error) => Err(trouble(output, error)),
        }
    }
}

fn draft_of(path: &Path) -> io::Result<AtomicFile> {
    fs::create_dir_all(path.parent().expect("it is in the folder"))?;
    AtomicFile::create(path)
}

fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut draft = draft_of(path)?;
    writeln!(draft.file(), "{}", serde_json::to_string_pretty(value)?)?;
    draft.commit()
}

impl Folder {
    /// Nothing is written until there is a run.
    pub fn at(path: PathBuf, force: bool) -> Result<Self> {
        read_versioned(&path.join(MANIFEST)).map(|_| Self { path, force })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the output of a command goes. `name` has an extension.
    pub fn file_for(&self, name: &str, command: &[String]) -> PathBuf {
        let (stem, extension) = name.rsplit_once('.').expect("it has an extension");
        let hash = hex::encode(&Sha256::digest(command.join("\0"))[..4]);
        self.path.join(format!("{stem}-{hash}.{extension}"))
    }

    /// The runs in one of its folders.
    pub fn runs_in(&self, name: &str) -> Result<Vec<Stored>> {
        let folder = self.path.join(name);
        let stored = |name: String| {
            let file = folder.join(name);
            Ok(Record::beside(&file)?.map(|record| Stored { file, record, resumed: false }))
        };
        super::ports::names_in(&folder)
            .into_iter()
            .map(stored)
            .filter_map(Result::transpose)
            .collect()
    }

    /// Has `work` write a run's output, unless the same command has left one that `will_do`.
    pub fn take(
        &self,
        name: &str,
        subject: RunSubject,
        command: &[String],
        will_do: impl FnOnce(&Stored) -> Result<bool>,
        work: impl FnOnce(&mut File) -> Result<Ending>,
    ) -> Result<Stored> {
        let file = self.file_for(name, command);
        let blame = |error: io::Error| trouble(&file, error);
        if let Some(record) = Record::beside(&file)? {
            let earlier = Stored { file: file.clone(), record, resumed: true };
            if will_do(&earlier)? {
                return Ok(earlier);
            }
            fs::remove_file(&file).map_err(blame)?;
        } else if !self.force && fs::metadata(&file).is_ok_and(|about| about.len() > 0) {
            return Err(trouble(
                &file,
                "it exists, and has no record of railcast's; --force replaces it",
            ));
        }
        if !self.path.join(MANIFEST).exists() {
            write_json(&self.path.join(MANIFEST), &serde_json::json!({ "format": FORMAT }))
                .map_err(blame)?;
        }
        let mut draft = draft_of(&file).map_err(blame)?;
        let started = SystemTime::now();
        let clock = Instant::now();
        let (status, exit_code) = work(draft.file())?;
        let record = Record {
            format: FORMAT,
            railcast: env!("CARGO_PKG_VERSION").into(),
            subject,
            command: command.to_vec(),
            started: humantime::format_rfc3339_seconds(started).to_string(),
            seconds: clock.elapsed().as_secs_f64(),
            status,
            exit_code,
            sha256: checksum(draft.draft_path()).map_err(blame)?,
        };
        // The record goes first, so that no output is ever read without it.
        write_json(&record_of(&file), &record).and_then(|()| draft.commit()).map_err(blame)?;
        Ok(Stored { file, record, resumed: false })
    }

    /// As [`Self::take`], for output that is made here.
    pub fn take_text(
        &self,
        name: &str,
        subject: RunSubject,
        command: &[String],
        work: impl FnOnce() -> Result<String>,
    ) -> Result<Stored> {
        self.take(
            name,
            subject,
            command,
            |_| Ok(true),
            |file| {
                file.write_all(work()?.as_bytes()).map_err(|error| trouble(&self.path, error))?;
                Ok((Status::Ok, Some(0)))
            },
        )
    }
}

impl Stored {
    pub fn is_ok(&self) -> bool {
        self.record.status == Status::Ok
    }

    pub fn text(&self) -> Result<String> {
        fs::read(&self.file).map(|bytes| decode(&bytes)).map_err(|error| trouble(&self.file, error))
    }

    pub fn summed_up(&self, summary: String) -> Taken {
        Taken {
            file: self.file.clone(),
            status: self.record.status,
            resumed: self.resumed,
            started: self.record.started.clone(),
            summary,
        }
    }
}
