//! NCCL's and RCCL's debug logs. Lines interleave and tear, so each is read by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::adapters::port_name;
use super::launch::is_setting;
use super::text::{number, number_after, pattern, unlabelled};
use crate::base::units::trimmed;
use crate::model::operation::Op;
use crate::read::found::{Env, FactTopic, Found, Log, LoggedCommunicator, RunFacts};
use crate::read::lists::joined;

static MARK: LazyLock<Finder> = LazyLock::new(|| Finder::new("CCL "));
static VIA: LazyLock<Finder> = LazyLock::new(|| Finder::new(" via "));
/// Every rank repeats some messages. After so many, one has nothing more to say.
const ENOUGH: u64 = 1000;
/// What only torn lines say is said this many times less often than the rest.
const RARE: u64 = 20;
const CALLS: [(&str, Op); 5] = [
    ("AllReduce", Op::AllReduce),
    ("AllGather", Op::AllGather),
    ("ReduceScatter", Op::ReduceScatter),
    ("Broadcast", Op::Broadcast),
    ("Reduce", Op::Reduce),
];

/// Its ports' names, its link, and its Gb/s.
type LoggedNic = (Vec<String>, Option<&'static str>, Option<f64>);

/// How often each text was seen.
#[derive(Default)]
struct Votes(BTreeMap<String, u64>);

impl Votes {
    fn add(&mut self, text: &str) {
        if let Some(count) = self.0.get_mut(text) {
            *count += 1;
        } else if self.0.len() < Found::MAX && text.len() <= 256 {
            self.0.insert(text.into(), 1);
        }
    }

    fn first(&self) -> Option<&str> {
        self.0
            .iter()
            .max_by_key(|(text, count)| (**count, text.len()))
            .map(|(text, _)| text.as_str())
    }

    fn common(&self) -> impl Iterator<Item = &str> {
        let most = self.0.values().copied().max().unwrap_or(0);
        self.0.iter().filter(move |(_, count)| **count * RARE > most).map(|(text, _)| text.as_str())
    }
}

/// The lines that belong to one run.
#[derive(Default)]
struct LogSection {
    facts: RunFacts,
    version: Votes,
    /// `NAME=value`.
    env: Votes,
}

impl LogSection {
    fn finish(self) -> RunFacts {
        // RCCL also prints the version of NCCL that it follows.
        let of_rccl = self.version.0.keys().find(|text| text.starts_with('R'));
        let version = of_rccl.map(String::as_str).or(self.version.first());
        let mut settings: Vec<(&String, &u64)> = self.env.0.iter().collect();
        settings.sort_by_key(|(_, count)| **count);
        let settings = settings.into_iter().filter_map(|(text, _)| text.split_once('='));
        RunFacts {
            library: version.map(|text| if text.starts_with('R') { "rccl" } else { "nccl" }),
            version: version.map(|text| text[5..].into()),
            env: settings.map(|(name, value)| (name.into(), value.into())).collect(),
            ..self.facts
        }
    }
}

#[derive(Default)]
pub struct LogReader {
    lines: u64,
    /// The number of the line that is being read.
    number: usize,
    /// That of the last warning.
    warning: usize,
    present: LogSection,
    /// By their numbers, the sections before it.
    earlier: Vec<RunFacts>,
    log: Log,
    hosts: Votes,
    /// The messages that are slow to read.
    repeats: Votes,
    network: Votes,
    /// What it says of its communicators, graphs, tuning and choices, in words.
    facts: Votes,
    /// By NCCL's number.
    devices: BTreeMap<u16, LoggedNic>,
    used: BTreeSet<u16>,
    /// For each of those, the first rank that reached it by GDR.
    first_ranks: BTreeMap<u16, usize>,
    relayed: u64,
    has_sharp_plugin: bool,
    /// The algorithms at the head of the tuner's table.
    columns: Vec<String>,
}

impl LogReader {
    /// If the line is NCCL's, returns what it cut into. `section` counts the runs that have ended.
    pub fn line<'a>(
        &mut self,
        line: &'a str,
        section: usize,
        found: &mut Found,
    ) -> Option<&'a str> {
        let (mark, rest) =
            MARK.find_iter(line.as_bytes()).map(|mark| (mark, &line[mark + 4..])).find(
                |(_, rest)| ["INFO", "WARN", "version"].iter().any(|word| rest.starts_with(word)),
            )?;
        self.number = found.line;
        while self.earlier.len() < section {
            self.earlier.push(std::mem::take(&mut self.present).finish());
            self.repeats = Votes::default();
        }
        if rest.starts_with("version") {
            self.note_version(line);
            found.mark(FactTopic::Library);
            return None;
        }
        self.lines += 1;
        if rest.starts_with("WARN") {
            self.warning = found.line;
        }
        if let Some(message) = rest.strip_prefix("INFO") {
            self.message(message.trim());
            if self.present.facts.version_line == found.line {
                found.mark(FactTopic::Library);
            }
            if !self.devices.is_empty() || self.log.link.is_some() {
                found.mark(FactTopic::Adapters);
            }
        }
        let Some(head) =
            line[..mark].rmatch_indices('[').find_map(|(end, _)| line[..end].strip_suffix(' '))
        else {
            return Some("");
        };
        let start = head.rfind(|c: char| c.is_ascii_whitespace()).map_or(0, |space| space + 1);
        let host = head[start..].split(':').next().unwrap_or("");
        if start == 0 || unlabelled(&head[..start]).trim().is_empty() {
            self.hosts.add(host);
            return Some("");
        }
        // The host's name is glued to the last figure of the row.
        let known = self.hosts.first().and_then(|known| host.strip_suffix(known));
        let figure = known
            .or_else(|| pattern!(r"^(?:N/A|-?[0-9.]*)").find(host).map(|figure| figure.as_str()));
        Some(unlabelled(&head[..start + figure.map_or(0, str::len)]))
    }

    pub fn is_at_warning(&self, found: &Found) -> bool {
        self.warning == found.line
    }

    fn note_version(&mut self, text: &str) {
        if let Some(parts) =
            pattern!(r"([NR]CCL) version :? ?([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})").captures(text)
        {
            self.present.version.add(&format!("{} {}", &parts[1], &parts[2]));
            keep_first(&mut self.present.facts.version_line, self.number);
        }
    }

    fn message(&mut self, text: &str) {
        let first = text.split_once([' ', ':']).map_or(text, |(first, _)| first);
        if first.get(1..4) == Some("CCL") || ["NET/IB", "Pattern"].contains(&first) {
            if self.repeats.0.get(text) >= Some(&ENOUGH) {
                return;
            }
            self.repeats.add(text);
        }
        match first {
            "Channel" | "CollNet" => self.connection(text),
            "NCCL" | "RCCL" => self.note_version(text),
            "Using" => {
                if let Some(name) = text.strip_prefix("Using network ") {
                    self.network.add(name);
                    if name.trim() == "Socket" {
                        self.present.facts.names_sockets = true;
                        keep_first(&mut self.present.facts.connection_line, self.number);
                    }
                    self.present.facts.has_debug = true;
                }
            }
            "NET/IB" => self.devices(text),
            "NET/Plugin" | "NET/OFI" | "P2P" => self.plugin(text),
            "===" => {
                let rates = text.strip_prefix("=== System : ");
                rates.inspect(|rates| self.facts.add(rates.trim_end_matches([' ', '='])));
            }
            "Algorithm" => {
                self.columns =
                    text.split('|').skip(1).take(8).map(|name| name.trim().into()).collect()
            }
            "AllReduce" if text.contains('|') => self.tuning(text),
            _ if text[first.len()..].starts_with(':')
                && CALLS.iter().any(|call| call.0 == first) =>
            {
                self.call(first, text)
            }
            "Pattern" => self.graph(text),
            "NVLS" if text.starts_with("NVLS multicast support is not") => self.nvls(false),
            _ if first.get(1..5) == Some("CCL_") => self.setting(text),
            _ if first == "comm" || first.starts_with("ncclCommInit") || first == "[Rank" => {
                self.communicator(text)
            }
            _ if text[first.len()..].starts_with(" coll channels") => {
                let nvls = text.split(", ").find(|part| part.contains("nvls"));
                let nvls = nvls.and_then(number::<u32>);
                nvls.inspect(|&channels| self.nvls(channels > 0));
                let nvls = nvls.unwrap_or(0);
                self.facts.add(&format!("{first} channels, {nvls} for NVLS"));
            }
            _ => {}
        }
    }

    /// A job may have small communicators too, which never have NVLS.
    fn nvls(&mut self, has_nvls: bool) {
        let facts = &mut self.present.facts;
        facts.has_nvls = facts.has_nvls.max(Some(has_nvls));
        keep_first(&mut facts.nvls_line, self.number);
    }

    fn plugin(&mut self, text: &str) {
        self.log.plugin |= text.contains("Loaded net plugin") || text.starts_with("P2P plugin");
        self.has_sharp_plugin |= text.contains("Loaded coll");
        let provider = [("is efa", "efa"), ("is cxi", "slingshot")]
            .into_iter()
            .find(|(words, _)| text.contains(words));
        if provider.is_some() {
            self.log.nic_count = number_after(text, "(found ").filter(|&count| count > 0);
        }
        self.log.link = provider.map(|(_, link)| link).or(self.log.link);
    }

    /// A row of the tuner's table, in which every third cell is for the Simple protocol.
    fn tuning(&mut self, text: &str) {
        let simple = text.split('|').skip(3).step_by(3).filter_map(|cell| cell.split_once('/'));
        for (name, (latency, algbw)) in self.columns.iter().zip(simple) {
            if number::<f64>(algbw) > Some(0.0) {
                let latency = latency.trim();
                let algbw = algbw.trim();
                self.facts
                    .add(&format!("expects all_reduce by {name} at {latency} us and {algbw} GB/s"));
            }
        }
    }

    fn call(&mut self, name: &str, text: &str) {
        self.log.ops.extend(CALLS.iter().find(|call| call.0 == name).map(|call| call.1));
        if let Some((_, choice)) = text.split_once("-> Algo ") {
            let choice = joined(choice.split(' ').step_by(2).take(2));
            self.facts.add(&format!("ran {name} by {choice}"));
        }
    }

    fn graph(&mut self, text: &str) {
        let form = pattern!(
            r"^Pattern (\d+),.* nChannels (\d+), (?:bw|speed) ([0-9.]+)/([0-9.]+), type (\w+/\w+)"
        );
        let Some(parts) = form.captures(text) else { return };
        let [inside, net] = [3, 4].map(|group| trimmed(number(&parts[group]).unwrap_or(0.0), 1));
        self.facts.add(&format!(
            "pattern {}: {} channels at {inside}/{net} GB/s, {}",
            &parts[1], &parts[2], &parts[5]
        ));
    }

    fn setting(&mut self, text: &str) {
        let form = pattern!(r"^(\w+) set (?:by environment )?to ([\w,:=^;/+.-]*[\w])\.?$");
        if let Some(parts) = form.captures(text).filter(|parts| is_setting(&parts[1])) {
            self.present.env.add(&format!("{}={}", &parts[1], &parts[2]));
            keep_first(&mut self.present.facts.env_line, self.number);
        }
    }

    fn communicator(&mut self, text: &str) {
        let count = |key: &str| number_after::<u32>(text, key);
        if let Some((ranks, nodes)) = count(" nRanks ").zip(count(" nNodes ")) {
            self.facts.add(&format!("{ranks} ranks on {nodes} nodes"));
            let facts = &mut self.present.facts;
            let ranks = ranks as usize;
            let nodes = nodes as usize;
            let local_ranks = count(" localRanks ").unwrap_or(0) as usize;
            if nodes > 0 {
                facts.communicator =
                    facts.communicator.max(Some(LoggedCommunicator { ranks, nodes, local_ranks }));
            }
            facts.uses_mnnvl |= count(" MNNVL ") == Some(1);
            keep_first(&mut facts.domain_line, self.number);
        } else if let Some(ranks) = count(" nranks ").filter(|_| text.contains("cudaDev")) {
            self.facts.add(&format!("{ranks} ranks"));
        }
    }

    fn connection(&mut self, text: &str) {
        let Some(way) = VIA.find(text.as_bytes()).map(|at| &text[at + VIA.needle().len()..]) else {
            return;
        };
        let mut parts = way.split('/');
        let facts = &mut self.present.facts;
        match (parts.next(), parts.next(), parts.next()) {
            (Some("COLLNET"), ..) => facts.sharp = true,
            (Some("P2P"), Some("MNNVL"), _) => {
                facts.uses_mnnvl = true;
                keep_first(&mut facts.domain_line, self.number);
            }
            (Some("NET"), Some(name), Some(device)) => {
                let by_gdr = way.contains("/GDRDMA");
                facts.connections[0] += 1;
                facts.connections[1] += u64::from(by_gdr);
                facts.connections[2] += u64::from(name == "Socket");
                keep_first(&mut facts.connection_line, self.number);
                self.relayed += u64::from(device.contains('('));
                let Some(index) = number::<u16>(device).filter(|_| name != "Socket") else {
                    return;
                };
                self.used.insert(index);
                // Under PXN, the rank in brackets is the one beside the NIC.
                let sender = || number_after(device, "(").or(number_after(text, " : "));
                if let Some(rank) = (by_gdr && text.contains("[send]")).then(sender).flatten() {
                    let first = self.first_ranks.entry(index).or_insert(rank);
                    *first = rank.min(*first);
                }
            }
            _ => {}
        }
    }

    fn devices(&mut self, text: &str) {
        if text.starts_with("NET/IB : Using") {
            for parts in
                pattern!(r"\[(\d+)\](?:=\{([^}]*)\}|([\w.-]+:\d+/(?:IB|RoCE)))").captures_iter(text)
            {
                let listed = parts.get(2).or(parts.get(3)).map_or("", |listed| listed.as_str());
                let ports = pattern!(r"([\w.-]+):(\d+)/")
                    .captures_iter(listed)
                    .map(|port| port_name(&port[1], &port[2]));
                let link = Some(if listed.contains("/RoCE") { "roce" } else { "ib" });
                parts[1]
                    .parse()
                    .map(|index| {
                        self.devices.entry(index).or_insert_with(|| (ports.collect(), link, None))
                    })
                    .ok();
            }
        } else if text.starts_with("NET/IB : Made")
            && let Some(parts) = pattern!(r"\[(\d+)\] name=(\S+) speed=(\d{1,7}) ").captures(text)
            && let Ok(index) = parts[1].parse()
        {
            let device = self.devices.entry(index).or_insert_with(|| {
                (parts[2].split('+').map(|name| port_name(name, "1")).collect(), None, None)
            });
            device.2 = number::<f64>(&parts[3])
                .filter(|&speed| speed > 0.0)
                .map(|speed| speed / 1e3 / device.0.len().max(1) as f64);
        }
    }

    /// Returns what each section says of its run.
    pub fn finish(mut self, found: &mut Found) -> Vec<RunFacts> {
        let mut log = self.log;
        let mut sections = self.earlier;
        sections.push(self.present.finish());
        log.jobs = together(&sections);
        if self.lines == 0 && log.jobs.version.is_none() {
            return sections;
        }
        let version = log.jobs.library.zip(log.jobs.version.as_ref());
        let version = version.map(|(name, version)| format!("{} {version}", name.to_uppercase()));
        self.devices.retain(|_, device| !device.0.is_empty());
        for (index, (names, link, gbit_s)) in &self.devices {
            let adapter = found.adapter(&names[0]);
            (adapter.link, adapter.gbit_s) = (adapter.link.or(*link), adapter.gbit_s.or(*gbit_s));
            adapter.ports = Some(names.len()).filter(|&ports| ports > 1);
            if self.used.contains(index) {
                log.used.insert(names[0].clone());
            }
            log.first_ranks
                .extend(self.first_ranks.get(index).map(|&rank| (names[0].clone(), rank)));
        }
        let [all, by_gdr, _] = log.jobs.connections;
        let used = self.used.iter().map(|index| {
            self.devices.get(index).map_or(index.to_string(), |device| device.0[0].clone())
        });
        let words = [
            version,
            Some(self.hosts.common().count())
                .filter(|&hosts| hosts > 0)
                .map(|hosts| format!("{hosts} hosts")),
            self.network.first().map(|name| format!("network {name}")),
            (all > 0).then(|| {
                format!(
                    "uses {}, {} GDR, {} connections by PXN",
                    joined(used),
                    if by_gdr > 0 { "with" } else { "without" },
                    self.relayed
                )
            }),
            (log.jobs.sharp || self.has_sharp_plugin).then(|| {
                format!(
                    "SHARP is {}",
                    if log.jobs.sharp { "in use" } else { "loaded but not used" }
                )
            }),
            (!log.jobs.env.is_empty()).then(|| {
                joined(log.jobs.env.iter().map(|(name, value)| format!("{name}={value}")))
            }),
        ];
        found.say(
            words
                .into_iter()
                .flatten()
                .chain(self.facts.0.into_keys().take(40))
                .collect::<Vec<_>>()
                .join("; "),
        );
        found.log = Some(Box::new(log));
        sections
    }
}

fn keep_first(line: &mut usize, number: usize) {
    if *line == 0 {
        *line = number;
    }
}

/// The facts of a file's runs as one: their connections added up, and of the rest the first.
fn together(sections: &[RunFacts]) -> RunFacts {
    let mut all = RunFacts::default();
    let mut env = Env::new();
    for own in sections.iter().rev() {
        if own.version.is_some() {
            all.library = own.library;
            all.version = own.version.clone();
            all.version_line = own.version_line;
        }
        if !own.env.is_empty() {
            env.extend(own.env.clone());
            all.env_line = own.env_line;
        }
        all.names_sockets |= own.names_sockets;
        if own.connections[0] > 0 || own.names_sockets {
            all.connections = [0, 1, 2].map(|kind| all.connections[kind] + own.connections[kind]);
            all.connection_line = own.connection_line;
        }
        if own.has_nvls >= all.has_nvls {
            all.has_nvls = own.has_nvls;
            all.nvls_line = own.nvls_line;
        }
        if own.communicator >= all.communicator {
            all.communicator = own.communicator;
            all.uses_mnnvl = own.uses_mnnvl;
            all.domain_line = own.domain_line;
        }
        all.has_debug |= own.has_debug;
        all.sharp |= own.sharp;
    }
    RunFacts { env, ..all }
}
