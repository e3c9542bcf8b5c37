//! Where a node's GPUs and NICs are, from whichever tool showed it.

use super::lists::{grouped, joined, tally};

#[derive(Clone, Debug, PartialEq)]
pub enum ShownDevice {
    Gpu(usize),
    Nic(String),
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub device: ShownDevice,
    pub numa: i64,
    /// The switches above it, from the CPU down. The numbers only tell them apart.
    pub switches: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ShownLinks {
    #[default]
    Unknown,
    None,
    /// So many from each GPU.
    Switched(usize),
    /// Two GPUs, and the links between them.
    Direct(Vec<[usize; 3]>),
}

impl ShownLinks {
    /// The links of the GPU that has most.
    pub fn most_per_gpu(&self) -> usize {
        match self {
            Self::Unknown | Self::None => 0,
            Self::Switched(count) => *count,
            Self::Direct(pairs) => {
                let ends = pairs.iter().flat_map(|&[a, b, count]| [(a, count), (b, count)]);
                grouped(ends).iter().map(|(_, counts)| counts.iter().sum()).max().unwrap_or(0)
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct NodeLayout {
    /// The lower, the more the tool shows.
    pub rank: u8,
    pub devices: Vec<Placed>,
    pub links: ShownLinks,
    /// What the tool says of the kind of GPU, short of naming it.
    pub hint: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Twig {
    Device(ShownDevice),
    Switch(Vec<Twig>),
}

impl Twig {
    fn has_gpu(&self) -> bool {
        match self {
            Self::Device(device) => matches!(device, ShownDevice::Gpu(_)),
            Self::Switch(below) => below.iter().any(Self::has_gpu),
        }
    }

    /// With `between` after each device, and NICs' names passed through `name`.
    pub fn written(twigs: &[Self], between: &str, name: &dyn Fn(&str) -> String) -> String {
        let word = |twig: &Self| match twig {
            Self::Device(ShownDevice::Gpu(gpu)) => gpu.to_string(),
            Self::Device(ShownDevice::Nic(nic)) => name(nic),
            Self::Switch(below) => format!("[{}]", Self::written(below, between, name)),
        };
        twigs.iter().map(word).collect::<Vec<_>>().join(between)
    }
}

/// A switch that holds no GPU, or only one thing, changes no path and is left out.
fn twigs(devices: &[&Placed], depth: usize) -> Vec<Twig> {
    let groups = grouped(
        devices
            .iter()
            .enumerate()
            .map(|(place, &device)| (device.switches.get(depth).ok_or(place), device)),
    );
    let grow = |(switch, below): (Result<&u64, usize>, Vec<&Placed>)| match switch
        .map(|_| twigs(&below, depth + 1))
    {
        Ok(below) if below.len() > 1 && below.iter().any(Twig::has_gpu) => {
            vec![Twig::Switch(below)]
        }
        Ok(below) => below,
        Err(_) => vec![Twig::Device(below[0].device.clone())],
    };
    groups.into_iter().flat_map(grow).collect()
}

impl NodeLayout {
    pub fn gpus(&self) -> usize {
        self.devices.iter().filter(|placed| matches!(placed.device, ShownDevice::Gpu(_))).count()
    }

    pub fn nics(&self) -> impl Iterator<Item = &str> {
        self.devices.iter().filter_map(|placed| {
            if let ShownDevice::Nic(name) = &placed.device { Some(name.as_str()) } else { None }
        })
    }

    /// The GPUs that share most switches with a NIC; none if it shares none.
    pub fn gpus_beside(&self, nic: &str) -> Vec<usize> {
        let Some(own) = self
            .devices
            .iter()
            .find(|placed| matches!(&placed.device, ShownDevice::Nic(name) if name == nic))
        else {
            return Vec::new();
        };
        let shared = |placed: &Placed| {
            placed
                .switches
                .iter()
                .zip(&own.switches)
                .take_while(|(a, b)| a == b && placed.numa == own.numa)
                .count()
        };
        let gpus = || {
            self.devices.iter().filter_map(|placed| {
                if let ShownDevice::Gpu(gpu) = placed.device {
                    Some((shared(placed), gpu))
                } else {
                    None
                }
            })
        };
        let most = gpus().map(|(shared, _)| shared).max().filter(|&most| most > 0);
        gpus().filter(|&(shared, _)| Some(shared) == most).map(|(_, gpu)| gpu).collect()
    }

    /// What hangs from each CPU, with only the NICs that `keeps`.
    pub fn tree(&self, keeps: impl Fn(&str) -> bool) -> Vec<Vec<Twig>> {
        let mut kept: Vec<&Placed> = self
            .devices
            .iter()
            .filter(|placed| !matches!(&placed.device, ShownDevice::Nic(name) if !keeps(name)))
            .collect();
        kept.sort_by_key(
            |placed| if let ShownDevice::Gpu(gpu) = placed.device { gpu } else { usize::MAX },
        );
        grouped(kept.into_iter().map(|placed| (placed.numa, placed)))
            .iter()
            .map(|(_, devices)| twigs(devices, 0))
            .collect()
    }

    pub fn in_words(&self) -> String {
        let links = match &self.links {
            ShownLinks::Unknown => String::new(),
            ShownLinks::None => ", no direct links".into(),
            ShownLinks::Switched(count) => format!(", {count} links each to NVSwitch"),
            ShownLinks::Direct(pairs) => format!(
                ", direct links {}",
                tally(pairs.iter().map(|pair| format!("pair of {}", pair[2])))
            ),
        };
        let sockets = self
            .tree(|_| true)
            .into_iter()
            .map(|twigs| format!("({})", Twig::written(&twigs, " ", &|name| name.into())));
        format!(
            "{} GPUs, {} NICs{links}; by CPU: {}",
            self.gpus(),
            self.nics().count(),
            joined(sockets)
        )
    }
}
