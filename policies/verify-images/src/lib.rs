//! `builtin://verify-images`: Sigstore signatures and attestations on the images of Pods and workloads.

mod attestation;
mod settings;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use wasmgate_sdk::host::sigstore;
use wasmgate_sdk::{Error, Image, Json, Policy, Request, Result, Verdict};

use crate::settings::{Rule, Settings};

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
        let mut held = BTreeSet::new();
        match request.old_pod() {
            // Pinning an image that an update leaves alone would restart its container.
            Some(old) if !pod.is_template() => {
                let uses = Image::uses(old.spec());
                held.extend(uses.map(|(user, name, image)| (user, name, image.text())));
            }
            // It would be forgiven, so it need not wait for a registry.
            Some(old) if *old == *pod && only_scales(request) => return Ok(()),
            _ => {}
        }
        let pin = self.modify_images_with_digest && !pod.is_template();
        let results = RefCell::new(BTreeMap::new());
        request.check_pod(verdict, |pod, verdict| {
            let mut results = results.borrow_mut();
            for (user, name, field) in Image::uses(pod.spec()) {
                let image = field.text();
                if held.contains(&(user, name, image)) {
                    continue;
                }
                let found = results
                    .entry(image)
                    .or_insert_with(|| self.verify(image, request));
                if let Some(digest) = &found.digest
                    && pin
                    && found.refusals.is_empty()
                    && !image.contains('@')
                {
                    verdict.set(field, format!("{image}@{digest}"));
                }
                let mut causes = BTreeSet::new();
                for (predicate_type, cause) in &found.refusals {
                    let cause = cause.trim_start_matches("Callback evaluation failure: ");
                    let reason = match (causes.insert(cause), predicate_type) {
                        (false, Some(kind)) => {
                            format!("nor is its attestation {kind}, for that cause")
                        }
                        _ => format!(
                            "is not accepted: verification of image {image} failed: {cause}"
                        ),
                    };
                    let image = Image::parse_leniently(image).to_string();
                    let (check, value) = match predicate_type {
                        Some(kind) => ("attestation", format!("{image} {kind}")),
                        None => ("signature", image),
                    };
                    verdict
                        .violation(check, field, reason)
                        .subject([user, "/", name].concat())
                        .value(value)
                        .detail(["in ", user, " ", name].concat());
                }
            }
            Ok(())
        })
    }
}

/// What the rules make of one image.
#[derive(Default)]
struct Findings<'a> {
    /// The one that was verified, if any rule applies.
    digest: Option<String>,
    /// The first reason against its signatures, and against each type of attestation.
    refusals: BTreeMap<Option<&'a str>, String>,
}

impl Settings {
    fn verify(&self, image: &str, request: &Request<'_>) -> Findings<'_> {
        let mut found = Findings {
            digest: image.split_once('@').map(|(_, digest)| digest.to_owned()),
            ..Findings::default()
        };
        let parts = Image::parse_leniently(image);
        // Kubewarden matches plain text, and its settings must verify no less here.
        let rules = self.signatures.iter();
        for rule in rules.filter(|rule| rule.images.matches_into_tag(&parts)) {
            let kind = rule
                .attestation
                .as_ref()
                .map(|it| it.predicate_type.as_str());
            if !found.refusals.contains_key(&kind)
                && let Err(error) = rule.verify(image, request, &mut found.digest)
            {
                found.refusals.insert(kind, error.message().to_owned());
            }
        }
        found
    }
}

impl Rule {
    /// Every signer must vouch for the `expected` digest, which the first sets if nothing has.
    fn verify(
        &self,
        image: &str,
        request: &Request<'_>,
        expected: &mut Option<String>,
    ) -> Result<()> {
        for signer in &self.signers {
            let digest = match &self.attestation {
                None => sigstore::verify(image, signer, &self.annotations)?,
                Some(wanted) => {
                    let found = sigstore::attestations(image, &wanted.predicate_type, signer)?;
                    wanted
                        .check(found.statements(), image, request)
                        .map_err(Error::new)?;
                    found.digest().to_owned()
                }
            };
            // A tag can move between two calls, and each signer then vouches for other bytes.
            let expected = expected.get_or_insert_with(|| digest.clone());
            if *expected != digest {
                return Err(Error::new(format!(
                    "{digest} was verified in place of {expected}"
                )));
            }
        }
        Ok(())
    }
}

/// Whether an update leaves a workload's spec alone, but for scaling or suspending it.
fn only_scales(request: &Request<'_>) -> bool {
    fn rest(workload: Json<'_>) -> impl Iterator<Item = (&str, Json<'_>)> {
        let fields = workload.get("spec").entries();
        fields.filter(|(key, _)| !matches!(*key, "replicas" | "suspend"))
    }
    rest(request.old_object()).eq(rest(request.object()))
}
