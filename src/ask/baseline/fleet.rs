//! Thresholds from a fleet's own healthy runs.

use std::collections::{BTreeMap, BTreeSet};

use super::curve::floors_of;
use super::frozen::{Entry, Frozen};
use super::peers::figures;
use super::{MIN_PEERS, NoisePrior, PeerBand, Policy, ThresholdBasis, pools};
use crate::model::profile::rounded;

/// One for each kind of case: with `from_fleet`, from its runs where there are enough; and else as `policy` has it.
/// Returns too, by case, why its kind gets none.
pub fn freeze(
    basis: &ThresholdBasis,
    policy: &Policy,
    from_fleet: bool,
) -> (Frozen, BTreeMap<usize, String>) {
    let ThresholdBasis { cases, expected, roster, unexplained, .. } = basis;
    let mut entries = Vec::new();
    let mut refused = BTreeMap::new();
    for mut pool in pools(cases, expected) {
        pool.retain(|&place| !unexplained.contains_key(&cases[place].index));
        let Some(&first) = pool.first() else { continue };
        let rule = policy.rule(cases[first], roster);
        let figures = figures(cases, &pool);
        let least = rule.threshold_gbs(&expected[first]);
        let mut entry = Entry::new(cases[first], rule.reference_gbs(&expected[first]), least);
        if from_fleet && figures.len() >= MIN_PEERS {
            let band =
                PeerBand::of(figures, NoisePrior::of(cases[first])).with_margin(policy.margin);
            // A margin of the user's is meant for the fleet's median, and says nothing of the model's error.
            let strict = policy.by_model().rule(cases[first], roster);
            if band.median < strict.threshold_gbs(&expected[first]) {
                let why = "runs like it are slow throughout the fleet, and a fault must not become the baseline";
                refused.extend(pool.iter().map(|&place| (cases[place].index, why.to_owned())));
                continue;
            } else if band.count >= MIN_PEERS {
                entry.median_gbs = band.median;
                entry.threshold_gbs = band.floor;
                entry.runs = band.count;
            }
        }
        let passing = pool
            .iter()
            .map(|&place| cases[place])
            .filter(|case| case.measured() >= Some(entry.threshold_gbs));
        let floors =
            Some(floors_of(passing, 1)).filter(|floors| floors.len() > 1).unwrap_or_default();
        entry.curve = floors
            .into_iter()
            .map(|(size, (usual, least))| (size.0, rounded(usual), rounded(least)))
            .collect();
        let reaches: Option<BTreeSet<_>> =
            pool.iter().map(|&place| roster.reach(cases[place])).collect();
        entry.reach = reaches.filter(|_| cases[first].nodes > 1).into_iter().flatten().collect();
        (entry.median_gbs, entry.threshold_gbs) =
            (rounded(entry.median_gbs), rounded(entry.threshold_gbs));
        entries.push(entry);
    }
    (Frozen::new(entries), refused)
}
