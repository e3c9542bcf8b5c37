//! The questions that are built on predictions.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Scenario;
use super::files::{read_text, read_traces};
use crate::ask::acceptance::{self, Acceptance, Suite};
use crate::ask::baseline::Baseline;
use crate::ask::calibrate::{self, Calibration};
use crate::ask::decide::{self, Decision, Letter};
use crate::ask::diagnose::{self, Diagnosis};
use crate::ask::history::{self, Changes};
use crate::ask::step::{self, Step};
use crate::ask::sweep::{self, Search, Sweep, SweepGrid};
use crate::base::error::{Error, Result};
use crate::model::scenario::{PriceList, parse_size, read_prices};
use crate::read::traces::JobSize;

/// What a sweep or a search varies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vary {
    /// Each is `KEY=A,B,...`, as for `--vary`.
    pub keys: Vec<String>,
    /// The `[[variant]]`s to run, by name. By default a sweep runs all, and a search none.
    pub variants: Option<Vec<String>>,
}

impl Vary {
    /// These keys.
    pub fn new(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keys: keys.into_iter().map(Into::into).collect(), variants: None }
    }
}

/// What changed from one set of runs to the next. Each has a name, and the oldest comes first.
pub fn compare(folders: &[(String, Scenario)]) -> Result<Changes> {
    let [(_, first), _, ..] = folders else {
        return Err(Error::bad_input(
            "a comparison takes two or more folders of logs, oldest first",
        ));
    };
    let checked: Vec<_> = folders.iter().map(|(name, own)| (name.clone(), &*own.checked)).collect();
    first.unless_cancelled(history::changes(&checked, first.model()))
}

impl Scenario {
    /// Thresholds, of which a healthy cluster fails one or more at the rate `false_reject`, such as 0.05.
    pub fn baseline(&self, false_reject: f64) -> Result<Baseline> {
        let policy = self.policy.at_rate(false_reject)?;
        self.unless_cancelled(self.settled()?.baseline(&policy, false, self.model()))
    }

    /// As [`Self::baseline`], but from the site's own healthy runs wherever there are five alike.
    /// [`Export::Frozen`](crate::Export::Frozen) keeps them for [`Options::thresholds`](crate::Options::thresholds).
    pub fn fleet_baseline(&self, false_reject: f64) -> Result<Baseline> {
        let policy = self.policy.at_rate(false_reject)?;
        self.unless_cancelled(self.settled()?.baseline(&policy, true, self.model()))
    }

    /// The runs that an acceptance of this cluster should make, up to a `size` that is by default `8G`.
    pub fn suite(&self, size: Option<&str>) -> Result<Suite> {
        self.suite_on(None, size.unwrap_or("8G"))
    }

    pub(crate) fn suite_on(&self, only: Option<&[String]>, size: &str) -> Result<Suite> {
        let size = parse_size(size)?;
        self.unless_cancelled(acceptance::suite(
            &self.checked,
            only,
            size,
            &self.policy,
            self.model().plain(),
        ))
    }

    /// Which hosts may go into service.
    pub fn accept(&self) -> Result<Acceptance> {
        if self.checked.cases.is_empty() {
            return Err(acceptance::no_runs());
        }
        self.unless_cancelled(acceptance::accept(
            self.settled()?,
            &self.link_tests,
            self.model().plain(),
        ))
    }

    /// Fits a profile to the scenario's measurements, and to the RDMA tests that were read with it.
    pub fn calibrate(&self) -> Result<Calibration> {
        // A fit to hardware that its own runs rule out would mean nothing.
        let is_guessed =
            self.checked.provenance().is_imported && self.checked.runnable_cases().is_ok();
        let scenario = if is_guessed { &self.settled()?.scenario } else { &*self.checked };
        self.unless_cancelled(calibrate::calibrate(
            scenario,
            &self.link_tests,
            self.model().plain(),
        ))
    }

    /// Why the measurements are slow, if they are.
    pub fn diagnose(&self) -> Result<Diagnosis> {
        self.unless_cancelled(diagnose::diagnose(
            self.settled()?,
            &self.clues,
            &self.link_tests,
            self.model(),
        ))
    }

    /// The verdicts of [`Self::check`], with the ways forward and the open questions.
    pub fn decide(&self) -> Result<Decision> {
        self.decide_on(self.check()?.results)
    }

    /// One page for the vendor: the arithmetic behind the verdicts, and the questions that they raise.
    pub fn letter(&self) -> Result<Letter> {
        decide::letter(&self.settled()?.scenario, self.check()?.results)
    }

    pub(crate) fn decide_on(&self, results: Vec<crate::Checked>) -> Result<Decision> {
        self.unless_cancelled(decide::decide(
            self.settled()?,
            results,
            &self.clues,
            &self.link_tests,
            self.model(),
        ))
    }

    pub(super) fn grid(&self, vary: &Vary) -> Result<SweepGrid<'_>> {
        if !(self.checked.cases.is_empty() && self.checked.has_job()) {
            self.checked.runnable_cases()?;
        }
        let mut grid = SweepGrid::new(&self.checked, &vary.keys, vary.variants.as_deref())?;
        grid.job.read_file = &read_text;
        Ok(grid)
    }

    /// The predictions under each setting.
    pub fn sweep(&self, vary: &Vary) -> Result<Sweep> {
        self.unless_cancelled(self.grid(vary)?.sweep(self.model()))
    }

    /// How long a step of its `[job]` takes, and what the network costs it.
    pub fn step(&self) -> Result<Step> {
        self.unless_cancelled(step::step(&self.checked, &read_text, self.model()))
    }

    /// The step of a traced job on this network, with each recorded call against its prediction.
    /// `traces` are the files of one job, or folders of them.
    pub fn replay(&self, traces: &[PathBuf]) -> Result<Step> {
        let site = self.checked.job_site()?;
        let size = JobSize { gpus: site.gpus, gpus_per_node: site.pattern.gpus.len() };
        let recording = read_traces(traces, size, self.model().progress)?;
        self.unless_cancelled(step::replay(&self.checked, &site, &recording, self.model()))
    }

    /// The least network on which its `[job]` is slower by no more than `within`, such as 0.05.
    pub fn search_steps(&self, vary: &Vary, prices: Option<&Path>, within: f64) -> Result<Search> {
        self.unless_cancelled(sweep::search_steps(
            &self.checked,
            &vary.keys,
            vary.variants.as_deref().unwrap_or_default(),
            price_list(prices)?.as_ref(),
            within,
            &read_text,
            self.model(),
        ))
    }

    /// The least hardware that meets every target, with its cost if there is a file of `prices`.
    /// For a job with no targets, it is [`Self::search_steps`] within 5%.
    pub fn search(&self, vary: &Vary, prices: Option<&Path>) -> Result<Search> {
        if self.checked.has_job()
            && self.checked.cases.iter().flatten().all(|case| case.target_gbs.is_none())
        {
            return self.search_steps(vary, prices, sweep::DEFAULT_SLOWDOWN);
        }
        let prices = price_list(prices)?;
        self.unless_cancelled(sweep::search(
            &self.checked,
            &vary.keys,
            vary.variants.as_deref().unwrap_or_default(),
            prices.as_ref(),
            self.model(),
        ))
    }
}

fn price_list(path: Option<&Path>) -> Result<Option<PriceList>> {
    path.map(|path| read_prices(&path.display().to_string(), &read_text(path)?)).transpose()
}
