//! The calls under `files`.

use cagekit::{Edit, MAX_READ_BYTES, WriteOptions};

use super::target::Target;
use crate::Result;
use crate::arguments::{Arguments, Content};
use crate::task::{Work, work};

pub(super) fn read(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    let offset = arguments.optional("offset")?.unwrap_or(0);
    let length = arguments.optional("length")?;
    if offset == 0 && length.is_none() {
        return Ok(work(async move { sandbox.files().read(&path).await }));
    }
    // Asking for one byte over the limit gets a longer file refused. Asking for exactly the limit
    // would cut the file short in silence.
    let length = length.unwrap_or(MAX_READ_BYTES + 1);
    Ok(work(async move { sandbox.files().read_range(&path, offset, length).await }))
}

pub(super) fn read_text(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    match arguments.optional::<String>("encoding")? {
        Some(encoding) => {
            Ok(work(async move { sandbox.files().read_text_as(&path, &encoding).await }))
        }
        None => Ok(work(async move { sandbox.files().read_text(&path).await })),
    }
}

pub(super) fn write(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    let Content(bytes) = arguments.required("content")?;
    let mut options = WriteOptions::default();
    options.append = arguments.flag("append")?;
    options.mode = arguments.optional("mode")?;
    Ok(work(async move { sandbox.files().write_with(&path, &*bytes, options).await.map(drop) }))
}

pub(super) fn list(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path = take_path_or_workspace(arguments)?;
    if arguments.flag("recursive")? {
        Ok(work(async move { sandbox.files().list_recursive(&path).await }))
    } else {
        Ok(work(async move { sandbox.files().list(&path).await }))
    }
}

pub(super) fn stat(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    if arguments.optional("follow_links")?.unwrap_or(true) {
        Ok(work(async move { sandbox.files().stat(&path).await }))
    } else {
        Ok(work(async move { sandbox.files().lstat(&path).await }))
    }
}

pub(super) fn remove(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    if arguments.flag("recursive")? {
        Ok(work(async move { sandbox.files().remove_recursive(&path).await }))
    } else {
        Ok(work(async move { sandbox.files().remove(&path).await }))
    }
}

pub(super) fn rename(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    let new_path: String = arguments.required("new_path")?;
    Ok(work(async move { sandbox.files().rename(&path, &new_path).await }))
}

pub(super) fn make_dir(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    Ok(work(async move { sandbox.files().make_dir(&path).await }))
}

pub(super) fn edit(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    let old: String = arguments.required("old")?;
    let new: String = arguments.required("new")?;
    let replace_all = arguments.flag("replace_all")?;
    let encoding: Option<String> = arguments.optional("encoding")?;
    Ok(work(async move {
        let mut edit = Edit::new(&old, &new);
        edit.all = replace_all;
        edit.encoding = encoding.as_deref();
        sandbox.files().edit_with(&path, edit).await
    }))
}

pub(super) fn search(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path = take_path_or_workspace(arguments)?;
    let pattern: String = arguments.optional("pattern")?.unwrap_or_default();
    let glob: Option<String> = arguments.optional("glob")?;
    let max_matches = arguments.optional("max_matches")?;
    let ignore_case = arguments.flag("ignore_case")?;
    Ok(work(async move {
        let mut search = sandbox.files().search(pattern).path(path).ignore_case(ignore_case);
        if let Some(glob) = glob {
            search = search.glob(glob);
        }
        if let Some(count) = max_matches {
            search = search.max_matches(count);
        }
        search.await
    }))
}

pub(super) fn upload(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    let source: String = arguments.required("source")?;
    Ok(work(async move { sandbox.files().upload(source, &path).await }))
}

/// The result is a warning about the files that were left out, if any were, for the binding to
/// show.
pub(super) fn download(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let path: String = arguments.required("path")?;
    let destination: String = arguments.required("destination")?;
    Ok(work(
        async move { sandbox.files().download_with_warning(&path, destination.as_ref()).await },
    ))
}

fn take_path_or_workspace(arguments: &mut Arguments) -> Result<String> {
    Ok(arguments.optional("path")?.unwrap_or_else(|| ".".to_owned()))
}
