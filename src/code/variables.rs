//! The cells that set environment variables in an interpreter for one cell, and put them back.

use std::collections::BTreeMap;

use cagekit_core::text::{quoted, shell_word};
use cagekit_core::{Error, Result};
use serde_json::json;

use super::language::Language;

/// Refuses a variable that one of the languages could not set.
pub(super) fn check_variables(env: &BTreeMap<String, String>) -> Result<()> {
    if let Some((name, _)) = env.iter().find(|(name, value)| !is_name(name) || value.contains('\0'))
    {
        let cause = format!("the variable {} has a wrong name, or a NUL character", quoted(name));
        return Err(Error::invalid_argument(cause, "use letters, digits and `_` in its name"));
    }
    Ok(())
}

/// Returns the code to run before the cell, and the code to run after it. `env` must have been checked.
pub(super) fn set_and_restore(
    language: Language,
    env: &BTreeMap<String, String>,
) -> (String, String) {
    // A JSON object of strings is also a literal in both Python and JavaScript.
    let literal = json!(env);
    match language {
        Language::Python => (
            format!(
                "_cagekit_saved = {{name: __import__('os').environ.get(name) for name in {literal}}}\n\
                 __import__('os').environ.update({literal})"
            ),
            "(lambda env, saved: [env.pop(name, None) if value is None else env.update({name: value}) \
             for name, value in saved.items()] and None)\
             (__import__('os').environ, globals().pop('_cagekit_saved', {}))"
                .to_owned(),
        ),
        Language::Node => (
            format!(
                "globalThis.cagekitSaved = Object.keys({literal}).map((name) => [name, process.env[name]]);\n\
                 void Object.assign(process.env, {literal})"
            ),
            "for (const [name, value] of globalThis.cagekitSaved ?? []) \
             { if (value === undefined) delete process.env[name]; else process.env[name] = value; }\n\
             void delete globalThis.cagekitSaved"
                .to_owned(),
        ),
        Language::Bash => {
            let mut set = String::new();
            let mut restore = String::new();
            for (name, value) in env {
                let saved = format!("__cagekit_saved_{name}");
                set += &format!("[[ -v {name} ]] && {saved}=${name}; ");
                set += &format!("export {name}={}\n", shell_word(value));
                restore += &format!("if [[ -v {saved} ]]; then {name}=${saved}; ");
                restore += &format!("else unset {name}; fi; unset {saved}\n");
            }
            (set, restore)
        }
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}
