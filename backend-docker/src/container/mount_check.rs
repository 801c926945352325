//! Checks that the daemon mounted what was meant.
//!
//! It takes paths, and follows links in them. Another sandbox that shares a writable folder could
//! swap one in after the host has looked, so the result is checked before any command runs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cagekit_core::host::mountinfo::{self, MountEntry};
use cagekit_core::text::shown;
use cagekit_core::{Error, Files, Result, Sandbox};

use crate::spec::grants::{Grant, around};

/// What the container's table must show for a bind.
struct Mounted {
    device: String,
    /// The source's path in its file system.
    root: PathBuf,
    target: PathBuf,
}

pub(crate) struct Expected {
    /// What must hold of the binds whose source or target lies in a writable one.
    nested: Vec<(PathBuf, Option<Origin>)>,
    /// Every bind, where the container's table can be compared with the host's.
    exactly: Vec<Mounted>,
}

struct Origin {
    /// The target of the outermost writable bind that holds the source, and the way from there.
    outer: PathBuf,
    inner: PathBuf,
    /// Set if the source is on another file system than that bind.
    other_device: Option<String>,
}

impl Expected {
    pub(crate) fn of(binds: &[Grant], host_table: &[u8]) -> Self {
        let expect = |bind: &Grant| {
            let origin = origin(binds, bind);
            let is_nested = around(binds, &bind.target).is_some_and(|outer| outer.writable);
            (is_nested || origin.is_some()).then(|| (bind.target.clone(), origin))
        };
        let host_table = mountinfo::parse(host_table);
        // This is worked out from names alone, so no link bears on it.
        let exactly = |bind: &Grant| {
            let holders =
                host_table.iter().filter(|mounted| bind.source.starts_with(&mounted.mount_point));
            let holder = holders.max_by_key(|mounted| mounted.mount_point.as_os_str().len())?;
            let root = holder.root.join(bind.source.strip_prefix(&holder.mount_point).ok()?);
            Some(Mounted { device: holder.device.clone(), root, target: bind.target.clone() })
        };
        let exactly = binds.iter().filter_map(exactly).collect();
        Self { nested: binds.iter().filter_map(expect).collect(), exactly }
    }

    pub(crate) async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
        if self.nested.is_empty() && self.exactly.is_empty() {
            return Ok(());
        }
        let table = Files::new(sandbox).read("/proc/1/mountinfo").await?;
        match self.first_astray(&table) {
            None => Ok(()),
            Some(target) => Err(Error::config(
                format!("what the daemon mounted for {} is not what was checked", shown(target)),
                "use a target with no link in it, and start while nothing renames its folders",
            )),
        }
    }

    fn first_astray(&self, table: &[u8]) -> Option<&Path> {
        let table = mountinfo::parse(table);
        let at = |target: &Path| table.iter().rfind(|mounted| mounted.mount_point == target);
        let holds = |target, origin: &Option<Origin>| {
            let mounted = at(target)?;
            let Some(origin) = origin else { return Some(true) };
            let outer = at(&origin.outer)?;
            let is_inside =
                mounted.device == outer.device && mounted.root == outer.root.join(&origin.inner);
            Some(is_inside || origin.other_device.as_ref() == Some(&mounted.device))
        };
        let astray =
            self.nested.iter().find(|(target, origin)| holds(target, origin) != Some(true));
        // A target outside the grants may lie behind one of the image's own links.
        let is_there = |meant: &Mounted| {
            let is_same =
                |found: &MountEntry| found.device == meant.device && found.root == meant.root;
            match at(&meant.target) {
                Some(found) => is_same(found),
                None => table.iter().any(is_same),
            }
        };
        let swapped =
            || self.exactly.iter().find(|meant| !is_there(meant)).map(|meant| &*meant.target);
        astray.map(|(target, _)| &**target).or_else(swapped)
    }
}

fn origin(binds: &[Grant], bind: &Grant) -> Option<Origin> {
    let outer = binds.iter().filter(|outer| outer.writable && outer.source != bind.source);
    let outer = outer.filter(|outer| bind.source.starts_with(&outer.source));
    let outer = outer.min_by_key(|outer| outer.source.as_os_str().len())?;
    let device = |path: &Path| {
        let device = path.symlink_metadata().ok()?.dev() as rustix::fs::Dev;
        Some(format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device)))
    };
    // Below a link, the device would be that of wherever the link leads.
    let is_direct = || bind.source.canonicalize().is_ok_and(|real| real == bind.source);
    let other_device =
        device(&bind.source).filter(|own| Some(own) != device(&outer.source).as_ref());
    Some(Origin {
        outer: outer.target.clone(),
        inner: bind.source.strip_prefix(&outer.source).ok()?.to_owned(),
        other_device: other_device.filter(|_| is_direct()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each mount is a device, a root and a mount point.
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
        let expected = Expected::of(&binds, b"");
        let is_astray = |inner: &str| {
            let table = table(&["8:1 /work /workspace", inner]);
            expected.first_astray(&table).is_some()
        };
        assert!(!is_astray(r"8:1 /work/a\040b /workspace/a\040b"));
        assert!(is_astray(r"8:1 / /workspace/a\040b"));
        assert!(is_astray(r"8:2 /work/a\040b /workspace/a\040b"));
        assert!(is_astray(r"8:1 /work/a\040b /usr"));

        let expected = Expected::of(&binds[..1], &table(&["8:0 / /", "8:1 /sub /no"]));
        assert_eq!(expected.first_astray(&table(&["8:1 /sub/work /workspace"])), None);
        assert!(expected.first_astray(&table(&["8:1 /sub/other /workspace"])).is_some());
    }
}
