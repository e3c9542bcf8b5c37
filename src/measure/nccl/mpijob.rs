//! Runs as manifests for Kubeflow's MPI Operator (kubeflow.org/v2beta1), and the commands that make them.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{BenchmarkLaunch, NcclOptions};
use crate::base::error::{Error, Result, excerpt};
use crate::measure::folder::RunSubject;
use crate::measure::{Session, process};

/// For pods to be scheduled, and their image to be pulled.
const START_SECONDS: u64 = 900;

/// What a job asks of each node.
#[derive(Clone, Copy)]
pub struct Worker {
    pub ranks: usize,
    /// All that a node has, so that they keep their numbers and no two workers share a node.
    pub gpus: usize,
    pub is_amd: bool,
}

fn limits(worker: Worker, options: &NcclOptions) -> Result<Map<String, Value>> {
    let gpu = if worker.is_amd { "amd.com/gpu" } else { "nvidia.com/gpu" };
    let stated = options.resources.iter().map(|resource| {
        let (name, amount) = resource.split_once('=').ok_or_else(|| {
            Error::bad_input(format!(
                "write --resource like rdma/ib=8, and not as `{}`",
                excerpt(resource)
            ))
        })?;
        Ok((name.into(), amount.into()))
    });
    [Ok((gpu.into(), worker.gpus.into()))].into_iter().chain(stated).collect()
}

fn manifest(name: &str, job: &BenchmarkLaunch, options: &NcclOptions) -> Result<Value> {
    // The log begins with the command, which is how `import` learns its settings and its nodes.
    let echoed = ["sh", "-c", r#"printf '%s\n' "$0"; exec "$@""#].map(String::from);
    let words =
        echoed.into_iter().chain([process::for_a_shell(&job.command)]).chain(job.command.clone());
    // Kubernetes fills in `$(NAME)`, and takes `$$` for `$`.
    let command = Vec::from_iter(words.map(|word| word.replace('$', "$$")));
    // With no command of its own, a worker runs sshd.
    let mut worker = json!({
        "containers": [{
            "name": "worker",
            "image": options.container,
            "resources": { "limits": limits(job.worker, options)? },
            "securityContext": { "capabilities": { "add": ["IPC_LOCK"] } },
            "volumeMounts": [{ "name": "shm", "mountPath": "/dev/shm" }],
        }],
        "volumes": [{ "name": "shm", "emptyDir": { "medium": "Memory" } }],
    });
    if !job.benchmark.hosts.is_empty() {
        let on_hosts = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": job.benchmark.hosts });
        let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [on_hosts] }] });
        worker["affinity"] =
            json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } });
    }
    let launcher = json!({ "containers": [{ "name": "launcher", "image": options.container, "command": command }] });
    Ok(json!({
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": { "name": name },
        "spec": {
            "slotsPerWorker": job.worker.ranks,
            "launcherCreationPolicy": "WaitForWorkersReady",
            "runPolicy": { "cleanPodPolicy": "Running", "backoffLimit": 0 },
            "mpiReplicaSpecs": {
                // A pod that is restarted in place is deleted when it fails, and its log with it.
                "Launcher": { "replicas": 1, "restartPolicy": "Never", "template": { "spec": launcher } },
                "Worker": { "replicas": job.benchmark.nodes, "template": { "spec": worker } },
            },
        },
    }))
}

/// The shell command that makes one run, and the log that it leaves. Both are quoted.
struct ScriptLine {
    command: String,
    log: String,
}

/// Writes one run's manifest.
fn write(
    job: &BenchmarkLaunch,
    repeat: u16,
    options: &NcclOptions,
    session: &Session,
) -> Result<ScriptLine> {
    let hash = hex::encode(&Sha256::digest(job.command.join("\0"))[..4]);
    let shape = format!(
        "{}-{}x{}",
        job.benchmark.op.replace('_', "-"),
        job.benchmark.nodes,
        job.benchmark.gpus.len()
    );
    let name = format!("{shape}-{hash}-{repeat}");
    let text = format!("{:#}\n", manifest(&name, job, options)?);
    let (stored_as, key) = (format!("mpijobs/{name}.json"), [text.clone()]);
    let file = session.folder.file_for(&stored_as, &key);
    if !options.dry_run {
        session.folder.take_text(&stored_as, RunSubject::Manifest, &key, || Ok(text))?;
    }
    let log = file.with_extension("log");
    // `import` skips a hidden file, so a log that is still being written is never read.
    let draft = file.with_file_name(format!(".{name}.unfinished"));
    let [file, log, draft] =
        [file, log, draft].map(|path| process::for_a_shell(&[path.display().to_string()]));
    let patience = options.timeout.as_secs() + START_SECONDS;
    // `apply` takes up a job that an interrupted script left running.
    let command = format!(
        "[ -s {log} ] || {{ kubectl apply -f {file} && kubectl wait --for='jsonpath={{.status.completionTime}}' --timeout={patience}s mpijob/{name} && kubectl logs job/{name}-launcher > {draft} && mv {draft} {log}; kubectl delete -f {file}; }}"
    );
    Ok(ScriptLine { command, log })
}

/// The jobs of a round run at once.
pub fn write_all(
    rounds: &[Vec<BenchmarkLaunch>],
    options: &NcclOptions,
    session: &mut Session,
) -> Result<()> {
    let mut logs = Vec::new();
    for repeat in 1..=options.repeats {
        for round in rounds {
            let is_parallel = round.len() > 1;
            for job in round {
                let ScriptLine { command, log } = write(job, repeat, options, session)?;
                session.done.commands.push(if is_parallel { command + " &" } else { command });
                logs.push(log);
            }
            if is_parallel {
                session.done.commands.push("wait".into());
            }
        }
    }
    session.done.commands.push(format!(
        "for log in {}; do [ -s \"$log\" ] || {{ echo \"$log is missing; run this script again\" >&2; exit 1; }}; done",
        logs.join(" ")
    ));
    Ok(())
}
