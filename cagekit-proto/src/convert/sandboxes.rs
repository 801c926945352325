//! What describes a sandbox: its protections, its image, its tools and its use.

use std::collections::BTreeMap;

use cagekit_core::tools::{ToolDefinition, ToolResult};
use cagekit_core::{Enforcement, Error, ImageConfig, Protection, Result, Status, Usage};

use super::parse_json;
use crate::v1;

/// Converts a report of protections.
pub fn enforcement_to_proto(enforcement: &Enforcement) -> BTreeMap<String, v1::Protection> {
    let to_proto = |(protection, status): (Protection, &Status)| {
        let level = status.level.to_string();
        (protection.to_string(), v1::Protection { level, detail: status.detail.clone() })
    };
    enforcement.iter().map(to_proto).collect()
}

/// Converts a report of protections. One that is missing, or has an unknown level, is absent.
pub fn enforcement_from_proto(mut reported: BTreeMap<String, v1::Protection>) -> Enforcement {
    let mut enforcement = Enforcement::default();
    for &protection in Protection::ALL {
        let v1::Protection { level, detail } =
            reported.remove(protection.name()).unwrap_or_default();
        let status = match level.as_str() {
            "enforced" => Status::enforced(detail),
            "approximate" => Status::approximate(detail),
            _ => Status::absent(detail),
        };
        enforcement = enforcement.with(protection, status);
    }
    enforcement
}

impl From<ImageConfig> for v1::ImageConfig {
    fn from(config: ImageConfig) -> Self {
        let ImageConfig { workdir, user, entrypoint, command, .. } = config;
        Self { workdir, user, entrypoint, command }
    }
}

impl From<v1::ImageConfig> for ImageConfig {
    fn from(config: v1::ImageConfig) -> Self {
        Self::new(config.workdir, config.user, Some(config.entrypoint), Some(config.command))
    }
}

impl From<ToolDefinition> for v1::ToolDefinition {
    fn from(tool: ToolDefinition) -> Self {
        let ToolDefinition { name, description, input_schema, .. } = tool;
        Self { name, description, input_schema_json: input_schema.to_string() }
    }
}

impl TryFrom<v1::ToolDefinition> for ToolDefinition {
    type Error = Error;

    fn try_from(tool: v1::ToolDefinition) -> Result<Self> {
        Ok(Self::new(tool.name, tool.description, parse_json(&tool.input_schema_json)?))
    }
}

impl From<ToolResult> for v1::ToolResult {
    fn from(result: ToolResult) -> Self {
        let ToolResult { text, is_error, details, images, .. } = result;
        Self { text, is_error, details_json: details.to_string(), images }
    }
}

impl TryFrom<v1::ToolResult> for ToolResult {
    type Error = Error;

    fn try_from(message: v1::ToolResult) -> Result<Self> {
        let mut result = Self::text(message.text).with_details(parse_json(&message.details_json)?);
        result.is_error = message.is_error;
        result.images = message.images;
        Ok(result)
    }
}

impl From<Usage> for v1::Usage {
    fn from(usage: Usage) -> Self {
        Self {
            cpu_seconds: usage.cpu_seconds,
            memory_bytes: usage.memory_bytes,
            peak_memory_bytes: usage.peak_memory_bytes,
            disk_bytes: usage.disk_bytes,
            processes: usage.processes,
            bytes_sent: usage.bytes_sent,
            bytes_received: usage.bytes_received,
        }
    }
}

impl From<v1::Usage> for Usage {
    fn from(message: v1::Usage) -> Self {
        let mut usage = Self::default();
        usage.cpu_seconds = message.cpu_seconds;
        usage.memory_bytes = message.memory_bytes;
        usage.peak_memory_bytes = message.peak_memory_bytes;
        usage.disk_bytes = message.disk_bytes;
        usage.processes = message.processes;
        usage.bytes_sent = message.bytes_sent;
        usage.bytes_received = message.bytes_received;
        usage
    }
}
