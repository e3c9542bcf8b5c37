//! One call from Python: it runs without the GIL, can be cancelled, and gathers warnings.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use railcast::requests::{Notice, Outputs, Request, repeatable_command};
use railcast::{ErrorKind, Progress};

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
pyo3::create_exception!(railcast, Cancelled, Error, "`Scenario.cancel` stopped the call.");

/// As much as the command's main thread has.
const STACK_BYTES: usize = 8 << 20;
const SIGNAL_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub fn raised(error: railcast::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Failed => RunError::new_err(error.to_string()),
        ErrorKind::Cancelled => Cancelled::new_err(error.message().to_owned()),
        _ => InputError::new_err(error.to_string()),
    }
}

#[derive(Default)]
struct Cancellation(AtomicBool);

impl Progress for Cancellation {
    fn add_work(&self, _: f64) {}

    fn advance(&self, _: f64) {}

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[pyclass(frozen)]
#[derive(Default)]
pub struct Call {
    /// What a page gives as the command that repeats it. It is never parsed.
    command: String,
    cancellation: Arc<Cancellation>,
    warnings: Arc<Mutex<Vec<String>>>,
}

#[pymethods]
impl Call {
    #[new]
    fn new(words: Vec<std::ffi::OsString>) -> Self {
        Self { command: repeatable_command(&words), ..Self::default() }
    }

    fn cancel(&self) {
        self.cancellation.0.store(true, Ordering::Relaxed);
    }

    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.warnings.lock().expect("nothing panics with it").clone()
    }
}

impl Call {
    /// Works on another thread, so that this one can see Ctrl-C, which cancels the work.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python,
        outputs: Outputs,
        work: impl FnOnce(&Request) -> railcast::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let warnings = self.warnings.clone();
        let tell = Box::new(move |notice: Notice| {
            if let Notice::Warning(warning) = notice {
                warnings.lock().expect("nothing panics with it").push(warning.into());
            }
        });
        let progress = self.cancellation.clone();
        let request = Request { outputs, command: self.command.clone(), progress, tell };
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || sender.send(work(&request)).is_ok())?;
        py.detach(move || {
            loop {
                match receiver.recv_timeout(SIGNAL_CHECK_PERIOD) {
                    Ok(outcome) => return outcome.map_err(raised),
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(RunError::new_err("internal error: the run panicked"));
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals()).inspect_err(|_| self.cancel())?;
                    }
                }
            }
        })
    }
}
