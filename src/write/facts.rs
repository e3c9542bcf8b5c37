//! Facts and plausible hardware, in words.

use serde_json::Value;

use super::list;
use super::table::{Table, figure};
use crate::ask::check::{Checked, Fact, Possibility, SHOW_GPU_MODELS, Standing};
use crate::model::scenario::{Keys, overrides};

/// Of the possibilities that give one verdict, so many are told. The JSON has all.
const MAX_TOLD: usize = 3;

/// What a key is, to someone who has never seen a scenario.
pub fn subject(key: &str) -> &'static str {
    match key {
        "node.gpu" => "the GPU",
        "node.gpus" => "the GPUs in a node",
        "node.interconnect" | "node.links" => "the links between GPUs",
        "node.nvlink_domain_nodes" => "the nodes that share NVLink",
        "rails.count" => "the number of NICs",
        "rails.rate" => "the NICs' rate",
        "rails.link" => "the kind of network",
        "rails.near_gpu" => "the GPU beside each NIC",
        "library.version" => "the library's version",
        "fabric.sharp" | "library.net_plugin" => "the use of SHARP",
        "node.pcie" => "the rate of the PCIe slots",
        "case.op" => "the operation",
        _ if key.starts_with("node.") => "the node's PCIe layout",
        _ if key.starts_with("case.") => "the nodes and GPUs that the run used",
        _ => "the run's settings",
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => list(items.iter().map(plain)),
        other => other.to_string(),
    }
}

pub fn link_name(link: &str) -> &str {
    match link {
        "ib" => "InfiniBand",
        "roce" => "RoCE",
        "efa" => "EFA",
        "slingshot" => "Slingshot",
        "tcp" => "TCP",
        other => other,
    }
}

/// Such as `8 x 200G RoCE`, with any other keys as they would be set.
pub fn hardware(set: &Keys) -> String {
    let mut rest = set.clone();
    let [count, rate, link] =
        ["rails.count", "rails.rate", "rails.link"].map(|key| rest.remove(key).as_ref().map(plain));
    let nics = match (count, rate) {
        (Some(count), Some(rate)) => Some(format!("{count} x {rate}")),
        (Some(count), None) => Some(format!("{count} NICs")),
        (None, rate) => rate.map(|rate| format!("{rate} NICs")),
    };
    let nics: Vec<String> =
        nics.into_iter().chain(link.map(|link| link_name(&link).to_owned())).collect();
    let nics = Some(nics.join(" ")).filter(|words| !words.is_empty());
    let parts: Vec<String> = nics.into_iter().chain(overrides(&rest)).collect();
    if parts.is_empty() {
        "the hardware and settings as they were read".into()
    } else {
        parts.join(" and ")
    }
}

/// The facts in which some possibilities differ.
pub fn subjects(possibilities: &[&Possibility]) -> String {
    let all = || possibilities.iter().flat_map(|own| &own.set);
    let differs = |key: &String, value: &Value| {
        possibilities.len() == 1
            || possibilities.iter().any(|other| other.set.get(key) != Some(value))
    };
    let mut subjects: Vec<&str> = Vec::new();
    for (key, value) in all() {
        if !subjects.contains(&subject(key)) && differs(key, value) {
            subjects.push(subject(key));
        }
    }
    super::and_list(&subjects)
}

/// Why a verdict on a `target` or a `measurement` is undecided, and what would settle it.
pub fn uncertainty(row: &Checked, of: &str) -> String {
    let possibilities: Vec<&Possibility> =
        row.hangs_on.iter().flatten().filter(|own| own.of == of).collect();
    let command = row.settled_by.as_deref().unwrap_or_default();
    if let [only] = possibilities[..] {
        if !only.set.contains_key("node.gpu") {
            return format!(
                "it would be {} on this GPU's most common server, but only just, and no file shows this one. To settle it, run `{command}` and give its output too.",
                only.verdict
            );
        } else if command != SHOW_GPU_MODELS {
            return format!(
                "it would be {} by the model, but no measured system has this GPU, and the model may be off by this much. To settle it, run `{command}` on other hosts too, and give both logs.",
                only.verdict
            );
        }
        return format!(
            "it would be {} on the nearest model ({}), but this GPU has no model of its own. Describe it in a folder for --models; `railcast models gpu` shows how.",
            only.verdict,
            hardware(&only.set)
        );
    }
    let mut verdicts: Vec<(bool, &str)> =
        possibilities.iter().map(|own| (own.fails, own.verdict.as_str())).collect();
    verdicts.sort();
    verdicts.dedup();
    let clause = |&(_, verdict): &(bool, &str)| {
        let giving: Vec<&&Possibility> =
            possibilities.iter().filter(|own| own.verdict == verdict).collect();
        let told = giving.iter().take(MAX_TOLD).map(|own| match of {
            "target" => format!("{} (ceiling {})", hardware(&own.set), figure(own.ceiling_gbs)),
            _ => format!("{} (predicted {})", hardware(&own.set), figure(own.busbw_gbs)),
        });
        let more = if giving.len() > MAX_TOLD {
            format!(", and {} more", giving.len() - MAX_TOLD)
        } else {
            String::new()
        };
        format!("It is {verdict} with {}{more}.", list(told))
    };
    format!(
        "it depends on {}, which had to be guessed. {} To settle it, run `{command}` and give its output too, or state the value with --set.",
        subjects(&possibilities),
        verdicts.iter().map(clause).collect::<Vec<_>>().join(" "),
    )
}

pub fn table(facts: &[Fact]) -> Table {
    let mut table = Table::new(&["fact", "value", "how it is known"]);
    for fact in facts {
        let how = match (fact.standing, &fact.source) {
            (Standing::Guessed, _) => "guessed".into(),
            (_, Some(source)) => format!("read from {source}"),
            (_, None) => "stated".into(),
        };
        table.row([fact.key.clone(), plain(&fact.value), how]);
    }
    table
}
