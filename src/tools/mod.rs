//! Helpers for writing a [`Tool`](crate::Tool) of your own.
//!
//! A tool runs in your program, and acts on the sandbox through its
//! [`ToolContext`](crate::ToolContext). Declare its arguments as a struct: [`schema_for`] derives the
//! JSON Schema that the model sees, and [`parse_arguments`] checks what the model sent.
//!
//! ```
//! use cagekit::tools::{parse_arguments, schema_for};
//! use cagekit::{Result, Tool, ToolContext, ToolResult, Value};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Arguments {
//!     /// The file whose lines to count.
//!     path: String,
//! }
//!
//! struct CountLines;
//!
//! #[cagekit::async_trait]
//! impl Tool for CountLines {
//!     fn name(&self) -> &str {
//!         "count_lines"
//!     }
//!
//!     fn description(&self) -> &str {
//!         "Count the lines of a file."
//!     }
//!
//!     fn input_schema(&self) -> Value {
//!         schema_for::<Arguments>()
//!     }
//!
//!     async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
//!         let Arguments { path } = parse_arguments(arguments)?;
//!         let output = sandbox.run(["wc", "-l", "--", &path]).await?;
//!         Ok(ToolResult::text(output.stdout_text()))
//!     }
//! }
//!
//! let tools = cagekit::builder().custom_tool(CountLines).tool_definitions()?;
//! assert!(tools.iter().any(|tool| tool.name == "count_lines"));
//! # Ok::<(), cagekit::Error>(())
//! ```

// `toolbox` lists a sandbox's tools and makes their calls. The other files are the built-in tools
// that need a sandbox's interpreters, jobs, package managers or browser. The rest are in `cagekit-core`.
mod browser;
mod code_run;
mod package_install;
mod process;
mod toolbox;

pub use cagekit_core::tools::{MAX_RESULT_BYTES, parse_arguments, schema_for};
pub use schemars;
pub(crate) use toolbox::Toolbox;
