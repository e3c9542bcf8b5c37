//! Which runs a suite makes.

use std::collections::BTreeSet;

use crate::ask::acceptance::planned::PlannedRun;
use crate::base::pairs::pair_rounds;
use crate::base::units::Bytes;
use crate::model::cluster::Roster;
use crate::model::operation::Op;
use crate::model::scenario::Setup;

/// Two partners single a host out, and a third does so though one of those is bad too.
const PARTNERS: usize = 3;
/// Small runs sweep up to the largest size by this factor, in so many steps.
const SWEEP: (u64, u32) = (4, 7);

type Pair = [usize; 2];

/// So many partners for each of some hosts, where there are enough.
fn among(hosts: &[usize], partners: usize) -> Vec<Pair> {
    if hosts.len() < 2 {
        return Vec::new();
    }
    // With an odd count one host sits each round out, so it takes one more.
    let rounds = pair_rounds(hosts.len()).take(partners + hosts.len() % 2);
    rounds.flatten().map(|pair| pair.map(|place| hosts[place])).collect()
}

/// So many partners in other groups for each host. Each round joins other groups, so that a bad one stands out.
fn across(groups: &[Vec<usize>], partners: usize) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for round in 0..partners {
        let mut meetings = pair_rounds(groups.len())
            .nth(round % (groups.len() - 1))
            .expect("there are so many rounds");
        let resting =
            (0..groups.len()).find(|group| meetings.iter().all(|own| !own.contains(group)));
        meetings.extend(
            resting.map(|group| [group, (group + 1 + round % (groups.len() - 1)) % groups.len()]),
        );
        for [one, other] in meetings.into_iter().map(|own| own.map(|group| &groups[group])) {
            pairs.extend(
                (0..one.len().max(other.len()))
                    .map(|place| [one[place % one.len()], other[(place + round) % other.len()]]),
            );
        }
    }
    pairs
}

/// `tested` are the hosts to run on, and `pair_ops` the operations for pairs that use the network.
pub fn runs(
    roster: &Roster,
    tested: &BTreeSet<usize>,
    setup: &Setup,
    pair_ops: &[Op],
    size: Bytes,
) -> Vec<PlannedRun> {
    let all = Vec::from_iter(tested.iter().copied());
    let sweep =
        Vec::from_iter((0..=SWEEP.1).rev().map(|step| size.0 / SWEEP.0.pow(step)).map(Bytes));
    let sweep = if size.0.is_multiple_of(SWEEP.0.pow(SWEEP.1)) { sweep } else { vec![size] };
    let (named, group_of) = roster.groups();
    let mut groups = Vec::from_iter(named.iter().map(|group| group.hosts.clone()));
    groups.push(all.iter().copied().filter(|&host| group_of[host].is_none()).collect());
    groups.iter_mut().for_each(|hosts| hosts.retain(|host| tested.contains(host)));
    groups.retain(|hosts| !hosts.is_empty());
    let has_racks = !roster.racks.is_empty();
    let has_network = setup.rails.count() > 0;
    let mut runs = Vec::new();
    let mut planned = BTreeSet::new();
    let mut add = |purpose: &str, op: Op, hosts: &[usize], sizes: &[Bytes]| {
        let hosts: BTreeSet<usize> = hosts.iter().copied().collect();
        if hosts.len() * setup.node.gpus > 1 && planned.insert((op, hosts.clone())) {
            runs.push(PlannedRun::new(purpose, op, roster.named(hosts), sizes));
        }
    };

    for &host in all.iter() {
        add("each node", Op::AllReduce, &[host], &sweep);
    }
    let is_divided = groups.len() > 1 && has_network;
    let (near, far) = if has_racks {
        ("pairs inside a rack", "pairs across racks")
    } else {
        ("pairs under one leaf", "pairs across leaves")
    };
    // A rack's pairs use NVLink and no NIC, so each kind needs its own partners.
    let inside = if is_divided && !has_racks { 1 } else { PARTNERS };
    let outside = if has_racks { PARTNERS } else { PARTNERS - inside };
    for hosts in groups.iter().filter(|_| has_racks || has_network) {
        for &op in if has_racks { &[Op::AllReduce] } else { pair_ops } {
            for pair in among(hosts, inside).iter() {
                add(near, op, pair, &sweep);
            }
        }
    }
    let has_loner = groups.iter().any(|hosts| hosts.len() == 1);
    for &op in pair_ops.iter().filter(|_| is_divided) {
        across(&groups, if has_loner { PARTNERS } else { outside })
            .iter()
            .for_each(|pair| add(far, op, pair, &sweep));
    }
    for hosts in groups
        .iter()
        .filter(|hosts| hosts.len() > 2 && groups.len() > 1 && (has_racks || has_network))
    {
        add(if has_racks { "each rack" } else { "each leaf" }, Op::AllReduce, hosts, &[size]);
    }
    if all.len() > 1 && (has_network || (has_racks && groups.len() == 1)) {
        // A ring leaves most uplinks idle, and an alltoall loads them all.
        for op in [Op::AllReduce, Op::AllToAll] {
            add("full scale", op, &all, &[size]);
        }
    }
    runs
}
