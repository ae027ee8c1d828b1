//! Reads JSON as deep as an object may be, and tells what that will cost.

mod parts;
mod shape;

pub use parts::{Rest, parse_along, parse_differences};
use serde::Deserialize;
use serde::de::Error;
pub use shape::Shape;

/// The deepest nesting accepted. The deepest CRDs in use stay under half of it.
pub const MAX_DEPTH: usize = 256;

/// For whatever may hold a user's object, in place of serde_json's own functions, which stop at 128 levels.
pub fn parse<'a, T: Deserialize<'a>>(
    json: &'a (impl AsRef<[u8]> + ?Sized),
) -> serde_json::Result<T> {
    if too_deep(json.as_ref()) {
        let cause = format_args!("nested more than {MAX_DEPTH} levels deep");
        return Err(Error::custom(cause));
    }
    let mut reader = serde_json::Deserializer::from_slice(json.as_ref());
    reader.disable_recursion_limit();
    let value = T::deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

pub(crate) fn too_deep(json: &[u8]) -> bool {
    // `[` and `{` differ in one bit. Most bodies have too few of them to need the walk.
    let openings: usize = json
        .chunks(128)
        .map(|chunk| chunk.iter().map(|b| u8::from(b | 0x20 == b'{')).sum::<u8>())
        .map(usize::from)
        .sum();
    if openings <= MAX_DEPTH {
        return false;
    }
    let mut depth = 0usize;
    outside_strings(json).any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// The bytes of a text that are in no string, and the quote that opens each. It need not be valid.
pub fn outside_strings(json: &[u8]) -> impl Iterator<Item = u8> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let byte = *json.get(at)?;
        at = match byte {
            b'"' => end_of_string(json, at + 1),
            _ => at + 1,
        };
        Some(byte)
    })
}

fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json
        .get(at..)
        .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        at += found + 1;
        if json[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    json.len()
}
