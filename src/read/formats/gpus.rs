//! Plain `nvidia-smi`, `nvidia-smi -q`, `nvidia-smi nvlink -s` and `cnmon info`.

use super::Reader;
use super::text::{bus, generation, number, pair, pattern};
use crate::read::found::{FactTopic, Found};

#[derive(Default)]
pub struct GpuReader {
    /// The GPU whose block this is.
    current: Option<usize>,
    blocks: usize,
    attached: Option<usize>,
    /// Keys repeat, so each is read under the last line that had no value.
    heading: String,
}

impl Reader for GpuReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let line = line.trim();
        if line.is_empty() {
            return;
        }
        if line.starts_with('|') && table_row(line, found).is_some() {
            return;
        }
        note_mentions(line, found);
        if let Some(rest) =
            line.strip_prefix("GPU ").filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        {
            if let Some(bus) = bus(rest).filter(|_| rest.matches(':').count() == 2) {
                let index = found
                    .gpus
                    .iter()
                    .find(|gpu| gpu.bus == Some(bus))
                    .map_or(self.blocks, |gpu| gpu.index);
                (self.current, found.gpu(index).bus, self.blocks) =
                    (Some(index), Some(bus), self.blocks.max(index + 1));
            } else if let Some((index, (product, _))) = pair(rest)
                .and_then(|(index, rest)| index.parse().ok().zip(rest.split_once(" (UUID")))
            {
                let gpu = found.gpu(index);
                self.current = Some(gpu.index);
                gpu.product = Some(product.into());
                gpu.links = None;
            }
            return;
        } else if let Some(index) = line.strip_prefix("Card ").and_then(|index| index.parse().ok())
        {
            self.current = Some(index);
        } else if let Some(count) = line.strip_prefix("Attached GPUs").and_then(pair) {
            self.attached = number(count.1);
            self.blocks = 0;
        }
        let Some(index) = self.current else { return };
        let Some((key, value)) = pair(line).filter(|(_, value)| !value.is_empty()) else {
            return line.clone_into(&mut self.heading);
        };
        match (self.heading.as_str(), key) {
            (_, "Product Name") => found.gpu(index).product = Some(value.into()),
            ("PCIe Generation", "Max") => found.gpu(index).slot.generation = number(value),
            ("Link Width", "Max") => found.gpu(index).slot.lanes = number(value),
            ("Link Width", "Current") => found.gpu(index).slot.lanes_now = number(value),
            // A Cambricon card does not slow down when it is idle.
            (_, "Current Speed") if value.contains("GT/s") => {
                found.gpu(index).slot.generation = generation(value)
            }
            (_, "Max Width") => found.gpu(index).slot.lanes = number(value.trim_start_matches('x')),
            (_, "Current Width") => {
                found.gpu(index).slot.lanes_now = number(value.trim_start_matches('x'))
            }
            ("Fabric", "State") if !["Completed", "N/A"].contains(&value) => {
                found.warn(format!("the NVLink fabric of GPU {index} is not ready"))
            }
            // A GPU that shares NVLink with no other host has a cluster id of zeros.
            (_, "ClusterUUID") if value != "N/A" && value.contains(|c| !"0-".contains(c)) => {
                found.mark(FactTopic::Domain);
                found.domain_nodes.get_or_insert(0);
            }
            (_, "NVML") if value.contains("inactive") => found.gpu(index).links = Some((0, 0.0)),
            _ if key.starts_with("Link ") && key[5..].parse::<u8>().is_ok() => {
                let (count, total) = found.gpu(index).links.get_or_insert_default();
                number::<f64>(value).inspect(|gbs| (*count, *total) = (*count + 1, *total + gbs));
            }
            _ => {}
        }
    }

    fn finish(&mut self, found: &mut Found) {
        if let Some(attached) = self.attached.filter(|&attached| attached > self.blocks) {
            found.warn(format!("it is incomplete: {} of {attached} GPUs are there", self.blocks));
        }
        let most = found.gpus.iter().filter_map(|gpu| Some(gpu.links?.0)).max().unwrap_or(0);
        for (index, count) in
            found.gpus.iter().filter_map(|gpu| Some((gpu.index, gpu.links?.0))).collect::<Vec<_>>()
        {
            if count < most.max(1) {
                found.warn(format!("GPU {index} has {count} active NVLinks, which is a fault that the scenario does not hold"));
            }
        }
    }
}

/// The first of a GPU's rows in the table of plain `nvidia-smi`.
fn table_row(line: &str, found: &mut Found) -> Option<()> {
    let form = pattern!(
        r"^\|\s*(\d{1,3})\s+(\S.*?)\s+(?:On|Off|TCC|WDDM)\s*\|\s*([0-9A-Fa-f]+:[0-9A-Fa-f:.]+)"
    );
    let parts = form.captures(line)?;
    let gpu = found.gpu(parts[1].parse().ok()?);
    gpu.product.get_or_insert_with(|| parts[2].into());
    gpu.bus = bus(&parts[3]);
    found.lists_gpus = true;
    Some(())
}

/// A ticket may name its GPU only in words, such as `8xH100`.
fn note_mentions(line: &str, found: &mut Found) {
    let name = pattern!(r"(?-u)(?:\b|[0-9]x)((?:G[BH]|[ABHV])[1-8]00|H20|L40S|MI3[0-9]{2}X)\b");
    for parts in name.captures_iter(line).take(8) {
        found.mentioned_gpus.insert(parts[1].into());
    }
}
