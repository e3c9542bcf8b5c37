//! What NCCL settles when a communicator is made: its channels, its trees and its candidates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::messages::MessageChannels;
use super::search::{self, Graphs};
use super::settings::{MAX_CHANNELS, Settings};
use super::topology::{PathKind, Topology};
use super::tuner::{Algorithm, Candidate, System};
use super::{Channel, Nccl};
use crate::catalog::nccl::Generation;
use crate::catalog::{Catalog, Interconnect};
use crate::cluster::Cluster;
use crate::error::{Error, Result, excerpt, name_of};
use crate::library::{Note, Seat};
use crate::operation::Op;
use crate::routing::Router;
use crate::scenario::Case;
use crate::schedule::Protocol;
use crate::units::TreeId;

/// alltoall has a transfer for every pair of ranks, and each is simulated.
const MOST_ALLTOALL_RANKS: usize = 8192;

impl Nccl {
    pub fn new(
        case: &Case,
        seat: Seat,
        cluster: &Cluster,
        router: &mut Router,
        catalog: &Catalog,
    ) -> Result<Self> {
        if case.op == Op::AllToAll && case.ranks() > MOST_ALLTOALL_RANKS {
            return Err(Error::unsupported(format!(
                "alltoall past the limit of {MOST_ALLTOALL_RANKS} GPUs"
            )));
        }
        let node = &case.setup.node;
        let generation = catalog.nccl.generation_of(&node.gpu.family)?;
        let mut notes = general_notes(case, catalog);
        let settings = Settings::read(case, &mut notes)?;
        let topology =
            Topology::new(case, seat, cluster, &settings, &catalog.nccl, generation, &mut notes)?;
        let mesh = node.interconnect == Interconnect::Mesh && topology.all_nvlink();
        let graphs = Graphs::search(&topology, mesh, settings.cross_nic, generation);
        let sharp_trees = sharp_trees(case, seat, &settings, &topology, &graphs, router)
            .unwrap_or_else(|why| {
                notes.push(Note::remark(format!(
                    "CollNet needs SHARP, but {why}; NCCL falls back to its other algorithms"
                )));
                BTreeMap::new()
            });
        let has_nvls =
            settings.nvls && node.switch_adds() && topology.all_nvlink() && case.gpus.len() > 2;
        let (usual_nvls, blocks) = (
            usize::from(generation.nvls_channels[usize::from(case.nodes > 1)]),
            &settings.thread_blocks,
        );
        let nvls_channels = if has_nvls {
            settings.nvls_channels.unwrap_or(usual_nvls).clamp(*blocks.start(), *blocks.end())
        } else {
            0
        };
        let mut channels =
            run_channels(&graphs, &topology, !sharp_trees.is_empty(), generation, &settings);
        if channels.len() < nvls_channels {
            channels = channels.into_iter().cycle().take(nvls_channels).collect();
            if case.setup.library.release() >= (2, 28) && !case.op.is_point_to_point() {
                notes.push(Note::departure("from 2.28 Ring and Tree no longer get as many channels as NVLS, so they may be slower"));
            }
        }
        let message_channels =
            MessageChannels::new(node, &catalog.nccl, &topology, &settings, channels.len());
        let (op, job, topology, candidates) = (case.op, seat.job, Arc::new(topology), Vec::new());
        let mut nccl = Self {
            op,
            job,
            settings,
            topology,
            graphs,
            channels,
            nvls_channels,
            message_channels,
            sharp_trees,
            candidates,
            notes,
        };
        if op.is_point_to_point() {
            nccl.note_on_messages(case);
        } else {
            nccl.candidates =
                nccl.permitted(nccl.system(case, catalog, generation).candidates(op), generation)?;
        }
        Ok(nccl)
    }

    fn system<'a>(
        &self,
        case: &Case,
        catalog: &'a Catalog,
        generation: &'a Generation,
    ) -> System<'a> {
        let (graphs, node, gpus, has_sharp) =
            (&self.graphs, &case.setup.node, case.gpus.len(), !self.sharp_trees.is_empty());
        System {
            beliefs: &catalog.nccl,
            generation,
            cpu: &catalog.nccl.cpu[&node.platform.cpu],
            nodes: case.nodes,
            gpus,
            channels: self.channels.len(),
            nvlink: self.topology.all_nvlink(),
            balanced_tree: graphs.balanced,
            one_ring_order: graphs.rings.iter().all(|ring| ring.order == graphs.rings[0].order),
            ring: graphs.ring,
            tree: graphs.tree,
            nvls: (self.nvls_channels > 0).then_some(graphs.nvls),
            collnet_direct: (has_sharp && node.interconnect == Interconnect::NvSwitch && gpus <= 8)
                .then_some(graphs.ring),
            collnet_chain: has_sharp.then_some(graphs.tree),
        }
    }

    fn note_on_messages(&mut self, case: &Case) {
        if case.algorithm.is_some() {
            self.notes.push(Note::remark(format!(
                "`algorithm` has no effect on {}, which is plain sends and receives",
                case.op.name()
            )));
        }
        if case.op == Op::SendRecv && case.nodes > 1 && self.message_channels.per_peer == 1 {
            self.notes.push(Note::remark("on this many GPUs NCCL gives a peer one channel; NCCL_NCHANNELS_PER_NET_PEER gives it more"));
        }
    }

    /// The candidates that the hardware and the user's settings leave.
    fn permitted(
        &mut self,
        mut candidates: Vec<Candidate>,
        generation: &Generation,
    ) -> Result<Vec<Candidate>> {
        let (op, nodes) = (self.op.name(), self.topology.nodes);
        if let Some(allowed) = &self.settings.algorithms {
            let falls_back = nodes > 1
                && self.sharp_trees.is_empty()
                && allowed.choices.iter().all(|choice| choice.needs_sharp());
            if candidates.iter().any(|candidate| allowed.choices.contains(&candidate.algorithm)) {
                candidates.retain(|candidate| allowed.choices.contains(&candidate.algorithm));
            } else if allowed.choices.contains(&Algorithm::Pat) {
                return Err(Error::unsupported("NCCL's PAT algorithm").at(&allowed.setting.origin));
            } else if !falls_back || allowed.choices.is_empty() {
                let mut possible: Vec<&str> =
                    candidates.iter().map(|c| name_of(c.algorithm, &Algorithm::NAMES)).collect();
                possible.dedup();
                let (asked, gpus) = (excerpt(&allowed.setting.value), self.topology.gpus.len());
                let message = format!(
                    "NCCL cannot run {op} by `{asked}` on {nodes} x {gpus} of these GPUs; it can by {}",
                    possible.join(", ")
                );
                return Err(Error::bad_input(message).at(&allowed.setting.origin));
            }
        }
        let Some(allowed) = &self.settings.protocols else {
            let ll128 = self.ll128_is_safe(generation);
            candidates.retain(|candidate| ll128 || candidate.protocol != Protocol::LL128);
            return Ok(candidates);
        };
        candidates.retain(|candidate| allowed.choices.contains(&candidate.protocol));
        if candidates.is_empty() {
            let message = format!(
                "NCCL_PROTO leaves no protocol by which the allowed algorithms can run {op}"
            );
            return Err(Error::bad_input(message).at(&allowed.setting.origin));
        }
        Ok(candidates)
    }

    /// LL128 relies on 128-byte writes arriving whole, which only some paths promise.
    fn ll128_is_safe(&self, generation: &Generation) -> bool {
        let worst = if generation.is_hopper_or_later() { PathKind::Pxn } else { PathKind::Pxb };
        let nics = &self.topology.nics;
        let stays_close = |ring: &search::Channel| {
            nics[ring.nics[0]].direct[ring.order[0]].kind <= worst
                && nics[ring.nics[1]].best[ring.order[ring.order.len() - 1]].kind <= worst
        };
        self.topology.all_nvlink()
            && (self.topology.nodes == 1 || self.graphs.rings.iter().all(stays_close))
    }
}

/// A tree for each NIC by which a channel enters, if CollNet is asked for; or why there are none.
fn sharp_trees(
    case: &Case,
    seat: Seat,
    settings: &Settings,
    topology: &Topology,
    graphs: &Graphs,
    router: &mut Router,
) -> std::result::Result<BTreeMap<usize, TreeId>, String> {
    let only_collnet = settings
        .algorithms
        .as_ref()
        .is_some_and(|allowed| allowed.choices.iter().all(|choice| choice.needs_sharp()));
    // Naming a CollNet algorithm in a case asks for CollNet; NCCL_ALGO alone does not.
    let enabled = settings.collnet || (only_collnet && case.algorithm.is_some());
    if case.nodes == 1 || case.op.is_point_to_point() || !(enabled || only_collnet) {
        return Ok(BTreeMap::new());
    }
    let lack = match () {
        () if !case.setup.fabric.sharp => Some("this fabric has none"),
        () if !enabled => Some("NCCL_COLLNET_ENABLE is not 1"),
        () if !case.setup.library.net_plugin => Some("NCCL has no network plugin"),
        () if settings.sockets => Some("NCCL is using sockets"),
        () if case.nodes < settings.collnet_least_nodes => {
            Some("the job is smaller than NCCL_COLLNET_NODE_THRESHOLD")
        }
        () => None,
    };
    lack.map_or(Ok(()), Err)?;
    let nics: BTreeSet<usize> = graphs.rings.iter().map(|ring| ring.nics[0]).collect();
    let members =
        |&nic: &usize| seat.nodes.iter().map(|&node| (node, topology.nics[nic].id)).collect();
    let trees = router
        .lay_trees(&nics.iter().map(members).collect::<Vec<_>>(), &case.setup.fabric.transport)?;
    Ok(nics.into_iter().zip(trees).collect())
}

/// The channels that run: each of the search's twice, once for each tree, then as the limits say.
fn run_channels(
    graphs: &Graphs,
    topology: &Topology,
    collnet: bool,
    generation: &Generation,
    settings: &Settings,
) -> Vec<Channel> {
    let (ways, both_trees) = (graphs.ring.channels, 2 * graphs.ring.channels);
    let mut count = both_trees;
    if collnet && graphs.tree.inside > graphs.tree.net && topology.gpus.len() > 1 {
        count += count / 2;
    }
    if generation.is_hopper_or_later()
        && topology.nodes > 1
        && graphs.ring.inside > 45.0
        && count < 16
    {
        count *= 2;
    }
    let kept = count.min(settings.most_channels);
    let channel =
        |index: usize| Channel { way: index % ways, second_tree: index % both_trees >= ways };
    (0..kept)
        .cycle()
        .take(kept.max(settings.least_channels).min(MAX_CHANNELS))
        .map(channel)
        .collect()
}

fn general_notes(case: &Case, catalog: &Catalog) -> Vec<Note> {
    let (library, node) = (&case.setup.library, &case.setup.node);
    let mut notes = Vec::new();
    if library.release() != (2, 27) {
        let (version, modelled) = (excerpt(&library.version), &catalog.library["nccl"].version);
        notes.push(Note::remark(format!("NCCL {version} is modelled as {modelled}")));
    }
    if library.release() >= (2, 29) && case.nodes > 1 && case.op.is_point_to_point() {
        notes.push(Note::departure(
            "from 2.29 NCCL gives a network peer more channels, so it may beat this prediction",
        ));
    }
    if library.release() >= (2, 23)
        && case.gpus.len() == 1
        && matches!(case.op, Op::AllGather | Op::ReduceScatter)
    {
        notes.push(Note::remark("PAT is not modelled; NCCL may choose it for small and middling sizes with one GPU a node"));
    }
    let (fabric, wants_collnet) =
        (&case.setup.fabric, library.env.contains_key("NCCL_COLLNET_ENABLE"));
    if fabric.sharp
        && case.nodes > 1
        && case.op == Op::AllReduce
        && !wants_collnet
        && case.algorithm.is_none()
    {
        notes.push(Note::remark(
            "the fabric has SHARP, but NCCL uses it only with NCCL_COLLNET_ENABLE=1",
        ));
    } else if fabric.sharp && wants_collnet && matches!(case.op, Op::AllGather | Op::ReduceScatter)
    {
        notes.push(Note::remark(
            "SHARP is modelled for all_reduce alone; it saves no bytes in this operation",
        ));
    }
    let plain = ["NCCL_IB_DISABLE", "NCCL_P2P_DISABLE"]
        .into_iter()
        .find(|name| library.env.get(*name).is_some_and(|setting| setting.value != "0"));
    notes.extend(plain.map(|name| Note::departure(format!("no measured system ran with {name}"))));
    if node.gpu.library != "nccl" {
        notes.push(Note::departure(format!(
            "{} normally runs {}, not NCCL",
            node.gpu_name, node.gpu.library
        )));
    }
    let links = node.gpu.links.as_ref().map_or(0, |links| usize::from(**links));
    if node.interconnect == Interconnect::Mesh && links + 1 < node.gpus {
        notes.push(Note::remark(format!(
            "{links} links cannot join {} GPUs directly; they are shared evenly as a full mesh",
            node.gpus
        )));
    }
    notes
}
