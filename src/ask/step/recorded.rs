//! What a job's traces show as they stand, and each group's calls against their predictions.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::folded;
use crate::base::names::names;
use crate::model::scenario::job::JobSite;
use crate::model::trace::{RankTrace, Recording, Work};
use crate::sim::step::{PricedRecording, SLOWDOWNS};

/// The most that compute beside a call has been seen to slow it: DeepEP's dispatch, in DeepSeek's own trace.
const MAX_OVERLAP_SLOWDOWN: f64 = 1.9;
/// A group can be called slow only if so much of its time is of calls that all its ranks timed.
const MIN_TIMED_SHARE: f64 = 0.95;
/// So many groups of one size show what is usual in a job.
const PEERS: usize = 3;

/// What the traces of a job show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Recorded {
    /// What wrote them.
    pub format: String,
    /// The first, to which the next four figures belong.
    pub file: String,
    /// Each step that it marks, by the host's clock.
    pub steps_s: Vec<f64>,
    /// Over the whole file, the time for which a call was running.
    pub communication_s: Option<f64>,
    /// The same for compute.
    pub compute_s: Option<f64>,
    /// The time for which a call was running with no compute beside it.
    pub exposed_s: Option<f64>,
    /// Those whose calls have both a size and a time, the slowest first.
    pub groups: Vec<RecordedGroup>,
}

/// One communicator's calls, against their predictions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RecordedGroup {
    /// Its name, as in `calls`.
    pub group: String,
    /// Its ranks.
    pub members: Vec<usize>,
    /// As the traces name them, or else as the scenario does.
    pub hosts: Vec<String>,
    /// How many of its ranks have a trace that times its calls.
    pub timed_ranks: usize,
    /// Its calls' least recorded times over their predicted ones.
    pub slowdown: f64,
    /// What that means.
    pub verdict: GroupVerdict,
    /// For one that is undecided, what would decide it.
    pub advice: Option<String>,
}

/// How a group's recorded calls compare with their predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GroupVerdict {
    /// Within their range, or above it by no more than compute beside them explains.
    AsPredicted,
    /// Slower than that, though no rank was waiting for another.
    Slow,
    /// Slower than predicted, but perhaps not because of the network.
    Undecided,
    /// Below their range, so the scenario is not the hardware that was traced.
    Faster,
}

names!(GroupVerdict { AsPredicted => "as-predicted", Slow => "slow", Undecided => "undecided", Faster => "faster" });

/// For how long one rank's calls and compute run.
#[derive(Default)]
pub struct Busy {
    communication_s: f64,
    compute_s: f64,
    /// Where calls of several groups run at once, they share the time.
    pub exposed_by_group: BTreeMap<usize, f64>,
}

impl Busy {
    pub fn of(rank: &RankTrace, spans: &[[f64; 2]]) -> Self {
        let mut changes = Vec::new();
        for (event, span) in rank.events.iter().zip(spans) {
            if matches!(event.work, Work::Compute | Work::Call(_)) {
                let group = event.call().map(|call| call.group);
                changes.extend([(span[0], group, 1), (span[1], group, -1)]);
            }
        }
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut busy = Self::default();
        let (mut before, mut computing, mut calling) = (0.0, 0, BTreeMap::<usize, i32>::new());
        for (now, group, change) in changes {
            let passed = now - std::mem::replace(&mut before, now);
            busy.compute_s += if computing > 0 { passed } else { 0.0 };
            busy.communication_s += if calling.is_empty() { 0.0 } else { passed };
            for &group in calling.keys() {
                *busy.exposed_by_group.entry(group).or_default() +=
                    if computing > 0 { 0.0 } else { passed / calling.len() as f64 };
            }
            *group.map_or(&mut computing, |group| calling.entry(group).or_default()) += change;
            calling.retain(|_, count| *count != 0);
        }
        busy
    }
}

/// The GPU that was traced, if it is not the scenario's.
pub fn other_gpu<'a>(recording: &'a Recording, site: &JobSite) -> Option<&'a str> {
    let chip = site.pattern.setup.node.gpu_name.split('-').next()?;
    recording.gpu_name.as_deref().filter(|name| !folded(name).contains(chip))
}

/// A group's calls of one step, summed.
#[derive(Default)]
struct Sums {
    recorded_s: f64,
    /// The low end, the likeliest and the high end.
    predicted_s: [f64; 3],
    timed_by: BTreeSet<usize>,
    /// The part of `recorded_s` that is of calls which every rank timed.
    without_waiting_s: f64,
}

impl Recorded {
    pub(super) fn of(priced: &PricedRecording, site: &JobSite, is_what_if: bool) -> Self {
        let recording = priced.recording;
        let first = &recording.ranks[0];
        let spans = first
            .events
            .iter()
            .map(|event| Some([event.start_s?, event.start_s? + event.seconds?]));
        let busy = spans.collect::<Option<Vec<_>>>().map(|spans| Busy::of(first, &spans));
        // A trace with no clock has only lengths.
        let sum = |is_wanted: fn(Work) -> bool| {
            let wanted = first.events.iter().filter(|event| is_wanted(event.work));
            wanted
                .filter_map(|event| Some(event.seconds? * f64::from(event.count)))
                .reduce(|a, b| a + b)
        };
        Self {
            format: recording.format.into(),
            file: first.file.clone(),
            steps_s: first.steps_s.clone(),
            communication_s: busy
                .as_ref()
                .map(|own| own.communication_s)
                .or(sum(|work| matches!(work, Work::Call(_)))),
            compute_s: busy.as_ref().map(|own| own.compute_s).or(sum(|work| work == Work::Compute)),
            exposed_s: busy.map(|own| own.exposed_by_group.values().sum()),
            groups: groups(priced, site, is_what_if || other_gpu(recording, site).is_some()),
        }
    }
}

fn groups(priced: &PricedRecording, site: &JobSite, is_other_hardware: bool) -> Vec<RecordedGroup> {
    let recording = priced.recording;
    let ranks_among = |traces: &mut dyn Iterator<Item = &usize>| {
        BTreeSet::from_iter(traces.map(|&place| recording.ranks[place].rank.ok_or(place))).len()
    };
    let mut sums = BTreeMap::<usize, Sums>::new();
    for (call, kind) in &priced.kinds {
        let Some((price, least_s)) = kind.price.as_ref().zip(kind.least_s) else { continue };
        let own = sums.entry(call.group).or_default();
        own.recorded_s += kind.count * least_s;
        for (sum, factor) in own.predicted_s.iter_mut().zip([price.band[0], 1.0, price.band[1]]) {
            *sum += kind.count * price.seconds * factor;
        }
        own.timed_by.extend(&kind.timed_by);
        if ranks_among(&mut kind.timed_by.iter()) >= recording.groups[call.group].members.len() {
            own.without_waiting_s += kind.count * least_s;
        }
    }
    let mut by_size = BTreeMap::<usize, Vec<f64>>::new();
    for (&group, own) in &sums {
        by_size
            .entry(recording.groups[group].members.len())
            .or_default()
            .push(own.recorded_s / own.predicted_s[1]);
    }
    by_size.values_mut().for_each(|own| own.sort_by(f64::total_cmp));
    let judge = |(group, own): (usize, Sums)| {
        let group = &recording.groups[group];
        let [low, slowdown, high] = own.predicted_s.map(|predicted| own.recorded_s / predicted);
        let peers = &by_size[&group.members.len()];
        let stands_out = peers.len() >= PEERS && slowdown > SLOWDOWNS[1] * peers[peers.len() / 2];
        let undecided = |advice: &str| (GroupVerdict::Undecided, Some(advice.to_owned()));
        let (verdict, advice) = if low < 1.0 {
            (GroupVerdict::Faster, None)
        } else if high <= SLOWDOWNS[1] {
            (GroupVerdict::AsPredicted, None)
        } else if is_other_hardware {
            undecided("replay it on the hardware that was traced, with no --set")
        } else if group.is_guessed {
            undecided("the trace does not say where its ranks are; give one that does")
        } else if own.without_waiting_s < MIN_TIMED_SHARE * own.recorded_s {
            undecided("it may be waiting for a late rank; give the traces of all its ranks")
        } else if high > MAX_OVERLAP_SLOWDOWN || stands_out {
            (GroupVerdict::Slow, None)
        } else {
            undecided(
                "compute that overlaps its calls may explain the slowdown; run nccl-tests on its hosts",
            )
        };
        let mut hosts = Vec::from_iter(BTreeSet::from_iter(
            own.timed_by.iter().flat_map(|&rank| recording.ranks[rank].host.clone()),
        ));
        if hosts.is_empty() {
            hosts.extend(
                group.members.iter().map(|member| site.host_name(member / site.pattern.gpus.len())),
            );
            hosts.dedup();
        }
        let (members, timed_ranks) = (group.members.clone(), ranks_among(&mut own.timed_by.iter()));
        RecordedGroup {
            group: group.name.clone(),
            members,
            hosts,
            timed_ranks,
            slowdown,
            verdict,
            advice,
        }
    };
    let mut groups = Vec::from_iter(sums.into_iter().map(judge));
    groups.sort_by(|a, b| b.slowdown.total_cmp(&a.slowdown));
    groups
}
