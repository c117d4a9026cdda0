//! Virtual memory management. To the checker a reservation is one allocation, as a tensor may span
//! several mappings. None of these calls needs a context or waits for any work. All measured.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use crate::check::{Action, MemoryAccess};
use crate::handle::Table;
use crate::memory::{Block, LARGE_PAGE, Owner, Purpose};
use crate::{Allocation, Device, MemoryKind, Model, Physical, Result, Status, require};

const FILE_DESCRIPTOR: u32 = 1;
const FABRIC: u32 = 8;

/// What physical memory is made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PhysicalProperties {
    /// Where it is.
    pub device: Device,
    /// The `CUmemAllocationHandleType`s that it can be exported as.
    pub handle_types: u32,
}

#[derive(Default)]
pub(crate) struct VirtualMemory {
    pub physical: Table<Physical, PhysicalState>,
    /// By their first address.
    mappings: BTreeMap<u64, Mapping>,
}

pub(crate) struct PhysicalState {
    properties: PhysicalProperties,
    size: u64,
    /// It is longer than `size` by its device's slot and 1, which is how an importer learns that.
    file: File,
    is_imported: bool,
    handles: u32,
    mappings: u32,
}

struct Mapping {
    end: u64,
    physical: Physical,
    /// The devices that may reach it, with their `CUmemAccess_flags`.
    access: Vec<(Device, u32)>,
}

impl Mapping {
    /// With no device, whether it is for any.
    fn is_for(&self, device: Option<Device>) -> bool {
        self.access
            .iter()
            .any(|(it, _)| device.is_none_or(|device| device == *it))
    }
}

fn check_pages(address: u64, size: u64) -> Result<Range<u64>> {
    let is_whole = size > 0 && (address | size).is_multiple_of(LARGE_PAGE);
    let end = address.checked_add(size).filter(|_| is_whole);
    Ok(address..end.ok_or(Status::INVALID_VALUE)?)
}

impl Model {
    /// `cuMemGetAllocationGranularity`: the least, or the best, which are the same.
    pub fn granularity(&self, option: u32) -> Result<u64> {
        self.ready()?;
        require(option <= 1, Status::INVALID_VALUE).map(|()| LARGE_PAGE)
    }

    /// `cuMemAddressReserve`. Docs: the address that is asked for is only a hint. It is never followed here.
    pub fn address_reserve(
        &mut self,
        size: u64,
        alignment: u64,
        hint: u64,
        flags: u64,
    ) -> Result<u64> {
        self.ready()?;
        check_pages(hint, size)?;
        require(
            flags == 0 && alignment.count_ones() <= 1,
            Status::INVALID_VALUE,
        )?;
        let span = size.saturating_add(LARGE_PAGE);
        let base = self
            .memory
            .reserve_span(span, alignment.max(LARGE_PAGE))
            .ok_or(Status::OUT_OF_MEMORY)?;
        let bytes = self.backing.reserve(base, size)?;
        let owner = Owner {
            context: None,
            device: Device(0),
            purpose: Purpose::Unmapped,
        };
        let allocation = self.new_allocation(owner, MemoryKind::Mapped, base..base + size, 0);
        self.memory
            .blocks
            .insert(base, Block::new(allocation, bytes));
        Ok(base)
    }

    fn reservation(&self, addresses: &Range<u64>) -> Result<&Block> {
        self.ready()?;
        let block = self
            .memory
            .block(addresses.start)
            .filter(|it| it.allocation.kind == MemoryKind::Mapped);
        block
            .filter(|it| addresses.end <= it.allocation.range().end)
            .ok_or(Status::INVALID_VALUE)
    }

    fn mapping_at(&self, address: u64) -> Option<(u64, &Mapping)> {
        let (start, mapping) = self.virtual_memory.mappings.range(..=address).next_back()?;
        (address < mapping.end).then_some((*start, mapping))
    }

    /// The first address of each mapping among these addresses, which must cut none in two.
    fn whole_mappings(&self, addresses: &Range<u64>) -> Result<Vec<u64>> {
        self.reservation(addresses)?;
        let is_cut = |at: u64| self.mapping_at(at).is_some_and(|(start, _)| start != at);
        require(
            !is_cut(addresses.start) && !is_cut(addresses.end),
            Status::INVALID_VALUE,
        )?;
        Ok(self
            .virtual_memory
            .mappings
            .range(addresses.clone())
            .map(|it| *it.0)
            .collect())
    }

    /// `cuMemAddressFree`. It takes a whole reservation, with nothing mapped.
    pub fn address_free(&mut self, address: u64, size: u64) -> Result<()> {
        let addresses = check_pages(address, size)?;
        let is_whole = self.reservation(&addresses)?.allocation.range() == addresses;
        require(
            is_whole && self.whole_mappings(&addresses)?.is_empty(),
            Status::INVALID_VALUE,
        )?;
        self.release(address);
        Ok(())
    }

    /// `cuMemCreate`. A fabric handle takes a service that the machine does not have.
    pub fn physical_create(
        &mut self,
        size: u64,
        properties: PhysicalProperties,
        flags: u64,
    ) -> Result<Physical> {
        let device = self.device(properties.device)?;
        check_pages(0, size)?;
        let is_for_linux = properties.handle_types & !(FILE_DESCRIPTOR | FABRIC) == 0;
        require(flags == 0 && is_for_linux, Status::INVALID_VALUE)?;
        require(properties.handle_types & FABRIC == 0, Status::NOT_PERMITTED)?;
        require(
            size <= device.spec.memory.saturating_sub(device.memory_used),
            Status::OUT_OF_MEMORY,
        )?;
        let length = size + device.slot as u64 + 1;
        let (file, _) = self.backing.create_file(length)?;
        self.device_mut(properties.device)?.memory_used += size;
        Ok(self.add_physical(properties, size, file, false))
    }

    fn add_physical(
        &mut self,
        properties: PhysicalProperties,
        size: u64,
        file: File,
        is_imported: bool,
    ) -> Physical {
        self.virtual_memory.physical.insert(PhysicalState {
            properties,
            size,
            file,
            is_imported,
            handles: 1,
            mappings: 0,
        })
    }

    fn physical(&self, physical: Physical) -> Result<&PhysicalState> {
        self.ready()?;
        let held = self
            .virtual_memory
            .physical
            .get(physical)
            .filter(|it| it.handles > 0);
        held.ok_or_else(|| self.unknown_handle(physical.0, Status::INVALID_VALUE))
    }

    /// `cuMemGetAllocationPropertiesFromHandle`.
    pub fn physical_properties(&self, physical: Physical) -> Result<PhysicalProperties> {
        Ok(self.physical(physical)?.properties)
    }

    /// `cuMemRelease`. The memory stays for as long as it is mapped.
    pub fn physical_release(&mut self, physical: Physical) -> Result<()> {
        self.physical(physical)?;
        self.virtual_memory.physical[physical].handles -= 1;
        self.free_if_unused(physical);
        Ok(())
    }

    /// `cuMemRetainAllocationHandle`.
    pub fn physical_retain(&mut self, address: u64) -> Result<Physical> {
        self.ready()?;
        let physical = self
            .mapping_at(address)
            .ok_or(Status::INVALID_VALUE)?
            .1
            .physical;
        self.virtual_memory.physical[physical].handles += 1;
        Ok(physical)
    }

    fn free_if_unused(&mut self, physical: Physical) {
        let PhysicalState {
            properties,
            size,
            is_imported,
            handles,
            mappings,
            ..
        } = self.virtual_memory.physical[physical];
        if handles + mappings == 0 {
            self.virtual_memory.physical.remove(physical);
            if !is_imported {
                self.devices[properties.device.0 as usize].memory_used -= size;
            }
        }
    }

    /// `cuMemExportToShareableHandle`.
    pub fn physical_export(
        &self,
        physical: Physical,
        handle_type: u32,
        flags: u64,
    ) -> Result<File> {
        let state = self.physical(physical)?;
        let is_meant =
            handle_type == FILE_DESCRIPTOR && state.properties.handle_types & handle_type != 0;
        require(is_meant && flags == 0, Status::INVALID_VALUE)?;
        state.file.try_clone().or(Err(Status::OPERATING_SYSTEM))
    }

    /// `cuMemImportFromShareableHandle`.
    pub fn physical_import(&mut self, file: File, handle_type: u32) -> Result<Physical> {
        self.ready()?;
        let length = file.metadata().map_or(0, |it| it.len());
        let (size, slot) = (
            length - length % LARGE_PAGE,
            (length % LARGE_PAGE).wrapping_sub(1),
        );
        require(
            handle_type == FILE_DESCRIPTOR && size > 0,
            Status::INVALID_VALUE,
        )?;
        let device = self.device_in_slot(slot).ok_or(Status::INVALID_DEVICE)?;
        Ok(self.add_physical(
            PhysicalProperties {
                device,
                handle_types: handle_type,
            },
            size,
            file,
            true,
        ))
    }

    /// `cuMemMap`. It takes all of the physical memory, and gives no device access.
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        offset: u64,
        physical: Physical,
        flags: u64,
    ) -> Result<()> {
        let (addresses, state) = (check_pages(address, size)?, self.physical(physical)?);
        require(flags == 0, Status::INVALID_VALUE)?;
        require(offset == 0 && size == state.size, Status::NOT_SUPPORTED)?;
        require(
            self.whole_mappings(&addresses)?.is_empty(),
            Status::INVALID_VALUE,
        )?;
        self.reservation(&addresses)?
            .bytes
            .attach(address, size, Some(&state.file))?;
        let device = state.properties.device;
        self.virtual_memory.physical[physical].mappings += 1;
        self.virtual_memory.mappings.insert(
            address,
            Mapping {
                end: addresses.end,
                physical,
                access: Vec::new(),
            },
        );
        // Only now is there a device to name it by.
        let allocation = &mut self
            .memory
            .block_mut(address)
            .expect("it is reserved")
            .allocation;
        if allocation.purpose == Purpose::Unmapped {
            (allocation.purpose, allocation.device) = (Purpose::Mapped, device);
            let allocation = *allocation;
            self.note_allocated(allocation);
        }
        Ok(())
    }

    /// `cuMemUnmap`. As it does not wait, the users of the memory must be done.
    pub fn unmap(&mut self, address: u64, size: u64) -> Result<()> {
        let addresses = check_pages(address, size)?;
        for start in self.whole_mappings(&addresses)? {
            let Mapping { end, physical, .. } = self
                .virtual_memory
                .mappings
                .remove(&start)
                .expect("it was just found");
            self.check_access(
                None,
                &MemoryAccess::new(Action::Free, start, end - start),
                None,
            );
            self.reservation(&addresses)?
                .bytes
                .attach(start, end - start, None)?;
            self.virtual_memory.physical[physical].mappings -= 1;
            self.free_if_unused(physical);
        }
        Ok(())
    }

    /// `cuMemSetAccess`, for one device. The addresses must be whole mappings, with no gap.
    pub fn mapping_set_access(
        &mut self,
        address: u64,
        size: u64,
        device: Device,
        flags: u32,
    ) -> Result<()> {
        let starts = self.whole_mappings(&check_pages(address, size)?)?;
        let mappings = &self.virtual_memory.mappings;
        let mapped: u64 = starts.iter().map(|start| mappings[start].end - start).sum();
        require(
            mapped == size && self.device(device).is_ok() && matches!(flags, 0 | 1 | 3),
            Status::INVALID_VALUE,
        )?;
        for (_, mapping) in self
            .virtual_memory
            .mappings
            .range_mut(address..address + size)
        {
            mapping.access.retain(|(other, _)| *other != device);
            mapping
                .access
                .extend((flags != 0).then_some((device, flags)));
        }
        Ok(())
    }

    /// `cuMemGetAccess`. Other memory has none.
    pub fn mapping_access(&self, address: u64, device: Device) -> Result<u32> {
        self.pointer_attributes(address)?;
        let mut access = self
            .mapping_at(address)
            .into_iter()
            .flat_map(|it| &it.1.access);
        Ok(access.find(|it| it.0 == device).map_or(0, |it| it.1))
    }

    /// A reservation as it looks at one address: on the device of what is mapped there, if anything is.
    pub(crate) fn mapped_at(&self, reservation: Allocation, address: u64) -> Option<Allocation> {
        let physical = &self.virtual_memory.physical[self.mapping_at(address)?.1.physical];
        Some(Allocation {
            device: physical.properties.device,
            ..reservation
        })
    }

    pub(crate) fn mapping_range(&self, address: u64) -> Option<Range<u64>> {
        self.mapping_at(address).map(|(start, it)| start..it.end)
    }

    /// With no device, for any.
    pub(crate) fn is_mapped_for(&self, address: u64, device: Option<Device>) -> bool {
        self.mapping_at(address)
            .is_some_and(|(_, it)| it.is_for(device))
    }

    pub(crate) fn is_all_mapped(&self, mut addresses: Range<u64>) -> bool {
        while let Some((_, mapping)) = self
            .mapping_at(addresses.start)
            .filter(|it| it.1.is_for(None))
        {
            addresses.start = mapping.end;
            if addresses.is_empty() {
                return true;
            }
        }
        false
    }

    /// The addresses that are mapped for a device without a gap, around this one.
    pub(crate) fn mapped_around(&self, address: u64, device: Option<Device>) -> Option<Range<u64>> {
        let at = |address| self.mapping_at(address).filter(|it| it.1.is_for(device));
        let mut run = at(address).map(|(start, it)| start..it.end)?;
        while let Some((start, _)) = at(run.start - 1) {
            run.start = start;
        }
        while let Some((_, next)) = at(run.end) {
            run.end = next.end;
        }
        Some(run)
    }
}
