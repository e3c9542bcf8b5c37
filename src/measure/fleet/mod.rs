//! The steps of `measure fleet` that look at each host: a preflight, and a snapshot.

mod preflight;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

pub use preflight::preflight;

use super::folder::{Folder, RunSubject};
use super::nccl::{FleetHosts, Launcher, NcclOptions, Placement};
use super::{Tell, host, plain_hosts, process};
use crate::base::error::{Error, Result};
use crate::base::progress::{Progress, check_in};
use crate::base::units::{counted, short_host};

/// So many launchers run at a time.
const HOSTS_AT_ONCE: usize = 128;
const SNAPSHOT_TIME: Duration = Duration::from_secs(120);

/// How a fleet is taken from a list of hosts to their verdicts.
#[derive(Args)]
pub struct FleetOptions {
    /// A scenario of the cluster as it was designed [default: what the hosts' snapshots show]
    pub scenario: Option<PathBuf>,
    /// The largest message size. Each GPU needs three times as much memory
    #[arg(long, default_value = "8G")]
    pub size: String,
    /// Stop after the preflight
    #[arg(long, conflicts_with = "skip_preflight")]
    pub preflight: bool,
    /// Go on without the preflight, so that a host which cannot run is judged as failed
    #[arg(long)]
    pub skip_preflight: bool,
    /// Measure these hosts again after a repair, and replace their snapshots and logs
    #[arg(long, value_name = "LIST")]
    pub again: Vec<String>,
    /// How to run nccl-tests
    #[command(flatten)]
    pub launch: NcclOptions,
}

impl FleetOptions {
    /// Refuses flags that do not go together, before anything is run.
    pub(crate) fn hosts(&self, of_scenario: &[String]) -> Result<Vec<String>> {
        let launch = &self.launch;
        launch.check()?;
        let hosts = launch.known_hosts(of_scenario)?;
        let is_allocated = std::env::var_os("SLURM_JOB_ID").is_some()
            || launch.extra.iter().any(|own| own == "--exclusive");
        Err(Error::bad_input(match launch.launcher() {
            Launcher::Kubernetes => {
                "`measure fleet` runs under mpirun or srun; on Kubernetes run `suite`, `measure nccl` and `accept` in turn"
            }
            _ if launch.dry_run => {
                "`measure fleet` has no dry run; --preflight checks the hosts, and `suite` shows the runs"
            }
            _ if launch.pairs => {
                "`measure fleet` chooses its own pairs; for every pair run `measure nccl --pairs`"
            }
            _ if hosts.is_empty() => {
                "give the hosts as --hosts 'n[01-16]', or run it inside a Slurm job"
            }
            // Another job on a host would make it look slow.
            Launcher::Srun if !is_allocated => {
                "run `measure fleet` inside `salloc --exclusive`, so that no other job shares the hosts or delays a run"
            }
            _ => return launch.find_launcher().map(|()| hosts),
        }))
    }

    pub(crate) fn launch_on(&self, hosts: &[String]) -> Result<NcclOptions> {
        let short =
            |hosts: &[String]| BTreeSet::from_iter(hosts.iter().map(|host| short_host(host)));
        let fleet =
            FleetHosts { tested: short(hosts), repaired: short(&plain_hosts(&self.again)?) };
        if let Some(host) = fleet.repaired.difference(&fleet.tested).next() {
            return Err(Error::bad_input(format!(
                "--again names {host}, which is not one of the hosts"
            )));
        }
        Ok(NcclOptions { fleet: Some(fleet), ..self.launch.clone() })
    }
}

/// Takes each host's snapshot by way of the launcher, so that no host needs railcast. Returns the files of those that gave one.
pub fn snapshots(
    hosts: &[String],
    launch: &NcclOptions,
    (folder, force): (PathBuf, bool),
    tell: Tell,
    progress: Option<&dyn Progress>,
) -> Result<Vec<PathBuf>> {
    let folder = Folder::at(folder, force)?;
    tell(&format!("taking the snapshots of {}", counted(hosts.len(), "host")));
    let take = |host: &String| {
        let mut command = launch.on_hosts(Placement::one_on_each(std::slice::from_ref(host)));
        command.extend(["sh".into(), "-c".into(), host::script()]);
        let work = |file: &mut _| process::run(&command, file, SNAPSHOT_TIME.min(launch.timeout));
        folder.take(
            &format!("host/{host}/snapshot.txt"),
            RunSubject::Host,
            &command,
            |earlier| Ok(earlier.is_ok() && !launch.is_repaired(host)),
            work,
        )
    };
    let mut files = Vec::new();
    for batch in hosts.chunks(HOSTS_AT_ONCE) {
        check_in(progress)?;
        for (host, stored) in batch.iter().zip(process::side_by_side(batch, take)) {
            match stored? {
                stored if stored.is_ok() => files.push(stored.file),
                stored => tell(&format!(
                    "warning: {host} gave no snapshot; see {}",
                    stored.file.display()
                )),
            }
        }
    }
    Ok(files)
}
