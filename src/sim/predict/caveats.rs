//! When a result deserves a warning, and whether the model has been checked on its kind of run.

use std::collections::{BTreeMap, BTreeSet};

use super::{BottleneckKind, Engine, Evidence, Explanation, FlowTime, Model};
use crate::base::error::name_of;
use crate::base::units::Picos;
use crate::model::catalog::Interconnect;
use crate::model::operation::Op;
use crate::model::profile::Profile;
use crate::model::routing::Headroom;
use crate::model::scenario::{Case, FaultTarget, LibraryKind, LinkKind, Recovery, Routing};
use crate::sim::site::Site;

pub const INCAST: &str = "this is a sustained incast";

pub const UNEVEN_RAILS: &str = "NCCL's choice of NICs loads the rails unevenly";
const MAY_EVEN_RAILS: [&str; 2] = ["NCCL_PXN_DISABLE=1", "NCCL_NCHANNELS_PER_NET_PEER=16"];
/// Rails are uneven when the busiest carries this many times their mean.
const UNEVEN: f64 = 1.2;

/// The key under which a profile records that runs like this one were measured.
pub fn domain_key(case: &Case) -> String {
    Profile::domain_key(&case.setup.node.gpu.family, &joined_by(case), case.op.name())
}

/// What joins a case's GPUs, as in `nvswitch+ib+sharp`.
pub(super) fn joined_by(case: &Case) -> String {
    let mut joined_by = name_of(case.setup.node.interconnect, &Interconnect::NAMES).to_owned();
    if case.nodes > 1 && case.setup.node.nvlink_domain_nodes > 1 {
        joined_by += "+domain";
    }
    if case.nodes > case.setup.node.nvlink_domain_nodes {
        joined_by += &format!(
            "+{}{}",
            case.setup.rails.link_name,
            if case.setup.fabric.sharp { "+sharp" } else { "" }
        );
    }
    joined_by
}

pub(super) fn evidence(
    case: &Case,
    departs: bool,
    explanation: &Explanation,
    model: Model,
) -> Evidence {
    let key = domain_key(case);
    let reaches =
        |nodes: &BTreeMap<String, usize>| nodes.get(&key).is_some_and(|&most| case.nodes <= most);
    // No measured system is known to be limited by its fabric, to have a fault or to share its links.
    let unusual = explanation.bottleneck().is_of_fabric()
        || !case.setup.faults.is_empty()
        || case.setup.fabric.transport.recovery != Recovery::GoBackN
        || case.setup.fabric.sites.is_some()
        || case.is_concurrent()
        || case.split.is_some()
        || !case.setup.groups.is_empty()
        || !case.division.is_even()
        || !case.setup.library.host_costs
        || case.setup.library.kind == LibraryKind::Textbook;
    if unusual || departs {
        Evidence::Extrapolated
    } else if reaches(&model.profile.calibrated_nodes) {
        Evidence::Calibrated
    } else if reaches(&model.profile.validated_nodes) && model.catalog.is_shipped {
        Evidence::Validated
    } else {
        Evidence::Extrapolated
    }
}

/// The defaults that bear on what limits this run.
pub(super) fn key_defaults(case: &Case, explanation: &Explanation, engine: Engine) -> Vec<String> {
    let node = &case.setup.node;
    let rails = &case.setup.rails;
    let uses_nics = explanation.rail_bytes.iter().any(|&bytes| bytes > 0) || case.op.is_raw();
    let crosses_leaves = explanation.uses(BottleneckKind::Fabric);
    let bottleneck = explanation.bottleneck();
    let matters = |key: &&String| match key.as_str() {
        "node.gpu" | "case.size" | "case.nodes" => true,
        "node.nvlink_domain_nodes" => case.nodes > 1,
        "node.interconnect" => {
            let is_card = node.interconnect == Interconnect::Pcie && node.gpu.links.is_some();
            case.gpus.len() > 1 && (is_card || (node.gpus <= 4 && *node.gpu.per_node > 4))
        }
        "rails.count" | "rails.rate" => uses_nics,
        "rails.link" => uses_nics && bottleneck.is(BottleneckKind::Latency),
        "rails.near_gpu" => uses_nics && rails.count() < node.gpus,
        "library.version" => uses_nics && case.op.is_point_to_point(),
        "fabric.oversubscription" | "fabric.routing" | "fabric.placement" => crosses_leaves,
        "fabric.flow_control" | "fabric.congestion_control" | "fabric.mtu" => {
            uses_nics && engine == Engine::Packet
        }
        _ => false,
    };
    case.setup.assumed.iter().filter(matters).cloned().collect()
}

pub(super) fn notes(
    case: &Case,
    explanation: &Explanation,
    flows: Option<&[FlowTime]>,
    is_fluid: bool,
) -> Vec<String> {
    let setup = &case.setup;
    let rails = &explanation.rail_bytes;
    if rails.iter().all(|&bytes| bytes == 0) && !case.op.is_raw() {
        return Vec::new();
    }
    let mut notes = Vec::new();
    if setup.rails.link_kind() == LinkKind::Roce
        && setup.fabric.routing == Routing::Adaptive
        && setup.assumed.iter().any(|key| key == "fabric.routing")
    {
        notes.push("this RoCE fabric is taken to route adaptively; plain ECMP (fabric.routing = \"ecmp\") gives less".into());
    }
    let crosses_leaves = explanation.uses(BottleneckKind::Fabric);
    if !crosses_leaves
        && setup.faults.iter().any(|fault| matches!(fault.target, FaultTarget::Random { .. }))
    {
        notes.push("no traffic passes between switches, so those that are down change nothing; see fabric.placement".into());
    }
    let busiest = rails.iter().copied().max().unwrap_or(0) as f64;
    let total = rails.iter().sum::<u64>() as f64;
    if case.op == Op::AllToAll
        && setup.library.kind == LibraryKind::Nccl
        && case.gpus.len() == setup.node.gpus
        && !case.is_concurrent()
        && busiest * rails.len() as f64 > UNEVEN * total
    {
        let untried = MAY_EVEN_RAILS.into_iter().filter(|own| !setup.library.has_tried(own));
        notes.push(match Vec::from_iter(untried).join(" or ") {
            none if none.is_empty() => UNEVEN_RAILS.into(),
            settings => format!("{UNEVEN_RAILS}; {settings} may even them"),
        });
    }
    if is_fluid && let Some(why) = beyond_fluid(case, explanation, flows.unwrap_or_default()) {
        notes.push(format!("{why}, and the flow engine shows no queues, pauses or drops; use the packet engine (--engine packet)"));
    }
    notes
}

/// Of a result that the transport shapes, as it does where it `has_queues`; or that names a design.
pub(super) fn on_transport(
    site: &Site,
    explanation: &Explanation,
    has_queues: bool,
) -> Vec<String> {
    let spec = &site.setup.fabric;
    if !explanation.uses(BottleneckKind::Nic) || !(has_queues || spec.stated.has("design")) {
        return Vec::new();
    }
    let stand_ins = spec
        .transport
        .stand_ins
        .iter()
        .map(|what| format!("the model uses a stand-in for an unpublished mechanism: {what}"));
    let remedy = explanation.bottleneck().is(BottleneckKind::Credits).then(|| {
        "more credits would fill the long links: give them a `buffer` of their own, such as \"1.5 rtt\", or raise fabric.credit".into()
    });
    stand_ins.chain(Headroom::of(&site.router).shortfall()).chain(remedy).collect()
}

pub(super) fn bound_by_enqueueing(case: &Case) -> String {
    let remedy = match case.launch.gpus_per_thread {
        1 => "CUDA graphs (case.cuda_graphs) would be quicker".into(),
        gpus => format!("it launches {gpus} GPUs in turn (case.gpus_per_thread)"),
    };
    format!("at small sizes the CPU thread that enqueues the calls sets their time; {remedy}")
}

/// What happens in this run that only packets show.
fn beyond_fluid(
    case: &Case,
    explanation: &Explanation,
    flows: &[FlowTime],
) -> Option<&'static str> {
    let setup = &case.setup;
    let bottleneck = explanation.bottleneck();
    let mut receivers = BTreeSet::new();
    let flows_meet = flows.iter().any(|flow| !receivers.insert(flow.to));
    let sends_to_one = case.op == Op::Gather
        || case.wants_servers()
        || (case.op.is_exchange() && setup.library.kind == LibraryKind::Textbook);
    let transport = &setup.fabric.transport;
    if !transport.is_lossless() && transport.congestion.is_none() {
        Some("this fabric can drop packets")
    } else if setup.faults.iter().any(|fault| fault.cuts_cables() && fault.at > Picos::ZERO) {
        Some("a link that fails mid-run loses packets, whose stall is only estimated")
    } else if flows_meet || (sends_to_one && case.nodes > 2 && bottleneck.is(BottleneckKind::Nic)) {
        Some(INCAST)
    } else if bottleneck.is(BottleneckKind::Fabric) {
        Some("links between switches are congested")
    } else {
        None
    }
}
