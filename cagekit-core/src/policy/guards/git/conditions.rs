//! Evaluates the conditions of the `includeIf` sections in the caller's config, as git would in the
//! sandbox's project.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::{GitFolders, PATH_LABEL, caller, config, git_folders_of};
use crate::Result;
use crate::host::WritableGrants;

/// Whether a conditional include applies.
pub(super) enum Applies {
    Yes,
    No,
    /// Git in the sandbox has to decide. The include applies if any of these conditions holds there.
    If(Vec<String>),
}

/// The host folder that the sandbox works in.
pub(super) struct Project<'a> {
    /// The real path on the host.
    source: &'a Path,
    /// The path in the sandbox.
    target: &'a Path,
    writable: &'a WritableGrants,
    /// The repository is looked up only when a condition needs it.
    folders: OnceCell<Result<GitFolders>>,
}

impl<'a> Project<'a> {
    pub(super) fn new(source: &'a Path, target: &'a Path, writable: &'a WritableGrants) -> Self {
        Self { source, target, writable, folders: OnceCell::new() }
    }

    /// Evaluates a condition that stands in the config file `file`.
    pub(super) fn evaluate(&self, condition: &str, file: &Path) -> Result<Applies> {
        match condition.split_once(':') {
            Some((keyword @ ("gitdir" | "gitdir/i"), pattern)) => {
                self.evaluate_git_dir(keyword, pattern, file)
            }
            // The branch may change while the sandbox runs.
            Some(("onbranch", _)) => Ok(Applies::If(vec![condition.to_owned()])),
            Some(("hasconfig", test)) => match test.strip_prefix("remote.*.url:") {
                Some(pattern) if self.has_remote(pattern)? => Ok(Applies::Yes),
                _ => Ok(Applies::No),
            },
            _ => Ok(Applies::No),
        }
    }

    fn evaluate_git_dir(&self, keyword: &str, pattern: &str, file: &Path) -> Result<Applies> {
        let written = self.absolute_pattern(pattern, file)?;
        let resolved = self.with_symlinks_resolved(&written)?;
        let git_dir = &self.folders()?.git_dir;
        for pattern in [&written, &resolved] {
            if matches(&pattern.to_string_lossy(), git_dir, keyword == "gitdir/i") {
                return Ok(Applies::Yes);
            }
        }

        // The project may be a folder of repositories, some of which match. In bare mode they keep
        // their paths on the host.
        let Ok(relative) = resolved.strip_prefix(self.source) else { return Ok(Applies::No) };
        let mut conditions = Vec::new();
        for top in [self.target, self.source] {
            conditions.push(format!("{keyword}:{}", top.join(relative).to_string_lossy()));
        }
        conditions.dedup();
        Ok(Applies::If(conditions))
    }

    /// Completes a `gitdir` pattern by git's rules, so that it can be matched against a whole path.
    fn absolute_pattern(&self, pattern: &str, file: &Path) -> Result<PathBuf> {
        let mut path = match pattern.strip_prefix("./") {
            Some(rest) => file.parent().unwrap_or(file).join(rest),
            // Joining keeps an absolute path as it is.
            None => Path::new("**").join(caller::expand(Path::new(pattern), self.writable)?),
        };
        if pattern.ends_with('/') {
            path.push("**");
        }
        Ok(path)
    }

    /// Resolves the symlinks in the folders before a pattern's first wildcard. Git matches the path
    /// by which the user came to the project as well as the real one, and only the real one is known
    /// here.
    fn with_symlinks_resolved(&self, pattern: &Path) -> Result<PathBuf> {
        let is_literal = |path: &&Path| !path.to_string_lossy().contains(['*', '?', '[', '\\']);
        if let Some(prefix) = pattern.ancestors().find(is_literal)
            && prefix.is_absolute()
            && let Ok(rest) = pattern.strip_prefix(prefix)
            && let Some(found) = self.writable.find_via_any_symlinks(PATH_LABEL, prefix)?
        {
            return Ok(found.real.join(rest).components().collect());
        }
        Ok(pattern.to_owned())
    }

    fn has_remote(&self, pattern: &str) -> Result<bool> {
        let file = self.folders()?.common_dir.join("config");
        let text = self.writable.read(PATH_LABEL, &file)?.unwrap_or_default();
        let Some(matcher) = matcher(pattern, false) else { return Ok(false) };
        Ok(config::parse(&text).iter().any(|setting| {
            setting.name == "remote.url" && matcher.is_match(setting.value_as_path())
        }))
    }

    fn folders(&self) -> Result<&GitFolders> {
        self.folders.get_or_init(|| self.find_folders()).as_ref().map_err(Clone::clone)
    }

    /// Finds the repository around the project. If there is none, returns the one that `git init`
    /// would make.
    fn find_folders(&self) -> Result<GitFolders> {
        for tree in self.source.ancestors() {
            if let Some(mut folders) = git_folders_of(tree, self.writable)?
                && let Some(found) =
                    self.writable.find_via_any_symlinks(PATH_LABEL, &folders.git_dir)?
            {
                folders.git_dir = found.real;
                return Ok(folders);
            }
        }
        let git_dir = self.source.join(".git");
        Ok(GitFolders { git_dir: git_dir.clone(), common_dir: git_dir })
    }
}

fn matches(pattern: &str, path: &Path, ignores_case: bool) -> bool {
    matcher(pattern, ignores_case).is_some_and(|matcher| matcher.is_match(path))
}

/// Compiles one of git's patterns. Returns `None` for a malformed one, which matches nothing.
fn matcher(pattern: &str, ignores_case: bool) -> Option<globset::GlobMatcher> {
    // Braces are ordinary characters to git.
    let pattern = pattern.replace('{', r"\{").replace('}', r"\}");
    let mut builder = GlobBuilder::new(&pattern);
    builder.literal_separator(true).backslash_escape(true).case_insensitive(ignores_case);
    Some(builder.build().ok()?.compile_matcher())
}
