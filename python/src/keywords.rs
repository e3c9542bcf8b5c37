//! From Python's keywords to options and questions. Each is named as the command's flag is.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use railcast::requests::{
    self, Exports, Launcher, MAX_REPEATS, NcclOptions, Outputs, Question, Runtime, parse_share,
};
use railcast::{Engine, Options, Slurm, Vary};

use crate::call::{InputError, raised};

const DEFAULT_FALSE_REJECT: f64 = 0.05;
const DEFAULT_STEP_FACTOR: u64 = 2;

/// Each is removed as it is read, so that any that is left over can be refused.
pub struct Keywords<'py>(pub Bound<'py, PyDict>);

fn flag_of(name: &str) -> String {
    format!("--{}", name.replace('_', "-"))
}

fn invalid(name: &str, value: &Bound<PyAny>, why: impl Display) -> PyErr {
    InputError::new_err(format!("invalid value '{value}' for '{}': {why}", flag_of(name)))
}

impl<'py> Keywords<'py> {
    fn take(&self, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let value = self.0.call_method1("pop", (name, self.0.py().None()))?;
        Ok((!value.is_none()).then_some(value))
    }

    /// A number may be given as one or as text, as in `margin=0.05` or `margin="5%"`.
    fn read<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> PyResult<Option<T>> {
        let Some(value) = self.take(name)? else { return Ok(None) };
        parse(&value.to_string()).map(Some).map_err(|why| invalid(name, &value, why))
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Option<T>> {
        self.read(name, str::parse)
    }

    pub fn flag(&self, name: &str) -> PyResult<bool> {
        let Some(value) = self.take(name)? else { return Ok(false) };
        value.extract().map_err(|_| invalid(name, &value, "it must be True or False"))
    }

    pub fn path(&self, name: &str) -> PyResult<Option<PathBuf>> {
        self.take(name)?.map(|value| path(name, &value)).transpose()
    }

    fn paths(&self, name: &str) -> PyResult<Vec<PathBuf>> {
        self.several(name)?.iter().map(|value| path(name, value)).collect()
    }

    /// One value, or a list of them.
    fn several(&self, name: &str) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let Some(value) = self.take(name)? else { return Ok(Vec::new()) };
        Ok(match value.cast::<PyList>() {
            Ok(list) => list.iter().collect(),
            Err(_) => vec![value],
        })
    }

    fn texts(&self, name: &str) -> PyResult<Vec<String>> {
        Ok(self.several(name)?.iter().map(ToString::to_string).collect())
    }

    pub fn refuse_the_rest(self) -> PyResult<()> {
        let Some((name, _)) = self.0.iter().next() else { return Ok(()) };
        let flag = flag_of(&name.to_string());
        Err(InputError::new_err(format!("unexpected argument '{flag}' found")))
    }

    pub fn options(&self) -> PyResult<Options> {
        let engine = |name: &str| Engine::from_name(name).ok_or("use flow, slice or packet");
        let tables = self.several("targets")?;
        let mut options = Options::default();
        options.overrides = self.texts("set")?;
        options.models = self.path("models")?;
        options.profile = self.path("profile")?;
        options.without = self.get("without")?;
        options.engine = self.read("engine", engine)?.unwrap_or_default();
        options.seed = self.get("seed")?.unwrap_or_default();
        options.seeds = self.get("seeds")?;
        options.explain = self.flag("explain")?;
        options.ports = self.flag("ports")?;
        options.history_us = self.read("history", railcast::parse_time_us)?;
        options.max_hops = self.get("max_hops")?;
        options.fast_forward = self.flag("fast_forward")?;
        options.targets = tables.iter().map(|own| path("targets", own)).collect::<PyResult<_>>()?;
        options.target_size = self.get("size")?;
        options.columns = self.texts("column")?;
        options.thresholds = self.path("thresholds")?;
        options.margin = self.read("margin", parse_share)?;
        Ok(options)
    }

    pub fn outputs(&self) -> PyResult<Outputs> {
        // Every answer has its JSON, asked for or not.
        self.flag("json")?;
        Ok(Outputs {
            csv: self.path("csv")?,
            html: self.path("html")?,
            markdown: self.path("markdown")?,
            plot: self.path("plot")?,
            force: self.flag("force")?,
        })
    }

    pub fn vary(&self) -> PyResult<Vary> {
        let mut vary = Vary::new(self.texts("vary")?);
        let variants = self.texts("variant")?;
        let runs_none = self.flag("no_variants")?;
        if runs_none && !variants.is_empty() {
            return Err(InputError::new_err("--no-variants cannot be used with --variant"));
        }
        if runs_none || !variants.is_empty() {
            vary.variants = Some(variants);
        }
        Ok(vary)
    }

    fn slurm(&self, program: Vec<String>) -> PyResult<Option<Slurm>> {
        let shards = self.get("shards")?;
        let sbatch = self.texts("sbatch")?;
        let Some(folder) = self.path("slurm")? else {
            if shards.is_some() || !sbatch.is_empty() {
                return Err(InputError::new_err("--shards and --sbatch need --slurm"));
            }
            return Ok(None);
        };
        let mut slurm = Slurm::new(folder);
        slurm.program = program;
        slurm.shards = shards;
        slurm.sbatch = sbatch;
        Ok(Some(slurm))
    }

    fn sizes(&self) -> PyResult<Option<railcast::SizeSweep>> {
        let first: Option<String> = self.get("minbytes")?;
        let last: Option<String> = self.get("maxbytes")?;
        let factor = self.get("stepfactor")?;
        if factor.is_some() && first.is_none() && last.is_none() {
            return Err(InputError::new_err("--stepfactor needs --minbytes or --maxbytes"));
        }
        let factor = factor.unwrap_or(DEFAULT_STEP_FACTOR);
        requests::size_sweep(first.as_deref(), last.as_deref(), factor).map_err(raised)
    }

    fn exports(&self) -> PyResult<Exports> {
        Ok(Exports {
            freeze: self.path("freeze")?,
            table: self.path("table")?,
            superbench: self.path("superbench")?,
            superbench_rules: self.path("superbench_rules")?,
            superbench_label: self.get("superbench_label")?,
            nhc: self.path("nhc")?,
            min_bw: self.path("min_bw")?,
        })
    }

    /// `program` starts railcast on another node.
    pub fn question(&self, verb: &str, program: Vec<String>) -> PyResult<Question> {
        let exit_zero = || self.flag("exit_zero");
        Ok(match verb {
            "predict" => Question::Predict {
                sizes: self.sizes()?,
                compare_algorithms: self.flag("compare_algorithms")?,
            },
            "check" => Question::Check {
                junit: self.path("junit")?,
                letter: self.path("letter")?,
                exit_zero: exit_zero()?,
            },
            "baseline" => Question::Baseline {
                false_reject: self
                    .read("false_reject", parse_share)?
                    .unwrap_or(DEFAULT_FALSE_REJECT),
                fleet: self.flag("fleet")?,
                exports: self.exports()?,
            },
            "suite" => Question::Suite { size: self.get("size")?, output: self.path("output")? },
            "accept" => Question::Accept { retest: self.path("retest")?, exit_zero: exit_zero()? },
            "sweep" => Question::Sweep { vary: self.vary()?, slurm: self.slurm(program)? },
            "search" => Question::Search {
                vary: self.vary()?,
                prices: self.path("prices")?,
                within: self.read("within", parse_share)?,
            },
            "step" => {
                Question::Step { traces: self.paths("traces")?, timeline: self.path("timeline")? }
            }
            "diagnose" => Question::Diagnose { exit_zero: exit_zero()? },
            "calibrate" => Question::Calibrate { output: self.path("output")? },
            "describe" => {
                let other = self.take("other")?;
                let other = other.map(|other| other.cast_into::<crate::Opened>()).transpose()?;
                Question::Describe { other: other.map(|other| other.get().0.clone()) }
            }
            other => return Err(InputError::new_err(format!("there is no verb `{other}`"))),
        })
    }

    /// `extra` goes to the launcher.
    pub fn nccl_options(&self, extra: Vec<String>) -> PyResult<NcclOptions> {
        let launcher =
            |name: &str| Launcher::from_name(name).ok_or("use mpirun, srun or kubernetes");
        let runtime =
            |name: &str| Runtime::from_name(name).ok_or("use pyxis, apptainer or singularity");
        let repeats = |text: &str| {
            let count = text.parse().ok().filter(|count| (1..=MAX_REPEATS).contains(count));
            count.ok_or(format!("it must be from 1 to {MAX_REPEATS}"))
        };
        let default: NcclOptions = requests::defaults();
        Ok(NcclOptions {
            tests: self.path("tests")?,
            suffix: self.get("suffix")?,
            container: self.get("container")?,
            runtime: self.read("runtime", runtime)?,
            mounts: self.texts("mount")?,
            resources: self.texts("resource")?,
            hosts: self.texts("hosts")?,
            launcher: self.read("launcher", launcher)?,
            pairs: self.flag("pairs")?,
            repeats: self.read("repeats", repeats)?.unwrap_or(default.repeats),
            timeout: self.read("timeout", requests::duration)?.unwrap_or(default.timeout),
            retry_failed: self.flag("retry_failed")?,
            dry_run: self.flag("dry_run")?,
            extra,
            ..default
        })
    }
}

fn path(name: &str, value: &Bound<PyAny>) -> PyResult<PathBuf> {
    value.extract().map_err(|_| invalid(name, value, "it must be a path"))
}
