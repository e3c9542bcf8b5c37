//! Each test as data: flows between peers, and what each message waits for.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::measure::rdma::{RdmaOptions, RdmaTest, Verb};

/// Tests of many peers hold a buffer for each, so their messages are no larger than this.
const LARGEST_IN_A_GROUP: usize = 1 << 20;
const MAX_PIECES: usize = 1 << 16;
const SIGNAL: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Flow {
    /// The peer that starts its messages, and the other.
    pub peers: [usize; 2],
    pub rail: usize,
    /// Its message k waits for message k - `lag` of these flows to be done, as this peer sees it.
    pub after: Vec<usize>,
    pub lag: u64,
    /// It carries a few bytes, whatever the size.
    pub is_signal: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TestPlan {
    pub name: String,
    pub test: RdmaTest,
    pub verb: Verb,
    pub queue_pairs: usize,
    pub flows: Vec<Flow>,
    /// In rising order.
    pub sizes: Vec<usize>,
}

impl Flow {
    pub fn size(&self, size: usize) -> usize {
        if self.is_signal { size.min(SIGNAL) } else { size }
    }
}

impl TestPlan {
    /// Whether it goes in rounds, and not as streams.
    pub fn has_rounds(&self) -> bool {
        !self.flows[0].after.is_empty()
    }

    /// A WRITE gives its receiver no completion, so in a ping-pong that watches the message's last byte.
    pub fn polls_memory(&self) -> bool {
        (self.test, self.verb) == (RdmaTest::Latency, Verb::Write)
    }

    /// perftest_parameters.c, print_report_lat: half of a ping-pong, but the whole of a READ.
    pub fn legs(&self) -> f64 {
        if self.test == RdmaTest::Latency && self.verb != Verb::Read { 2.0 } else { 1.0 }
    }

    pub fn largest(&self) -> usize {
        self.sizes[self.sizes.len() - 1]
    }
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("none is skipped").get_name().into()
}

fn stream(from: usize, to: usize, rail: usize) -> Flow {
    Flow { peers: [from, to], rail, after: Vec::new(), lag: 0, is_signal: false }
}

fn gated(from: usize, to: usize, after: impl IntoIterator<Item = usize>, lag: u64) -> Flow {
    Flow { after: after.into_iter().collect(), lag, ..stream(from, to, 0) }
}

/// The flows of each form of a test, with a word for the form.
fn forms(test: RdmaTest, peers: usize, rails: usize) -> Vec<(String, Vec<Flow>)> {
    let by_rail = |flows: &dyn Fn(usize) -> Vec<Flow>| {
        (0..rails).map(|rail| (format!("rail{rail}"), flows(rail))).collect()
    };
    // Doubling, and then all the others.
    let widths =
        (0..).map(|power| 1 << power).take_while(|&width| width < peers - 1).chain([peers - 1]);
    let by_width = |least: usize, flows: &dyn Fn(usize) -> Vec<Flow>| {
        widths
            .clone()
            .filter(|&n| n >= least)
            .map(|n| (format!("{}-peers", n + 1), flows(n)))
            .collect()
    };
    match test {
        RdmaTest::Bandwidth | RdmaTest::QueuePairs => by_rail(&|rail| vec![stream(0, 1, rail)]),
        RdmaTest::Latency => by_rail(&|rail| {
            vec![Flow { rail, ..gated(0, 1, [1], 1) }, Flow { rail, ..gated(1, 0, [0], 0) }]
        }),
        RdmaTest::Duplex => by_rail(&|rail| vec![stream(0, 1, rail), stream(1, 0, rail)]),
        RdmaTest::StartUp => vec![("rail0".into(), vec![stream(0, 1, 0)])],
        RdmaTest::AllRails => (rails > 1)
            .then(|| {
                (format!("{rails}-rails"), (0..rails).map(|rail| stream(0, 1, rail)).collect())
            })
            .into_iter()
            .collect(),
        RdmaTest::Incast => by_width(2, &|n| (1..=n).map(|from| stream(from, 0, 0)).collect()),
        RdmaTest::Exchange => by_width(2, &|n| {
            (0..=n)
                .flat_map(|from| {
                    (0..=n).filter(move |&to| to != from).map(move |to| stream(from, to, 0))
                })
                .collect()
        }),
        // The leader signals to each, and waits for all their answers.
        RdmaTest::Slowest => by_width(1, &|n| {
            let signals = (1..=n).map(|to| Flow { is_signal: true, ..gated(0, to, n..2 * n, 1) });
            signals.chain((1..=n).map(|from| gated(from, 0, [from - 1], 0))).collect()
        }),
        RdmaTest::Relay => by_width(1, &|n| {
            (0..=n)
                .map(|from| {
                    gated(from, (from + 1) % (n + 1), [(from + n) % (n + 1)], u64::from(from == 0))
                })
                .collect()
        }),
        RdmaTest::FanOut => by_width(1, &|n| (1..=n).map(|to| gated(0, to, 0..n, 1)).collect()),
    }
}

/// The plans of a test; none if it needs more peers or rails.
pub fn of(test: RdmaTest, options: &RdmaOptions, peers: usize, rails: usize) -> Vec<TestPlan> {
    let first = options.first.0 as usize;
    let last = options.last.0 as usize;
    let sweep = || {
        std::iter::successors(Some(first), |size| Some(size * 4))
            .take_while(|&size| size < last)
            .chain([last])
    };
    let (verbs, mut sizes) = match test {
        RdmaTest::Bandwidth | RdmaTest::Latency => (options.verbs.clone(), sweep().collect()),
        RdmaTest::Duplex | RdmaTest::QueuePairs | RdmaTest::AllRails => {
            (vec![Verb::Write], sweep().collect())
        }
        RdmaTest::StartUp => {
            (vec![Verb::Write], sweep().filter(|size| last / size <= MAX_PIECES).collect())
        }
        RdmaTest::Incast | RdmaTest::Exchange | RdmaTest::FanOut => {
            (vec![Verb::Write], vec![first.min(LARGEST_IN_A_GROUP), last.min(LARGEST_IN_A_GROUP)])
        }
        // Only a send tells its receiver that it has come.
        RdmaTest::Slowest | RdmaTest::Relay => {
            (vec![Verb::Send], vec![first.min(LARGEST_IN_A_GROUP), last.min(LARGEST_IN_A_GROUP)])
        }
    };
    sizes.dedup();
    let mut plans = Vec::new();
    for (form, flows) in forms(test, peers, rails) {
        for (&verb, &queue_pairs) in verbs.iter().flat_map(|verb| {
            if test == RdmaTest::QueuePairs { &[2, 4, 8][..] } else { &[1] }
                .iter()
                .map(move |count| (verb, count))
        }) {
            let name = format!(
                "{}-{}-{form}{}",
                name(test),
                name(verb),
                if queue_pairs > 1 { format!("-{queue_pairs}") } else { String::new() }
            );
            let rail = flows[0].rail;
            let flows = match (test, verb) {
                // A READ is a round trip in itself.
                (RdmaTest::Latency, Verb::Read) => vec![Flow { rail, ..gated(0, 1, [0], 1) }],
                _ => flows.clone(),
            };
            // One rail shows the curve, and the others only their rate.
            let sizes =
                if test == RdmaTest::QueuePairs && rail > 0 { vec![last] } else { sizes.clone() };
            plans.push(TestPlan { name, test, verb, queue_pairs, flows, sizes });
        }
    }
    plans
}

pub fn too_few(test: RdmaTest) -> String {
    format!(
        "{}: it takes {}",
        name(test),
        if test == RdmaTest::AllRails { "two rails" } else { "three peers" }
    )
}
