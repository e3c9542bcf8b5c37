//! Max-min sharing for many flows that all start at once, as in an all-to-all.
//!
//! There, each finish changes every rate, so nothing is gained by solving only a region. Flows are
//! kept in groups by the resource that binds them. A group has one rate and one clock, and the last
//! solve's groups and order are the first guess at the next. The result is exact.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Outcome;
use crate::bind::{Bind, Load, Path, ResourceId};
use crate::error::Result;
use crate::random::mix;
use crate::schedule::{Schedule, Stage, Transfer};
use crate::units::{Picos, Rank};

/// With more flows than this, finishes that are close together share one solve.
const MOST_EXACT_FLOWS: usize = 1 << 15;
/// Beyond a few flows, it pays only where each rank has several.
const FEW_FLOWS: usize = 1024;
const FLOWS_PER_RANK: usize = 4;
const LEFT_OUT: u32 = u32::MAX;
/// Two groups that stand for no resource: of flows that have none yet, and of those that have ended.
const UNGROUPED: u32 = 0;
const FINISHED: u32 = 1;
/// Rounding that is forgiven, as a part of a resource's time.
const SLACK: f64 = 1e-11;

/// Runs a schedule if it is one burst of whole messages. `grain` is as in the flow engine.
pub fn run(schedule: &Schedule, binder: &impl Bind, grain: f64) -> Result<Option<Outcome>> {
    let Some(sends) = sends_of(schedule).filter(|_| binder.changes().is_empty()) else {
        return Ok(None);
    };
    let (mut outcome, mut path) =
        (Outcome::new(schedule.lanes.len(), binder.resource_count()), Path::default());
    let (mut flows, mut latencies) =
        (Flows { starts: vec![0], ..Flows::default() }, Vec::with_capacity(sends.len()));
    for (_, send) in &sends {
        binder.bind(send, 0, &mut path)?;
        if send.slices > 1 || path.legs().iter().all(|leg| !leg.is_empty()) {
            return Ok(None);
        }
        outcome.record(&path, send.bytes.as_f64());
        flows.loads.extend(path.loads());
        flows.starts.push(flows.loads.len());
        flows.bytes.push(send.bytes.as_f64());
        latencies.push(path.latency);
    }
    let finishes = flows.finishes(
        binder.resource_count(),
        if sends.len() > MOST_EXACT_FLOWS { grain } else { 0.0 },
    );
    for ((&(lane, _), finish), latency) in sends.iter().zip(finishes).zip(latencies) {
        // Rounded up, so that nothing beats its rate; the small allowance is for rounding error.
        outcome.arrive(
            lane,
            schedule.lanes[lane].start
                + Picos((finish - 1e-3).ceil() as u64)
                + Picos::nearest(latency),
        );
    }
    outcome.checked().map(Some)
}

/// Every transfer with its lane, if they all start together and nothing follows them.
fn sends_of(schedule: &Schedule) -> Option<Vec<(usize, Transfer)>> {
    let (mut sends, mut own, start) = (Vec::new(), Vec::new(), schedule.lanes.first()?.start);
    for (index, lane) in schedule.lanes.iter().enumerate() {
        match &lane.stages[..] {
            _ if lane.start != start => return None,
            [Stage::Single(send)] => sends.push((index, *send)),
            [Stage::Rounds(rounds)] if rounds.is_one_round() => {
                for rank in 0..schedule.jobs[lane.job.index()].ranks.len() {
                    rounds.next(Rank::new(rank), 0, &mut own);
                    sends.extend(own.drain(..).map(|send| (index, send)));
                }
            }
            _ => return None,
        }
    }
    let ranks: usize = schedule.jobs.iter().map(|job| job.ranks.len()).sum();
    (sends.len() <= FEW_FLOWS || sends.len() >= FLOWS_PER_RANK * ranks).then_some(sends)
}

#[derive(Default)]
pub struct Flows {
    pub loads: Vec<Load>,
    /// Where each flow's loads start, and then where the last ends.
    pub starts: Vec<usize>,
    pub bytes: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Use {
    resource: u32,
    flow: u32,
    cost: f64,
}

/// A resource, and the flows that it binds.
#[derive(Default)]
struct Group {
    /// Every flow that uses it, finished or not; and how many are not.
    users: Vec<u32>,
    live: usize,
    /// The costs of its live users together, and what rounding may have left of the others'.
    total: f64,
    dust: f64,
    /// Its members' uses of it, and of other resources. Those that have left stay until it is tidied.
    own: Vec<Use>,
    others: Vec<Use>,
    untidy: bool,
    own_cost: f64,
    rate: f64,
    /// The bytes that a flow would have sent, had it been a member from the start.
    clock: f64,
    first_due: f64,
}

struct Solver {
    uses: Vec<Use>,
    starts: Vec<usize>,
    groups: Vec<Group>,
    /// By resource: the time it has left, and the costs of its users that have no rate yet.
    room: Vec<[f64; 2]>,
    /// By resource: whether its group has its rate.
    solved: Vec<bool>,
    group_of: Vec<u32>,
    /// The reading of its group's clock at which each flow ends.
    due: Vec<f64>,
}

impl Flows {
    /// When each flow ends, in picoseconds.
    pub fn finishes(&self, resources: usize, grain: f64) -> Vec<f64> {
        let mut solver = self.solver(resources);
        let (mut finishes, mut now) = (vec![0.0; self.bytes.len()], 0.0);
        let mut order: Vec<u32> = (0..solver.groups.len() as u32).collect();
        loop {
            order.retain(|&index| solver.groups[index as usize].live > 0);
            if order.is_empty() {
                return finishes;
            }
            order = solver.solve(&order);
            let binding = order
                .iter()
                .map(|&index| &solver.groups[index as usize])
                .filter(|group| !group.own.is_empty());
            let wait = binding
                .map(|group| (group.first_due - group.clock) / group.rate)
                .fold(f64::INFINITY, f64::min);
            let span = wait + (now + wait) * grain;
            order.iter().for_each(|&index| {
                solver.advance(index, span, |flow, after| finishes[flow] = now + after)
            });
            now += span;
        }
    }

    fn of(&self, flow: usize) -> &[Load] {
        &self.loads[self.starts[flow]..self.starts[flow + 1]]
    }

    /// A resource never fills first if all its users cost one other resource as much.
    fn leave_out_shadowed(&self, numbers: &mut [u32]) {
        let mut shadows: Vec<Option<SmallVec<[ResourceId; 4]>>> = vec![None; numbers.len()];
        for flow in 0..self.bytes.len() {
            let kept =
                self.of(flow).iter().filter(|load| numbers[load.resource.index()] != LEFT_OUT);
            let kept: SmallVec<[&Load; 8]> = kept.collect();
            let cost = |resource: ResourceId| -> f64 {
                kept.iter().filter(|load| load.resource == resource).map(|load| load.cost).sum()
            };
            for load in &kept {
                let others = || {
                    kept.iter()
                        .map(|other| other.resource)
                        .filter(|&other| other != load.resource)
                        .collect()
                };
                shadows[load.resource.index()]
                    .get_or_insert_with(others)
                    .retain(|other| cost(*other) >= cost(load.resource));
            }
        }
        for (resource, shadows) in shadows.iter().enumerate() {
            if shadows.iter().flatten().any(|other| numbers[other.index()] != LEFT_OUT) {
                numbers[resource] = LEFT_OUT;
            }
        }
    }

    /// Leaves out each resource that has just the same users as one that costs them all as much.
    fn solver(&self, resources: usize) -> Solver {
        // A sum that stands for its users, their least cost, and their greatest.
        let mut marks = vec![(0u64, f64::INFINITY, 0f64); resources];
        for flow in 0..self.bytes.len() {
            let name = mix(flow as u64);
            for load in self.of(flow) {
                let (users, least, most) = &mut marks[load.resource.index()];
                (*users, *least, *most) =
                    (users.wrapping_add(name), least.min(load.cost), most.max(load.cost));
            }
        }
        let used = || (0..resources).filter(|&resource| marks[resource].2 > 0.0);
        let mut dearest: FxHashMap<u64, usize> = FxHashMap::default();
        for resource in used() {
            let best = dearest.entry(marks[resource].0).or_insert(resource);
            *best = if marks[resource].1 > marks[*best].1 { resource } else { *best };
        }
        let (mut numbers, mut groups) =
            (vec![LEFT_OUT; resources], vec![Group::default(), Group::default()]);
        for (resource, best) in used().map(|resource| (resource, dearest[&marks[resource].0])) {
            if resource == best || marks[resource].2 > marks[best].1 {
                numbers[resource] = groups.len() as u32;
                groups.push(Group::default());
            }
        }
        self.leave_out_shadowed(&mut numbers);
        let (mut uses, mut starts) = (Vec::new(), vec![0]);
        for flow in 0..self.bytes.len() as u32 {
            for load in self.of(flow as usize) {
                let resource = numbers[load.resource.index()];
                let Some(group) = groups.get_mut(resource as usize) else { continue };
                group.users.push(flow);
                (group.live, group.total) = (group.live + 1, group.total + load.cost);
                uses.push(Use { resource, flow, cost: load.cost });
            }
            starts.push(uses.len());
        }
        groups
            .iter_mut()
            .for_each(|group| (group.rate, group.dust) = (1.0 / group.total, group.total * 1e-10));
        let (room, group_of) = (vec![[0.0; 2]; groups.len()], vec![UNGROUPED; self.bytes.len()]);
        let solved = (0..groups.len() as u32).map(|index| index == FINISHED).collect();
        Solver { uses, starts, groups, room, solved, group_of, due: self.bytes.clone() }
    }
}

/// Orders rates, and takes those that only rounding tells apart as equal.
fn coarse(rate: f64) -> u64 {
    rate.to_bits() >> 20
}

impl Solver {
    /// A resource binds its users that have no rate yet as soon as none of their other resources
    /// would fill at a lower one. If one would, that is taken first. Returns the order that it took.
    fn solve(&mut self, guess: &[u32]) -> Vec<u32> {
        for &index in guess {
            (self.solved[index as usize], self.room[index as usize]) =
                (false, [1.0, self.groups[index as usize].total]);
        }
        let mut queue: Vec<(u64, u32)> =
            guess.iter().map(|&index| (coarse(self.groups[index as usize].rate), index)).collect();
        queue.sort_by_key(|next| next.0);
        queue.reverse();
        let (mut put_off, mut waiting, mut order) =
            (BinaryHeap::new(), Vec::new(), Vec::with_capacity(guess.len()));
        let soonest = |queue: &[(u64, u32)], put_off: &BinaryHeap<Reverse<(u64, u32)>>| {
            queue
                .last()
                .copied()
                .into_iter()
                .chain(put_off.peek().map(|next| next.0))
                .min_by_key(|next| next.0)
        };
        while let Some(next) = soonest(&queue, &put_off) {
            if queue.pop_if(|last| *last == next).is_none() {
                put_off.pop();
            }
            let (index, [spare, rising]) = (next.1, self.room[next.1 as usize]);
            // One that now fills later than the next is expected to waits for its new turn.
            let level = coarse(spare.max(0.0) / rising);
            if rising > self.groups[index as usize].dust
                && !self.solved[index as usize]
                && soonest(&queue, &put_off).is_some_and(|next| next.0 < level)
            {
                put_off.push(Reverse((level, index)));
                continue;
            }
            waiting.push(index);
            while let Some(&index) = waiting.last() {
                if self.solved[index as usize] {
                    waiting.pop();
                } else if let Some(sooner) = self.bind(index) {
                    waiting.push(sooner);
                } else {
                    order.push(index);
                }
            }
        }
        order
    }

    /// Gives a group its rate, or else returns a resource that fills sooner.
    fn bind(&mut self, index: u32) -> Option<u32> {
        self.tidy(index);
        let [spare, rising] = self.room[index as usize];
        if rising - self.groups[index as usize].own_cost > self.groups[index as usize].dust {
            self.recruit(index);
        }
        let group = &mut self.groups[index as usize];
        group.rate =
            if group.own.is_empty() { f64::INFINITY } else { spare.max(1e-18) / group.own_cost };
        let (rate, room, mut fits) = (group.rate, &mut self.room[..], true);
        for used in &group.others {
            let [spare, rising] = &mut room[used.resource as usize];
            (*spare, *rising) = (*spare - rate * used.cost, *rising - used.cost);
            fits &= *spare + SLACK >= rate * *rising;
        }
        self.solved[index as usize] = fits;
        if fits {
            return None;
        }
        let (mut least, mut tightest) = (f64::INFINITY, None);
        for used in &group.others {
            let [spare, rising] = &mut room[used.resource as usize];
            (*spare, *rising) = (*spare + rate * used.cost, *rising + used.cost);
            if *spare < least * *rising {
                (least, tightest) = (*spare / *rising, Some(used.resource));
            }
        }
        tightest
    }

    fn tidy(&mut self, index: u32) {
        let group = &mut self.groups[index as usize];
        if std::mem::take(&mut group.untidy) {
            group.own.retain(|used| self.group_of[used.flow as usize] == index);
            group.others.retain(|used| self.group_of[used.flow as usize] == index);
            group.own_cost = group.own.iter().map(|used| used.cost).sum();
            group.first_due = group
                .own
                .iter()
                .map(|used| self.due[used.flow as usize])
                .fold(f64::INFINITY, f64::min);
        }
    }

    /// Takes in every user that has no rate yet.
    fn recruit(&mut self, index: u32) {
        let mut group = std::mem::take(&mut self.groups[index as usize]);
        group.first_due = if group.own.is_empty() { f64::INFINITY } else { group.first_due };
        self.solved[index as usize] = true;
        for flow in group.users.iter().map(|&flow| flow as usize) {
            if self.solved[self.group_of[flow] as usize] {
                continue;
            }
            let former = &mut self.groups[self.group_of[flow] as usize];
            (former.untidy, self.due[flow]) = (true, self.due[flow] - former.clock);
            (self.group_of[flow], self.due[flow]) = (index, self.due[flow] + group.clock);
            group.first_due = group.first_due.min(self.due[flow]);
            for &used in &self.uses[self.starts[flow]..self.starts[flow + 1]] {
                if used.resource == index {
                    group.own_cost += used.cost;
                    group.own.push(used);
                } else {
                    group.others.push(used);
                }
            }
        }
        self.groups[index as usize] = group;
    }

    /// Runs a group on for `span`, and tells how far into that each member that ends does so.
    fn advance(&mut self, index: u32, span: f64, mut finish: impl FnMut(usize, f64)) {
        let group = &mut self.groups[index as usize];
        if group.own.is_empty() {
            return;
        }
        let (before, rate) = (group.clock, group.rate);
        group.clock += rate * span;
        let reached = group.clock * (1.0 + 1e-13);
        if group.first_due > reached {
            return;
        }
        group.untidy = true;
        for member in 0..self.groups[index as usize].own.len() {
            let flow = self.groups[index as usize].own[member].flow as usize;
            if self.due[flow] <= reached
                && std::mem::replace(&mut self.group_of[flow], FINISHED) != FINISHED
            {
                finish(flow, (self.due[flow] - before) / rate);
                for used in &self.uses[self.starts[flow]..self.starts[flow + 1]] {
                    let relieved = &mut self.groups[used.resource as usize];
                    (relieved.live, relieved.total) =
                        (relieved.live - 1, relieved.total - used.cost);
                }
            }
        }
    }
}
