//! Every algorithm that a library allows, side by side.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::Result;
use crate::model::algorithm::Algorithm;
use crate::model::scenario::{Case, Setting};
use crate::sim::predict::{Bottleneck, LoneCase, Model, Prediction};

/// One case under each algorithm.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Comparison {
    /// The case's place in its scenario, from 0.
    pub case: usize,
    /// One for each size, smallest first.
    pub sizes: Vec<Contest>,
    /// Where the best algorithm changes.
    pub crossovers: Vec<Crossover>,
}

/// The algorithms at one size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Contest {
    /// The size of the call.
    pub size_bytes: u64,
    /// What the library takes when it is left to choose.
    pub chosen: String,
    /// The quickest.
    pub best: String,
    /// How much longer the library's choice takes than the best.
    pub loss_percent: f64,
    /// In the same order at every size.
    pub algorithms: Vec<Entrant>,
}

/// One algorithm at one size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Entrant {
    /// Its name, as a case's `algorithm` takes it.
    pub algorithm: String,
    /// The protocol that the library takes with it.
    pub protocol: String,
    /// The time of one call.
    pub time_us: f64,
    /// Its busbw.
    pub busbw_gbs: f64,
    /// Its bottleneck.
    pub bottleneck: Bottleneck,
}

/// A change of the best algorithm, somewhere between two of the sizes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Crossover {
    /// The best up to `after_bytes`.
    pub from: String,
    /// The best from `size_bytes`.
    pub to: String,
    /// The last size that `from` wins.
    pub after_bytes: u64,
    /// The first size that `to` wins.
    pub size_bytes: u64,
}

/// The case runs alone, and its own `algorithm` is set aside.
pub fn compare(case: &Case, model: Model) -> Result<Comparison> {
    let mut free = Case { algorithm: None, ..case.alone() };
    free.sizes.sort();
    free.sizes.dedup();
    let names = LoneCase::new(&free, model.catalog, model.seed)?.algorithms();
    let forced: Vec<Case> = names
        .iter()
        .map(|name| Case { algorithm: Some(Setting::imposed(name.name())), ..free.clone() })
        .collect();
    let runs = model.predict_all(&forced.iter().chain([&free]).collect::<Vec<_>>())?;
    let (chosen, forced) = runs.split_last().expect("the library's choice is run");
    let contest = |(row, chosen): (usize, &Prediction)| {
        let mut algorithms: Vec<Entrant> =
            names.iter().zip(forced).map(|(name, rows)| entrant(name.name(), &rows[row])).collect();
        if names.is_empty() {
            algorithms.push(entrant(&chosen.algorithm, chosen));
        }
        let is_chosen = |name: &str| {
            chosen.algorithm().map(Algorithm::as_setting) == Algorithm::from_name(name)
        };
        // A tie goes to the library's choice.
        let best = algorithms
            .iter()
            .min_by_key(|own| (own.time_us.to_bits(), !is_chosen(&own.algorithm)))
            .expect("there is one");
        let (best, loss_percent) =
            (best.algorithm.clone(), 100.0 * (chosen.time_us / best.time_us - 1.0));
        Contest {
            size_bytes: chosen.size_bytes,
            chosen: chosen.algorithm.clone(),
            best,
            loss_percent,
            algorithms,
        }
    };
    let sizes: Vec<Contest> = chosen.iter().enumerate().map(contest).collect();
    let crossovers = sizes
        .windows(2)
        .filter(|pair| pair[0].size_bytes > 0 && pair[0].best != pair[1].best)
        .map(|pair| Crossover {
            from: pair[0].best.clone(),
            to: pair[1].best.clone(),
            after_bytes: pair[0].size_bytes,
            size_bytes: pair[1].size_bytes,
        });
    Ok(Comparison { case: case.index, crossovers: crossovers.collect(), sizes })
}

fn entrant(name: &str, run: &Prediction) -> Entrant {
    Entrant {
        algorithm: name.into(),
        protocol: run.protocol.clone(),
        time_us: run.time_us,
        busbw_gbs: run.busbw_gbs,
        bottleneck: run.bottleneck.clone(),
    }
}
