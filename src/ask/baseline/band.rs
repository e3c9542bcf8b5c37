//! What the healthy ones among some like runs measure, and how far below that one may fall by chance.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Reruns of one case differ by this much, however alike some figures happen to be.
pub const MIN_SPREAD: f64 = 0.012;
/// Turns a median absolute deviation into a normal distribution's standard deviation.
pub const MAD_TO_SIGMA: f64 = 1.4826;
/// The prior of the noise counts as so many runs.
const PRIOR_RUNS: f64 = 4.0;

/// The prior of some kind of figure's noise. All of it is guessed.
#[derive(Clone, Copy)]
pub struct NoisePrior {
    /// The usual standard deviation, in logarithms.
    pub usual_spread: f64,
    /// No smaller loss is held against a run, because hosts that are all healthy differ a little.
    pub least_margin: f64,
    /// How often a healthy figure may fall under the floor.
    pub false_reject: f64,
}

impl NoisePrior {
    /// Of a run's busbw at a large size.
    pub const LARGE: Self =
        Self { usual_spread: MIN_SPREAD, least_margin: 0.04, false_reject: 0.001 };
    /// Of one at a small or middling size, where the host's own timing shows.
    pub const SMALL: Self = Self { usual_spread: 0.05, least_margin: 0.15, false_reject: 0.001 };
    /// Of each row in a stretch of a curve. Several must be low together.
    pub const ROW: Self = Self { usual_spread: 0.1, least_margin: 0.25, false_reject: 0.01 };
}

/// Figures are busbw in GB/s.
#[derive(Clone, Copy, Debug)]
pub struct PeerBand {
    pub median: f64,
    /// The standard deviation, in logarithms.
    pub spread: f64,
    /// The least that a healthy run measures.
    pub floor: f64,
    /// The runs that it rests on.
    pub count: usize,
}

impl PeerBand {
    /// One bad node in four spoils half the pairs, and a bad leaf more, so the search starts near
    /// the top and widens only as far as the figures there are spread. There must be one above 0.
    pub fn of(figures: impl IntoIterator<Item = f64>, noise: NoisePrior) -> Self {
        let mut logs: Vec<f64> =
            figures.into_iter().filter(|&gbs| gbs > 0.0).map(f64::ln).collect();
        logs.sort_by(f64::total_cmp);
        let least = -(-noise.least_margin).ln_1p();
        let from_top = (logs.len() / 10).max(usize::from(logs.len() > 4));
        let mut centre = logs[logs.len() - 1 - from_top];
        let mut width = least;
        let mut kept = &logs[..0];
        let mut squares = 0.0;
        for _ in 0..32 {
            let start = logs.partition_point(|&log| log < centre - width);
            let window = &logs[start..logs.partition_point(|&log| log <= centre + width)];
            if std::ptr::eq(window, kept) {
                break;
            }
            kept = window;
            centre = (kept[(kept.len() - 1) / 2] + kept[kept.len() / 2]) / 2.0;
            squares = kept.iter().map(|log| (log - centre).powi(2)).sum::<f64>();
            width = least.max(3.0 * (squares / (kept.len() - 1).max(1) as f64).sqrt());
        }
        let count = kept.len() as f64;
        let freedom = PRIOR_RUNS + kept.len() as f64 - 1.0;
        let spread = ((PRIOR_RUNS * noise.usual_spread.powi(2) + squares) / freedom).sqrt();
        let students = StudentsT::new(0.0, 1.0, freedom).expect("these are valid");
        let margin =
            -students.inverse_cdf(noise.false_reject) * spread * (1.0 + 1.0 / count).sqrt();
        Self {
            median: centre.exp(),
            spread,
            floor: (centre - margin.max(least)).exp(),
            count: kept.len(),
        }
    }

    /// With a margin that the user gives, as a share of the median.
    pub fn with_margin(self, margin: Option<f64>) -> Self {
        Self { floor: margin.map_or(self.floor, |margin| self.median * (1.0 - margin)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn around(gbs: f64, spread: f64, count: usize) -> impl Iterator<Item = f64> {
        let normal = statrs::distribution::Normal::standard();
        (0..count).map(move |run| {
            gbs * (spread * normal.inverse_cdf((run as f64 + 0.5) / count as f64)).exp()
        })
    }

    #[test]
    fn slow_runs_do_not_drag_it_down_though_they_are_most() {
        let band =
            PeerBand::of(around(400.0, 0.01, 25).chain(around(368.0, 0.01, 75)), NoisePrior::LARGE);
        assert!(
            (band.median - 400.0).abs() < 1.0 && (380.0..385.0).contains(&band.floor),
            "{band:?}"
        );
    }

    #[test]
    fn a_noisy_site_gets_a_wide_margin() {
        let band = PeerBand::of(around(400.0, 0.06, 100), NoisePrior::LARGE);
        assert!((band.spread - 0.06).abs() < 0.005 && band.count > 97, "{band:?}");
    }
}
