//! Reads pip's settings: its files, in the order in which pip reads them, and its variables.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use cagekit_core::Result;
use cagekit_core::host::path_in_variable;

use super::host_settings::{self, HostSettings};

/// The name of the section in which the `PIP_*` environment variables are stored.
const ENV_SECTION: &str = ":env:";

/// pip's settings, keyed by section and name.
#[derive(Default)]
pub(super) struct PipConfig(BTreeMap<(String, String), String>);

impl PipConfig {
    pub(super) fn read(host: &mut HostSettings<'_>) -> Result<Self> {
        let mut config = Self::default();
        let named_file = path_in_variable("PIP_CONFIG_FILE");
        if named_file.as_deref() != Some(Path::new("/dev/null")) {
            let named_text = match &named_file {
                Some(file) => host.read(file)?,
                None => None,
            };
            for file in standard_files(host, named_text.is_some())? {
                config.add_file(&host.read(&file)?.unwrap_or_default());
            }
            config.add_file(&named_text.unwrap_or_default());
        }

        for (name, value) in env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                && let Some(name) = name.strip_prefix("PIP_")
            {
                config.0.insert((ENV_SECTION.to_owned(), normalise_name(name)), value.to_owned());
            }
        }
        Ok(config)
    }

    /// The value that `pip install` would use.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        [ENV_SECTION, "install", "global"].into_iter().find_map(|section| {
            let value = self.0.get(&(section.to_owned(), name.to_owned()))?.trim();
            (!value.is_empty()).then_some(value)
        })
    }

    /// Adds the settings in one file, overriding earlier ones. The format is Python's flavour of
    /// INI, in which a line with a deeper indent continues the previous value.
    fn add_file(&mut self, text: &str) {
        let mut file: BTreeMap<(String, String), String> = BTreeMap::new();
        let mut sections = Vec::new();
        let mut section = "";
        // The key of the previous setting and its indent, in case the next line continues its
        // value.
        let mut previous_key: Option<(usize, (String, String))> = None;
        for line in text.lines() {
            let content = line.trim();
            if content.is_empty() || content.starts_with(['#', ';']) {
                continue;
            }
            let indent = line.len() - line.trim_start().len();
            if let Some((key_indent, key)) = &previous_key
                && indent > *key_indent
            {
                file.entry(key.clone()).or_default().push_str(&format!("\n{content}"));
            } else if let Some((name, _)) =
                content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'))
            {
                section = name;
                sections.push(name);
                previous_key = None;
            } else if let Some((name, value)) = content.split_once(['=', ':']) {
                let key = (section.to_owned(), normalise_name(name.trim()));
                file.insert(key.clone(), value.trim().to_owned());
                previous_key = Some((indent, key));
            }
        }

        // Each section of a file starts with the values in that file's `[DEFAULT]`.
        for ((_, name), value) in file.iter().filter(|((section, _), _)| section == "DEFAULT") {
            for section in &sections {
                self.0.insert(((*section).to_owned(), name.clone()), value.clone());
            }
        }
        self.0.extend(file);
    }
}

/// The system's files, the user's, and the interpreter's. A later one overrides an earlier one. The
/// user's files are skipped if `PIP_CONFIG_FILE` names a file that exists.
fn standard_files(host: &HostSettings<'_>, has_named_file: bool) -> Result<Vec<PathBuf>> {
    let system_folders = path_in_variable("XDG_CONFIG_DIRS").unwrap_or_else(|| "/etc/xdg".into());
    let mut files: Vec<PathBuf> =
        env::split_paths(&system_folders).map(|folder| folder.join("pip/pip.conf")).collect();
    files.push("/etc/pip.conf".into());
    if cfg!(target_os = "macos") {
        files.push("/Library/Application Support/pip/pip.conf".into());
    }

    if !has_named_file {
        files.extend(host_settings::in_home_folder(".pip/pip.conf"));
        if let Some(config_home) = host_settings::path_from("XDG_CONFIG_HOME", ".config") {
            files.push(config_home.join("pip/pip.conf"));
        }
        if cfg!(target_os = "macos") {
            files.extend(host_settings::in_home_folder("Library/Application Support/pip/pip.conf"));
        }
    }

    for name in ["pip", "pip3", "python3"] {
        if let Some(program) = host.program(name)? {
            files.extend(host_settings::prefix_of(&program).map(|prefix| prefix.join("pip.conf")));
            break;
        }
    }
    Ok(files)
}

fn normalise_name(name: &str) -> String {
    name.to_lowercase().replace('_', "-").trim_start_matches("--").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_setting_wins() {
        let mut config = PipConfig::default();
        config.add_file("[global]\nA_a = 1\nb = 2\nc = 3\n[list]\nd = 4\n[install]\nc =\n");
        config.add_file("[install]\r\n  b:\r\n    http://x\r\n# note\r\n\r\n    y=z\r\n  e = 5");
        let found = ["a-a", "b", "c", "d", "e"].map(|name| config.get(name));
        assert_eq!(found, [Some("1"), Some("http://x\ny=z"), Some("3"), None, Some("5")]);
    }

    #[test]
    fn a_section_inherits_the_defaults_of_its_own_file() {
        let mut config = PipConfig::default();
        config.add_file("[DEFAULT]\nc = 4");
        config.add_file("[global]\na = 1\n[DEFAULT]\na = 2\nb = 3");
        assert_eq!(["a", "b", "c"].map(|name| config.get(name)), [Some("1"), Some("3"), None]);
    }
}
