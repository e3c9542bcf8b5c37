//! The engines against results that can be worked out by hand.

use std::sync::Arc;

use proptest::prelude::*;

use super::fluid::Fluid;
use super::share::{FlowId, Shares};
use super::*;
use crate::bind::{Bind, Load, ResourceId};
use crate::random::Random;
use crate::schedule::*;
use crate::testing::seeded;
use crate::units::{Bytes, GpuId, JobId, NodeId, Rank};

/// 400 Gb/s.
const PICOS_PER_BYTE: f64 = 20.0;
const DELAY: f64 = 1e6;

/// Each rank has one link out and one link in.
struct Star;

impl Bind for Star {
    fn resource_count(&self) -> usize {
        200
    }

    fn bind(&self, transfer: &Transfer, _: usize, path: &mut Path) -> Result<()> {
        let (End::Gpu(from), End::Gpu(to)) = (transfer.from, transfer.to) else {
            panic!("no switch adds here")
        };
        let write =
            [2 * from.0, 2 * to.0 + 1].map(|link| Load::new(ResourceId(link), PICOS_PER_BYTE));
        *path =
            Path { write: write.into(), latency: DELAY, credit_latency: DELAY, ..Path::default() };
        Ok(())
    }
}

fn transfer(from: u32, to: u32, slices: u32, slice: u64, window: u16) -> Transfer {
    let copy = Copying { channel: 0, protocol: Protocol::Simple, task: Task::Stream };
    let (from, to, bytes) =
        (End::Gpu(Rank(from)), End::Gpu(Rank(to)), Bytes(slice * u64::from(slices)));
    Transfer {
        job: JobId(0),
        from,
        to,
        bytes,
        slices,
        window,
        via: Via::NvLink,
        copy,
        blocks: Blocks::Message,
    }
}

/// One round of the listed sends.
struct Listed(Vec<Transfer>);

impl Rounds for Listed {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        (first == 0).then_some(())?;
        sends.extend(self.0.iter().filter(|send| send.from == End::Gpu(rank)));
        let receives = self.0.iter().filter(|send| send.to == End::Gpu(rank)).count() as u32;
        (receives > 0 || !sends.is_empty()).then_some(Round { number: 0, receives })
    }
}

fn schedule(lanes: Vec<Lane>) -> Schedule {
    Schedule {
        unseen: Vec::new(),
        fold: None,
        jobs: vec![Job {
            ranks: (0..100).map(|node| (NodeId(node), GpuId(0))).collect(),
            channels: 1,
            first_channel: 0,
        }],
        lanes,
    }
}

impl From<Stage> for Lane {
    fn from(stage: Stage) -> Self {
        Self::of(JobId(0), stage)
    }
}

/// The time by the flow engine's own arithmetic, then by the stepper.
fn times(lanes: Vec<Lane>) -> [f64; 2] {
    let schedule = schedule(lanes);
    [flow::estimate(&schedule, &Star), slice::run(&schedule, &Star)]
        .map(|outcome| outcome.unwrap().time.as_f64())
}

fn round(sends: Vec<Transfer>) -> Stage {
    Stage::Rounds(Arc::new(Listed(sends)))
}

fn chain(sends: impl Iterator<Item = Transfer>) -> Stage {
    let hop = |(send, at): (Transfer, u32)| Hop {
        send,
        after: at.checked_sub(1).map(|before| before..at).into_iter().collect(),
    };
    Stage::Pipeline(sends.zip(0..).map(hop).collect())
}

#[test]
fn packets_over_equal_links_store_and_forward() {
    for (packets, links) in [(1, 1), (1, 6), (500, 1), (500, 6), (7, 40)] {
        let expected =
            f64::from(packets + links - 1) * 4178.0 * PICOS_PER_BYTE + f64::from(links) * DELAY;
        for time in times(vec![
            chain((0..links).map(|link| transfer(link, link + 1, packets, 4178, 1000))).into(),
        ]) {
            assert!((time - expected).abs() <= 1.0, "{time} against {expected}");
        }
    }
}

#[test]
fn an_incast_ends_when_the_last_link_has_carried_it_all() {
    for senders in [2, 16, 64] {
        let expected = f64::from(senders) * 2e6 * PICOS_PER_BYTE + DELAY;
        for time in times(vec![
            round((1..=senders).map(|from| transfer(from, 0, 20, 100_000, 8)).collect()).into(),
        ]) {
            assert!((time / expected - 1.0).abs() < 0.01, "{time} against {expected}");
        }
    }
}

#[test]
fn a_window_allows_its_size_in_each_round_trip() {
    for window in [1, 4, 16, 64] {
        let send = transfer(0, 1, 20_000, 4096, window);
        let round_trip = 4096.0 * PICOS_PER_BYTE + 2.0 * DELAY;
        let rate = (f64::from(window) * 4096.0 / round_trip).min(1.0 / PICOS_PER_BYTE);
        for time in [round(vec![send]), chain([send].into_iter())]
            .map(|stage| times(vec![stage.into()]))
            .concat()
        {
            assert!((send.bytes.as_f64() / time / rate - 1.0).abs() < 0.02, "window {window}");
        }
    }
}

#[test]
fn stages_run_in_turn_from_their_lanes_start() {
    let stages = vec![
        round(vec![transfer(0, 1, 1, 1000, 8)]),
        chain([transfer(1, 2, 1, 500, 8)].into_iter()),
    ];
    let expected = 7e6 + 1500.0 * PICOS_PER_BYTE + 2.0 * DELAY;
    assert_eq!(times(vec![Lane { job: JobId(0), start: Picos(7_000_000), stages }]), [expected; 2]);
}

#[test]
fn a_receive_that_nobody_sends_is_a_deadlock() {
    struct Waiting;
    impl Rounds for Waiting {
        fn next(&self, rank: Rank, _: u32, _: &mut Vec<Transfer>) -> Option<Round> {
            (rank == Rank(3)).then_some(Round { number: 0, receives: 1 })
        }
    }
    let schedule = schedule(vec![Stage::Rounds(Arc::new(Waiting)).into()]);
    for error in
        [flow::run(&schedule, &Star, 0.0), slice::run(&schedule, &Star)].map(Result::unwrap_err)
    {
        assert_eq!(
            error.message(),
            "deadlock: lane 0 never finishes stage 0, where rank 3 still waits"
        );
    }
}

#[test]
fn processor_sharing_gives_the_same_mean_time_for_any_sizes() {
    const FLOWS: usize = 400_000;
    const MEAN_BYTES: f64 = 1e5;
    let link = [Load::new(ResourceId(0), PICOS_PER_BYTE)];
    for (load, equal_sizes) in [(0.5, true), (0.5, false), (0.8, true), (0.8, false)] {
        let mut random = Random::new(1);
        let mut exponential = |mean: f64| -mean * (1.0 - random.unit()).ln();
        let (mut fluid, mut arrival, mut total) = (Fluid::new(1), Picos::ZERO, 0.0);
        for _ in 0..FLOWS {
            arrival = arrival + Picos::nearest(exponential(MEAN_BYTES * PICOS_PER_BYTE / load));
            while let Some((finish, started)) = fluid.pop_by(arrival) {
                total += (finish - started).as_f64();
                fluid.settle(finish);
            }
            fluid.add(
                &link,
                if equal_sizes { MEAN_BYTES } else { exponential(MEAN_BYTES) },
                f64::INFINITY,
                arrival,
            );
            fluid.settle(arrival);
        }
        let expected = MEAN_BYTES * PICOS_PER_BYTE / (1.0 - load);
        assert!(
            (total / FLOWS as f64 / expected - 1.0).abs() < 0.03,
            "load {load}: {}",
            total / FLOWS as f64 / expected
        );
    }
}

#[test]
fn max_min_gives_the_spare_to_the_flow_that_can_use_it() {
    let mut shares = Shares::new(2);
    for links in [&[0][..], &[0, 1], &[1], &[1]] {
        let loads: Vec<Load> = links.iter().map(|&link| Load::new(ResourceId(link), 1.0)).collect();
        shares.add(&loads, f64::INFINITY);
    }
    let mut rates = [0.0; 4];
    shares.solve(|flow, rate| rates[flow.index()] = rate);
    for (rate, thirds) in rates.into_iter().zip([2.0, 1.0, 1.0, 1.0]) {
        assert!((rate - thirds / 3.0).abs() < 1e-9);
    }
}

/// Progressive filling from scratch, as the textbook has it.
fn plain_max_min(flows: &[(FlowId, Vec<Load>, f64)], resources: usize) -> Vec<f64> {
    let (mut rates, mut rising) = (vec![0.0; flows.len()], vec![true; flows.len()]);
    while rising.contains(&true) {
        let (mut used, mut demand) = (vec![0.0; resources], vec![0.0; resources]);
        for (flow, load) in flows
            .iter()
            .enumerate()
            .flat_map(|(flow, (_, loads, _))| loads.iter().map(move |load| (flow, load)))
        {
            used[load.resource.index()] += rates[flow] * load.cost;
            demand[load.resource.index()] += if rising[flow] { load.cost } else { 0.0 };
        }
        let room = |flow: usize| {
            let on_links = flows[flow]
                .1
                .iter()
                .map(|load| (1.0 - used[load.resource.index()]) / demand[load.resource.index()]);
            on_links.fold(flows[flow].2 - rates[flow], f64::min)
        };
        let rooms: Vec<(usize, f64)> =
            (0..flows.len()).filter(|&flow| rising[flow]).map(|flow| (flow, room(flow))).collect();
        let step = rooms.iter().map(|room| room.1).fold(f64::INFINITY, f64::min);
        for (flow, room) in rooms {
            rates[flow] += step;
            rising[flow] = room > step + 1e-13;
        }
    }
    rates
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_burst_finishes_as_if_solved_afresh_at_each_event(seed: u64, resources in 2..24usize, count in 1..60usize) {
        let mut random = Random::new(seed);
        let mut burst = super::burst::Flows { starts: vec![0], ..Default::default() };
        let mut flows: Vec<(FlowId, Vec<Load>, f64)> = Vec::new();
        for flow in 0..count {
            let load = |_| Load::new(ResourceId::new(random.below(resources)), [1.0, 1.0, 0.5, 3.0][random.below(4)]);
            flows.push((FlowId::new(flow), (0..1 + flow % 4).map(load).collect(), f64::INFINITY));
            burst.loads.extend(&flows[flow].1);
            burst.starts.push(burst.loads.len());
            burst.bytes.push((1 + random.below(20)) as f64);
        }
        let (finishes, mut left, mut now) = (burst.finishes(resources, 0.0), burst.bytes.clone(), 0.0);
        while !flows.is_empty() {
            let rates = plain_max_min(&flows, resources);
            let wait = flows.iter().zip(&rates).map(|(flow, rate)| left[flow.0.index()] / rate).fold(f64::INFINITY, f64::min);
            now += wait;
            flows.iter().zip(&rates).for_each(|(flow, rate)| left[flow.0.index()] -= rate * wait);
            for (flow, ..) in flows.extract_if(.., |flow| left[flow.0.index()] < 1e-10) {
                prop_assert!((finishes[flow.index()] / now - 1.0).abs() < 1e-8);
            }
        }
    }

    #[test]
    fn incremental_sharing_equals_a_fresh_solve(seed: u64, resources in 2..24usize) {
        let (mut random, mut shares) = (Random::new(seed), Shares::new(resources));
        let (mut flows, mut rates): (Vec<(FlowId, Vec<Load>, f64)>, _) = (Vec::new(), [0.0; 200]);
        for _ in 0..40 {
            for _ in 0..random.below(3).min(flows.len()) {
                shares.remove(flows.swap_remove(random.below(flows.len())).0);
            }
            for _ in 0..random.below(4) {
                let load = |_| Load::new(ResourceId::new(random.below(resources)), [1.0, 1.0, 0.5, 3.0][random.below(4)]);
                let loads: Vec<Load> = (0..1 + flows.len() % 3).map(load).collect();
                let cap = [f64::INFINITY, f64::INFINITY, 0.1, 0.25][random.below(4)];
                flows.push((shares.add(&loads, cap), loads, cap));
            }
            shares.solve(|flow, rate| rates[flow.index()] = rate);
            for ((flow, ..), expected) in flows.iter().zip(plain_max_min(&flows, resources)) {
                prop_assert!((rates[flow.index()] - expected).abs() < 1e-9);
            }
        }
    }
}
