//! Walks a folder as git and ripgrep do, leaving out what its ignore files name.
//!
//! The walk lists one folder at a time, so it never enters an ignored one. The ignore files are the
//! sandbox's, so their size is bounded. Rules beyond that bound are dropped, which only shows more.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::ToolContext;
use crate::{Error, FileInfo, FileKind, Files, Listing, MAX_LISTING, Result, SKIPPED_NAMES};

/// The ignore files that a folder can have. A later one overrides an earlier one.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 64 * 1024;
/// The most bytes of ignore files that one walk reads.
const MAX_RULE_BYTES: u64 = 256 * 1024;
/// The most rules in one walk that need a regular expression, and in one matcher. The memory that a
/// matcher takes grows with the square of their number, and doubles with each wildcard in one.
const MAX_PATTERNS: usize = 256;
const MAX_PATTERNS_TOGETHER: usize = 16;
const MAX_WILDCARDS: usize = 8;
const MAX_PATTERN_BYTES: usize = 128;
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
/// asked for it, and no ignore file applies. After `time_limit`, the listing is marked as truncated.
pub(super) async fn walk(
    sandbox: &ToolContext,
    path: &str,
    time_limit: Duration,
) -> Result<Project> {
    let mut walker = Walker {
        files: sandbox.files(),
        rule_bytes_left: MAX_RULE_BYTES,
        patterns_left: MAX_PATTERNS,
    };
    let mut project = Project::default();
    match tokio::time::timeout(time_limit, walker.walk(path, &mut project)).await {
        Ok(result) => result?,
        Err(_) => project.listing.truncated = true,
    }
    project.listing.entries.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    Ok(project)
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
    patterns_left: usize,
}

fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

impl Walker<'_> {
    async fn walk(&mut self, path: &str, project: &mut Project) -> Result<()> {
        let (root, root_rules) = self.enter_from_above(path).await;
        if root_rules.is_none() {
            self.rule_bytes_left = 0;
        }
        let root_length = join(&root, "").len();
        let relative = |path: &str| path.get(root_length..).unwrap_or_default().to_owned();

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
                // Matching takes time, in which other tasks and the time limit must get their turn.
                tokio::task::coop::consume_budget().await;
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
        Ok(())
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

        for group in self.affordable_groups(&text) {
            if let Ok(Ok(matcher)) = tokio::task::spawn_blocking(move || compile(&group)).await {
                let prefix_length = join(folder, "").len();
                rules.0.push(Arc::new(FolderRules { prefix_length, matcher }));
            }
        }
    }

    /// Splits rules into groups that are cheap to match. If one is too costly, none of them counts:
    /// it might be an exception, without which the others would hide too much.
    fn affordable_groups(&mut self, text: &str) -> Vec<String> {
        let mut groups: Vec<String> = Vec::new();
        let mut pattern_count = 0;
        for rule in text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty()) {
            let wildcards = rule.replace("**", "*").matches(['*', '?', '[', '{']).count();
            // A rule such as `[Dd]ebug[Pp]ublic` has many classes, which cost little without a star.
            let is_complex = wildcards > MAX_WILDCARDS && rule.contains(['*', '{']);
            let extension = rule.trim_start_matches('!').strip_prefix("*.");
            let is_plain = extension.is_some_and(|name| name.chars().all(char::is_alphanumeric));
            let is_pattern = wildcards > 0 && !is_plain;
            pattern_count += usize::from(is_pattern);
            let is_costly = is_complex || is_pattern && rule.len() > MAX_PATTERN_BYTES;
            if is_costly || pattern_count > self.patterns_left {
                return Vec::new();
            }

            let is_full = is_pattern && pattern_count.is_multiple_of(MAX_PATTERNS_TOGETHER);
            match groups.last_mut() {
                Some(group) if !is_full => *group += &format!("\n{rule}"),
                _ => groups.push(rule.to_owned()),
            }
        }
        self.patterns_left -= pattern_count;
        groups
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
