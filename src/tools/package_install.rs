//! The `package_install` tool.

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::tools::{
    Tool, ToolContext, ToolResult, describe_output, parse_arguments, schema_for,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::code::Manager;

const MAX_OUTPUT_BYTES: u64 = 4096;

pub(super) struct PackageInstall;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The packages, each with its version if you like, such as `numpy` or `left-pad@1`.
    packages: Vec<String>,
    /// The default is pip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("enum" = ["pip", "npm"]))]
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
        let command = manager.unwrap_or_default().install_command(&packages)?;
        let output = sandbox.run(command).max_output(MAX_OUTPUT_BYTES).await?;
        let policy = sandbox.policy();
        Ok(describe_output(&output, policy.call_timeout.duration(), policy))
    }
}
