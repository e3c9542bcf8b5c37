//! The tables in tests/cases/tables, each with its right answer.

use super::*;

const CASES: &str = "tests/cases/tables";

/// Each file, with its targets and a piece of its warning; or with a piece of its refusal.
const ANSWERS: [(&str, &str, &str); 21] = [
    ("a2a-col.csv", "all_reduce 2x8 8G 340; alltoall 2x8 8G 45", ""),
    ("config-1024.csv", "all_reduce 128x8 8G 170", ""),
    ("formula.xlsx", "all_reduce 2x8 8G 340", "a formula with no stored value"),
    ("hidden_sheet.xlsx", "all_reduce 2x8 8G 340", "the sheet `old` is hidden"),
    ("link-speed-col.csv", "all_reduce 2x8 8G 340", ""),
    ("md-empty-first.md", "all_reduce 2x8 8G 340; all_reduce 4x8 8G 180", ""),
    ("merged_nodes.xlsx", "all_reduce 2x8 8G 340; all_gather 2x8 8G 170", ""),
    ("nics-per-node.csv", "all_reduce 2x8 8G 340", ""),
    ("percent.csv", "", "`92%` in column `Target` is a percentage"),
    ("plusminus.csv", "all_reduce 2x8 8G 340", ""),
    ("section-rows.csv", "all_reduce 2x8 8G 340; alltoall 2x8 8G 40", ""),
    ("sharp-cols.csv", "all_reduce 4x8 8G 470; all_reduce 4x8 8G 180", ""),
    ("single-node.csv", "all_reduce 1x8 8G 470; all_reduce 2x8 8G 340", ""),
    ("size_gb.csv", "all_reduce 2x8 8G 340", ""),
    ("title-32gb-size.csv", "all_reduce 2x8 1M 20; all_reduce 2x8 8G 340", ""),
    ("title-400gbps-md.md", "all_reduce 2x8 8G 491.84; alltoall 2x8 8G 76.54", ""),
    ("title-algorithm.csv", "all_reduce 2x8 8G 190", ""),
    ("transposed.csv", "all_reduce 2x8 8G 340; all_reduce 4x8 8G 180; all_reduce 8x8 8G 178", ""),
    ("unit-row.csv", "all_reduce 2x8 8G 340", ""),
    ("unknown-op-col.csv", "all_reduce 2x8 8G 340", "`STREAM Target` is ignored"),
    ("vendor-measured.csv", "all_reduce 2x8 8G 340 measured 355", ""),
];

/// The targets that `import` finds in a table, and its warnings or its refusal.
pub fn imported(table: &Path) -> (String, String) {
    let mut options = Options::default();
    options.targets = vec![table.into()];
    let hardware = ["ibstat.txt", "topo.txt"].map(|name| Path::new(COLLECTED).join(name));
    let imported = match railcast::import(&hardware, &options) {
        Ok(imported) => imported,
        Err(error) => return (String::new(), error.to_string()),
    };
    let scenario = Scenario::from_files(&hardware, options).unwrap();
    let mut targets = Vec::new();
    for row in scenario.check().unwrap().results {
        let own = &row.prediction;
        let size = match own.size_bytes >> 20 {
            mib if mib >= 1024 => format!("{}G", mib >> 10),
            mib => format!("{mib}M"),
        };
        let target = row.target_gbs.unwrap();
        let mut words = format!("{} {}x{} {size} {target}", own.op, own.nodes, own.gpus_per_node);
        if let Some(measured) = row.measured_gbs {
            words = format!("{words} measured {measured}");
        }
        targets.push(words);
    }
    (targets.join("; "), imported.warnings.join("\n"))
}

#[test]
fn every_case_gives_its_answer() {
    for (name, targets, words) in ANSWERS {
        let (read, said) = imported(&Path::new(CASES).join(name));
        assert_eq!(read, targets, "{name}: {said}");
        assert!(said.contains(words), "{name}: {said}");
    }
    // The other file is the site's scenario.
    assert_eq!(Path::new(CASES).read_dir().unwrap().count(), ANSWERS.len() + 1);
}

#[test]
fn a_links_rate_in_the_title_leaves_both_targets_impossible() {
    let line = format!("check {CASES}/site.toml --targets {CASES}/title-400gbps-md.md --json");
    let output = crate::command::railcast(&line);
    let answer: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    for row in 0..2 {
        assert_eq!(answer["results"][row]["target_verdict"], "impossible");
    }
}
