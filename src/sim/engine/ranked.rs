//! An entry of a heap that gives the lowest rank first.

use std::cmp::Ordering;

/// Only its rank is compared, which for one number takes no branch.
#[derive(Clone, Copy)]
pub struct Ranked<R, T> {
    pub rank: R,
    pub item: T,
}

impl<R: Ord, T> PartialEq for Ranked<R, T> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl<R: Ord, T> Eq for Ranked<R, T> {}

impl<R: Ord, T> PartialOrd for Ranked<R, T> {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline(always)]
    fn lt(&self, other: &Self) -> bool {
        other.rank < self.rank
    }

    #[inline(always)]
    fn le(&self, other: &Self) -> bool {
        other.rank <= self.rank
    }

    #[inline(always)]
    fn ge(&self, other: &Self) -> bool {
        other.rank >= self.rank
    }
}

impl<R: Ord, T> Ord for Ranked<R, T> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}
