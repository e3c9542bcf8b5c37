//! Turns rings and pipelines into flows, without simulating each slice.
//!
//! A stage's hops all move at one rate, so it is a single flow to the max-min solver. What that
//! leaves out, the time for a slice to cross each hop, goes into its [`StageShape`].

use std::ops::Range;

use super::shape::{Course, Overlap, SendWindow, StageShape};
use crate::base::error::Result;
use crate::base::random::mix;
use crate::base::units::ByteCost;
use crate::sim::bind::{FirstPass, Load, Path, ResourceId};
use crate::sim::schedule::{Hop, Transfer, Work};

/// A stage as one flow.
pub struct StageFlow {
    pub loads: Vec<Load>,
    /// The bytes of its largest hop, by which its rate is measured.
    pub bytes: f64,
    /// Bytes a picosecond that its windows and its cycle allow.
    pub cap: f64,
    pub shape: StageShape,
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
            *picos += load.cost.of(bytes).0;
        }
    }

    /// The time for the busiest of a phase's resources to serve all that was added.
    pub fn slowest(&self, phase: &[Load]) -> f64 {
        phase.iter().map(|load| self.picos[load.resource.index()]).fold(0.0, f64::max)
    }

    /// The same, for what was not also added to `part`.
    pub fn slowest_without(&self, part: &Self, phase: &[Load]) -> f64 {
        let resources = phase.iter().map(|load| load.resource.index());
        resources.map(|id| self.picos[id] - part.picos[id]).fold(0.0, f64::max)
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
    /// Where its two phases start and end among the loads of all hops.
    phases: [u32; 3],
    /// How many hops its first slice waits for, one after another.
    depth: u32,
    window: u32,
    slice_bytes: f64,
    latency: f64,
    first_pass: Option<FirstPass>,
    credit_latency: f64,
    /// The least time for each slice that its queue pairs allow.
    least_period: f64,
    /// If its route was hashed: the same for like-placed hops of stages that take the same route.
    route_hash: u64,
    phase_times: [f64; 2],
}

impl BoundHop {
    fn crossing(&self) -> f64 {
        self.phase_times[0] + self.phase_times[1] + self.latency
    }

    /// From the start of a slice until the next hop can start on it.
    fn head_crossing(&self) -> f64 {
        let [write, forward] = self.phase_times;
        self.latency
            + match self.first_pass {
                Some(FirstPass::After(pass)) => pass.0.min(write + forward),
                // In a cycle, the next hop's first phase overlaps this one's second.
                Some(FirstPass::WhenForwarded) => write.max(forward),
                None => write + forward,
            }
    }

    fn loads<'a>(&self, all: &'a [Load], phases: Range<usize>) -> &'a [Load] {
        &all[self.phases[phases.start] as usize..self.phases[phases.end] as usize]
    }
}

#[derive(Default)]
struct BoundStages {
    hops: Vec<BoundHop>,
    loads: Vec<Load>,
    path: Path,
}

/// Turns stages that start together into flows. `bind` gives the path of a hop of some stage.
pub fn stage_flows(
    stages: &[Work],
    overlap: Overlap,
    tally: &mut Tally,
    mut bind: impl FnMut(usize, &Transfer, &mut Path) -> Result<()>,
) -> Result<Vec<StageFlow>> {
    let mut bound = BoundStages::default();
    let add = |(index, stage): (usize, &Work)| bound.add(stage, |hop, path| bind(index, hop, path));
    let ranges: Vec<Range<usize>> = stages.iter().enumerate().map(add).collect::<Result<_>>()?;
    if overlap == Overlap::Least {
        for range in ranges.iter() {
            bound.hash_route(range.clone());
        }
    }
    bound.time_phases(overlap, tally);
    Ok(stages
        .iter()
        .zip(ranges)
        .map(|(stage, range)| bound.stage_flow(stage, &bound.hops[range], overlap, tally))
        .collect())
}

impl BoundStages {
    fn add(
        &mut self,
        stage: &Work,
        mut bind: impl FnMut(&Transfer, &mut Path) -> Result<()>,
    ) -> Result<Range<usize>> {
        let first = self.hops.len();
        stage.try_for_each(|hop| {
            let depth = match stage {
                Work::Pipeline(hops) => hops[self.hops.len() - first]
                    .upstream()
                    .map(|before| self.hops[first + before].depth + 1)
                    .max(),
                _ => None,
            };
            bind(hop, &mut self.path).map(|()| self.push(hop, depth.unwrap_or(0)))
        })?;
        Ok(first..self.hops.len())
    }

    fn push(&mut self, hop: &Transfer, depth: u32) {
        let start = self.loads.len();
        self.loads.extend(self.path.loads());
        self.hops.push(BoundHop {
            phases: [start, start + self.path.write.len(), self.loads.len()]
                .map(|index| index as u32),
            depth,
            window: hop.window.into(),
            slice_bytes: hop.slice_bytes(),
            latency: self.path.latency.0,
            first_pass: self.path.first_pass,
            credit_latency: self.path.credit_latency.0,
            least_period: hop.slice_bytes() / self.path.rate_limit(),
            route_hash: 0,
            phase_times: [0.0; 2],
        });
    }

    fn hash_route(&mut self, stage: Range<usize>) {
        // A hop's first load is its channel, which is all that stages on one route do not share.
        let loads = self.hops[stage.clone()]
            .iter()
            .flat_map(|hop| hop.loads(&self.loads, 0..2).iter().skip(1));
        let route = loads.fold(0, |route, load| mix(route ^ u64::from(load.resource.0)));
        self.hops[stage]
            .iter_mut()
            .zip(0..)
            .for_each(|(hop, place)| hop.route_hash = route.wrapping_add(place));
    }

    /// First slices at one depth move at about the same moment, so those are the ones that compete.
    fn time_phases(&mut self, overlap: Overlap, tally: &mut Tally) {
        let wave_of = |hop: &BoundHop| (hop.depth, hop.route_hash);
        let mut order: Vec<((u32, u64), usize)> = self.hops.iter().map(wave_of).zip(0..).collect();
        order.sort_by_key(|&(wave, _)| wave);
        let phases_at_once = if overlap == Overlap::Least { 1 } else { 2 };
        for wave in order.chunk_by(|a, b| a.0 == b.0) {
            for phases in (0..2).step_by(phases_at_once).map(|first| first..first + phases_at_once)
            {
                for hop in wave.iter().map(|&(_, index)| &self.hops[index]) {
                    tally.add(hop.loads(&self.loads, phases.clone()), hop.slice_bytes);
                }
                for (&(_, index), phase) in
                    wave.iter().flat_map(|hop| phases.clone().map(move |phase| (hop, phase)))
                {
                    self.hops[index].phase_times[phase] =
                        tally.slowest(self.hops[index].loads(&self.loads, phase..phase + 1));
                }
                tally.clear();
            }
        }
    }

    fn stage_flow(
        &self,
        stage: &Work,
        hops: &[BoundHop],
        overlap: Overlap,
        tally: &mut Tally,
    ) -> StageFlow {
        let slice_bytes = hops.iter().map(|hop| hop.slice_bytes).fold(0.0, f64::max);
        for hop in hops {
            tally.add(hop.loads(&self.loads, 0..2), hop.slice_bytes / slice_bytes);
        }
        let loads =
            tally.drain().map(|(resource, cost)| Load::new(resource, ByteCost(cost))).collect();
        let windows = hops.iter().map(|hop| SendWindow {
            slices: hop.window,
            round_trip: hop.crossing() + hop.credit_latency,
        });
        let each_slice = |window: &SendWindow| window.round_trip / f64::from(window.slices);
        let window = windows
            .max_by(|a, b| each_slice(a).total_cmp(&each_slice(b)))
            .expect("a stage has a hop");
        let (slices, course) = match stage {
            Work::Ring(ring) => (
                ring.hops[0].slices,
                Course::Cycle {
                    crossings: hops.iter().map(BoundHop::head_crossing).collect(),
                    rest_of_slice: hops
                        .iter()
                        .map(|hop| hop.crossing() - hop.head_crossing())
                        .fold(0.0, f64::max),
                    lag: ring.lag,
                },
            ),
            Work::Pipeline(plan) => {
                (plan[0].send.slices, Course::Open { first_slice: first_slice(hops, plan) })
            }
            Work::Transfer(_) => unreachable!("a lone transfer is a flow already"),
        };
        let own_period = hops.iter().flat_map(|hop| hop.phase_times).fold(0.0, f64::max);
        let shape = StageShape { slices, own_period, overlap, window, course };
        StageFlow {
            loads,
            bytes: slice_bytes * f64::from(slices),
            cap: slice_bytes
                / hops.iter().map(|hop| hop.least_period).fold(shape.least_period(), f64::max),
            shape,
        }
    }
}

/// When the whole of the first slice has come to the end of the longest path.
fn first_slice(hops: &[BoundHop], plan: &[Hop]) -> f64 {
    // By hop: when the next can start, and when all of the slice is there.
    let mut arrivals: Vec<[f64; 2]> = Vec::with_capacity(hops.len());
    for (hop, planned) in hops.iter().zip(plan) {
        let [start, upstream_whole] = [0, 1]
            .map(|end| planned.upstream().map(|before| arrivals[before][end]).fold(0.0, f64::max));
        let [write, forward] = hop.phase_times;
        let whole = (start + write).max(upstream_whole) + forward + hop.latency;
        let head = match hop.first_pass {
            Some(FirstPass::After(_)) => start + hop.head_crossing(),
            Some(FirstPass::WhenForwarded) => whole - forward,
            None => whole,
        };
        arrivals.push([head, whole]);
    }
    arrivals.iter().map(|[_, whole]| *whole).fold(0.0, f64::max)
}
