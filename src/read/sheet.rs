//! The text of a scenario being written, with its assumptions and warnings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};

use super::found::{FactTopic, Found};
use crate::base::error::{excerpt, printable};
use crate::base::units::{compress_hosts, trimmed};
use crate::model::scenario::HostGroup;

const WIDTH: usize = 100;

#[derive(Default)]
pub struct ScenarioDraft {
    text: String,
    table: &'static str,
    assumed: BTreeSet<String>,
    /// By key, the file that gave it.
    read: BTreeMap<String, String>,
    /// By key, the values that the files leave open, as a TOML list.
    plausible: BTreeMap<&'static str, String>,
    pub unused_ports: Vec<String>,
    pub warnings: Vec<String>,
}

/// Where a value came from.
#[derive(Clone, Debug)]
pub enum Basis {
    File(String),
    /// Why it was.
    Assumed(String),
}

/// A user's text as a TOML string.
pub fn quoted(text: &str) -> String {
    toml::Value::from(printable(text)).to_string()
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

/// A list with so many items on each line.
pub fn in_lines(items: &[String], each: usize) -> String {
    format!(
        "[\n{}]",
        items.chunks(each).map(|line| format!("  {},\n", line.join(", "))).collect::<String>()
    )
}

pub fn rate(gbit_s: f64) -> String {
    quoted(&format!("{}G", trimmed(gbit_s, 3)))
}

pub fn env_table(env: &BTreeMap<String, String>) -> String {
    let key = |name: &String| {
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            name.clone()
        } else {
            quoted(name)
        }
    };
    format!(
        "{{ {} }}",
        env.iter()
            .map(|(name, value)| format!("{} = {}", key(name), quoted(value)))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

impl ScenarioDraft {
    pub fn new(warnings: Vec<String>) -> Self {
        Self { warnings, ..Self::default() }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = printable(&warning.into());
        if !self.warnings.iter().rev().take(100).any(|earlier| *earlier == warning) {
            self.warnings.push(warning);
        }
    }

    /// The first of some sources' values, with a warning for each source that differs.
    pub fn agreed<'a, T: PartialEq + Display>(
        &mut self,
        what: &str,
        values: impl IntoIterator<Item = (&'a str, T)>,
    ) -> Option<(T, Basis)> {
        let mut values = values.into_iter();
        let (source, value) = values.next()?;
        for (other, its_value) in values.filter(|(_, other)| *other != value).take(5) {
            self.warn(format!(
                "{what} is {value} in {}, but {its_value} in {}; the first is used",
                excerpt(source),
                excerpt(other)
            ));
        }
        Some((value, Basis::File(source.into())))
    }

    pub fn comment(&mut self, text: &str) {
        let indent = format!("# {}  ", &text[..text.len() - text.trim_start_matches(' ').len()]);
        let options = textwrap::Options::new(WIDTH)
            .initial_indent("# ")
            .subsequent_indent(&indent)
            .break_words(false);
        self.text += &(textwrap::fill(
            &printable(text),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        ) + "\n");
    }

    /// An empty line, unless there is one.
    pub fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// `heading` has its brackets.
    pub fn table(&mut self, heading: &'static str) {
        self.table = heading.trim_matches(['[', ']']);
        self.gap();
        self.text.extend([heading, "\n"]);
    }

    pub fn bare(&mut self, key: &str, value: impl Display) {
        writeln!(self.text, "{key} = {value}").expect("a string has room");
    }

    pub fn key(&mut self, key: &str, value: impl Display, basis: &Basis) {
        let why = match basis {
            Basis::File(source) => {
                let table = if self.table == "nic" { "rails" } else { self.table };
                self.was_read(&format!("{table}.{key}"), source);
                format!("from {source}")
            }
            Basis::Assumed(why) => {
                self.assumed.insert(format!("{}.{key}", self.table));
                format!("assumed: {why}")
            }
        };
        self.bare(key, format_args!("{value}  # {}", excerpt(&why)));
    }

    pub fn take_text(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    pub fn was_read(&mut self, key: &str, source: &str) {
        self.read.entry(key.into()).or_insert(source.into());
    }

    /// Marks a key as a guess, which the files narrow to these values.
    pub fn narrow(&mut self, key: &'static str, values: impl IntoIterator<Item = impl Display>) {
        self.assumed.insert(key.into());
        self.allow(key, values);
    }

    /// Other values of a key that was read. They can excuse a failing verdict, and accuse nothing.
    pub fn allow(&mut self, key: &'static str, values: impl IntoIterator<Item = impl Display>) {
        self.plausible.insert(key, listed(values));
    }

    /// The `[source]` table, which says how each fact is known.
    pub fn source(&self, files: &[Found]) -> String {
        let mut sheet = Self::default();
        sheet.table("[source]");
        sheet.comment("In an imported scenario every default is a guess, and so is each key in `assumed`. Once you know one, write it, and take it out of that list.");
        sheet.bare("imported", true);
        if !self.assumed.is_empty() {
            sheet.bare("assumed", listed(self.assumed.iter().map(|key| quoted(key))));
        }
        for (key, values) in &self.plausible {
            sheet.bare(&format!("plausible.{}", quoted(key)), values);
        }
        for (key, source) in &self.read {
            let found = files.iter().find(|found| found.source == *source);
            if let Some((found, subject)) = found.zip(subject_of(key)) {
                sheet.bare(&format!("read.{}", quoted(key)), quoted(&found.place_of(subject)));
            }
        }
        if !self.unused_ports.is_empty() {
            let ports: Vec<String> = self.unused_ports.iter().map(|port| quoted(port)).collect();
            sheet.bare("unused_ports", in_lines(&ports, 1));
        }
        for (key, is_rack) in [("leaves", false), ("racks", true)] {
            let groups = files.iter().flat_map(|found| &found.host_groups);
            let entry = |own: &HostGroup| {
                format!(
                    "{{ name = {}, hosts = {} }}",
                    quoted(&own.name),
                    quoted(&compress_hosts(&own.hosts))
                )
            };
            let entries: Vec<String> =
                groups.filter(|own| own.is_rack == is_rack).map(entry).collect();
            if !entries.is_empty() {
                sheet.bare(key, in_lines(&entries, 1));
            }
        }
        sheet.text
    }
}

/// For the keys that bear on a verdict.
fn subject_of(key: &str) -> Option<FactTopic> {
    Some(match key {
        "node.gpu" | "node.pcie" => FactTopic::Gpu,
        "node.gpus" | "node.interconnect" | "node.tree" | "node.nvlinks" => FactTopic::Layout,
        "node.nvlink_domain_nodes" => FactTopic::Domain,
        "rails.count" | "rails.rate" | "rails.link" | "rails.near_gpu" => FactTopic::Adapters,
        "library.version" => FactTopic::Library,
        _ => return None,
    })
}
