//! Runs nccl-tests for the cases of a scenario, through mpirun or srun.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::folder::{Benchmark, RunSubject, Status, Stored};
use super::{Session, Taken, duration, plain_hosts, process};
use crate::base::error::{Error, Result, excerpt, name_of};
use crate::base::names::names;
use crate::base::pairs::pair_rounds;
use crate::base::units::{Bytes, short_host};
use crate::model::operation::Operator;
use crate::model::operation::{CALLS, DEFAULT_REPEATS};
use crate::model::scenario::{Buffers, Case, LaunchStyle, Scenario};

/// How often a run may be repeated.
pub const MAX_REPEATS: u16 = 1000;
const MAX_RUNS: usize = 1 << 20;

/// What starts the ranks.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Launcher {
    /// Open MPI's
    Mpirun,
    /// Slurm's
    Srun,
}

names!(Launcher { Mpirun => "mpirun", Srun => "srun" });

/// How nccl-tests is run.
#[derive(Args)]
pub struct NcclOptions {
    /// The folder of all_reduce_perf and the rest, the same on every node [default: on the path]
    #[arg(long, value_name = "DIR")]
    pub tests: Option<PathBuf>,
    /// Nodes for cases that name none, as in n[01-16] [default: the scenario's, or the Slurm job's]
    #[arg(long, value_name = "LIST")]
    pub hosts: Vec<String>,
    /// [default: srun inside a Slurm job, else mpirun]
    #[arg(long, value_enum)]
    pub launcher: Option<Launcher>,
    /// Run the cases of two nodes on every pair of hosts, in parallel rounds
    #[arg(long)]
    pub pairs: bool,
    /// How often to run each
    #[arg(long, value_name = "N", default_value_t = DEFAULT_REPEATS, value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_REPEATS)))]
    pub repeats: u16,
    /// Stop a run after this long
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = duration)]
    pub timeout: Duration,
    /// Run again those that failed or hung before, in place of their records
    #[arg(long)]
    pub retry_failed: bool,
    /// Print the commands, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// More arguments for the launcher
    #[arg(last = true, value_name = "ARGUMENT")]
    pub extra: Vec<String>,
}

struct BenchmarkLaunch {
    name: String,
    benchmark: Benchmark,
    command: Vec<String>,
}

/// The first size, the last and the factor of each call. Sizes that are no such series take a call each.
fn sweeps(sizes: &[Bytes]) -> Vec<[u64; 3]> {
    match sizes {
        [first, second, ..]
            if first.0 > 0
                && second > first
                && sizes
                    .windows(2)
                    .all(|pair| Some(pair[1].0) == pair[0].0.checked_mul(second.0 / first.0)) =>
        {
            vec![[first.0, sizes[sizes.len() - 1].0, second.0 / first.0]]
        }
        _ => sizes.iter().map(|size| [size.0, size.0, 2]).collect(),
    }
}

/// Why nccl-tests cannot run a case, if so.
fn obstacle(case: &Case) -> Option<&'static str> {
    if case.op.is_raw() {
        Some("it is raw traffic, which `measure rdma` times")
    } else if !case.setup.library.kind.is_like_nccl() {
        Some("its library is neither NCCL nor RCCL")
    } else if !case.division.is_even() {
        Some("its parts are uneven")
    } else if case.is_concurrent() {
        Some("it runs together with others")
    } else {
        None
    }
}

impl NcclOptions {
    fn launcher(&self) -> Launcher {
        self.launcher.unwrap_or(if std::env::var_os("SLURM_JOB_ID").is_some() {
            Launcher::Srun
        } else {
            Launcher::Mpirun
        })
    }

    fn program(&self, case: &Case) -> Result<String> {
        let name = format!("{}_perf", case.op.name());
        let wanted = self.tests.clone().unwrap_or_default().join(&name);
        match which::which(&wanted).map(|path| path.display().to_string()) {
            // env would take it for a setting.
            Ok(path) if path.contains('=') => {
                Err(Error::bad_input(format!("the path of {name} may not hold `=`")))
            }
            Ok(path) => Ok(path),
            Err(_) if self.dry_run => Ok(wanted.display().to_string()),
            Err(_) => Err(Error::bad_input(format!(
                "{} is not there; build https://github.com/NVIDIA/nccl-tests with `make MPI=1`, and give its `build` folder as --tests",
                wanted.display()
            ))),
        }
    }

    fn launch(&self, nodes: usize, each: usize, hosts: &[String]) -> Vec<String> {
        let libraries =
            if std::env::var_os("LD_LIBRARY_PATH").is_some() { " -x LD_LIBRARY_PATH" } else { "" };
        let (line, list) = match self.launcher() {
            // Ranks bound to one core each would starve NCCL's own threads.
            Launcher::Mpirun => (
                format!(
                    "mpirun -np {} --map-by ppr:{each}:node --bind-to none{libraries}",
                    nodes * each
                ),
                [
                    "--host".into(),
                    hosts.iter().map(|host| format!("{host}:{each}")).collect::<Vec<_>>().join(","),
                ],
            ),
            Launcher::Srun => (
                format!(
                    "srun --nodes={nodes} --ntasks={} --ntasks-per-node={each} --kill-on-bad-exit=1",
                    nodes * each
                ),
                ["--nodelist".into(), hosts.join(",")],
            ),
        };
        line.split(' ')
            .map(String::from)
            .chain(list.into_iter().filter(|_| !hosts.is_empty()))
            .chain(self.extra.iter().cloned())
            .collect()
    }

    fn jobs(&self, case: &Case, program: &str, hosts: &[String]) -> Result<Vec<BenchmarkLaunch>> {
        // The shell's own settings would reach only some ranks, and no record, unless they too are passed.
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut env: BTreeMap<String, String> = inherited
            .filter(|(name, _)| name.starts_with("NCCL_") || name.starts_with("RCCL_"))
            .collect();
        env.extend(
            case.setup
                .library
                .env
                .iter()
                .map(|(name, setting)| (name.clone(), setting.value.clone())),
        );
        env.extend(
            case.algorithm.iter().map(|algorithm| ("NCCL_ALGO".into(), algorithm.value.clone())),
        );
        if let Some(name) = env.keys().find(|name| {
            name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        }) {
            return Err(Error::bad_input(format!(
                "`{}` is not the name of a setting",
                excerpt(name)
            )));
        }
        let gpus: Vec<usize> = case.gpus.iter().map(|gpu| gpu.index()).collect();
        let visible = gpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        // env carries the settings, because each launcher splits and quotes its own in another way.
        let LaunchStyle { gpus_per_thread, uses_cuda_graphs, buffers } = case.launch;
        let mut start = self.launch(case.nodes, gpus.len() / gpus_per_thread, hosts);
        start.extend([
            "env".into(),
            "CUDA_DEVICE_ORDER=PCI_BUS_ID".into(),
            format!("CUDA_VISIBLE_DEVICES={visible}"),
        ]);
        start.extend(
            env.iter().map(|(name, value)| format!("{name}={value}")).chain([program.into()]),
        );
        let operator = if case.op.reduces() {
            format!(" -o {}", name_of(case.operator, &Operator::NAMES))
        } else {
            String::new()
        };
        let mut style = String::new();
        if uses_cuda_graphs {
            style += " -G 1";
        }
        if buffers != Buffers::Plain {
            style += &format!(" -R {}", buffers as u8);
        }
        let place = if self.pairs { format!("-{}", hosts.join("-")) } else { String::new() };
        let [warm_ups, timed] = CALLS;
        let job = |[first, last, factor]: [u64; 3]| {
            let arguments = format!(
                "-b {first} -e {last} -f {factor} -g {gpus_per_thread} -w {warm_ups} -n {timed} -c 1 -d {}{operator}{style}",
                case.data_type.name
            );
            BenchmarkLaunch {
                name: format!("{}-{}x{}{place}", case.op.name(), case.nodes, gpus.len()),
                benchmark: Benchmark {
                    op: case.op.name().into(),
                    nodes: case.nodes,
                    hosts: hosts.to_vec(),
                    gpus: gpus.clone(),
                    env: env.clone(),
                    largest_bytes: last,
                },
                command: start
                    .iter()
                    .cloned()
                    .chain(arguments.split(' ').map(String::from))
                    .collect(),
            }
        };
        Ok(sweeps(&case.sizes).into_iter().map(job).collect())
    }

    /// The jobs of a round run at once.
    fn rounds(&self, case: &Case) -> Result<Vec<Vec<BenchmarkLaunch>>> {
        let of_job: Vec<String> = std::env::var("SLURM_JOB_NODELIST").into_iter().collect();
        let named = case.hosts.as_deref().filter(|_| !self.pairs);
        let lists = named
            .into_iter()
            .chain([&self.hosts[..], &case.setup.fabric.hosts, &of_job])
            .find(|list| !list.is_empty());
        let hosts = plain_hosts(lists.unwrap_or_default())?;
        let program = self.program(case)?;
        if hosts.len() < case.nodes && (self.pairs || !hosts.is_empty()) {
            return Err(Error::bad_input(format!(
                "case {} needs {} nodes, but {} are known; give them as --hosts",
                case.index,
                case.nodes,
                hosts.len()
            )));
        } else if !self.pairs {
            return Ok(self
                .jobs(case, &program, &hosts[..case.nodes.min(hosts.len())])?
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
                self.jobs(case, &program, &pair.map(|host| hosts[host].clone())).map(Vec::into_iter)
            });
            let mut by_pair = by_pair.collect::<Result<Vec<_>>>()?;
            rounds.extend(std::iter::from_fn(|| {
                by_pair.iter_mut().map(Iterator::next).collect::<Option<Vec<BenchmarkLaunch>>>()
            }));
        }
        Ok(rounds)
    }
}

pub fn measure(scenario: &Scenario, options: &NcclOptions, session: &mut Session) -> Result<()> {
    let mut rounds = Vec::<Vec<BenchmarkLaunch>>::new();
    let mut shared = BTreeMap::new();
    for case in
        scenario.runnable_cases()?.into_iter().filter(|case| !options.pairs || case.nodes == 2)
    {
        match obstacle(case) {
            Some(why) => session.done.missing.push(format!("case {}: {why}", case.index)),
            None => {
                for (step, jobs) in options.rounds(case)?.into_iter().enumerate() {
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
    let Some(launcher) = rounds.first().map(|round| &round[0].command[0]) else {
        let hint = if options.pairs {
            "; --pairs takes those of two nodes, which --set case.nodes=2 makes"
        } else {
            ""
        };
        return Err(Error::bad_input(format!("nccl-tests can run none of the cases{hint}")));
    };
    if options.dry_run {
        session
            .done
            .commands
            .extend(rounds.iter().flatten().map(|job| process::for_a_shell(&job.command)));
        return Ok(());
    } else if process::find(launcher).is_none() {
        return Err(Error::bad_input(format!(
            "{launcher} is not on the path; install Open MPI (openmpi-bin) or Slurm, and choose with --launcher"
        )));
    }
    // Repeats are apart in time, so that a passing disturbance meets only one of them.
    for (repeat, round) in
        (1..=options.repeats).flat_map(|repeat| rounds.iter().map(move |round| (repeat, round)))
    {
        let taken: Vec<Result<Taken>> = std::thread::scope(|scope| {
            let session = &*session;
            let threads: Vec<_> = round
                .iter()
                .map(|job| scope.spawn(move || run(job, repeat, options, session)))
                .collect();
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
        });
        session.done.runs.extend(taken.into_iter().collect::<Result<Vec<_>>>()?);
    }
    if session.done.runs.iter().any(|run| run.resumed && run.status != Status::Ok) {
        session.done.missing.push("runs that failed before; --retry-failed runs them again".into());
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
        |earlier| Ok(!options.retry_failed || judged(earlier)?.status == Status::Ok),
        |file| {
            session.announce(&format!("running {}, repeat {repeat}", job.name))?;
            process::run(&job.command, file, options.timeout)
        },
    )?)
}

/// A run can fail though its exit status is 0, as one built without MPI does.
fn judged(stored: &Stored) -> Result<Taken> {
    let found = super::recorded::findings(stored)?;
    Ok(match found.runs.iter().find_map(|run| run.failure.clone()) {
        Some(why) if stored.is_ok() => Taken { status: Status::Failed, ..stored.summed_up(why) },
        Some(why) => stored.summed_up(why),
        None => stored.summed_up(found.summary.last().cloned().unwrap_or_default()),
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
