//! Which pages of pinned and managed memory fault. A page does while some [`Protection`] has it,
//! and no [`Opened`].

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use model::Protected;

use super::spin_lock::{Guard, SpinLock};
use super::{segv, settings, system};

/// Each access to other bytes of a protected page costs two signals. A process pays for this many,
/// and after that for a few on each download. Then the page is let go.
const FREE_STEPS: u32 = 20_000;
const STEPS_FOR_EACH: u32 = 16;
/// With this much room, a signal handler need not allocate.
const ROOM: usize = 2048;
/// A large block of `malloc` starts at most this far into a page of its own.
const MALLOC_HEADER: u64 = 64;
const OPEN: c_int = libc::PROT_READ | libc::PROT_WRITE;

static TABLE: SpinLock<Table> = SpinLock::new(Table {
    protected: Vec::new(),
    opened: Vec::new(),
    with_locks: Vec::new(),
    free_steps: FREE_STEPS,
});
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU64 = AtomicU64::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);
static RELEASES: AtomicU64 = AtomicU64::new(0);

pub struct Table {
    protected: Vec<Entry>,
    /// Each with its id, and the access that it needs.
    opened: Vec<(u64, Range<u64>, c_int)>,
    /// Pages whose other bytes may hold a futex, which the kernel reads at any time.
    with_locks: Vec<u64>,
    free_steps: u32,
}

struct Entry {
    id: u64,
    bytes: Range<u64>,
    pages: Range<u64>,
    access: c_int,
    steps: u32,
}

fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    let mask = system::page_size() - 1;
    bytes.start & !mask..bytes.end.saturating_add(mask) & !mask
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn set_access(pages: Range<u64>, access: c_int) {
    // SAFETY: a device copies these pages, so they are data, and any fault on them is handled.
    unsafe { libc::mprotect(pages.start as _, (pages.end - pages.start) as usize, access) };
}

impl Table {
    /// Gives `pages` the access that they should have. Those that nothing protects are the
    /// program's own, unless they `were_protected`.
    fn apply(&self, pages: Range<u64>, were_protected: bool) {
        let protected = || self.protected.iter().map(|it| &it.pages);
        let opened = || self.opened.iter().map(|(_, pages, _)| pages);
        let mut start = pages.start;
        while start < pages.end {
            let edges = protected()
                .chain(opened())
                .flat_map(|it| [it.start, it.end]);
            let end = edges.filter(|it| *it > start).fold(pages.end, u64::min);
            let here = self.protected.iter().filter(|it| it.pages.contains(&start));
            let access = here.fold(OPEN, |access, it| access & it.access);
            if access != OPEN || were_protected {
                let needs = self.opened.iter().filter(|it| it.1.contains(&start));
                set_access(start..end, needs.fold(access, |access, it| access | it.2));
            }
            start = end;
        }
    }

    /// Opening pages only matters if they are protected from that access.
    fn apply_for(&self, pages: Range<u64>, access: c_int) {
        let forbids = |it: &Entry| it.access & access != access && overlap(&it.pages, &pages);
        if self.protected.iter().any(forbids) {
            self.apply(pages, false);
        }
    }

    fn release(&self, pages: Range<u64>) {
        RELEASES.fetch_add(1, Relaxed);
        self.apply(pages, true);
    }

    /// In a forked child, which has no downloads and no other threads.
    pub fn clear(&mut self) {
        self.opened.clear();
        for Entry { pages, .. } in self.protected.drain(..) {
            set_access(pages, OPEN);
        }
    }
}

/// For a fork, which must not catch the table half changed.
pub fn lock() -> Option<Guard<'static, Table>> {
    TABLE.lock()
}

/// The process now has memory that may come to be protected.
pub fn start() {
    if settings::protects_pages()
        && !is_in_use()
        && let Some(mut table) = TABLE.lock()
    {
        table.opened.reserve(ROOM);
        table.with_locks.reserve(ROOM);
        IS_IN_USE.store(true, Relaxed);
    }
}

pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

pub fn protects_any() -> bool {
    COUNT.load(Relaxed) > 0
}

/// Changes whenever a page stops being protected.
pub fn releases() -> u64 {
    RELEASES.load(Relaxed)
}

/// Whether a device may be using any of these bytes.
pub fn is_watched(bytes: &Range<u64>) -> bool {
    let table = TABLE.lock();
    table.is_some_and(|table| table.protected.iter().any(|it| overlap(&it.bytes, bytes)))
}

/// Whether a fault at `address` is of the mock's making.
pub fn explains(address: u64) -> bool {
    match TABLE.lock() {
        Some(table) => table.protected.iter().any(|it| it.pages.contains(&address)),
        None => false,
    }
}

/// Keeps the page of `address` from being protected for a part of its bytes.
pub fn note_lock(address: u64) {
    if let Some(mut table) = TABLE.lock().filter(|it| it.with_locks.len() < ROOM) {
        table
            .with_locks
            .push(pages_of(&(address..address + 1)).start);
    }
}

/// Pays for one step on the page of `address`, or else lets that page go. Says which.
pub fn pay_for_step(address: u64, can_step: bool) -> bool {
    let Some(table) = &mut TABLE.lock() else {
        return false;
    };
    let Table {
        protected,
        free_steps,
        ..
    } = &mut **table;
    let mut on_page = protected
        .iter_mut()
        .filter(|it| it.pages.contains(&address));
    let own = on_page.find(|it| it.steps > 0).map(|it| &mut it.steps);
    if let Some(steps) = own.or(Some(free_steps)).filter(|it| can_step && **it > 0) {
        *steps -= 1;
        return true;
    }
    let page = pages_of(&(address..address + 1));
    while let Some(it) = table
        .protected
        .iter_mut()
        .find(|it| it.pages.contains(&address))
    {
        let (below, above) = (it.pages.start..page.start, page.end..it.pages.end);
        let kept = std::cmp::max_by_key(below, above, |it| it.end - it.start);
        let before = std::mem::replace(&mut it.pages, kept);
        table.release(before);
    }
    false
}

/// Makes the pages of some bytes fault, until it is dropped.
pub struct Protection(u64);

impl Protection {
    /// It takes only the pages that hold nothing but the allocation.
    pub fn new(
        Protected {
            bytes,
            within,
            allows_loads,
        }: Protected,
    ) -> Option<Self> {
        let (pages, size) = (pages_of(&bytes), system::page_size());
        let first = (within.start.saturating_sub(MALLOC_HEADER)).next_multiple_of(size);
        let mut pages = pages.start.max(first)..pages.end.min(within.end / size * size);
        if !is_in_use() || pages.is_empty() {
            return None;
        }
        segv::install();
        let (mut table, id) = (TABLE.lock()?, NEXT_ID.fetch_add(1, Relaxed));
        if pages.start < bytes.start && table.with_locks.contains(&pages.start) {
            pages.start += size;
        }
        if pages.end > bytes.end && table.with_locks.contains(&(pages.end - size)) {
            pages.end = pages.start.max(pages.end - size);
        }
        COUNT.fetch_add(1, Relaxed);
        table.protected.push(Entry {
            id,
            bytes,
            pages: pages.clone(),
            access: if allows_loads {
                libc::PROT_READ
            } else {
                libc::PROT_NONE
            },
            steps: STEPS_FOR_EACH,
        });
        table.apply(pages, false);
        Some(Self(id))
    }
}

impl Drop for Protection {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
        if let Some(mut table) = TABLE.lock()
            && let Some(index) = table.protected.iter().position(|it| it.id == self.0)
        {
            let pages = table.protected.swap_remove(index).pages;
            table.release(pages);
        }
    }
}

/// Keeps pages from faulting, until it is dropped.
pub struct Opened {
    id: u64,
    access: c_int,
}

impl Opened {
    pub fn new() -> Self {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self { id, access: OPEN }
    }

    pub fn of(address: u64, size: u64) -> Option<Self> {
        Self::for_access(address..address + size, OPEN)
    }

    pub fn for_reading(address: u64, size: u64) -> Option<Self> {
        Self::for_access(address..address + size, libc::PROT_READ)
    }

    fn for_access(bytes: Range<u64>, access: c_int) -> Option<Self> {
        let mut opened = is_in_use().then(Self::new)?;
        opened.access = access;
        opened.add(bytes);
        Some(opened)
    }

    pub fn add(&self, bytes: Range<u64>) {
        if let Some(mut table) = TABLE.lock().filter(|_| !bytes.is_empty()) {
            table.opened.push((self.id, pages_of(&bytes), self.access));
            table.apply_for(pages_of(&bytes), self.access);
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let Some(mut table) = TABLE.lock() else {
            return;
        };
        while let Some(index) = table.opened.iter().position(|it| it.0 == self.id) {
            let (_, pages, access) = table.opened.swap_remove(index);
            table.apply_for(pages, access);
        }
    }
}
