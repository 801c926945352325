//! The JSON Schema of a policy, and the `schemars` transforms that make it as lenient as the
//! parser.

use schemars::Schema;
use serde_json::{Value, json};

use super::Policy;

impl Policy {
    /// The JSON Schema of a policy file, for editors and validators.
    pub fn json_schema() -> Value {
        schemars::schema_for!(Policy).to_value()
    }
}

/// Lets each property that is a list take a single item instead.
pub(super) fn allow_one_for_a_list(schema: &mut Schema) {
    let Some(Value::Object(keys)) = schema.get_mut("properties") else { return };
    for key in keys.values_mut().filter_map(Value::as_object_mut) {
        if let Some(item) = key.remove("items") {
            let list = json!({ "type": key.remove("type"), "items": item });
            key.insert("anyOf".to_owned(), json!([list, item]));
        }
    }
}

/// Lets a table of strings take integers, booleans and null too.
pub(super) fn allow_scalar_values(table: &mut Schema) {
    let scalar = json!({ "type": ["string", "integer", "boolean", "null"] });
    table.insert("additionalProperties".to_owned(), scalar);
}

/// Cuts a description after its first paragraph. The rest of a type's doc comment, such as its
/// example, is only for readers of Rust.
pub(super) fn keep_first_paragraph(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description")
        && let Some(end) = description.find("\n\n")
    {
        description.truncate(end);
    }
}

/// The schema of a size or a duration.
#[derive(schemars::JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum NumberOrText {
    Number(#[schemars(range(min = 0))] f64),
    Text(String),
}
