//! Builds the sandbox's environment from `env` and `env_passthrough`.
//!
//! No error message here shows a variable's value, which may be a credential.

use std::collections::BTreeMap;

use super::checks::{check_count, check_text};
use crate::guard::wildcard;
use crate::policy::{Policy, ResolvedSecret, Secret};
use crate::text::quoted;
use crate::{Error, Result};

const MAX_VARIABLES: usize = 4096;
/// Linux refuses to start a program with a longer `NAME=value`, counting its final NUL.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
/// Half of what Linux usually allows for the environment and the arguments together.
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// Returns the variables to set. A variable that would leak a secret is an error in `env`, and is
/// skipped in `env_passthrough`.
pub(super) fn resolve(
    policy: &Policy,
    secrets: &BTreeMap<String, ResolvedSecret>,
) -> Result<BTreeMap<String, String>> {
    for name in policy.env.keys() {
        check_name("env", name)?;
    }
    for name in &policy.env_passthrough {
        check_name("env_passthrough", name)?;
    }
    for name in secrets.keys() {
        check_name("secrets", name)?;
    }

    let leaks_secret = |name: &String, value: &str| {
        secrets.contains_key(name)
            || (!policy.untrusted_env.contains(name) && contains_secret(value, secrets))
    };
    if let Some((name, _)) = policy.env.iter().find(|(name, value)| leaks_secret(name, value)) {
        let cause = format!("{} in `env` has a secret's name or its value", quoted(name));
        return Err(Error::config(cause, "take it out of `env`"));
    }

    let mut env = policy.env.clone();
    if !policy.env_passthrough.is_empty() {
        add_host_variables(&mut env, policy)?;
        env.retain(|name, value| !leaks_secret(name, value));
    }
    check_values(&env)?;
    Ok(env)
}

/// Whether the value of any secret appears in `text`.
fn contains_secret(text: &str, secrets: &BTreeMap<String, ResolvedSecret>) -> bool {
    secrets.values().any(|secret| {
        let secret = secret.value.expose();
        text.as_bytes().windows(secret.len()).any(|window| window == secret)
    })
}

/// Copies the host variables that match `env_passthrough`, unless `env` already has them.
fn add_host_variables(env: &mut BTreeMap<String, String>, policy: &Policy) -> Result<()> {
    // Never copy the variable that holds the audit key: with it, the sandbox could forge the log.
    let audit_key_variable = policy.audit_key.as_ref().and_then(Secret::variable);
    for (name, value) in std::env::vars_os() {
        let Some(name) = name.to_str() else { continue };
        let is_wanted = policy.env_passthrough.iter().any(|glob| wildcard::matches(glob, name));
        if !is_wanted || audit_key_variable == Some(name) || env.contains_key(name) {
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

/// Checks that the kernel would accept this environment.
fn check_values(env: &BTreeMap<String, String>) -> Result<()> {
    const USE_FILES: &str = "pass large values in `files`";
    check_count("env", env.len(), MAX_VARIABLES)?;
    let mut total_bytes = 0;
    for (name, value) in env {
        let invalid =
            |why, cure| Error::config(format!("the variable {} {why}", quoted(name)), cure);
        let bytes = name.len() + value.len() + "=\0".len();
        if value.contains('\0') {
            return Err(invalid("holds a NUL character", "remove the character"));
        }
        if bytes > MAX_VARIABLE_BYTES {
            return Err(invalid("is larger than 128KiB", USE_FILES));
        }
        total_bytes += bytes;
    }
    if total_bytes > MAX_TOTAL_BYTES {
        return Err(Error::config("the environment is larger than 1MiB", USE_FILES));
    }
    Ok(())
}
