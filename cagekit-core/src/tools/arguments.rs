//! Declares and parses a tool's arguments as a Rust type.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text::{quoted, shorten, suggest};
use crate::{Error, Result};

/// The most of serde's own message that an error repeats, because that can quote a long argument.
const MAX_SERDE_MESSAGE_BYTES: usize = 300;

/// Returns the JSON Schema of `T`. It has no references, which is the form that models' APIs
/// expect.
pub fn schema_for<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    // Frameworks and APIs expect `properties` even for a tool that takes no arguments.
    schema.ensure_object().entry("properties").or_insert_with(|| json!({}));
    schema.to_value()
}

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
    if let Some(unknown) = given.iter().find(|name| !known.contains(name)) {
        let mut required = schema["required"].as_array().into_iter().flatten();
        let cure = match required.find(|name| given.iter().all(|given| *name != given)) {
            Some(missing) => format!("did you mean {missing}, which is missing?"),
            None => suggest(unknown, known.iter().map(String::as_str)),
        };
        return Error::invalid_argument(format!("unknown argument {}", quoted(unknown)), cure);
    }

    let problem = shorten(&error.inner().to_string(), MAX_SERDE_MESSAGE_BYTES);
    let cause = match error.path().iter().len() {
        0 => problem,
        _ => format!("the argument {} is wrong: {problem}", quoted(&error.path().to_string())),
    };
    let cure = format!("call again as the schema says (arguments: {})", known.join(", "));
    Error::invalid_argument(cause, cure)
}

/// The names of a JSON object's members. Any other value has none.
fn member_names(value: &Value) -> Vec<String> {
    match value.as_object() {
        Some(members) => members.keys().cloned().collect(),
        None => Vec::new(),
    }
}
