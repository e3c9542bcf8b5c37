//! A sweep as a folder of shards, which Slurm runs as a job array.

mod slurm;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use slurm::Slurm;

use super::files::read_text;
use super::files::write::write_whole;
use super::inputs::Inputs;
use super::{Options, Scenario, Vary};
use crate::ask::sweep::{Point, Sweep};
use crate::base::error::{Error, Result, excerpt};
use crate::sim::predict::Engine;

const FORMAT: u32 = 1;
const PLAN: &str = "sweep.json";
/// Slurm's usual limit on an array.
const MAX_SHARDS: usize = 1000;
const DEFAULT_SHARDS: usize = 64;

/// All that decides the results, so that a task needs no other file.
#[derive(PartialEq, Serialize, Deserialize)]
struct SweepQuestion {
    inputs: Inputs,
    vary: Vary,
    #[serde(flatten)]
    run: EngineOptions,
}

/// Those of the [`Options`] that shape a result.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct EngineOptions {
    engine: Engine,
    seed: u64,
    seeds: Option<usize>,
    explain: bool,
    ports: bool,
    history_us: Option<f64>,
    max_hops: Option<f64>,
    #[serde(default)]
    fast_forward: bool,
}

#[derive(Serialize, Deserialize)]
struct ShardPlan {
    format: u32,
    version: String,
    shards: usize,
    question: SweepQuestion,
    /// Its shards carry this, so that none of another sweep is taken for one of them.
    mark: String,
}

/// Shard 0 also holds the base.
#[derive(Serialize, Deserialize)]
struct Shard {
    format: u32,
    mark: String,
    base: Option<Point>,
    points: Vec<Point>,
}

fn shard_file(folder: &Path, shard: usize) -> PathBuf {
    folder.join(format!("shard-{shard}.json"))
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it is plain data")
}

impl ShardPlan {
    fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(PLAN);
        let damaged = |error: serde_json::Error| {
            Error::bad_input(format!("{} is not a sweep's plan: {error}", path.display()))
        };
        let value: serde_json::Value = serde_json::from_str(&read_text(&path)?).map_err(damaged)?;
        if value["format"].as_u64() > Some(FORMAT.into()) {
            return Err(Error::bad_input(format!(
                "{} is of a later format than this railcast reads; install a newer one",
                path.display()
            )));
        }
        let plan: Self = serde_json::from_value(value).map_err(damaged)?;
        (1..=MAX_SHARDS).contains(&plan.shards).then_some(plan).ok_or_else(|| {
            Error::bad_input(format!("{} is past the limit of {MAX_SHARDS} shards", path.display()))
        })
    }

    fn scenario(&self) -> Result<Scenario> {
        let EngineOptions {
            engine,
            seed,
            seeds,
            explain,
            ports,
            history_us,
            max_hops,
            fast_forward,
        } = self.question.run;
        Scenario::of(
            self.question.inputs.clone(),
            Options {
                engine,
                seed,
                seeds,
                explain,
                ports,
                history_us,
                max_hops,
                fast_forward,
                ..Options::default()
            },
        )
    }

    /// One that is absent, cut short or another sweep's is missing.
    fn shard(&self, folder: &Path, shard: usize) -> Option<Shard> {
        let read: Shard =
            serde_json::from_slice(&std::fs::read(shard_file(folder, shard)).ok()?).ok()?;
        (read.mark == self.mark).then_some(read)
    }

    fn missing(&self, folder: &Path) -> Vec<String> {
        (0..self.shards)
            .filter(|&shard| self.shard(folder, shard).is_none())
            .map(|shard| shard.to_string())
            .collect()
    }

    fn check_version(&self) -> Result<()> {
        match self.version == env!("CARGO_PKG_VERSION") {
            true => Ok(()),
            false => Err(Error::bad_input(format!(
                "railcast {} began this sweep; finish it with that, or use a new folder",
                excerpt(&self.version)
            ))),
        }
    }
}

/// Runs one shard of the sweep in a folder, as each of Slurm's tasks does.
pub fn run_shard(folder: &Path, shard: usize) -> Result<()> {
    let plan = ShardPlan::read(folder)?;
    plan.check_version()?;
    if shard >= plan.shards {
        return Err(Error::bad_input(format!(
            "the sweep has {} shards, counted from 0",
            plan.shards
        )));
    }
    let scenario = plan.scenario()?;
    let grid = scenario.grid(&plan.question.vary)?;
    let model = scenario.model();
    let points = grid
        .run(shard * grid.count() / plan.shards..(shard + 1) * grid.count() / plan.shards, model)?;
    write_whole(
        &shard_file(folder, shard),
        &json(&Shard {
            format: FORMAT,
            mark: plan.mark,
            base: (shard == 0).then(|| grid.base(model)),
            points,
        }),
    )
}

/// The finished sweep in a folder of shards.
pub fn merge_shards(folder: &Path) -> Result<Sweep> {
    let plan = ShardPlan::read(folder)?;
    let Some(mut shards) =
        (0..plan.shards).map(|shard| plan.shard(folder, shard)).collect::<Option<Vec<Shard>>>()
    else {
        let missing = plan.missing(folder);
        return Err(Error::failed(format!(
            "{} of {} shards are missing ({}); their logs are in {}. Run the sweep again to redo just those",
            missing.len(),
            plan.shards,
            excerpt(&missing.join(", ")),
            folder.display()
        )));
    };
    let scenario = plan.scenario()?;
    let grid = scenario.grid(&plan.question.vary)?;
    let base = shards[0].base.take();
    let points: Vec<Point> = shards.into_iter().flat_map(|shard| shard.points).collect();
    let base = base.filter(|_| points.len() == grid.count()).ok_or_else(|| {
        Error::bad_input(format!("the shards in {} do not match their plan", folder.display()))
    })?;
    grid.assemble(base, points, scenario.model())
}

impl Scenario {
    /// As [`Self::sweep`], by a Slurm job array. It waits for the job. Shards that are in the folder already are kept.
    pub fn sweep_on_slurm(&self, vary: &Vary, slurm: &Slurm, tell: &dyn Fn(&str)) -> Result<Sweep> {
        let Options {
            engine, seed, seeds, explain, ports, history_us, max_hops, fast_forward, ..
        } = self.options;
        let question = SweepQuestion {
            inputs: self.inputs.clone(),
            vary: vary.clone(),
            run: EngineOptions {
                engine,
                seed,
                seeds,
                explain,
                ports,
                history_us,
                max_hops,
                fast_forward,
            },
        };
        let count = self.grid(vary)?.count();
        let folder = &slurm.folder;
        if self.is_amended {
            return Err(Error::bad_input(
                "a Slurm sweep takes a scenario alone; import the logs into it first",
            ));
        }
        if slurm.shards.is_some_and(|shards| !(1..=MAX_SHARDS).contains(&shards)) {
            return Err(Error::bad_input(format!(
                "the number of shards is outside the limits of 1 to {MAX_SHARDS}"
            )));
        }
        if !folder.join(PLAN).exists() {
            std::fs::create_dir_all(folder).map_err(|error| {
                Error::bad_input(format!("cannot make {}: {error}", folder.display()))
            })?;
            let shards = slurm.shards.unwrap_or(DEFAULT_SHARDS).min(count);
            let version = env!("CARGO_PKG_VERSION").to_owned();
            let mark = hex::encode(&Sha256::digest(json(&(&question, shards, &version)))[..8]);
            write_whole(
                &folder.join(PLAN),
                &json(&ShardPlan { format: FORMAT, version, shards, question, mark }),
            )?;
        } else if !ShardPlan::read(folder)?.question.is_same_as(question) {
            return Err(Error::bad_input(format!(
                "{} holds another sweep; use a new folder",
                folder.display()
            )));
        }
        let plan = ShardPlan::read(folder)?;
        let missing = plan.missing(folder);
        if !missing.is_empty() {
            plan.check_version()?;
            tell(&format!(
                "submitting {} of {} shards, and waiting for them",
                missing.len(),
                plan.shards
            ));
            slurm::submit(slurm, &missing)?;
        }
        merge_shards(folder)
    }
}

impl SweepQuestion {
    /// The scenario's file may have been named by another path.
    fn is_same_as(&self, mut other: Self) -> bool {
        other.inputs.name.clone_from(&self.inputs.name);
        *self == other
    }
}
