//! What JSON would cost to parse, found without parsing it.

/// An estimate for the `serde_json::Value` of some text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    /// In bytes.
    pub tree_size: usize,
    /// How many objects and arrays the innermost value is in.
    pub depth: usize,
}

/// Each map has a node with room for eleven entries, and each list has room for four items.
const MAP: usize = 700;
const LIST: usize = 128;
const ITEM: usize = 100;

impl Shape {
    /// Walks the text once. It need not be valid.
    pub fn of(json: &[u8]) -> Self {
        let (mut tree_size, mut depth, mut deepest) = (json.len(), 0_usize, 0);
        for byte in super::outside_strings(json) {
            match byte {
                b'{' | b'[' => {
                    tree_size += if byte == b'{' { MAP } else { LIST };
                    depth += 1;
                    deepest = deepest.max(depth);
                }
                b'}' | b']' => depth = depth.saturating_sub(1),
                b',' => tree_size += ITEM,
                _ => {}
            }
        }
        Self {
            tree_size,
            depth: deepest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_outside_strings_counts() {
        let json = br#"{"a\"{[,\\": [{}, {}]}"#;
        let (tree_size, depth) = (json.len() + 3 * MAP + LIST + ITEM, 3);
        assert_eq!(Shape::of(json), Shape { tree_size, depth });
    }
}
