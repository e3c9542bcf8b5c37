//! The result of one RDMA test, as it is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{RdmaTest, Verb};
use crate::base::units::{Bytes, trimmed};
use crate::read::{Found, is_trouble};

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
    /// Of rounds, the median one; for latency, half of it.
    pub time_us: Option<f64>,
    /// Of streams, each flow's time in each sample. Of rounds, each round's time.
    pub samples_us: Vec<Vec<f64>>,
}

impl Timed {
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
        let is_of_a_rail = self.test == RdmaTest::Bandwidth && self.verb == Verb::Write;
        let port = self.flows.first().and_then(|ends| ends[0].rsplit(' ').next()).map(String::from);
        let largest = Bytes(self.points.last().map_or(0, |point| point.size_bytes));
        found.add_rdma_peak(self.peak().filter(|_| is_of_a_rail).map(|peak| peak.0), largest, port);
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
            found.rdma_peaks[0].0
        };
        assert_eq!([512, 65536].map(rate), [0.0, 30.0]);
    }
}
