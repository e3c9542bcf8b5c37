//! Answers as tables for people and as JSON for programs.

mod acceptance;
mod accuracy;
mod baseline;
mod bottleneck;
mod calibrate;
mod chart;
mod check;
mod compare;
mod csv;
mod curves;
mod decision;
mod describe;
mod diagnose;
mod exports;
mod fabric;
mod facts;
mod grid;
mod history;
mod html;
mod junit;
mod letter;
mod page;
mod plot;
mod predict;
mod search;
mod step;
mod suite;
mod sweep;
mod table;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

pub use exports::Export;
pub use page::Page;

use crate::ask::check::{Fact, Unjudged};
use crate::ask::compare::Comparison;
use crate::base::error::{Error, Result, printable};
use crate::base::units::{Bytes, counted};
use crate::model::scenario::Scenario;
use crate::sim::predict::{Prediction, Trial};

/// The version of every JSON answer.
const JSON_FORMAT: u32 = 1;
const WIDTH: usize = 100;
const RANGE_BASIS: &str = "90% of healthy clusters like this one measure inside the range";
const SHAPE_LEGEND: &str = "GPUs are given as nodes x GPUs per node";

/// An answer that can be shown.
pub trait Render: Serialize {
    /// Tables and sentences, for a terminal.
    fn to_text(&self) -> String {
        self.page().to_text()
    }

    /// What the other forms are made from. An answer gives this, or its text.
    #[doc(hidden)]
    fn page(&self) -> Page {
        let mut page = Page::new(&None, "railcast");
        page.code(self.to_text());
        page
    }

    /// The entries of its main list. An answer that can be huge makes them one at a time.
    #[doc(hidden)]
    fn entries(&self) -> Box<dyn Iterator<Item = Value> + '_> {
        Box::new(csv::entries(value(self)).into_iter())
    }

    /// Its main list, with a column for each JSON key.
    fn to_csv(&self) -> String {
        csv::write(|| self.entries().flat_map(csv::rows))
    }

    /// One self-contained page, with its plots.
    fn to_html(&self) -> String {
        self.page().to_html()
    }

    /// That page, without its plots.
    fn to_markdown(&self) -> String {
        self.page().to_markdown()
    }

    /// Its plots as one picture; an error if it has none.
    fn to_svg(&self) -> Result<String> {
        self.page().to_svg()
    }

    /// The same, as a PNG file.
    fn to_png(&self) -> Result<Vec<u8>> {
        self.page().to_png()
    }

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
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    /// Where cases have `calls`: the time that they take in one training step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_us: Option<f64>,
    /// From `check`: the facts that the verdicts rest on, and how each is known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<Fact>,
    /// From `check`: how each table of targets was read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub table_readings: Vec<String>,
    /// The runs and targets from files that cannot be simulated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unjudged: Vec<Unjudged>,
}

impl<T> Report<T> {
    pub(crate) fn new(scenario: &Scenario, results: Vec<T>) -> Self {
        Self {
            name: scenario.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            range_basis: RANGE_BASIS.into(),
            results,
            comparisons: Vec::new(),
            step_us: None,
            facts: Vec::new(),
            table_readings: Vec::new(),
            unjudged: crate::ask::check::unjudged(scenario),
        }
    }
}

fn value(answer: &(impl Serialize + ?Sized)) -> Value {
    serde_json::to_value(answer).expect("an answer is plain data")
}

/// The rows of an answer's CSV, as a JSON list of flat objects.
pub fn rows(answer: &impl Render) -> Vec<u8> {
    let mut json = serde_json::Serializer::new(Vec::new());
    serde::Serializer::collect_seq(&mut json, answer.entries().flat_map(csv::rows))
        .expect("an answer is plain data");
    json.into_inner()
}

impl Page {
    fn picture<T>(&self, draw: fn(&[&chart::Chart]) -> T) -> Result<T> {
        Some(self.charts())
            .filter(|charts| !charts.is_empty())
            .map(|charts| draw(&charts))
            .ok_or_else(|| Error::bad_input("this answer has nothing to plot"))
    }

    pub(crate) fn to_svg(&self) -> Result<String> {
        self.picture(plot::svg)
    }

    pub(crate) fn to_png(&self) -> Result<Vec<u8>> {
        self.picture(plot::png)
    }
}

fn case_name(row: &Prediction) -> String {
    format!("case {}, {} on {}", row.case, row.op, shape(row.nodes, row.gpus_per_node))
}

fn trial(Trial { op, nodes, use_gpus, size_bytes, env }: &Trial) -> String {
    let gpus = if let [one] = use_gpus[..] { format!(" (GPU {one})") } else { String::new() };
    let settings = if env.is_empty() { String::new() } else { format!(" with {}", env.join(" ")) };
    format!("{op} of {} on {}{gpus}{settings}", Bytes(*size_bytes), shape(*nodes, use_gpus.len()))
}

/// A message for a terminal. No word is cut, so that a path can be copied.
pub fn wrapped(message: &str) -> String {
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    let lines = message.lines().map(|line| textwrap::fill(&printable(line), &options));
    lines.collect::<Vec<_>>().join("\n")
}

fn title(name: &Option<String>) -> String {
    name.as_ref().map_or(String::new(), |name| paragraph(name, "") + "\n")
}

/// Text wrapped to the width of a table, with `lead` before its first line.
pub(crate) fn paragraph(text: &str, lead: &str) -> String {
    filled(text, lead, true)
}

fn filled(text: &str, lead: &str, may_cut_words: bool) -> String {
    let indent = " ".repeat(lead.width());
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .break_words(may_cut_words);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
        + "\n"
}

fn shape(nodes: usize, gpus_per_node: usize) -> String {
    format!("{nodes} x {gpus_per_node}")
}

/// Each distinct note once, with the cases that it is for; then the defaults that could change them.
fn gather_notes<'a>(rows: impl Iterator<Item = &'a Prediction>) -> Vec<String> {
    let mut notes: Vec<(&str, Vec<usize>)> = Vec::new();
    let mut assumed = Vec::new();
    let mut cases = 0;
    let mut last_case = None;
    for row in rows {
        cases += usize::from(last_case.replace(row.case) != Some(row.case));
        let unmeasured = (row.evidence == crate::sim::predict::Evidence::Extrapolated && row.busbw_gbs > 0.0)
            .then_some("the range is extrapolated: the model has not been checked against this kind of run on such hardware at this scale");
        for note in row.notes.iter().map(String::as_str).chain(unmeasured) {
            match notes.iter_mut().find(|(text, _)| *text == note) {
                Some((_, cases)) if cases.last() == Some(&row.case) => {}
                Some((_, cases)) => cases.push(row.case),
                None => notes.push((note, vec![row.case])),
            }
        }
        assumed.extend(row.key_defaults.iter().map(String::as_str));
        assumed.sort_unstable();
        assumed.dedup();
    }
    let line = |(text, of): (&str, Vec<usize>)| match of.len() {
        count if count == cases => text.to_owned(),
        count => format!("case{} {}: {text}", if count > 1 { "s" } else { "" }, list(of)),
    };
    let defaults = (!assumed.is_empty()).then(|| {
        format!(
            "these defaults could change the answer, so state them if you know them: {}",
            list(assumed)
        )
    });
    notes.into_iter().map(line).chain(defaults).collect()
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `a, b and c`.
fn and_list(items: &[impl ToString]) -> String {
    match items {
        [rest @ .., last] if !rest.is_empty() => {
            format!("{} and {}", list(rest.iter().map(ToString::to_string)), last.to_string())
        }
        _ => list(items.iter().map(ToString::to_string)),
    }
}
