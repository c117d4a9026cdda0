//! Sets of addresses, at no more than about a bit for each byte.

use std::ops::Range;

/// The bytes that one bitmap covers.
pub(crate) const PAGE: u64 = 4096;
pub(crate) type Bitmap = [u64; PAGE as usize / 64];

/// A page with more runs than this is smaller as a bitmap.
const MAX_RUNS_IN_PAGE: usize = 16;

/// A set of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ByteSet {
    /// In order, and apart.
    pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Piece {
    span: Range<u64>,
    /// Which bytes of the span's page are in the set. If absent, all of the span is.
    bitmap: Option<Box<Bitmap>>,
}

impl ByteSet {
    /// Adds a run that lies after all that the set has.
    pub(crate) fn push_run(&mut self, run: Range<u64>) {
        match self.pieces.last_mut() {
            Some(Piece { span, bitmap: None }) if span.end == run.start => span.end = run.end,
            _ => self.pieces.push(Piece {
                span: run,
                bitmap: None,
            }),
        }
    }

    /// Adds the bytes of a page that lies after all that the set has.
    pub(crate) fn push_page(&mut self, start: u64, bitmap: &Bitmap) {
        let runs = bitmap_runs(bitmap, start..start + PAGE);
        let runs: Vec<_> = runs.take(MAX_RUNS_IN_PAGE + 1).collect();
        if runs.len() <= MAX_RUNS_IN_PAGE {
            return runs.into_iter().for_each(|run| self.push_run(run));
        }
        let last = bitmap.iter().rposition(|it| *it != 0).unwrap_or_default();
        let end = start + 64 * (last as u64 + 1) - u64::from(bitmap[last].leading_zeros());
        self.pieces.push(Piece {
            span: runs[0].start..end,
            bitmap: Some(Box::new(*bitmap)),
        });
    }

    /// From its first byte to just past its last.
    pub fn span(&self) -> Range<u64> {
        let ends = self.pieces.first().zip(self.pieces.last());
        ends.map_or(0..0, |(first, last)| first.span.start..last.span.end)
    }

    /// Its runs of consecutive bytes, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.runs_in(self.span())
    }

    /// The parts of its runs that lie within a range.
    pub fn runs_in(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let parts = self.pieces_in(range).flat_map(|(part, bitmap)| {
            let whole = bitmap.is_none().then(|| part.clone());
            let runs = bitmap.map(|bitmap| bitmap_runs(bitmap, part));
            whole.into_iter().chain(runs.into_iter().flatten())
        });
        let mut parts = parts.peekable();
        std::iter::from_fn(move || {
            let mut run = parts.next()?;
            while let Some(next) = parts.next_if(|it| it.start == run.end) {
                run.end = next.end;
            }
            Some(run)
        })
    }

    /// The first run of bytes that both sets have.
    pub fn overlap(&self, other: &Self) -> Option<Range<u64>> {
        let start = self.pieces_in(other.span()).find_map(|(part, mine)| {
            other.pieces_in(part).find_map(|(part, theirs)| {
                let common = match (mine, theirs) {
                    (None, None) => return Some(part.start),
                    (Some(only), None) | (None, Some(only)) => *only,
                    (Some(a), Some(b)) => std::array::from_fn(|word| a[word] & b[word]),
                };
                bitmap_runs(&common, part).next().map(|run| run.start)
            })
        })?;
        other.runs_in(self.runs_in(start..u64::MAX).next()?).next()
    }

    fn pieces_in(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<&Bitmap>)> {
        let first = self.pieces.partition_point(|it| it.span.end <= range.start);
        self.pieces[first..].iter().map_while(move |piece| {
            let part = piece.span.start.max(range.start)..piece.span.end.min(range.end);
            (!part.is_empty()).then_some((part, piece.bitmap.as_deref()))
        })
    }
}

impl FromIterator<Range<u64>> for ByteSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(runs: I) -> Self {
        let mut runs: Vec<_> = runs.into_iter().collect();
        runs.sort_unstable_by_key(|run| run.start);
        let mut set = Self::default();
        for run in runs {
            let new = run.start.max(set.span().end)..run.end;
            if !new.is_empty() {
                set.push_run(new);
            }
        }
        set
    }
}

/// The runs of a page's bitmap within `range`, which lies in that page.
fn bitmap_runs(bitmap: &Bitmap, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
    let (mut at, end) = (range.start, range.end);
    let mut advance = move |flip: u64| {
        while at < end {
            let word = (bitmap[(at % PAGE / 64) as usize] ^ flip) >> (at % 64);
            if word != 0 {
                at += u64::from(word.trailing_zeros());
                break;
            }
            at = (at | 63) + 1;
        }
        at.min(end)
    };
    std::iter::from_fn(move || Some(advance(0)..advance(!0)).filter(|run| !run.is_empty()))
}
