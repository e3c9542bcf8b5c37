//! Verdicts on the files that operators really have. `tests/cases/logs` holds one input of each
//! kind of trouble, and each test makes more of its kind.

mod acceptance;
mod bare_logs;
mod forms;
mod guesses;
mod hardware;
mod history;
mod made_up;
mod page;
mod runs;
mod thresholds;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use made_up::*;
use serde_json::Value;

/// Files, and commands run beside them.
struct Folder {
    path: PathBuf,
    _kept: Option<tempfile::TempDir>,
}

struct Answer {
    status: i32,
    json: Value,
    /// Both streams of the same command without `--json`, with no line breaks.
    text: String,
}

/// The case of `tests/cases/logs` with this number.
fn case(number: u8) -> Folder {
    let mut all = fs::read_dir("tests/cases/logs").unwrap().map(|entry| entry.unwrap());
    let is_it = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(&format!("{number:02}-"))
    };
    Folder::at(all.find(is_it).unwrap().path())
}

fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Folder {
    fn at(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), _kept: None }
    }

    fn of(files: &[(&str, &str)]) -> Self {
        let kept = tempfile::tempdir().unwrap();
        let folder = Self { path: kept.path().into(), _kept: Some(kept) };
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path.join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_railcast"));
        command.args(arguments.split_whitespace()).current_dir(&self.path);
        command
    }

    fn run(&self, arguments: &str) -> Answer {
        let plain = self.command(arguments).output().unwrap();
        let json = self.command(arguments).arg("--json").output().unwrap();
        Answer {
            status: plain.status.code().unwrap(),
            json: serde_json::from_slice(&json.stdout).unwrap_or_default(),
            text: unwrapped(&String::from_utf8([plain.stderr, plain.stdout].concat()).unwrap()),
        }
    }
}

/// Checks some texts, as the files `0.log`, `1.log` and so on.
fn check(texts: &[&str], flags: &str) -> Answer {
    ask("check", texts, flags)
}

fn ask(verb: &str, texts: &[&str], flags: &str) -> Answer {
    let folder = Folder::of(&[]);
    texts.iter().enumerate().for_each(|(index, text)| folder.write(&format!("{index}.log"), text));
    folder.run(&format!("{verb} . {flags}"))
}

impl Answer {
    /// The rows that are judged.
    fn rows(&self) -> Vec<&Value> {
        let rows = self.json["results"].as_array().unwrap_or_else(|| panic!("{}", self.text));
        rows.iter().filter(|row| !row["expected"].is_null()).collect()
    }

    fn verdicts(&self, key: &str) -> String {
        let words: Vec<&str> = self.rows().iter().filter_map(|row| row[key].as_str()).collect();
        words.join(" ")
    }

    /// The verdicts on the measurements, and the exit status that goes with them.
    #[track_caller]
    fn gives(&self, verdicts: &str) -> &Self {
        assert_eq!(self.verdicts("measured_verdict"), verdicts, "{}", self.text);
        let passes = verdicts.split(' ').all(|word| word == "healthy" || word == "mismatch");
        if self.rows().iter().all(|row| row["target_gbs"].is_null()) {
            assert_eq!(self.status, i32::from(!passes), "{}", self.text);
        }
        self
    }

    #[track_caller]
    fn targets(&self, verdicts: &str) -> &Self {
        assert_eq!(self.verdicts("target_verdict"), verdicts, "{}", self.text);
        self
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "no `{words}` in: {}", self.text);
        self
    }

    #[track_caller]
    fn omits(&self, words: &str) -> &Self {
        assert!(!self.text.contains(words), "`{words}` in: {}", self.text);
        self
    }

    #[track_caller]
    fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }
}
