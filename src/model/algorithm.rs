//! The algorithms of every library.

use crate::base::names::names;

/// How a library moves a call's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Nothing is sent, because the call has size 0 or a single rank.
    #[default]
    None,
    /// NCCL's double binary tree.
    Tree,
    /// NCCL's rings.
    Ring,
    /// SHARP, with every GPU sending straight to the one beside a NIC.
    CollNetDirect,
    /// SHARP, with a chain inside each node.
    CollNetChain,
    /// Reduction in the NVSwitch, and by SHARP between nodes.
    Nvls,
    /// Reduction in the NVSwitch, and a tree between nodes.
    NvlsTree,
    /// NCCL's parallel aggregated trees.
    Pat,
    /// NCCL's sends and receives.
    SendReceive,
    /// Raw RDMA writes, with no library.
    Rdma,
    /// The textbook's ring.
    TextbookRing,
    /// The textbook's binary tree.
    TextbookTree,
    /// Recursive halving and doubling.
    HalvingDoubling,
    /// Recursive doubling of the whole message.
    Butterfly,
    /// Every rank sends to parameter servers.
    ParameterServer,
    /// All pairs send at once.
    Direct,
    /// HCCL's mesh.
    Mesh,
    /// HCCL's nonuniform hierarchical ring.
    Nhr,
    /// HCCL's mesh and the fabric at once.
    Concurrent,
    /// HCCL's mesh inside each server, and NHR between them.
    MeshNhr,
    /// HCCL's mesh inside each server, and halving and doubling between them.
    MeshHalvingDoubling,
    /// RCCL's all_reduce in two steps between all pairs of a node's GPUs.
    AllPairs,
}

names!(Algorithm {
    None => "none",
    Tree => "Tree",
    Ring => "Ring",
    CollNetDirect => "CollNetDirect",
    CollNetChain => "CollNetChain",
    Nvls => "NVLS",
    NvlsTree => "NVLSTree",
    Pat => "PAT",
    SendReceive => "P2P",
    Rdma => "RDMA",
    TextbookRing => "ring",
    TextbookTree => "tree",
    HalvingDoubling => "halving-doubling",
    Butterfly => "butterfly",
    ParameterServer => "parameter-server",
    Direct => "direct",
    Mesh => "mesh",
    Nhr => "nhr",
    Concurrent => "concurrent",
    MeshNhr => "mesh+nhr",
    MeshHalvingDoubling => "mesh+halving-doubling",
    AllPairs => "AllPairs",
});

impl Algorithm {
    /// One library's algorithms, as a list from which a user's setting is chosen.
    pub(crate) const fn with_names<const N: usize>(list: [Self; N]) -> [(&'static str, Self); N] {
        let mut named = [("", Self::None); N];
        let mut index = 0;
        while index < N {
            named[index] = (list[index].name(), list[index]);
            index += 1;
        }
        named
    }

    /// Whether it needs SHARP on several nodes.
    pub(crate) fn needs_sharp(self) -> bool {
        matches!(self, Self::CollNetChain | Self::CollNetDirect | Self::Nvls)
    }

    /// The setting of `algorithm` that leads to it.
    pub(crate) fn as_setting(self) -> Self {
        match self {
            Self::MeshNhr => Self::Nhr,
            Self::MeshHalvingDoubling => Self::HalvingDoubling,
            other => other,
        }
    }
}
