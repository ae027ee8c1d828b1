//! JSON Patch as the API server applies it, which is a little more lenient than RFC 6902.

use serde_json::{Value, json};

use crate::json::MAX_DEPTH;
use crate::object::text;

/// Whether every `test` held. If one did not, or after an error, the object is only partly changed.
pub(super) fn apply(object: &mut Value, operations: Vec<Value>) -> Result<bool, String> {
    for mut operation in operations {
        let value = operation
            .get_mut("value")
            .map(Value::take)
            .unwrap_or_default();
        let [name, path, from] = ["op", "path", "from"].map(|field| text(&operation[field]));
        let missing =
            |path: &str| format!("{name} operation does not apply: doc is missing path: {path:?}");
        let done = match name {
            "add" => put(object, path, value, false),
            "replace" => put(object, path, value, true),
            "remove" => take(object, path).map(drop),
            "move" => {
                let moved = take(object, from).ok_or_else(|| missing(from))?;
                put(object, path, moved, false)
            }
            "copy" => {
                let copied = get(object, from).ok_or_else(|| missing(from))?;
                put(object, path, copied, false)
            }
            "test" => match get(object, path) {
                Some(found) if found != value => return Ok(false),
                found => found.map(drop),
            },
            _ => return Err(format!("unexpected kind of operation: {name:?}")),
        };
        done.ok_or_else(|| missing(path))?;
    }
    Ok(true)
}

/// A tree whose leaves are the places that the operations name, or those that hold them.
pub(super) fn reach(operations: &[Value]) -> Value {
    let mut tree = json!({});
    let paths = operations.iter().flat_map(|it| {
        let has_source = matches!(text(&it["op"]), "move" | "copy");
        [Some(&it["path"]), has_source.then(|| &it["from"])]
    });
    for path in paths.flatten() {
        let mut place = &mut tree;
        for step in steps(text(path)).take(MAX_DEPTH) {
            place = match place {
                Value::Object(fields) => fields.entry(step).or_insert(json!({})),
                leaf => leaf,
            };
        }
        *place = Value::Null;
    }
    tree
}

fn steps(path: &str) -> impl Iterator<Item = String> {
    let escaped = path.split('/').skip(1);
    escaped.map(|step| step.replace("~1", "/").replace("~0", "~"))
}

/// What holds the value at `path`, and its last step.
fn parent<'a>(mut object: &'a mut Value, path: &str) -> Option<(&'a mut Value, String)> {
    let mut steps = steps(path);
    let mut last = steps.next()?;
    for step in steps {
        object = match object {
            Value::Array(items) => position(&last, items.len()).and_then(|at| items.get_mut(at))?,
            other => other.get_mut(&last)?,
        };
        last = step;
    }
    Some((object, last))
}

/// A negative index counts from the end.
fn position(step: &str, length: usize) -> Option<usize> {
    let index: isize = step.parse().ok()?;
    let start = if index < 0 { length } else { 0 };
    start.checked_add_signed(index).filter(|at| *at < length)
}

/// A key that is missing reads as null.
fn get(object: &mut Value, path: &str) -> Option<Value> {
    if path.is_empty() {
        return Some(object.clone());
    }
    match parent(object, path)? {
        (Value::Object(fields), key) => Some(fields.get(&key).cloned().unwrap_or_default()),
        (Value::Array(items), step) => Some(items[position(&step, items.len())?].clone()),
        _ => None,
    }
}

fn take(object: &mut Value, path: &str) -> Option<Value> {
    match parent(object, path)? {
        (Value::Object(fields), key) => fields.remove(&key),
        (Value::Array(items), step) => Some(items.remove(position(&step, items.len())?)),
        _ => None,
    }
}

fn put(object: &mut Value, path: &str, value: Value, replaces: bool) -> Option<()> {
    if path.is_empty() && replaces && value.is_object() {
        *object = value;
        return Some(());
    }
    match parent(object, path)? {
        (Value::Object(fields), key) => drop(fields.insert(key, value)),
        (Value::Array(items), step) if replaces => {
            let at = position(&step, items.len())?;
            items[at] = value;
        }
        (Value::Array(items), step) if step == "-" => items.push(value),
        (Value::Array(items), step) => items.insert(position(&step, items.len() + 1)?, value),
        _ => return None,
    }
    Some(())
}
