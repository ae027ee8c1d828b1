//! JSON read in place.
//!
//! One pass notes where each value starts and ends. Strings and numbers are decoded only when an
//! expression reaches them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{List, Map, Text, Value};

/// JSON text that expressions can read. The text should be valid: malformed parts read as null.
#[derive(Debug)]
pub struct Document<'a> {
    text: &'a str,
    tokens: OnceCell<Vec<Token>>,
    /// The children of wide containers, so that a lookup in a loop does not walk them all.
    tables: RefCell<BTreeMap<u32, Rc<[u32]>>>,
    /// Long strings with escapes, so that a loop decodes each once.
    decoded: RefCell<BTreeMap<u32, Rc<str>>>,
}

/// A key or a value. Those inside a container follow it directly.
#[derive(Clone, Copy, Debug)]
struct Token {
    start: u32,
    /// The bytes of a scalar, or the tokens directly inside a container.
    length: u32,
    /// The first token that is not inside this one.
    after: u32,
    escaped: bool,
}

/// One value in a document.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Json<'v> {
    document: &'v Document<'v>,
    index: u32,
}

const WIDE: usize = 32;
const LONG: usize = 128;

impl<'a> Document<'a> {
    /// Reads nothing yet: `text` is indexed when an expression first looks into it.
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            tokens: OnceCell::new(),
            tables: RefCell::default(),
            decoded: RefCell::default(),
        }
    }

    /// With the [`index`](Self::index) that was made of the same text, unless that is empty.
    pub fn indexed(text: &'a str, index: &[u8]) -> Self {
        let tokens = index.as_chunks::<16>().0.iter().map(|token| {
            let words = token.as_chunks().0;
            let [start, length, after, escaped] =
                [0, 1, 2, 3].map(|it| u32::from_le_bytes(words[it]));
            Token {
                start,
                length,
                after,
                escaped: escaped != 0,
            }
        });
        Self {
            tokens: match index {
                [] => OnceCell::new(),
                _ => Vec::from_iter(tokens).into(),
            },
            ..Self::new(text)
        }
    }

    /// Where its values lie, for guests that are to read the same text. To change this form, rename
    /// the export by which a guest asks for it.
    pub fn index(&self) -> Vec<u8> {
        let words =
            |it: &Token| [it.start, it.length, it.after, it.escaped.into()].map(u32::to_le_bytes);
        Vec::from_iter(self.tokens().iter().map(words))
            .into_flattened()
            .into_flattened()
    }

    /// The string at `path`, or an empty one.
    pub fn text_at(&self, path: &[&str]) -> String {
        self.root().text_at(path).to_string()
    }

    /// The JSON of a field of the root, as it is written.
    pub fn field_text(&self, name: &str) -> Option<&'a str> {
        let root = Json {
            document: self,
            index: 0,
        };
        let is_map = matches!(self.root(), Value::Map(_));
        let keys = is_map.then(|| root.children().step_by(2).take(root.len() / 2))?;
        let value = root
            .at(keys.filter(|key| key.is(name)).last()?.index + 1)
            .token();
        // A container's end is not noted. It is just before the next key, or the root's own end.
        let next = self.tokens().get(value.after as usize);
        let end = next.map_or(self.text.len(), |key| key.start as usize);
        let text = self.text.get(value.start as usize..end)?.trim_ascii_end();
        Some(text.strip_suffix([',', '}'])?.trim_ascii_end())
    }

    pub(crate) fn root(&self) -> Value<'_> {
        match self.tokens() {
            [] => Value::Null,
            _ => Json {
                document: self,
                index: 0,
            }
            .value(),
        }
    }

    fn tokens(&self) -> &[Token] {
        self.tokens
            .get_or_init(|| tokenize(self.text.as_bytes()).unwrap_or_default())
    }
}

impl<'v> Json<'v> {
    pub(super) fn value(self) -> Value<'v> {
        match self.document.text.as_bytes()[self.token().start as usize] {
            b'{' => Value::Map(Map::Json(self)),
            b'[' => Value::List(List::Json(self)),
            b'"' => Value::String(self.text()),
            b't' => Value::Bool(true),
            b'f' => Value::Bool(false),
            b'n' => Value::Null,
            _ => match self.raw().parse() {
                Ok(number) => Value::Int(number),
                Err(_) => self.raw().parse().map_or(Value::Null, Value::Double),
            },
        }
    }

    /// The number of items, or of keys and values together.
    pub(super) fn len(self) -> usize {
        self.token().length as usize
    }

    pub(super) fn children(self) -> Children<'v> {
        Children {
            next: self.at(self.index + 1),
            end: self.token().after,
        }
    }

    pub(super) fn item(self, position: usize) -> Option<Value<'v>> {
        if position < WIDE {
            return self.children().nth(position).map(Self::value);
        }
        let table = self.table(|| self.children().map(|item| item.index).collect());
        Some(self.at(*table.get(position)?).value())
    }

    /// Of two fields with one key, the last counts.
    pub(super) fn field(self, name: &str) -> Option<Value<'v>> {
        let keys = self.children().step_by(2).take(self.len() / 2);
        let key = if self.len() < 2 * WIDE {
            keys.filter(|key| key.is(name)).last()?.index
        } else {
            let table = self.table(|| {
                let mut keys: Vec<_> = keys.map(|key| key.index).collect();
                keys.sort_by(|a, b| self.at(*a).text().cmp(&self.at(*b).text()));
                keys
            });
            let end = table.partition_point(|key| *self.at(*key).text() <= *name);
            *table[..end].last().filter(|key| self.at(**key).is(name))?
        };
        Some(self.at(key + 1).value())
    }

    fn table(self, build: impl FnOnce() -> Vec<u32>) -> Rc<[u32]> {
        let mut tables = self.document.tables.borrow_mut();
        tables
            .entry(self.index)
            .or_insert_with(|| build().into())
            .clone()
    }

    fn is(self, name: &str) -> bool {
        let token = self.token();
        (token.escaped || token.length as usize == name.len() + 2) && *self.text() == *name
    }

    fn text(self) -> Text<'v> {
        let raw = self.raw();
        match self.token().escaped {
            false => Text::Borrowed(raw.get(1..raw.len().saturating_sub(1)).unwrap_or_default()),
            true if raw.len() < LONG => Text::Shared(decode(raw)),
            true => {
                let mut decoded = self.document.decoded.borrow_mut();
                Text::Shared(
                    decoded
                        .entry(self.index)
                        .or_insert_with(|| decode(raw))
                        .clone(),
                )
            }
        }
    }

    fn raw(self) -> &'v str {
        let Token { start, length, .. } = self.token();
        let range = start as usize..start as usize + length as usize;
        self.document.text.get(range).unwrap_or_default()
    }

    fn token(self) -> Token {
        self.document.tokens()[self.index as usize]
    }

    fn at(self, index: u32) -> Self {
        Self { index, ..self }
    }
}

pub(crate) struct Children<'v> {
    next: Json<'v>,
    end: u32,
}

impl<'v> Iterator for Children<'v> {
    type Item = Json<'v>;

    fn next(&mut self) -> Option<Json<'v>> {
        let child = Some(self.next).filter(|child| child.index < self.end)?;
        self.next.index = child.token().after;
        Some(child)
    }
}

/// As in Go, half of a surrogate pair becomes the replacement character.
fn decode(string: &str) -> Rc<str> {
    struct Lossy;
    impl serde::de::Visitor<'_> for Lossy {
        type Value = Rc<str>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Rc<str>, E> {
            let parts = bytes.utf8_chunks().flat_map(|chunk| {
                [
                    chunk.valid(),
                    if chunk.invalid() == [0xED] {
                        "\u{fffd}"
                    } else {
                        ""
                    },
                ]
            });
            Ok(String::from_iter(parts).into())
        }
    }
    let mut reader = serde_json::Deserializer::from_str(string);
    serde::Deserializer::deserialize_bytes(&mut reader, Lossy).unwrap_or_else(|_| string.into())
}

fn tokenize(bytes: &[u8]) -> Option<Vec<Token>> {
    u32::try_from(bytes.len()).ok()?;
    let mut tokens: Vec<Token> = Vec::with_capacity(bytes.len() / 8);
    // Until a container closes, its `after` and `length` hold these two for the one around it.
    let (mut open, mut count) = (u32::MAX, 0);
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let (start, index) = (at, tokens.len() as u32);
        let mut escaped = false;
        at += 1;
        match byte {
            b'"' => loop {
                at = quote_or_backslash(bytes, at)? + 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
                escaped = true;
                at += 1;
            },
            b',' | b':' | b' ' | b'\n' | b'\r' | b'\t' => continue,
            b'{' | b'[' => {
                let (start, length) = (start as u32, count + 1);
                tokens.push(Token {
                    start,
                    length,
                    after: open,
                    escaped,
                });
                (open, count) = (index, 0);
                continue;
            }
            b'}' | b']' => {
                let container = tokens.get_mut(open as usize)?;
                open = std::mem::replace(&mut container.after, index);
                count = std::mem::replace(&mut container.length, count);
                continue;
            }
            _ => {
                while bytes
                    .get(at)
                    .is_some_and(|b| !matches!(b, b',' | b']' | b'}' | ..=b' '))
                {
                    at += 1;
                }
            }
        }
        let (start, length) = (start as u32, (at - start) as u32);
        tokens.push(Token {
            start,
            length,
            after: index + 1,
            escaped,
        });
        count += 1;
    }
    (open == u32::MAX).then_some(tokens)
}

/// Looks at eight bytes at a time, since most of an object is inside its strings.
fn quote_or_backslash(bytes: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    while let Some(chunk) = bytes.get(at..)?.first_chunk() {
        let word = u64::from_le_bytes(*chunk);
        let equal_to = |byte: u8| {
            let difference = word ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference
        };
        let found = (equal_to(b'"') | equal_to(b'\\')) & (ONES << 7);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + bytes[at..].iter().position(|b| matches!(b, b'"' | b'\\'))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_of_the_root_is_given_as_it_is_written() {
        let text = r#" {"a": {"b": [1, {}] } , "b":"},", "c":{"d":{}} } "#;
        let found = ["a", "b", "c", "d"].map(|name| Document::new(text).field_text(name));
        let [a, b, c] = [r#"{"b": [1, {}] }"#, r#""},""#, r#"{"d":{}}"#].map(Some);
        assert_eq!(found, [a, b, c, None]);
        for text in ["", r#"["a", 1]"#, r#"{"a"}"#, r#"{"a":"#] {
            assert_eq!(Document::new(text).field_text("a"), None);
        }
    }
}
