//! An answer's main list as CSV, with a column for each of its JSON keys.

use serde_json::{Map, Value};

/// The key of an answer's main list, and of lists within it whose entries get a row each.
const LISTS: [&str; 10] = [
    "results",
    "changes",
    "points",
    "designs",
    "causes",
    "parameters",
    "systems",
    "differences",
    "rails",
    "faults",
];
const INNER: [&str; 3] = ["results", "cases", "effects"];

pub type CsvRow = Map<String, Value>;

/// Objects become dotted keys, and lists of single values one cell. Other lists are left to the JSON.
fn flatten(key: &str, value: &Value, row: &mut CsvRow) {
    let is_single = |value: &Value| !value.is_object() && !value.is_array();
    match value {
        Value::Object(entries) => entries.iter().for_each(|(name, own)| {
            flatten(format!("{key}.{name}").trim_start_matches('.'), own, row)
        }),
        Value::Array(items) if items.iter().all(is_single) => {
            let texts: Vec<String> = items
                .iter()
                .map(|item| item.as_str().map_or(item.to_string(), String::from))
                .collect();
            row.insert(key.into(), texts.join("; ").into());
        }
        Value::Array(items) if key == "hangs_on" => {
            let texts: Vec<String> = items
                .iter()
                .map(|own| format!("{} with {}", own["verdict"].as_str().unwrap_or(""), own["set"]))
                .collect();
            row.insert(key.into(), texts.join("; ").into());
        }
        Value::Array(_) => {}
        single => drop(row.insert(key.into(), single.clone())),
    }
}

/// The entries of an answer's main list.
pub fn entries(mut answer: Value) -> Vec<Value> {
    let list = LISTS.iter().find_map(|key| answer.get_mut(key)?.as_array_mut().map(std::mem::take));
    list.unwrap_or_default()
}

/// One flat object for each row of an entry.
pub fn rows(entry: Value) -> Vec<CsvRow> {
    let mut shared = CsvRow::new();
    flatten("", &entry, &mut shared);
    // A sweep's point has a change for each of its results.
    let is_by_row = |key: &str| key == "change_percent" && !entry[key].is_number();
    shared.retain(|key, _| !INNER.contains(&key.as_str()) && !is_by_row(key));
    let row = |(place, own): (usize, &Value)| {
        let mut row = shared.clone();
        flatten("", own, &mut row);
        let change = entry["change_percent"].get(place);
        row.extend(change.map(|change| ("change_percent".into(), change.clone())));
        row
    };
    match INNER.iter().find_map(|key| entry[key].as_array()).filter(|inner| !inner.is_empty()) {
        Some(inner) => inner.iter().enumerate().map(row).collect(),
        None => vec![shared],
    }
}

/// Text that a spreadsheet would run gets a leading apostrophe.
fn inert(text: &str) -> String {
    let text = crate::base::error::printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// The rows are made twice, first for their keys, because all at once they take many times the memory of the text.
pub fn write<Rows: Iterator<Item = CsvRow>>(rows: impl Fn() -> Rows) -> String {
    let mut columns = CsvRow::new();
    for (key, _) in rows().flatten() {
        columns.insert(key, Value::Null);
    }
    let cell = |value: Option<&Value>| match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => inert(text),
        Some(other) => other.to_string(),
    };
    let lines = rows().map(|row| columns.keys().map(|key| cell(row.get(key))).collect::<Vec<_>>());
    let mut writer = csv::Writer::from_writer(Vec::new());
    for line in [columns.keys().map(|key| inert(key)).collect()]
        .into_iter()
        .chain(lines)
        .filter(|line| !line.is_empty())
    {
        writer.write_record(line).expect("rows of one length go into memory");
    }
    String::from_utf8(writer.into_inner().expect("it is in memory")).expect("it was text")
}
