//! Incremental max-min fair sharing.
//!
//! Every resource has one unit of time to give, and a flow at rate r takes r x cost of it. After a
//! change only the flows joined to it through *full* resources are solved again, by progressive
//! filling, with the rest held fixed. If that fills a resource on which a fixed flow then has more
//! than its share, the region grows and is solved again. So the result is exact.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use crate::base::units::id;
use crate::sim::bind::Load;

id!(/** Ids are used again once a flow is removed. */ FlowId(u32));

/// A transfer between nodes has about so many.
const RESERVED_LOADS: usize = 16;
/// Rounding that is forgiven when rates are compared.
const SLACK: f64 = 1e-9;

#[derive(Clone, Copy)]
struct ResourceUse {
    resource: u32,
    /// Where this flow is in that resource's `users`.
    position: u32,
    cost: f64,
}

#[derive(Default)]
struct SharedFlow {
    uses: Vec<ResourceUse>,
    cap: f64,
    rate: f64,
    /// The rate in the solve under way; negative until it is fixed.
    trial: f64,
    /// The last region that it belonged to.
    region: u32,
}

#[derive(Clone, Default)]
struct SharedResource {
    /// Each flow, and which of its `uses` this is.
    users: SmallVec<[(FlowId, u32); 2]>,
    used: f64,
    /// The last region that took in all its users.
    opened: u32,
    /// The last filling that counted it; the three fields below belong to that one.
    counted: u32,
    rising: u32,
    rising_cost: f64,
    spare: f64,
}

impl SharedResource {
    fn is_full(&self) -> bool {
        self.used >= 1.0 - SLACK
    }

    /// The rate at which the flows still rising would fill it.
    fn level(&self) -> f64 {
        self.spare.max(f64::MIN_POSITIVE) / self.rising_cost.max(f64::MIN_POSITIVE)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Resource(u32),
    Cap(FlowId),
}

#[derive(Default)]
pub struct MaxMinSolver {
    flows: Vec<SharedFlow>,
    spare_flows: Vec<FlowId>,
    /// Only those that have been used, since a run may use few of a large cluster's.
    resources: Vec<SharedResource>,
    /// By id: one more than its place among those, or 0.
    places: Vec<u32>,
    added: Vec<FlowId>,
    relieved: Vec<u32>,
    region: u32,
    filling: u32,
    members: Vec<FlowId>,
    touched: Vec<u32>,
    /// Positive floats order as their bits do.
    limits: Vec<Reverse<(u64, Limit)>>,
}

impl MaxMinSolver {
    pub fn new(resources: usize) -> Self {
        Self { places: vec![0; resources], ..Self::default() }
    }

    /// Adds a flow that never goes faster than `cap`, and counts as `weight` flows. It has no rate
    /// until the next [`Self::solve`], which gives the rate of one of those.
    pub fn add<'a>(
        &mut self,
        loads: impl IntoIterator<Item = &'a Load>,
        cap: f64,
        weight: f64,
    ) -> FlowId {
        let id = self.spare_flows.pop().unwrap_or_else(|| {
            self.flows.push(SharedFlow::default());
            FlowId::new(self.flows.len() - 1)
        });
        let flow = &mut self.flows[id.index()];
        flow.cap = cap / weight;
        flow.rate = 0.0;
        flow.uses.reserve(RESERVED_LOADS);
        for load in loads {
            let place = &mut self.places[load.resource.index()];
            if *place == 0 {
                self.resources.push(SharedResource::default());
                *place = self.resources.len() as u32;
            }
            let users = &mut self.resources[*place as usize - 1].users;
            users.push((id, flow.uses.len() as u32));
            flow.uses.push(ResourceUse {
                resource: *place - 1,
                position: users.len() as u32 - 1,
                cost: load.cost.0 * weight,
            });
        }
        self.added.push(id);
        id
    }

    /// Removes a flow that has been solved.
    pub fn remove(&mut self, id: FlowId) {
        while let Some(gone) = self.flows[id.index()].uses.pop() {
            let resource = &mut self.resources[gone.resource as usize];
            if resource.is_full() {
                self.relieved.push(gone.resource);
            }
            resource.users.swap_remove(gone.position as usize);
            let freed = self.flows[id.index()].rate * gone.cost;
            resource.used = if resource.users.is_empty() { 0.0 } else { resource.used - freed };
            if let Some(&(moved, which)) = resource.users.get(gone.position as usize) {
                self.flows[moved.index()].uses[which as usize].position = gone.position;
            }
        }
        self.spare_flows.push(id);
    }

    /// Brings every rate up to date, and reports each that changed. Returns the flows it solved.
    pub fn solve(&mut self, mut changed: impl FnMut(FlowId, f64)) -> usize {
        self.region += 1;
        self.members.clear();
        for id in self.added.drain(..) {
            self.flows[id.index()].region = self.region;
            self.members.push(id);
        }
        let mut explored = 0;
        let mut effort = 0;
        loop {
            while let Some(resource) = self.relieved.pop() {
                self.open(resource);
            }
            self.spread(explored);
            explored = self.members.len();
            effort += explored;
            self.fill();
            if self.relieved.is_empty() {
                break;
            }
        }
        for &id in &self.members {
            let flow = &mut self.flows[id.index()];
            if (flow.trial - flow.rate).abs() > flow.trial * 1e-13 {
                for used in &flow.uses {
                    self.resources[used.resource as usize].used +=
                        (flow.trial - flow.rate) * used.cost;
                }
                flow.rate = flow.trial;
                changed(id, flow.rate);
            }
        }
        effort
    }

    fn open(&mut self, resource: u32) {
        let resource = &mut self.resources[resource as usize];
        if std::mem::replace(&mut resource.opened, self.region) != self.region {
            for &(id, _) in &resource.users {
                if std::mem::replace(&mut self.flows[id.index()].region, self.region) != self.region
                {
                    self.members.push(id);
                }
            }
        }
    }

    /// Takes in everything joined by full resources to the members from `next` on.
    fn spread(&mut self, mut next: usize) {
        while let Some(&id) = self.members.get(next) {
            for which in 0..self.flows[id.index()].uses.len() {
                let resource = self.flows[id.index()].uses[which].resource;
                if self.resources[resource as usize].is_full() {
                    self.open(resource);
                }
            }
            next += 1;
        }
    }

    /// Counts what the members could have of each resource that they use.
    fn count(&mut self) {
        self.filling += 1;
        self.touched.clear();
        self.limits.clear();
        for &id in &self.members {
            let flow = &mut self.flows[id.index()];
            flow.trial = -1.0;
            if flow.cap.is_finite() {
                self.limits.push(Reverse((flow.cap.to_bits(), Limit::Cap(id))));
            }
            for used in &flow.uses {
                let resource = &mut self.resources[used.resource as usize];
                if std::mem::replace(&mut resource.counted, self.filling) != self.filling {
                    (resource.rising, resource.rising_cost, resource.spare) =
                        (0, 0.0, 1.0 - resource.used);
                    self.touched.push(used.resource);
                }
                resource.rising += 1;
                resource.rising_cost += used.cost;
                resource.spare += flow.rate * used.cost;
            }
        }
        let limit = |&index: &u32| {
            Reverse((self.resources[index as usize].level().to_bits(), Limit::Resource(index)))
        };
        self.limits.extend(self.touched.iter().map(limit));
    }

    /// Raises all members together, fixing each when it meets a limit. Lists in `relieved` the
    /// resources on which a flow outside the region is left with more than its share.
    fn fill(&mut self) {
        self.count();
        let mut limits = BinaryHeap::from(std::mem::take(&mut self.limits));
        let mut rising = self.members.len();
        while rising > 0 {
            let Reverse((bits, limit)) = limits.pop().expect("every flow has a load or a cap");
            let index = match limit {
                Limit::Cap(id) => {
                    rising -= self.fix(id, f64::from_bits(bits));
                    continue;
                }
                Limit::Resource(index) => index as usize,
            };
            let level = self.resources[index].level();
            if self.resources[index].rising == 0 {
                continue;
            } else if level > f64::from_bits(bits) * (1.0 + 1e-13) {
                limits.push(Reverse((level.to_bits(), limit)));
                continue;
            }
            let mut unfair = false;
            for user in 0..self.resources[index].users.len() {
                let (id, _) = self.resources[index].users[user];
                if self.flows[id.index()].region == self.region {
                    rising -= self.fix(id, level);
                } else {
                    unfair |= self.flows[id.index()].rate > level * (1.0 + SLACK);
                }
            }
            if unfair {
                self.relieved.push(index as u32);
            }
        }
        self.limits = limits.into_vec();
    }

    /// Returns 1 if the flow was still rising.
    fn fix(&mut self, id: FlowId, rate: f64) -> usize {
        let flow = &mut self.flows[id.index()];
        if flow.trial >= 0.0 {
            return 0;
        }
        flow.trial = rate;
        for used in &flow.uses {
            let resource = &mut self.resources[used.resource as usize];
            resource.rising -= 1;
            resource.rising_cost -= used.cost;
            resource.spare -= rate * used.cost;
        }
        1
    }
}
