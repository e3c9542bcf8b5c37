//! The result of one RDMA test, as it is stored.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{RdmaTest, Verb};
use crate::base::error::Result;
use crate::base::units::{Bytes, trimmed};
use crate::measure::folder::trouble;
use crate::read::{Found, Incast, RdmaPeak, is_trouble};

/// Up to this size a message takes the CPU longer than it takes any NIC.
const SMALL_MESSAGE: u64 = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timed {
    pub test: RdmaTest,
    pub verb: Verb,
    pub queue_pairs: usize,
    /// `host`, or `gpu`.
    pub memory: String,
    /// Each flow's two ends, as `host port`.
    pub flows: Vec<[String; 2]>,
    pub points: Vec<TimedSize>,
    /// By `host port`, what each counter rose by.
    pub counters: BTreeMap<String, BTreeMap<String, u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimedSize {
    pub size_bytes: u64,
    /// In each sample of each flow.
    pub messages: u64,
    /// Of streams, what all flows carry together.
    pub gbit_s: Option<f64>,
    /// Of rounds, the median one; for the latency of a WRITE or a SEND, half of it, as in perftest.
    pub time_us: Option<f64>,
    /// Of streams, each flow's time in each sample. Of rounds, each round's time.
    pub samples_us: Vec<Vec<f64>>,
}

impl Timed {
    /// `format` is that of its record.
    pub fn read(path: &Path, format: u32) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| trouble(path, error))?;
        let mut timed: Self =
            serde_json::from_slice(&bytes).map_err(|error| trouble(path, error))?;
        if format == 1 && (timed.test, timed.verb) == (RdmaTest::Latency, Verb::Read) {
            timed
                .points
                .iter_mut()
                .flat_map(|point| &mut point.time_us)
                .for_each(|time| *time *= 2.0);
        }
        Ok(timed)
    }

    fn peak(&self) -> Option<(f64, u64)> {
        self.points
            .iter()
            .filter_map(|point| Some((point.gbit_s?, point.size_bytes)))
            .max_by(|a, b| a.0.total_cmp(&b.0))
    }

    pub fn in_words(&self) -> String {
        let first = self.points.first().and_then(|point| {
            Some(format!("{} us at {}", trimmed(point.time_us?, 2), Bytes(point.size_bytes)))
        });
        let peak = self
            .peak()
            .map(|(gbit_s, size)| format!("peak {} Gb/s at {}", trimmed(gbit_s, 4), Bytes(size)));
        format!("{}, data verified", peak.or(first).unwrap_or_default())
    }

    pub fn add_to(&self, found: &mut Found) {
        found.say(format!("RDMA {:?} by {:?}: {}", self.test, self.verb, self.in_words()));
        let is_of_a_rail = matches!(self.test, RdmaTest::Bandwidth | RdmaTest::QueuePairs)
            && self.verb == Verb::Write;
        let end = |end: usize| self.flows.first().and_then(|ends| ends[end].rsplit_once(' '));
        let largest = Bytes(self.points.last().map_or(0, |point| point.size_bytes));
        let peak = RdmaPeak {
            gbit_s: self.peak().filter(|_| is_of_a_rail).map_or(0.0, |peak| peak.0),
            device: end(0).map(|(_, port)| port.into()),
            host: end(0).map(|(host, _)| host.into()),
            has_many_queue_pairs: self.queue_pairs > 1,
            is_on_gpu: self.memory == "gpu",
        };
        found.add_rdma_peak(peak, largest);
        if self.test == RdmaTest::StartUp {
            let small = self.points.iter().filter(|point| point.size_bytes <= SMALL_MESSAGE);
            let times =
                small.filter_map(|point| Some(8.0 * point.size_bytes as f64 / point.gbit_s? / 1e3));
            found.post_time_us = times.filter(|time| time.is_normal()).reduce(f64::min);
        } else if self.test == RdmaTest::Incast && largest >= Bytes::kib(16) {
            found.incast = self.peak().zip(end(1)).map(|((gbit_s, _), (host, device))| Incast {
                senders: self.flows.len(),
                host: host.into(),
                device: device.into(),
                gbit_s,
            });
        }
        if self.test == RdmaTest::Latency
            && self.verb != Verb::Read
            && let Some(&TimedSize { time_us: Some(time_us), size_bytes, .. }) = self.points.first()
        {
            found.add_rdma_latency(time_us, Bytes(size_bytes));
        }
        for (port, counters) in &self.counters {
            // A send that finds no receive waits and goes again, which is no fault of the network.
            let is_ours = |name: &str| {
                self.verb == Verb::Send && ["out_of_buffer", "rnr_nak_retry_err"].contains(&name)
            };
            counters
                .iter()
                .filter(|(name, _)| is_trouble(name) && !is_ours(name))
                .for_each(|(name, rise)| found.warn(format!("{port} counted {name} +{rise}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_messages_show_the_rate_of_a_rail() {
        let rate = |size: u64| {
            let timed = serde_json::json!({
                "test": "bandwidth", "verb": "write", "queue_pairs": 1, "memory": "host",
                "flows": [["n01 mlx5_0", "n02 mlx5_0"]], "counters": {},
                "points": [{ "size_bytes": size, "messages": 9, "gbit_s": 30, "samples_us": [] }],
            });
            let mut found = Found::default();
            serde_json::from_value::<Timed>(timed).unwrap().add_to(&mut found);
            found.rdma_peaks[0].gbit_s
        };
        assert_eq!([512, 65536].map(rate), [0.0, 30.0]);
    }
}
