//! The two ways to say which bytes of its span an access leaves out, and how to compare them.

use std::ops::Range;

use ptx::ByteSet;

use super::layout::{self, Layout};

/// Where the runs after an access's first lie.
#[derive(Debug, PartialEq)]
pub(crate) enum Gaps {
    /// The first run repeats.
    Strided(Layout),
    /// A kernel touched exactly these bytes.
    Set(ByteSet),
}

/// A first run of bytes, and where any others are.
pub(super) type Extent<'a> = (&'a Range<u64>, Option<&'a Gaps>);

impl Gaps {
    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Strided(layout) => Some(layout),
            Self::Set(_) => None,
        }
    }

    pub fn set(&self) -> Option<&ByteSet> {
        match self {
            Self::Strided(_) => None,
            Self::Set(bytes) => Some(bytes),
        }
    }
}

/// From the start of the first run to the end of the last.
pub(super) fn span((first, gaps): Extent) -> Range<u64> {
    match gaps {
        None => first.clone(),
        Some(Gaps::Strided(layout)) => first.start..first.end + layout.reach(),
        Some(Gaps::Set(bytes)) => bytes.span(),
    }
}

/// From the first byte that both have to the last. For two sets, the first run of such bytes.
pub(super) fn overlap<'a>(a: Extent<'a>, b: Extent<'a>) -> Option<Range<u64>> {
    let strided = |(first, gaps): Extent<'a>| (first, gaps.and_then(Gaps::layout));
    match (a, b) {
        ((_, Some(Gaps::Set(a))), (_, Some(Gaps::Set(b)))) => a.overlap(b),
        ((_, Some(Gaps::Set(bytes))), other) | (other, (_, Some(Gaps::Set(bytes)))) => {
            let runs = bytes.runs_in(span(other));
            let mut shared = runs.filter_map(|run| layout::overlap((&run, None), strided(other)));
            let first = shared.next()?;
            Some(first.start..shared.last().unwrap_or(first).end)
        }
        _ => layout::overlap(strided(a), strided(b)),
    }
}
