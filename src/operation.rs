//! The operations, and the conventions by which nccl-tests sizes and scores them.

use crate::error::{Result, choose, name_of};
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    AllToAll,
    SendRecv,
    Gather,
    Scatter,
    Incast,
    Permutation,
    Shift,
    Flows,
}

impl Op {
    pub const NAMES: [(&'static str, Self); 13] = [
        ("all_reduce", Self::AllReduce),
        ("all_gather", Self::AllGather),
        ("reduce_scatter", Self::ReduceScatter),
        ("broadcast", Self::Broadcast),
        ("reduce", Self::Reduce),
        ("alltoall", Self::AllToAll),
        ("sendrecv", Self::SendRecv),
        ("gather", Self::Gather),
        ("scatter", Self::Scatter),
        ("incast", Self::Incast),
        ("permutation", Self::Permutation),
        ("shift", Self::Shift),
        ("flows", Self::Flows),
    ];

    /// Reads an operation's name, or that of its nccl-tests program (`all_reduce_perf`).
    pub fn parse(text: &str) -> Result<Self> {
        choose("operation", text.trim().trim_end_matches("_perf"), &Self::NAMES)
    }

    pub fn name(self) -> &'static str {
        name_of(self, &Self::NAMES)
    }

    /// Whether the size is the sum of one equal block for each rank.
    pub fn is_divided(self) -> bool {
        use Op::*;
        matches!(self, AllGather | ReduceScatter | AllToAll | Gather | Scatter)
    }

    /// Whether a library runs it as plain sends and receives.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::AllToAll | Self::SendRecv | Self::Gather | Self::Scatter)
    }

    /// Whether it is plain RDMA writes, with no library.
    pub fn is_raw(self) -> bool {
        matches!(self, Self::Incast | Self::Permutation | Self::Shift | Self::Flows)
    }

    /// busbw / algbw.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        match self {
            _ if ranks == 1 => 0.0,
            Self::AllReduce => 2.0 * others,
            _ if self.is_divided() => others,
            _ => 1.0,
        }
    }

    /// The busbw, in GB/s, of a call of `size` that takes `time_us`.
    pub fn busbw_gbs(self, ranks: usize, size: Bytes, time_us: f64) -> f64 {
        size.as_f64() / time_us / 1e3 * self.bus_factor(ranks)
    }

    /// The size that nccl-tests runs and prints when asked for `requested`: whole floats, and
    /// blocks in multiples of 16 bytes.
    pub fn printed_size(self, ranks: usize, requested: Bytes) -> Bytes {
        let step = if self.is_divided() { 16 * ranks as u64 } else { 4 };
        Bytes(requested.0 / step * step)
    }
}
