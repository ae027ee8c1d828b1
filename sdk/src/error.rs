//! Failures: the lack of a verdict, as opposed to a denial.

use std::cell::RefCell;
use std::fmt;

/// The result of anything in a policy that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a policy could not reach a verdict, or why its settings are invalid.
///
/// Any standard error converts into it with `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// An error with this text.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// The text of the error.
    pub fn message(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

thread_local! {
    static FAULT: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Fails the running evaluation, whatever the policy goes on to decide.
///
/// Accessors report a value of the wrong type here instead of returning a `Result`, so a policy
/// cannot mistake unreadable input for an unset field by dropping an error.
#[cold]
pub(crate) fn fault(message: String) {
    FAULT.with_borrow_mut(|first| {
        first.get_or_insert(Error(message));
    });
}

/// Runs `work`, and fails if it met a fault.
pub(crate) fn catch_faults<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = FAULT.take();
    let result = work();
    FAULT.replace(outer).map_or(result, Err)
}
