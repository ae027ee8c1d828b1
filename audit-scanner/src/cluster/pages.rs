//! Lists, a page at a time.

use std::ops::Range;

use futures::{Stream, TryStreamExt};
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Call, Cluster, Collection, Error, MAX_BODY};

/// A page over this size is asked for again with fewer objects.
const MAX_PAGE_BYTES: usize = 16 << 20;
const MAX_RESTARTS: u32 = 3;

#[derive(Debug, Default, Deserialize)]
pub(super) struct ListMeta {
    #[serde(rename = "continue")]
    next: Option<String>,
}

/// The objects of one page, as the API server wrote them.
pub(crate) struct Page {
    text: String,
    items: Vec<Range<usize>>,
}

impl Page {
    pub(crate) fn items(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|span| &self.text[span.clone()])
    }

    /// The page, and the token for the next one if there is one.
    fn parse(bytes: Vec<u8>) -> Result<(Self, Option<String>), Error> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: ListMeta,
            // Required, though it may be null: an answer that is no list must not read as an empty one.
            #[serde(borrow, deserialize_with = "Option::deserialize")]
            items: Option<Vec<&'a RawValue>>,
        }
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        let list: List<'_> = serde_json::from_str(&text)?;
        let span = |item: &RawValue| {
            let start = item.get().as_ptr().addr() - text.as_ptr().addr();
            start..start + item.get().len()
        };
        let items = list.items.into_iter().flatten().map(span).collect();
        let next = list.metadata.next.filter(|token| !token.is_empty());
        Ok((Self { text, items }, next))
    }
}

struct Cursor {
    path: String,
    selector: String,
    limit: usize,
    token: Option<String>,
    /// Expiries that were not followed by progress.
    restarts: u32,
    resumed: bool,
}

impl Cursor {
    fn call(&self) -> Call<'static> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("limit", &self.limit.to_string());
        query
            .extend_pairs((!self.selector.is_empty()).then_some(("labelSelector", &self.selector)));
        query.extend_pairs(self.token.as_ref().map(|token| ("continue", token)));
        Call {
            max_reply: if self.limit > 1 {
                MAX_PAGE_BYTES
            } else {
                MAX_BODY
            },
            ..Call::new(Method::GET, format!("{}?{}", self.path, query.finish()))
        }
    }

    /// Moves to where the list can go on after this error, if there is such a place.
    fn recover(&mut self, error: Error) -> Result<(), Error> {
        match error {
            Error::TooLarge(_) if self.limit > 1 => self.limit = self.limit.div_ceil(4),
            Error::Refused(refusal) if refusal.code == 410 && self.restarts < MAX_RESTARTS => {
                // The token offered goes on from the same object in a newer snapshot, so it still
                // yields every object that exists throughout. Without one, start again.
                self.token = refusal.metadata.next.filter(|token| !token.is_empty());
                self.restarts += 1;
                self.resumed = self.token.is_some();
            }
            error => return Err(error),
        }
        Ok(())
    }
}

impl Cluster {
    /// Ends at the first error. An object comes twice if the list had to start again.
    pub(crate) fn pages<'a>(
        &'a self,
        of: Collection<'_>,
        selector: &str,
        limit: usize,
    ) -> impl Stream<Item = Result<Page, Error>> + Unpin + use<'a> {
        let first = Cursor {
            path: of.path(),
            selector: selector.to_owned(),
            limit,
            token: None,
            restarts: 0,
            resumed: false,
        };
        Box::pin(futures::stream::try_unfold(
            Some(first),
            move |cursor| async move {
                let Some(mut cursor) = cursor else {
                    return Ok(None);
                };
                loop {
                    match self.call(&cursor.call()).await {
                        Ok(bytes) => {
                            let (page, token) = Page::parse(bytes)?;
                            cursor.restarts -= u32::from(std::mem::take(&mut cursor.resumed));
                            let rest = token.map(|token| Cursor {
                                token: Some(token),
                                ..cursor
                            });
                            return Ok(Some((page, rest)));
                        }
                        Err(error) => cursor.recover(error)?,
                    }
                }
            },
        ))
    }

    /// A whole list, for the few kinds that are small enough to hold.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        of: Collection<'_>,
    ) -> Result<Vec<T>, Error> {
        let mut objects = Vec::new();
        let mut pages = self.pages(of, "", 500);
        while let Some(page) = pages.try_next().await? {
            for item in page.items() {
                objects.push(serde_json::from_str(item)?);
            }
        }
        Ok(objects)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_can_be_empty() {
        let parse = |text: &str| {
            Page::parse(text.into()).map(|(page, next)| (page.items().collect::<String>(), next))
        };
        assert_eq!(
            parse(r#"{"metadata":{"continue":""},"items":null}"#).unwrap(),
            (String::new(), None)
        );
        let two = parse(r#"{"items":[{"é":1}, {}],"metadata":{"continue":"x"}}"#).unwrap();
        assert_eq!(two, (r#"{"é":1}{}"#.into(), Some("x".into())));
        assert!(parse(r#"{"kind":"Status","metadata":{}}"#).is_err());
    }

    #[test]
    fn pages_of_large_objects_shrink_to_one_object() {
        let mut cursor = Cursor {
            path: String::new(),
            selector: String::new(),
            limit: 100,
            token: None,
            restarts: 0,
            resumed: false,
        };
        while cursor.recover(Error::TooLarge(0)).is_ok() {}
        assert_eq!((cursor.limit, cursor.call().max_reply), (1, MAX_BODY));
    }
}
