//! The regions of global memory that one worker has touched.

use std::collections::BTreeMap;
use std::ops::Range;

use super::footprint::{AccessKind, Footprints, Recorder};
use super::{Grid, window};
use crate::device::Region;

/// How many instructions can each remember the region that they last used.
const HINTS: usize = 64;

pub(super) struct Touched {
    pub span: Range<u64>,
    pub region: Region,
    pub recorders: [Recorder; AccessKind::ALL.len()],
}

pub(crate) struct Global {
    touched: Vec<Touched>,
    /// Places in `touched`, by address.
    index: BTreeMap<u64, u32>,
    hints: [u32; HINTS],
}

impl Default for Global {
    fn default() -> Self {
        Self {
            touched: Vec::new(),
            index: BTreeMap::new(),
            hints: [u32::MAX; HINTS],
        }
    }
}

impl Global {
    /// The region that holds all of these bytes.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        grid: &Grid,
        bytes: Range<u64>,
        hint: u32,
    ) -> Option<&mut Touched> {
        let hint = hint as usize % HINTS;
        let known = self.touched.get(self.hints[hint] as usize);
        if !known.is_some_and(|it| it.span.contains(&bytes.start)) {
            self.hints[hint] = self.search(grid, bytes.start)?;
        }
        Some(&mut self.touched[self.hints[hint] as usize]).filter(|it| bytes.end <= it.span.end)
    }

    /// For the region that [`Self::find`] has just given for this hint, with its span.
    #[inline(always)]
    pub(super) fn recorder(&mut self, hint: u32, kind: AccessKind) -> (&mut Recorder, &Range<u64>) {
        let touched = &mut self.touched[self.hints[hint as usize % HINTS] as usize];
        (&mut touched.recorders[kind as usize], &touched.span)
    }

    #[inline(never)]
    fn search(&mut self, grid: &Grid, address: u64) -> Option<u32> {
        let below = self.index.range(..=address).next_back().map(|(_, it)| *it);
        if let Some(known) = below.filter(|it| self.touched[*it as usize].span.contains(&address)) {
            return Some(known);
        }
        let region = match address >> 32 == window::WORKSPACE >> 32 {
            true => grid.workspace.clone(),
            false => grid.device.region(address),
        };
        let region = region.filter(|it| it.span().contains(&address))?;
        let place = self.touched.len() as u32;
        self.index.insert(region.address, place);
        self.touched.push(Touched {
            span: region.span(),
            region,
            recorders: Default::default(),
        });
        Some(place)
    }

    /// Makes the next access to a region that was freed ask the device again.
    pub fn forget(&mut self, address: u64) {
        if let Some(place) = self.index.remove(&address) {
            self.touched[place as usize].span = 0..0;
        }
    }

    pub(super) fn drain_into(&mut self, footprints: &mut Footprints) {
        let touched = std::mem::take(self).touched.into_iter();
        for it in touched.filter(|it| it.region.address != window::WORKSPACE) {
            for (kind, recorder) in AccessKind::ALL.into_iter().zip(it.recorders) {
                footprints.add(&it.region.span(), kind, recorder);
            }
        }
    }
}
