//! Making one manifest out of another.

use serde_json::Value;

/// Applies a JSON merge patch.
pub fn with(mut manifest: Value, patch: Value) -> Value {
    json_patch::merge(&mut manifest, &patch);
    manifest
}
