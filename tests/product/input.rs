//! Scenario files as people write them, well and badly.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use railcast::{ErrorKind, Render};

use crate::*;

fn refusal(text: &str, overrides: &str) -> railcast::Error {
    Scenario::from_text(text, options(overrides))
        .and_then(|scenario| scenario.predict())
        .unwrap_err()
}

#[test]
fn a_mistake_is_named_and_its_line_shown() {
    for (right, wrong, cause) in [
        ("count = 4", "cuont = 4", "unknown [rails] key `cuont`; did you mean `count`?"),
        ("[rails]", "[rail]", "did you mean `rails`?"),
        ("gpus = 8", "rate = \"400G\"", "did you mean `rails.rate`?"),
        ("gpu = \"h100-sxm\"", "gpu = \"h100-smx\"", "did you mean `h100-sxm`?"),
        ("gpu = \"h100-sxm\"", "gpu = \"H200\"", "did you mean `h200-sxm`?"),
        ("op = \"all_reduce\"", "op = \"all_reduse\"", "did you mean `all_reduce`?"),
        ("rate = \"400G\"", "rate = 400", "has no unit, so it is ambiguous"),
        ("nodes = 2", "nodes = 0", "`case.nodes` must be at least 1"),
        ("nodes = 2", "nodes = 1000000000", "past the limit of 1048576 GPUs"),
        ("nodes = 2", "nodes = 2.5", "must be a whole number"),
        ("count = 4", "count = 1000000", "past the limit of 256"),
        (
            "target_gbs = 48.90",
            "target_gbs = nan",
            "`case.target_gbs` must be a finite number above 0, not nan",
        ),
        ("target_gbs = 48.90", "target_gbs = 48,90", "not valid TOML"),
        ("size = \"16G\"", "size = -16", "is negative"),
        ("size = \"16G\"", "size = \"1025G\"", "past the limit of 1 TiB"),
        ("size = \"16G\"", "size = \u{201c}16G\u{201d}", "curly quotes"),
        ("format = 1", "format = 2", "`format` is 2, but this railcast reads format 1"),
        ("near_gpu = [0, 1, 4, 5]", "near_gpu = [0, 1, 4]", "lists 3 NICs, but `rails.count` is 4"),
        (
            "near_gpu = [0, 1, 4, 5]",
            "near_gpu = [0, 1, 4, 8]",
            "names GPU 8, but the node has GPUs 0 to 7",
        ),
        ("use_gpus = [0, 1, 4, 5]", "use_gpus = [0, 1, 4, 4]", "names one entry twice"),
        ("gpus_per_node = 8", "gpus_per_node = 9", "is 9, but `node.gpus` is 8"),
        ("measured_gbs = 47.29", "measured_us = [[8, 0]]", "must be a finite number above 0"),
    ] {
        let error = refusal(&SITE.replacen(right, wrong, 1), "");
        let line = SITE.lines().position(|line| line.starts_with(right)).unwrap() + 1;
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(error.message().contains(cause), "{error}");
        assert!(error.to_string().contains(&format!("line {line}: {wrong}")), "{error}");
    }
}

#[test]
fn keys_that_disagree_are_refused() {
    for (overrides, cause) in [
        ("fabric.nodes=1", "the case has 2 nodes, but `fabric.nodes` is 1"),
        ("rails.count=0", "2 nodes need NICs"),
        ("fabric.tiers=1", "too few"),
        ("node.gpu=l40s node.interconnect=nvswitch", "has only PCIe"),
        ("rails.count", "is not KEY=VALUE"),
        ("rails.count.x=1", "is not a table"),
    ] {
        assert!(refusal(SITE, overrides).message().contains(cause), "{}", refusal(SITE, overrides));
    }
    for (keys, cause) in [
        ("hosts = ['a']", "lists 1, but `case.nodes` is 2"),
        ("sizes = [8]", "cannot both"),
        ("measured_us = [[8, 1]]", "does not match"),
    ] {
        assert!(refusal(&(site_hardware() + keys), "").message().contains(cause), "{keys}");
    }
    assert!(refusal("format = 7\nwormholes = 2", "").message().contains("`format` is 7"));
    assert!(refusal("", "").message().contains("`node.gpu` is missing"));
    assert!(refusal("node.gpu = 'h20'", "").message().contains("nothing to predict"));
}

#[test]
fn what_is_not_built_is_refused_and_never_ignored() {
    for overrides in ["case.op=hypercube", "case.op=alltoall case.nodes=2048 case.shortcuts=none"] {
        let error = refusal(SITE, overrides);
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{overrides}");
        assert!(error.message().contains("unsupported"));
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_the_clean_one() {
    let folder = tempfile::tempdir().unwrap();
    let results = |bytes: &[u8]| {
        let path = folder.path().join("集群 1.toml");
        std::fs::write(&path, bytes).unwrap();
        Scenario::from_file(path, options("")).unwrap().predict().unwrap().results
    };
    let clean = results(SITE.as_bytes());
    let windows = format!("\u{feff}{}", SITE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(results(&utf16), clean);
    assert_eq!(results(&[b"# caf\xe9\n", SITE.as_bytes()].concat()), clean);
    for variant in [
        windows,
        SITE.replace("2 x 8 H100", "验收 Приёмка قبول 🚄"),
        SITE.replace(" = ", "\t=   ").replace('\n', "  \n\n\t"),
        SITE.replace(" = ", "\u{a0}=\u{3000}"),
        SITE.replace("\"400G\"", "' 400 Gb/s'").replace("\"16G\"", "'16 GiB'"),
        SITE.replace("h100-sxm", "H100 SXM")
            .replace("all_reduce", "AllReduce")
            .replace("\"ib\"", "'InfiniBand'"),
        SITE.replace("[node]", "[Node]")
            .replace("near_gpu =", "Near-GPU =")
            .replace("\"5\"", "5")
            .replace("nodes = 2", "nodes = '2'"),
    ] {
        assert_eq!(results(variant.as_bytes()), clean);
    }
}

#[test]
fn later_overrides_win() {
    let text = site_hardware()
        + "env = { NCCL_ALGO = 'Tree' }\nset = { 'rails.count' = 2, rails.rate = '200G' }";
    let result = |overrides| scenario(&text, overrides).predict().unwrap().results.remove(0);
    assert_eq!((result("").ceiling_gbs, result("").algorithm.as_str()), (93.75, "Tree"));
    assert_eq!(result("rails.count=1 rails.count=3").ceiling_gbs, 140.625);
    assert_eq!(result("library.env.NCCL_ALGO=Ring").algorithm, "Ring");
}

#[test]
fn defaults_are_listed() {
    let assumed = on_site("").assumed;
    assert!(
        assumed.contains(&"fabric.routing".into()) && !assumed.contains(&"fabric.placement".into())
    );
}

#[test]
fn users_text_stays_text_and_is_quoted_briefly() {
    let long = refusal(&format!("{} = 1", "x".repeat(5000)), "").to_string();
    assert!(!long.contains(&"x".repeat(201)));
    let text = scenario(&SITE.replace("2 x 8", "\\u001b[2J"), "").check().unwrap().to_text();
    assert!(!text.contains('\u{1b}'));
    assert_eq!(refusal(&format!("name = {}", "[".repeat(100_000)), "").kind(), ErrorKind::BadInput);
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_gives_an_answer_or_a_refusal(at in 0..SITE.len(), cut in 0..12usize, text in "[-0-9a-zA-Z\\[\\]=\"., \n]{0,2}") {
        let damaged = format!("{}{text}{}", &SITE[..at], &SITE[(at + cut).min(SITE.len())..]);
        if let Err(error) = Scenario::from_text(&damaged, options("case.shortcuts=sample")).and_then(|scenario| scenario.check()) {
            prop_assert_ne!(error.kind(), ErrorKind::Failed);
        }
    }
}
