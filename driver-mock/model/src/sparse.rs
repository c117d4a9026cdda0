//! Bytes that cost nothing until they differ from their neighbours.

use std::collections::BTreeMap;
use std::ops::{DerefMut, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Buffer, Pattern};

/// Bytes are committed in pages of this size.
pub const PAGE_SIZE: u64 = 1 << 16;

/// Where a [`SparseBuffer`] keeps the pages that differ from their neighbours.
pub trait Pages: Send {
    /// Dropping it gives its memory back.
    type Page: DerefMut<Target = [u8]> + Send;

    /// Zeros for the `len` bytes at `offset`.
    fn commit(&mut self, offset: u64, len: usize) -> Self::Page;
}

/// Each page on its own, on the heap.
pub struct HeapPages;

impl Pages for HeapPages {
    type Page = Box<[u8]>;

    fn commit(&mut self, _offset: u64, len: usize) -> Box<[u8]> {
        vec![0; len].into()
    }
}

/// A buffer whose untouched and merely filled pages take no memory.
pub struct SparseBuffer<P: Pages> {
    base: u64,
    bytes: Mutex<Bytes<P>>,
}

impl<P: Pages> SparseBuffer<P> {
    /// `size` zeros from `base` on, which is a multiple of four.
    pub fn new(base: u64, size: u64, source: P) -> Self {
        let bytes = Mutex::new(Bytes {
            size,
            background: [0; 4],
            pages: BTreeMap::new(),
            is_mapped: false,
            source,
        });
        Self { base, bytes }
    }

    fn lock(&self) -> MutexGuard<'_, Bytes<P>> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: Pages> Buffer for SparseBuffer<P> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.lock().read(address - self.base, into);
        true
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.lock().write(address - self.base, bytes);
    }

    fn fill(&self, address: u64, size: u64, pattern: Pattern) {
        self.lock().fill(address - self.base, size, pattern);
    }

    fn map(&self, address: u64, size: u64) -> Option<u64> {
        self.lock().map(address - self.base, size)
    }
}

struct Bytes<P: Pages> {
    size: u64,
    /// What a page holds until it is written.
    background: Pattern,
    /// Whether someone has addresses of its pages, which must then stay where they are.
    is_mapped: bool,
    /// It is dropped first, and so can tell that all pages are about to go.
    source: P,
    pages: BTreeMap<u64, Page<P::Page>>,
}

enum Page<T> {
    Uniform(Pattern),
    Committed(T),
}

/// Fills `bytes`, which lie at `offset`.
pub(super) fn paint(bytes: &mut [u8], offset: u64, mut pattern: Pattern) {
    if pattern == [pattern[0]; 4] {
        return bytes.fill(pattern[0]);
    }
    pattern.rotate_left((offset % 4) as usize);
    for chunk in bytes.chunks_mut(4) {
        chunk.copy_from_slice(&pattern[..chunk.len()]);
    }
}

/// Splits a range into pages: each one's number, the range within it, and the bytes before it.
fn pieces(offset: u64, len: u64) -> impl Iterator<Item = (u64, Range<usize>, usize)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset.wrapping_add(done);
        let count = (PAGE_SIZE - at % PAGE_SIZE).min(len - done);
        let (start, before) = ((at % PAGE_SIZE) as usize, done as usize);
        done += count;
        (count > 0).then_some((at / PAGE_SIZE, start..start + count as usize, before))
    })
}

impl<P: Pages> Bytes<P> {
    fn read(&self, offset: u64, into: &mut [u8]) {
        for (number, range, before) in pieces(offset, into.len() as u64) {
            let into = &mut into[before..before + range.len()];
            match self.pages.get(&number) {
                Some(Page::Committed(bytes)) => into.copy_from_slice(&bytes[range]),
                Some(Page::Uniform(pattern)) => paint(into, range.start as u64, *pattern),
                None => paint(into, range.start as u64, self.background),
            }
        }
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        for (number, range, before) in pieces(offset, bytes.len() as u64) {
            let bytes = &bytes[before..before + range.len()];
            // Copying memory that was never written, or only filled, commits nothing.
            let whole = bytes.len() as u64 == PAGE_SIZE && self.may_drop(number);
            match bytes.first_chunk() {
                Some(pattern) if whole && bytes[4..] == bytes[..bytes.len() - 4] => {
                    self.pages.insert(number, Page::Uniform(*pattern));
                }
                _ => self.commit(number)[range].copy_from_slice(bytes),
            }
        }
    }

    fn fill(&mut self, offset: u64, len: u64, pattern: Pattern) {
        if len == self.size && !self.is_mapped {
            self.pages.clear();
            self.background = pattern;
            return;
        }
        for (number, range, _) in pieces(offset, len) {
            if pattern == self.background && !self.pages.contains_key(&number) {
                continue;
            }
            if range.len() as u64 == PAGE_SIZE && self.may_drop(number) {
                self.pages.insert(number, Page::Uniform(pattern));
            } else {
                let start = range.start as u64;
                paint(&mut self.commit(number)[range], start, pattern);
            }
        }
    }

    fn may_drop(&self, number: u64) -> bool {
        !self.is_mapped || !matches!(self.pages.get(&number), Some(Page::Committed(_)))
    }

    fn map(&mut self, offset: u64, len: u64) -> Option<u64> {
        self.is_mapped = true;
        let mut starts = pieces(offset, len).map(|(number, range, before)| {
            (self.commit(number)[range].as_mut_ptr() as u64).wrapping_sub(before as u64)
        });
        let first = starts.next()?;
        starts.all(|start| start == first).then_some(first)
    }

    fn commit(&mut self, number: u64) -> &mut [u8] {
        let untouched = Page::Uniform(self.background);
        let page = self.pages.entry(number).or_insert(untouched);
        if let Page::Uniform(pattern) = *page {
            let len = PAGE_SIZE.min(self.size - number * PAGE_SIZE);
            let mut bytes = self.source.commit(number * PAGE_SIZE, len as usize);
            // Writing zeros would make the system find memory for them.
            if pattern != [0; 4] {
                paint(&mut bytes, 0, pattern);
            }
            *page = Page::Committed(bytes);
        }
        match page {
            Page::Committed(bytes) => bytes,
            Page::Uniform(_) => unreachable!("it was just committed"),
        }
    }
}
