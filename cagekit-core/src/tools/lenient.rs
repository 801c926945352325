//! Corrects a model's arguments where they can have only one meaning.
//!
//! Models learn other agents' tools, so they send `file_path` for `path`, or `"20"` for `20`. The
//! correction comes before admission, so the command guard, the approver and the log all see the
//! arguments that the tool will get. Whatever cannot be corrected stays, and the tool refuses it.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::policy::Span;
use crate::text::shell_word;

/// Each argument's other names, in snake case. One applies only to a tool that has no argument of
/// that name.
const OTHER_NAMES: [(&str, &[&str]); 25] = [
    ("code", &["source", "script", "cell"]),
    ("command", &["cmd", "script"]),
    ("content", &["contents", "file_text", "text"]),
    ("context", &["context_lines", "-c"]),
    ("cwd", &["workdir", "working_directory", "directory", "dir"]),
    ("end_line", &["line_end", "to_line"]),
    ("glob", &["include", "file_pattern"]),
    ("id", &["process_id", "session_id"]),
    ("ignore_case", &["case_insensitive", "-i"]),
    ("language", &["lang"]),
    ("max_lines", &["limit", "line_count"]),
    ("new", &["new_string", "new_str", "new_text"]),
    ("old", &["old_string", "old_str", "old_text"]),
    ("packages", &["package"]),
    ("path", &["file_path", "filepath", "file", "filename", "dir_path", "directory", "folder"]),
    ("paths", &["path", "files", "file"]),
    ("pattern", &["regex", "query"]),
    ("ref", &["target", "uid"]),
    ("script", &["function", "expression", "code"]),
    ("seconds", &["time", "timeout"]),
    ("start_line", &["line_start", "from_line"]),
    ("tab", &["id"]),
    ("terminal", &["tty", "pty"]),
    ("text", &["chars", "input", "prompt_text"]),
    ("values", &["value"]),
];

/// Arguments in which other agents' tools let the model say what it is doing. They change nothing.
const COMMENTS: [&str; 3] = ["description", "explanation", "element"];

/// The arguments that are a number of seconds.
const DURATIONS: [&str; 3] = ["seconds", "timeout", "wait"];

/// Other names for the members of an enumeration.
const OTHER_VALUES: [(&str, &[&str]); 3] = [
    ("python", &["py", "python3"]),
    ("node", &["javascript", "js", "nodejs"]),
    ("bash", &["sh", "shell"]),
];

/// The longest text that is parsed as a list. Parsed JSON takes many times the memory of its text.
const MAX_LIST_TEXT_BYTES: usize = 256 * 1024;

/// Returns `value` with the names and the types that `schema` asks for, as far as that is certain.
pub fn correct_arguments(value: Value, schema: &Value) -> Value {
    match value {
        Value::Object(members) if schema["properties"].is_object() => {
            Value::Object(correct_members(members, &schema["properties"]))
        }
        Value::Array(items) if allows(schema, "array") => {
            items.into_iter().map(|item| correct_arguments(item, &schema["items"])).collect()
        }
        Value::String(text) if allows(schema, "array") => {
            let is_list = text.len() <= MAX_LIST_TEXT_BYTES && text.trim_start().starts_with('[');
            let parsed = if is_list { serde_json::from_str(&text).ok() } else { None };
            correct_arguments(Value::Array(parsed.unwrap_or_else(|| vec![text.into()])), schema)
        }
        Value::String(text) => correct_string(&text, schema).unwrap_or(Value::String(text)),
        Value::Number(number) if allows(schema, "integer") => match number.as_f64() {
            Some(float) if number.is_f64() && float.fract() == 0.0 => (float as i64).into(),
            _ => Value::Number(number),
        },
        other => other,
    }
}

fn correct_members(mut given: Map<String, Value>, properties: &Value) -> Map<String, Value> {
    if let Some(Ok((first, last))) = given.get("view_range").map(<(u64, i64)>::deserialize)
        && properties.get("end_line").is_some()
        && !given.contains_key("start_line")
        && !given.contains_key("end_line")
    {
        given.remove("view_range");
        given.insert("start_line".to_owned(), first.into());
        // In that form, -1 is the end of the file.
        given.insert("end_line".to_owned(), u64::try_from(last).ok().into());
    }

    let unknown: Vec<String> =
        given.keys().filter(|name| properties.get(name).is_none()).cloned().collect();
    for name in unknown {
        let snake_name = to_snake_case(&name);
        if COMMENTS.contains(&snake_name.as_str()) {
            given.remove(&name);
        } else if let Some(meant) = meant_name(&snake_name, properties)
            && given.get(meant).is_none_or(Value::is_null)
            && let Some(mut value) = given.remove(&name)
        {
            if snake_name.ends_with("_ms") && !value.is_null() {
                value = format!("{}ms", value.to_string().trim_matches('"')).into();
            }
            given.insert(meant.to_owned(), value);
        }
    }

    for (name, value) in &mut given {
        let duration = value.as_str().filter(|_| DURATIONS.contains(&name.as_str()));
        if let Some(Ok(duration)) = duration.map(str::parse::<Span>) {
            *value = duration.duration().as_secs_f64().into();
        } else if name == "text" && value.is_i64() {
            *value = value.to_string().into();
        } else if name == "command"
            && let Ok(words) = Vec::<String>::deserialize(&*value)
            && words.len() > 1
        {
            *value = words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ").into();
        }
        *value = correct_arguments(value.take(), &properties[name]);
    }
    given
}

/// Finds the tool's argument for which `name` stands.
fn meant_name<'a>(name: &'a str, properties: &Value) -> Option<&'a str> {
    let in_milliseconds = name.strip_suffix("_ms").filter(|name| DURATIONS.contains(name));
    let usual_names =
        OTHER_NAMES.iter().filter(|(_, others)| others.contains(&name)).map(|(usual, _)| *usual);
    let mut candidates = [name].into_iter().chain(in_milliseconds).chain(usual_names);
    candidates.find(|candidate| properties.get(candidate).is_some())
}

fn to_snake_case(name: &str) -> String {
    let mut snake = String::new();
    for character in name.chars() {
        if character.is_ascii_uppercase() && snake.ends_with(char::is_alphanumeric) {
            snake.push('_');
        }
        snake.push(character.to_ascii_lowercase());
    }
    snake
}

/// Reads a string as the number, the flag or the member of an enumeration that `schema` asks for.
fn correct_string(text: &str, schema: &Value) -> Option<Value> {
    if let Some(members) = schema["enum"].as_array() {
        let word = text.trim().to_lowercase();
        let usual = OTHER_VALUES.iter().find(|(_, others)| others.contains(&word.as_str()));
        let word = usual.map_or(word.as_str(), |(usual, _)| usual);
        return members.iter().find(|member| *member == word).cloned();
    }
    if allows(schema, "boolean") {
        return text.trim().to_lowercase().parse::<bool>().ok().map(Value::Bool);
    }
    if allows(schema, "number") || allows(schema, "integer") {
        return Some(correct_arguments(Value::Number(text.trim().parse().ok()?), schema));
    }
    None
}

fn allows(schema: &Value, json_type: &str) -> bool {
    match &schema["type"] {
        Value::Array(types) => types.iter().any(|allowed| allowed == json_type),
        only => only == json_type,
    }
}
