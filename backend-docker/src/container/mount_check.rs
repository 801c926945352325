//! Checks that the daemon mounted what cagekit asked for.
//!
//! The daemon is given paths, and follows symlinks in them. Another sandbox that shares a writable
//! folder could swap a symlink in after the host has checked a path. So the container's mount table
//! is checked before any command runs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cagekit_core::host::mountinfo::{self, MountEntry};
use cagekit_core::text::shown;
use cagekit_core::{Error, Files, Result, Sandbox};

use crate::spec::grants::{Grant, enclosing};

/// The entry that the container's mount table must have for a bind.
struct ExpectedEntry {
    device: String,
    /// The path of the bind's source within its file system.
    root: PathBuf,
    target: PathBuf,
}

/// A bind whose source or target lies inside a writable bind, where a sandbox could tamper with it.
struct NestedBind {
    target: PathBuf,
    /// Set if the source lies inside a writable bind.
    source: Option<NestedSource>,
}

/// Where a bind's source lies, relative to the outermost writable bind that contains it.
struct NestedSource {
    outer_target: PathBuf,
    relative_path: PathBuf,
    /// The source's device, if it is on a different file system from the outer bind.
    other_device: Option<String>,
}

/// What the container's mount table must show.
pub(crate) struct ExpectedMounts {
    nested: Vec<NestedBind>,
    /// An entry for every bind, if the container's table can be compared with the host's.
    entries: Vec<ExpectedEntry>,
}

impl ExpectedMounts {
    /// `host_table` is the host's `mountinfo`, or empty if the container's cannot be compared with
    /// it.
    pub(crate) fn new(binds: &[Grant], host_table: &[u8]) -> Self {
        let host_table = mountinfo::parse(host_table);
        let entries =
            binds.iter().filter_map(|bind| ExpectedEntry::new(bind, &host_table)).collect();
        let nested = binds.iter().filter_map(|bind| NestedBind::new(bind, binds)).collect();
        Self { nested, entries }
    }

    pub(crate) async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
        if self.nested.is_empty() && self.entries.is_empty() {
            return Ok(());
        }
        let table = Files::new(sandbox).read("/proc/1/mountinfo").await?;
        match self.first_mismatch(&table) {
            None => Ok(()),
            Some(target) => Err(Error::config(
                format!("what the daemon mounted for {} is not what was checked", shown(target)),
                "use a target with no link in it, and start while nothing renames its folders",
            )),
        }
    }

    /// The target of the first bind that the container's mount table does not show as expected.
    fn first_mismatch(&self, table: &[u8]) -> Option<&Path> {
        let table = mountinfo::parse(table);
        if let Some(bind) = self.nested.iter().find(|bind| !bind.is_in(&table)) {
            return Some(&bind.target);
        }
        let entry = self.entries.iter().find(|entry| !entry.is_in(&table))?;
        Some(&entry.target)
    }
}

impl ExpectedEntry {
    /// Works the entry out from path names alone, so that no symlink can influence it.
    fn new(bind: &Grant, host_table: &[MountEntry]) -> Option<Self> {
        let host_mount = host_table
            .iter()
            .filter(|mount| bind.source.starts_with(&mount.mount_point))
            .max_by_key(|mount| mount.mount_point.as_os_str().len())?;
        let root = host_mount.root.join(bind.source.strip_prefix(&host_mount.mount_point).ok()?);
        Some(Self { device: host_mount.device.clone(), root, target: bind.target.clone() })
    }

    fn is_in(&self, table: &[MountEntry]) -> bool {
        let has_source =
            |mount: &MountEntry| mount.device == self.device && mount.root == self.root;
        match topmost_mount(table, &self.target) {
            Some(mount) => has_source(mount),
            // A target outside the grants may pass through one of the image's own symlinks, and
            // then appears under another path.
            None => table.iter().any(has_source),
        }
    }
}

impl NestedBind {
    /// Returns `None` if neither end of `bind` lies inside a writable bind.
    fn new(bind: &Grant, binds: &[Grant]) -> Option<Self> {
        let source = NestedSource::new(bind, binds);
        let is_target_nested = enclosing(binds, &bind.target).is_some_and(|outer| outer.writable);
        if !is_target_nested && source.is_none() {
            return None;
        }
        Some(Self { target: bind.target.clone(), source })
    }

    fn is_in(&self, table: &[MountEntry]) -> bool {
        let Some(mount) = topmost_mount(table, &self.target) else { return false };
        let Some(source) = &self.source else { return true };
        let Some(outer) = topmost_mount(table, &source.outer_target) else { return false };

        let is_inside_outer =
            mount.device == outer.device && mount.root == outer.root.join(&source.relative_path);
        is_inside_outer || source.other_device.as_ref() == Some(&mount.device)
    }
}

impl NestedSource {
    fn new(bind: &Grant, binds: &[Grant]) -> Option<Self> {
        let outer = binds
            .iter()
            .filter(|outer| outer.writable && outer.source != bind.source)
            .filter(|outer| bind.source.starts_with(&outer.source))
            .min_by_key(|outer| outer.source.as_os_str().len())?;
        let relative_path = bind.source.strip_prefix(&outer.source).ok()?.to_owned();

        let mut other_device = device_of(&bind.source)
            .filter(|device| Some(device) != device_of(&outer.source).as_ref());
        // If the path has a symlink in it, the device is that of the symlink's target, and must not
        // be trusted.
        let has_no_symlink = || bind.source.canonicalize().is_ok_and(|real| real == bind.source);
        if other_device.is_some() && !has_no_symlink() {
            other_device = None;
        }
        Some(Self { outer_target: outer.target.clone(), relative_path, other_device })
    }
}

/// The last mount at `target`, which hides any earlier one.
fn topmost_mount<'a>(table: &'a [MountEntry], target: &Path) -> Option<&'a MountEntry> {
    table.iter().rfind(|mount| mount.mount_point == target)
}

/// A path's device as `major:minor`, the form that `mountinfo` uses.
fn device_of(path: &Path) -> Option<String> {
    let device = path.symlink_metadata().ok()?.dev() as rustix::fs::Dev;
    Some(format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a mount table. Each item is a device, a root and a mount point.
    fn table(mounts: &[&str]) -> Vec<u8> {
        let lines = mounts.iter().map(|mount| format!("1 0 {mount} rw - ext4 disk rw\n"));
        lines.flat_map(String::into_bytes).collect()
    }

    #[test]
    fn a_bind_that_a_link_led_elsewhere_is_found() {
        let bind = |source: &str, target: &str| Grant {
            source: source.into(),
            target: target.into(),
            writable: true,
            is_dir: true,
        };
        let binds = [bind("/no/work", "/workspace"), bind("/no/work/a b", "/workspace/a b")];
        let expected = ExpectedMounts::new(&binds, b"");
        let is_mismatch = |inner: &str| {
            let table = table(&["8:1 /work /workspace", inner]);
            expected.first_mismatch(&table).is_some()
        };
        assert!(!is_mismatch(r"8:1 /work/a\040b /workspace/a\040b"));
        assert!(is_mismatch(r"8:1 / /workspace/a\040b"));
        assert!(is_mismatch(r"8:2 /work/a\040b /workspace/a\040b"));
        assert!(is_mismatch(r"8:1 /work/a\040b /usr"));

        let expected = ExpectedMounts::new(&binds[..1], &table(&["8:0 / /", "8:1 /sub /no"]));
        assert_eq!(expected.first_mismatch(&table(&["8:1 /sub/work /workspace"])), None);
        assert!(expected.first_mismatch(&table(&["8:1 /sub/other /workspace"])).is_some());
    }
}
