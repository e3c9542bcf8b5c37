//! Which runs are repeats of each other.

use crate::base::units::{Bytes, GpuId};
use crate::model::operation::{Division, Op};
use crate::model::scenario::{Case, LaunchStyle, Statistic};

const NIC_CHOICE: &str = "NCCL_IB_HCA";

/// All that makes a run what it is, but for which hosts, GPUs and NICs it takes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness<'a> {
    op: Op,
    nodes: usize,
    gpus: usize,
    launch: LaunchStyle,
    sizes: &'a [Bytes],
    algorithm: Option<&'a str>,
    settings: Vec<(&'a str, &'a str)>,
    changes: &'a str,
    /// Whether its list of NICs is of those left out, and its length.
    nics: Option<(bool, usize)>,
    group_size: usize,
    statistic: u8,
    /// The type of an element, and what is done to it.
    arithmetic: (&'static str, u8),
    /// The bits of an uneven division's figures.
    shares: Vec<u64>,
    flows: Vec<(usize, usize, Option<Bytes>, u64)>,
    shift: usize,
    servers: usize,
    is_concurrent: bool,
}

impl<'a> Likeness<'a> {
    pub fn of(case: &'a Case) -> Self {
        let env = &case.setup.library.env;
        let settings = env.iter().map(|(name, own)| (name.as_str(), own.value.as_str()));
        let shares = match &case.division {
            Division::Even => &[][..],
            Division::Parts(shares) | Division::Matrix(shares) => shares,
            Division::Skew(part) => std::slice::from_ref(part),
        };
        let flows = case.flows.iter();
        Self {
            op: case.op,
            nodes: case.nodes,
            gpus: case.gpus.len(),
            launch: case.launch,
            sizes: &case.sizes,
            algorithm: case.algorithm.as_ref().map(|name| name.value.as_str()),
            settings: settings.filter(|(name, _)| *name != NIC_CHOICE).collect(),
            changes: &case.changes,
            nics: nic_choice(case).map(|list| (list.contains('^'), list.split(',').count())),
            group_size: case.group_size(),
            statistic: case.statistic as u8,
            arithmetic: (case.data_type.name, case.operator as u8),
            shares: shares.iter().map(|share| share.to_bits()).collect(),
            flows: flows
                .map(|flow| (flow.from, flow.to, flow.size, flow.start.micros().to_bits()))
                .collect(),
            shift: case.shift,
            servers: case.servers,
            is_concurrent: case.is_concurrent(),
        }
    }

    /// Equal for runs whose figures can be held against each other, though their sweeps began at other sizes.
    pub fn of_figure(case: &'a Case) -> Self {
        let largest = case.largest_row();
        let sizes = if case.statistic == Statistic::Largest {
            &case.sizes[largest..=largest]
        } else {
            &case.sizes
        };
        Self { sizes, ..Self::of(case) }
    }

    /// Equal for runs whose curves can be, at the sizes that they share. A new version should be no slower.
    pub fn of_curve(case: &'a Case) -> Self {
        Self { sizes: &[], statistic: 0, changes: &case.hardware_changes, ..Self::of(case) }
    }

    /// Equal only for runs that take the same GPUs and NICs too.
    pub fn with_devices(case: &'a Case) -> (Self, &'a [GpuId], Option<&'a str>) {
        (Self::of(case), &case.gpus, nic_choice(case))
    }
}

/// The list of NICs that a run is held to, as it was written.
pub fn nic_choice(case: &Case) -> Option<&str> {
    case.setup.library.env.get(NIC_CHOICE).map(|own| own.value.as_str())
}
