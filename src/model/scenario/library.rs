//! The collective library, and what its messages and merges cost: the `[library]` table.

use std::collections::BTreeMap;

use super::document::Origin;
use super::field::{Field, Section};
use super::keys;
use super::node::NodeSpec;
use crate::base::error::Result;
use crate::base::names::names;
use crate::base::units::{Bytes, Picos, Rate};
use crate::model::catalog::{self, Catalog, Release};

#[derive(Clone, Debug)]
pub struct LibrarySpec {
    pub name: String,
    pub kind: LibraryKind,
    pub version: String,
    pub release: Release,
    pub net_plugin: bool,
    /// By name, in upper case.
    pub env: BTreeMap<String, Setting>,
    /// Settings that were tried to no avail, each `NAME=VALUE` or a `NAME` for all its values.
    pub tried: Vec<String>,
    /// Without them, only links take time, and whatever costs are given below.
    pub host_costs: bool,
    pub plain: PlainCosts,
    /// The share of HCCL's concurrent data that goes by the mesh.
    pub split: Option<f64>,
    pub engine: HcclEngine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryKind {
    Nccl,
    Rccl,
    Hccl,
    Textbook,
    /// One that a user's models name, and that railcast cannot plan for.
    Other,
}

names!(LibraryKind {
    Nccl => "nccl",
    Rccl => "rccl",
    Hccl => "hccl",
    Textbook => "textbook",
    Other => "other",
});

impl LibraryKind {
    /// Whether it is NCCL or its port to AMD's GPUs.
    pub fn is_like_nccl(self) -> bool {
        matches!(self, Self::Nccl | Self::Rccl)
    }

    pub fn is_for_amd(self) -> bool {
        self == Self::Rccl
    }
}

/// What the user gave of the costs of HCCL and the textbook algorithms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlainCosts {
    pub startup: Option<Picos>,
    /// The mean of a random wait before each message.
    pub jitter: Picos,
    /// Longer transfers are cut into messages of this size.
    pub message: Option<Bytes>,
    pub merge_rate: Option<Rate>,
    pub merge_cache: Option<Bytes>,
    pub merge_cache_rate: Option<Rate>,
    /// The most blocks added in one pass.
    pub merge_width: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HcclEngine {
    AiCpu,
    Ccu,
    Other,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub value: String,
    pub origin: Origin,
}

impl Setting {
    /// One that wins over the scenario's own.
    pub fn imposed(value: &str) -> Self {
        Self { value: value.into(), origin: Origin::Override { flag: "--set", text: value.into() } }
    }

    pub fn is_override(&self) -> bool {
        matches!(self.origin, Origin::Override { .. })
    }
}

impl LibrarySpec {
    /// Whether a setting, as `NAME=VALUE`, is listed as tried.
    pub fn has_tried(&self, setting: &str) -> bool {
        let name = setting.split('=').next().unwrap_or(setting);
        self.tried
            .iter()
            .any(|own| own.eq_ignore_ascii_case(setting) || own.eq_ignore_ascii_case(name))
    }

    pub(super) fn read(
        section: Section,
        node: &NodeSpec,
        sharp: bool,
        catalog: &Catalog,
        assumed: &mut Vec<String>,
    ) -> Result<Self> {
        let usual = catalog::find("library", &node.gpu.library, &catalog.library)?;
        let (name, library) = section.read_or("name", usual, assumed, |f| {
            f.blame(catalog::find("library", &f.text()?, &catalog.library))
        })?;
        let kind = LibraryKind::from_name(name).unwrap_or(LibraryKind::Other);
        let is_nccl = kind.is_like_nccl();
        let is_foreign = |key: &&&str| match **key {
            "name" | "version" | "net_plugin" | "env" | "tried" | "host_costs" => false,
            "split" | "engine" => kind != LibraryKind::Hccl,
            _ => is_nccl,
        };
        if let Some(field) =
            keys::LIBRARY.known.iter().filter(is_foreign).find_map(|key| section.get(key))
        {
            return Err(field.error(format!("is not a setting of {name}")));
        }
        let version = section.read("version", |f| {
            let version = f.text()?.trim_start_matches(['v', 'V']).to_owned();
            Ok((f.blame(version.parse())?, version))
        })?;
        if version.is_none() && is_nccl {
            assumed.push("library.version".into());
        }
        let (release, version) = version
            .map_or_else(|| Ok((library.version.parse()?, library.version.clone())), Result::Ok)?;
        let mut env = BTreeMap::new();
        for (name, field) in section.read("env", Field::entries)?.into_iter().flatten() {
            env.insert(
                name.to_uppercase(),
                Setting { value: field.text()?, origin: field.origin().clone() },
            );
        }
        let engines =
            [("aicpu", HcclEngine::AiCpu), ("ccu", HcclEngine::Ccu), ("other", HcclEngine::Other)];
        Ok(Self {
            name: name.into(),
            kind,
            version,
            release,
            net_plugin: section.read("net_plugin", Field::flag)?.unwrap_or(sharp),
            env,
            tried: section.read("tried", read_tried)?.unwrap_or_default(),
            host_costs: section.read("host_costs", Field::flag)?.unwrap_or(true),
            plain: PlainCosts {
                startup: section.read("startup", Field::time)?,
                jitter: section.read("jitter", Field::time)?.unwrap_or_default(),
                message: section.read("message", |f| {
                    Some(f.size()?)
                        .filter(|size| size.0 >= 512)
                        .ok_or_else(|| f.error("must be at least 512 B"))
                })?,
                merge_rate: section.read("merge_rate", Field::rate)?,
                merge_cache: section.read("merge_cache", Field::size)?,
                merge_cache_rate: section.read("merge_cache_rate", Field::rate)?,
                merge_width: section.read("merge_width", |f| f.count(2..=super::MAX_GPUS))?,
            },
            split: section.read("split", read_split)?,
            engine: section.read("engine", |f| f.choice(&engines))?.unwrap_or(HcclEngine::AiCpu),
        })
    }
}

/// Reads `["NCCL_ALGO", "NCCL_PXN_DISABLE=1"]`, or a table of names and their values.
fn read_tried(list: Field) -> Result<Vec<String>> {
    let mut tried = Vec::new();
    for entry in list.list(Ok)? {
        let Ok(settings) = entry.entries() else {
            let text = entry.text()?;
            tried.push(match text.split_once('=') {
                Some((name, value)) => format!("{}={}", name.trim().to_uppercase(), value.trim()),
                None => text.to_uppercase(),
            });
            continue;
        };
        for (name, values) in settings {
            let name = name.to_uppercase();
            tried.extend(values.list(|value| Ok(format!("{name}={}", value.text()?)))?);
        }
    }
    Ok(tried)
}

/// Reads `"11:10"`, `0.52` or `"52%"`.
fn read_split(field: Field) -> Result<f64> {
    let text = field.text()?;
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let share = match (text.split_once(':'), text.strip_suffix('%')) {
        (Some((mesh, clos)), _) => {
            number(mesh).zip(number(clos)).map(|(mesh, clos)| mesh / (mesh + clos))
        }
        (_, Some(percent)) => number(percent).map(|percent| percent / 100.0),
        _ => number(&text),
    };
    share.filter(|share| *share <= 1.0).ok_or_else(|| {
        field.error("must be mesh to Clos, as in \"11:10\", or the mesh's share from 0 to 1")
    })
}
