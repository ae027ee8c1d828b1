//! `builtin://allowed-images`: where images may come from, and how they must be named.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::{Error, Glob, Image, ImagePattern, Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// Patterns for a registry's host, with its port if it has one.
    registries: Lists<String>,
    /// Patterns for whole images, such as `ghcr.io/example/*`.
    images: Lists<ImagePattern>,
    /// Patterns for tags. They do not apply to an image that has only a digest.
    tags: Lists<Glob>,
    /// Every image must name a digest.
    require_digest: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Lists<T> {
    /// If not empty, what matches no entry is refused.
    allow: Vec<T>,
    /// What matches an entry is refused.
    deny: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            deny: Vec::new(),
        }
    }
}

impl<T> Lists<T> {
    fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.deny.is_empty()
    }
}

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        for registry in &self.registries.allow {
            self.images.allow.push(everything_in(registry)?);
        }
        for registry in &self.registries.deny {
            self.images.deny.push(everything_in(registry)?);
        }
        for pattern in self.images.allow.iter().chain(&self.images.deny) {
            // A pattern that can match nothing would leave a `deny` list silently without effect.
            let sample = pattern.as_str().replace(['*', '?'], "x");
            if Image::parse(sample.split('@').next().unwrap_or_default()).is_err() {
                return Err(Error::new(format!(
                    "{:?} can match no image: write it like registry.example.com/team/*",
                    pattern.as_str()
                )));
            }
        }
        if self.images.is_empty() && self.tags.is_empty() && !self.require_digest {
            return Err(Error::new(
                "nothing is restricted: set registries, images, tags or requireDigest",
            ));
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        request.check_pod(verdict, |pod, verdict| {
            for field in pod.spec().images() {
                let written = field.text();
                match Image::parse(written) {
                    Ok(image) => self.check(&image, |objection| {
                        verdict.deny(field, ["'", written, "' ", objection].concat());
                    }),
                    Err(error) => verdict.deny(field, error.message()),
                }
            }
            Ok(())
        })
    }
}

impl Settings {
    fn check(&self, image: &Image<'_>, mut object: impl FnMut(&str)) {
        let Lists { allow, deny } = &self.images;
        if let Some(pattern) = deny.iter().find(|pattern| pattern.matches(image)) {
            object(&format!("matches the denied pattern {}", pattern.as_str()));
        } else if !allow.is_empty() && !allow.iter().any(|pattern| pattern.matches(image)) {
            let allowed: Vec<&str> = allow.iter().map(ImagePattern::as_str).collect();
            object(&format!(
                "is not among the allowed images ({})",
                allowed.join(", ")
            ));
        }
        if let Some(tag) = image.effective_tag() {
            let is_in = |patterns: &[Glob]| patterns.iter().any(|pattern| pattern.matches(tag));
            if is_in(&self.tags.deny) || !(self.tags.allow.is_empty() || is_in(&self.tags.allow)) {
                object(&format!("has the tag '{tag}', which is not allowed"));
            }
        }
        if self.require_digest && image.digest().is_none() {
            object("must name a digest");
        }
    }
}

fn everything_in(registry: &str) -> Result<ImagePattern> {
    let is_host = matches!(registry, "localhost" | "*") || registry.contains(['.', ':']);
    if !is_host || registry.contains('/') {
        return Err(Error::new(format!(
            "registries: {registry:?} is not a host such as ghcr.io; patterns with a path go in images"
        )));
    }
    Ok(format!("{registry}/*").into())
}
