//! The bridge's values as Python's.

use std::time::UNIX_EPOCH;

use cagekit_bridge::{Data, Failure, Spelling};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyString};
use serde_json::Value;

use crate::Handle;

pub(crate) static TYPES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

pub(crate) fn raise(py: Python<'_>, failure: Failure) -> PyErr {
    value(py, failure.into_data(Spelling::Snake)).map_or_else(|error| error, PyErr::from_value)
}

pub(crate) fn value(py: Python<'_>, data: Data) -> PyResult<Bound<'_, PyAny>> {
    match data {
        Data::Json(found) => json(py, found),
        Data::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
        Data::Duration(duration) => duration.as_secs_f64().into_bound_py_any(py),
        // As in `os.stat`. A sandbox can give a file a time that no `datetime` holds.
        Data::Time(time) => match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_secs_f64().into_bound_py_any(py),
            Err(before) => (-before.duration().as_secs_f64()).into_bound_py_any(py),
        },
        Data::List(items) => {
            let items = items.into_iter().map(|item| value(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Data::Record(name, fields) => {
            let keywords = PyDict::new(py);
            for (field, data) in fields {
                keywords.set_item(PyString::intern(py, field), value(py, data)?)?;
            }
            let types = TYPES.get(py).ok_or_else(|| PyImportError::new_err("import cagekit"))?;
            types.bind(py).as_any().get_item(name)?.call((), Some(&keywords))
        }
        Data::Object(object) => Handle(object).into_bound_py_any(py),
    }
}

fn json(py: Python<'_>, found: Value) -> PyResult<Bound<'_, PyAny>> {
    match found {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match number.as_i128() {
            Some(whole) => whole.into_bound_py_any(py),
            None => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => value(py, items.into()),
        Value::Object(members) => {
            let table = PyDict::new(py);
            for (name, member) in members {
                table.set_item(name, json(py, member)?)?;
            }
            Ok(table.into_any())
        }
    }
}
