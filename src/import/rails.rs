//! Joins what the files say of each port, and chooses those that carry collectives.

use super::found::{Adapter, Found, Slot};
use super::lists::{grouped, joined, natural};
use super::node::Node;
use super::sheet::{Basis, Sheet, quoted, rate};
use crate::scenario::MAX_PER_NODE;
use crate::units::trimmed;

/// A healthy link gives perftest at least this much of its rate.
const HEALTHY_SHARE: f64 = 0.85;

pub struct Port<'a> {
    pub adapter: Adapter,
    /// The file that says most of it.
    pub source: &'a str,
    /// What a layout that knows only buses calls it.
    alias: Option<String>,
}

pub struct Rails<'a> {
    pub nics: Vec<Port<'a>>,
    /// Each port that is left out, and why.
    left_out: Vec<(String, String)>,
}

fn is_unnamed(adapter: &Adapter) -> bool {
    adapter.bus.is_some_and(|bus| adapter.name == format!("nic-{bus}"))
}

/// One port for each name. Tools that show a port's state come before those that an operator may have edited.
fn join<'a>(files: &'a [Found], node: &Node<'a>, sheet: &mut Sheet) -> Vec<Port<'a>> {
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
        let (active, gbit_s) =
            (sheet.agreed(&name, states), sheet.agreed(&format!("the Gb/s of {name}"), rates));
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
        Port { adapter, source: same[0].0, alias: None }
    };
    let ports = grouped(
        all.into_iter()
            .chain(in_layout)
            .map(|(source, adapter)| (adapter.name.clone(), (source, adapter))),
    );
    let (unnamed, mut named): (Vec<Port>, Vec<Port>) =
        ports.into_iter().map(merge).partition(|port| is_unnamed(&port.adapter));
    for card in &unnamed {
        for port in named.iter_mut().filter(|port| port.adapter.bus == card.adapter.bus) {
            (port.alias, port.adapter.slot) = (Some(card.adapter.name.clone()), card.adapter.slot);
        }
    }
    if named.is_empty() {
        named = unnamed;
    }
    named.sort_by_cached_key(|port| natural(&port.adapter.name));
    named
}

impl<'a> Rails<'a> {
    /// Leaves out the ports for which there is a reason, unless it must not leave out `all`.
    fn drop(&mut self, all: bool, reason: impl Fn(&Port) -> Option<String>) {
        if all || self.nics.iter().any(|port| reason(port).is_none()) {
            self.nics.retain(|port| {
                reason(port)
                    .map(|why| self.left_out.push((port.adapter.name.clone(), why)))
                    .is_none()
            });
        }
    }

    /// Whether ports were seen, and none can be a rail.
    pub fn are_all_left_out(&self) -> bool {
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

    pub fn write(&self, files: &[Found], node: &Node, sheet: &mut Sheet) {
        sheet.gap();
        for (why, names) in grouped(self.left_out.iter().map(|(name, why)| (why, name))) {
            sheet.comment(&format!("Left out: {}, {why}.", joined(names)));
        }
        for Port { adapter, source, .. } in &self.nics {
            let basis = Basis::File(source.to_string());
            sheet.table("[[nic]]");
            sheet.bare("name", quoted(&adapter.name));
            adapter.gbit_s.iter().for_each(|&gbit_s| sheet.key("rate", rate(gbit_s), &basis));
            let by_log = files.iter().find_map(|found| found.log.as_ref()?.link);
            adapter.link.or(by_log).iter().for_each(|link| sheet.key("link", quoted(link), &basis));
            adapter.ports.iter().for_each(|ports| sheet.key("ports", ports, &basis));
            adapter.slot.design().iter().for_each(|slot| sheet.bare("pcie", quoted(slot)));
        }
        if self.nics.iter().any(|port| port.adapter.gbit_s.is_none()) {
            sheet.warn("the NICs' rate is taken to be the usual one; `ibstat` shows it");
        }
        if node.layout.is_some_and(|(_, layout)| {
            self.nics.iter().any(|port| {
                layout.nics().all(|name| self.named_in_layout(name) != Some(&port.adapter.name))
            })
        }) {
            sheet.warn("some rails are not in the node's layout, and are spread evenly; the whole of `nvidia-smi topo -m` names them");
        }
        let rate = self.nics.iter().filter_map(|port| port.adapter.gbit_s).fold(0.0, f64::max);
        compare_peaks(
            files,
            |name| self.named_in_layout(name).is_some(),
            (rate, self.nics.first().map_or("", |port| port.source)),
            sheet,
        );
    }
}

/// Warns where plain RDMA on a rail is far from the rails' rate, which is in Gb/s and has a source.
pub fn compare_peaks(
    files: &[Found],
    is_rail: impl Fn(&str) -> bool,
    (rate, source): (f64, &str),
    sheet: &mut Sheet,
) {
    for found in files {
        let peak = found
            .rdma_peaks
            .iter()
            .filter(|(_, device)| device.as_deref().is_none_or(&is_rail))
            .map(|peak| peak.0)
            .fold(0.0, f64::max);
        if rate > 0.0 && peak > 0.0 && !(HEALTHY_SHARE * rate..=rate).contains(&peak) {
            sheet.warn(format!(
                "RDMA reaches {} Gb/s in {}, but the rails are {rate}G in {source}",
                trimmed(peak, 1),
                found.source
            ));
        }
    }
}

impl Port<'_> {
    fn gpus_beside(&self, node: &Node) -> Vec<usize> {
        let names = [Some(&self.adapter.name), self.alias.as_ref()].into_iter().flatten();
        names
            .filter_map(|name| node.layout.map(|(_, layout)| layout.gpus_beside(name)))
            .find(|gpus| !gpus.is_empty())
            .unwrap_or_default()
    }
}

/// As an expert would: the working ports of the one link layer and rate that add up to most.
pub fn choose<'a>(files: &'a [Found], node: &Node<'a>, sheet: &mut Sheet) -> Rails<'a> {
    let mut rails = Rails { nics: join(files, node, sheet), left_out: Vec::new() };
    let because = |holds: bool, why: &str| holds.then(|| why.to_owned());
    rails.drop(true, |port| because(port.adapter.active == Some(false), "down"));
    rails.drop(true, |port| because(port.adapter.link == Some("tcp"), "no RDMA"));
    rails.drop(false, |port| because(port.adapter.active.is_none(), "not among the active ports"));
    rails.drop(false, |port| {
        because(
            port.adapter.active.is_none() && matches!(port.adapter.netdev, Some((_, false))),
            "netdev down",
        )
    });
    let kinds = grouped(
        rails
            .nics
            .iter()
            .map(|port| ((port.adapter.gbit_s.map(|rate| rate as u64), port.adapter.link), ())),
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
        because(own != rate, if own > rate { "faster than the rest" } else { "slower" })
    });
    // A log shows which NICs NCCL really uses, if its job was large enough to want them all.
    let logs = files.iter().filter_map(|found| Some((&found.source, &found.log.as_ref()?.used)));
    if let Some((source, used)) =
        logs.filter(|(_, used)| !used.is_empty()).max_by_key(|(_, used)| used.len())
    {
        for (name, why) in rails.left_out.iter().filter(|(name, _)| used.contains(name)) {
            let by = files
                .iter()
                .find(|found| {
                    found.adapters.iter().any(|own| own.name == *name && own.active.is_some())
                })
                .map_or(source, |found| &found.source);
            sheet.warn(format!("NCCL uses {name} in {source}, but by {by} it is left out: {why}"));
        }
        if used.len() >= node.gpus || rate.is_none() {
            rails.drop(false, |port| {
                because(!used.contains(&port.adapter.name), "not used by NCCL")
            });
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
    // Nobody designs a node whose rails cannot be shared out evenly.
    let (count, ailing) = (
        rails.nics.len(),
        rails.left_out.iter().filter(|(_, why)| why == "down" || why == "slower"),
    );
    if count > 0
        && !node.gpus.is_multiple_of(count)
        && !count.is_multiple_of(node.gpus)
        && ailing.clone().count() > 0
    {
        let ailing: Vec<String> = ailing.map(|(name, why)| format!("{name} ({why})")).collect();
        sheet.warn(format!("{count} rails for {} GPUs looks like a fault, and lowers every ceiling; if any of {} is meant to be a rail, repair it or add its [[nic]]", node.gpus, ailing.join(", ")));
    }
    rails
}
