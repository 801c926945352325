//! The bearer token of `serve` and `mcp --http`, and of the commands that call a server.

use cagekit::{Error, Result};

use crate::host::host_error;
use crate::output;

const TOKEN_VARIABLE: &str = "CAGEKIT_TOKEN";
const MIN_TOKEN_BYTES: usize = 16;

/// Returns the token in `CAGEKIT_TOKEN`, for a client.
#[cfg(feature = "remote")]
pub(crate) fn from_env() -> Result<String> {
    let Some(token) = std::env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty()) else {
        let cure = format!("set {TOKEN_VARIABLE} to the server's token");
        return Err(Error::config("there is no token", cure));
    };
    // Only the server can say whether the token is right.
    Ok(token.to_string_lossy().into_owned())
}

/// Returns the token in `CAGEKIT_TOKEN`. If that is unset, generates a token and prints it.
pub(crate) fn from_env_or_generate() -> Result<String> {
    if let Some(token) = std::env::var_os(TOKEN_VARIABLE) {
        return validate(TOKEN_VARIABLE, token.as_encoded_bytes());
    }

    let mut random_bytes = [0; 32];
    getrandom::fill(&mut random_bytes).map_err(host_error("making a token"))?;
    // `Hash` is used only to format the bytes as hexadecimal.
    let token = blake3::Hash::from_bytes(random_bytes).to_string();
    output::note(format!("the token is {token}"));
    Ok(token)
}

/// Trims a token, and checks that it is long enough and can be sent in a header. An error refers to
/// the token as `label`.
pub(crate) fn validate(label: &str, token: &[u8]) -> Result<String> {
    let token = token.trim_ascii();
    if token.len() < MIN_TOKEN_BYTES || !token.iter().all(u8::is_ascii_graphic) {
        let cause = format!("{label} is too short, or cannot go in a header");
        let cure =
            format!("use {MIN_TOKEN_BYTES} or more printable ASCII characters, chosen at random");
        return Err(Error::config(cause, cure));
    }
    Ok(String::from_utf8_lossy(token).into_owned())
}
