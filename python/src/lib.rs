//! The native half of the Python package: railcast's requests, made from Python's values.

mod call;
mod keywords;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use railcast::requests::{
    self, Answer, FleetOptions, Input, Measure, Outputs, ReductionOptions, Request, Source,
};

use call::{Call, Cancelled, Error, InputError, RunError, raised};
use keywords::Keywords;

/// A path; or a name and a text.
#[derive(FromPyObject)]
enum Given {
    Text(String, String),
    Path(PathBuf),
}

fn sources(given: Vec<Given>) -> Vec<Source> {
    let source = |given| match given {
        Given::Text(name, text) => Source::Text { name, text },
        Given::Path(path) => Source::Path(path),
    };
    given.into_iter().map(source).collect()
}

#[pyclass(frozen)]
struct Opened(Arc<requests::Opened>);

#[pymethods]
impl Opened {
    /// With `is_scenario`, the first of `given` is not looked at for being a log.
    #[new]
    fn new(
        call: &Call,
        given: Vec<Given>,
        keywords: Bound<PyDict>,
        is_scenario: bool,
    ) -> PyResult<Self> {
        let py = keywords.py();
        let keywords = Keywords(keywords);
        let options = keywords.options()?;
        keywords.refuse_the_rest()?;
        let input = match &sources(given)[..] {
            [only] if is_scenario => Input::Scenario(only.clone()),
            all => Input::Any(all.to_vec()),
        };
        let opened =
            call.run(py, Outputs::default(), move |request| request.open(&input, options))?;
        Ok(Self(Arc::new(opened)))
    }

    #[getter]
    fn text(&self) -> &str {
        self.0.text()
    }

    fn ask(
        &self,
        call: &Call,
        verb: &str,
        keywords: Bound<PyDict>,
        program: Vec<String>,
    ) -> PyResult<Outcome> {
        let keywords = Keywords(keywords);
        let question = keywords.question(verb, program)?;
        let opened = self.0.clone();
        answer(call, keywords, move |request| request.ask(&opened, &question))
    }
}

#[pyclass(frozen)]
struct Outcome(Arc<Answer>);

#[pymethods]
impl Outcome {
    #[getter]
    fn notes(&self) -> Vec<String> {
        self.0.notes.clone()
    }

    #[getter]
    fn status(&self) -> u8 {
        self.0.status
    }

    fn render(&self, py: Python, form: String) -> PyResult<Vec<u8>> {
        let answer = self.0.clone();
        let render = move |request: &Request| answer.render(&form, Some(&request.progress));
        Call::default().run(py, Outputs::default(), render)
    }

    fn save(&self, py: Python, path: PathBuf, force: bool) -> PyResult<()> {
        let answer = self.0.clone();
        let save = move |request: &Request| answer.save(&path, force, Some(&request.progress));
        Call::default().run(py, Outputs::default(), save)
    }
}

/// Of the keywords, only those of output may be left.
fn answer(
    call: &Call,
    keywords: Keywords,
    work: impl FnOnce(&Request) -> railcast::Result<Answer> + Send + 'static,
) -> PyResult<Outcome> {
    let py = keywords.0.py();
    let outputs = keywords.outputs()?;
    keywords.refuse_the_rest()?;
    Ok(Outcome(Arc::new(call.run(py, outputs, work)?)))
}

#[pyfunction]
fn compare(call: &Call, folders: Vec<Given>, keywords: Bound<PyDict>) -> PyResult<Outcome> {
    let keywords = Keywords(keywords);
    let options = keywords.options()?;
    let exit_zero = keywords.flag("exit_zero")?;
    answer(call, keywords, move |request| request.compare(&sources(folders), options, exit_zero))
}

#[pyfunction]
fn merge_shards(call: &Call, folder: PathBuf, keywords: Bound<PyDict>) -> PyResult<Outcome> {
    let keywords = Keywords(keywords);
    let options = keywords.options()?;
    let vary = keywords.vary()?;
    answer(call, keywords, move |request| request.merge_shards(&folder, &options, &vary))
}

#[pyfunction]
fn import_files(call: &Call, files: Vec<Given>, keywords: Bound<PyDict>) -> PyResult<Outcome> {
    let keywords = Keywords(keywords);
    let options = keywords.options()?;
    answer(call, keywords, move |request| request.import(&sources(files), options, None, false))
}

#[pyfunction]
fn accuracy(call: &Call, folder: Option<PathBuf>, keywords: Bound<PyDict>) -> PyResult<Outcome> {
    let keywords = Keywords(keywords);
    let options = keywords.options()?;
    answer(call, keywords, move |request| request.accuracy(folder, options))
}

#[pyfunction]
fn models(call: &Call, name: Option<String>, keywords: Bound<PyDict>) -> PyResult<Outcome> {
    let keywords = Keywords(keywords);
    let options = keywords.options()?;
    answer(call, keywords, move |_| railcast::models(name.as_deref(), &options).map(Answer::new))
}

#[pyfunction]
fn measure(
    call: &Call,
    what: &str,
    scenario: Option<Given>,
    launcher_arguments: Vec<String>,
    keywords: Bound<PyDict>,
) -> PyResult<Outcome> {
    let keywords = Keywords(keywords);
    let (scenario, text) = match scenario {
        Some(Given::Text(name, text)) => (Some(name.into()), Some(text)),
        Some(Given::Path(path)) => (Some(path), None),
        None => (None, None),
    };
    let what = match (what, scenario) {
        ("nccl", Some(scenario)) => {
            Measure::Nccl { scenario, options: keywords.nccl_options(launcher_arguments)? }
        }
        ("nccl", None) => return Err(InputError::new_err("`measure nccl` needs a scenario")),
        ("all", scenario) => Measure::All {
            scenario,
            largest: keywords.get("maxbytes")?,
            options: keywords.nccl_options(launcher_arguments)?,
        },
        ("fleet", scenario) => Measure::Fleet(FleetOptions {
            scenario,
            size: keywords
                .get("size")?
                .unwrap_or_else(|| requests::defaults::<FleetOptions>().size),
            preflight: keywords.flag("preflight")?,
            skip_preflight: keywords.flag("skip_preflight")?,
            again: Vec::from_iter(keywords.get::<String>("again")?),
            launch: keywords.nccl_options(launcher_arguments)?,
        }),
        ("host" | "reduction", scenario)
            if scenario.is_some() || !launcher_arguments.is_empty() =>
        {
            return Err(InputError::new_err(format!("`measure {what}` takes only keywords")));
        }
        ("host", _) => Measure::Host,
        ("reduction", _) => Measure::Reduction(match keywords.get::<String>("maxbytes")? {
            Some(size) => ReductionOptions::up_to(&size).map_err(raised)?,
            None => requests::defaults(),
        }),
        _ => {
            let message =
                format!("Python measures host, nccl, reduction, all or fleet, and not `{what}`");
            return Err(InputError::new_err(message));
        }
    };
    let folder = keywords.path("output")?.unwrap_or(requests::MEASUREMENTS_FOLDER.into());
    let options = keywords.options()?;
    answer(call, keywords, move |request| request.measure(&what, text.as_deref(), folder, &options))
}

#[pyfunction]
fn example(name: &str) -> PyResult<&'static str> {
    railcast::example(name).map_err(raised)
}

#[pyfunction]
fn schema(subject: &str) -> PyResult<String> {
    railcast::schema(subject, &Default::default()).map_err(raised)
}

/// The `railcast` command that the package installs.
#[pyfunction]
fn command(py: Python, program: Vec<String>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| railcast::cli::main(program, &arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Call, Cancelled, Error, InputError, Opened, Outcome, RunError, accuracy, command, compare,
        example, import_files, measure, merge_shards, models, schema,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
