//! The bearer token of `serve` and `mcp --http`.

use cagekit::{Error, Result};

use crate::{failed, output};

const VARIABLE: &str = "CAGEKIT_TOKEN";

const SHORTEST: usize = 16;

/// The one in the variable, or else a new one, which is printed.
pub(crate) fn given_or_new() -> Result<String> {
    if let Some(token) = std::env::var_os(VARIABLE) {
        return checked(VARIABLE, token.as_encoded_bytes());
    }
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(failed("making a token"))?;
    let token = blake3::Hash::from_bytes(bytes).to_string();
    output::note(format!("the token is {token}"));
    Ok(token)
}

/// `what` names it in the error.
pub(crate) fn checked(what: &str, token: &[u8]) -> Result<String> {
    let token = token.trim_ascii();
    if token.len() >= SHORTEST && token.iter().all(u8::is_ascii_graphic) {
        return Ok(String::from_utf8_lossy(token).into_owned());
    }
    let cure = format!("use {SHORTEST} or more printable ASCII characters, chosen at random");
    Err(Error::config(format!("{what} is too short, or cannot go in a header"), cure))
}
