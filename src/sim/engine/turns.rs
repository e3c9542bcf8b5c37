//! Flows that take turns at each resource, first come first served. It keeps every resource to its
//! rate, as [`Fluid`](super::fluid::Fluid) does, with no solving; but it is coarser about who waits.

use super::queue::EventQueue;
use crate::base::units::Picos;
use crate::sim::bind::Load;

pub struct Turns<T> {
    /// By resource.
    busy_until: Vec<Picos>,
    pub finishes: EventQueue<T>,
}

impl<T> Turns<T> {
    pub fn new(resources: usize) -> Self {
        Self { busy_until: vec![Picos::ZERO; resources], finishes: EventQueue::new() }
    }

    pub fn add(&mut self, loads: &[Load], bytes: f64, now: Picos, tag: T) {
        let mut finish = now;
        for load in loads {
            let busy_until = &mut self.busy_until[load.resource.index()];
            *busy_until = now.max(*busy_until) + Picos::at_least(load.cost.of(bytes).0);
            finish = finish.max(*busy_until);
        }
        self.finishes.push(finish, tag);
    }
}
