//! The calls under `files`.

use cagekit::{Edit, MAX_READ_BYTES, Search, WriteOptions};

use super::{Place, Work, unknown, work};
use crate::Result;
use crate::arguments::{Arguments, Content};

pub(super) fn prepare(name: &str, at: Place, given: &mut Arguments) -> Result<Work> {
    let name = name.strip_prefix("files.").ok_or_else(|| unknown(name))?;
    let path: String = match name {
        "list" | "search" => given.optional("path")?.unwrap_or_else(|| ".".to_owned()),
        _ => given.required("path")?,
    };
    match name {
        "read" => match (given.optional("offset")?.unwrap_or(0), given.optional("length")?) {
            (0, None) => work(async move { at.files().read(&path).await }),
            (offset, length) => {
                // One byte too many has a longer file refused, where the limit itself would cut it.
                let length = length.unwrap_or(MAX_READ_BYTES + 1);
                work(async move { at.files().read_range(&path, offset, length).await })
            }
        },
        "read_text" => match given.optional::<String>("encoding")? {
            Some(encoding) => work(async move { at.files().read_text_as(&path, &encoding).await }),
            None => work(async move { at.files().read_text(&path).await }),
        },
        "write" => {
            let (Content(bytes), mut options) =
                (given.required("content")?, WriteOptions::default());
            (options.append, options.mode) = (given.flag("append")?, given.optional("mode")?);
            work(async move { at.files().write_with(&path, &*bytes, options).await.map(drop) })
        }
        "list" if given.flag("recursive")? => {
            work(async move { at.files().list_recursive(&path).await })
        }
        "list" => work(async move { at.files().list(&path).await }),
        "stat" if given.optional("follow_links")? == Some(false) => {
            work(async move { at.files().lstat(&path).await })
        }
        "stat" => work(async move { at.files().stat(&path).await }),
        "remove" if given.flag("recursive")? => {
            work(async move { at.files().remove_recursive(&path).await })
        }
        "remove" => work(async move { at.files().remove(&path).await }),
        "edit" => {
            let (old, new): (String, String) = (given.required("old")?, given.required("new")?);
            let all = given.flag("replace_all")?;
            let encoding: Option<String> = given.optional("encoding")?;
            work(async move {
                let mut edit = Edit::new(&old, &new);
                edit.all = all;
                edit.encoding = encoding.as_deref();
                at.files().edit_with(&path, edit).await
            })
        }
        "search" => search(at, path, given),
        "upload" => {
            let source: String = given.required("source")?;
            work(async move { at.files().upload(source, &path).await })
        }
        "download" => {
            let destination: String = given.required("destination")?;
            work(async move { at.files().download_with_warning(&path, destination.as_ref()).await })
        }
        _ => Err(unknown(name)),
    }
}

fn search(at: Place, path: String, given: &mut Arguments) -> Result<Work> {
    let pattern: String = given.optional("pattern")?.unwrap_or_default();
    let (glob, most) = (given.optional::<String>("glob")?, given.optional("max_matches")?);
    let ignore_case = given.flag("ignore_case")?;
    work(async move {
        let search = at.files().search(pattern).path(path).ignore_case(ignore_case);
        let search = glob.into_iter().fold(search, Search::glob);
        most.into_iter().fold(search, Search::max_matches).await
    })
}
