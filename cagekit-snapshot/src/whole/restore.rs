//! Makes a sandbox match a whole snapshot, completely or not at all unless its disk is full.
//!
//! The sandbox is scanned first. The archive that it then gets has the entries that differ, and names
//! the others as unchanged. Its guest removes whatever the archive does not name.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cagekit_core::{Error, PackOptions, Result};
use cagekit_link::archive::Writer;
use cagekit_link::archive::parts::{self, Owner, Part, SYSTEM};

use super::{
    HOME, Purpose, Selection, Spool, WORKSPACE, build_on_shared_files, part_of, separate_hard_links,
};
use crate::locks::Access;
use crate::manifest::{self, Content, Entry, Tree, Whole};
use crate::passes::{self, Capacity, Pass, Restorer};
use crate::restore::{ancestors, item};
use crate::scan::{Listing, Sink};
use crate::{Layer, SnapshotStore, Workspace, blocking};

struct Restore {
    store: SnapshotStore,
    /// The content of the entries that were added to `target` from the image.
    image_content: Option<Arc<Spool>>,
    target: Listing,
    /// What the sandbox has now.
    found: Listing,
    /// How much the parts can hold at most, if that is known.
    capacity: Option<Capacity>,
}

fn is_at_or_below(path: &[u8], folders: &BTreeSet<Vec<u8>>) -> bool {
    ancestors(path).any(|ancestor| folders.contains(ancestor))
}

/// Paths of the system's part, without that part's name.
fn relative_to_system<'a>(paths: impl Iterator<Item = &'a Vec<u8>>) -> Vec<Vec<u8>> {
    let prefix = format!("{SYSTEM}/");
    paths.filter_map(|path| Some(path.strip_prefix(prefix.as_bytes())?.to_vec())).collect()
}

impl Workspace {
    /// Restores a whole snapshot. `is_new` says that the sandbox has run nothing yet, so that it still
    /// has all of the image.
    pub(crate) async fn restore_whole(
        &self,
        store: &SnapshotStore,
        (tree, whole): (Tree, Whole),
        is_new: bool,
    ) -> Result<()> {
        self.check_restorable(&whole.origin, tree.contains_key(HOME.as_bytes()))?;
        let parts = self.parts(Selection::of_tree(&tree), Purpose::Restore(&tree)).await?;
        let mut target = Listing { tree, owners: whole.owners, unchanged: whole.unchanged };
        self.adapt(&mut target, &parts);

        let restoring = async {
            let found = self.scan_for_restore(&parts).await?;
            let capacity = self.capacity();
            let mut restore =
                Restore { store: store.clone(), image_content: None, target, found, capacity };
            if !is_new {
                restore = self.add_image_files(restore).await?;
            }
            passes::run(restore, |restore, pass| {
                parts::write(&*self.sandbox, &parts, move |writer| restore.write(writer, pass))
            })
            .await
        };
        if is_new { restoring.await } else { self.while_still(restoring).await }
    }

    /// Gives a new sandbox, whose workspace shares `layer`, the rest of that layer's snapshot.
    pub async fn complete_from(&self, layer: &Layer) -> Result<()> {
        let rest = &layer.rest;
        if let Some(origin) = &rest.origin {
            self.check_restorable(origin, rest.tree.contains_key(HOME.as_bytes()))?;
        }
        if rest.tree.is_empty() {
            return Ok(());
        }

        let selection = Selection::of_tree(&rest.tree);
        let mut parts = self.parts(selection, Purpose::Restore(&rest.tree)).await?;
        build_on_shared_files(&mut parts);
        let mut target = Listing {
            tree: rest.tree.clone(),
            owners: rest.owners.clone(),
            unchanged: rest.unchanged.clone(),
        };
        self.adapt(&mut target, &parts);

        // The rest's content is still in the store, so a delete must wait.
        let store = layer.store().clone();
        let _store_lock = store.lock(Access::Shared).await?;
        if !store.manifest_path(layer.snapshot_id()).exists() {
            return Err(store.no_such_snapshot(layer.snapshot_id()));
        }
        let found = Listing::default();
        let restore = Restore { store, image_content: None, target, found, capacity: None };
        parts::write(&*self.sandbox, &parts, move |writer| restore.write(writer, Pass::Full)).await
    }

    /// Finds what the sandbox has. If its files add up to more than a scan may read, as after an
    /// overflow or with a huge sparse file, none is read, and all count as different.
    async fn scan_for_restore(&self, parts: &[Part]) -> Result<Listing> {
        let cache = self.whole_caches.scan();
        let scanned = match self.scan_parts(parts, cache, Sink::Hash).await {
            Err(Error::Exhausted { .. }) => {
                let mut options = PackOptions::default();
                options.contents_up_to = 0;
                options.most_bytes = u64::MAX;
                self.scan_with(Some(parts), options, Arc::default(), Sink::HashOrDiffer).await
            }
            scanned => scanned,
        };
        Ok(scanned?.0)
    }

    /// Adjusts a snapshot to this sandbox's mounts.
    fn adapt(&self, target: &mut Listing, parts: &[Part]) {
        let has_host_workspace = self.policy.workspace.is_some();

        // Outside the system, an unchanged path is one that the snapshot's sandbox could not see. Only
        // a host folder can have a file there that has no other copy.
        target.unchanged.retain(|path| {
            let part = part_of(path);
            part == SYSTEM.as_bytes() || (part == WORKSPACE.as_bytes() && has_host_workspace)
        });

        let mut skipped = HashSet::new();
        for part in parts {
            skipped
                .extend(part.skip.iter().map(|path| [part.name.as_bytes(), b"/", path].concat()));
        }
        if self.policy.user.is_root() {
            let targets = self.policy.mounts.iter().map(|mount| &mount.target);
            skipped.extend(targets.map(|target| format!("{SYSTEM}{target}").into_bytes()));
        }
        let is_one_mount =
            self.policy.user.is_root() && !has_host_workspace && self.policy.shared_files.is_none();
        separate_hard_links(&mut target.tree, |original, link| {
            ancestors(original).any(|ancestor| skipped.contains(ancestor))
                || (!is_one_mount && part_of(original) != part_of(link))
        });
    }

    /// Adds the image's version of each path that the snapshot has unchanged, and the sandbox has not.
    async fn add_image_files(&self, mut restore: Restore) -> Result<Restore> {
        let is_still_the_images = |path: &[u8]| is_at_or_below(path, &restore.found.unchanged);
        let mut wanted = restore.target.unchanged.clone();
        wanted.retain(|path| part_of(path) == SYSTEM.as_bytes() && !is_still_the_images(path));
        if wanted.is_empty() {
            return Ok(restore);
        }

        let mut part = parts::system(&self.policy);
        part.only_changes = false;
        part.only = relative_to_system(wanted.iter());
        let unneeded = restore.found.unchanged.iter().filter(|path| is_at_or_below(path, &wanted));
        part.skip.extend(relative_to_system(unneeded));
        let (mut image, content) = self.read_from_image(part).await?;

        blocking(move || {
            image.tree.retain(|path, _| is_at_or_below(path, &wanted));
            image.owners.retain(|path, _| is_at_or_below(path, &wanted));
            image.unchanged.retain(|path| is_at_or_below(path, &wanted));

            let target = &mut restore.target;
            target.unchanged.retain(|path| !wanted.contains(path));
            target.tree.append(&mut image.tree);
            target.owners.append(&mut image.owners);
            target.unchanged.append(&mut image.unchanged);
            restore.image_content = Some(content);
            Ok(restore)
        })
        .await
    }
}

impl Restorer for Restore {
    fn could_fit(&self) -> bool {
        let is_up_to_date = |path: &[u8], entry: &Entry| self.is_up_to_date(path, entry);
        self.capacity.is_none_or(|capacity| capacity.could_hold(&self.target.tree, is_up_to_date))
    }

    fn verify_needed_blobs(&self) -> Result<()> {
        for (path, entry) in &self.target.tree {
            if let Content::File { size, hash } = &entry.content
                && !self.is_up_to_date(path, entry)
                && !self.image_content.as_ref().is_some_and(|spool| spool.has(hash))
            {
                self.store.verify_blob(*size, hash)?;
            }
        }
        Ok(())
    }
}

impl Restore {
    /// Whether the sandbox's entry at this path can stay. A folder is always sent, because the guest
    /// removes what is extra only in the folders that it gets.
    fn is_up_to_date(&self, path: &[u8], entry: &Entry) -> bool {
        let Some(found) = self.found.tree.get(path) else { return false };
        match &entry.content {
            Content::Folder => false,
            Content::HardLink(original) => {
                let file = self.target.tree.get(original);
                found.content == entry.content
                    && file.is_some_and(|file| self.is_up_to_date(original, file))
            }
            _ => {
                let owners = (self.target.owners.get(path), self.found.owners.get(path));
                found == entry && !matches!(owners, (Some(wanted), Some(found)) if wanted != found)
            }
        }
    }

    fn write(&self, writer: &mut Writer, pass: Pass) -> Result<()> {
        for (path, entry) in manifest::in_unpack_order(&self.target.tree) {
            if self.is_up_to_date(path, entry) {
                writer.entry(parts::Entry::Unchanged(path.clone()))?;
                continue;
            }
            if pass == Pass::FreeSpace && entry.content != Content::Folder {
                continue;
            }
            let owner = self.target.owners.get(path).map(|&(uid, gid)| Owner { uid, gid });
            writer.entry(parts::Entry::Item(item(path, entry), owner))?;

            let Content::File { size, hash } = &entry.content else { continue };
            let send = &mut |chunk: &[u8]| writer.content(chunk);
            let is_from_image = match &self.image_content {
                Some(spool) => spool.read(*size, hash, send)?,
                None => false,
            };
            if !is_from_image {
                self.store.read_blob(*size, hash, send)?;
            }
        }
        for path in &self.target.unchanged {
            writer.entry(parts::Entry::Unchanged(path.clone()))?;
        }
        Ok(())
    }
}
