//! Flows that move at their max-min share, and when each will finish.

use std::collections::BinaryHeap;

use super::ranked::Ranked;
use super::share::{FlowId, MaxMinSolver};
use crate::base::units::Picos;
use crate::sim::bind::Load;

/// Brought up to date only when its rate changes.
struct FlowProgress {
    bytes_left: f64,
    weight: f64,
    /// Zero until it is settled, and once it is gone.
    rate: f64,
    updated: Picos,
    finish: Picos,
}

impl FlowProgress {
    fn bytes_left_at(&self, now: Picos) -> f64 {
        (self.bytes_left - self.rate * (now - self.updated).as_f64()).max(0.0)
    }
}

/// Its rank has the time above the flow.
type Finish = Ranked<u128, ()>;

fn finish_of(id: FlowId, time: Picos) -> Finish {
    Ranked { rank: u128::from(time.0) << 64 | u128::from(id.0), item: () }
}

fn time_and_flow(finish: Finish) -> (Picos, FlowId) {
    (Picos((finish.rank >> 64) as u64), FlowId(finish.rank as u32))
}

pub struct Fluid<T> {
    shares: MaxMinSolver,
    flows: Vec<FlowProgress>,
    /// By flow. They are kept apart because a solve goes through many flows and needs none of these.
    tags: Vec<Option<T>>,
    /// An entry is stale unless it has its flow's present `finish`.
    finishes: BinaryHeap<Finish>,
    changed: Vec<Finish>,
}

impl<T> Fluid<T> {
    pub fn new(resources: usize) -> Self {
        Self {
            shares: MaxMinSolver::new(resources),
            flows: Vec::new(),
            tags: Vec::new(),
            finishes: BinaryHeap::new(),
            changed: Vec::new(),
        }
    }

    /// Adds a flow, which starts at the next [`Self::settle`]. `cap` is in bytes a picosecond. Flows
    /// that meet get rates in proportion to their weights.
    pub fn add<'a>(
        &mut self,
        loads: impl IntoIterator<Item = &'a Load>,
        bytes: f64,
        cap: f64,
        weight: f64,
        tag: T,
    ) {
        let id = self.shares.add(loads, cap, weight);
        let flow = FlowProgress {
            bytes_left: bytes,
            weight,
            rate: 0.0,
            updated: Picos::ZERO,
            finish: Picos::NEVER,
        };
        if id.index() < self.flows.len() {
            (self.flows[id.index()], self.tags[id.index()]) = (flow, Some(tag));
        } else {
            self.flows.push(flow);
            self.tags.push(Some(tag));
        }
    }

    /// Gives flows their new shares from `now` on. Returns how many had to be solved.
    pub fn settle(&mut self, now: Picos) -> usize {
        let effort = self.shares.solve(|id, rate| {
            let flow = &mut self.flows[id.index()];
            flow.bytes_left = flow.bytes_left_at(now);
            flow.rate = rate * flow.weight;
            flow.updated = now;
            // Rounded up, so that nothing beats its rate; the small allowance is for rounding error.
            flow.finish = now + Picos::at_least(flow.bytes_left / flow.rate - 1e-3);
            self.changed.push(finish_of(id, flow.finish));
        });
        let is_mostly_stale = 2 * self.changed.len() > self.flows.len()
            || self.finishes.len() > 4 * self.flows.len() + 64;
        if is_mostly_stale {
            let mut finishes = std::mem::take(&mut self.finishes).into_vec();
            let live = self.flows.iter().enumerate().filter(|(_, flow)| flow.rate > 0.0);
            finishes.clear();
            finishes.extend(live.map(|(id, flow)| finish_of(FlowId::new(id), flow.finish)));
            self.finishes = finishes.into();
            self.changed.clear();
        }
        self.changed.drain(..).for_each(|finish| self.finishes.push(finish));
        effort
    }

    /// The most that have been under way at once.
    pub fn most_flows(&self) -> usize {
        self.flows.len()
    }

    pub fn next_finish(&mut self) -> Option<(Picos, &T)> {
        loop {
            let (time, id) = time_and_flow(*self.finishes.peek()?);
            let flow = &self.flows[id.index()];
            if flow.finish == time && flow.rate > 0.0 {
                return self.tags[id.index()].as_ref().map(|tag| (time, tag));
            }
            self.finishes.pop();
        }
    }

    /// Removes every flow, and gives the bytes that each has left. Call it only when settled.
    pub fn interrupt(&mut self, now: Picos) -> Vec<(T, f64)> {
        self.finishes.clear();
        let all = 0..self.flows.len();
        let stop = |id: usize| {
            let bytes_left = self.flows[id].bytes_left_at(now);
            Some((self.remove(FlowId::new(id))?, bytes_left))
        };
        all.filter_map(stop).collect()
    }

    fn remove(&mut self, id: FlowId) -> Option<T> {
        let tag = self.tags[id.index()].take()?;
        self.flows[id.index()].rate = 0.0;
        self.shares.remove(id);
        Some(tag)
    }

    /// Removes the next flow to finish, if that is by `horizon`.
    pub fn pop_by(&mut self, horizon: Picos) -> Option<(Picos, T)> {
        self.next_finish().filter(|&(time, _)| time <= horizon)?;
        let (time, id) = time_and_flow(self.finishes.pop()?);
        self.remove(id).map(|tag| (time, tag))
    }
}
