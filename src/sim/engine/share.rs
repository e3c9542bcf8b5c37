//! Incremental max-min fair sharing.
//!
//! Every resource has one unit of time to give, and a flow at rate r takes r x cost of it. After a
//! change only the flows joined to it through *full* resources are solved again, by progressive
//! filling, with the rest held fixed. If that fills a resource on which a fixed flow then has more
//! than its share, the region grows and is solved again. So the result is exact.
//!
//! Where each change reaches most flows, as under hashing, all are solved at once with no search.

use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::ranked::Ranked;
use crate::base::units::id;
use crate::sim::bind::Load;

id!(/** Ids are used again once a flow is removed. */ FlowId(u32));

/// A transfer between nodes has about so many.
const RESERVED_LOADS: usize = 16;
/// Rounding that is forgiven when rates are compared.
const SLACK: f64 = 1e-9;
/// With fewer flows than this, nothing is gained by solving all at once or by thinning their limits.
const MANY_FLOWS: usize = 256;
/// After a region that held most flows, so many solves take in all of them before another is sought.
const SOLVES_WITH_NO_SEARCH: u32 = 6;

#[derive(Clone, Copy)]
struct ResourceUse {
    resource: u32,
    cost: f64,
}

/// A flow that uses a resource, or did. Finding its entries when it ends would miss the cache for
/// each, so they stay until the resource has many such.
#[derive(Clone, Copy)]
struct User {
    flow: FlowId,
    /// It is still there if the flow's id has this generation.
    generation: u32,
}

impl User {
    fn is_live(self, generations: &[u32]) -> bool {
        generations[self.flow.index()] == self.generation
    }
}

#[derive(Default)]
struct SharedFlow {
    uses: Vec<ResourceUse>,
    is_live: bool,
    cap: f64,
    rate: f64,
    /// The rate in the solve under way; negative until it is fixed.
    trial: f64,
    /// The last region that it belonged to.
    region: u32,
}

impl SharedFlow {
    /// Returns its cap, if it has one.
    fn start_rising(&mut self, id: FlowId) -> Option<RankedLimit> {
        self.trial = -1.0;
        self.cap.is_finite().then_some(Limit::Cap(id).at(self.cap))
    }

    fn has_new_rate(&self) -> bool {
        (self.trial - self.rate).abs() > self.trial * 1e-13
    }
}

#[derive(Clone, Default)]
struct SharedResource {
    users: SmallVec<[User; 2]>,
    /// How many of those are live, and the sum of their costs.
    live: u32,
    cost: f64,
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

    fn limit(&self, index: u32) -> RankedLimit {
        Limit::Resource(index).at(self.level())
    }
}

#[derive(Clone, Copy)]
enum Limit {
    Resource(u32),
    Cap(FlowId),
}

/// Its rank is the bits of its rate, since positive floats order as their bits do.
type RankedLimit = Ranked<u64, Limit>;

impl Limit {
    fn at(self, rate: f64) -> RankedLimit {
        Ranked { rank: rate.to_bits(), item: self }
    }
}

#[derive(Default)]
pub struct MaxMinSolver {
    flows: Vec<SharedFlow>,
    /// By flow: how often its id has been given up.
    generations: Vec<u32>,
    spare_flows: Vec<FlowId>,
    /// Only those that have been used, since a run may use few of a large cluster's.
    resources: Vec<SharedResource>,
    /// By id: one more than its place among those, or 0.
    places: Vec<u32>,
    added: Vec<FlowId>,
    relieved: Vec<u32>,
    region: u32,
    filling: u32,
    /// How many more solves are to take in every flow.
    solves_of_all: u32,
    members: Vec<FlowId>,
    touched: Vec<u32>,
    limits: Vec<RankedLimit>,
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
            self.generations.push(0);
            FlowId::new(self.flows.len() - 1)
        });
        let flow = &mut self.flows[id.index()];
        flow.cap = cap / weight;
        flow.rate = 0.0;
        flow.is_live = true;
        flow.uses.reserve(RESERVED_LOADS);
        for load in loads {
            let place = &mut self.places[load.resource.index()];
            if *place == 0 {
                self.resources.push(SharedResource::default());
                *place = self.resources.len() as u32;
            }
            let cost = load.cost.0 * weight;
            let resource = &mut self.resources[*place as usize - 1];
            if resource.users.len() >= 2 * resource.live.max(1) as usize {
                resource.users.retain(|user| user.is_live(&self.generations));
            }
            resource.users.push(User { flow: id, generation: self.generations[id.index()] });
            resource.live += 1;
            resource.cost += cost;
            flow.uses.push(ResourceUse { resource: *place - 1, cost });
        }
        self.added.push(id);
        id
    }

    /// Removes a flow that has been solved.
    pub fn remove(&mut self, id: FlowId) {
        let flow = &mut self.flows[id.index()];
        for gone in flow.uses.drain(..) {
            let resource = &mut self.resources[gone.resource as usize];
            if resource.is_full() {
                self.relieved.push(gone.resource);
            }
            resource.live -= 1;
            resource.used -= flow.rate * gone.cost;
            resource.cost -= gone.cost;
            if resource.live == 0 {
                (resource.used, resource.cost) = (0.0, 0.0);
                resource.users.clear();
            }
        }
        flow.is_live = false;
        self.generations[id.index()] = self.generations[id.index()].wrapping_add(1);
        self.spare_flows.push(id);
    }

    /// Brings every rate up to date, and reports each that changed. Returns the flows it solved.
    pub fn solve(&mut self, changed: impl FnMut(FlowId, f64)) -> usize {
        if self.added.is_empty() && self.relieved.is_empty() {
            return 0;
        }
        self.region += 1;
        self.members.clear();
        let live = self.live_flows();
        // Finding a region costs about three times as much for each flow as solving it.
        let is_most = |flows: usize| flows >= MANY_FLOWS && 4 * flows >= live;
        if self.solves_of_all > 0 || is_most(self.added.len()) {
            let changes = self.solve_all(changed);
            self.solves_of_all = self.solves_of_all.saturating_sub(1).max(is_most(changes).into());
            return live;
        }
        let effort = self.solve_region(changed);
        if is_most(self.members.len()) {
            self.solves_of_all = SOLVES_WITH_NO_SEARCH;
        }
        effort
    }

    fn live_flows(&self) -> usize {
        self.flows.len() - self.spare_flows.len()
    }

    /// Returns how many rates changed.
    fn solve_all(&mut self, mut changed: impl FnMut(FlowId, f64)) -> usize {
        self.added.clear();
        self.relieved.clear();
        self.limits.clear();
        for (id, flow) in self.flows.iter_mut().enumerate().filter(|(_, flow)| flow.is_live) {
            flow.region = self.region;
            self.members.push(FlowId::new(id));
            self.limits.extend(flow.start_rising(FlowId::new(id)));
        }
        for (index, resource) in self.resources.iter_mut().enumerate() {
            (resource.rising, resource.rising_cost, resource.spare) =
                (resource.live, resource.cost, 1.0);
            if resource.rising > 0 {
                self.limits.push(resource.limit(index as u32));
            }
        }
        self.fill();
        for resource in &mut self.resources {
            resource.used = 1.0 - resource.spare;
        }
        let mut changes = 0;
        for &id in &self.members {
            let flow = &mut self.flows[id.index()];
            if flow.has_new_rate() {
                flow.rate = flow.trial;
                changed(id, flow.rate);
                changes += 1;
            }
        }
        changes
    }

    /// Returns the flows it solved, each as often as the region grew.
    fn solve_region(&mut self, mut changed: impl FnMut(FlowId, f64)) -> usize {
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
            self.count();
            self.fill();
            if self.relieved.is_empty() {
                break;
            }
        }
        for &id in &self.members {
            let flow = &mut self.flows[id.index()];
            if flow.has_new_rate() {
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
            for user in resource.users.iter().filter(|user| user.is_live(&self.generations)) {
                let id = user.flow;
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
            self.limits.extend(flow.start_rising(id));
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
        let limit = |&index: &u32| self.resources[index as usize].limit(index);
        self.limits.extend(self.touched.iter().map(limit));
    }

    /// Raises all members together, fixing each when it meets a limit. Lists in `relieved` the
    /// resources on which a flow outside the region is left with more than its share.
    fn fill(&mut self) {
        let mut limits = BinaryHeap::from(std::mem::take(&mut self.limits));
        let mut rising = self.members.len();
        let mut next_thinning = rising / 4;
        while rising > 0 {
            if rising <= next_thinning && limits.len() >= MANY_FLOWS {
                limits = self.thinned(limits);
                next_thinning = rising / 4;
            }
            let Ranked { rank: bits, item: limit } =
                limits.pop().expect("every flow has a load or a cap");
            let index = match limit {
                Limit::Cap(id) => {
                    rising -= self.fix(id, f64::from_bits(bits));
                    continue;
                }
                Limit::Resource(index) => index as usize,
            };
            if self.resources[index].rising == 0 {
                continue;
            }
            let level = self.resources[index].level();
            if level > f64::from_bits(bits) * (1.0 + 1e-13) {
                limits.push(limit.at(level));
                continue;
            }
            let mut unfair = false;
            for user in 0..self.resources[index].users.len() {
                let user = self.resources[index].users[user];
                let id = user.flow;
                if !user.is_live(&self.generations) {
                    continue;
                } else if self.flows[id.index()].region == self.region {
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

    /// Without those that hold no rising flow. The last few flows rise past nearly every limit, and
    /// dropping those together is quicker than taking each in its turn.
    fn thinned(&self, limits: BinaryHeap<RankedLimit>) -> BinaryHeap<RankedLimit> {
        let mut limits = limits.into_vec();
        limits.retain_mut(|ranked| match ranked.item {
            Limit::Cap(id) => self.flows[id.index()].trial < 0.0,
            Limit::Resource(index) => {
                let resource = &self.resources[index as usize];
                *ranked = resource.limit(index);
                resource.rising > 0
            }
        });
        limits.into()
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
