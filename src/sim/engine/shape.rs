//! How long a ring or a pipeline takes, given how long its slices took to stream.
//!
//! The longest path to the last arrival crosses some hops, and spends the rest of the slices
//! queueing at the busiest resource or waiting for a full window to be acknowledged.

use std::collections::VecDeque;

/// How far slices that share a resource are taken to meet there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// All that can: right for channels that move in step, and for long runs.
    Most,
    /// Only those of stages that take the same route throughout, which cannot help it.
    Least,
}

pub struct StageShape {
    pub slices: u32,
    /// The time a slice takes at its busiest resource, among the stages that started with it.
    pub own_period: f64,
    pub overlap: Overlap,
    /// The hop that has the most time in flight for each slice of its window.
    pub window: SendWindow,
    pub course: Course,
}

#[derive(Clone, Copy)]
pub struct SendWindow {
    pub slices: u32,
    pub round_trip: f64,
}

pub enum Course {
    /// The time of the first slice's longest path.
    Open { first_slice: f64 },
    Cycle {
        /// By hop: from the start of a slice until the next hop can start on it.
        crossings: Vec<f64>,
        /// What is still to come of a slice then, where it is passed straight on.
        rest_of_slice: f64,
        /// The slices that each hop may be ahead of the last.
        lag: u32,
    },
}

impl StageShape {
    fn window_waits(&self) -> u32 {
        (self.slices - 1) / self.window.slices
    }

    /// The least time for each slice that the window and the cycle allow, whatever the links.
    pub fn least_period(&self) -> f64 {
        let by_window =
            f64::from(self.window_waits()) * self.window.round_trip / f64::from(self.slices);
        match &self.course {
            Course::Open { .. } => by_window,
            Course::Cycle { crossings, lag, .. } => by_window
                .max(crossings.iter().sum::<f64>() / crossings.len() as f64 / f64::from(*lag)),
        }
    }

    /// Picoseconds from start to last arrival, given those that its flow lasted.
    pub fn duration(&self, streaming: f64) -> f64 {
        let mean_period = streaming / f64::from(self.slices);
        let held_by_waits = mean_period <= self.least_period() * (1.0 + 1e-6) + 1.0;
        let period = if held_by_waits || self.overlap == Overlap::Least {
            self.own_period.min(mean_period)
        } else {
            mean_period
        };
        let with_waits = |waits: u32| {
            f64::from(waits) * self.window.round_trip
                + self.unwindowed_time(self.slices - waits * self.window.slices, period)
        };
        // The time is nearly linear in the number of waits, so the longest path has few or nearly all.
        let most = self.window_waits();
        (0..=most).take(3).chain((3..=most).rev().take(2)).map(with_waits).fold(streaming, f64::max)
    }

    /// The time for `slices` slices that no window holds back.
    fn unwindowed_time(&self, slices: u32, period: f64) -> f64 {
        let queueing = f64::from(slices - 1) * period;
        let (crossings, rest_of_slice, lag) = match &self.course {
            Course::Open { first_slice } => return first_slice + queueing,
            Course::Cycle { crossings, rest_of_slice, lag } => (crossings, *rest_of_slice, *lag),
        };
        // Each hop crossed after the first takes the place of `lag` periods.
        let step = period * f64::from(lag);
        let hops = crossings.len();
        let most = ((slices - 1) / lag + 1) as usize;
        let lap_gain = crossings.iter().sum::<f64>() - hops as f64 * step;
        let laps = if lap_gain > 0.0 { (most / hops).saturating_sub(1) } else { 0 };
        let longest = (most - laps * hops).min(2 * hops);
        let gains = crossings.iter().map(|crossing| crossing - step).cycle().take(hops + longest);
        laps as f64 * lap_gain + best_run(gains, longest) + step + queueing + rest_of_slice
    }
}

/// The largest sum of between one and `longest` consecutive values.
fn best_run(values: impl Iterator<Item = f64>, longest: usize) -> f64 {
    let mut lowest_sums = VecDeque::from([(0, 0.0)]);
    let mut sum = 0.0;
    let mut best = f64::NEG_INFINITY;
    for (end, value) in (1..).zip(values) {
        sum += value;
        if lowest_sums[0].0 + longest < end {
            lowest_sums.pop_front();
        }
        best = best.max(sum - lowest_sums[0].1);
        while lowest_sums.back().is_some_and(|&(_, earlier)| earlier >= sum) {
            lowest_sums.pop_back();
        }
        lowest_sums.push_back((end, sum));
    }
    best
}
