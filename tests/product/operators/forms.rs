//! The forms in which a log arrives.

use std::io::Write;
use std::process::Stdio;

use super::*;

const NICS: &str = "--set rails.count=8 --set rails.rate=400G";

fn ring(hosts: &str, busbw: f64) -> String {
    run("all_reduce", hosts, 8, busbw).info("NCCL_ALGO set by environment to Ring").log()
}

fn prefixed(prefix: &str, log: &str) -> String {
    log.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn packed(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn prose_is_no_table_and_ends_nothing() {
    case(5).run("check files").gives("healthy").says("files/notes.txt");
    for prose in [
        "The required setup is below.\nUnidirectional P2P bandwidth (GB/s)\n   D\\D 0 1\n 0 2500.1 370.2\n 1 371.0 2498.7\n",
        "We expected more.\nbandwidth was 12 on 2 nodes\n65536 5000 11.2 11.1 0.02\n",
        "| minimum driver | bandwidth class |\n|---|---|\n| 535 | 4 |\n",
    ] {
        check(&[prose, &ring("a b", 345.0)], NICS).gives("healthy").targets("");
        check(&[&(prose.to_owned() + &ring("a b", 345.0))], NICS).gives("healthy").targets("");
    }
}

#[test]
fn a_packed_log_and_standard_input_are_read() {
    let (log, folder) = (ring("a b", 345.0), Folder::of(&[]));
    folder.write("run.log.gz", packed(&log));
    folder.run(&format!("check run.log.gz {NICS}")).gives("healthy");
    for bytes in [packed(&log), log.into_bytes()] {
        let mut command = folder.command(&format!("check - {NICS}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        let text = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(text.contains("1 healthy") && text.contains("standard input"), "{text}");
    }
}

#[test]
fn prefixes_are_taken_off() {
    for prefix in [
        "[pod/nccl-launcher-x7k2p/launcher] ",
        "[pod/nccl-launcher-x7k2p/launcher] 2026-05-04T10:00:00.123456789Z ",
        "launcher-1  | ",
        "logs/run.log:",
        "logs/run.log:17:",
    ] {
        check(&[&prefixed(prefix, &ring("a b", 345.0))], NICS).gives("healthy");
    }
    let grepped = prefixed("ring.log:", &ring("a b", 345.0))
        + &prefixed("plain.log:", &run("all_reduce", "c d", 8, 345.0).log());
    check(&[&grepped], NICS).gives("healthy slow").says("plain.log");
}

#[test]
fn a_whole_ticket_is_read() {
    let table =
        "| Knoten | GPUs pro Knoten | all_reduce Ziel (GB/s) |\n|---|---|---|\n| 2 | 8 | 450 |\n";
    let ticket = format!(
        "# 验收问题 (400Gb/s)\n\nDer Lieferant verspricht 400 Gb/s pro Karte.\n\n{table}\n拓扑如下:\n```\n{}```\n\n```\n{}```\n测试结果:\n```\n{}```\n请问正常吗?\n",
        matrix(8, "NV18", &[0, 2, 4, 6]),
        ibstat(4, 400),
        run("all_reduce", "a b", 8, 352.0).log()
    );
    check(&[&ticket], "").gives("healthy").targets("impossible");
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_its_cause() {
    let json = run("all_reduce", "c d", 8, 470.0).json().to_string();
    let folder =
        Folder::of(&[("good.log", &ring("a b", 345.0)), ("cut.json", &json[..json.len() / 2])]);
    folder.write("cut.log.gz", &packed(&ring("e f", 345.0))[..200]);
    folder.write("book.xlsx", b"PK\x03\x04 and no more");
    let answer = folder.run(&format!("check . {NICS}"));
    check(&[""], "").exits(2).says("./0.log is empty");
    let as_text = json.replace("\"size\":8589934592", "\"size\":\"8G\"");
    check(&[&ring("a b", 345.0), &as_text], NICS)
        .gives("healthy")
        .says("1.log: its JSON is cut short or broken");
    answer.gives("healthy").omits("not recognised");
    answer
        .says("cut.json: ")
        .says("JSON")
        .says("cut.log.gz: it is skipped")
        .says("book.xlsx: it is skipped");
}
