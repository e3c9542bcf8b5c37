//! Fitted terms, how far predictions with them miss, and where they were validated.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Sharing};
use crate::units::Bytes;

/// From this size up bandwidth decides a result, and predictions are much closer.
pub const LARGE_SIZE: Bytes = Bytes::mib(128);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub format: u32,
    /// By `term` or `term.class`. A term that is absent keeps its prior.
    pub values: BTreeMap<String, f64>,
    pub band: Bands,
    /// Each system's error under a fit that left it out.
    #[serde(default)]
    pub left_out: BTreeMap<String, Errors>,
    /// The most nodes measured, by [`Profile::domain_key`].
    #[serde(default)]
    pub validated_nodes: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Bands {
    pub large: Band,
    pub small: Band,
}

/// The 5th and 95th percentiles of measured / predicted busbw.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Band {
    pub low: f64,
    pub high: f64,
}

/// A system's mean |predicted / measured - 1|, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Errors {
    /// At each case's largest size, where that is 128 MiB or more.
    pub peak_percent: Option<f64>,
    /// Over every size of each case that has ten sizes or more.
    pub curve_percent: Option<f64>,
}

/// The hardware classes whose terms apply to a case.
#[derive(Clone, Copy, Debug)]
pub struct Classes<'a> {
    pub family: &'a str,
    pub link: &'a str,
}

impl Classes<'_> {
    /// The key of a term in [`Profile::values`], and its prior.
    pub fn term(&self, catalog: &Catalog, term: &str) -> (String, f64) {
        let parameter = &catalog.parameter[term];
        let class = match parameter.per {
            Sharing::Family => self.family,
            Sharing::Link => self.link,
            Sharing::All => return (term.into(), *parameter.prior),
        };
        let prior = parameter.class_priors.get(class).unwrap_or(&parameter.prior);
        (format!("{term}.{class}"), *prior)
    }
}

impl Profile {
    pub fn shipped() -> Self {
        toml::from_str(include_str!("../models/fit.toml")).expect("the shipped fit is a profile")
    }

    pub fn value(&self, catalog: &Catalog, classes: Classes, term: &str) -> f64 {
        let (key, prior) = classes.term(catalog, term);
        self.values.get(&key).copied().unwrap_or(prior)
    }

    pub fn band(&self, size: Bytes) -> Band {
        if size >= LARGE_SIZE { self.band.large } else { self.band.small }
    }

    /// Names a kind of run: its GPU family, what joins its GPUs, and its operation.
    pub fn domain_key(family: &str, joined_by: &str, op: &str) -> String {
        format!("{family} {joined_by} {op}")
    }
}
