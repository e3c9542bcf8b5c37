//! Importing: real files, files that have been mangled, tables of targets, and the commands.

mod commands;
mod damage;
mod tables;

use std::fs::read_to_string;
use std::path::Path;

use railcast::{Imported, Options};

const MADE_UP: &str = "tests/product/import/made-up";
const COLLECTED: &str = "scenarios/collected";
/// Other people's captures, which are not ours to ship.
const SAMPLES: &str = "../shared/samples";

fn file(folder: &str, name: &str) -> String {
    read_to_string(Path::new(folder).join(name)).unwrap()
}

fn import(files: &[(&str, &str)]) -> railcast::Result<Imported> {
    railcast::import_texts(files, &Options::default())
}

/// All that a user would be shown.
fn shown(imported: railcast::Result<Imported>) -> String {
    let Ok(Imported { scenario, warnings, files, .. }) = imported else {
        return imported.unwrap_err().message().into();
    };
    files
        .into_iter()
        .flat_map(|file| file.findings)
        .chain(warnings)
        .chain([scenario])
        .collect::<Vec<_>>()
        .join("\n")
}

/// Each file of a list of answers, with the pieces that it must give.
fn answers(list: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        line.split_once(" | ").map(|(name, pieces)| (name, pieces.split(" | ").collect())).unwrap()
    })
}

fn assert_answers(folder: &str, list: &str) {
    let mut wrong = Vec::new();
    for (name, pieces) in answers(list) {
        let text = shown(railcast::import(&[Path::new(folder).join(name)], &Options::default()));
        let holds = |piece: &str| {
            piece.strip_prefix('!').map_or(text.contains(piece), |absent| !text.contains(absent))
        };
        let pieces = pieces.into_iter().chain(["!needs editing", "!not recognised"]);
        wrong.extend(pieces.filter(|piece| !holds(piece)).map(|piece| format!("{name}: {piece}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn our_own_files_give_their_answers() {
    assert_answers(MADE_UP, include_str!("made-up.txt"));
}

#[test]
fn every_real_sample_gives_its_answer() {
    let Ok(folders) = std::fs::read_dir(SAMPLES) else {
        return eprintln!("skipped: there is no {SAMPLES}");
    };
    let list = include_str!("samples.txt");
    assert_answers(SAMPLES, list);
    let is_ours = |folder: &std::path::PathBuf| {
        folder.is_dir() && !folder.ends_with("peers") && !folder.ends_with("ibroute")
    };
    for sample in folders
        .map(|entry| entry.unwrap().path())
        .filter(is_ours)
        .flat_map(|folder| folder.read_dir().unwrap())
    {
        let path = sample.unwrap().path();
        assert!(answers(list).any(|(name, _)| path.ends_with(name)), "{path:?} has no answer");
    }
}

#[test]
fn one_file_may_hold_several_commands() {
    let texts = ["ibstat.txt", "topo.txt", "targets.md"].map(|name| file(COLLECTED, name));
    let ticket = format!("Hello, is this healthy?\n\n{}\nThanks.\n", texts.join("\nand then\n\n"));
    let keys = |imported: Imported| {
        let names_a_file =
            |line: &&str| ["read.", "logs =", "tables ="].iter().any(|key| line.starts_with(key));
        let lines: Vec<&str> =
            imported.scenario.lines().filter(|line| !names_a_file(line)).collect();
        lines.join("\n").parse::<toml::Table>().unwrap()
    };
    assert_eq!(
        keys(import(&[("ticket", &ticket)]).unwrap()),
        keys(import(&[("a", &texts[0]), ("b", &texts[1]), ("c", &texts[2])]).unwrap())
    );
}

#[test]
fn sources_that_disagree_are_both_named() {
    let text = shown(import(&[
        ("first", &file(COLLECTED, "ibstat.txt")),
        ("second", &file(MADE_UP, "adapters.txt")),
    ]));
    assert!(text.contains("the Gb/s of mlx5_0 is 400 in first, but 200 in second"), "{text}");
    assert!(text.contains("add the output of `nvidia-smi -q`"), "{text}");
}

#[test]
fn sockets_in_a_log_are_a_fault_and_not_the_design() {
    let log = file(MADE_UP, "debug.log").replace("via NET/IB", "via NET/Socket");
    let text = shown(import(&[("log", &log), ("ibstat", &file(COLLECTED, "ibstat.txt"))]));
    assert!(text.contains("kind = \"tcp-fallback\"") && text.contains("link = \"ib\""), "{text}");
}

#[test]
fn a_users_text_stays_text() {
    let log = file(MADE_UP, "run.log").replace("n02", "n\"]#\\");
    let scenario =
        import(&[("run\n[[fault]]", &log)]).unwrap().scenario.parse::<toml::Table>().unwrap();
    assert_eq!(scenario["case"][0]["hosts"][1].as_str(), Some("n\"]#\\"));
    assert!(!scenario.contains_key("fault"));
}

#[test]
fn a_gpu_is_known_by_its_product_and_not_by_its_chip() {
    for (device, words) in [
        ("GH100 [H800]", "gpu = \"h800-sxm\"  # from"),
        ("GH100 [H20]", "gpu = \"h20\"  # from"),
        ("GH100 [H100 SXM5 80GB] [10de:2330]", "gpu = \"h100-sxm\"  # from"),
        ("Device [10de:2335]", "gpu = \"h200-sxm\"  # from"),
        ("GH100 [H200 NVL]", "gpu = \"h200-nvl\"  # from"),
        ("GH100 [H800 PCIe]", "gpu = \"h800-pcie\"  # from"),
        ("GA100 [A800 SXM4 80GB]", "gpu = \"a800-sxm\"  # from"),
        ("TU104GL [Tesla T4]", "gpu = \"t4\"  # from"),
        ("AD102 [GeForce RTX 4090]", "gpu = \"rtx-4090\"  # from"),
        ("GA102GL [A40]", "gpu = \"a100-pcie\"  # assumed"),
    ] {
        let line = format!("1b:00.0 3D controller: NVIDIA Corporation {device} (rev a1)");
        let text = shown(import(&[("lspci", &line)]));
        assert!(text.contains(words), "{text}");
    }
}
