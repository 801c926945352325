//! Amounts of bytes.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::quantity::Quantity;
use crate::policy::parse::document::{Node, ParseError};
use crate::policy::parse::from_node::{self, FromNode};
use crate::policy::schema::{self, NumberOrText};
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
    max: u64::MAX as u128,
};

/// A size, written as a number of bytes or as text such as `512MiB`. `MiB` and `m` are binary
/// units, as in Docker, and `MB` is decimal.
///
/// ```
/// use cagekit_core::policy::Size;
///
/// let size: Size = "1.5GiB".parse()?;
/// assert_eq!(size.bytes(), 1536 << 20);
/// assert_eq!(size.to_string(), "1536MiB");
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
#[schemars(with = "NumberOrText", transform = schema::keep_first_paragraph)]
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
        // The cast cannot truncate, because `SIZE.max` is `u64::MAX`.
        SIZE.parse(text).map(|bytes| Self(bytes as u64))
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
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        from_node::parse_scalar(&node, key, "a size, such as \"512MiB\"", str::parse)
    }
}

/// A value that a method accepts as a size: a [`Size`], a number of bytes, or text such as
/// `"512MiB"`.
///
/// ```
/// # use cagekit_core::policy::IntoSize;
/// assert_eq!("1KiB".into_size()?, 1024.into_size()?);
/// # Ok::<(), cagekit_core::Error>(())
/// ```
pub trait IntoSize {
    /// The size, or an [`Error::Config`] if it is negative, too large or unreadable.
    fn into_size(self) -> Result<Size>;
}

impl IntoSize for Size {
    fn into_size(self) -> Result<Size> {
        Ok(self)
    }
}

/// Implements [`IntoSize`] by parsing the value's text, so that numbers get the same checks and
/// messages as strings.
macro_rules! impl_into_size_via_text {
    ($($type:ty),*) => {$(
        impl IntoSize for $type {
            fn into_size(self) -> Result<Size> {
                self.to_string().parse()
            }
        }
    )*};
}

impl_into_size_via_text!(&str, String, u64, usize, u32, i32, i64);
