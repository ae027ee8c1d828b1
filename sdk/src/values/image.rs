use std::borrow::Cow;
use std::fmt;

use super::Glob;
use crate::{Error, Result};

const DOCKER_HUB: &str = "docker.io";

/// An image reference, with short names expanded as container runtimes expand them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    registry: Cow<'a, str>,
    repository: Cow<'a, str>,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    /// Reads `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.
    pub fn parse(reference: &'a str) -> Result<Self> {
        let image = Self::split(reference);
        let made_of = |text: &str, extra: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || extra.contains(c);
            !text.is_empty() && text.chars().all(allowed)
        };
        let is_segment = |segment: &str| {
            made_of(segment, "._-") && segment.starts_with(|c: char| c.is_ascii_alphanumeric())
        };
        let is_digest = |digest: &str| {
            digest.split_once(':').is_some_and(|(algorithm, hex)| {
                made_of(algorithm, "+._-")
                    && hex.len() >= 32
                    && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
            })
        };
        let (host, port) = match image.registry.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port),
            _ => (image.registry(), "443"),
        };
        let ipv6 = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let valid = ipv6.map_or(made_of(host, "._-"), |address| made_of(address, ":"))
            && made_of(port, "")
            && image.repository.split('/').all(is_segment)
            && image.tag.is_none_or(|tag| made_of(tag, "._-"))
            && image.digest.is_none_or(is_digest);
        if !valid {
            return Err(Error::new(format!(
                "{reference:?} is not a valid image reference"
            )));
        }
        Ok(image)
    }

    /// The registry's host, in lower case, with its port. `docker.io` if none was written.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path in the registry, such as `library/nginx`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The tag, if one was written.
    pub fn tag(&self) -> Option<&'a str> {
        self.tag
    }

    /// The tag that was written, or `latest` if there is neither a tag nor a digest.
    pub fn effective_tag(&self) -> Option<&'a str> {
        self.tag.or(self.digest.is_none().then_some("latest"))
    }

    /// The digest, such as `sha256:…`, if one was written.
    pub fn digest(&self) -> Option<&'a str> {
        self.digest
    }

    fn split(reference: &'a str) -> Self {
        let (name, digest) = match reference.split_once('@') {
            Some((name, digest)) => (name, Some(digest)),
            None => (reference, None),
        };
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, None),
        };
        let (registry, repository) = match name.split_once('/') {
            Some((host, path)) if is_host(host) => (canonical_host(host), path),
            _ => (DOCKER_HUB.into(), name),
        };
        let repository = if registry == DOCKER_HUB && !repository.contains('/') {
            ["library/", repository].concat().into()
        } else {
            repository.into()
        };
        Self {
            registry,
            repository,
            tag,
            digest,
        }
    }
}

/// The full form, such as `docker.io/library/nginx:latest`.
impl fmt::Display for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = self.effective_tag() {
            write!(f, ":{tag}")?;
        }
        self.digest.map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

fn is_host(segment: &str) -> bool {
    segment == "localhost"
        || segment.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
}

/// One spelling for each registry, so that no other spelling slips past a pattern.
fn canonical_host(host: &str) -> Cow<'_, str> {
    let is_name = |name: &str| {
        name.ends_with(']')
            || (name.contains('.') && !name.contains(':'))
            || name.eq_ignore_ascii_case("localhost")
    };
    let mut host: Cow<'_, str> = match host.rsplit_once(':') {
        // A single word needs its port, or its capitals, to be told from a Docker Hub account.
        None if !is_name(host) => return host.into(),
        Some((name, port)) if is_name(name) && port.trim_start_matches('0') == "443" => name.into(),
        Some((name, port)) if port.starts_with('0') => {
            [name, ":", port.trim_start_matches('0')].concat().into()
        }
        _ => host.into(),
    };
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_mut().make_ascii_lowercase();
    }
    match &*host {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        _ => host,
    }
}

/// A pattern for images, whose registry, repository, tag and digest are each a [`Glob`].
///
/// The parts are matched one by one, so `*.example.com/*` cannot match
/// `evil.test/x.example.com/app`. Short names are expanded, and a part that is left out matches
/// anything: `nginx` is every tag of `docker.io/library/nginx`. `*` alone is every image.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(from = "String")]
#[schemars(inline, description = "")]
pub struct ImagePattern {
    written: String,
    registry: Glob,
    repository: Glob,
    tag: Option<Glob>,
    digest: Option<Glob>,
}

impl ImagePattern {
    /// Whether `image` matches.
    pub fn matches(&self, image: &Image<'_>) -> bool {
        let part = |pattern: &Option<Glob>, text: Option<&str>| {
            (pattern.as_ref()).is_none_or(|glob| glob.matches(text.unwrap_or_default()))
        };
        self.registry.matches(image.registry())
            && self.repository.matches(image.repository())
            && part(&self.tag, image.effective_tag())
            && part(&self.digest, image.digest())
    }

    /// The pattern as written.
    pub fn as_str(&self) -> &str {
        &self.written
    }
}

impl From<String> for ImagePattern {
    fn from(written: String) -> Self {
        let parts = Image::split(&written);
        let name = written.split([':', '@']).next().unwrap_or_default();
        let (registry, repository) = match name.split_once('/') {
            Some(("*", path)) => ("*", path),
            None if name == "*" && !written.contains('/') => ("*", "*"),
            // `docker.io/*` is all of Docker Hub, not only its official images.
            Some((_, "*"))
                if parts.repository() == "library/*" && !name.starts_with("library/") =>
            {
                (parts.registry(), "*")
            }
            _ => (parts.registry(), parts.repository()),
        };
        Self {
            registry: Glob::new(registry),
            repository: Glob::new(repository),
            tag: parts.tag.map(Glob::new),
            digest: parts.digest.map(Glob::new),
            written: written.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    #[test]
    fn short_names_are_expanded() {
        for (written, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("team/app:1", "docker.io/team/app:1"),
            ("index.docker.io/nginx", "docker.io/library/nginx:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("host:5000/a/b", "host:5000/a/b:latest"),
            ("GHCR.io:443/a", "ghcr.io/a:latest"),
            ("ghcr.io:0443/a", "ghcr.io/a:latest"),
            ("host:05000/a", "host:5000/a:latest"),
            ("[::1]:5000/a:b", "[::1]:5000/a:b"),
            (&format!("a.io/b@{DIGEST}"), &format!("a.io/b@{DIGEST}")),
        ] {
            assert_eq!(Image::parse(written).unwrap().to_string(), full);
        }
    }

    #[test]
    fn malformed_references_are_refused() {
        for written in [
            "",
            " nginx",
            "a.io/",
            "a.io/../b",
            "a:",
            "a@b",
            "https://a.io/b",
        ] {
            assert!(Image::parse(written).is_err(), "{written}");
        }
    }

    #[test]
    fn a_pattern_matches_part_by_part() {
        for (pattern, image, expected) in [
            ("*", "a.io/b/c:1", true),
            ("*:1", "a.io/b/c:1", true),
            ("*:1", "a.io/b/c:2", false),
            ("*/team/*", "a.io/team/c", true),
            ("nginx", "docker.io/library/nginx:1", true),
            ("nginx", "nginx-evil", false),
            ("nginx", "evil.test/nginx", false),
            ("nginx:1.*", "nginx", false),
            ("docker.io/*", "team/app", true),
            ("docker.io/library/*", "team/app", false),
            ("library/*", "team/app", false),
            ("*.example.com/*", "eu.example.com/a/b", true),
            ("*.example.com/*", "evil.test/x.example.com/app", false),
            ("example.com/*", "example.com.evil.test/app", false),
            ("host:5000/*", "host:5000/app:1", true),
            ("host:5000/*", "host:5001/app:1", false),
            ("a.io/b:*", &format!("a.io/b@{DIGEST}"), true),
        ] {
            let matched =
                ImagePattern::from(pattern.to_owned()).matches(&Image::parse(image).unwrap());
            assert_eq!(matched, expected, "{pattern} {image}");
        }
    }
}
