//! Leaves, racks and rails: when the bad runs are those through one, it is blamed and not each host.

use std::collections::{BTreeMap, BTreeSet};

use super::Part;
use super::runs::Scope;
use super::trials::{HostSetTest, Ledger};
use crate::ask::diagnose::rail_of;
use crate::model::cluster::{Group, Roster};

/// A part is blamed when this share of its hosts are bad in this share of their runs through it.
const MOSTLY: f64 = 0.75;
/// Fewer bad hosts than this are as likely to have each a fault of its own.
const MIN_HOSTS: usize = 3;

/// Which of the runs that have a host in a leaf or a rack. Of two that explain as much, the first is named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RunScope {
    All,
    Leaving,
    Inside,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SharedPart {
    /// One rail, on every host.
    Rail,
    Rack(usize, RunScope),
    Leaf(usize, RunScope),
}

pub struct BadPart {
    place: SharedPart,
    /// The rail to which its bad runs were held, if they all were to one.
    rail: Option<String>,
    /// The bad trials that show it.
    pub trials: Vec<usize>,
    /// The trials through it that passed.
    passes: usize,
}

impl SharedPart {
    fn group(self, roster: &Roster) -> Option<&Group> {
        match self {
            Self::Rail => None,
            Self::Rack(rack, _) => Some(&roster.racks[rack]),
            Self::Leaf(leaf, _) => Some(&roster.leaves[leaf]),
        }
    }

    fn holds(self, host: usize, roster: &Roster) -> bool {
        match self {
            Self::Rail => true,
            Self::Rack(rack, _) => roster.rack_of[host] == Some(rack),
            Self::Leaf(leaf, _) => roster.leaf_of[host] == Some(leaf),
        }
    }

    /// Those that a trial's traffic goes through.
    fn on_path_of(trial: &HostSetTest, ledger: &Ledger) -> Vec<Self> {
        let roster = ledger.roster;
        let scope = ledger.scope(trial);
        let mut places = Vec::from_iter(
            (scope == Scope::Network && rail(trial, ledger).is_some()).then_some(Self::Rail),
        );
        let mut add = |group_of: &[Option<usize>], place: fn(usize, RunScope) -> Self| {
            let groups: BTreeSet<Option<usize>> =
                trial.hosts.iter().map(|&host| group_of[host]).collect();
            let extent = if groups.len() == 1 { RunScope::Inside } else { RunScope::Leaving };
            places.extend(
                groups
                    .into_iter()
                    .flatten()
                    .flat_map(|group| [place(group, RunScope::All), place(group, extent)]),
            );
        };
        if scope > Scope::Node {
            add(&roster.rack_of, Self::Rack);
        }
        if scope == Scope::Network {
            add(&roster.leaf_of, Self::Leaf);
        }
        places
    }
}

fn rail(trial: &HostSetTest, ledger: &Ledger) -> Option<String> {
    let case = ledger.tests[trial.test].case;
    rail_of(case).filter(|_| case.setup.rails.count() > 1)
}

impl BadPart {
    /// The part that explains most of the bad ones among some trials of one tier.
    pub fn likeliest(trials: &[usize], ledger: &Ledger) -> Option<Self> {
        let (mut through, mut passed) =
            (BTreeMap::<(usize, SharedPart), Vec<usize>>::new(), BTreeMap::<usize, usize>::new());
        for &place in trials {
            let trial = &ledger.trials[place];
            for own in SharedPart::on_path_of(trial, ledger) {
                through.entry((trial.test, own)).or_default().push(place);
            }
            *passed.entry(trial.test).or_default() += usize::from(trial.is_good());
        }
        let candidate = |((test, place), own): ((usize, SharedPart), Vec<usize>)| {
            let (bad, good): (Vec<usize>, Vec<usize>) =
                own.iter().partition(|&&trial| ledger.trials[trial].is_bad());
            // A rail's runs are a test of their own, and were found slow beside those of other rails.
            let has_contrast = if place == SharedPart::Rail {
                passed.iter().any(|own| *own.0 != test && *own.1 > 0)
            } else {
                passed[&test] > good.len()
            };
            (has_contrast && is_mostly_bad(place, &own, ledger)).then(|| Self {
                place,
                rail: rail(&ledger.trials[bad[0]], ledger),
                trials: bad,
                passes: good.len(),
            })
        };
        let order = |part: &Self| (std::cmp::Reverse(part.trials.len()), part.passes, part.place);
        through.into_iter().filter_map(candidate).min_by_key(order)
    }

    /// The rack or leaf that one bad trial fills. A leaf needs each of those hosts to have passed in smaller runs.
    pub fn filled_by(place: usize, ledger: &Ledger) -> Option<Self> {
        let trial = &ledger.trials[place];
        let fills = |own: &SharedPart| {
            let is_inside = match own {
                SharedPart::Rack(_, extent) => {
                    *extent == RunScope::Inside && ledger.scope(trial) == Scope::Rack
                }
                SharedPart::Leaf(_, extent) => {
                    *extent == RunScope::Inside
                        && trial.hosts.iter().all(|&host| ledger.is_cleared(host, trial))
                }
                SharedPart::Rail => false,
            };
            let is_whole = |group: &Group| {
                group.hosts.len() < ledger.roster.names.len()
                    && trial.hosts.len() as f64 >= MOSTLY * group.hosts.len() as f64
            };
            is_inside && own.group(ledger.roster).is_some_and(is_whole)
        };
        let found = SharedPart::on_path_of(trial, ledger).into_iter().find(fills)?;
        Some(Self { place: found, rail: rail(trial, ledger), trials: vec![place], passes: 0 })
    }

    /// Takes in what another finding of the same part shows; or gives it back.
    pub fn merge(&mut self, other: Self, roster: &Roster) -> Option<Self> {
        let same_group = self
            .place
            .group(roster)
            .zip(other.place.group(roster))
            .is_some_and(|(a, b)| std::ptr::eq(a, b));
        if !same_group {
            return Some(other);
        }
        self.place = if self.place == other.place { self.place } else { self.place.widened() };
        self.rail = self.rail.take().filter(|own| other.rail.as_ref() == Some(own));
        self.trials.extend(other.trials);
        self.passes += other.passes;
        None
    }

    pub fn explains(&self, trial: &HostSetTest, ledger: &Ledger) -> bool {
        let inside =
            trial.hosts.iter().filter(|&&host| self.place.holds(host, ledger.roster)).count();
        let scope = ledger.scope(trial);
        let is_on_path = match self.place {
            SharedPart::Leaf(..) | SharedPart::Rail if scope != Scope::Network => false,
            SharedPart::Rack(_, RunScope::Inside) | SharedPart::Leaf(_, RunScope::Inside) => {
                inside > 1
            }
            SharedPart::Rack(_, RunScope::Leaving) | SharedPart::Leaf(_, RunScope::Leaving) => {
                (1..trial.hosts.len()).contains(&inside)
            }
            _ => inside > 0 && scope > Scope::Node,
        };
        is_on_path
            && (self.rail.is_none() || rail(trial, ledger).is_none_or(|own| Some(own) == self.rail))
    }

    /// Whether runs among its own hosts would show it.
    pub fn shows_inside(&self) -> bool {
        !matches!(
            self.place,
            SharedPart::Rack(_, RunScope::Leaving) | SharedPart::Leaf(_, RunScope::Leaving)
        )
    }

    /// The hosts that are kept out of service for it. A rail that is bad everywhere singles out none.
    pub fn held_hosts<'a>(&self, roster: &'a Roster) -> &'a [usize] {
        self.place.group(roster).map_or(&[], |group| &group.hosts)
    }

    /// Its kind and its name.
    pub fn name(&self, ledger: &Ledger) -> (&'static str, String) {
        let nics = &ledger.worst(&ledger.trials[self.trials[0]]).case.setup.rails.nics;
        let rail = nics.iter().position(|nic| {
            Some(nic.name.as_str()) == self.rail.as_deref().map(|own| own.trim_end_matches(":1"))
        });
        match (self.place, self.place.group(ledger.roster)) {
            (SharedPart::Rack(..), Some(rack)) => ("rack", rack.name.clone()),
            (_, Some(leaf)) => (
                "leaf",
                rail.and_then(|rail| leaf.switches.get(rail)).unwrap_or(&leaf.name).clone(),
            ),
            (_, None) => ("rail", self.rail.clone().unwrap_or_default()),
        }
    }

    pub fn described(&self, ledger: &Ledger) -> Part {
        let roster = ledger.roster;
        let trials = || self.trials.iter().map(|&trial| &ledger.trials[trial]);
        let path = match self.place {
            SharedPart::Rack(_, RunScope::Leaving) | SharedPart::Leaf(_, RunScope::Leaving) => {
                "that leave it"
            }
            SharedPart::Rack(_, RunScope::Inside) | SharedPart::Leaf(_, RunScope::Inside) => {
                "inside it"
            }
            _ => "through it",
        };
        let example =
            ledger.worst(&ledger.trials[self.trials[self.trials.len() / 2]]).in_words(None, roster);
        let mut reason = match (self.trials.len(), self.passes) {
            (1, 0) => format!("The run on its hosts is bad: {example}."),
            (bad, good) => format!(
                "{bad} of the {} runs {path} are bad, and like runs elsewhere are not. For example, {example}.",
                bad + good
            ),
        };
        let group = self.place.group(roster);
        let switches =
            group.map_or(0, |group| group.switches.iter().collect::<BTreeSet<_>>().len());
        if switches > 1 && self.rail.is_none() {
            reason += &format!(
                " These hosts share {switches} leaves, and runs on one rail at a time would show which it is."
            );
        }
        let tested = || {
            Vec::from_iter(
                trials().flat_map(|trial| &trial.hosts).copied().collect::<BTreeSet<_>>(),
            )
        };
        let (kind, name) = self.name(ledger);
        Part {
            kind: kind.into(),
            name,
            hosts: roster.named(group.map_or_else(tested, |group| group.hosts.clone())),
            reason,
            logs: ledger.logs(trials()),
        }
    }
}

impl SharedPart {
    fn widened(self) -> Self {
        match self {
            Self::Rail => Self::Rail,
            Self::Rack(rack, _) => Self::Rack(rack, RunScope::All),
            Self::Leaf(leaf, _) => Self::Leaf(leaf, RunScope::All),
        }
    }
}

/// Whether most of a place's hosts are bad in most of their trials, and no one host is in all of those.
fn is_mostly_bad(place: SharedPart, trials: &[usize], ledger: &Ledger) -> bool {
    let mut counts = BTreeMap::<usize, [f64; 2]>::new();
    let trials = || trials.iter().map(|&trial| &ledger.trials[trial]);
    let Some(first_bad) = trials().find(|trial| trial.is_bad()) else { return false };
    for trial in trials() {
        for &host in trial.hosts.iter().filter(|&&host| place.holds(host, ledger.roster)) {
            counts.entry(host).or_default()[usize::from(trial.is_bad())] += 1.0;
        }
    }
    let bad_hosts = counts.values().filter(|[good, bad]| *bad >= MOSTLY * (good + bad)).count();
    let is_in_all = |&host: &usize| trials().all(|trial| !trial.is_bad() || trial.has(host));
    bad_hosts >= MIN_HOSTS
        && bad_hosts as f64 >= MOSTLY * counts.len() as f64
        && !first_bad.hosts.iter().any(is_in_all)
}
