//! Dotted-key overrides, from a case's `set` or the command line.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::document::{self, Item, Origin, Value, normal_key};
use crate::base::error::{Error, Result, excerpt};

/// Keys that say the same thing another way, and give way to an override of the first.
const RIVALS: [(&str, &[&str]); 14] = [
    ("matrix", &["skew", "splits", "rows", "receive_splits"]),
    ("skew", &["matrix", "splits", "rows", "receive_splits"]),
    ("splits", &["matrix", "skew"]),
    ("oversubscription", &["leaf_uplinks"]),
    ("leaf_uplinks", &["oversubscription"]),
    ("spine_oversubscription", &["spine_uplinks"]),
    ("spine_uplinks", &["spine_oversubscription"]),
    ("size", &["sizes"]),
    ("sizes", &["size"]),
    ("measured_us", &["size", "sizes"]),
    ("nodes", &["hosts"]),
    ("hosts", &["nodes"]),
    ("gpus_per_node", &["use_gpus"]),
    ("use_gpus", &["gpus_per_node"]),
];

/// Dotted keys of a scenario, with the values to give them.
pub type Keys = BTreeMap<String, serde_json::Value>;

pub fn keys<const N: usize>(pairs: [(&str, serde_json::Value); N]) -> Keys {
    pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// As a user would type them after `--set`.
pub fn overrides<'a>(
    set: impl IntoIterator<Item = (&'a String, &'a serde_json::Value)>,
) -> Vec<String> {
    set.into_iter().map(|(key, value)| as_typed(key, value)).collect()
}

fn as_typed(key: &str, value: &serde_json::Value) -> String {
    match (value.as_str(), toml::Value::try_from(value)) {
        (Some(text), _) => format!("{key}={text}"),
        (None, Ok(value)) => format!("{key}={value}"),
        (None, Err(_)) => format!("{key}={value}"),
    }
}

#[derive(Clone, Debug)]
pub struct Override {
    path: Vec<String>,
    item: Item,
}

impl Override {
    /// Reads `KEY=VALUE`, which messages quote after `flag`.
    pub fn parse(flag: &'static str, text: &str) -> Result<Vec<Self>> {
        let origin = Origin::Override { flag, text: text.into() };
        let Some((key, value)) = text.split_once('=') else {
            let message = format!("`{}` is not KEY=VALUE, as in rails.count=8", excerpt(text));
            return Err(Error::bad_input(message).at(&origin));
        };
        Ok(Self::under(key, &document::parse_value(value, &origin)?))
    }

    /// Messages quote each of the keys after `flag`.
    pub fn of_keys(flag: &'static str, keys: &Keys) -> Vec<Self> {
        let of_key = |(key, value): (&String, &serde_json::Value)| {
            let origin = Origin::Override { flag, text: as_typed(key, value).into() };
            Self::under(key, &Item::from_json(value, &origin))
        };
        keys.iter().flat_map(of_key).collect()
    }

    /// One override for each single value of `item`, which may be a table of dotted keys.
    pub fn under(key: &str, item: &Item) -> Vec<Self> {
        if let Value::Table(table) = &item.value {
            return table
                .iter()
                .flat_map(|(name, item)| Self::under(&format!("{key}.{name}"), item))
                .collect();
        }
        let mut path: Vec<String> =
            key.trim_start_matches('.').splitn(8, '.').map(normal_key).collect();
        // A case's settings and the library's are one list, so the later one wins.
        if path.starts_with(&["case".into(), "env".into()]) {
            path[0] = "library".into();
        }
        vec![Self { path, item: item.clone() }]
    }

    pub fn as_json(&self) -> (String, serde_json::Value) {
        let name = |(place, part): (usize, &String)| {
            if place == 2 && self.path[1] == "env" { part.to_uppercase() } else { part.clone() }
        };
        (self.path.iter().enumerate().map(name).collect::<Vec<_>>().join("."), self.item.as_json())
    }

    pub fn key(&self) -> String {
        self.path.join(".")
    }

    pub fn is_for_cases(&self) -> bool {
        self.path[0] == "case"
    }

    pub fn is_for_one_node(&self) -> bool {
        ["node", "rails", "nic"].contains(&self.path[0].as_str())
            && !self.sets("node", "nvlink_domain_nodes")
    }

    pub fn is(&self, key: &str) -> bool {
        self.path == [key]
    }

    fn sets(&self, table: &str, key: &str) -> bool {
        self.path == [table, key]
    }

    fn apply(&self, root: &mut Item) -> Result<()> {
        let (key, parents) = self.path.split_last().expect("a split has a first part");
        let mut table = root.table_mut("")?;
        // What is set for the rails is set for every NIC.
        if let Some(Item { value: Value::List(nics), .. }) =
            table.get_mut("nic").filter(|_| parents == ["rails"])
        {
            Arc::make_mut(nics)
                .iter_mut()
                .try_for_each(|nic| nic.table_mut("nic").map(|nic| drop(nic.remove(key))))?;
        }
        for name in parents {
            let child =
                table.entry(name.clone()).or_insert_with(|| Item::empty_table(&self.item.origin));
            table = child.table_mut(name)?;
        }
        for (_, rivals) in RIVALS.iter().filter(|(name, _)| name == key) {
            table.retain(|name, _| !rivals.contains(&name.as_str()));
        }
        table.insert(key.clone(), self.item.clone());
        Ok(())
    }
}

/// Applies overrides in order. Returns whether `rails.count` was set after `rails.near_gpu`, in
/// which case the list of NICs is to grow or shrink to fit.
pub fn apply_all<'a>(
    root: &mut Item,
    overrides: impl IntoIterator<Item = &'a Override>,
) -> Result<bool> {
    let mut resized = false;
    for one in overrides {
        one.apply(root)?;
        resized = one.sets("rails", "count") || (resized && !one.sets("rails", "near_gpu"));
    }
    Ok(resized)
}
