//! A case's predictions over its sizes, as one figure.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::name_of;
use crate::model::scenario::{Case, Statistic};
use crate::sim::predict::Prediction;

/// A case's predictions, reduced over its sizes by its statistic: what its verdicts rest on.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Expected {
    /// `largest`, `peak` or `mean`.
    pub statistic: String,
    /// The predicted busbw.
    pub busbw_gbs: f64,
    /// The lower end of the range.
    pub low_gbs: f64,
    /// The upper end of the range.
    pub high_gbs: f64,
    /// What no software could beat.
    pub ceiling_gbs: f64,
}

impl Expected {
    /// For a case's largest size, predicted alone.
    pub(crate) fn at(row: &Prediction) -> Self {
        let Prediction { busbw_gbs, low_gbs, high_gbs, ceiling_gbs, .. } = *row;
        let statistic = name_of(Statistic::Largest, &Statistic::NAMES).into();
        Self { statistic, busbw_gbs, low_gbs, high_gbs, ceiling_gbs }
    }

    pub(crate) fn of(case: &Case, rows: &[Prediction]) -> Self {
        Self {
            statistic: name_of(case.statistic, &Statistic::NAMES).into(),
            busbw_gbs: case.reduce(|row| rows[row].busbw_gbs),
            low_gbs: case.reduce(|row| rows[row].low_gbs),
            high_gbs: case.reduce(|row| rows[row].high_gbs),
            ceiling_gbs: case.reduce(|row| rows[row].ceiling_gbs),
        }
    }
}

/// The row that carries a case's verdicts.
pub fn judged_row(case: &Case, rows: &[Prediction]) -> usize {
    let height = |row: usize| case.measured_at(row).unwrap_or(rows[row].busbw_gbs);
    match case.statistic {
        Statistic::Largest => case.largest_row(),
        Statistic::Peak => {
            (0..rows.len()).max_by(|&a, &b| height(a).total_cmp(&height(b))).unwrap_or(0)
        }
        Statistic::Mean => rows.len() - 1,
    }
}
