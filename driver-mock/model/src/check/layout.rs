//! Bytes with gaps between them: the rows of a 2D copy, or the elements of a strided tensor.
//!
//! A column can have millions of pieces, so they are never listed. Two layouts are compared only
//! when nothing orders their accesses.

use std::ops::Range;

/// Something repeated `count` times, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dimension {
    pub count: u64,
    pub stride: u64,
}

/// How a run of bytes repeats, counted from its first address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The widest stride comes first.
    pub dimensions: Vec<Dimension>,
    /// Where each copy of all that starts, in order. The first is 0.
    pub offsets: Vec<u64>,
}

impl Layout {
    /// The longest run that `width` bytes grow into, and how it repeats, if it does.
    pub fn new(
        mut width: u64,
        dimensions: impl IntoIterator<Item = Dimension>,
        offsets: Vec<u64>,
    ) -> (u64, Option<Self>) {
        let repeats = |it: &Dimension| it.count > 1 && it.stride > 0;
        let mut narrowest_first: Vec<_> = dimensions.into_iter().filter(repeats).collect();
        narrowest_first.sort_by_key(|it| it.stride);
        let mut dimensions: Vec<Dimension> = Vec::new();
        for next in narrowest_first {
            match dimensions.last_mut() {
                None if next.stride <= width => width += (next.count - 1) * next.stride,
                Some(last) if next.stride == last.count * last.stride => last.count *= next.count,
                _ => dimensions.push(next),
            }
        }
        dimensions.reverse();
        let has_gaps = !dimensions.is_empty() || offsets.len() > 1;
        let layout = has_gaps.then_some(Self {
            dimensions,
            offsets,
        });
        (width, layout)
    }

    /// How far the last run lies from the first.
    pub fn reach(&self) -> u64 {
        reach(&self.dimensions) + self.offsets[self.offsets.len() - 1]
    }
}

fn reach(dimensions: &[Dimension]) -> u64 {
    let each = dimensions.iter().map(|it| (it.count - 1) * it.stride);
    each.sum()
}

/// A first run and its repeats. Signed, as runs are shifted back to compare them.
#[derive(Clone, Copy)]
struct Strided<'a> {
    start: i64,
    width: i64,
    dimensions: &'a [Dimension],
}

impl Strided<'_> {
    fn end(self) -> i64 {
        self.start + self.width + reach(self.dimensions) as i64
    }

    /// The count and stride of the outermost dimension, and the first of what it repeats.
    fn split(self) -> Option<(i64, i64, Self)> {
        let (outer, dimensions) = self.dimensions.split_first()?;
        let inner = Self { dimensions, ..self };
        Some((outer.count as i64, outer.stride as i64, inner))
    }

    fn shifted(self, by: i64) -> Self {
        let start = self.start + by;
        Self { start, ..self }
    }

    /// The multiples of `stride` by which this can be shifted and still meet the span of `other`.
    fn shifts_that_meet(self, other: Self, stride: i64) -> Range<i64> {
        let least = (other.start - self.end()).div_euclid(stride) + 1;
        least..(other.end() - 1 - self.start).div_euclid(stride) + 1
    }
}

fn hull(ranges: impl Iterator<Item = Range<i64>>) -> Option<Range<i64>> {
    ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
}

fn common(a: Strided, b: Strided) -> Option<Range<i64>> {
    let stride_of = |it: Strided| it.split().map_or(0, |(_, stride, _)| stride);
    let (a, b) = if stride_of(a) < stride_of(b) {
        (b, a)
    } else {
        (a, b)
    };
    let Some((count, stride, row)) = a.split() else {
        return Some(a.start.max(b.start)..a.end().min(b.end())).filter(|it| !it.is_empty());
    };
    match b.split() {
        // Views of one tensor: only the distance between two rows matters, not which they are.
        Some((other_count, other_stride, other_row)) if other_stride == stride => {
            let meeting = row.shifts_that_meet(other_row, stride);
            let distances = meeting.start.max(1 - other_count)..meeting.end.min(count);
            hull(distances.filter_map(|distance| {
                let shared = common(row.shifted(distance * stride), other_row)?;
                let rows = (-distance).max(0)..other_count.min(count - distance);
                Some(shared.start + rows.start * stride..shared.end + (rows.end - 1) * stride)
            }))
        }
        _ => {
            let meeting = row.shifts_that_meet(b, stride);
            let rows = meeting.start.max(0)..meeting.end.min(count);
            let shared = |index: i64| common(row.shifted(index * stride), b);
            if row.end() - row.start > stride {
                return hull(rows.filter_map(shared));
            }
            // The rows do not interleave, so the first and the last that are met say it all.
            Some(rows.clone().find_map(shared)?.start..rows.rev().find_map(shared)?.end)
        }
    }
}

/// A first run of bytes, and how it repeats.
pub(super) type Extent<'a> = (&'a Range<u64>, Option<&'a Layout>);

/// From the first byte that both have to the last.
pub(super) fn overlap(a: Extent, b: Extent) -> Option<Range<u64>> {
    fn parts<'a>((first, layout): Extent<'a>) -> (Strided<'a>, &'a [u64]) {
        let strided = Strided {
            start: first.start as i64,
            width: (first.end - first.start) as i64,
            dimensions: layout.map_or(&[], |it| &it.dimensions),
        };
        (strided, layout.map_or(&[0], |it| &it.offsets))
    }
    let ((a, a_offsets), (b, b_offsets)) = (parts(a), parts(b));
    let shared = a_offsets.iter().flat_map(|&offset| {
        let a = a.shifted(offset as i64);
        let first = b_offsets.partition_point(|&it| b.end() + it as i64 <= a.start);
        let copies = b_offsets[first..].iter().map(|&it| b.shifted(it as i64));
        let near = copies.take_while(move |b| b.start < a.end());
        near.filter_map(move |b| common(a, b))
    });
    hull(shared).map(|it| it.start as u64..it.end as u64)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    struct Random(u64);

    impl Random {
        fn below(&mut self, limit: u64) -> u64 {
            self.0 = (self.0.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
            (self.0 >> 33) % limit
        }

        /// A layout, and each of its bytes as listed from the parts that it was made of.
        fn layout(&mut self) -> (Range<u64>, Option<Layout>, BTreeSet<u64>) {
            let (start, width) = (100 + self.below(40), 1 + self.below(3));
            let dimensions = Vec::from_iter((0..self.below(4)).map(|_| Dimension {
                count: 1 + self.below(4),
                stride: [0, 2, 3, 4, 8, 12, 16, 32][self.below(8) as usize],
            }));
            let more = (0..self.below(3)).map(|_| self.below(50));
            let offsets = BTreeSet::from_iter(more.chain([0]));
            let mut bytes: BTreeSet<_> = (offsets.iter())
                .flat_map(|offset| start + offset..start + offset + width)
                .collect();
            for &Dimension { count, stride } in &dimensions {
                let repeats = |&byte: &u64| (0..count).map(move |index| byte + index * stride);
                bytes = bytes.iter().flat_map(repeats).collect();
            }
            let (width, layout) = Layout::new(width, dimensions, Vec::from_iter(offsets));
            (start..start + width, layout, bytes)
        }
    }

    #[test]
    fn overlaps_are_those_of_the_bytes_listed_one_by_one() {
        let (mut random, mut apart) = (Random(1), 0);
        for _ in 0..20_000 {
            let ((a, a_layout, a_bytes), (b, b_layout, b_bytes)) =
                (random.layout(), random.layout());
            let shared = &a_bytes & &b_bytes;
            let expected = shared.first().zip(shared.last()).map(|(a, z)| *a..z + 1);
            let found = overlap((&a, a_layout.as_ref()), (&b, b_layout.as_ref()));
            assert_eq!(found, expected, "{a:?} {a_layout:?}, {b:?} {b_layout:?}");
            let reach = a_layout.as_ref().map_or(0, Layout::reach);
            assert_eq!(a_bytes.last(), Some(&(a.end + reach - 1)));
            apart += usize::from(found.is_none());
        }
        assert!((2_000..18_000).contains(&apart));
    }

    #[test]
    fn columns_are_compared_without_walking_their_rows() {
        let (count, stride) = (1 << 40, 8);
        let (_, column) = Layout::new(4, [Dimension { count, stride }], vec![0]);
        let at = |start: u64| start..start + 4;
        let with_first = |start| overlap((&at(0), column.as_ref()), (&at(start), column.as_ref()));
        assert_eq!(with_first(4), None);
        assert_eq!(with_first(8), Some(8..count * stride - 4));
    }
}
