//! The extractors for the parameters in routes' paths.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::openapi::{Api, Describe};
use crate::http::extract;
use crate::service::failure::{Failure, Result};

/// Defines an extractor that parses the parameter of this name, and describes it in the document.
macro_rules! path_parameters {
    ($($extractor:ident($type:ty), $name:literal, $description:literal;)*) => {$(
        #[doc = $description]
        pub(super) struct $extractor(pub(super) $type);

        impl<S: Sync> FromRequestParts<S> for $extractor {
            type Rejection = Failure;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
                let text = extract::path_parameter(parts, $name).await?;
                let invalid = |error| Failure::invalid(format!("`{}`: {error}", $name), "correct it");
                text.parse().map(Self).map_err(invalid)
            }
        }

        impl Describe for $extractor {
            fn describe(api: &mut Api) {
                api.add_path_parameter::<$type>($name, $description);
            }
        }
    )*};
}

path_parameters! {
    SandboxId(String), "id", "The sandbox's id.";
    SnapshotId(String), "snapshot", "The snapshot's id.";
    FilePath(String), "path", "A path in the sandbox. A relative path starts at the workspace.";
    ContextName(String), "context", "The context's name.";
    ProcessId(u32), "process", "The background process's `id`.";
    Port(u16), "port", "A port on the sandbox's loopback interface.";
}
