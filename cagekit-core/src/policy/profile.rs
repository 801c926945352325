//! The `profile` and `profiles` keys.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::Policy;
use super::document::{Node, Problem, Value};
use super::read::{self, FromNode};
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

    /// The policy with its profile's keys filled in.
    pub fn with_profile(&self) -> Result<Self> {
        let (own, built_in) = self.with_own_profiles()?;
        Ok(built_in.iter().fold(own.into_owned(), Self::over))
    }

    /// Takes from `base` each key that is unset here. `deny_commands` has the entries of both, and
    /// so has a `protect` that is only exceptions.
    #[must_use]
    pub fn over(mut self, base: &Self) -> Self {
        self.deny_commands.splice(..0, base.deny_commands.iter().cloned());
        if let (Some(own), Some(inherited)) = (&mut self.protect, &base.protect)
            && !own.is_empty()
            && own.iter().all(|glob| glob.starts_with('!'))
        {
            own.splice(..0, inherited.iter().cloned());
        }
        self.origins.extend(&base.origins);
        self.fill_from(base);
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
        read::table(node, key, |node, key| match node.value {
            Value::Table(_) => {
                Policy::from_document(node).map_err(|problem| problem.within(&format!("`{key}`")))
            }
            _ => Err(read::wrong_type(&node, key, "a table of keys and values")),
        })
    }
}
