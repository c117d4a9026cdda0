//! The union of the sets of bytes that one stream's kernels have accessed in one allocation.
//!
//! A kernel beside a thousand others, each on a column of its own, is compared with a few of these
//! and not with each of them. Bytes are never taken out, which costs only time.

use std::ops::Range;

use ptx::ByteSet;

use super::clock::Epoch;
use crate::Map;

const WORDS_IN_PAGE: u64 = 64;

#[derive(Clone, Debug)]
pub(super) struct Summary {
    /// Of the latest kernel.
    pub epoch: Epoch,
    pub writes: bool,
    /// A bit for each byte.
    pages: Map<u64, Box<[u64; WORDS_IN_PAGE as usize]>>,
}

/// Each word that a run reaches, and its bits there.
fn words(run: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    (run.start / 64..run.end.div_ceil(64)).map(move |word| {
        let (before, after) = (
            run.start.saturating_sub(word * 64),
            (word * 64 + 64).saturating_sub(run.end),
        );
        (word, u64::MAX << before & u64::MAX >> after)
    })
}

impl Summary {
    pub fn new(epoch: Epoch, writes: bool) -> Self {
        let pages = Map::default();
        Self {
            epoch,
            writes,
            pages,
        }
    }

    pub fn add(&mut self, epoch: Epoch, bytes: &ByteSet) {
        self.epoch = epoch;
        for (word, bits) in bytes.runs().flat_map(words) {
            let page = self.pages.entry(word / WORDS_IN_PAGE);
            page.or_insert_with(|| Box::new([0; _]))[(word % WORDS_IN_PAGE) as usize] |= bits;
        }
    }

    pub fn meets(&self, bytes: &ByteSet) -> bool {
        let mut words = bytes.runs().flat_map(words);
        words.any(|(word, bits)| {
            let page = self.pages.get(&(word / WORDS_IN_PAGE));
            page.is_some_and(|it| it[(word % WORDS_IN_PAGE) as usize] & bits != 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_has_a_bit_for_each_of_its_bytes() {
        assert!(words(65..67).eq([(1, 0b110)]));
        assert!(words(63..129).eq([(0, 1 << 63), (1, u64::MAX), (2, 1)]));
    }
}
