//! Times a ring or a pipeline without walking its slices.
//!
//! Its hops all move at one pace, so it is a single flow to the max-min solver, which gives its
//! period P. The first slice's way through is added to that: K slices take L + (K - 1) P.

use std::collections::VecDeque;

use super::Outcome;
use crate::bind::{Bind, Load, Path, ResourceId};
use crate::schedule::{Transfer, Work};

/// A stage as one flow.
pub struct Stream {
    pub loads: Vec<Load>,
    /// The bytes of its largest hop, by which its rate is measured.
    pub bytes: f64,
    /// Bytes a picosecond that its windows and its cycle allow.
    pub cap: f64,
    pub shape: Shape,
}

pub enum Shape {
    Pipeline { slices: f64, first_slice: f64 },
    Ring(RingShape),
}

pub struct RingShape {
    slices: u32,
    lag: u32,
    /// The time of one slice on each hop.
    crossings: Vec<f64>,
    /// The period that its resources and windows would allow if it were not a cycle.
    open_period: f64,
}

impl Shape {
    /// Picoseconds from start to last arrival, given those that its flow lasted.
    pub fn duration(&self, streaming: f64) -> f64 {
        let walked = match self {
            Self::Pipeline { slices, first_slice } => {
                first_slice + streaming * (slices - 1.0) / slices
            }
            Self::Ring(ring) => ring.duration(streaming / f64::from(ring.slices)),
        };
        walked.max(streaming)
    }
}

impl RingShape {
    fn cycle_period(&self) -> f64 {
        self.crossings.iter().sum::<f64>() / self.crossings.len() as f64 / f64::from(self.lag)
    }

    /// The longest way to the last slice crosses some run of hops, and spends the rest of the
    /// slices queueing at one. Each hop crossed takes the place of `lag` periods.
    fn duration(&self, period: f64) -> f64 {
        let held_by_cycle = period <= self.cycle_period() * (1.0 + 1e-6) + 1.0;
        let period = if held_by_cycle { self.open_period.min(period) } else { period };
        let step = period * f64::from(self.lag);
        let hops = self.crossings.len();
        let most = ((self.slices - 1) / self.lag + 1) as usize;
        let lap_gain = self.crossings.iter().sum::<f64>() - hops as f64 * step;
        let laps = if lap_gain > 0.0 { (most / hops).saturating_sub(1) } else { 0 };
        let gains = self.crossings.iter().map(|crossing| crossing - step).cycle().take(3 * hops);
        let best = best_run(gains, (most - laps * hops).min(2 * hops));
        laps as f64 * lap_gain + best + step + f64::from(self.slices - 1) * period
    }
}

/// The largest sum of between one and `longest` consecutive values.
fn best_run(values: impl Iterator<Item = f64>, longest: usize) -> f64 {
    let mut lowest_sums = VecDeque::from([(0, 0.0)]);
    let (mut sum, mut best) = (0.0, f64::NEG_INFINITY);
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

/// Picoseconds asked of each resource, with a quick way back to zero.
pub struct Tally {
    picos: Vec<f64>,
    touched: Vec<ResourceId>,
}

impl Tally {
    pub fn new(resources: usize) -> Self {
        Self { picos: vec![0.0; resources], touched: Vec::new() }
    }

    pub fn add<'a>(&mut self, loads: impl IntoIterator<Item = &'a Load>, bytes: f64) {
        for load in loads {
            let picos = &mut self.picos[load.resource.index()];
            if *picos == 0.0 {
                self.touched.push(load.resource);
            }
            *picos += load.cost * bytes;
        }
    }

    /// The time for the busiest of a leg's resources to serve all that was added.
    pub fn slowest(&self, leg: &[Load]) -> f64 {
        leg.iter().map(|load| self.picos[load.resource.index()]).fold(0.0, f64::max)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (ResourceId, f64)> {
        self.touched
            .drain(..)
            .map(|resource| (resource, std::mem::take(&mut self.picos[resource.index()])))
    }

    pub fn clear(&mut self) {
        self.drain().for_each(drop);
    }
}

struct BoundHop {
    /// Where its two legs start and end among the loads of all hops.
    legs: [usize; 3],
    /// How many hops its first slice waits for, one after another.
    depth: u32,
    window: f64,
    slice_bytes: f64,
    credit_latency: f64,
    /// Its latency, to which the time of its legs is added.
    crossing: f64,
}

#[derive(Default)]
struct Bound {
    hops: Vec<BoundHop>,
    loads: Vec<Load>,
    path: Path,
}

/// Turns stages that start together into flows.
pub fn streams(
    stages: &[&Work],
    binder: &impl Bind,
    tally: &mut Tally,
    outcome: &mut Outcome,
) -> Vec<Stream> {
    let mut bound = Bound::default();
    let mut ranges = Vec::new();
    for stage in stages {
        let first = bound.hops.len();
        match stage {
            Work::Ring(ring) => {
                ring.hops.iter().for_each(|hop| bound.push(hop, 0, binder, outcome))
            }
            Work::Pipeline(hops) => hops.iter().for_each(|hop| {
                let depth = hop.upstream().map(|before| bound.hops[first + before].depth + 1).max();
                bound.push(&hop.send, depth.unwrap_or(0), binder, outcome);
            }),
            Work::Transfer(_) => unreachable!("a lone transfer is a flow already"),
        }
        ranges.push(first..bound.hops.len());
    }
    let leg_periods = bound.add_leg_times(tally);
    let stream = |(stage, range): (&&Work, std::ops::Range<usize>)| {
        let slowest_leg = leg_periods[range.clone()].iter().copied().fold(0.0, f64::max);
        bound.stream(stage, &bound.hops[range], slowest_leg, tally)
    };
    stages.iter().zip(ranges).map(stream).collect()
}

impl Bound {
    fn push(&mut self, hop: &Transfer, depth: u32, binder: &impl Bind, outcome: &mut Outcome) {
        binder.bind(hop, &mut self.path);
        outcome.record(&self.path, hop.bytes.as_f64());
        let start = self.loads.len();
        self.loads.extend(self.path.loads());
        self.hops.push(BoundHop {
            legs: [start, start + self.path.write.len(), self.loads.len()],
            depth,
            window: if hop.slices > hop.window.into() { hop.window.into() } else { f64::INFINITY },
            slice_bytes: hop.slice_bytes(),
            credit_latency: self.path.credit_latency,
            crossing: self.path.latency,
        });
    }

    /// First slices at one depth move at about the same moment, so those are the ones that compete.
    /// Returns the time of each hop's slower leg.
    fn add_leg_times(&mut self, tally: &mut Tally) -> Vec<f64> {
        let mut order: Vec<(u32, u32)> = self.hops.iter().map(|hop| hop.depth).zip(0..).collect();
        order.sort_by_key(|&(depth, _)| depth);
        let mut slower = vec![0.0; self.hops.len()];
        for wave in order.chunk_by(|a, b| a.0 == b.0) {
            for &(_, index) in wave {
                let hop = &self.hops[index as usize];
                tally.add(&self.loads[hop.legs[0]..hop.legs[2]], hop.slice_bytes);
            }
            for &(_, index) in wave {
                let hop = &mut self.hops[index as usize];
                let [write, forward] =
                    [0, 1].map(|leg| tally.slowest(&self.loads[hop.legs[leg]..hop.legs[leg + 1]]));
                hop.crossing += write + forward;
                slower[index as usize] = write.max(forward);
            }
            tally.clear();
        }
        slower
    }

    fn stream(
        &self,
        stage: &Work,
        hops: &[BoundHop],
        slowest_leg: f64,
        tally: &mut Tally,
    ) -> Stream {
        let slice_bytes = hops.iter().map(|hop| hop.slice_bytes).fold(0.0, f64::max);
        for hop in hops {
            tally.add(&self.loads[hop.legs[0]..hop.legs[2]], hop.slice_bytes / slice_bytes);
        }
        let loads = tally.drain().map(|(resource, cost)| Load { resource, cost }).collect();
        let window_period = hops
            .iter()
            .map(|hop| (hop.crossing + hop.credit_latency) / hop.window)
            .fold(0.0, f64::max);
        let (slices, least_period, shape) = match stage {
            Work::Ring(ring) => {
                let shape = RingShape {
                    slices: ring.hops[0].slices,
                    lag: ring.lag,
                    crossings: hops.iter().map(|hop| hop.crossing).collect(),
                    open_period: window_period.max(slowest_leg),
                };
                (shape.slices, window_period.max(shape.cycle_period()), Shape::Ring(shape))
            }
            Work::Pipeline(plan) => {
                let mut arrivals: Vec<f64> = Vec::with_capacity(hops.len());
                for (hop, planned) in hops.iter().zip(*plan) {
                    arrivals.push(
                        hop.crossing
                            + planned.upstream().map(|before| arrivals[before]).fold(0.0, f64::max),
                    );
                }
                let (slices, first_slice) =
                    (plan[0].send.slices, arrivals.into_iter().fold(0.0, f64::max));
                (slices, window_period, Shape::Pipeline { slices: slices.into(), first_slice })
            }
            Work::Transfer(_) => unreachable!("a lone transfer is a flow already"),
        };
        Stream {
            loads,
            bytes: slice_bytes * f64::from(slices),
            cap: slice_bytes / least_period,
            shape,
        }
    }
}
