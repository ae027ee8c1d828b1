//! What the admin is told, as an Event on a Secret.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reason {
    CertificateIssued,
    CertificateRepaired,
    CertificateNotStored,
    RotationStarted,
    RotationFinished,
    RotationStalled,
    OwnCaUnusable,
}

impl Reason {
    pub(super) fn is_warning(self) -> bool {
        matches!(
            self,
            Self::CertificateRepaired
                | Self::CertificateNotStored
                | Self::RotationStalled
                | Self::OwnCaUnusable
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Notice {
    pub(super) reason: Reason,
    /// Never holds a Secret's data.
    pub(super) message: String,
}

impl Notice {
    pub(super) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}
