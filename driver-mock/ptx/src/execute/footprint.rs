//! Which bytes of global memory a kernel has touched.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use super::{LANES, Row, lanes, mask_of};
use crate::byte_set::{Bitmap, ByteSet, PAGE};

/// How bytes were touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessKind {
    /// A plain load.
    Read,
    /// A plain store.
    Write,
    /// An atomic operation, or a volatile, relaxed or release store.
    Atomic,
    /// Atomic arithmetic that changed the bytes, and whose result is used. It is `Atomic` as well.
    Fetch,
    /// A volatile, relaxed or acquire load, or any other atomic operation whose result is used. One
    /// that changed the bytes is `Atomic` as well.
    Poll,
}

impl AccessKind {
    pub(super) const ALL: [Self; 5] = [
        Self::Read,
        Self::Write,
        Self::Atomic,
        Self::Fetch,
        Self::Poll,
    ];
}

/// The bytes of one region that a kernel touched in one way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// How.
    pub kind: AccessKind,
    /// Which.
    pub bytes: ByteSet,
}

const UNTOUCHED: u32 = 0;
const FULL: u32 = u32::MAX;

/// One worker's record of one region and kind, built to be quick to add to.
#[derive(Default)]
pub(super) struct Recorder {
    /// The last run, which the next access may well extend.
    run: Range<u64>,
    /// For each page of the region: untouched, full, or one more than its place in `bitmaps`.
    pages: Vec<u32>,
    touched: Vec<u64>,
    /// Each with how many bits it has set.
    bitmaps: Vec<(Bitmap, u32)>,
    free: Vec<u32>,
}

impl Recorder {
    #[inline(always)]
    pub fn add(&mut self, bytes: Range<u64>, region: &Range<u64>) {
        if bytes.start >= self.run.start && bytes.start <= self.run.end {
            self.run.end = self.run.end.max(bytes.end);
            return;
        }
        let page = (bytes.start / PAGE - region.start / PAGE) as usize;
        let is_in_one_page = (bytes.start ^ (bytes.end - 1)) < PAGE;
        if !(is_in_one_page && self.pages.get(page) == Some(&FULL)) {
            let run = std::mem::replace(&mut self.run, bytes);
            self.mark(run, region);
        }
    }

    /// Adds `size` bytes at each offset from `start`, a run at a time.
    #[inline(always)]
    pub fn add_each(&mut self, start: u64, offsets: &Row, size: u32, region: &Range<u64>) {
        let step = |lane: usize| offsets.0[(lane + 1) % LANES].wrapping_sub(offsets.0[lane]);
        let ends = mask_of(|lane| step(lane) > size) | 1 << (LANES - 1);
        let mut from = 0;
        for last in lanes(ends) {
            let end = start + u64::from(offsets.0[last]) + u64::from(size);
            self.add(start + u64::from(offsets.0[from % LANES])..end, region);
            from = last + 1;
        }
    }

    #[inline(never)]
    fn mark(&mut self, mut run: Range<u64>, region: &Range<u64>) {
        if self.pages.is_empty() && !run.is_empty() {
            // Zeroed pages cost nothing until they are written.
            self.pages =
                vec![UNTOUCHED; (region.end.div_ceil(PAGE) - region.start / PAGE) as usize];
        }
        while !run.is_empty() {
            let (page, start) = (run.start / PAGE, run.start % PAGE);
            let end = PAGE.min(run.end - page * PAGE);
            run.start += end - start;
            let state = &mut self.pages[(page - region.start / PAGE) as usize];
            if *state == UNTOUCHED {
                self.touched.push(page);
                *state = match end - start {
                    PAGE => FULL,
                    _ => self.free.pop().unwrap_or_else(|| {
                        self.bitmaps.push(([0; _], 0));
                        self.bitmaps.len() as u32
                    }),
                };
            }
            if *state != FULL {
                let (bitmap, count) = &mut self.bitmaps[*state as usize - 1];
                *count += set(bitmap, start..end);
                if u64::from(*count) == PAGE {
                    (*bitmap, *count) = ([0; _], 0);
                    self.free.push(std::mem::replace(state, FULL));
                }
            }
        }
    }
}

/// Gives how many of the bits are new.
#[inline(always)]
fn set(bitmap: &mut Bitmap, bits: Range<u64>) -> u32 {
    let mut new = 0;
    for word in bits.start / 64..bits.end.div_ceil(64) {
        let (start, end) = (bits.start.max(64 * word), bits.end.min(64 * word + 64));
        let mask = u64::MAX >> (64 - (end - start)) << (start % 64);
        let old = &mut bitmap[word as usize];
        if mask & !*old != 0 {
            new += (mask & !*old).count_ones();
            *old |= mask;
        }
    }
    new
}

/// By page. A full one has no bitmap.
type Pages = BTreeMap<u64, Option<Box<Bitmap>>>;

/// What all workers have recorded, by a region's address and the kind.
#[derive(Clone, Default)]
pub(super) struct Footprints(BTreeMap<(u64, AccessKind), Pages>);

impl Footprints {
    pub fn add(&mut self, region: &Range<u64>, kind: AccessKind, mut recorder: Recorder) {
        if recorder.run.is_empty() {
            return;
        }
        let pages = self.0.entry((region.start, kind)).or_default();
        for &page in &recorder.touched {
            let bitmap = match recorder.pages[(page - region.start / PAGE) as usize] {
                FULL => None,
                place => Some(Box::new(recorder.bitmaps[place as usize - 1].0)),
            };
            unite(pages, page, bitmap);
        }
        // Most small kernels touch one run, and need no table of the region's pages.
        let run = &mut recorder.run;
        for page in run.start / PAGE..run.end.div_ceil(PAGE) {
            let bits = run.start.saturating_sub(page * PAGE)..PAGE.min(run.end - page * PAGE);
            let bitmap = (bits != (0..PAGE)).then(|| {
                let mut bitmap = Box::new([0; _]);
                set(&mut bitmap, bits);
                bitmap
            });
            unite(pages, page, bitmap);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (key, theirs) in other.0 {
            let pages = self.0.entry(key).or_default();
            (theirs.into_iter()).for_each(|(page, bitmap)| unite(pages, page, bitmap));
        }
    }

    /// Whether either wrote what the other touched.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.0.iter().any(|(&(region, kind), mine)| {
            let others = other
                .0
                .range((region, AccessKind::Read)..=(region, AccessKind::Poll));
            let mut others = others.filter(|((_, it), _)| [kind, *it].contains(&AccessKind::Write));
            others.any(|(_, theirs)| byte_set(mine).overlap(&byte_set(theirs)).is_some())
        })
    }

    pub fn accesses(self) -> Vec<Access> {
        let access = |((_, kind), pages)| Access {
            kind,
            bytes: byte_set(&pages),
        };
        self.0.into_iter().map(access).collect()
    }
}

fn unite(pages: &mut Pages, page: u64, new: Option<Box<Bitmap>>) {
    match pages.entry(page) {
        Entry::Vacant(entry) => _ = entry.insert(new),
        Entry::Occupied(mut entry) => {
            let union = entry.get_mut().take().zip(new).map(|(mut old, new)| {
                old.iter_mut().zip(*new).for_each(|(old, new)| *old |= new);
                old
            });
            entry.insert(union.filter(|it| it.iter().any(|word| *word != !0)));
        }
    }
}

fn byte_set(pages: &Pages) -> ByteSet {
    let mut set = ByteSet::default();
    for (page, bitmap) in pages {
        match bitmap {
            Some(bitmap) => set.push_page(page * PAGE, bitmap),
            None => set.push_run(page * PAGE..(page + 1) * PAGE),
        }
    }
    set
}
