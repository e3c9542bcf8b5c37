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

mod api;
mod ask;
mod base;
#[doc(hidden)]
pub mod cli;
mod measure;
mod model;
#[cfg(test)]
#[path = "../validation/paper_checks/mod.rs"]
mod paper_checks;
mod read;
mod sim;
#[cfg(test)]
mod testing;
mod write;

#[doc(hidden)]
pub use api::requests;
pub use api::{
    Options, Scenario, Slurm, Vary, accuracy, compare, example, fit, import, import_texts,
    merge_shards, models, parse_time_us, run_shard, schema, step_accuracy,
};
pub use ask::acceptance::{
    Acceptance, Catch, Finding, HostStatus, HostVerdict, JudgedRun, Part, PlannedRun, Suite,
};
pub use ask::accuracy::{
    Accuracy, Attempt, CaseAccuracy, Coverage, GroupAccuracy, Skipped, SystemAccuracy,
};
pub use ask::baseline::{Baseline, Expected, Outlier, Peers, SlowSizes, Threshold, Withheld};
pub use ask::calibrate::{Calibration, Estimate, NextRun, RunError};
pub use ask::check::{
    Checked, Fact, MeasuredVerdict, Need, Possibility, Runs, Standing, TargetVerdict, Unjudged,
};
pub use ask::compare::{Comparison, Contest, Crossover, Entrant};
pub use ask::decide::{Alternative, Decision, Letter};
pub use ask::describe::{Description, Difference, Differences, Pfc, Rail};
pub use ask::diagnose::{Advice, Cause, Culprit, Diagnosis, Effect, NextTest, OddRun};
pub use ask::history::{Change, Changes, Track};
pub use ask::step::{
    GroupVerdict, Recorded, RecordedGroup, Step, StepAccuracy, StepCall, StepErrors,
};
pub use ask::sweep::{Design, Hardware, Point, Search, Shift, Sweep};
pub use base::error::{Error, ErrorKind, Result};
pub use base::progress::Progress;
pub use model::algorithm::Algorithm;
pub use model::catalog::{DeviceModel, Models, SourcedFigure};
pub use model::cause::CauseKind;
pub use model::operation::Op;
pub use model::profile::Errors;
pub use read::{FileFindings, Imported};
pub use sim::engine::packet::{Counters, History, PortCounters, Series};
pub use sim::predict::{
    Bottleneck, BottleneckKind, Engine, Evidence, Explanation, FlapCost, FlowTime, LinkLoad,
    Prediction, Sharing, SizeSweep, Split, Spread, Trial,
};
pub use write::{Export, Render, Report};
