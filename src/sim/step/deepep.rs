//! DeepEP's exchanges, which use no NCCL: plain writes between nodes, and NVLink within them.

use super::coupled;
use super::groups::ConcurrentGroups;
use super::price::Price;
use crate::base::error::{Error, Result};
use crate::base::units::{Bytes, Picos};
use crate::model::operation::Op;
use crate::model::scenario::RawFlow;
use crate::model::scenario::job::{Dispatcher, Job};
use crate::sim::predict::{Bottleneck, BottleneckKind, INCAST, Model};

/// DeepEP's authors give 160 GB/s as the most that an H800's 200 GB/s of NVLink carries.
const NVLINK_SHARE: f64 = 0.8;
/// Launching, counting tokens and waiting for flags. It is read from DeepEP's table of latencies.
const START_S: f64 = 38e-6;
/// The ends of a real time over ours, which are guessed.
const BAND: [f64; 2] = [0.9, 1.2];
/// So many peers, evenly spaced, stand for all those of a rank.
const MAX_PEERS: usize = 7;

/// How many of so many places a token reaches with its draws.
fn reached(places: f64, draws: f64) -> f64 {
    places * (1.0 - (1.0 - 1.0 / places).powf(draws))
}

/// `size` is one copy of a rank's tokens.
pub fn price(job: &Job, concurrent: &ConcurrentGroups, size: Bytes, model: Model) -> Result<Price> {
    let setup = &job.site.pattern.setup;
    let experts = job.model.experts.expect("only experts are dispatched to");
    let nvlink_gbs = setup.node.nvlink_gbs().ok_or_else(|| {
        Error::bad_input("DeepEP needs NVLink; set `job.dispatcher = \"alltoall\"`")
    })?;
    let domain_of =
        |&place: &usize| concurrent.nodes[place / concurrent.gpus] / setup.node.nvlink_domain_nodes;
    let first = &concurrent.groups[0];
    let domains = first.chunk_by(|a, b| domain_of(a) == domain_of(b)).count();
    let [ranks, count, topk] = [first.len(), domains, experts.topk].map(|own| own as f64);
    // The normal kernels send one copy to each node, on the sender's own rail, and then one to each
    // GPU. The low-latency ones send one straight to each expert.
    let (by_network, by_nvlink) = if job.dispatcher == Dispatcher::LowLatency {
        (topk * (1.0 - 1.0 / count), topk * (1.0 / count - 1.0 / ranks))
    } else {
        let allowed = count.min(experts.topk_group.map_or(count, |most| most as f64));
        (
            reached(count, topk).min(allowed) * (1.0 - 1.0 / count),
            reached(ranks * allowed / count, topk),
        )
    };
    let name = "DeepEP's copies to each GPU".into();
    let bottleneck = Bottleneck { kind: BottleneckKind::NvLink.into(), name, utilization: 1.0 };
    let seconds = size.as_f64() * by_nvlink / (NVLINK_SHARE * nvlink_gbs * 1e9);
    let mut price =
        Price { seconds, band: BAND, bottleneck, uses_network: domains > 1, notes: Vec::new() };
    if domains > 1 {
        let peers = (domains - 1).min(MAX_PEERS);
        // DeepEP loads a node's NICs evenly, so each GPU that has one beside it sends one NIC's share.
        let nics = setup.rails.count() as f64 / setup.node.gpus as f64;
        let has_nic = |place: usize| {
            setup.rails.nics.iter().any(|nic| nic.near_gpu.index() == place % concurrent.gpus)
        };
        let each = Bytes((size.as_f64() * by_network / peers as f64 / nics).ceil() as u64);
        let mut case = concurrent.case(&job.site, Op::Flows, vec![each]);
        for members in &concurrent.groups {
            for (rank, peer) in
                (0..members.len()).flat_map(|rank| (0..peers).map(move |peer| (rank, peer)))
            {
                let apart = (1 + peer * (domains - 1) / peers) * (members.len() / domains);
                let to = members[(rank + apart) % members.len()];
                let flow = RawFlow { from: members[rank], to, size: None, start: Picos::ZERO };
                case.flows.extend(has_nic(flow.from).then_some(flow));
            }
        }
        let mut network = concurrent.price(&job.site, case, model)?.remove(0);
        // Each rank takes in as much as it sends, so the flows that meet at it are no incast.
        network.notes.retain(|note| !note.contains(INCAST));
        // The normal kernels forward through small buffers, so each leg waits for the other at times.
        let seconds = match job.dispatcher {
            Dispatcher::LowLatency => network.seconds.max(price.seconds),
            _ => coupled(network.seconds, price.seconds),
        };
        let slower = if network.seconds > price.seconds { network } else { price };
        price = Price { seconds, band: BAND, ..slower };
    }
    Ok(Price { seconds: price.seconds + START_S, ..price })
}
