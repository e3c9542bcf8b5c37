//! Units, ids, errors and seeded randomness.

pub mod error;
pub mod names;
pub mod pairs;
pub mod progress;
pub mod random;
pub mod units;
