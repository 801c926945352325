//! The gRPC API, which `cagekit-proto` defines.
//!
//! `calls` joins each call to its handler. The handlers are in `sandboxes`, `commands`, `spawn`, `code`,
//! `files`, `ports` and `snapshots`. `requests` reads what a client sends within its tenant's caps,
//! `replies` sends a stream, and `status` renders a failure.

mod calls;
mod code;
mod commands;
mod files;
mod ports;
mod replies;
mod requests;
mod sandboxes;
mod snapshots;
mod spawn;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::routing::post_service;
use cagekit::Error;
use cagekit_proto::v1::sandboxes_server::{SERVICE_NAME, SandboxesServer};
use tonic_health::ServingStatus;

use self::calls::Calls;
pub(crate) use self::requests::within_caps;
pub(crate) use self::status::{error_response, failure_in};
use crate::http::headers::single_header;
use crate::service::app::App;
use crate::service::failure::{Failure, FailureKind};
use crate::service::settings::Limits;

/// The only call that needs no token.
pub(crate) const HEALTH_PATH: &str = "/grpc.health.v1.Health/Check";

/// A health check names one service, and anybody may send one.
const MAX_HEALTH_REQUEST_BYTES: usize = 1024;

pub(crate) async fn routes(limits: &Limits) -> cagekit::Result<Router<Arc<App>>> {
    let max_message_bytes = usize::try_from(limits.max_body_bytes).unwrap_or(usize::MAX);
    let sandboxes = SandboxesServer::new(Calls)
        .max_decoding_message_size(max_message_bytes.max(requests::MIN_MESSAGE_LIMIT));
    let mut router = Router::new();
    // Each call has a route of its own, so that the log and the metrics name it.
    for method in cagekit_proto::METHODS {
        router =
            router.route(&format!("/{SERVICE_NAME}/{method}"), post_service(sandboxes.clone()));
    }

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let health = health.max_decoding_message_size(MAX_HEALTH_REQUEST_BYTES);

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(cagekit_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let broken =
        |error| Error::config(format!("gRPC's reflection is broken: {error}"), "report it");
    Ok(router
        .route(HEALTH_PATH, post_service(health.clone()))
        .route("/grpc.health.v1.Health/Watch", post_service(health))
        .route(
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
            post_service(reflection().build_v1().map_err(broken)?),
        )
        .route(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
            post_service(reflection().build_v1alpha().map_err(broken)?),
        ))
}

/// Whether a request is for gRPC. Its path decides too, so that no call gets past the caps on its
/// messages by claiming another type.
pub(crate) fn is_call(request: &Request) -> bool {
    let path = request.uri().path();
    let content_type = single_header(request.headers(), CONTENT_TYPE.as_str()).unwrap_or_default();
    path.starts_with("/cagekit.")
        || path.starts_with("/grpc.")
        || content_type == "application/grpc"
}

pub(crate) fn unknown_call() -> Failure {
    let message = "the server has no such call; ask it by reflection, or upgrade it";
    Failure::new(FailureKind::Unsupported, "NotFound", message)
}
