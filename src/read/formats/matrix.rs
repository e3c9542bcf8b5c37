//! The matrices of `nvidia-smi topo -m`, `cnmon topo -m`, `npu-smi info -t topo` and `rocm-smi --showtopo`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;

use super::Reader;
use super::text::{number, number_after, pair, pattern};
use crate::read::found::{FactTopic, Found};
use crate::read::layout::{NodeLayout, Placed, ShownDevice, ShownLinks};

const MAX_ROWS: usize = 512;
const GPU_KINDS: [(&str, Option<&str>); 3] =
    [("GPU", None), ("MLU", Some("MLU")), ("NPU", Some("NPU"))];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum MatrixCell {
    Itself,
    OneSwitch,
    Switches,
    HostBridge,
    OneCpu,
    Sockets,
    /// So many direct links, which hide the PCIe path.
    Direct(usize),
    Xgmi,
}

impl MatrixCell {
    fn read(word: &str) -> Option<Self> {
        Some(match word {
            "X" => Self::Itself,
            "PIX" | "SGL" => Self::OneSwitch,
            "PXB" | "MUL" => Self::Switches,
            "PHB" | "H_B" => Self::HostBridge,
            "NODE" | "CPU" | "PCIE" => Self::OneCpu,
            "SYS" | "SOC" => Self::Sockets,
            "MLK" | "HCCS" | "HCCS_SW" | "SIO" | "UB" => Self::Direct(1),
            "XGMI" => Self::Xgmi,
            _ => Self::Direct(word.strip_prefix("NV")?.parse::<u8>().ok()?.into()),
        })
    }
}

struct MatrixRow {
    name: String,
    cells: Vec<MatrixCell>,
    /// Its NUMA node or, failing that, its CPUs.
    affinity: Option<String>,
}

#[derive(Default)]
pub struct MatrixReader {
    rows: Vec<MatrixRow>,
    /// Whole matrices, which wait for their legends.
    whole: Vec<Vec<MatrixRow>>,
    nic_names: BTreeMap<String, String>,
    numa: BTreeMap<usize, String>,
}

impl Reader for MatrixReader {
    fn line(&mut self, line: &str, found: &mut Found) {
        let line = line.trim_start();
        if line.starts_with("NIC")
            && let Some((nic, name)) =
                pair(line).filter(|(nic, name)| nic[3..].parse::<u8>().is_ok() && !name.is_empty())
        {
            self.nic_names.insert(nic.into(), name.into());
        } else if line.starts_with("GPU[")
            && let Some((gpu, node)) =
                number::<u8>(&line[4..]).zip(number_after::<u32>(line, "Numa Node:"))
        {
            self.numa.insert(gpu.into(), node.to_string());
        } else if let Some(row) = read_row(&unfused(line)) {
            found.mark(FactTopic::Layout);
            if row.cells[0] == MatrixCell::Itself {
                self.abandon(found);
            }
            self.rows.push(row);
            if self.rows.len() == self.rows[0].cells.len() {
                let is_square = |(place, row): (usize, &MatrixRow)| {
                    row.cells.len() == self.rows.len() && row.cells[place] == MatrixCell::Itself
                };
                if self.rows.iter().enumerate().all(is_square) && self.whole.len() < 16 {
                    self.whole.push(std::mem::take(&mut self.rows));
                }
                self.abandon(found);
            }
        }
    }

    fn finish(&mut self, found: &mut Found) {
        self.abandon(found);
        found.layouts.extend(
            self.whole.iter().map(|rows| self.layout(rows)).filter(|layout| layout.gpus() > 0),
        );
    }
}

/// A terminal drops the tab at its right margin. No cell is the start of another, so they part in only one way.
fn unfused(line: &str) -> Cow<'_, str> {
    if !["GPU", "NIC", "mlx"].iter().any(|name| line.starts_with(name)) {
        return line.into();
    }
    let cell = pattern!(r"PIX|PXB|PHB|NODE|SYS|SOC|NV(?:1[0-8]|[1-9])");
    cell.replace_all(line, " $0 ")
}

fn read_row(line: &str) -> Option<MatrixRow> {
    let mut words = line.split_ascii_whitespace();
    let name = words.next().filter(|name| {
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && MatrixCell::read(name).is_none()
    })?;
    // rocm-smi has 0 for a GPU itself, in this table and in two tables of numbers.
    let is_rocm = name.starts_with("GPU") && (line.contains("XGMI") || line.contains("PCIE"));
    let cell = |word: &str| {
        if is_rocm && word == "0" { Some(MatrixCell::Itself) } else { MatrixCell::read(word) }
    };
    let cells: Vec<MatrixCell> = words.clone().map_while(cell).take(MAX_ROWS).collect();
    cells.contains(&MatrixCell::Itself).then_some(())?;
    // The NUMA node is the second column after the cells, or the only one if that of CPUs is empty.
    let mut tail: Vec<&str> = words.skip(cells.len()).take(3).collect();
    if tail.len() > 1 && tail[tail.len() - 1] == "N/A" || tail.len() == 3 {
        tail.pop();
    }
    let affinity = tail.iter().rev().find(|word| pattern!(r"^[0-9][0-9,-]*$").is_match(word));
    Some(MatrixRow { name: name.into(), cells, affinity: affinity.map(|word| word.to_string()) })
}

impl MatrixReader {
    fn abandon(&mut self, found: &mut Found) {
        if std::mem::take(&mut self.rows).len() > 1 {
            found.warn("a topology matrix is cut short or wrapped, and is not used");
        }
    }

    fn layout(&self, rows: &[MatrixRow]) -> NodeLayout {
        let kind = GPU_KINDS.iter().find(|(prefix, _)| rows[0].name.starts_with(prefix));
        let gpus = rows
            .iter()
            .take_while(|row| kind.is_some_and(|(prefix, _)| row.name.starts_with(prefix)))
            .count();
        let pairs = || {
            (0..rows.len()).flat_map(|a| (a + 1..rows.len()).map(move |b| (a, b, rows[a].cells[b])))
        };
        let is_mlu = kind.is_some_and(|kind| kind.0 == "MLU");
        let within = |level: MatrixCell| {
            let mut sets = UnionFind::new(rows.len());
            // The two chips of a card share its slot, which their direct link hides.
            let on_one_card = |a: usize, b: usize, cell: MatrixCell| {
                is_mlu
                    && level > MatrixCell::OneSwitch
                    && a / 2 == b / 2
                    && cell > MatrixCell::Sockets
            };
            pairs()
                .filter(|&(a, b, cell)| cell <= level || on_one_card(a, b, cell))
                .for_each(|(a, b, _)| _ = sets.union(a, b));
            sets.into_labeling()
        };
        let inner = within(MatrixCell::OneSwitch);
        let outer = within(MatrixCell::Switches);
        let by_path = within(MatrixCell::OneCpu);
        let affinity = |gpu: usize| rows[gpu].affinity.as_ref().or(self.numa.get(&gpu));
        let numa_of_gpu = |gpu: usize| match affinity(gpu) {
            Some(own) => (0..gpus).position(|other| affinity(other) == Some(own)).unwrap_or(0),
            None if pairs().any(|(_, b, cell)| b < gpus && cell > MatrixCell::Sockets) => 0,
            None => by_path[gpu],
        };
        let place = |(index, row): (usize, &MatrixRow)| {
            let nearest = (0..gpus)
                .reduce(|best, gpu| if row.cells[gpu] < row.cells[best] { gpu } else { best });
            let name = self.nic_names.get(&row.name).unwrap_or(&row.name);
            Placed {
                device: if index < gpus {
                    ShownDevice::Gpu(index)
                } else {
                    ShownDevice::Nic(name.clone())
                },
                numa: nearest.map_or(0, numa_of_gpu) as i64,
                switches: vec![outer[index] as u64, inner[index] as u64],
            }
        };
        let count = |cell: MatrixCell| {
            if let MatrixCell::Direct(count) = cell {
                Some(count)
            } else {
                (cell == MatrixCell::Xgmi).then_some(1)
            }
        };
        let direct: Vec<[usize; 3]> = pairs()
            .filter(|pair| pair.1 < gpus)
            .filter_map(|(a, b, cell)| Some([a, b, count(cell)?]))
            .collect();
        // Behind an NVSwitch every cell has all of a GPU's links: more than any GPU has to share out.
        let is_switched = direct.len() == gpus * gpus.saturating_sub(1) / 2
            && direct.iter().all(|pair| pair[2] == direct[0][2] && pair[2] * (gpus - 1) > 18);
        let links = match direct.first() {
            None => ShownLinks::None,
            Some(pair) if is_switched => ShownLinks::Switched(pair[2]),
            Some(_) => ShownLinks::Direct(direct),
        };
        let hint = kind
            .and_then(|kind| kind.1)
            .or(pairs().any(|pair| pair.2 == MatrixCell::Xgmi).then_some("XGMI"));
        NodeLayout { rank: 0, devices: rows.iter().enumerate().map(place).collect(), links, hint }
    }
}
