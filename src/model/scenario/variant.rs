//! `[[variant]]`: a named what-if.

use super::field::{Field, Section};
use super::keys;
use super::overrides::Override;
use crate::base::error::Result;

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    pub(super) overrides: Vec<Override>,
}

impl Variant {
    pub(super) fn read_all(list: Field) -> Result<Vec<Self>> {
        let mut names = std::collections::BTreeSet::new();
        list.list(|whole| {
            let section = Section::open(Some(whole.item), &keys::VARIANT)?;
            let name =
                section.read("name", Field::text)?.unwrap_or(format!("variant {}", names.len()));
            if !names.insert(name.to_lowercase()) {
                return Err(whole.error("has the name of an earlier one"));
            }
            let overrides =
                section.read("set", |set| set.table().map(|_| Override::under("", set.item)))?;
            Ok(Self { name, overrides: overrides.unwrap_or_default() })
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = (String, serde_json::Value)> {
        self.overrides.iter().map(Override::as_json)
    }
}
