//! Reads libpq's connection settings, as a URL or as `key=value` pairs.
//!
//! tokio-postgres refuses every setting that it does not know. This module removes those that
//! cagekit applies itself, and passes the rest on in their original syntax. No error here quotes
//! the text, because any part of it may be a piece of a password that was not escaped.

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, SslNegotiation};

use super::tls::TlsSettings;
use crate::{Error, Result};

/// The settings that tokio-postgres applies.
const PASSED_ON: &[&str] = &[
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];

/// Settings for other clients' pools and caches, which hosting providers add to their URLs. None
/// affects security.
const IGNORED: &[&str] = &[
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
];

/// libpq's settings that cagekit does not implement. They are refused and not ignored, because they
/// would change which server is trusted or how to log in.
const UNSUPPORTED: &[&str] =
    &["passfile", "require_auth", "requirepeer", "service", "sslcrl", "sslcrldir", "sslpassword"];

/// A parsed connection string.
pub(super) struct Settings {
    pub(super) config: Config,
    pub(super) tls: TlsSettings,
}

/// One `key=value`.
struct Pair<'a> {
    key: String,
    /// The value with its quotes and escapes removed.
    value: String,
    /// The value as it was written.
    raw_value: &'a str,
}

impl Settings {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
        let (address, pairs) = if is_url { split_url(text) } else { ("", split_pairs(text)) };

        let mut local = LocalSettings::default();
        let mut passed_on = Vec::new();
        for (index, pair) in pairs.ok_or_else(parse_error)?.iter().enumerate() {
            if let Some(setting) = local.handle_pair(pair, index + 1)? {
                passed_on.push(setting);
            }
        }

        let rest = if is_url {
            // Escape `@`, because tokio-postgres takes the first one anywhere for the end of the
            // password.
            format!("{address}?{}", passed_on.join("&").replace('@', "%40"))
        } else {
            passed_on.join(" ")
        };
        local.apply_to(rest.parse().map_err(|_| parse_error())?)
    }
}

/// The settings that cagekit applies itself.
#[derive(Default)]
struct LocalSettings {
    sslmode: Option<String>,
    fallback_application_name: Option<String>,
    tls: TlsSettings,
}

impl LocalSettings {
    /// Handles one pair. Returns the text to pass to tokio-postgres, or `None` if the setting is
    /// applied here or ignored. `number` is the pair's position, for errors.
    fn handle_pair(&mut self, pair: &Pair<'_>, number: usize) -> Result<Option<String>> {
        let key = pair.key.as_str();
        // To libpq, an empty value is the default.
        let value = Some(pair.value.clone()).filter(|value| !value.is_empty());
        let require_one_of = |allowed: &[&str]| {
            if allowed.iter().any(|choice| choice.eq_ignore_ascii_case(&pair.value)) {
                return Ok(());
            }
            let cause = format!("cagekit cannot apply this `{key}` for PostgreSQL");
            Err(Error::config(cause, format!("leave it out, or use {}", allowed.join(" or "))))
        };

        match key {
            "target_session_attrs" if pair.value == "primary" => {
                return Ok(Some(format!("{key}=read-write")));
            }
            "keepalives_count" => {
                return Ok(Some(format!("keepalives_retries={}", pair.raw_value)));
            }
            _ if PASSED_ON.contains(&key) => return Ok(Some(format!("{key}={}", pair.raw_value))),
            _ if IGNORED.contains(&key) => {}
            "sslmode" => self.sslmode = Some(pair.value.clone()),
            // `ssl=true` is JDBC's form of `sslmode=require`. It must not weaken a stricter
            // `sslmode`.
            "ssl" => {
                require_one_of(&["true"])?;
                if !self.sslmode.as_ref().is_some_and(|mode| mode.starts_with("verify-")) {
                    self.sslmode = Some("require".to_owned());
                }
            }
            "sslrootcert" => self.tls.root_certificate = value,
            "sslcert" => self.tls.certificate = value,
            "sslkey" => self.tls.key = value,
            "sslsni" => {
                require_one_of(&["0", "1"])?;
                self.tls.disables_sni = pair.value == "0";
            }
            "ssl_min_protocol_version" => {
                require_one_of(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"])?;
                self.tls.requires_tls_1_3 = pair.value.ends_with('3');
            }
            "fallback_application_name" => self.fallback_application_name = value,
            "gssencmode" => require_one_of(&["disable", "prefer"])?,
            "client_encoding" => require_one_of(&["UTF8", "UTF-8", "auto"])?,
            // These two settings come from Prisma.
            "sslaccept" => require_one_of(&["strict"])?,
            "schema" => require_one_of(&["public"])?,
            _ if UNSUPPORTED.contains(&key) => {
                let cause = format!("cagekit cannot apply `{key}` for PostgreSQL");
                return Err(Error::config(cause, "leave it out, if you can do without it"));
            }
            _ => {
                return Err(Error::config(
                    format!("the key of `key=value` number {number} for PostgreSQL is unknown"),
                    "correct it or leave it out, and escape any `&` or space in the password",
                ));
            }
        }
        Ok(None)
    }

    /// Combines these settings with those that tokio-postgres has parsed into `config`.
    fn apply_to(mut self, mut config: Config) -> Result<Settings> {
        let default_mode = if self.tls.uses_system_roots() { "verify-full" } else { "prefer" };
        let mode = self.sslmode.as_deref().unwrap_or(default_mode);
        if self.tls.uses_system_roots() && mode != "verify-full" {
            let cause = "`sslrootcert=system` needs `sslmode=verify-full`";
            return Err(Error::config(cause, "set that, or leave `sslmode` out"));
        }
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                return Err(Error::config(
                    "the `sslmode` for PostgreSQL is unknown",
                    "use disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        });
        if mode == "disable" {
            // Forget the TLS settings, so that no certificate file is read needlessly.
            self.tls = TlsSettings::default();
        }
        self.tls.reads_default_root = mode.starts_with("verify-");
        self.tls.skips_name_check = mode == "verify-ca";
        self.tls.uses_direct_handshake = config.get_ssl_negotiation() == SslNegotiation::Direct;

        // tokio-postgres needs a `host` to start TLS, while libpq accepts `hostaddr` alone.
        if config.get_hosts().is_empty() {
            for address in config.get_hostaddrs().to_owned() {
                config.host(address.to_string());
            }
        }
        if config.get_application_name().is_none() {
            config.application_name(self.fallback_application_name.as_deref().unwrap_or("cagekit"));
        }
        Ok(Settings { config, tls: self.tls })
    }
}

fn parse_error() -> Error {
    let cure = "write `postgres://user:password@host/database`, or `key=value` pairs";
    Error::config("the settings for PostgreSQL cannot be read", cure)
}

/// Splits a URL into the part before its query and the query's pairs. The pairs are `None` if they
/// cannot be parsed.
fn split_url(url: &str) -> (&str, Option<Vec<Pair<'_>>>) {
    let Some(start) = query_start(url) else { return (url, Some(Vec::new())) };
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = url[start + 1..].split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, raw_value) = pair.split_once('=')?;
        Some(Pair { key: decode(key), value: decode(raw_value), raw_value })
    });
    (&url[..start], pairs.collect())
}

/// Finds the `?` that starts a URL's query.
///
/// A `?` before the first `@` is usually part of the password. But in `host/database?user=a@b`, the
/// `?` starts the query and the `@` is part of it.
fn query_start(url: &str) -> Option<usize> {
    let first = url.find('?')?;
    let Some(at) = url.find('@').filter(|at| *at > first) else { return Some(first) };

    let address = &url[..first];
    let has_path = address.matches('/').count() > 2;
    if has_path && url[first..at].contains('=') && address.parse::<Config>().is_ok() {
        return Some(first);
    }
    url[at..].find('?').map(|offset| at + offset)
}

/// Splits `key=value` pairs. A value may be in single quotes, and a backslash escapes a character.
fn split_pairs(text: &str) -> Option<Vec<Pair<'_>>> {
    let mut pairs = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let (value, length) = read_value(after)?;
        pairs.push(Pair { key: key.trim_end().to_owned(), value, raw_value: &after[..length] });
        rest = after[length..].trim_start();
    }
    Some(pairs)
}

/// Reads the value at the start of `text`. Returns it with the number of bytes that it takes up.
fn read_value(text: &str) -> Option<(String, usize)> {
    let is_quoted = text.starts_with('\'');
    let mut value = String::new();
    let mut characters = text.char_indices().skip(usize::from(is_quoted));
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => {
                if let Some((_, escaped)) = characters.next() {
                    value.push(escaped);
                }
            }
            '\'' if is_quoted => return Some((value, index + 1)),
            _ if character.is_whitespace() && !is_quoted => return Some((value, index)),
            _ => value.push(character),
        }
    }
    (!is_quoted).then_some((value, text.len()))
}
