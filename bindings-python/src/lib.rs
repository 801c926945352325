//! `cagekit._native`: the bridge's calls, with Python's values.

#![forbid(unsafe_code)]

mod from_python;
mod to_python;
mod wakeup;

use std::time::Duration;

use cagekit_bridge::{Data, Event, Object, Spelling};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use to_python::{TYPES, raise};
use wakeup::Bell;

/// Python handles a signal only between calls, so no call blocks for longer.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "cagekit._native")]
struct Handle(Object);

#[pymethods]
impl Handle {
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let task = self.0.task().map_err(|failure| raise(py, failure))?;
        py.detach(|| task.wait(LONGEST_WAIT)).map(|event| as_tuple(py, event)).transpose()
    }

    fn poll<'py>(
        &self,
        py: Python<'py>,
        bell: &Bell,
        token: u64,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let task = self.0.task().map_err(|failure| raise(py, failure))?;
        task.poll(&bell.waker(token)).map(|event| as_tuple(py, event)).transpose()
    }

    fn cancel(&self) {
        self.0.task().iter().for_each(|task| task.cancel());
    }

    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.answer(Ok(from_python::value(value, "the callback's result")?));
        Ok(())
    }

    fn refuse(&self, cause: &Bound<'_, pyo3::types::PyString>) {
        self.0.answer(Err(cause.to_string_lossy().into_owned()));
    }
}

/// The end of a call is `("done", [value], None)`.
fn as_tuple(py: Python<'_>, event: Event) -> PyResult<Bound<'_, PyTuple>> {
    let (name, values, reply) = match event {
        Event::Question(name, values, reply) => (name, values, Some(Handle(reply))),
        Event::Done(result) => ("done", vec![result.map_err(|failure| raise(py, failure))?], None),
    };
    (name, to_python::value(py, Data::List(values))?, reply).into_pyobject(py)
}

#[pyfunction]
fn begin(name: &str, target: Option<&Handle>, arguments: &Bound<'_, PyDict>) -> PyResult<Handle> {
    let (target, given) = (target.map(|handle| &handle.0), from_python::arguments(arguments)?);
    let options = cagekit_bridge::Input::Nothing;
    let task = cagekit_bridge::begin(name, target, given, options, Spelling::Snake);
    task.map(Handle).map_err(|failure| raise(arguments.py(), failure))
}

#[pyfunction]
fn query<'py>(
    name: &str,
    target: &Handle,
    arguments: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, given) = (arguments.py(), from_python::arguments(arguments)?);
    let found = cagekit_bridge::query(name, &target.0, given, Spelling::Snake);
    to_python::value(py, found.map_err(|failure| raise(py, failure))?)
}

/// Gives, for each kind of record, what makes Python's value of its fields.
#[pyfunction]
fn register(py: Python<'_>, types: Py<PyDict>) {
    let _ = TYPES.set(py, types);
}

/// Names the files of the package and of its interpreter, which every sandbox has read-only.
#[pyfunction]
fn declare_installation(parts: Vec<std::path::PathBuf>) {
    cagekit_bridge::declare_installation(parts);
}

/// Runs the `cagekit` command, and ends the process.
#[pyfunction]
fn command(arguments: Vec<std::ffi::OsString>) {
    cagekit_cli::main(arguments)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Bell>()?;
    module.add_class::<Handle>()?;
    module.add_function(wrap_pyfunction!(begin, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(declare_installation, module)?)?;
    module.add_function(wrap_pyfunction!(query, module)?)?;
    module.add_function(wrap_pyfunction!(register, module)?)
}
