//! Collects the files that make up git's settings in a sandbox, before they are written.

use std::collections::BTreeMap;

pub(super) const CONFIG_NAME: &str = "gitconfig";

/// The files that make up the settings.
pub(super) struct GitSettings {
    /// The folder of the files, as programs in the sandbox name it.
    pub(super) folder: String,
    /// The content of each file, by its name.
    pub(super) files: BTreeMap<String, Vec<u8>>,
    /// The user's own ignore patterns and attributes, with which every such file starts.
    pub(super) ignore: Vec<u8>,
    pub(super) attributes: Vec<u8>,
}

impl GitSettings {
    /// Appends to the main config file.
    pub(super) fn append(&mut self, text: impl AsRef<[u8]>) {
        self.files.entry(CONFIG_NAME.to_owned()).or_default().extend(text.as_ref());
    }

    /// Adds a file, which a config file can include by its name alone.
    pub(super) fn add_file(&mut self, name: String, content: impl Into<Vec<u8>>) {
        self.files.insert(name, content.into());
    }

    /// Adds an ignore file and an attributes file, which have the user's lines and then these.
    /// Returns the config section that names the two.
    pub(super) fn add_path_lists(&mut self, name: &str, ignore: &str, attributes: &str) -> String {
        self.add_file(format!("{name}.ignore"), [&self.ignore, ignore.as_bytes()].concat());
        let attributes = [&self.attributes, attributes.as_bytes()].concat();
        self.add_file(format!("{name}.attributes"), attributes);
        let ignore_file = quoted(&format!("{}/{name}.ignore", self.folder));
        let attributes_file = quoted(&format!("{}/{name}.attributes", self.folder));
        format!("[core]\n\texcludesFile = {ignore_file}\n\tattributesFile = {attributes_file}\n")
    }
}

/// Quotes a value for a git config file.
pub(super) fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
