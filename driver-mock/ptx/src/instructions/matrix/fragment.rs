//! How a matrix is spread over a warp's registers.
//!
//! It is cut into tiles of eight lines. Four neighbouring lanes hold a line, and each holds one
//! register of it, or two elements of an accumulator.

use crate::compile::{Decoded, Decoder, Lane, Unsupported};
use crate::execute::{Context, LANES};
use crate::syntax::Type;

const SHAPE: Unsupported = Unsupported("a shape that is not implemented");

/// A product of an m by k matrix and a k by n one.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    A,
    B,
    /// The addend, or the result.
    C,
}

impl Shape {
    pub fn take(d: &mut Decoder<'_, '_>) -> Decoded<Self> {
        let shape = d.take(|modifier| {
            let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            let size = |it: &str, step| {
                it.parse()
                    .ok()
                    .filter(|it| (1..=256).contains(it) && it % step == 0)
            };
            Some(Self {
                m: size(m, 8)?,
                n: size(n, 8)?,
                k: size(k, 4)?,
            })
        });
        shape.ok_or(SHAPE)
    }

    /// Rows and columns.
    pub fn of(self, role: Role) -> (usize, usize) {
        match role {
            Role::A => (self.m, self.k),
            Role::B => (self.k, self.n),
            Role::C => (self.m, self.n),
        }
    }
}

pub(super) struct Fragment {
    rows: Vec<u32>,
    bits: u32,
    elements: usize,
    /// By register, element and lane: the place in the matrix, counted row by row.
    places: Vec<[u16; LANES]>,
}

impl Fragment {
    pub fn take(
        d: &mut Decoder<'_, '_>,
        operand: usize,
        (role, shape, ty): (Role, Shape, Type),
        is_target: bool,
    ) -> Decoded<Self> {
        let (register, count) = (
            if ty.bits() == 64 {
                Type::B64
            } else {
                Type::B32
            },
            d.elements(operand)?.len(),
        );
        let (packed, (rows, columns)) = ((register.bits() / ty.bits()) as usize, shape.of(role));
        // `wmma` holds some factors several times over.
        let needed = Some(rows * columns / LANES)
            .filter(|it| *it > 0 && packed > 0)
            .ok_or(SHAPE)?;
        let is_whole = (count * packed).is_multiple_of(needed) && (1..=128).contains(&count);
        let (down, across) = (shape.m / 8, shape.k / (4 * packed));
        if !is_whole || (role != Role::C && !shape.k.is_multiple_of(4 * packed)) {
            return Err(SHAPE);
        }
        let place = |element: usize, lane: usize| {
            let (line, quarter, register) = (lane / 4, lane % 4, element / packed);
            let k = |tile: usize| (4 * tile + quarter) * packed + element % packed;
            // Two tiles of lines come together, through all of k, before the next two.
            let factor = |tiles: usize| {
                let pair = tiles.min(2);
                let tile = register % pair + register / (pair * across) * pair;
                (8 * tile + line, k(register / pair % across))
            };
            let (row, column) = match role {
                Role::A => factor(down),
                // `wmma` computes this shape as the transpose of m32n8.
                Role::B if (shape.m, shape.n) == (8, 32) => (factor(4).1, factor(4).0),
                Role::C if (shape.m, shape.n) == (8, 32) => {
                    (2 * quarter + element % 2, 8 * (element / 2) + line)
                }
                Role::B => (k(register % across), 8 * (register / across) + line),
                Role::C => {
                    let tile = element / 2;
                    (
                        8 * (tile % down) + line,
                        8 * (tile / down) + 2 * quarter + element % 2,
                    )
                }
            };
            (row * columns + column) as u16
        };
        let places =
            (0..count * packed).map(|it| std::array::from_fn(|lane| place(it % needed, lane)));
        Ok(Self {
            places: places.collect(),
            rows: d.vector_rows(operand, (count, register), is_target)?,
            bits: ty.bits(),
            elements: rows * columns,
        })
    }

    /// The bits of each element, row by row.
    pub fn read(&self, context: &Context<'_>) -> Vec<u64> {
        let (mut matrix, packed) = (vec![0; self.elements], self.places.len() / self.rows.len());
        for (index, places) in self.places[..self.elements / LANES].iter().enumerate() {
            let (row, shift) = (
                self.rows[index / packed] as usize,
                (index % packed) as u32 * self.bits,
            );
            let (low, high) = (
                &context.rows[row],
                &context.rows[row + self.bits as usize / 64],
            );
            for (lane, place) in places.iter().enumerate() {
                matrix[*place as usize] =
                    u64::from_words(low.0[lane], high.0[lane]) >> shift & self.mask();
            }
        }
        matrix
    }

    pub fn write(&self, context: &mut Context<'_>, matrix: &[u64]) {
        let packed = self.places.len() / self.rows.len();
        for (row, places) in self.rows.iter().zip(self.places.chunks(packed)) {
            for lane in 0..LANES {
                let elements = places
                    .iter()
                    .map(|it| matrix[it[lane] as usize] & self.mask());
                let bits = elements.rfold(0, |all: u64, it| all.wrapping_shl(self.bits) | it);
                let [low, high] = bits.to_words();
                context.rows[*row as usize + self.bits as usize / 64].0[lane] = high;
                context.rows[*row as usize].0[lane] = low;
            }
        }
    }

    fn mask(&self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }
}
