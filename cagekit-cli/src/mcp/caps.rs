//! The flags that limit `mcp --http`. A flag that `serve` also has uses the same default.

use std::time::Duration;

use cagekit_http::{
    DEFAULT_CLIENT_TIMEOUT, DEFAULT_IDLE_TIMEOUT, DEFAULT_MAX_CONNECTIONS, DEFAULT_MAX_RATE,
};
use clap::value_parser;

use crate::arguments::parse_duration;

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Caps with --http")]
#[group(requires = "http")]
pub(super) struct Caps {
    /// How many sessions may be open at once
    #[arg(long, default_value_t = 1024, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub(super) max_sessions: u32,
    /// How many connections may be open at once
    #[arg(long, default_value_t = DEFAULT_MAX_CONNECTIONS, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub(super) max_connections: u32,
    /// How many requests may be made in a second
    #[arg(long, default_value_t = DEFAULT_MAX_RATE, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub(super) max_rate: u32,
    /// End a session and its sandbox after this long without a request or an open stream
    #[arg(long, default_value = DEFAULT_IDLE_TIMEOUT, value_name = "TIME", value_parser = parse_duration)]
    pub(super) idle_timeout: Duration,
    /// Disconnect a client that neither sends nor reads for this long
    #[arg(long, default_value = DEFAULT_CLIENT_TIMEOUT, value_name = "TIME", value_parser = parse_duration)]
    pub(super) client_timeout: Duration,
}
