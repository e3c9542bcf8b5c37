//! `measure` on a machine that may have nothing to measure. tests/testbed has the rest.

use std::fs::{read_to_string, write};

use crate::command::{json, railcast, text};

const SITE: &str = "scenarios/reference-site.toml";

#[test]
fn a_dry_run_prints_exact_commands_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let commands = |more: &str| {
        json(&format!(
            "measure nccl {SITE} --dry-run --tests build -o {} {more}",
            folder.path().display()
        ))["commands"]
            .clone()
    };
    assert_eq!(
        commands("--launcher mpirun --hosts a,b,c")[2]
            .as_str()
            .unwrap()
            .replace(" -x LD_LIBRARY_PATH", ""),
        "mpirun -np 8 --map-by ppr:4:node --bind-to none --host a:4,b:4 env 'CUDA_DEVICE_ORDER=PCI_BUS_ID' 'CUDA_VISIBLE_DEVICES=0,1,4,5' \
         'NCCL_NET_GDR_LEVEL=5' build/all_reduce_perf -b 17179869184 -e 17179869184 -f 2 -g 1 -w 5 -n 20 -c 1 -d float -o sum"
    );
    assert!(
        commands("--launcher srun --set library.env.NCCL_X=$(id)")[0]
            .as_str()
            .unwrap()
            .contains(" 'NCCL_X=$(id)' ")
    );
    let styled = commands(
        "--launcher mpirun --set case.gpus_per_thread=4 --set case.cuda_graphs=true --set case.buffers=symmetric",
    );
    let styled = styled[3].as_str().unwrap();
    assert!(styled.contains("-np 4 --map-by ppr:2:node") && styled.contains(" -g 4 "), "{styled}");
    assert!(styled.ends_with(" -G 1 -R 2"), "{styled}");
    assert_eq!(commands("--pairs --hosts n[1-5]").as_array().unwrap().len(), 8 * 10);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn what_is_missing_or_wrong_is_said() {
    for (arguments, words) in [
        (format!("nccl {SITE} --tests nowhere"), "make MPI=1"),
        (format!("nccl {SITE} --dry-run --hosts a;id,b"), "not the name of a host"),
        (format!("nccl {SITE} --dry-run --hosts=-oProxyCommand,b"), "not the name of a host"),
        (format!("nccl {SITE} --dry-run --hosts a"), "needs 2 nodes"),
        (format!("nccl {SITE} --dry-run --set library.name=textbook"), "none of the cases"),
        (format!("nccl {SITE} --dry-run --set case.dtype=int16"), "NCCL has no int16"),
        (format!("nccl {SITE} --dry-run --launcher kubernetes"), "--container"),
        (
            format!("nccl {SITE} --dry-run --container x --runtime pyxis --launcher mpirun"),
            "needs --launcher srun",
        ),
        (format!("fleet {SITE}"), "--hosts"),
        ("reduction -e 1G".into(), "limit of 100 MiB"),
        (
            "rdma --rails none -b 0".into(),
            if cfg!(feature = "rdma") { "sizes must rise" } else { "--features rdma" },
        ),
    ] {
        let output = railcast(&format!("measure {arguments}"));
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains(words),
            "{arguments}: {}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_folder_resumes_is_imported_and_shows_damage() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path().display();
    assert!(
        json(&format!("measure host -o {at}"))["runs"].to_string().contains("network plugin: ")
    );
    let resumed = |largest: &str| {
        json(&format!("measure reduction -e {largest} -o {at}"))["runs"].as_array().unwrap().clone()
    };
    let file = resumed("1K")[0]["file"].as_str().unwrap().to_owned();
    assert_eq!(read_to_string(&file).unwrap().lines().count(), 1 + 15 * 2 * 3);
    assert_eq!(
        resumed("4K").iter().map(|run| run["resumed"].clone()).collect::<Vec<_>>(),
        [true, false]
    );
    let imported = railcast(&format!("import {at}"));
    assert!(
        imported.status.success() && !text(&imported.stderr).contains("not recognised"),
        "{}",
        text(&imported.stderr)
    );
    write(&file, "edited").unwrap();
    assert!(
        text(&railcast(&format!("import {at}")).stderr).contains("changed since it was measured")
    );
    write(folder.path().join("railcast-measurements.json"), r#"{"format": 3}"#).unwrap();
    assert!(text(&railcast(&format!("measure host -o {at}")).stderr).contains("its format is 3"));
}

/// The runs of a `measure` command whose `srun` and `nvidia-smi` only print a file.
#[cfg(unix)]
pub fn runs_printing(file: &str, arguments: &str, folder: &tempfile::TempDir) -> serde_json::Value {
    let stand_ins = std::path::absolute("tests/product/measure-stand-in").unwrap();
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_railcast"))
        .args(format!("measure {arguments} --json -o").split_whitespace())
        .arg(folder.path())
        .env("PATH", format!("{}:{}", stand_ins.display(), std::env::var("PATH").unwrap()))
        .env("STAND_IN_PRINTS", file)
        .output()
        .unwrap();
    serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["runs"].take()
}

#[cfg(unix)]
#[test]
fn a_run_that_failed_with_exit_status_0_can_be_retried() {
    const LOG: &str = "tests/product/import/made-up/run.log";
    let folder = tempfile::tempdir().unwrap();
    let site = folder.path().join("site.toml");
    write(&site, "node.gpu = 'h100-sxm'\nrails.count = 8\ncase = [{ nodes = 2 }]").unwrap();
    for (file, more, status, resumed) in [
        ("/dev/null", "", "failed", false),
        (LOG, "", "failed", true),
        (LOG, "--retry-failed", "ok", false),
        ("/dev/null", "--retry-failed", "ok", true),
    ] {
        let arguments = format!(
            "nccl {} --tests tests/testbed/stand-in --launcher srun --repeats 1 {more}",
            site.display()
        );
        let run = &runs_printing(file, &arguments, &folder)[0];
        assert!(run["status"] == status && run["resumed"] == resumed, "{file} {more}: {run}");
    }
}

#[cfg(unix)]
#[test]
fn a_snapshot_tries_a_tool_that_failed_again() {
    let folder = tempfile::tempdir().unwrap();
    let sees_gpus =
        |file: &str| runs_printing(file, "host", &folder).to_string().contains("nvidia-smi-q");
    assert_eq!(
        ["missing", "tests/product/import/made-up/gpus.txt", "missing"].map(sees_gpus),
        [false, true, true]
    );
}

/// Its figures are those of an emulator and of a stand-in.
#[test]
fn a_folder_of_format_1_opens_whole() {
    const FOLDER: &str = "tests/promised/measurements-1";
    let imported = json(&format!("import {FOLDER}")).to_string();
    for piece in ["peak 0.2622 Gb/s at 64 KiB", "[1073741824, 26843.55]", "it printed no table"] {
        assert!(imported.contains(piece), "{piece}");
    }
    let checked = railcast(&format!("check {SITE} {FOLDER}"));
    assert!(
        text(&checked.stderr).contains("RDMA reaches 0.3 Gb/s")
            && text(&checked.stdout).contains("1 failed")
    );
}

/// Its figures are those of an emulator.
#[test]
fn a_folder_of_format_2_opens_whole() {
    let imported = json("import tests/promised/measurements-2").to_string();
    for piece in ["by Read: 69.11 us", "by Write: 61.05 us", "a job for Kubernetes"] {
        assert!(imported.contains(piece), "{piece}");
    }
}
