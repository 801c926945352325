//! `cagekit._native`, the extension module of the Python package.
//!
//! It exposes the calls of [`cagekit_bridge`], and converts between Python's values and the
//! bridge's. The public classes are written in Python on top of it, and `_native.pyi` declares its
//! types.
//!
//! `begin` starts a call and returns a `RawHandle` to its task. Blocking code reads the task's
//! events with `RawHandle.wait`, and asyncio code with `RawHandle.poll` and a `WakeupFd`.

#![forbid(unsafe_code)]

mod from_python;
mod handle;
mod to_python;
mod wakeup;

use std::time::Duration;

use cagekit_bridge::{Data, Event, Input, Spelling};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use handle::RawHandle;
use to_python::RECORD_TYPES;
use wakeup::WakeupFd;

/// The longest that `RawHandle.wait` blocks. Python handles a signal such as Ctrl-C only between
/// native calls.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[pymethods]
impl RawHandle {
    /// Waits briefly for a task's next event, with the GIL released. Returns `None` if none came.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let task = self.0.task().map_err(|failure| to_python::exception(py, failure))?;
        let event = py.detach(|| task.wait(SIGNAL_CHECK_INTERVAL));
        event.map(|event| event_to_tuple(py, event)).transpose()
    }

    /// Returns a task's next event. If there is none yet, `wakeup` reports `token` when one comes.
    fn poll<'py>(
        &self,
        py: Python<'py>,
        wakeup: &WakeupFd,
        token: u64,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let task = self.0.task().map_err(|failure| to_python::exception(py, failure))?;
        let event = task.poll(&wakeup.waker(token));
        event.map(|event| event_to_tuple(py, event)).transpose()
    }

    /// Cancels a task. It does nothing to a task that has ended, or in a forked process.
    fn cancel(&self) {
        if let Ok(task) = self.0.task() {
            task.cancel();
        }
    }

    /// Answers a question with what the callback returned.
    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.answer(Ok(from_python::value(value, "the callback's result")?));
        Ok(())
    }

    /// Answers a question with the text of the error that the callback raised.
    fn refuse(&self, cause: &Bound<'_, PyString>) {
        self.0.answer(Err(cause.to_string_lossy().into_owned()));
    }
}

/// A question becomes `(callback name, values, reply)`, and the end of a call becomes
/// `("done", [result], None)`. A call that failed raises its exception instead.
fn event_to_tuple(py: Python<'_>, event: Event) -> PyResult<Bound<'_, PyTuple>> {
    match event {
        Event::Question(name, values, reply) => {
            (name, to_python::value(py, Data::List(values))?, RawHandle(reply)).into_pyobject(py)
        }
        Event::Done(Ok(result)) => {
            ("done", vec![to_python::value(py, result)?], py.None()).into_pyobject(py)
        }
        Event::Done(Err(failure)) => Err(to_python::exception(py, failure)),
    }
}

/// Begins a call that may wait, and returns its task.
#[pyfunction]
fn begin(
    name: &str,
    target: Option<&RawHandle>,
    arguments: &Bound<'_, PyDict>,
) -> PyResult<RawHandle> {
    let py = arguments.py();
    let target = target.map(|handle| &handle.0);
    let arguments = from_python::arguments(arguments)?;
    let task = cagekit_bridge::begin(name, target, arguments, Input::Nothing, Spelling::Snake);
    task.map(RawHandle).map_err(|failure| to_python::exception(py, failure))
}

/// Makes a call that never waits, and returns its result.
#[pyfunction]
fn query<'py>(
    name: &str,
    target: &RawHandle,
    arguments: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = arguments.py();
    let arguments = from_python::arguments(arguments)?;
    match cagekit_bridge::query(name, &target.0, arguments, Spelling::Snake) {
        Ok(result) => to_python::value(py, result),
        Err(failure) => Err(to_python::exception(py, failure)),
    }
}

/// Sets the classes that results are built with, by the name of their record type.
#[pyfunction]
fn register_record_types(py: Python<'_>, types: Py<PyDict>) {
    let _ = RECORD_TYPES.set(py, types);
}

/// Names the files of the package and of its interpreter, which every sandbox sees as read-only.
#[pyfunction]
fn declare_installation(paths: Vec<std::path::PathBuf>) {
    cagekit_bridge::declare_installation(paths);
}

/// Runs the `cagekit` command, and ends the process.
#[pyfunction]
fn command(arguments: Vec<std::ffi::OsString>) {
    cagekit_cli::main(arguments)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<RawHandle>()?;
    module.add_class::<WakeupFd>()?;
    module.add_function(wrap_pyfunction!(begin, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(declare_installation, module)?)?;
    module.add_function(wrap_pyfunction!(query, module)?)?;
    module.add_function(wrap_pyfunction!(register_record_types, module)?)
}
