//! Tells the user how a table was read, or why it was not.

use super::facts::Facts;
use super::find::FoundTable;
use super::heading::{Column, Role};
use super::rows::Rows;
use crate::base::error::excerpt;
use crate::base::units::Bytes;
use crate::model::scenario::Statistic;

/// Why a table gives no targets.
#[derive(Debug)]
pub struct Refusal {
    pub line: usize,
    pub cause: String,
    /// Whether the table may not be one of targets at all, so that others in its file can stand.
    pub is_minor: bool,
}

impl Refusal {
    pub fn new(line: usize, cause: String) -> Self {
        Self { line, cause, is_minor: false }
    }

    pub fn minor(self) -> Self {
        Self { is_minor: true, ..self }
    }
}

/// A column as a message names it.
pub fn name(columns: &[Column], at: usize) -> String {
    let heading = &columns[at].heading;
    if heading.is_empty() {
        (at + 1).to_string()
    } else if columns.iter().filter(|column| column.heading == *heading).count() > 1 {
        format!("{} (`{}`)", at + 1, excerpt(heading))
    } else {
        format!("`{}`", excerpt(heading))
    }
}

/// Each column's role, unit and operation, and which were ignored.
pub fn in_words(table: &FoundTable, columns: &[Column], rows: &Rows) -> String {
    let mut parts = Vec::new();
    let mut ignored = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        let role = match &column.role {
            Role::Op => "the operation".into(),
            Role::Shape { .. } => "the nodes and GPUs".into(),
            Role::Nodes => "the number of nodes".into(),
            Role::GpusPerNode => "the GPUs per node".into(),
            Role::Gpus => "the number of GPUs".into(),
            Role::TotalGpus => "the GPUs in all".into(),
            Role::Hosts => "the hosts".into(),
            Role::Size(Some(1)) => "the message size in bytes".into(),
            Role::Size(Some(unit)) => {
                format!(
                    "the message size in {}",
                    Bytes(*unit).to_string().trim_start_matches(['1', ' '])
                )
            }
            Role::Size(None) => "the message size".into(),
            Role::Label => "a label for its row".into(),
            Role::Note => "a note".into(),
            Role::Sharp => "whether SHARP is on".into(),
            Role::Setting(variable) => variable.clone(),
            Role::Case => "the scenario's case".into(),
            Role::Figure => figures(&rows.facts[at]),
            Role::Ignored | Role::Unknown | Role::Ambiguous(..) => {
                if !column.heading.is_empty() {
                    ignored.push(name(columns, at));
                }
                continue;
            }
        };
        let lead = if column.heading.is_empty() { "column " } else { "" };
        parts.push(format!("{lead}{} is {role}", name(columns, at)));
    }
    if !ignored.is_empty() {
        parts.push(format!("ignored: {}", ignored.join(", ")));
    }
    if table.is_transposed {
        parts.push("its headings run down the first column".into());
    }
    for line in rows.totals.iter().take(10) {
        parts.push(format!("line {line} is a total, and is skipped"));
    }
    parts.join("; ")
}

/// What the figures of one column were taken for.
fn figures(facts: &[Facts]) -> String {
    if facts.is_empty() {
        return "a column with no figures".into();
    }
    let distinct = |words: &dyn Fn(&Facts) -> Option<String>| {
        let mut list = Vec::new();
        for words in facts.iter().filter_map(words) {
            if !list.contains(&words) && list.len() < 10 {
                list.push(words);
            }
        }
        list.join(" or ")
    };
    let either =
        |said: Option<bool>, yes: &str, no: &str| Some(if said? { yes } else { no }.to_owned());
    let mut words = format!(
        "{} for {} ({} in {}",
        distinct(&|facts| either(facts.is_target.value(), "a target", "a measurement")),
        distinct(&|facts| Some(facts.op.value()?.name().into())),
        distinct(&|facts| either(facts.is_algbw.value(), "algbw", "busbw")),
        distinct(&|facts| Some(facts.unit.value()?.to_string())),
    );
    let mut details = vec![
        distinct(&|facts| facts.in_place.value().filter(|&is| is).map(|_| "in place".into())),
        distinct(&|facts| {
            either(
                facts.statistic.value().map(|statistic| statistic == Statistic::Peak),
                "peak",
                "mean",
            )
        }),
        distinct(&|facts| either(facts.sharp.value(), "SHARP on", "SHARP off")),
        distinct(&|facts| {
            let settings: Vec<String> =
                facts.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
            (!settings.is_empty()).then(|| excerpt(&settings.join(" ")))
        }),
    ];
    if let Some(size) = facts[0].size.value()
        && facts.iter().all(|own| own.size == facts[0].size)
    {
        details.push(format!("at {size}"));
    }
    if let Some(nodes) = facts[0].nodes.value()
        && facts.iter().all(|own| own.nodes == facts[0].nodes)
    {
        details.push(if nodes == 1 { "on 1 node".into() } else { format!("on {nodes} nodes") });
    }
    for detail in details.iter().filter(|detail| !detail.is_empty()) {
        words = format!("{words}, {detail}");
    }
    words + ")"
}
