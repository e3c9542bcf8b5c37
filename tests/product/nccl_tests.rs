//! What nccl-tests makes of the commands that `measure nccl` prints, and what we make of its logs.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::command::{json, railcast, text};
use crate::*;

const SITE: &str = "node.gpu = 'h100-sxm'\nrails = { count = 8, rate = '400G' }\n";
const OPS: [&str; 10] = [
    "all_reduce",
    "reduce_scatter",
    "reduce",
    "all_gather",
    "broadcast",
    "alltoall",
    "alltoallv",
    "sendrecv",
    "gather",
    "scatter",
];
/// As nccl-tests 2.19.6 names them, each with another spelling that a scenario may have.
const TYPES: [[&str; 2]; 12] = [
    ["int8", "int8"],
    ["uint8", "uint8"],
    ["int32", "int32"],
    ["uint32", "uint32"],
    ["int64", "int64"],
    ["uint64", "UINT64"],
    ["half", "fp16"],
    ["float", "float32"],
    ["double", "fp64"],
    ["bfloat16", "bf16"],
    ["f8e4m3", "f8e4m3"],
    ["f8e5m2", "f8e5m2"],
];
const OPERATORS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];
const SKEW: &str = "NCCL_TESTS_ALLTOALLV_SPREAD";

#[derive(Debug, PartialEq)]
struct Benchmark {
    op: String,
    data_type: &'static str,
    operator: &'static str,
    sizes: Vec<u64>,
    ranks: usize,
    skew: Option<f64>,
}

/// By the rules of nccl-tests: a name that it does not know runs as float or as sum, and alltoallv is skewed by default.
fn understood(words: &[String]) -> Benchmark {
    let program = words.iter().position(|word| word.contains("_perf")).unwrap();
    let options: BTreeMap<&str, &str> =
        words[program + 1..].chunks(2).map(|pair| (&*pair[0], &*pair[1])).collect();
    assert!(
        options.keys().all(|flag| flag.len() == 2 && "tgbeifnmwNpcodrzyTGCaR".contains(&flag[1..])),
        "{words:?}"
    );
    let number = |flag: &str| options[flag].parse::<u64>().unwrap();
    let env = words.iter().rposition(|word| word == "env").unwrap();
    let settings: BTreeMap<&str, &str> =
        words[env + 1..program].iter().map(|word| word.split_once('=').unwrap()).collect();
    let tasks = words.windows(2).find_map(|pair| {
        pair[0].strip_prefix("--ntasks=").or((pair[0] == "-np").then_some(&pair[1]))
    });
    let op = words[program].rsplit('/').next().unwrap().split("_perf").next().unwrap();
    Benchmark {
        op: op.into(),
        data_type: TYPES
            .iter()
            .map(|names| names[0])
            .find(|name| options.get("-d") == Some(name))
            .unwrap_or("float"),
        operator: OPERATORS
            .into_iter()
            .find(|name| options.get("-o") == Some(name))
            .unwrap_or("sum"),
        sizes: std::iter::successors(Some(number("-b")), |size| Some(size * number("-f")))
            .take_while(|&size| size <= number("-e"))
            .collect(),
        ranks: tasks.unwrap().parse::<usize>().unwrap() * number("-g") as usize,
        skew: (op == "alltoallv")
            .then(|| settings.get(SKEW).map_or(1.0, |value| value.parse().unwrap())),
    }
}

/// The words of each run's command, in the order of the cases.
fn commands(scenario: &str, flags: &str) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let site = folder.path().join("site.toml");
    std::fs::write(&site, scenario).unwrap();
    let is_kubernetes = flags.contains("kubernetes");
    let dry = if is_kubernetes { "" } else { "--dry-run" };
    let answer = json(&format!(
        "measure nccl {} -o {} --repeats 1 --hosts a,b --tests /opt/tests {dry} {flags}",
        site.display(),
        folder.path().display()
    ));
    let words = |line: &Value| {
        let words = shell_words::split(line.as_str().unwrap()).unwrap();
        let Some(file) = words.iter().find(|word| is_kubernetes && word.ends_with(".json")) else {
            return words;
        };
        let manifest: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let pod = &manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"];
        serde_json::from_value::<Vec<String>>(pod["containers"][0]["command"].clone())
            .unwrap()
            .split_off(4)
    };
    let is_a_run = |line: &&Value| !line.as_str().unwrap().starts_with("for log in");
    answer["commands"].as_array().unwrap().iter().filter(is_a_run).map(words).collect()
}

#[test]
fn under_every_launcher_nccl_tests_runs_the_case_that_was_asked_for() {
    let (mut scenario, mut asked) = (SITE.to_owned(), Vec::new());
    for (place, op) in OPS.into_iter().enumerate() {
        for [data_type, spelling] in TYPES {
            for &operator in &OPERATORS[..if place < 3 { 5 } else { 1 }] {
                let skew = (op == "alltoallv").then_some([0.0, 0.25, 1.0][asked.len() % 3]);
                let division = skew
                    .filter(|&skew| skew > 0.0)
                    .map_or(String::new(), |skew| format!("skew = {skew}"));
                scenario += &format!(
                    "[[case]]\nop = '{op}'\ndtype = '{spelling}'\nredop = '{operator}'\nnodes = 2\nsizes = ['1M', '4M', '16M']\n{division}\n"
                );
                asked.push(Benchmark {
                    op: op.into(),
                    data_type,
                    operator,
                    sizes: vec![1 << 20, 4 << 20, 16 << 20],
                    ranks: 16,
                    skew,
                });
            }
        }
    }
    for (flags, pieces) in [
        ("--launcher mpirun --suffix _mpi", "--host a:8,b:8 env|/opt/tests/all_reduce_perf_mpi -b"),
        ("--launcher srun --set case.gpus_per_thread=8", "--ntasks=2 |--cpu-bind=none"),
        (
            "--launcher srun --container nvcr.io#nvidia/pytorch:25.04-py3 --mount /a:/b --mount /c",
            "--container-image=nvcr.io#nvidia/pytorch:25.04-py3 |--container-mounts=/a:/b,/c env",
        ),
        ("--launcher srun --container nccl.sqsh", "--container-image=./nccl.sqsh "),
        ("--launcher srun --container nccl.sif", "--nodelist a,b apptainer exec --nv nccl.sif env"),
        (
            "--launcher mpirun --container nccl.sif --mount /a:/b",
            "apptainer exec --nv --bind=/a:/b nccl.sif env",
        ),
        ("--launcher kubernetes --container nccl-tests --resource rdma/ib=8", "RAILCAST_HOSTS=a,b"),
    ] {
        let commands = commands(&scenario, flags);
        assert_eq!(
            Vec::from_iter(commands.iter().map(|words| understood(words))),
            asked,
            "{flags}"
        );
        let first = commands[0].join(" ");
        assert!(pieces.split('|').all(|piece| first.contains(piece)), "{first}");
    }
}

#[test]
fn the_settings_of_the_layers_below_nccl_reach_every_rank() {
    let names =
        ["FI_PROVIDER", "UCX_TLS", "SHARP_COLL_LOG_LEVEL", "HSA_NO_SCRATCH_RECLAIM", "FILE"];
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_railcast"));
    command.args(
        "measure nccl scenarios/two-nodes.toml --dry-run --set case.algorithm=nvls-tree".split(' '),
    );
    let output = command.envs(names.map(|name| (name, "1"))).output().unwrap();
    let printed = text(&output.stdout);
    assert_eq!(
        names.map(|name| printed.contains(&format!("'{name}=1'"))),
        [true, true, true, true, false]
    );
    assert!(printed.contains("NCCL_ALGO=nvlstree"), "{printed}");
}

/// Of a run on one node, in which `-e 16G` was asked for.
fn log(program: &str, more: &str, size: u64) -> String {
    let ranks = String::from_iter((0..8).map(|rank| format!("#  Rank {rank} Group 0 Pid 1 on n1 device {rank} [0000:{rank}1:00] NVIDIA H100 80GB HBM3\n")));
    let half = format!("{:.2} 200.00 175.00", size as f64 / 200e3);
    format!(
        "# Collective test starting: {program}\n# nThread 1 nGpus 1 minBytes {size} maxBytes 17179869184 step: 2(factor)\n{ranks}{more}\n{size} {} float none -1 {half} 0 {half} N/A\n# Avg bus bandwidth : 175\n",
        size / 32
    )
}

#[test]
fn an_imported_alltoallv_is_skewed_unless_something_says_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["site.toml", "run.log"].map(|name| folder.path().join(name));
    let predicted = |keys: &str| {
        scenario(&format!("{SITE}[[case]]\nop = 'alltoallv'\nsize = '1G'\nnodes = 1\n{keys}"), "")
            .predict()
            .unwrap()
            .results[0]
            .time_us
    };
    let [even, skewed] = ["", "skew = 1"].map(predicted);
    assert!(skewed > 1.1 * even);
    for (stated, launch, time_us) in [
        (String::new(), String::new(), skewed),
        (String::new(), format!("mpirun -x {SKEW}=0 alltoallv_perf\n"), even),
        (format!("env.{SKEW} = '0'"), String::new(), even),
        ("skew = 0".into(), String::new(), even),
    ] {
        std::fs::write(
            &paths[0],
            format!("{SITE}[[case]]\nop = 'alltoallv'\nsize = '1G'\nnodes = 1\n{stated}"),
        )
        .unwrap();
        std::fs::write(&paths[1], launch + &log("alltoallv_perf", "", 1 << 30)).unwrap();
        let results =
            Scenario::from_files(&paths, Options::default()).unwrap().predict().unwrap().results;
        assert_eq!(Vec::from_iter(results.iter().map(|own| own.time_us)), [time_us], "{stated}");
    }
}

#[test]
fn a_size_that_was_cut_to_fit_memory_is_said_and_is_no_hang() {
    let cut = log(
        "alltoall_perf",
        "#\n# Reducing maxBytes to 4294967296 due to memory limitation",
        1 << 32,
    );
    let imported =
        railcast::import_texts(&[("run.log", &cut.replace("# Avg", "#"))], &Options::default())
            .unwrap();
    let said = imported.warnings.join("\n");
    assert!(
        said.contains("cut its largest size from 16 GiB to 4 GiB") && !said.contains("cut short"),
        "{said}"
    );
}

#[cfg(unix)]
#[test]
fn a_run_of_another_data_type_than_was_asked_for_has_failed() {
    let folder = tempfile::tempdir().unwrap();
    let site = folder.path().join("site.toml");
    std::fs::write(&site, format!("{SITE}case = [{{ nodes = 2, dtype = 'f8e4m3' }}]")).unwrap();
    let arguments = format!(
        "nccl {} --tests tests/testbed/stand-in --launcher srun --repeats 1",
        site.display()
    );
    let run =
        &crate::measure::runs_printing("tests/product/import/made-up/run.log", &arguments, &folder)
            [0];
    assert!(
        run["status"] == "failed"
            && run["summary"].to_string().contains("with float and not f8e4m3"),
        "{run}"
    );
    assert!(
        text(
            &railcast(&format!("check {} {}/nccl", site.display(), folder.path().display())).stdout
        )
        .contains("1 failed")
    );
}
