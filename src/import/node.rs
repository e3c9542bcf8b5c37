//! Joins what the files say of a node: its GPUs, their links and its tree.

use super::found::{Bus, Found, GpuFacts};
use super::layout::{Device, Layout, Links, Twig};
use super::lists::{grouped, usual};
use super::products::{model_by_links, model_named, stand_in};
use super::rails::Rails;
use super::sheet::{Basis, Sheet, in_lines, listed, quoted};
use crate::catalog::{Catalog, Gpu, Interconnect};
use crate::error::excerpt;
use crate::scenario::MAX_PER_NODE;

pub struct Node<'a> {
    pub gpu: Option<&'a str>,
    model: Option<(&'a Gpu, Basis)>,
    pub gpus: usize,
    gpus_basis: Option<Basis>,
    pub layout: Option<(&'a str, &'a Layout)>,
    files: &'a [Found],
    catalog: &'a Catalog,
}

pub fn gpu_facts(files: &[Found]) -> impl Iterator<Item = (&str, &GpuFacts)> + Clone {
    files.iter().flat_map(|found| found.gpus.iter().map(move |gpu| (found.source.as_str(), gpu)))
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

/// Warns of runs that were made on another GPU than a scenario's.
pub fn compare_gpu(files: &[Found], own: &str, sheet: &mut Sheet) {
    let products = files.iter().flat_map(|found| {
        found.runs.iter().filter_map(|run| Some((run.product.as_deref()?, &found.source)))
    });
    for (product, sources) in grouped(products)
        .into_iter()
        .filter(|(product, _)| model_named(product).is_some_and(|model| model != own))
    {
        sheet.warn(format!(
            "{} was run on {}, but the scenario's GPU is {own}",
            excerpt(sources[0]),
            excerpt(product)
        ));
    }
}

impl<'a> Node<'a> {
    pub fn new(files: &'a [Found], catalog: &'a Catalog, sheet: &mut Sheet) -> Self {
        let mut layouts: Vec<(&str, &Layout)> = files
            .iter()
            .flat_map(|found| found.layouts.iter().map(|layout| (found.source.as_str(), layout)))
            .collect();
        layouts.retain(|(_, layout)| layout.gpus() <= MAX_PER_NODE);
        layouts.sort_by_key(|(_, layout)| layout.rank);
        let runs = || {
            files.iter().flat_map(|found| found.runs.iter().map(|run| (found.source.as_str(), run)))
        };
        let of_runs = runs().filter_map(|(source, run)| Some((source, run.product.as_deref()?)));
        let products = gpu_facts(files)
            .filter_map(|(source, gpu)| Some((source, gpu.product.as_deref()?)))
            .chain(of_runs);
        let products: Vec<(&str, &str)> =
            grouped(products.map(|(source, product)| (product, source)))
                .into_iter()
                .map(|(product, sources)| (sources[0], product))
                .collect();
        let named = sheet.agreed(
            "the GPU",
            products.iter().filter_map(|&(source, product)| Some((source, model_named(product)?))),
        );
        let stand_in = products.iter().find_map(|(_, product)| {
            Some((stand_in(product)?, format!("the nearest model to {product}")))
        });
        let by_links = layouts.iter().find_map(|(source, layout)| {
            Some((model_by_links(layout)?, format!("by the links in {source}")))
        });
        let by_tool = runs()
            .find(|(_, run)| run.library == Some("hccl"))
            .map(|(source, _)| ("ascend-910b", format!("{source} is HCCL's")));
        let gpu = named.or_else(|| {
            let (model, why) = stand_in.or(by_links).or(by_tool)?;
            sheet.warn(format!(
                "the GPU is taken to be {model} ({}); `nvidia-smi -q` names it",
                excerpt(&why)
            ));
            Some((model, Basis::Assumed(why)))
        });
        if gpu.is_none() {
            sheet.warn(
                "no file names a known GPU; add the output of `nvidia-smi -q`, or set node.gpu",
            );
        }
        let listing = files.iter().filter(|found| {
            found.warnings.is_empty() && found.gpus.iter().any(|gpu| gpu.slot.generation.is_some())
        });
        let counts = layouts
            .iter()
            .map(|(source, layout)| (*source, layout.gpus()))
            .chain(listing.map(|found| (found.source.as_str(), found.gpus.len())));
        let usual_count =
            gpu.as_ref().map_or(8, |(name, _)| usize::from(*catalog.gpu[*name].per_node));
        let used = runs()
            .map(|(source, run)| (run.devices.len(), Basis::File(source.into())))
            .filter(|used| used.0 > usual_count)
            .max_by_key(|used| used.0);
        let (gpus, gpus_basis) = sheet.agreed("the number of GPUs", counts).or(used).unzip();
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

    pub fn write(&self, rails: &Rails, sheet: &mut Sheet) {
        sheet.table("[node]");
        match self.gpu.zip(self.model.as_ref()) {
            Some((name, (_, basis))) => sheet.key("gpu", quoted(name), basis),
            None => sheet.comment("gpu = \"h100-sxm\"  is not known, and is needed"),
        }
        self.gpus_basis.iter().for_each(|basis| sheet.key("gpus", self.gpus, basis));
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
            sheet.warn("the node is taken to be the usual server; `nvidia-smi topo -m` shows where its NICs are");
            return;
        };
        let basis = Basis::File(source.into());
        let by_any = self
            .files
            .iter()
            .flat_map(|found| &found.layouts)
            .map(|layout| &layout.links)
            .find(|links| **links != Links::Unknown);
        let links = if layout.links == Links::Unknown {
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
            Links::Unknown => self
                .model
                .as_ref()
                .is_some_and(|(gpu, _)| gpu.interconnect == Interconnect::NvSwitch),
            links => matches!(links, Links::Switched(_)) || layout.hint == Some("XGMI"),
        };
        // On such boards each GPU has a switch, which shows only if something else is on it.
        let housed = |twig: Twig| {
            if is_switched && matches!(twig, Twig::Device(Device::Gpu(_))) {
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

    fn write_links(&self, links: &Links, basis: &Basis, sheet: &mut Sheet) {
        match links {
            Links::Unknown => {}
            Links::None => sheet.key("interconnect", quoted("pcie"), basis),
            Links::Direct(pairs) => sheet.key(
                "links",
                in_lines(&pairs.iter().map(listed).collect::<Vec<_>>(), 7),
                basis,
            ),
            Links::Switched(count) => {
                sheet.key("interconnect", quoted("nvswitch"), basis);
                if let Some(links) = self
                    .model
                    .as_ref()
                    .and_then(|(gpu, _)| gpu.links.as_ref())
                    .filter(|links| usize::from(***links) != *count)
                {
                    sheet.warn(format!(
                        "each GPU shows {count} NVLinks, where its model has {}",
                        **links
                    ));
                }
            }
        }
    }
}
