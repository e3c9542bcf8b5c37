//! Which shortcut the flow engine may take, if any.

use rustc_hash::FxHashMap;

use crate::base::units::{NicId, NodeId};
use crate::model::cluster::Pod;
use crate::model::routing::Router;
use crate::model::scenario::{Case, LibraryKind, Routing, Shortcuts};
use crate::sim::library::Shortcut;
use crate::sim::site::Site;
use crate::sim::workload::PlacedCase;

/// The rounds of the two runs from which a sampled call's time is drawn.
pub const SAMPLED_ROUNDS: [usize; 2] = [2, 8];
/// So many GPUs stand for all where packets are spread evenly.
const RANKS_IN_AN_EVEN_SAMPLE: usize = 8;
/// Hashing needs many flows to show its collisions: for an answer, and for the trial of a fault.
const RANKS_IN_A_HASHED_SAMPLE: [usize; 2] = [128, 32];
/// The most that is run exactly, in plain transfers: half a second's where a shortcut is within 2%,
/// some seconds' where it is within 10%, and minutes' where dead links put it further out.
const MAX_EXACT_COST: [f64; 3] = [270e3, 4.5e6, 70e6];
/// Flows that collide all finish at different times, so each costs as much as so many plain ones:
/// on static routes, and on hashed ones, which run under several seeds.
const COST_OF_A_STATIC_TRANSFER: f64 = 16.0;
const COST_OF_A_HASHED_TRANSFER: f64 = 60.0;
/// One that is spread where there are no pools loads every link that it may take.
const COST_OF_A_SPREAD_TRANSFER: f64 = 16.0;
/// Under UGAL a call is run with several shares of detours.
const COST_OF_DETOURS: f64 = 5.0;
/// About how many transfers a rank has in the trees of one call; rings have fewer.
const HOPS_OF_A_RANK: f64 = 90.0;
/// Smaller calls are quick as they are.
const MIN_RANKS_FOR_SYMMETRY: usize = 65;
/// On more NICs than this, following each share of traffic round dead links takes too long.
/// The larger limit is for routing whose pools would be over 5% off.
const MAX_NICS_UNPOOLED: [usize; 2] = [8192, 2048];

/// Whether each pod's live uplinks are to be taken as one link, though some are down or slow.
pub fn pools_damage(cases: &[PlacedCase], router: &Router) -> bool {
    let allows = |placed: &PlacedCase| match placed.case.shortcuts {
        Shortcuts::Sample => true,
        Shortcuts::Auto => {
            let is_evened_out = router.evens_out_damage();
            let cost = (placed.case.ranks() as f64).powi(2) * COST_OF_A_SPREAD_TRANSFER;
            let is_costly_exchange = placed.case.op.is_exchange()
                && router.routing.is_per_packet()
                && cost > MAX_EXACT_COST[if is_evened_out { 1 } else { 2 }];
            is_costly_exchange
                || router.fabric.nic_count() > MAX_NICS_UNPOOLED[usize::from(is_evened_out)]
        }
        Shortcuts::None => false,
    };
    cases.iter().all(allows) && router.is_damaged()
}

/// Its traffic must take another plane, which a share of its uplinks cannot show.
fn has_cut_off_pod(router: &Router) -> bool {
    let mut pods = router.fabric.pods.iter().enumerate();
    router.is_damaged()
        && pods.any(|(index, pod)| pod.uplinks > 0 && router.uplinks(0)[index].capacity == 0.0)
}

/// The exact way, unless that costs much more than a shortcut whose error is known.
pub fn choose(site: &Site, cases: &[PlacedCase]) -> Option<Shortcut> {
    let placed = lone_regular_case(site, cases).ok()?;
    let case = placed.case;
    let router = &site.router;
    let can_be_symmetric = case.op.is_exchange()
        && case.ranks() >= MIN_RANKS_FOR_SYMMETRY
        && case.setup.library.kind.is_like_nccl();
    let symmetry = can_be_symmetric.then(|| symmetry(site, &placed.nodes)).flatten();
    let ranks = case.ranks() as f64;
    // HCCL repeats its steps in loops, and sends to ever more distant servers.
    let has_loops = case.setup.library.kind == LibraryKind::Hccl;
    let is_stepwise = has_loops && !case.op.is_exchange();
    let loops = if has_loops { SAMPLED_ROUNDS[1] as f64 } else { 1.0 };
    let transfers = match symmetry {
        Some(Shortcut::Symmetry { nodes, .. }) => ranks * (nodes * case.gpus.len()) as f64,
        _ if case.op.is_exchange() => ranks * ranks * loops,
        _ => ranks * HOPS_OF_A_RANK * loops,
    };
    let roughness = match router.is_damaged() && !router.evens_out_damage() {
        _ if !case.op.is_exchange() => 0,
        true => 2,
        false => usize::from(!router.is_pooled() || router.is_damaged()),
    };
    let is_affordable = transfers * cost_of_a_transfer(site, cases) <= MAX_EXACT_COST[roughness];
    let sample = against_sampling(site, cases).is_none().then_some(Shortcut::Sample {
        rounds: SAMPLED_ROUNDS[1],
        ranks: match router.is_pooled() {
            // These show what share of each step leaves a leaf.
            _ if is_stepwise && !has_room(router) => ranks_under_first_leaf(site, placed),
            true => RANKS_IN_AN_EVEN_SAMPLE,
            false => RANKS_IN_A_HASHED_SAMPLE[usize::from(case.is_rough)],
        },
    });
    match case.shortcuts {
        Shortcuts::None => None,
        Shortcuts::Auto if is_affordable => symmetry,
        Shortcuts::Auto | Shortcuts::Sample => sample.or(symmetry),
    }
}

/// Whether the many flows of an alltoall collide on hashed uplinks.
pub fn has_collisions(site: &Site, cases: &[PlacedCase]) -> bool {
    site.router.routing.is_hashed() && has_exchange_across_leaves(site, cases)
}

fn has_exchange_across_leaves(site: &Site, cases: &[PlacedCase]) -> bool {
    cases.iter().any(|placed| {
        placed.case.op.is_exchange() && ranks_under_first_leaf(site, placed) < placed.case.ranks()
    })
}

/// In plain transfers.
pub fn cost_of_a_transfer(site: &Site, cases: &[PlacedCase]) -> f64 {
    let router = &site.router;
    match router.routing {
        _ if !has_exchange_across_leaves(site, cases) => 1.0,
        Routing::Ecmp | Routing::Flowlet => COST_OF_A_HASHED_TRANSFER,
        Routing::Static => COST_OF_A_STATIC_TRANSFER,
        _ if router.takes_detours() => COST_OF_A_SPREAD_TRANSFER * COST_OF_DETOURS,
        _ if router.is_damaged() || !router.is_pooled() => COST_OF_A_SPREAD_TRANSFER,
        _ => 1.0,
    }
}

/// Whether it is an alltoall on static routes that is too large to be run exactly for each of many faults.
pub fn is_costly_on_static_routes(case: &Case) -> bool {
    case.op.is_exchange()
        && case.setup.fabric.routing == Routing::Static
        && (case.ranks() as f64).powi(2) * COST_OF_A_STATIC_TRANSFER > MAX_EXACT_COST[1]
}

/// Whether no link between switches can be the busiest.
pub fn has_room(router: &Router) -> bool {
    let has_full_rate =
        |pod: &Pod| pod.uplinks == 0 || router.share_that_credits_allow(pod.first_uplink) == 1.0;
    router.is_pooled()
        && !router.is_damaged()
        && router.fabric.oversubscription() == Some(1.0)
        && router.fabric.pods.iter().all(has_full_rate)
}

fn ranks_under_first_leaf(site: &Site, placed: &PlacedCase) -> usize {
    let fabric = &site.cluster.fabric;
    let leaf = |&node: &NodeId| {
        let mut ports =
            (0..fabric.rails).flat_map(|rail| fabric.ports_of((node, NicId::new(rail))));
        ports.next().map(|port| fabric.ends(port.uplink).1)
    };
    let first = placed.nodes.first().and_then(leaf);
    placed.nodes.iter().take_while(|&node| leaf(node) == first).count() * placed.case.gpus.len()
}

/// The only case; or else what rules out every shortcut.
fn lone_regular_case<'a, 'b>(
    site: &Site,
    cases: &'a [PlacedCase<'b>],
) -> Result<&'a PlacedCase<'b>, &'static str> {
    let fabric = &site.cluster.fabric;
    match cases {
        [only] if only.case.split.is_some() => Err("it is split"),
        [_] if fabric.epochs.len() > 1 => Err("a fault comes in mid-run"),
        [_] if fabric.pods.is_empty() => Err("its fabric is given as a graph"),
        [only] => Ok(only),
        _ => Err("it runs beside other cases"),
    }
}

/// Why a part of the call cannot stand for the whole.
pub fn against_sampling(site: &Site, cases: &[PlacedCase]) -> Option<&'static str> {
    let case = match lone_regular_case(site, cases) {
        Ok(only) => only.case,
        Err(reason) => return Some(reason),
    };
    if case.shortcuts == Shortcuts::None {
        return Some("its shortcuts are \"none\"");
    }
    // In these, which flows collide depends on the very flows that a sample leaves out.
    match site.router.routing {
        Routing::Flowlet => Some("its routing is by flowlets"),
        _ if !case.op.is_exchange() => None,
        _ if site.setup.fabric.planes > 1 && has_cut_off_pod(&site.router) => {
            Some("a switch of one plane has lost all its uplinks")
        }
        _ if site.setup.fabric.polarized => Some("its hashing is polarized"),
        // Such a sample is too hopeful, but it keeps dead links among the suspects of a large job.
        _ if case.is_rough && is_costly_on_static_routes(case) => None,
        Routing::Static if site.router.has_dead_links() => {
            Some("its static routes go round dead links")
        }
        _ => None,
    }
}

/// How the job's nodes and switches repeat themselves, if they do.
fn symmetry(site: &Site, nodes: &[NodeId]) -> Option<Shortcut> {
    let Site { router, cluster, setup, .. } = site;
    let fabric = &cluster.fabric;
    let is_even = router.is_pooled()
        && setup.faults.is_empty()
        && cluster.hosts.kinds.len() == 1
        && setup.node.nvlink_domain_nodes == 1;
    if !is_even {
        return None;
    }
    let pods = |place: usize| {
        let ports = (0..fabric.rails)
            .flat_map(move |rail| fabric.ports_of((nodes[place], NicId::new(rail))));
        ports.flat_map(|port| router.blocks_above(fabric.ends(port.uplink).1))
    };
    let first: Vec<usize> = pods(0).collect();
    if (1..nodes.len()).all(|place| pods(place).eq(first.iter().copied())) {
        return Some(Shortcut::Symmetry { nodes: 1, sharing_switches: nodes.len() });
    }
    let period =
        (1..nodes.len()).take_while(|&place| pods(place).any(|pod| first.contains(&pod))).count()
            + 1;
    // Each block must be of one copy, and stand for just one block of the first.
    let mut originals = FxHashMap::default();
    let mut copies = FxHashMap::default();
    let repeats = (0..nodes.len()).all(|place| {
        pods(place).zip(pods(place % period)).all(|(own, original)| {
            let like = (place / period, original);
            *originals.entry(own).or_insert(like) == like
                && *copies.entry(like).or_insert(own) == own
                && fabric.pods[own].uplinks == fabric.pods[original].uplinks
        })
    });
    (repeats && nodes.len().is_multiple_of(period))
        .then_some(Shortcut::Symmetry { nodes: period, sharing_switches: 1 })
}
