//! The variables that a sandbox gets. No message here shows a value.

use std::collections::BTreeMap;

use super::{check_count, check_text};
use crate::guard::wildcard;
use crate::policy::{Policy, ResolvedSecret, Secret};
use crate::text::quoted;
use crate::{Error, Result};

const MAX_VARIABLES: usize = 4096;
/// Linux starts no program with a longer `NAME=value`, counting its final NUL.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
/// Half of what Linux usually allows for the environment and the arguments together.
const MAX_TOTAL_BYTES: usize = 1 << 20;

pub(super) fn resolve(
    policy: &Policy,
    secrets: &BTreeMap<String, ResolvedSecret>,
) -> Result<BTreeMap<String, String>> {
    policy.env.keys().try_for_each(|name| check_name("env", name))?;
    policy.env_passthrough.iter().try_for_each(|name| check_name("env_passthrough", name))?;
    secrets.keys().try_for_each(|name| check_name("secrets", name))?;
    let gives_away = |name: &String, value: &str| {
        let is_in =
            |secret: &[u8]| value.as_bytes().windows(secret.len()).any(|part| part == secret);
        let has_a_value = || secrets.values().any(|secret| is_in(secret.value.expose()));
        secrets.contains_key(name) || (!policy.guessed_env.contains(name) && has_a_value())
    };
    if let Some((name, _)) = policy.env.iter().find(|(name, value)| gives_away(name, value)) {
        let cause = format!("{} in `env` has a secret's name or its value", quoted(name));
        return Err(Error::config(cause, "take it out of `env`"));
    }
    let mut env = policy.env.clone();
    if !policy.env_passthrough.is_empty() {
        add_host_variables(&mut env, policy)?;
        env.retain(|name, value| !gives_away(name, value));
    }
    check_values(&env)?;
    Ok(env)
}

fn add_host_variables(env: &mut BTreeMap<String, String>, policy: &Policy) -> Result<()> {
    // With the audit key the sandbox could forge the log, so no pattern passes it.
    let withheld = policy.audit_key.as_ref().and_then(Secret::variable);
    for (name, value) in std::env::vars_os() {
        let Some(name) = name.to_str() else { continue };
        let is_wanted = policy.env_passthrough.iter().any(|glob| wildcard::matches(glob, name));
        if !is_wanted || withheld == Some(name) || env.contains_key(name) {
            continue;
        }
        let value = value.into_string().map_err(|_| {
            let cause = format!("the host variable {} is not UTF-8", quoted(name));
            Error::config(cause, "narrow `env_passthrough`, or set the variable in `env`")
        })?;
        env.insert(name.to_owned(), value);
    }
    Ok(())
}

fn check_name(key: &str, name: &str) -> Result<()> {
    check_text(format_args!("a name in `{key}`"), name)?;
    let Some((before, _)) = name.split_once('=') else { return Ok(()) };
    Err(Error::config(
        format!("a name in `{key}` has `=` after {}", quoted(before)),
        "write the name alone, and give its value in `env`",
    ))
}

fn check_values(env: &BTreeMap<String, String>) -> Result<()> {
    const USE_FILES: &str = "pass large values in `files`";
    check_count("env", env.len(), MAX_VARIABLES)?;
    let mut total = 0;
    for (name, value) in env {
        let refusal =
            |why, cure| Error::config(format!("the variable {} {why}", quoted(name)), cure);
        let bytes = name.len() + value.len() + "=\0".len();
        if value.contains('\0') {
            return Err(refusal("holds a NUL character", "remove the character"));
        }
        if bytes > MAX_VARIABLE_BYTES {
            return Err(refusal("is larger than 128KiB", USE_FILES));
        }
        total += bytes;
    }
    if total > MAX_TOTAL_BYTES {
        return Err(Error::config("the environment is larger than 1MiB", USE_FILES));
    }
    Ok(())
}
