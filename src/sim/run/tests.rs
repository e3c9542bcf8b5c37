//! The driver and the engines against results that can be worked out by hand.

use std::sync::Arc;

use super::*;
use crate::base::units::*;
use crate::model::operation::Op;
use crate::sim::bind::{Load, Path, ResourceId};
use crate::sim::schedule::*;
use crate::sim::workload::*;

/// 400 Gb/s.
const PICOS_PER_BYTE: f64 = 20.0;
const DELAY: f64 = 1e6;

/// Each rank has one link out and one link in.
struct Star;

impl Bind for Star {
    fn resource_count(&self) -> usize {
        200
    }

    fn bind(&self, _: OperationId, transfer: &Transfer, _: usize, path: &mut Path) -> Result<()> {
        let (End::Gpu(from), End::Gpu(to)) = (transfer.from, transfer.to) else {
            panic!("no switch reduces here")
        };
        let write = [2 * from.0, 2 * to.0 + 1]
            .map(|link| Load::new(ResourceId(link), ByteCost(PICOS_PER_BYTE)));
        *path = Path {
            write: write.into(),
            latency: Delay(DELAY),
            credit_latency: Delay(DELAY),
            ..Path::default()
        };
        Ok(())
    }
}

fn transfer(from: u32, to: u32, slices: u32, slice: u64, window: u16) -> Transfer {
    let copy = Copying { channel: 0, protocol: Protocol::Simple, task: Task::Pipelined };
    let (from, to, bytes) =
        (End::Gpu(Rank(from)), End::Gpu(Rank(to)), Bytes(slice * u64::from(slices)));
    Transfer { from, to, bytes, slices, window, via: Via::NvLink, copy, blocks: Blocks::Message }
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

fn schedule(streams: Vec<Stream>) -> PlannedWorkload {
    let mut workload = Workload::default();
    let job = workload.add_job(Job { is_background: false });
    let call = Call { communicator: CommunicatorId(0), op: Op::Flows, size: Bytes(1) };
    let ranks = (0..100).map(|node| (NodeId(node), GpuId(0))).collect();
    workload.add(Operation { job, ranks, action: Action::Call(call), after: Vec::new() });
    PlannedWorkload { workload, schedules: vec![Schedule { streams, ..Schedule::default() }] }
}

impl From<Stage> for Stream {
    fn from(stage: Stage) -> Self {
        Self::of(vec![stage])
    }
}

/// The time by the flow engine's own arithmetic, then by the stepper.
fn times(streams: Vec<Stream>) -> [f64; 2] {
    let planned = schedule(streams);
    [by_flows(&planned, &Star, None), by_slices(&planned, &Star, None)]
        .map(|outcome| outcome.unwrap().end.as_f64())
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
fn stages_run_in_turn_from_their_streams_start() {
    let stages = vec![
        round(vec![transfer(0, 1, 1, 1000, 8)]),
        chain([transfer(1, 2, 1, 500, 8)].into_iter()),
    ];
    let expected = 7e6 + 1500.0 * PICOS_PER_BYTE + 2.0 * DELAY;
    assert_eq!(times(vec![Stream { start: Picos(7_000_000), stages }]), [expected; 2]);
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
    for error in [by_flows(&schedule, &Star, None), by_slices(&schedule, &Star, None)]
        .map(Result::unwrap_err)
    {
        assert_eq!(
            error.message(),
            "deadlock: stream 0 never finishes stage 0, where rank 3 still waits"
        );
    }
}
