//! The devices that are known, with where each figure came from.

use schemars::JsonSchema;
use serde::Serialize;

use super::Catalog;
use crate::base::error::{Result, folded, unknown};

const KINDS: [&str; 10] = [
    "gpu",
    "machine",
    "platform",
    "link",
    "switch",
    "nic",
    "transport",
    "congestion",
    "design",
    "memory",
];

/// Entries of `models/`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Models {
    /// By kind, then by name.
    pub models: Vec<DeviceModel>,
}

/// One entry.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct DeviceModel {
    /// `gpu`, `machine`, `platform`, `link`, `switch`, `nic`, `transport`, `congestion`, `design` or `memory`.
    pub kind: String,
    /// As a scenario names it.
    pub name: String,
    /// Its figures.
    pub figures: Vec<SourcedFigure>,
}

/// One figure of an entry.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SourcedFigure {
    /// Its key.
    pub key: String,
    /// Its value.
    pub value: serde_json::Value,
    /// Its unit.
    pub unit: String,
    /// `specified`, `fitted` or `guessed`.
    pub mark: String,
    /// Where it came from.
    pub source: String,
}

impl Catalog {
    /// Those of one kind, or whose name holds `wanted`.
    pub fn listing(&self, wanted: Option<&str>) -> Result<Models> {
        let figure = |(key, figure): (&String, &toml::Value)| {
            let text = |part: &str| Some(figure.get(part)?.as_str()?.to_owned());
            Some(SourcedFigure {
                key: key.clone(),
                value: serde_json::to_value(figure.get("value")?).ok()?,
                unit: text("unit")?,
                mark: text("mark")?,
                source: text("source")?,
            })
        };
        let entries = KINDS.iter().flat_map(|&kind| {
            self.written[kind].as_table().into_iter().flatten().map(move |entry| (kind, entry))
        });
        let model = |(kind, (name, entry)): (&str, (&String, &toml::Value))| DeviceModel {
            kind: kind.into(),
            name: name.clone(),
            figures: entry.as_table().into_iter().flatten().filter_map(figure).collect(),
        };
        let (all, typed): (Vec<DeviceModel>, _) =
            (entries.map(model).collect(), folded(wanted.unwrap_or_default()));
        let models: Vec<DeviceModel> = all
            .iter()
            .filter(|own| own.kind == typed || folded(&own.name).contains(&typed))
            .cloned()
            .collect();
        match models.is_empty() {
            true => Err(unknown(
                "model",
                wanted.unwrap_or_default(),
                all.iter().map(|own| own.name.as_str()),
            )),
            false => Ok(Models { models }),
        }
    }
}
