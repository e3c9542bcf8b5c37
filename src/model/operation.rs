//! The operations, and the conventions by which nccl-tests sizes and scores them.

use std::sync::Arc;

use crate::base::error::{Result, choose, name_of};
use crate::base::units::Bytes;

/// An operation of nccl-tests, or a pattern of raw traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default)]
#[non_exhaustive]
pub enum Op {
    #[default]
    /// Every rank ends with the sum.
    AllReduce,
    /// Every rank ends with every rank's block.
    AllGather,
    /// Each rank ends with one block of the sum.
    ReduceScatter,
    /// Every rank ends with the root's data.
    Broadcast,
    /// The root ends with the sum.
    Reduce,
    /// Every rank sends a block to every rank.
    AllToAll,
    /// Every rank sends to the next.
    SendRecv,
    /// The root ends with every rank's block.
    Gather,
    /// The root sends each rank its block.
    Scatter,
    /// An alltoall whose blocks may differ in size.
    AllToAllV,
    /// Raw writes from all other ranks to rank 0.
    Incast,
    /// Raw writes from each rank to a random other.
    Permutation,
    /// Raw writes from each rank to one a fixed distance on.
    Shift,
    /// Raw writes that the case lists.
    Flows,
}

impl Op {
    pub(crate) const NAMES: [(&'static str, Self); 14] = [
        ("all_reduce", Self::AllReduce),
        ("all_gather", Self::AllGather),
        ("reduce_scatter", Self::ReduceScatter),
        ("broadcast", Self::Broadcast),
        ("reduce", Self::Reduce),
        ("alltoall", Self::AllToAll),
        ("sendrecv", Self::SendRecv),
        ("gather", Self::Gather),
        ("scatter", Self::Scatter),
        ("alltoallv", Self::AllToAllV),
        ("incast", Self::Incast),
        ("permutation", Self::Permutation),
        ("shift", Self::Shift),
        ("flows", Self::Flows),
    ];

    /// Reads an operation's name, or that of its nccl-tests program (`all_reduce_perf`).
    pub(crate) fn parse(text: &str) -> Result<Self> {
        choose("operation", text.trim().trim_end_matches("_perf"), &Self::NAMES)
    }

    /// As nccl-tests names it.
    pub fn name(self) -> &'static str {
        name_of(self, &Self::NAMES)
    }

    /// Whether the size is the sum of one block for each rank.
    pub(crate) fn is_divided(self) -> bool {
        use Op::*;
        matches!(self, AllGather | ReduceScatter | AllToAll | AllToAllV | Gather | Scatter)
    }

    /// Whether a library runs it as plain sends and receives.
    pub(crate) fn is_point_to_point(self) -> bool {
        self.is_exchange() || matches!(self, Self::SendRecv | Self::Gather | Self::Scatter)
    }

    /// Whether every rank has a message for every rank.
    pub(crate) fn is_exchange(self) -> bool {
        matches!(self, Self::AllToAll | Self::AllToAllV)
    }

    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Whether it is plain RDMA writes, with no library.
    pub(crate) fn is_raw(self) -> bool {
        matches!(self, Self::Incast | Self::Permutation | Self::Shift | Self::Flows)
    }

    /// busbw / algbw.
    pub(crate) fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        match self {
            _ if ranks == 1 => 0.0,
            Self::AllReduce => 2.0 * others,
            _ if self.is_divided() => others,
            _ => 1.0,
        }
    }

    /// The busbw, in GB/s, of a call of `size` that takes `time_us`.
    pub(crate) fn busbw_gbs(self, ranks: usize, size: Bytes, time_us: f64) -> f64 {
        size.as_f64() / time_us / 1e3 * self.bus_factor(ranks)
    }

    /// The size that nccl-tests runs and prints when asked for `requested`: whole elements, and
    /// blocks in multiples of 16 bytes.
    pub(crate) fn printed_size(self, ranks: usize, element: DataType, requested: Bytes) -> Bytes {
        let step = if self.is_divided() { 16 * ranks as u64 } else { element.bytes };
        Bytes(requested.0 / step * step)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    /// As nccl-tests' `-d` takes it.
    pub name: &'static str,
    pub bytes: u64,
    pub is_float: bool,
}

impl DataType {
    pub const FLOAT: Self = Self::float("float", 4);
    pub const NAMES: [(&'static str, Self); 21] = [
        ("float", Self::FLOAT),
        ("float32", Self::FLOAT),
        ("fp32", Self::FLOAT),
        ("double", Self::float("double", 8)),
        ("float64", Self::float("double", 8)),
        ("fp64", Self::float("double", 8)),
        ("half", Self::float("half", 2)),
        ("float16", Self::float("half", 2)),
        ("fp16", Self::float("half", 2)),
        ("bfloat16", Self::float("bfloat16", 2)),
        ("bf16", Self::float("bfloat16", 2)),
        ("bfp16", Self::float("bfloat16", 2)),
        ("f8e4m3", Self::float("f8e4m3", 1)),
        ("f8e5m2", Self::float("f8e5m2", 1)),
        ("int8", Self::integer("int8", 1)),
        ("uint8", Self::integer("uint8", 1)),
        ("int16", Self::integer("int16", 2)),
        ("int32", Self::integer("int32", 4)),
        ("uint32", Self::integer("uint32", 4)),
        ("int64", Self::integer("int64", 8)),
        ("uint64", Self::integer("uint64", 8)),
    ];

    const fn float(name: &'static str, bytes: u64) -> Self {
        Self { name, bytes, is_float: true }
    }

    const fn integer(name: &'static str, bytes: u64) -> Self {
        Self { name, bytes, is_float: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Sum,
    Product,
    Minimum,
    Maximum,
    Average,
}

impl Operator {
    pub const NAMES: [(&'static str, Self); 5] = [
        ("sum", Self::Sum),
        ("prod", Self::Product),
        ("min", Self::Minimum),
        ("max", Self::Maximum),
        ("avg", Self::Average),
    ];
}

/// How the size of a call is shared out among its ranks.
#[derive(Clone, Debug, Default)]
pub enum Division {
    #[default]
    Even,
    /// Each rank's share, in all_gather and reduce_scatter.
    Parts(Arc<[f64]>),
    /// The share of each message, by sender and then by receiver.
    Matrix(Arc<[f64]>),
    /// This much of the size goes out in proportion to how many ranks on the receiver is.
    Skew(f64),
}

impl Division {
    pub fn is_even(&self) -> bool {
        matches!(self, Self::Even)
    }

    /// The share of the size in a rank's own part, or in its message to another.
    pub fn share(&self, ranks: usize, from: usize, to: usize) -> f64 {
        let count = ranks as f64;
        match self {
            Self::Even => 1.0 / count,
            Self::Parts(shares) => shares[from],
            Self::Matrix(shares) => shares[from * ranks + to],
            Self::Skew(skew) => {
                let distance = ((to + ranks - from) % ranks) as f64;
                (1.0 - skew) / count + skew * distance / (count * (count - 1.0) / 2.0)
            }
        }
    }

    /// That share in whole bytes, rounded up.
    pub fn block(&self, size: Bytes, ranks: usize, from: usize, to: usize) -> Bytes {
        match self {
            Self::Even => Bytes(size.0.div_ceil(ranks as u64)),
            // A share of a whole number of bytes may come back a hair above it.
            _ => Bytes((size.as_f64() * self.share(ranks, from, to) * (1.0 - 1e-14)).ceil() as u64),
        }
    }
}

/// How often a benchmark is run, unless the user says.
pub const DEFAULT_REPEATS: u16 = 3;
/// The calls at each size: those that warm up, and those that are timed.
pub const CALLS: [usize; 2] = [5, 20];
