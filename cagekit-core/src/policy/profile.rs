//! The `profile` and `profiles` keys.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::Policy;
use super::parse::document::{Node, Problem, Value};
use super::parse::from_node::{self, FromNode};
use crate::text::{quoted, suggest};
use crate::{Error, Result};

impl Policy {
    /// The policy with the user's own profiles filled in, and the built-in one that they end at.
    pub(super) fn with_own_profiles(&self) -> Result<(Cow<'_, Self>, Option<Self>)> {
        if let Some((name, _)) = self.profiles.iter().find(|(_, one)| !one.profiles.is_empty()) {
            let cause = format!("the profile {} has `profiles` of its own", quoted(name));
            return Err(Error::config(cause, "move them to the top of the policy"));
        }
        let (mut policy, mut used) = (Cow::Borrowed(self), BTreeSet::new());
        let mut next = self.profile.as_deref();
        while let Some(name) = next {
            // Met again, a name means the built-in profile, so that one's own can extend it.
            let Some(profile) = self.profiles.get(name).filter(|_| used.insert(name)) else {
                return Ok((policy, Some(self.built_in(name)?)));
            };
            policy = Cow::Owned(policy.into_owned().over(profile));
            next = profile.profile.as_deref();
        }
        Ok((policy, None))
    }

    /// The policy with its profile's keys filled in, and `add` applied to them.
    pub fn with_profile(&self) -> Result<Self> {
        let (own, built_in) = self.with_own_profiles()?;
        let mut whole = own.into_owned();
        if let Some(profile) = built_in {
            whole = whole.over(&profile);
        }
        whole.apply_additions();
        Ok(whole)
    }

    /// Whether the user wrote `protect` or added to it, and not only a built-in profile.
    #[doc(hidden)]
    pub fn has_own_protect(&self) -> Result<bool> {
        let (own, _) = self.with_own_profiles()?;
        Ok(own.protect.is_some() || !own.add.protect.is_empty())
    }

    /// Takes from `base` each key that is unset here, with what `base` adds to it. `deny_commands`
    /// has the entries of both, and so has a `protect` that is only exceptions.
    #[must_use]
    pub fn over(mut self, base: &Self) -> Self {
        let denied = base.deny_commands.iter().chain(&base.add.deny_commands);
        self.deny_commands.splice(..0, denied.cloned());
        if let Some(own) = &mut self.protect
            && !own.is_empty()
            && own.iter().all(|glob| glob.starts_with('!'))
        {
            if base.add.protect.is_empty() {
                own.splice(..0, base.protect.iter().flatten().cloned());
            } else {
                // An exception lifts only the globs before it, so it has to follow those additions.
                self.add.protect.splice(..0, std::mem::take(own));
                self.protect = None;
            }
        }
        self.origins.extend(&base.origins);
        let additions = self.additions_over(base);
        self.fill_from(base);
        self.add = additions;
        self
    }

    fn built_in(&self, name: &str) -> Result<Self> {
        let built_in = Self::from_toml(include_str!("profiles.toml"))?.profiles;
        let extended = |profile: Self| {
            let base = profile.profile.as_ref().and_then(|name| built_in.get(name));
            base.into_iter().fold(profile, Self::over)
        };
        built_in.get(name).cloned().map(extended).ok_or_else(|| {
            if self.profiles.contains_key(name) {
                let cause = format!("the profile {} extends itself", quoted(name));
                return Error::config(cause, "take `profile` out of one profile of the loop");
            }
            let known = built_in.keys().chain(self.profiles.keys()).map(String::as_str);
            Error::config(format!("unknown profile {}", quoted(name)), suggest(name, known))
        })
    }
}

impl FromNode for BTreeMap<String, Policy> {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        from_node::table(node, key, |node, key| match node.value {
            Value::Table(_) => {
                Policy::from_document(node).map_err(|problem| problem.within(&format!("`{key}`")))
            }
            _ => Err(from_node::wrong_type(&node, key, "a table of keys and values")),
        })
    }
}
