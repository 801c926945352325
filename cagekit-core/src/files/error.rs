//! Why a file call failed.

use std::io::ErrorKind;

use crate::text::quoted;

/// The cure for a write to a path that the sandbox may not change.
const WRITABLE_PATHS_ADVICE: &str =
    "only the workspace, the home folder, /tmp and writable mounts can be changed";

/// The errors that have a message of their own, as `(errno, code, cause, cure)`. The numbers are
/// Linux's even on another host, because they come from the sandbox.
const KNOWN_ERRORS: &[(i32, &str, &str, &str)] = &[
    (1, "EPERM", "operation not permitted", WRITABLE_PATHS_ADVICE),
    (2, "ENOENT", "no such file or folder in the sandbox", "relative paths start at the workspace"),
    (5, "EIO", "input or output failed", "try again"),
    (11, "EAGAIN", "another process holds the file", "try again"),
    (12, "ENOMEM", "out of memory", "end some processes, or raise `memory`"),
    (13, "EACCES", "permission denied", "check its mode, or use a path in the workspace"),
    (16, "EBUSY", "it is a mount point", "remove what is in it instead"),
    (17, "EEXIST", "something is already there", "remove it, or use another path"),
    (18, "EXDEV", "it cannot be moved there in one step", "move it with the command `mv`"),
    (20, "ENOTDIR", "a part of the path is not a folder", "check the path"),
    (21, "EISDIR", "it is a folder", "list it, or name a file in it"),
    (22, "EINVAL", "the call does not apply to this path", "name a file or folder by its own name"),
    (24, "EMFILE", "too many open files", "make fewer calls at once"),
    (26, "ETXTBSY", "it is a program that is running", "end the program, or remove the file first"),
    (27, "EFBIG", "the file is too large to read at once", "stream it, or read a part"),
    (28, "ENOSPC", "no space left", "remove some files, or raise `disk`"),
    (30, "EROFS", "it is read-only", WRITABLE_PATHS_ADVICE),
    (32, "EPIPE", "it is closed", "the process has ended or stopped reading"),
    (36, "ENAMETOOLONG", "a name is over 255 bytes, or the path over 4095", "shorten or remove it"),
    (39, "ENOTEMPTY", "the folder is not empty", "remove it recursively"),
    (40, "ELOOP", "too many symbolic links", "look for a link that leads to itself"),
    (75, "EIO", "it belongs to a user that the sandbox does not have", "change it on the host"),
    (84, "EILSEQ", "the file is not UTF-8 text", "read it as bytes"),
    (110, "ETIMEDOUT", "the sandbox stopped making progress", "try again, or raise `call_timeout`"),
    (122, "EDQUOT", "the host's disk quota is used up", "remove some files"),
];

/// Why a file call failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", quoted(.path))]
pub struct FileError {
    errno: i32,
    code: &'static str,
    path: String,
    message: String,
}

impl FileError {
    /// `ENOENT`.
    pub const NOT_FOUND: i32 = 2;
    /// `EIO`.
    pub const IO: i32 = 5;
    /// `EINVAL`.
    pub const INVALID: i32 = 22;
    /// `EPIPE`.
    pub const BROKEN_PIPE: i32 = 32;
    /// `EILSEQ`.
    pub const NOT_TEXT: i32 = 84;
    /// `ETIMEDOUT`.
    pub const TIMED_OUT: i32 = 110;

    /// Creates the error for one of Linux's `errno` values.
    pub fn from_errno(errno: i32, path: &str) -> Self {
        let (code, message) = match KNOWN_ERRORS.iter().find(|(number, ..)| *number == errno) {
            Some((_, code, cause, cure)) => (*code, format!("{cause}; {cure}")),
            None => ("EIO", format!("the sandbox reports error {errno}; try it with a command")),
        };
        Self { errno, code, path: path.to_owned(), message }
    }

    /// Creates the error for a failure of the reader or the writer that a transfer's caller gave.
    #[doc(hidden)]
    pub fn of_caller(path: &str, error: &std::io::Error) -> Self {
        let cause = format!("the host's side of the transfer failed ({error})");
        Self::from_errno(Self::IO, path).because(&cause, "check its source or destination")
    }

    /// Replaces the usual cause and cure with more exact ones.
    #[must_use]
    pub fn because(self, cause: &str, cure: &str) -> Self {
        Self { message: format!("{cause}; {cure}"), ..self }
    }

    /// Replaces the path that the error is about.
    #[doc(hidden)]
    #[must_use]
    pub fn with_path(self, path: &str) -> Self {
        Self { path: path.to_owned(), ..self }
    }

    /// Starts the message with `consequence`, which says in what state the failure has left the
    /// files.
    #[doc(hidden)]
    #[must_use]
    pub fn with_consequence(self, consequence: &str) -> Self {
        Self { message: format!("{consequence}: {}", self.message), ..self }
    }

    /// Replaces the whole message, with one that [`message`](Self::message) returned.
    #[doc(hidden)]
    #[must_use]
    pub fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// The cause and the cure, without the path.
    #[doc(hidden)]
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Linux's `errno` value.
    pub fn errno(&self) -> i32 {
        self.errno
    }

    /// The name of the `errno` value, such as `ENOENT`.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The path, as the caller gave it.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The matching [`ErrorKind`] of the standard library.
    pub fn kind(&self) -> ErrorKind {
        match self.code {
            "ENOENT" => ErrorKind::NotFound,
            "EPERM" | "EACCES" => ErrorKind::PermissionDenied,
            "EEXIST" => ErrorKind::AlreadyExists,
            "EXDEV" => ErrorKind::CrossesDevices,
            "ENOTDIR" => ErrorKind::NotADirectory,
            "EISDIR" => ErrorKind::IsADirectory,
            "EINVAL" => ErrorKind::InvalidInput,
            "EFBIG" => ErrorKind::FileTooLarge,
            "ENOSPC" => ErrorKind::StorageFull,
            "EROFS" => ErrorKind::ReadOnlyFilesystem,
            "EPIPE" => ErrorKind::BrokenPipe,
            "ENOTEMPTY" => ErrorKind::DirectoryNotEmpty,
            "EILSEQ" => ErrorKind::InvalidData,
            "ETIMEDOUT" => ErrorKind::TimedOut,
            _ => ErrorKind::Other,
        }
    }
}
