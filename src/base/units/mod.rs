//! Typed quantities and ids, and how they are written.

mod cost;
mod hosts;
mod parse;
mod pcie;

use std::fmt;
use std::ops::{Add, AddAssign, Sub, SubAssign};

pub use cost::{ByteCost, Delay};
pub use hosts::{compress_hosts, expand_hosts, short_host, whereabouts};

/// A time, or a span of it. A byte at 400 Gb/s lasts 20 ps, and 64 bits hold 213 days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Picos(pub u64);

impl Picos {
    pub const ZERO: Self = Self(0);
    /// Later than any event; arithmetic saturates here.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn nearest(picoseconds: f64) -> Self {
        Self((picoseconds + 0.5) as u64)
    }

    /// Rounded up. Many processors have no instruction for `ceil`.
    #[inline]
    pub fn at_least(picoseconds: f64) -> Self {
        let whole = picoseconds as u64;
        Self(whole.saturating_add(u64::from((whole as f64) < picoseconds)))
    }

    pub fn from_micros(microseconds: f64) -> Self {
        Self::nearest(microseconds * 1e6)
    }

    pub fn micros(self) -> f64 {
        self.0 as f64 / 1e6
    }

    #[inline]
    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// Zero if `earlier` is in fact later.
    #[inline]
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl AddAssign for Picos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Add for Picos {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Picos {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);

    #[inline]
    pub fn rounded_up_to(self, unit: Self) -> Self {
        Self(self.0.next_multiple_of(unit.0))
    }

    /// As nccl-tests takes it, with no rounding.
    pub fn exactly(self) -> String {
        [(30, "G"), (20, "M"), (10, "K")]
            .iter()
            .find(|unit| self.0 > 0 && self.0.trailing_zeros() >= unit.0)
            .map_or(self.0.to_string(), |unit| format!("{}{}", self.0 >> unit.0, unit.1))
    }

    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    #[inline]
    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// Share `index` of `parts` near-equal shares that add up to the whole.
    pub fn share(self, index: u64, parts: u64) -> Self {
        Self(self.0 / parts + u64::from(index < self.0 % parts))
    }
}

impl Add for Bytes {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Bytes {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Bytes {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl SubAssign for Bytes {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][step as usize];
        write!(f, "{} {unit}", trimmed(self.as_f64() / (1u64 << (10 * step)) as f64, 2))
    }
}

/// A rate in one direction, in bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Rate(f64);

impl Rate {
    /// From 10^9 bytes a second.
    pub fn from_gbs(gbs: f64) -> Self {
        Self(gbs * 1e9)
    }

    pub fn from_gbit_s(gbit_s: f64) -> Self {
        Self(gbit_s * 1.25e8)
    }

    pub fn gbs(self) -> f64 {
        self.0 / 1e9
    }

    pub fn gbit_s(self) -> f64 {
        self.0 / 1.25e8
    }

    pub fn picos_per_byte(self) -> f64 {
        1e12 / self.0
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self(self.0 * factor)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GB/s", trimmed(self.gbs(), if self.gbs() < 10.0 { 3 } else { 1 }))
    }
}

/// A number with at most `decimals` decimals and no trailing zeros.
pub fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// Declares an index that cannot be mixed up with another kind of index.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            #[inline]
            pub fn new(index: usize) -> Self {
                Self(index.try_into().expect("the input's limits keep it in range"))
            }

            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
pub(crate) use id;

id!(/** A server. */ NodeId(u32));
id!(/** A GPU, counted within its node. */ GpuId(u16));
id!(/** A NIC, counted within its node; the same number on every node is one rail. */ NicId(u16));
id!(/** One of the jobs that run at once. */ JobId(u16));
id!(/** A group of ranks that make calls together. */ CommunicatorId(u16));
id!(/** A vertex of a workload's graph. */ OperationId(u32));
id!(/** A SHARP aggregation tree. */ TreeId(u32));
id!(/** A GPU that takes part in a schedule. */ Rank(u32));

/// A GPU of some node.
pub type Place = (NodeId, GpuId);

/// `1 run` or `2 runs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
