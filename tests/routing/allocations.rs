//! Warm scopes and getters allocate nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use super::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: `System` does the work, and the counter needs no memory.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

fn allocations(body: impl Fn()) -> usize {
    let before = ALLOCATIONS.get();
    body();
    ALLOCATIONS.get() - before
}

#[test]
fn warm_scopes_and_getters_allocate_nothing() {
    let (_, ambient) = start();
    let streams: Vec<_> = (0..100).map(|i| stream(&ambient, Device(i % 2))).collect();
    let private = ambient.make_context(GPU1).unwrap();
    let getters = || {
        black_box(ambient.current_stream().unwrap());
        black_box(ambient.current_stream_handle().unwrap());
        black_box(ambient.current_context().unwrap());
        black_box(ambient.current_device().unwrap());
        black_box(ambient.npp_context().unwrap());
        black_box(ambient.npp_context_on(GPU0).unwrap());
    };
    // No handle of this one is left.
    ambient.use_(&stream(&ambient, GPU0)).unwrap();
    let everything = || {
        getters();
        for stream in &streams {
            let scope = ambient.enter(stream).unwrap();
            ambient.with(GPU1, getters).unwrap();
            ambient.push(&private).unwrap();
            getters();
            ambient.use_(stream).unwrap();
            ambient.pop().unwrap();
            drop(scope);
        }
    };
    assert_ne!(allocations(everything), 0, "the counter counts");
    assert_eq!(allocations(everything), 0);
}
