//! `measure fleet`: from a list of hosts to the page of `accept`. Every step keeps what it finds in
//! one folder and skips what is there, so the same command resumes.

use std::path::{Path, PathBuf};

use super::{Answer, Input, Notice, Question, Request, Source};
use crate::api::files::read_text;
use crate::api::files::write::{write_new, write_whole};
use crate::api::{Options, Scenario};
use crate::ask::acceptance::RETEST_MARK;
use crate::base::error::{Error, Result};
use crate::base::units::{compress_hosts, counted};
use crate::measure::{self, FleetOptions, NcclOptions};

/// The first settles nearly every suspect. The second is for one whose new partner was bad too.
const MAX_RETESTS: usize = 2;
/// The design is read from so many snapshots, so that one host's dead port does not become part of it.
const SNAPSHOTS_FOR_DESIGN: usize = 8;
const PAGE: &str = "acceptance.html";

struct FleetRun<'a> {
    request: &'a Request,
    folder: &'a Path,
    /// The scenario that was given, if one was.
    design: Option<&'a Path>,
    launch: NcclOptions,
    /// Without overrides, which the scenarios that it writes hold already.
    options: Options,
}

impl FleetRun<'_> {
    fn tell(&self, step: &str) {
        (self.request.tell)(Notice::Step(step));
    }

    /// Writes a scenario of runs, unless it is there. `is_outdated` says which other texts may be replaced.
    fn plan(&self, name: &str, text: &str, is_outdated: fn(&str) -> bool) -> Result<PathBuf> {
        let file = self.folder.join(format!("{name}.toml"));
        let force = self.request.outputs.force;
        let is_design = self
            .design
            .is_some_and(|design| design.canonicalize().ok() == file.canonicalize().ok());
        match read_text(&file) {
            Ok(earlier) if earlier == text => {}
            Ok(_) if is_design => {
                return Err(Error::bad_input(format!(
                    "{} is the scenario, and would be replaced by the plan of runs; give another folder as -o",
                    file.display()
                )));
            }
            Ok(earlier) if is_outdated(&earlier) => write_whole(&file, text.as_bytes())?,
            Ok(_) if !force => {
                return Err(Error::bad_input(format!(
                    "{} plans other runs, so it is your own file, or this folder was begun with other hosts or settings; give another folder as -o, or --force to replace the file",
                    file.display()
                )));
            }
            _ => write_new(&file, text.as_bytes(), force)?,
        }
        Ok(file)
    }

    /// Makes the runs of a plan, and returns their logs. The folder may also hold those of earlier settings, which do not count.
    fn run(&self, plan: &Path) -> Result<Vec<PathBuf>> {
        let scenario = Scenario::from_file(plan, self.options.clone())?;
        let logs = plan.with_extension("");
        let done = measure::measure_nccl(
            &scenario.checked,
            &self.launch,
            (logs.clone(), self.request.outputs.force),
            &|step| self.tell(step),
            Some(self.request.progress.as_ref()),
        )?;
        let earlier =
            Vec::from_iter(done.runs.iter().filter(|run| run.resumed).map(|run| &run.started));
        if let Some(oldest) = earlier.iter().min() {
            self.request.warn(&[format!(
                "{} of the {} in {} were made earlier, the oldest at {oldest}; after a repair, --again HOSTS measures those hosts afresh",
                earlier.len(),
                counted(done.runs.len(), "run"),
                logs.display()
            )]);
        }
        self.request.warn(&done.missing);
        Ok(done.runs.into_iter().map(|run| run.file).collect())
    }
}

/// With no network between them, every host would pass on its own GPUs alone.
fn require_rails(site: &Scenario, hosts: usize, is_from_snapshots: bool) -> Result<()> {
    let setup = &site.checked.setup;
    if setup.rails.count() > 0 || hosts <= setup.node.nvlink_domain_nodes {
        return Ok(());
    }
    Err(Error::bad_input(if is_from_snapshots {
        "the hosts' snapshots show no active RDMA port, so no run would test the network; load the adapters' driver and give --again with the hosts, or give a scenario that has [rails]"
    } else {
        "the scenario has no [rails], so no run would test the network; add them"
    }))
}

impl Request {
    /// `design` is the scenario that was given, if one was.
    pub(super) fn measure_fleet(
        &self,
        fleet: &FleetOptions,
        design: impl Fn(&Path, Options) -> Result<Scenario>,
        folder: &Path,
        options: &Options,
    ) -> Result<Answer> {
        let tell = |step: &str| (self.tell)(Notice::Step(step));
        let mut options = self.followed(options.clone());
        let given =
            fleet.scenario.as_deref().map(|path| design(path, options.clone())).transpose()?;
        let setup = given.as_ref().map(|scenario| &scenario.checked.setup);
        let hosts = fleet.hosts(setup.map_or(&[], |setup| &setup.fabric.hosts))?;
        let run = FleetRun {
            request: self,
            folder,
            design: fleet.scenario.as_deref(),
            launch: fleet.launch_on(&hosts)?,
            options: Options { overrides: Vec::new(), ..options.clone() },
        };
        if !fleet.skip_preflight {
            measure::preflight(&hosts, fleet, setup, &tell)?;
        }
        if fleet.preflight {
            return Ok(Answer::plain(format!(
                "The preflight found nothing wrong on {}.\n",
                compress_hosts(&hosts)
            )));
        }
        let place = (folder.join("snapshots"), self.outputs.force);
        let snapshots =
            measure::snapshots(&hosts, &run.launch, place, &tell, Some(self.progress.as_ref()))?;
        // The order of a scenario's hosts says which leaf each is under, so it is kept whole.
        if setup.is_none_or(|setup| setup.fabric.hosts.is_empty()) {
            options.overrides.push(format!("fabric.hosts={}", hosts.join(",")));
        }
        let site = match &fleet.scenario {
            Some(path) => design(path, options)?,
            None => Scenario::from_files(
                &snapshots[..snapshots.len().min(SNAPSHOTS_FOR_DESIGN)],
                options,
            )
            .map_err(|error| {
                Error::bad_input(format!(
                    "the snapshots do not show the cluster, so give a scenario of it: {}",
                    error.message()
                ))
            })?,
        };
        require_rails(&site, hosts.len(), fleet.scenario.is_none())?;
        self.warn(site.warnings());
        let mut suite = site.suite_on(Some(&hosts), &fleet.size)?;
        suite.set_repeats(fleet.launch.repeats);
        let plan = run.plan("suite", &suite.scenario, |_| false)?;
        tell(&format!("{} They are listed in {}.", suite.summary(), plan.display()));
        let mut files = [vec![plan.clone()], snapshots, run.run(&plan)?].concat();
        for round in 1..=MAX_RETESTS {
            let acceptance = Scenario::from_files(&files, run.options.clone())?.accept()?;
            let can_run = acceptance.retest.iter().any(|own| run.launch.may_use(&own.hosts));
            if !can_run || acceptance.hold.is_empty() {
                break;
            }
            tell(&format!("retesting {}", acceptance.hold));
            let name = format!("retest-{round}");
            let plan = run
                .plan(&name, acceptance.retest_scenario(), |text| text.starts_with(RETEST_MARK))?;
            files.extend(run.run(&plan)?);
        }
        let question = Question::Accept { retest: None, exit_zero: false };
        let answer =
            self.ask_once(&Input::Any(Source::all(&files)), run.options.clone(), &question)?;
        answer.save(&folder.join(PAGE), self.outputs.force, Some(&self.progress))?;
        tell(&format!("the page is {}", folder.join(PAGE).display()));
        Ok(answer)
    }
}
