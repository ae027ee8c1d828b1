//! `builtin://verify-images`: Sigstore signatures on the images of Pods and workloads.

mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use wasmgate_sdk::host::sigstore;
use wasmgate_sdk::views::Pod;
use wasmgate_sdk::{Error, Json, Policy, Request, Result, Verdict};

use crate::settings::Settings;

wasmgate_sdk::policy!(Settings);

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        if self.signatures.is_empty() {
            return Err(Error::new("signatures: must not be empty"));
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        let Some(pod) = request.pod() else {
            return Ok(());
        };
        // Pinning an image that an update leaves alone would restart its container.
        let mut held = BTreeSet::new();
        held.extend(
            request
                .old_pod()
                .into_iter()
                .flat_map(uses)
                .map(|(key, _)| key),
        );
        let pin = self.modify_images_with_digest && !pod.is_template();
        let mut results = BTreeMap::new();
        for (_, field) in uses(pod).filter(|(key, _)| !held.contains(key)) {
            let image = field.text();
            match results.entry(image).or_insert_with(|| self.verify(image)) {
                Ok(Some(digest)) if pin && !image.contains('@') => {
                    verdict.set(field, format!("{image}@{digest}"));
                }
                Ok(_) => {}
                Err(error) => {
                    let cause = error
                        .message()
                        .trim_start_matches("Callback evaluation failure: ");
                    verdict.deny(
                        field,
                        format!("is not accepted: verification of image {image} failed: {cause}"),
                    );
                }
            }
        }
        Ok(())
    }
}

impl Settings {
    /// The digest that every applicable signer signed, or `None` if no rule applies.
    fn verify(&self, image: &str) -> Result<Option<String>> {
        let mut verified: Option<String> = None;
        for rule in self.signatures.iter().filter(|rule| rule.applies_to(image)) {
            for signer in &rule.signers {
                let digest = sigstore::verify(image, signer, &rule.annotations)?;
                // A tag can move between two calls, and each signer then vouches for other bytes.
                let written = image.split_once('@').map(|(_, digest)| digest);
                if let Some(expected) = written.or(verified.as_deref())
                    && expected != digest
                {
                    return Err(Error::new(format!(
                        "{digest} was verified in place of {expected}"
                    )));
                }
                verified = Some(digest);
            }
        }
        Ok(verified)
    }
}

/// Each image with the container or volume that uses it. Positions would not do, as a patch may
/// put a new debug container first.
fn uses(pod: Pod<'_>) -> impl Iterator<Item = ((&str, &str, &str), Json<'_>)> {
    let spec = pod.spec();
    let containers =
        (spec.all_containers()).map(|each| ("container", each.name(), each.get("image")));
    let volumes =
        (spec.volumes()).map(|each| ("volume", each.name(), each.at(&["image", "reference"])));
    let set = containers
        .chain(volumes)
        .filter(|(_, _, image)| image.is_set());
    set.map(|(user, name, image)| ((user, name, image.text()), image))
}
