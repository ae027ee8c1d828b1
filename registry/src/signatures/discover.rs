//! Finding an image's signatures, wherever any version of cosign puts them.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;

use super::signature::{RawSignature, SIGNATURE_PREDICATE};
use crate::error::{Error, ErrorKind, Result};
use crate::files::MIB;
use crate::oci::Repository;
use crate::oci::manifest::{Descriptor, Manifest};

const LEGACY_LAYER: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const LEGACY_ARTIFACT: &str = "application/vnd.dev.cosign.artifact.sig.v1+json";
const BUNDLE_PREFIX: &str = "application/vnd.dev.sigstore.bundle";
/// What cosign writes into the fallback tag's index in place of the bundle's type.
const EMPTY_ARTIFACT: &str = "application/vnd.oci.empty.v1+json";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";

const MAX_SIGNATURES: usize = 256;
const MAX_SIGNATURE_BYTES: u64 = MIB;
const PARALLEL_FETCHES: usize = 8;

/// What was found, and what stood in the way of finding more.
#[derive(Default)]
pub(crate) struct Signatures {
    pub(crate) raw: Vec<RawSignature>,
    /// These only matter if the signatures that were found do not suffice.
    pub(crate) obstacles: Vec<Error>,
}

pub(crate) async fn discover(repository: &Repository<'_>, digest: &str) -> Signatures {
    let mut obstacles = Vec::new();
    let manifests = carriers(repository, digest, &mut obstacles).await;
    let layers = manifests
        .into_iter()
        .flat_map(|manifest| manifest.layers)
        .filter(is_signature_layer);
    let layers = newest(layers.collect(), &mut obstacles);

    // Signatures by different keys usually share one payload.
    let digests: BTreeSet<String> = layers.iter().map(|layer| layer.digest.clone()).collect();
    let blobs: BTreeMap<_, _> = futures::stream::iter(digests)
        .map(|digest| async move {
            let blob = repository.blob(&digest, MAX_SIGNATURE_BYTES, None).await;
            (digest, blob)
        })
        .buffer_unordered(PARALLEL_FETCHES)
        .collect()
        .await;

    let mut raw = Vec::new();
    for layer in &layers {
        match blobs.get(&layer.digest) {
            Some(Ok(blob)) if layer.media_type == LEGACY_LAYER => {
                raw.push(RawSignature::legacy(layer, blob))
            }
            Some(Ok(blob)) => raw.push(RawSignature::bundle(blob)),
            Some(Err(error)) => obstacles.push(error.clone()),
            None => {}
        }
    }
    Signatures { raw, obstacles }
}

pub(crate) async fn manifests(repository: &Repository<'_>, digest: &str) -> Result<Vec<Manifest>> {
    let mut obstacles = Vec::new();
    let manifests = carriers(repository, digest, &mut obstacles).await;
    match obstacles.pop() {
        Some(obstacle) if manifests.is_empty() => Err(obstacle),
        _ => Ok(manifests),
    }
}

/// The manifests whose layers are signatures.
async fn carriers(
    repository: &Repository<'_>,
    digest: &str,
    obstacles: &mut Vec<Error>,
) -> Vec<Manifest> {
    let fallback_tag = digest.replace(':', "-");
    let legacy_tag = format!("{fallback_tag}.sig");
    // The fallback tag is read even where the API exists, as copying an image can leave both.
    let (legacy, referrers, fallback) = futures::join!(
        repository.manifest(&legacy_tag),
        repository.referrers(digest),
        repository.manifest(&fallback_tag),
    );
    let mut entries = present(referrers, obstacles).unwrap_or_default();
    entries.extend(
        present(fallback, obstacles)
            .into_iter()
            .flat_map(|index| index.entries),
    );
    let mut seen = BTreeSet::new();
    entries.retain(|entry| may_be_signature(entry) && seen.insert(entry.digest.clone()));

    let fetched: Vec<_> = futures::stream::iter(newest(entries, obstacles))
        .map(|entry| async move { repository.child(&entry).await })
        .buffered(PARALLEL_FETCHES)
        .collect()
        .await;
    std::iter::once(legacy)
        .chain(fetched)
        .filter_map(|manifest| present(manifest, obstacles))
        .filter(|manifest| {
            !is_attestation(manifest.annotations.as_ref())
                && manifest.layers.iter().any(is_signature_layer)
        })
        .collect()
}

fn present<T>(outcome: Result<T>, obstacles: &mut Vec<Error>) -> Option<T> {
    match outcome {
        Ok(value) => return Some(value),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => obstacles.push(error),
    }
    None
}

/// New signatures are appended, so the last ones are kept.
fn newest(mut descriptors: Vec<Descriptor>, obstacles: &mut Vec<Error>) -> Vec<Descriptor> {
    let excess = descriptors.len().saturating_sub(MAX_SIGNATURES);
    if excess > 0 {
        obstacles.push(Error::invalid(format_args!(
            "only the newest {MAX_SIGNATURES} signatures are read"
        )));
    }
    descriptors.split_off(excess)
}

fn may_be_signature(entry: &Descriptor) -> bool {
    let kind = entry.artifact_type.as_deref().unwrap_or_default();
    (kind.starts_with(BUNDLE_PREFIX) || matches!(kind, "" | EMPTY_ARTIFACT | LEGACY_ARTIFACT))
        && !is_attestation(entry.annotations.as_ref())
}

/// Saves downloading large attestations. The signed predicate type is checked later.
fn is_attestation(annotations: Option<&BTreeMap<String, String>>) -> bool {
    let predicate = annotations.and_then(|annotations| annotations.get(PREDICATE_ANNOTATION));
    predicate.is_some_and(|predicate| predicate != SIGNATURE_PREDICATE)
}

fn is_signature_layer(layer: &Descriptor) -> bool {
    layer.media_type == LEGACY_LAYER || layer.media_type.starts_with(BUNDLE_PREFIX)
}
