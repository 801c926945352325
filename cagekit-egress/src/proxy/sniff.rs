//! Tells from a client's first bytes whether they name a host.

use tokio_rustls::rustls::server::Acceptor;

use crate::rules::destination::Host;

/// The most bytes in a TLS hello, a request line, or a request's headers.
pub(crate) const MAX_HEAD_BYTES: usize = 64 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    /// It may be TLS. Hold these bytes back, and read on.
    PartOfHello,
    /// It may be a request line, or a protocol that now waits for the server. No server acts on a
    /// line before its end, so these bytes can pass.
    PartOfLine,
    /// With its server name, if it has one.
    Tls(Option<Host>),
    Http,
    /// HTTP/2 with no TLS, as gRPC speaks it.
    PlainHttp2,
    Other,
    /// It could hide a name from this check.
    Unreadable,
}

pub(crate) fn classify(bytes: &[u8]) -> Opening {
    let opening = match bytes {
        // Any kind of TLS record, since some servers skip an alert that comes before the hello.
        [0x14..=0x18] => Opening::PartOfHello,
        [0x14..=0x18, 0..=3, ..] => classify_tls(bytes),
        _ => classify_line(bytes),
    };
    match opening {
        Opening::PartOfHello | Opening::PartOfLine if bytes.len() >= MAX_HEAD_BYTES => {
            Opening::Unreadable
        }
        opening => opening,
    }
}

fn classify_tls(mut bytes: &[u8]) -> Opening {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(accepted))) => {
                return match accepted.client_hello().server_name().map(Host::parse) {
                    Some(None) => Opening::Unreadable,
                    name => Opening::Tls(name.flatten()),
                };
            }
            _ => return Opening::Unreadable,
        }
    }
    Opening::PartOfHello
}

/// Servers are lenient, so this is too: blank lines may come first, and any method will do.
fn classify_line(bytes: &[u8]) -> Opening {
    let text = bytes.trim_ascii_start();
    let end = memchr::memchr(b'\n', text);
    let line = text[..end.unwrap_or(text.len())].trim_ascii_end();
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let method = words.next().unwrap_or_default();
    let is_version = |word: &[u8]| word.get(..5).is_some_and(|w| w.eq_ignore_ascii_case(b"HTTP/"));
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    match end {
        _ if !method.iter().all(u8::is_ascii_graphic) => Opening::Other,
        // Such as a long line of JSON.
        None if bytes.len() >= MAX_HEAD_BYTES && !method.iter().all(is_token) => Opening::Other,
        None => Opening::PartOfLine,
        Some(_) if line == b"PRI * HTTP/2.0" => Opening::PlainHttp2,
        Some(_) if words.any(is_version) => Opening::Http,
        Some(_) => Opening::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::Opening::*;
    use super::*;

    #[test]
    fn no_split_or_padding_hides_a_request() {
        for request in ["GET / HTTP/1.1\r\n", "\r\n\nODD\t/a b  http/1.0\n"] {
            for length in 1..request.len() {
                assert_eq!(classify(&request.as_bytes()[..length]), PartOfLine);
            }
            assert_eq!(classify(request.as_bytes()), Http);
        }
        assert_eq!(classify(format!("GET /{}", "a".repeat(MAX_HEAD_BYTES)).as_bytes()), Unreadable);
        assert_eq!(classify(format!("{} / HTTP/1.1\r\n", "A".repeat(999)).as_bytes()), Http);
        assert_eq!(classify(&[0x15, 3, 3, 0, 2, 1, 0]), Unreadable);
    }

    #[test]
    fn other_protocols_pass() {
        let json = format!("{{\"a\": \"{}", "a".repeat(MAX_HEAD_BYTES));
        for bytes in [&b"SSH-2.0-x\r\n"[..], b"GET key\r\n", b"\0\0\0\x08", json.as_bytes()] {
            assert_eq!(classify(bytes), Other);
        }
    }
}
