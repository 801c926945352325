//! The settings of a repository that make the host's git run nothing.

use super::config::{self, Setting};

/// Git needs these to read a repository, or they only say whom and where it belongs to.
const HARMLESS: &[&str] = &[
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

const MAX_TEXT_BYTES: usize = 1024;

const NETWORK_SCHEMES: [&str; 5] = ["https://", "http://", "ssh://", "git://", "git@"];

/// The text of a config file with only its harmless settings, and whether those were all it had.
pub(in crate::policy::guards) fn harmless_config(text: &[u8]) -> (Vec<u8>, bool) {
    let mut settings = config::parse(text);
    let count = settings.len();
    settings.retain(is_harmless);
    (config::write(&settings), settings.len() == count)
}

fn is_harmless(setting: &Setting) -> bool {
    let is_plain = |text: &[u8]| {
        text.len() <= MAX_TEXT_BYTES
            && !text.starts_with(b"-")
            && !text.iter().any(|byte| byte.is_ascii_control() || matches!(byte, b'"' | b'\\'))
    };
    let value = setting.value.as_slice();
    let is_allowed_value = match setting.name.as_str() {
        // A path would lead a push to a repository with hooks of the sandbox's making.
        "remote.url" => NETWORK_SCHEMES.iter().any(|scheme| value.starts_with(scheme.as_bytes())),
        // Only a remote's name is taken here, though git takes a path or a URL too.
        "branch.remote" => !value.iter().any(|byte| matches!(byte, b'/' | b':' | b'~')),
        _ => true,
    };
    HARMLESS.contains(&setting.name.as_str())
        && is_allowed_value
        && is_plain(value)
        && setting.subsection.as_deref().is_none_or(is_plain)
}
