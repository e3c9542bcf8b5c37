//! One module for each of the user's questions.

pub mod acceptance;
pub mod accuracy;
pub mod baseline;
pub mod calibrate;
pub mod check;
pub mod compare;
pub mod decide;
pub mod describe;
pub mod diagnose;
pub mod fit;
pub mod history;
pub mod step;
pub mod sweep;
