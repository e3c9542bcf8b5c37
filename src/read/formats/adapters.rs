//! `ibstat`, `ibstatus`, `ibv_devinfo`, `ibv_devices`, `ibdev2netdev`, `rdma link`, and sysfs as `grep -r ''` prints it.

use super::Reader;
use super::text::{bus, guid, number, pair, pattern};
use crate::read::found::{Adapter, Found};

/// A port that is down shows a rate of up to this.
const IDLE_GBIT_S: f64 = 40.0;

#[derive(Default)]
pub struct AdapterReader {
    device: Option<String>,
    /// The port whose block this is.
    port: Option<String>,
    lanes: Option<f64>,
    lists_devices: bool,
    /// The last line with any text was of a port.
    is_after_port: bool,
}

/// A device's first port goes by the device's name. NCCL adds `_dma` to that for the same adapter's Data Direct path.
pub fn port_name(device: &str, port: &str) -> String {
    let device = device.trim_end_matches("_dma");
    if port == "1" { device.into() } else { format!("{device}:{port}") }
}

/// Sets what a key of any of the tools says of a port.
fn set(adapter: &mut Adapter, key: &str, value: &str) {
    let value = value.to_ascii_lowercase();
    match key {
        "State" | "state" => adapter.active = Some(value.contains("active")),
        "Rate" | "rate" => {
            adapter.gbit_s = number(&value).filter(|&rate| (0.1..1e5).contains(&rate))
        }
        "Link layer" | "link_layer" if value.starts_with("infiniband") => adapter.link = Some("ib"),
        "Link layer" | "link_layer" if value.starts_with("ethernet") => adapter.link = Some("roce"),
        "Port GUID" => adapter.guid = guid(&value),
        "active_mtu" => adapter.mtu = number(&value),
        "numa_node" => adapter.numa = value.parse().ok(),
        "uevent" => {
            adapter.bus = value.strip_prefix("pci_slot_name=").and_then(bus).or(adapter.bus)
        }
        _ => {}
    }
}

/// A file may list a port for several hosts. The best of them shows the design.
fn set_best(found: &mut Found, port: &str, key: &str, value: &str) {
    let adapter = found.adapter(port);
    let active = adapter.active;
    let gbit_s = adapter.gbit_s;
    set(adapter, key, value);
    let differs = active.is_some_and(|own| Some(own) != adapter.active);
    let rates = gbit_s.zip(adapter.gbit_s).filter(|(first, second)| first != second);
    adapter.active = adapter.active.max(active);
    adapter.gbit_s = rates.map(|(first, second)| first.max(second)).or(adapter.gbit_s);
    if differs {
        found.warn(format!("{port} is listed both as active and as down; it is taken to be a rail that is down on some host"));
    } else if let Some((first, second)) =
        rates.filter(|(first, second)| first.min(*second) > IDLE_GBIT_S)
    {
        found.warn(format!(
            "{port} is listed both at {first}G and at {second}G; the faster is taken as the design"
        ));
    }
}

impl Reader for AdapterReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let line = line.trim();
        let quoted = || line.split('\'').nth(1).filter(|name| !name.is_empty());
        let names_a_device = line.contains("ib")
            && pattern!(r"\b(?:ibstat(?:us)?|ibv_devinfo(?: -v)? -d) +mlx\d_\w").is_match(line);
        let is_cut = self.is_after_port && line.starts_with(['.', '\u{2026}']) && line.len() < 8;
        found.lists_some_adapters |= names_a_device || is_cut;
        self.is_after_port &= line.is_empty();
        if line.starts_with("CA '") {
            self.device = quoted().map(String::from);
            self.port = None;
        } else if line.starts_with("Infiniband device '") {
            self.device = None;
            self.port = quoted()
                .zip(line.split_whitespace().nth(4))
                .map(|(device, port)| port_name(device, port));
        } else if line.starts_with("ibpanic:") {
            found.lists_some_adapters = true;
            found.warn("ibstat failed part of the way, so the list of adapters is cut short");
        } else if self.one_line(line, found).is_none()
            && let Some((key, value)) = pair(line)
        {
            let port = key
                .strip_prefix("Port ")
                .or((key == "port").then_some(value))
                .filter(|port| port.parse::<u8>().is_ok());
            match (key, port.zip(self.device.as_ref()), &self.port) {
                ("hca_id", ..) => (self.device, self.port) = (Some(value.into()), None),
                (_, Some((port, device)), _) => self.port = Some(port_name(device, port)),
                ("active_width", ..) => self.lanes = number(value),
                ("active_speed", _, Some(port)) => {
                    found.adapter(port).gbit_s =
                        self.lanes.zip(number::<f64>(value)).map(|(lanes, each)| lanes * each)
                }
                (
                    "State" | "state" | "Rate" | "rate" | "Link layer" | "link_layer" | "Port GUID"
                    | "active_mtu",
                    _,
                    Some(port),
                ) => {
                    set_best(found, port, key, value);
                    self.is_after_port = true;
                    // Another tool may follow, with a `State` of its own. Only ibv_devinfo has more to say of the port.
                    if key == "Link layer" || (key == "link_layer" && self.device.is_none()) {
                        self.port = None;
                    }
                }
                ("phys_state", ..) | ("Attached GPUs", ..) => self.port = None,
                _ => {}
            }
        }
    }
}

impl AdapterReader {
    /// Reads a line of the tools that have one for each fact.
    fn one_line(&mut self, line: &str, found: &mut Found) -> Option<()> {
        if line.contains(" ==> ") {
            let parts = pattern!(r"^(?:(\S+:\S+\.\d) )?(\S+) (?:.* )?port (\d+) (?:\((\w+) *\) )?==> (\S+) \((Up|Down)\)").captures(line)?;
            let adapter = found.adapter(&port_name(&parts[2], &parts[3]));
            adapter.netdev = Some((parts[5].into(), &parts[6] == "Up"));
            adapter.bus = parts.get(1).and_then(|text| bus(text.as_str())).or(adapter.bus);
            parts.get(4).inspect(|state| set(adapter, "state", state.as_str()));
        } else if line.starts_with("link ") {
            let parts = pattern!(r"^link (\S+)/(\d+) .*?\bstate (\w+)").captures(line)?;
            set(found.adapter(&port_name(&parts[1], &parts[2])), "state", &parts[3]);
        } else if line.contains("/ports/") || line.contains("/device/") {
            let parts = pattern!(r"^(?:\S*/)?([^/\s]+)/(?:ports/(\d+)/(state|rate|link_layer)|device/(numa_node|uevent)):\s*(.*)").captures(line)?;
            let port = parts.get(2).map_or("1", |port| port.as_str());
            let key = parts.get(3).or(parts.get(4))?;
            set(found.adapter(&port_name(&parts[1], port)), key.as_str(), &parts[5]);
        } else if line.starts_with("device") && line.ends_with("node GUID") {
            self.lists_devices = true;
        } else {
            self.lists_devices.then_some(())?;
            found.adapter(&pattern!(r"^(\S+)\s+[0-9a-f]{16}$").captures(line)?[1]);
        }
        Some(())
    }
}
