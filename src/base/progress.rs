//! How a caller follows a long run, and stops it.

use super::error::{Error, Result};

/// Is told how long runs are getting on: in bytes handed to NICs, or in the points of a sweep.
pub trait Progress: Send + Sync {
    /// About this much work has begun.
    fn add_work(&self, bytes: f64);
    /// This much more is done. It may be 0, which says only that the run goes on.
    fn advance(&self, bytes: f64);
    /// Is asked often. Once it is true it must stay so, and the question ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Says that the work goes on, and ends it if the caller has cancelled.
pub fn check_in(progress: Option<&dyn Progress>) -> Result<()> {
    let Some(progress) = progress else { return Ok(()) };
    progress.advance(0.0);
    if progress.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
}
