//! Streamable HTTP on loopback. rmcp checks `Host` and `Origin`, and this checks the token.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use cagekit::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONNECTION, HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::connection::{Connection, Shared};
use crate::{failed, output, token};

const MOST_CONNECTIONS: usize = 512;
const MOST_BODY_BYTES: usize = 32 << 20;

/// After this, a client that left without a word loses its sandbox.
const IDLE_TIME: Duration = Duration::from_secs(30 * 60);

pub(super) async fn serve(port: u16, shared: &Arc<Shared>) -> Result<()> {
    let listening = format!("listening on port {port}");
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed(&listening))?;
    // Comparing hashes takes the same time however much of a guess is right.
    let expected = blake3::hash(token::given_or_new()?.as_bytes());
    output::note(format!(
        "serving MCP at http://{}/mcp",
        listener.local_addr().map_err(failed(&listening))?
    ));

    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(IDLE_TIME);
    let config = StreamableHttpServerConfig::default()
        .with_allowed_origins(["http://localhost:*", "http://127.0.0.1:*"])
        .with_max_request_body_bytes(MOST_BODY_BYTES);
    let shared = Arc::clone(shared);
    let mcp = StreamableHttpService::new(
        move || Ok(Connection::new(&shared)),
        Arc::new(sessions),
        config,
    );
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let mcp = mcp.clone();
        async move {
            let login = request
                .headers()
                .get(AUTHORIZATION)
                .and_then(|it| it.to_str().ok()?.split_once(' '));
            let given = login.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            if given.is_some_and(|(_, token)| blake3::hash(token.trim().as_bytes()) == expected) {
                return Ok::<_, Infallible>(mcp.handle(request).await);
            }
            let mut refusal =
                Response::new(Full::from("send `Authorization: Bearer TOKEN`\n").boxed());
            *refusal.status_mut() = StatusCode::UNAUTHORIZED;
            refusal.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            refusal.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            Ok(refusal)
        }
    });

    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, perhaps.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        // With a timer, a client has 30 seconds to send a request's head.
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service.clone());
        tokio::spawn(async move { drop((serving.await, place)) });
    }
    Ok(())
}
