//! The max-min solver against results that can be worked out by hand.

use proptest::prelude::*;

use super::fluid::Fluid;
use super::share::{FlowId, MaxMinSolver};
use crate::base::random::Random;
use crate::base::units::{ByteCost, Picos};
use crate::sim::bind::{Load, ResourceId};
use crate::testing::seeded;

/// 400 Gb/s.
const PICOS_PER_BYTE: f64 = 20.0;

#[test]
fn processor_sharing_gives_the_same_mean_time_for_any_sizes() {
    const FLOWS: usize = 400_000;
    const MEAN_BYTES: f64 = 1e5;
    let link = [Load::new(ResourceId(0), ByteCost(PICOS_PER_BYTE))];
    for (load, equal_sizes) in [(0.5, true), (0.5, false), (0.8, true), (0.8, false)] {
        let mut random = Random::new(1);
        let mut exponential = |mean: f64| -mean * (1.0 - random.unit()).ln();
        let (mut fluid, mut arrival, mut total) = (Fluid::new(1), Picos::ZERO, 0.0);
        for _ in 0..FLOWS {
            arrival += Picos::nearest(exponential(MEAN_BYTES * PICOS_PER_BYTE / load));
            while let Some((finish, started)) = fluid.pop_by(arrival) {
                total += (finish - started).as_f64();
                fluid.settle(finish);
            }
            fluid.add(
                &link,
                if equal_sizes { MEAN_BYTES } else { exponential(MEAN_BYTES) },
                f64::INFINITY,
                1.0,
                arrival,
            );
            fluid.settle(arrival);
        }
        let expected = MEAN_BYTES * PICOS_PER_BYTE / (1.0 - load);
        assert!(
            (total / FLOWS as f64 / expected - 1.0).abs() < 0.03,
            "load {load}: {}",
            total / FLOWS as f64 / expected
        );
    }
}

#[test]
fn max_min_gives_the_spare_to_the_flow_that_can_use_it() {
    let mut shares = MaxMinSolver::new(2);
    for links in [&[0][..], &[0, 1], &[1], &[1]] {
        let loads: Vec<Load> =
            links.iter().map(|&link| Load::new(ResourceId(link), ByteCost(1.0))).collect();
        shares.add(&loads, f64::INFINITY, 1.0);
    }
    let mut rates = [0.0; 4];
    shares.solve(|flow, rate| rates[flow.index()] = rate);
    for (rate, thirds) in rates.into_iter().zip([2.0, 1.0, 1.0, 1.0]) {
        assert!((rate - thirds / 3.0).abs() < 1e-9);
    }
}

/// Progressive filling from scratch, as the textbook has it.
fn plain_max_min(flows: &[(FlowId, Vec<Load>, f64)], resources: usize) -> Vec<f64> {
    let (mut rates, mut rising) = (vec![0.0; flows.len()], vec![true; flows.len()]);
    while rising.contains(&true) {
        let (mut used, mut demand) = (vec![0.0; resources], vec![0.0; resources]);
        for (flow, load) in flows
            .iter()
            .enumerate()
            .flat_map(|(flow, (_, loads, _))| loads.iter().map(move |load| (flow, load)))
        {
            used[load.resource.index()] += rates[flow] * load.cost.0;
            demand[load.resource.index()] += if rising[flow] { load.cost.0 } else { 0.0 };
        }
        let room = |flow: usize| {
            let on_links = flows[flow]
                .1
                .iter()
                .map(|load| (1.0 - used[load.resource.index()]) / demand[load.resource.index()]);
            on_links.fold(flows[flow].2 - rates[flow], f64::min)
        };
        let rooms: Vec<(usize, f64)> =
            (0..flows.len()).filter(|&flow| rising[flow]).map(|flow| (flow, room(flow))).collect();
        let step = rooms.iter().map(|room| room.1).fold(f64::INFINITY, f64::min);
        for (flow, room) in rooms {
            rates[flow] += step;
            rising[flow] = room > step + 1e-13;
        }
    }
    rates
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_burst_finishes_as_if_solved_afresh_at_each_event(seed: u64, resources in 2..24usize, count in 1..60usize) {
        // So many bytes that the clock's rounding is lost in them.
        const UNIT: f64 = 1e12;
        let (mut random, mut fluid) = (Random::new(seed), Fluid::new(resources));
        let (mut flows, mut left): (Vec<(FlowId, Vec<Load>, f64)>, _) = (Vec::new(), Vec::new());
        for flow in 0..count {
            let load = |_| Load::new(ResourceId::new(random.below(resources)), ByteCost([1.0, 1.0, 0.5, 3.0][random.below(4)]));
            flows.push((FlowId::new(flow), (0..1 + flow % 4).map(load).collect(), f64::INFINITY));
            left.push((1 + random.below(20)) as f64);
            fluid.add(&flows[flow].1, left[flow] * UNIT, f64::INFINITY, 1.0, flow);
        }
        let (mut finishes, mut now) = (vec![0.0; count], 0.0);
        fluid.settle(Picos::ZERO);
        while let Some((time, flow)) = fluid.pop_by(Picos::NEVER) {
            finishes[flow] = time.as_f64() / UNIT;
            fluid.settle(time);
        }
        while !flows.is_empty() {
            let rates = plain_max_min(&flows, resources);
            let wait = flows.iter().zip(&rates).map(|(flow, rate)| left[flow.0.index()] / rate).fold(f64::INFINITY, f64::min);
            now += wait;
            flows.iter().zip(&rates).for_each(|(flow, rate)| left[flow.0.index()] -= rate * wait);
            for (flow, ..) in flows.extract_if(.., |flow| left[flow.0.index()] < 1e-10) {
                prop_assert!((finishes[flow.index()] / now - 1.0).abs() < 1e-8);
            }
        }
    }

    #[test]
    fn incremental_sharing_equals_a_fresh_solve(seed: u64, resources in 2..24usize) {
        let (mut random, mut shares) = (Random::new(seed), MaxMinSolver::new(resources));
        let (mut flows, mut rates): (Vec<(FlowId, Vec<Load>, f64)>, _) = (Vec::new(), [0.0; 200]);
        for _ in 0..40 {
            for _ in 0..random.below(3).min(flows.len()) {
                shares.remove(flows.swap_remove(random.below(flows.len())).0);
            }
            for _ in 0..random.below(4) {
                let load = |_| Load::new(ResourceId::new(random.below(resources)), ByteCost([1.0, 1.0, 0.5, 3.0][random.below(4)]));
                let loads: Vec<Load> = (0..1 + flows.len() % 3).map(load).collect();
                let cap = [f64::INFINITY, f64::INFINITY, 0.1, 0.25][random.below(4)];
                flows.push((shares.add(&loads, cap, 1.0), loads, cap));
            }
            shares.solve(|flow, rate| rates[flow.index()] = rate);
            for ((flow, ..), expected) in flows.iter().zip(plain_max_min(&flows, resources)) {
                prop_assert!((rates[flow.index()] - expected).abs() < 1e-9);
            }
        }
    }
}

/// Large batches take the solver into solving all flows at once, and small ones out of it again.
#[test]
fn solving_all_at_once_equals_a_fresh_solve() {
    const RESOURCES: usize = 300;
    let (mut random, mut shares) = (Random::new(1), MaxMinSolver::new(RESOURCES));
    let (mut flows, mut rates): (Vec<(FlowId, Vec<Load>, f64)>, _) = (Vec::new(), [0.0; 1000]);
    let batches = [[0, 600], [200, 300], [1, 1], [1, 0], [500, 2]].into_iter();
    for [removed, added] in batches.chain([[1, 1]; 8]).chain([[3, 400]]) {
        for _ in 0..removed {
            shares.remove(flows.swap_remove(random.below(flows.len())).0);
        }
        for _ in 0..added {
            let load = |_| Load::new(ResourceId::new(random.below(RESOURCES)), ByteCost(1.0));
            let loads: Vec<Load> = (0..1 + flows.len() % 4).map(load).collect();
            let cap = [f64::INFINITY, f64::INFINITY, 0.1, 0.25][random.below(4)];
            flows.push((shares.add(&loads, cap, 1.0), loads, cap));
        }
        shares.solve(|flow, rate| rates[flow.index()] = rate);
        for ((flow, ..), expected) in flows.iter().zip(plain_max_min(&flows, RESOURCES)) {
            assert!((rates[flow.index()] - expected).abs() < 1e-9, "after {removed} and {added}");
        }
    }
}
