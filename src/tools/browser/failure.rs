//! The ways in which a step in the browser can end early.

use cagekit_core::Error;

pub(super) type Step<T> = Result<T, Failure>;

#[derive(Debug)]
pub(super) enum Failure {
    /// The call cannot be done, and this tells the model why.
    Explained(Error),
    /// The browser refused a command, with this message.
    Refused(String),
    /// A dialog has opened, and the page waits for its answer.
    Dialog,
    /// The page did not answer in time.
    NoAnswer,
    TabCrashed,
    TabClosed,
    BrowserExited,
}

impl Failure {
    pub(super) fn explained(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::Explained(Error::invalid_argument(cause, cure))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Explained(error)
    }
}
