//! No output loses a file of the user's.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::command::text;
use crate::output::shell;

const SITE: &str = "node.gpu = 'h100-sxm'\nrails.count = 4\n\
                    [[case]]\nnodes = 1\nsize = '1G'\ntarget_gbs = 300\nmeasured_gbs = 460\n";

/// Each output, and the files of its kind that release 0.1.0 wrote.
const OUTPUTS: [(&str, &str); 12] = [
    (
        "describe site.toml --csv out",
        "predict.csv check.csv baseline.csv sweep.csv search.csv diagnose.csv calibrate.csv \
         describe.csv differences.csv accuracy.csv",
    ),
    ("describe site.toml --html out", "page.html"),
    ("describe site.toml --markdown out", "page.md"),
    ("describe site.toml --plot out.svg", "plot.svg"),
    ("describe site.toml --plot out.png", "plot.png"),
    ("check site.toml --junit out", "junit.xml"),
    ("baseline site.toml --table out", "thresholds.csv"),
    ("baseline site.toml --superbench out", "superbench.json"),
    ("baseline site.toml --superbench-rules out", "superbench-rules.yaml"),
    ("baseline site.toml --nhc out", "nhc.conf"),
    ("baseline site.toml --min-bw out", "min-bw.txt"),
    ("calibrate site.toml -o out", "profile.toml"),
];

fn site() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("site.toml"), SITE).unwrap();
    folder
}

fn written(name: &str) -> Vec<u8> {
    fs::read(Path::new("tests/cases/written").join(name)).unwrap()
}

/// Whether a command replaces a file of this content. Its last word is that file.
#[track_caller]
fn replaces(command: &str, earlier: &[u8]) -> bool {
    let folder = site();
    let path = folder.path().join(command.rsplit(' ').next().unwrap());
    fs::write(&path, earlier).unwrap();
    let ended = shell(folder.path(), &format!("railcast {command}"));
    if !ended.status.success() {
        let message = text(&ended.stderr);
        assert!(ended.status.code() == Some(2) && message.contains("--force"), "{message}");
        assert!(ended.stdout.is_empty() && fs::read(path).unwrap() == earlier, "{command}");
    }
    ended.status.success()
}

/// A chart on a white sheet of railcast's size, with no chunk that says who drew it.
fn picture() -> Vec<u8> {
    let mut pixels = vec![255; 3 * 640 * 420];
    pixels[3 * 640 * 200..3 * 640 * 202].fill(0);
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 640, 420);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&pixels).unwrap();
    file
}

#[test]
fn an_output_replaces_a_released_file_of_its_own_kind_and_of_no_other() {
    for (command, own) in OUTPUTS {
        for entry in fs::read_dir("tests/cases/written").unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let is_own = own.split_whitespace().any(|own| own == name);
            assert_eq!(replaces(command, &written(&name)), is_own, "{command} over {name}");
        }
    }
}

#[test]
fn every_command_can_be_run_again_over_its_own_files() {
    let mut commands: Vec<String> = OUTPUTS.iter().map(|own| own.0.into()).collect();
    for verb in [
        "predict -b 1M -e 1G -f 32",
        "check",
        "baseline",
        "sweep --vary rails.count=2,4",
        "search --vary rails.count=2,4",
        "diagnose --exit-zero --set case.measured_gbs=200",
        "calibrate",
    ] {
        let outputs = "--csv a --html b --markdown c";
        commands.push(format!("{verb} site.toml {outputs} --plot d.svg"));
    }
    commands.push("check site.toml --plot d.png".into());
    for command in commands {
        let ended = shell(site().path(), &format!("railcast {command} && railcast {command}"));
        assert!(ended.status.success(), "{command}: {}", text(&ended.stderr));
    }
}

#[test]
fn a_users_file_is_replaced_only_by_force() {
    let page = String::from_utf8(written("page.md")).unwrap();
    let checks = String::from_utf8(written("nhc.conf")).unwrap();
    let texts = [
        "op,nodes,GPUs per node,size,target busbw (GB/s)\nall_reduce,2,8,8G,340\n",
        "case,op,nodes,size_bytes,busbw_gbs\n0,all_reduce,2,8,340\n",
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor)\n",
        "<!doctype html>\n<html><body>\n<div class=\"railcast\">\nMine</div>\n</body>\n</html>\n",
        &format!("{page}\nThe vendor answered on Monday.\n"),
        "<svg width=\"640\" height=\"420\" xmlns=\"http://www.w3.org/2000/svg\">\n<g/>\n</svg>\n",
        "<?xml version=\"1.0\"?>\n<testsuites><testcase classname=\"burn_in\" name=\"railcast\"/></testsuites>\n",
        "{\n  \"nccl-bw/allreduce_8589934592_busbw\": 470.5\n}\n",
        "version: v0.12\nsuperbench:\n  rules:\n    mine:\n      function: variance\n",
        &format!("{checks}* || check_gpu_count 8\n"),
        "format = 1\n[values]\n",
        SITE,
    ];
    let mut files: Vec<Vec<u8>> = texts.iter().map(|text| text.as_bytes().into()).collect();
    files.push(picture());
    for (command, _) in OUTPUTS {
        for file in &files {
            assert!(!replaces(command, file), "{command}: {}", String::from_utf8_lossy(file));
        }
        assert!(replaces(command, b""), "{command}");
        assert!(replaces(&command.replace("site.toml", "site.toml --force"), &files[0]));
    }
}

#[test]
fn a_refusal_comes_before_any_work_or_any_other_file() {
    let folder = site();
    let line = "echo mine > b; railcast predict missing.toml --csv a --html b";
    assert!(text(&shell(folder.path(), line).stderr).contains("cannot write b"));
    assert!(!folder.path().join("a").exists());
}

#[test]
fn force_replaces_no_input() {
    let folder = site();
    let shards = Path::new("tests/promised/shards-1").canonicalize().unwrap();
    let prepare = format!(
        "mkdir logs systems; cp -r '{}' shards; cp site.toml systems; ln -s site.toml link
         printf 'op,nodes,target\\nall_reduce,1,300\\n' | tee t.csv > logs/t.csv; echo 1 > p.toml",
        shards.display()
    );
    assert!(shell(folder.path(), &prepare).status.success());
    for line in [
        "predict site.toml --csv link",
        "check site.toml --targets t.csv --letter t.csv",
        "baseline site.toml logs --table logs/t.csv",
        "search site.toml --prices p.toml --csv p.toml",
        "calibrate site.toml --profile p.toml -o p.toml",
        "describe site.toml systems/site.toml --html systems/site.toml",
        "accuracy systems --csv systems/site.toml",
        "sweep shards --csv shards/sweep.json",
        "sweep shards --csv shards/shard-1.json",
        "check site.toml - --csv t.csv < t.csv",
    ] {
        let ended = shell(folder.path(), &format!("railcast {line} --force"));
        assert!(text(&ended.stderr).contains("one of the inputs"), "{line}");
    }
}

#[test]
fn a_scenario_replaces_only_an_empty_file() {
    assert!(replaces("init -o out", b""));
    assert!(!replaces("init -o out", SITE.as_bytes()));
    assert!(!replaces("import missing -o out", b"mine"));
    assert!(replaces("init --force -o out", b"mine"));
}

#[test]
fn descriptors_and_pipes_are_written_to() {
    let folder = site();
    let rails = "name,rate_gbit_s,link,near_gpu\n";
    for output in [
        "/dev/stdout >> log",
        "/dev/stderr 2>> log",
        "/dev/fd/3 3>> log",
        "/proc/self/fd/7 7>> log",
        "link >> log",
        "/dev/stdout | cat >> log",
        "pipe & cat pipe >> log; wait; test -p pipe",
    ] {
        let line = format!(
            "rm -f link pipe; ln -s /dev/stdout link; mkfifo pipe; echo earlier > log
             railcast describe site.toml --csv {output}"
        );
        assert!(shell(folder.path(), &line).status.success(), "{output}");
        let log = fs::read_to_string(folder.path().join("log")).unwrap();
        assert!(log.starts_with(&format!("earlier\n{rails}")), "{output}: {log}");
    }
    let line =
        "railcast describe site.toml --csv /dev/stdout --html /dev/null --markdown /dev/null > log";
    assert!(shell(folder.path(), line).status.success());
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert!(log.starts_with(rails) && log.contains("Library"), "{log}");
}

#[test]
fn a_letter_is_a_kind_of_its_own() {
    let command = "check site.toml --letter out";
    let sentence = "Worked out by railcast 0.1.0, from line rates alone.";
    let page = String::from_utf8(written("page.html")).unwrap();
    let html = page.replace("</div>\n</body>", &format!("<p>{sentence}</p>\n</div>\n</body>"));
    assert!(replaces(command, html.as_bytes()));
    assert!(replaces(command, format!("# Targets\n\n{sentence}\n").as_bytes()));
    assert!(replaces(command, b"Targets\n\nThey are too high. Worked out\nby railcast 0.1.0.\n"));
    assert!(!replaces(command, format!("# Targets\n\n{sentence}\n\nRegards, Kim\n").as_bytes()));
    assert!(!replaces(command, page.as_bytes()));
    assert!(!replaces("check site.toml --html out", html.as_bytes()));

    let folder = site();
    for (name, start) in [("a.html", "<!doctype"), ("a.md", "# "), ("a", "# "), ("a.txt", "")] {
        let line = format!("railcast check site.toml --letter {name} --markdown page");
        assert!(shell(folder.path(), &line).status.success());
        let letter = fs::read_to_string(folder.path().join(name)).unwrap();
        assert!(letter.starts_with(start) && !letter.contains("To repeat this"), "{name}");
        assert_eq!(letter.starts_with(['#', '<']), name != "a.txt");
        assert!(!fs::read_to_string(folder.path().join("page")).unwrap().contains("--letter"));
    }
}

#[test]
fn folders_of_runs_keep_the_users_files() {
    let folder = site();
    let run = |line: &str| shell(folder.path(), line);
    let sweep =
        "mkdir s; echo mine > s/shard-0.log; railcast sweep site.toml --vary seed=1,2 --slurm s";
    assert!(text(&run(sweep).stderr).contains("cannot write s/shard-0.log"));
    assert!(!folder.path().join("s/sweep.json").exists());

    // An output that was edited, and whose record was removed, is the user's.
    let tools =
        "mkdir -p bin; printf '#!/bin/sh\\n' | tee bin/srun > bin/all_reduce_perf; chmod +x bin/*";
    let measure =
        "PATH=$PWD/bin:$PATH railcast measure nccl site.toml --launcher srun --tests bin -o m";
    run(&format!("{tools}; {measure}"));
    let edit = "for record in $(find m -name '*.record'); do echo mine > ${record%.record}; rm $record; done";
    let refused = run(&format!("{edit}; {measure}"));
    assert!(text(&refused.stderr).contains("--force replaces it"), "{}", text(&refused.stderr));
    assert!(run("grep -rq mine m").status.success());
    assert!(!run(&format!("{measure} --force; grep -rq mine m")).status.success());
}
