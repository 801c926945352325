//! The Python class for the bridge's opaque objects.

use cagekit_bridge::Object;
use pyo3::prelude::*;

/// A reference to a Rust value, such as a sandbox, a process or a task. Its methods are in
/// `lib.rs`, since they need the conversions, and the conversions need this type.
#[pyclass(frozen, module = "cagekit._native")]
pub(crate) struct RawHandle(pub(crate) Object);
