//! Refusals past the limits, which must come before the memory is taken.

use std::io::{Cursor, Write};
use std::process::Command;

use crate::*;

const SITE_FILE: &str = "scenarios/reference-site.toml";

#[track_caller]
fn assert_refused(arguments: &str, limit: &str) {
    let script = format!("ulimit -v 2097152; exec {} {arguments}", env!("CARGO_BIN_EXE_railcast"));
    let output = Command::new("sh").args(["-c", &script]).output().unwrap();
    let message = command::text(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(output.status.code(), Some(2), "{arguments}: {message}");
    assert!(message.contains("limit") && message.contains(limit), "{arguments}: {message}");
}

#[test]
fn what_is_too_large_or_endless_is_refused() {
    for (flags, limit) in [
        ("--set case.nodes=1000000000", "1048576 GPUs"),
        ("--set case.size=1024T", "1 TiB"),
        ("--set rails.count=1000000", "256"),
        ("--set case.nodes=100000 --set fabric.switch_ports=4096 --set fabric.tiers=8", "cables"),
    ] {
        assert_refused(&format!("predict {SITE_FILE} {flags}"), limit);
    }
    for vary in ["case.nodes=1..1000000000000", "seed=1..999999 --vary case.nodes=1..999999"] {
        assert_refused(&format!("sweep {SITE_FILE} --vary {vary}"), "1000000");
    }
    assert_refused("predict /dev/zero", "64 MiB");
    assert_refused("import /dev/zero", "16 MiB");
}

#[test]
fn a_run_too_long_for_its_engine_is_refused_before_it_is_planned() {
    let largest = format!("predict {SITE_FILE} --set case.nodes=131072 --set case.gpus_per_node=8");
    for op in ["all_reduce", "all_gather", "broadcast", "sendrecv"] {
        assert_refused(&format!("{largest} --set case.op={op} --engine packet"), "--max-hops");
    }
    assert_refused(&format!("{largest} --set case.op=alltoall --engine packet"), "8192 GPUs");
    assert_refused(
        &format!("{largest} --set case.op=alltoall --set fabric.routing=flowlet"),
        "(its routing is by flowlets) past the limit of 8192 GPUs",
    );
    assert_refused(&format!("{largest} --set case.op=reduce --engine slice"), "32768");
}

#[test]
fn files_that_list_too_much_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let list = |count: usize, entry: fn(usize) -> String| (0..count).map(entry).collect::<String>();
    let faults = |entries: String| format!("fault = [{entries}]\nfabric.nodes = 5000\n{HOSTS}");
    let cables = list(4097, |n| format!("{{ from = 's', to = 't{n}', count = 4096 }},"));
    for (text, limit) in [
        (format!("name = {}", "[".repeat(1 << 20)), "80 levels"),
        (faults(list(65_537, |_| "{ kind = 'acs' },".into())), "65536 faults"),
        (faults(list(257, |n| format!("{{ kind = 'acs', at = '{n}us' }},"))), "256 different"),
        (
            faults(list(4097, |n| {
                format!("{{ kind = 'straggler', node = {n}, delay = '{n}us' }},")
            })),
            "4096 kinds",
        ),
        (format!("fabric.links = [['node0', 's'], {cables}]\n{HOSTS}"), "cables"),
    ] {
        let path = folder.path().join("scenario.toml");
        std::fs::write(&path, text).unwrap();
        assert_refused(&format!("predict {}", path.display()), limit);
    }
}

#[test]
fn a_small_file_that_unpacks_past_a_limit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let packed = |text: &str| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        packer.write_all(text.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    // Files of gzip may be joined end to end.
    let lines = packed(&"NCCL INFO hello\n".repeat(1 << 16)).repeat(4200);
    let letters = packed(&"a".repeat(1 << 20)).repeat(3000);
    let long_value = [packed("{\"traceEvents\": [{\"name\": \""), letters].concat();
    let mut workbook = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let quickly = zip::write::SimpleFileOptions::default().compression_level(Some(1));
    workbook.start_file("xl/sharedStrings.xml", quickly).unwrap();
    workbook.write_all(&vec![b' '; 129 << 20]).unwrap();
    for (bytes, command, limit) in [
        (lines.clone(), "import", "4 GiB"),
        (lines, "step scenarios/two-nodes.toml", "4 GiB"),
        (long_value, "step scenarios/two-nodes.toml", "16 MiB"),
        (
            workbook.finish().unwrap().into_inner(),
            "check scenarios/two-nodes.toml --targets",
            "128 MiB",
        ),
    ] {
        let path = folder.path().join("packed");
        std::fs::write(&path, bytes).unwrap();
        assert_refused(&format!("{command} {}", path.display()), limit);
    }
}

#[test]
fn a_large_archive_that_is_no_workbook_is_not_called_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("logs.zip");
    let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
    let quickly = zip::write::SimpleFileOptions::default().compression_level(Some(1));
    archive.start_file("node1.log", quickly).unwrap();
    archive.write_all(&vec![b' '; 129 << 20]).unwrap();
    archive.finish().unwrap();
    let error = railcast::import(&[path], &options("")).unwrap_err();
    assert!(!error.message().contains("128 MiB"), "{error}");
}

#[test]
fn the_other_files_of_a_command_have_limits_too() {
    assert_refused(&format!("check {SITE_FILE} --thresholds /dev/zero"), "64 MiB");
    assert_refused(&format!("search {SITE_FILE} --prices /dev/zero"), "64 MiB");
    assert_refused(&format!("suite {SITE_FILE} --hosts 'n[1-99999]'"), "16384");
    assert_refused("step scenarios/jobs/llama3-405b.toml --set job.pp=2048", "1024");
}
