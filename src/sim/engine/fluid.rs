//! Flows that move at their max-min share, and when each will finish.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::share::{FlowId, MaxMinSolver};
use crate::base::units::Picos;
use crate::sim::bind::Load;

/// Brought up to date only when its rate changes.
struct FlowProgress<T> {
    tag: Option<T>,
    bytes_left: f64,
    weight: f64,
    rate: f64,
    updated: Picos,
    finish: Picos,
}

pub struct Fluid<T> {
    shares: MaxMinSolver,
    flows: Vec<FlowProgress<T>>,
    /// An entry is stale unless it has its flow's present `finish`.
    finishes: BinaryHeap<Reverse<(Picos, FlowId)>>,
}

impl<T> Fluid<T> {
    pub fn new(resources: usize) -> Self {
        Self {
            shares: MaxMinSolver::new(resources),
            flows: Vec::new(),
            finishes: BinaryHeap::new(),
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
            tag: Some(tag),
            bytes_left: bytes,
            weight,
            rate: 0.0,
            updated: Picos::ZERO,
            finish: Picos::NEVER,
        };
        match self.flows.get_mut(id.index()) {
            Some(slot) => *slot = flow,
            None => self.flows.push(flow),
        }
    }

    /// Gives flows their new shares from `now` on. Returns how many had to be solved.
    pub fn settle(&mut self, now: Picos) -> usize {
        let effort = self.shares.solve(|id, rate| {
            let flow = &mut self.flows[id.index()];
            let rate = rate * flow.weight;
            flow.bytes_left =
                (flow.bytes_left - flow.rate * (now - flow.updated).as_f64()).max(0.0);
            flow.rate = rate;
            flow.updated = now;
            // Rounded up, so that nothing beats its rate; the small allowance is for rounding error.
            flow.finish = now + Picos((flow.bytes_left / rate - 1e-3).ceil() as u64);
            self.finishes.push(Reverse((flow.finish, id)));
        });
        if self.finishes.len() > 4 * self.flows.len() + 64 {
            let live = self.flows.iter().enumerate().filter(|(_, flow)| flow.tag.is_some());
            self.finishes =
                live.map(|(id, flow)| Reverse((flow.finish, FlowId::new(id)))).collect();
        }
        effort
    }

    /// The most that have been under way at once.
    pub fn most_flows(&self) -> usize {
        self.flows.len()
    }

    pub fn next_finish(&mut self) -> Option<(Picos, &T)> {
        loop {
            let Reverse((time, id)) = *self.finishes.peek()?;
            let flow = &self.flows[id.index()];
            if flow.finish == time && flow.rate > 0.0 && flow.tag.is_some() {
                return self.flows[id.index()].tag.as_ref().map(|tag| (time, tag));
            }
            self.finishes.pop();
        }
    }

    /// Removes every flow, and gives the bytes that each has left. Call it only when settled.
    pub fn interrupt(&mut self, now: Picos) -> Vec<(T, f64)> {
        self.finishes.clear();
        let stop = |(id, flow): (usize, &mut FlowProgress<T>)| {
            let tag = flow.tag.take()?;
            self.shares.remove(FlowId::new(id));
            Some((tag, (flow.bytes_left - flow.rate * (now - flow.updated).as_f64()).max(0.0)))
        };
        self.flows.iter_mut().enumerate().filter_map(stop).collect()
    }

    /// Removes the next flow to finish, if that is by `horizon`.
    pub fn pop_by(&mut self, horizon: Picos) -> Option<(Picos, T)> {
        self.next_finish().filter(|&(time, _)| time <= horizon)?;
        let Reverse((time, id)) = self.finishes.pop()?;
        self.shares.remove(id);
        self.flows[id.index()].tag.take().map(|tag| (time, tag))
    }
}
