//! MCP's streamable HTTP transport, on loopback, with the same listener as `cagekit serve`.
//!
//! This module checks the token and the caps. The rmcp library checks `Host` and `Origin`, and ends
//! idle sessions.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use cagekit::Result;
use cagekit_http::{Connections, Peer, RateLimiter, RequestBody};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes};
use hyper::header::{AUTHORIZATION, CONNECTION, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, StatusCode};
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::caps::Caps;
use super::session::{ServerState, Session};
use crate::host::host_error;
use crate::{output, token};

const MAX_BODY_BYTES: usize = 32 << 20;

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub(super) async fn serve(port: u16, caps: Caps, state: &Arc<ServerState>) -> Result<()> {
    cagekit_http::raise_descriptor_limit();
    let action = format!("listening on port {port}");
    let listener =
        cagekit_http::listen((Ipv4Addr::LOCALHOST, port).into()).map_err(host_error(&action))?;

    let endpoint = Arc::new(Endpoint::new(&token::from_env_or_generate()?, caps, state));
    let address = listener.local_addr().map_err(host_error(&action))?;
    output::note(format!("serving MCP at http://{address}/mcp"));

    let service = service_fn(move |request| {
        let endpoint = Arc::clone(&endpoint);
        async move {
            let result = endpoint.handle(request).await;
            Ok::<_, Infallible>(result.unwrap_or_else(|rejection| rejection.into_response(caps)))
        }
    });
    Connections::new(caps.client_timeout).accept(listener, service).await;
    Ok(())
}

/// Checks each request, and passes it on to rmcp.
struct Endpoint {
    /// This hash compares in constant time, so timing does not reveal how much of a guess is right.
    token_hash: blake3::Hash,
    caps: Caps,
    connection_permits: Arc<Semaphore>,
    rate_limiter: RateLimiter,
    session_manager: Arc<LocalSessionManager>,
    /// Held while a session is counted and opened, so that concurrent requests cannot pass the cap.
    new_session_lock: Mutex<()>,
    mcp: StreamableHttpService<Session, LocalSessionManager>,
}

impl Endpoint {
    fn new(token: &str, caps: Caps, state: &Arc<ServerState>) -> Self {
        let mut session_manager = LocalSessionManager::default();
        session_manager.session_config.keep_alive = Some(caps.idle_timeout);
        let session_manager = Arc::new(session_manager);

        let config = StreamableHttpServerConfig::default()
            .with_allowed_origins(["http://localhost:*", "http://127.0.0.1:*"])
            .with_max_request_body_bytes(MAX_BODY_BYTES);
        let state = Arc::clone(state);
        let new_session = move || Ok(Session::new(&state));
        let mcp = StreamableHttpService::new(new_session, Arc::clone(&session_manager), config);

        Self {
            token_hash: blake3::hash(token.as_bytes()),
            caps,
            connection_permits: Arc::new(Semaphore::new(caps.max_connections as usize)),
            rate_limiter: RateLimiter::new(caps.max_rate),
            session_manager,
            new_session_lock: Mutex::new(()),
            mcp,
        }
    }

    async fn handle(&self, request: Request<RequestBody>) -> Result<Response, Rejection> {
        let (head, body) = request.into_parts();
        if !self.has_valid_token(&head.headers) {
            return Err(Rejection::Unauthorized);
        }
        let peer = head.extensions.get::<Arc<Peer>>();
        if !peer.is_some_and(|peer| peer.try_count_against(&self.connection_permits)) {
            return Err(Rejection::TooManyConnections);
        }
        if !self.rate_limiter.try_acquire() {
            return Err(Rejection::RateLimited);
        }

        let has_session = head.headers.get(HEADER_SESSION_ID).is_some_and(|id| id.to_str().is_ok());
        let opens_session = head.method == Method::POST && !has_session;
        let request = Request::from_parts(head, self.read_body(body).await?);
        if !opens_session {
            return Ok(self.mcp.handle(request).await);
        }

        let _guard = self.new_session_lock.lock().await;
        let open_sessions = self.session_manager.sessions.read().await.len();
        if open_sessions >= self.caps.max_sessions as usize {
            return Err(Rejection::TooManySessions);
        }
        Ok(self.mcp.handle(request).await)
    }

    fn has_valid_token(&self, headers: &HeaderMap) -> bool {
        let authorization = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some((scheme, token)) = authorization.and_then(|value| value.split_once(' ')) else {
            return false;
        };
        scheme.eq_ignore_ascii_case("bearer")
            && blake3::hash(token.trim().as_bytes()) == self.token_hash
    }

    /// Reads a whole body with a timeout, because rmcp would wait for ever for one that has
    /// stalled.
    async fn read_body(&self, mut body: RequestBody) -> Result<Full<Bytes>, Rejection> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Rejection::TooLarge);
        }

        let mut bytes = Vec::new();
        loop {
            let frame = match timeout(self.caps.client_timeout, body.frame()).await {
                Ok(None) => return Ok(Full::from(bytes)),
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(_))) => return Err(Rejection::CutShort),
                Err(_) => return Err(Rejection::Stalled),
            };
            if let Some(chunk) = frame.data_ref() {
                bytes.extend_from_slice(chunk);
            }
            if bytes.len() > MAX_BODY_BYTES {
                return Err(Rejection::TooLarge);
            }
        }
    }
}

/// Why a request was not passed on to rmcp.
#[derive(Clone, Copy)]
enum Rejection {
    Unauthorized,
    TooManyConnections,
    TooManySessions,
    RateLimited,
    TooLarge,
    CutShort,
    Stalled,
}

impl Rejection {
    fn status(self) -> StatusCode {
        match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::TooManyConnections | Self::TooManySessions | Self::RateLimited => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::CutShort => StatusCode::BAD_REQUEST,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
        }
    }

    fn message(self, caps: Caps) -> String {
        let Caps { max_connections, max_sessions, max_rate, client_timeout, .. } = caps;
        match self {
            Self::Unauthorized => "send `Authorization: Bearer TOKEN`".to_owned(),
            Self::TooManyConnections => format!(
                "this server allows {max_connections} connections at once; close some, or raise \
                 `--max-connections`"
            ),
            Self::TooManySessions => format!(
                "this server allows {max_sessions} sessions at once; end one with DELETE, or raise \
                 `--max-sessions`"
            ),
            Self::RateLimited => format!(
                "this server allows {max_rate} requests a second; slow down, or raise `--max-rate`"
            ),
            Self::TooLarge => "the body is over 32MiB; send less at a time".to_owned(),
            Self::CutShort => "the body was cut short; send it again".to_owned(),
            Self::Stalled => {
                format!("no more of the body came for {client_timeout:?}; send it again")
            }
        }
    }

    fn into_response(self, caps: Caps) -> Response {
        let mut response = Response::new(Full::from(self.message(caps) + "\n").boxed());
        *response.status_mut() = self.status();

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
