//! Fitted parameters, how far predictions with them miss, and where they were validated.

mod band;
mod site;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use band::{BandKind, LinkClass, OpClass, SizeClass};

use crate::base::error::{Result, unknown};
use crate::base::units::Bytes;
use crate::model::catalog::{Catalog, FittedPer};

pub const FORMAT: u32 = 1;
/// From this size up bandwidth decides a result, and predictions are much closer.
pub const LARGE_SIZE: Bytes = Bytes::mib(128);
/// The key in [`Profile::bands`] of [`Profile::unfamiliar_band`].
pub const UNFAMILIAR: &str = "unfamiliar";
/// The ends of a range, in standard deviations of a normal distribution.
pub const RANGE_Z: f64 = 1.644_853_627;

/// The 5th and 95th percentiles of measured / predicted busbw.
pub type Band = [f64; 2];

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Profile {
    pub format: u32,
    /// By `parameter` or `parameter.class`. A class that is absent follows the parameter of all classes.
    pub values: BTreeMap<String, f64>,
    /// Values that take the place of those, in the operations that a site was calibrated on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub operation_values: BTreeMap<String, f64>,
    /// By [`BandKind::key`].
    pub bands: BTreeMap<String, Band>,
    /// The most nodes measured on published systems, by [`Profile::domain_key`].
    pub validated_nodes: BTreeMap<String, usize>,
    /// The same, for the site's own runs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub calibrated_nodes: BTreeMap<String, usize>,
    /// By publisher: the fit that left out all its systems.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, HeldOutFit>,
    /// The same by family of GPU.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub generation_left_out: BTreeMap<String, HeldOutFit>,
    /// What a prediction with it should say of it.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct HeldOutFit {
    pub systems: Vec<String>,
    /// The errors on those systems when the fit was made, by which a stale fit is noticed.
    pub peak_percent: Option<f64>,
    pub curve_percent: Option<f64>,
    /// In the order of the whole fit's keys.
    pub values: Vec<f64>,
    pub bands: Vec<Band>,
    pub validated_nodes: Vec<usize>,
}

/// A system's mean |predicted / measured - 1|, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Errors {
    /// At each case's largest size, where that is 128 MiB or more.
    pub peak_percent: Option<f64>,
    /// Over every size of each case that has ten sizes or more.
    pub curve_percent: Option<f64>,
}

/// The hardware classes whose parameters apply to a case.
#[derive(Clone, Copy, Debug)]
pub struct Classes<'a> {
    pub gpu: &'a str,
    pub family: &'a str,
    pub link: &'a str,
}

impl Classes<'_> {
    /// The key of a parameter in [`Profile::values`], and its prior.
    pub fn key_and_prior(&self, catalog: &Catalog, name: &str) -> (String, f64) {
        let parameter = &catalog.parameter[name];
        let class = match parameter.per {
            FittedPer::Gpu => self.gpu,
            FittedPer::Family => self.family,
            FittedPer::Link => self.link,
            FittedPer::All => return (name.into(), *parameter.prior),
        };
        let prior = parameter.class_priors.get(class).unwrap_or(&parameter.prior);
        ([name, class].join("."), *prior)
    }
}

impl Profile {
    pub fn shipped() -> Arc<Self> {
        static SHIPPED: LazyLock<Arc<Profile>> = LazyLock::new(|| {
            Arc::new(
                toml::from_str(include_str!("../../../models/fit.toml"))
                    .expect("the shipped fit is a profile"),
            )
        });
        SHIPPED.clone()
    }

    /// The fit that left out a publisher, which is named itself or by one of its systems.
    pub fn without(&self, name: &str) -> Result<Self> {
        let is_named = |(publisher, fit): &(&String, &HeldOutFit)| {
            *publisher == name || fit.systems.iter().any(|system| system == name)
        };
        let known = self.left_out.values().flat_map(|fit| &fit.systems).map(String::as_str);
        let (_, fit) =
            self.left_out.iter().find(is_named).ok_or_else(|| unknown("system", name, known))?;
        Ok(self.held_out(fit))
    }

    /// The fit that left out the whole generation of one system.
    pub fn without_generation_of(&self, system: &str) -> Option<Self> {
        let mut fits = self.generation_left_out.values();
        fits.find(|fit| fit.systems.iter().any(|own| own == system)).map(|fit| self.held_out(fit))
    }

    fn held_out(&self, fit: &HeldOutFit) -> Self {
        let nodes = self.validated_nodes.keys().cloned().zip(fit.validated_nodes.iter().copied());
        Self {
            values: self.values.keys().cloned().zip(fit.values.iter().copied()).collect(),
            bands: self.bands.keys().cloned().zip(fit.bands.iter().copied()).collect(),
            validated_nodes: nodes.filter(|(_, most)| *most > 0).collect(),
            ..Self::default()
        }
    }

    /// This, with the text of a site's profile laid over it.
    pub fn under(&self, text: &str, catalog: &Catalog) -> Result<Self> {
        let own = site::read(text, self, catalog)?;
        let mut merged = Self {
            left_out: BTreeMap::new(),
            generation_left_out: BTreeMap::new(),
            notes: own.notes,
            ..self.clone()
        };
        merged.values.extend(own.values);
        merged.operation_values.extend(own.operation_values);
        merged.bands.extend(own.bands);
        merged.validated_nodes.extend(own.validated_nodes);
        merged.calibrated_nodes.extend(own.calibrated_nodes);
        Ok(merged)
    }

    /// The parameters for one operation.
    pub fn for_operation(&self, op: &str) -> Cow<'_, Self> {
        match self.calibrated_nodes.keys().any(|key| key.rsplit(' ').next() == Some(op)) {
            true => Cow::Owned(Self {
                values: self
                    .values
                    .clone()
                    .into_iter()
                    .chain(self.operation_values.clone())
                    .collect(),
                ..Self::default()
            }),
            false => Cow::Borrowed(self),
        }
    }

    pub fn value(&self, catalog: &Catalog, classes: Classes, name: &str) -> f64 {
        let (key, prior) = classes.key_and_prior(catalog, name);
        self.values.get(&key).copied().unwrap_or_else(|| {
            let parameter = &catalog.parameter[name];
            let moved = self.values.get(name).map_or(1.0, |shared| shared / *parameter.prior);
            (prior * moved).min(parameter.bounds[1])
        })
    }

    /// What is added to a band, for hardware or a scale that the fit has not seen.
    pub fn unfamiliar_band(&self) -> Band {
        self.bands.get(UNFAMILIAR).copied().unwrap_or([1.0; 2])
    }

    pub fn band(&self, kind: BandKind) -> Band {
        self.bands.get(&kind.key()).copied().unwrap_or([1.0; 2])
    }

    /// Names a kind of run: its GPU family, what joins its GPUs, and its operation.
    pub fn domain_key(family: &str, joined_by: &str, op: &str) -> String {
        format!("{family} {joined_by} {op}")
    }
}

/// To four digits, which is all that a fit can tell.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().expect("a printed number parses")
}
