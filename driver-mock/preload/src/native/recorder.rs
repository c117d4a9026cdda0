//! Writes this process's share of the run's records.

use std::fs::OpenOptions;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::mapping::Mapping;
use super::settings;
use crate::records::{self, Counter, Record};
use model::Model;

fn folder() -> Option<&'static Path> {
    settings::records_folder().map(Path::new)
}

static COUNTS: LazyLock<&[AtomicU64]> = LazyLock::new(|| {
    let file = folder().map(|it| it.join(records::COUNTS_FILE));
    let counts = file.and_then(|file| map_counts(&file));
    counts.unwrap_or_default()
});

/// Maps the file for good, if it has a count for each slot.
fn map_counts(path: &Path) -> Option<&'static [AtomicU64]> {
    let file = OpenOptions::new().read(true).write(true).open(path).ok()?;
    let size = (Counter::slots() * size_of::<AtomicU64>()) as u64;
    let mapping = ManuallyDrop::new(Mapping::shared(&file).filter(|it| it.size == size)?);
    // SAFETY: the mapping is aligned, this long and never unmapped, and all writers use atomics.
    Some(unsafe { std::slice::from_raw_parts(mapping.address as *const _, Counter::slots()) })
}

pub fn open() {
    LazyLock::force(&COUNTS);
}

pub fn add(counter: Counter, amount: u64) {
    if let Some(count) = COUNTS.get(counter.slot()) {
        count.fetch_add(amount, Relaxed);
    }
}

/// Adds the kernels that are new since the last time.
pub fn count_kernels(model: &Model) {
    static COUNTED: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];
    let accesses = model.kernel_counts();
    let totals = [
        (Counter::Kernels, model.kernels_launched()),
        (Counter::DeclaredKernels, accesses.declared),
        (Counter::InferredKernels, accesses.inferred),
        (Counter::UnknownKernels, accesses.unknown),
        (Counter::ExecutedKernels, accesses.executed),
    ];
    for ((counter, total), counted) in totals.into_iter().zip(&COUNTED) {
        if total > counted.load(Relaxed) {
            add(counter, total - counted.load(Relaxed));
            counted.store(total, Relaxed);
        }
    }
}

/// Appends a record at once. If that fails, stderr gets it, and the run learns that one is lost.
pub fn write(record: &Record) {
    use std::io::Write;
    if let Some(Err(error)) = folder().map(|it| records::append(it, record)) {
        add(Counter::LostRecords, 1);
        let _ = writeln!(
            std::io::stderr(),
            "ctxcheck: cannot record this ({error}): {record:?}"
        );
    }
}
