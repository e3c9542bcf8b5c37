//! `measure fleet`: from a list of hosts to the page of `accept`. Every step keeps what it finds in
//! one folder and skips what is there, so the same command resumes.

use std::path::{Path, PathBuf};

use super::{Answer, Input, Notice, Question, Request, Source};
use crate::api::files::read_text;
use crate::api::files::write::write_new;
use crate::api::{Options, Scenario};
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
    launch: NcclOptions,
    /// Without overrides, which the scenarios that it writes hold already.
    options: Options,
}

impl FleetRun<'_> {
    fn tell(&self, step: &str) {
        (self.request.tell)(Notice::Step(step));
    }

    /// Writes a scenario of runs unless it is there, and makes them. Returns its file, and the folder of their logs.
    fn run(&self, name: &str, text: &str) -> Result<[PathBuf; 2]> {
        let (file, logs) = (self.folder.join(format!("{name}.toml")), self.folder.join(name));
        let force = self.request.outputs.force;
        match read_text(&file) {
            Ok(earlier) if earlier == text => {}
            Ok(_) if !force => {
                return Err(Error::bad_input(format!(
                    "{} plans other runs, so this folder was begun with other hosts, settings or results; give another as -o, or --force to plan again",
                    file.display()
                )));
            }
            _ => write_new(&file, text.as_bytes(), force)?,
        }
        let scenario = Scenario::from_file(&file, self.options.clone())?;
        let progress = Some(self.request.progress.as_ref());
        let done = measure::measure_nccl(
            &scenario.checked,
            &self.launch,
            (logs.clone(), force),
            &|step| self.tell(step),
            progress,
        )?;
        let before = done.runs.iter().filter(|run| run.resumed).count();
        self.tell(&format!(
            "{name}: {} made now, and {before} before",
            counted(done.runs.len() - before, "run")
        ));
        self.request.warn(&done.missing);
        Ok([file, logs])
    }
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
            launch: NcclOptions { stops_at_hang: true, ..fleet.launch.clone() },
            options: Options { overrides: Vec::new(), ..options.clone() },
        };
        if !fleet.skip_preflight {
            measure::preflight(&hosts, fleet, setup.map(|setup| &setup.library), &tell)?;
        }
        if fleet.preflight {
            return Ok(Answer::plain(format!(
                "The preflight found nothing wrong on {}.\n",
                compress_hosts(&hosts)
            )));
        }
        let place = (folder.join("snapshots"), self.outputs.force);
        let mut snapshots =
            measure::snapshots(&hosts, &fleet.launch, place, &tell, Some(self.progress.as_ref()))?;
        snapshots.truncate(SNAPSHOTS_FOR_DESIGN);
        options.overrides.push(format!("fabric.hosts={}", compress_hosts(&hosts)));
        let site = match &fleet.scenario {
            Some(path) => design(path, options)?,
            None => Scenario::from_files(&snapshots, options).map_err(|error| {
                Error::bad_input(format!(
                    "the snapshots do not show the cluster, so give a scenario of it: {}",
                    error.message()
                ))
            })?,
        };
        self.warn(site.warnings());
        let suite = site.suite(Some(&fleet.size))?;
        tell(&format!("suite: {}", suite.summary()));
        let mut files = run.run("suite", &suite.scenario)?.to_vec();
        for round in 1..=MAX_RETESTS {
            let acceptance = Scenario::from_files(&files, run.options.clone())?.accept()?;
            if acceptance.retest.is_empty() || acceptance.hold.is_empty() {
                break;
            }
            tell(&format!("retesting {}", acceptance.hold));
            let [_, logs] = run.run(&format!("retest-{round}"), acceptance.retest_scenario())?;
            files.push(logs);
        }
        let question = Question::Accept { retest: None, exit_zero: false };
        let answer =
            self.ask_once(&Input::Any(Source::all(&files)), run.options.clone(), &question)?;
        answer.save(&folder.join(PAGE), self.outputs.force, Some(&self.progress))?;
        tell(&format!("the page is {}", folder.join(PAGE).display()));
        Ok(answer)
    }
}
