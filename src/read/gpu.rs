//! Which GPU the files are about, and how sure that is.

use super::found::{Found, GpuFacts};
use super::layout::{NodeLayout, ShownLinks};
use super::lists::grouped;
use super::products::{model_named, models_by_links, models_called, stand_in};
use super::sheet::{Basis, ScenarioDraft, quoted};
use crate::base::error::excerpt;
use crate::model::catalog::Catalog;

pub fn gpu_facts(files: &[Found]) -> impl Iterator<Item = (&str, &GpuFacts)> + Clone {
    files.iter().flat_map(|found| found.gpus.iter().map(move |gpu| (found.source.as_str(), gpu)))
}

/// Each product that a tool or a run names, with the first file that does.
fn products(files: &[Found]) -> Vec<(&str, &str)> {
    let of_tools =
        gpu_facts(files).filter_map(|(source, gpu)| Some((gpu.product.as_deref()?, source)));
    let of_runs = files.iter().flat_map(|found| {
        found.runs.iter().filter_map(|run| Some((run.product.as_deref()?, found.source.as_str())))
    });
    let named = of_tools.chain(of_runs).filter(|(product, _)| !product.is_empty());
    grouped(named).into_iter().map(|(product, sources)| (sources[0], product)).collect()
}

/// What to tell a user whose GPU has no model.
fn how_to_add(source: &str, product: &str) -> String {
    format!(
        "{} names the GPU `{}`, which has no model; describe it in a folder for --models, under a name that is part of the product's (docs/scenarios.md), or take a known one with --set node.gpu",
        excerpt(source),
        excerpt(product)
    )
}

/// Why [`choose`] found no GPU.
pub fn why_unknown(files: &[Found]) -> String {
    match products(files).first() {
        Some((source, product)) => how_to_add(source, product),
        None => "no file names a known GPU; add the output of `nvidia-smi -q`, or set node.gpu or node.machine".into(),
    }
}

/// `layouts` are in order of how much they show.
pub fn choose<'a>(
    files: &[Found],
    layouts: &[(&str, &NodeLayout)],
    catalog: &'a Catalog,
    sheet: &mut ScenarioDraft,
) -> Option<(&'a str, Basis)> {
    let products = products(files);
    let named = products
        .iter()
        .filter_map(|&(source, product)| Some((source, model_named(product, catalog)?)));
    // Most runs decide, so that a stray log of another cluster cannot.
    let mut named: Vec<(&str, &str)> = named.collect();
    named.sort_by_cached_key(|&(_, model)| std::cmp::Reverse(runs_on(model, files, catalog)));
    if let Some(named) = sheet.agreed("the GPU", named) {
        return Some(named);
    }
    let has_bridges =
        layouts.iter().any(|(_, layout)| matches!(layout.links, ShownLinks::Direct(_)));
    let nearest =
        products.iter().find_map(|&(source, product)| Some((stand_in(product)?, source, product)));
    if let Some((model, source, product)) = nearest {
        let model =
            if has_bridges && catalog.gpu[model].links.is_none() { "a100-pcie" } else { model };
        sheet.warn(format!("the GPU is taken to be {model}: {}", how_to_add(source, product)));
        return Some((model, Basis::Assumed(format!("the nearest model to {product}"))));
    }
    let Some((models, why)) = plausible_models(files, layouts, catalog) else {
        sheet.warn(why_unknown(files));
        return None;
    };
    sheet.warn(format!(
        "the GPU is taken to be {} ({}); `nvidia-smi -q` names it",
        models[0],
        excerpt(&why)
    ));
    sheet.narrow("node.gpu", models.iter().map(|model| quoted(model)));
    Some((models[0], Basis::Assumed(why)))
}

fn runs_on(model: &str, files: &[Found], catalog: &Catalog) -> usize {
    let products =
        files.iter().flat_map(|found| &found.runs).filter_map(|run| run.product.as_deref());
    let counted = grouped(products.map(|product| (product, ())));
    counted
        .iter()
        .filter(|own| model_named(own.0, catalog) == Some(model))
        .map(|own| own.1.len())
        .sum()
}

/// Where no product is named: the models that the files allow, likeliest first, and why.
fn plausible_models<'a>(
    files: &[Found],
    layouts: &[(&str, &NodeLayout)],
    catalog: &'a Catalog,
) -> Option<(Vec<&'a str>, String)> {
    let mentions =
        files.iter().flat_map(|found| found.mentioned_gpus.iter().map(move |name| (name, found)));
    let mentions = grouped(mentions);
    let mut mentioned: Vec<&str> =
        mentions.iter().flat_map(|(name, _)| models_called(name, catalog)).collect();
    mentioned.truncate(8);
    for (source, layout) in layouts {
        let mut models = models_by_links(layout).to_vec();
        models.sort_by_key(|model| !mentioned.contains(model));
        if !models.is_empty() {
            return Some((models, format!("by the links in {source}")));
        }
    }
    if let Some(found) =
        files.iter().find(|found| found.runs.iter().any(|run| run.library == Some("hccl")))
    {
        return Some((vec!["ascend-910b"], format!("{} is HCCL's", found.source)));
    }
    let (name, sources) =
        mentions.first().filter(|_| products(files).is_empty() && !mentioned.is_empty())?;
    Some((mentioned, format!("{} mentions {name}", sources[0].source)))
}
