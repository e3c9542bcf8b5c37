//! NCCL's and RCCL's topology and graph files.

use std::collections::BTreeMap;

use quick_xml::events::{BytesStart, Event};

use super::Reader;
use super::text::{bus, generation, guid};
use crate::read::found::{Bus, FactTopic, Found, Slot};
use crate::read::layout::{NodeLayout, Placed, ShownDevice, ShownLinks};
use crate::read::lists::joined;

const LONGEST: usize = 8 << 20;
const DEEPEST: usize = 16;
/// No GPU has more.
const MAX_LINKS: usize = 18;
const RDMA_NAMES: [&str; 7] = ["mlx", "ib", "roce", "rdma", "bnxt", "ionic", "efa"];

#[derive(Default)]
pub struct XmlReader {
    text: String,
}

impl Reader for XmlReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let starts = |tag: &str| line.trim_start().starts_with(tag);
        if (!self.text.is_empty() || starts("<system") || starts("<graphs") || starts("<?xml"))
            && self.text.len() < LONGEST
        {
            if starts("<system") {
                found.mark(FactTopic::Layout);
            }
            self.text.extend([line, "\n"]);
            if line.contains("</system>") || line.contains("</graphs>") {
                self.finish(found);
            }
        }
    }

    fn finish(&mut self, found: &mut Found) {
        let text = std::mem::take(&mut self.text);
        let mut reader = quick_xml::Reader::from_str(&text);
        let mut system = XmlSystem::default();
        let mut is_whole = false;
        for _ in 0..1 << 16 {
            match reader.read_event() {
                Ok(Event::Start(tag)) => system.open(&tag, found),
                Ok(Event::Empty(tag)) => {
                    system.open(&tag, found);
                    system.close(tag.name().as_ref(), found);
                }
                Ok(Event::End(tag)) => {
                    system.close(tag.name().as_ref(), found);
                    is_whole |= matches!(tag.name().as_ref(), "system" | "graphs");
                }
                Ok(Event::Eof) | Err(_) => break,
                Ok(_) => {}
            }
        }
        if is_whole {
            system.finish(found);
        } else if text.contains("<cpu") || text.contains("<graph ") {
            found.warn("its XML is cut short or broken, and gives no layout");
        }
    }
}

#[derive(Default)]
struct Pci {
    bus: Option<Bus>,
    class: String,
    slot: Slot,
    /// As lspci would name it.
    product: Option<String>,
    gpu: Option<usize>,
    has_nets: bool,
}

#[derive(Default)]
struct XmlSystem {
    numa: i64,
    path: Vec<Pci>,
    /// Elements too deep to be kept.
    beyond: usize,
    devices: Vec<Placed>,
    gpus: Vec<(Option<usize>, Pci)>,
    /// From a GPU, to a GPU or else to an NVSwitch.
    links: Vec<(Option<Bus>, Option<Bus>, usize)>,
    graph: Option<(String, Vec<String>, usize)>,
}

fn value(tag: &BytesStart, name: &str) -> String {
    tag.try_get_attribute(name)
        .ok()
        .flatten()
        .map_or(String::new(), |attribute| attribute.value.into())
}

impl XmlSystem {
    fn place(&mut self, device: ShownDevice) {
        let bridges = self
            .path
            .iter()
            .filter(|pci| pci.class.starts_with("0x0604"))
            .filter_map(|pci| pci.bus);
        let switches = bridges
            .map(|at| u64::from(at.domain) << 24 | u64::from(at.number) << 8 | u64::from(at.device))
            .collect();
        self.devices.push(Placed { device, numa: self.numa, switches });
    }

    fn open(&mut self, tag: &BytesStart, found: &mut Found) {
        let get = |name: &str| value(tag, name);
        match (tag.name().as_ref(), &mut self.graph) {
            ("graph", _) => {
                let [pattern, channels, inside, net, kind] =
                    ["pattern", "nchannels", "speedintra", "speedinter", "typeintra"].map(get);
                self.graph = Some((
                    format!(
                        "pattern {pattern}: {channels} channels at {inside}/{net} GB/s, {kind}"
                    ),
                    Vec::new(),
                    0,
                ));
            }
            ("channel", Some((.., channels))) => *channels += 1,
            (kind @ ("gpu" | "net"), Some((_, first, 1))) => {
                let device = guid(&get("dev")).unwrap_or(0);
                first.push(if kind == "net" { format!("net{device}") } else { device.to_string() });
            }
            (_, Some(_)) => {}
            ("cpu", _) => self.numa = get("numaid").parse().unwrap_or(0),
            ("pci", _) if self.path.len() >= DEEPEST => self.beyond += 1,
            ("pci", _) => {
                let slot = Slot {
                    generation: generation(&get("link_speed")),
                    lanes: get("link_width").parse().ok(),
                    lanes_now: None,
                };
                let product = get("device")
                    .strip_prefix("0x")
                    .filter(|&id| id != "0000")
                    .map(|id| format!("Device {id}"));
                self.path.push(Pci {
                    bus: bus(&get("busid")),
                    class: get("class"),
                    slot,
                    product,
                    ..Pci::default()
                });
            }
            ("gpu", _) => self.path.last_mut().into_iter().for_each(|pci| {
                pci.gpu = get("dev").parse().ok();
                let architecture = Some(get("gcn"))
                    .filter(|name| !name.is_empty())
                    .unwrap_or(format!("sm {}", get("sm")));
                pci.product = Some(joined(pci.product.iter().chain([&architecture])));
            }),
            ("nvlink" | "xgmi", _) => {
                let target = bus(&get("target")).filter(|_| get("tclass") != "0x068000");
                self.links.push((
                    self.path.last().and_then(|pci| pci.bus),
                    target,
                    get("count").parse::<u8>().unwrap_or(1).into(),
                ));
            }
            ("net", _) => self.add_net(tag, found),
            _ => {}
        }
    }

    fn add_net(&mut self, tag: &BytesStart, found: &mut Found) {
        let name = super::adapters::port_name(&value(tag, "name"), "1");
        let is_rdma =
            value(tag, "gdr") == "1" || RDMA_NAMES.iter().any(|start| name.starts_with(start));
        let adapter = found.adapter(&name);
        adapter.gbit_s = value(tag, "speed")
            .parse::<u32>()
            .ok()
            .filter(|&speed| speed > 0)
            .map(|speed| f64::from(speed) / 1e3);
        adapter.link = (!is_rdma).then_some("tcp");
        if let Some(pci) = self.path.last_mut() {
            adapter.bus = pci.bus;
            adapter.slot = pci.slot;
            pci.has_nets = true;
            adapter.link = adapter.link.or((pci.class == "0x020700").then_some("ib"));
        }
        self.place(ShownDevice::Nic(name));
    }

    fn close(&mut self, name: &str, found: &mut Found) {
        if name == "graph"
            && let Some((words, first, _)) = self.graph.take()
        {
            found.say(format!("NCCL's graph of {words}; first channel: {}", joined(first)));
        } else if name == "pci" && self.beyond > 0 {
            self.beyond -= 1;
        } else if name == "pci"
            && let Some(pci) = self.path.pop()
        {
            if pci.class.starts_with("0x03") || pci.class.starts_with("0x12") {
                self.place(ShownDevice::Gpu(self.gpus.len()));
                self.gpus.push((pci.gpu, pci));
            } else if let Some(bus) =
                pci.bus.filter(|_| pci.class.starts_with("0x02") && !pci.has_nets)
            {
                let name = format!("nic-{bus}");
                let adapter = found.adapter(&name);
                adapter.bus = pci.bus;
                adapter.slot = pci.slot;
                adapter.link = (pci.class == "0x020700").then_some("ib");
                self.place(ShownDevice::Nic(name));
            }
        }
    }

    fn finish(mut self, found: &mut Found) {
        // GPUs are numbered by their devices, or else by their buses.
        let mut order: Vec<usize> = (0..self.gpus.len().min(512)).collect();
        order.sort_by_key(|&met| (self.gpus[met].0, self.gpus[met].1.bus));
        self.devices.retain_mut(|placed| match &mut placed.device {
            ShownDevice::Gpu(gpu) => {
                order.iter().position(|met| met == gpu).map(|index| *gpu = index).is_some()
            }
            ShownDevice::Nic(_) => true,
        });
        for (index, pci) in order.iter().map(|&met| &self.gpus[met].1).enumerate() {
            let gpu = found.gpu(index);
            (gpu.bus, gpu.slot, gpu.product) =
                (pci.bus, pci.slot, gpu.product.take().or(pci.product.clone()));
        }
        let index = |bus: Option<Bus>| order.iter().position(|&met| self.gpus[met].1.bus == bus);
        let switched: usize = self
            .links
            .iter()
            .filter(|link| link.1.is_none() && index(link.0) == Some(0))
            .map(|link| link.2)
            .sum();
        let direct = self
            .links
            .iter()
            .filter_map(|&(from, to, count)| Some(((index(from)?, index(to)?), count)));
        let direct: BTreeMap<(usize, usize), usize> =
            direct.filter(|((from, to), _)| from < to).collect();
        if switched > MAX_LINKS {
            found.warn(format!("a GPU's NVLinks add up to {switched}, so the file has been edited; {MAX_LINKS} are taken"));
        }
        let links = if switched > 0 {
            ShownLinks::Switched(switched.min(MAX_LINKS))
        } else if !direct.is_empty() {
            ShownLinks::Direct(
                direct.into_iter().map(|((from, to), count)| [from, to, count]).collect(),
            )
        } else if self.gpus.iter().any(|gpu| gpu.0.is_some()) {
            ShownLinks::None
        } else {
            ShownLinks::Unknown
        };
        if !order.is_empty() {
            found.layouts.push(NodeLayout { rank: 1, devices: self.devices, links, hint: None });
        }
    }
}
