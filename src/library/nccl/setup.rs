//! What NCCL settles when a communicator is made: its channels, its trees and its candidates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::layout::{self, Layout};
use super::messages::MessageChannels;
use super::settings::Settings;
use super::topology::{Job, PathKind};
use super::tuner::{Algorithm, Candidate, System};
use super::{Channel, Nccl, adapters};
use crate::catalog::nccl::{Beliefs, Generation, PeerChannels, Rules};
use crate::catalog::{Catalog, Interconnect, Release};
use crate::cluster::{Cluster, Host};
use crate::error::{Error, Result, excerpt, name_of};
use crate::library::{Note, Seat, check_pairs};
use crate::operation::{Op, Operator};
use crate::routing::Router;
use crate::scenario::Case;
use crate::schedule::Protocol;
use crate::units::{Bytes, TreeId};

/// Uneven parts take a ring for each rank.
const MOST_RANKS_WITH_SPLITS: usize = 256;

impl Nccl {
    pub fn new(
        case: &Case,
        seat: Seat,
        cluster: &Cluster,
        router: &mut Router,
        catalog: &Catalog,
        mut notes: Vec<Note>,
    ) -> Result<Self> {
        let (op, library) = (case.op, &case.setup.library);
        if op.is_exchange() && !case.division.is_even() {
            check_pairs("an uneven alltoall", seat.ranks.len())?;
        } else if !op.is_exchange()
            && !case.division.is_even()
            && seat.ranks.len() > MOST_RANKS_WITH_SPLITS
        {
            return Err(Error::unsupported(format!(
                "`splits` in {} past the limit of {MOST_RANKS_WITH_SPLITS} GPUs",
                library.name
            )));
        }
        let beliefs = &*catalog.beliefs(&library.name, library.release)?;
        let (rules, nodes) = (&beliefs.rules, layout::nodes_of(seat.ranks, cluster).count());
        let kinds: BTreeSet<usize> =
            seat.ranks.iter().map(|&(node, _)| cluster.hosts.kind(node, 0)).collect();
        let hosts: Vec<&Host> = kinds.into_iter().map(|kind| &cluster.hosts.kinds[kind]).collect();
        let generations = hosts
            .iter()
            .map(|host| beliefs.generation_of(&host.node.gpu.family))
            .collect::<Result<Vec<_>>>()?;
        let generation = *generations
            .iter()
            .min_by_key(|generation| *generation.capability)
            .expect("a job has a node");
        notes.extend(general_notes(case));
        let mut settings = Settings::read(case, rules, &mut notes)?;
        settings.sockets |= hosts.iter().any(|host| host.sockets);
        let job = Job {
            nodes,
            settings: &settings,
            beliefs,
            health: &adapters::health(seat.ranks, cluster),
        };
        let layout = Layout::new(seat.ranks, cluster, job, &mut notes)?;
        let sharp_trees = sharp_trees(case, seat, &settings, (&layout, cluster), router)
            .unwrap_or_else(|why| {
                notes.push(Note::remark(format!(
                    "CollNet needs SHARP, but {why}; NCCL falls back to its other algorithms"
                )));
                BTreeMap::new()
            });
        let has_nvls = settings.nvls
            && hosts.iter().all(|host| host.nvls)
            && layout.topologies().all(|topology| {
                topology.all_nvlink() && topology.gpus.len() >= (*rules.nvls_least_gpus).into()
            });
        let (usual_nvls, blocks) = (
            usize::from(generation.nvls_channels[usize::from(nodes > 1)]),
            &settings.thread_blocks,
        );
        let nvls_channels = if has_nvls {
            settings.nvls_channels.unwrap_or(usual_nvls).clamp(*blocks.start(), *blocks.end())
        } else {
            0
        };
        let least_channels = if *rules.nvls_raises_channels { nvls_channels } else { 0 };
        let channels = run_channels(&layout, !sharp_trees.is_empty(), generation, rules, &settings);
        let channels: Vec<Channel> =
            channels.iter().copied().cycle().take(channels.len().max(least_channels)).collect();
        let mut nccl = Self {
            op,
            job: seat.job,
            division: case.division.clone(),
            message_channels: MessageChannels::new(
                &hosts[0].node,
                beliefs,
                &layout,
                &settings,
                channels.len(),
            ),
            settings,
            layout: Arc::new(layout),
            conditions: layout::nodes_of(seat.ranks, cluster)
                .map(|ranks| layout::condition(ranks, cluster))
                .collect(),
            channels,
            nvls_channels,
            nvls_tree_chunk: Bytes::kib(
                rules.nvls_tree_chunks[usize::from(nodes >= 4)].get().into(),
            ),
            sharp_trees,
            candidates: Vec::new(),
            notes,
        };
        if op.is_point_to_point() {
            nccl.note_on_messages(case, rules);
            return Ok(nccl);
        }
        let tuned = match op {
            Op::AllGather if !case.division.is_even() => Op::Broadcast,
            Op::ReduceScatter if !case.division.is_even() => Op::Reduce,
            _ => op,
        };
        let are_alike = generations.iter().all(|other| *other.capability == *generation.capability);
        let ll128 = *rules.ll128 && are_alike && nccl.ll128_is_safe(generation);
        let possible = nccl.system(case, hosts[0], beliefs, generation).candidates(tuned);
        nccl.candidates = match nccl.permitted(possible.clone(), ll128) {
            Err(_) if *rules.falls_back_to_ring && case.algorithm.is_none() => {
                nccl.notes.push(Note::remark(format!(
                    "NCCL_ALGO allows nothing for {}, so this release falls back to Ring",
                    op.name()
                )));
                nccl.settings.algorithms = None;
                let rings = possible.into_iter().filter(|own| own.algorithm == Algorithm::Ring);
                nccl.permitted(rings.collect(), ll128)?
            }
            permitted => permitted?,
        };
        Ok(nccl)
    }

    fn system<'a>(
        &self,
        case: &Case,
        host: &Host,
        beliefs: &'a Beliefs,
        generation: &'a Generation,
    ) -> System<'a> {
        let (graphs, node, gpus) = (self.layout.graphs(0), &host.node, self.layout.widest());
        let (element, operator) = (case.data_type, case.operator);
        let has_sharp = !self.sharp_trees.is_empty() && operator != Operator::Product;
        // An NVSwitch sums most types, and compares only integers and half-size floats.
        let switch_can = match operator {
            _ if !case.op.adds() => true,
            Operator::Sum => element.bytes >= 4 || (element.is_float && element.bytes == 2),
            Operator::Minimum | Operator::Maximum => {
                if element.is_float {
                    element.bytes == 2
                } else {
                    element.bytes >= 4
                }
            }
            Operator::Product | Operator::Average => false,
        };
        let declared = host.rails.link.declared_latency.as_ref().filter(|_| !self.settings.sockets);
        System {
            beliefs,
            generation,
            cpu: &beliefs.cpu[&node.cpu],
            nodes: self.layout.nodes(),
            gpus,
            ranks: self.layout.ranks(),
            nic_latency: declared.map_or(0.0, |latency| **latency),
            is_arm: node.cpu == "arm",
            pat: self.settings.pat,
            channels: self.channels.len(),
            nvlink: graphs.on_nvlink,
            balanced_tree: graphs.balanced,
            one_ring_order: graphs.rings.iter().all(|ring| ring.order == graphs.rings[0].order),
            ring: graphs.ring,
            tree: graphs.tree,
            nvls: (self.nvls_channels > 0 && switch_can).then_some(graphs.nvls),
            collnet_direct: (has_sharp && node.interconnect == Interconnect::NvSwitch && gpus <= 8)
                .then_some(graphs.ring),
            collnet_chain: has_sharp.then_some(graphs.tree),
        }
    }

    fn note_on_messages(&mut self, case: &Case, rules: &Rules) {
        if case.algorithm.is_some() {
            self.notes.push(Note::remark(format!(
                "`algorithm` has no effect on {}, which is plain sends and receives",
                case.op.name()
            )));
        }
        if case.op == Op::SendRecv
            && self.layout.nodes() > 1
            && self.message_channels.per_peer == 1
            && !matches!(*rules.peer_channels, PeerChannels::Two)
        {
            self.notes.push(Note::remark("on this many GPUs NCCL gives a peer one channel; NCCL_NCHANNELS_PER_NET_PEER gives it more"));
        }
    }

    /// The candidates that the hardware and the user's settings leave.
    fn permitted(&mut self, mut candidates: Vec<Candidate>, ll128: bool) -> Result<Vec<Candidate>> {
        let (op, nodes) = (self.op.name(), self.layout.nodes());
        if let Some(allowed) = &self.settings.algorithms {
            let falls_back = nodes > 1
                && self.sharp_trees.is_empty()
                && allowed.choices.iter().all(|choice| choice.needs_sharp());
            if candidates.iter().any(|candidate| allowed.choices.contains(&candidate.algorithm)) {
                candidates.retain(|candidate| allowed.choices.contains(&candidate.algorithm));
            } else if !falls_back || allowed.choices.is_empty() {
                let mut possible: Vec<&str> =
                    candidates.iter().map(|c| name_of(c.algorithm, &Algorithm::NAMES)).collect();
                possible.dedup();
                let (asked, gpus) = (excerpt(&allowed.setting.value), self.layout.widest());
                let message = format!(
                    "NCCL cannot run {op} by `{asked}` on {nodes} x {gpus} of these GPUs; it can by {}",
                    possible.join(", ")
                );
                return Err(Error::bad_input(message).at(&allowed.setting.origin));
            }
        }
        let Some(allowed) = &self.settings.protocols else {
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
        self.layout.views.iter().all(|layout::View { topology, graphs }| {
            let stays_close = |ring: &super::search::Channel| {
                let (first, last) = (ring.order[0], ring.order[ring.order.len() - 1]);
                topology.nics[ring.nics[0]].direct[first].kind <= worst
                    && topology.nics[ring.nics[1]].best[last].kind <= worst
            };
            graphs.on_nvlink && (topology.nodes == 1 || graphs.rings.iter().all(stays_close))
        })
    }
}

/// A tree for each NIC by which a channel enters, if CollNet is asked for; or why there are none.
fn sharp_trees(
    case: &Case,
    seat: Seat,
    settings: &Settings,
    (layout, cluster): (&Layout, &Cluster),
    router: &mut Router,
) -> std::result::Result<BTreeMap<usize, TreeId>, String> {
    let only_collnet = settings
        .algorithms
        .as_ref()
        .is_some_and(|allowed| allowed.choices.iter().all(|choice| choice.needs_sharp()));
    // Naming a CollNet algorithm in a case asks for CollNet; NCCL_ALGO alone does not.
    let enabled = settings.collnet || (only_collnet && case.algorithm.is_some());
    if layout.nodes() == 1 || case.op.is_point_to_point() || !(enabled || only_collnet) {
        return Ok(BTreeMap::new());
    }
    let lack = match () {
        () if !case.setup.fabric.sharp => Some("this fabric has none"),
        () if !enabled => Some("NCCL_COLLNET_ENABLE is not 1"),
        () if !case.setup.library.net_plugin => Some("NCCL has no network plugin"),
        () if settings.sockets => Some("NCCL is using sockets"),
        () if layout.views.iter().any(|view| view.graphs.rings != layout.graphs(0).rings) => {
            Some("the nodes differ")
        }
        () if layout.nodes() < settings.collnet_least_nodes => {
            Some("the job is smaller than NCCL_COLLNET_NODE_THRESHOLD")
        }
        () => None,
    };
    lack.map_or(Ok(()), Err)?;
    let nics: BTreeSet<usize> = layout.graphs(0).rings.iter().map(|ring| ring.nics[0]).collect();
    let members = |&nic: &usize| {
        let endpoint = |(node, ranks): (usize, &[crate::units::Place])| {
            let nic = &layout.topology(node).nics[nic];
            (
                ranks.chunk_by(|a, b| a.0 == b.0).nth(nic.beside.host).expect("a NIC is on a host")
                    [0]
                .0,
                nic.id,
            )
        };
        layout::nodes_of(seat.ranks, cluster).enumerate().map(endpoint).collect()
    };
    let trees = router
        .lay_trees(&nics.iter().map(members).collect::<Vec<_>>(), &case.setup.fabric.transport)?;
    Ok(nics.into_iter().zip(trees).collect())
}

/// The channels that run: each of the search's twice, once for each tree, then as the limits say.
fn run_channels(
    layout: &Layout,
    collnet: bool,
    generation: &Generation,
    rules: &Rules,
    settings: &Settings,
) -> Vec<Channel> {
    let (graphs, is_lone) = (layout.graphs(0), layout.nodes() == 1);
    let (ways, both_trees) = (graphs.ring.channels, 2 * graphs.ring.channels);
    let mut count = both_trees;
    if collnet && graphs.tree.inside > graphs.tree.net && layout.widest() > 1 {
        count += count / 2;
    }
    if generation.is_hopper_or_later()
        && !is_lone
        && graphs.ring.inside > 45.0
        && count < (*rules.doubles_below).into()
    {
        count *= 2;
    }
    count *= (usize::from(rules.repeats_up_to[usize::from(!is_lone)]) / count).max(1);
    let kept = count.min(settings.most_channels);
    let channel =
        |index: usize| Channel { way: index % ways, second_tree: index % both_trees >= ways };
    (0..kept).cycle().take(kept.max(settings.least_channels)).map(channel).collect()
}

fn general_notes(case: &Case) -> Vec<Note> {
    let (library, mut notes) = (&case.setup.library, Vec::new());
    let Release(major, minor, _) = library.release.clamp(Release::OLDEST, Release::NEWEST);
    if (major, minor) != (library.release.0, library.release.1) {
        notes.push(Note::remark(format!(
            "NCCL {} is modelled as {major}.{minor}, the nearest release",
            excerpt(&library.version)
        )));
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
    if case.setup.node.gpu.family == "mlu" {
        notes.push(Note::departure(
            "Cambricon's CNCL is not modelled; NCCL's plan stands in for it",
        ));
    }
    notes
}
