//! Proves that a schedule does its operation: every rank ends with every contribution exactly once.
//!
//! Each rank's data is one random 64-bit number, so a sum with a term missing or repeated is wrong
//! all but once in 2^64. Slices arrive in a random order, so a missing wait shows as a wrong sum.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::{
    Blocks, End, OnArrival, Released, Schedule, Scheduler, Signal, Stage, Stepper, Transfer,
    TransferId,
};
use crate::base::error::{Error, Result};
use crate::base::progress::{Progress, check_in};
use crate::base::random::{Random, mix};
use crate::base::units::{Bytes, OperationId, Rank};
use crate::model::operation::{Division, Op};

const ROOT: Rank = Rank(0);

/// What a schedule is meant to do. Any further ranks, such as parameter servers, have no data.
#[derive(Clone, Copy)]
pub struct Postcondition<'a> {
    pub op: Op,
    pub ranks: u32,
    pub size: Bytes,
    pub division: &'a Division,
}

/// A piece of a part of one stream's data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Piece {
    part: u32,
    number: u32,
}

/// A slice on its way.
struct Parcel {
    values: Vec<(Piece, u64)>,
    on_arrival: OnArrival,
}

#[derive(Default)]
struct StreamData {
    ranks: u32,
    /// A listed transfer is not as large as what it lists.
    misfit: bool,
    /// What each transfer of listed blocks set out with.
    listed: FxHashMap<TransferId, Vec<(Piece, u64)>>,
    held: FxHashMap<(End, Piece), u64>,
    piece_bytes: BTreeMap<Piece, f64>,
}

/// Bytes delivered, by sender and receiver for messages, and by part otherwise.
type Delivered = BTreeMap<(u32, u32), f64>;

/// Checks a schedule that has so many `participants`. Raw traffic has nothing to get wrong.
pub fn verify(
    schedule: &Schedule,
    participants: usize,
    postcondition: Postcondition,
    seed: u64,
    progress: Option<&dyn Progress>,
) -> Result<()> {
    let Postcondition { op, ranks, .. } = postcondition;
    if op.is_raw() || schedule.streams.is_empty() {
        return Ok(());
    }

    let mut random = Random::new(seed);
    let mut delivered = Delivered::new();
    let mut scheduler = Scheduler::new(OperationId(0), schedule, participants);
    for (index, stream) in schedule.streams.iter().enumerate() {
        check_in(progress)?;
        let data =
            run_stream(&mut scheduler, index, &stream.stages, ranks, &mut delivered, &mut random);
        data.check(op).map_err(|fault| {
            Error::failed(format!("wrong schedule: in stream {index}, {fault}"))
        })?;
        for (piece, bytes) in data.piece_bytes {
            let part = if op.is_divided() { piece.part } else { 0 };
            *delivered.entry((part, part)).or_default() += bytes;
        }
    }
    scheduler.check_finished()?;
    check_coverage(&delivered, postcondition, schedule.streams.len())
}

fn contribution(rank: Rank) -> u64 {
    mix(rank.0.into())
}

fn run_stream(
    scheduler: &mut Scheduler,
    stream: usize,
    stages: &[Stage],
    ranks: u32,
    delivered: &mut Delivered,
    random: &mut Random,
) -> StreamData {
    let mut data = StreamData { ranks, ..StreamData::default() };
    let mut in_flight: FxHashMap<TransferId, VecDeque<Parcel>> = FxHashMap::default();
    let mut pending: Vec<TransferId> = Vec::new();
    let mut stepper = Stepper::default();
    let mut released = Released::default();
    scheduler.start(stream, &mut released);
    loop {
        for (handle, work) in released.work.drain(..) {
            stepper.open(handle, work);
        }
        while let Some(signal) = stepper.next_signal() {
            match signal {
                Signal::Credit { id } => stepper.credited(id),
                Signal::Send { id, slice } => {
                    let transfer = stepper.transfer(id);
                    if let (Blocks::Message, End::Gpu(from), End::Gpu(to)) =
                        (transfer.blocks, transfer.from, transfer.to)
                    {
                        *delivered.entry((from.0, to.0)).or_default() += transfer.slice_bytes();
                    }
                    let parcel = match transfer.blocks {
                        Blocks::Listed { round, on_arrival } => Parcel {
                            values: data.pack_listed(id, transfer, stages, round, slice),
                            on_arrival,
                        },
                        _ => data.pack(transfer, stages, stepper.position(id), slice),
                    };
                    in_flight.entry(id).or_default().push_back(parcel);
                    pending.push(id);
                    stepper.left(id);
                }
            }
        }
        if pending.is_empty() {
            return data;
        }
        let id = pending.swap_remove(random.below(pending.len()));
        let parcel = in_flight.get_mut(&id).and_then(VecDeque::pop_front).expect("it was sent");
        data.unpack(stepper.transfer(id).to, parcel);
        if let Some(handle) = stepper.arrived(id) {
            scheduler.finish(handle, &mut released);
        }
    }
}

impl StreamData {
    fn value(&self, end: End, piece: Piece) -> u64 {
        self.held.get(&(end, piece)).copied().unwrap_or(match end {
            End::Gpu(rank) if rank.0 < self.ranks => contribution(rank),
            _ => 0,
        })
    }

    fn pack(
        &mut self,
        transfer: &Transfer,
        stages: &[Stage],
        position: usize,
        slice: u32,
    ) -> Parcel {
        let (pieces, on_arrival): (Vec<Piece>, _) = match transfer.blocks {
            Blocks::Message | Blocks::Redirected { .. } | Blocks::Listed { .. } => {
                (Vec::new(), OnArrival::Replace)
            }
            Blocks::Parts { first, count, on_arrival } => (
                (first..first + count).map(|part| Piece { part, number: slice }).collect(),
                on_arrival,
            ),
            Blocks::Strided { first, stride, count, on_arrival } => {
                let parts = (0..count).map(|place| first + place * u32::from(stride));
                (parts.map(|part| Piece { part, number: slice }).collect(), on_arrival)
            }
            Blocks::OwnBlock { part } => (vec![Piece { part, number: slice }], OnArrival::Replace),
            Blocks::Input { parts } => {
                ((0..parts).map(|part| Piece { part, number: slice }).collect(), OnArrival::Reduce)
            }
            Blocks::Rotating { behind, steps, reducing_steps } => {
                let ring = stages.iter().find_map(|stage| {
                    if let Stage::Ring(ring) = stage { Some(ring) } else { None }
                });
                let ring = ring.expect("only a ring rotates");
                let loops = slice / ring.lag / steps;
                let step = slice / ring.lag % steps;
                let back = (usize::from(behind) + step as usize) % ring.hops.len();
                let End::Gpu(owner) =
                    ring.hops[(position + ring.hops.len() - back) % ring.hops.len()].from
                else {
                    unreachable!("a ring joins ranks")
                };
                let piece = Piece { part: owner.0, number: loops * ring.lag + slice % ring.lag };
                (
                    vec![piece],
                    if step < reducing_steps { OnArrival::Reduce } else { OnArrival::Replace },
                )
            }
        };
        for &piece in &pieces {
            // A piece is only as large as the smallest transfer that claims to carry it.
            let bytes = transfer.slice_bytes() / pieces.len() as f64;
            self.piece_bytes
                .entry(piece)
                .and_modify(|least| *least = least.min(bytes))
                .or_insert(bytes);
        }
        let take = |piece: Piece| match (transfer.blocks, transfer.from) {
            (Blocks::Input { .. }, End::Gpu(rank)) => {
                let rest = self.value(transfer.from, piece).wrapping_sub(contribution(rank));
                self.held.insert((transfer.from, piece), rest);
                (piece, contribution(rank))
            }
            _ => (piece, self.value(transfer.from, piece)),
        };
        Parcel { values: pieces.into_iter().map(take).collect(), on_arrival }
    }

    /// Listed blocks are read when the first slice leaves, and travel with the last.
    fn pack_listed(
        &mut self,
        id: TransferId,
        transfer: &Transfer,
        stages: &[Stage],
        round: u32,
        slice: u32,
    ) -> Vec<(Piece, u64)> {
        if let (0, End::Gpu(from), End::Gpu(to), Some(Stage::Rounds(rounds))) =
            (slice, transfer.from, transfer.to, stages.first())
        {
            let carried = rounds.carried(from, to, round);
            self.misfit |= carried.iter().map(|piece| piece.2.0).sum::<u64>() != transfer.bytes.0;
            let pieces = carried.into_iter().map(|(part, number, bytes)| {
                let piece = Piece { part, number };
                self.piece_bytes.insert(piece, bytes.as_f64());
                (piece, self.value(transfer.from, piece))
            });
            let values = pieces.collect();
            self.listed.insert(id, values);
        }
        if slice + 1 == transfer.slices {
            self.listed.remove(&id).unwrap_or_default()
        } else {
            Vec::new()
        }
    }

    fn unpack(&mut self, to: End, parcel: Parcel) {
        for (piece, value) in parcel.values {
            let before =
                if parcel.on_arrival == OnArrival::Reduce { self.value(to, piece) } else { 0 };
            self.held.insert((to, piece), before.wrapping_add(value));
        }
    }

    fn check(&self, op: Op) -> std::result::Result<(), String> {
        if self.misfit {
            return Err("a transfer is not as large as the blocks that it carries".into());
        }
        let ranks = self.ranks;
        let sum = (0..ranks).map(Rank).map(contribution).fold(0, u64::wrapping_add);
        for &piece in self.piece_bytes.keys() {
            let (mut holders, expected) = match op {
                Op::AllReduce => (0..ranks, sum),
                Op::Reduce => (ROOT.0..ROOT.0 + 1, sum),
                Op::ReduceScatter => (piece.part..piece.part + 1, sum),
                Op::Broadcast => (0..ranks, contribution(ROOT)),
                Op::AllGather => (0..ranks, contribution(Rank(piece.part))),
                _ => {
                    return Err(format!(
                        "{} passes data on, but should only send messages",
                        op.name()
                    ));
                }
            };
            if let Some(rank) =
                holders.find(|&rank| self.value(End::Gpu(Rank(rank)), piece) != expected)
            {
                return Err(format!(
                    "rank {rank} ends with the wrong value for piece {} of part {}",
                    piece.number, piece.part
                ));
            }
        }
        Ok(())
    }
}

/// Checks that the streams together carry the whole message, and no more than rounding adds.
fn check_coverage(
    delivered: &Delivered,
    postcondition: Postcondition,
    streams: usize,
) -> Result<()> {
    let Postcondition { op, ranks, size, division } = postcondition;
    let all = 0..ranks;
    let expected: Vec<(u32, u32)> = match op {
        Op::AllReduce | Op::Broadcast | Op::Reduce => vec![(0, 0)],
        Op::AllGather | Op::ReduceScatter => all.map(|part| (part, part)).collect(),
        Op::AllToAll | Op::AllToAllV => {
            all.clone().flat_map(|from| all.clone().map(move |to| (from, to))).collect()
        }
        Op::SendRecv => all.map(|from| (from, (from + 1) % ranks)).collect(),
        Op::Gather => all.map(|from| (from, ROOT.0)).collect(),
        Op::Scatter => all.map(|to| (ROOT.0, to)).collect(),
        Op::Incast | Op::Permutation | Op::Shift | Op::Flows => Vec::new(),
    };

    let padding = streams as f64 * if op.is_divided() { 1.0 } else { f64::from(ranks) };
    // A call that works in place has no need to copy a rank's own message.
    for key in expected
        .iter()
        .filter(|key| !op.is_point_to_point() || key.0 != key.1 || delivered.contains_key(key))
    {
        let block = size.as_f64()
            * if op.is_divided() {
                division.share(ranks as usize, key.0 as usize, key.1 as usize)
            } else {
                1.0
            };
        let bytes = delivered.get(key).copied().unwrap_or(0.0);
        if bytes < block * (1.0 - 1e-9) || bytes > block * (1.0 + 1e-9) + padding {
            return Err(Error::failed(format!(
                "wrong schedule: block {key:?} has {bytes:.0} bytes, not {block:.0}"
            )));
        }
    }
    if expected.iter().filter(|key| delivered.contains_key(key)).count() < delivered.len() {
        return Err(Error::failed("wrong schedule: it delivers data that nobody asked for"));
    }
    Ok(())
}
