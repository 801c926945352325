//! Why a call from the other language failed.

use cagekit::{Error, Policy};

use crate::data::{Data, record};
use crate::{MAX_DEPTH, Spelling};

/// The result of a call from the other language.
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a call from the other language failed.
#[derive(Debug)]
pub enum Failure {
    /// The library refused it, or it went wrong there.
    Library(Error),
    /// An argument is unknown or of the wrong type. It is the language's `TypeError`.
    Type(String),
    /// The same for a sandbox's option, which makes it a `ConfigError` as well.
    Option(String),
    /// The object belongs to the process that this one was forked from.
    Inherited,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    /// For an argument that nests deeper than [`MAX_DEPTH`].
    pub fn too_deep(name: &str) -> Self {
        Self::Type(format!("`{name}` holds itself, or nests over {MAX_DEPTH} levels; flatten it"))
    }

    pub(crate) fn wrong_type(name: &str, wanted: &str, given: &str) -> Self {
        Self::Type(format!("`{name}` must be {wanted}, and is {given}"))
    }

    pub(crate) fn not_plain(name: &str, given: &str) -> Self {
        Self::Type(format!("`{name}` has {given}; use text, numbers, booleans, lists and tables"))
    }

    pub(crate) fn of_option(self) -> Self {
        match self {
            Self::Type(message) => Self::Option(message),
            other => other,
        }
    }

    pub(crate) fn panic() -> Self {
        Error::sandbox_lost("cagekit panicked, which is a bug to report").into()
    }

    /// The cause and the cure.
    pub fn message(&self) -> String {
        match self {
            Self::Library(error) => error.to_string(),
            Self::Type(message) | Self::Option(message) => message.clone(),
            Self::Inherited => "the sandbox belongs to the process that this one was forked from; \
                                start a new one here"
                .to_owned(),
        }
    }

    /// A record from which the binding makes its exception.
    pub fn into_data(self, spelling: Spelling) -> Data {
        let respell = |text: String, key: &&str| {
            text.replace(&format!("`{key}`"), &format!("`{}`", spelling.of(key)))
        };
        let message = Policy::KEYS.iter().fold(self.message(), respell);
        let (code, is_type_error) = match &self {
            Self::Library(error) => (error.code(), false),
            Self::Type(_) => ("InvalidArgument", true),
            Self::Option(_) => ("ConfigError", true),
            Self::Inherited => (Error::SandboxClosed.code(), false),
        };
        let (errno, path, output) = match self {
            Self::Library(Error::File(file)) => {
                (Some(file.errno()), Some(file.path().into()), None)
            }
            Self::Library(Error::CommandFailed(output)) => (None, None::<String>, Some(*output)),
            _ => (None, None, None),
        };
        record!(Failure { code, message, is_type_error, errno, path, output })
    }
}
