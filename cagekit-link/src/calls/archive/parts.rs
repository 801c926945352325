//! Moves several folders into or out of a sandbox as one archive, with their owners. One of them can
//! be *the changes to root's writable system*, which is how to learn what a script has installed.
//!
//! Each folder is a [`Part`], and an [`Entry`]'s path starts with the name of its part. The first
//! entry of a part is the folder itself. A folder comes before its contents, and a file before its
//! hard links. The archive describes a whole tree, by these rules:
//!
//! - **Every entry of a folder in the archive is in the archive too**, as an item or as unchanged.
//!   So a name that the image has in that folder, and that the archive lacks, has been deleted.
//! - An item replaces whatever the image has at its path, of any type.
//! - An unchanged entry is the image's, with everything below it. The image may not have it at all:
//!   mount points and the files that describe one run are reported in the same way.
//! - An entry may be an item although it equals the image's.
//!
//! Sockets, devices, extended attributes and set-id bits are left out, except that a folder keeps its
//! set-gid bit. Processes that are still running may change files during the walk.
//!
//! The sandbox is hostile. [`Reader::next_entry`] checks that each path is plain and lies in a folder
//! that came earlier, and bounds the sizes. It does **not** check that a path comes only once, that
//! it starts with a part's name, or that a hard link leads to a file. So a folder may be replaced by a
//! symlink and then be given contents: follow no symlink when you write the entries on the host.
//!
//! # Example
//!
//! ```no_run
//! use cagekit_core::policy::ResolvedPolicy;
//! use cagekit_core::{PackOptions, Result, Sandbox};
//! use cagekit_link::archive::parts::{self, Entry};
//!
//! # async fn example(sandbox: &dyn Sandbox, policy: &ResolvedPolicy) -> Result<()> {
//! let changes = [parts::system(policy)];
//! parts::read(sandbox, &changes, PackOptions::default(), |reader| {
//!     while let Some(entry) = reader.next_entry()? {
//!         // The paths are `system`, `system/etc`, `system/etc/passwd` and so on.
//!         if let Entry::Item(item, owner) = entry {
//!             println!("{} belongs to {owner:?}", item.path.escape_ascii());
//!             reader.read_content(|_chunk| Ok(()))?;
//!         }
//!     }
//!     Ok(())
//! })
//! .await
//! # }
//! ```

use std::io::Cursor;
use std::pin::pin;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{PackOptions, Result, Sandbox};
use cagekit_guest::wire::archive::{Item, MAX_RECORD_BYTES, Record};
pub use cagekit_guest::wire::archive::{Owner, Part, SET_GID_BIT};
use cagekit_guest::wire::{self, WINDOW_BYTES};
use tokio::io::AsyncReadExt;

use super::{Reader, Writer};
use crate::host::layout;
use crate::host::usual_files::APT_WITH_ONE_ID;

/// The name of the part that [`system`] returns.
pub const SYSTEM: &str = "system";

/// The paths of the system that describe one run or one backend, besides the mount points.
const PATHS_OF_ONE_RUN: [&str; 11] = [
    "/.cagekit",
    "/.cagekit-guest",
    "/.dockerenv",
    "/dev",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/mtab",
    "/etc/resolv.conf",
    "/proc",
    "/sys",
    APT_WITH_ONE_ID.0,
];

/// One entry of an archive of parts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    /// An item, and its owner. The owner is unknown outside root's system, and in a sandbox that has
    /// one id. Such an item should get the owner of the entry that it replaces.
    Item(Item, Option<Owner>),
    /// The path of an entry that is to stay as it is, with everything below it.
    Unchanged(Vec<u8>),
}

/// The changes to the writable system since the sandbox started. Its user must be root.
///
/// The part has `/tmp`, `/root` and a private workspace too. It leaves out every mount, and the files
/// that cagekit puts in `/etc` for one run. Add to [`Part::skip`] to leave out more.
pub fn system(policy: &ResolvedPolicy) -> Part {
    let mut paths = PATHS_OF_ONE_RUN.to_vec();
    paths.extend(policy.mounts.iter().map(|mount| mount.target.as_str()));
    if policy.has_workspace_link() {
        paths.push(layout::WORKSPACE);
    }
    Part {
        name: SYSTEM.to_owned(),
        path: b"/".to_vec(),
        only_changes: true,
        skip: paths.iter().map(|path| path.trim_start_matches('/').into()).collect(),
        ..Part::default()
    }
}

fn with_parts(mut options: PackOptions, parts: &[Part]) -> PackOptions {
    options.parts = Some(wire::encode(&parts));
    options
}

/// The records that tell the guest where the parts of an archive go.
fn header(parts: &[Part]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for piece in wire::encode(&parts).chunks(MAX_RECORD_BYTES / 2) {
        Record::Parts(piece.to_vec()).append_to(&mut bytes);
    }
    Record::Parts(Vec::new()).append_to(&mut bytes);
    bytes
}

/// Reads the parts with `consume`, which runs on a thread that may block, and takes the entries from
/// [`Reader::next_entry`]. `options.most_bytes` limits the total size of the files.
pub async fn read<T: Send + 'static>(
    sandbox: &dyn Sandbox,
    parts: &[Part],
    options: PackOptions,
    consume: impl FnOnce(&mut Reader) -> Result<T> + Send + 'static,
) -> Result<T> {
    super::read(sandbox, "/", with_parts(options, parts), consume).await
}

/// Makes the parts match the entries that `produce` gives to [`Writer::entry`].
///
/// If either side fails, nothing is applied, unless the error says that the folder was changed.
pub async fn write(
    sandbox: &dyn Sandbox,
    parts: &[Part],
    produce: impl FnOnce(&mut Writer) -> Result<()> + Send + 'static,
) -> Result<()> {
    let header = header(parts);
    super::write(sandbox, "/", move |writer| {
        writer.content(&header)?;
        produce(writer)
    })
    .await
}

/// Copies parts from one sandbox straight into the parts of the same names in another, without the
/// host reading the files. Each pair is a sandbox and its parts.
pub async fn copy(from: (&dyn Sandbox, &[Part]), to: (&dyn Sandbox, &[Part])) -> Result<()> {
    let (mut writer, reader) = tokio::io::duplex(WINDOW_BYTES);
    let mut reader = Cursor::new(header(to.1)).chain(reader);
    let options = with_parts(PackOptions::default(), from.1);

    // The pipe stays open until both calls are over, so that the first error is the real one.
    let mut unpacking = pin!(to.0.unpack("/", &mut reader));
    tokio::select! {
        unpacked = &mut unpacking => unpacked,
        packed = from.0.pack("/", options, &mut writer) => {
            packed?;
            unpacking.await
        }
    }
}
