//! What HCCL and the textbook algorithms share: plain messages, each by the nearest way.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::exchange::{Exchange, SampledExchange};
use super::steps::MakeTransfer;
use super::{Note, Shortcut, sample};
use crate::base::error::{Error, Result, choose, excerpt};
use crate::base::units::{Bytes, GpuId, NicId, Rank};
use crate::model::cluster::{Cluster, Distance, Host};
use crate::model::operation::{Division, Op, Operator};
use crate::model::scenario::{BENCHMARK_VARIABLES, Case};
use crate::sim::schedule::{
    Blocks, Copying, End, NetRoute, NicUse, OnArrival, Protocol, Round, Rounds, Stage, Stream,
    Task, Transfer, Via,
};
use crate::sim::workload::RankGroup;

/// The most messages that one transfer is cut into.
const MAX_MESSAGES: u64 = 1 << 31;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathChoice {
    /// Inside the server where that is possible.
    Nearest,
    /// Through the switches, even to a GPU of the same server.
    Fabric,
}

/// The ways from each GPU of one kind of node.
struct Exits {
    /// By sender and receiver.
    inside: Vec<Vec<Via>>,
    nics: Vec<Vec<NicUse>>,
    sockets: bool,
}

struct PlainRank {
    domain: usize,
    node: usize,
    gpu: GpuId,
    exits: Arc<Exits>,
}

/// One call's ranks, and then its parameter servers.
#[derive(Clone)]
pub struct PlainRanks {
    pub op: Op,
    pub ranks: usize,
    pub division: Division,
    pub message: Option<Bytes>,
    averages: bool,
    places: Arc<[PlainRank]>,
    /// By server, or NVLink domain.
    pub conditions: Arc<[u64]>,
}

impl Exits {
    fn new(host: &Host) -> Self {
        let graph = &host.seen;
        let gpus = (0..host.node.gpus).map(GpuId::new);
        let distance =
            |gpu: GpuId, device| graph.distance(&graph.host_path(graph.gpu(gpu), device));
        let inside = |from: GpuId, to: GpuId| {
            if from == to {
                Via::OwnMemory
            } else if graph.nvlink_path(from, to).is_some() {
                Via::NvLink
            } else if distance(from, graph.gpu(to)) <= Distance::SeveralSwitches {
                Via::Pcie
            } else {
                Via::HostMemory
            }
        };
        let nics = |gpu: GpuId| {
            let rank = |&nic: &NicId| {
                let spec = &host.rails.nics[nic.index()];
                (!spec.rdma, distance(gpu, graph.nic(nic)), spec.near_gpu.0.abs_diff(gpu.0))
            };
            let best = graph.nics().map(|nic| rank(&nic)).min();
            let nearest = graph.nics().filter(|nic| Some(rank(nic)) == best);
            // A GPU with no NIC of its own borrows just one.
            let usable =
                nearest.take(if best.is_some_and(|best| best.2 == 0) { usize::MAX } else { 1 });
            usable
                .map(|nic| NicUse { nic, gdr: host.gdr && rank(&nic).1 <= Distance::OverC2c })
                .collect()
        };
        Self {
            inside: gpus
                .clone()
                .map(|from| gpus.clone().map(|to| inside(from, to)).collect())
                .collect(),
            nics: gpus.clone().map(nics).collect(),
            sockets: host.sockets,
        }
    }
}

impl PlainRanks {
    /// `known` are the variables that the library reads.
    pub fn new(
        case: &Case,
        group: &RankGroup,
        cluster: &Cluster,
        known: &[&str],
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let mut kinds: BTreeMap<usize, Arc<Exits>> = BTreeMap::new();
        let places = group.places.iter().copied();
        let places = places.map(|(node, gpu)| {
            let exits = kinds
                .entry(cluster.hosts.kind(node, 0))
                .or_insert_with(|| Arc::new(Exits::new(cluster.host(node))));
            PlainRank {
                domain: cluster.domain(node),
                node: node.index(),
                gpu,
                exits: exits.clone(),
            }
        });
        let library = &case.setup.library;
        let plain_ranks = Self {
            op: case.op,
            ranks: group.ranks().len(),
            division: case.division.clone(),
            message: library.plain.message,
            averages: case.operator == Operator::Average,
            places: places.collect(),
            conditions: group
                .ranks()
                .chunk_by(|a, b| cluster.domain(a.0) == cluster.domain(b.0))
                .map(|own| sample::condition(own, cluster))
                .collect(),
        };
        if plain_ranks.ports() == 0
            && plain_ranks.places.iter().any(|place| place.domain != plain_ranks.places[0].domain)
        {
            return Err(Error::bad_input(
                "the case needs the network, but one of its nodes has no NIC",
            ));
        }
        let unread = library
            .env
            .keys()
            .filter(|name| !known.iter().chain(&BENCHMARK_VARIABLES).any(|known| known == name));
        notes.extend(unread.map(|name| {
            Note::remark(format!("{} has no effect on {}", excerpt(name), library.name))
        }));
        Ok(plain_ranks)
    }

    /// The NICs that every rank has.
    pub fn ports(&self) -> usize {
        self.places.iter().map(|place| place.exits.nics[place.gpu.index()].len()).min().unwrap_or(0)
    }

    /// The ranks in each server, or NVLink domain; 1 if they are not all as many.
    pub fn per_server(&self) -> usize {
        let mut counts =
            self.places[..self.ranks].chunk_by(|a, b| a.domain == b.domain).map(<[PlainRank]>::len);
        counts.next().filter(|&first| counts.all(|count| count == first)).unwrap_or(1)
    }

    /// From one rank to another, by their `port`-th NICs if it takes the fabric.
    pub fn transfer(
        &self,
        from: usize,
        to: usize,
        bytes: Bytes,
        choice: PathChoice,
        port: usize,
    ) -> Transfer {
        let near = &self.places[from];
        let far = &self.places[to];
        let via = if (choice == PathChoice::Fabric && from != to) || near.domain != far.domain {
            let [out, into] = [near, far].map(|place| place.exits.nics[place.gpu.index()][port]);
            let sockets = near.exits.sockets || far.exits.sockets;
            Via::Net(NetRoute {
                relay: None,
                out,
                into,
                sockets,
                queue_pairs: 1,
                split: false,
                shared: false,
            })
        } else if near.node == far.node {
            near.exits.inside[near.gpu.index()][far.gpu.index()]
        } else {
            Via::NvLink
        };
        Transfer {
            from: End::Gpu(Rank::new(from)),
            to: End::Gpu(Rank::new(to)),
            bytes,
            slices: self.message.map_or(1, |message| bytes.0.div_ceil(message.0).min(MAX_MESSAGES))
                as u32,
            window: 1,
            via,
            copy: Copying {
                channel: port as u8,
                protocol: Protocol::Simple,
                task: Task::Plain { blocks: 0, arrivals: 0 },
            },
            blocks: Blocks::Message,
        }
    }

    pub fn make_transfer(&self, choice: PathChoice, port: usize) -> MakeTransfer {
        let plain_ranks = self.clone();
        Arc::new(move |from, to, bytes| plain_ranks.transfer(from, to, bytes, choice, port))
    }

    /// The servers that stand for all those of a call in which they all do alike, and their ranks.
    pub fn sample(&self, shortcut: Shortcut) -> Option<(Vec<usize>, Vec<usize>)> {
        let Shortcut::Sample { ranks, .. } = shortcut else { return None };
        let width = self.per_server();
        (self.division.is_even() && width * self.conditions.len() == self.ranks).then_some(())?;
        let servers = sample::nodes(&self.conditions, width, (ranks / width).max(2))?;
        let ranks =
            servers.iter().flat_map(|server| server * width..(server + 1) * width).collect();
        Some((servers, ranks))
    }

    /// The stage that carries `portion` of each message of a call; or of those from some `servers` that stand for all.
    pub fn exchange(
        &self,
        size: Bytes,
        portion: impl Fn(Bytes) -> Bytes + Send + Sync + 'static,
        loops: u32,
        make_transfer: MakeTransfer,
        servers: Option<&[usize]>,
    ) -> Stage {
        let Self { op, ranks, division, .. } = self.clone();
        let bytes = Arc::new(move |from, to| {
            portion(if op.is_divided() { division.block(size, ranks, from, to) } else { size })
        });
        let whole = Exchange { op, ranks, bytes, loops, make_transfer };
        Stage::Rounds(match servers {
            Some(servers) => Arc::new(SampledExchange {
                whole,
                servers: servers.into(),
                width: self.per_server(),
            }),
            None => Arc::new(whole),
        })
    }

    /// One stream for each list of stages. With no AVG of its own, a library sums and then divides.
    pub fn streams(&self, size: Bytes, stages: Vec<Vec<Stage>>) -> Vec<Stream> {
        let count = stages.len() as u64;
        let stream = |(mut stages, index): (Vec<Stage>, u64)| {
            if self.averages {
                let divide = Divide { plain_ranks: self.clone(), size: size.share(index, count) };
                stages.push(Stage::Rounds(Arc::new(divide)));
            }
            Stream::of(stages)
        };
        stages.into_iter().zip(0..).map(stream).collect()
    }
}

/// One pass of each rank over its own result.
struct Divide {
    plain_ranks: PlainRanks,
    size: Bytes,
}

impl Rounds for Divide {
    fn next(&self, rank: Rank, first: u32, sends: &mut Vec<Transfer>) -> Option<Round> {
        let plain_ranks = &self.plain_ranks;
        let rank = rank.index();
        let bytes = match plain_ranks.op {
            _ if first > 0 || rank >= plain_ranks.ranks => return None,
            Op::ReduceScatter => {
                plain_ranks.division.block(self.size, plain_ranks.ranks, rank, rank)
            }
            Op::Reduce if rank > 0 => return None,
            _ => self.size,
        };
        let mut pass = plain_ranks.transfer(
            rank,
            rank,
            Some(bytes).filter(|bytes| bytes.0 > 0)?,
            PathChoice::Nearest,
            0,
        );
        pass.copy.task = Task::Plain { blocks: 1, arrivals: 1 };
        sends.push(Transfer {
            slices: 1,
            blocks: Blocks::Parts { first: 0, count: 0, on_arrival: OnArrival::Replace },
            ..pass
        });
        Some(Round { number: 0, receives: 1 })
    }
}

/// The algorithm that a case names, if it names one; it must be among those that are `possible`.
pub fn asked<T: Copy + PartialEq>(
    case: &Case,
    names: &[(&str, T)],
    possible: &[T],
) -> Result<Option<T>> {
    let Some(setting) = &case.algorithm else { return Ok(None) };
    let algorithm =
        choose("algorithm", &setting.value, names).map_err(|error| error.at(&setting.origin))?;
    if possible.contains(&algorithm) {
        return Ok(Some(algorithm));
    }
    let possible: Vec<&str> =
        names.iter().filter(|(_, known)| possible.contains(known)).map(|&(name, _)| name).collect();
    let library = &case.setup.library.name;
    let op = case.op.name();
    let asked = excerpt(&setting.value);
    Err(Error::bad_input(format!(
        "{library} cannot run {op} by `{asked}` on these GPUs and NICs; it can by {}",
        possible.join(", ")
    ))
    .at(&setting.origin))
}
