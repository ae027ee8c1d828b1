//! Checks of X.509 certificates.

use serde::Serialize;

use super::ask;
use crate::Result;

/// One certificate.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "encoding", content = "data")]
pub enum Certificate<'a> {
    /// PEM text.
    Pem(&'a [u8]),
    /// DER bytes.
    Der(&'a [u8]),
}

/// Whether a certificate is trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Trust {
    /// It leads to the root and is valid at the time asked.
    Trusted,
    /// It is not, for this reason.
    Untrusted(String),
}

/// Checks a certificate against `chain`, whose last entry is the root, or against the public
/// roots if there is none. `time` is in RFC 3339 form and defaults to now. Needs
/// `crypto/v1/is_certificate_trusted`.
pub fn check_certificate(
    certificate: Certificate<'_>,
    chain: Option<&[Certificate<'_>]>,
    time: Option<&str>,
) -> Result<Trust> {
    #[derive(Serialize)]
    struct Call<'a> {
        cert: Certificate<'a>,
        cert_chain: Option<&'a [Certificate<'a>]>,
        not_after: Option<&'a str>,
    }
    let call = Call {
        cert: certificate,
        cert_chain: chain,
        not_after: time,
    };
    let reply = ask("crypto", "v1/is_certificate_trusted", &call)?;
    Ok(match reply.root().get("trusted").as_bool() {
        Some(true) => Trust::Trusted,
        _ => Trust::Untrusted(reply.root().get("reason").text().to_owned()),
    })
}
