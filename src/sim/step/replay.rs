//! A traced job on a site: each call is priced there, and each rank's events are run again.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::groups::ConcurrentGroups;
use super::price::Price;
use super::timeline::SLOWDOWNS;
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::job::JobSite;
use crate::model::trace::{CallKind, Event, Evidence, RankTrace, Recording, TracedCall, Work};
use crate::sim::predict::Model;

/// Experts' exchanges each have a size of their own. Past so many, the rest are interpolated.
const MAX_SIZES: usize = 32;
const MAX_SHAPES: usize = 4096;
/// The most that a GPU rests between two kernels that are both queued. A longer gap is the host's.
const QUEUED_GAP_S: f64 = 10e-6;

/// Ranks whose steps are within this share of each other end together.
const TOGETHER: f64 = 0.99;

/// What is taken for granted of all that a trace does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Assuming {
    Best,
    Likeliest,
    Worst,
    /// No call takes any time.
    NoCalls,
}

/// The calls of one group, operation and size.
#[derive(Default)]
pub struct RecordedKind {
    /// In a step, by the rank that makes the most.
    pub count: f64,
    /// A call's time includes waiting for its last rank, so the least is the network's own.
    pub least_s: Option<f64>,
    /// The places of the ranks' traces that time it.
    pub timed_by: Vec<usize>,
    pub price: Option<Price>,
}

pub struct PricedRecording<'a> {
    pub recording: &'a Recording,
    pub kinds: BTreeMap<TracedCall, RecordedKind>,
    compute_slowdown: f64,
}

/// One rank's events, as they were run again.
pub struct Replayed {
    pub step_s: f64,
    pub bubble_s: f64,
    pub spans: Vec<[f64; 2]>,
}

/// A call sends at least one element for each rank, however little it is given.
fn priced_size(size: Bytes, ranks: usize, op: Op) -> Bytes {
    size.max(Bytes(if op.is_divided() { 16 * ranks as u64 } else { 4 }))
}

/// All the sizes in rising order, or else some that span them evenly in logarithms.
fn sampled(mut sizes: Vec<Bytes>) -> Vec<Bytes> {
    sizes.sort_unstable();
    sizes.dedup();
    if sizes.len() > MAX_SIZES {
        let [least, most] = [sizes[0], sizes[sizes.len() - 1]];
        let factor = (most.as_f64() / least.as_f64()).powf(1.0 / (MAX_SIZES - 1) as f64);
        let between = (1..MAX_SIZES as i32 - 1)
            .map(|step| Bytes((least.as_f64() * factor.powi(step)) as u64));
        sizes = [least].into_iter().chain(between).chain([most]).collect();
        sizes.dedup();
    }
    sizes
}

fn interpolated(size: Bytes, sizes: &[Bytes], prices: &[Price]) -> Price {
    let above = sizes.partition_point(|&own| own < size);
    if sizes[above] == size {
        return prices[above].clone();
    }
    let part = (size.0 - sizes[above - 1].0) as f64 / (sizes[above].0 - sizes[above - 1].0) as f64;
    let seconds = (1.0 - part) * prices[above - 1].seconds + part * prices[above].seconds;
    Price { seconds, ..prices[above].clone() }
}

fn tally(recording: &Recording) -> BTreeMap<TracedCall, RecordedKind> {
    let mut kinds = BTreeMap::<_, RecordedKind>::new();
    for (place, rank) in recording.ranks.iter().enumerate() {
        let mut counts = BTreeMap::<_, f64>::new();
        for (call, event) in rank.events.iter().filter_map(|event| Some((event.call()?, event))) {
            let count = counts.entry(call).or_default();
            *count += f64::from(event.count);
            let kind = kinds.entry(call).or_default();
            kind.count = kind.count.max(*count / rank.steps());
            if let Some(seconds) = event.seconds {
                kind.least_s = Some(kind.least_s.map_or(seconds, |least| least.min(seconds)));
                kind.timed_by.extend((kind.timed_by.last() != Some(&place)).then_some(place));
            }
        }
    }
    kinds
}

impl<'a> PricedRecording<'a> {
    pub fn new(recording: &'a Recording, site: &JobSite, model: Model) -> Result<Self> {
        site.lacks_room_for(recording.gpus).map_or(Ok(()), |why| Err(Error::bad_input(why)))?;
        let mut kinds = tally(recording);
        let mut shapes = BTreeMap::new();
        let shape_of = Vec::from_iter(recording.groups.iter().map(|group| {
            let next = shapes.len();
            *shapes
                .entry(ConcurrentGroups::around(site, &group.members, recording.gpus))
                .or_insert(next)
        }));
        if shapes.len() > MAX_SHAPES {
            return Err(Error::bad_input(format!(
                "the traces are past the limit of {MAX_SHAPES} unlike groups; give fewer ranks"
            )));
        }
        let shapes = BTreeMap::from_iter(shapes.into_iter().map(|(shape, place)| (place, shape)));
        let to_price =
            |call: &TracedCall| match (call.kind, shapes[&shape_of[call.group]].groups[0].len()) {
                (CallKind::Sized(op, size), ranks @ 2..) => {
                    Some(((shape_of[call.group], op), priced_size(size, ranks, op)))
                }
                _ => None,
            };
        let mut sizes = BTreeMap::<_, Vec<Bytes>>::new();
        kinds
            .keys()
            .filter_map(to_price)
            .for_each(|(key, size)| sizes.entry(key).or_default().push(size));
        let price = |((shape, op), sizes): ((usize, Op), Vec<Bytes>)| {
            let sizes = sampled(sizes);
            let case = shapes[&shape].case(site, op, sizes.clone());
            Ok(((shape, op), (sizes, shapes[&shape].price(site, case, model)?)))
        };
        let curves = sizes.into_par_iter().map(price).collect::<Result<BTreeMap<_, _>>>()?;
        for (call, kind) in &mut kinds {
            kind.price = to_price(call)
                .map(|(key, size)| interpolated(size, &curves[&key].0, &curves[&key].1));
        }
        Ok(Self { recording, kinds, compute_slowdown: site.compute_slowdown(recording.gpus) })
    }

    /// A call keeps the time for which it waited for other ranks.
    fn seconds(&self, event: &Event, assuming: Assuming) -> f64 {
        let recorded = event.seconds.unwrap_or(0.0);
        let each = match event.work {
            Work::Compute => recorded * self.compute_slowdown,
            Work::Copy { .. } | Work::Host => recorded,
            Work::Call(_) if assuming == Assuming::NoCalls => 0.0,
            Work::Call(call) => {
                let kind = &self.kinds[&call];
                let waiting = (recorded - kind.least_s.unwrap_or(0.0)).max(0.0);
                kind.price.as_ref().map_or(recorded, |price| match assuming {
                    Assuming::Best => waiting + price.seconds * price.band[0],
                    Assuming::Worst => waiting + price.seconds * price.band[1] * SLOWDOWNS[1],
                    _ => waiting + price.seconds,
                })
            }
        };
        each * f64::from(event.count)
    }

    pub fn replay(&self, rank: &RankTrace, assuming: Assuming) -> Replayed {
        let heeded = match assuming {
            Assuming::Best => Evidence::Certain,
            Assuming::Likeliest | Assuming::NoCalls => Evidence::Likely,
            Assuming::Worst => Evidence::Possible,
        };
        let recorded_end =
            |event: &Event| event.start_s.unwrap_or(0.0) + event.seconds.unwrap_or(0.0);
        let mut spans: Vec<[f64; 2]> = Vec::with_capacity(rank.events.len());
        // How far the host has fallen behind its recorded self, by waiting for the GPU.
        let mut host_late_s = 0.0;
        let mut busy_s = 0.0;
        for event in &rank.events {
            let inputs = event.after.iter().filter(|own| own.1 <= heeded).map(|own| own.0 as usize);
            let ready = inputs.clone().map(|input| spans[input][1]).fold(0.0, f64::max);
            let start = event.start_s.map_or(ready, |recorded| {
                let gap = recorded
                    - inputs.map(|input| recorded_end(&rank.events[input])).fold(0.0, f64::max);
                // A GPU that was waiting for its host loses nothing by being late.
                let launched = if assuming == Assuming::Worst {
                    f64::INFINITY
                } else {
                    recorded + host_late_s
                };
                launched.min(ready + gap).max(ready + gap.min(QUEUED_GAP_S))
            });
            let end = start + self.seconds(event, assuming);
            if event.work == (Work::Copy { is_to_host: true }) {
                host_late_s = end - recorded_end(event);
            }
            busy_s += if event.stream == 0 { end - start } else { 0.0 };
            spans.push([start, end]);
        }
        // What the steps took beyond the GPU's events.
        let on_gpu_s = rank.events.iter().map(recorded_end).fold(0.0, f64::max);
        let on_host_s = (rank.steps_s.iter().sum::<f64>() - on_gpu_s).max(0.0);
        let bubble_s = rank.bubble_share * busy_s;
        let all_s = spans.iter().map(|span| span[1]).fold(0.0, f64::max) + on_host_s + bubble_s;
        Replayed { step_s: all_s / rank.steps(), bubble_s, spans }
    }

    /// The rank whose step is the longest, with that step. Ranks that wait for each other end
    /// together, so of those it is the one that they wait for, which has the most to do beside its calls.
    pub fn slowest(&self) -> (&'a RankTrace, f64) {
        let ranks = &self.recording.ranks;
        let steps_s =
            Vec::from_iter(ranks.iter().map(|rank| self.replay(rank, Assuming::Likeliest).step_s));
        let longest_s = steps_s.iter().copied().fold(0.0, f64::max);
        let last = ranks.iter().zip(steps_s).filter(|own| own.1 >= TOGETHER * longest_s);
        let own_work = last.map(|(rank, _)| (rank, self.replay(rank, Assuming::NoCalls).step_s));
        let (rank, _) =
            own_work.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a recording has a rank");
        (rank, longest_s)
    }

    pub fn longest_s(&self, assuming: Assuming) -> f64 {
        self.recording
            .ranks
            .iter()
            .map(|rank| self.replay(rank, assuming).step_s)
            .fold(0.0, f64::max)
    }
}
