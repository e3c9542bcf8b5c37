//! Finds in under a minute what would make every run on a host fail, and says how to fix it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{FleetOptions, HOSTS_AT_ONCE};
use crate::base::error::{Error, Result, excerpt};
use crate::base::units::{Bytes, compress_hosts};
use crate::measure::folder::Status;
use crate::measure::nccl::{NcclOptions, Placement, benchmark};
use crate::measure::{Tell, process};
use crate::model::operation::Op;
use crate::model::scenario::{Setup, parse_size};
use crate::read::{LoggedRun, Reading};

/// For each of its two stages.
const PATIENCE: Duration = Duration::from_secs(25);
/// One pair that works is enough, so a single bad host stops nothing.
const PAIRS: usize = 3;
const MARK: &str = "railcast-preflight";

/// Prints a line for each fact. Its arguments are the paths that all_reduce_perf may have.
const PROBE: &str = r#"say() { echo "railcast-preflight $1=$2"; }
for program; do
  found=$(command -v "$program") || continue
  say program "$program"
  say lacks "$(ldd "$found" 2>/dev/null | awk '/not found/ { printf "%s ", $1 }')"
  break
done
for op in all_gather alltoall; do
  for program; do command -v "${program%all_reduce_perf*}${op}_perf${program##*all_reduce_perf}" >/dev/null && continue 2; done
  say unbuilt "${op}_perf"
done
command -v nvidia-smi >/dev/null && say gpus "$(nvidia-smi -L 2>/dev/null | grep -c '^GPU')"
say adapters "$(ls /sys/class/infiniband 2>/dev/null | wc -l)"
say verbs "$(ls /dev/infiniband/uverbs* 2>/dev/null | wc -l)"
say memlock "$(ulimit -l)""#;

/// Words of a launcher, of MPI or of NCCL, and what to do about them.
const REMEDIES: [(&[&str], &str); 11] = [
    (
        &["unknown option \"--mpi", "unrecognized option '--mpi", "Option: --mpi"],
        "--mpi is a flag of srun; run inside `salloc`, or leave it out for mpirun",
    ),
    (&["run as root"], "add `-- --allow-run-as-root`"),
    (&["not enough slots"], "add `-- --oversubscribe`, or ask Slurm for a task for each GPU"),
    (
        &[
            "Host key verification",
            "Permission denied (publickey",
            "Could not resolve hostname",
            "ssh: connect",
        ],
        "make `ssh HOST true` work with no password or question",
    ),
    (
        &["unrecognized option '--container"],
        "this Slurm has no pyxis; give a .sif image, or --runtime apptainer",
    ),
    (
        &["pyxis: importing", "Converting OCI blobs"],
        "fetch the image first, with `enroot import` or `apptainer pull`, and give its file as --container",
    ),
    (
        &[
            "queued and waiting",
            "Requested node configuration",
            "Required node not available",
            "Invalid node name",
        ],
        "run it inside `salloc --exclusive`, on nodes that `sinfo` shows as up",
    ),
    (
        &["PMI", "MPI_Init", "MPI_INIT"],
        "add `-- --mpi=pmix`, or another kind that `srun --mpi=list` shows and nccl-tests' MPI was built for",
    ),
    (&["shared libraries"], "add the folders of NCCL, CUDA and MPI to LD_LIBRARY_PATH"),
    (
        &["no CUDA-capable", "Invalid number of GPUs"],
        "ask Slurm for the GPUs, as with `-- --gpus-per-node=8`, and check `nvidia-smi` on the host",
    ),
    (&["ibv_", "Got completion"], "check NCCL_IB_HCA and, on RoCE, NCCL_IB_GID_INDEX"),
];

/// What a launch said, with its remedy where that is known.
fn explained(what: &str, output: &str, usual_remedy: &str) -> String {
    let known = REMEDIES.iter().find(|(signs, _)| signs.iter().any(|sign| output.contains(sign)));
    let said = process::last_words(output).map_or(String::new(), |words| format!(" ({words})"));
    format!("{what}{said}; {}", known.map_or(usual_remedy, |known| known.1))
}

/// What a host answered.
#[derive(Default)]
struct Answers<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Answers<'a> {
    fn of(output: &'a str) -> Self {
        Self(
            output
                .lines()
                .filter_map(|line| line.split_once(MARK)?.1.trim().split_once('='))
                .collect(),
        )
    }

    fn count(&self, name: &str) -> Option<usize> {
        self.0.get(name)?.trim().parse().ok()
    }

    fn problems(&self, expected: Expected, launch: &NcclOptions) -> Vec<String> {
        let mut problems = Vec::new();
        if !self.0.contains_key("program") {
            let path = launch.path_of(Op::AllReduce, launch.suffix.as_deref().unwrap_or(""));
            problems.push(format!("{path} is not there; build nccl-tests with `make MPI=1` in a folder that every host sees, and give that as --tests"));
        } else if let Some(name) = self.0.get("unbuilt") {
            problems.push(format!(
                "{} is not beside all_reduce_perf; build all of nccl-tests",
                excerpt(name)
            ));
        }
        if let Some(names) = self.0.get("lacks").filter(|names| !names.is_empty()) {
            problems.push(format!(
                "nccl-tests cannot load {}; add its folder to LD_LIBRARY_PATH",
                excerpt(names)
            ));
        }
        let Expected { most_gpus, designed_gpus, most_adapters } = expected;
        match self.count("gpus") {
            Some(0) if most_gpus == 0 => problems.push("nvidia-smi sees no GPU; check its driver, and under Slurm add `-- --gpus-per-node=8`".into()),
            Some(gpus) if gpus < most_gpus => problems.push(format!("nvidia-smi sees {gpus} GPUs where others have {most_gpus}; look for Xid errors in `dmesg`")),
            Some(gpus) if gpus < designed_gpus => problems.push(format!("nvidia-smi sees {gpus} GPUs where the scenario has {designed_gpus}; correct `node.gpus`, or ask Slurm for all the GPUs")),
            _ => {}
        }
        if self.count("adapters") == Some(0) && most_adapters > 0 {
            problems.push(format!("it has no RDMA adapter where others have {most_adapters}; load the adapters' driver"));
        } else if self.count("adapters") > Some(0) {
            if self.count("verbs") == Some(0) {
                problems.push("/dev/infiniband has no device, so NCCL would fall back to TCP; load ib_uverbs, and pass that folder into a container".into());
            }
            if let Some(kib) = self.count("memlock").filter(|&kib| kib < 1 << 20) {
                problems.push(format!("a job may lock only {kib} KiB of memory, too little for RDMA; set memlock to unlimited for sshd or slurmd, and under Slurm add `-- --propagate=NONE`"));
            }
        }
        problems
    }
}

/// What each host is compared with.
#[derive(Clone, Copy)]
struct Expected {
    /// On any host.
    most_gpus: usize,
    most_adapters: usize,
    /// In the scenario, or 0 with none.
    designed_gpus: usize,
}

struct Preflight<'a> {
    launch: &'a NcclOptions,
    design: Option<&'a Setup>,
    patience: Duration,
    /// With the hosts that have each.
    problems: BTreeMap<String, Vec<String>>,
}

impl Preflight<'_> {
    fn command(&self, hosts: &[String]) -> Vec<String> {
        let is_amd = self.design.is_some_and(|setup| setup.library.kind.is_for_amd());
        self.launch.in_container(Placement::one_on_each(hosts), is_amd)
    }

    fn report(&mut self, hosts: &[String], problem: String) {
        self.problems.entry(problem).or_default().extend_from_slice(hosts);
    }

    /// Each host alone, so that one which cannot be reached hides no other. Returns the path of all_reduce_perf.
    fn probe(&mut self, hosts: &[String], tell: Tell) -> Result<Option<String>> {
        let start = Instant::now();
        let mut outputs = Vec::new();
        for batch in hosts.chunks(HOSTS_AT_ONCE).take_while(|_| start.elapsed() < self.patience) {
            let ask = |host: &String| {
                let mut command = self.command(std::slice::from_ref(host));
                command.extend(["sh", "-c", PROBE, "sh"].map(String::from));
                command.extend(self.launch.candidates(Op::AllReduce));
                process::capture(&command, self.patience)
            };
            outputs
                .extend(process::side_by_side(batch, ask).into_iter().collect::<Result<Vec<_>>>()?);
        }
        if outputs.len() < hosts.len() {
            tell(&format!(
                "warning: the preflight had no time for {}",
                compress_hosts(&hosts[outputs.len()..])
            ));
        }
        let answers = Vec::from_iter(outputs.iter().map(|(_, output)| Answers::of(output)));
        let most = |name: &str| answers.iter().filter_map(|own| own.count(name)).max().unwrap_or(0);
        let expected = Expected {
            most_gpus: most("gpus"),
            most_adapters: most("adapters"),
            designed_gpus: self.design.map_or(0, |setup| setup.node.gpus),
        };
        for ((host, (status, output)), answers) in hosts.iter().zip(&outputs).zip(&answers) {
            // The same trouble on two hosts is then one problem.
            let output = output.replace(host.as_str(), "HOST");
            let remedy = "check that the host is up, and that the launcher can start `true` on it";
            let problems = match status {
                Status::Ok if !answers.0.is_empty() => answers.problems(expected, self.launch),
                Status::TimedOut => vec![explained(
                    &format!("it did not answer in {:.0?}", self.patience),
                    &output,
                    remedy,
                )],
                _ => vec![explained("nothing can be started on it", &output, remedy)],
            };
            problems
                .into_iter()
                .for_each(|problem| self.report(std::slice::from_ref(host), problem));
        }
        Ok(answers.iter().find_map(|own| Some((*own.0.get("program")?).into())))
    }

    /// One small call between one GPU of each host, with the buffers of the largest size. Returns its problem.
    fn try_call(&self, hosts: &[String], program: &str, size: Bytes) -> Result<Option<String>> {
        let mut command = self.command(hosts);
        command.extend(benchmark::with_settings(
            &benchmark::settings(self.design.map(|setup| &setup.library))?,
            &[0],
        ));
        let first = Bytes::mib(1).0;
        let arguments = format!(
            "-b {first} -e {} -f {} -g 1 -w 0 -n 1 -c 1",
            size.0.max(first),
            size.0 / first + 2
        );
        command.extend([program].into_iter().chain(arguments.split(' ')).map(String::from));
        let (status, output) = process::capture(&command, self.patience)?;
        let mut reading = Reading::new("the preflight", &Default::default());
        reading.feed(&output);
        let runs = reading.finish()?.swap_remove(0).runs;
        Ok(match (status, runs.iter().find(|run| !run.rows.is_empty())) {
            (Status::TimedOut, _) => Some(explained(
                &format!("a small all_reduce did not end in {:.0?}", self.patience),
                &output,
                "set NCCL_SOCKET_IFNAME to an interface on which the hosts reach each other, and NCCL_DEBUG=INFO to see where it stops",
            )),
            (Status::Ok, Some(run)) => Self::problem_of(run, hosts.len()),
            _ => Some(explained(
                "a small all_reduce failed",
                &output,
                "set NCCL_DEBUG=INFO, and run `measure nccl` to keep its log",
            )),
        })
    }

    fn problem_of(run: &LoggedRun, ranks: usize) -> Option<String> {
        if ranks > 1 && run.ranks.is_none_or(|own| own < ranks) {
            return Some("each rank ran alone; build nccl-tests with `make MPI=1`, and under Slurm add `-- --mpi=pmix`".into());
        }
        let fitted = run.size_that_fitted?;
        Some(format!(
            "the GPUs have room for calls of only {fitted}; give --size {}",
            Bytes(1 << fitted.0.max(1).ilog2()).exactly()
        ))
    }
}

/// `design` is that of the scenario, if there is one.
pub fn preflight(
    hosts: &[String],
    options: &FleetOptions,
    design: Option<&Setup>,
    tell: Tell,
) -> Result<()> {
    let size = parse_size(&options.size)?;
    let launch = &options.launch;
    let mut preflight = Preflight {
        launch,
        design,
        patience: PATIENCE.min(launch.timeout),
        problems: BTreeMap::new(),
    };
    tell(&format!("preflight: looking at {}", compress_hosts(hosts)));
    let program = preflight.probe(hosts, tell)?;
    let is_sound = |host: &&String| !preflight.problems.values().flatten().any(|own| own == *host);
    let sound = Vec::from_iter(hosts.iter().filter(is_sound).take(2 * PAIRS).cloned());
    if let Some(program) = program.filter(|_| !sound.is_empty()) {
        let pairs = Vec::from_iter(sound.chunks_exact(sound.len().min(2)));
        let tried = process::side_by_side(&pairs, |pair| preflight.try_call(pair, &program, size));
        let tried = tried.into_iter().collect::<Result<Vec<_>>>()?;
        for (pair, problem) in
            pairs.iter().zip(tried.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default())
        {
            preflight.report(pair, problem);
        }
    }
    let lines = preflight
        .problems
        .iter()
        .map(|(problem, hosts)| format!("\n  {}: {problem}", compress_hosts(hosts)));
    match String::from_iter(lines) {
        lines if lines.is_empty() => Ok(()),
        lines => Err(Error::failed(format!(
            "the preflight found what would make runs fail:{lines}\nFix that, or leave those hosts out of --hosts. --skip-preflight goes on with them."
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_answer_of_a_host_has_its_remedy() {
        let sound = "program=all_reduce_perf lacks= gpus=8 adapters=8 verbs=8 memlock=unlimited";
        for (change, words) in [
            ("", None),
            ("adapters=0 verbs=0 memlock=64", Some("no RDMA adapter where others have 8")),
            ("unbuilt=alltoall_perf", Some("alltoall_perf is not beside")),
            ("lacks=libnccl.so.2", Some("cannot load libnccl.so.2")),
            ("gpus=7", Some("7 GPUs where others have 8")),
            ("verbs=0", Some("fall back to TCP")),
            ("memlock=8192", Some("only 8192 KiB")),
        ] {
            let facts = sound.split(' ').chain(change.split_whitespace());
            let output = String::from_iter(facts.map(|fact| format!("0: {MARK} {fact}\n")));
            let problems = Answers::of(&output).problems(
                Expected { most_gpus: 8, most_adapters: 8, designed_gpus: 0 },
                &crate::measure::defaults(),
            );
            assert!(
                problems.len() == words.iter().count()
                    && words.is_none_or(|words| problems[0].contains(words)),
                "{problems:?}"
            );
        }
    }
}
