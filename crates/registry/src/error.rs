//! The one error of this crate, whose wording policies rely on.

use std::fmt;
use std::path::Path;
use std::time::Duration;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a transfer or a verification failed, and what it was about.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    subject: Option<String>,
    detail: String,
    /// The registry answered 403.
    is_forbidden: bool,
    retry_after: Option<Duration>,
}

/// The causes that a caller can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// No answer, or one that says to try later.
    Unreachable,
    /// The registry refused the credentials, or their absence.
    NotAuthorised,
    /// There is no such image, tag or file.
    NotFound,
    /// It has no signature at all.
    Unsigned,
    /// It has no attestation of the type that is wanted.
    Unattested,
    /// It is signed, but not by everyone who must sign.
    WrongSigner,
    /// The right party signed, but without an annotation or a log entry that is required.
    IncompleteSignature,
    /// Sigstore's trust root could not be had.
    NoTrustRoot,
    /// Content that does not match its digest, or an answer that breaks the protocol.
    Corrupt,
    /// A reference, file or setting that cannot be used.
    Invalid,
    /// A local file could not be read or written.
    Io,
}

/// Policies tell these causes apart by their text, so a message holds at most one of them.
const PHRASES: [(ErrorKind, &str); 5] = [
    (ErrorKind::Unreachable, "registry unreachable"),
    (ErrorKind::NotAuthorised, "not authorised"),
    (ErrorKind::Unsigned, "no signature"),
    (ErrorKind::Unattested, "no attestation"),
    (ErrorKind::WrongSigner, "signed by someone else"),
];

const MAX_DETAIL_CHARS: usize = 1000;

impl Error {
    /// What to decide on, in place of the message.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::NoTrustRoot)
    }

    /// How long the registry has asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Adds something that helps to put it right.
    #[must_use]
    pub fn noting(mut self, note: impl fmt::Display) -> Self {
        self.detail = format!("{}; {}", self.detail, defuse(&note.to_string()));
        self
    }

    /// Whether signatures were judged and fell short, rather than being out of reach.
    pub(crate) fn is_verdict(&self) -> bool {
        use ErrorKind::{IncompleteSignature, Unattested, Unsigned, WrongSigner};
        matches!(
            self.kind,
            Unsigned | Unattested | WrongSigner | IncompleteSignature
        )
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.is_forbidden
    }

    pub(crate) fn forbidden(self, is_forbidden: bool) -> Self {
        Self {
            is_forbidden,
            ..self
        }
    }

    pub(crate) fn retrying_after(self, retry_after: Option<Duration>) -> Self {
        Self {
            retry_after,
            ..self
        }
    }

    pub(crate) fn new(kind: ErrorKind, detail: impl fmt::Display) -> Self {
        let detail = defuse(&detail.to_string());
        Self {
            kind,
            subject: None,
            detail,
            is_forbidden: false,
            retry_after: None,
        }
    }

    pub(crate) fn invalid(detail: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, detail)
    }

    pub(crate) fn corrupt(detail: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, detail)
    }

    pub(crate) fn io(action: &str, path: &Path, cause: &std::io::Error) -> Self {
        let kind = match cause.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            _ => ErrorKind::Io,
        };
        Self::new(
            kind,
            format_args!("cannot {action} {}: {cause}", path.display()),
        )
    }

    /// Names the image or file concerned, unless a step nearer the cause already has.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.subject
            .get_or_insert_with(|| defuse(&subject.to_string()));
        self
    }

    pub(crate) fn detail(&self) -> &str {
        &self.detail
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(subject) = &self.subject {
            write!(f, "{subject}: ")?;
        }
        if let Some((_, phrase)) = PHRASES.iter().find(|(kind, _)| *kind == self.kind) {
            write!(f, "{phrase}: ")?;
        }
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Error {}

impl From<wasmgate_policy::address::InvalidAddress> for Error {
    fn from(error: wasmgate_policy::address::InvalidAddress) -> Self {
        Self::invalid(error)
    }
}

/// Details quote registries and certificates: keep them short, on one line and free of `PHRASES`.
fn defuse(text: &str) -> String {
    let line = text
        .chars()
        .take(MAX_DETAIL_CHARS)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    PHRASES.iter().fold(line, |line: String, (_, phrase)| {
        line.replace(phrase, &phrase.replace(' ', "-"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_add_a_second_cause_or_line() {
        let error = Error::new(ErrorKind::NotAuthorised, "it said\nno signature").about("a/b");
        assert_eq!(
            error.to_string(),
            "a/b: not authorised: it said no-signature"
        );
    }
}
