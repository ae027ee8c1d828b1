//! Makes trees of only some fields of an object. A mutation touches few, and a tree is costly.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Result, Value};

use super::parse;

/// Each level that is opened reads the text below it once more.
const MOST_LEVELS: usize = 3;

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The fields that were left out of a tree, as they were written.
#[derive(Default)]
pub struct Rest<'a> {
    own: Fields<'a>,
    /// Those of the objects that are only partly in the tree.
    inner: BTreeMap<String, Rest<'a>>,
}

/// At least the fields that `guide` has, with all that is below its leaves and lists.
pub fn parse_along<'a>(json: &'a str, guide: &Value) -> Result<(Value, Rest<'a>)> {
    along(json, guide, MOST_LEVELS)
}

/// Both texts, without some of the fields that are written alike in them. No list loses anything.
pub fn parse_differences(texts: [&str; 2]) -> Result<[Value; 2]> {
    differences(texts, MOST_LEVELS)
}

fn along<'a>(json: &'a str, guide: &Value, levels: usize) -> Result<(Value, Rest<'a>)> {
    let is_opened = levels > 0 && json.starts_with('{');
    let Some(guide) = guide.as_object().filter(|_| is_opened) else {
        return Ok((parse(json)?, Rest::default()));
    };
    let (mut own, mut inner, mut part) = (parse::<Fields>(json)?, BTreeMap::new(), Map::new());
    for (key, guide) in guide {
        if let Some(text) = own.remove(key) {
            let (value, rest) = along(text.get(), guide, levels - 1)?;
            part.insert(key.clone(), value);
            inner.insert(key.clone(), rest);
        }
    }
    Ok((part.into(), Rest { own, inner }))
}

fn differences([left, right]: [&str; 2], levels: usize) -> Result<[Value; 2]> {
    if levels == 0 || !left.starts_with('{') || !right.starts_with('{') {
        return Ok([parse(left)?, parse(right)?]);
    }
    let (mut theirs, mut parts) = (parse::<Fields>(right)?, [Map::new(), Map::new()]);
    for (key, own) in parse::<Fields>(left)? {
        match theirs.remove(&key) {
            Some(other) if other.get() == own.get() => {}
            Some(other) => {
                let [own, other] = differences([own.get(), other.get()], levels - 1)?;
                parts[0].insert(key.clone(), own);
                parts[1].insert(key, other);
            }
            None => drop(parts[0].insert(key, parse(own.get())?)),
        }
    }
    for (key, other) in theirs {
        parts[1].insert(key, parse(other.get())?);
    }
    Ok(parts.map(Value::Object))
}

impl Rest<'_> {
    /// The JSON of the whole again. `part` may have changed at and below its guide's leaves.
    pub fn join(&self, part: &Value) -> String {
        serde_json::to_string(&self.around(part)).expect("it is JSON")
    }

    fn around<'a>(&'a self, part: &'a Value) -> Whole<'a> {
        let Value::Object(fields) = part else {
            return Whole::Tree(part);
        };
        let changed = fields.iter().map(|(key, value)| {
            let rest = self.inner.get(key);
            (key, rest.map_or(Whole::Tree(value), |it| it.around(value)))
        });
        let kept = self.own.iter().map(|(key, text)| (key, Whole::Text(text)));
        Whole::Fields(changed.chain(kept).collect())
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Whole<'a> {
    Tree(&'a Value),
    Text(&'a RawValue),
    /// Sorted, as the API server writes a map, since CEL goes through one in the order of its text.
    Fields(BTreeMap<&'a String, Whole<'a>>),
}
