//! A scratch folder in which to run the command.

use std::process::{Command, Output};

use serde_json::Value;

pub const RAILCAST: &str = env!("CARGO_BIN_EXE_railcast");
pub const STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/testbed/stand-in");

pub struct Bench(pub tempfile::TempDir);

pub fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[track_caller]
pub fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", errors(output)))
}

pub fn column(answer: &Value, list: &str, key: &str) -> Vec<Value> {
    answer[list].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// Whether any process's command line has these words.
pub fn is_running(words: &str) -> bool {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).replace('\0', " ").contains(words))
}

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A line of shell, in which `railcast` is the command.
    pub fn command(&self, line: &str) -> Command {
        let folder = std::path::Path::new(RAILCAST).parent().unwrap().display();
        let mut shell = Command::new("bash");
        shell
            .args(["-c", line])
            .current_dir(&self.0)
            .env("STAND_INS", STAND_INS)
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        shell
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    pub fn read(&self, file: &Value) -> String {
        std::fs::read_to_string(self.0.path().join(file.as_str().unwrap())).unwrap()
    }
}
