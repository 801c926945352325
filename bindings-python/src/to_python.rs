//! Converts the bridge's values to Python's.

use std::time::UNIX_EPOCH;

use cagekit_bridge::{Data, Failure, Spelling};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyString};
use serde_json::Value;

use crate::handle::RawHandle;

/// Maps the name of each record type to the Python class or function that builds it from its
/// fields.
pub(crate) static RECORD_TYPES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

/// Makes the exception for a failure.
pub(crate) fn exception(py: Python<'_>, failure: Failure) -> PyErr {
    match value(py, failure.into_data(Spelling::Snake)) {
        Ok(exception) => PyErr::from_value(exception),
        Err(conversion_error) => conversion_error,
    }
}

pub(crate) fn value(py: Python<'_>, data: Data) -> PyResult<Bound<'_, PyAny>> {
    match data {
        Data::Json(json) => json_value(py, json),
        Data::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
        Data::Duration(duration) => duration.as_secs_f64().into_bound_py_any(py),
        // A time is in seconds since 1970, as in `os.stat`. A sandbox can give a file a time that a
        // `datetime` cannot hold.
        Data::Time(time) => match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_secs_f64().into_bound_py_any(py),
            Err(before) => (-before.duration().as_secs_f64()).into_bound_py_any(py),
        },
        Data::List(items) => {
            let items = items.into_iter().map(|item| value(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Data::Record(type_name, fields) => {
            let keywords = PyDict::new(py);
            for (field, data) in fields {
                keywords.set_item(PyString::intern(py, field), value(py, data)?)?;
            }
            let Some(types) = RECORD_TYPES.get(py) else {
                return Err(PyImportError::new_err("import cagekit"));
            };
            let constructor = types.bind(py).as_any().get_item(type_name)?;
            constructor.call((), Some(&keywords))
        }
        Data::Object(object) => RawHandle(object).into_bound_py_any(py),
    }
}

fn json_value(py: Python<'_>, json: Value) -> PyResult<Bound<'_, PyAny>> {
    match json {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match number.as_i128() {
            Some(integer) => integer.into_bound_py_any(py),
            None => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => value(py, items.into()),
        Value::Object(members) => {
            let dict = PyDict::new(py);
            for (name, member) in members {
                dict.set_item(name, json_value(py, member)?)?;
            }
            Ok(dict.into_any())
        }
    }
}
