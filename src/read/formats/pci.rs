//! `lspci -vv` and `lspci -tv`.

use std::ops::RangeInclusive;

use super::Reader;
use super::text::{bus, generation, number_after, pair, pattern};
use crate::read::found::{Bus, FactTopic, Found, Slot};
use crate::read::layout::{NodeLayout, Placed, ShownDevice};

#[derive(Default)]
struct Function {
    bus: Option<Bus>,
    name: String,
    /// For a bridge, the buses below it.
    below: Option<RangeInclusive<u32>>,
    numa: Option<i64>,
    slot: Slot,
    redirects: Option<bool>,
}

#[derive(Default)]
pub struct PciReader {
    functions: Vec<Function>,
    /// The last function is the one whose block this is.
    in_block: bool,
    /// In a tree: the columns at which the buses to the left were opened, with their domains and numbers.
    opened: Vec<(usize, u32, u32)>,
    /// `ACSCtl` lines of no function, and how many of them redirect.
    loose: [usize; 2],
    denied: bool,
}

impl Function {
    fn is_gpu(&self) -> bool {
        let is_other = pattern!("(?i)audio|usb|bridge|nvswitch|serial").is_match(&self.name);
        !is_other
            && pattern!("NVIDIA|Instinct|Cambricon|Processing accelerators").is_match(&self.name)
    }

    fn is_nic(&self) -> bool {
        !self.name.contains("bridge")
            && pattern!("ConnectX|BlueField|Mellanox|Infiniband controller|Elastic Fabric|Pensando")
                .is_match(&self.name)
    }
}

impl Reader for PciReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        if line.contains("NVIDIA Corporation") {
            found.mark(FactTopic::Gpu);
        }
        let text = line.trim();
        if text.starts_with(['-', '+', '|', '\\']) {
            return self.tree_line(line);
        }
        let Some((key, value)) = pair(text) else { return };
        if key.len() <= 8
            && key.bytes().all(|c| c.is_ascii_hexdigit())
            && let Some(parts) =
                pattern!(r"^((?:[0-9a-f]+:)?[0-9a-f]{2}:[0-9a-f]{2}\.([0-7])) ([^:]+: .*)")
                    .captures(text)
        {
            // A device's other functions say nothing more of it, but bridges may be any function.
            self.in_block = (&parts[2] == "0" || parts[3].contains("bridge"))
                && self.functions.len() < Found::MAX;
            return self.functions.extend(self.in_block.then(|| Function {
                bus: bus(&parts[1]),
                name: parts[3].into(),
                ..Function::default()
            }));
        }
        let redirects = || value.contains("ReqRedir+") || value.contains("CmpltRedir+");
        let is_loose = self.functions.is_empty();
        let hex = |key: &str| u32::from_str_radix(value.split_once(key)?.1.get(..2)?, 16).ok();
        match (key, self.functions.last_mut().filter(|_| self.in_block)) {
            ("Bus", Some(own)) => {
                own.below =
                    hex("secondary=").zip(hex("subordinate=")).map(|(first, last)| first..=last)
            }
            ("NUMA node", Some(own)) => own.numa = value.parse().ok(),
            ("LnkCap", Some(own)) => {
                own.slot.generation =
                    value.split_once("Speed ").and_then(|(_, speed)| generation(speed));
                own.slot.lanes = number_after(value, "Width x");
            }
            ("LnkSta", Some(own)) => own.slot.lanes_now = number_after(value, "Width x"),
            ("ACSCtl", Some(own)) => own.redirects = Some(redirects()),
            ("ACSCtl", None) if is_loose => {
                self.loose = [self.loose[0] + 1, self.loose[1] + usize::from(redirects())]
            }
            ("Capabilities", _) => self.denied |= value.contains("access denied"),
            _ => {}
        }
    }

    fn finish(&mut self, found: &mut Found) {
        let [lines, redirecting] = self.loose;
        if lines > 0 {
            found.say(format!("{lines} ACSCtl lines, of which {redirecting} redirect"));
            found.acs = (redirecting == 0).then_some(false);
            if redirecting > 0 {
                found.warn("some ports have ACS on, but it does not say which; give the whole of `sudo lspci -vvv`");
            }
        }
        self.functions.retain(|function| function.bus.is_some());
        self.functions.sort_by_key(|function| function.bus);
        self.functions.dedup_by(|later, earlier| {
            let is_twin = later.bus == earlier.bus && later.below == earlier.below;
            if is_twin && later.slot > earlier.slot {
                std::mem::swap(later, earlier);
            }
            is_twin
        });
        let mut layout = NodeLayout { rank: 2, ..NodeLayout::default() };
        let mut redirects = Vec::new();
        for (own, bus) in self
            .functions
            .iter()
            .filter(|own| own.below.is_none())
            .filter_map(|own| Some((own, own.bus?)))
        {
            let device = if own.is_gpu() {
                let gpu = found.gpu(layout.gpus());
                gpu.bus = Some(bus);
                gpu.slot = own.slot;
                let name = own.name.split_once(": ").map_or(own.name.as_str(), |(_, name)| name);
                gpu.product.get_or_insert(name.split(" (").next().unwrap_or(name).into());
                ShownDevice::Gpu(gpu.index)
            } else if own.is_nic() {
                let adapter = found.adapter(&format!("nic-{bus}"));
                adapter.bus = Some(bus);
                adapter.slot = own.slot;
                ShownDevice::Nic(adapter.name.clone())
            } else {
                continue;
            };
            let is_above = |bridge: &&Function| {
                bridge.bus.is_some_and(|at| at.domain == bus.domain)
                    && bridge.below.as_ref().is_some_and(|below| below.contains(&bus.number))
            };
            let above: Vec<&Function> = self.functions.iter().filter(is_above).take(16).collect();
            // Under the root port, each switch is two bridges: one that faces up, and one that faces down.
            redirects.extend(above.iter().skip(2).step_by(2).filter_map(|port| port.redirects));
            let switches = above
                .iter()
                .skip(1)
                .step_by(2)
                .filter_map(|port| port.bus)
                .map(|at| u64::from(at.domain) << 8 | u64::from(at.number));
            layout.devices.push(Placed {
                device,
                numa: own.numa.unwrap_or(0),
                switches: switches.collect(),
            });
        }
        if !redirects.is_empty() {
            found.acs = Some(redirects.contains(&true));
            found.say(format!(
                "ACS is {} between GPUs and NICs",
                if redirects.contains(&true) { "on" } else { "off" }
            ));
        } else if self.denied {
            found.warn("ACS and link widths are unknown; run `sudo lspci -vvv`");
        }
        if layout.gpus() > 0 {
            found.layouts.push(layout);
        }
    }
}

impl PciReader {
    fn tree_line(&mut self, line: &str) {
        let part = pattern!(
            r"\[([0-9a-f]{4}):([0-9a-f]{2})\]|-([0-9a-f]{2})\.([0-7])(?:-\[([0-9a-f]{2})(?:-([0-9a-f]{2}))?\]| +(\S.*))"
        );
        for parts in part.captures_iter(line).take(64) {
            let hex = |group: usize| {
                parts.get(group).and_then(|digits| u32::from_str_radix(digits.as_str(), 16).ok())
            };
            let column = parts.get_match().start();
            if let Some((domain, number)) = hex(1).zip(hex(2)) {
                self.opened = vec![(column, domain, number)];
                continue;
            }
            self.opened.retain(|&(opened_at, ..)| opened_at < column);
            let Some(&(_, domain, number)) = self.opened.last() else { return };
            let below = hex(5).map(|first| first..=hex(6).unwrap_or(first));
            self.opened.extend(hex(5).map(|first| (column, domain, first)));
            if (below.is_some() || hex(4) == Some(0)) && self.functions.len() < Found::MAX {
                let name = parts.get(7).map_or("", |name| name.as_str()).trim().into();
                self.functions.push(Function {
                    bus: hex(3).map(|device| Bus { domain, number, device }),
                    name,
                    below,
                    ..Function::default()
                });
                self.in_block = false;
            }
        }
    }
}
