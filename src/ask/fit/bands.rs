//! The ranges of predictions, from the errors on systems that a fit left out.

use std::collections::BTreeMap;

use crate::model::profile::{Band, BandKind, SizeClass, UNFAMILIAR, rounded};

/// Few systems are of any one kind, so those of like size count a little too: more if the operation is alike.
const OTHER_LINK: f64 = 0.25;
const OTHER_OP: f64 = 0.05;
const TAIL: f64 = 0.05;

/// One size of one run, under a fit that left its system out.
#[derive(Clone, Copy)]
pub struct Residual {
    pub system: usize,
    pub kinds: [(BandKind, f64); 3],
    pub is_peak: bool,
    /// The fit had seen its generation, its link and its scale.
    pub is_familiar: bool,
    /// Measured over predicted busbw.
    pub ratio: f64,
}

/// `by_publisher` and `by_generation` are from the fits that left those out.
pub fn bands(by_publisher: &[Residual], by_generation: &[Residual]) -> BTreeMap<String, Band> {
    let usual = |kind: BandKind| {
        // The sizes just under a peak err as it does, and would only count it again.
        let counts =
            |own: &Residual| own.is_familiar && (own.is_peak || kind.size != SizeClass::Large);
        let nearness = |own: &Residual| own.kinds[kind.size as usize].1 * f64::from(counts(own));
        let likeness =
            |own: &Residual| match (own.kinds[0].0.op == kind.op, own.kinds[0].0.link == kind.link)
            {
                (true, true) => 1.0,
                (true, false) => OTHER_LINK,
                (false, _) => OTHER_OP,
            };
        (kind.key(), quantiles(by_publisher, nearness, likeness))
    };
    let of_peaks = |all: &[Residual], is_familiar: bool| {
        quantiles(all, |own| f64::from(own.is_peak && own.is_familiar == is_familiar), |_| 1.0)
    };
    let familiar = of_peaks(by_publisher, true);
    let strange = of_peaks(by_generation, false);
    // There are too few generations to tell which way the next will err, so both ends take the larger excess.
    let excess =
        |end: usize| (strange[end].ln().powi(2) - familiar[end].ln().powi(2)).max(0.0).sqrt();
    let added = excess(0).max(excess(1));
    let unfamiliar = (UNFAMILIAR.to_owned(), [-added, added].map(|log| rounded(log.exp())));
    BandKind::all().map(usual).chain([unfamiliar]).collect()
}

/// Each system's `nearness` is scaled to add up to 1 at the most, and then multiplied by `likeness`.
fn quantiles(
    all: &[Residual],
    nearness: impl Fn(&Residual) -> f64,
    likeness: impl Fn(&Residual) -> f64,
) -> Band {
    let mut totals = BTreeMap::<usize, f64>::new();
    for own in all {
        *totals.entry(own.system).or_default() += nearness(own);
    }
    let weigh =
        |own: &Residual| (own.ratio, likeness(own) * nearness(own) / totals[&own.system].max(1.0));
    let mut weighted: Vec<(f64, f64)> = all.iter().map(weigh).filter(|own| own.1 > 0.0).collect();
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
