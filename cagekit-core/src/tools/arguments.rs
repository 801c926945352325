//! Parses a tool's arguments into a Rust type, and explains a mistake in them.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::schema_for;
use crate::text::{quoted, shorten};
use crate::{Error, Result};

/// The most of serde's own message that an error repeats, because that can quote a long argument.
const MAX_SERDE_MESSAGE_BYTES: usize = 300;

/// How alike two names must be, from 0 to 1, for one to be offered in place of the other.
const MIN_SIMILARITY: f64 = 0.85;

/// Parses a tool's arguments. An error says which argument is wrong, and which ones the tool takes.
pub fn parse_arguments<T: DeserializeOwned + JsonSchema>(arguments: Value) -> Result<T> {
    let given = member_names(&arguments);
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| explain_error(&error, &given, &schema_for::<T>()))
}

/// Turns serde's error into one that a model can act on. `given` names the arguments that it sent.
fn explain_error(
    error: &serde_path_to_error::Error<serde_json::Error>,
    given: &[String],
    schema: &Value,
) -> Error {
    let known = member_names(&schema["properties"]);
    let cure = format!("call again as the schema says (arguments: {})", known.join(", "));
    let unknown: Vec<&String> = given.iter().filter(|name| !known.contains(name)).collect();
    if let Some(first) = unknown.first() {
        let cause = format!("unknown argument {}", quoted(first));
        let unused: Vec<&String> = known.iter().filter(|name| !given.contains(name)).collect();
        return match guess_name(&unknown, &unused, schema) {
            Some(name) => {
                Error::invalid_argument(cause, format!("did you mean \"{name}\"? {cure}"))
            }
            None => Error::invalid_argument(cause, cure),
        };
    }

    let problem = shorten(&error.inner().to_string(), MAX_SERDE_MESSAGE_BYTES);
    let cause = match error.path().iter().len() {
        0 => problem,
        _ => format!("the argument {} is wrong: {problem}", quoted(&error.path().to_string())),
    };
    Error::invalid_argument(cause, cure)
}

/// Guesses which of the `unused` arguments the first `unknown` one stands for. A wrong hint costs
/// the model a turn, so this needs a very similar name, or one stray and one missing argument.
fn guess_name<'a>(unknown: &[&String], unused: &[&'a String], schema: &Value) -> Option<&'a str> {
    let first = shorten(unknown.first()?, MAX_SERDE_MESSAGE_BYTES);
    let similarity = |name: &str| strsim::jaro_winkler(&first, name);
    let nearest = unused.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    if similarity(nearest) >= MIN_SIMILARITY {
        return Some(nearest);
    }

    let required = schema["required"].as_array()?;
    let missing: Vec<_> =
        unused.iter().filter(|name| required.iter().any(|item| item == name.as_str())).collect();
    match (unknown, missing.as_slice()) {
        ([_], [only]) => Some(only),
        _ => None,
    }
}

/// The names of a JSON object's members. Any other value has none.
fn member_names(value: &Value) -> Vec<String> {
    match value.as_object() {
        Some(members) => members.keys().cloned().collect(),
        None => Vec::new(),
    }
}
