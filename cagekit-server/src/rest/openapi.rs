//! Makes the router and its OpenAPI document together, from the types of each handler.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::handler::Handler;
use axum::response::NoContent;
use axum::routing::{MethodFilter, get, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Refusal, Reply};
use crate::http::extract::{Json, Query, Sandbox, Upload};
use crate::http::large_reply::Bulky;
use crate::http::transfer::Download;
use crate::middleware::{Caller, HEALTH};
use crate::service::app::App;
use crate::service::failure::Result;

const BYTES: &str = "application/octet-stream";

pub(super) struct Api {
    router: Router<Arc<App>>,
    paths: Value,
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
    /// The one that is being described.
    operation: Value,
}

/// What a handler's argument or result adds to its operation.
pub(super) trait Describe {
    fn describe(_: &mut Api) {}
}

pub(super) trait Signature<Arguments> {
    fn describe(api: &mut Api);
}

macro_rules! signatures {
    ($(($($argument:ident),*)),*) => {$(
        impl<F, Work, Answer, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> Work,
            Work: Future<Output = Result<Answer>>,
            Answer: Describe,
        {
            fn describe(api: &mut Api) {
                $($argument::describe(api);)*
                Answer::describe(api);
            }
        }
    )*};
}

signatures!((), (A), (A, B), (A, B, C), (A, B, C, D));

macro_rules! methods {
    ($($name:ident $filter:ident),*) => {$(
        pub(super) fn $name<H, T: 'static, A>(mut self, path: &str, handler: H, summary: &str) -> Self
        where
            H: Handler<T, Arc<App>> + Signature<A>,
        {
            self.begin(path, std::any::type_name::<H>(), summary);
            H::describe(&mut self);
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
            inputs: settings.clone().into_generator(),
            outputs: settings.for_serialize().into_generator(),
            operation: Value::Null,
        }
    }

    methods!(get GET, post POST, put PUT, delete DELETE);

    fn begin(&mut self, path: &str, handler: &str, summary: &str) {
        let name = handler.rsplit("::").next();
        self.operation = json!({ "operationId": name, "summary": summary, "parameters": [] });
        if path == HEALTH {
            self.operation["security"] = json!([]);
        }
        self.answers::<Refusal>("4XX", "The request is refused", "application/json");
        self.answers::<Refusal>("5XX", "The server cannot do it now", "application/json");
    }

    pub(super) fn segment(&mut self, name: &str, description: &str) {
        self.parameter(json!({
            "name": name, "in": "path", "required": true, "description": description,
            "schema": { "type": "string", "minLength": 1 },
        }));
    }

    fn parameter(&mut self, parameter: Value) {
        self.operation["parameters"]
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.push(parameter.clone()));
    }

    pub(super) fn answers<T: JsonSchema>(&mut self, status: &str, description: &str, media: &str) {
        self.answers_nothing(status, description);
        let schema = self.outputs.subschema_for::<T>();
        self.operation["responses"][status]["content"] = json!({ media: { "schema": schema } });
    }

    pub(super) fn answers_nothing(&mut self, status: &str, description: &str) {
        self.operation["responses"][status] = json!({ "description": description });
    }

    pub(super) fn with_document_at(mut self, path: &str) -> Router<Arc<App>> {
        let mut schemas = self.inputs.take_definitions(true);
        schemas.extend(self.outputs.take_definitions(true));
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
        api.segment("id", "The sandbox's id.");
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(api: &mut Api) {
        let whole = T::json_schema(&mut api.inputs).to_value();
        for (name, schema) in whole["properties"].as_object().into_iter().flatten() {
            // A query has no null: a value is left out instead.
            let mut schema = schema.clone();
            if let Some(kind) = schema["type"].get(0).cloned() {
                schema["type"] = kind;
            }
            api.parameter(json!({ "name": name, "in": "query", "schema": schema }));
        }
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(api: &mut Api) {
        let required = T::json_schema(&mut api.inputs).get("required").is_some();
        let content = json!({ "application/json": { "schema": api.inputs.subschema_for::<T>() } });
        api.operation["requestBody"] = json!({ "required": required, "content": content });
    }
}

impl Describe for Upload {
    fn describe(api: &mut Api) {
        let schema = json!({ "type": "string", "format": "binary" });
        api.operation["requestBody"] = json!({ "content": { BYTES: { "schema": schema } } });
    }
}

impl<T: JsonSchema, const STATUS: u16> Describe for Reply<T, STATUS> {
    fn describe(api: &mut Api) {
        api.answers::<T>(&STATUS.to_string(), "Done", "application/json");
    }
}

impl<T: JsonSchema> Describe for Bulky<T> {
    fn describe(api: &mut Api) {
        Reply::<T>::describe(api);
    }
}

impl Describe for NoContent {
    fn describe(api: &mut Api) {
        api.answers_nothing("204", "Done");
    }
}

impl Describe for Download {
    fn describe(api: &mut Api) {
        api.answers::<String>("200", "The file's bytes", BYTES);
    }
}
