//! The errors in a run's output that name a host, and perhaps its adapter.

use std::collections::BTreeMap;

use super::text::pattern;
use crate::base::error::excerpt;
use crate::base::units::short_host;
use crate::model::scenario::LoggedError;
use crate::read::found::Found;

/// How directly an error points at the host that it names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Directness {
    /// Its process was the one that failed, for some reason.
    Process,
    /// A transfer of its adapter failed, which the other end can cause too.
    Transfer,
    /// Its own GPU or port failed, or the whole node did.
    Hardware,
}

#[derive(Default)]
pub struct ErrorReader {
    /// By section of the file: the weightiest errors, one for each host.
    sections: BTreeMap<usize, (Directness, Vec<LoggedError>)>,
}

/// What a line says of one host: how directly, its name, and the words without any label that a launcher put before them.
type HostReport<'a> = (Directness, &'a str, &'a str);

/// A warning of NCCL's own, which starts `host:pid:tid [gpu]`.
fn of_library(line: &str) -> Option<HostReport<'_>> {
    let (head, message) = line.split_once("CCL WARN")?;
    let host = pattern!(r"([A-Za-z0-9][\w.-]*):\d+:\d+ \[-?\d+\]").captures(head)?.get(1)?.as_str();
    let is_of_port =
        pattern!(r"(?i)async.*event.*(port error|fatal|catastrophic)").is_match(message);
    if is_of_port || is_of_gpu(message) {
        Some((Directness::Hardware, host, message))
    } else {
        pattern!(r"(?i)got completion|completed with error|ibv_\w+ failed|send failed")
            .is_match(message)
            .then_some((Directness::Transfer, host, message))
    }
}

fn is_of_gpu(message: &str) -> bool {
    pattern!(
        r"(?i)uncorrectable|fallen off|no CUDA-capable|not yet initialized|device.{0,12}unavailable"
    )
    .is_match(message)
}

/// A line of nccl-tests, of a launcher or of the adapter's driver.
fn of_launch(line: &str) -> Option<HostReport<'_>> {
    let report = |weight: Directness, parts: regex::Captures| {
        let host = parts.iter().skip(1).flatten().next()?;
        Some((weight, &line[host.range()], &line[parts.get(0)?.start()..]))
    };
    let lost = pattern!(
        r"Node failure on ([\w.-]+)|Task launch for \S+ failed on node ([\w.-]+)|Remote daemon ?: .* on node ([\w.-]+)"
    );
    let unreachable = pattern!(r"ssh: connect to host ([\w.-]+) port");
    let transfer = pattern!(r"mlx5: ([\w.-]+): got completion with error");
    let test = pattern!(r"([\w.-]+): Test (?:NCCL|CUDA|HIP) failure");
    // Whoever kills the other ranks does so with signal 9 or 15.
    let crash = pattern!(
        r"on node ([\w.-]+) exited on signal (?:4|6|7|8|11)\b|srun: error: ([\w.-]+): tasks? [\d,-]+: (?:Segmentation|Bus error|Aborted|Out Of Memory)|\[([\w.-]+):\d+ *:\d+(?::\d+)?\] Caught signal"
    );
    if let Some(parts) = lost.captures(line) {
        report(
            if line.contains("Task launch") { Directness::Process } else { Directness::Hardware },
            parts,
        )
    } else if let Some(parts) = unreachable.captures(line) {
        report(Directness::Process, parts)
    } else if let Some(parts) = transfer.captures(line) {
        report(Directness::Transfer, parts)
    } else if let Some(parts) = test.captures(line).filter(|_| !line.contains("remote process")) {
        report(if is_of_gpu(line) { Directness::Hardware } else { Directness::Process }, parts)
    } else {
        report(Directness::Process, crash.captures(line)?)
    }
}

fn adapter_in(line: &str) -> Option<String> {
    let parts = pattern!(
        r"\bhca (\w+)|NET/IB ?: ?(\w+):\d+ Got|\b((?:mlx\d|bnxt_re|ionic)_?(?:bond_|ib)?\d+)\b"
    )
    .captures(line)?;
    parts.iter().skip(1).flatten().next().map(|name| super::adapters::port_name(name.as_str(), "1"))
}

impl ErrorReader {
    pub fn line(&mut self, line: &str, section: usize, found: &Found) {
        let line = line.trim();
        let may_be_error =
            || pattern!(r"failure|error|signal|Remote daemon|ssh: connect").is_match(line);
        let named = if line.contains("CCL WARN") {
            of_library(line)
        } else {
            may_be_error().then(|| of_launch(line)).flatten()
        };
        let Some((weight, host, words)) = named else { return };
        let (most, errors) = self.sections.entry(section).or_insert((weight, Vec::new()));
        if weight > *most {
            *most = weight;
            *errors = Vec::new();
        }
        let known = errors.iter_mut().find(|own| short_host(&own.host) == short_host(host));
        if weight < *most {
            return;
        }
        if let Some(known) = known {
            known.adapter = known.adapter.take().or_else(|| adapter_in(line));
        } else if errors.len() < 2 {
            errors.push(LoggedError {
                host: host.into(),
                adapter: adapter_in(line),
                text: excerpt(words.trim()),
                place: found.place(found.line),
                is_local: weight == Directness::Hardware,
            });
        }
    }

    /// The weightiest error of one section, or of the whole file, unless several hosts have one like it.
    pub fn of(&self, section: Option<usize>) -> Option<LoggedError> {
        let own =
            self.sections.iter().filter(|(own, _)| section.is_none_or(|wanted| wanted == **own));
        match &own.map(|(_, errors)| errors).max_by_key(|errors| errors.0)?.1[..] {
            [only] => Some(only.clone()),
            _ => None,
        }
    }
}
