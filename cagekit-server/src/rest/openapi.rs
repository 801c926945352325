//! Builds the router and its OpenAPI document together, so that the two cannot disagree.
//!
//! Every argument type and return type of a handler implements [`Describe`], which adds that type's
//! part to the handler's operation in the document.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::handler::Handler;
use axum::response::NoContent;
use axum::routing::{MethodFilter, get, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{ErrorBody, HEALTH_PATH, Reply};
use crate::http::download::Download;
use crate::http::extract::{Json, Query, Sandbox, Upload};
use crate::http::large_reply::LargeReply;
use crate::service::app::App;
use crate::service::caller::Caller;
use crate::service::failure::Result;

const OCTET_STREAM: &str = "application/octet-stream";

/// A builder for the router and its OpenAPI document.
pub(super) struct Api {
    router: Router<Arc<App>>,
    /// The document's `paths` object.
    paths: Value,
    request_schemas: SchemaGenerator,
    response_schemas: SchemaGenerator,
    /// The operation of the route that is being added.
    operation: Value,
}

/// A handler's argument type or return type, which can describe itself in the current operation.
/// By default it adds nothing.
pub(super) trait Describe {
    fn describe(_: &mut Api) {}
}

/// A handler function whose argument types and return type all implement [`Describe`].
pub(super) trait Signature<Arguments> {
    fn describe(api: &mut Api);
}

/// Implements [`Signature`] for async functions with each of these lists of arguments.
macro_rules! impl_signature {
    ($(($($argument:ident),*)),*) => {$(
        impl<F, Fut, Output, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> Fut,
            Fut: Future<Output = Result<Output>>,
            Output: Describe,
        {
            fn describe(api: &mut Api) {
                $($argument::describe(api);)*
                Output::describe(api);
            }
        }
    )*};
}

impl_signature!((), (A), (A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E));

/// Defines a builder method for each HTTP method, which adds a route and describes it.
macro_rules! route_methods {
    ($($name:ident $filter:ident),*) => {$(
        pub(super) fn $name<H, T: 'static, A>(mut self, path: &str, handler: H, summary: &str) -> Self
        where
            H: Handler<T, Arc<App>> + Signature<A>,
        {
            self.begin_operation(path, std::any::type_name::<H>(), summary);
            H::describe(&mut self);
            // OpenAPI has no wildcards, so axum's `{*path}` becomes `{path}`.
            self.paths[path.replace('*', "")][stringify!($name)] = self.operation.take();
            Self { router: self.router.route(path, on(MethodFilter::$filter, handler)), ..self }
        }
    )*};
}

impl Api {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            router: Router::new(),
            paths: json!({}),
            request_schemas: settings.clone().into_generator(),
            response_schemas: settings.for_serialize().into_generator(),
            operation: Value::Null,
        }
    }

    route_methods!(get GET, post POST, put PUT, delete DELETE);

    /// Starts a route's operation. The handler's function name becomes the `operationId`.
    fn begin_operation(&mut self, path: &str, handler_type_name: &str, summary: &str) {
        let id = handler_type_name.rsplit("::").next();
        self.operation = json!({ "operationId": id, "summary": summary, "parameters": [] });
        if path == HEALTH_PATH {
            self.operation["security"] = json!([]);
        }
        self.add_response::<ErrorBody>("4XX", "The request was refused", "application/json");
        self.add_response::<ErrorBody>(
            "5XX",
            "The server failed, or is unavailable",
            "application/json",
        );
    }

    pub(super) fn add_path_parameter<T: JsonSchema>(&mut self, name: &str, description: &str) {
        let mut schema = T::json_schema(&mut self.request_schemas).to_value();
        if schema["type"] == "string" {
            schema["minLength"] = json!(1);
        }
        self.add_parameter(json!({
            "name": name, "in": "path", "required": true, "description": description,
            "schema": schema,
        }));
    }

    fn add_parameter(&mut self, parameter: Value) {
        if let Some(parameters) = self.operation["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
    }

    pub(super) fn add_response<T: JsonSchema>(
        &mut self,
        status: &str,
        description: &str,
        media_type: &str,
    ) {
        self.add_empty_response(status, description);
        let schema = self.response_schemas.subschema_for::<T>();
        self.operation["responses"][status]["content"] =
            json!({ media_type: { "schema": schema } });
    }

    pub(super) fn add_empty_response(&mut self, status: &str, description: &str) {
        self.operation["responses"][status] = json!({ "description": description });
    }

    /// Finishes the router, with one more route at `path` that serves the document.
    pub(super) fn into_router_with_document(mut self, path: &str) -> Router<Arc<App>> {
        let mut schemas = self.request_schemas.take_definitions(true);
        schemas.extend(self.response_schemas.take_definitions(true));
        let document = axum::Json(json!({
            "openapi": "3.1.0",
            "info": { "title": "cagekit", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "schemas": schemas,
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        }));
        self.router.route(path, get(async move || document))
    }
}

impl Describe for Caller {}

impl Describe for State<Arc<App>> {}

impl Describe for Sandbox {
    fn describe(api: &mut Api) {
        api.add_path_parameter::<String>("id", "The sandbox's id.");
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(api: &mut Api) {
        let query_schema = T::json_schema(&mut api.request_schemas).to_value();
        let Some(properties) = query_schema["properties"].as_object() else { return };
        for (name, schema) in properties {
            // An `Option` has a type such as `["string", "null"]`. A query string leaves a value
            // out rather than sending null, so keep only the first type.
            let mut schema = schema.clone();
            if let Some(first_type) = schema["type"].get(0).cloned() {
                schema["type"] = first_type;
            }
            api.add_parameter(json!({ "name": name, "in": "query", "schema": schema }));
        }
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(api: &mut Api) {
        let required = T::json_schema(&mut api.request_schemas).get("required").is_some();
        let content =
            json!({ "application/json": { "schema": api.request_schemas.subschema_for::<T>() } });
        api.operation["requestBody"] = json!({ "required": required, "content": content });
    }
}

impl Describe for Upload {
    fn describe(api: &mut Api) {
        let schema = json!({ "type": "string", "format": "binary" });
        api.operation["requestBody"] = json!({ "content": { OCTET_STREAM: { "schema": schema } } });
    }
}

impl<T: JsonSchema, const STATUS: u16> Describe for Reply<T, STATUS> {
    fn describe(api: &mut Api) {
        api.add_response::<T>(&STATUS.to_string(), "Success", "application/json");
    }
}

impl<T: JsonSchema> Describe for LargeReply<T> {
    fn describe(api: &mut Api) {
        Reply::<T>::describe(api);
    }
}

impl Describe for NoContent {
    fn describe(api: &mut Api) {
        api.add_empty_response("204", "Success");
    }
}

impl Describe for Download {
    fn describe(api: &mut Api) {
        api.add_response::<String>("200", "The file's bytes", OCTET_STREAM);
    }
}
