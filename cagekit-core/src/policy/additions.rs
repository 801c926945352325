//! The `add` key.
//!
//! A key's value is its plain value, written or inherited, followed by the additions. Additions are
//! inherited with the value that they add to, so a plain key replaces both. They are applied once,
//! after the last profile, and every check of a policy sees only the result.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::keys::is_unset;
use super::parse::document::{Node, Problem, Value};
use super::parse::from_node::{self, FromNode};
use super::{FileContent, Mount, Policy, ScopedSecret, schema};
use crate::{Protection, Result};

macro_rules! additions {
    (
        lists { $($(#[doc = $list_doc:literal])* $list:ident: $item:ty,)* }
        tables { $($(#[doc = $table_doc:literal])* $table:ident: $value:ty $(=> $schema:path)?,)* }
    ) => {
        /// Entries that add to a profile's lists and tables, instead of replacing them.
        #[derive(Clone, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
        #[schemars(default, deny_unknown_fields, transform = schema::allow_one_for_a_list)]
        #[non_exhaustive]
        pub struct Additions {
            $(
                $(#[doc = $list_doc])*
                #[serde(skip_serializing_if = "is_unset")]
                pub $list: Vec<$item>,
            )*
            $(
                $(#[doc = $table_doc])*
                #[serde(skip_serializing_if = "is_unset")]
                $(#[schemars(transform = $schema)])?
                pub $table: BTreeMap<String, $value>,
            )*
        }

        impl Additions {
            $(
                $(#[doc = $list_doc])*
                #[must_use]
                pub fn $list(mut self, items: impl IntoIterator<Item: Into<$item>>) -> Self {
                    self.$list.extend(items.into_iter().map(Into::into));
                    self
                }
            )*
            $(
                $(#[doc = $table_doc])*
                #[must_use]
                pub fn $table(
                    mut self,
                    entries: impl IntoIterator<Item = (impl Into<String>, impl Into<$value>)>,
                ) -> Self {
                    for (name, value) in entries {
                        self.$table.insert(name.into(), value.into());
                    }
                    self
                }
            )*
        }

        additions!(@every_key $($list)* $($table)*);
    };
    (@every_key $($key:ident)*) => {
        impl Additions {
            /// The name of every key that can be added to.
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// Adds the entries of `more` after these.
            pub fn append(&mut self, more: Self) {
                $(self.$key.extend(more.$key);)*
            }

            fn set(&mut self, name: &str, node: Node, key: &str) -> Result<(), Problem> {
                let inner_key = format!("{key}.{name}");
                match name {
                    $(stringify!($key) => from_node::assign(&mut self.$key, node, &inner_key),)*
                    _ => Err(not_addable(name, &node, key)),
                }
            }
        }

        impl Policy {
            /// The additions of `base` to the keys that are unset here, followed by this policy's.
            pub(super) fn additions_over(&self, base: &Self) -> Additions {
                let mut additions = Additions::default();
                $(if is_unset(&self.$key) {
                    additions.$key.clone_from(&base.add.$key);
                })*
                additions.append(self.add.clone());
                additions
            }

            /// Moves the additions into the plain keys, which must have been filled in already.
            pub(super) fn apply_additions(&mut self) {
                let mut additions = std::mem::take(&mut self.add);
                if self.tools.is_none() {
                    // Every tool is allowed, and a list of the added ones would allow fewer.
                    additions.tools.clear();
                }
                $(if !additions.$key.is_empty() {
                    self.$key.add_entries(additions.$key);
                })*
            }

            /// Replaces `add` by plain keys with the same effect, so that a key that is set next
            /// has no additions left to widen it.
            #[doc(hidden)]
            pub fn inline_additions(&mut self) -> Result<()> {
                let whole = self.with_profile()?;
                let mut additions = std::mem::take(&mut self.add);
                // This plain key adds to the profile's, whose entries would then be there twice.
                self.deny_commands.append(&mut additions.deny_commands);
                $(if !additions.$key.is_empty() {
                    self.$key = whole.$key;
                })*
                Ok(())
            }
        }

        impl fmt::Debug for Additions {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = f.debug_struct("Additions");
                $(match stringify!($key) {
                    _ if self.$key.is_empty() => &mut fields,
                    // Values in the environment are often credentials.
                    "env" => fields.field("env", &self.env.keys()),
                    name => fields.field(name, &self.$key),
                };)*
                fields.finish()
            }
        }
    };
}

additions! {
    lists {
        /// More arguments for `command`.
        args: String,
        /// More host folders and files to show.
        mounts: Mount,
        /// More programs to make usable.
        toolchains: PathBuf,
        /// More globs of files to cover, or exceptions.
        hide: String,
        /// More globs of files that are read-only, or exceptions.
        protect: String,
        /// More host variables to copy.
        env_passthrough: String,
        /// More presets and rules that may be reached.
        network: String,
        /// More hosts to refuse.
        deny_network: String,
        /// More tools that may be called.
        tools: String,
        /// More commands to refuse.
        deny_commands: String,
        /// More system calls to refuse.
        deny_syscalls: String,
        /// More protections that must be `enforced`.
        require: Protection,
    }
    tables {
        /// More tags. One replaces a tag of the same name.
        labels: String => schema::allow_scalar_values,
        /// More files to start with. One replaces a file of the same path.
        files: FileContent,
        /// More environment variables. One replaces a variable of the same name.
        env: String => schema::allow_scalar_values,
        /// More addresses to use instead of DNS. One replaces an address for the same name.
        pinned_hosts: String,
        /// More secrets. One replaces a secret of the same name.
        secrets: ScopedSecret,
    }
}

/// The value of a plain key that is a list or a table.
trait Collection<Entries> {
    fn add_entries(&mut self, entries: Entries);
}

impl<T> Collection<Self> for Vec<T> {
    fn add_entries(&mut self, entries: Self) {
        self.extend(entries);
    }
}

impl<T> Collection<Vec<T>> for Option<Vec<T>> {
    fn add_entries(&mut self, entries: Vec<T>) {
        self.get_or_insert_default().extend(entries);
    }
}

impl<T> Collection<Self> for BTreeMap<String, T> {
    fn add_entries(&mut self, entries: Self) {
        self.extend(entries);
    }
}

impl FromNode for Additions {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        let Value::Table(entries) = node.value else {
            return Err(from_node::wrong_type(&node, key, "a table of the keys to add to"));
        };
        let mut additions = Self::default();
        for (name, node) in entries {
            additions.set(&name, node, key)?;
        }
        Ok(additions)
    }
}

fn not_addable(name: &str, node: &Node, key: &str) -> Problem {
    if Policy::KEYS.contains(&name) {
        let cause = format!("`{key}` cannot add to `{name}`");
        return Problem::new(node.line, cause, format!("write `{name}` outside `{key}`"));
    }
    from_node::unknown_key(name, node, &format!("`{key}`"), Additions::KEYS)
}
