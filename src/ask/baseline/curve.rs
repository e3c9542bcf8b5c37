//! Finds stretches of a run's curve that are far below what the site itself has measured.
//!
//! The shipped model is too rough at small sizes to judge those, so it is never the reference.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Expected, Likeness, MIN_PEERS, NoisePrior, PeerBand, Policy, Rule};
use crate::base::units::Bytes;
use crate::model::cluster::{Reach, Roster};
use crate::model::scenario::Case;
use crate::sim::predict::{Evidence, Prediction};

/// A stretch has at least this many sizes in a row, so that one noisy size fails nothing.
const MIN_ROWS: usize = 3;
/// Sizes that take so many times as long count though they are one fewer, or the runs are too few to show their own spread.
const GROSS_SLOWDOWN: f64 = 1.75;
/// A profile is fitted on a few sizes of each run, and misses others by this share however well it does on those.
const MIN_PROFILE_MARGIN: f64 = 1.0 / 3.0;

/// By size: the usual busbw, and the least that passes.
pub type Floors = BTreeMap<Bytes, (f64, f64)>;
type Curve = Vec<(Bytes, f64)>;

/// A stretch of sizes over which a run is slow.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SlowSizes {
    /// Its first size.
    pub from_bytes: u64,
    /// Its last size.
    pub to_bytes: u64,
    /// How many times as long the run takes there, by the geometric mean.
    pub slowdown: f64,
    /// What it is held against: `peers`, `frozen` thresholds, or the site's `profile`.
    pub against: String,
    /// The log of the run, where it is one of several repeats whose median passes.
    pub log: Option<String>,
}

/// To follow the name of a run.
impl fmt::Display for SlowSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let against = match self.against.as_str() {
            "peers" => "like runs do",
            "frozen" => "the frozen runs did",
            _ => "the site's profile predicts",
        };
        let from = Bytes(self.from_bytes);
        let to = Bytes(self.to_bytes);
        write!(f, "takes {:.1} times as long as {against}, from {from} to {to}", self.slowdown)
    }
}

fn median_curve(case: &Case) -> Curve {
    let rows =
        (0..case.sizes.len()).filter(|_| case.failed.is_none() && case.measured_us.is_some());
    in_order(rows.filter_map(|row| Some((case.sizes[row], case.measured_at(row)?))))
}

fn in_order(rows: impl Iterator<Item = (Bytes, f64)>) -> Curve {
    Vec::from_iter(rows.filter(|row| row.1 > 0.0).collect::<BTreeMap<_, _>>())
}

/// The curve of each run behind a case's measurement, with its log.
pub fn curves(case: &Case) -> Vec<(Curve, &str)> {
    if case.files.repeats.is_empty() || case.measured_us.is_none() {
        return vec![(median_curve(case), case.files.logs.first().map_or("", String::as_str))];
    }
    let busbw = |&(size, time_us): &(Bytes, f64)| (size, case.busbw_gbs(size, time_us));
    case.files
        .repeats
        .iter()
        .map(|own| (in_order(own.times_us.iter().map(busbw)), own.log.as_str()))
        .collect()
}

/// What the better runs of some like cases give, at each size where there are `fewest` of those.
pub fn floors_of<'a>(cases: impl Iterator<Item = &'a Case>, fewest: usize) -> Floors {
    let mut by_size = BTreeMap::<Bytes, Vec<f64>>::new();
    for (size, gbs) in cases.flat_map(curves).flat_map(|own| own.0) {
        by_size.entry(size).or_default().push(gbs);
    }
    let floor = |(size, all): (Bytes, Vec<f64>)| {
        let band = PeerBand::of(all, NoisePrior::ROW);
        let most = if band.count < MIN_PEERS { band.median / GROSS_SLOWDOWN } else { band.median };
        (band.count >= fewest).then_some((size, (band.median, band.floor.min(most))))
    };
    by_size.into_iter().filter_map(floor).collect()
}

/// Only where the profile was fitted to this site's own runs.
fn floors_by_profile(rows: &[Prediction]) -> Floors {
    let rule = Rule::among(1, NoisePrior::ROW.false_reject);
    let floor = |row: &Prediction| {
        let least =
            rule.threshold_gbs(&Expected::at(row)).min(row.busbw_gbs * (1.0 - MIN_PROFILE_MARGIN));
        (Bytes(row.size_bytes), (row.busbw_gbs, least))
    };
    rows.iter()
        .filter(|row| row.evidence == Evidence::Calibrated && row.busbw_gbs > 0.0)
        .map(floor)
        .collect()
}

/// The stretch that loses most.
fn slow_stretch(curve: &Curve, floors: &Floors, against: &str) -> Option<SlowSizes> {
    let rows: Vec<(Bytes, f64, bool)> = curve
        .iter()
        .filter_map(|&(size, gbs)| {
            floors.get(&size).map(|&(usual, least)| (size, (usual / gbs).ln(), gbs < least))
        })
        .collect();
    let loss = |rows: &[(Bytes, f64, bool)]| rows.iter().map(|row| row.1).sum::<f64>();
    let is_long_enough = |rows: &[(Bytes, f64, bool)]| {
        rows.len() + usize::from(rows.iter().all(|row| row.1 >= GROSS_SLOWDOWN.ln())) >= MIN_ROWS
    };
    let stretches =
        rows.chunk_by(|a, b| a.2 == b.2).filter(|rows| rows[0].2 && is_long_enough(rows));
    let worst = stretches.max_by(|a, b| loss(a).total_cmp(&loss(b)))?;
    Some(SlowSizes {
        from_bytes: worst[0].0.0,
        to_bytes: worst[worst.len() - 1].0.0,
        slowdown: (loss(worst) / worst.len() as f64).exp(),
        against: against.into(),
        log: None,
    })
}

/// By case: the slow stretch of its median, or else one for each repeat that has one.
pub fn slow_sizes(
    cases: &[&Case],
    predictions: &[impl AsRef<Vec<Prediction>>],
    roster: &Roster,
    policy: &Policy,
) -> BTreeMap<usize, Vec<SlowSizes>> {
    let mut kinds = BTreeMap::<(Likeness, Option<Reach>), Vec<usize>>::new();
    for (place, case) in cases.iter().enumerate().filter(|(_, case)| case.sizes.len() >= MIN_ROWS) {
        kinds.entry((Likeness::of_curve(case), roster.reach(case))).or_default().push(place);
    }
    let mut found = BTreeMap::new();
    for places in kinds.values() {
        let [of_any, of_many] = [1, MIN_PEERS]
            .map(|fewest| floors_of(places.iter().map(|&place| cases[place]), fewest));
        for &place in places {
            let case = cases[place];
            // A few runs whose software is not known may be of quite different stacks.
            let of_peers = if case.setup.assumes("library.version") { &of_many } else { &of_any };
            let frozen = policy
                .frozen_for(case, roster)
                .map(|entry| entry.curve_by_size())
                .unwrap_or_default();
            let by_profile = floors_by_profile(predictions[place].as_ref());
            let references = match frozen.is_empty() {
                true => vec![(of_peers, "peers"), (&by_profile, "profile")],
                false => vec![(&frozen, "frozen")],
            };
            let judge = |curve: &Curve| {
                references.iter().find_map(|(floors, name)| slow_stretch(curve, floors, name))
            };
            let of_repeat = |(curve, log): (Curve, &str)| {
                Some(SlowSizes { log: Some(log.into()), ..judge(&curve)? })
            };
            let slow = match judge(&median_curve(case)) {
                Some(own) => vec![own],
                None if case.files.repeats.is_empty() => Vec::new(),
                None => curves(case).into_iter().filter_map(of_repeat).collect(),
            };
            if !slow.is_empty() {
                found.insert(case.index, slow);
            }
        }
    }
    found
}
