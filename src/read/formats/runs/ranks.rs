//! What the list of a run's ranks shows: its hosts, its GPUs and its groups.

use std::collections::{BTreeMap, BTreeSet};

use super::PartialRun;
use crate::read::found::{Bus, LoggedRun};

#[derive(Clone, Debug)]
pub struct Rank {
    pub host: String,
    pub device: usize,
    pub bus: Option<Bus>,
    /// Older releases print only the bus's number, which GPUs of different domains share.
    pub is_bus_whole: bool,
    /// Its colour under `NCCL_TESTS_SPLIT`; older releases print none.
    pub group: Option<u64>,
}

impl PartialRun {
    pub(super) fn group_count(&self) -> usize {
        self.ranks.values().map(|rank| rank.group).collect::<BTreeSet<_>>().len()
    }

    pub(super) fn host_count(&self) -> usize {
        self.ranks.values().map(|rank| &rank.host).collect::<BTreeSet<_>>().len()
    }

    /// The value of `NCCL_TESTS_SPLIT` that gives its groups, with each rank taken as a process.
    pub(super) fn split_rule(&self) -> Option<String> {
        let groups = self.group_count();
        let size = self.ranks.len() / groups.max(1);
        let gives_them = |colour: &dyn Fn(usize) -> usize| {
            let mut met = BTreeMap::new();
            self.ranks.iter().all(|(&number, rank)| {
                *met.entry(colour(number)).or_insert(rank.group) == rank.group
            }) && met.len() == groups
        };
        if gives_them(&|rank| rank % groups) {
            return Some(format!("MOD {groups}"));
        } else if gives_them(&|rank| rank / size) {
            return Some(format!("DIV {size}"));
        }
        let group_of = |rank: usize| self.ranks.get(&rank).map(|own| own.group);
        let bits = (0..20).map(|bit| 1 << bit);
        let mask: usize =
            bits.filter(|&bit| group_of(bit).is_some() && group_of(bit) != group_of(0)).sum();
        gives_them(&|rank| rank & mask).then(|| format!("AND {mask:#x}"))
    }

    /// Fills in a run's hosts, nodes and GPUs, as far as the list shows them.
    pub(super) fn place(&self, run: &mut LoggedRun) {
        let Some(first) = self.ranks.get(&0) else { return };
        let on_first: Vec<&Rank> =
            self.ranks.values().filter(|rank| rank.host == first.host).collect();
        let mut seen = BTreeSet::new();
        let devices = on_first.iter().map(|rank| (rank.device, rank.bus));
        let devices: Vec<(usize, Option<Bus>)> =
            devices.filter(|device| seen.insert(*device)).collect();
        // Containers on several hosts may all have one name.
        let shares_name = self.host_count() == 1
            && devices.len() < on_first.len()
            && (devices.len() > 1 || first.is_bus_whole);
        if Some(self.ranks.len()) == run.ranks && !shares_name {
            let mut seen = BTreeSet::new();
            let hosts = self.ranks.values().filter(|rank| seen.insert(&rank.host));
            run.hosts = hosts.map(|rank| rank.host.clone()).collect();
            run.devices = devices;
        } else if shares_name
            || self.ranks.get(&devices.len()).is_some_and(|next| next.host != first.host)
        {
            run.nodes = run
                .ranks
                .filter(|ranks| ranks % devices.len() == 0)
                .map(|ranks| ranks / devices.len());
            run.devices = devices;
        }
    }
}

/// A warning, if the processes of one launch each ran a job of their own.
pub fn unjoined_processes(batch: &[PartialRun]) -> Option<String> {
    let finished: Vec<&PartialRun> = batch.iter().filter(|table| !table.rows.is_empty()).collect();
    let is_on_one_host = |table: &&PartialRun| {
        table.host_count() == 1 && table.ranks.contains_key(&0) && !table.is_excerpt
    };
    if finished.is_empty() || !finished.iter().all(is_on_one_host) {
        return None;
    }
    let launched_on = finished[0].launch.as_ref().and_then(|launch| launch.hosts).unwrap_or(1);
    let sign = match finished.len() {
        1 if launched_on < 2 || !finished[0].has_every_rank() => return None,
        1 => format!("the job was launched on {launched_on} hosts but its ranks are all on one"),
        count => format!("{count} processes each began at rank 0"),
    };
    Some(format!(
        "{sign}, so the network was not tested: nccl-tests was probably built without MPI=1"
    ))
}
