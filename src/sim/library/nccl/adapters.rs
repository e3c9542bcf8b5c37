//! Which of a node's NICs NCCL uses, and at what rate it finds them.

use std::collections::BTreeSet;

use super::settings::Settings;
use crate::base::error::{Error, Result, excerpt};
use crate::base::units::{NicId, Place};
use crate::model::adapter_list::AdapterList;
use crate::model::cluster::Cluster;
use crate::model::scenario::Rails;
use crate::sim::library::Note;

/// For each rail, the least share of its rate that it has on any node of the job.
pub fn health(ranks: &[Place], cluster: &Cluster) -> Vec<f64> {
    let mut least = vec![1.0; cluster.fabric.rails];
    for node in ranks.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0) {
        for (index, nic) in cluster.host(node).rails.nics.iter().enumerate() {
            least[index] = f64::min(
                least[index],
                cluster.fabric.planned_nic_gbs((node, NicId::new(index))) / nic.rate.gbs(),
            );
        }
    }
    least
}

/// The NICs that work on every node of the job, with their rates in GB/s. If none does, they all
/// stay, and routing then says which two ends cannot meet.
pub fn working(
    rails: &Rails,
    health: &[f64],
    settings: &Settings,
    notes: &mut Vec<Note>,
) -> Result<Vec<(NicId, f64)>> {
    let listed = listed(rails, settings, notes)?;
    let (live, dead): (Vec<NicId>, Vec<NicId>) =
        listed.iter().partition(|nic| health[nic.index()] > 0.0);
    let rate = |nic: NicId| rails.nics[nic.index()].rate.gbs();
    if live.is_empty() {
        return Ok(dead.into_iter().map(|nic| (nic, rate(nic))).collect());
    }
    notes.extend(dead.iter().map(|&nic| {
        Note::remark(format!("{} is down on some node, so no node uses it", rails.name(nic)))
    }));
    Ok(live.into_iter().map(|nic| (nic, rate(nic) * health[nic.index()])).collect())
}

/// The NICs that `NCCL_IB_HCA` leaves, in the order of the PCIe tree.
/// NCCL 2.27.7, transport/net_ib.cc, ncclIbInit.
fn listed(rails: &Rails, settings: &Settings, notes: &mut Vec<Note>) -> Result<Vec<NicId>> {
    let mut nics: Vec<NicId> = (0..rails.count())
        .map(NicId::new)
        .filter(|nic| settings.sockets || rails.nics[nic.index()].rdma)
        .collect();
    nics.sort_by_key(|nic| rails.nics[nic.index()].near_gpu);
    if let Some(setting) = settings.adapters.as_ref().filter(|_| !settings.sockets) {
        let list = AdapterList::of(&setting.value);
        if nics.iter().any(|&nic| list.lists(rails.name(nic), None)) {
            nics.retain(|&nic| list.allows(rails.name(nic), None));
        } else if let Some(count) = stand_ins(rails, list.entries).filter(|_| !list.excludes) {
            if count < nics.len() {
                nics = beside_gpus(nics, count, rails, settings);
                notes.push(Note::remark(format!(
                    "the rails have no names, so NCCL_IB_HCA={} is taken as {count} of them, beside the GPUs in use",
                    excerpt(&setting.value)
                )));
            }
        } else {
            let value = excerpt(&setting.value);
            let first = rails.nics.first().map_or("rail0", |nic| &nic.name);
            notes.push(Note::remark(format!(
                "NCCL_IB_HCA={value} names none of the rails ({}...), so all are used",
                excerpt(first)
            )));
        }
    }
    if nics.is_empty() {
        return Err(Error::bad_input(
            "NCCL needs the network here, but no NIC is left for it; see [rails] and NCCL_IB_HCA",
        ));
    }
    Ok(nics)
}

/// How many devices a list names, if they can only be rails that the scenario has not named.
fn stand_ins(rails: &Rails, list: &str) -> Option<usize> {
    let devices: BTreeSet<&str> = list.split(',').map(str::trim).collect();
    // `mlx5` is a prefix of every device, and `mlx5_3:1` is one port.
    let is_one_device = |name: &&str| {
        let device = name.split(':').next().unwrap_or(name);
        let stem = device.trim_end_matches(|c: char| c.is_ascii_digit());
        stem.len() < device.len() && !["mlx", "rail"].contains(&stem)
    };
    let are_unnamed = rails.nics.iter().zip(0..).all(|(nic, at)| nic.name == format!("rail{at}"));
    let uses_verbs = rails.uses_verbs();
    (are_unnamed && uses_verbs && devices.iter().all(is_one_device)).then_some(devices.len())
}

/// So many of the NICs, spread evenly over those that are beside the job's GPUs.
fn beside_gpus(nics: Vec<NicId>, count: usize, rails: &Rails, settings: &Settings) -> Vec<NicId> {
    let (near, far): (Vec<NicId>, Vec<NicId>) =
        nics.iter().partition(|nic| settings.gpus.contains(&rails.nics[nic.index()].near_gpu));
    let kept: Vec<NicId> = if near.len() >= count {
        (0..count).map(|place| near[place * near.len() / count]).collect()
    } else {
        near.into_iter().chain(far).take(count).collect()
    };
    nics.into_iter().filter(|nic| kept.contains(nic)).collect()
}
