//! The `files` key.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::policy::parse::document::{Node, ParseError, Value};
use crate::policy::parse::from_node::{self, FromNode};

/// The content of a file that a sandbox starts with.
#[derive(Clone, PartialEq, Eq, schemars::JsonSchema)]
#[schemars(with = "String", inline)]
pub struct FileContent(
    // The bytes are shared, because each start clones the policy.
    Arc<[u8]>,
);

impl FileContent {
    /// The content.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for FileContent {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<Vec<u8>> for FileContent {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for FileContent {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for FileContent {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl fmt::Debug for FileContent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl Serialize for FileContent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(&self.0),
        }
    }
}

impl FromNode for FileContent {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        let as_byte = |item: &Node| match item.value {
            Value::Integer(number) => u8::try_from(number).ok(),
            _ => None,
        };
        match node.value {
            Value::Bytes(bytes) => Ok(bytes.into()),
            // Formats that have no type for bytes, such as JSON, write them as a list of numbers.
            Value::List(ref items) => {
                match items.iter().map(as_byte).collect::<Option<Vec<u8>>>() {
                    Some(bytes) => Ok(bytes.into()),
                    None => Err(from_node::wrong_type(&node, key, "the file's text")),
                }
            }
            _ => String::from_node(node, key).map(Self::from),
        }
    }
}

impl FromNode for BTreeMap<String, FileContent> {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        from_node::read_table(node, key, FileContent::from_node)
    }
}
