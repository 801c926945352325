//! Filters a repository's config down to the settings that cannot make the host's git run anything.

use std::collections::HashSet;

use super::config::{self, Setting};

/// The settings to keep. Git needs them to read a repository, or they only name its user, remotes
/// and upstream branches.
const HARMLESS_SETTINGS: &[&str] = &[
    "branch.merge",
    "branch.remote",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "remote.fetch",
    "remote.url",
    "user.email",
    "user.name",
];

/// The maximum length of a value or a subsection.
const MAX_TEXT_BYTES: usize = 1024;

const NETWORK_SCHEMES: [&str; 4] = ["https://", "http://", "ssh://", "git://"];

/// Returns a config file with only its harmless settings, and whether nothing was dropped.
pub(in crate::policy::guards) fn harmless_config(text: &[u8]) -> (Vec<u8>, bool) {
    let mut settings = config::parse(text);
    let original_count = settings.len();
    settings.retain(is_harmless);

    // Drop references to a remote that has no URL, because git would treat its name as a local
    // path.
    let with_url = settings.iter().filter(|setting| setting.name == "remote.url");
    let remotes: HashSet<_> = with_url.filter_map(|setting| setting.subsection.clone()).collect();
    settings.retain(|setting| match setting.name.as_str() {
        "remote.fetch" => setting.subsection.as_ref().is_some_and(|name| remotes.contains(name)),
        "branch.remote" => setting.value == b"." || remotes.contains(setting.value.as_slice()),
        _ => true,
    });
    (config::write(&settings), settings.len() == original_count)
}

fn is_harmless(setting: &Setting) -> bool {
    let is_plain = |text: &[u8]| {
        text.len() <= MAX_TEXT_BYTES
            && !text.starts_with(b"-")
            && !text.iter().any(|byte| byte.is_ascii_control() || matches!(byte, b'"' | b'\\'))
    };
    let value = setting.value.as_slice();
    // Allow only remotes on a network. A push to a local path would run that repository's hooks,
    // which the sandbox may have written.
    let is_allowed_value = setting.name != "remote.url" || is_network_url(value);
    HARMLESS_SETTINGS.contains(&setting.name.as_str())
        && is_allowed_value
        && is_plain(value)
        && setting.subsection.as_deref().is_none_or(is_plain)
}

fn is_network_url(url: &[u8]) -> bool {
    // Git treats `git@host:path` as a local path if a slash comes before the colon.
    let separator = url.iter().find(|byte| matches!(byte, b':' | b'/'));
    NETWORK_SCHEMES.iter().any(|scheme| url.starts_with(scheme.as_bytes()))
        || (url.starts_with(b"git@") && separator == Some(&b':'))
}
