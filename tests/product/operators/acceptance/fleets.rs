//! Seeded fleets with known bad hosts. `FLEETS=100` gives the figures in the manual.

use std::collections::{BTreeMap, BTreeSet};

use railcast::{Acceptance, HostStatus, Options, Scenario};

use super::*;
use crate::Dice;

#[derive(Clone, Copy)]
enum Trouble {
    /// The share that is left, and whether runs on one node show it too.
    Slow(f64, bool),
    Crash,
    Hang,
}

struct Fleet {
    folder: Folder,
    dice: Dice,
    tested: Vec<usize>,
    untested: Vec<usize>,
    bad: BTreeMap<usize, Trouble>,
    /// Its hosts, and the share that is left.
    bad_leaf: (std::ops::Range<usize>, f64),
    partners: BTreeMap<usize, BTreeSet<usize>>,
}

impl Fleet {
    /// Each host runs alone and in three rounds of random pairs. With a `loss`, every bad host has just that.
    fn new(seed: u64, loss: Option<f64>) -> Self {
        let mut dice = Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let hosts =
            if loss.is_some() { 128 } else { dice.pick(&[32, 48, 64, 100, 128, 200, 256, 512]) };
        let in_a_leaf = if hosts < 128 { 8 } else { 32 };
        let share = |dice: &mut Dice| {
            1.0 - loss.unwrap_or_else(|| dice.pick(&[0.08, 0.08, 0.1, 0.125, 0.2, 0.5, 0.9]))
        };
        let mut order = Vec::from_iter(0..hosts);
        shuffle(&mut order, &mut dice);
        let untested = order.split_off(hosts - dice.below(3));
        let leaf = if loss.is_none() && seed.is_multiple_of(4) {
            dice.below(hosts / in_a_leaf) * in_a_leaf
        } else {
            hosts
        };
        let bad_leaf = (leaf..leaf + in_a_leaf, share(&mut dice));
        let count = if loss.is_some() { hosts / 20 } else { 1 + dice.below(hosts / 20) };
        let trouble = |&host: &usize| match dice.below(6) {
            0 if loss.is_none() => (host, Trouble::Crash),
            1 if loss.is_none() => (host, Trouble::Hang),
            kind => (host, Trouble::Slow(share(&mut dice), kind == 2 && loss.is_none())),
        };
        let bad = order[..count].iter().map(trouble).collect();
        let mut fleet = Self {
            folder: site(hosts, in_a_leaf),
            dice,
            tested: order,
            untested,
            bad,
            bad_leaf,
            partners: BTreeMap::new(),
        };
        fleet.in_groups_of(1, 0);
        (0..3).for_each(|round| fleet.in_groups_of(2, round));
        fleet
    }

    fn in_groups_of(&mut self, size: usize, round: usize) {
        shuffle(&mut self.tested, &mut self.dice);
        for hosts in self.tested.chunks(size).filter(|hosts| hosts.len() == size) {
            let troubles = || hosts.iter().filter_map(|host| Some((host, *self.bad.get(host)?)));
            let left = |(_, trouble)| match trouble {
                Trouble::Slow(share, is_inside) if is_inside || size > 1 => share,
                _ => 1.0,
            };
            let is_behind_leaf =
                size > 1 && hosts.iter().any(|host| self.bad_leaf.0.contains(host));
            let share = troubles()
                .map(left)
                .fold(if is_behind_leaf { self.bad_leaf.1 } else { 1.0 }, f64::min);
            let run = all_reduce(hosts, share * self.dice.noise(0.01));
            let text = match troubles().find(|own| size > 1 && !matches!(own.1, Trouble::Slow(..)))
            {
                // Whichever rank notices first reports it.
                Some((_, Trouble::Crash)) => {
                    format!(
                        "{}n{:03}: Test NCCL failure common.cu:1012 'unhandled system error'\n",
                        run.head(),
                        self.dice.pick(hosts)
                    )
                }
                Some(_) => run.head(),
                None => run.log(),
            };
            self.folder.log(hosts, &format!("-{round}"), text);
            for (host, other) in [(0, 1), (1, 0)].into_iter().filter(|_| size == 2) {
                self.partners.entry(hosts[host]).or_default().insert(hosts[other]);
            }
        }
    }

    fn is_bad(&self, host: usize) -> bool {
        self.bad.contains_key(&host) || self.bad_leaf.0.contains(&host)
    }

    fn accept(&self) -> Acceptance {
        let files = ["site.toml", "logs"].map(|name| self.folder.path.join(name));
        Scenario::from_files(&files, Options::default()).unwrap().accept().unwrap()
    }
}

fn shuffle(hosts: &mut [usize], dice: &mut Dice) {
    (1..hosts.len()).for_each(|place| hosts.swap(place, dice.below(place + 1)));
}

fn fleets(usual: u64) -> u64 {
    std::env::var("FLEETS").map_or(usual, |count| count.parse().unwrap())
}

fn share_with(statuses: &[HostStatus], wanted: &[HostStatus]) -> f64 {
    statuses.iter().filter(|own| wanted.contains(own)).count() as f64 / statuses.len() as f64
}

#[test]
fn bad_hosts_are_found_and_healthy_ones_pass() {
    use HostStatus::*;
    let (mut of_bad, mut of_healthy) = (Vec::new(), Vec::new());
    for seed in 0..fleets(24) {
        let mut fleet = Fleet::new(seed, None);
        let before = fleet.accept();
        let status = |host: usize| before.hosts[host].status;
        for &host in fleet.tested.iter() {
            let sound_partners =
                fleet.partners[&host].iter().filter(|&&other| !fleet.is_bad(other)).count();
            if fleet.bad.contains_key(&host)
                && !fleet.bad_leaf.0.contains(&host)
                && sound_partners == 3
            {
                assert_eq!(status(host), Fail, "seed {seed}: {:?}", before.hosts[host]);
            }
            // Those behind a bad leaf are many, and would flatter the count of bad hosts that are found.
            match (fleet.bad.contains_key(&host), fleet.is_bad(host)) {
                (true, _) => of_bad.push(status(host)),
                (false, true) => {
                    assert_eq!(status(host), Suspect, "seed {seed}: {:?}", before.hosts[host])
                }
                (false, false) => of_healthy.push(status(host)),
            }
        }
        assert!(
            fleet
                .untested
                .iter()
                .all(|&host| status(host) == Untested || fleet.bad_leaf.0.contains(&host)),
            "seed {seed}"
        );
        assert_eq!(before.parts.len(), usize::from(seed.is_multiple_of(4)), "seed {seed}");

        for size in [8, fleet.tested.len()] {
            fleet.in_groups_of(size, 0);
        }
        let after = fleet.accept();
        assert_eq!(after.parts, before.parts, "seed {seed}");
        for (was, is) in before.hosts.iter().zip(&after.hosts) {
            assert!(
                was.status > Suspect || is.status <= was.status,
                "seed {seed}: {was:?} became {is:?}"
            );
            assert!(was.status != Pass || is.status == Pass, "seed {seed}: {was:?} became {is:?}");
        }
    }
    let (found, failed) = (share_with(&of_bad, &[Fail, Suspect]), share_with(&of_bad, &[Fail]));
    let (passed, wronged) = (share_with(&of_healthy, &[Pass]), share_with(&of_healthy, &[Fail]));
    println!("of {} bad hosts, {found:.4} are found and {failed:.4} fail", of_bad.len());
    println!("of {} healthy hosts, {passed:.4} pass and {wronged:.4} fail", of_healthy.len());
    assert!(found >= 0.98 && passed >= 0.98 && wronged <= 0.002);
}

#[test]
fn a_loss_of_six_percent_is_found_and_one_of_two_is_not() {
    let found = |percent: u8| {
        let mut statuses = Vec::new();
        for fleet in (0..fleets(3)).map(|seed| Fleet::new(seed, Some(f64::from(percent) / 100.0))) {
            let acceptance = fleet.accept();
            statuses.extend(fleet.bad.keys().map(|&host| acceptance.hosts[host].status));
        }
        let [found, failed] = [&[HostStatus::Fail, HostStatus::Suspect][..], &[HostStatus::Fail]]
            .map(|own| share_with(&statuses, own));
        println!(
            "at a loss of {percent}%, {found:.3} of {} are found and {failed:.3} fail",
            statuses.len()
        );
        found
    };
    let shares = [2, 4, 5, 6].map(found);
    assert!(shares.is_sorted() && shares[0] < 0.2 && shares[3] > 0.9, "{shares:?}");
}
