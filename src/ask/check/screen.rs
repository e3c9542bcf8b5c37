//! Sets aside the cases from files that cannot be simulated, so that they hide no others.

use std::collections::BTreeMap;
use std::fmt;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::ask::baseline::Likeness;
use crate::base::error::{Error, Result, excerpt};
use crate::model::cluster::listed_places;
use crate::model::scenario::{Case, Keys, Scenario, keys};
use crate::sim::predict::LoneCase;

/// The last release that runs an operation for which `NCCL_ALGO` allows nothing.
const LENIENT_RELEASE: &str = "2.23.4";

/// A run or a target that has no verdict.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Unjudged {
    /// Its place among the cases.
    pub case: usize,
    /// The logs and tables that it came from.
    pub files: Vec<String>,
    /// Why it cannot be simulated.
    pub reason: String,
}

impl fmt::Display for Unjudged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: case {} is not judged: {}",
            excerpt(&self.files.join(", ")),
            self.case,
            self.reason
        )
    }
}

pub fn unjudged(scenario: &Scenario) -> Vec<Unjudged> {
    let unusable = scenario.unusable_cases().into_iter();
    unusable
        .map(|(case, files, why)| Unjudged { case, files, reason: why.message().into() })
        .collect()
}

/// Tries to plan each kind of case that came from a file.
pub fn screened(scenario: Scenario) -> Result<Scenario> {
    let mut kinds = BTreeMap::<_, Vec<&Case>>::new();
    let mut refusals = Vec::new();
    for case in scenario.cases.iter().flatten().filter(|case| !case.files.all().is_empty()) {
        match unlisted_host(case) {
            Some(why) => refusals.push((case.index, why)),
            None => kinds
                .entry((Likeness::with_devices(case), case.failed.is_some()))
                .or_default()
                .push(case),
        }
    }
    let kinds: Vec<Vec<&Case>> = kinds.into_values().collect();
    let outcomes: Vec<Result<Keys>> =
        kinds.par_iter().map(|like| keys_for_planning(&scenario, like[0])).collect();
    let mut guesses = BTreeMap::new();
    for (like, outcome) in kinds.iter().zip(outcomes) {
        match outcome {
            Ok(guess) if guess.is_empty() => {}
            Ok(guess) => guesses.extend(like.iter().map(|case| (case.index, guess.clone()))),
            Err(why) => refusals.extend(like.iter().map(|case| (case.index, why.clone()))),
        }
    }
    let mut scenario = if guesses.is_empty() {
        scenario
    } else {
        scenario.with_guesses(&Keys::new(), &guesses)?
    };
    for (index, why) in refusals {
        scenario.set_aside(index, why);
    }
    Ok(scenario)
}

/// Where nodes differ, no other node can stand in for a host that the fabric lacks.
fn unlisted_host(case: &Case) -> Option<Error> {
    let fabric = &case.setup.fabric;
    let hosts = case.hosts.as_ref()?;
    let nodes_differ = (!fabric.is_regular() && case.nodes > 1) || !case.setup.groups.is_empty();
    let is_missing = |host: &&String| listed_places(&[host], &fabric.hosts).is_none();
    let missing =
        hosts.iter().filter(|_| nodes_differ && !fabric.hosts.is_empty()).find(is_missing)?;
    Some(Error::bad_input(format!(
        "its host {} is not in `fabric.hosts`; add it there",
        excerpt(missing)
    )))
}

/// The keys with which a case can be planned: mostly none.
fn keys_for_planning(scenario: &Scenario, case: &Case) -> Result<Keys> {
    let plan = |case: &Case| LoneCase::new(case, scenario.catalog(), 0).map(drop);
    let Err(refusal) = plan(case) else { return Ok(Keys::new()) };
    let guess = if case.failed.is_some() {
        // These may be what made it fail, and it is to be reported as failed.
        keys([("library.env.NCCL_ALGO", "".into()), ("library.env.NCCL_PROTO", "".into())])
    } else if case.setup.assumes("library.version") && case.measured().is_some() {
        keys([("library.version", LENIENT_RELEASE.into())])
    } else {
        return Err(refusal);
    };
    scenario
        .case_with(case.index, &guess)
        .and_then(|case| plan(&case))
        .map(|()| guess)
        .map_err(|_| refusal)
}
