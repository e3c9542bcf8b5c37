//! What NCCL settles when a communicator is made: its channels, its trees and its candidates.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::layout::{self, Layout};
use super::messages::MessageChannels;
use super::nvls::NvlsTuning;
use super::search::MAX_DIRECT_GPUS;
use super::settings::{Allowed, Settings};
use super::topology::{JobFacts, NodeTopology, PathKind};
use super::tuner::{Candidate, Tuner};
use super::vendor::Vendor;
use super::{Channel, Nccl, adapters};
use crate::base::error::{Error, Result, excerpt};
use crate::base::units::TreeId;
use crate::model::algorithm::Algorithm;
use crate::model::catalog::nccl::{Generation, PeerChannels, Rules, TuningModel};
use crate::model::catalog::{Catalog, Interconnect, Release};
use crate::model::cluster::{Cluster, Host};
use crate::model::operation::{Division, Op, Operator};
use crate::model::routing::Router;
use crate::model::scenario::Case;
use crate::model::scenario::CpuKind;
use crate::sim::library::{Note, check_pairs};
use crate::sim::schedule::Protocol;
use crate::sim::site::Site;
use crate::sim::workload::RankGroup;

/// Uneven parts take a ring for each rank.
const MAX_RANKS_WITH_SPLITS: usize = 256;

impl Nccl {
    /// One communicator, tuned for each of some calls that differ only in their operation.
    pub fn for_calls(
        calls: &[Cow<Case>],
        group: &RankGroup,
        site: &mut Site,
        catalog: &Catalog,
    ) -> Result<Vec<Self>> {
        let Some(case) = calls.first() else { return Ok(Vec::new()) };
        calls.iter().try_for_each(|call| check_limits(call, group.rank_count))?;
        let Site { cluster, router, .. } = site;
        let library = &case.setup.library;
        let tuning = &*catalog.tuning(&library.name, library.release)?;
        let rules = &tuning.rules;
        let nodes = layout::nodes_of(group.ranks(), cluster).count();
        let kinds: BTreeSet<usize> =
            group.ranks().iter().map(|&(node, _)| cluster.hosts.kind(node, 0)).collect();
        let hosts: Vec<&Host> = kinds.into_iter().map(|kind| &cluster.hosts.kinds[kind]).collect();
        let generations = hosts
            .iter()
            .map(|host| tuning.generation_of(&host.node.gpu.family))
            .collect::<Result<Vec<_>>>()?;
        let generation = *generations
            .iter()
            .min_by_key(|generation| *generation.capability)
            .expect("a job has a node");
        let vendor = Vendor::of(case, nodes, group.ranks().len(), catalog);
        let defaults = vendor.env(case);
        let read_settings = |call: &Cow<Case>| {
            let mut notes = general_notes(call);
            let mut settings = Settings::read(call, rules, &defaults, &mut notes)?;
            settings.sockets |= hosts.iter().any(|host| host.sockets);
            Ok((settings, notes))
        };
        // They differ only in the algorithms and protocols that they allow.
        let by_call = calls.iter().map(read_settings).collect::<Result<Vec<_>>>()?;
        let settings = by_call[0].0.clone();
        let mut notes = Vec::new();
        let health = &adapters::health(group.ranks(), cluster);
        let job = JobFacts { nodes, settings: &settings, tuning, health };
        let layout = Layout::new(group.ranks(), cluster, job, &mut notes)?;
        let asker = calls.iter().zip(&by_call).find(|(call, own)| asks_for_collnet(call, &own.0));
        let trees = match asker.filter(|_| nodes > 1) {
            Some((call, own)) => sharp_trees(call, group, &own.0, (&layout, cluster), router),
            None => Ok(BTreeMap::new()),
        };
        let sharp_trees = trees.unwrap_or_else(|why| {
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
        let nvls = NvlsTuning::new(&layout, generation, rules, &settings, has_nvls);
        let least_channels = if *rules.nvls_raises_channels { nvls.channels } else { 0 };
        let channels = run_channels(&layout, !sharp_trees.is_empty(), generation, rules, &settings);
        let channels: Vec<Channel> =
            channels.iter().copied().cycle().take(channels.len().max(least_channels)).collect();
        let untuned = Self {
            op: case.op,
            division: Division::Even,
            message_channels: MessageChannels::new(
                &hosts[0].node,
                tuning,
                &layout,
                &settings,
                channels.len(),
            ),
            settings,
            layout: Arc::new(layout),
            conditions: layout::nodes_of(group.ranks(), cluster)
                .map(|ranks| crate::sim::library::sample::condition(ranks, cluster))
                .collect(),
            channels,
            nvls,
            table: Vec::new(),
            sharp_trees,
            candidates: Vec::new(),
            notes,
        };
        let are_alike = generations.iter().all(|other| *other.capability == *generation.capability);
        let tune = |(call, (settings, notes)): (&Cow<Case>, (Settings, Vec<Note>))| {
            let mut nccl = Self {
                op: call.op,
                division: call.division.clone(),
                settings,
                notes: [notes, untuned.notes.clone()].concat(),
                ..untuned.clone()
            };
            if call.op.is_point_to_point() {
                nccl.note_on_messages(call, rules);
            } else {
                nccl.table = vendor.table(call.op, &nccl.settings)?;
                if !call.division.is_even()
                    || !nccl.layout.topologies().all(NodeTopology::all_nvlink)
                {
                    nccl.table.clear();
                }
                let lists_ll128 = nccl.table.iter().any(|own| own.protocol == Protocol::LL128);
                let mut ll128 = nccl.algorithms_safe_for_ll128(generation);
                ll128.retain(|_| (*rules.ll128 || lists_ll128) && are_alike);
                let declared = vendor.declared_latency(call).filter(|_| !nccl.settings.sockets);
                let tuner = nccl.tuner(call, hosts[0], tuning, generation);
                nccl.tune(call, Tuner { nic_latency: declared.unwrap_or(0.0), ..tuner }, &ll128)?;
            }
            Ok(nccl)
        };
        calls.iter().zip(by_call).map(tune).collect()
    }

    fn tune(&mut self, case: &Case, tuner: Tuner, ll128: &[Algorithm]) -> Result<()> {
        let tuned = match case.op {
            Op::AllGather if !case.division.is_even() => Op::Broadcast,
            Op::ReduceScatter if !case.division.is_even() => Op::Reduce,
            op => op,
        };
        let possible = tuner.candidates(tuned);
        self.candidates = match self.permitted(possible.clone(), ll128) {
            Err(_) if *tuner.tuning.rules.falls_back_to_ring && case.algorithm.is_none() => {
                self.notes.push(Note::remark(format!(
                    "NCCL_ALGO allows nothing for {}, so this release falls back to Ring",
                    case.op.name()
                )));
                self.settings.algorithms = None;
                let rings = possible.into_iter().filter(|own| own.algorithm == Algorithm::Ring);
                self.permitted(rings.collect(), ll128)?
            }
            permitted => permitted?,
        };
        Ok(())
    }

    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel; include/device.h, ncclNvlsSupported.
    fn tuner<'a>(
        &self,
        case: &Case,
        host: &Host,
        tuning: &'a TuningModel,
        generation: &'a Generation,
    ) -> Tuner<'a> {
        let graphs = self.layout.tuned_graphs();
        let node = &host.node;
        let gpus = self.layout.widest();
        let element = case.data_type;
        let operator = case.operator;
        let has_sharp = !self.sharp_trees.is_empty() && operator != Operator::Product;
        // An NVSwitch sums most types, and compares only integers and half-size floats.
        let switch_can = match operator {
            _ if !case.op.reduces() => true,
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
        Tuner {
            tuning,
            generation,
            cpu: &tuning.cpu[&node.cpu],
            nodes: self.layout.nodes(),
            gpus,
            ranks: self.layout.ranks(),
            nic_latency: 0.0,
            is_arm: node.cpu_kind() == CpuKind::Arm,
            pat: self.settings.pat,
            channels: self.channels.len(),
            nvlink: graphs.on_nvlink,
            // Before Hopper, NCCL has no other pattern.
            balanced_tree: graphs.chains.is_balanced
                || (gpus > 1 && !generation.is_hopper_or_later()),
            one_ring_order: graphs.has_one_order,
            all_are_heads: graphs.heads.len() == gpus && self.layout.width.is_some(),
            ring: graphs.ring,
            tree: graphs.tree,
            nvls: (self.nvls.channels > 0 && switch_can).then_some(graphs.nvls),
            collnet_direct: (has_sharp
                && node.interconnect == Interconnect::NvSwitch
                && gpus <= MAX_DIRECT_GPUS)
                .then_some(graphs.collnet_direct),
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
            self.notes.push(Note::remark("in a job this large NCCL uses one channel for each network peer; NCCL_NCHANNELS_PER_NET_PEER raises that"));
        }
    }

    /// The candidates that the hardware and the user's settings leave.
    /// NCCL 2.27.7, enqueue.cc, updateCollCostTable.
    fn permitted(
        &mut self,
        mut candidates: Vec<Candidate>,
        ll128: &[Algorithm],
    ) -> Result<Vec<Candidate>> {
        let op = self.op.name();
        let nodes = self.layout.nodes();
        if let Some(allowed) = &self.settings.algorithms {
            let falls_back = nodes > 1
                && self.sharp_trees.is_empty()
                && allowed.choices.iter().all(|choice| choice.needs_sharp());
            if candidates.iter().any(|candidate| allowed.choices.contains(&candidate.algorithm)) {
                candidates.retain(|candidate| allowed.choices.contains(&candidate.algorithm));
            } else if !falls_back || allowed.choices.is_empty() {
                let mut possible: Vec<&str> =
                    candidates.iter().map(|c| c.algorithm.name()).collect();
                possible.dedup();
                let asked = excerpt(&allowed.setting.value);
                let gpus = self.layout.widest();
                let message = format!(
                    "NCCL cannot run {op} by `{asked}` on {nodes} x {gpus} of these GPUs; it can by {}",
                    possible.join(", ")
                );
                return Err(Error::bad_input(message).at(&allowed.setting.origin));
            }
        }
        let Some(allowed) = &self.settings.protocols else {
            candidates
                .retain(|own| own.protocol != Protocol::LL128 || ll128.contains(&own.algorithm));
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
    /// NCCL 2.27.7, graph/tuning.cc, ncclTopoTuneModel.
    fn algorithms_safe_for_ll128(&self, generation: &Generation) -> Vec<Algorithm> {
        let worst = if generation.is_hopper_or_later() { PathKind::Pxn } else { PathKind::Pxb };
        let is_safe = |algorithm: &Algorithm| {
            self.layout.views.iter().all(|layout::View { topology, graphs }| {
                let stays_close = |ring: &super::search::ChannelPath| {
                    let first = ring.order[0];
                    let last = ring.order[ring.order.len() - 1];
                    topology.nics[ring.nics[0]].direct[first].kind <= worst
                        && topology.nics[ring.nics[1]].best[last].kind <= worst
                };
                graphs.on_nvlink
                    && match algorithm {
                        _ if topology.nodes == 1 => true,
                        Algorithm::Ring => graphs.rings.iter().all(stays_close),
                        _ => graphs.chains.worst_path(topology) <= worst,
                    }
            })
        };
        [Algorithm::Tree, Algorithm::Ring].into_iter().filter(is_safe).collect()
    }
}

fn check_limits(case: &Case, ranks: usize) -> Result<()> {
    if case.division.is_even() {
        Ok(())
    } else if case.op.is_exchange() {
        check_pairs("an uneven alltoall", ranks)
    } else if ranks > MAX_RANKS_WITH_SPLITS {
        Err(Error::unsupported(format!(
            "`splits` in {} past the limit of {MAX_RANKS_WITH_SPLITS} GPUs",
            case.setup.library.name
        )))
    } else {
        Ok(())
    }
}

fn asks_for_collnet(case: &Case, settings: &Settings) -> bool {
    let needs_sharp =
        |allowed: &Allowed<Algorithm>| allowed.choices.iter().all(|own| own.needs_sharp());
    !case.op.is_point_to_point()
        && (settings.collnet || settings.algorithms.as_ref().is_some_and(needs_sharp))
}

/// A tree for each NIC of a chain or a head; or why there are none.
/// NCCL 2.27.7, init.cc, initTransportsRank.
fn sharp_trees(
    case: &Case,
    group: &RankGroup,
    settings: &Settings,
    (layout, cluster): (&Layout, &Cluster),
    router: &mut Router,
) -> std::result::Result<BTreeMap<usize, TreeId>, String> {
    // Naming a CollNet algorithm in a case enables CollNet; NCCL_ALGO alone does not.
    let is_enabled = settings.collnet || case.algorithm.is_some();
    let nodes_differ = layout.views.iter().any(|view| view.graphs.rings != layout.graphs(0).rings);
    let is_too_small = layout.nodes() < settings.collnet_least_nodes;
    let obstacles = [
        (!case.setup.fabric.sharp, "this fabric has none"),
        (!is_enabled, "NCCL_COLLNET_ENABLE is not 1"),
        (!case.setup.library.net_plugin, "NCCL has no network plugin"),
        (settings.sockets, "NCCL is using sockets"),
        (nodes_differ, "the nodes differ"),
        (is_too_small, "the job is smaller than NCCL_COLLNET_NODE_THRESHOLD"),
    ];
    if let Some((_, why)) = obstacles.into_iter().find(|obstacle| obstacle.0) {
        return Err(why.into());
    }
    let graphs = layout.graphs(0);
    let of_heads = graphs.heads.iter().flat_map(|head| head.nics.iter().copied());
    let nics: BTreeSet<usize> =
        graphs.chains.paths.iter().map(|path| path.nics[0]).chain(of_heads).collect();
    let members = |&nic: &usize| {
        let endpoint = |(node, ranks): (usize, &[crate::base::units::Place])| {
            let nic = &layout.topology(node).nics[nic];
            (
                ranks.chunk_by(|a, b| a.0 == b.0).nth(nic.beside.host).expect("a NIC is on a host")
                    [0]
                .0,
                nic.id,
            )
        };
        layout::nodes_of(group.ranks(), cluster).enumerate().map(endpoint).collect()
    };
    let trees = router
        .lay_trees(&nics.iter().map(members).collect::<Vec<_>>(), &case.setup.fabric.transport)?;
    Ok(nics.into_iter().zip(trees).collect())
}

/// The channels that run: each of the search's twice, once for each tree, then as the limits say.
/// NCCL 2.27.7, graph/connect.cc, ncclTopoPostset.
fn run_channels(
    layout: &Layout,
    collnet: bool,
    generation: &Generation,
    rules: &Rules,
    settings: &Settings,
) -> Vec<Channel> {
    let graphs = layout.graphs(0);
    let is_lone = layout.nodes() == 1;
    let ways = graphs.ring.channels;
    let both_trees = 2 * graphs.ring.channels;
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
        |index: usize| Channel { path: index % ways, second_tree: index % both_trees >= ways };
    (0..kept).cycle().take(kept.max(settings.least_channels)).map(channel).collect()
}

fn general_notes(case: &Case) -> Vec<Note> {
    let library = &case.setup.library;
    let mut notes = Vec::new();
    let Release(major, minor, _) = library.release.clamp(Release::OLDEST, Release::NEWEST);
    if (major, minor) != (library.release.0, library.release.1) {
        notes.push(Note::remark(format!(
            "NCCL {} is modelled as {major}.{minor}, the nearest release",
            excerpt(&library.version)
        )));
    }
    let fabric = &case.setup.fabric;
    let wants_collnet = library.env.contains_key("NCCL_COLLNET_ENABLE");
    if fabric.sharp
        && case.nodes > 1
        && case.op == Op::AllReduce
        && !wants_collnet
        && case.algorithm.is_none()
    {
        notes.push(Note::remark(
            "the fabric has SHARP, but NCCL uses it only with NCCL_COLLNET_ENABLE=1",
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
