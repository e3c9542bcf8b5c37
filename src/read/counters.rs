//! What port counters did between two readings.

use std::collections::BTreeMap;

use super::found::Found;
use super::lists::grouped;
use super::sheet::ScenarioDraft;

/// Parts of the names of counters that a healthy run leaves alone.
const TROUBLE: [&str; 8] =
    ["err", "discard", "down", "retrans", "out_of", "timeout", "drop", "slow_restart"];
/// perfquery's basic counters stop here, in words of four bytes or as they are.
const STUCK: [u128; 2] = [u32::MAX as u128, 4 * u32::MAX as u128];

pub fn is_trouble(counter: &str) -> bool {
    TROUBLE.iter().any(|word| counter.to_lowercase().contains(word))
}

/// One port's first and last reading.
struct CounterReadings<'a> {
    port: &'a str,
    sources: [&'a str; 2],
    last: &'a BTreeMap<String, u128>,
    /// The counters that rose; absent if any fell.
    rises: Option<Vec<(&'a str, u128)>>,
}

/// For each port; nothing for one with a single reading.
fn spans(files: &[Found]) -> Vec<Option<CounterReadings<'_>>> {
    let readings = files.iter().flat_map(|found| {
        found.counters.iter().map(move |(port, counters)| (port, (&found.source, counters)))
    });
    let mut spans = Vec::new();
    for (port, mut readings) in grouped(readings) {
        // Counters only rise, so their sum orders the readings whatever the files are called.
        readings.sort_by_key(|(_, counters)| counters.values().sum::<u128>());
        let [(first_source, first), .., (last_source, last)] = readings[..] else {
            spans.push(None);
            continue;
        };
        let changes = last.iter().filter_map(|(key, &after)| {
            Some(after.checked_sub(*first.get(key)?).map(|rise| (key.as_str(), rise)))
        });
        let rises = changes.filter(|change| change.is_none_or(|own| own.1 > 0)).collect();
        spans.push(Some(CounterReadings {
            port,
            sources: [first_source, last_source],
            last,
            rises,
        }));
    }
    spans
}

/// Each port and counter that rose, and by how much.
pub fn rises(files: &[Found]) -> Vec<(&str, &str, u128)> {
    let spans = spans(files).into_iter().flatten();
    spans
        .flat_map(|span| {
            span.rises.into_iter().flatten().map(move |(key, rise)| (span.port, key, rise))
        })
        .collect()
}

/// A line for each port that has two readings.
pub fn in_words(files: &[Found]) -> Vec<String> {
    let line = |span: CounterReadings| {
        let moved: Vec<String> =
            span.rises?.iter().map(|(key, rise)| format!("{key} +{rise}")).collect();
        let moved = if moved.is_empty() { "nothing".into() } else { moved.join(", ") };
        Some(format!("Between its readings, {} counted: {moved}", span.port))
    };
    spans(files).into_iter().flatten().filter_map(line).collect()
}

/// Warns of trouble, and of readings that say nothing.
pub fn warn(files: &[Found], sheet: &mut ScenarioDraft) {
    let spans = spans(files);
    for CounterReadings { port, sources: [first_source, last_source], last, rises } in
        spans.iter().flatten()
    {
        let Some(rises) = rises else {
            sheet.warn(format!("some counters of {port} are lower in {last_source} than in {first_source}; they were reset, or are another host's"));
            continue;
        };
        for (key, rise) in rises.iter().filter(|(key, _)| is_trouble(key)) {
            sheet.warn(format!(
                "{port} counted {key} +{rise} between {first_source} and {last_source}"
            ));
        }
        if let Some((key, _)) = last.iter().find(|(_, value)| STUCK.contains(value)) {
            sheet.warn(format!(
                "{key} of {port} is stuck at its largest value; read it with `perfquery -x`"
            ));
        }
    }
    let lone = spans.iter().filter(|span| span.is_none()).count();
    if lone > 0 {
        sheet.warn(format!("{lone} ports have one reading of their counters, which says nothing; read them before a run and after it"));
    }
}
