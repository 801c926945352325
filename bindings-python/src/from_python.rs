//! Converts Python's values to the bridge's.

use cagekit_bridge::{Failure, Input, MAX_DEPTH};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDelta, PyDict, PyFloat, PyFrozenSet, PyInt, PyMapping,
    PyMemoryView, PySequence, PySet, PyString,
};

use crate::handle::RawHandle;
use crate::to_python;

/// Converts a call's keyword arguments.
pub(crate) fn arguments(keywords: &Bound<'_, PyDict>) -> PyResult<Input> {
    let mut entries = Vec::with_capacity(keywords.len());
    for (name, object) in keywords {
        let name = name.str()?.to_string_lossy().into_owned();
        let input = value(&object, &name)?;
        entries.push((name, input));
    }
    Ok(Input::Map(entries))
}

/// Converts one value. An error names the argument `name`.
pub(crate) fn value(object: &Bound<'_, PyAny>, name: &str) -> PyResult<Input> {
    convert(object, name, MAX_DEPTH)
}

/// A value that cannot be converted becomes [`Input::Foreign`], so that the bridge can say which
/// type it expected.
fn convert(object: &Bound<'_, PyAny>, name: &str, depth_left: usize) -> PyResult<Input> {
    let py = object.py();
    if depth_left == 0 {
        return Err(to_python::exception(py, Failure::too_deep(name)));
    }
    let nested = |object: &Bound<'_, PyAny>| convert(object, name, depth_left - 1);
    let foreign = |description: &str| Input::Foreign(description.to_owned());

    Ok(if object.is_none() {
        Input::Nothing
    } else if object.is_instance_of::<PyString>() {
        match object.extract() {
            Ok(text) => Input::Text(text),
            Err(_) => foreign("text that is not valid Unicode"),
        }
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Input::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        match object.extract() {
            Ok(integer) => Input::Integer(integer),
            Err(_) => foreign("a number past 64 bits"),
        }
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Input::Number(number.value())
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Input::Bytes(bytes.as_bytes().to_vec())
    } else if object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>() {
        nested(&py.get_type::<PyBytes>().call1((object,))?)?
    } else if let Ok(handle) = object.cast::<RawHandle>() {
        Input::Object(handle.get().0.clone())
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        let mut entries = Vec::new();
        for item in mapping.items()? {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
            let Input::Text(key) = nested(&key)? else {
                return Ok(foreign("a table with a key that is not text"));
            };
            entries.push((key, nested(&value)?));
        }
        Input::Map(entries)
    } else if object.cast::<PySequence>().is_ok()
        || object.is_instance_of::<PySet>()
        || object.is_instance_of::<PyFrozenSet>()
    {
        let mut items = Vec::new();
        for item in object.try_iter()? {
            items.push(nested(&item?)?);
        }
        Input::List(items)
    } else if object.is_callable() {
        Input::Function
    } else if object.hasattr(intern!(py, "__fspath__"))? {
        nested(&py.import("os")?.call_method1("fsdecode", (object,))?)?
    } else if object.is_instance_of::<PyDelta>() {
        nested(&object.call_method0("total_seconds")?)?
    } else if object.hasattr(intern!(py, "__dataclass_fields__"))? {
        let mut entries = Vec::new();
        for field in object.getattr("__dataclass_fields__")?.try_iter()? {
            let field: String = field?.extract()?;
            let input = nested(&object.getattr(&field)?)?;
            entries.push((field, input));
        }
        Input::Map(entries)
    } else {
        Input::Foreign(format!("an object of type {}", object.get_type().name()?))
    })
}
