//! Joins what the files say of a node: its GPUs, their links and its tree.

use super::found::{Bus, Found};
use super::gpu;
use super::layout::{NodeLayout, ShownDevice, ShownLinks, Twig};
use super::lists::usual;
use super::rails::FoundRails;
use super::sheet::{Basis, ScenarioDraft, in_lines, listed, quoted};
use crate::model::catalog::{Catalog, Gpu, Interconnect};
use crate::model::scenario::MAX_PER_NODE;

pub struct Node<'a> {
    pub gpu: Option<&'a str>,
    model: Option<(&'a Gpu, Basis)>,
    pub gpus: usize,
    gpus_basis: Option<Basis>,
    pub layout: Option<(&'a str, &'a NodeLayout)>,
    files: &'a [Found],
    catalog: &'a Catalog,
}

/// The buses of a node's GPUs in order, if some file lists them all.
pub fn buses_in(files: &[Found], gpus: usize) -> Vec<Bus> {
    let of_tools =
        files.iter().map(|found| found.gpus.iter().filter_map(|gpu| gpu.bus).collect::<Vec<_>>());
    let of_runs = files
        .iter()
        .flat_map(|found| &found.runs)
        .map(|run| run.devices.iter().filter_map(|device| device.1).collect());
    let distinct = |mut buses: Vec<Bus>| {
        buses.sort();
        buses.dedup();
        buses
    };
    of_tools.chain(of_runs).map(distinct).find(|buses| buses.len() == gpus).unwrap_or_default()
}

impl<'a> Node<'a> {
    pub fn new(files: &'a [Found], catalog: &'a Catalog, sheet: &mut ScenarioDraft) -> Self {
        let mut layouts: Vec<(&str, &NodeLayout)> = files
            .iter()
            .flat_map(|found| found.layouts.iter().map(|layout| (found.source.as_str(), layout)))
            .collect();
        layouts.retain(|(_, layout)| layout.gpus() <= MAX_PER_NODE);
        layouts.sort_by_key(|(_, layout)| layout.rank);
        let runs = || {
            files.iter().flat_map(|found| found.runs.iter().map(|run| (found.source.as_str(), run)))
        };
        let gpu = gpu::choose(files, &layouts, catalog, sheet);
        let listing = files.iter().filter(|found| {
            found.warnings.is_empty()
                && (found.lists_gpus || found.gpus.iter().any(|gpu| gpu.slot.generation.is_some()))
        });
        let counts = layouts
            .iter()
            .map(|(source, layout)| (*source, layout.gpus()))
            .chain(listing.map(|found| (found.source.as_str(), found.gpus.len())));
        let usual_count =
            gpu.as_ref().map_or(8, |(name, _)| usize::from(*catalog.gpu[*name].per_node));
        // Visible devices are numbered from 0, so the highest number shows how many there are at least.
        let least_gpus = |run: &super::LoggedRun| {
            let numbers =
                run.devices.iter().map(|device| device.0).chain(run.gpus.iter().flatten().copied());
            numbers.max().map_or(0, |highest| highest + 1).max(run.devices.len())
        };
        let used = runs().map(|(source, run)| (least_gpus(run), Basis::File(source.into())));
        let used = used.reduce(|most, next| if next.0 > most.0 { next } else { most });
        let least = used.as_ref().map_or(0, |used| used.0);
        // A listing made in a container may show fewer GPUs than a run had.
        let listed = sheet
            .agreed("the number of GPUs", counts)
            .filter(|listed| listed.0 >= least || !layouts.is_empty());
        let whole = used.filter(|used| (usual_count..=MAX_PER_NODE).contains(&used.0));
        let (gpus, gpus_basis) = listed.or(whole).unzip();
        Self {
            gpu: gpu.as_ref().map(|gpu| gpu.0),
            model: gpu.map(|(name, basis)| (&catalog.gpu[name], basis)),
            gpus: gpus.unwrap_or(usual_count),
            gpus_basis,
            layout: layouts.first().copied(),
            files,
            catalog,
        }
    }

    /// The nodes that share NVLink by Slurm's blocks, and the file that gives them.
    pub fn listed_domain(&self) -> Option<(usize, &'a Found)> {
        self.files
            .iter()
            .find_map(|found| Some((found.domain_nodes.filter(|&nodes| nodes > 0)?, found)))
    }

    fn write_domain(&self, sheet: &mut ScenarioDraft) {
        let racks = self.gpu.map(|gpu| self.catalog.rack_sizes(gpu)).unwrap_or_default();
        let is_switched = self.layout.is_none_or(|(_, layout)| {
            matches!(layout.links, ShownLinks::Switched(_) | ShownLinks::Unknown)
        });
        let Some(usual) = racks.first().filter(|_| is_switched) else { return };
        if let Some((nodes, found)) = self.listed_domain() {
            return sheet.key("nvlink_domain_nodes", nodes, &Basis::File(found.source.clone()));
        }
        let shares_nvlink = |found: &Found| {
            found.domain_nodes.is_some()
                || found.log.as_ref().is_some_and(|log| log.jobs.uses_mnnvl)
        };
        if self.files.iter().any(shares_nvlink) {
            sheet.narrow("node.nvlink_domain_nodes", &racks);
        }
        sheet.key("nvlink_domain_nodes", usual, &Basis::Assumed("this GPU's usual rack".into()));
    }

    /// Whether a NIC may reach host memory more slowly than it reaches its GPU.
    pub fn has_slower_way_to_host(&self) -> bool {
        let platform = self.model.as_ref().map(|(gpu, _)| &self.catalog.platform[&gpu.platform]);
        self.has_data_direct() || platform.is_some_and(|own| own.cpu_pcie_rate.is_some())
    }

    /// Whether each NIC has a second path to its GPU, which its slot does not show.
    pub fn has_data_direct(&self) -> bool {
        self.model
            .as_ref()
            .is_some_and(|(gpu, _)| self.catalog.platform[&gpu.platform].data_direct_rate.is_some())
    }

    pub fn write(&self, rails: &FoundRails, sheet: &mut ScenarioDraft) {
        sheet.table("[node]");
        match self.gpu.zip(self.model.as_ref()) {
            Some((name, (_, basis))) => sheet.key("gpu", quoted(name), basis),
            None => sheet.comment("gpu = \"h100-sxm\"  is not known, and is needed"),
        }
        for basis in self.gpus_basis.iter() {
            sheet.key("gpus", self.gpus, basis);
        }
        self.write_domain(sheet);
        let slots = self.files.iter().filter_map(|found| {
            Some((
                found.source.as_str(),
                usual(found.gpus.iter().filter_map(|gpu| gpu.slot.design()))?,
            ))
        });
        let platform = self.model.as_ref().map(|(gpu, _)| &self.catalog.platform[&gpu.platform]);
        let is_coherent = platform.is_some_and(|platform| platform.c2c_rate.is_some());
        if let Some((slot, basis)) = sheet.agreed("the GPUs' PCIe", slots.filter(|_| !is_coherent))
        {
            sheet.key("pcie", quoted(&slot), &basis);
        }
        let Some((source, layout)) = self.layout else {
            sheet.warn("no file shows the node's PCIe layout, so that of this GPU's most common server is assumed; add the output of `nvidia-smi topo -m`");
            return;
        };
        let basis = Basis::File(source.into());
        let by_any = self
            .files
            .iter()
            .flat_map(|found| &found.layouts)
            .map(|layout| &layout.links)
            .find(|links| **links != ShownLinks::Unknown);
        let links = if layout.links == ShownLinks::Unknown {
            by_any.unwrap_or(&layout.links)
        } else {
            &layout.links
        };
        self.write_links(links, &basis, sheet);
        // GPUs that are wired to their CPU show as far from everything.
        if is_coherent {
            return;
        }
        let is_switched = match links {
            ShownLinks::Unknown => self
                .model
                .as_ref()
                .is_some_and(|(gpu, _)| gpu.interconnect == Interconnect::NvSwitch),
            links => matches!(links, ShownLinks::Switched(_)) || layout.hint == Some("XGMI"),
        };
        // On such boards each GPU has a switch, which shows only if something else is on it.
        let housed = |twig: Twig| {
            if is_switched && matches!(twig, Twig::Device(ShownDevice::Gpu(_))) {
                Twig::Switch(vec![twig])
            } else {
                twig
            }
        };
        let socket = |twigs: Vec<Twig>| {
            let twigs: Vec<Twig> = twigs.into_iter().map(housed).collect();
            format!(
                "[{}]",
                Twig::written(&twigs, ", ", &|name| quoted(
                    rails.named_in_layout(name).unwrap_or(name)
                ))
            )
        };
        let sockets: Vec<String> = layout
            .tree(|name| rails.named_in_layout(name).is_some())
            .into_iter()
            .map(socket)
            .collect();
        sheet.key("tree", in_lines(&sockets, 1), &basis);
    }

    fn write_links(&self, links: &ShownLinks, basis: &Basis, sheet: &mut ScenarioDraft) {
        match links {
            ShownLinks::Unknown => return,
            ShownLinks::None => return sheet.key("interconnect", quoted("pcie"), basis),
            ShownLinks::Direct(pairs) => {
                sheet.key("interconnect", quoted("mesh"), basis);
                sheet.key(
                    "links",
                    in_lines(&pairs.iter().map(listed).collect::<Vec<_>>(), 7),
                    basis,
                );
            }
            ShownLinks::Switched(_) => sheet.key("interconnect", quoted("nvswitch"), basis),
        }
        let Some((gpu, gpu_basis)) = &self.model else { return };
        let Some(by_model) = gpu.links.as_ref().map(|links| usize::from(**links)) else { return };
        let shown = links.most_per_gpu();
        let has_fewer = shown < by_model && matches!(links, ShownLinks::Switched(_));
        if shown > by_model || (has_fewer && matches!(gpu_basis, Basis::Assumed(_))) {
            sheet.key("nvlinks", shown, basis);
        } else if has_fewer {
            sheet.warn(format!(
                "each GPU shows {shown} NVLinks, where its model has {by_model}; that is taken as a fault, unless you set node.nvlinks={shown}"
            ));
        }
    }
}
