//! What can make a run slow, or make it fail.

use super::scenario::FaultKind;
use crate::base::names::names;

/// A cause that `diagnose` or `accept` can name, or that a setting can remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CauseKind {
    /// Links between switches are down.
    LinkDown,
    /// A NIC's port is down.
    RailDown,
    /// A NIC runs under its rate.
    SlowRail,
    /// NCCL connects by sockets, and not by RDMA.
    TcpFallback,
    /// GPUDirect RDMA is off, so data is staged in host memory.
    GdrOff,
    /// PCIe's access control sends peer-to-peer traffic through the CPU.
    Acs,
    /// A NIC is not where the library thinks.
    WrongNic,
    /// A PCIe link has trained to a lower rate.
    PcieDegraded,
    /// A GPU has lost NVLinks.
    NvlinkDegraded,
    /// NVLS is not used, though the hardware has it.
    NvlsOff,
    /// A GPU is slow or late.
    Straggler,
    /// Hashed flows share uplinks.
    EcmpCollision,
    /// The leaves have fewer uplinks than is stated.
    Oversubscription,
    /// Pauses hold up traffic that meets no congestion itself.
    PfcSpreading,
    /// NCCL's choice of NICs loads the rails unevenly.
    PxnSkew,
    /// NCCL uses too few channels to each peer.
    Channels,
    /// NCCL picks a slower algorithm than it could.
    Algorithm,
    /// A setting leaves NICs idle.
    NicsUnused,
    /// The fabric has SHARP, and NCCL does not use it.
    SharpUnused,
    /// A run gave wrong data.
    WrongValues,
    /// A run hung.
    Hang,
    /// A run crashed.
    Crash,
    /// The hardware is not what was guessed.
    OtherHardware,
    /// No cause that was simulated fits.
    Unexplained,
}

names!(CauseKind {
    LinkDown => "link-down",
    RailDown => "rail-down",
    SlowRail => "slow-rail",
    TcpFallback => "tcp-fallback",
    GdrOff => "gdr-off",
    Acs => "acs",
    WrongNic => "wrong-nic",
    PcieDegraded => "pcie-degraded",
    NvlinkDegraded => "nvlink-degraded",
    NvlsOff => "nvls-off",
    Straggler => "straggler",
    EcmpCollision => "ecmp-collision",
    Oversubscription => "oversubscription",
    PfcSpreading => "pfc-spreading",
    PxnSkew => "pxn-skew",
    Channels => "channels",
    Algorithm => "algorithm",
    NicsUnused => "nics-unused",
    SharpUnused => "sharp-unused",
    WrongValues => "wrong-values",
    Hang => "hang",
    Crash => "crash",
    OtherHardware => "other-hardware",
    Unexplained => "unexplained",
});

impl From<FaultKind> for CauseKind {
    fn from(fault: FaultKind) -> Self {
        match fault {
            FaultKind::LinkDown | FaultKind::BitErrors => Self::LinkDown,
            FaultKind::RailDown | FaultKind::PortDown => Self::RailDown,
            FaultKind::SlowRail => Self::SlowRail,
            FaultKind::TcpFallback => Self::TcpFallback,
            FaultKind::GdrOff => Self::GdrOff,
            FaultKind::Acs => Self::Acs,
            FaultKind::WrongNic => Self::WrongNic,
            FaultKind::PcieDegraded => Self::PcieDegraded,
            FaultKind::NvlinkDegraded => Self::NvlinkDegraded,
            FaultKind::NvlsOff => Self::NvlsOff,
            FaultKind::Straggler => Self::Straggler,
        }
    }
}

impl CauseKind {
    /// As a statement about the cluster.
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::LinkDown => "links between switches are down",
            Self::RailDown => "a rail is down",
            Self::SlowRail => "a rail is slow",
            Self::TcpFallback => "NCCL has fallen back to TCP",
            Self::GdrOff => "GPUDirect RDMA is off",
            Self::Acs => "ACS is on",
            Self::WrongNic => "GPUs use distant NICs",
            Self::PcieDegraded => "a PCIe link is degraded",
            Self::NvlinkDegraded => "NVLinks are down",
            Self::NvlsOff => "NVLS is off",
            Self::Straggler => "a GPU is slow",
            Self::EcmpCollision => "flows collide under ECMP",
            Self::Oversubscription => "the leaves are oversubscribed",
            Self::PfcSpreading => "PFC pauses are spreading",
            Self::PxnSkew => "PXN loads the rails unevenly",
            Self::Channels => "NCCL uses too few channels",
            Self::Algorithm => "NCCL picks a slower algorithm",
            Self::NicsUnused => "some NICs are idle",
            Self::SharpUnused => "SHARP is not used",
            Self::WrongValues => "a run gave wrong values",
            Self::Hang => "a run hung",
            Self::Crash => "a run crashed",
            Self::OtherHardware => "the hardware is not what was guessed",
            Self::Unexplained => "the cause is none of those simulated",
        }
    }

    /// Whether it is for the network team, and not for those who run the hosts.
    pub(crate) fn is_of_fabric(self) -> bool {
        matches!(
            self,
            Self::LinkDown
                | Self::EcmpCollision
                | Self::Oversubscription
                | Self::PfcSpreading
                | Self::SlowRail
                | Self::RailDown
        )
    }
}
