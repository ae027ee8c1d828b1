//! The single pass over JSON text that records where each value lies.
//!
//! Nothing is copied or decoded here, which is what makes unread fields nearly free. The pass is
//! a loop, not a recursion, so depth cannot overflow the guest's small stack.

use super::Kind;
use crate::{Error, Result};

pub(super) const NO_PARENT: u32 = u32::MAX;

/// Deeper than any object that Kubernetes stores in practice.
const MAX_DEPTH: usize = 512;

/// One value. Nodes are in document order, so the first child of a node comes right after it.
#[derive(Clone, Copy)]
pub(super) struct Node {
    /// Where the key starts, for a member of an object; the position, for an item of an array.
    pub(super) key: u32,
    pub(super) key_len: u32,
    pub(super) start: u32,
    pub(super) end: u32,
    /// The first node that is not inside this one.
    pub(super) next: u32,
    pub(super) parent: u32,
    pub(super) kind: Kind,
    /// A string with escapes, or an array whose items were passed over.
    pub(super) deferred: bool,
    /// Field paths start below this node.
    pub(super) is_base: bool,
}

pub(super) struct Index {
    pub(super) nodes: Vec<Node>,
    /// The nodes marked `deferred`, in order.
    pub(super) deferred: Vec<u32>,
    /// Keys that had escapes, decoded. Their offsets count on from the end of the text.
    pub(super) decoded_keys: String,
}

/// Indexes the one value that fills `text[from..to]`.
pub(super) fn build(text: &str, from: usize, to: usize) -> Result<Index> {
    if text.len() > (u32::MAX / 2) as usize {
        return Err(Error::new("the JSON text is larger than 2 GiB"));
    }
    let mut scanner = Scanner {
        text,
        bytes: &text.as_bytes()[..to],
        at: from,
    };
    let mut index = Index {
        nodes: Vec::with_capacity(((to - from) / 20).min(4096) + 4),
        deferred: Vec::new(),
        decoded_keys: String::new(),
    };
    match scanner.run(&mut index) {
        Ok(()) => Ok(index),
        Err(cause) => Err(Error::new(format!(
            "invalid JSON at byte {}: {cause}",
            scanner.at
        ))),
    }
}

type Scan<T> = std::result::Result<T, &'static str>;

struct Scanner<'a> {
    text: &'a str,
    bytes: &'a [u8],
    at: usize,
}

impl Scanner<'_> {
    #[inline(always)]
    fn run(&mut self, index: &mut Index) -> Scan<()> {
        let mut parent = NO_PARENT;
        let mut in_object = false;
        let mut position = 0;
        let mut depth = 0;
        loop {
            let (key, key_len) = if in_object {
                self.key(&mut index.decoded_keys)?
            } else {
                (position, 0)
            };
            let first = self.peek();
            let start = self.at;
            let id = index.nodes.len() as u32;
            let mut opened = false;
            let (kind, deferred) = match first {
                b'"' => (Kind::String, self.string()?),
                b'[' if self.is_managed_fields(index, parent, key, key_len) => {
                    self.pass_over_array()?;
                    (Kind::Array, true)
                }
                b'{' | b'[' => {
                    let (kind, close) = match first {
                        b'{' => (Kind::Object, b'}'),
                        _ => (Kind::Array, b']'),
                    };
                    self.at += 1;
                    opened = !self.eat(close);
                    (kind, false)
                }
                b't' => (self.word(b"true", Kind::Bool)?, false),
                b'f' => (self.word(b"false", Kind::Bool)?, false),
                b'n' => (self.word(b"null", Kind::Null)?, false),
                _ => (self.number()?, false),
            };
            index.nodes.push(Node {
                key,
                key_len,
                start: start as u32,
                end: self.at as u32,
                next: id + 1,
                parent,
                kind,
                deferred,
                is_base: false,
            });
            if deferred {
                index.deferred.push(id);
            }
            if opened {
                depth += 1;
                if depth > MAX_DEPTH {
                    return Err("nested more than 512 levels deep");
                }
                (parent, in_object, position) = (id, kind == Kind::Object, 0);
                continue;
            }
            // Close every container that ends here, then go on to the next sibling.
            loop {
                if parent == NO_PARENT {
                    self.peek();
                    let finished = self.at == self.bytes.len();
                    return finished.then_some(()).ok_or("text after the value");
                }
                if self.eat(b',') {
                    position += 1;
                    break;
                }
                if !self.eat(if in_object { b'}' } else { b']' }) {
                    return Err("expected a comma or a closing bracket");
                }
                let next = index.nodes.len() as u32;
                let closed = &mut index.nodes[parent as usize];
                (closed.end, closed.next) = (self.at as u32, next);
                (parent, position) = (closed.parent, closed.key);
                let outer = index.nodes.get(parent as usize);
                in_object = outer.is_some_and(|node| node.kind == Kind::Object);
                depth -= 1;
            }
        }
    }

    /// Skips white space and gives the next byte, or 0 at the end.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte) if byte > b' ' => return byte,
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                _ => return 0,
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn key(&mut self, decoded_keys: &mut String) -> Scan<(u32, u32)> {
        if self.peek() != b'"' {
            return Err("expected a key");
        }
        let quote = self.at;
        let span = if self.string()? {
            decode_key(self.text, quote, self.at, decoded_keys)?
        } else {
            (quote as u32 + 1, (self.at - quote - 2) as u32)
        };
        self.eat(b':').then_some(span).ok_or("expected a colon")
    }

    /// Moves from an opening quote to just past the closing one, and tells if it met an escape.
    #[inline(always)]
    fn string(&mut self) -> Scan<bool> {
        let mut at = self.at + 1;
        let mut escaped = false;
        loop {
            while let Some(chunk) = self.bytes.get(at..).and_then(<[u8]>::first_chunk) {
                let word = u64::from_le_bytes(*chunk);
                let hits = bytes_equal_to(word, b'"') | bytes_equal_to(word, b'\\');
                if hits != 0 {
                    at += hits.trailing_zeros() as usize / 8;
                    break;
                }
                at += 8;
            }
            match self.bytes.get(at) {
                Some(b'"') => {
                    self.at = at + 1;
                    return Ok(escaped);
                }
                Some(b'\\') => (at, escaped) = (at + 2, true),
                Some(_) => at += 1,
                None => return Err("a string is not closed"),
            }
        }
    }

    #[inline(always)]
    fn word<const N: usize>(&mut self, word: &[u8; N], kind: Kind) -> Scan<Kind> {
        if self.bytes[self.at..].first_chunk() != Some(word) {
            return Err("expected a value");
        }
        self.at += N;
        Ok(kind)
    }

    #[inline(always)]
    fn number(&mut self) -> Scan<Kind> {
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        Ok(Kind::Number)
    }

    #[inline(always)]
    fn skip_one_of(&mut self, set: &[u8]) -> bool {
        let found = set.iter().any(|byte| self.bytes.get(self.at) == Some(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Scan<()> {
        let start = self.at;
        while self.bytes.get(self.at).is_some_and(u8::is_ascii_digit) {
            self.at += 1;
        }
        (self.at > start).then_some(()).ok_or("expected a value")
    }

    /// `metadata.managedFields` holds half the values of a typical object and is hardly ever read.
    #[inline(always)]
    fn is_managed_fields(&self, index: &Index, parent: u32, key: u32, key_len: u32) -> bool {
        let name = |key: u32, len: u32| self.bytes.get(key as usize..(key + len) as usize);
        name(key, key_len) == Some(b"managedFields")
            && (index.nodes.get(parent as usize))
                .is_some_and(|outer| name(outer.key, outer.key_len) == Some(b"metadata"))
    }

    #[inline(always)]
    fn pass_over_array(&mut self) -> Scan<()> {
        let mut open = 0_usize;
        loop {
            match self.bytes.get(self.at) {
                Some(b'"') => {
                    self.string()?;
                    continue;
                }
                Some(b'[') => open += 1,
                Some(b']') => open -= 1,
                Some(_) => {}
                None => return Err("an array is not closed"),
            }
            self.at += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }
}

/// The lowest set bit of the result lies in the first byte of `word` that equals `byte`.
#[inline(always)]
fn bytes_equal_to(word: u64, byte: u8) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & (ONES << 7)
}

#[cold]
fn decode_key(text: &str, start: usize, end: usize, keys: &mut String) -> Scan<(u32, u32)> {
    let key: String = serde_json::from_str(&text[start..end]).map_err(|_| "a bad escape")?;
    let offset = text.len() + keys.len();
    keys.push_str(&key);
    Ok((offset as u32, key.len() as u32))
}
