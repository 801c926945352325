//! Cells of code, packages, and a model's tool calls.

use cagekit::{CodeOutput, MimeData, RichResult, Value};
use cagekit_proto::convert::{duration_from_proto, duration_to_proto};
use cagekit_proto::v1::{self, mime_data::Kind};

use super::requests::count_names;
use crate::http::body::estimate_parsed_size;
use crate::service::caller::Caller;
use crate::service::code::{self, CellRequest};
use crate::service::failure::Result;

pub(super) async fn run_code(
    caller: &Caller,
    request: v1::RunCodeRequest,
) -> Result<v1::CodeOutput> {
    let cell = CellRequest {
        code: request.code,
        language: request.language.map(|name| name.parse()).transpose()?,
        context: request.context,
        timeout: duration_from_proto(request.timeout)?.map(Into::into),
        max_output: request.max_output_bytes.map(cagekit::policy::Size::from_bytes),
    };
    Ok(code_output(code::run(&*caller.sandbox(&request.sandbox)?, cell).await?))
}

fn code_output(output: CodeOutput) -> v1::CodeOutput {
    let error = output.error.map(|error| v1::CodeError {
        name: error.name,
        message: error.message,
        traceback: error.traceback,
    });
    v1::CodeOutput {
        stdout: output.stdout,
        stderr: output.stderr,
        value: output.value,
        error,
        results: output.results.into_iter().map(rich_result).collect(),
        truncated: output.truncated,
        timed_out: output.timed_out,
        state_lost: output.state_lost,
        limit: output.limit.map(|limit| limit.to_string()),
        denials: output.denials.into_iter().map(Into::into).collect(),
        duration: Some(duration_to_proto(output.duration)),
    }
}

fn rich_result(result: RichResult) -> v1::RichResult {
    let to_proto = |(mime_type, data)| {
        let kind = match data {
            MimeData::Text(text) => Some(Kind::Text(text)),
            MimeData::Bytes(bytes) => Some(Kind::Image(bytes)),
            MimeData::Json(value) => Some(Kind::Json(value.to_string())),
            _ => None,
        };
        (mime_type, v1::MimeData { kind })
    };
    v1::RichResult { forms: result.into_iter().map(to_proto).collect() }
}

pub(super) async fn close_context(caller: &Caller, request: v1::CloseContextRequest) -> Result<()> {
    Ok(caller.sandbox(&request.sandbox)?.handle.close_context(&request.context).await?)
}

pub(super) async fn install(caller: &Caller, request: v1::InstallRequest) -> Result<v1::Output> {
    count_names(caller, request.packages.len())?;
    let manager = request.manager.map(|name| name.parse()).transpose()?.unwrap_or_default();
    let entry = caller.sandbox(&request.sandbox)?;
    Ok(entry.unless_overfull(entry.handle.install(request.packages, manager)).await?.into())
}

pub(super) async fn call_tool(
    caller: &Caller,
    request: v1::CallToolRequest,
) -> Result<v1::ToolResult> {
    // The library parses the arguments, so count that memory.
    caller.reserve_memory(estimate_parsed_size(request.arguments_json.as_bytes())?)?;
    let arguments = Value::String(request.arguments_json);
    let entry = caller.sandbox(&request.sandbox)?;
    Ok(entry.unless_overfull(entry.handle.call_tool(&request.tool, arguments)).await?.into())
}
