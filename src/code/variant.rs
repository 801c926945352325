//! Parses the name of a language or of a package manager.

use cagekit_core::text::{quoted, suggest};
use cagekit_core::{Error, Result};
use serde::de::DeserializeOwned;

/// Parses an enum's variant by its serde name, ignoring case and surrounding spaces. The error calls
/// the value a `noun`, and suggests the nearest of `names`.
pub(super) fn parse_variant<T: DeserializeOwned>(
    text: &str,
    noun: &str,
    names: &[&str],
) -> Result<T> {
    let name = text.trim().to_lowercase();
    serde_json::from_value(name.into()).map_err(|_| {
        let cause = format!("unknown {noun} {}", quoted(text));
        Error::invalid_argument(cause, suggest(text, names.iter().copied()))
    })
}
