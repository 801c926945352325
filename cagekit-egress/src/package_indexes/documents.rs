//! Reads and writes settings in TOML and YAML. Both are held as JSON values, in which a missing
//! key reads as null.
//!
//! A parser's own message is never shown, because it quotes the line, which may hold a token.

use std::path::{Path, PathBuf};

use cagekit_core::text::shown;
use cagekit_core::{Error, Result};
use serde_json::Value;

use super::host_settings::HostSettings;

pub(super) type Table = serde_json::Map<String, Value>;

/// Returns null if the file does not exist.
pub(super) fn read_toml(host: &mut HostSettings<'_>, path: &Path) -> Result<Value> {
    let Some(text) = host.read(path)? else { return Ok(Value::Null) };
    toml::from_str(&text).map_err(|_| invalid(host, path, "TOML"))
}

/// Reads the first of the files that exists.
pub(super) fn read_first_toml(
    host: &mut HostSettings<'_>,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Value> {
    for path in paths {
        let document = read_toml(host, &path)?;
        if !document.is_null() {
            return Ok(document);
        }
    }
    Ok(Value::Null)
}

/// Returns null if the file does not exist.
pub(super) fn read_yaml(host: &mut HostSettings<'_>, path: &Path) -> Result<Value> {
    let Some(text) = host.read(path)? else { return Ok(Value::Null) };
    serde_norway::from_str(&text).map_err(|_| invalid(host, path, "YAML"))
}

pub(super) fn invalid(host: &HostSettings<'_>, path: &Path, format: &str) -> Error {
    host.preset_error(&format!("{} is not valid {format}", shown(path)))
}

/// An empty table gives an empty text.
pub(super) fn to_toml(host: &HostSettings<'_>, table: &Table) -> Result<String> {
    toml::to_string(table).map_err(|_| host.preset_error("its settings cannot be written as TOML"))
}

/// An empty table gives an empty text.
pub(super) fn to_yaml(host: &HostSettings<'_>, table: &Table) -> Result<String> {
    if table.is_empty() {
        return Ok(String::new());
    }
    serde_norway::to_string(table)
        .map_err(|_| host.preset_error("its settings cannot be written as YAML"))
}

/// The items of a list. Any other value has none.
pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The entries of a table. Any other value has none.
pub(super) fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

/// Copies the entries that have these keys.
pub(super) fn pick(table: &Value, keys: &[&str]) -> Table {
    let picked = entries(table).filter(|(key, _)| keys.contains(&key.as_str()));
    picked.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Inserts a table, unless it is empty.
pub(super) fn insert_table(parent: &mut Table, key: &str, table: Table) {
    if !table.is_empty() {
        parent.insert(key.to_owned(), table.into());
    }
}
