//! Joins what the files say of each port, and chooses those that carry collectives.

use super::found::{Adapter, Found, Log, Slot};
use super::link_tests::{LinkTests, NicRate};
use super::lists::{grouped, joined, natural};
use super::node::Node;
use super::sheet::{Basis, ScenarioDraft, quoted, rate};
use crate::base::units::trimmed;
use crate::model::scenario::MAX_PER_NODE;

pub const RATE_IS_GUESSED: &str = "no file shows the NICs' rate, so the one that is usual with this GPU is assumed; add the output of `ibstat`";
pub const NICS_ARE_GUESSED: &str = "no file shows the NICs, so each GPU is assumed to have one, at the rate that is usual with this GPU; add the output of `ibstat`, or set rails.count and rails.rate";

const DOWN: &str = "down";
const UNLISTED: &str = "not among the active ports";

/// A healthy link gives perftest at least this much of its rate.
const HEALTHY_SHARE: f64 = 0.85;

pub struct FoundPort<'a> {
    pub adapter: Adapter,
    /// The file that says most of it.
    pub source: &'a str,
    /// What a layout that knows only buses calls it.
    alias: Option<String>,
}

pub struct FoundRails<'a> {
    pub nics: Vec<FoundPort<'a>>,
    /// Each port that is left out, and why.
    left_out: Vec<(Adapter, String)>,
    /// How many rails the design may have, where the files leave a doubt.
    pub counts: Vec<usize>,
    /// How many the node may have, where only NCCL's own list shows them and it has fewer.
    unlisted_count: Option<usize>,
}

fn is_unnamed(adapter: &Adapter) -> bool {
    adapter.bus.is_some_and(|bus| adapter.name == format!("nic-{bus}"))
}

/// A matrix that was pasted without its legend only numbers its NICs.
fn is_numbered(adapter: &Adapter) -> bool {
    adapter.name.strip_prefix("NIC").is_some_and(|number| number.parse::<u16>().is_ok())
}

/// One port for each name. Tools that show a port's state come before those that an operator may have edited.
fn join<'a>(files: &'a [Found], node: &Node<'a>, sheet: &mut ScenarioDraft) -> Vec<FoundPort<'a>> {
    let mut all: Vec<(&str, Adapter)> = files
        .iter()
        .flat_map(|found| {
            found.adapters.iter().map(|adapter| (found.source.as_str(), adapter.clone()))
        })
        .collect();
    let in_layout = node.layout.into_iter().flat_map(|(source, layout)| {
        layout.nics().map(move |name| (source, Adapter { name: name.into(), ..Adapter::default() }))
    });
    all.sort_by_key(|(_, adapter)| std::cmp::Reverse(adapter.active));
    let merge = |(name, same): (String, Vec<(&'a str, Adapter)>)| {
        let states = same.iter().filter_map(|(source, own)| {
            Some((*source, if own.active? { "active" } else { "down" }))
        });
        let rates = same
            .iter()
            .filter(|(_, own)| own.active != Some(false))
            .filter_map(|(source, own)| Some((*source, own.gbit_s?)));
        let active = sheet.agreed(&name, states);
        let gbit_s = sheet.agreed(&format!("the Gb/s of {name}"), rates);
        let all = || same.iter().map(|(_, own)| own);
        let adapter = Adapter {
            active: active.map(|(state, _)| state == "active"),
            gbit_s: gbit_s.map(|(rate, _)| rate),
            link: all().find_map(|own| own.link),
            ports: all().find_map(|own| own.ports),
            guid: all().find_map(|own| own.guid),
            bus: all().find_map(|own| own.bus),
            slot: all().map(|own| own.slot).max().unwrap_or_default(),
            numa: all().find_map(|own| own.numa),
            mtu: all().find_map(|own| own.mtu),
            netdev: all().find_map(|own| own.netdev.clone()),
            name,
        };
        FoundPort { adapter, source: same[0].0, alias: None }
    };
    let ports = grouped(
        all.into_iter()
            .chain(in_layout)
            .map(|(source, adapter)| (adapter.name.clone(), (source, adapter))),
    );
    let (unnamed, mut named): (Vec<FoundPort>, Vec<FoundPort>) =
        ports.into_iter().map(merge).partition(|port| is_unnamed(&port.adapter));
    for card in &unnamed {
        for port in named.iter_mut().filter(|port| port.adapter.bus == card.adapter.bus) {
            port.alias = Some(card.adapter.name.clone());
            port.adapter.slot = card.adapter.slot;
        }
    }
    if named.is_empty() {
        named = unnamed;
    }
    named.sort_by_cached_key(|port| natural(&port.adapter.name));
    let (numbered, mut named): (Vec<FoundPort>, Vec<FoundPort>) =
        named.into_iter().partition(|port| is_numbered(&port.adapter));
    if named.is_empty() {
        return numbered;
    }
    // The legend lists every device in order of name, so a whole list of them can stand in for it.
    if named.len() == numbered.len() {
        for (port, number) in named.iter_mut().zip(numbered) {
            port.alias = Some(number.adapter.name);
        }
    }
    named
}

impl<'a> FoundRails<'a> {
    /// Leaves out the ports for which there is a reason, unless it must not leave out `all`.
    fn drop(&mut self, all: bool, reason: impl Fn(&FoundPort) -> Option<String>) {
        if all || self.nics.iter().any(|port| reason(port).is_none()) {
            self.nics.retain(|port| {
                reason(port).map(|why| self.left_out.push((port.adapter.clone(), why))).is_none()
            });
        }
    }

    /// Whether ports were seen, and none can be a rail.
    pub fn are_all_held_out(&self) -> bool {
        self.nics.is_empty() && !self.left_out.is_empty()
    }

    /// The rail that a layout knows by this name.
    pub fn named_in_layout(&self, name: &str) -> Option<&str> {
        self.nics
            .iter()
            .find(|port| port.adapter.name == name || port.alias.as_deref() == Some(name))
            .map(|port| port.adapter.name.as_str())
    }

    /// For each rail, the GPUs on its PCIe switch, each as often as it has a rail to itself.
    pub fn gpus_beside(&self, node: &Node) -> Vec<usize> {
        let mut taken: Vec<usize> = Vec::new();
        for port in &self.nics {
            let free = port
                .gpus_beside(node)
                .into_iter()
                .min_by_key(|gpu| taken.iter().filter(|other| *other == gpu).count());
            taken.extend(free);
        }
        taken
    }

    /// The GPU beside each rail, and the log that shows it by the ranks that used them, unless a layout does.
    fn gpus_by_log<'f>(&self, files: &'f [Found], node: &Node) -> Option<(Vec<usize>, &'f str)> {
        if self.nics.iter().any(|port| !port.gpus_beside(node).is_empty()) {
            return None;
        }
        let logs = files.iter().filter_map(|found| Some((found, found.log.as_deref()?)));
        let (found, log) = logs.max_by_key(|(_, log)| log.first_ranks.len())?;
        let ranks = ranks_per_host(found).filter(|_| !log.first_ranks.is_empty())?;
        let used =
            found.runs.iter().find_map(|run| run.gpus.as_ref().filter(|gpus| gpus.len() == ranks));
        let gpu_of = |rank: &usize| used.map_or(rank % ranks, |gpus| gpus[rank % ranks]);
        let shown: Vec<Option<usize>> = self
            .nics
            .iter()
            .map(|port| log.first_ranks.get(&port.adapter.name).map(gpu_of))
            .collect();
        let mut taken: Vec<usize> = shown.iter().flatten().copied().collect();
        let count_at =
            |gpu: usize, taken: &[usize]| taken.iter().filter(|&&own| own == gpu).count();
        // Two GPUs on one switch may each send through both its NICs, which shows nothing of their places.
        let most = self.nics.len().div_ceil(node.gpus);
        if taken.iter().any(|&gpu| gpu >= node.gpus || count_at(gpu, &taken) > most) {
            return None;
        }
        let mut gpus = Vec::new();
        for own in shown {
            let gpu = own.or((0..node.gpus).min_by_key(|&gpu| count_at(gpu, &taken)))?;
            if own.is_none() {
                taken.push(gpu);
            }
            gpus.push(gpu);
        }
        Some((gpus, &found.source))
    }

    pub fn write(&self, files: &[Found], node: &Node, sheet: &mut ScenarioDraft) {
        sheet.gap();
        for (why, names) in grouped(self.left_out.iter().map(|(port, why)| (why, &port.name))) {
            sheet.comment(&format!("Left out: {}, {why}.", joined(names)));
        }
        sheet.unused_ports =
            self.left_out.iter().map(|(port, why)| unused_port(port, why)).collect();
        if let Some(first) = self.nics.first() {
            sheet.was_read("rails.count", first.source);
        }
        if !self.counts.is_empty() {
            sheet.narrow("rails.count", &self.counts);
        } else if let Some(count) = self.unlisted_count {
            sheet.allow("rails.count", [count]);
        }
        let by_log = self.gpus_by_log(files, node);
        for (rail, FoundPort { adapter, source, .. }) in self.nics.iter().enumerate() {
            let basis = Basis::File(source.to_string());
            sheet.table("[[nic]]");
            sheet.bare("name", quoted(&adapter.name));
            for &gbit_s in adapter.gbit_s.iter() {
                sheet.key("rate", rate(gbit_s), &basis);
            }
            if let Some((gpus, source)) = &by_log {
                sheet.key("near_gpu", gpus[rail], &Basis::File((*source).into()));
            }
            let of_others = self.nics.iter().find_map(|port| port.adapter.link);
            let link = of_others.or(files.iter().find_map(|found| found.log.as_ref()?.link));
            for link in adapter.link.or(link).iter() {
                sheet.key("link", quoted(link), &basis);
            }
            for ports in adapter.ports.iter() {
                sheet.key("ports", ports, &basis);
            }
            if let Some(slot) = adapter.slot.design().filter(|_| !node.has_data_direct()) {
                sheet.bare("pcie", quoted(&slot));
            }
        }
        if self.nics.iter().any(|port| port.adapter.gbit_s.is_none()) {
            sheet.warn(RATE_IS_GUESSED);
        }
        if node.layout.filter(|_| by_log.is_none()).is_some_and(|(_, layout)| {
            self.nics.iter().any(|port| {
                layout.nics().all(|name| self.named_in_layout(name) != Some(&port.adapter.name))
            })
        }) {
            sheet.warn("some rails are not in the node's layout, and are spread evenly; the whole of `nvidia-smi topo -m` names them");
        }
        let rate = self.nics.iter().filter_map(|port| port.adapter.gbit_s).fold(0.0, f64::max);
        let tests = LinkTests::of(files);
        let ports = self.nics.first().and_then(|port| port.adapter.ports).unwrap_or(1);
        let is_rail =
            |own: &NicRate| own.device.is_none_or(|name| self.named_in_layout(name).is_some());
        let is_telling = |own: &NicRate| own.is_on_gpu || !node.has_slower_way_to_host();
        let rates = tests.rates(ports, true).into_iter().filter(is_rail).filter(is_telling);
        compare_peaks(rates, (rate, self.nics.first().map_or("", |port| port.source)), sheet);
    }
}

fn unused_port(port: &Adapter, why: &str) -> String {
    let rate = port.gbit_s.filter(|_| port.active != Some(false));
    let rate = rate.map_or(String::new(), |rate| format!(" ({}G)", trimmed(rate, 1)));
    format!("{}{rate}: {why}", port.name)
}

/// Of a file's widest job.
fn ranks_per_host(found: &Found) -> Option<usize> {
    let by_log =
        found.log.as_ref().filter(|log| !log.jobs.uses_mnnvl).and_then(|log| log.jobs.communicator);
    let by_runs = found.runs.iter().map(|run| run.devices.len());
    by_runs.chain(by_log.map(|own| own.local_ranks)).max().filter(|&ranks| ranks > 0)
}

/// Whether NCCL was let see only some of the node's NICs.
fn is_held_to_some(found: &Found, log: &Log) -> bool {
    let settings = found.runs.iter().map(|run| &run.facts.env).chain([&log.jobs.env]);
    settings.filter_map(|env| env.get("NCCL_IB_HCA")).any(|list| list != "mlx5" && list != "mlx")
}

/// Warns where plain RDMA on a rail is far from the rails' rate, which is in Gb/s and has a source.
pub fn compare_peaks<'a>(
    nics: impl Iterator<Item = NicRate<'a>>,
    (rate, source): (f64, &str),
    sheet: &mut ScenarioDraft,
) {
    for nic in nics.filter(|nic| {
        rate > 0.0 && (nic.gbit_s < HEALTHY_SHARE * rate || nic.measured_gbit_s > rate)
    }) {
        sheet.warn(format!(
            "RDMA reaches {} Gb/s in {}, but the rails are {rate}G in {source}",
            trimmed(nic.measured_gbit_s, 1),
            nic.source
        ));
    }
}

impl FoundPort<'_> {
    fn gpus_beside(&self, node: &Node) -> Vec<usize> {
        let names = [Some(&self.adapter.name), self.alias.as_ref()].into_iter().flatten();
        names
            .filter_map(|name| node.layout.map(|(_, layout)| layout.gpus_beside(name)))
            .find(|gpus| !gpus.is_empty())
            .unwrap_or_default()
    }
}

/// As an expert would: the working ports of the one link layer and rate that add up to most.
pub fn choose<'a>(
    files: &'a [Found],
    node: &Node<'a>,
    sheet: &mut ScenarioDraft,
) -> FoundRails<'a> {
    let mut rails = FoundRails {
        nics: join(files, node, sheet),
        left_out: Vec::new(),
        counts: Vec::new(),
        unlisted_count: None,
    };
    let because = |holds: bool, why: &str| holds.then(|| why.to_owned());
    rails.drop(true, |port| because(port.adapter.active == Some(false), DOWN));
    rails.drop(true, |port| because(port.adapter.link == Some("tcp"), "no RDMA"));
    rails.drop(false, |port| because(port.adapter.active.is_none(), UNLISTED));
    rails.drop(false, |port| {
        because(
            port.adapter.active.is_none() && matches!(port.adapter.netdev, Some((_, false))),
            "netdev down",
        )
    });
    let logs = || files.iter().filter_map(|found| Some((found, found.log.as_deref()?)));
    let lists_all =
        logs().any(|(found, log)| !found.adapters.is_empty() && !is_held_to_some(found, log));
    if lists_all {
        rails.drop(false, |port| {
            because(
                port.adapter.link.or(port.adapter.active.map(|_| "")).is_none()
                    && port.adapter.gbit_s.is_none(),
                "not listed by NCCL",
            )
        });
    }
    // The log with the most NICs in use. One that was held to a single NIC shows only the user's choice.
    let telling =
        logs().filter(|(found, log)| log.used.len() > usize::from(is_held_to_some(found, log)));
    let telling = telling.max_by_key(|(_, log)| log.used.len());
    // Ports of which more is known outvote the rest, however many those are.
    let standing = |port: &FoundPort| {
        (
            telling.is_some_and(|(_, log)| log.used.contains(&port.adapter.name)),
            port.adapter.link.is_some(),
        )
    };
    let best_standing = rails.nics.iter().map(standing).max();
    let voters = rails.nics.iter().filter(|port| Some(standing(port)) == best_standing);
    let kinds = grouped(
        voters.map(|port| ((port.adapter.gbit_s.map(|rate| rate as u64), port.adapter.link), ())),
    );
    let best = kinds
        .iter()
        .map(|&((rate, link), ref all)| {
            (rate.unwrap_or(1) * all.len() as u64, link == Some("ib"), rate, link)
        })
        .max();
    let (_, _, rate, link) = best.unwrap_or_default();
    rails.drop(false, |port| {
        because(port.adapter.link != link && port.adapter.link.is_some(), "other link layer")
    });
    rails.drop(false, |port| {
        let own = port.adapter.gbit_s.map(|rate| rate as u64);
        because(
            own != rate && (own.is_some() || port.adapter.active.is_some()),
            if own > rate { "faster than the rest" } else { "slower" },
        )
    });
    // A log shows which NICs NCCL really uses, if its job was large enough to want them all.
    if let Some((found, Log { used, .. })) = telling {
        let source = &found.source;
        for (port, why) in rails.left_out.iter().filter(|(port, _)| used.contains(&port.name)) {
            let name = &port.name;
            let gives_state = |found: &&Found| {
                found.adapters.iter().any(|own| own.name == *name && own.active.is_some())
            };
            let by = files.iter().find(gives_state).map_or(source, |found| &found.source);
            sheet.warn(format!("NCCL uses {name} in {source}, but by {by} it is left out: {why}"));
        }
        let is_whole_node = ranks_per_host(found).is_none_or(|ranks| ranks >= node.gpus);
        if used.len() >= node.gpus || (rate.is_none() && is_whole_node) {
            let before = rails.nics.len();
            rails.drop(false, |port| {
                because(!used.contains(&port.adapter.name), "not used by NCCL")
            });
            // The log may be an excerpt, and then a faster run rules this count out.
            if rails.nics.len() < before.min(node.gpus) {
                rails.counts.push(rails.nics.len());
            }
        }
    }
    if rate.is_none() {
        let widest =
            rails.nics.iter().map(|port| Slot { lanes_now: None, ..port.adapter.slot }).max();
        rails.drop(false, |port| {
            because(Some(Slot { lanes_now: None, ..port.adapter.slot }) < widest, "slower slot")
        });
    }
    if rate.is_none() || rails.nics.len() > node.gpus {
        rails.drop(false, |port| {
            because(port.gpus_beside(node).is_empty(), "on no GPU's PCIe switch")
        });
    }
    rails.nics.truncate(MAX_PER_NODE);
    let is_listing = |found: &Found| {
        let by_a_tool =
            found.log.is_none() || found.adapters.iter().any(|own| own.active.is_some());
        by_a_tool && !found.adapters.is_empty() && !found.lists_some_adapters
    };
    let has_listing = files.iter().any(is_listing)
        || node.layout.is_some_and(|(_, layout)| layout.nics().next().is_some());
    rails.record_plausible_counts(node, rate.is_some(), has_listing || lists_all, sheet);
    let used = logs().filter_map(|(found, _)| ranks_per_host(found)).max().unwrap_or(node.gpus);
    if !has_listing && lists_all && (1..used).contains(&rails.nics.len()) {
        sheet.warn(format!(
            "NCCL saw NICs for only {} of {used} GPUs, and its runs are judged on those; `ibstat` on the host shows whether it has more",
            rails.nics.len()
        ));
        rails.unlisted_count = Some(node.gpus);
    }
    rails
}

impl FoundRails<'_> {
    /// Ports that are down or unlisted, and would give GPUs that have no rail one each.
    fn missing_rails(&self, node: &Node) -> Vec<&str> {
        let lacking = node.gpus.saturating_sub(self.nics.len());
        let idle = self.left_out.iter().filter(|(_, why)| why == DOWN || why == UNLISTED);
        let mut idle: Vec<&str> = idle.map(|(port, _)| port.name.as_str()).collect();
        let mut served = self.gpus_beside(node);
        match node.layout.filter(|_| !served.is_empty()) {
            Some((_, layout)) => idle.retain(|name| {
                let free = layout.gpus_beside(name).into_iter().find(|gpu| !served.contains(gpu));
                served.extend(free);
                free.is_some()
            }),
            // With no layout, only their number can suggest it.
            None => idle.truncate(if idle.len() == lacking { lacking } else { 0 }),
        }
        idle
    }

    /// Adds the other counts of rails that the design may have.
    fn record_plausible_counts(
        &mut self,
        node: &Node,
        knows_rates: bool,
        has_whole_list: bool,
        sheet: &mut ScenarioDraft,
    ) {
        let count = self.nics.len();
        let gpus = node.gpus;
        if count == 0 {
            return;
        }
        let ailing = self.left_out.iter().filter(|(_, why)| why == DOWN || why == "slower");
        let ailing: Vec<String> =
            ailing.map(|(port, why)| format!("{} ({why})", port.name)).collect();
        // Nobody designs a node whose rails cannot be shared out evenly.
        let is_even = |count: &usize| gpus.is_multiple_of(*count) || count.is_multiple_of(gpus);
        let mut others = Vec::new();
        let missing = self.missing_rails(node);
        if !has_whole_list && count < gpus {
            others.push(gpus);
        } else if !is_even(&count) && !ailing.is_empty() {
            sheet.warn(format!("{count} rails for {gpus} GPUs looks like a fault, and lowers every ceiling; if any of {} is meant to be a rail, repair it or add its [[nic]]", ailing.join(", ")));
            others.extend((count..=count + ailing.len()).find(is_even));
        } else if !missing.is_empty() {
            sheet.warn(format!("{} may be meant as rails, but no file shows them active; if so, add their [[nic]], and if not, state rails.count", joined(&missing)));
            others.push(count + missing.len());
        } else if !is_even(&count) && !knows_rates {
            // Some of them are likely to be for storage or management.
            others.extend((1..count).rev().find(is_even));
        }
        if !others.is_empty() {
            self.counts = [vec![count], others].concat();
        }
    }
}
