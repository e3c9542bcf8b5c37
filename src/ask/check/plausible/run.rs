//! What a single run may have been, where its log does not say.

use std::collections::BTreeSet;

use crate::model::operation::Op;
use crate::model::scenario::{Case, Scenario};
use crate::model::scenario::{Keys, LibraryKind, keys};

const VERSION: &str = "library.version";
/// One release from each period in which NCCL's tuning differed most.
const RELEASES: [&str; 3] = ["2.29.7", "2.21.5", "2.18.6"];
/// No earlier release runs on Blackwell.
const BLACKWELL_RELEASES: usize = 1;

/// When a reading counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadingRank {
    /// It is as plausible as the case itself.
    Equal,
    /// It can account for a run that is slow or too fast, but it accuses none.
    Excuse,
    /// It accounts for a run only where no plausible hardware does without it.
    LastResort,
}

/// Other keys for one case, in order of weight. `versions` are those that other runs are known to have.
pub fn readings(
    scenario: &Scenario,
    case: &Case,
    versions: &BTreeSet<String>,
) -> Vec<(Keys, ReadingRank)> {
    let setup = &case.setup;
    let is_imported = scenario.provenance().is_imported;
    let uncertainty = if is_imported { ReadingRank::Equal } else { ReadingRank::Excuse };
    let is_open = |own: &&Keys| own.keys().all(|key| !scenario.is_overridden(&key.to_lowercase()));
    let mut readings: Vec<(Keys, ReadingRank)> =
        case.files.plausible.iter().filter(is_open).map(|own| (own.clone(), uncertainty)).collect();

    // With fewer NICs than GPUs, operators often turn PXN off for alltoall, and a table does not say so.
    if is_imported
        && case.op == Op::AllToAll
        && case.nodes > 1
        && case.measured_us.is_none()
        && setup.rails.count() < setup.node.gpus
        && !setup.library.env.contains_key("NCCL_PXN_DISABLE")
    {
        let without_pxn = keys([("library.env.NCCL_PXN_DISABLE", "1".into())]);
        readings.push((without_pxn, ReadingRank::Excuse));
    }
    if setup.assumes(VERSION) && setup.library.kind == LibraryKind::Nccl && is_imported {
        let of_others =
            versions.iter().filter(|version| **version != setup.library.version).take(4);
        readings.extend(
            of_others
                .map(|version| (keys([(VERSION, version.as_str().into())]), ReadingRank::Equal)),
        );
        let count = if setup.node.gpu.family.starts_with("blackwell") {
            BLACKWELL_RELEASES
        } else {
            RELEASES.len()
        };
        readings.extend(
            RELEASES[..count]
                .iter()
                .map(|&version| (keys([(VERSION, version.into())]), ReadingRank::Excuse)),
        );
    }
    let may_have_sharp = setup.assumes("fabric.sharp") && case.op.reduces() && case.nodes > 2;
    let with_sharp = keys([
        ("fabric.sharp", true.into()),
        ("library.net_plugin", true.into()),
        ("library.env.NCCL_COLLNET_ENABLE", "1".into()),
    ]);
    match setup.library.env.get("NCCL_COLLNET_ENABLE").filter(|_| may_have_sharp) {
        Some(asked) if asked.value != "0" => readings.push((with_sharp, uncertainty)),
        None if may_have_sharp && is_imported => {
            readings.push((with_sharp, ReadingRank::LastResort))
        }
        _ => {}
    }
    let gpus = setup.node.gpus;
    let rails = setup.rails.count();
    if is_imported
        && setup.assumes("rails.near_gpu")
        && !setup.assumes("rails.count")
        && (2..gpus).contains(&rails)
    {
        // Servers with fewer NICs than GPUs mostly fill the first slots, of the node or of each socket.
        let per_socket =
            (0..rails).map(|rail| rail % rails.div_ceil(2) + rail / rails.div_ceil(2) * gpus / 2);
        readings.push((keys([("rails.near_gpu", per_socket.collect())]), ReadingRank::Excuse));
        readings.push((keys([("rails.near_gpu", (0..rails).collect())]), ReadingRank::Excuse));
    }
    // NCCL lists only the NICs that it was let see.
    let is_read = !setup.assumes("rails.count") && !scenario.is_overridden("rails.count");
    let counts =
        scenario.provenance().plausible.get("rails.count").filter(|_| is_read && case.nodes > 1);
    readings.extend(
        counts
            .into_iter()
            .flatten()
            .map(|count| (keys([("rails.count", count.clone())]), ReadingRank::LastResort)),
    );
    readings
        .extend(fewer_nics(case).filter(|_| is_imported).map(|keys| (keys, ReadingRank::Excuse)));
    readings.sort_by_key(|reading| reading.1);
    readings
}

/// On part of a mesh, RCCL has been measured to get what one NIC fewer than it has GPUs would give.
/// The model lacks the reason, and only the debug log shows which NICs a run took.
fn fewer_nics(case: &Case) -> Option<Keys> {
    let setup = &case.setup;
    let used = case.gpus.len();
    let is_open = setup.library.kind == LibraryKind::Rccl
        && case.nodes > 1
        && (2..setup.node.gpus).contains(&used)
        && !setup.library.env.contains_key("NCCL_IB_HCA");
    let near = setup.rails.nics.iter().filter(|nic| case.gpus.contains(&nic.near_gpu));
    let names: Vec<&str> = near.take(used.saturating_sub(1)).map(|nic| nic.name.as_str()).collect();
    (is_open && !names.is_empty())
        .then(|| keys([("library.env.NCCL_IB_HCA", format!("={}", names.join(",")).into())]))
}
