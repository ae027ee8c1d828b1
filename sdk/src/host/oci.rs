//! Reads from container registries, with the server's credentials.

use super::{ask, required_text};
use crate::{Document, Result};

/// The digest of an image's manifest or index. Needs `oci/v1/manifest_digest`.
pub fn digest(image: &str) -> Result<String> {
    required_text(ask("oci", "v1/manifest_digest", &image)?.root(), "digest")
}

/// An image's manifest or index. Needs `oci/v1/oci_manifest`.
pub fn manifest(image: &str) -> Result<Document> {
    ask("oci", "v1/oci_manifest", &image)
}

/// An object with an image's `manifest`, `digest` and `config`, for the host's platform. Needs
/// `oci/v1/oci_manifest_config`.
pub fn manifest_and_config(image: &str) -> Result<Document> {
    ask("oci", "v1/oci_manifest_config", &image)
}
