//! Builds a document from any serde format.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Node, ParseError, Value, nested_depth, refuse_duplicates};

/// State that serde has no way to carry: the current line goes in, and a full [`ParseError`] comes
/// out.
#[derive(Default)]
pub(super) struct Context {
    pub(super) line: Cell<Option<usize>>,
    pub(super) error: Cell<Option<ParseError>>,
}

impl Context {
    pub(super) fn read<'de, D: Deserializer<'de>>(
        &self,
        deserializer: D,
    ) -> Result<Node, D::Error> {
        NodeVisitor { context: self, depth: 0 }.deserialize(deserializer)
    }

    /// Stores `error`, and returns the serde error that aborts the deserialiser.
    fn fail<E: de::Error>(&self, error: ParseError) -> E {
        let serde_error = E::custom(&error);
        self.error.set(Some(error));
        serde_error
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Context::default().read(deserializer)
    }
}

#[derive(Clone, Copy)]
struct NodeVisitor<'a> {
    context: &'a Context,
    depth: usize,
}

impl NodeVisitor<'_> {
    /// Returns the visitor for the next level down, or fails if that is too deep.
    fn nested<E: de::Error>(self) -> Result<Self, E> {
        let depth = nested_depth(self.depth, self.context.line.get())
            .map_err(|error| self.context.fail(error))?;
        Ok(Self { depth, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for NodeVisitor<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        Ok(Node { line: self.context.line.get(), value: deserializer.deserialize_any(self)? })
    }
}

impl<'de> Visitor<'de> for NodeVisitor<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a boolean, a list or a table")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self.nested()?)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Boolean(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.to_owned()))
    }

    fn visit_bytes<E>(self, value: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(value.to_vec()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let nested = self.nested()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(nested)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Value, A::Error> {
        let nested = self.nested()?;
        let mut entries = Vec::new();
        while let Some(entry) = table.next_entry_seed(PhantomData::<String>, nested)? {
            entries.push(entry);
        }
        refuse_duplicates(&entries).map_err(|error| self.context.fail(error))?;
        Ok(Value::Table(entries))
    }
}
