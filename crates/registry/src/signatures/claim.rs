//! What a signature is about: an image itself, or a statement on it.

const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// The short names that `cosign attest --type` takes.
const PREDICATE_TYPES: [(&str, &str); 10] = [
    ("custom", "https://cosign.sigstore.dev/attestation/v1"),
    ("cyclonedx", "https://cyclonedx.org/bom"),
    ("link", "https://in-toto.io/Link/v1"),
    ("openvex", "https://openvex.dev/ns"),
    ("slsaprovenance", "https://slsa.dev/provenance/v0.2"),
    ("slsaprovenance02", "https://slsa.dev/provenance/v0.2"),
    ("slsaprovenance1", "https://slsa.dev/provenance/v1"),
    ("spdx", "https://spdx.dev/Document"),
    ("spdxjson", "https://spdx.dev/Document"),
    ("vuln", "https://cosign.sigstore.dev/attestation/vuln/v1"),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claim<'a> {
    /// The signer approves of the image.
    Image,
    /// An in-toto statement of this predicate type.
    Attestation(&'a str),
}

impl<'a> Claim<'a> {
    pub(crate) fn attestation(predicate_type: &'a str) -> Self {
        let known = PREDICATE_TYPES.iter().find(|it| it.0 == predicate_type);
        Self::Attestation(known.map_or(predicate_type, |it| it.1))
    }

    /// As a bundle states it.
    pub(super) fn predicate_type(self) -> &'a str {
        match self {
            Self::Image => SIGNATURE_PREDICATE,
            Self::Attestation(predicate_type) => predicate_type,
        }
    }
}
