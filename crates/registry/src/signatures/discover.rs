//! Finding an image's signatures and attestations, wherever any version of cosign puts them.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;

use super::{Claim, RawSignature};
use crate::error::{Error, ErrorKind, Result};
use crate::files::MIB;
use crate::oci::Repository;
use crate::oci::manifest::{Descriptor, Manifest};

const LEGACY_LAYER: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const ENVELOPE_LAYER: &str = "application/vnd.dsse.envelope.v1+json";
const LEGACY_ARTIFACT: &str = "application/vnd.dev.cosign.artifact.sig.v1+json";
const BUNDLE_PREFIX: &str = "application/vnd.dev.sigstore.bundle";
/// What cosign writes into the fallback tag's index in place of the bundle's type.
const EMPTY_ARTIFACT: &str = "application/vnd.oci.empty.v1+json";
/// On a bundle's manifest, and on a layer under the `.att` tag.
const PREDICATE_ANNOTATIONS: [&str; 2] = ["dev.sigstore.bundle.predicateType", "predicateType"];
const CREATED_ANNOTATION: &str = "org.opencontainers.image.created";

const MAX_SIGNATURES: usize = 256;
/// The bytes of one, and of all.
const SIGNATURE_LIMITS: [u64; 2] = [MIB, 4 * MIB];
/// For one, and for all of one type. A bill of materials can be large.
const MAX_ATTESTATION_BYTES: u64 = 16 * MIB;
const PARALLEL_FETCHES: usize = 8;

/// What was found, and what stood in the way of finding more.
#[derive(Default)]
pub(crate) struct Signatures {
    pub(crate) raw: Vec<RawSignature>,
    /// These only matter if the signatures that were found do not suffice.
    pub(crate) obstacles: Vec<Error>,
}

pub(crate) async fn discover(repository: &Repository<'_>, digest: &str) -> Signatures {
    claims(repository, digest, Claim::Image, "").await
}

/// Whatever may make this claim, the newest first.
pub(super) async fn claims(
    repository: &Repository<'_>,
    digest: &str,
    claim: Claim<'_>,
    tag_prefix: &str,
) -> Signatures {
    let mut obstacles = Vec::new();
    let manifests = carriers(repository, digest, claim, tag_prefix, &mut obstacles).await;
    let layers = manifests
        .into_iter()
        .flat_map(|manifest| manifest.layers)
        .filter(|layer| may_make(claim, layer));
    let limits = match claim {
        Claim::Image => SIGNATURE_LIMITS,
        Claim::Attestation(_) => [MAX_ATTESTATION_BYTES; 2],
    };
    let layers = newest(layers.collect(), limits, &mut obstacles);

    // Signatures by different keys usually share one payload.
    let key = |layer: &Descriptor| (layer.digest.clone(), layer.size.unwrap_or(0));
    let distinct: BTreeSet<_> = layers.iter().map(key).collect();
    let blobs: BTreeMap<_, _> = futures::stream::iter(distinct)
        .map(|(digest, size)| async move {
            let blob = repository.blob(&digest, size, None).await;
            ((digest, size), blob)
        })
        .buffer_unordered(PARALLEL_FETCHES)
        .collect()
        .await;

    let mut raw = Vec::new();
    for layer in &layers {
        match blobs.get(&key(layer)) {
            Some(Ok(blob)) if !layer.media_type.starts_with(BUNDLE_PREFIX) => {
                raw.push(RawSignature::legacy(layer, blob, claim))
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
    let manifests = carriers(repository, digest, Claim::Image, "", &mut obstacles).await;
    match obstacles
        .into_iter()
        .rfind(|it| it.kind() != ErrorKind::NotFound)
    {
        Some(obstacle) if manifests.is_empty() => Err(obstacle),
        _ => Ok(manifests),
    }
}

/// The manifests whose layers may make the claim, the oldest first.
async fn carriers(
    repository: &Repository<'_>,
    digest: &str,
    claim: Claim<'_>,
    tag_prefix: &str,
    obstacles: &mut Vec<Error>,
) -> Vec<Manifest> {
    let fallback_tag = digest.replace(':', "-");
    let legacy_tag = format!(
        "{tag_prefix}{fallback_tag}.{}",
        if claim == Claim::Image { "sig" } else { "att" }
    );
    // The fallback tag is read even where the API exists, as copying an image can leave both.
    let (legacy, (mut entries, cut_short), fallback) = futures::join!(
        repository.optional_manifest(&legacy_tag),
        repository.referrers(digest),
        repository.optional_manifest(&fallback_tag),
    );
    obstacles.extend(cut_short);
    let [legacy, fallback] =
        [legacy, fallback].map(|outcome| absent_if_forbidden(outcome, obstacles));
    entries.extend(
        present(fallback, obstacles)
            .into_iter()
            .flat_map(|index| index.entries),
    );
    let mut seen = BTreeSet::new();
    entries.retain(|entry| may_carry(claim, entry) && seen.insert(entry.digest.clone()));

    let fetched: Vec<_> = futures::stream::iter(newest(entries, SIGNATURE_LIMITS, obstacles))
        .map(|entry| async move { repository.child(&entry).await })
        .buffered(PARALLEL_FETCHES)
        .collect()
        .await;
    let mut manifests: Vec<_> = std::iter::once(legacy)
        .chain(fetched.into_iter().rev())
        .filter_map(|manifest| present(manifest, obstacles))
        .filter(|manifest| {
            !disclaims(claim, manifest.annotations.as_ref())
                && manifest.layers.iter().any(|layer| may_make(claim, layer))
        })
        .collect();
    manifests.sort_by_cached_key(|it| it.annotations.as_ref()?.get(CREATED_ANNOTATION).cloned());
    manifests
}

/// Artifactory answers 403 for a tag that does not exist. In case this one meant it, that is noted.
fn absent_if_forbidden(outcome: Result<Manifest>, obstacles: &mut Vec<Error>) -> Result<Manifest> {
    outcome.map_err(|error| match error.is_forbidden() {
        true => {
            let absent = Error::new(
                ErrorKind::NotFound,
                "HTTP 403 for one of their tags was taken to mean that it does not exist",
            );
            obstacles.push(absent.clone());
            absent
        }
        false => error,
    })
}

fn present<T>(outcome: Result<T>, obstacles: &mut Vec<Error>) -> Option<T> {
    match outcome {
        Ok(value) => return Some(value),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => obstacles.push(error),
    }
    None
}

/// As many as the limits allow, by their declared size, to which each download is then held.
fn newest(
    descriptors: Vec<Descriptor>,
    [largest, mut room]: [u64; 2],
    obstacles: &mut Vec<Error>,
) -> Vec<Descriptor> {
    let listed = descriptors.len();
    let fits = |descriptor: &Descriptor| {
        let size = descriptor.size.filter(|size| *size <= room.min(largest));
        size.inspect(|size| room -= size).is_some()
    };
    // New signatures are appended.
    let kept: Vec<_> = descriptors
        .into_iter()
        .rev()
        .filter(fits)
        .take(MAX_SIGNATURES)
        .collect();
    if kept.len() < listed {
        obstacles.push(Error::invalid(format_args!(
            "{} were too many or too large to read",
            listed - kept.len()
        )));
    }
    kept
}

fn may_carry(claim: Claim<'_>, entry: &Descriptor) -> bool {
    let kind = entry.artifact_type.as_deref().unwrap_or_default();
    (kind.starts_with(BUNDLE_PREFIX) || matches!(kind, "" | EMPTY_ARTIFACT | LEGACY_ARTIFACT))
        && !disclaims(claim, entry.annotations.as_ref())
}

/// Saves downloading what says that it is of another type. The signed type is checked later.
fn disclaims(claim: Claim<'_>, annotations: Option<&BTreeMap<String, String>>) -> bool {
    let stated = PREDICATE_ANNOTATIONS
        .iter()
        .find_map(|name| annotations?.get(*name));
    stated.is_some_and(|it| Claim::attestation(it).predicate_type() != claim.predicate_type())
}

fn may_make(claim: Claim<'_>, layer: &Descriptor) -> bool {
    let legacy = if claim == Claim::Image {
        LEGACY_LAYER
    } else {
        ENVELOPE_LAYER
    };
    (layer.media_type == legacy || layer.media_type.starts_with(BUNDLE_PREFIX))
        && !disclaims(claim, layer.annotations.as_ref())
}
