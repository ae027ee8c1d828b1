//! The allocator of a policy module.
//!
//! The host restores every page that a call wrote to, so new blocks are cut one after another
//! from a single region. A freed block goes on the list for its size and is the next one handed
//! out, so a long loop over a large input does not use up the memory limit.
#![allow(unsafe_code)]

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

const GRAIN: usize = 16;
/// Larger blocks could not fit in any instance, and would overflow the arithmetic below.
const MAX_BLOCK: usize = 1 << 30;
const CLASSES: usize = 100;

struct Heap {
    top: usize,
    end: usize,
    /// For each size class, the first free block, whose first word leads to the next; 0 ends it.
    free: [usize; CLASSES],
    /// Extends the region to at least the given address, and gives the new end.
    grow: fn(usize) -> Option<usize>,
}

impl Heap {
    /// Gives 0 when memory has run out.
    #[inline]
    fn allocate(&mut self, size: usize, align: usize) -> usize {
        if size > MAX_BLOCK {
            return 0;
        }
        let (class, size) = size_class(size);
        let reused = self.free[class];
        if reused != 0 && align <= GRAIN {
            // SAFETY: `release` stored the link in this block, which nobody has used since.
            self.free[class] = unsafe { with_exposed_provenance::<usize>(reused).read() };
            return reused;
        }
        let align = align.max(GRAIN);
        let Some(block) = self
            .top
            .checked_add(align - 1)
            .map(|top| top & !(align - 1))
        else {
            return 0;
        };
        if self.move_top(block, size) { block } else { 0 }
    }

    /// # Safety
    /// `block` came from `allocate` with this size, and is no longer used.
    #[inline]
    unsafe fn release(&mut self, block: usize, size: usize) {
        let (class, size) = size_class(size);
        if block + size == self.top {
            self.top = block;
        } else {
            // SAFETY: the block is ours again, and is at least one aligned word long.
            unsafe { with_exposed_provenance_mut::<usize>(block).write(self.free[class]) };
            self.free[class] = block;
        }
    }

    /// Resizes a block where it lies, if its class or its place at the top allows.
    #[inline]
    fn resize(&mut self, block: usize, old: usize, new: usize) -> bool {
        if new > MAX_BLOCK {
            return false;
        }
        let (old, new) = (size_class(old).1, size_class(new).1);
        old == new || (block + old == self.top && self.move_top(block, new))
    }

    #[inline]
    fn move_top(&mut self, block: usize, size: usize) -> bool {
        let Some(top) = block.checked_add(size) else {
            return false;
        };
        if top > self.end {
            match (self.grow)(top) {
                Some(end) => self.end = end,
                None => return false,
            }
        }
        self.top = top;
        true
    }
}

/// The class of a size and the size of its blocks: steps of 16 bytes, then four per doubling.
#[inline]
fn size_class(size: usize) -> (usize, usize) {
    let last = size.saturating_sub(1);
    let shift = (last | 64).ilog2() as usize - 2;
    let steps = last >> shift;
    ((shift - 4) * 4 + steps, (steps + 1) << shift)
}

#[cfg(target_family = "wasm")]
pub(super) mod global {
    use std::alloc::{GlobalAlloc, Layout};
    use std::arch::wasm32::{memory_grow, memory_size};
    use std::cell::UnsafeCell;
    use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

    use super::{CLASSES, Heap};

    const PAGE: usize = 65536;
    /// Enough for an ordinary request, which then never has to grow the memory.
    const HEADROOM: usize = 2 * PAGE;

    struct Allocator(UnsafeCell<Heap>);

    // SAFETY: a policy module has one thread.
    unsafe impl Sync for Allocator {}

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator(UnsafeCell::new(Heap {
        top: 0,
        end: 0,
        free: [0; CLASSES],
        grow,
    }));

    unsafe extern "C" {
        /// Placed by the linker after the stack and the data.
        static __heap_base: u8;
    }

    /// Gives up the holes that set-up left, because filling them would scatter each request's
    /// writes over the pages of the warm image.
    pub(in crate::guest) fn end_set_up() {
        with_heap(|heap| {
            heap.free = [0; CLASSES];
            heap.end = grow(heap.top.saturating_add(HEADROOM)).unwrap_or(heap.end);
        });
    }

    #[inline]
    fn with_heap<T>(work: impl FnOnce(&mut Heap) -> T) -> T {
        // SAFETY: there is one thread, and no `work` allocates, so this borrow is the only one.
        let heap = unsafe { &mut *ALLOCATOR.0.get() };
        if heap.top == 0 {
            heap.top = (&raw const __heap_base).expose_provenance();
        }
        work(heap)
    }

    #[cold]
    fn grow(needed: usize) -> Option<usize> {
        let missing = needed.div_ceil(PAGE).saturating_sub(memory_size::<0>());
        if missing > 0 && memory_grow::<0>(missing) == usize::MAX {
            return None;
        }
        Some(memory_size::<0>().saturating_mul(PAGE))
    }

    // SAFETY: `Heap` hands out aligned blocks that do not overlap, and null when it cannot.
    unsafe impl GlobalAlloc for Allocator {
        #[inline(never)]
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let block = with_heap(|heap| heap.allocate(layout.size(), layout.align()));
            with_exposed_provenance_mut(block)
        }

        #[inline(never)]
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller's contract is that of `release`.
            with_heap(|heap| unsafe { heap.release(block.expose_provenance(), layout.size()) });
        }

        #[inline(never)]
        unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            if with_heap(|heap| heap.resize(block.addr(), layout.size(), size)) {
                return block;
            }
            // SAFETY: the caller vouches for the block and the new size; the blocks are distinct.
            unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    copy_nonoverlapping(block, moved, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                moved
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap_over(memory: &mut [u128]) -> Heap {
        let top = memory.as_mut_ptr().expose_provenance();
        Heap {
            top,
            end: top + size_of_val(memory),
            free: [0; CLASSES],
            grow: |_| None,
        }
    }

    #[test]
    fn every_size_fits_its_class_and_a_class_has_one_size() {
        let mut sizes = [0; CLASSES];
        for size in (1..5000).chain([MAX_BLOCK - 1, MAX_BLOCK]) {
            let (class, rounded) = size_class(size);
            assert!(rounded >= size && rounded % GRAIN == 0 && rounded <= size + size / 4 + GRAIN);
            assert!([0, rounded].contains(&std::mem::replace(&mut sizes[class], rounded)));
        }
    }

    #[test]
    fn a_long_loop_stays_in_a_small_region_and_live_blocks_never_overlap() {
        let mut memory = vec![0; 16 * 1024];
        let mut heap = heap_over(&mut memory);
        let mut live: Vec<(usize, usize)> = Vec::new();
        for round in 0..50_000_usize {
            let mut size = 1 + round * 7919 % 3000;
            let block = heap.allocate(size, 8);
            assert_ne!(block, 0, "out of memory in round {round}");
            if round % 3 == 0 && heap.resize(block, size, size + 40) {
                size += 40;
            }
            assert!((live.iter()).all(|&(at, len)| at + len <= block || block + size <= at));
            live.push((block, size));
            if live.len() > 8 {
                let (block, size) = live.remove(round % 5);
                // SAFETY: allocated above, and just taken off the live list.
                unsafe { heap.release(block, size) };
            }
        }
    }

    #[test]
    fn alignment_is_kept_and_exhaustion_is_reported() {
        let mut memory = vec![0; 64];
        let mut heap = heap_over(&mut memory);
        heap.allocate(1, 1);
        let aligned = heap.allocate(8, 256);
        assert!(aligned != 0 && aligned.is_multiple_of(256));
        assert_eq!(heap.allocate(2048, 8), 0);
        assert_eq!(heap.allocate(usize::MAX, 8), 0);
    }
}
