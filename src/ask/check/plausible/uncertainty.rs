//! What an undecided verdict depends on, and how to find that out.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::trials::BuildOutcome;
use crate::ask::check::facts::{DOMAIN, value_of};
use crate::model::scenario::{Case, Keys};

/// One plausible value of what was guessed, and the verdict that it gives.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Possibility {
    /// The keys to set, as for `--set`.
    pub set: Keys,
    /// The verdict with them.
    pub verdict: String,
    /// What that verdict is on: `target` or `measurement`.
    pub of: String,
    /// The busbw predicted with them.
    pub busbw_gbs: f64,
    /// The ceiling with them.
    pub ceiling_gbs: f64,
    /// Whether that verdict fails a check.
    pub fails: bool,
}

/// Facts that one command shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Gpu,
    Slots,
    Node,
    Nics,
    Domain,
    Run,
}

impl Topic {
    fn of(key: &str) -> Self {
        match key {
            "node.gpu" => Self::Gpu,
            "node.pcie" => Self::Slots,
            DOMAIN => Self::Domain,
            _ if key.starts_with("node.") || key == "rails.near_gpu" => Self::Node,
            _ if key.starts_with("rails.") => Self::Nics,
            _ => Self::Run,
        }
    }

    fn command(self, case: &Case) -> String {
        let has_verbs = case.setup.rails.uses_verbs();
        match self {
            Self::Gpu => "nvidia-smi -L".into(),
            Self::Slots => "nvidia-smi -q".into(),
            Self::Node => "nvidia-smi topo -m".into(),
            Self::Nics if has_verbs => "ibstat".into(),
            Self::Nics => "grep -rs '' /sys/class/infiniband/*/ports/*/{state,rate}".into(),
            Self::Domain if case.measured().is_none() => "scontrol show topology".into(),
            Self::Domain | Self::Run => rerun_command(case),
        }
    }
}

/// The same run again, with a log of how it is made.
pub fn rerun_command(case: &Case) -> String {
    let size = case.sizes[case.largest_row()].0;
    format!(
        "mpirun -np {} -x NCCL_DEBUG=INFO {}_perf -b {size} -e {size}",
        case.ranks(),
        case.op.name()
    )
}

/// An outcome's verdict, and whether that fails.
pub type JudgedOutcome<'a> = (&'a BuildOutcome, String, bool);

/// The possibilities of a verdict that fails under some outcomes and passes under others, by the keys that matter.
pub fn possibilities(case: &Case, of: &str, judged: &[JudgedOutcome]) -> Vec<Possibility> {
    let keys_of = |outcome: &BuildOutcome| {
        let mut keys = outcome.build.clone();
        keys.extend(outcome.reading.clone());
        keys
    };
    let all: Vec<Keys> = judged.iter().map(|own| keys_of(own.0)).collect();
    let differences = |a: &Keys, b: &Keys| -> BTreeSet<Topic> {
        a.keys()
            .chain(b.keys())
            .filter(|key| a.get(*key) != b.get(*key))
            .map(|key| Topic::of(key))
            .collect()
    };
    // The topics that part a failing outcome from its nearest passing one are those that matter.
    let mut topics = BTreeSet::new();
    for (own, (_, _, fails)) in all.iter().zip(judged) {
        let others = all.iter().zip(judged).filter(|(_, other)| other.2 != *fails);
        topics.extend(
            others
                .map(|(other, _)| differences(own, other))
                .min_by_key(BTreeSet::len)
                .into_iter()
                .flatten(),
        );
    }
    let has_versions = all.iter().any(|keys| keys.contains_key("library.version"));
    let mut found: Vec<Possibility> = Vec::new();
    for (mut set, (outcome, verdict, fails)) in all.into_iter().zip(judged) {
        if has_versions {
            set.entry("library.version".into()).or_insert(value_of("library.version", &case.setup));
        }
        set.retain(|key, _| topics.contains(&Topic::of(key)));
        if found.iter().all(|known| known.set != set) {
            found.push(Possibility {
                set,
                verdict: verdict.clone(),
                of: of.into(),
                busbw_gbs: outcome.expected.busbw_gbs,
                ceiling_gbs: outcome.expected.ceiling_gbs,
                fails: *fails,
            });
        }
    }
    without_idle_nics(found)
}

/// Drops those that differ from an earlier one only in NICs that the run leaves idle.
fn without_idle_nics(all: Vec<Possibility>) -> Vec<Possibility> {
    const COUNT: &str = "rails.count";
    let rest = |own: &Possibility| {
        let mut set = own.set.clone();
        set.remove(COUNT);
        (set, own.verdict.clone())
    };
    let mut kept: Vec<Possibility> = Vec::new();
    for own in all {
        let is_like = |known: &Possibility| {
            rest(known) == rest(&own) && (known.busbw_gbs / own.busbw_gbs - 1.0).abs() < 0.01
        };
        if own.of == super::TARGET || !kept.iter().any(is_like) {
            kept.push(own);
        }
    }
    kept
}

/// The one command line that shows all that some possibilities differ in.
pub fn settling_command(case: &Case, possibilities: &[Possibility]) -> String {
    let topics: BTreeSet<Topic> =
        possibilities.iter().flat_map(|own| own.set.keys()).map(|key| Topic::of(key)).collect();
    let mut commands: Vec<String> = topics.into_iter().map(|topic| topic.command(case)).collect();
    commands.dedup();
    commands.join("; ")
}
