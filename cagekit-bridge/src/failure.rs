//! The error type of the bridge.

use cagekit::Error;

/// The result of a call from the other language.
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a call from the other language failed.
#[derive(Debug)]
pub enum Failure {
    /// The library returned an error.
    Library(Error),
    /// An argument is unknown or has the wrong type. The binding raises its `TypeError`.
    Type(String),
    /// A sandbox's option is unknown or has the wrong type. The binding raises an error that is
    /// both a `TypeError` and a `ConfigError`.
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
    pub(crate) fn wrong_type(name: &str, expected: &str, actual: &str) -> Self {
        Self::Type(format!("`{name}` must be {expected}, and is {actual}"))
    }

    /// The failure for an argument that holds a value which JSON cannot represent.
    pub(crate) fn not_json(name: &str, actual: &str) -> Self {
        Self::Type(format!("`{name}` has {actual}; use text, numbers, booleans, lists and tables"))
    }

    /// Reclassifies a wrong argument as a wrong option of a sandbox.
    pub(crate) fn into_option_failure(self) -> Self {
        match self {
            Self::Type(message) => Self::Option(message),
            other => other,
        }
    }

    pub(crate) fn panicked() -> Self {
        Error::sandbox_lost("cagekit panicked, which is a bug to report").into()
    }

    /// The error message, which names the cause and the cure.
    pub fn message(&self) -> String {
        match self {
            Self::Library(error) => error.to_string(),
            Self::Type(message) | Self::Option(message) => message.clone(),
            Self::Inherited => "the sandbox belongs to the process that this one was forked from; \
                                start a new one here"
                .to_owned(),
        }
    }
}
