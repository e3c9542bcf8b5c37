//! A model of HCCL: a mesh inside each server, NHR or halving-doubling through the switches, or the
//! mesh and the switches at once.

use std::sync::Arc;

use super::pattern::Pattern;
use super::plain::{self, Team, Way};
use super::steps::{Portions, Program, Steps};
use super::{Note, Plan, Planner, Seat, check_pairs};
use crate::catalog::hccl::Rules;
use crate::cluster::Cluster;
use crate::error::{Error, Result, name_of};
use crate::operation::Op;
use crate::scenario::{Case, HcclEngine};
use crate::schedule::Stage;
use crate::units::Bytes;

/// The mesh's share of a block is a multiple of this.
const ALIGNMENT: u64 = 128;
const SCRATCH_VARIABLE: &str = "HCCL_BUFFSIZE";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    Mesh,
    Nhr,
    HalvingDoubling,
    Concurrent,
}

impl Algorithm {
    const NAMES: [(&'static str, Self); 4] = [
        ("mesh", Self::Mesh),
        ("nhr", Self::Nhr),
        ("halving-doubling", Self::HalvingDoubling),
        ("concurrent", Self::Concurrent),
    ];
}

pub struct Hccl {
    team: Team,
    asked: Option<Algorithm>,
    possible: Vec<Algorithm>,
    per_server: usize,
    ports: usize,
    /// Whether its selector would split large calls.
    splits_unasked: bool,
    mesh_share: f64,
    small_block: Bytes,
    scratch: Bytes,
    longest_loop: Bytes,
    notes: Vec<Note>,
}

/// A share of the data, and how it travels.
#[derive(Clone, Copy)]
struct Track {
    pattern: Pattern,
    way: Way,
    per_server: usize,
    /// The mesh's share if the data is split, and whether this is that share or the rest.
    split: Option<(f64, bool)>,
}

impl Track {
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
        seat: Seat,
        cluster: &Cluster,
        rules: &Rules,
        mut notes: Vec<Note>,
    ) -> Result<Self> {
        let (team, library) =
            (Team::new(case, seat, cluster, &[SCRATCH_VARIABLE], &mut notes)?, &case.setup.library);
        let (ranks, per_server, ports) = (team.ranks, team.per_server(), team.ports());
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
        possible.extend(
            [Algorithm::Nhr, Algorithm::HalvingDoubling]
                .iter()
                .filter(|_| !case.op.is_point_to_point()),
        );
        possible.extend(can_split.then_some(Algorithm::Concurrent));
        let asked = plain::asked(case, &Algorithm::NAMES, &possible)?;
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
            team,
            asked,
            possible,
            per_server,
            ports,
            splits_unasked: can_split
                && ranks <= (*rules.most_concurrent_ranks).into()
                && !rules.never_concurrent.contains(&case.setup.node.gpu.family),
            mesh_share: library.split.unwrap_or(mesh / (mesh + clos)),
            small_block: Bytes((*rules.small_block).into()),
            scratch: Bytes::mib(scratch.transpose()?.unwrap_or((*rules.scratch).into())),
            longest_loop: Bytes::mib((*rules.longest_loop).into()),
            notes,
        })
    }

    /// The name of what runs at this size, and its tracks.
    fn choose(&self, size: Bytes) -> (&'static str, Vec<Track>) {
        let Team { op, ranks, .. } = self.team;
        let (is_large, one_server) =
            (size.0 > self.small_block.0 * ranks as u64, self.per_server == ranks);
        let algorithm = self.asked.unwrap_or(match () {
            () if self.splits_unasked && is_large => Algorithm::Concurrent,
            () if one_server || op.is_point_to_point() => Algorithm::Mesh,
            () => Algorithm::Nhr,
        });
        let two_levels = is_large && !one_server && self.per_server > 1;
        let mesh = Track { pattern: Pattern::Mesh, way: Way::Nearest, per_server: 1, split: None };
        let switched = |pattern: Pattern| Track {
            pattern,
            way: if one_server && self.ports > 0 { Way::Fabric } else { Way::Nearest },
            per_server: if two_levels { self.per_server } else { 1 },
            split: None,
        };
        let split = |track: Track, is_mesh: bool| Track {
            split: Some((self.mesh_share, is_mesh)),
            ..track
        };
        let (name, halving) = (
            name_of(algorithm, &Algorithm::NAMES),
            Pattern::Halving { whole: op == Op::AllReduce },
        );
        match algorithm {
            Algorithm::Mesh => (name, vec![mesh]),
            Algorithm::Nhr => {
                (if two_levels { "mesh+nhr" } else { name }, vec![switched(Pattern::Nhr)])
            }
            Algorithm::HalvingDoubling => {
                (if two_levels { "mesh+halving-doubling" } else { name }, vec![switched(halving)])
            }
            Algorithm::Concurrent => {
                (name, vec![split(mesh, true), split(switched(Pattern::Nhr), false)])
            }
        }
    }

    /// One stage for each port that a track uses.
    fn stages(&self, size: Bytes, track: Track) -> impl Iterator<Item = Vec<Stage>> {
        let team = &self.team;
        let share =
            track.split.map_or(1.0, |(share, is_mesh)| if is_mesh { share } else { 1.0 - share });
        // A track has its share of the scratch buffer, as it has of the data.
        let loops = size
            .0
            .div_ceil(self.scratch.0)
            .max(((size.as_f64() * share) as u64).div_ceil(self.longest_loop.0))
            as u32;
        let ports = if track.way == Way::Fabric || self.per_server < team.ranks {
            self.ports.max(1)
        } else {
            1
        };
        (0..ports).map(move |port| {
            let (carrier, by_port) = (team.carrier(track.way, port), move |bytes: Bytes| {
                bytes.share(port as u64, ports as u64)
            });
            if team.op.is_point_to_point() {
                return vec![team.exchange(
                    size,
                    move |bytes| by_port(track.portion(bytes)),
                    loops,
                    carrier,
                )];
            }
            let program = Program::new(
                team.op,
                track.pattern,
                team.ranks / track.per_server,
                track.per_server,
            );
            // It is each rank's own data that is split.
            let portions = match team.op.is_divided() {
                true => Portions::new(&team.division, size, program.parts)
                    .map(|bytes| track.portion(bytes)),
                false => Portions::new(&team.division, track.portion(size), program.parts),
            };
            vec![Stage::Rounds(Arc::new(Steps {
                program,
                portions: portions.map(by_port),
                loops,
                carrier,
            }))]
        })
    }
}

impl Planner for Hccl {
    fn plan(&self, size: Bytes) -> Plan {
        let (algorithm, tracks) = self.choose(size);
        let lanes = self
            .team
            .lanes(size, tracks.iter().flat_map(|&track| self.stages(size, track)).collect());
        Plan {
            algorithm,
            protocol: "plain",
            channels: 0,
            lanes,
            mesh_share: tracks[0].split.map(|(share, _)| share),
            ..Plan::default()
        }
    }

    fn notes(&self) -> &[Note] {
        &self.notes
    }

    fn algorithms(&self) -> Vec<&'static str> {
        self.possible.iter().map(|&algorithm| name_of(algorithm, &Algorithm::NAMES)).collect()
    }
}
