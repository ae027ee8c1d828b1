//! JSON text together with its index.

use std::cell::OnceCell;
use std::fmt;

use super::index::{self, Node};
use super::{Json, Kind};
use crate::Result;

/// A JSON value that owns its text, such as an object fetched from the cluster.
pub struct Document {
    pub(super) text: String,
    pub(super) nodes: Vec<Node>,
    deferred: Vec<(u32, OnceCell<Option<Decoded>>)>,
}

/// The work that indexing put off, done on first use.
pub(super) enum Decoded {
    String(String),
    Array(Box<Document>),
}

impl Document {
    /// Indexes `text`, which must hold one JSON value.
    pub fn parse(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        let end = text.len();
        Self::parse_range(text, 0, end).map_err(|(_, error)| error)
    }

    /// The value.
    pub fn root(&self) -> Json<'_> {
        Json::new(self, 0)
    }

    /// Indexes a part of `text`, and hands the text back if that part is not one value.
    pub(crate) fn parse_range(
        mut text: String,
        from: usize,
        to: usize,
    ) -> Result<Self, (String, crate::Error)> {
        let index = match index::build(&text, from, to) {
            Ok(index) => index,
            Err(error) => return Err((text, error)),
        };
        text.push_str(&index.decoded_keys);
        let deferred = index.deferred.iter().map(|&id| (id, OnceCell::new()));
        Ok(Self {
            text,
            nodes: index.nodes,
            deferred: deferred.collect(),
        })
    }

    /// An object that has this part of `text` as its own, and shows no members.
    pub(crate) fn opaque(text: String, from: usize, to: usize) -> Self {
        let mut empty = Self::parse("{}").expect("that is JSON");
        (empty.nodes[0].start, empty.nodes[0].end) = (from as u32, to as u32);
        Self { text, ..empty }
    }

    /// Makes field paths start below the value that `find` picks, if it exists.
    pub(crate) fn mark_base(&mut self, find: impl FnOnce(Json<'_>) -> Json<'_>) {
        let found = find(self.root());
        if !found.is_absent() {
            let id = found.id as usize;
            self.nodes[id].is_base = true;
        }
    }

    /// Finishes a deferred node. `None` means that its text is invalid.
    pub(super) fn decoded(&self, id: u32) -> Option<&Decoded> {
        let slot = self.deferred.binary_search_by_key(&id, |entry| entry.0);
        let decode = || {
            let value = Json::new(self, id);
            match value.kind() {
                Kind::String => serde_json::from_str(value.raw()).ok().map(Decoded::String),
                _ => (Self::parse(value.raw()).ok()).map(|array| Decoded::Array(Box::new(array))),
            }
        };
        self.deferred[slot.ok()?].1.get_or_init(decode).as_ref()
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root().fmt(f)
    }
}
