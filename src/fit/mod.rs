//! Fits the shipped terms to measured systems, and finds the error on each system when left out.

mod problem;
mod sketch;
mod solve;

use rayon::prelude::*;

use crate::accuracy::{self, Ratios, System};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::predict::{self, Model};
use crate::profile::{Band, Bands, LARGE_SIZE, Profile};
use crate::units::Bytes;
use problem::{Problem, Run};

/// `progress` is told the name of each step.
pub fn fit(systems: &[System], catalog: &Catalog, progress: &dyn Fn(&str)) -> Result<Profile> {
    let mut problem = Problem::new(systems, catalog)?;
    progress("all systems");
    let fitted = problem.fit()?;
    let mut profile = problem.profile(&fitted);
    profile.values.values_mut().for_each(|value| *value = rounded(*value));
    let without: Vec<Vec<f64>> = (0..systems.len())
        .into_par_iter()
        .map(|system| problem.solve(|run| run.system != system))
        .collect();
    let mut left_out: Vec<Vec<Ratios>> = Vec::new();
    for (index, (name, _)) in systems.iter().enumerate() {
        let own: Vec<&Run> = problem.runs.iter().filter(|run| run.system == index).collect();
        if own.is_empty() {
            continue;
        }
        progress(&format!("without {name}"));
        let without = problem.profile(&without[index]);
        let ratio = |run: &Run, &(size, measured): &(Bytes, f64)| {
            Ok((
                size,
                run.prepared.predict(&[size], Model::new(catalog, &without))?[0].busbw_gbs
                    / measured,
            ))
        };
        let ratios = |run: &&Run| run.rows.iter().map(|row| ratio(run, row)).collect();
        let ratios: Vec<Ratios> = own.par_iter().map(ratios).collect::<Result<_>>()?;
        let mut errors = accuracy::errors_of(&ratios);
        [&mut errors.peak_percent, &mut errors.curve_percent]
            .into_iter()
            .flatten()
            .for_each(|error| *error = rounded(*error));
        profile.left_out.insert(name.clone(), errors);
        left_out.push(
            own.iter()
                .zip(ratios)
                .filter(|(run, _)| !run.prepared.members[0].departs())
                .map(|(_, ratios)| ratios)
                .collect(),
        );
    }
    profile.band = Bands {
        large: band(&left_out, |ratios| {
            ratios.last().filter(|(size, _)| *size >= LARGE_SIZE).into_iter().copied().collect()
        }),
        small: band(&left_out, |ratios| {
            ratios.iter().filter(|(size, _)| *size < LARGE_SIZE).copied().collect()
        }),
    };
    for case in problem
        .runs
        .iter()
        .filter(|run| !run.prepared.members[0].departs())
        .map(|run| run.prepared.members[0].case)
    {
        let most = profile.validated_nodes.entry(predict::domain_key(case)).or_default();
        *most = case.nodes.max(*most);
    }
    Ok(profile)
}

fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().expect("a printed number parses")
}

/// The middle 90% of measured / predicted over the rows that `pick` keeps, each system weighing the same.
fn band(systems: &[Vec<Ratios>], pick: impl Fn(&Ratios) -> Ratios) -> Band {
    let mut weighted = Vec::new();
    for cases in systems {
        let rows: Ratios = cases.iter().flat_map(&pick).collect();
        weighted.extend(rows.iter().map(|(_, ratio)| (1.0 / ratio, 1.0 / rows.len() as f64)));
    }
    weighted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    let quantile = |share: f64| {
        let mut below = 0.0;
        let reaches = |&&(_, weight): &&(f64, f64)| {
            below += weight;
            below >= share * total
        };
        weighted.iter().find(reaches).map_or(1.0, |&(ratio, _)| rounded(ratio))
    };
    Band { low: quantile(0.05).min(1.0), high: quantile(0.95).max(1.0) }
}
