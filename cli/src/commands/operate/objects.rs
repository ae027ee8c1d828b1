//! Reading Kubernetes objects and metrics that are held as plain JSON and text.

use serde_json::Value;

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    text(&object["metadata"][field])
}

pub(super) fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

pub(super) fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == name)
}

pub(super) fn takes_traffic(pod: &Value) -> bool {
    meta(pod, "deletionTimestamp").is_empty()
        && condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True")
}

/// One line of Prometheus' text format.
pub(super) struct Sample<'a> {
    labels: &'a str,
    pub(super) value: f64,
}

impl<'a> Sample<'a> {
    pub(super) fn all(metrics: &'a str, name: &'a str) -> impl Iterator<Item = Self> {
        metrics.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let value = value.parse().ok()?;
            (labels.is_empty() || labels.starts_with('{')).then_some(Self { labels, value })
        })
    }

    /// For labels whose values are names, which need no escaping.
    pub(super) fn label(&self, key: &str) -> &'a str {
        let mut pairs = self.labels.trim_matches(['{', '}']).split(',');
        let value = pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_default().trim_matches('"')
    }
}
