//! Converts names from Rust's snake_case to the other language's convention.

use std::borrow::Cow;

/// How the other language writes names.
///
/// ```
/// # use cagekit_bridge::Spelling;
/// assert_eq!(Spelling::Camel.of("call_timeout"), "callTimeout");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// `call_timeout`, as in Rust.
    Snake,
    /// `callTimeout`, and `callTimeoutMs` for a number of milliseconds.
    Camel,
}

impl Spelling {
    /// Converts a snake_case name to this spelling.
    pub fn of(self, name: &str) -> Cow<'_, str> {
        if self == Self::Snake || !name.contains('_') {
            return name.into();
        }
        let mut words = name.split('_');
        let mut camel_case = words.next().unwrap_or_default().to_owned();
        for word in words {
            let (initial, rest) = word.split_at_checked(1).unwrap_or_default();
            camel_case.push_str(&initial.to_ascii_uppercase());
            camel_case.push_str(rest);
        }
        camel_case.into()
    }
}
