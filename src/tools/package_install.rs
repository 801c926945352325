//! The `package_install` tool.

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::tools::{
    Tool, ToolContext, ToolResult, describe_output, parse_arguments, schema_for,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::Manager;

const SHOWN_BYTES: u64 = 4096;

pub(super) struct PackageInstall;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The packages, each with its version if you like, such as `numpy` or `left-pad@1`.
    packages: Vec<String>,
    /// The default is pip.
    manager: Option<Manager>,
}

#[async_trait]
impl Tool for PackageInstall {
    fn name(&self) -> &str {
        "package_install"
    }

    fn description(&self) -> &str {
        "Install packages with pip or npm. They can be imported in the next call. The sandbox's \
         network policy must allow the package index."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { packages, manager } = parse_arguments(arguments)?;
        let output = sandbox
            .run(manager.unwrap_or_default().program(&packages)?)
            .max_output(SHOWN_BYTES)
            .await?;
        Ok(describe_output(&output, sandbox.policy().call_timeout.duration(), sandbox.policy()))
    }
}
