//! Where a scenario's facts came from: the `[source]` table, and the like keys of a case.

use std::collections::BTreeMap;

use serde_json::Value;

use super::field::{Field, Section};
use super::keys;
use super::overrides::Override;
use crate::base::error::Result;
use crate::base::units::Bytes;

/// Keys with their values, as for `--set`.
pub type KeyValues = BTreeMap<String, Value>;

/// More values than this for one fact, or readings of one run, would take too long to try.
const MAX_PLAUSIBLE: usize = 16;
const NARROWED_KEYS: [&str; 4] =
    ["node.gpu", "node.nvlink_domain_nodes", "rails.count", "rails.rate"];

/// It never changes a prediction, but it decides how firm a verdict can be.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// `import` wrote it, so each default is a guess and not the user's choice.
    pub is_imported: bool,
    /// The keys that `import` gave a value on a guess.
    pub guessed: Vec<String>,
    /// By key, the file and line that showed it.
    pub read: BTreeMap<String, String>,
    /// By key, the values that the files leave open, where they narrow a guess.
    pub plausible: BTreeMap<String, Vec<Value>>,
    /// Ports that were seen and carry no collectives, each with the reason.
    pub unused_ports: Vec<String>,
    pub host_groups: Vec<HostGroup>,
}

/// The hosts of one leaf, or of one rack that shares NVLink, under the site's own name for it.
#[derive(Clone, Debug)]
pub struct HostGroup {
    pub is_rack: bool,
    pub name: String,
    pub hosts: Vec<String>,
}

/// An error in a run's log that names one host.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggedError {
    pub host: String,
    pub adapter: Option<String>,
    pub text: String,
    /// The file and line.
    pub place: String,
    /// It is of that host's own hardware. Any other may be the echo of a fault elsewhere.
    pub is_local: bool,
}

/// The files behind one case.
#[derive(Clone, Debug, Default)]
pub struct CaseFiles {
    /// Those that hold its measurement.
    pub logs: Vec<String>,
    /// Those that hold its target.
    pub tables: Vec<String>,
    /// By key, the file and line that showed it for this run.
    pub read: BTreeMap<String, String>,
    /// Other readings of its log, where that is ambiguous.
    pub plausible: Vec<KeyValues>,
    /// Each of the runs of which its measurement is the median.
    pub repeats: Vec<Repeat>,
    pub error: Option<LoggedError>,
}

#[derive(Clone, Debug)]
pub struct Repeat {
    pub log: String,
    pub times_us: Vec<(Bytes, f64)>,
}

fn texts(section: Section, key: &str) -> Result<Vec<String>> {
    Ok(section.read(key, |list| list.list(Field::text))?.unwrap_or_default())
}

/// The values of a table by their dotted keys, whether or not those are in quotes.
fn dotted(section: Section, key: &str) -> Result<KeyValues> {
    let Some(field) = section.get(key) else { return Ok(KeyValues::new()) };
    field.table()?;
    Ok(Override::under("", field.item).iter().map(Override::as_json).collect())
}

fn places(section: Section) -> Result<BTreeMap<String, String>> {
    let text = |place: Value| place.as_str().map_or_else(|| place.to_string(), String::from);
    Ok(dotted(section, "read")?.into_iter().map(|(key, place)| (key, text(place))).collect())
}

fn few<'a, T>(list: Field<'a>, read: impl FnMut(Field<'a>) -> Result<T>) -> Result<Vec<T>> {
    let values = list.list(read)?;
    if values.len() > MAX_PLAUSIBLE {
        return Err(list.error(format!("is past the limit of {MAX_PLAUSIBLE} values")));
    }
    Ok(values)
}

fn host_groups(source: Section, key: &str) -> Result<Vec<HostGroup>> {
    let read = |whole: Field| {
        let group = Section::open(Some(whole.item), &keys::HOST_GROUP)?;
        match (group.read("name", Field::text)?, group.read("hosts", Field::hosts)?) {
            (Some(name), Some(hosts)) => Ok(HostGroup { is_rack: key == "racks", name, hosts }),
            _ => Err(whole.error("needs a `name` and `hosts` in each entry")),
        }
    };
    Ok(source.read(key, |list| list.list(read))?.unwrap_or_default())
}

impl Provenance {
    pub(super) fn read(source: Section) -> Result<Self> {
        let is_imported = source.read("imported", Field::flag)?.unwrap_or(false);
        let mut plausible = BTreeMap::new();
        for (key, values) in dotted(source, "plausible")? {
            let values = values.as_array().cloned().unwrap_or_else(|| vec![values]);
            if values.len() > MAX_PLAUSIBLE || !NARROWED_KEYS.contains(&key.as_str()) {
                return Err(source.get("plausible").expect("it has a key").error(format!(
                    "takes up to {MAX_PLAUSIBLE} values for each of {}",
                    NARROWED_KEYS.join(", ")
                )));
            }
            plausible.insert(key, values);
        }
        Ok(Self {
            is_imported,
            guessed: if is_imported { texts(source, "assumed")? } else { Vec::new() },
            read: places(source)?,
            plausible,
            unused_ports: texts(source, "unused_ports")?,
            host_groups: [host_groups(source, "leaves")?, host_groups(source, "racks")?].concat(),
        })
    }
}

impl CaseFiles {
    pub(super) fn read(case: Section) -> Result<Self> {
        let reading = |keys: Field| {
            keys.table()?;
            Ok(Override::under("case", keys.item).iter().map(Override::as_json).collect())
        };
        Ok(Self {
            logs: texts(case, "logs")?,
            tables: texts(case, "tables")?,
            read: places(case)?,
            plausible: case.read("plausible", |list| few(list, reading))?.unwrap_or_default(),
            repeats: case.read("repeats", |list| list.list(Repeat::read))?.unwrap_or_default(),
            error: case.read("error", LoggedError::read)?,
        })
    }

    /// The logs, then the tables that are not among them.
    pub fn all(&self) -> Vec<String> {
        let tables = self.tables.iter().filter(|table| !self.logs.contains(table));
        self.logs.iter().chain(tables).cloned().collect()
    }
}

impl Repeat {
    fn read(whole: Field) -> Result<Self> {
        let section = Section::open(Some(whole.item), &keys::REPEAT)?;
        let times = section.get("measured_us");
        let times = times.ok_or_else(|| whole.error("needs `measured_us` in each run"))?;
        Ok(Self {
            log: section.read("log", Field::text)?.unwrap_or_default(),
            times_us: times.timed_sizes()?,
        })
    }
}

impl LoggedError {
    fn read(whole: Field) -> Result<Self> {
        let section = Section::open(Some(whole.item), &keys::ERROR)?;
        let text = |key| section.read(key, Field::text);
        Ok(Self {
            host: text("host")?.ok_or_else(|| whole.error("needs a `host`"))?,
            adapter: text("adapter")?,
            text: text("text")?.unwrap_or_default(),
            place: text("place")?.unwrap_or_default(),
            is_local: section.read("local", Field::flag)?.unwrap_or(false),
        })
    }
}
