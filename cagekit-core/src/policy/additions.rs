//! The `add` key, which extends a profile's lists and tables instead of replacing them.
//!
//! A "plain key" is one written outside `add`. A key's final value is its plain value, written or
//! inherited, followed by the additions. Additions are inherited together with the value that they
//! add to, so writing a plain key replaces both. They are applied once, after the last profile has
//! been merged, so every check of a policy sees only the result.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::keys::is_unset;
use super::parse::document::{Node, ParseError, Value};
use super::parse::from_node::{self, FromNode};
use super::{FileContent, Mount, Policy, ScopedSecret, schema};
use crate::{Protection, Result};

/// Generates [`Additions`], with a field and a builder method for each key, and the methods of
/// [`Policy`] that apply them.
macro_rules! additions {
    (
        lists { $($(#[doc = $list_doc:literal])* $list:ident: $item:ty,)* }
        tables { $($(#[doc = $table_doc:literal])* $table:ident: $value:ty $(=> $schema:path)?,)* }
    ) => {
        /// Entries to add to a profile's lists and tables, instead of replacing them.
        ///
        /// ```
        /// use cagekit_core::policy::{Additions, Policy};
        ///
        /// let mut policy = Policy::from_toml("profile = 'coding-agent'")?;
        /// policy.add = Additions::default().network(["api.example.com"]).env([("CI", "true")]);
        ///
        /// // The profile's own `github` is still there.
        /// let network = policy.with_profile()?.network.unwrap_or_default();
        /// assert_eq!(network, ["github", "api.example.com"]);
        /// # Ok::<(), cagekit_core::Error>(())
        /// ```
        #[derive(Clone, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
        #[schemars(default, deny_unknown_fields, transform = schema::allow_one_for_a_list)]
        #[schemars(transform = schema::keep_first_paragraph)]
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

            /// Reads `node` into the field called `name`. `key` is the path of the `add` table, for
            /// error messages.
            fn set(&mut self, name: &str, node: Node, key: &str) -> Result<(), ParseError> {
                let inner_key = format!("{key}.{name}");
                match name {
                    $(stringify!($key) => from_node::assign(&mut self.$key, node, &inner_key),)*
                    _ => Err(not_addable(name, &node, key)),
                }
            }
        }

        impl Policy {
            /// Returns the additions that apply after merging over `base`: those of `base` for the
            /// keys that are unset here, followed by this policy's own.
            pub(super) fn additions_over(&self, base: &Self) -> Additions {
                let mut additions = Additions::default();
                $(if is_unset(&self.$key) {
                    additions.$key.clone_from(&base.add.$key);
                })*
                additions.append(self.add.clone());
                additions
            }

            /// Moves the additions into the plain keys. The profiles must have been merged already.
            pub(super) fn apply_additions(&mut self) {
                let mut additions = std::mem::take(&mut self.add);
                if self.tools.is_none() {
                    self.tools = crate::tools::selection::default_tools_with(&additions.tools);
                }
                if self.tools.is_none() {
                    // An unset `tools` allows the added tools already. A list of only those would
                    // allow fewer.
                    additions.tools.clear();
                }
                $(if !additions.$key.is_empty() {
                    self.$key.add_entries(additions.$key);
                })*
            }

            /// Replaces `add` with plain keys that have the same effect. A caller can then set a
            /// key without a leftover addition widening it again.
            #[doc(hidden)]
            pub fn inline_additions(&mut self) -> Result<()> {
                let merged = self.with_profile()?;
                let mut additions = std::mem::take(&mut self.add);
                // A plain `deny_commands` adds to the profile's. Copying the merged value, as for
                // the other keys, would list the profile's entries twice.
                self.deny_commands.append(&mut additions.deny_commands);
                $(if !additions.$key.is_empty() {
                    self.$key = merged.$key;
                })*
                Ok(())
            }
        }

        impl fmt::Debug for Additions {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = f.debug_struct("Additions");
                $(if !self.$key.is_empty() {
                    match stringify!($key) {
                        // Values in the environment are often credentials, so only names are shown.
                        "env" => fields.field("env", &self.env.keys()),
                        name => fields.field(name, &self.$key),
                    };
                })*
                fields.finish()
            }
        }
    };
}

additions! {
    lists {
        /// More arguments for `command`.
        args: String,
        /// More host folders and files to show in the sandbox.
        mounts: Mount,
        /// More host programs to make usable in the sandbox.
        toolchains: PathBuf,
        /// More globs of files that the sandbox must not read, or exceptions to them.
        hide: String,
        /// More globs of files that the sandbox must not change, or exceptions to them.
        protect: String,
        /// More host environment variables to copy into the sandbox.
        env_passthrough: String,
        /// More presets and rules for hosts that the sandbox may connect to.
        network: String,
        /// More hosts that the sandbox may not connect to.
        deny_network: String,
        /// More tools that may be called.
        tools: String,
        /// More patterns of commands to refuse.
        deny_commands: String,
        /// More system calls to refuse.
        deny_syscalls: String,
        /// More protections that must be `enforced`.
        require: Protection,
    }
    tables {
        /// More tags. Each replaces an existing tag of the same name.
        labels: String => schema::allow_scalar_values,
        /// More files to create at the start. Each replaces an existing entry for the same path.
        files: FileContent,
        /// More environment variables. Each replaces an existing variable of the same name.
        env: String => schema::allow_scalar_values,
        /// More IP addresses to use instead of DNS. Each replaces an existing address for the same
        /// host name.
        pinned_hosts: String,
        /// More secrets. Each replaces an existing secret of the same name.
        secrets: ScopedSecret,
    }
}

/// A plain key's list or table, to which additions can be appended.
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
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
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

/// The error for a name in `add` that is not one of its keys.
fn not_addable(name: &str, node: &Node, key: &str) -> ParseError {
    if Policy::KEYS.contains(&name) {
        let cause = format!("`{key}` cannot add to `{name}`");
        return ParseError::new(node.line, cause, format!("write `{name}` outside `{key}`"));
    }
    from_node::unknown_key(name, node, &format!("`{key}`"), Additions::KEYS)
}
