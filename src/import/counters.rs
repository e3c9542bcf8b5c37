//! What port counters did between two readings.

use super::found::{Found, grouped};
use super::sheet::Sheet;

/// Parts of the names of counters that a healthy run leaves alone.
const TROUBLE: [&str; 8] =
    ["err", "discard", "down", "retrans", "out_of", "timeout", "drop", "slow_restart"];
/// perfquery's basic counters stop here, in words of four bytes or as they are.
const STUCK: [u128; 2] = [u32::MAX as u128, 4 * u32::MAX as u128];

pub fn is_trouble(counter: &str) -> bool {
    TROUBLE.iter().any(|word| counter.to_lowercase().contains(word))
}

pub fn report(files: &[Found], sheet: &mut Sheet) {
    let readings = files.iter().flat_map(|found| {
        found.counters.iter().map(move |(port, counters)| (port, (&found.source, counters)))
    });
    let (mut lone, ports) = (0, grouped(readings));
    for (port, mut readings) in ports {
        // Counters only rise, so their sum orders the readings whatever the files are called.
        readings.sort_by_key(|(_, counters)| counters.values().sum::<u128>());
        let [(first_source, first), .., (last_source, last)] = readings[..] else {
            lone += 1;
            continue;
        };
        let changes: Vec<(&String, Option<u128>)> = last
            .iter()
            .filter_map(|(key, &after)| Some((key, after.checked_sub(*first.get(key)?))))
            .collect();
        if changes.iter().any(|(_, change)| change.is_none()) {
            sheet.warn(format!("some counters of {port} are lower in {last_source} than in {first_source}; they were reset, or are another host's"));
            continue;
        }
        let moved: Vec<String> = changes
            .iter()
            .filter_map(|(key, change)| {
                Some(format!("{key} +{}", change.filter(|&change| change > 0)?))
            })
            .collect();
        sheet.comment(&format!(
            "Between its readings, {port} counted: {}",
            if moved.is_empty() { "nothing".into() } else { moved.join(", ") }
        ));
        for change in moved.iter().filter(|change| is_trouble(change)) {
            sheet.warn(format!("{port} counted {change} between {first_source} and {last_source}"));
        }
        if let Some((key, _)) = last.iter().find(|(_, value)| STUCK.contains(value)) {
            sheet.warn(format!(
                "{key} of {port} is stuck at its largest value; read it with `perfquery -x`"
            ));
        }
    }
    if lone > 0 {
        sheet.warn(format!("{lone} ports have one reading of their counters, which says nothing; read them before a run and after it"));
    }
}
