//! Bytes that cost nothing until they differ from their neighbours.

use std::collections::BTreeMap;
use std::ops::Range;

/// Four bytes, repeated from every offset that is a multiple of four.
pub(super) type Pattern = [u8; 4];

pub(super) struct Bytes {
    size: u64,
    page_size: u64,
    /// What a page holds until it is written.
    background: Pattern,
    pages: BTreeMap<u64, Page>,
}

enum Page {
    Uniform(Pattern),
    Committed(Box<[u8]>),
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
fn pieces(page: u64, offset: u64, len: u64) -> impl Iterator<Item = (u64, Range<usize>, usize)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset.wrapping_add(done);
        let count = (page - at % page).min(len - done);
        let (start, before) = ((at % page) as usize, done as usize);
        done += count;
        (count > 0).then_some((at / page, start..start + count as usize, before))
    })
}

impl Bytes {
    pub fn new(size: u64) -> Self {
        Self::with_page_size(size, 1 << 16)
    }

    pub fn with_page_size(size: u64, page_size: u64) -> Self {
        Self {
            size,
            page_size,
            background: [0; 4],
            pages: BTreeMap::new(),
        }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) {
        for (number, range, before) in pieces(self.page_size, offset, into.len() as u64) {
            let into = &mut into[before..before + range.len()];
            match self.pages.get(&number) {
                Some(Page::Committed(bytes)) => into.copy_from_slice(&bytes[range]),
                Some(Page::Uniform(pattern)) => paint(into, range.start as u64, *pattern),
                None => paint(into, range.start as u64, self.background),
            }
        }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        for (number, range, before) in pieces(self.page_size, offset, bytes.len() as u64) {
            let bytes = &bytes[before..before + range.len()];
            // Copying memory that was never written, or only filled, commits nothing.
            let whole = bytes.len() as u64 == self.page_size;
            match bytes.first_chunk() {
                Some(pattern) if whole && bytes[4..] == bytes[..bytes.len() - 4] => {
                    self.pages.insert(number, Page::Uniform(*pattern));
                }
                _ => self.commit(number)[range].copy_from_slice(bytes),
            }
        }
    }

    pub fn fill(&mut self, offset: u64, len: u64, pattern: Pattern) {
        if len == self.size {
            self.pages.clear();
            self.background = pattern;
            return;
        }
        for (number, range, _) in pieces(self.page_size, offset, len) {
            if range.len() as u64 == self.page_size {
                self.pages.insert(number, Page::Uniform(pattern));
            } else {
                let start = range.start as u64;
                paint(&mut self.commit(number)[range], start, pattern);
            }
        }
    }

    /// Drops every page that the range touches.
    pub fn discard(&mut self, offset: u64, len: u64) {
        let numbers = offset / self.page_size..(offset + len).div_ceil(self.page_size);
        while let Some((&number, _)) = self.pages.range(numbers.clone()).next() {
            self.pages.remove(&number);
        }
    }

    fn commit(&mut self, number: u64) -> &mut [u8] {
        let untouched = Page::Uniform(self.background);
        let page = self.pages.entry(number).or_insert(untouched);
        if let Page::Uniform(pattern) = *page {
            let len = self.page_size.min(self.size - number * self.page_size);
            let mut bytes = vec![0; len as usize].into_boxed_slice();
            paint(&mut bytes, 0, pattern);
            *page = Page::Committed(bytes);
        }
        match page {
            Page::Committed(bytes) => bytes,
            Page::Uniform(_) => unreachable!("it was just committed"),
        }
    }
}
