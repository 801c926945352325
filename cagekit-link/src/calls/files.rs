//! File calls, as the guest makes them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::{
    Error, FileError, FileInfo, FileKind, Listing, MAX_LISTING, PackOptions, ReadOptions, Result,
    Sandbox, WriteOptions, spell_path, spell_workspace_path,
};
use cagekit_guest::wire::{self, Failure, Lane, MAX_CHUNK, MAX_UNLISTED, Outcome, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::archive::{is_plain, system_time};
use crate::mux::connection::Link;
use crate::mux::lanes::{Call, CancelOnDrop, Writer};
use crate::mux::stall_timeout::Patience;

/// The most bytes of names and facts in one listing.
const MAX_LISTING_BYTES: u64 = 64 << 20;

/// More than the longest path that the guest names on the error lane.
const MAX_NAMED_BYTES: u64 = 8192;

/// How much more waiting a report of progress buys. The guest sends one for 256 entries.
const TIME_PER_REPORT: Duration = Duration::from_secs(2);

/// Later reports buy nothing, so that a guest cannot keep a call alive with them for ever.
const MAX_REPORTS: usize = 1 << 18;

/// One file call. Dropping it cancels it.
struct FileCall<'a> {
    // Dropped before `input`, whose end would tell the guest to keep a half-written file.
    _cancel: CancelOnDrop,
    input: Option<Writer>,
    call: Call,
    path: &'a str,
    patience: Patience,
}

impl<'a> FileCall<'a> {
    async fn open(
        link: &Arc<Link>,
        path: &'a str,
        request: impl FnOnce(Vec<u8>) -> Request,
    ) -> Result<Self> {
        let real = link.paths.real(path)?;
        link.paths.check_host_folder(path)?;
        let call = Call::open(link, request(real)).await?;
        let (_cancel, patience) = (CancelOnDrop(Some(call.clone())), Patience::new(link.patience));
        Ok(Self { _cancel, input: None, call, path, patience })
    }

    fn error(&self, errno: i32) -> FileError {
        FileError::from_errno(errno, self.path)
    }

    /// The error for a reader or a writer that the caller gave.
    fn callers_error(&self, error: &io::Error) -> Error {
        let cause = format!("the host's side of the transfer failed ({error})");
        self.error(FileError::IO).because(&cause, "check its source or destination").into()
    }

    /// Copies the output lane to `into`. Returns `None` if it holds more than `most` bytes.
    async fn receive(
        &mut self,
        into: &mut (dyn AsyncWrite + Send + Unpin),
        most: u64,
    ) -> Result<Option<u64>> {
        let mut lane = self.call.reader(Lane::Output);
        let (mut piece, mut total) = (Vec::with_capacity(MAX_CHUNK), 0_u64);
        loop {
            piece.clear();
            let read = self.patience.wait(lane.read_buf(&mut piece)).await;
            let count = read.ok_or_else(|| self.error(FileError::TIMED_OUT))?.map_err(from_link)?;
            total = total.saturating_add(count as u64);
            if total > most {
                return Ok(None);
            }
            if count == 0 {
                into.flush().await.map_err(|error| self.callers_error(&error))?;
                return Ok(Some(total));
            }
            self.patience.reward(count);
            into.write_all(&piece).await.map_err(|error| self.callers_error(&error))?;
        }
    }

    /// Copies `from` to the input lane, until its end or until the guest gives up.
    async fn transmit(&mut self, from: &mut (dyn AsyncRead + Send + Unpin)) -> Result<u64> {
        self.input = Some(self.call.writer());
        let (mut piece, mut total) = (Vec::with_capacity(MAX_CHUNK), 0);
        loop {
            piece.clear();
            let count = tokio::select! {
                biased;
                read = from.read_buf(&mut piece) => read.map_err(|e| self.callers_error(&e))?,
                _ = self.call.stream.outcome() => 0,
            };
            let Some(input) = self.input.as_mut().filter(|_| count > 0) else { break };
            let written = self.patience.wait(input.write_all(&piece)).await;
            if written.ok_or_else(|| self.error(FileError::TIMED_OUT))?.is_err() {
                break;
            }
            self.patience.reward(count);
            total += count as u64;
        }
        self.input = None;
        Ok(total)
    }

    async fn outcome(&mut self) -> Result<Outcome> {
        let answer = self.patience.wait(self.call.stream.outcome()).await;
        let error = match answer.ok_or_else(|| self.error(FileError::TIMED_OUT))?? {
            Ok(outcome) => return Ok(outcome),
            Err(Failure::File(errno)) => self.error(errno),
            Err(Failure::LeftBehind(errno)) => self
                .error(errno)
                .after("the workspace or folder was changed, but this could not be removed"),
            Err(Failure::NotRegular) => self.error(FileError::INVALID).because(
                "it is a FIFO, a socket, a device or a kernel file, not a regular file",
                "use a command for it",
            ),
            Err(Failure::Cancelled) if self.call.stream.is_cancelling() => {
                return Err(Error::SandboxClosed);
            }
            Err(_) => return Err(self.call.refuse("a command's answer to a file call")),
        };
        Err(error.into())
    }

    /// Waits for the outcome of a call that has no value to give.
    async fn done(&mut self) -> Result<()> {
        match self.outcome().await? {
            Outcome::Done => Ok(()),
            _ => Err(self.call.refuse("the wrong answer to a file call")),
        }
    }

    /// Like [`done`](Self::done), for a folder. An error names the entry that it is about.
    async fn done_with_folder(&mut self) -> Result<()> {
        let error = match self.done().await {
            Err(Error::File(error)) if error.errno() != FileError::TIMED_OUT => error,
            other => return other,
        };
        let entry = self.error_lane(MAX_NAMED_BYTES).await;
        if entry.is_empty() {
            return Err(error.into());
        }
        let path = format!("{}/{}", self.path.trim_end_matches('/'), spell_path(&entry));
        Err(error.at(&path).into())
    }

    /// Waits for the end of a call that may remove a great many entries, while it makes progress.
    async fn done_with_removing(&mut self) -> Result<()> {
        let mut lane = self.call.reader(Lane::Output);
        let (mut reports, mut total) = ([0; 256], 0);
        while total < MAX_REPORTS {
            let Some(read) = self.patience.wait(lane.read(&mut reports)).await else {
                let error = self.error(FileError::TIMED_OUT);
                return Err(error.after("the workspace or folder may have been changed").into());
            };
            let count = read.map_err(from_link)?;
            if count == 0 {
                break;
            }
            total += count;
            self.patience.extend(TIME_PER_REPORT * count as u32);
        }
        self.done_with_folder().await
    }

    /// Up to `most` bytes of what the guest has put on the error lane.
    async fn error_lane(&mut self, most: u64) -> Vec<u8> {
        let (mut lane, mut bytes) = (self.call.reader(Lane::Errors).take(most), Vec::new());
        self.patience.wait(lane.read_to_end(&mut bytes)).await;
        bytes
    }
}

fn from_link(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::sandbox_lost(error.to_string()))
}

pub(crate) async fn read(
    link: &Arc<Link>,
    path: &str,
    options: ReadOptions,
    into: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<u64> {
    let (offset, length) = (options.offset, options.length.unwrap_or(u64::MAX));
    let refuse_over = options.refuse_over.unwrap_or(u64::MAX);
    let request = |path| Request::Read { path, offset, length, refuse_over };
    let mut file = FileCall::open(link, path, request).await?;
    let received = file.receive(into, length.min(refuse_over)).await?;
    let size = received.ok_or_else(|| file.call.refuse("more of a file than was asked for"))?;
    file.done().await.map(|()| size)
}

pub(crate) async fn write(
    link: &Arc<Link>,
    path: &str,
    options: WriteOptions,
    from: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<u64> {
    let WriteOptions { append, mode, .. } = options;
    if let Some(mode) = mode.filter(|&mode| mode > 0o777) {
        let cause = format!("the mode {mode:#o} has more than permission bits");
        return Err(Error::invalid_argument(cause, "give one up to 0o777"));
    }
    let mut file = FileCall::open(link, path, |path| Request::Write { path, append, mode }).await?;
    let size = file.transmit(from).await?;
    file.done().await.map(|()| size)
}

pub(crate) async fn pack(
    link: &Arc<Link>,
    path: &str,
    options: PackOptions,
    into: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<()> {
    let PackOptions { skip, skip_names, contents_since, contents_up_to, lenient, only, .. } =
        options;
    let only_asked = only.is_some();
    let request = |path| {
        Request::Pack(wire::archive::Pack {
            path,
            skip,
            skip_names,
            contents_since,
            contents_up_to,
            lenient,
            only_asked,
        })
    };
    let mut folder = FileCall::open(link, path, request).await?;
    // The guest answers while it is still being asked. If asking fails, so does the call.
    let input = only_asked.then(|| folder.call.writer());
    let asking = async {
        if let (Some(mut input), Some(asked)) = (input, only) {
            let _ = input.write_all(&asked).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = asking => never,
        received = folder.receive(into, u64::MAX) => received?,
    };
    folder.done_with_folder().await
}

pub(crate) async fn unpack(
    link: &Arc<Link>,
    path: &str,
    from: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<()> {
    let mut folder = FileCall::open(link, path, |path| Request::Unpack { path }).await?;
    folder.transmit(from).await?;
    folder.done_with_removing().await
}

/// The source writes straight to this link. Nothing has run here yet, so this side cannot stall it.
pub(crate) async fn fill_from(
    link: &Arc<Link>,
    source: &dyn Sandbox,
    options: PackOptions,
) -> Result<()> {
    let mut folder = FileCall::open(link, ".", |path| Request::Unpack { path }).await?;
    let packed = source.pack(".", options, folder.input.insert(folder.call.writer())).await;
    // If this side failed first, it has the reason.
    if !folder.call.stream.has_outcome() {
        packed.clone()?;
    }
    folder.input = None;
    folder.done_with_removing().await.and(packed)
}

pub(crate) async fn list(link: &Arc<Link>, path: &str, recursive: bool) -> Result<Listing> {
    // One entry too many shows that there are more.
    let limit = MAX_LISTING + 1;
    let request = |path| Request::List { path, recursive, limit: limit as u64 };
    let mut folder = FileCall::open(link, path, request).await?;
    let mut bytes = Vec::new();
    if folder.receive(&mut bytes, MAX_LISTING_BYTES).await?.is_none() {
        let cause = "the listing takes more than 64 MiB";
        return Err(folder.error(FileError::INVALID).because(cause, "list a subfolder").into());
    }
    folder.done().await?;
    let entries = wire::decode_entries(&bytes, limit).map_err(|error| folder.call.refuse(error))?;

    let mut listing = Listing::default();
    let unlisted = folder.error_lane(MAX_UNLISTED as u64 * MAX_NAMED_BYTES).await;
    for name in unlisted.split_inclusive(|&byte| byte == 0).take(MAX_UNLISTED) {
        listing.unlisted.push(spell_path(name.strip_suffix(b"\0").unwrap_or(name)));
    }
    listing.truncated = entries.len() > MAX_LISTING || !listing.unlisted.is_empty();
    let spell = if path.trim_end_matches('/') == "." { spell_workspace_path } else { spell_path };
    for entry in entries.into_iter().take(MAX_LISTING) {
        // Callers may join these names to paths of their own.
        if !is_plain(&entry.path) {
            return Err(folder.call.refuse("a listing with a name that leaves its folder"));
        }
        listing.entries.push(describe(spell(&entry.path), entry.metadata));
    }
    listing.entries.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    Ok(listing)
}

pub(crate) async fn stat(link: &Arc<Link>, path: &str, follow_links: bool) -> Result<FileInfo> {
    let mut file = FileCall::open(link, path, |path| Request::Stat { path, follow_links }).await?;
    match file.outcome().await? {
        Outcome::Metadata(metadata) => Ok(describe(path.to_owned(), metadata)),
        _ => Err(file.call.refuse("the wrong answer to a stat")),
    }
}

pub(crate) async fn remove(link: &Arc<Link>, path: &str, recursive: bool) -> Result<()> {
    let mut file = FileCall::open(link, path, |path| Request::Remove { path, recursive }).await?;
    file.done_with_removing().await
}

fn describe(path: String, metadata: wire::Metadata) -> FileInfo {
    let kind = match metadata.kind {
        wire::FileKind::File => FileKind::File,
        wire::FileKind::Folder => FileKind::Directory,
        wire::FileKind::Link => FileKind::Symlink,
        wire::FileKind::Other => FileKind::Other,
    };
    FileInfo::new(path, kind, metadata.size, metadata.mode & 0o7777, system_time(metadata.modified))
}
