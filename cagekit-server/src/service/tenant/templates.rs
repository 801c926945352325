//! Snapshots that sandboxes are started from by name.
//!
//! A snapshot has only files. A template also has the profile that they belong to, and perhaps a name.
//! Those two are kept in `templates/SNAPSHOT.json`, in the tenant's folder.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use cagekit::{Snapshot, SnapshotScope};
use cagekit_core::text::quoted;
use serde::{Deserialize, Serialize};

use super::Tenant;
use crate::service::entry::SandboxEntry;
use crate::service::failure::{Failure, Result};
use crate::service::profiles;

const FORMAT_VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 128;

pub(crate) struct Template {
    pub(crate) snapshot: Snapshot,
    pub(crate) profile: String,
    pub(crate) name: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct TemplateFile {
    version: u32,
    profile: String,
    name: Option<String>,
}

impl Tenant {
    /// Takes a snapshot of a whole sandbox. If an earlier template has the name, the new one takes
    /// the name over.
    pub(crate) async fn make_template(
        self: &Arc<Self>,
        entry: Arc<SandboxEntry>,
        name: Option<String>,
    ) -> Result<Template> {
        if let Some(name) = &name {
            self.check_template_name(name)?;
        }
        let profile = entry.profile.clone();
        let snapshot = Arc::clone(self).take_snapshot(entry, SnapshotScope::All).await?;

        let file = TemplateFile { version: FORMAT_VERSION, profile, name };
        let text = serde_json::to_vec(&file).map_err(Failure::internal)?;
        let path = self.template_path(&snapshot.id);
        let writing = tokio::task::spawn_blocking(move || write_whole(path, &text));
        if let Err(error) = writing.await.map_err(Failure::internal)? {
            let _ = snapshot.delete().await;
            return Err(Failure::internal(error));
        }
        Ok(Template { snapshot, profile: file.profile, name: file.name })
    }

    /// Lists the snapshots as templates, newest first. One that was not made as a template belongs to
    /// the default profile.
    pub(crate) async fn list_templates(&self) -> Result<Vec<Template>> {
        let mut templates: Vec<Template> = Vec::new();
        for snapshot in self.snapshots.list().await?.into_iter().rev() {
            let (profile, mut name) = match self.read_template_file(&snapshot.id).await? {
                Some(file) => (file.profile, file.name),
                None => (profiles::DEFAULT.to_owned(), None),
            };
            name.take_if(|name| templates.iter().any(|newer| newer.name.as_ref() == Some(name)));
            templates.push(Template { snapshot, profile, name });
        }
        Ok(templates)
    }

    pub(crate) async fn find_template(&self, id_or_name: &str) -> Result<Option<Template>> {
        Ok(self.list_templates().await?.into_iter().find(|template| template.is(id_or_name)))
    }

    /// Removes what makes a deleted snapshot a template.
    pub(super) async fn forget_template(&self, snapshot_id: &str) {
        let _ = tokio::fs::remove_file(self.template_path(snapshot_id)).await;
    }

    async fn read_template_file(&self, snapshot_id: &str) -> Result<Option<TemplateFile>> {
        let text = match tokio::fs::read(self.template_path(snapshot_id)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Failure::internal)?,
        };
        let file: TemplateFile = serde_json::from_slice(&text).map_err(Failure::internal)?;
        if file.version != FORMAT_VERSION {
            return Err(Failure::internal(format!(
                "the template {snapshot_id} needs a later cagekit"
            )));
        }
        Ok(Some(file))
    }

    /// `snapshot_id` must be the id of a snapshot that the store has had.
    fn template_path(&self, snapshot_id: &str) -> PathBuf {
        self.folder.join("templates").join(format!("{snapshot_id}.json"))
    }

    fn check_template_name(&self, name: &str) -> Result<()> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            let cause = format!("{} is no name for a snapshot", quoted(name));
            return Err(Failure::invalid(
                cause,
                "use 1 to 128 letters, digits, `-`, `_`, `.` and `:`",
            ));
        }
        if self.profile(name).is_ok() {
            let cause = format!("{} is the name of a profile", quoted(name));
            return Err(Failure::invalid(cause, "choose another"));
        }
        Ok(())
    }
}

impl Template {
    pub(crate) fn is(&self, id_or_name: &str) -> bool {
        self.snapshot.id == id_or_name || self.name.as_deref() == Some(id_or_name)
    }
}

/// Writes a file so that it appears only once it is complete and on the disk.
fn write_whole(path: PathBuf, content: &[u8]) -> std::io::Result<()> {
    let folder = path.with_file_name("");
    std::fs::create_dir_all(&folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
