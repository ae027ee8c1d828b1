//! Label and field selectors and field masks, for the fake cluster.

use crate::{Error, Result, Value};

/// Whether every term of `selector` holds, given the value that `lookup` finds for each key.
pub(super) fn matches(selector: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<bool> {
    let mut in_set = false;
    let terms = selector.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let mut all_hold = true;
    for term in terms.map(str::trim).filter(|term| !term.is_empty()) {
        let is_one_of = |key: &str, values: &str| {
            let found = lookup(key.trim());
            (values.split(',')).any(|value| Some(value.trim()) == found.as_deref())
        };
        all_hold &= if let Some((head, values)) = term.split_once('(') {
            let words: Vec<&str> = head.split_whitespace().collect();
            match (words.as_slice(), values.strip_suffix(')')) {
                ([key, "in"], Some(values)) => is_one_of(key, values),
                ([key, "notin"], Some(values)) => !is_one_of(key, values),
                _ => return Err(Error::new(format!("invalid selector {selector:?}"))),
            }
        } else if let Some((key, value)) = term.split_once("!=") {
            !is_one_of(key, value)
        } else if let Some((key, value)) = term.split_once('=') {
            is_one_of(key, value.trim_start_matches('='))
        } else if let Some(key) = term.strip_prefix('!') {
            lookup(key.trim()).is_none()
        } else {
            lookup(term).is_some()
        };
    }
    Ok(all_hold)
}

/// The parts of `value` that lie on one of the dotted `paths`, which pass through arrays.
pub(super) fn masked(value: &Value, paths: &[&str]) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| masked(item, paths)).collect(),
        Value::Object(members) => (members.iter())
            .filter_map(|(key, member)| {
                if paths.contains(&key.as_str()) {
                    return Some((key, member.clone()));
                }
                let below = paths.iter();
                let below = below.filter_map(|path| path.strip_prefix(key)?.strip_prefix('.'));
                let below: Vec<&str> = below.collect();
                (!below.is_empty()).then(|| (key, masked(member, &below)))
            })
            .collect(),
        other => other.clone(),
    }
}
