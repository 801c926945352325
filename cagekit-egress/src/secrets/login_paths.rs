//! Decides which paths of an origin may be sent a package index's login.
//!
//! A server that hosts an index often manages accounts too. If the login went to every path, a
//! sandbox could read the caller's profile there, or ask for a token.

use percent_encoding::percent_decode_str;

/// The endings of the paths of package files, which may lie outside their index's own path.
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

/// The endings of the files of Go and Maven that have checksums. These lie below their index's path.
const ARTIFACT_ENDINGS: [&str; 7] = [".aar", ".ear", ".jar", ".mod", ".module", ".pom", ".war"];

/// The folders, below an index's own path, where registries have their account and token endpoints.
const ACCOUNT_FOLDERS: [&str; 2] = ["-/", "api/"];

/// The endpoints in those folders that installing a package needs.
const INSTALL_ENDPOINTS: [&str; 3] = ["-/v1/search", "api/v1/dependencies", "api/v1/crates"];

/// The paths on an index's origin that its downloads come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DownloadPaths {
    prefix: String,
    /// How the paths end, if the index says so. Otherwise they must end as a package file does.
    suffix: Option<String>,
}

impl DownloadPaths {
    /// Generalises from the path of one download. The prefix is the folders that it shares with the
    /// index's path, and the first folder in which it differs.
    pub(crate) fn from_sample(sample: &str, index: &str) -> Self {
        let folders = sample.split_inclusive('/').filter(|part| part.ends_with('/'));
        let common = folders.clone().zip(index.split_inclusive('/')).take_while(|(a, b)| a == b);
        Self { prefix: folders.take(common.count() + 1).collect(), suffix: None }
    }

    /// The paths for an index that has all its files below its own path.
    pub(crate) fn below(index: &str) -> Self {
        Self { prefix: index.into(), suffix: None }
    }

    /// The paths that a template such as `/files/{crate}/{version}.crate` stands for.
    pub(crate) fn from_template(template: &str) -> Option<Self> {
        let (prefix, _) = template.split_once('{')?;
        let (_, suffix) = template.rsplit_once('}')?;
        // Ignore a template that would match every path.
        if prefix == "/" && suffix.is_empty() {
            return None;
        }
        Some(Self { prefix: prefix.into(), suffix: Some(suffix.into()) })
    }

    /// The fallback for an index that showed no download on its own origin: package files in the
    /// top folder of its path. An index with a single folder, such as `/simple/`, keeps its files
    /// beside that folder, so its prefix is `/`.
    fn fallback_for(index: &str) -> Self {
        let folders = index.split_inclusive('/');
        // The first part is the root, `/`. So two parts are the root and the top folder, and one
        // part is the root alone.
        let count = if folders.clone().count() > 2 { 2 } else { 1 };
        Self { prefix: folders.take(count).collect(), suffix: None }
    }

    fn covers(&self, path: &str) -> bool {
        let has_suffix = match &self.suffix {
            Some(suffix) => path.ends_with(suffix),
            None => is_package_file(path),
        };
        has_suffix && decode_path(&self.prefix).is_some_and(|prefix| path.starts_with(&prefix))
    }
}

/// The paths of one index and of its downloads.
#[derive(Debug)]
pub(crate) struct LoginPaths {
    /// The index's path, which starts and ends with a slash.
    pub(crate) index: String,
    downloads: DownloadPaths,
}

impl LoginPaths {
    pub(crate) fn new(index: &str, downloads: Option<DownloadPaths>) -> Self {
        let downloads = downloads.unwrap_or_else(|| DownloadPaths::fallback_for(index));
        Self { index: index.to_owned(), downloads }
    }

    /// Whether a request for this path, still percent-encoded, may be sent the login.
    pub(crate) fn covers(&self, raw_path: &str) -> bool {
        let Some(path) = decode_path(raw_path) else { return false };
        let Some(index) = decode_path(&self.index) else { return false };
        match path.strip_prefix(&index) {
            Some(relative_path) if is_account_endpoint(relative_path) => {
                // Among the account endpoints, allow downloads only if the index itself pointed
                // there.
                self.downloads.prefix.len() > self.index.len() && self.downloads.covers(&path)
            }
            Some(_) => true,
            None => index.strip_suffix('/') == Some(&path) || self.downloads.covers(&path),
        }
    }
}

/// Whether a client would notice any change to the file at this path.
pub(crate) fn has_checksum(path: &str) -> bool {
    is_package_file(path) || ARTIFACT_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

fn is_package_file(path: &str) -> bool {
    PACKAGE_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

/// Whether a path, relative to the index, may be an account or token endpoint.
fn is_account_endpoint(relative_path: &str) -> bool {
    let path = relative_path.to_ascii_lowercase();
    // The folder itself does not count, because it may be the page of a project named `api`.
    let is_in_folder =
        ACCOUNT_FOLDERS.iter().any(|folder| path.starts_with(folder) && path != *folder);
    let is_for_installing = INSTALL_ENDPOINTS.contains(&path.as_str())
        || (path.starts_with("-/package/") && path.ends_with("/dist-tags"));
    // That project's files do not count either. Paths under `api/v` still do, because a server may
    // read the ending of `api/v1/api_key.zip` as the format of its response.
    let is_project_file =
        path.starts_with("api/") && !path.starts_with("api/v") && is_package_file(&path);
    is_in_folder && !is_for_installing && !is_project_file
}

/// Percent-decodes a path. Returns `None` if a server could interpret it as a different path.
fn decode_path(path: &str) -> Option<String> {
    let decoded = percent_decode_str(path).decode_utf8().ok()?;
    let is_ambiguous = decoded.contains(|c: char| c.is_control() || "%;?#\\".contains(c))
        || decoded.contains("//")
        || decoded.split('/').any(|part| matches!(part.trim(), "." | ".."));
    if is_ambiguous { None } else { Some(decoded.into_owned()) }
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
        let downloads = DownloadPaths::from_sample("/team/files/ab/cd/six-1.whl", "/team/simple/");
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
        let template = DownloadPaths::from_template("/dl/{crate}/{version}");
        assert_covers(&LoginPaths::new("/index/", template), "/dl/a/1", "/me /a.crate");
        let template = DownloadPaths::from_template("/api/v1/crates/{crate}/{version}/download");
        assert_covers(
            &LoginPaths::new("/", template),
            "/api/v1/crates/a/1/download",
            "/api/v1/me/download",
        );
        assert_eq!(DownloadPaths::from_template("/{crate}"), None);
        assert_covers(&LoginPaths::new("/simple/", None), "/packages/a.whl", "/packages/");
        assert_covers(&LoginPaths::new("/team/simple/", None), "/team/x/a.whl", "/other/a.whl");
    }
}
