//! What a packet run leaves behind: counters, and histories of queues and rates.

use petgraph::graph::EdgeIndex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::Network;
use super::port::Port;
use crate::base::units::{Bytes, Picos};
use crate::sim::bind::{Hold, Holds};

/// A history stops when it has this many figures.
const MAX_FIGURES: usize = 20_000_000;

/// Totals over the whole fabric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Counters {
    /// Data packets put on a network link.
    pub packet_hops: u64,
    /// Packets lost, for any reason.
    pub drops: u64,
    /// PFC frames that asked for a pause.
    pub pause_frames: u64,
    /// The time for which ports were paused, added up.
    pub pause_us: f64,
    /// The time for which ports had data and could not send it, added up.
    pub xmit_wait_us: f64,
    /// Packets marked by ECN.
    pub ecn_marks: u64,
    /// Congestion notifications.
    pub cnps: u64,
    /// The longest queue at any one port.
    pub max_queue_bytes: u64,
    /// Packets sent again.
    pub retransmits: u64,
    /// Times that a queue pair's timer ran out.
    pub timeouts: u64,
    /// Times that the PFC watchdog emptied a queue.
    pub watchdog_flushes: u64,
    /// ACKs that reached their sender.
    #[serde(default)]
    pub acks: u64,
    /// NAKs that reached their sender, for a gap or for a trimmed packet.
    #[serde(default)]
    pub naks: u64,
    /// Packets that a full queue cut down to their header.
    #[serde(default)]
    pub trims: u64,
    /// Grants of credit that reached their sender.
    #[serde(default)]
    pub grants: u64,
    /// Damaged packets that a link sent again itself.
    #[serde(default)]
    pub link_retries: u64,
    /// The part of the run's time that fast-forward skipped. The other counters take it in.
    #[serde(default)]
    pub skipped_percent: f64,
}

/// The counters of the sending end of one link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PortCounters {
    /// As in `leaf0 to spine1`; further parallel links end in `#1`, `#2`...
    pub name: String,
    /// Bytes sent, headers included.
    pub xmit_bytes: u64,
    /// Packets sent, ACKs and other control packets included.
    pub port_xmit_packets: u64,
    /// Ticks in which it had data and could not send, as a 32-bit counter that saturates.
    pub port_xmit_wait: u32,
    /// The same, as a time.
    pub xmit_wait_us: f64,
    /// Packets lost here.
    pub port_xmit_discards: u64,
    /// Pause frames that it received.
    pub rx_pause: u64,
    /// The time for which they paused it.
    pub rx_pause_duration_us: f64,
    /// Packets that it marked.
    pub ecn_marks: u64,
    /// CNPs that a NIC received.
    pub rp_cnp_handled: u64,
    /// Its longest queue.
    pub max_queue_bytes: u64,
    /// Packets that it trimmed.
    #[serde(default)]
    pub trims: u64,
}

/// Queues and rates at the end of each interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct History {
    /// The time between samples.
    pub interval_us: f64,
    /// Each port that sent any data.
    pub ports: Vec<Series>,
    /// Each queue pair, in the order in which they began, as its receiver saw it.
    pub queue_pairs: Vec<Series>,
}

/// One port or queue pair over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Series {
    /// Its two ends.
    pub name: String,
    /// Its mean rate in each interval, headers included.
    pub rate_gbit_s: Vec<f64>,
    /// A port's queue; empty for a queue pair.
    pub queue_bytes: Vec<u64>,
    /// The part of each interval for which a port was paused; empty for a queue pair.
    pub paused: Vec<f64>,
}

struct PortSample {
    sent_so_far: Bytes,
    queued: Bytes,
    paused_so_far: Picos,
}

#[derive(Default)]
pub struct Recorder {
    interval: Picos,
    pub next_sample: Picos,
    /// By sample, then by port.
    ports: Vec<Vec<PortSample>>,
    /// By sample, then by queue pair: bytes received so far.
    qps: Vec<Vec<Bytes>>,
}

impl Recorder {
    pub fn new(interval: Option<Picos>) -> Self {
        let interval = interval.unwrap_or(Picos::NEVER).max(Picos(1));
        Self { interval, next_sample: interval, ..Self::default() }
    }

    /// The first time after this at which a sample may fall.
    pub fn sample_after(&self, time: Picos) -> Picos {
        match self.next_sample > time {
            true => self.next_sample,
            false => Picos(time.0 - time.0 % self.interval.0) + self.interval,
        }
    }
}

impl Network<'_> {
    #[inline(always)]
    pub(super) fn sample_until(&mut self, now: Picos) {
        if now >= self.recorder.next_sample {
            self.sample(now);
        }
    }

    #[cold]
    fn sample(&mut self, now: Picos) {
        let recorder = &mut self.recorder;
        while recorder.next_sample <= now {
            recorder.ports.push(
                self.ports
                    .iter()
                    .map(|port| PortSample {
                        sent_so_far: port.sent_bytes(),
                        queued: port.queued,
                        paused_so_far: port.paused_by(recorder.next_sample),
                    })
                    .collect(),
            );
            recorder.qps.push(self.receivers.iter().map(|own| own.received).collect());
            let is_full = recorder.ports.len() * (self.ports.len() + self.receivers.len() + 16)
                >= MAX_FIGURES;
            recorder.next_sample =
                if is_full { Picos::NEVER } else { recorder.next_sample + recorder.interval };
        }
    }

    pub(super) fn links(&self) -> impl Iterator<Item = (EdgeIndex, &Port)> {
        self.fabric.graph.edge_indices().zip(&self.ports)
    }

    pub fn totals(&self) -> Counters {
        let mut totals =
            Counters { watchdog_flushes: self.watchdog_flushes, ..Counters::default() };
        totals.packet_hops = self.links().map(|(_, port)| port.data_packets).sum();
        totals.max_queue_bytes = self.ports.iter().map(|port| port.max_queued.0).max().unwrap_or(0);
        for counts in self.ports.iter().map(|port| &port.rest) {
            totals.drops += counts.drops;
            totals.trims += counts.trims;
            totals.pause_frames += counts.pause_frames;
            totals.pause_us += counts.paused_for.micros();
            totals.xmit_wait_us += counts.waited.micros();
            totals.ecn_marks += counts.marks;
            totals.cnps += counts.cnps;
            totals.link_retries += counts.link_retries;
        }
        for counts in self.send_queues.iter().map(|queue| &queue.sender.counts) {
            totals.retransmits += counts.retransmits;
            totals.timeouts += counts.timeouts;
            totals.acks += counts.acks;
            totals.naks += counts.naks;
            totals.grants += counts.grants;
        }
        totals
    }

    /// By job, for as many as sent anything.
    pub(super) fn holds(&self) -> Vec<Holds> {
        let jobs = self.connections.iter().map(|own| own.job.index() + 1).max().unwrap_or(0);
        let mut holds = vec![Holds::default(); jobs];
        for (connection, queue) in self.connections.iter().zip(&self.send_queues) {
            let counts = &queue.sender.counts;
            for hold in Hold::ALL {
                holds[connection.job.index()].add(
                    hold,
                    counts.held[hold as usize].into(),
                    counts.busy.into(),
                );
            }
        }
        holds
    }

    pub(super) fn port_counters(&self) -> Vec<PortCounters> {
        let of_link = |(link, port): (EdgeIndex, &Port)| {
            let counts = &port.rest;
            let tick = self.spec.transport.xmit_wait_tick.as_f64()
                * self.fabric.graph[link].rate.picos_per_byte();
            PortCounters {
                name: self.fabric.link_name(link),
                xmit_bytes: port.sent_bytes().0,
                port_xmit_packets: port.data_packets + counts.control_packets,
                port_xmit_wait: (counts.waited.as_f64() / tick) as u32,
                xmit_wait_us: counts.waited.micros(),
                port_xmit_discards: counts.drops,
                rx_pause: counts.pause_frames,
                rx_pause_duration_us: counts.paused_for.micros(),
                ecn_marks: counts.marks,
                rp_cnp_handled: counts.cnps,
                max_queue_bytes: port.max_queued.0,
                trims: counts.trims,
            }
        };
        let is_used = |(_, port): &(EdgeIndex, &Port)| port.sent_bytes().0 + port.rest.drops > 0;
        self.links().filter(is_used).map(of_link).collect()
    }

    /// The samples up to `end`.
    pub(super) fn history(&mut self, end: Picos) -> Option<History> {
        let interval = Some(self.recorder.interval).filter(|&interval| interval != Picos::NEVER)?;
        self.sample(end);
        let samples = self.recorder.ports.len().min((end.0 / interval.0) as usize);
        if (samples as u64) < end.0 / interval.0 {
            self.notes.push(format!(
                "the history stops after {samples} samples; ask for a longer interval"
            ));
        }
        let rates = |so_far: &dyn Fn(usize) -> u64| -> Vec<f64> {
            (0..samples)
                .map(|at| {
                    so_far(at).saturating_sub(at.checked_sub(1).map_or(0, so_far)) as f64 * 8e3
                        / interval.as_f64()
                })
                .collect()
        };
        let Recorder { ports, qps, .. } = &self.recorder;
        let port_series =
            self.links().filter(|(_, port)| port.data_packets > 0).map(|(link, _)| Series {
                name: self.fabric.link_name(link),
                rate_gbit_s: rates(&|at| ports[at][link.index()].sent_so_far.0),
                queue_bytes: ports[..samples]
                    .iter()
                    .map(|sample| sample[link.index()].queued.0)
                    .collect(),
                paused: rates(&|at| ports[at][link.index()].paused_so_far.0)
                    .into_iter()
                    .map(|scaled| scaled / 8e3)
                    .collect(),
            });
        let qp_series = self.connections.iter().enumerate().filter_map(|(index, qp)| {
            let [from, to] = [qp.pair?.from, qp.pair?.to]
                .map(|nic| self.fabric.vertex_name(self.fabric.nic(nic)));
            Some(Series {
                name: format!("{from} to {to}"),
                rate_gbit_s: rates(&|at| qps[at].get(index).map_or(0, |bytes| bytes.0)),
                queue_bytes: Vec::new(),
                paused: Vec::new(),
            })
        });
        Some(History {
            interval_us: interval.micros(),
            ports: port_series.collect(),
            queue_pairs: qp_series.collect(),
        })
    }
}
