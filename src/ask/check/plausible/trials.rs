//! Cases under other hardware and other readings. Like cases are simulated once.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::JudgedCase;
use super::hardware::Build;
use super::run::{ReadingRank, readings};
use crate::ask::baseline::{Expected, Likeness};
use crate::ask::check::facts::value_of;
use crate::ask::check::verdict::{Claims, Excess};
use crate::model::scenario::{Case, Keys, Scenario, Statistic, overrides};
use crate::sim::predict::{Model, WhatIf};

/// Cases that every build predicts alike.
pub struct LikeCases<'a> {
    pub cases: Vec<(&'a Case, Claims)>,
    /// The first is the case as it stands.
    pub readings: Vec<(Keys, ReadingRank)>,
}

/// A kind under one build and one reading.
#[derive(Clone)]
pub struct BuildOutcome {
    pub build: Keys,
    pub reading: Keys,
    pub weight: ReadingRank,
    pub expected: Expected,
}

pub struct Trials<'a> {
    design: &'a Scenario,
    model: Model<'a>,
    /// Smallest first, so that most builds are ruled out before a large case is simulated.
    pub kinds: Vec<LikeCases<'a>>,
    /// By kind and overrides; none where that cannot run.
    known: BTreeMap<(usize, Vec<String>), Option<Expected>>,
}

impl<'a> Trials<'a> {
    pub(super) fn new(
        design: &'a Scenario,
        subjects: &[JudgedCase<'a>],
        versions: &BTreeSet<String>,
        model: Model<'a>,
    ) -> Self {
        let mut like = BTreeMap::<_, Vec<JudgedCase>>::new();
        for &subject in subjects.iter().filter(|own| !own.claims.is_empty()) {
            let case = subject.case;
            let uncertainties: Vec<Vec<String>> =
                case.files.plausible.iter().map(overrides).collect();
            let key =
                (case.ranks(), Likeness::with_devices(case), subject.first_alike, uncertainties);
            like.entry(key).or_default().push(subject);
        }
        let mut trials =
            Self { design, model: model.plain(), kinds: Vec::new(), known: BTreeMap::new() };
        for cases in like.into_values() {
            let JudgedCase { case: first, expected, .. } = cases[0];
            trials.known.insert((trials.kinds.len(), Vec::new()), Some(expected.clone()));
            trials.kinds.push(LikeCases {
                cases: cases.iter().map(|own| (own.case, own.claims)).collect(),
                readings: [
                    vec![(Keys::new(), ReadingRank::Equal)],
                    readings(design, first, versions),
                ]
                .concat(),
            });
        }
        trials
    }

    fn case(&self, kind: usize) -> &'a Case {
        self.kinds[kind].cases[0].0
    }

    /// None, if they leave the case as it stands.
    fn changes(&self, kind: usize, build: &Build, reading: &Keys) -> Keys {
        let case = self.case(kind);
        let mut keys = build.keys_for(case);
        if keys.iter().all(|(key, value)| value_of(key, &case.setup) == *value) {
            keys.clear();
        }
        keys.extend(reading.clone());
        keys
    }

    /// Simulates a kind under each build, and each reading up to a weight.
    pub fn run(&mut self, kind: usize, builds: &[&Build], most: ReadingRank) {
        let readings = self.kinds[kind].readings.iter().filter(|reading| reading.1 <= most);
        let mut new = BTreeMap::new();
        for (reading, _) in readings {
            for build in builds {
                let changes = self.changes(kind, build, reading);
                let key = (kind, overrides(&changes));
                if !self.known.contains_key(&key) {
                    new.insert(key, changes);
                }
            }
        }
        let simulate = |(key, changes)| (key, self.simulate(self.case(kind), &changes));
        let found: Vec<_> =
            Vec::from_iter(new).into_par_iter().with_max_len(1).map(simulate).collect();
        self.known.extend(found);
    }

    fn simulate(&self, case: &Case, changes: &Keys) -> Option<Expected> {
        if case.statistic != Statistic::Largest || case.is_concurrent() {
            return Some(Expected::of(
                case,
                &self.model.what_if(self.design, case, changes, None).ok()?,
            ));
        }
        let largest = [case.sizes[case.largest_row()]];
        Some(Expected::at(&self.model.what_if(self.design, case, changes, Some(&largest)).ok()?[0]))
    }

    /// What has been simulated of a kind under one build, in order of weight.
    pub fn outcomes(&self, kind: usize, build: &Build) -> Vec<BuildOutcome> {
        let outcome = |(reading, weight): &(Keys, ReadingRank)| {
            let key = (kind, overrides(&self.changes(kind, build, reading)));
            let expected = self.known.get(&key)?.clone()?;
            Some(BuildOutcome {
                build: build.keys_for(self.case(kind)),
                reading: reading.clone(),
                weight: *weight,
                expected,
            })
        };
        self.kinds[kind].readings.iter().filter_map(outcome).collect()
    }

    /// For the run of a kind that a build explains worst: how well it does with and without last resorts.
    pub fn excess(&self, kind: usize, build: &Build) -> [Excess; 2] {
        let outcomes = self.outcomes(kind, build);
        [ReadingRank::LastResort, ReadingRank::Excuse].map(|most| {
            let best = |claims: Claims| {
                let counted = outcomes.iter().filter(|own| own.weight <= most);
                counted.map(|own| claims.excess(&own.expected)).min().unwrap_or(Excess::Unrunnable)
            };
            self.kinds[kind].cases.iter().map(|own| best(own.1)).max().unwrap_or(Excess::None)
        })
    }

    /// Whether a build's ceiling allows every run of a kind. That needs no simulation.
    pub fn is_under_ceiling(&self, kind: usize, build: &Build) -> bool {
        let fastest =
            self.kinds[kind].cases.iter().filter_map(|own| own.1.fastest_gbs()).fold(0.0, f64::max);
        let ceiling = |reading: &Keys| {
            let changes = self.changes(kind, build, reading);
            let what_if = WhatIf::new(self.design, self.case(kind), &changes).ok()?;
            let ceiling = what_if.ceiling(self.model.seed).ok()?;
            Some(ceiling.map_or(f64::INFINITY, |own| own.busbw_gbs))
        };
        let mut readings =
            self.kinds[kind].readings.iter().filter(|own| own.1 < ReadingRank::LastResort);
        fastest == 0.0 || readings.any(|own| ceiling(&own.0) >= Some(fastest))
    }
}
