//! The files and folders of a store, and how a manifest is written and read.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use cagekit_core::host::is_shortage;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use tempfile::NamedTempFile;

use crate::manifest::Manifest;
use crate::{SnapshotStore, file_error, flush};

/// The content of the file `format`.
const FORMAT: &str = "cagekit-snapshots 1\n";
/// An id is this many hexadecimal digits from the start of the manifest's hash.
const ID_LENGTH: usize = 32;

/// The folders in a store.
pub(crate) const BLOBS: &str = "blobs";
pub(crate) const DRAFTS: &str = "drafts";
pub(crate) const MANIFESTS: &str = "snapshots";

/// The result of reading the manifest that has a given id.
pub(crate) enum StoredManifest {
    Intact(Box<Manifest>),
    /// The text says what is wrong with the manifest.
    Damaged(String),
    Missing,
}

pub(crate) fn is_id(name: &str) -> bool {
    name.len() == ID_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl SnapshotStore {
    /// Opens the file `format` and checks its version. Creates the store if it is new, and any of
    /// its folders that is missing.
    pub(crate) fn open(&self) -> Result<File> {
        if self.is_remote() {
            return Err(Error::snapshot_failed(
                format!("the store is on the server {}", self.folder().display()),
                "to use one of its snapshots here, export it and import the file; to bring files \
                 there, upload them to a sandbox",
            ));
        }
        let path = self.folder().join("format");
        if !path.exists() {
            self.create().map_err(file_error(self.folder()))?;
        }
        let file = File::open(&path).map_err(file_error(&path))?;
        if io::read_to_string(&file).map_err(file_error(&path))? != FORMAT {
            let cause = format!("the store {} is not of format 1", self.folder().display());
            return Err(Error::snapshot_failed(cause, "upgrade cagekit, or use another folder"));
        }

        // Some ways of copying a store drop its empty folders. A failure to create them is ignored,
        // because a read-only store works without them.
        if let Ok(true) = self.create_folders() {
            flush::folder(self.folder()).map_err(file_error(self.folder()))?;
        }
        Ok(file)
    }

    fn create(&self) -> io::Result<()> {
        self.create_folders()?;

        let mut draft = NamedTempFile::new_in(self.folder())?;
        draft.write_all(FORMAT.as_bytes())?;
        draft.as_file().sync_all()?;
        if let Err(failure) = draft.persist_noclobber(self.folder().join("format"))
            && failure.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(failure.error);
        }
        flush::folder(self.folder())?;

        // The folders above may be new too. A failure is ignored: a folder that cannot be flushed
        // was not created here.
        for folder in self.folder().ancestors().skip(1) {
            let _ = flush::folder(folder);
        }
        Ok(())
    }

    /// Creates the store's subfolders. Returns whether any was missing.
    fn create_folders(&self) -> io::Result<bool> {
        let mut was_missing = false;
        for name in [BLOBS, DRAFTS, MANIFESTS] {
            let path = self.folder().join(name);
            if !path.exists() {
                DirBuilder::new().recursive(true).mode(0o700).create(path)?;
                was_missing = true;
            }
        }
        Ok(was_missing)
    }

    /// Creates a temporary file in the store, to be renamed once it is complete.
    pub(crate) fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.folder().join(DRAFTS)).map_err(file_error(self.folder()))
    }

    /// The names in one of the store's folders.
    pub(crate) fn list_folder(&self, folder: &str) -> Result<Vec<OsString>> {
        let folder = self.folder().join(folder);
        let mut names = Vec::new();
        for entry in fs::read_dir(&folder).map_err(file_error(&folder))? {
            names.push(entry.map_err(file_error(&folder))?.file_name());
        }
        Ok(names)
    }

    /// The id of every snapshot, damaged or not.
    pub(crate) fn ids(&self) -> Result<Vec<String>> {
        let names = self.list_folder(MANIFESTS)?;
        let names = names.into_iter().filter_map(|name| name.into_string().ok());
        Ok(names.filter(|name| is_id(name)).collect())
    }

    /// The path of a manifest. `id` must be an id that the store has, because unchecked text from a
    /// caller could name any path.
    pub(crate) fn manifest_path(&self, id: &str) -> PathBuf {
        self.folder().join(MANIFESTS).join(id)
    }

    /// Writes and flushes a manifest, and returns its id. Its blobs must be on the disk already.
    pub(crate) fn write_manifest(&self, manifest: &Manifest) -> Result<String> {
        let bytes = manifest.encode();
        let id = blake3::hash(&bytes).to_hex()[..ID_LENGTH].to_owned();
        let path = self.manifest_path(&id);

        let mut draft = self.draft()?;
        draft.write_all(&bytes).map_err(file_error(&path))?;
        draft.as_file().sync_all().map_err(file_error(&path))?;
        draft.persist(&path).map_err(|failure| file_error(&path)(failure.error))?;
        if let Err(error) = flush::folder(&self.folder().join(MANIFESTS)) {
            let _ = fs::remove_file(&path);
            return Err(file_error(&path)(error));
        }
        Ok(id)
    }

    pub(crate) fn read_manifest(&self, id: &str) -> Result<StoredManifest> {
        if !is_id(id) {
            return Ok(StoredManifest::Missing);
        }
        let path = self.manifest_path(id);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(StoredManifest::Missing);
            }
            Err(error) if is_shortage(&error) => return Err(file_error(&path)(error)),
            Err(error) => return Ok(StoredManifest::Damaged(format!("cannot be read ({error})"))),
        };

        if blake3::hash(&bytes).to_hex().starts_with(id)
            && let Some(manifest) = Manifest::decode(&bytes)
        {
            return Ok(StoredManifest::Intact(Box::new(manifest)));
        }
        Ok(StoredManifest::Damaged("does not match its id".to_owned()))
    }

    /// Reads a manifest, and fails if it is missing or damaged.
    pub(crate) fn load(&self, id: &str) -> Result<Manifest> {
        match self.read_manifest(id)? {
            StoredManifest::Intact(manifest) => Ok(*manifest),
            StoredManifest::Damaged(fault) => {
                let cause = format!("the snapshot {id} is damaged: its list of files {fault}");
                Err(Error::snapshot_failed(cause, "delete it"))
            }
            StoredManifest::Missing => Err(self.no_such_snapshot(id)),
        }
    }

    pub(crate) fn no_such_snapshot(&self, id: &str) -> Error {
        let cause = format!("there is no snapshot {} in {}", quoted(id), self.folder().display());
        Error::snapshot_failed(cause, "list the store, or check `snapshot_store`")
    }
}
