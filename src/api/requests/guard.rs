//! The files that a command is asked to write, and what keeps them from replacing the user's.

use std::fs;
use std::path::{Path, PathBuf};

use crate::api::files::write::{self, OutputKind};
use crate::api::files::{Source, holds_scenario};
use crate::api::inputs::is_read;
use crate::measure::is_bookkeeping;
use crate::{Error, Options, Result};

const PLAN: &str = "sweep.json";

fn unwritable(path: &Path, why: &str) -> Error {
    Error::bad_input(format!("cannot write {}: {why}", path.display()))
}

pub fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// One name for a file that need not exist yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    let in_folder = || {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_folder)
}

/// Whether it is named as a Slurm sweep's tasks name their results and logs.
fn is_named_as_shard(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_numbered = stem.strip_prefix("shard-").is_some_and(|rest| rest.parse::<usize>().is_ok());
    is_numbered && ["json", "log"].contains(&ending(path).as_str())
}

/// What a command reads and writes.
#[derive(Clone, Default)]
pub struct Guard {
    /// Guard and folders.
    pub inputs: Vec<PathBuf>,
    pub models: Option<PathBuf>,
    pub outputs: Vec<(PathBuf, OutputKind)>,
    /// The output of `import`, `init` and `suite`. People edit scenarios, so none counts as railcast's own.
    pub scenario: Option<PathBuf>,
    pub shards: Option<PathBuf>,
    pub force: bool,
}

/// An answer may be saved from another working folder. Standard input may come from a file, which
/// is then an input too; it is only named here, never opened.
fn lasting(path: &Path) -> PathBuf {
    if path == Path::new("-") {
        return "/dev/stdin".into();
    }
    std::path::absolute(path).unwrap_or(path.into())
}

impl Guard {
    /// Of a question that reads these, and the files that `options` name.
    pub fn reading(sources: &[Source], options: &Options) -> Self {
        let mut guard = Self { models: options.models.as_deref().map(lasting), ..Self::default() };
        let named = options.targets.iter().chain(&options.profile).chain(&options.thresholds);
        for path in sources.iter().filter_map(Source::path).chain(named.map(PathBuf::as_path)) {
            guard.add_input(path);
        }
        guard
    }

    pub fn add_input(&mut self, path: &Path) {
        self.inputs.push(lasting(path));
    }

    pub fn add_output(&mut self, path: &Option<PathBuf>, kind: OutputKind) {
        self.outputs.extend(path.clone().map(|path| (path, kind)));
    }

    /// Refuses outputs that could not be written, or would replace a file that is to be kept.
    pub fn check(&self) -> Result<()> {
        let mut taken = Vec::new();
        for (path, kind) in &self.outputs {
            if matches!(kind, OutputKind::Svg) && ending(path) != "svg" {
                let message = format!("the plot {} must end in .svg or .png", path.display());
                return Err(Error::bad_input(message));
            }
            self.check_output(path, *kind, self.force)?;
            if let Some(place) = resolved(path).filter(|_| !write::is_stream(path)) {
                if taken.contains(&place) {
                    return Err(unwritable(path, "two outputs have that name"));
                }
                taken.push(place);
            }
        }
        if let Some(path) = &self.scenario {
            self.check_is_no_input(path)?;
            if resolved(path).is_some_and(|place| taken.contains(&place)) {
                return Err(unwritable(path, "two outputs have that name"));
            } else if !self.force && write::holds_something(path) {
                return Err(write::exists(path));
            }
        }
        match &self.shards {
            Some(folder) if !self.force => check_folder_of_shards(folder),
            _ => Ok(()),
        }
    }

    pub fn check_output(&self, path: &Path, kind: OutputKind, force: bool) -> Result<()> {
        self.check_is_no_input(path)?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        if path.is_dir() {
            return Err(unwritable(path, "it is a folder"));
        } else if folder.is_some_and(|folder| !folder.is_dir()) {
            return Err(unwritable(path, "its folder does not exist"));
        } else if !write::holds_something(path) {
            return Ok(());
        }
        // The readers of tools' output do not know these, but other parts of a command read them.
        let is_other_input = || {
            holds_scenario(path)
                || is_bookkeeping(path)
                || is_named_as_shard(path)
                || path.ends_with(PLAN)
        };
        if self.is_in_input_folder(path) && is_other_input() {
            Err(unwritable(path, "it is one of the inputs"))
        } else if force || kind.is_in(path) {
            Ok(())
        } else if holds_scenario(path) {
            Err(unwritable(path, "it holds a scenario; --force replaces it"))
        } else {
            let why = format!(
                "it exists, and is not {} that railcast wrote; --force replaces it",
                kind.name()
            );
            Err(unwritable(path, &why))
        }
    }

    fn check_is_no_input(&self, path: &Path) -> Result<()> {
        let options = Options { models: self.models.clone(), ..Options::default() };
        if is_read(path, &self.inputs, &options) {
            return Err(unwritable(path, "it is one of the inputs"));
        }
        Ok(())
    }

    fn is_in_input_folder(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        let mut folders = self.inputs.iter().filter_map(|input| input.canonicalize().ok());
        folders.any(|folder| path.starts_with(folder))
    }
}

/// A folder with a plan is a sweep's own. In any other, the tasks would replace files of their names.
fn check_folder_of_shards(folder: &Path) -> Result<()> {
    if folder.join(PLAN).exists() {
        return Ok(());
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    for path in paths.iter().filter(|path| is_named_as_shard(path) && write::holds_something(path))
    {
        let result = fs::read(path.with_extension("json")).unwrap_or_default();
        if !result.starts_with(b"{\"format\":1,\"mark\":\"") {
            let why =
                "it exists, and is not from a sweep of railcast's; use a new folder, or --force";
            return Err(unwritable(path, why));
        }
    }
    Ok(())
}
