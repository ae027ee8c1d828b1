//! Parses a request once for all the policies that were compiled from source.
//!
//! Parsing is half of a template's work. At one address, all modules of one compiler make the same bytes
//! of a text, but for the pointers to their own `true` and `false`. So one tree can be copied into each.
//! Only policies of one tenant, or of the cluster, share one, and a module that came compiled never does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use wasmgate_kubernetes::json;
use wasmgate_kubernetes::review::Request;

use super::abi::{self, Context, Exports};
use super::module::Module;
use crate::guest::{Fault, Guest};
use crate::module::Image;
use crate::sandbox::Allowance;

/// The tree's address: above the heap of a warm image, and within the room that is kept for a request.
const PLACE: u32 = 512 << 10;
/// It lives as long as the request. That of a 3 KB Pod has about 20 KB.
const LARGEST_TREE: usize = 256 << 10;
const LARGEST_REQUEST: usize = LARGEST_TREE / 4;
/// The rest of a review, with a value of each type. Modules that make the same of it are alike.
const SAMPLE: &str = r#""a":[null,true,false,0,1,-1.5e3,"","\n\u00e9",[],{}],"b":{"c":true}}"#;

/// The addresses of a module's `false` and `true`.
type Booleans = [[u8; 4]; 2];

/// An `input` that lacks only its review.
#[derive(Clone, Copy)]
pub(super) struct OpenInput {
    context: Context,
    root: u32,
    path: u32,
    booleans: Booleans,
}

/// How an image takes a tree that another has made.
pub(super) struct Sharing {
    input: OpenInput,
    /// Where the image's heap ends.
    heap: u32,
    /// Equal for images that can share.
    key: u64,
}

/// What parsing a review adds to a heap that ends at [`PLACE`].
#[derive(Hash)]
pub(super) struct Tree {
    bytes: Vec<u8>,
    root: u32,
    /// The offsets of the pointers to `false` and to `true`, which are left blank.
    blanks: [Vec<usize>; 2],
}

impl OpenInput {
    pub(super) async fn new(
        guest: &mut Guest,
        context: Context,
        parameters: &str,
    ) -> Result<Self, Fault> {
        let mut parse = async |pieces: &[&str]| guest.parse(abi::PARSE, pieces).await;
        let root = parse(&["{\"parameters\":", parameters, "}"]).await?;
        let path = parse(&[r#"["review"]"#]).await?;
        let booleans = [parse(&["false"]).await?, parse(&["true"]).await?];
        Ok(Self {
            context: abi::with_input(guest, context, root).await?,
            root,
            path,
            booleans: booleans.map(u32::to_le_bytes),
        })
    }
}

impl Sharing {
    /// `None` if the image's heap is in the way, or its trees are not as expected.
    pub(super) async fn of(
        module: &Module,
        (image, input): (&Image, OpenInput),
        allowance: &Arc<Allowance>,
    ) -> Result<Option<Self>, Fault> {
        let mut guest = Guest::new(&module.setup, Some(image), allowance).await?;
        let heap: u32 = guest.call(abi::GET_HEAP, ()).await?;
        // A block that is to span a tree must come from the heap's end, and not from a hole in it.
        let gap = PLACE.saturating_sub(heap);
        if !(heap..=PLACE).contains(&guest.call(abi::ALLOCATE, gap).await?) {
            return Ok(None);
        }
        let sample = [module.mode.review_opening(), SAMPLE];
        let sample = Tree::parse(guest, sample, input.booleans).await?;
        Ok(sample.map(|sample| {
            let mut key = DefaultHasher::new();
            (module.setup.client.loader.sibling("review"), sample).hash(&mut key);
            let key = key.finish();
            Self { input, heap, key }
        }))
    }

    /// The tree of the request's review, unless this is the first policy to ask, or it cannot be shared.
    pub(super) async fn tree<'a>(
        &self,
        (module, image): (&Module, &Image),
        request: &'a Request,
        allowance: &Arc<Allowance>,
    ) -> Result<Option<&'a Tree>, Fault> {
        let is_small = request.json().len() <= LARGEST_REQUEST;
        let Some(memo) = request.memo(self.key).filter(|_| is_small) else {
            return Ok(None);
        };
        if memo.get().is_none() {
            let guest = Guest::new(&module.setup, Some(image), allowance).await?;
            let review = [module.mode.review_opening(), &request.json()[1..]];
            let tree = Tree::parse(guest, review, self.input.booleans).await?;
            memo.get_or_init(|| Arc::new(tree));
        }
        let tree = memo.get().and_then(|it| it.downcast_ref::<Option<Tree>>());
        Ok(tree.and_then(Option::as_ref))
    }

    /// Copies a tree into a new instance of the image, and gives the context that has it as its review.
    pub(super) async fn put(&self, guest: &mut Guest, tree: &Tree) -> Result<Context, Fault> {
        let (input, end) = (&self.input, PLACE + tree.bytes.len() as u32);
        let start: u32 = guest.call(abi::ALLOCATE, end - self.heap).await?;
        let memory = guest.memory.data_mut(&mut guest.store);
        let room = (memory.get_mut(PLACE as usize..end as usize))
            .filter(|_| (self.heap..=PLACE).contains(&start))
            .ok_or_else(|| Fault::Guest("there is no room for its input".into()))?;
        room.copy_from_slice(&tree.bytes);
        tree.fill(room, input.booleans);
        abi::add_path(guest, (input.root, input.path, tree.root)).await?;
        Ok(input.context)
    }
}

impl Tree {
    /// It takes the instance, which forgets its compiled patterns when its heap is moved.
    async fn parse(
        mut guest: Guest,
        text: [&str; 2],
        booleans: Booleans,
    ) -> Result<Option<Self>, Fault> {
        guest.call::<_, ()>(abi::SET_HEAP, PLACE).await?;
        let root = guest.parse(abi::PARSE, &text).await?;
        let end: u32 = guest.call(abi::GET_HEAP, ()).await?;
        let bytes = (guest.memory.data(&guest.store)).get(PLACE as usize..end as usize);
        let bytes = bytes.filter(|it| it.len() <= LARGEST_TREE);
        Ok(bytes.and_then(|bytes| Self::new(bytes, root, text[1], booleans)))
    }

    /// `None` if anything else looks like a pointer to a boolean, which counting those of the text shows.
    fn new(bytes: &[u8], root: u32, text: &str, booleans: Booleans) -> Option<Self> {
        let find = |pointer: [u8; 4]| {
            let starts = memchr::memchr_iter(pointer[0], bytes);
            Vec::from_iter(starts.filter(|at| bytes[*at..].starts_with(&pointer)))
        };
        let blanks = booleans.map(find);
        let literals = json::outside_strings(text.as_bytes());
        // Outside strings, only `false` has an f, and only `true` a t.
        let counts = literals.fold([0, 0], |[no, yes], it| {
            [no + usize::from(it == b'f'), yes + usize::from(it == b't')]
        });
        let tree = Self {
            bytes: Vec::new(),
            root,
            blanks,
        };
        let mut bytes = bytes.to_vec();
        tree.fill(&mut bytes, Booleans::default());
        (tree.blanks.each_ref().map(Vec::len) == counts).then_some(Self { bytes, ..tree })
    }

    fn fill(&self, copy: &mut [u8], booleans: Booleans) {
        for (offsets, pointer) in self.blanks.iter().zip(booleans) {
            for &at in offsets {
                copy[at..][..pointer.len()].copy_from_slice(&pointer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_is_shared_only_if_each_pointer_to_a_boolean_is_certain() {
        let (bytes, booleans) = (b".NO!!.YES!YES!", [*b"NO!!", *b"YES!"]);
        let tree = |text| Tree::new(bytes, 0, text, booleans);
        let mut copy = tree(r#"{"t\"f":[true,false,true,null,1e3]}"#).unwrap();
        let mut moved = std::mem::take(&mut copy.bytes);
        copy.fill(&mut moved, [*b"no??", *b"yes?"]);
        assert_eq!(moved, b".no??.yes?yes?");
        assert!(tree(r#"[true,false,"true"]"#).is_none());
        assert!(tree("[true,false,false]").is_none());
    }
}
