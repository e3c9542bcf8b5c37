//! A model of HCCL: a mesh inside each server, NHR or halving-doubling through the switches, or the
//! mesh and the switches at once.

use std::sync::Arc;

use super::pattern::Pattern;
use super::plain::{self, PathChoice, PlainRanks};
use super::steps::{Portions, Program, SampledSteps, Steps};
use super::{Note, PartialSchedule, Planner, Shortcut, check_pairs};
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::model::algorithm::Algorithm;
use crate::model::catalog::hccl::HcclRules;
use crate::model::cluster::Cluster;
use crate::model::operation::Op;
use crate::model::scenario::{Case, HcclEngine};
use crate::sim::schedule::{Rounds, Schedule, Stage};
use crate::sim::workload::RankGroup;

/// The mesh's share of a block is a multiple of this.
const ALIGNMENT: u64 = 128;
const SCRATCH_VARIABLE: &str = "HCCL_BUFFSIZE";

const ALGORITHMS: [(&str, Algorithm); 4] = Algorithm::with_names([
    Algorithm::Mesh,
    Algorithm::Nhr,
    Algorithm::HalvingDoubling,
    Algorithm::Concurrent,
]);

pub struct Hccl {
    plain_ranks: PlainRanks,
    asked: Option<Algorithm>,
    possible: Vec<Algorithm>,
    per_server: usize,
    ports: usize,
    /// Whether its selector would split large calls.
    splits_unasked: bool,
    /// The latest of all the ranks then ends each step, which no sample shows.
    has_jitter: bool,
    mesh_share: f64,
    small_block: Bytes,
    scratch: Bytes,
    longest_loop: Bytes,
    notes: Vec<Note>,
}

/// A share of the data, and how it travels.
#[derive(Clone, Copy)]
struct DataShare {
    pattern: Pattern,
    path: PathChoice,
    per_server: usize,
    /// The mesh's share if the data is split, and whether this is that share or the rest.
    split: Option<(f64, bool)>,
}

impl DataShare {
    fn portion(self, bytes: Bytes) -> Bytes {
        let Some((share, is_mesh)) = self.split else { return bytes };
        let by_mesh = if share == 1.0 {
            bytes.0
        } else {
            (bytes.as_f64() * share) as u64 / ALIGNMENT * ALIGNMENT
        };
        Bytes(if is_mesh { by_mesh } else { bytes.0 - by_mesh })
    }
}

impl Hccl {
    pub fn new(
        case: &Case,
        group: &RankGroup,
        cluster: &Cluster,
        rules: &HcclRules,
    ) -> Result<Self> {
        let mut notes = Vec::new();
        let plain_ranks = PlainRanks::new(case, group, cluster, &[SCRATCH_VARIABLE], &mut notes)?;
        let library = &case.setup.library;
        let ranks = plain_ranks.ranks;
        let per_server = plain_ranks.per_server();
        let ports = plain_ranks.ports();
        let splits =
            if library.engine == HcclEngine::Ccu { &rules.ccu_splits } else { &rules.aicpu_splits };
        let listed = [Op::AllGather, Op::AllReduce, Op::ReduceScatter, Op::AllToAll, Op::AllToAllV]
            .iter()
            .position(|&op| op == case.op);
        let [mesh, clos] = match listed.filter(|_| library.engine != HcclEngine::Other) {
            Some(op) => splits[op].map(f64::from),
            None => [ranks as f64 - 1.0, f64::from(*rules.clos_weight)],
        };
        let can_split = listed.is_some() && per_server == ranks && ports > 0;
        let mut possible = vec![Algorithm::Mesh];
        if !case.op.is_point_to_point() {
            possible.extend([Algorithm::Nhr, Algorithm::HalvingDoubling]);
        }
        if can_split {
            possible.push(Algorithm::Concurrent);
        }
        let asked = plain::asked(case, &ALGORITHMS, &possible)?;
        if case.op.is_exchange() || (asked == Some(Algorithm::Mesh) && !case.op.is_point_to_point())
        {
            check_pairs("sending between all pairs", ranks)?;
        }
        let scratch = library.env.get(SCRATCH_VARIABLE).map(|setting| {
            let refusal = || {
                Error::bad_input(format!("`{SCRATCH_VARIABLE}` must be 1 to 1048576, in MB"))
                    .at(&setting.origin)
            };
            setting
                .value
                .parse()
                .ok()
                .filter(|size| (1..=1 << 20).contains(size))
                .ok_or_else(refusal)
        });
        notes.push(Note::departure(
            "HCCL's algorithms and Ascend's links have not been checked against any measurement",
        ));
        Ok(Self {
            plain_ranks,
            asked,
            possible,
            per_server,
            ports,
            splits_unasked: can_split
                && ranks <= (*rules.most_concurrent_ranks).into()
                && !rules.never_concurrent.contains(&case.setup.node.gpu.family),
            has_jitter: library.plain.jitter.0 > 0,
            mesh_share: library.split.unwrap_or(mesh / (mesh + clos)),
            small_block: Bytes((*rules.small_block).into()),
            scratch: Bytes::mib(scratch.transpose()?.unwrap_or((*rules.scratch).into())),
            longest_loop: Bytes::mib((*rules.longest_loop).into()),
            notes,
        })
    }

    /// What runs at this size, and its tracks.
    fn choose(&self, size: Bytes) -> (Algorithm, Vec<DataShare>) {
        let PlainRanks { op, ranks, .. } = self.plain_ranks;
        let is_large = size.0 > self.small_block.0 * ranks as u64;
        let one_server = self.per_server == ranks;
        let algorithm = match self.asked {
            Some(asked) => asked,
            None if self.splits_unasked && is_large => Algorithm::Concurrent,
            None if one_server || op.is_point_to_point() => Algorithm::Mesh,
            None => Algorithm::Nhr,
        };
        let two_levels = is_large && !one_server && self.per_server > 1;
        let mesh = DataShare {
            pattern: Pattern::Mesh,
            path: PathChoice::Nearest,
            per_server: 1,
            split: None,
        };
        let switched = |pattern: Pattern| DataShare {
            pattern,
            path: if one_server && self.ports > 0 {
                PathChoice::Fabric
            } else {
                PathChoice::Nearest
            },
            per_server: if two_levels { self.per_server } else { 1 },
            split: None,
        };
        let split = |track: DataShare, is_mesh: bool| DataShare {
            split: Some((self.mesh_share, is_mesh)),
            ..track
        };
        let halving = Pattern::Halving { whole: op == Op::AllReduce };
        match algorithm {
            Algorithm::Mesh => (algorithm, vec![mesh]),
            Algorithm::Nhr => (
                if two_levels { Algorithm::MeshNhr } else { algorithm },
                vec![switched(Pattern::Nhr)],
            ),
            Algorithm::HalvingDoubling => (
                if two_levels { Algorithm::MeshHalvingDoubling } else { algorithm },
                vec![switched(halving)],
            ),
            Algorithm::Concurrent => {
                (algorithm, vec![split(mesh, true), split(switched(Pattern::Nhr), false)])
            }
            _ => unreachable!("{algorithm} is not one of HCCL's"),
        }
    }

    fn loops(&self, size: Bytes, track: DataShare) -> u32 {
        let share =
            track.split.map_or(1.0, |(share, is_mesh)| if is_mesh { share } else { 1.0 - share });
        // A track has its share of the scratch buffer, as it has of the data.
        size.0
            .div_ceil(self.scratch.0)
            .max(((size.as_f64() * share) as u64).div_ceil(self.longest_loop.0)) as u32
    }

    /// With the algorithm for a call of `tuned`, and only the `servers` that stand for all, if those are given.
    fn schedule(&self, tuned: Bytes, size: Bytes, servers: Option<&[usize]>) -> Schedule {
        let (algorithm, tracks) = self.choose(tuned);
        let streams = self.plain_ranks.streams(
            size,
            tracks.iter().flat_map(|&track| self.stages(size, track, servers)).collect(),
        );
        Schedule {
            algorithm,
            streams,
            mesh_share: tracks[0].split.map(|(share, _)| share),
            ..Schedule::default()
        }
    }

    /// One stage for each port that a track uses.
    fn stages(
        &self,
        size: Bytes,
        track: DataShare,
        servers: Option<&[usize]>,
    ) -> impl Iterator<Item = Vec<Stage>> {
        let plain_ranks = &self.plain_ranks;
        let loops = self.loops(size, track);
        let ports = if track.path == PathChoice::Fabric || self.per_server < plain_ranks.ranks {
            self.ports.max(1)
        } else {
            1
        };
        (0..ports).map(move |port| {
            let make_transfer = plain_ranks.make_transfer(track.path, port);
            let by_port = move |bytes: Bytes| bytes.share(port as u64, ports as u64);
            if plain_ranks.op.is_point_to_point() {
                return vec![plain_ranks.exchange(
                    size,
                    move |bytes| by_port(track.portion(bytes)),
                    loops,
                    make_transfer,
                    servers,
                )];
            }
            let program = Program::new(
                plain_ranks.op,
                track.pattern,
                plain_ranks.ranks / track.per_server,
                track.per_server,
            );
            // It is each rank's own data that is split.
            let portions = match plain_ranks.op.is_divided() {
                true => Portions::new(&plain_ranks.division, size, program.parts)
                    .map(|bytes| track.portion(bytes)),
                false => Portions::new(&plain_ranks.division, track.portion(size), program.parts),
            };
            let whole = Steps { program, portions: portions.map(by_port), loops, make_transfer };
            let rounds: Arc<dyn Rounds> = match servers {
                Some(servers) => Arc::new(SampledSteps { whole, servers: servers.into() }),
                None => Arc::new(whole),
            };
            vec![Stage::Rounds(rounds)]
        })
    }
}

impl Planner for Hccl {
    fn plan(&self, size: Bytes) -> Schedule {
        self.schedule(size, size, None)
    }

    /// Its loops are all alike, so a few stand for the rest; and so do a few servers, where they all do alike.
    fn plan_part(&self, shortcut: Shortcut, size: Bytes) -> Option<PartialSchedule> {
        let Shortcut::Sample { rounds, .. } = shortcut else { return None };
        let all =
            self.choose(size).1.iter().map(|&track| self.loops(size, track) as usize).max()?;
        let rounds = (rounds < all && self.plain_ranks.division.is_even()).then_some([rounds, all]);
        let kept = rounds.map_or(size, |[kept, all]| Bytes(size.0 / all as u64 * kept as u64));
        let op = self.plain_ranks.op;
        let has_no_root = matches!(op, Op::AllReduce | Op::AllGather | Op::ReduceScatter);
        let is_alike = op.is_exchange()
            || (has_no_root && !self.has_jitter && self.choose(size).0 == Algorithm::MeshNhr);
        let (servers, ranks): (Option<Vec<usize>>, _) =
            self.plain_ranks.sample(shortcut).filter(|_| is_alike).unzip();
        Some(PartialSchedule {
            schedule: self.schedule(size, kept, servers.as_deref()),
            ranks,
            rounds,
            omitted_hops: Vec::new(),
        })
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }

    fn algorithms(&self) -> Vec<Algorithm> {
        self.possible.clone()
    }
}
