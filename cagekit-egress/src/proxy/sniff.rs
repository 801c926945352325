//! Recognises a protocol from a client's first bytes, to find out whether they name a host.

use tokio_rustls::rustls::server::Acceptor;

use crate::rules::destination::Host;

/// The most bytes in a TLS hello, a request line, or a request's headers.
pub(crate) const MAX_HEAD_BYTES: usize = 64 * 1024;

/// What a client's first bytes turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// Possibly the start of a TLS hello. Hold the bytes back, and read more.
    PartialTlsHello,
    /// Possibly the start of an HTTP request line, or a protocol that is waiting for the server.
    /// The bytes can be forwarded, because no server acts on a line before its end.
    PartialLine,
    /// A TLS hello, with its server name if it has one.
    Tls(Option<Host>),
    /// An HTTP/1 request line.
    Http,
    /// HTTP/2 without TLS, as gRPC uses it.
    PlainHttp2,
    /// Neither TLS nor HTTP.
    Other,
    /// Malformed or too long, so it could hide a host name from this check.
    Unreadable,
}

pub(crate) fn classify(bytes: &[u8]) -> Protocol {
    let protocol = match bytes {
        // A TLS record starts with its type and its major version. Match every type of record,
        // because some servers skip an alert that comes before the hello.
        [0x14..=0x18] => Protocol::PartialTlsHello,
        [0x14..=0x18, 0..=3, ..] => classify_tls(bytes),
        _ => classify_line(bytes),
    };
    match protocol {
        Protocol::PartialTlsHello | Protocol::PartialLine if bytes.len() >= MAX_HEAD_BYTES => {
            Protocol::Unreadable
        }
        protocol => protocol,
    }
}

fn classify_tls(mut bytes: &[u8]) -> Protocol {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(accepted))) => {
                let Some(name) = accepted.client_hello().server_name().map(Host::parse) else {
                    return Protocol::Tls(None);
                };
                return match name {
                    Some(host) => Protocol::Tls(Some(host)),
                    None => Protocol::Unreadable,
                };
            }
            _ => return Protocol::Unreadable,
        }
    }
    Protocol::PartialTlsHello
}

/// Looks for an HTTP request line. The check is as lenient as servers are: blank lines may come
/// first, and any method is accepted.
fn classify_line(bytes: &[u8]) -> Protocol {
    let text = bytes.trim_ascii_start();
    let line_end = memchr::memchr(b'\n', text);
    let line = text[..line_end.unwrap_or(text.len())].trim_ascii_end();
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let method = words.next().unwrap_or_default();

    let is_version =
        |word: &[u8]| word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"));
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    match line_end {
        _ if !method.iter().all(u8::is_ascii_graphic) => Protocol::Other,
        // A long line that cannot start with a method, such as a line of JSON, is not HTTP.
        None if bytes.len() >= MAX_HEAD_BYTES && !method.iter().all(is_token) => Protocol::Other,
        None => Protocol::PartialLine,
        Some(_) if line == b"PRI * HTTP/2.0" => Protocol::PlainHttp2,
        Some(_) if words.any(is_version) => Protocol::Http,
        Some(_) => Protocol::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::*;
    use super::*;

    #[test]
    fn no_split_or_padding_hides_a_request() {
        for request in ["GET / HTTP/1.1\r\n", "\r\n\nODD\t/a b  http/1.0\n"] {
            for length in 1..request.len() {
                assert_eq!(classify(&request.as_bytes()[..length]), PartialLine);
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
