//! Files and streams: whole or not at all, and the same every time.

mod pages;

use std::path::Path;
use std::process::{Command, Output};

use crate::command::text;

pub fn shell(folder: &Path, line: &str) -> Output {
    let script = format!(
        "railcast() {{ '{}' \"$@\"; }}; set -o pipefail; {line}",
        env!("CARGO_BIN_EXE_railcast")
    );
    Command::new("bash").args(["-c", &script]).current_dir(folder).output().unwrap()
}

fn folder_with_site() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    assert!(shell(folder.path(), "railcast init reference-site -o site.toml").status.success());
    folder
}

const VERBS: [&str; 8] = [
    "predict -b 8 -e 1G -f 8 --explain",
    "check --exit-zero",
    "baseline",
    "sweep --vary fabric.routing=ecmp,adaptive",
    "search",
    "diagnose --exit-zero --set case.measured_gbs=12",
    "calibrate",
    "describe",
];

#[test]
fn every_answer_is_the_same_on_one_thread_and_on_two_and_fits_a_terminal() {
    let folder = folder_with_site();
    for verb in VERBS {
        let [one, two] = [1, 2].map(|threads| {
            let line = format!("export RAYON_NUM_THREADS={threads}; railcast {verb} site.toml --json --html {threads}.html --csv {threads}.csv && cat {threads}.*");
            shell(folder.path(), &line)
        });
        assert!(one.status.success() && one == two, "{verb}");
        let shown = shell(folder.path(), &format!("NO_COLOR=1 railcast {verb} site.toml")).stdout;
        assert_eq!(
            text(&shown).lines().find(|line| line.chars().count() > 100 || line.contains('\x1b')),
            None
        );
    }
}

#[test]
fn a_full_disk_or_a_kill_damages_no_earlier_file() {
    let folder = folder_with_site();
    // Past the limit on a file's size, a write kills the process; or fails, if that signal is ignored.
    for (trap, status) in [("trap '' XFSZ;", 3), ("", 128 + 25)] {
        for output in [
            "check site.toml --force --html",
            "calibrate site.toml --force -o",
            "sweep site.toml --force --csv",
            "init --force -o",
        ] {
            let line = format!(
                "echo earlier > out; ({trap} ulimit -f 0; railcast {output} out > /dev/null); status=$?; cat out; exit $status"
            );
            let ended = shell(folder.path(), &line);
            assert_eq!(
                (ended.status.code(), text(&ended.stdout)),
                (Some(status), "earlier\n"),
                "{output}"
            );
        }
    }
}

#[test]
fn an_output_never_replaces_an_input() {
    let folder = folder_with_site();
    for line in [
        "calibrate site.toml -o ./site.toml",
        "predict site.toml --csv site.toml",
        "init -o site.toml",
        "predict site.toml --plot a.pdf",
    ] {
        assert_eq!(
            shell(folder.path(), &format!("railcast {line}")).status.code(),
            Some(2),
            "{line}"
        );
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("site.toml")).unwrap(), crate::SITE);
}

#[test]
fn an_output_replaces_no_input_in_a_folder_and_no_other_output() {
    let folder = folder_with_site();
    let run = |line: &str| shell(folder.path(), line);
    let shards = Path::new("tests/promised/shards-1").canonicalize().unwrap();
    run(&format!(
        "mkdir logs own; cp -r '{}' shards; printf 'op,nodes,target\\nall_reduce,2,300\\n' > logs/a.csv
         printf '[gpu.h100-sxm.links]\\nvalue = 12\\nsource = \"x\"' > own/a.toml",
        shards.display()
    ));
    for (line, why) in [
        ("baseline site.toml logs --table logs/a.csv", "one of the inputs"),
        ("import logs -o logs/a.csv --force", "one of the inputs"),
        ("predict site.toml --models own --csv own/a.toml", "one of the inputs"),
        ("predict site.toml --csv a --html logs/../a", "two outputs"),
        ("sweep shards --csv site.toml", "holds a scenario"),
        ("sweep shards --plot a.txt", "must end in"),
        ("sweep shards --set rails.count=1", "merged as it was run"),
        ("sweep shards --vary seed=1,2", "merged as it was run"),
    ] {
        let ended = run(&format!("railcast {line}"));
        assert!(ended.status.code() == Some(2) && text(&ended.stderr).contains(why), "{line}");
    }
    let allowed = "echo earlier > logs/page; railcast baseline site.toml logs --html logs/page --force && \
                   railcast sweep shards --csv a";
    assert!(run(allowed).status.success());
    let collected = Path::new("scenarios/collected").canonicalize().unwrap();
    let import = "railcast import c -o c/site.toml --force";
    assert!(
        run(&format!("cp -r '{}' c && {import} && {import}", collected.display())).status.success()
    );
}

#[test]
fn notes_are_wrapped_on_a_terminal_and_whole_in_a_log() {
    let folder = folder_with_site();
    let line = format!("'{}' predict site.toml > /dev/null", env!("CARGO_BIN_EXE_railcast"));
    let logged = shell(folder.path(), &line).stderr;
    let shown = shell(folder.path(), &format!("script -qec \"{line}\" /dev/null")).stdout;
    let widest = |bytes| text(bytes).lines().map(str::len).max().unwrap();
    assert!(widest(&logged) > 100 && widest(&shown) <= 100);
    assert!(text(&logged).split_whitespace().eq(text(&shown).split_whitespace()));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let ended =
        shell(folder_with_site().path(), "railcast predict site.toml -b 8 -e 8G --json | head -1");
    assert!(
        ended.status.success()
            && text(&ended.stderr).lines().all(|line| line.starts_with("note: "))
    );
}

#[test]
fn every_command_has_an_example() {
    for command in railcast::cli::flags().iter().filter(|line| !line.contains(" -")) {
        let help = shell(Path::new("."), &format!("{command} --help")).stdout;
        assert!(text(&help).contains("Example: "), "{command}");
    }
}
