//! Handles, and the tables that issue them.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

/// A host thread. Any numbering will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u64);

/// A device ordinal, among the visible devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Device(pub i32);

pub(super) trait Handle: Copy + Eq + Hash {
    /// Each kind has a range of its own, so a handle of the wrong kind is never valid.
    const FIRST: u64;
    fn from_value(value: u64) -> Self;
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident = $range:literal,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// The null handle.
            pub const NULL: Self = Self(0);
        }

        impl Handle for $name {
            const FIRST: u64 = $range << 40;
            fn from_value(value: u64) -> Self {
                Self(value)
            }
        }
    )*};
}

handles! {
    /// A `CUcontext`.
    Context = 1,
    /// A `CUstream`. The null handle means the legacy stream.
    Stream = 2,
    /// A `CUevent`.
    Event = 3,
    /// A `CUmodule`, or a `CUlibrary`, which is a module of no context.
    Module = 4,
    /// A `CUfunction`, or a `CUkernel`, which is a function of no context.
    Function = 5,
    /// A `CUmemoryPool`.
    Pool = 6,
    /// A `CUgraph`.
    Graph = 7,
    /// A `CUgraphExec`.
    GraphExec = 8,
    /// A `CUuserObject`.
    UserObject = 9,
    /// A `CUlinkState`.
    Link = 10,
    /// A `CUgraphNode`.
    Node = 11,
    /// A `CUmemGenericAllocationHandle`.
    Physical = 12,
    /// A `CUdevResourceDesc`.
    ResourceDescription = 13,
}

/// Handles look like aligned pointers.
const SPACING: u64 = 16;

/// The live objects of one kind. Nothing is kept for a dead one.
pub(super) struct Table<H, T> {
    live: Map<H, T>,
    issued: u64,
    /// Values to hand out again, if they are recycled.
    spare: Option<Vec<H>>,
}

impl<H: Handle, T> Table<H, T> {
    pub fn new(recycle: bool) -> Self {
        Self {
            live: Map::default(),
            issued: 0,
            spare: recycle.then(Vec::new),
        }
    }

    pub fn insert(&mut self, value: T) -> H {
        let handle = self.spare.as_mut().and_then(Vec::pop).unwrap_or_else(|| {
            self.issued += 1;
            H::from_value(H::FIRST + self.issued * SPACING)
        });
        self.live.insert(handle, value);
        handle
    }

    pub fn remove(&mut self, handle: H) -> Option<T> {
        let value = self.live.remove(&handle)?;
        if let Some(spare) = &mut self.spare {
            spare.push(handle);
        }
        Some(value)
    }

    pub fn remove_where(&mut self, doomed: impl Fn(&T) -> bool) {
        let handles = self.iter().filter(|(_, value)| doomed(value));
        for handle in handles.map(|(handle, _)| handle).collect::<Vec<_>>() {
            self.remove(handle);
        }
    }

    pub fn get(&self, handle: H) -> Option<&T> {
        self.live.get(&handle)
    }

    pub fn get_mut(&mut self, handle: H) -> Option<&mut T> {
        self.live.get_mut(&handle)
    }

    pub fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.live.iter().map(|(handle, value)| (*handle, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.live.values_mut()
    }

    /// Whether `value` was a handle of this kind once, and is not now.
    pub fn is_stale(&self, value: u64) -> bool {
        let offset = value.wrapping_sub(H::FIRST);
        offset.is_multiple_of(SPACING)
            && (1..=self.issued).contains(&(offset / SPACING))
            && self.get(H::from_value(value)).is_none()
    }
}

impl<H: Handle, T> Default for Table<H, T> {
    fn default() -> Self {
        Self::new(false)
    }
}

impl<H: Handle, T> std::ops::Index<H> for Table<H, T> {
    type Output = T;
    fn index(&self, handle: H) -> &T {
        &self.live[&handle]
    }
}

impl<H: Handle, T> std::ops::IndexMut<H> for Table<H, T> {
    fn index_mut(&mut self, handle: H) -> &mut T {
        self.get_mut(handle).expect("the handle was checked")
    }
}

/// A map for integer keys: quick, and the same on every run.
pub(crate) type Map<K, V> = HashMap<K, V, BuildHasherDefault<IntegerHasher>>;

#[derive(Default)]
pub(crate) struct IntegerHasher(u64);

impl Hasher for IntegerHasher {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.write_u64(byte.into());
        }
    }

    fn write_u64(&mut self, value: u64) {
        self.0 = (self.0 ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        // A product's low bits are its weakest, and the map indexes by them.
        self.0.rotate_left(26)
    }
}
