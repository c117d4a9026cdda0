//! Special registers, and the other rows that hold a value before a warp starts.

use super::{Grid, LANES, Row, window};
use crate::compile::Constant;

/// An H100's.
const MULTIPROCESSORS: u64 = 132;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Special {
    Thread(usize),
    Block(usize),
    Warp,
    Multiprocessor,
    BlockSize(usize),
    GridSize(usize),
    Lane,
    /// The lanes below, at and above this one, by a bit for each.
    LaneMask(u8),
    GridId,
    DynamicShared,
    TotalShared,
    /// Cooperative groups find their grid's barrier through `%envreg1` and `%envreg2`.
    Workspace(u32),
    ReservedShared,
    Fixed(u64),
}

impl Special {
    pub fn named(name: &str) -> Option<Self> {
        use Special::*;
        if let Some((vector, component)) = name.split_once('.') {
            let axis = ["x", "y", "z"].iter().position(|it| *it == component)?;
            return Some(match vector {
                "%tid" => Thread(axis),
                "%ntid" => BlockSize(axis),
                // Each block is a cluster of its own.
                "%ctaid" | "%clusterid" => Block(axis),
                "%nctaid" | "%nclusterid" => GridSize(axis),
                "%cluster_ctaid" => Fixed(0),
                "%cluster_nctaid" => Fixed(1),
                _ => return None,
            });
        }
        Some(match name {
            "%laneid" => Lane,
            "%warpid" => Warp,
            "%nwarpid" => Fixed(64),
            "%smid" => Multiprocessor,
            "%nsmid" => Fixed(MULTIPROCESSORS),
            "%gridid" => GridId,
            "%lanemask_lt" => LaneMask(0b001),
            "%lanemask_le" => LaneMask(0b011),
            "%lanemask_eq" => LaneMask(0b010),
            "%lanemask_ge" => LaneMask(0b110),
            "%lanemask_gt" => LaneMask(0b100),
            "%dynamic_smem_size" => DynamicShared,
            "%total_smem_size" => TotalShared,
            "%reserved_smem_offset_1" => ReservedShared,
            "%envreg1" => Workspace(32),
            "%envreg2" => Workspace(0),
            "%cluster_ctarank" | "%is_explicit_cluster" => Fixed(0),
            "%cluster_nctarank" => Fixed(1),
            _ => return None,
        })
    }

    /// For a register that shows the clock, how many of its low bits are left out.
    pub fn clock(name: &str) -> Option<u32> {
        match name {
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Some(0),
            "%clock_hi" | "%globaltimer_hi" => Some(32),
            _ => None,
        }
    }
}

/// The first values of a warp's rows.
#[derive(Default)]
pub(super) struct Initial {
    /// The same in every warp.
    fixed: Vec<(usize, Row)>,
    varying: Vec<(usize, Special)>,
    /// `%tid`, by warp and axis.
    threads: Vec<[Row; 3]>,
}

impl Initial {
    pub fn of(grid: &Grid, constants: impl Iterator<Item = (Constant, u32)>) -> Self {
        let launch = &grid.launch;
        let mut initial = Self::default();
        for (constant, row) in constants {
            let row = row as usize;
            let value = match constant {
                Constant::Literal(value) | Constant::Special(Special::Fixed(value)) => value,
                Constant::Parameter(offset, ty) => {
                    let (mut bytes, size) = ([0; 8], ty.bytes() as usize);
                    bytes[8 - size..].copy_from_slice(&launch.parameters[offset..][..size]);
                    match ty.is_signed() {
                        true => (i64::from_le_bytes(bytes) >> (64 - 8 * size)) as u64,
                        false => u64::from_le_bytes(bytes) >> (64 - 8 * size),
                    }
                }
                Constant::Variable(index, offset) => {
                    let address = launch.variables.get(index).copied();
                    address.unwrap_or_default().wrapping_add_signed(offset)
                }
                Constant::Special(Special::BlockSize(axis)) => launch.block[axis].into(),
                Constant::Special(Special::GridSize(axis)) => launch.grid[axis].into(),
                Constant::Special(Special::ReservedShared) => window::SHARED_RESERVED,
                Constant::Special(Special::GridId) => launch.id,
                Constant::Special(Special::DynamicShared) => launch.shared_bytes.into(),
                Constant::Special(Special::TotalShared) => grid.shared_bytes.next_multiple_of(128),
                Constant::Special(Special::Workspace(shift)) => {
                    let address = window::WORKSPACE * u64::from(launch.is_cooperative);
                    ((address >> shift) as u32).into()
                }
                Constant::Special(Special::Lane) => {
                    initial.fixed.push((row, Row::from_fn(|lane| lane as u32)));
                    continue;
                }
                Constant::Special(Special::LaneMask(which)) => {
                    let mask = |lane: usize| {
                        let parts = [(1 << lane) - 1, 1 << lane, !1 << lane].into_iter();
                        let chosen = parts.zip(0..).filter(|(_, bit)| which >> bit & 1 != 0);
                        chosen.map(|(part, _)| -> u32 { part }).sum()
                    };
                    initial.fixed.push((row, Row::from_fn(mask)));
                    continue;
                }
                Constant::Special(special) => {
                    initial.varying.push((row, special));
                    continue;
                }
            };
            let halves = [(row, value as u32), (row + 1, (value >> 32) as u32)].into_iter();
            let halves = halves.filter(|(_, half)| *half != 0);
            (initial.fixed).extend(halves.map(|(row, half)| (row, Row([half; LANES]))));
        }
        for warp in 0..grid.threads.div_ceil(LANES) {
            let thread = |lane| position((warp * LANES + lane) as u64, launch.block);
            (initial.threads).push([0, 1, 2].map(|axis| Row::from_fn(|lane| thread(lane)[axis])));
        }
        initial
    }

    pub fn rows(&self, count: usize) -> Vec<Row> {
        let mut rows = vec![Row::ZERO; count];
        self.fixed.iter().for_each(|(row, it)| rows[*row] = *it);
        rows
    }

    pub fn start_block(&self, rows: &mut [Row], index: u64, position: [u32; 3]) {
        for &(row, special) in &self.varying {
            match special {
                Special::Block(axis) => rows[row] = Row([position[axis]; LANES]),
                Special::Multiprocessor => {
                    rows[row] = Row([(index % MULTIPROCESSORS) as u32; LANES])
                }
                _ => {}
            }
        }
    }

    pub fn start_warp(&self, rows: &mut [Row], warp: usize) {
        for &(row, special) in &self.varying {
            match special {
                Special::Thread(axis) => rows[row] = self.threads[warp][axis],
                Special::Block(_) | Special::Multiprocessor => {}
                _ => rows[row] = Row([warp as u32; LANES]),
            }
        }
    }
}

/// The coordinates of the thread or block with this index.
pub(super) fn position(index: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|it| it as u32)
}
