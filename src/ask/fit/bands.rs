//! The ranges of predictions, from the errors on systems that a fit left out.

use std::collections::BTreeMap;

use crate::model::profile::{Band, BandKind, rounded};

/// Few systems are of any one kind, so those of like size count a little too: more if the operation is alike.
const OTHER_LINK: f64 = 0.25;
const OTHER_OP: f64 = 0.05;
const TAIL: f64 = 0.05;

/// Measured over predicted busbw, for one system.
pub type Residuals = Vec<(BandKind, f64)>;

pub fn bands(systems: &[&Residuals]) -> BTreeMap<String, Band> {
    BandKind::all().map(|kind| (kind.key(), band(systems, kind))).collect()
}

/// Each system weighs the same.
fn band(systems: &[&Residuals], kind: BandKind) -> Band {
    let mut weighted = Vec::new();
    for residuals in systems {
        let rows = || residuals.iter().filter(|(own, _)| own.size == kind.size);
        let count = rows().count() as f64;
        let likeness = |own: &BandKind| match (own.op == kind.op, own.link == kind.link) {
            (true, true) => 1.0,
            (true, false) => OTHER_LINK,
            (false, _) => OTHER_OP,
        };
        weighted.extend(rows().map(|(own, ratio)| (*ratio, likeness(own) / count)));
    }
    weighted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    let quantile = |share: f64| {
        let mut below = 0.0;
        let reaches = |&&(_, weight): &&(f64, f64)| {
            below += weight;
            below >= share * total
        };
        weighted.iter().find(reaches).map_or(1.0, |&(ratio, _)| rounded(ratio))
    };
    [quantile(TAIL).min(1.0), quantile(1.0 - TAIL).max(1.0)]
}
