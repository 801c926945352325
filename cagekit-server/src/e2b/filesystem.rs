//! The RPC service `filesystem.Filesystem`, which describes, lists, moves and removes files.

use cagekit::{Error, FileError, FileInfo, FileKind, SandboxHandle};
use cagekit_core::text::quoted;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{UnaryResult, empty_response};
use super::paths;
use super::target::TargetAndUser;
use super::users::{ActingUser, OwnerNames};
use crate::http::extract::Json;
use crate::http::large_reply::LargeReply;
use crate::http::timestamp::rfc3339;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};

const EEXIST: i32 = 17;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PathRequest {
    path: String,
    /// How many levels to list. Only `ListDir` uses this.
    depth: usize,
}

#[derive(Deserialize)]
pub(super) struct MoveRequest {
    source: String,
    destination: String,
}

pub(super) async fn stat(
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<PathRequest>,
) -> UnaryResult {
    let sandbox = &entry.handle;
    stat_response(sandbox, &paths::absolute(sandbox, &user, &request.path)).await
}

pub(super) async fn list(
    caller: Caller,
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<PathRequest>,
) -> Result<LargeReply<Value>> {
    LargeReply::build(&caller.tenant, list_folder(&entry.handle, &user, request)).await
}

/// Lists a folder to the requested depth. Fails if an entry within that depth would be missing.
async fn list_folder(
    sandbox: &SandboxHandle,
    user: &ActingUser,
    request: PathRequest,
) -> Result<Value> {
    let folder = paths::absolute(sandbox, user, &request.path);
    let full_path = |relative: &str| paths::join(&folder, relative);
    let max_depth = request.depth.max(1);
    let is_within_depth = |file: &FileInfo| file.path.split('/').count() <= max_depth;

    let files = sandbox.files();
    let listing = if max_depth == 1 {
        files.list(&folder).await?
    } else {
        files.list_recursive(&folder).await?
    };

    if let Some(unlisted) = listing.unlisted.first()
        && unlisted.split_terminator('/').count() < max_depth
    {
        let path = quoted(&full_path(unlisted));
        let cause = format!("the folder {path} cannot be read, or has too long a path in it");
        return Err(Failure::invalid(cause, "change that, or list less deeply"));
    }

    // A full listing lacks its deepest entries. If it has an entry below the requested depth, then
    // nothing within that depth is missing.
    let is_full = listing.truncated && listing.len() == cagekit::MAX_LISTING;
    if is_full && listing.iter().all(is_within_depth) {
        let cause = format!("the folder has more than {} entries", cagekit::MAX_LISTING);
        return Err(Failure::invalid(cause, "list a smaller one, or less deeply"));
    }

    let names = OwnerNames::read(sandbox).await?;
    let entries: Value = listing
        .iter()
        .filter(|file| is_within_depth(file))
        .map(|file| describe_file(&full_path(&file.path), file, &names))
        .collect();
    // `json!` would copy the entries.
    Ok(Value::from_iter([("entries", entries)]))
}

pub(super) async fn make_folder(
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<PathRequest>,
) -> UnaryResult {
    let sandbox = &entry.handle;
    let path = paths::checked_absolute(sandbox, &user, &request.path)?;
    if sandbox.files().stat(&path).await.is_ok_and(|file| file.kind == FileKind::Directory) {
        return Err(Error::from(FileError::from_errno(EEXIST, &path)).into());
    }

    make_folders(sandbox, &user, &path).await?;
    stat_response(sandbox, &path).await
}

pub(super) async fn rename(
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<MoveRequest>,
) -> UnaryResult {
    let sandbox = &entry.handle;
    let source = paths::checked_absolute(sandbox, &user, &request.source)?;
    let destination = paths::checked_absolute(sandbox, &user, &request.destination)?;

    // Fail with `ENOENT` if the source is missing, before any folder is made.
    sandbox.files().lstat(&source).await?;
    if source != destination {
        make_folders(sandbox, &user, paths::parent(&destination)).await?;
        match sandbox.files().rename(&source, &destination).await {
            Err(error) if error.code() == "EXDEV" => {
                run_command(sandbox, &["mv", "-fT", &source, &destination]).await?;
            }
            renamed => renamed?,
        }
    }
    stat_response(sandbox, &destination).await
}

/// Removes a file or a folder. A path that does not exist is not an error.
pub(super) async fn remove(
    TargetAndUser(entry, user): TargetAndUser,
    Json(request): Json<PathRequest>,
) -> UnaryResult {
    let sandbox = &entry.handle;
    let path = paths::checked_absolute(sandbox, &user, &request.path)?;
    match sandbox.files().remove_recursive(&path).await {
        Err(error) if error.code() != "ENOENT" => Err(error.into()),
        _ => Ok(empty_response()),
    }
}

async fn make_folders(sandbox: &SandboxHandle, user: &ActingUser, path: &str) -> Result<()> {
    let created = user.missing_paths(sandbox, path).await;
    sandbox.files().make_dir(path).await?;
    user.take_over(sandbox, &created).await
}

/// Runs `mv` or `chown` in the sandbox, for what no file call can do. A command is
/// confined and audited just as a file call is.
pub(super) async fn run_command(sandbox: &SandboxHandle, argv: &[&str]) -> Result<()> {
    // File calls use NUL to escape bytes that are not UTF-8, but an argument cannot contain one.
    if argv.iter().any(|argument| argument.contains('\0')) {
        let cause = "a name that is not UTF-8 cannot be moved to another mount, or given away";
        return Err(Failure::invalid(cause, "use a command for it"));
    }

    let output = sandbox.run(argv).await?;
    if !output.success() {
        let cause = format!("`{}` failed with {}", argv[0], quoted(output.stderr_text().trim()));
        return Err(Failure::invalid(cause, "check the paths"));
    }
    Ok(())
}

async fn stat_response(sandbox: &SandboxHandle, path: &str) -> UnaryResult {
    let file = sandbox.files().lstat(path).await?;
    let names = OwnerNames::read(sandbox).await?;
    let mut entry = describe_file(path, &file, &names);
    // E2B gives a link the type of what it leads to.
    if file.kind == FileKind::Symlink
        && let Ok(target) = sandbox.files().stat(path).await
    {
        entry["type"] = type_name(target.kind).into();
        entry["symlinkTarget"] = real_path(sandbox, path).await.into();
    }
    Ok(axum::Json(json!({ "entry": entry })))
}

/// Resolves the links in an absolute path. No file call reads a link, so this runs a command, which
/// the image may lack or the policy may refuse.
async fn real_path(sandbox: &SandboxHandle, path: &str) -> Option<String> {
    const MAX_PATH_BYTES: usize = 4096;

    let output = sandbox.run(["readlink", "-f", path]).await.ok()?;
    if !output.success() || output.stdout.len() > MAX_PATH_BYTES {
        return None;
    }
    output.stdout_text().strip_suffix('\n').map(str::to_owned)
}

fn type_name(kind: FileKind) -> &'static str {
    match kind {
        FileKind::Directory => "FILE_TYPE_DIRECTORY",
        FileKind::Symlink => "FILE_TYPE_SYMLINK",
        _ => "FILE_TYPE_FILE",
    }
}

pub(super) fn describe_file(path: &str, file: &FileInfo, names: &OwnerNames) -> Value {
    let (owner, group) = names.of(file);
    let type_letter = match file.kind {
        FileKind::Directory => 'd',
        FileKind::Symlink => 'L',
        _ => '-',
    };
    json!({
        "name": paths::file_name(path),
        "path": path,
        "type": type_name(file.kind),
        "size": file.size.min(i64::MAX as u64).to_string(),
        "mode": file.mode & 0o777,
        "permissions": permission_string(type_letter, file.mode),
        "owner": owner,
        "group": group,
        "modifiedTime": rfc3339(file.modified),
    })
}

/// Formats a mode in the style of `ls -l`, such as `-rw-r--r--`.
fn permission_string(type_letter: char, mode: u32) -> String {
    const OWNER_READ: u32 = 0o400;

    let mut text = String::from(type_letter);
    for (index, letter) in "rwxrwxrwx".chars().enumerate() {
        let is_set = mode & (OWNER_READ >> index) != 0;
        text.push(if is_set { letter } else { '-' });
    }
    text
}
