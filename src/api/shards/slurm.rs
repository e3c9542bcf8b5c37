//! Hands shards to Slurm as a job array, and waits for them.

use std::path::PathBuf;
use std::process::{Command, Output};

use sha2::{Digest, Sha256};

use crate::api::files::decode;
use crate::base::error::{Error, Result, excerpt};

/// How a sweep is handed to Slurm. Start from `Slurm::new` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slurm {
    /// A folder that every node can reach.
    pub folder: PathBuf,
    /// The command that starts railcast on a node.
    pub program: Vec<String>,
    /// How many tasks to cut a new sweep into.
    pub shards: Option<usize>,
    /// Further arguments for `sbatch`.
    pub sbatch: Vec<String>,
}

impl Slurm {
    /// With `railcast` on each node's path.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            program: vec!["railcast".into()],
            shards: None,
            sbatch: Vec::new(),
        }
    }
}

pub fn submit(slurm: &Slurm, shards: &[String]) -> Result<()> {
    let run = |command: &mut Command| -> Result<Output> {
        command.output().map_err(|error| {
            Error::failed(format!("cannot run {}: {error}", command.get_program().display()))
        })
    };
    let folder = slurm.folder.canonicalize().map_err(|error| {
        Error::bad_input(format!("cannot read {}: {error}", slurm.folder.display()))
    })?;
    let name = format!(
        "--name=railcast-{}",
        hex::encode(&Sha256::digest(folder.as_os_str().as_encoded_bytes())[..4])
    );
    if !run(Command::new("squeue").args(["--noheader", "--states=PENDING,RUNNING", &name]))?
        .stdout
        .is_empty()
    {
        return Err(Error::failed(
            "this sweep's tasks are still in Slurm's queue; run it again when they have ended",
        ));
    }
    let task =
        format!("exec {} shard . \"$SLURM_ARRAY_TASK_ID\"", shell_words::join(&slurm.program));
    let mut sbatch = Command::new("sbatch");
    sbatch.args([
        "--wait",
        "--parsable",
        "--output=shard-%a.log",
        &name.replace("--name", "--job-name"),
        &format!("--array={}", shards.join(",")),
    ]);
    let output =
        run(sbatch.arg("--chdir").arg(&folder).args(&slurm.sbatch).args(["--wrap", &task]))?;
    // It prints the job's number once it is accepted. A task that then fails leaves its shard missing.
    match output.stdout.is_empty() {
        true => Err(Error::failed(format!(
            "sbatch refused the job: {}",
            excerpt(decode(&output.stderr).trim())
        ))),
        false => Ok(()),
    }
}
