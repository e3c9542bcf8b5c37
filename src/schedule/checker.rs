//! Proves that a schedule does its operation: every rank ends with every contribution exactly once.
//!
//! Each rank's data is one random 64-bit number, so a sum with a term missing or repeated is wrong
//! all but once in 2^64. Slices arrive in a random order, so a missing wait shows as a wrong sum.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::{Blocks, End, Merge, Schedule, Signal, Stage, Stepper, StreamId, Transfer};
use crate::error::{Error, Result};
use crate::operation::{Division, Op};
use crate::random::{Random, mix};
use crate::units::{Bytes, Rank};

const ROOT: Rank = Rank(0);

/// What a schedule is meant to do. Any further ranks, such as parameter servers, have no data.
#[derive(Clone, Copy)]
pub struct Duty<'a> {
    pub op: Op,
    pub ranks: u32,
    pub size: Bytes,
    pub division: &'a Division,
}

/// A piece of a part of one lane's data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Cell {
    part: u32,
    piece: u32,
}

/// A slice on its way.
struct Parcel {
    values: Vec<(Cell, u64)>,
    merge: Merge,
}

#[derive(Default)]
struct LaneData {
    ranks: u32,
    /// A listed transfer is not as large as what it lists.
    misfit: bool,
    /// What each stream of listed blocks set out with.
    listed: FxHashMap<StreamId, Vec<(Cell, u64)>>,
    held: FxHashMap<(End, Cell), u64>,
    cell_bytes: BTreeMap<Cell, f64>,
}

/// Bytes delivered, by sender and receiver for messages, and by part otherwise.
type Delivered = BTreeMap<(u32, u32), f64>;

/// Checks a schedule of one job. Raw traffic has nothing to get wrong.
pub fn verify(schedule: &Schedule, duty: Duty, seed: u64) -> Result<()> {
    let Duty { op, ranks, .. } = duty;
    if op.is_raw() {
        return Ok(());
    }

    let mut random = Random::new(seed);
    let mut delivered = Delivered::new();
    let mut stepper = Stepper::new(schedule);
    for (index, lane) in schedule.lanes.iter().enumerate() {
        stepper.begin(index);
        let data = run_lane(&mut stepper, &lane.stages, ranks, &mut delivered, &mut random);
        data.check(op)
            .map_err(|fault| Error::failed(format!("wrong schedule: in lane {index}, {fault}")))?;
        for (cell, bytes) in data.cell_bytes {
            let part = if op.is_divided() { cell.part } else { 0 };
            *delivered.entry((part, part)).or_default() += bytes;
        }
    }
    stepper.all_done()?;
    check_coverage(&delivered, duty, schedule.lanes.len())
}

fn contribution(rank: Rank) -> u64 {
    mix(rank.0.into())
}

fn run_lane(
    stepper: &mut Stepper,
    stages: &[Stage],
    ranks: u32,
    delivered: &mut Delivered,
    random: &mut Random,
) -> LaneData {
    let mut data = LaneData { ranks, ..LaneData::default() };
    let mut in_flight: FxHashMap<StreamId, VecDeque<Parcel>> = FxHashMap::default();
    let mut pending: Vec<StreamId> = Vec::new();
    loop {
        while let Some(signal) = stepper.next_signal() {
            match signal {
                Signal::Credit { stream } => stepper.credited(stream),
                Signal::Send { stream, slice } => {
                    let transfer = stepper.transfer(stream);
                    if let (Blocks::Message, End::Gpu(from), End::Gpu(to)) =
                        (transfer.blocks, transfer.from, transfer.to)
                    {
                        *delivered.entry((from.0, to.0)).or_default() += transfer.slice_bytes();
                    }
                    let parcel = match transfer.blocks {
                        Blocks::Listed { round, merge } => Parcel {
                            values: data.pack_listed(stream, transfer, stages, round, slice),
                            merge,
                        },
                        _ => data.pack(transfer, stages, stepper.position(stream), slice),
                    };
                    in_flight.entry(stream).or_default().push_back(parcel);
                    pending.push(stream);
                    stepper.left(stream);
                }
            }
        }
        if pending.is_empty() {
            return data;
        }
        let stream = pending.swap_remove(random.below(pending.len()));
        let parcel = in_flight.get_mut(&stream).and_then(VecDeque::pop_front).expect("it was sent");
        data.unpack(stepper.transfer(stream).to, parcel);
        stepper.arrived(stream);
    }
}

impl LaneData {
    fn value(&self, end: End, cell: Cell) -> u64 {
        self.held.get(&(end, cell)).copied().unwrap_or(match end {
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
        let (cells, merge): (Vec<Cell>, _) = match transfer.blocks {
            Blocks::Message | Blocks::Folded { .. } | Blocks::Listed { .. } => {
                (Vec::new(), Merge::Replace)
            }
            Blocks::Parts { first, count, merge } => {
                ((first..first + count).map(|part| Cell { part, piece: slice }).collect(), merge)
            }
            Blocks::Input { parts } => {
                ((0..parts).map(|part| Cell { part, piece: slice }).collect(), Merge::Add)
            }
            Blocks::Rotating { behind, steps, adding_steps } => {
                let ring = stages.iter().find_map(|stage| {
                    if let Stage::Ring(ring) = stage { Some(ring) } else { None }
                });
                let ring = ring.expect("only a ring rotates");
                let (loops, step) = (slice / ring.lag / steps, slice / ring.lag % steps);
                let back = (usize::from(behind) + step as usize) % ring.hops.len();
                let End::Gpu(owner) =
                    ring.hops[(position + ring.hops.len() - back) % ring.hops.len()].from
                else {
                    unreachable!("a ring joins ranks")
                };
                let cell = Cell { part: owner.0, piece: loops * ring.lag + slice % ring.lag };
                (vec![cell], if step < adding_steps { Merge::Add } else { Merge::Replace })
            }
        };
        for &cell in &cells {
            // A cell is only as large as the smallest transfer that claims to carry it.
            let bytes = transfer.slice_bytes() / cells.len() as f64;
            self.cell_bytes
                .entry(cell)
                .and_modify(|least| *least = least.min(bytes))
                .or_insert(bytes);
        }
        let take = |cell: Cell| match (transfer.blocks, transfer.from) {
            (Blocks::Input { .. }, End::Gpu(rank)) => {
                let rest = self.value(transfer.from, cell).wrapping_sub(contribution(rank));
                self.held.insert((transfer.from, cell), rest);
                (cell, contribution(rank))
            }
            _ => (cell, self.value(transfer.from, cell)),
        };
        Parcel { values: cells.into_iter().map(take).collect(), merge }
    }

    /// Listed blocks are read when the first slice leaves, and travel with the last.
    fn pack_listed(
        &mut self,
        stream: StreamId,
        transfer: &Transfer,
        stages: &[Stage],
        round: u32,
        slice: u32,
    ) -> Vec<(Cell, u64)> {
        if let (0, End::Gpu(from), End::Gpu(to), Some(Stage::Rounds(rounds))) =
            (slice, transfer.from, transfer.to, stages.first())
        {
            let carried = rounds.carried(from, to, round);
            self.misfit |= carried.iter().map(|cell| cell.2.0).sum::<u64>() != transfer.bytes.0;
            let cells = carried.into_iter().map(|(part, piece, bytes)| {
                let cell = Cell { part, piece };
                self.cell_bytes.insert(cell, bytes.as_f64());
                (cell, self.value(transfer.from, cell))
            });
            let values = cells.collect();
            self.listed.insert(stream, values);
        }
        if slice + 1 == transfer.slices {
            self.listed.remove(&stream).unwrap_or_default()
        } else {
            Vec::new()
        }
    }

    fn unpack(&mut self, to: End, parcel: Parcel) {
        for (cell, value) in parcel.values {
            let before = if parcel.merge == Merge::Add { self.value(to, cell) } else { 0 };
            self.held.insert((to, cell), before.wrapping_add(value));
        }
    }

    fn check(&self, op: Op) -> std::result::Result<(), String> {
        if self.misfit {
            return Err("a transfer is not as large as the blocks that it carries".into());
        }
        let ranks = self.ranks;
        let sum = (0..ranks).map(Rank).map(contribution).fold(0, u64::wrapping_add);
        for &cell in self.cell_bytes.keys() {
            let (mut holders, expected) = match op {
                Op::AllReduce => (0..ranks, sum),
                Op::Reduce => (ROOT.0..ROOT.0 + 1, sum),
                Op::ReduceScatter => (cell.part..cell.part + 1, sum),
                Op::Broadcast => (0..ranks, contribution(ROOT)),
                Op::AllGather => (0..ranks, contribution(Rank(cell.part))),
                _ => {
                    return Err(format!(
                        "{} passes data on, but should only send messages",
                        op.name()
                    ));
                }
            };
            if let Some(rank) =
                holders.find(|&rank| self.value(End::Gpu(Rank(rank)), cell) != expected)
            {
                return Err(format!(
                    "rank {rank} ends with the wrong value for piece {} of part {}",
                    cell.piece, cell.part
                ));
            }
        }
        Ok(())
    }
}

/// Checks that the lanes together carry the whole message, and no more than rounding adds.
fn check_coverage(delivered: &Delivered, duty: Duty, lanes: usize) -> Result<()> {
    let Duty { op, ranks, size, division } = duty;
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

    let padding = lanes as f64 * if op.is_divided() { 1.0 } else { f64::from(ranks) };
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
