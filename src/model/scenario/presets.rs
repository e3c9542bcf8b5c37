//! The keys of `[fabric]`, laid over the presets of its design, transport, switch and the like.

use super::document::{Item, ItemTable, Origin, Value};
use super::field::{Field, Section};
use super::keys;
use crate::base::error::{Error, Result, folded};
use crate::model::catalog::{self, Catalog, Preset, Presets};

/// A key is the user's, or else the design's, or else that of the last preset that was laid.
#[derive(Clone)]
pub struct FabricKeys<'a> {
    pub section: Section<'a>,
    design: ItemTable,
    presets: ItemTable,
    /// What the presets say that they only stand in for.
    pub stand_ins: Vec<String>,
}

fn items<'a>(
    kind: &str,
    name: &str,
    preset: &'a Preset,
) -> impl Iterator<Item = (String, Item)> + use<'a> {
    let origin = Origin::Preset(format!("[{kind}.{name}]").into());
    preset.iter().map(move |(key, figure)| {
        let number = figure.as_str().map_or_else(|| figure.to_string(), String::from);
        let has_unit = !figure.unit.starts_with('(');
        let text = if has_unit { format!("{number} {}", figure.unit) } else { number };
        (key.clone(), Item { value: Value::Text(text), origin: origin.clone() })
    })
}

fn design_of<'a>(fabric: Section, catalog: &'a Catalog) -> Result<Option<(&'a str, &'a Preset)>> {
    fabric.read("design", |f| f.blame(catalog::find("design", &f.text()?, &catalog.design)))
}

/// The document with the kind of link that its design has, if it names one; and a note if the
/// document said otherwise. One file can then be swept over designs.
pub fn with_link_of_design(
    root: &Item,
    catalog: &Catalog,
) -> Result<Option<(Item, Option<String>)>> {
    let top = Section::open(Some(root), &keys::TOP)?;
    let Some((name, design)) = design_of(top.section(&keys::FABRIC)?, catalog)? else {
        return Ok(None);
    };
    let Some((_, link)) = items("design", name, design).find(|own| own.0 == "link") else {
        return Ok(None);
    };
    let wanted = Field::top("link", &link).text()?;
    let mut root = root.clone();
    let tables = root.table_mut("")?;
    let mut replaced = Vec::new();
    match tables.get_mut("nic").map(|nics| &mut nics.value) {
        Some(Value::Table(nic)) => replaced.extend(nic.remove("link")),
        Some(Value::List(nics)) => {
            for nic in std::sync::Arc::make_mut(nics) {
                replaced.extend(nic.table_mut("nic")?.remove("link"));
            }
        }
        _ => {}
    }
    let rails = tables.entry("rails".into()).or_insert_with(|| Item::empty_table(&link.origin));
    replaced.extend(rails.table_mut("rails")?.insert("link".into(), link));
    let differs = |item: &Item| {
        Field::top("link", item).text().is_ok_and(|own| folded(&own) != folded(&wanted))
    };
    let note = replaced.iter().any(differs).then(|| {
        format!(
            "fabric.design is {name}, so the link is taken as {wanted}, whatever rails.link says"
        )
    });
    Ok(Some((root, note)))
}

impl<'a> FabricKeys<'a> {
    pub fn new(section: Section<'a>, catalog: &Catalog) -> Result<Self> {
        let mut keys = Self {
            section,
            design: ItemTable::new(),
            presets: ItemTable::new(),
            stand_ins: Vec::new(),
        };
        if let Some((name, design)) = design_of(section, catalog)? {
            keys.lay_one("design", name, design);
            keys.design = std::mem::take(&mut keys.presets);
        }
        Ok(keys)
    }

    pub fn lay(&mut self, kind: &str, name: &str, presets: &Presets) -> Result<()> {
        let (name, preset) = catalog::find(kind, name, presets)?;
        for preset in presets.get("common").into_iter().chain([preset]) {
            self.lay_one(kind, name, preset);
        }
        Ok(())
    }

    pub fn lay_one(&mut self, kind: &str, name: &str, preset: &Preset) {
        self.presets.extend(items(kind, name, preset));
        let stand_in = self.presets.remove("stand_in");
        self.stand_ins.extend(stand_in.and_then(|item| Field::top("", &item).text().ok()));
    }

    pub fn field<'k>(&'k self, key: &'k str) -> Option<Field<'k>> {
        let preset = || self.design.get(key).or_else(|| self.presets.get(key));
        self.section.get(key).or_else(|| preset().map(|item| Field::top(key, item)))
    }

    pub fn maybe<'k, T>(
        &'k self,
        key: &'k str,
        read: impl FnOnce(Field<'k>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.field(key).map(read).transpose()
    }

    pub fn get<'k, T>(
        &'k self,
        key: &'k str,
        read: impl FnOnce(Field<'k>) -> Result<T>,
    ) -> Result<T> {
        self.maybe(key, read)?
            .ok_or_else(|| Error::bad_input(format!("the presets give no `fabric.{key}`; set it")))
    }

    /// As [`Section::read_or`]. A preset's value is assumed too, unless it is the design's.
    pub fn or_assume<'k, T>(
        &'k self,
        key: &'k str,
        default: T,
        assumed: &mut Vec<String>,
        read: impl FnOnce(Field<'k>) -> Result<T>,
    ) -> Result<T> {
        if self.section.get(key).is_none() && !self.design.contains_key(key) {
            assumed.push(format!("fabric.{key}"));
        }
        Ok(self.maybe(key, read)?.unwrap_or(default))
    }
}
