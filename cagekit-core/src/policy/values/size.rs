//! Amounts of bytes.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::quantity::Quantity;
use crate::policy::parse::document::{Node, Problem};
use crate::policy::parse::from_node::{self, FromNode};
use crate::policy::schema::NumberOrText;
use crate::{Error, Result};

const SIZE: Quantity = Quantity {
    name: "size",
    cure: "write a number of bytes, or text such as \"512MiB\" or \"1.5 GB\"",
    units: &[
        (&["TiB", "ti", "t"], 1 << 40),
        (&["TB"], 1_000_000_000_000),
        (&["GiB", "gi", "g"], 1 << 30),
        (&["GB"], 1_000_000_000),
        (&["MiB", "mi", "m"], 1 << 20),
        (&["MB"], 1_000_000),
        (&["KiB", "ki", "k"], 1 << 10),
        (&["kB"], 1_000),
        (&["B", "", "byte", "bytes"], 1),
    ],
    most: u64::MAX as u128,
};

/// A number of bytes, or text such as `512MiB`. `512m` is binary, as in Docker; `MB` is decimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
#[schemars(with = "NumberOrText")]
pub struct Size(u64);

impl Size {
    /// A size of this many bytes.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The number of bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        SIZE.parse(text).map(|bytes| Self(bytes as u64)) // `most` makes it fit.
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SIZE.print(self.0.into(), f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromNode for Size {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        from_node::parsed(&node, key, "a size, such as \"512MiB\"", str::parse)
    }
}

/// What a method takes as a size: a [`Size`], a number of bytes, or text such as `"512MiB"`.
pub trait IntoSize {
    /// The size, or an [`Error::Config`] if it is negative, too large or unreadable.
    fn into_size(self) -> Result<Size>;
}

impl IntoSize for Size {
    fn into_size(self) -> Result<Size> {
        Ok(self)
    }
}

macro_rules! into_size_by_its_text {
    ($($type:ty),*) => {$(
        impl IntoSize for $type {
            fn into_size(self) -> Result<Size> {
                self.to_string().parse()
            }
        }
    )*};
}

into_size_by_its_text!(&str, String, u64, usize, u32, i32, i64);
