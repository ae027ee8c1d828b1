//! The images that an index leads to.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::manifest::Manifest;

// Whoever can push writes the index, and Go's runtimes read `Manifests` as `manifests`. So a field
// that we do not know could lead to an image that we do not see, and none is allowed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[allow(dead_code, reason = "they are named so that others are refused")]
struct Index {
    manifests: Vec<Entry>,
    schema_version: u8,
    media_type: Option<IgnoredAny>,
    artifact_type: Option<IgnoredAny>,
    subject: Option<IgnoredAny>,
    annotations: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[allow(dead_code, reason = "they are named so that others are refused")]
struct Entry {
    digest: String,
    platform: Option<BTreeMap<String, serde_json::Value>>,
    size: Option<IgnoredAny>,
    media_type: Option<IgnoredAny>,
    artifact_type: Option<IgnoredAny>,
    annotations: Option<IgnoredAny>,
    urls: Option<IgnoredAny>,
    data: Option<IgnoredAny>,
}

impl Manifest {
    /// The digest of each entry that some node could run. Empty unless this is plainly an index.
    pub(crate) fn platform_images(&self) -> Vec<String> {
        // BuildKit lists its own provenance under this platform.
        let runs_nowhere = |entry: &Entry| {
            let is_unknown = |key| {
                entry
                    .platform
                    .as_ref()?
                    .get(key)
                    .filter(|it| *it == "unknown")
            };
            is_unknown("os").and(is_unknown("architecture")).is_some()
                && entry.platform.iter().flatten().count() == 2
        };
        let index = serde_json::from_slice::<Index>(&self.bytes).into_iter();
        let entries = index
            .flat_map(|it| it.manifests)
            .filter(|it| !runs_nowhere(it));
        entries.map(|entry| entry.digest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_a_runtime_could_read_otherwise_has_no_images() {
        let images = |entries: &str, more: &str| {
            let json = format!(r#"{{"schemaVersion": 2, "manifests": [{entries}]{more}}}"#);
            Manifest::parse(json.into()).unwrap().platform_images()
        };
        let unknown = r#""os": "unknown", "architecture": "unknown""#;
        let (one, provenance) = (
            r#"{"digest": "a"}"#,
            format!(r#"{{"digest": "b", "platform": {{{unknown}}}}}"#),
        );
        assert_eq!(images(&format!("{one}, {provenance}"), ""), ["a"]);
        assert_eq!(
            images(
                &provenance.replace(unknown, &format!(r#"{unknown}, "OS": "linux""#)),
                ""
            ),
            ["b"]
        );
        for (entries, more) in [
            (one, r#", "Manifests": [{"digest": "b"}]"#),
            (one, r#", "layers": [{"digest": "b"}]"#),
            (r#"{"digest": "a", "Digest": "b"}"#, ""),
        ] {
            assert_eq!(images(entries, more), [""; 0], "{entries}{more}");
        }
    }
}
