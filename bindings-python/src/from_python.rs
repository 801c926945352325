//! Python's values as the bridge's.

use cagekit_bridge::{Failure, Input, MAX_DEPTH};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDelta, PyDict, PyFloat, PyFrozenSet, PyInt, PyMapping,
    PyMemoryView, PySequence, PySet, PyString,
};

use crate::Handle;
use crate::to_python::raise;

pub(crate) fn arguments(given: &Bound<'_, PyDict>) -> PyResult<Input> {
    let argument = |(name, given): (Bound<'_, PyAny>, _)| {
        let name = name.str()?.to_string_lossy().into_owned();
        value(&given, &name).map(|value| (name, value))
    };
    given.iter().map(argument).collect::<PyResult<_>>().map(Input::Map)
}

pub(crate) fn value(given: &Bound<'_, PyAny>, name: &str) -> PyResult<Input> {
    convert(given, name, MAX_DEPTH)
}

fn convert(given: &Bound<'_, PyAny>, name: &str, depth: usize) -> PyResult<Input> {
    let py = given.py();
    let depth = depth.checked_sub(1).ok_or_else(|| raise(py, Failure::too_deep(name)))?;
    let inner = |value: &Bound<'_, PyAny>| convert(value, name, depth);
    let foreign = |kind: &str| Input::Foreign(kind.to_owned());

    Ok(if given.is_none() {
        Input::Nothing
    } else if given.is_instance_of::<PyString>() {
        given.extract().map_or_else(|_| foreign("text that is not valid Unicode"), Input::Text)
    } else if let Ok(flag) = given.cast::<PyBool>() {
        Input::Bool(flag.is_true())
    } else if given.is_instance_of::<PyInt>() {
        given.extract().map_or_else(|_| foreign("a number past 64 bits"), Input::Integer)
    } else if let Ok(number) = given.cast::<PyFloat>() {
        Input::Number(number.value())
    } else if let Ok(bytes) = given.cast::<PyBytes>() {
        Input::Bytes(bytes.as_bytes().to_vec())
    } else if given.is_instance_of::<PyByteArray>() || given.is_instance_of::<PyMemoryView>() {
        inner(&py.get_type::<PyBytes>().call1((given,))?)?
    } else if let Ok(handle) = given.cast::<Handle>() {
        Input::Object(handle.get().0.clone())
    } else if let Ok(mapping) = given.cast::<PyMapping>() {
        let mut entries = Vec::new();
        for item in mapping.items()? {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
            let Input::Text(key) = inner(&key)? else {
                return Ok(foreign("a table with a key that is not text"));
            };
            entries.push((key, inner(&value)?));
        }
        Input::Map(entries)
    } else if given.cast::<PySequence>().is_ok()
        || given.is_instance_of::<PySet>()
        || given.is_instance_of::<PyFrozenSet>()
    {
        Input::List(given.try_iter()?.map(|item| inner(&item?)).collect::<PyResult<_>>()?)
    } else if given.is_callable() {
        Input::Function
    } else if given.hasattr(intern!(py, "__fspath__"))? {
        inner(&py.import("os")?.call_method1("fsdecode", (given,))?)?
    } else if given.is_instance_of::<PyDelta>() {
        inner(&given.call_method0("total_seconds")?)?
    } else if given.hasattr(intern!(py, "__dataclass_fields__"))? {
        let fields = given.getattr("__dataclass_fields__")?;
        let field = |name: PyResult<Bound<'_, PyAny>>| {
            let name: String = name?.extract()?;
            inner(&given.getattr(&name)?).map(|value| (name, value))
        };
        Input::Map(fields.try_iter()?.map(field).collect::<PyResult<_>>()?)
    } else {
        Input::Foreign(format!("an object of type {}", given.get_type().name()?))
    })
}
