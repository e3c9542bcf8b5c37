//! NCCL's releases, and RCCL, as changes to the tuning model of one release.

use std::borrow::Cow;
use std::str::FromStr;

use serde::Deserialize;

use super::Catalog;
use super::nccl::TuningModel;
use crate::base::error::{Error, Result, excerpt};

/// Major, minor and patch. One written with no patch is the last of its series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32, pub u32);

impl Release {
    /// The first and the last series of NCCL that are modelled.
    pub const OLDEST: Self = Self(2, 18, 0);
    pub const NEWEST: Self = Self(2, 30, u32::MAX);
}

impl FromStr for Release {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(['.', '-', '+']).map(|part| part.parse().ok());
        match (parts.next().flatten(), parts.next().flatten()) {
            (Some(major), Some(minor)) => {
                Ok(Self(major, minor, parts.next().flatten().unwrap_or(u32::MAX)))
            }
            _ => Err(Error::bad_input(format!(
                "`{}` is not a version such as \"2.27.7\"",
                excerpt(text)
            ))),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReleaseChange {
    before: Option<String>,
    from: Option<String>,
    library: Option<String>,
    source: String,
    /// New values, by the dotted names of their figures.
    set: toml::Table,
}

impl ReleaseChange {
    fn fits(&self, library: &str, release: Release) -> Result<bool> {
        let bound = |text: &Option<String>| {
            text.as_ref().map(|text| format!("{text}.0").parse::<Release>()).transpose()
        };
        Ok(bound(&self.before)?.is_none_or(|before| release < before)
            && bound(&self.from)?.is_none_or(|from| release >= from)
            && self.library.as_ref().is_none_or(|name| name == library))
    }

    fn apply(&self, tuning: &mut toml::Value) -> Result<()> {
        for (name, value) in &self.set {
            let figure = name.split('.').try_fold(&mut *tuning, |table, key| table.get_mut(key));
            let figure = figure.and_then(toml::Value::as_table_mut).ok_or_else(|| {
                Error::bad_input(format!(
                    "`nccl_change` sets `{}`, which is no figure of `nccl`",
                    excerpt(name)
                ))
            })?;
            figure.insert("value".into(), value.clone());
            figure.insert("source".into(), self.source.clone().into());
        }
        Ok(())
    }
}

impl Catalog {
    /// The tuning model of a release of NCCL or RCCL.
    pub fn tuning(&self, library: &str, release: Release) -> Result<Cow<'_, TuningModel>> {
        let mut changes = Vec::new();
        for change in &self.nccl_change {
            if change.fits(library, release)? {
                changes.push(change);
            }
        }
        if changes.is_empty() {
            Ok(Cow::Borrowed(&self.nccl))
        } else {
            self.changed(&changes).map(Cow::Owned)
        }
    }

    fn changed(&self, changes: &[&ReleaseChange]) -> Result<TuningModel> {
        let mut table = self.written["nccl"].clone();
        changes.iter().try_for_each(|change| change.apply(&mut table))?;
        let tuning: TuningModel = table
            .try_into()
            .map_err(|error| Error::bad_input(excerpt(&format!("`nccl_change`: {error}"))))?;
        tuning.check().map(|()| tuning)
    }

    pub(super) fn check_changes(&self) -> Result<()> {
        self.nccl_change.iter().try_for_each(|change| {
            change.fits("", Release::OLDEST).and(self.changed(&[change])).map(drop)
        })
    }
}
