//! Compares what we want of an object with what the cluster has.

use serde_json::Value;

/// Whether `live` has everything in `wanted`. Lists must agree in length and order.
pub(crate) fn is_subset(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(_) | Value::Null) => {
            wanted.iter().all(|(key, value)| match key.as_str() {
                // One more term in a selector makes it select nothing.
                "selector" => *value == live[key],
                _ => is_subset(value, &live[key]),
            })
        }
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(a, b)| is_subset(a, b))
        }
        // The API server leaves out what is empty.
        (Value::Array(wanted), Value::Null) => wanted.is_empty(),
        _ => wanted == live,
    }
}

/// Drops nulls at every depth, since in a server-side apply they would claim the field.
pub(crate) fn without_nulls(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}
