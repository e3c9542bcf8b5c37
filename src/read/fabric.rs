//! The `[fabric]` table: cable by cable where the cables are known, and else by its leaves.

use std::collections::BTreeSet;

use super::cables::{Cabling, HostPort};
use super::found::Found;
use super::lists::{grouped, natural, usual};
use super::node::Node;
use super::rails::FoundRails;
use super::sheet::{Basis, ScenarioDraft, in_lines, quoted, rate};
use crate::base::error::excerpt;
use crate::base::units::short_host;
use crate::model::scenario::MAX_PER_NODE;

pub fn write(files: &[Found], node: &Node, rails: &FoundRails, sheet: &mut ScenarioDraft) {
    let cabled =
        files.iter().find_map(|found| Some((found.source.as_str(), found.cabling.as_ref()?)));
    let count = write_unlisted_rails(files, cabled, node, rails, sheet);
    let sharp = files.iter().find(|found| found.log.as_ref().is_some_and(|log| log.jobs.sharp));
    let grouping = files.iter().find(|found| !found.host_groups.is_empty());
    if cabled.is_none() && sharp.or(grouping).is_none() {
        return;
    }
    sheet.table("[fabric]");
    for found in sharp.iter() {
        sheet.key("sharp", true, &Basis::File(found.source.clone()));
    }
    if let Some((source, cabling)) = cabled {
        let hosts = gpu_hosts(cabling, files);
        let theirs = usual(hosts.iter().map(|(_, ports)| ports.len()));
        for (port, own) in rails.nics.iter().filter_map(|own| {
            Some((
                cabling
                    .ports
                    .iter()
                    .find(|port| port.guid.is_some() && port.guid == own.adapter.guid)?,
                own,
            ))
        }) {
            let both =
                [(source, port.speed.gbit_s()), (own.source, own.adapter.gbit_s.unwrap_or(0.0))];
            // Up to FDR, ibstat gives the rate of the signal and not of the data.
            sheet.agreed(
                &format!("the Gb/s of {}", own.adapter.name),
                both.into_iter().rev().filter(|_| both[1].1 >= 100.0),
            );
        }
        if let Some(host) = unlisted_host(files, hosts.iter().map(|(host, _)| *host)) {
            sheet.warn(format!("{} is in a run, but no port in {source} has its name; only the shape of that fabric is used", excerpt(host)));
        } else if theirs == Some(count) {
            return write_cables(cabling, hosts, count, &Basis::File(source.into()), sheet);
        } else if let Some((theirs, own)) = theirs.zip(rails.nics.first()) {
            sheet.warn(format!("a host has {count} rails in {}, but {theirs} in {source}; only the shape of that fabric is used", own.source));
        }
        write_leaves(cabling, &Basis::File(source.into()), sheet);
    } else if let Some(host) = grouping.and_then(|found| {
        unlisted_host(
            files,
            found.host_groups.iter().flat_map(|own| &own.hosts).map(String::as_str),
        )
    }) {
        sheet.warn(format!(
            "{} is in a run, but not in Slurm's topology, so that is not used",
            excerpt(host)
        ));
    } else if let Some(Found { host_groups: groups, source, .. }) = grouping {
        let groups: Vec<&Vec<String>> = groups.iter().map(|own| &own.hosts).collect();
        let basis = Basis::File(source.clone());
        let each = groups.iter().map(|hosts| hosts.len()).max().unwrap_or(1).max(1);
        sheet.key(
            "hosts",
            in_lines(
                &groups.iter().copied().flatten().map(|host| quoted(host)).collect::<Vec<_>>(),
                8,
            ),
            &basis,
        );
        sheet.key("leaf_downlinks", each, &basis);
        sheet.key(
            "switch_ports",
            (2 * each).max(64),
            &Basis::Assumed("Slurm gives no cables, so the fabric is taken as non-blocking".into()),
        );
        if groups[..groups.len() - 1].iter().any(|group| group.len() != each) {
            sheet.warn(format!("{source}: its leaves hold different numbers of nodes, but the scenario's each hold {each}"));
        }
    }
}

/// Its name and its ports.
type CabledHost<'a> = (&'a str, Vec<&'a HostPort>);

fn hosts_of_runs(files: &[Found]) -> impl Iterator<Item = &String> {
    files.iter().flat_map(|found| &found.runs).flat_map(|run| &run.hosts)
}

/// Storage, login and head nodes share the fabric, but have far fewer ports than a GPU node.
fn gpu_hosts<'a>(cabling: &'a Cabling, files: &[Found]) -> Vec<CabledHost<'a>> {
    let in_runs: BTreeSet<String> = hosts_of_runs(files).map(|host| short_host(host)).collect();
    let mut hosts = cabling.hosts();
    let has_run = |host: &CabledHost| in_runs.contains(&short_host(host.0));
    let of_runs = usual(hosts.iter().filter(|host| has_run(host)).map(|(_, ports)| ports.len()));
    // Each port has a vote, so that many small hosts do not outvote the GPU nodes.
    let by_ports = || usual(hosts.iter().flat_map(|(_, ports)| ports.iter().map(|_| ports.len())));
    let ports_each = of_runs.or_else(by_ports).unwrap_or(0);
    hosts.retain(|host| has_run(host) || 2 * host.1.len() > ports_each);
    hosts
}

/// A host of some run that a list of hosts lacks.
fn unlisted_host<'a, 'b>(
    files: &'a [Found],
    listed: impl Iterator<Item = &'b str>,
) -> Option<&'a String> {
    let listed: BTreeSet<String> = listed.map(short_host).collect();
    hosts_of_runs(files).find(|host| !listed.contains(&short_host(host)))
}

/// Writes `[rails]` if no NIC is listed but some are needed. Returns how many rails a node has.
fn write_unlisted_rails(
    files: &[Found],
    cabled: Option<(&str, &Cabling)>,
    node: &Node,
    rails: &FoundRails,
    sheet: &mut ScenarioDraft,
) -> usize {
    let has_many_nodes = |found: &Found| {
        found.runs.iter().any(|run| {
            run.hosts.len() > 1
                || (run.hosts.is_empty() && run.nodes != Some(1) && run.ranks != Some(1))
        }) || found
            .targets
            .iter()
            .any(|row| row.shape.nodes > Some(1) || row.shape.gpus > Some(node.gpus))
            || found.log.as_ref().is_some_and(|log| log.jobs.connections[0] > 0)
            || !found.host_groups.is_empty()
    };
    if rails.are_all_held_out() {
        sheet.warn("no port can be a rail, so the scenario has one node only");
    }
    if !rails.nics.is_empty() || rails.are_all_held_out() {
        return rails.nics.len();
    } else if let Some((source, cabling)) = cabled {
        let basis = Basis::File(source.into());
        let count =
            usual(gpu_hosts(cabling, files).iter().map(|(_, ports)| ports.len())).unwrap_or(1);
        sheet.table("[rails]");
        sheet.key("count", count, &basis);
        for speed in usual(cabling.ports.iter().map(|port| port.speed)).iter() {
            sheet.key("rate", rate(speed.gbit_s()), &basis);
        }
        sheet.key("link", quoted("ib"), &basis);
        return count;
    } else if files.iter().any(has_many_nodes) {
        sheet.table("[rails]");
        sheet.comment("Not known: each GPU is taken to have one NIC of the usual rate.");
        let counted = files.iter().find_map(|found| Some((found.log.as_ref()?.nic_count?, found)));
        if let Some((count, found)) = counted.filter(|own| own.0 <= MAX_PER_NODE) {
            sheet.key("count", count, &Basis::File(found.source.clone()));
        }
        files
            .iter()
            .filter_map(|found| {
                Some((found.log.as_ref()?.link?, Basis::File(found.source.clone())))
            })
            .take(1)
            .for_each(|(link, basis)| sheet.key("link", quoted(link), &basis));
        sheet.warn(super::rails::NICS_ARE_GUESSED);
    }
    0
}

fn write_leaves(cabling: &Cabling, basis: &Basis, sheet: &mut ScenarioDraft) {
    let loads: Vec<_> = cabling
        .loads()
        .into_iter()
        .zip(&cabling.is_leaf)
        .filter(|(_, is_leaf)| **is_leaf)
        .map(|(load, _)| load)
        .collect();
    let [down, up] = [0, 1].map(|way| usual(loads.iter().map(|load| load[way].len())).unwrap_or(0));
    if let Some(speed) =
        usual(cabling.trunks.iter().map(|trunk| trunk.1)).filter(|_| down.min(up) > 0)
    {
        sheet.key("switch_ports", (down + up).max(4), basis);
        sheet.key("leaf_downlinks", down, basis);
        sheet.key("leaf_uplinks", up, basis);
        sheet.key("uplink_rate", rate(speed.gbit_s()), basis);
    }
}

fn write_cables(
    cabling: &Cabling,
    mut hosts: Vec<CabledHost>,
    rails: usize,
    basis: &Basis,
    sheet: &mut ScenarioDraft,
) {
    // A case takes the first nodes, so those with a port missing come last.
    hosts.sort_by_key(|(_, ports)| ports.len() < rails);
    let adapter = |port: &HostPort| natural(port.host().map_or("", |(_, adapter)| adapter));
    let whole = hosts
        .iter()
        .filter(|(_, ports)| ports.len() == rails)
        .map(|(_, ports)| ports.iter().map(|port| adapter(port)).collect::<Vec<_>>());
    let namings: Vec<_> =
        grouped(whole.map(|names| (names, ()))).into_iter().map(|(names, _)| names).collect();
    let switch = |index: usize| {
        let is_leaf = cabling.is_leaf[index];
        format!(
            "\"{}{}\"",
            if is_leaf { "leaf" } else { "spine" },
            cabling.is_leaf[..index].iter().filter(|&&other| other == is_leaf).count()
        )
    };
    let usual_speed = usual(cabling.ports.iter().map(|port| port.speed));
    let mut links = Vec::new();
    for (node, (_, ports)) in hosts.iter().enumerate() {
        // The adapters' names say which port a host lacks.
        let naming = namings.iter().find(|names| {
            ports.len() < rails && ports.iter().all(|port| names.contains(&adapter(port)))
        });
        let places = ports.iter().enumerate().map(|(place, port)| {
            (
                naming
                    .and_then(|names| names.iter().position(|name| *name == adapter(port)))
                    .unwrap_or(place),
                port,
            )
        });
        for (rail, ports) in grouped(places).into_iter().take(rails) {
            let from = format!("\"node{node}.rail{rail}\"");
            let to = switch(ports[0].switch);
            let speed = ports[0].speed;
            links.push(if Some(speed) < usual_speed {
                format!("{{ from = {from}, to = {to}, rate = {} }}", rate(speed.gbit_s()))
            } else {
                format!("[{from}, {to}]")
            });
        }
    }
    for (([from, to], speed), all) in grouped(cabling.trunks.iter().map(|&trunk| (trunk, ()))) {
        links.push(format!(
            "{{ from = {}, to = {}, count = {}, rate = {} }}",
            switch(from),
            switch(to),
            all.len(),
            rate(speed.gbit_s())
        ));
    }
    sheet.key(
        "hosts",
        in_lines(&hosts.iter().map(|(host, _)| quoted(host)).collect::<Vec<_>>(), 8),
        basis,
    );
    cabling
        .switches
        .iter()
        .enumerate()
        .for_each(|(index, name)| sheet.comment(&format!("{} is {name}", switch(index))));
    sheet.key("links", in_lines(&links, 1), basis);
}
