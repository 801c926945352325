//! The error type of every cagekit call.

use crate::{FileError, Output};

/// The result of a cagekit call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did not happen, or did not finish.
///
/// A command that fails, times out or reaches a limit is not an error: its [`Output`] says what
/// happened. Most variants hold a `cause`, which says what went wrong, and a `cure`, which says
/// what to do about it.
///
/// # Example
///
/// ```
/// # use cagekit_core::Error;
/// fn is_worth_retrying(error: &Error) -> bool {
///     matches!(error, Error::Exhausted { .. })
/// }
///
/// let error = Error::policy_denied("the user said no", "ask for something else");
/// assert_eq!(error.code(), "PolicyDenied");
/// assert_eq!(error.to_string(), "refused: the user said no; ask for something else");
/// assert!(!is_worth_retrying(&error));
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy is wrong, or asks for something that this machine cannot apply.
    #[error("{cause}; {cure}")]
    #[non_exhaustive]
    Config {
        /// What is wrong.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// An argument of one call is wrong.
    #[error("{cause}; {cure}")]
    #[non_exhaustive]
    InvalidArgument {
        /// What is wrong.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// The backend cannot start a sandbox on this machine.
    #[error("the {backend} backend is unavailable: {cause}; {cure}")]
    #[non_exhaustive]
    BackendUnavailable {
        /// The backend's name.
        backend: String,
        /// The step that failed.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// The policy or the approver refused the call. Nothing ran.
    #[error("refused: {cause}; {cure}")]
    #[non_exhaustive]
    PolicyDenied {
        /// The rule or the approver's reason.
        cause: String,
        /// What to do instead.
        cure: String,
    },

    /// A command failed, timed out or reached a limit, and the call had `check` set.
    #[error("the command {}", .0.describe_failure())]
    CommandFailed(Box<Output>),

    /// A file call failed.
    #[error(transparent)]
    File(#[from] FileError),

    /// A resource that the call needs has run out for now. The call may work later.
    #[error("{cause}; {cure}")]
    #[non_exhaustive]
    Exhausted {
        /// What ran out.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// A custom tool failed.
    #[error("{cause}")]
    #[non_exhaustive]
    ToolFailed {
        /// The tool's error message.
        cause: String,
    },

    /// The audit log could not be written or read, or does not verify.
    #[error("audit log: {cause}; {cure}")]
    #[non_exhaustive]
    AuditFailed {
        /// What went wrong.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// A snapshot is missing or damaged, or its store cannot be used.
    #[error("{cause}; {cure}")]
    #[non_exhaustive]
    SnapshotFailed {
        /// What went wrong.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// The sandbox was closed.
    #[error("the sandbox is closed; start a new one")]
    SandboxClosed,

    /// The sandbox died or broke the protocol, and has been shut down.
    #[error("the sandbox was lost: {cause}; start a new one")]
    #[non_exhaustive]
    SandboxLost {
        /// What happened.
        cause: String,
    },

    /// The sandbox is paused, so it starts no command. Nothing ran.
    #[error("the sandbox is paused; resume it first")]
    SandboxPaused,

    /// The connection to a sandbox's server failed. The call is never sent again, and the message
    /// says whether it may have run. The next call makes a new connection.
    #[error("{cause}; {cure}")]
    #[non_exhaustive]
    ConnectionLost {
        /// What happened to the connection.
        cause: String,
        /// What to do about it.
        cure: String,
    },

    /// A server refused a call for a reason that a local sandbox never has, such as a wrong token.
    #[error("{message}")]
    #[non_exhaustive]
    Server {
        /// The server's code, such as `Unauthorized` or `SandboxNotFound`.
        code: &'static str,
        /// The cause and the cure.
        message: String,
    },
}

impl Error {
    /// A stable name for the kind of error, the same in every language. For a file error it is
    /// the name of the `errno` value, such as `ENOENT`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Config { .. } => "ConfigError",
            Self::InvalidArgument { .. } => "InvalidArgument",
            Self::BackendUnavailable { .. } => "BackendUnavailable",
            Self::PolicyDenied { .. } => "PolicyDenied",
            Self::CommandFailed(_) => "CommandFailed",
            Self::File(error) => error.code(),
            Self::Exhausted { .. } => "Exhausted",
            Self::ToolFailed { .. } => "ToolFailed",
            Self::AuditFailed { .. } => "AuditFailed",
            Self::SnapshotFailed { .. } => "SnapshotFailed",
            Self::SandboxClosed => "SandboxClosed",
            Self::SandboxLost { .. } => "SandboxLost",
            Self::SandboxPaused => "SandboxPaused",
            Self::ConnectionLost { .. } => "ConnectionLost",
            Self::Server { code, .. } => code,
        }
    }

    /// Makes an [`Error::Config`].
    pub fn config(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::Config { cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::InvalidArgument`].
    pub fn invalid_argument(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::InvalidArgument { cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::BackendUnavailable`].
    pub fn backend_unavailable(
        backend: impl Into<String>,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self::BackendUnavailable { backend: backend.into(), cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::PolicyDenied`].
    pub fn policy_denied(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::PolicyDenied { cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::Exhausted`].
    pub fn exhausted(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::Exhausted { cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::ToolFailed`].
    pub fn tool_failed(cause: impl ToString) -> Self {
        Self::ToolFailed { cause: cause.to_string() }
    }

    /// Makes an [`Error::AuditFailed`].
    pub fn audit_failed(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::AuditFailed { cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::SnapshotFailed`].
    pub fn snapshot_failed(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::SnapshotFailed { cause: cause.into(), cure: cure.into() }
    }

    /// Makes the error for a call that a custom backend does not implement.
    pub fn unsupported(call: &str) -> Self {
        Self::invalid_argument(format!("this backend has no {call}"), "use another backend")
    }

    /// Makes an [`Error::SandboxLost`].
    pub fn sandbox_lost(cause: impl Into<String>) -> Self {
        Self::SandboxLost { cause: cause.into() }
    }

    /// Makes an [`Error::ConnectionLost`].
    #[doc(hidden)]
    pub fn connection_lost(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::ConnectionLost { cause: cause.into(), cure: cure.into() }
    }

    /// Makes an [`Error::Server`].
    #[doc(hidden)]
    pub fn server(code: &'static str, message: impl Into<String>) -> Self {
        Self::Server { code, message: message.into() }
    }
}

/// Lets an error pass through `AsyncRead` and `AsyncWrite`. `io::Error::downcast` gives it back.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
