//! What is known of an address.

use crate::memory::{LARGE_PAGE, Purpose};
use crate::{Allocation, Context, MemoryKind, Model, Pool, Result, Status, ThreadId, require};

/// The ordinal reported for memory that CUDA does not know. Measured.
pub(crate) const NO_DEVICE: i32 = -2;

const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;

/// An attribute's value, in the width that its caller expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeValue {
    /// An `int`.
    Narrow(i32),
    /// A pointer, a handle or a size.
    Wide(u64),
    /// The caller's variable stays as it was.
    Untouched,
}

impl Model {
    /// The live allocation that holds `address`.
    pub fn pointer_attributes(&self, address: u64) -> Result<Allocation> {
        self.ready()?;
        self.allocation_at(address).ok_or(Status::INVALID_VALUE)
    }

    /// Measured: an address on the device is one in the current context. Without that, it is null.
    pub(crate) fn address_on_device(&self, thread: ThreadId, address: u64) -> u64 {
        let top = self.context_current(thread).ok().flatten();
        let found = self
            .allocation_at(address)
            .filter(|it| self.is_in_reach(thread, it));
        match top.is_some_and(|it| self.context_is_alive(it)) && found.is_some() {
            true => address,
            false => 0,
        }
    }

    /// `cuPointerGetAttribute`.
    pub fn pointer_attribute(
        &self,
        thread: ThreadId,
        attribute: u32,
        address: u64,
    ) -> Result<AttributeValue> {
        let found = self.pointer_attributes(address)?;
        if attribute == DEVICE_POINTER {
            self.context_in_use(thread)
                .or(Err(Status::INVALID_CONTEXT))?;
            require(self.is_in_reach(thread, &found), Status::INVALID_VALUE)?;
        }
        require(
            attribute != HOST_POINTER || found.kind.is_on_host(),
            Status::INVALID_VALUE,
        )?;
        self.pointer_attribute_or_blank(thread, attribute, address)
    }

    /// For `cuPointerGetAttributes`, which takes any address.
    pub fn pointer_attribute_or_blank(
        &self,
        thread: ThreadId,
        attribute: u32,
        address: u64,
    ) -> Result<AttributeValue> {
        use AttributeValue::{Narrow, Untouched, Wide};
        self.ready()?;
        let found = self.allocation_at(address);
        let wide = |get: &dyn Fn(Allocation) -> u64| Wide(found.map_or(0, get));
        let narrow = |get: fn(Allocation) -> i32| Narrow(found.map_or(0, get));
        Ok(match attribute {
            1 => wide(&|it| it.context.unwrap_or(Context::NULL).0),
            2 => narrow(|it| if it.kind.is_pinned() { 1 } else { 2 }),
            DEVICE_POINTER => Wide(self.address_on_device(thread, address)),
            HOST_POINTER => Wide(match found {
                Some(it) if !it.kind.is_on_host() => 0,
                _ => address,
            }),
            7 => wide(&|it| it.id),
            6 | 8 => narrow(|it| (it.kind == MemoryKind::Managed).into()),
            9 => Narrow(found.map_or(NO_DEVICE, |it| it.device.0)),
            // Measured: unknown memory has no range, not even an empty one.
            11 | 12 if found.is_none() => Untouched,
            11 => wide(&|it| it.base),
            12 => wide(&|it| it.size),
            10 | 15 | 21 => narrow(|it| {
                (it.kind == MemoryKind::Device && it.purpose != Purpose::Imported).into()
            }),
            13 => narrow(|_| 1),
            14 => Wide(0),
            16 => narrow(|_| 3),
            17 => wide(&|it| match it.kind {
                MemoryKind::Pooled(pool) => pool.0,
                _ => Pool::NULL.0,
            }),
            5 | 18..=20 => return Err(Status::NOT_SUPPORTED),
            _ => return Err(Status::INVALID_VALUE),
        })
    }

    /// `cuMemGetAddressRange`: the base and the size. Measured: if the caller wants neither, any
    /// address will do.
    pub fn address_range(
        &self,
        thread: ThreadId,
        address: u64,
        is_wanted: bool,
    ) -> Result<(u64, u64)> {
        if !is_wanted {
            return self.ready().map(|()| (0, 0));
        }
        self.context_in_use(thread)?;
        let found = self.allocation_at(address).ok_or(Status::NOT_FOUND)?;
        let range = self.mapping_range(address).unwrap_or(found.range());
        Ok((range.start, range.end - range.start))
    }

    /// `cuMemHostGetDevicePointer`.
    pub fn device_pointer(&self, thread: ThreadId, address: u64, flags: u32) -> Result<u64> {
        self.context_in_use(thread)?;
        let is_pinned = self.pointer_attributes(address)?.kind.is_pinned();
        require(flags == 0 && is_pinned, Status::INVALID_VALUE).map(|()| address)
    }

    /// `cuMemHostGetFlags`. Measured: all host memory is mapped, managed memory too, and only its
    /// own context sees it as portable.
    pub fn pinned_flags(&self, thread: ThreadId, address: u64) -> Result<u32> {
        const PORTABLE: u32 = 1;
        const MAPPED: u32 = 2;
        const READ_ONLY: u32 = 8;
        let context = self.context_in_use(thread)?;
        match self.pointer_attributes(address)? {
            found if found.kind == MemoryKind::Managed => Ok(MAPPED),
            found if !found.kind.is_pinned() => Err(Status::INVALID_VALUE),
            found => {
                let hidden = READ_ONLY
                    | if found.context == Some(context) {
                        0
                    } else {
                        PORTABLE
                    };
                Ok(self.first_on_page(found).flags & !hidden | MAPPED)
            }
        }
    }

    /// Measured: small pinned allocations share a page, which has the flags of its first. The
    /// oldest that is left stands in for that one.
    fn first_on_page(&self, of: Allocation) -> Allocation {
        const WRITE_COMBINED: u32 = 4;
        let page = |it: &Allocation| {
            let is_small = it.kind == MemoryKind::Pinned && it.size <= LARGE_PAGE / 2;
            is_small.then_some((it.context, it.flags & WRITE_COMBINED))
        };
        let live = self.memory.blocks.values().filter(|it| !it.freed);
        let sharing =
            (live.map(|it| it.allocation)).filter(|it| page(it).is_some() && page(it) == page(&of));
        sharing.min_by_key(|it| it.id).unwrap_or(of)
    }
}
