//! Workbooks, models and frozen thresholds with a few bytes changed. Each gives an answer or a refusal.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use crate::*;

/// Both answers and refusals must come up, or the damage tests nothing.
fn try_damaged(name: &str, damaged: impl Fn(&mut Dice) -> Vec<u8>, is_read: fn(&Path) -> bool) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    let mut dice = Dice(23);
    let mut answers = 0;
    for _ in 0..200 {
        std::fs::write(&path, damaged(&mut dice)).unwrap();
        answers += u32::from(is_read(&path));
    }
    assert_within(answers.into(), 5.0..=195.0);
}

fn damaged_text(text: &str) -> impl Fn(&mut Dice) -> Vec<u8> {
    move |dice| {
        let mut bytes = text.as_bytes().to_vec();
        dice.damage(&mut bytes);
        bytes
    }
}

#[test]
fn a_workbook_with_damaged_xml() {
    let damaged = |dice: &mut Dice| {
        let whole = Cursor::new(include_bytes!("../cases/tables/merged_nodes.xlsx"));
        let mut whole = zip::ZipArchive::new(whole).unwrap();
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for index in 0..whole.len() {
            let mut part = whole.by_index(index).unwrap();
            let mut bytes = Vec::new();
            part.read_to_end(&mut bytes).unwrap();
            if dice.below(3) == 0 {
                dice.damage(&mut bytes);
            }
            archive
                .start_file(part.name().unwrap(), zip::write::SimpleFileOptions::default())
                .unwrap();
            archive.write_all(&bytes).unwrap();
        }
        archive.finish().unwrap().into_inner()
    };
    try_damaged("book.xlsx", damaged, |path| {
        let mut options = options("");
        options.targets = vec![path.into()];
        let imported = railcast::import(&["scenarios/collected/topo.txt".into()], &options);
        imported.map(|own| own.scenario.parse::<toml::Table>().unwrap()).is_ok()
    });
}

#[test]
fn a_damaged_config_json() {
    let config = r#"{"model_type":"mixtral","num_hidden_layers":12,"hidden_size":1024,"intermediate_size":3072,"num_attention_heads":16,"num_key_value_heads":8,"vocab_size":32000,"num_local_experts":8,"num_experts_per_tok":2}"#;
    try_damaged("config.json", damaged_text(config), |path| {
        let job = "node.gpu = 'h100-sxm'\njob = { gpus = 8, seq = 1024, global_batch = 8 }";
        let job = Scenario::from_text(job, options(&format!("job.model={}", path.display())));
        let step = job.and_then(|job| job.step());
        step.map(|own| assert!([0.0, own.low_s, own.step_s, own.high_s, 1e6].is_sorted())).is_ok()
    });
}

#[test]
fn damaged_thresholds() {
    try_damaged(
        "frozen.toml",
        damaged_text(include_str!("../promised/thresholds-1.toml")),
        |path| {
            let mut options = options("rails.count=8 case.measured_gbs=470");
            options.thresholds = Some(path.into());
            let site = Scenario::from_file("scenarios/two-nodes.toml", options);
            let report = site.and_then(|site| site.check());
            report.map(|own| assert!(own.results[0].threshold_gbs.unwrap().is_finite())).is_ok()
        },
    );
}
