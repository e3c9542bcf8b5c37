//! A table in any dress reads as the clean one or is refused.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

const CASES: usize = 600;
const CLEAN: &str = "all_reduce 2x4 256 MiB 335.5; alltoall 2x4 256 MiB 73.75; \
    all_reduce 16x8 8 GiB 180; alltoall 16x8 8 GiB 24.25";
/// all_reduce and alltoall, in each of the two rows.
const FIGURES: [[f64; 2]; 2] = [[335.5, 180.0], [73.75, 24.25]];
const UNITS: [(&str, f64); 6] =
    [("GB/s", 1.0), ("Gb/s", 8.0), ("Gbps", 8.0), ("MB/s", 1e3), ("TB/s", 1e-3), ("Gbit/s", 8.0)];

const TITLE_WORDS: [&str; 22] = [
    "Acceptance",
    "targets",
    "NDR 400Gb/s",
    "200 Gbps RoCE",
    "V100 32GB",
    "H100 80GB HBM3",
    "any algorithm",
    "max 64 nodes",
    "1,024 GPUs",
    "Siemens AG",
    "to reduce risk",
    "fat tree",
    "May 2026",
    "rev 3",
    "NVLink 900 GB/s",
    "8x400G",
    "验收标准",
    "on average",
    "2 TB memory",
    "for AllGather see page 4",
    "first time",
    "NIC rates in Gb/s",
];

const EXTRA_COLUMNS: [[&str; 3]; 16] = [
    ["NICs per node", "8", "4"],
    ["NIC speed (Gb/s)", "400", "200"],
    ["GPU", "H100", "H100"],
    ["GPU memory", "32GB", "64GB"],
    ["#", "1", "2"],
    ["HPL Target", "650", "5200"],
    ["Latency target (us)", "35", "70"],
    ["Status", "PASS", "FAIL"],
    ["Gap", "-3%", "12%"],
    ["Notes", "see the 400Gb/s table", "2 nodes were swapped"],
    ["Vendor", "Acme", "Acme"],
    ["Spare nodes", "1", "3"],
    ["Batch size", "64", "128"],
    ["Line rate (GB/s)", "50", "50"],
    ["Widget", "7", "16"],
    ["Buffer", "4M", "8M"],
];

fn column(cells: [&str; 3]) -> [String; 3] {
    cells.map(String::from)
}

fn keys() -> impl Strategy<Value = Vec<[String; 3]>> {
    let shapes = vec![
        vec![["Nodes", "2", "16"], ["GPUs per node", "4", "8"]],
        vec![["num_nodes", "2", "16"], ["Total GPUs", "8", "128"]],
        vec![["节点数", "２", "１６"], ["每节点卡数", "4", "8"]],
        vec![["Topology", "2 nodes x 4 GPUs", "16x8"]],
    ];
    let sizes = vec![
        ["Size", "256M", "8G"],
        ["Message size (MiB)", "256", "8192"],
        ["size_gb", "0.25", "8"],
        ["Bytes", "268435456", "8589934592"],
    ];
    (select(shapes), select(sizes))
        .prop_map(|(shape, size)| shape.into_iter().chain([size]).map(column).collect())
}

/// A column of targets, with its unit in its heading, in its cells, or left to the title.
fn figures(op: usize, in_title: (&'static str, f64)) -> impl Strategy<Value = [String; 3]> {
    let names = [["AllReduce", "all_reduce", "AR"], ["AllToAll", "All-to-All", "A2A"]][op].to_vec();
    let forms = vec!["{} Target", "Expected {} busbw", "{} 目标", "{} threshold"];
    (select(names), select(forms), select(UNITS.to_vec()), 0..3).prop_map(
        move |(name, form, unit, place)| {
            let heading = form.replace("{}", name);
            let (unit, factor) = if place == 0 { in_title } else { unit };
            let [first, second] = FIGURES[op].map(|gbs| trimmed(gbs * factor, 6));
            match place {
                0 => [heading, first, second],
                1 => [format!("{heading} ({unit})"), first, second],
                _ => [heading, format!("{first} {unit}"), format!("{second} {unit}")],
            }
        },
    )
}

fn tables() -> impl Strategy<Value = String> {
    (select(UNITS.to_vec()), any::<bool>()).prop_flat_map(|(unit, is_in_title)| {
        let unit = if is_in_title { unit } else { UNITS[0] };
        let extras = subsequence(EXTRA_COLUMNS.to_vec(), 0..4);
        let columns = (keys(), figures(0, unit), figures(1, unit), extras).prop_map(
            |(mut all, first, second, extras)| {
                all.extend([first, second]);
                all.extend(extras.into_iter().map(column));
                all
            },
        );
        let title = subsequence(TITLE_WORDS.to_vec(), 0..4).prop_shuffle();
        let separator = select(vec![",", ";", "\t", " | ", "   "]);
        (title, columns.prop_shuffle(), separator).prop_map(move |(title, columns, separator)| {
            let mut lines = vec![title.join(" ")];
            if is_in_title {
                lines.push(format!("Unit: {}", unit.0));
            }
            for row in 0..3 {
                let cells: Vec<&str> = columns.iter().map(|column| column[row].as_str()).collect();
                lines.push(cells.join(separator));
            }
            lines.join("\n")
        })
    })
}

#[test]
fn a_random_table_reads_as_the_clean_one_or_is_refused() {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(15), ..Config::default() });
    let mut clean: Vec<&str> = CLEAN.split("; ").collect();
    clean.sort();
    let tables = tables();
    let mut refused = Vec::new();
    for _ in 0..CASES {
        let table = tables.new_tree(&mut runner).unwrap().current();
        match read(&table, true, &[]) {
            Ok(found) => {
                let mut targets: Vec<String> = found.targets.iter().map(in_words).collect();
                targets.sort();
                assert_eq!(targets, clean, "\n{table}\n{:?}", found.warnings);
            }
            Err(error) => refused.push(error.to_string()),
        }
    }
    assert!(refused.len() < CASES / 4, "{} were refused:\n{}", refused.len(), refused.join("\n"));
}
