//! Derives the JSON Schema of a tool's arguments, in the form that models' APIs take.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

/// Returns the JSON Schema of `T`. It has no references, and its descriptions have no Rust doc links.
pub fn schema_for<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let settings = settings.with_transform(RecursiveTransform(remove_rust_details));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    // Frameworks and APIs expect `properties` even for a tool that takes no arguments.
    schema.ensure_object().entry("properties").or_insert_with(|| json!({}));
    schema.to_value()
}

fn remove_rust_details(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = without_doc_links(description);
    }
    // A number's format names its Rust type, such as `uint32`, which strict validators refuse.
    let format = schema.get("format").and_then(Value::as_str).unwrap_or_default();
    if ["uint", "int", "float", "double"].iter().any(|prefix| format.starts_with(prefix)) {
        schema.remove("format");
    }
}

/// Replaces each link to a Rust item with its text. Links to the web stay.
fn without_doc_links(description: &str) -> String {
    let mut plain = String::new();
    let mut rest = description;
    while let Some((before, after_bracket)) = rest.split_once('[')
        && let Some((text, after_text)) = after_bracket.split_once(']')
    {
        plain += before;
        let target = after_text.strip_prefix('(').and_then(|after| after.split_once(')'));
        match target {
            Some((target, after)) if !target.contains('/') && is_rust_link(text, target) => {
                plain += text;
                rest = after;
            }
            None if is_rust_link(text, text) => {
                plain += text;
                rest = after_text;
            }
            _ => {
                plain.push('[');
                rest = after_bracket;
            }
        }
    }
    plain + rest
}

fn is_rust_link(text: &str, target: &str) -> bool {
    text.starts_with('`') && text.ends_with('`') || target.contains("::")
}
