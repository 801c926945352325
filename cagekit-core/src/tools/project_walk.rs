//! Walks a folder as git and ripgrep do, leaving out what its ignore files name.
//!
//! The walk lists one folder at a time, so it never enters an ignored one. The ignore files are the
//! sandbox's, so their size is bounded. Rules beyond that bound are dropped, which only shows more.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::ToolContext;
use crate::{Error, FileInfo, FileKind, Files, Listing, MAX_LISTING, Result, SKIPPED_NAMES};

/// The ignore files that a folder can have. A later one overrides an earlier one.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 64 * 1024;
/// The most bytes of ignore files that one walk reads.
const MAX_RULE_BYTES: u64 = 256 * 1024;
/// The most bytes of paths that one walk keeps.
const MAX_PATH_BYTES: usize = 32 << 20;
const MAX_UNLISTED: usize = 16;

/// What a walk found. The paths are relative to the walked folder.
#[derive(Default)]
pub(super) struct Project {
    pub(super) listing: Listing,
    /// The files and folders that were left out. What is inside such a folder is not named.
    pub(super) ignored: BTreeSet<String>,
}

/// Lists everything below `path` that is not ignored. If `path` is itself ignored, the caller has
/// asked for it, and no ignore file applies.
pub(super) async fn walk(sandbox: &ToolContext, path: &str) -> Result<Project> {
    let mut walker = Walker { files: sandbox.files(), rule_bytes_left: MAX_RULE_BYTES };
    let timeout = sandbox.policy().call_timeout;
    match tokio::time::timeout(timeout.duration(), walker.walk(path)).await {
        Ok(result) => result,
        Err(_) => {
            let cause = format!("listing the folder took over {timeout}");
            Err(Error::exhausted(cause, "name a smaller folder"))
        }
    }
}

/// The rules of one folder's ignore files.
struct FolderRules {
    /// How many bytes of a path to skip, to make it relative to that folder.
    prefix_length: usize,
    matcher: Gitignore,
}

/// The rules that apply in a folder, outermost first.
#[derive(Clone, Default)]
struct Rules(Vec<Arc<FolderRules>>);

impl Rules {
    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        if SKIPPED_NAMES.contains(&name) {
            return true;
        }
        let mut verdicts = self.0.iter().rev().map(|rules| {
            rules.matcher.matched(path.get(rules.prefix_length..).unwrap_or(name), is_folder)
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

struct Walker<'a> {
    files: Files<'a>,
    rule_bytes_left: u64,
}

fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

impl Walker<'_> {
    async fn walk(&mut self, path: &str) -> Result<Project> {
        let (root, root_rules) = self.enter_from_above(path).await;
        if root_rules.is_none() {
            self.rule_bytes_left = 0;
        }
        let root_length = join(&root, "").len();
        let relative = |path: &str| path.get(root_length..).unwrap_or_default().to_owned();

        let mut project = Project::default();
        let mut path_bytes = 0;
        let mut pending = VecDeque::from([(root.clone(), root_rules.unwrap_or_default())]);
        'walk: while let Some((folder, mut rules)) = pending.pop_front() {
            let listed = self.files.list(if folder == root { path } else { &folder }).await;
            let entries = match listed {
                Ok(entries) => entries,
                Err(Error::File(error)) if folder != root && error.code() == "ENOENT" => continue,
                Err(Error::File(_) | Error::InvalidArgument { .. }) if folder != root => {
                    project.note_unlisted(relative(&folder));
                    continue;
                }
                Err(error) => return Err(error),
            };
            if !entries.unlisted.is_empty() {
                project.note_unlisted(relative(&folder));
            }
            project.listing.truncated |= entries.truncated;
            let has = |name: &str| entries.iter().any(|entry| entry.path == name);
            self.add_rules(&folder, has, &mut rules).await;

            for entry in entries {
                // A listing of the workspace spells the name `~` as `./~`.
                let full_path = join(&folder, entry.path.trim_start_matches("./"));
                path_bytes += full_path.len();
                if project.listing.len() == MAX_LISTING || path_bytes > MAX_PATH_BYTES {
                    project.listing.truncated = true;
                    break 'walk;
                }

                let is_folder = entry.kind == FileKind::Directory;
                if rules.ignores(&full_path, is_folder) {
                    project.ignored.insert(relative(&full_path));
                    continue;
                }
                project.listing.entries.push(FileInfo { path: relative(&full_path), ..entry });
                if is_folder {
                    pending.push_back((full_path, rules.clone()));
                }
            }
        }
        project.listing.entries.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
        Ok(project)
    }

    /// Goes down to `path` from where it starts, and collects the rules on the way. Returns the path
    /// in the spelling that those rules expect, and no rules if they ignore that very folder.
    async fn enter_from_above(&mut self, path: &str) -> (String, Option<Rules>) {
        let mut names = path.split('/').peekable();
        let mut folder = match names.next_if(|first| matches!(*first, "" | "~")) {
            Some("") => "/".to_owned(),
            Some(home) => home.to_owned(),
            None => ".".to_owned(),
        };

        let mut rules = Some(Rules::default());
        for name in names.filter(|name| !matches!(*name, "" | ".")) {
            let below = join(&folder, name);
            if let Some(found) = &mut rules {
                let is_repository = self.files.lstat(&join(&folder, ".git")).await.is_ok();
                self.add_rules(&folder, |name| name != ".git" || is_repository, found).await;
                if name == ".." {
                    *found = Rules::default();
                } else if found.ignores(&below, true) {
                    rules = None;
                }
            }
            folder = below;
        }
        (folder, rules)
    }

    /// Adds the rules of the ignore files in `folder`. `has` says whether it may have an entry.
    async fn add_rules(&mut self, folder: &str, has: impl Fn(&str) -> bool, rules: &mut Rules) {
        // The rules of an outer repository do not reach into a nested one.
        if has(".git") {
            *rules = Rules::default();
        }

        let mut text = String::new();
        for file in IGNORE_FILES {
            let limit = self.rule_bytes_left.min(MAX_IGNORE_FILE_BYTES);
            if limit > 0
                && has(file.split('/').next().unwrap_or(file))
                && let Ok(bytes) = self.files.read_range(&join(folder, file), 0, limit).await
            {
                self.rule_bytes_left -= bytes.len() as u64;
                // The last line of a file that was cut may be half of a pattern.
                if (bytes.len() as u64) < limit {
                    text += String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}');
                    text.push('\n');
                }
            }
        }

        if !text.is_empty()
            && let Ok(Ok(matcher)) = tokio::task::spawn_blocking(move || compile(&text)).await
        {
            rules.0.push(Arc::new(FolderRules { prefix_length: join(folder, "").len(), matcher }));
        }
    }
}

fn compile(text: &str) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(".");
    for line in text.lines() {
        // Git too passes over a line that it cannot read.
        let _ = builder.add_line(None, line);
    }
    builder.build()
}

impl Project {
    fn note_unlisted(&mut self, folder: String) {
        self.listing.truncated = true;
        if self.listing.unlisted.len() < MAX_UNLISTED {
            self.listing.unlisted.push(folder);
        }
    }
}
