//! How a caller follows a long run, and stops it.

use super::error::{Error, Result};

/// Is told how long runs are getting on: in bytes handed to NICs, in transfers, or in the runs, points or trials of a question.
pub trait Progress: Send + Sync {
    /// About this much work has begun.
    fn add_work(&self, bytes: f64);
    /// This much more is done. It may be 0, which says only that the run goes on.
    fn advance(&self, bytes: f64);
    /// Is asked often. Once it is true it must stay so, and the question ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    fn is_cancelled(&self) -> bool {
        false
    }
    /// Is told before a run that will take minutes or gigabytes, with the quicker way.
    fn warn(&self, _warning: &str) {}
}

/// A question that counts its points or trials gives this to each, whose own work then only says that it goes on.
pub struct Uncounted<'a>(pub &'a dyn Progress);

impl Progress for Uncounted<'_> {
    fn add_work(&self, _: f64) {}

    fn advance(&self, _: f64) {
        self.0.advance(0.0);
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn warn(&self, warning: &str) {
        self.0.warn(warning);
    }
}

/// Says that the work goes on, and ends it if the caller has cancelled.
pub fn check_in(progress: Option<&dyn Progress>) -> Result<()> {
    let Some(progress) = progress else { return Ok(()) };
    progress.advance(0.0);
    if progress.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
}
