//! `node.machine`: a server or instance type that gives `[node]` and `[rails]` their defaults.

use super::document::{Item, ItemTable, Origin, Value};
use super::field::Section;
use super::keys;
use crate::base::error::{Result, name_of};
use crate::model::catalog::{BuyersChoice, Catalog, Interconnect};

/// The document with its machine's keys filled in, if it names one. Those that the buyer chooses count as `assumed`.
pub(super) fn filled_in(
    root: &Item,
    catalog: &Catalog,
    assumed: &mut Vec<String>,
) -> Result<Option<Item>> {
    let top = Section::open(Some(root), &keys::TOP)?;
    let Some(field) = top.section(&keys::NODE)?.get("machine") else { return Ok(None) };
    let (name, machine) = field.blame(catalog.find_machine(&field.text()?))?;
    let origin = Origin::Preset(format!("[machine.{name}]").into());
    let fill = |table: &mut ItemTable, key: &str, value: String| {
        let is_new = !table.contains_key(key);
        table
            .entry(key.into())
            .or_insert(Item { value: Value::Text(value), origin: origin.clone() });
        is_new
    };
    let mut root = root.clone();
    let tables = root.table_mut("")?;

    let node = tables.get_mut("node").expect("it names the machine").table_mut("node")?;
    let has_own_gpu = !fill(node, "gpu", machine.gpu.clone());
    if !node.contains_key("tree") {
        fill(node, "gpus", machine.gpus.to_string());
    }
    if !node.contains_key("links") && (!has_own_gpu || machine.interconnect.is_some()) {
        let usual = crate::model::catalog::find("GPU", &machine.gpu, &catalog.gpu)?.1.interconnect;
        let interconnect = machine.interconnect.unwrap_or(usual);
        fill(node, "interconnect", name_of(interconnect, &Interconnect::NAMES).into());
    }
    if let Some(platform) = &machine.platform {
        fill(node, "platform", platform.clone());
    }
    if let Some(nodes) = &machine.nvlink_domain_nodes {
        fill(node, "nvlink_domain_nodes", nodes.to_string());
    }

    let lists_nics =
        top.get("nic").is_some() || top.section(&keys::RAILS)?.get("near_gpu").is_some();
    let rails = tables.entry("rails".into()).or_insert_with(|| Item::empty_table(&origin));
    let rails = rails.table_mut("rails")?;
    let nics = top.read("nic", |list| list.list(|nic| nic.table()))?.unwrap_or_default();
    for (key, choice, value) in [
        ("count", BuyersChoice::Nics, machine.nics.to_string()),
        ("rate", BuyersChoice::NicRate, format!("{}G", *machine.nic_rate)),
        ("link", BuyersChoice::Link, machine.link.clone()),
    ] {
        let is_given = match choice {
            BuyersChoice::Nics => lists_nics,
            _ => !nics.is_empty() && nics.iter().all(|nic| nic.contains_key(key)),
        };
        if !is_given && fill(rails, key, value) && machine.open.contains(&choice) {
            assumed.push(format!("rails.{key}"));
        }
    }
    Ok(Some(root))
}
