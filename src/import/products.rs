//! Which model of the catalog a GPU is.

use super::layout::{Layout, Links};
use crate::error::folded;

/// The words of a product's name or its PCI number, and its model. The first that fits is taken.
const PRODUCTS: [(&str, &str); 39] = [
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
    ("v100s", "v100s-pcie"),
    ("v100 pcie", "v100s-pcie"),
    ("v100", "v100-sxm"),
    ("l40s", "l40s"),
    ("rtxpro6000", "rtx-pro-6000"),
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
    ("device74a1", "mi300x"),
];
/// Products that have no model, and the nearest that has one.
const STAND_INS: [(&str, &str); 16] = [
    ("h200", "h100-pcie"),
    ("h800", "h100-pcie"),
    ("a800", "a100-sxm"),
    ("rtx4", "l40s"),
    ("ada", "l40s"),
    ("l4", "l40s"),
    ("rtx5", "rtx-pro-6000"),
    ("a10", "a100-pcie"),
    ("a40", "a100-pcie"),
    ("sm86", "a100-pcie"),
    ("sm70", "v100-sxm"),
    ("sm80", "a100-sxm"),
    ("sm90", "h100-sxm"),
    ("sm100", "b200"),
    ("gfx", "mi300x"),
    ("amd", "mi300x"),
];

/// The model that a product's name or PCI number gives.
pub fn model_named(product: &str) -> Option<&'static str> {
    // lspci puts the chip first, as in `GH100 [H800]`, and with -nn it adds the maker's number.
    let product = product.replace("[10de:", "").replace("[1002:", "");
    let name = product.split_once(" [").map_or(&*product, |(_, name)| name);
    // These are cards, with no NVSwitch.
    let is_card = ["200nvl", "800nvl", "800pcie"].iter().any(|end| folded(name).contains(end));
    model_of(name, &PRODUCTS).filter(|model| !(is_card && model.ends_with("-sxm")))
}

/// The nearest model to a product that has none.
pub fn stand_in(product: &str) -> Option<&'static str> {
    model_of(product, &STAND_INS)
}

fn model_of(product: &str, table: &[(&str, &'static str)]) -> Option<&'static str> {
    let product = folded(product);
    table
        .iter()
        .find(|(words, _)| words.split(' ').all(|word| product.contains(word)))
        .map(|&(_, model)| model)
}

/// A matrix names no product, but its links say much.
pub fn model_by_links(layout: &Layout) -> Option<&'static str> {
    let of_first = |pairs: &[[usize; 3]]| {
        pairs.iter().filter(|pair| pair[0] == 0).map(|pair| pair[2]).sum::<usize>()
    };
    Some(match (layout.hint, &layout.links) {
        (Some("MLU"), _) => "mlu370-x8",
        (Some("NPU"), _) => "ascend-910b",
        (Some(_), _) => "mi300x",
        (_, Links::Switched(13..)) => "h100-sxm",
        (_, Links::Switched(9..)) => "a100-sxm",
        (_, Links::Switched(8)) => "h800-sxm",
        (_, Links::Switched(_)) => "v100-sxm",
        (_, Links::Direct(pairs)) if of_first(pairs) <= 6 => "v100-sxm",
        (_, Links::Direct(pairs)) => {
            if of_first(pairs) <= 12 {
                "a100-sxm"
            } else {
                "h100-sxm"
            }
        }
        (_, Links::None | Links::Unknown) => return None,
    })
}
