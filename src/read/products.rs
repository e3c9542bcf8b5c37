//! Which model of the catalog a GPU is.

use super::layout::{NodeLayout, ShownLinks};
use crate::base::error::folded;
use crate::model::catalog::Catalog;

/// The words of a product's name or its PCI number, and its model. The first that fits is taken.
const PRODUCTS: &[(&str, &str)] = &[
    ("gb10", "gb10"),
    ("h200nvl", "h200-nvl"),
    ("h800 pcie", "h800-pcie"),
    ("h800 nvl", "h800-pcie"),
    ("a800 pcie", "a800-pcie"),
    ("a800", "a800-sxm"),
    ("mi325", "mi325x"),
    ("device20f3", "a800-sxm"),
    ("device20bd", "a800-sxm"),
    ("device20f5", "a800-pcie"),
    ("device2322", "h800-pcie"),
    ("device233b", "h200-nvl"),
    ("device2e12", "gb10"),
    ("gb300", "gb300"),
    ("gb200", "gb200"),
    ("gh200", "gh200"),
    ("b300", "b300"),
    ("b200", "b200"),
    ("h200", "h200-sxm"),
    ("h100 pcie", "h100-pcie"),
    ("h100 nvl", "h100-pcie"),
    ("h100", "h100-sxm"),
    ("h800", "h800-sxm"),
    ("h20", "h20"),
    ("a100 pcie", "a100-pcie"),
    ("a100", "a100-sxm"),
    ("v100sxm", "v100-sxm"),
    ("v100s", "v100s-pcie"),
    ("v100 pcie", "v100s-pcie"),
    ("v100", "v100-sxm"),
    ("l40s", "l40s"),
    ("rtxpro6000", "rtx-pro-6000"),
    ("rtx2080ti", "rtx-2080-ti"),
    ("rtx3090", "rtx-3090"),
    ("rtx4090", "rtx-4090"),
    ("rtx5090", "rtx-5090"),
    ("teslat4", "t4"),
    ("mi250", "mi250x"),
    ("gfx90a", "mi250x"),
    ("mi300x", "mi300x"),
    ("mi350", "mi350x"),
    ("mi355", "mi355x"),
    ("mlu370", "mlu370-x8"),
    ("910b", "ascend-910b"),
    ("device2330", "h100-sxm"),
    ("device2331", "h100-pcie"),
    ("device2335", "h200-sxm"),
    ("device2329", "h20"),
    ("device2324", "h800-sxm"),
    ("device2342", "gh200"),
    ("device2901", "b200"),
    ("device2941", "gb200"),
    ("device20b0", "a100-sxm"),
    ("device20b2", "a100-sxm"),
    ("device20b5", "a100-pcie"),
    ("device1db1", "v100-sxm"),
    ("device1db5", "v100-sxm"),
    ("device2bb5", "rtx-pro-6000"),
    ("device26b9", "l40s"),
    ("device1eb8", "t4"),
    ("device2204", "rtx-3090"),
    ("device2684", "rtx-4090"),
    ("device2b85", "rtx-5090"),
    ("device7408", "mi250x"),
    ("device740c", "mi250x"),
    ("device74a1", "mi300x"),
];
/// Products that have no model, and the nearest that has one.
const STAND_INS: &[(&str, &str)] = &[
    ("geforcertx2", "rtx-2080-ti"),
    ("geforcertx3", "rtx-3090"),
    ("geforcertx4", "rtx-4090"),
    ("geforcertx5", "rtx-5090"),
    ("sm75", "t4"),
    ("rtx4", "l40s"),
    ("ada", "l40s"),
    ("l4", "l40s"),
    ("l20", "l40s"),
    ("rtx5", "rtx-pro-6000"),
    ("rtx3", "a100-pcie"),
    ("rtxa", "a100-pcie"),
    ("a10", "a100-pcie"),
    ("a30", "a100-pcie"),
    ("a40", "a100-pcie"),
    ("sm86", "a100-pcie"),
    ("sm70", "v100-sxm"),
    ("sm80", "a100-sxm"),
    ("sm90", "h100-sxm"),
    ("sm100", "b200"),
    ("gfx", "mi300x"),
    ("amd", "mi300x"),
];

/// The model that a product's name or PCI number gives. A user's own model is known by its name.
pub fn model_named<'a>(product: &str, catalog: &'a Catalog) -> Option<&'a str> {
    // lspci puts the chip first, as in `GH100 [H800]`, and with -nn it adds the maker's number.
    let product = product.replace("[10de:", "").replace("[1002:", "");
    let name = product.split_once(" [").map_or(&*product, |(_, name)| name);
    // A model that the table knows by name is left to it, which tells a T4 from a T400.
    let is_listed = |model: &str| {
        let name = folded(model);
        let mut words =
            PRODUCTS.iter().filter(|own| own.1 == model).flat_map(|own| own.0.split(' '));
        words.any(|word| name.contains(word) || word.ends_with(&name))
    };
    let own_models = catalog.gpu.keys().filter(|model| !is_listed(model));
    let own = own_models
        .filter(|model| folded(name).contains(&folded(model)))
        .max_by_key(|model| model.len());
    // The numbers of desktop cards hold those of others: an RTX A1000 is no A100.
    let is_desktop = ["rtx", "geforce", "quadro"].iter().any(|line| folded(name).contains(line));
    let shipped = model_of(name, PRODUCTS).filter(|model| !is_desktop || model.starts_with("rtx"));
    own.map(String::as_str).or(shipped)
}

/// The nearest model to a product that has none.
pub fn stand_in(product: &str) -> Option<&'static str> {
    model_of(product, STAND_INS)
}

fn model_of(product: &str, table: &[(&str, &'static str)]) -> Option<&'static str> {
    let product = folded(product);
    table
        .iter()
        .find(|(words, _)| words.split(' ').all(|word| product.contains(word)))
        .map(|&(_, model)| model)
}

/// The models that people mean by a bare name such as `H100`, likeliest first.
pub fn models_called<'a>(name: &str, catalog: &'a Catalog) -> Vec<&'a str> {
    let forms = ["", " PCIe", " NVL"].map(|form| model_named(&format!("{name}{form}"), catalog));
    let mut models: Vec<&str> = forms.into_iter().flatten().collect();
    let mut seen = std::collections::BTreeSet::new();
    models.retain(|model| seen.insert(*model));
    models
}

/// A matrix names no product, but its links leave only a few, likeliest first.
pub fn models_by_links(layout: &NodeLayout) -> &'static [&'static str] {
    match (layout.hint, &layout.links) {
        (Some("MLU"), _) => &["mlu370-x8"],
        (Some("NPU"), _) => &["ascend-910b"],
        (Some(_), _) => &["mi300x", "mi355x"],
        (_, ShownLinks::Switched(13..)) if layout.gpus() <= 4 => &["h100-sxm", "gb200"],
        (_, ShownLinks::Switched(13..)) => &["h100-sxm", "b200"],
        (_, ShownLinks::Switched(9..)) => &["a100-sxm"],
        (_, ShownLinks::Switched(8)) => &["h800-sxm", "a800-sxm"],
        (_, ShownLinks::Switched(_)) => &["v100-sxm"],
        (_, ShownLinks::Direct(_)) => match layout.links.most_per_gpu() {
            ..=6 => &["v100-sxm"],
            7..=12 => &["a100-sxm", "h100-pcie"],
            _ => &["h100-sxm"],
        },
        (_, ShownLinks::None | ShownLinks::Unknown) => &[],
    }
}
