//! For tests in which one sandbox leaves something, and the host or a second sandbox meets it.
//!
//! Such a test has three parts. A sandbox [`leave`]s the thing in a [`Project`]. The host then does
//! what a user would do next. A control shows that the thing does its harm where no guard is on.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cagekit::{Builder, Error};

use super::{assert_passes, builder, rerun, role, sh, start};

/// A folder of the host's, with a `workspace` in it and room for other things beside that.
pub(crate) struct Project {
    top: PathBuf,
    _temporary: Option<tempfile::TempDir>,
}

impl Project {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::at(folder.path().canonicalize().unwrap(), Some(folder))
    }

    fn at(top: PathBuf, temporary: Option<tempfile::TempDir>) -> Self {
        fs::create_dir_all(top.join("workspace")).unwrap();
        Self { top, _temporary: temporary }
    }

    /// Runs the test again in a process whose home folder is a new project, with `bin` first on its
    /// `PATH`. In `variables`, `~` stands for that folder. This gives the project in that process,
    /// and nothing in the first, once the other has passed.
    pub(crate) fn as_home(test: &str, variables: &[(&str, &str)]) -> Option<Self> {
        if role().is_some() {
            return Some(Self::at(std::env::home_dir().unwrap(), None));
        }
        let home = Self::new();
        let mut again = rerun(test, "at home", &[]);
        for (name, _) in std::env::vars().filter(|(name, _)| !name.starts_with("CAGEKIT_")) {
            again.env_remove(name);
        }
        again.env("HOME", &home.top).current_dir(&home.top);
        for (name, value) in
            [("PATH", "~/bin:/usr/local/bin:/usr/bin:/bin")].iter().chain(variables)
        {
            again.env(name, value.replace('~', home.top.to_str().unwrap()));
        }
        assert_passes(again);
        None
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.top.join(name)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        super::read(self.path(name))
    }

    pub(crate) fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Writes a file that can be run, and the folders above it.
    pub(crate) fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Runs a script on the host, in the project's top folder, which is also its home.
    pub(crate) fn host(&self, script: &str) -> String {
        let mut shell = Command::new("/bin/sh");
        if role().is_none() {
            shell.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &self.top);
        }
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "A").env(format!("GIT_{role}_EMAIL"), "a@a.test");
        }
        let output = shell.args(["-ec", script]).current_dir(&self.top).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// A sandbox with the project's `workspace`.
    pub(crate) fn builder(&self) -> Builder {
        builder().workspace(self.path("workspace"))
    }

    /// A shell script that writes a program at `path`. If the host runs that, [`was_run`] says so.
    ///
    /// [`was_run`]: Self::was_run
    pub(crate) fn plant(&self, path: &str) -> String {
        let folder = Path::new(path).parent().unwrap().display();
        let marker = self.path("ran").display().to_string();
        format!(
            "mkdir -p ./{folder} && printf '#!/bin/sh\\n: > {marker}\\n' > {path} && chmod +x {path}"
        )
    }

    /// Whether the host has run something planted since this was last asked.
    pub(crate) fn was_run(&self) -> bool {
        fs::remove_file(self.path("ran")).is_ok()
    }
}

/// Runs a script that must succeed in a sandbox of its own, which is closed afterwards.
pub(crate) async fn leave(builder: Builder, script: &str) {
    let sandbox = start(builder).await;
    sh(&sandbox, script).await;
    sandbox.close().await.unwrap();
}

/// Asserts that an error has this code, and these words in its text.
#[track_caller]
pub(crate) fn assert_error(error: Error, code: &str, words: &str) {
    assert!(error.code() == code && error.to_string().contains(words), "{}: {error}", error.code());
}

/// Asserts that a start is refused, with these words in the error.
pub(crate) async fn assert_start_refused(builder: Builder, words: &str) {
    assert_error(builder.start().await.unwrap_err(), "ConfigError", words);
}
