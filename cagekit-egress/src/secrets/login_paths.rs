//! The paths of an origin to which a package login may go.
//!
//! A server that has an index often has accounts too. With the caller's login, a sandbox could read
//! the caller's profile there, or ask for a token.

use percent_encoding::percent_decode_str;

/// How the path of a package's file ends, for every client.
const PACKAGE_ENDINGS: [&str; 11] = [
    ".crate",
    ".egg",
    ".gem",
    ".gemspec.rz",
    ".metadata",
    ".tar.bz2",
    ".tar.gz",
    ".tgz",
    ".whl",
    ".zip",
    "/download",
];

/// Where registries keep their accounts and tokens, below the index's own path.
const ACCOUNT_FOLDERS: [&str; 2] = ["-/", "api/"];

/// The calls in those folders that installing needs.
const LOOKUPS: [&str; 3] = ["-/v1/search", "api/v1/dependencies", "api/v1/crates"];

/// Paths on an index's origin that its downloads come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DownloadPaths {
    start: String,
    /// How they end, where the index says. Otherwise they are named as packages are.
    end: Option<String>,
}

impl DownloadPaths {
    /// The paths like that of one download: in the folder where it leaves the index's own path.
    pub(crate) fn like(sample: &str, index: &str) -> Self {
        let folders = sample.split_inclusive('/').filter(|part| part.ends_with('/'));
        let shared = folders.clone().zip(index.split_inclusive('/')).take_while(|(a, b)| a == b);
        Self { start: folders.take(shared.count() + 1).collect(), end: None }
    }

    /// The paths that a template such as `/files/{crate}/{version}.crate` stands for.
    pub(crate) fn of_template(template: &str) -> Option<Self> {
        let (start, _) = template.split_once('{')?;
        let (_, end) = template.rsplit_once('}')?;
        // A template that could be any path says nothing.
        (start != "/" || !end.is_empty())
            .then(|| Self { start: start.into(), end: Some(end.into()) })
    }

    /// For an index that showed no download on its own origin: package files in the top folder of
    /// its path. An index such as `/simple/` has its files beside that.
    fn near(index: &str) -> Self {
        let folders = index.split_inclusive('/');
        let count = if folders.clone().count() > 2 { 2 } else { 1 };
        Self { start: folders.take(count).collect(), end: None }
    }

    fn covers(&self, path: &str) -> bool {
        let ends_well = match &self.end {
            Some(end) => path.ends_with(end),
            None => is_package_file(path),
        };
        ends_well && decoded(&self.start).is_some_and(|start| path.starts_with(&start))
    }
}

/// The paths of one index and of its downloads.
#[derive(Debug)]
pub(crate) struct LoginPaths {
    /// It starts and ends with a slash.
    pub(crate) index: String,
    downloads: DownloadPaths,
}

impl LoginPaths {
    pub(crate) fn new(index: &str, downloads: Option<DownloadPaths>) -> Self {
        let downloads = downloads.unwrap_or_else(|| DownloadPaths::near(index));
        Self { index: index.to_owned(), downloads }
    }

    /// Whether a request for this path, as it was sent, may have the login.
    pub(crate) fn covers(&self, sent: &str) -> bool {
        let (Some(path), Some(index)) = (decoded(sent), decoded(&self.index)) else { return false };
        match path.strip_prefix(&index) {
            Some(below) if is_account_call(below) => {
                // Only the index itself can say that its downloads are among those calls.
                self.downloads.start.len() > self.index.len() && self.downloads.covers(&path)
            }
            Some(_) => true,
            None => index.strip_suffix('/') == Some(&path) || self.downloads.covers(&path),
        }
    }
}

pub(crate) fn is_package_file(path: &str) -> bool {
    PACKAGE_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

fn is_account_call(below_index: &str) -> bool {
    let path = below_index.to_ascii_lowercase();
    // A project may be called `api`, and then has a page and files there.
    let is_in_folder =
        ACCOUNT_FOLDERS.iter().any(|folder| path.starts_with(folder) && path != *folder);
    let is_lookup = LOOKUPS.contains(&path.as_str())
        || (path.starts_with("-/package/") && path.ends_with("/dist-tags"));
    // A server may take the ending of `api/v1/api_key.zip` for the format of its answer.
    let is_projects_file =
        path.starts_with("api/") && !path.starts_with("api/v") && is_package_file(&path);
    is_in_folder && !is_lookup && !is_projects_file
}

/// A path with its escapes undone. There is none if a server could take it for another path.
fn decoded(path: &str) -> Option<String> {
    let decoded = percent_decode_str(path).decode_utf8().ok()?;
    let is_ambiguous = decoded.contains(|c: char| c.is_control() || "%;?#\\".contains(c))
        || decoded.contains("//")
        || decoded.split('/').any(|part| matches!(part.trim(), "." | ".."));
    (!is_ambiguous).then(|| decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_covers(paths: &LoginPaths, covered: &str, not_covered: &str) {
        for path in covered.split_whitespace() {
            assert!(paths.covers(path), "{path}");
        }
        for path in not_covered.split_whitespace() {
            assert!(!paths.covers(path), "{path}");
        }
    }

    #[test]
    fn a_login_goes_to_the_index_and_its_downloads() {
        let downloads = DownloadPaths::like("/team/files/ab/cd/six-1.whl", "/team/simple/");
        assert_covers(
            &LoginPaths::new("/team/simple/", Some(downloads)),
            "/team/simple /team/simple/ /team/simple/api/ /team/files/0/a%2B1.whl.metadata",
            "/ /api/me /api/me.whl /team/simple2/ /team/files/me /team/other/a.whl /team/simple/../x
             /team/simple/%2e%2e/x /team/simple/%252e%252e/x /team/simple/..;/x /team/simple/..%5cx
             /team/files/me%3F.whl /team/files/me;.whl /team/simple//x",
        );
    }

    #[test]
    fn an_index_at_the_top_keeps_its_accounts_apart() {
        assert_covers(
            &LoginPaths::new("/", None),
            "/ms /@team%2fa /api /api/-/api-1.tgz /-/package/a/dist-tags /api/v1/dependencies",
            "/-/whoami /-/npm/v1/tokens /%2d/whoami /api/me /API/v1/api_key /api/v1/api_key.zip
             /-/npm/v1/tokens/download",
        );
    }

    #[test]
    fn downloads_are_where_the_template_or_the_index_says() {
        let template = DownloadPaths::of_template("/dl/{crate}/{version}");
        assert_covers(&LoginPaths::new("/index/", template), "/dl/a/1", "/me /a.crate");
        let template = DownloadPaths::of_template("/api/v1/crates/{crate}/{version}/download");
        assert_covers(
            &LoginPaths::new("/", template),
            "/api/v1/crates/a/1/download",
            "/api/v1/me/download",
        );
        assert_eq!(DownloadPaths::of_template("/{crate}"), None);
        assert_covers(&LoginPaths::new("/simple/", None), "/packages/a.whl", "/packages/");
        assert_covers(&LoginPaths::new("/team/simple/", None), "/team/x/a.whl", "/other/a.whl");
    }
}
