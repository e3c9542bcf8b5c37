//! Answers as tables for people and as JSON for programs.

mod accuracy;
mod check;
mod compare;
mod describe;
mod fabric;
mod measured;
mod predict;
mod table;

use serde::Serialize;

use crate::compare::Comparison;
use crate::error::printable;
use crate::predict::Prediction;
use crate::scenario::Scenario;

/// The version of every JSON answer.
const JSON_FORMAT: u32 = 1;
const WIDTH: usize = 100;
const RANGE_BASIS: &str =
    "a plain band that holds 90% of the errors on systems left out of the fit";

/// An answer that can be shown.
pub trait Render: Serialize {
    /// Tables and sentences, for a terminal.
    fn to_text(&self) -> String;

    /// Notes and warnings, one a line, to be shown apart from the text.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// One JSON object, with `"format": 1`.
    fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a, T: ?Sized> {
            format: u32,
            #[serde(flatten)]
            answer: &'a T,
        }
        let versioned = Versioned { format: JSON_FORMAT, answer: self };
        serde_json::to_string_pretty(&versioned).expect("an answer is plain data") + "\n"
    }
}

/// The results for a scenario: one for each case and size, in the file's order.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report<T> {
    /// The scenario's name.
    pub name: Option<String>,
    /// The version of railcast that made it.
    pub version: String,
    /// What `low_gbs` and `high_gbs` rest on.
    pub range_basis: String,
    /// The results.
    pub results: Vec<T>,
    /// If they were asked for: each case under every algorithm.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
}

impl<T> Report<T> {
    pub(crate) fn new(scenario: &Scenario, results: Vec<T>) -> Self {
        Self {
            name: scenario.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            range_basis: RANGE_BASIS.into(),
            results,
            comparisons: Vec::new(),
        }
    }
}

fn title(name: &Option<String>) -> String {
    name.as_ref().map_or(String::new(), |name| paragraph(name, "") + "\n")
}

/// Text wrapped to the width of a table, with `lead` before its first line.
fn paragraph(text: &str, lead: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
        + "\n"
}

fn shape(nodes: usize, gpus_per_node: usize) -> String {
    format!("{nodes} x {gpus_per_node}")
}

/// Each distinct note once, with the cases that it is for; then the defaults taken.
fn gather_notes<'a>(rows: impl Iterator<Item = &'a Prediction>) -> Vec<String> {
    let mut notes: Vec<(&str, Vec<usize>)> = Vec::new();
    let (mut assumed, mut cases) = (Vec::new(), 0);
    for row in rows {
        cases = row.case + 1;
        let unmeasured = (row.evidence == crate::predict::Evidence::Extrapolated && row.busbw_gbs > 0.0)
            .then_some("extrapolated: no measurement of such hardware and such a run, at this scale, vouches for the range");
        for note in row.notes.iter().map(String::as_str).chain(unmeasured) {
            match notes.iter_mut().find(|(text, _)| *text == note) {
                Some((_, cases)) if cases.last() == Some(&row.case) => {}
                Some((_, cases)) => cases.push(row.case),
                None => notes.push((note, vec![row.case])),
            }
        }
        assumed.extend(row.assumed.iter().map(String::as_str));
        assumed.sort_unstable();
        assumed.dedup();
    }
    let line = |(text, of): (&str, Vec<usize>)| match of.len() {
        count if count == cases => text.to_owned(),
        count => format!("case{} {}: {text}", if count > 1 { "s" } else { "" }, list(of)),
    };
    let defaults =
        (!assumed.is_empty()).then(|| format!("defaults were taken for {}", list(assumed)));
    notes.into_iter().map(line).chain(defaults).collect()
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
