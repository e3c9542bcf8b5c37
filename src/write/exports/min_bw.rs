//! Commands of nccl-tests that fail below a threshold.

use super::floor;
use crate::ask::baseline::Threshold;
use crate::base::error::printable;
use crate::model::operation::Op;

/// nccl-tests fails a run below this part of `NCCL_TESTS_MIN_BW`.
const NCCL_TESTS_MARGIN: f64 = 0.9;

fn quoted(word: String) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "_=.,:-".contains(c)) {
        word
    } else {
        shell_words::quote(&printable(&word)).into_owned()
    }
}

/// With no hosts, mpirun takes those of the Slurm job that it is in.
fn launcher(row: &Threshold) -> Vec<String> {
    let nodes = row.prediction.nodes;
    let each = row.prediction.gpus_per_node;
    let line = format!("mpirun -np {} --map-by ppr:{each}:node --bind-to none", nodes * each);
    let slots = Vec::from_iter(row.hosts.iter().map(|host| format!("{host}:{each}"))).join(",");
    let hosts = (nodes > 1 && !slots.is_empty() && !slots.starts_with('-'))
        .then(|| ["--host".into(), slots]);
    line.split(' ').map(String::from).chain(hosts.into_iter().flatten()).collect()
}

/// nccl-tests holds the mean over its sizes against the figure, so any other statistic is run at its one size.
pub fn lines(row: &Threshold) -> String {
    let own = &row.prediction;
    let sizes = if row.statistic == "mean" { &row.sizes_bytes[..] } else { &[own.size_bytes] };
    let factor = sizes.get(1).map_or(2, |second| second / sizes[0].max(1));
    let lead = format!(
        "# Case {}: {} x {} GPUs; it fails below {}\n",
        own.case,
        own.nodes,
        own.gpus_per_node,
        floor(row.threshold_gbs)
    );
    if sizes.windows(2).any(|pair| Some(pair[1]) != pair[0].checked_mul(factor))
        || Op::parse(&own.op).is_ok_and(Op::is_raw)
    {
        return lead + "# nccl-tests cannot make this run.\n";
    }
    // It splits only ranks that are processes of their own.
    let needs_mpi =
        own.nodes > 1 || row.env.iter().any(|setting| setting.starts_with("NCCL_TESTS_SPLIT"));
    let (mut words, gpus_each) =
        if needs_mpi { (launcher(row), 1) } else { (Vec::new(), own.gpus_per_node) };
    words.extend([
        "env".into(),
        format!("NCCL_TESTS_MIN_BW={}", floor(row.threshold_gbs / NCCL_TESTS_MARGIN)),
    ]);
    words.extend(row.env.iter().filter(|setting| !setting.starts_with('-')).cloned());
    if !row.use_gpus.iter().copied().eq(0..row.use_gpus.len()) {
        words.push(format!(
            "CUDA_VISIBLE_DEVICES={}",
            crate::write::list(&row.use_gpus).replace(' ', "")
        ));
    }
    format!(
        "{lead}{} {}_perf -b {} -e {} -f {factor} -g {gpus_each} -d {}{}\n",
        Vec::from_iter(words.into_iter().map(quoted)).join(" "),
        own.op,
        sizes[0],
        sizes[sizes.len() - 1],
        row.dtype,
        row.redop.as_ref().map_or(String::new(), |name| format!(" -o {name}"))
    )
}
