//! Runs railcast's commands for Python, without the GIL.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use railcast::{ErrorKind, Progress, cli};

pyo3::create_exception!(railcast, Error, PyException, "Why railcast could not answer.");
pyo3::create_exception!(
    railcast,
    InputError,
    Error,
    "The input is wrong, unsupported or past a limit."
);
pyo3::create_exception!(
    railcast,
    RunError,
    Error,
    "The input was accepted, and the run itself failed."
);

fn raised(error: railcast::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Failed => RunError::new_err(error.to_string()),
        _ => InputError::new_err(error.to_string()),
    }
}

/// Ends a run that nobody waits for, the next time that it reports.
#[derive(Default)]
struct Stop(AtomicBool);

impl Progress for Stop {
    fn add_work(&self, _: f64) {}

    fn advance(&self, _: f64) {
        if self.0.load(Ordering::Relaxed) {
            std::panic::resume_unwind(Box::new("interrupted"));
        }
    }
}

/// Works on another thread, so that this one can see Ctrl-C.
fn interruptibly<T: Send + 'static>(
    py: Python,
    stop: &Stop,
    work: impl FnOnce() -> railcast::Result<T> + Send + 'static,
) -> PyResult<T> {
    const MAIN_STACK: usize = 8 << 20;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .stack_size(MAIN_STACK)
        .spawn(move || sender.send(work()).is_ok())?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(outcome) => return outcome.map_err(raised),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(RunError::new_err("internal error: the run panicked"));
                }
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())
                    .inspect_err(|_| stop.0.store(true, Ordering::Relaxed))?,
            }
        }
    })
}

#[pyclass(frozen)]
struct Outcome {
    answer: Arc<cli::Answer>,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl Outcome {
    #[getter]
    fn notes(&self) -> Vec<String> {
        self.answer.notes.clone()
    }

    #[getter]
    fn status(&self) -> u8 {
        self.answer.status
    }

    fn render(&self, py: Python, form: String) -> PyResult<Vec<u8>> {
        let answer = self.answer.clone();
        interruptibly(py, &Stop::default(), move || answer.render(&form))
    }

    fn save(&self, py: Python, path: PathBuf, force: bool) -> PyResult<()> {
        let answer = self.answer.clone();
        interruptibly(py, &Stop::default(), move || answer.save_with(&path, force))
    }
}

#[pyfunction]
fn run(
    py: Python,
    program: Vec<String>,
    arguments: Vec<OsString>,
    scratch: String,
) -> PyResult<Outcome> {
    let (stop, told) = (Arc::new(Stop::default()), Arc::new(Mutex::new(Vec::new())));
    let (heard, stopped) = (told.clone(), stop.clone());
    let tell = Box::new(move |line: &str| {
        // A measurement tells of each run before it starts it.
        stopped.advance(0.0);
        heard
            .lock()
            .expect("nothing panics with it")
            .extend(line.strip_prefix("warning: ").map(String::from))
    });
    let host = cli::Host { program, scratch, progress: stop.clone(), tell };
    let answer = Arc::new(interruptibly(py, &stop, move || host.run(&arguments))?);
    let warnings = told.lock().expect("nothing panics with it").clone();
    Ok(Outcome { answer, warnings })
}

#[pyfunction]
fn command(py: Python, program: Vec<String>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cli::main(program, &arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Error, InputError, Outcome, RunError, command, run};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
