//! Which of each command's arguments are files that it reads, and which it writes.

use std::path::{Path, PathBuf};

use super::arguments::{Command, Common, Sources};
use super::outputs::{Files, ending};
use crate::api::write::Kind;

impl Command {
    pub(super) fn files(&self) -> Files {
        let mut files = Files::default();
        match self {
            Self::Predict { file, run, .. } => {
                files.read([file]);
                files.add_common(&run.common);
            }
            Self::Check { sources, limits, junit, letter, run, .. } => {
                files.read(&limits.thresholds);
                files.add_sources(sources, &run.common);
                files.write(junit, Kind::Junit);
                files.write(letter, Kind::Letter);
            }
            Self::Baseline { sources, limits, exports, run, .. } => {
                files.read(&limits.thresholds);
                files.write(&exports.freeze, Kind::Frozen);
                files.add_sources(sources, &run.common);
                files.write(&exports.table, Kind::Thresholds);
                files.write(&exports.superbench, Kind::SuperBench);
                files.write(&exports.superbench_rules, Kind::SuperBenchRules);
                files.write(&exports.nhc, Kind::Nhc);
                files.write(&exports.min_bw, Kind::MinBw);
            }
            Self::Sweep { file, targets, slurm, run, .. } => {
                files.read([file]);
                files.read(&targets.tables);
                files.add_common(&run.common);
                files.shards = slurm.clone();
            }
            Self::Search { sources, prices, run, .. } => {
                files.read(prices);
                files.add_sources(sources, &run.common);
            }
            Self::Suite { files: sources, output, limits, common, .. } => {
                files.read(sources.iter().chain(&limits.thresholds));
                files.add_common(common);
                files.scenario = output.clone();
            }
            Self::Accept { files: sources, limits, retest, common, .. } => {
                files.read(sources.iter().chain(&limits.thresholds));
                files.add_common(common);
                files.write(retest, Kind::Retest);
            }
            Self::Diagnose { sources, limits, common, .. } => {
                files.read(&limits.thresholds);
                files.add_sources(sources, common);
            }
            Self::Compare { folders, common, .. } => {
                files.read(folders);
                files.add_common(common);
            }
            Self::Calibrate { sources, output, common, .. } => {
                files.add_sources(sources, common);
                files.write(output, Kind::Profile);
            }
            Self::Describe { file, other, common } => {
                files.read([file]);
                files.read(other);
                files.add_common(common);
            }
            Self::Accuracy { folder, common } => {
                files.read(folder);
                files.add_common(common);
            }
            Self::Import { files: sources, destination, targets, .. } => {
                files.read(sources);
                files.read(&targets.tables);
                files.scenario = destination.output.clone();
                files.force = destination.force;
            }
            Self::Init { destination, .. } => {
                files.scenario = destination.output.clone();
                files.force = destination.force;
            }
            // These two keep folders of their own, and guard them.
            Self::Measure { .. } | Self::Shard { .. } => {}
            Self::Models { .. }
            | Self::Schema { .. }
            | Self::Completions { .. }
            | Self::Fit { .. } => {}
        }
        files
    }
}

/// An answer may be saved from another working folder. Standard input may come from a file, which
/// is then an input too; it is only named here, never opened.
fn lasting(path: &Path) -> PathBuf {
    if path == Path::new("-") {
        return "/dev/stdin".into();
    }
    std::path::absolute(path).unwrap_or(path.into())
}

impl Files {
    fn read<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        self.inputs.extend(paths.into_iter().map(|path| lasting(path)));
    }

    fn write(&mut self, path: &Option<PathBuf>, kind: Kind) {
        if let Some(path) = path {
            self.outputs.push((path.clone(), kind));
        }
    }

    fn add_sources(&mut self, sources: &Sources, common: &Common) {
        self.read(&sources.files);
        self.read(&sources.targets.tables);
        self.add_common(common);
    }

    fn add_common(&mut self, common: &Common) {
        let outputs = &common.outputs;
        let is_png = outputs.plot.as_deref().is_some_and(|plot| ending(plot) == "png");
        self.read(&common.profile);
        self.models = common.models.as_deref().map(lasting);
        self.write(&outputs.csv, Kind::Csv);
        self.write(&outputs.html, Kind::Html);
        self.write(&outputs.markdown, Kind::Markdown);
        self.write(&outputs.plot, if is_png { Kind::Png } else { Kind::Svg });
        self.force = outputs.force;
    }
}
