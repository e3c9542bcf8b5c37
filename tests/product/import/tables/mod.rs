//! Tables of targets as people save and type them.

mod cases;
mod workbooks;

use railcast::{Checked, Scenario};

use super::*;

const CSV: &str =
    "Nodes,GPUs per node,AllReduce Target,AllToAll Target\n2,4,335.48,73.73\n2,8,491.84,76.54\n";
const TWO_TABLES: &[u8] = include_bytes!("../made-up/two-tables.xlsx");

fn with_table(table: &[u8], logs: &[&str]) -> railcast::Result<Vec<Checked>> {
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    (options.targets, options.target_size) = (vec![folder.path().join("table")], Some("1G".into()));
    std::fs::write(&options.targets[0], table).unwrap();
    let hardware = ["ibstat.txt", "topo.txt"].map(|name| Path::new(COLLECTED).join(name));
    let files: Vec<_> =
        hardware.into_iter().chain(logs.iter().map(|log| Path::new(MADE_UP).join(log))).collect();
    Ok(Scenario::from_files(&files, options)?.check()?.results)
}

fn targets(table: impl AsRef<[u8]>) -> Vec<String> {
    let words = |row: &Checked| {
        Some(format!(
            "{} {}x{} {:.2}",
            row.prediction.op, row.prediction.nodes, row.prediction.gpus_per_node, row.target_gbs?
        ))
    };
    with_table(table.as_ref(), &[]).unwrap().iter().filter_map(words).collect()
}

#[test]
fn every_spelling_gives_the_same_targets() {
    let clean = targets(CSV);
    assert_eq!(
        clean,
        [
            "all_reduce 2x4 335.48",
            "alltoall 2x4 73.73",
            "all_reduce 2x8 491.84",
            "alltoall 2x8 76.54"
        ]
    );
    for table in [
        CSV.replace(',', ";").replace('.', ","),
        CSV.replace(',', "\t"),
        CSV.replace(',', " | "),
        CSV.replace(',', "    "),
        CSV.replace(',', " "),
        CSV.replace('\n', "\r\n,,,\r\n\r\n"),
        CSV.replace('\n', ",,\n"),
        CSV.replace("335.48", "3.3548E+02"),
        CSV.replace("335.48", "３３５．４８"),
        CSV.to_uppercase(),
        CSV.to_lowercase(),
        format!("\u{feff}{CSV}"),
        format!("Acceptance targets, May 2026,,\n\n{CSV}\n* measured with NCCL 2.27\n"),
        "Topology AllReduce AllToAll\n2 nodes x 4 GPUs 335.48 73.73\n2 nodes × 8 GPUs 491.84 76.54".into(),
        "Op,Nodes,GPUs per node,Target (Gb/s)\nall_reduce,2,4,2683.84\nalltoall,2,4,589.84\nAllReduce,2,8,3934.72\nAll-to-All,2,8,612.32".into(),
        "Nodes,GPUs per node,AllReduce,,AllToAll,\n,,Measured,Target,Measured,Target\n2,4,1,335.48,1,73.73\n2,8,1,491.84,1,76.54".into(),
        ",AllReduce,,AllToAll,\nTopology,Measured,Target,Measured,Target\n4 x 2 nodes,1,335.48,1,73.73\n8 GPUs x 2 nodes,1,491.84,1,76.54".into(),
        "Config,Op,Metric,Target,Unit\n2x4,all_reduce,algbw,191.703,GB/s\n2x4,alltoall,busbw,589.84,Gb/s\n2x8,all_reduce,,0.49184,TB/s\n2x8,alltoall,,76.54,".into(),
        "Config,AllReduce,AllToAll\n2x4,335.48,73.73\n\nAllReduce (Gb/s)\nConfig,Target\n2x8,3934.72\nAllToAll\nConfig,Target\n2x8,76.54".into(),
        "Config,AllReduce algbw,AllToAll algbw\n2x4,191.703,84.263\n2x8,262.315,81.643".into(),
        "In Gb/s\nConfig,AllReduce,AllToAll\n2x4,2683.84,589.84\n\nConfig,AllReduce,AllToAll\n2x8,3934.72,612.32".into(),
        "Op,Nodes,GPUs,Target\nall_reduce,2,4,335.48\nalltoall,2,4,73.73\nbroadcast,,8 GPUs,TBD\nall_reduce,2,8,491.84\nalltoall,2,8,76.54".into(),
    ] {
        assert_eq!(targets(&table), clean, "{table}");
    }
    assert_eq!(targets(include_bytes!("../made-up/targets.xlsx")), clean);
    assert_eq!(targets(TWO_TABLES), clean);
}

#[test]
fn a_table_is_found_by_its_own_name_and_a_copy_counts_once() {
    let csv = CSV.replace(" Target", "");
    for table in [csv.as_bytes(), TWO_TABLES] {
        let cases = |names: &[&str]| {
            let folder = tempfile::Builder::new().prefix("acceptance").tempdir().unwrap();
            names.iter().for_each(|name| std::fs::write(folder.path().join(name), table).unwrap());
            shown(railcast::import(&[folder.path().into()], &Options::default()))
                .matches("target_gbs")
                .count()
        };
        assert_eq!([&["targets"][..], &["targets", "targets-2"], &["ours"]].map(cases), [4, 4, 0]);
    }
}

#[test]
fn a_table_past_the_limit_is_not_cut_in_silence() {
    let long = format!("{CSV}{}4,8,300,40\n", "\n".repeat(5000));
    assert_eq!(shown(import(&[("file", &long)])).matches("target_gbs").count(), 6);
    let longer = format!("{CSV}{}", "text\n".repeat(100_000));
    assert!(with_table(longer.as_bytes(), &[]).unwrap_err().message().contains("limit of 100000"));
}

#[test]
fn an_ambiguous_table_is_refused_with_its_cause() {
    for (table, cause) in [
        ("Nodes;AllReduce Target\n2;1,234", "decimals or thousands"),
        ("Nodes,AllReduce Target\n2,335,48", "decimal commas"),
        ("Nodes,AllReduce Target\n,335.48", "how many nodes"),
        ("Nodes,Target\n2,335.48", "name an operation"),
        ("Nodes,AllReduce Target\n2,3x5", "not a bandwidth"),
        ("Nodes  AllReduce  AllGather  AllToAll\n2      350                   80", "which heading"),
        ("Nodes,Op,Target (us)\n2,all_reduce,35", "holds no targets"),
        ("Dear customer", "holds no targets"),
    ] {
        let error = with_table(table.as_bytes(), &[]).unwrap_err();
        assert!(error.message().contains(cause), "{table}: {error}");
    }
}

#[test]
fn a_target_is_for_a_row_the_peak_or_the_mean_of_the_run_that_it_matches() {
    for (table, measured) in [
        ("Nodes,AllReduce Target\n2,300", 341.23),
        ("Nodes,Size,AllReduce Target\n2,256M,300", 296.07),
        ("Nodes,Size,AllReduce Target\n2,256 MB,300", 296.07),
        ("Nodes,Size,AllReduce Target\n2,\"1,024 MiB\",300", 341.23),
        ("Nodes,Size (MB),AllReduce Target\n2,256,300", 296.07),
        ("Nodes,AllReduce Target 256M\n2,300", 296.07),
        ("Nodes,AllReduce peak target\n2,300", 341.23),
        ("Nodes,AllReduce average target\n2,300", 318.65),
    ] {
        let rows = with_table(table.as_bytes(), &["run.log"]).unwrap();
        let judged: Vec<f64> = rows
            .iter()
            .filter(|row| row.target_gbs.is_some())
            .filter_map(|row| row.measured_gbs)
            .collect();
        assert!(judged.len() == 1 && (judged[0] - measured).abs() < 0.01, "{table}: {judged:?}");
    }
}

#[test]
fn a_figure_that_makes_sense_only_in_bits_or_both_ways_says_so() {
    for (row, words) in [("2,8,2800", "only in bits"), ("1,8,930", "both directions")] {
        let rows =
            with_table(format!("Nodes,GPUs per node,AllReduce Target\n{row}").as_bytes(), &[])
                .unwrap();
        assert!(rows[0].prediction.notes.iter().any(|note| note.contains(words)), "{row}");
    }
}

/// Some keys of each case that the files give.
fn cases(files: &[(&str, &str)], keys: [&str; 2]) -> Vec<String> {
    let scenario: toml::Table = import(files).unwrap().scenario.parse().unwrap();
    let words = |case: &toml::Value| {
        keys.map(|key| case.get(key).map_or("-".into(), ToString::to_string)).join(" ")
    };
    scenario["case"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn a_second_target_for_a_run_keeps_its_own_kind() {
    let log = "1073741824 268435456 float sum -1 5900.0 181.99 341.23 0 5000.0 214.75 402.65 0";
    let table = "Nodes,AllReduce in-place peak target,AllReduce target\n2,310,300";
    assert_eq!(
        cases(&[("log", log), ("table", table)], ["statistic", "measured_us"]),
        ["\"peak\" [[1073741824, 5000]]", "- [[1073741824, 5900]]"]
    );
}

#[test]
fn no_measurement_in_a_table_is_lost() {
    let target = ("a", "Nodes,AllReduce Target\n2,300");
    let measured = ("b", "Acceptance\nNodes,AllReduce measured\n2,290\n2,280");
    let keys = ["measured_gbs", "target_gbs"];
    assert_eq!(cases(&[measured, target], keys), ["290 300", "280 300"]);
    assert_eq!(cases(&[target, measured], keys), ["290 300", "280 -"]);
}
