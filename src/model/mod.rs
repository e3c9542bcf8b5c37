//! What exists: the catalog, scenarios, fitted profiles, the cluster, its routes and its ceiling.

pub mod adapter_list;
pub mod algorithm;
pub mod catalog;
pub mod cause;
pub mod ceiling;
pub mod cluster;
pub mod operation;
pub mod profile;
pub mod routing;
pub mod scenario;
pub mod trace;
