//! Finds every error in a policy file, each with its line, instead of stopping at the first.
//!
//! Parsing and resolving both stop at their first error, and resolving knows no lines. So this
//! module tries the keys one at a time, and then removes keys to learn which one causes an error.

use super::PolicyFile;
use super::document::{Node, ParseError, Value};
use crate::policy::Policy;
use crate::{Error, Result};

/// The maximum number of keys that are reported for failing to parse.
const MAX_PARSE_ERRORS: usize = 100;

impl PolicyFile {
    /// Parses the policy and passes it to `check`. If either step fails, returns the error of every
    /// faulty key, with its line.
    ///
    /// `check` may be called many times, with some of the keys left out.
    pub fn check<T>(&self, check: impl Fn(&Policy) -> Result<T>) -> Result<T, Vec<Error>> {
        let document = self.document().map_err(|error| vec![self.error(error)])?;
        let Value::Table(entries) = document.value else {
            return self.parse().and_then(|policy| check(&policy)).map_err(|error| vec![error]);
        };
        let parse_keys = |keys: &[WrittenKey]| self.policy(document_of(keys));

        // Parse each key by itself, and keep those that are valid.
        let mut keys = Vec::new();
        let mut errors = Vec::new();
        for key in written_keys(entries) {
            match parse_keys(std::slice::from_ref(&key)) {
                Ok(_) => keys.push(key),
                Err(error) if errors.len() < MAX_PARSE_ERRORS => errors.push(error),
                Err(_) => break,
            }
        }

        // Check the valid keys together. After each error, drop the key that caused it and retry.
        let check_keys = |keys: &[WrittenKey]| check(&parse_keys(keys)?);
        loop {
            let error = match check_keys(&keys) {
                Ok(checked) if errors.is_empty() => return Ok(checked),
                Ok(_) => break,
                Err(error) => error,
            };
            let Some(index) = find_faulty_key(&keys, &error, check_keys) else {
                errors.push(ParseError::from_error(None, error));
                break;
            };
            let faulty_key = keys.remove(index);
            errors.push(ParseError::from_error(faulty_key.node.line, error));
        }

        errors.sort_by_key(ParseError::line);
        Err(errors.into_iter().map(|error| self.error(error)).collect())
    }
}

/// Returns the index of a key without which `error` goes away. If there are several, the one that
/// the error's message names first is chosen.
fn find_faulty_key<T>(
    keys: &[WrittenKey],
    error: &Error,
    check_keys: impl Fn(&[WrittenKey]) -> Result<T>,
) -> Option<usize> {
    let message = error.to_string();
    let causes_error = |&index: &usize| {
        let other_keys = [&keys[..index], &keys[index + 1..]].concat();
        match check_keys(&other_keys) {
            Ok(_) => true,
            Err(other_error) => other_error.to_string() != message,
        }
    };
    let position_in_message =
        |&index: &usize| message.find(&keys[index].name).unwrap_or(usize::MAX);
    (0..keys.len()).filter(causes_error).min_by_key(position_in_message)
}

/// A key at the top of a file, or in its `add` table. Each can have an error of its own.
#[derive(Clone)]
struct WrittenKey {
    name: String,
    node: Node,
    is_in_add: bool,
}

/// Splits a document's top table into its keys.
fn written_keys(entries: Vec<(String, Node)>) -> Vec<WrittenKey> {
    let mut keys = Vec::new();
    for (name, node) in entries {
        match node.value {
            Value::Table(added) if name == "add" => {
                for (name, node) in added {
                    keys.push(WrittenKey { name, node, is_in_add: true });
                }
            }
            _ => keys.push(WrittenKey { name, node, is_in_add: false }),
        }
    }
    keys
}

/// Builds a document that has only these keys.
fn document_of(keys: &[WrittenKey]) -> Node {
    let mut top = Vec::new();
    let mut added = Vec::new();
    for key in keys {
        let table = if key.is_in_add { &mut added } else { &mut top };
        table.push((key.name.clone(), key.node.clone()));
    }
    top.push(("add".to_owned(), Node { line: None, value: Value::Table(added) }));
    Node { line: None, value: Value::Table(top) }
}
