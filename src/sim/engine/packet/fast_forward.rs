//! Skips steady periods of a packet run.
//!
//! Once every ring, tree and message under way keeps its rate, each loses the slices that it would
//! send in some time, and the clock gains that time. Packets, queues and rates stay as they are.
//! A skip ends before the next fault, the next new flow and the end of any transfer, so nothing
//! has to be taken back.

use super::network::Network;
use super::nics::PacketNics;
use crate::base::units::Picos;
use crate::sim::bind::Binder;
use crate::sim::engine::slice::SliceEngine;
use crate::sim::schedule::TransferId;

type Hosts<'a> = SliceEngine<'a, Binder<'a>, PacketNics<'a>>;

/// A run is steady when so many periods in a row agree.
const PERIODS: usize = 3;
/// The shortest period, in slices of each transfer. Longer ones are tried too, each twice the last.
const SLICES_IN_A_PERIOD: u64 = 2;
/// The spread between periods with which all that is left may be skipped at once: of the whole
/// run's rate, and of any one ring's, tree's or message's.
const SPREAD_OF_ALL: f64 = 0.005;
const SPREAD_OF_EACH: f64 = 0.02;
/// DCQCN raises a rate in steps that take about this long in all, so it may look steady for less.
const LEAST_WHEN_CONGESTED: Picos = Picos(2_000_000_000);

/// The state of a run between two periods.
struct Snapshot {
    /// How many were taken before it, since anything changed.
    number: usize,
    time: Picos,
    /// By transfer under way, in the order of the stepper's works.
    progress: Vec<(u32, Picos)>,
    counts: Vec<u64>,
    /// Marks, pauses, drops and trims so far.
    signals: u64,
}

/// The skips since anything last changed.
#[derive(Default)]
struct Stretch {
    skipped: Picos,
    /// The counts when the first of them began to be watched for, and at each.
    readings: Vec<(Picos, Vec<u64>)>,
}

#[derive(Default)]
pub struct FastForward {
    stretch: Stretch,
    pub skipped: Picos,
    /// What the skipped time adds to each of [`Network::counts`].
    counts: Vec<f64>,
    snapshots: Vec<Snapshot>,
    /// The count of arrivals at which the period ends.
    due: u64,
    /// The stepper's changes and the hardware's, as they were at the last snapshot.
    changes: (u64, usize),
    /// The signals so far, and until when more are to be expected. They come in bursts.
    signals: u64,
    congested_until: Picos,
}

impl Network<'_> {
    /// Every count that grows with time. Those of a new queue pair come last.
    fn counts(&mut self) -> impl Iterator<Item = &mut u64> {
        let of_ports = self.ports.iter_mut().flat_map(|port| {
            let own = &mut port.rest;
            [
                &mut port.data_bytes.0,
                &mut port.data_packets,
                &mut own.control_bytes.0,
                &mut own.control_packets,
                &mut own.waited.0,
                &mut own.paused_for.0,
                &mut own.pause_frames,
                &mut own.marks,
                &mut own.drops,
                &mut own.trims,
                &mut own.cnps,
                &mut own.link_retries,
            ]
        });
        let senders = self.send_queues.iter_mut().map(|queue| &mut queue.sender.counts);
        of_ports.chain(senders.flat_map(|own| {
            [&mut own.retransmits, &mut own.timeouts, &mut own.acks, &mut own.naks, &mut own.grants]
        }))
    }
}

/// One piece of work over some periods.
struct Rates {
    /// Slices a picosecond, over them all and in each.
    mean: f64,
    each: [f64; PERIODS],
    slice_bytes: f64,
    spare: u32,
}

impl Rates {
    /// `first` is the place of its first transfer in a snapshot. Nothing, if one of them stands still.
    fn of(
        transfers: &[TransferId],
        first: usize,
        snapshots: &[&Snapshot],
        hosts: &Hosts,
    ) -> Option<Self> {
        // The first hops of a pipeline run ahead until its buffers are full, so the last ones count.
        let is_last = |&id: &TransferId| hosts.stepper.downstream(id).is_empty();
        let is_ring = !transfers.iter().any(is_last);
        let rate = |before: &Snapshot, after: &Snapshot| {
            let (mut slices, mut time) = (0.0, 0.0);
            for (id, place) in transfers.iter().zip(first..) {
                let [before, after] = [before, after].map(|own| own.progress[place]);
                (before.0 > 0 && after.0 > before.0).then_some(())?;
                if is_ring || is_last(id) {
                    slices += f64::from(after.0 - before.0);
                    time += (after.1 - before.1).as_f64();
                }
            }
            (time > 0.0).then_some(slices / time)
        };
        let each: Option<Vec<f64>> =
            snapshots.windows(2).map(|pair| rate(pair[0], pair[1])).collect();
        Some(Self {
            mean: rate(snapshots[0], snapshots[PERIODS])?,
            each: each?.try_into().ok()?,
            slice_bytes: transfers.iter().map(|&id| hosts.stepper.transfer(id).slice_bytes()).sum(),
            spare: transfers.iter().map(|&id| hosts.stepper.slices_to_spare(id)).min()?,
        })
    }
}

/// By how much the greatest is over the least.
fn spread(values: [f64; PERIODS]) -> f64 {
    values.into_iter().fold(0.0, f64::max) / values.into_iter().fold(f64::INFINITY, f64::min) - 1.0
}

impl FastForward {
    /// Looks at the run if a period has ended. Something new happens at `next`, by the hosts' clock.
    pub fn watch(&mut self, hosts: &mut Hosts, next: Picos) {
        if hosts.arrivals < self.due {
            return;
        }
        let changes = (hosts.stepper.changes, hosts.epoch);
        let transfers = hosts.stepper.works().map(<[_]>::len).sum::<usize>().max(1) as u64;
        if std::mem::replace(&mut self.changes, changes) == changes {
            self.take_snapshot(hosts, next);
        } else {
            self.end_stretch();
            self.snapshots.clear();
        }
        self.due = hosts.arrivals + SLICES_IN_A_PERIOD * transfers;
    }

    fn take_snapshot(&mut self, hosts: &mut Hosts, next: Picos) {
        let progress = hosts.stepper.works().flatten().map(|&id| hosts.progress(id)).collect();
        let network = &mut hosts.transport.partitions.all[0];
        let signals = network
            .ports
            .iter()
            .map(|port| &port.rest)
            .map(|own| own.marks + own.pause_frames + own.drops + own.trims)
            .sum();
        if std::mem::replace(&mut self.signals, signals) < signals {
            self.congested_until = hosts.now + LEAST_WHEN_CONGESTED;
        }
        let number = self.snapshots.last().map_or(0, |last| last.number + 1);
        let counts = network.counts().map(|count| *count).collect();
        self.snapshots.push(Snapshot { number, time: hosts.now, progress, counts, signals });
        // One is kept for as long as the longest period that could start at it has need of it.
        self.snapshots.retain(|own| {
            own.number == 0 || number - own.number <= PERIODS << own.number.trailing_zeros()
        });
        let lengths = (0..=number.trailing_zeros()).map(|doublings| 1 << doublings);
        for length in lengths.take_while(|length| PERIODS * length <= number) {
            if self.try_skip(number - PERIODS * length, length, hosts, next).is_some() {
                return self.snapshots.clear();
            }
        }
    }

    /// The periods begin at the snapshot `first`, and are `length` snapshots long.
    fn try_skip(
        &mut self,
        first: usize,
        length: usize,
        hosts: &mut Hosts,
        next: Picos,
    ) -> Option<()> {
        let is_used = |own: &&Snapshot| own.number >= first && own.number.is_multiple_of(length);
        let snapshots = &Vec::from_iter(self.snapshots.iter().filter(is_used));
        let mut works = Vec::new();
        let mut place = 0;
        for transfers in hosts.stepper.works() {
            works.push(Rates::of(transfers, place, snapshots, hosts)?);
            place += transfers.len();
        }
        let [before, after] = [snapshots[0], snapshots[PERIODS]];
        let watched = (after.time - before.time).as_f64();
        let in_all = spread(std::array::from_fn(|period| {
            works.iter().map(|own| own.each[period] * own.slice_bytes).sum()
        }));
        let in_each = works.iter().map(|own| spread(own.each)).fold(0.0, f64::max);
        let left = works.iter().map(|own| f64::from(own.spare) / own.mean).reduce(f64::min)?;
        let has_signals = after.signals > before.signals;
        let is_congested = has_signals || hosts.now < self.congested_until;
        (!is_congested || (has_signals && watched >= LEAST_WHEN_CONGESTED.as_f64()))
            .then_some(())?;
        // A skip puts the run out by its part of the spread, and the errors of several skips add as squares.
        let whole = (hosts.now + self.skipped).as_f64() + left;
        let mut trusted = whole * (SPREAD_OF_ALL / in_all).min(SPREAD_OF_EACH / in_each).powi(2);
        // Marks drift for long after the rates are steady, so early skips are short.
        if is_congested {
            trusted = trusted.min(watched * hosts.now.as_f64() / LEAST_WHEN_CONGESTED.as_f64());
        }
        let room = next.since(hosts.now);
        let time = left.min(trusted).min(0.98 * room.as_f64());
        (time > 2.0 * watched).then_some(())?;
        let counts = works.iter().map(|own| ((own.mean * time).round() as u32).min(own.spare));
        let slices = hosts
            .stepper
            .works()
            .zip(counts)
            .flat_map(|(transfers, count)| transfers.iter().map(move |&id| (id, count)));
        let slices = Vec::from_iter(slices);
        let time = Picos::nearest(time).max(hosts.skip(&slices, room)?);
        hosts.transport.count_as_sent(&slices);
        let is_first = self.stretch.readings.is_empty();
        let readings = [before, after].into_iter().skip(usize::from(!is_first));
        self.stretch.readings.extend(readings.map(|own| (own.time, own.counts.clone())));
        self.stretch.skipped += time;
        self.skipped += time;
        hosts.transport.partitions.all[0].skipped = self.skipped;
        Some(())
    }

    /// A congestion control settles only while packets run, so the later half of that time speaks for all the skips.
    fn end_stretch(&mut self) {
        let Stretch { skipped, readings } = std::mem::take(&mut self.stretch);
        let [first, .., (end, after)] = &readings[..] else { return };
        let (start, before) =
            readings.iter().rfind(|own| own.0 + own.0 <= first.0 + *end).unwrap_or(first);
        self.counts.resize(after.len(), 0.0);
        for (all, (before, after)) in self.counts.iter_mut().zip(before.iter().zip(after)) {
            *all += (after - before) as f64 * skipped.as_f64() / (*end - *start).as_f64();
        }
    }

    /// At the end, after the audit, which is of the packets that did run.
    pub fn add_counts(&mut self, network: &mut Network) {
        self.end_stretch();
        for (count, skipped) in network.counts().zip(std::mem::take(&mut self.counts)) {
            *count += skipped.round() as u64;
        }
    }
}
