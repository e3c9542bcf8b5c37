//! An InfiniBand fabric as it is cabled: its leaves, spines and hosts, and what is amiss.

use std::collections::{BTreeMap, BTreeSet};

use super::lists::{grouped, natural, tally, usual};
use crate::base::units::trimmed;

/// The Gb/s of data in four lanes.
const GENERATIONS: [(&str, f64); 9] = [
    ("SDR", 8.0),
    ("DDR", 16.0),
    ("QDR", 32.0),
    ("FDR10", 40.0),
    ("FDR", 54.5),
    ("EDR", 100.0),
    ("HDR", 200.0),
    ("NDR", 400.0),
    ("XDR", 800.0),
];
/// A switch with more trunks than this for each host is a spine, though it has some hosts.
const TRUNKS_PER_HOST: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Speed {
    generation: usize,
    lanes: u8,
}

impl Speed {
    pub fn new(lanes: &str, name: &str) -> Option<Self> {
        Some(Self {
            generation: GENERATIONS.iter().position(|known| known.0 == name)?,
            lanes: lanes.parse().ok().filter(|&lanes| lanes > 0)?,
        })
    }

    pub fn gbit_s(self) -> f64 {
        GENERATIONS[self.generation].1 * f64::from(self.lanes) / 4.0
    }

    fn name(self) -> String {
        format!("{}x{}", self.lanes, GENERATIONS[self.generation].0)
    }
}

#[derive(Clone, Debug)]
pub struct CableEnd {
    pub id: u64,
    pub is_switch: bool,
    pub name: String,
    pub port_guid: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct HostPort {
    pub name: String,
    pub guid: Option<u64>,
    pub switch: usize,
    pub speed: Speed,
}

impl HostPort {
    /// Its host and its adapter, unless it has only a default name.
    pub fn host(&self) -> Option<(&str, &str)> {
        let (host, adapter) = self.name.split_once(' ').unwrap_or((&self.name, ""));
        let is_default = ["", "localhost", "ubuntu"].contains(&host)
            || self.name.contains("Mellanox")
            || self.name.contains("ConnectX");
        (!is_default).then_some((host, adapter.trim()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cabling {
    /// Their names.
    pub switches: Vec<String>,
    pub is_leaf: Vec<bool>,
    pub trunks: Vec<([usize; 2], Speed)>,
    pub ports: Vec<HostPort>,
    loops: usize,
    /// SHARP's engines, which look like hosts.
    engines: usize,
}

impl Cabling {
    pub fn new(cables: Vec<([CableEnd; 2], Speed)>) -> Self {
        let ends = cables.iter().flat_map(|(ends, _)| ends).filter(|end| end.is_switch);
        let named: BTreeSet<_> =
            ends.map(|end| (natural(&end.name), end.id, end.name.clone())).collect();
        let numbers: BTreeMap<u64, usize> = named.iter().map(|switch| switch.1).zip(0..).collect();
        let mut cabling = Self {
            switches: named.into_iter().map(|switch| switch.2).collect(),
            ..Self::default()
        };
        for (mut ends, speed) in cables {
            ends.sort_by_key(|end| !end.is_switch);
            match ends.each_ref().map(|end| end.is_switch.then(|| numbers[&end.id])) {
                [Some(a), Some(b)] if a == b => cabling.loops += 1,
                [Some(a), Some(b)] => cabling.trunks.push(([a.min(b), a.max(b)], speed)),
                [Some(_), None] if ends[1].name.contains("Aggregation Node") => {
                    cabling.engines += 1
                }
                [Some(switch), None] => cabling.ports.push(HostPort {
                    name: ends[1].name.clone(),
                    guid: ends[1].port_guid,
                    switch,
                    speed,
                }),
                _ => {}
            }
        }
        cabling.is_leaf = cabling
            .loads()
            .iter()
            .map(|[down, up]| !down.is_empty() && up.len() <= TRUNKS_PER_HOST * down.len())
            .collect();
        cabling
    }

    /// For each switch, the speeds of its host ports and of its trunks.
    pub fn loads(&self) -> Vec<[Vec<Speed>; 2]> {
        let mut loads = vec![[Vec::new(), Vec::new()]; self.switches.len()];
        for port in self.ports.iter() {
            loads[port.switch][0].push(port.speed);
        }
        for (ends, speed) in self.trunks.iter() {
            ends.iter().for_each(|&end| loads[end][1].push(*speed));
        }
        loads
    }

    /// The named hosts under leaves, each with its ports, in order of name.
    pub fn hosts(&self) -> Vec<(&str, Vec<&HostPort>)> {
        let mut ports: Vec<&HostPort> =
            self.ports.iter().filter(|port| self.is_leaf[port.switch]).collect();
        ports.sort_by_cached_key(|port| natural(&port.name));
        grouped(ports.into_iter().filter_map(|port| Some((port.host()?.0, port))))
    }

    pub fn in_words(&self) -> String {
        let leaves = self.is_leaf.iter().filter(|&&is_leaf| is_leaf).count();
        let gbit_s = |speeds: &[Speed]| speeds.iter().map(|speed| speed.gbit_s()).sum::<f64>();
        let loads = self
            .loads()
            .into_iter()
            .zip(&self.is_leaf)
            .filter(|([_, up], is_leaf)| **is_leaf && !up.is_empty());
        let ratios: Vec<f64> = loads.map(|([down, up], _)| gbit_s(&down) / gbit_s(&up)).collect();
        let [least, most] = [f64::min, f64::max]
            .map(|pick| trimmed(ratios.iter().copied().reduce(pick).unwrap_or(1.0), 2));
        format!(
            "{} switches: {leaves} leaves, {} above them; trunks {}; adapter ports {}; named hosts {}; {} SHARP engines; oversubscription {least} to {most}",
            self.switches.len(),
            self.switches.len() - leaves,
            tally(self.trunks.iter().map(|(_, speed)| speed.name())),
            tally(self.ports.iter().map(|port| port.speed.name())),
            tally(self.hosts().iter().map(|(_, ports)| format!("{} ports", ports.len()))),
            self.engines,
        )
    }

    pub fn oddities(&self) -> Vec<String> {
        let mut oddities = Vec::new();
        let mut report = |what: String, which: Vec<String>| {
            let more = if which.len() > 3 { ", ..." } else { "" };
            if !which.is_empty() {
                oddities.push(format!("{what}: {}{more}", which[..which.len().min(3)].join(", ")));
            }
        };
        let between =
            |[a, b]: [usize; 2]| format!("`{}` to `{}`", self.switches[a], self.switches[b]);
        // In two tiers, every leaf should have as many cables to every spine.
        let (leaves, spines): (Vec<usize>, Vec<usize>) =
            (0..self.switches.len()).partition(|&switch| self.is_leaf[switch]);
        if self.trunks.iter().all(|([a, b], _)| self.is_leaf[*a] != self.is_leaf[*b])
            && leaves.len() * spines.len() <= 2 * self.trunks.len()
        {
            let counts: BTreeMap<[usize; 2], usize> = grouped(self.trunks.iter().copied())
                .into_iter()
                .map(|(ends, all)| (ends, all.len()))
                .collect();
            let each = usual(counts.values().copied()).unwrap_or(0);
            let pairs = leaves.iter().flat_map(|&leaf| {
                spines.iter().map(move |&spine| [leaf.min(spine), leaf.max(spine)])
            });
            let short: Vec<_> = pairs
                .map(|ends| (ends, each.saturating_sub(*counts.get(&ends).unwrap_or(&0))))
                .filter(|pair| pair.1 > 0)
                .collect();
            let missing: usize = short.iter().map(|pair| pair.1).sum();
            report(
                format!("{missing} cables are missing, at {each} for each leaf and spine"),
                short.iter().map(|pair| between(pair.0)).collect(),
            );
        }
        let is_slow = |speed: Speed, usual: Option<Speed>| {
            usual.is_some_and(|usual| speed.gbit_s() < usual.gbit_s())
        };
        let trunk = usual(self.trunks.iter().map(|trunk| trunk.1));
        let port = usual(self.ports.iter().map(|port| port.speed));
        let slow_trunks = self
            .trunks
            .iter()
            .filter(|own| is_slow(own.1, trunk))
            .map(|own| format!("{} at {}", between(own.0), own.1.name()));
        let slow_ports = self
            .ports
            .iter()
            .filter(|own| is_slow(own.speed, port))
            .map(|own| format!("`{}` at {}", own.name, own.speed.name()));
        let slow: Vec<String> = slow_trunks.chain(slow_ports).collect();
        report(format!("{} links are slower than the rest", slow.len()), slow);
        let hosts = self.hosts();
        let rails = usual(hosts.iter().map(|(_, ports)| ports.len())).unwrap_or(0);
        let short: Vec<String> = hosts
            .iter()
            .filter(|(_, ports)| ports.len() < rails)
            .map(|(host, _)| host.to_string())
            .collect();
        report(format!("{} hosts have fewer than {rails} ports", short.len()), short);
        let unplaced = self.ports.len() - hosts.iter().map(|(_, ports)| ports.len()).sum::<usize>();
        if unplaced > 0 {
            oddities.push(format!("{unplaced} adapter ports have default names or sit on spines, and belong to no host here"));
        }
        if self.loops > 0 {
            oddities.push(format!("{} cables join a switch to itself", self.loops));
        }
        oddities
    }
}
