//! Builds the tree from any serde format.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Node, Problem, Value, deeper, refuse_duplicates};

/// What serde has no way to carry: the current line in, and a whole [`Problem`] out.
#[derive(Default)]
pub(super) struct Context {
    pub(super) line: Cell<Option<usize>>,
    pub(super) problem: Cell<Option<Problem>>,
}

impl Context {
    pub(super) fn read<'de, D: Deserializer<'de>>(
        &self,
        deserializer: D,
    ) -> Result<Node, D::Error> {
        Builder { context: self, depth: 0 }.deserialize(deserializer)
    }

    fn fail<E: de::Error>(&self, problem: Problem) -> E {
        let error = E::custom(&problem);
        self.problem.set(Some(problem));
        error
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Context::default().read(deserializer)
    }
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    context: &'a Context,
    depth: usize,
}

impl Builder<'_> {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        let depth =
            deeper(self.depth, self.context.line.get()).map_err(|p| self.context.fail(p))?;
        Ok(Self { depth, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        Ok(Node { line: self.context.line.get(), value: deserializer.deserialize_any(self)? })
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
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
        deserializer.deserialize_any(self.inner()?)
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
        let inner = self.inner()?;
        let items = std::iter::from_fn(|| list.next_element_seed(inner).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let entries = std::iter::from_fn(|| {
            table.next_entry_seed(std::marker::PhantomData, inner).transpose()
        });
        let entries: Vec<(String, Node)> = entries.collect::<Result<_, _>>()?;
        refuse_duplicates(&entries).map_err(|problem| self.context.fail(problem))?;
        Ok(Value::Table(entries))
    }
}
