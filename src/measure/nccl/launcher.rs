//! How a program is started on some hosts: by mpirun or srun, and perhaps in a container.

use clap::ValueEnum;
use sha2::{Digest, Sha256};

use super::NcclOptions;
use crate::base::error::{Error, Result};
use crate::base::names::names;
use crate::base::units::short_host;
use crate::measure::folder::Status;
use crate::measure::{host_name, plain_hosts, process};
use crate::model::operation::Op;

/// `env` would take such a path for a setting.
const PATH_HAS_EQUALS: &str = "the path of nccl-tests may not hold `=`";

/// The Makefile of nccl-tests suggests it for a build with MPI, which is often installed beside one without.
pub const MPI_SUFFIX: &str = "_mpi";

/// What starts the ranks.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Launcher {
    /// Open MPI's
    Mpirun,
    /// Slurm's
    Srun,
    /// Kubeflow's MPI Operator: write its manifests, and print the kubectl commands that run them
    Kubernetes,
}

names!(Launcher { Mpirun => "mpirun", Srun => "srun", Kubernetes => "kubernetes" });

/// What starts a container.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Runtime {
    /// Slurm's plugin for enroot
    Pyxis,
    /// Apptainer
    Apptainer,
    /// Apptainer under its older name
    Singularity,
}

names!(Runtime { Pyxis => "pyxis", Apptainer => "apptainer", Singularity => "singularity" });

/// Where the ranks of one job run.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub nodes: usize,
    pub each: usize,
    /// Empty if the launcher chooses.
    pub hosts: &'a [String],
}

impl<'a> Placement<'a> {
    pub fn one_on_each(hosts: &'a [String]) -> Self {
        Self { nodes: hosts.len().max(1), each: 1, hosts }
    }
}

/// pyxis_slurmstepd.c takes an image for a file only if it begins with `.` or `/`. It imports the image anew for
/// each step unless the container has a name, and a named one outlives the job, so a rebuilt file needs a new name.
fn pyxis_flags(image: &str) -> [String; 2] {
    let file = std::fs::metadata(image).ok().filter(std::fs::Metadata::is_file);
    let is_bare_file =
        (file.is_some() || image.ends_with(".sqsh")) && !image.starts_with(['.', '/']);
    let version = file.map(|about| (about.len(), about.modified().ok()));
    let name = hex::encode(&Sha256::digest(format!("{image} {version:?}"))[..4]);
    [
        format!("--container-image={}{image}", if is_bare_file { "./" } else { "" }),
        format!("--container-name=railcast-{name}"),
    ]
}

impl NcclOptions {
    pub(in crate::measure) fn launcher(&self) -> Launcher {
        let is_in_job = std::env::var_os("SLURM_JOB_ID").is_some();
        let needs_slurm = self.runtime == Some(Runtime::Pyxis);
        self.launcher.unwrap_or(if is_in_job || needs_slurm {
            Launcher::Srun
        } else {
            Launcher::Mpirun
        })
    }

    /// salloc starts its shell where it was typed, which is seldom on a node of the job.
    pub(in crate::measure) fn is_login_node(&self) -> Result<bool> {
        let Ok(of_job) = std::env::var("SLURM_JOB_NODELIST") else { return Ok(false) };
        let here = short_host(&std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| host_name()));
        Ok(plain_hosts(&[of_job])?.iter().all(|host| short_host(host) != here))
    }

    fn runtime(&self) -> Option<(Runtime, &str)> {
        let image = self.container.as_deref()?;
        let usual = match self.launcher() {
            Launcher::Kubernetes => return None,
            Launcher::Srun if !image.ends_with(".sif") => Runtime::Pyxis,
            _ => Runtime::Apptainer,
        };
        Some((self.runtime.unwrap_or(usual), image))
    }

    /// Refuses flags that do not go together.
    pub(in crate::measure) fn check(&self) -> Result<()> {
        let is_kubernetes = self.launcher() == Launcher::Kubernetes;
        let is_pyxis = matches!(self.runtime(), Some((Runtime::Pyxis, _)));
        Err(Error::bad_input(match &self.container {
            None if is_kubernetes => {
                "--launcher kubernetes needs the image of nccl-tests as --container"
            }
            None if self.runtime.is_some() || !self.mounts.is_empty() => {
                "--runtime and --mount need a --container"
            }
            Some(image) if image.is_empty() || image.starts_with('-') => {
                "--container must name an image"
            }
            _ if is_kubernetes && (self.runtime.is_some() || !self.mounts.is_empty()) => {
                "--runtime and --mount are not for Kubernetes; add volumes to its manifests"
            }
            _ if !is_kubernetes && !self.resources.is_empty() => {
                "--resource is only for --launcher kubernetes"
            }
            _ if is_pyxis && self.launcher() != Launcher::Srun => "pyxis needs --launcher srun",
            _ if self
                .path_of(Op::AllReduce, self.suffix.as_deref().unwrap_or(""))
                .contains('=') =>
            {
                PATH_HAS_EQUALS
            }
            _ => return Ok(()),
        }))
    }

    pub(in crate::measure) fn find_launcher(&self) -> Result<()> {
        let name = self.launcher().name();
        process::find(name).map(drop).ok_or_else(|| {
            Error::bad_input(format!("{name} is not on the path; install Open MPI (openmpi-bin) or Slurm, and choose with --launcher"))
        })
    }

    /// What goes before a program that is to run on the hosts themselves.
    pub(in crate::measure) fn on_hosts(
        &self,
        Placement { nodes, each, hosts }: Placement,
    ) -> Vec<String> {
        let ranks = nodes * each;
        let has_libraries =
            self.container.is_none() && std::env::var_os("LD_LIBRARY_PATH").is_some();
        let libraries = if has_libraries { " -x LD_LIBRARY_PATH" } else { "" };
        // Ranks bound to one core each would starve NCCL's own threads.
        let mpirun = format!("mpirun -np {ranks} --map-by ppr:{each}:node --bind-to none");
        let (line, list) = match self.launcher() {
            Launcher::Mpirun => {
                let slots = Vec::from_iter(hosts.iter().map(|host| format!("{host}:{each}")));
                (mpirun + libraries, Some(["--host".into(), slots.join(",")]))
            }
            // Without its last flag, srun answers a first Ctrl-C only with its status.
            Launcher::Srun => (
                format!(
                    "srun --nodes={nodes} --ntasks={ranks} --ntasks-per-node={each} --cpu-bind=none --kill-on-bad-exit=1 --quit-on-interrupt"
                ),
                Some(["--nodelist".into(), hosts.join(",")]),
            ),
            // The operator gives mpirun its hosts. A deadline of Kubernetes' own would delete the log.
            Launcher::Kubernetes => (
                format!(
                    "{mpirun} --allow-run-as-root --timeout {} -x PATH -x LD_LIBRARY_PATH",
                    self.timeout.as_secs().max(1)
                ),
                None,
            ),
        };
        let list = list.filter(|_| !hosts.is_empty()).into_iter().flatten();
        line.split(' ').map(String::from).chain(list).chain(self.extra.iter().cloned()).collect()
    }

    /// What goes before a program that is to run where nccl-tests does.
    pub(in crate::measure) fn in_container(
        &self,
        placement: Placement,
        is_amd: bool,
    ) -> Vec<String> {
        let mut command = self.on_hosts(placement);
        let mounts = Some(self.mounts.join(",")).filter(|list| !list.is_empty());
        match self.runtime() {
            None => {}
            Some((Runtime::Pyxis, image)) => {
                command.extend(pyxis_flags(image));
                command.extend(mounts.map(|list| format!("--container-mounts={list}")));
            }
            Some((runtime, image)) => {
                command.extend(
                    [runtime.name(), "exec", if is_amd { "--rocm" } else { "--nv" }]
                        .map(String::from),
                );
                command.extend(mounts.map(|list| format!("--bind={list}")));
                command.push(image.into());
            }
        }
        command
    }

    pub(in crate::measure) fn path_of(&self, op: Op, suffix: &str) -> String {
        let name = format!("{}_perf{suffix}", op.name());
        self.tests.clone().unwrap_or_default().join(name).display().to_string()
    }

    /// The paths that an operation's program may have, the likeliest first.
    pub(in crate::measure) fn candidates(&self, op: Op) -> Vec<String> {
        let suffixes = self.suffix.as_deref().map_or(vec![MPI_SUFFIX, ""], |suffix| vec![suffix]);
        suffixes.into_iter().map(|suffix| self.path_of(op, suffix)).collect()
    }

    /// Looks here, and then on a host that it is to run on. Where nothing may be run, it takes the plainest name.
    pub(super) fn find_program(&self, op: Op, host: &[String], is_amd: bool) -> Result<String> {
        let candidates = self.candidates(op);
        let plainest = candidates[candidates.len() - 1].clone();
        let here = candidates
            .iter()
            .filter(|_| self.container.is_none())
            .find_map(|path| which::which(path).ok());
        if let Some(path) = here.map(|path| path.display().to_string()) {
            return match path.contains('=') {
                true => Err(Error::bad_input(PATH_HAS_EQUALS)),
                false => Ok(path),
            };
        } else if self.dry_run || self.launcher() == Launcher::Kubernetes {
            return Ok(plainest);
        }
        if self.container.is_some() || !host.is_empty() {
            self.find_launcher()?;
            let mut command = self.in_container(Placement::one_on_each(host), is_amd);
            let script = r#"for program; do command -v "$program" >/dev/null && echo "found $program"; done; true"#;
            command.extend(
                ["sh", "-c", script, "sh"].map(String::from).into_iter().chain(candidates.clone()),
            );
            let (status, output) = process::capture(&command, self.timeout)?;
            let is_found =
                |path: &String| output.lines().any(|line| line.ends_with(&format!("found {path}")));
            if let Some(path) = candidates.into_iter().find(is_found) {
                return Ok(path);
            }
            if status != Status::Ok {
                let why = process::last_words(&output).unwrap_or("it gave no answer".into());
                return Err(Error::failed(format!(
                    "{} could not look for {plainest}: {why}",
                    self.launcher().name()
                )));
            }
        }
        let place = if self.container.is_some() { "in the container" } else { "there" };
        Err(Error::bad_input(format!(
            "{plainest} is not {place}; build https://github.com/NVIDIA/nccl-tests with `make MPI=1`, and give its `build` folder as --tests"
        )))
    }
}
