//! Adds what a run's record knows to what its output says.

use std::path::Path;

use super::folder::{Benchmark, MANIFEST, RECORD, Record, RunSubject, Status, Stored, trouble};
use super::rdma::Timed;
use crate::base::error::{Error, Result, printable};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::read::{AddingRate, Found, LoggedRun, Reading, decode, is_setting};

/// Whether a file is the folder's own, and holds no measurement.
pub fn is_bookkeeping(path: &Path) -> bool {
    path.ends_with(MANIFEST) || path.extension().is_some_and(|extension| extension == RECORD)
}

pub(super) fn findings(stored: &Stored) -> Result<Found> {
    let mut reading = Reading::new(&stored.file.display().to_string(), &Default::default());
    reading.feed(&stored.text()?);
    let mut found = reading.finish()?.swap_remove(0);
    add_record(stored.record.clone(), &stored.file, &mut found).map(|()| found)
}

/// Returns whether the output has a record.
pub fn apply_record(output: &Path, found: &mut Found) -> Result<bool> {
    let Some(record) = Record::beside(output)? else { return Ok(false) };
    add_record(record, output, found).map(|()| true)
}

fn add_record(record: Record, output: &Path, found: &mut Found) -> Result<()> {
    let failure = match (record.status, record.exit_code) {
        (Status::Ok, _) => None,
        (Status::TimedOut, _) => {
            Some(format!("it hung, and was stopped after {:.0} s", record.seconds))
        }
        (_, Some(code)) => Some(format!("it ended with exit status {code}")),
        (_, None) => Some("it was killed".into()),
    };
    let host = output.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let mut plain = Found::new(&found.source);
    match (record.subject, failure) {
        (RunSubject::Nccl(benchmark), failure) => {
            let failure = failure.or_else(|| other_benchmark(&record.command, found));
            return add_benchmark(benchmark, failure, found);
        }
        (RunSubject::Manifest, _) => plain.say("a job for Kubernetes, which holds no measurement"),
        (RunSubject::Rdma, Some(_)) => {
            let why = format!("an RDMA test failed: {}", printable(read(output)?.trim()));
            plain.warn(&why);
            plain.say(why);
        }
        (_, Some(why)) => plain.say(format!("`{}` is not used: {why}", record.command.join(" "))),
        (RunSubject::Host, None) if !found.summary.is_empty() => {
            found.snapshot_of = Some(host.into());
            return Ok(());
        }
        (RunSubject::Host, None) => plain.say("part of a snapshot, with nothing for the scenario"),
        (RunSubject::Reduction, None) => {
            plain.say("the rate at which a CPU reduces in host memory, which `accept` compares between hosts");
            plain.adding_rate = super::reduction::memory_rate(&read(output)?)
                .map(|(block, gbs)| AddingRate { host: host.into(), block, gbs });
        }
        (RunSubject::Rdma, None) => Timed::read(output, record.format)?.add_to(&mut plain),
    }
    *found = plain;
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    std::fs::read(path).map(|bytes| decode(&bytes)).map_err(|error| trouble(path, error))
}

/// Where its NCCL or its GPU lacks a data type or an operator, nccl-tests runs float or sum in its place.
fn other_benchmark(command: &[String], found: &Found) -> Option<String> {
    let run = found.runs.iter().find(|run| !run.rows.is_empty())?;
    let printed = [
        ("-d", run.data_type.as_deref().unwrap_or("float")),
        ("-o", run.operator.as_deref().unwrap_or("sum")),
    ];
    let arguments = command.rsplit(|word| word == "-b").next()?;
    printed.into_iter().find_map(|(flag, printed)| {
        let asked = &arguments.windows(2).find(|pair| pair[0] == flag)?[1];
        (asked != printed).then(|| format!("it ran with {printed} and not {asked}, which this build of nccl-tests or this GPU lacks"))
    })
}

fn add_benchmark(asked: Benchmark, mut failure: Option<String>, found: &mut Found) -> Result<()> {
    let op = Op::parse(&asked.op)?;
    let ranks = asked.nodes.saturating_mul(asked.gpus.len());
    if ranks == 0 {
        return Err(Error::bad_input("its record names no nodes or no GPUs"));
    }
    let printed = found.runs.iter().filter_map(|run| run.ranks).find(|&printed| printed != ranks);
    if let Some(printed) =
        printed.filter(|_| !asked.env.keys().any(|name| name.starts_with("NCCL_TESTS_SPLIT")))
    {
        failure.get_or_insert(format!(
            "it ran on {printed} ranks and not {ranks}; build nccl-tests with MPI=1"
        ));
    } else if found.runs.is_empty() {
        failure.get_or_insert("it printed no table".into());
    }
    if let Some(why) = &failure {
        found.runs.truncate(1);
        found.summary = vec![format!("{}: {why}", asked.op)];
        found.warnings = Vec::new();
    }
    if found.runs.is_empty() {
        found.runs.push(LoggedRun::default());
    }
    for run in &mut found.runs {
        run.op = op;
        run.ranks = Some(ranks);
        run.largest = run.size_that_fitted.or(Some(Bytes(asked.largest_bytes)));
        (run.nodes, run.gpus, run.failure) =
            (Some(asked.nodes), Some(asked.gpus.clone()), failure.clone().or(run.failure.take()));
        if !asked.hosts.is_empty() || run.hosts.len() != asked.nodes {
            run.hosts.clone_from(&asked.hosts);
        }
        let settings = asked.env.iter().filter(|(name, _)| is_setting(name));
        run.facts.env.extend(settings.map(|(name, value)| (name.clone(), value.clone())));
        run.other_ops.clear();
    }
    Ok(())
}
