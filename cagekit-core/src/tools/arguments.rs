//! A tool's arguments as a Rust type.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text::{quoted, shorten, suggest};
use crate::{Error, Result};

/// The JSON Schema of `T`, self-contained, as the APIs of models want it.
pub fn schema_for<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    // Frameworks and APIs expect this member even of a tool that takes nothing.
    schema.ensure_object().entry("properties").or_insert_with(|| json!({}));
    schema.to_value()
}

/// Reads a tool's arguments, or says which one is wrong and what the tool takes.
pub fn parse_arguments<T: DeserializeOwned + JsonSchema>(arguments: Value) -> Result<T> {
    let given: Vec<String> =
        arguments.as_object().iter().flat_map(|map| map.keys().cloned()).collect();
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let schema = schema_for::<T>();
        let known = || schema["properties"].as_object().into_iter().flat_map(|map| map.keys());
        if let Some(unknown) = given.iter().find(|name| known().all(|known| known != *name)) {
            let mut required = schema["required"].as_array().into_iter().flatten();
            let cure = match required.find(|name| given.iter().all(|given| *name != given)) {
                Some(missing) => format!("did you mean {missing}, which is missing?"),
                None => suggest(unknown, known().map(String::as_str)),
            };
            return Error::invalid_argument(format!("unknown argument {}", quoted(unknown)), cure);
        }
        let problem = shorten(&error.inner().to_string(), 300);
        let cause = match error.path().iter().len() {
            0 => problem,
            _ => format!("the argument {} is wrong: {problem}", quoted(&error.path().to_string())),
        };
        let names = Vec::from_iter(known().map(String::as_str)).join(", ");
        Error::invalid_argument(
            cause,
            format!("call again as the schema says (arguments: {names})"),
        )
    })
}
