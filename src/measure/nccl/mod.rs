//! Runs nccl-tests for the cases of a scenario.

pub(super) mod benchmark;
mod launcher;
mod mpijob;
mod slurm;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

pub use launcher::{Launcher, Placement, Runtime};

use super::folder::{Benchmark, RunSubject, Status, Stored};
use super::{Session, Taken, duration, plain_hosts, process};
use crate::base::error::{Error, Result};
use crate::base::pairs::pair_rounds;
use crate::base::progress::check_in;
use crate::base::units::short_host;
use crate::model::operation::DEFAULT_REPEATS;
use crate::model::scenario::{Case, Scenario};
use crate::read::HOSTS_VARIABLE;
use benchmark::{obstacle, sweeps};
use mpijob::Worker;

/// How often a run may be repeated.
pub const MAX_REPEATS: u16 = 1000;
const MAX_RUNS: usize = 1 << 20;

/// How nccl-tests is run.
#[derive(Args, Clone)]
pub struct NcclOptions {
    /// The folder of all_reduce_perf and the rest, the same on every node [default: on the path]
    #[arg(long, value_name = "DIR")]
    pub tests: Option<PathBuf>,
    /// What follows `_perf` in their names [default: _mpi if there is such a build, or else nothing]
    #[arg(long, value_name = "TEXT")]
    pub suffix: Option<String>,
    /// Run nccl-tests in this image; --tests is then a folder inside it
    #[arg(long, value_name = "IMAGE")]
    pub container: Option<String>,
    /// What starts the container [default: apptainer for a .sif or under mpirun, and else pyxis]
    #[arg(long, value_enum)]
    pub runtime: Option<Runtime>,
    /// Mount a folder of the host in the container
    #[arg(long = "mount", value_name = "FROM:TO")]
    pub mounts: Vec<String>,
    /// What each Kubernetes worker asks for beside its GPUs, as in rdma/ib=8
    #[arg(long = "resource", value_name = "NAME=AMOUNT")]
    pub resources: Vec<String>,
    /// The hosts to run on, as in n[01-16]; a case that names its own keeps them [default: the scenario's, or the Slurm job's]
    #[arg(long, value_name = "LIST")]
    pub hosts: Vec<String>,
    /// What starts the ranks [default: srun inside a Slurm job, else mpirun]
    #[arg(long, value_enum)]
    pub launcher: Option<Launcher>,
    /// Run the cases of two nodes on every pair of hosts, in parallel rounds
    #[arg(long)]
    pub pairs: bool,
    /// How many times to repeat each run
    #[arg(long, value_name = "N", default_value_t = DEFAULT_REPEATS, value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_REPEATS)))]
    pub repeats: u16,
    /// Stop a run after this long
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = duration)]
    pub timeout: Duration,
    /// Repeat the runs that failed or hung in an earlier start, and replace their logs
    #[arg(long)]
    pub retry_failed: bool,
    /// Print the commands, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// More arguments for the launcher
    #[arg(last = true, value_name = "ARGUMENT")]
    pub extra: Vec<String>,
    /// Set by `measure fleet`.
    #[arg(skip)]
    pub fleet: Option<FleetHosts>,
}

/// The hosts of an acceptance, by their short names.
#[derive(Clone)]
pub struct FleetHosts {
    /// No run takes any other.
    pub(super) tested: BTreeSet<String>,
    /// What the folder holds of these is measured again.
    pub(super) repaired: BTreeSet<String>,
}

struct BenchmarkLaunch {
    name: String,
    benchmark: Benchmark,
    command: Vec<String>,
    worker: Worker,
}

impl NcclOptions {
    pub(crate) fn may_use(&self, hosts: &[String]) -> bool {
        self.fleet
            .as_ref()
            .is_none_or(|fleet| hosts.iter().all(|host| fleet.tested.contains(&short_host(host))))
    }

    pub(super) fn is_repaired(&self, host: &str) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.repaired.contains(&short_host(host)))
    }

    fn jobs(&self, case: &Case, program: &str, hosts: &[String]) -> Result<Vec<BenchmarkLaunch>> {
        let env = benchmark::settings_of(case)?;
        let gpus: Vec<usize> = case.gpus.iter().map(|gpu| gpu.index()).collect();
        let worker = Worker {
            ranks: gpus.len() / case.launch.gpus_per_thread,
            gpus: case.setup.node.gpus,
            is_amd: case.setup.library.kind.is_for_amd(),
        };
        let mut start = self.in_container(
            Placement { nodes: case.nodes, each: worker.ranks, hosts },
            worker.is_amd,
        );
        start.extend(benchmark::with_settings(&env, &gpus));
        // A pod has a name of its own, so its log would not say which node it was on.
        if self.launcher() == Launcher::Kubernetes && !hosts.is_empty() {
            start.push(format!("{HOSTS_VARIABLE}={}", hosts.join(",")));
        }
        start.push(program.into());
        let place = if self.pairs { format!("-{}", hosts.join("-")) } else { String::new() };
        let job = |sweep: [u64; 3]| BenchmarkLaunch {
            name: format!("{}-{}x{}{place}", case.op.name(), case.nodes, gpus.len()),
            benchmark: Benchmark {
                op: case.op.name().into(),
                nodes: case.nodes,
                hosts: hosts.to_vec(),
                gpus: gpus.clone(),
                env: env.clone(),
                largest_bytes: sweep[1],
            },
            command: [start.clone(), benchmark::arguments(case, sweep)].concat(),
            worker,
        };
        Ok(sweeps(&case.sizes).into_iter().map(job).collect())
    }

    /// Those that were given, or else the scenario's, or else the Slurm job's.
    pub(super) fn known_hosts(&self, of_scenario: &[String]) -> Result<Vec<String>> {
        let of_job: Vec<String> = std::env::var("SLURM_JOB_NODELIST").into_iter().collect();
        plain_hosts(
            [&self.hosts[..], of_scenario, &of_job]
                .into_iter()
                .find(|list| !list.is_empty())
                .unwrap_or_default(),
        )
    }

    /// The jobs of a round run at once. `programs` are those that have been found so far, by operation.
    fn rounds(
        &self,
        case: &Case,
        programs: &mut BTreeMap<&str, String>,
    ) -> Result<Vec<Vec<BenchmarkLaunch>>> {
        let hosts = match case.hosts.as_deref().filter(|_| !self.pairs) {
            Some(named) => plain_hosts(named)?,
            None => self.known_hosts(&case.setup.fabric.hosts)?,
        };
        if !programs.contains_key(case.op.name()) {
            let is_amd = case.setup.library.kind.is_for_amd();
            programs.insert(
                case.op.name(),
                self.find_program(case.op, &hosts[..hosts.len().min(1)], is_amd)?,
            );
        }
        let program = &programs[case.op.name()];
        if hosts.len() < case.nodes && (self.pairs || !hosts.is_empty()) {
            return Err(Error::bad_input(format!(
                "case {} needs {} nodes, but {} are known; give them as --hosts",
                case.index,
                case.nodes,
                hosts.len()
            )));
        } else if !self.pairs {
            return Ok(self
                .jobs(case, program, &hosts[..case.nodes.min(hosts.len())])?
                .into_iter()
                .map(|job| vec![job])
                .collect());
        } else if hosts.len().pow(2) / 2 * sweeps(&case.sizes).len() > MAX_RUNS {
            return Err(Error::bad_input(format!(
                "the pairs of {} hosts are past the limit of {MAX_RUNS} runs",
                hosts.len()
            )));
        }
        let mut rounds = Vec::new();
        for pairs in pair_rounds(hosts.len()) {
            let by_pair = pairs.iter().map(|pair| {
                self.jobs(case, program, &pair.map(|host| hosts[host].clone())).map(Vec::into_iter)
            });
            let mut by_pair = by_pair.collect::<Result<Vec<_>>>()?;
            rounds.extend(std::iter::from_fn(|| {
                by_pair.iter_mut().map(Iterator::next).collect::<Option<Vec<BenchmarkLaunch>>>()
            }));
        }
        Ok(rounds)
    }
}

/// Every run, in rounds that share no host.
fn plan(
    scenario: &Scenario,
    options: &NcclOptions,
    session: &mut Session,
) -> Result<Vec<Vec<BenchmarkLaunch>>> {
    let mut programs = BTreeMap::new();
    let mut rounds = Vec::<Vec<BenchmarkLaunch>>::new();
    let mut shared = BTreeMap::new();
    let is_wanted = |case: &&Case| {
        (!options.pairs || case.nodes == 2)
            && options.may_use(case.hosts.as_deref().unwrap_or_default())
    };
    for case in scenario.runnable_cases()?.into_iter().filter(is_wanted) {
        match obstacle(case) {
            Some(why) => session.done.missing.push(format!("case {}: {why}", case.index)),
            None => {
                for (step, jobs) in options.rounds(case, &mut programs)?.into_iter().enumerate() {
                    let round = case.round.filter(|_| !options.pairs && case.hosts.is_some());
                    let known = round.map(|round| {
                        shared.entry((round, step)).or_insert((rounds.len(), BTreeSet::new()))
                    });
                    // Two jobs on one host would slow each other, so a clash gets a turn of its own.
                    let hosts = Vec::from_iter(
                        jobs.iter()
                            .flat_map(|job| &job.benchmark.hosts)
                            .map(|host| short_host(host)),
                    );
                    match known.filter(|(_, busy)| hosts.iter().all(|host| !busy.contains(host))) {
                        Some((place, busy)) => {
                            busy.extend(hosts);
                            rounds.resize_with(rounds.len().max(*place + 1), Vec::new);
                            rounds[*place].extend(jobs);
                        }
                        None => rounds.push(jobs),
                    }
                }
            }
        }
    }
    Ok(rounds)
}

pub fn measure(scenario: &Scenario, options: &NcclOptions, session: &mut Session) -> Result<()> {
    options.check()?;
    let mut rounds = plan(scenario, options, session)?;
    if rounds.is_empty() {
        let why = match session.done.missing.last() {
            None if options.pairs => {
                "--pairs takes those of two nodes, which --set case.nodes=2 makes"
            }
            why => why.map_or("there are none", String::as_str),
        };
        return Err(Error::bad_input(format!("nccl-tests can run none of the cases; {why}")));
    } else if options.launcher() == Launcher::Kubernetes {
        return mpijob::write_all(&rounds, options, session);
    } else if options.dry_run {
        session
            .done
            .commands
            .extend(rounds.iter().flatten().map(|job| process::for_a_shell(&job.command)));
        return Ok(());
    }
    options.find_launcher()?;
    // Repeats are apart in time, so that a passing disturbance meets only one of them.
    for repeat in 1..=options.repeats {
        for round in &mut rounds {
            let taken = process::side_by_side(round, |job| run(job, repeat, options, session));
            let taken = taken.into_iter().collect::<Result<Vec<_>>>()?;
            // In an acceptance a retest follows, so a run that hung is not repeated.
            let mut hung = taken.iter().map(|run| run.status == Status::TimedOut);
            round.retain(|_| !(hung.next() == Some(true) && options.fleet.is_some()));
            session.done.runs.extend(taken);
        }
    }
    if session.done.runs.iter().any(|run| run.resumed && run.status != Status::Ok) {
        session.done.missing.push("some runs failed in an earlier start and were not repeated; --retry-failed runs them again".into());
    }
    Ok(())
}

fn run(
    job: &BenchmarkLaunch,
    repeat: u16,
    options: &NcclOptions,
    session: &Session,
) -> Result<Taken> {
    judged(&session.folder.take(
        &format!("nccl/{}-{repeat}.log", job.name),
        RunSubject::Nccl(job.benchmark.clone()),
        &job.command,
        |earlier| {
            let is_stale = job.benchmark.hosts.iter().any(|host| options.is_repaired(host));
            Ok(!is_stale && (!options.retry_failed || judged(earlier)?.status == Status::Ok))
        },
        |file| {
            let hosts = crate::base::units::compress_hosts(&job.benchmark.hosts);
            let place = if hosts.is_empty() || options.pairs {
                String::new()
            } else {
                format!(" on {hosts}")
            };
            session.announce(&format!("running {}{place}, repeat {repeat}", job.name))?;
            let ending = process::run(&job.command, file, options.timeout)?;
            // Ctrl-C reaches the launcher too, and that is no failure of the hosts.
            if ending.0 != Status::Ok {
                check_in(session.progress)?;
                if options.launcher() == Launcher::Srun && let Some(why) = slurm::why_not_run(&process::written_to(file)?) {
                    return Err(Error::failed(format!(
                        "{}{place} was not measured, because {why}. The finished runs are kept, and the same command resumes",
                        job.name
                    )));
                }
            }
            Ok(ending)
        },
    )?)
}

/// A run can fail though its exit status is 0, as one built without MPI does.
fn judged(stored: &Stored) -> Result<Taken> {
    let found = super::recorded::findings(stored)?;
    Ok(match found.runs.iter().find_map(|run| run.failure.clone()) {
        Some(why) if stored.is_ok() => Taken { status: Status::Failed, ..stored.summed_up(why) },
        Some(why) => stored.summed_up(why),
        None => {
            let caveats = found.runs.iter().flat_map(|run| run.caveats.clone());
            stored.summed_up(
                Vec::from_iter(found.summary.last().cloned().into_iter().chain(caveats)).join("; "),
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_meets_once_in_the_fewest_rounds() {
        for count in 2..=33 {
            let rounds: Vec<_> = pair_rounds(count).collect();
            assert_eq!(rounds.len(), count - 1 + count % 2);
            assert!(rounds.iter().all(|round| {
                round.concat().iter().filter(|&&host| host < count).collect::<BTreeSet<_>>().len()
                    == count / 2 * 2
            }));
            assert_eq!(
                rounds.concat().iter().collect::<BTreeSet<_>>().len(),
                count * (count - 1) / 2
            );
        }
    }
}
