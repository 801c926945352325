//! Reads the policy's keys from a sandbox's options.
//!
//! Most keys are converted to JSON and left to the policy's own parser, so a new key needs no code
//! here.

use std::collections::BTreeMap;

use cagekit::policy::{FileContent, Span};
use cagekit::{Additions, Error, Policy, Value};
use cagekit_core::text::quoted;
use serde_json::Map;

use super::generated::{DURATION_KEYS, NESTED_FIELDS};
use crate::arguments::{Arguments, Content, Entries, FromInput};
use crate::{Failure, Input, Result, Spelling};

/// Removes the policy's keys from `arguments`, and parses them.
pub(super) fn take_policy(arguments: &mut Arguments) -> Result<Policy> {
    let spelling = arguments.spelling;
    let files = take_files(arguments)?;
    let profiles = take_table(arguments, "profiles", |profile, name| {
        let mut keys = Arguments::new(profile, name, spelling)?;
        let policy = take_policy(&mut keys)?;
        keys.finish()?;
        Ok(policy)
    })?;

    let mut additions = Arguments::new(arguments.required("add")?, "add", spelling)?;
    let added_files = take_files(&mut additions)?;
    let added_keys = take_document(&mut additions, Additions::KEYS)?;
    additions.finish().map_err(|failure| Failure::Type(format!("`add`: {}", failure.message())))?;

    let mut document = take_document(arguments, Policy::KEYS)?;
    document.insert("add".to_owned(), added_keys.into());
    let mut policy =
        Policy::from_value(document.into()).map_err(|error| Failure::Option(error.to_string()))?;
    policy.files = files;
    policy.profiles = profiles;
    policy.add.files = added_files;
    Ok(policy)
}

/// Reads the `files` key. It cannot go through JSON, because a file's content may be bytes.
pub(super) fn take_files(arguments: &mut Arguments) -> Result<BTreeMap<String, FileContent>> {
    take_table(arguments, "files", |file, name| {
        let Content(bytes) = Content::from_input(file, name)?;
        Ok(bytes.into())
    })
}

/// Removes those of `keys` that are still in `arguments`, and returns them as a policy file would
/// have them.
fn take_document(arguments: &mut Arguments, keys: &[&str]) -> Result<Map<String, Value>> {
    let spelling = arguments.spelling;
    for (key, path) in NESTED_FIELDS {
        if let Some(value) = arguments.get_mut(key) {
            restore_snake_case(value, path, spelling);
        }
    }

    let mut document = Map::new();
    // The secrets are converted one by one, so that an error says which one is wrong.
    let secrets = take_table(arguments, "secrets", Input::into_json)?;
    document.insert("secrets".to_owned(), Value::Object(secrets));

    for &key in keys {
        if DURATION_KEYS.contains(&key) {
            if let Some(duration) = arguments.duration(key).map_err(into_config_error)? {
                document.insert(key.to_owned(), Span::from(duration).to_string().into());
            }
        } else if let Some((name, value)) = arguments.take(key) {
            document.insert(key.to_owned(), value.into_json(&name)?);
        }
    }
    Ok(document)
}

/// Reads the table `key`, and converts each of its values with `convert`.
fn take_table<T, Table: FromIterator<(String, T)>>(
    arguments: &mut Arguments,
    key: &str,
    convert: impl Fn(Input, &str) -> Result<T>,
) -> Result<Table> {
    let entries = arguments.optional::<Entries>(key)?.unwrap_or_default();
    let convert_entry = |(name, value): (String, Input)| {
        let value = convert(value, &format!("{key}[{}]", quoted(&name)))?;
        Ok((name, value))
    };
    entries.into_iter().map(convert_entry).collect()
}

/// Renames the fields along `path` from the caller's spelling to snake_case. A step of `*` stands
/// for every entry of a table whose names the user chose, and those names stay as they are.
fn restore_snake_case(value: &mut Input, path: &[&str], spelling: Spelling) {
    let Some((&step, rest)) = path.split_first() else { return };
    match value {
        Input::List(items) => {
            for item in items {
                restore_snake_case(item, path, spelling);
            }
        }
        Input::Map(entries) => {
            for (name, member) in entries {
                if *name == spelling.of(step) {
                    step.clone_into(name);
                }
                if name == step || step == "*" {
                    restore_snake_case(member, rest, spelling);
                }
            }
        }
        _ => {}
    }
}

/// Reclassifies a wrong argument as an error in the policy.
pub(super) fn into_config_error(failure: Failure) -> Failure {
    match failure {
        Failure::Library(Error::InvalidArgument { cause, cure, .. }) => {
            Error::config(cause, cure).into()
        }
        other => other,
    }
}
