//! Streamable HTTP on loopback, behind the listener of `serve`.
//!
//! rmcp checks `Host` and `Origin`, and ends idle sessions. This checks the token and the caps.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use cagekit::Result;
use cagekit_http::{Connections, Peer, Rate};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONNECTION, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, StatusCode};
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::caps::Caps;
use super::connection::{Connection, Shared};
use crate::{failed, output, token};

const MAX_BODY_BYTES: usize = 32 << 20;

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub(super) async fn serve(port: u16, caps: Caps, shared: &Arc<Shared>) -> Result<()> {
    cagekit_http::raise_descriptor_limit();
    let listening = format!("listening on port {port}");
    let listener =
        cagekit_http::listen((Ipv4Addr::LOCALHOST, port).into()).map_err(failed(&listening))?;
    let endpoint = Arc::new(Endpoint::new(&token::given_or_new()?, caps, shared));
    output::note(format!(
        "serving MCP at http://{}/mcp",
        listener.local_addr().map_err(failed(&listening))?
    ));
    let service = service_fn(move |request| {
        let endpoint = Arc::clone(&endpoint);
        async move {
            let answer = endpoint.answer(request).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(|refusal| refusal.response(caps)))
        }
    });
    Connections::new(caps.client_timeout).accept(listener, service).await;
    Ok(())
}

/// What all requests share.
struct Endpoint {
    /// Comparing hashes takes the same time however much of a guess is right.
    token: blake3::Hash,
    caps: Caps,
    connections: Arc<Semaphore>,
    rate: Rate,
    sessions: Arc<LocalSessionManager>,
    /// Sessions are counted and opened under this lock.
    opening: Mutex<()>,
    mcp: StreamableHttpService<Connection, LocalSessionManager>,
}

impl Endpoint {
    fn new(token: &str, caps: Caps, shared: &Arc<Shared>) -> Self {
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(caps.idle_timeout);
        let sessions = Arc::new(sessions);
        let config = StreamableHttpServerConfig::default()
            .with_allowed_origins(["http://localhost:*", "http://127.0.0.1:*"])
            .with_max_request_body_bytes(MAX_BODY_BYTES);
        let shared = Arc::clone(shared);
        let new_connection = move || Ok(Connection::new(&shared));
        Self {
            token: blake3::hash(token.as_bytes()),
            caps,
            connections: Arc::new(Semaphore::new(caps.max_connections as usize)),
            rate: Rate::new(caps.max_rate),
            mcp: StreamableHttpService::new(new_connection, Arc::clone(&sessions), config),
            sessions,
            opening: Mutex::new(()),
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        if !self.has_token(&head.headers) {
            return Err(Refusal::Unauthorized);
        }
        if !head.extensions.get::<Arc<Peer>>().is_some_and(|peer| peer.join(&self.connections)) {
            return Err(Refusal::TooManyConnections);
        }
        if !self.rate.try_take() {
            return Err(Refusal::RateLimited);
        }
        let has_session = head.headers.get(HEADER_SESSION_ID).is_some_and(|id| id.to_str().is_ok());
        let opens_session = head.method == Method::POST && !has_session;
        let request = Request::from_parts(head, self.read_body(body).await?);
        if !opens_session {
            return Ok(self.mcp.handle(request).await);
        }
        let _opening = self.opening.lock().await;
        if self.sessions.sessions.read().await.len() >= self.caps.max_sessions as usize {
            return Err(Refusal::TooManySessions);
        }
        Ok(self.mcp.handle(request).await)
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let login = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        login.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && blake3::hash(token.trim().as_bytes()) == self.token
        })
    }

    /// rmcp would wait for ever for a body that has stalled.
    async fn read_body(&self, mut body: Incoming) -> Result<Full<Bytes>, Refusal> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Refusal::TooLarge);
        }
        let mut bytes = Vec::new();
        loop {
            let frame = match timeout(self.caps.client_timeout, body.frame()).await {
                Ok(None) => return Ok(Full::from(bytes)),
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(_))) => return Err(Refusal::CutShort),
                Err(_) => return Err(Refusal::Stalled),
            };
            if let Some(piece) = frame.data_ref() {
                bytes.extend_from_slice(piece);
            }
            if bytes.len() > MAX_BODY_BYTES {
                return Err(Refusal::TooLarge);
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Refusal {
    Unauthorized,
    TooManyConnections,
    TooManySessions,
    RateLimited,
    TooLarge,
    CutShort,
    Stalled,
}

impl Refusal {
    fn response(self, caps: Caps) -> Response {
        let over = |count: u32, what: &str| {
            (StatusCode::TOO_MANY_REQUESTS, format!("this server allows {count} {what}"))
        };
        let (status, message) = match self {
            Self::Unauthorized => {
                (StatusCode::UNAUTHORIZED, "send `Authorization: Bearer TOKEN`".to_owned())
            }
            Self::TooManyConnections => over(
                caps.max_connections,
                "connections at once; close some, or raise `--max-connections`",
            ),
            Self::TooManySessions => over(
                caps.max_sessions,
                "sessions at once; end one with DELETE, or raise `--max-sessions`",
            ),
            Self::RateLimited => {
                over(caps.max_rate, "requests a second; slow down, or raise `--max-rate`")
            }
            Self::TooLarge => {
                let message = "the body is over 32MiB; send less at a time";
                (StatusCode::PAYLOAD_TOO_LARGE, message.to_owned())
            }
            Self::CutShort => {
                (StatusCode::BAD_REQUEST, "the body was cut short; send it again".to_owned())
            }
            Self::Stalled => {
                let time = caps.client_timeout;
                let message = format!("no more of the body came for {time:?}; send it again");
                (StatusCode::REQUEST_TIMEOUT, message)
            }
        };
        let mut response = Response::new(Full::from(message + "\n").boxed());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        if matches!(self, Self::RateLimited) {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        } else {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if matches!(self, Self::Unauthorized) {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
