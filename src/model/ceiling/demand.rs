//! The least that must pass between some ranks and the rest.

use std::collections::BTreeMap;

use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::Case;

/// What these ranks must send, and what they must receive, over the size of the call.
pub fn across(case: &Case, ranks: &[usize]) -> [f64; 2] {
    let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (group, within) in ranks.iter().map(|&rank| case.group_of(rank)) {
        groups.entry(group).or_default().push(within);
    }
    let cut_groups = groups.values().filter(|inside| inside.len() < case.group_size());
    cut_groups
        .map(|inside| in_one_call(case, inside))
        .fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
}

/// The same for raw traffic. `inside` is in rising order.
pub fn of_raw_traffic(case: &Case, inside: &[usize], size: Bytes) -> [f64; 2] {
    let holds = |rank: usize| inside.binary_search(&rank).is_ok();
    match case.op {
        Op::Incast if holds(0) => [0.0, (case.ranks() - inside.len()) as f64],
        Op::Incast => [inside.len() as f64, 0.0],
        Op::Shift => {
            let leaves = |&&rank: &&usize| !holds((rank + case.shift) % case.ranks());
            [inside.iter().filter(leaves).count() as f64; 2]
        }
        // A permutation lists no flows: under some seed, all of them stay inside.
        _ => {
            let mut total = [0.0; 2];
            for flow in case.flows.iter().filter(|flow| holds(flow.from) != holds(flow.to)) {
                let share = flow.size.map_or(1.0, |own| own.as_f64() / size.as_f64().max(1.0));
                total[usize::from(holds(flow.to))] += share;
            }
            total
        }
    }
}

/// `inside` is in rising order.
fn in_one_call(case: &Case, inside: &[usize]) -> [f64; 2] {
    let ranks = case.group_size();
    let division = &case.division;
    let has_root = inside[0] == 0;
    let own = match division.is_even() {
        true => inside.len() as f64 / ranks as f64,
        false => inside.iter().map(|&rank| division.share(ranks, rank, rank)).sum(),
    };
    // Shares may add up to a hair under or over the whole.
    let rest = Some(1.0 - own).filter(|&rest| rest > 1e-12).unwrap_or(0.0);
    match (case.op, has_root) {
        (Op::AllReduce | Op::SendRecv, _) => [1.0, 1.0],
        (Op::Broadcast, true) | (Op::Reduce, false) => [1.0, 0.0],
        (Op::Broadcast, false) | (Op::Reduce, true) => [0.0, 1.0],
        (Op::AllGather, _) => [own, rest],
        (Op::ReduceScatter, _) => [rest, own],
        (Op::Gather, true) => [0.0, rest],
        (Op::Gather, false) => [own, 0.0],
        (Op::Scatter, true) => [rest, 0.0],
        (Op::Scatter, false) => [0.0, own],
        (Op::AllToAll | Op::AllToAllV, _) if division.is_even() => [inside.len() as f64 * rest; 2],
        (Op::AllToAll | Op::AllToAllV, _) => {
            let outside = (0..ranks).filter(|rank| inside.binary_search(rank).is_err());
            let pairs = outside.flat_map(|far| inside.iter().map(move |&near| (near, far)));
            pairs.fold([0.0; 2], |[out, into], (near, far)| {
                [out + division.share(ranks, near, far), into + division.share(ranks, far, near)]
            })
        }
        (Op::Incast | Op::Permutation | Op::Shift | Op::Flows, _) => {
            unreachable!("raw traffic has a cut of its own")
        }
    }
}
