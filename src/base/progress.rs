//! How a caller follows a long run, and stops it.

/// Is told how long runs are getting on: in bytes handed to NICs, or in the points of a sweep.
pub trait Progress: Send + Sync {
    /// About this much work has begun.
    fn add_work(&self, bytes: f64);
    /// This much more is done. It may be 0, which says only that the run goes on.
    fn advance(&self, bytes: f64);
    /// Is asked often. Once it is true, the question ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    fn is_cancelled(&self) -> bool {
        false
    }
}
