//! Chooses channels: as many equal-rate ways through the node as NCCL expects its links to bear.
//!
//! NCCL finds them by exhaustive search. This builds the same kinds of answer directly: it deals
//! channels to the NICs in turn at each rate of NCCL's ladder, and keeps the best total.

use super::settings::CrossNic;
use super::topology::{PathKind, Reach, Topology};
use super::tuner::Graph;
use crate::catalog::nccl::Generation;

const MOST_CHANNELS: usize = 32;
/// How many partial orders are tried for one channel through a mesh.
const MESH_EFFORT: usize = 2000;
/// Rounding that is forgiven when planning rates are added up.
const SLACK: f64 = 1e-6;

/// One way through a node.
#[derive(Clone, Debug)]
pub struct Channel {
    pub order: Vec<usize>,
    /// The NICs by which it enters and leaves; unused on one node.
    pub nics: [usize; 2],
    /// The channel that odd-numbered nodes take in its place, so that every hop stays on its rail.
    pub partner: usize,
}

/// A GPU that takes a share of the NVLS work, and its NICs.
#[derive(Clone, Debug)]
pub struct Head {
    pub gpu: usize,
    pub nics: Vec<usize>,
}

impl Head {
    /// Channels take its NICs in pairs, so that each NIC has both trees.
    pub fn nic_for(&self, channel: usize) -> usize {
        self.nics[channel / 2 % self.nics.len()]
    }
}

#[derive(Clone, Debug)]
pub struct Graphs {
    pub rings: Vec<Channel>,
    /// For each ring, the chain that Tree uses inside a node.
    pub chains: Vec<Vec<usize>>,
    /// Whether a chain's second GPU is near its NIC too, and serves one of the node's children.
    pub balanced: bool,
    pub heads: Vec<Head>,
    pub ring: Graph,
    pub tree: Graph,
    pub nvls: Graph,
}

/// What is left of each link, then of each NIC inwards and outwards.
struct Budget<'a> {
    topology: &'a Topology,
    left: Vec<f64>,
    spent: Vec<(usize, f64)>,
}

impl<'a> Budget<'a> {
    fn new(topology: &'a Topology) -> Self {
        let nics = topology.nics.iter().flat_map(|nic| [nic.rate; 2]);
        Self {
            topology,
            left: topology.link_rates.iter().copied().chain(nics).collect(),
            spent: Vec::new(),
        }
    }

    fn spend(&mut self, index: usize, rate: f64) -> bool {
        self.spent.push((index, self.left[index]));
        self.left[index] -= rate;
        self.left[index] >= -SLACK
    }

    fn undo(&mut self, mark: usize) {
        self.spent.drain(mark..).rev().for_each(|(index, before)| self.left[index] = before);
    }

    /// Keeps what `attempt` spends only if it succeeds.
    fn atomically<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mark = self.spent.len();
        attempt(self).or_else(|| {
            self.undo(mark);
            None
        })
    }

    fn follow(&mut self, reach: &Reach, rate: f64) -> bool {
        let charges = &self.topology.root_charges;
        let charge = |link: usize| if reach.kind == PathKind::Phb { charges[link] } else { 1.0 };
        reach.links.iter().all(|link| self.spend(link.index(), rate * charge(link.index())))
    }

    fn enter(&mut self, nic: usize, gpu: usize, rate: f64) -> bool {
        let topology = self.topology;
        self.spend(topology.link_rates.len() + 2 * nic, rate)
            && topology.links_from_nic(nic, gpu).all(|link| self.spend(link.index(), rate))
    }

    fn leave(&mut self, gpu: usize, nic: usize, rate: f64) -> bool {
        let topology = self.topology;
        self.spend(topology.link_rates.len() + 2 * nic + 1, rate)
            && self.follow(&topology.nics[nic].best[gpu], rate)
    }

    fn walk(&mut self, order: &[usize], rate: f64) -> bool {
        order.windows(2).all(|pair| self.follow(self.topology.peer(pair[0], pair[1]), rate))
    }

    fn spare(&self, from: usize, to: usize) -> f64 {
        self.topology
            .peer(from, to)
            .links
            .iter()
            .map(|link| self.left[link.index()])
            .fold(f64::INFINITY, f64::min)
    }
}

/// One attempt to fill the node with channels of one rate.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    topology: &'a Topology,
    mesh: bool,
    rate: f64,
    /// The worst path by which a channel may leave.
    worst_exit: PathKind,
    crossed: bool,
}

impl Attempt<'_> {
    fn fill(self) -> Vec<Channel> {
        let mut budget = Budget::new(self.topology);
        let mut channels: Vec<Channel> = Vec::new();
        let nics = working_nics(self.topology);
        loop {
            let before = channels.len();
            if self.topology.nodes == 1 {
                let close = |budget: &mut Budget, last: usize| {
                    budget.follow(self.topology.peer(last, 0), self.rate)
                };
                let order = budget.atomically(|budget| self.visit_all(budget, 0, None, &close));
                channels.extend(order.map(|order| Channel {
                    order,
                    nics: [0; 2],
                    partner: before,
                }));
            }
            for pair in nics.chunks(if self.crossed { 2 } else { 1 }) {
                let (at, ends) = (channels.len(), [pair[0], pair[pair.len() - 1]]);
                let placed = budget.atomically(|budget| {
                    let mut placed =
                        vec![self.place(budget, ends, &channels, at + pair.len() - 1)?];
                    if pair.len() == 2 {
                        placed.push(self.place(budget, [ends[1], ends[0]], &channels, at)?);
                    }
                    (at + placed.len() <= MOST_CHANNELS).then_some(placed)
                });
                channels.extend(placed.into_iter().flatten());
            }
            if channels.len() == before || channels.len() >= MOST_CHANNELS {
                return channels;
            }
        }
    }

    /// Finds a channel that enters and leaves by these NICs.
    fn place(
        self,
        budget: &mut Budget,
        nics: [usize; 2],
        placed: &[Channel],
        partner: usize,
    ) -> Option<Channel> {
        let (entry, exit) = (&self.topology.nics[nics[0]], &self.topology.nics[nics[1]]);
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
                    Some(Channel { order, nics, partner })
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
        order.extend(
            (1..gpus).map(|back| (first + gpus - back) % gpus).filter(|&gpu| Some(gpu) != last),
        );
        let free = order.len();
        order.extend(last.filter(|&last| last != first));
        let found = match self.mesh {
            true => {
                self.reorder(budget, &mut order, 1..free, finish, &mut MESH_EFFORT.max(2 * gpus))
            }
            false => budget.walk(&order, self.rate) && finish(budget, order[gpus - 1]),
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
            return budget.walk(&order[free.end - 1..], self.rate)
                && finish(budget, order[order.len() - 1]);
        }
        let (place, from) = (free.start, order[free.start - 1]);
        let mut candidates: Vec<usize> = free.clone().collect();
        candidates.sort_by(|&a, &b| {
            budget.spare(from, order[b]).total_cmp(&budget.spare(from, order[a]))
        });
        for candidate in candidates {
            let Some(left) = effort.checked_sub(1) else { return false };
            *effort = left;
            order.swap(place, candidate);
            let mark = budget.spent.len();
            if budget.walk(&order[place - 1..=place], self.rate)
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
fn working_nics(topology: &Topology) -> Vec<usize> {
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

fn find_rings(
    topology: &Topology,
    mesh: bool,
    cross_nic: CrossNic,
    ladder: &[f64],
) -> (Vec<Channel>, f64) {
    let crossings: &[bool] = match cross_nic {
        CrossNic::Never => &[false],
        CrossNic::Freely => &[true, false],
        CrossNic::InPairs => &[false, true],
    };
    let mut best: (Vec<Channel>, f64) = (Vec::new(), 0.0);
    for worst_exit in [PathKind::Pxn, PathKind::Phb, PathKind::Sys] {
        for &rate in ladder {
            if rate < best.1 * 0.49 {
                break;
            }
            for &crossed in crossings {
                let channels = Attempt { topology, mesh, rate, worst_exit, crossed }.fill();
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
    (vec![Channel { order: (0..topology.gpus.len()).collect(), nics: [0; 2], partner: 0 }], 0.1)
}

impl Graphs {
    pub fn search(
        topology: &Topology,
        mesh: bool,
        cross_nic: CrossNic,
        generation: &Generation,
    ) -> Self {
        let ladder: &[f64] =
            if topology.nodes == 1 { &generation.node_ladder } else { &generation.net_ladder };
        let (mut rings, mut rate) = find_rings(topology, mesh, cross_nic, ladder);
        if cross_nic == CrossNic::Freely {
            rings.iter_mut().enumerate().for_each(|(index, ring)| ring.partner = index);
        }
        // One thread block cannot fill a fast channel, so it is halved and doubled.
        let keeps_up = generation.is_hopper_or_later() && rate < 50.0 && rings.len() > 4;
        if rate >= 25.0 && !keeps_up && 2 * rings.len() <= MOST_CHANNELS {
            rings.extend_from_within(..);
            rate /= 2.0;
        }
        let mate_of = |ring: &Channel| {
            let nic = topology.nics.get(ring.nics[0]).filter(|_| topology.nodes > 1 && !mesh)?;
            ring.order[1..].iter().position(|&gpu| nic.direct[gpu].kind.is_near())
        };
        let balanced = topology.nodes == 1 || rings.iter().all(|ring| mate_of(ring).is_some());
        let chain_of = |ring: &Channel| {
            let mut chain = ring.order.clone();
            mate_of(ring).into_iter().for_each(|mate| chain[1..mate + 2].rotate_right(1));
            chain
        };
        let chains: Vec<Vec<usize>> = rings.iter().map(chain_of).collect();
        // A chain does not close, so inside the node Tree can expect more than Ring.
        let fits = |&faster: &f64| {
            let mut budget = Budget::new(topology);
            faster <= 2.0 * rate && chains.iter().all(|chain| budget.walk(chain, faster))
        };
        let inside = ladder.iter().copied().find(fits).unwrap_or(rate).max(rate);
        let (heads, nvls) = find_heads(topology, &rings, rate, ladder);
        let ring = Graph { channels: rings.len(), inside: rate, net: rate };
        Self { rings, chains, balanced, heads, ring, tree: Graph { inside, ..ring }, nvls }
    }
}

/// On one node every GPU is a head; on several, each GPU by which a ring enters.
fn find_heads(
    topology: &Topology,
    rings: &[Channel],
    ring_rate: f64,
    ladder: &[f64],
) -> (Vec<Head>, Graph) {
    let mut heads = Vec::new();
    let mut net_limit = f64::INFINITY;
    for gpu in 0..topology.gpus.len() {
        let mut nics: Vec<usize> =
            rings.iter().filter(|ring| ring.order[0] == gpu).map(|ring| ring.nics[0]).collect();
        if topology.nodes > 1 && nics.is_empty() {
            continue;
        } else if topology.nodes > 1 {
            net_limit = net_limit.min(nics.len() as f64 * ring_rate);
        }
        nics.sort();
        nics.dedup();
        heads.push(Head { gpu, nics });
    }
    let rung =
        |limit: f64| ladder.iter().copied().find(|&rate| rate <= limit + SLACK).unwrap_or(limit);
    // Every GPU sends each head's share, and a head also sends its own sum back.
    let nvlink = topology.peer(0, topology.gpus.len() - 1).rate / (heads.len() + 1) as f64;
    let inside = rung(nvlink.min(net_limit));
    let graph = Graph { channels: heads.len(), inside, net: rung(net_limit.min(2.0 * inside)) };
    (heads, graph)
}
