//! The JSON Schema of a policy.

use schemars::Schema;
use serde_json::{Value, json};

use super::Policy;

impl Policy {
    /// The JSON Schema of a policy file, for editors and validators.
    pub fn json_schema() -> Value {
        schemars::schema_for!(Policy).to_value()
    }
}

pub(super) fn allow_one_for_a_list(policy: &mut Schema) {
    let Some(Value::Object(keys)) = policy.get_mut("properties") else { return };
    for key in keys.values_mut().filter_map(Value::as_object_mut) {
        if let Some(item) = key.remove("items") {
            let list = json!({ "type": key.remove("type"), "items": item });
            key.insert("anyOf".to_owned(), json!([list, item]));
        }
    }
}

pub(super) fn allow_scalar_values(table: &mut Schema) {
    let scalar = json!({ "type": ["string", "integer", "boolean", "null"] });
    table.insert("additionalProperties".to_owned(), scalar);
}

/// The schema of a size or a duration.
#[derive(schemars::JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum NumberOrText {
    Number(#[schemars(range(min = 0))] f64),
    Text(String),
}
