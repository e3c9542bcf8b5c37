//! Finds, by simulation, the split between mesh and fabric that makes a call quickest.

use super::{LoneCase, Model, Prediction};
use crate::base::error::Result;
use crate::base::units::Bytes;
use crate::model::scenario::Case;

const GOLDEN: f64 = 0.618_033_988_749_895;
const PRECISION: f64 = 1e-3;

/// Fills in the best split of a prediction that has a split. The case is timed alone.
pub(super) fn find(case: &Case, prediction: &mut Prediction, model: Model) -> Result<()> {
    let (size, Some(split)) = (Bytes(prediction.size_bytes), &mut prediction.split) else {
        return Ok(());
    };
    let time = |share: f64| {
        let mut case = case.clone();
        case.setup.library.split = Some(share);
        Ok((
            LoneCase::new(&case, model.catalog, model.seed)?.estimate(size, model)?.as_f64(),
            share,
        ))
    };
    // The slower share sets the time, so that falls and then rises: a golden-section search finds the turn.
    let mut low = 0.0;
    let mut high = 1.0;
    let mut left = time(1.0 - GOLDEN)?;
    let mut right = time(GOLDEN)?;
    while high - low > PRECISION {
        if left.0 <= right.0 {
            high = right.1;
            right = left;
            left = time(high - GOLDEN * (high - low))?;
        } else {
            low = left.1;
            left = right;
            right = time(low + GOLDEN * (high - low))?;
        }
    }
    // With all on one side, the other's start-up is saved too.
    let used = time(split.mesh_share)?;
    let best = [left, right, time(0.0)?, time(1.0)?]
        .into_iter()
        .fold(used, |best, other| if other.0 < best.0 { other } else { best });
    split.best_mesh_share = best.1;
    split.best_busbw_gbs = (prediction.busbw_gbs * used.0 / best.0).min(prediction.ceiling_gbs);
    Ok(())
}
