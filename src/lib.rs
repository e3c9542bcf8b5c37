//! railcast predicts what nccl-tests will measure on a GPU cluster, says which targets physics
//! forbids, and explains why.
//!
//! ```
//! use railcast::{Options, Scenario};
//!
//! let text = r#"
//!     node = { gpu = "h100-sxm" }
//!     rails = { count = 4, rate = "400G" }
//!     case = [{ op = "all_reduce", nodes = 2, size = "16G" }]
//! "#;
//! let report = Scenario::from_text(text, Options::default())?.predict()?;
//! let result = &report.results[0];
//! assert_eq!(result.ceiling_gbs, 375.0);
//! assert_eq!(result.bottleneck.kind, "nic");
//! # Ok::<(), railcast::Error>(())
//! ```

mod acceptance;
mod accuracy;
mod api;
mod baseline;
mod bind;
mod calibrate;
mod catalog;
mod ceiling;
mod check;
#[doc(hidden)]
pub mod cli;
mod cluster;
mod compare;
mod decide;
mod describe;
mod diagnose;
mod engine;
mod error;
mod fit;
mod history;
mod import;
mod library;
mod measure;
mod operation;
#[cfg(test)]
#[path = "../validation/paper_checks/mod.rs"]
mod paper_checks;
mod predict;
mod profile;
mod random;
mod report;
mod routing;
mod scenario;
mod schedule;
mod sweep;
#[cfg(test)]
mod testing;
mod units;

pub use acceptance::{
    Acceptance, Catch, Finding, HostStatus, HostVerdict, JudgedRun, Part, PlannedRun, Suite,
};
pub use accuracy::{Accuracy, Attempt, CaseAccuracy, Coverage, Skipped, SystemAccuracy};
pub use api::{
    Options, Scenario, Slurm, Vary, accuracy, compare, example, fit, import, import_texts,
    merge_shards, models, parse_time_us, run_shard, schema,
};
pub use baseline::{Baseline, Expected, Outlier, Peers, SlowSizes, Threshold, Withheld};
pub use calibrate::{Calibration, Estimate, NextRun, RunError};
pub use catalog::{DeviceModel, Models, SourcedFigure};
pub use check::{
    Checked, Fact, MeasuredVerdict, Need, Possibility, Runs, Standing, TargetVerdict, Unjudged,
};
pub use compare::{Comparison, Contest, Crossover, Entrant};
pub use decide::{Alternative, Decision, Letter};
pub use describe::{Description, Difference, Differences, Pfc, Rail};
pub use diagnose::{Advice, Cause, Culprit, Diagnosis, Effect, NextTest, OddRun};
pub use engine::packet::{Counters, History, PortCounters, Series};
pub use error::{Error, ErrorKind, Result};
pub use history::{Change, Changes, Track};
pub use import::{FileFindings, Imported};
pub use predict::{
    Bottleneck, Engine, Evidence, Explanation, FlowTime, LinkLoad, Prediction, Progress, SizeSweep,
    Split, Spread, Trial,
};
pub use profile::Errors;
pub use report::{Export, Render, Report};
pub use sweep::{Design, Hardware, Point, Search, Shift, Sweep};
