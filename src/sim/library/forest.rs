//! Pipelines that sum up trees, and copy the sums down again.

use std::ops::Range;

use smallvec::SmallVec;

use crate::sim::schedule::{Hop, OnArrival, Transfer};

pub type After = SmallVec<[Range<u32>; 2]>;

/// Adds a hop, and returns what waits for it.
pub fn push(hops: &mut Vec<Hop>, send: Transfer, after: After) -> Range<u32> {
    hops.push(Hop { send, after });
    hops.len() as u32 - 1..hops.len() as u32
}

/// Sums up a forest. `ready` says what each vertex's own data waits for, and is left saying what
/// each root's sum waits for. Returns the vertices, children first.
pub fn sum_up(
    hops: &mut Vec<Hop>,
    parents: &[Option<usize>],
    ready: &mut [After],
    send: &impl Fn(usize, usize, OnArrival) -> Transfer,
) -> Vec<usize> {
    let mut waiting = vec![0; parents.len()];
    parents.iter().flatten().for_each(|&parent| waiting[parent] += 1);
    let mut order: Vec<usize> = (0..parents.len()).filter(|&vertex| waiting[vertex] == 0).collect();
    for next in 0..parents.len() {
        let vertex = order[next];
        let Some(parent) = parents[vertex] else { continue };
        let hop =
            push(hops, send(vertex, parent, OnArrival::Reduce), std::mem::take(&mut ready[vertex]));
        ready[parent].push(hop);
        waiting[parent] -= 1;
        if waiting[parent] == 0 {
            order.push(parent);
        }
    }
    order
}

/// Copies each root's sum down again, and leaves `ready` saying what each vertex's copy waits for.
pub fn spread_down(
    hops: &mut Vec<Hop>,
    parents: &[Option<usize>],
    order: &[usize],
    ready: &mut [After],
    send: &impl Fn(usize, usize, OnArrival) -> Transfer,
) {
    for &vertex in order.iter().rev() {
        if let Some(parent) = parents[vertex] {
            let hop = push(hops, send(parent, vertex, OnArrival::Replace), ready[parent].clone());
            ready[vertex].push(hop);
        }
    }
}

pub fn sum_and_spread(
    hops: &mut Vec<Hop>,
    parents: &[Option<usize>],
    mut ready: Vec<After>,
    send: impl Fn(usize, usize, OnArrival) -> Transfer,
) -> Vec<After> {
    let order = sum_up(hops, parents, &mut ready, &send);
    spread_down(hops, parents, &order, &mut ready, &send);
    ready
}

/// Hops that each wait for the one before.
pub fn chain(sends: impl IntoIterator<Item = Transfer>) -> Vec<Hop> {
    let hop = |(send, at): (Transfer, u32)| Hop {
        send,
        after: After::from_iter(at.checked_sub(1).map(|before| before..at)),
    };
    sends.into_iter().zip(0..).map(hop).collect()
}
