//! Fills a node with as many equal-rate channels as NCCL expects its links to bear.
//!
//! NCCL finds them by exhaustive search. This builds the same kinds of answer directly: it deals
//! channels to the NICs in turn at each rate of NCCL's speed table, and keeps the best total.

use std::cell::Cell;

use super::budget::{Budget, SLACK};
use super::search::ChannelPath;
use super::settings::CrossNic;
use super::topology::{NodeTopology, PathKind};
use crate::base::random::mix;

/// How many partial orders are tried for one channel through a mesh.
const MESH_EFFORT: usize = 2000;
/// How often a mesh is filled afresh, with its ties broken otherwise, while links are left over.
const MESH_TRIES: u64 = 64;

/// The partial orders of all those further tries together. NCCL too gives up after so many steps.
/// NCCL 2.27.7, graph/search.cc, NCCL_SEARCH_GLOBAL_TIMEOUT.
const EFFORT_IN_ALL: usize = 1 << 19;

/// One attempt to fill the node with channels of one rate.
#[derive(Clone, Copy)]
struct ChannelFill<'a> {
    topology: &'a NodeTopology,
    most_channels: usize,
    rate: f64,
    /// The worst paths by which a channel may go from GPU to GPU, and leave.
    worst_inside: PathKind,
    worst_exit: PathKind,
    crossed: bool,
    /// Breaks ties between equally empty links.
    salt: u64,
    /// The partial orders that the whole search has tried.
    spent: &'a Cell<usize>,
}

impl ChannelFill<'_> {
    /// The most channels that the links and NICs could bear, however they were laid.
    fn bound(self) -> usize {
        let topology = self.topology;
        let gpus = self.topology.gpus.len();
        let bears = |rate: f64| (rate / self.rate + SLACK) as usize;
        let pairs = (0..gpus).flat_map(|from| (0..gpus).map(move |to| topology.peer(from, to)));
        let hops: usize =
            pairs.filter(|reach| reach.kind == PathKind::Nvl).map(|reach| bears(reach.rate)).sum();
        let by_nics =
            working_nics(topology).iter().map(|&nic| bears(topology.nics[nic].rate)).sum();
        self.most_channels.min(if topology.nodes == 1 {
            hops / gpus
        } else {
            (hops / (gpus - 1)).min(by_nics)
        })
    }

    /// A greedy fill of a mesh can strand links, so it is tried again while it could beat `to_beat` GB/s.
    fn best_fill(self, to_beat: f64) -> Vec<ChannelPath> {
        let mut best = self.fill();
        let is_tight =
            self.topology.is_mesh && self.worst_inside == PathKind::Nvl && !best.is_empty();
        let bound = if is_tight { self.bound() } else { 0 };
        for salt in (1..MESH_TRIES).filter(|_| bound as f64 * self.rate > to_beat + SLACK) {
            if best.len() >= bound || self.spent.get() > EFFORT_IN_ALL {
                break;
            }
            best = Some(Self { salt, ..self }.fill())
                .filter(|other| other.len() > best.len())
                .unwrap_or(best);
        }
        best
    }

    fn reserve_path(self, budget: &mut Budget, order: &[usize]) -> bool {
        order.windows(2).all(|pair| self.topology.peer(pair[0], pair[1]).kind <= self.worst_inside)
            && budget.reserve_path(order, self.rate)
    }

    fn fill(self) -> Vec<ChannelPath> {
        let mut budget = Budget::new(self.topology);
        let mut channels: Vec<ChannelPath> = Vec::new();
        let nics = working_nics(self.topology);
        loop {
            let before = channels.len();
            if self.topology.nodes == 1 {
                let close =
                    |budget: &mut Budget, last: usize| self.reserve_path(budget, &[last, 0]);
                let order = budget.atomically(|budget| self.visit_all(budget, 0, None, &close));
                channels.extend(order.map(|order| ChannelPath {
                    order,
                    nics: [0; 2],
                    partner: before,
                }));
            }
            for pair in nics.chunks(if self.crossed { 2 } else { 1 }) {
                let at = channels.len();
                let ends = [pair[0], pair[pair.len() - 1]];
                let placed = budget.atomically(|budget| {
                    let mut placed =
                        vec![self.place(budget, ends, &channels, at + pair.len() - 1)?];
                    if pair.len() == 2 {
                        let back =
                            budget.atomically(|budget| self.turned_round(budget, &placed[0], at));
                        placed.push(
                            back.or_else(|| self.place(budget, [ends[1], ends[0]], &channels, at))?,
                        );
                    }
                    (at + placed.len() <= self.most_channels).then_some(placed)
                });
                channels.extend(placed.into_iter().flatten());
            }
            if channels.len() == before || channels.len() >= self.most_channels {
                return channels;
            }
        }
    }

    /// In a mesh, the links that run against a channel are just right for its partner.
    fn turned_round(
        self,
        budget: &mut Budget,
        channel: &ChannelPath,
        partner: usize,
    ) -> Option<ChannelPath> {
        let (order, nics): (Vec<usize>, _) =
            (channel.order.iter().rev().copied().collect(), [channel.nics[1], channel.nics[0]]);
        let first = order[0];
        let last = order[order.len() - 1];
        let fits = self.topology.is_mesh
            && self.topology.nics[nics[0]].direct[first].kind.is_near()
            && budget.enter(nics[0], first, self.rate)
            && self.reserve_path(budget, &order)
            && budget.leave(last, nics[1], self.rate);
        fits.then_some(ChannelPath { order, nics, partner })
    }

    /// Finds a channel that enters and leaves by these NICs.
    fn place(
        self,
        budget: &mut Budget,
        nics: [usize; 2],
        placed: &[ChannelPath],
        partner: usize,
    ) -> Option<ChannelPath> {
        let entry = &self.topology.nics[nics[0]];
        let exit = &self.topology.nics[nics[1]];
        let gpus = self.topology.gpus.len();
        let nearest = entry.direct.iter().map(|reach| reach.kind).min()?;
        let mut firsts: Vec<usize> =
            (0..gpus).filter(|&gpu| entry.direct[gpu].kind == nearest).collect();
        firsts.sort_by_key(|&gpu| {
            (
                placed.iter().filter(|channel| channel.order[0] == gpu).count(),
                entry.owner != Some(gpu),
            )
        });
        let leave = |budget: &mut Budget, last: usize| {
            exit.best[last].kind <= self.worst_exit && budget.leave(last, nics[1], self.rate)
        };
        firsts.into_iter().find_map(|first| {
            let mut lasts: Vec<usize> = (1..=gpus)
                .map(|step| (first + step) % gpus)
                .filter(|&last| last != first || gpus == 1)
                .collect();
            lasts.sort_by_key(|&last| (exit.best[last].kind, exit.owner != Some(last)));
            lasts.into_iter().take(8).find_map(|last| {
                budget.atomically(|budget| {
                    budget.enter(nics[0], first, self.rate).then_some(())?;
                    let order = self.visit_all(budget, first, Some(last), &leave)?;
                    Some(ChannelPath { order, nics, partner })
                })
            })
        })
    }

    /// An order of all the GPUs from `first`, whose last GPU passes `finish`.
    fn visit_all(
        self,
        budget: &mut Budget,
        first: usize,
        last: Option<usize>,
        finish: &dyn Fn(&mut Budget, usize) -> bool,
    ) -> Option<Vec<usize>> {
        let gpus = self.topology.gpus.len();
        let mut order = vec![first];
        let tree = &self.topology.tree_order;
        let start = tree.iter().position(|&gpu| gpu == first)?;
        order.extend(
            (1..gpus)
                .map(|back| tree[(start + gpus - back) % gpus])
                .filter(|&gpu| Some(gpu) != last),
        );
        let free = order.len();
        order.extend(last.filter(|&last| last != first));
        let found = if self.topology.is_mesh {
            // No order of the others helps if the last GPU has no way out, or none in.
            let mark = budget.spent.len();
            let can_end = last.is_none_or(|last| {
                let has_way_in = |&from: &usize| {
                    self.topology.peer(from, last).kind <= self.worst_inside
                        && budget.spare(from, last) >= self.rate - SLACK
                };
                (gpus == 1 || order[..free].iter().any(has_way_in)) && finish(budget, last)
            });
            budget.undo(mark);
            let most = MESH_EFFORT.max(2 * gpus);
            let mut left = most;
            let found = can_end && self.reorder(budget, &mut order, 1..free, finish, &mut left);
            self.spent.set(self.spent.get() + most - left);
            found
        } else {
            self.reserve_path(budget, &order) && finish(budget, order[gpus - 1])
        };
        found.then_some(order)
    }

    /// Fills the `free` places of an order, taking the emptiest mesh link first and backing up at a dead end.
    fn reorder(
        self,
        budget: &mut Budget,
        order: &mut [usize],
        free: std::ops::Range<usize>,
        finish: &dyn Fn(&mut Budget, usize) -> bool,
        effort: &mut usize,
    ) -> bool {
        if free.is_empty() {
            return self.reserve_path(budget, &order[free.end - 1..])
                && finish(budget, order[order.len() - 1]);
        }
        let place = free.start;
        let from = order[free.start - 1];
        let mut candidates: Vec<usize> = free.clone().collect();
        let merit = |&candidate: &usize| {
            let to = order[candidate];
            let spare = budget.spare(from, order[candidate]).max(0.0);
            let tie_break = if self.salt == 0 {
                0
            } else {
                mix(mix(self.salt ^ (budget.spent.len() as u64) << 8) ^ to as u64)
            };
            (self.topology.peer(from, to).kind, std::cmp::Reverse(spare.to_bits()), tie_break)
        };
        candidates.retain(|candidate| merit(candidate).0 <= self.worst_inside);
        candidates.sort_by_cached_key(merit);
        for candidate in candidates {
            let Some(left) = effort.checked_sub(1) else { return false };
            *effort = left;
            order.swap(place, candidate);
            let mark = budget.spent.len();
            if self.reserve_path(budget, &order[place - 1..=place])
                && self.reorder(budget, order, place + 1..free.end, finish, effort)
            {
                return true;
            }
            budget.undo(mark);
            order.swap(place, candidate);
        }
        false
    }
}

/// The NICs with a GPU of the job beside them or, failing that, the nearest ones.
/// NCCL 2.27.7, graph/search.cc, ncclTopoSelectNets.
pub fn working_nics(topology: &NodeTopology) -> Vec<usize> {
    let nearest = |nic: usize| {
        topology.nics[nic].direct.iter().map(|reach| reach.kind).min().expect("a job has a GPU")
    };
    let nics = 0..if topology.nodes > 1 { topology.nics.len() } else { 0 };
    let worst =
        nics.clone().map(nearest).min().map_or(PathKind::P2c, |best| best.max(PathKind::P2c));
    let mut working: Vec<usize> = nics.filter(|&nic| nearest(nic) <= worst).collect();
    // Every GPU's first NIC comes before any GPU's second, so that neighbours here can be paired.
    let beside = |nic: usize| topology.nics[nic].beside;
    working.sort_by_key(|&nic| {
        (
            !topology.gpus.contains(&beside(nic)),
            (0..nic).filter(|&other| beside(other) == beside(nic)).count(),
        )
    });
    working
}

/// NCCL 2.27.7, graph/search.cc, ncclTopoCompute.
pub fn find_rings(
    topology: &NodeTopology,
    cross_nic: CrossNic,
    most_channels: usize,
    speeds: &[f64],
) -> (Vec<ChannelPath>, f64) {
    let crossings: &[bool] = match cross_nic {
        CrossNic::Never => &[false],
        CrossNic::Freely => &[true, false],
        CrossNic::InPairs => &[false, true],
    };
    let spent = &Cell::new(0);
    let mut best: (Vec<ChannelPath>, f64) = (Vec::new(), 0.0);
    let insides: &[PathKind] =
        if topology.is_mesh { &[PathKind::Nvl, PathKind::Sys] } else { &[PathKind::Sys] };
    let exits = [PathKind::Pxn, PathKind::Phb, PathKind::Sys]
        .into_iter()
        .take(if topology.nodes > 1 { 3 } else { 1 });
    for (worst_exit, &worst_inside) in
        exits.flat_map(|exit| insides.iter().map(move |inside| (exit, inside)))
    {
        for &rate in speeds {
            if rate < best.1 * 0.49 {
                break;
            }
            for &crossed in crossings.iter().take(if topology.nodes > 1 { 2 } else { 1 }) {
                let channels = ChannelFill {
                    topology,
                    most_channels,
                    rate,
                    worst_inside,
                    worst_exit,
                    crossed,
                    salt: 0,
                    spent,
                }
                .best_fill(best.0.len() as f64 * best.1);
                if channels.len() as f64 * rate > best.0.len() as f64 * best.1 + SLACK {
                    best = (channels, rate);
                }
            }
        }
        if !best.0.is_empty() {
            return best;
        }
    }
    // Nothing fits even the slowest rate; NCCL then takes the GPUs in order.
    let nics = [0, topology.gpus.len() - 1]
        .map(|gpu| if topology.nodes > 1 { topology.local_nic(gpu, 0) } else { 0 });
    (vec![ChannelPath { order: (0..topology.gpus.len()).collect(), nics, partner: 0 }], 0.1)
}
