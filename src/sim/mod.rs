//! What happens: workloads, libraries' schedules, engines, shortcuts and predictions.

pub mod bind;
pub mod engine;
pub mod library;
pub mod predict;
pub mod reduce;
pub mod run;
pub mod schedule;
pub mod site;
pub mod step;
pub mod workload;
