//! Every format after a trip through Windows, a terminal or a ticket, and after worse.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

type Trip = fn(&str) -> String;

/// What may happen to each line without changing what it says.
const TRIPS: [Trip; 9] = [
    |line| format!("{line}\r"),
    |line| format!("{line}   "),
    |line| line.replace('\t', "    "),
    |line| line.replace(' ', "\u{a0}"),
    |line| format!("\x1b[1;32m{line}\x1b[0m"),
    |line| format!("    {line}"),
    |line| format!("> {line}"),
    |line| format!("2026-05-04T10:11:12.123Z {line}"),
    |line| format!("[1,0]<stdout>: 0: {line}"),
];

fn after(trip: Trip, text: &str) -> String {
    text.lines().map(|line| trip(line) + "\n").collect()
}

fn own_files() -> Vec<String> {
    let made_up = answers(include_str!("made-up.txt")).map(|(name, _)| file(MADE_UP, name));
    made_up
        .chain(["ibstat.txt", "topo.txt", "targets.md"].map(|name| file(COLLECTED, name)))
        .collect()
}

#[test]
fn a_trip_changes_nothing() {
    let samples = answers(include_str!("samples.txt"))
        .filter_map(|(name, _)| read_to_string(Path::new(SAMPLES).join(name)).ok());
    let line_number = regex::Regex::new(r"line \d+").unwrap();
    let mut changed = Vec::new();
    for text in own_files().into_iter().chain(samples.filter(|text| !text.is_empty())) {
        // Text above a listing moves its lines.
        let shown = |imported| line_number.replace_all(&shown(imported), "line").into_owned();
        let clean = shown(import(&[("file", &text)]));
        let pasted = format!("\u{feff}Hello,\n\nhere it is:\n```\n{text}\n```\nThanks\n");
        for (number, moved) in
            TRIPS.iter().map(|&trip| after(trip, &text)).chain([pasted]).enumerate()
        {
            changed.extend(
                (shown(import(&[("file", &moved)])) != clean)
                    .then(|| format!("trip {number}: {:.60}", clean.replace('\n', " "))),
            );
        }
    }
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

#[test]
fn powershells_utf16_is_read() {
    let (folder, text) = (tempfile::tempdir().unwrap(), file(COLLECTED, "ibstat.txt"));
    let path = folder.path().join("ibstat");
    std::fs::write(
        &path,
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    assert_eq!(
        railcast::import(&[path], &Options::default()).unwrap().files[0].findings,
        import(&[("", &text)]).unwrap().files[0].findings
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_files_give_a_scenario_or_a_refusal(
        texts in [select(own_files()), select(own_files())],
        cuts: [Index; 2],
        turns in prop::collection::vec(any::<bool>(), 0..120),
        trip in select(&TRIPS[..]),
    ) {
        let [first, second] = [0, 1].map(|at| &texts[at][..cuts[at].index(texts[at].len() + 1)]);
        let mut lines = [first.lines(), second.lines()];
        let mixed: String = turns.iter().filter_map(|&turn| lines[usize::from(turn)].next()).map(|line| trip(line) + "\n").collect();
        for text in [first, &texts[0][first.len()..], &mixed] {
            match import(&[("file", text)]) {
                Ok(imported) => prop_assert!(imported.scenario.parse::<toml::Table>().is_ok()),
                Err(error) => prop_assert!(error.to_string().contains("file"), "{error}"),
            }
        }
    }

    #[test]
    fn a_cut_log_gives_no_time_that_it_does_not_hold(cut: Index) {
        let log = file(MADE_UP, "run.log");
        let scenario = import(&[("run", &log[..cut.index(log.len())])]).map_or(toml::Table::new(), |imported| imported.scenario.parse().unwrap());
        let rows = scenario.get("case").and_then(|cases| cases[0].get("measured_us")?.as_array());
        for row in rows.into_iter().flatten() {
            prop_assert!(["[268435456, 1700]", "[1073741824, 5900]"].contains(&row.to_string().as_str()), "{row}");
        }
    }
}
