//! The text of a site's profile.

use std::collections::BTreeMap;

use super::{Estimate, Fitted};
use crate::ask::accuracy::Ratios;
use crate::base::units::Bytes;
use crate::model::profile::{Band, BandKind, FORMAT, LARGE_SIZE, RANGE_Z, rounded};
use crate::sim::predict::{self, Model};

/// A smaller move, in spreads between sites, may be the model's error on one operation, and is not carried to others.
const CARRIED: f64 = 3.0;
/// The published band counts as this many runs, against the site's own.
const PUBLISHED_BAND_WEIGHT: f64 = 4.0;

/// The published bands, drawn towards the site's left-out errors where it has any.
fn bands(fitted: &Fitted, left_out: &[Ratios], model: Model) -> BTreeMap<String, Band> {
    let mut misses = BTreeMap::<String, (BandKind, Vec<f64>)>::new();
    for (place, run) in fitted.kept_runs() {
        let kind = |size: Bytes| predict::kind_of(run.case(), size);
        for rows in left_out[place].chunk_by(|a, b| kind(a.0) == kind(b.0)) {
            let rows = if rows[0].0 >= LARGE_SIZE { &rows[rows.len() - 1..] } else { rows };
            // A miss far outside the published band is a fault or a wrong description, and no spread of healthy runs.
            let most = model.profile.band(kind(rows[0].0))[0].ln().abs();
            let square = rows.iter().map(|row| row.1.ln().abs().min(most).powi(2)).sum::<f64>()
                / rows.len() as f64;
            misses
                .entry(kind(rows[0].0).key())
                .or_insert((kind(rows[0].0), Vec::new()))
                .1
                .push(square);
        }
    }
    let band = |(key, (kind, squares)): (String, (BandKind, Vec<f64>))| {
        let end = |published: f64, sign: f64| {
            let sum = PUBLISHED_BAND_WEIGHT * published.ln().powi(2)
                + RANGE_Z.powi(2) * squares.iter().sum::<f64>();
            rounded(
                (sign * (sum / (PUBLISHED_BAND_WEIGHT + squares.len() as f64)).sqrt().min(6.0))
                    .exp(),
            )
        };
        let [low, high] = model.profile.band(kind);
        (key, [end(low, -1.0), end(high, 1.0)])
    };
    misses.into_iter().map(band).collect()
}

/// `left_out` holds each run's ratios under the fit that left it out.
pub(super) fn text(
    fitted: &Fitted,
    parameters: &[Estimate],
    left_out: &[Ratios],
    model: Model,
) -> String {
    let quoted = |key: &str| toml::Value::from(key).to_string();
    let mut text = format!(
        "# Written by `railcast calibrate` {}. Use it with --profile.\nformat = {FORMAT}\n\n[values]\n",
        env!("CARGO_PKG_VERSION")
    );
    let mut scoped = String::new();
    // The model errs too much on sends and receives for them alone to say anything of collectives.
    let has_collective = fitted.kept_runs().any(|(_, run)| !run.case().op.is_point_to_point());
    for ((own, parameter), log) in
        parameters.iter().zip(&fitted.problem.parameters).zip(&fitted.logs)
    {
        let interval = own.low.zip(own.high).map_or(own.status.clone(), |(low, high)| {
            format!("90% interval {} to {}", rounded(low), rounded(high))
        });
        let line = |log: f64, remark: &str| {
            format!(
                "{:34} = {:<8?} # {}{remark}\n",
                quoted(&own.name),
                rounded(log.exp()),
                own.unit
            )
        };
        let moved = (log - parameter.prior.log).abs();
        let is_large = has_collective && moved > CARRIED * parameter.prior.spread;
        if parameter.spec.carries_over || moved < 1e-3 || is_large {
            text += &line(*log, &format!("; {interval}"));
        } else {
            text += &line(parameter.prior.log, "");
            scoped += &line(*log, &format!("; {interval}"));
        }
    }
    text += "\n# Small corrections, which apply only to the operations that were measured.\n[operation_values]\n";
    text += &scoped;
    text += "\n# The ends of each range, as multiples of the prediction.\n[bands]\n";
    text.extend(
        bands(fitted, left_out, model)
            .iter()
            .map(|(key, band)| format!("{} = {band:?}\n", quoted(key))),
    );
    let mut nodes = BTreeMap::<String, usize>::new();
    for (_, run) in fitted.kept_runs() {
        let most = nodes.entry(predict::domain_key(run.case())).or_default();
        *most = run.case().nodes.max(*most);
    }
    text += "\n# The most nodes that each kind of run was measured on.\n[calibrated_nodes]\n";
    text.extend(nodes.iter().map(|(key, most)| format!("{} = {most}\n", quoted(key))));
    text
}
