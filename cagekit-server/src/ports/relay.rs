//! Passes one request to a server inside a sandbox, on a connection of its own.

use std::error::Error as _;
use std::iter;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version};
use axum::response::Response;
use cagekit::{Error, SandboxHandle};
use hyper::client::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::http::{admission, body};
use crate::service::caller::Caller;
use crate::service::failure::{Failure, FailureKind, Result};
use crate::service::ports::PortOrigin;

/// The limit on the head of the answer, which the sandbox wrote.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// The headers that describe one connection, and so are not passed on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// The headers with which a sandbox could give orders about the server's other hosts.
const ABOUT_OTHER_HOSTS: [&str; 2] = ["alt-svc", "clear-site-data"];

pub(super) async fn exchange(
    caller: &Caller,
    sandbox: &SandboxHandle,
    port: u16,
    origin: &PortOrigin,
    mut request: Request,
) -> Result<Response> {
    let no_answer = |reason: &dyn std::fmt::Display| {
        let message = format!(
            "the sandbox has no HTTP server at port {port} ({reason}); start one on 127.0.0.1"
        );
        Failure::new(FailureKind::BadGateway, "PortUnreachable", message)
    };

    let busy = Arc::new(sandbox.keep_busy());
    sandbox.open_port(port).await?;
    let connection = match sandbox.connect_to_port(port).await {
        Err(Error::File(_)) => return Err(no_answer(&"nothing listens there")),
        connected => connected?,
    };
    let handshake =
        http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(TokioIo::new(connection));
    let (mut sender, connection) = handshake.await.map_err(|error| no_answer(&error))?;
    tokio::spawn(connection.with_upgrades());

    let client_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let (mut head, body) = request.into_parts();
    head.version = Version::HTTP_11;
    remove_hop_by_hop(&mut head.headers, client_upgrade.is_some());
    head.headers.insert("x-forwarded-proto", HeaderValue::from_static(origin.scheme()));
    let max_bytes = caller.tenant.limits.max_upload_bytes;
    let body = if body.is_end_stream() {
        body
    } else {
        Body::from_stream(body::stream(body, caller, max_bytes)?)
    };

    let answering = sender.send_request(Request::from_parts(head, body));
    let mut response = answering
        .await
        .map_err(|error| body_failure_in(&error).unwrap_or_else(|| no_answer(&error)))?;
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_upgrade {
        let client_upgrade = client_upgrade.ok_or_else(|| no_answer(&"it switched protocols"))?;
        let server_upgrade = hyper::upgrade::on(&mut response);
        let busy = Arc::clone(&busy);
        tokio::spawn(async move {
            join(client_upgrade, server_upgrade).await;
            drop(busy);
        });
    }

    // Only the status and the headers are taken over, and not the version or the reason phrase.
    let (head, body) = response.into_parts();
    let mut response = Response::new(admission::holding(Body::new(body), busy));
    *response.status_mut() = head.status;
    *response.headers_mut() = head.headers;
    remove_hop_by_hop(response.headers_mut(), is_upgrade);
    for name in ABOUT_OTHER_HOSTS {
        response.headers_mut().remove(name);
    }
    Ok(response)
}

/// Returns why the client's body could not be read, if that is what ended the exchange.
fn body_failure_in(error: &hyper::Error) -> Option<Failure> {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<Failure>()).cloned()
}

fn remove_hop_by_hop(headers: &mut HeaderMap, keeps_upgrade: bool) {
    let upgrade = headers.remove(UPGRADE).filter(|_| keeps_upgrade);
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    if let Some(upgrade) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, upgrade);
    }
}

/// Copies bytes both ways once the two connections have switched protocols, until either ends.
async fn join(client: OnUpgrade, server: OnUpgrade) {
    let Ok((client, server)) = tokio::try_join!(client, server) else { return };
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
    }
}
