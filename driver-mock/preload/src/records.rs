//! What the processes of one run leave behind, in a folder that they share.
//!
//! Everything is written at once, so it survives a crash or `_exit`. Counts live in a file that
//! each process maps; all else is appended as lines of JSON.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use model::KernelCounts;
use model::check::Violation;
use model::runtime::Setup;
use serde::{Deserialize, Serialize};

use crate::{Api, SYMBOLS, Symbol};

/// Names the folder, made ready by [`prepare`]. If unset, nothing is recorded.
pub const VARIABLE: &str = "CTXCHECK_MOCK_RECORDS";

// The version is in the file names: a mock of another format finds no files, and records nothing.
pub(super) const COUNTS_FILE: &str = "counts.3";
// python/ctxcheck/hooks/pytest_plugin.py has this name too.
const LINES_FILE: &str = "lines.3";
const SETTINGS_FILE: &str = "ctxcheck-settings.3";

/// One 64-bit slot of the counts file.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    Kernels,
    DeclaredKernels,
    InferredKernels,
    UnknownKernels,
    ExecutedKernels,
    LostRecords,
    InterruptedExits,
    Calls { symbol: usize },
    Failures { symbol: usize },
    Refusals { symbol: usize },
}

impl Counter {
    pub(super) fn slots() -> usize {
        7 + 3 * SYMBOLS.len()
    }

    pub(super) fn slot(self) -> usize {
        match self {
            Self::Kernels => 0,
            Self::DeclaredKernels => 1,
            Self::InferredKernels => 2,
            Self::UnknownKernels => 3,
            Self::LostRecords => 4,
            Self::InterruptedExits => 5,
            Self::ExecutedKernels => 6,
            Self::Calls { symbol } => 7 + 3 * symbol,
            Self::Failures { symbol } => 8 + 3 * symbol,
            Self::Refusals { symbol } => 9 + 3 * symbol,
        }
    }
}

/// One line of the file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    StaticRuntime(String),
    Injected(String),
    Panic(String),
    /// A kernel that could not be executed, and why.
    RefusedKernel(String, String),
    /// A label and a text for the report, from a library's hook.
    Remark(String, String),
    /// A process with this id and name has begun to use a device.
    Started(u32, String),
    /// That process has been checked at its exit.
    Exited(u32),
    /// The first of a violation. Its repeats name it by the same key.
    Violation(ViolationKey, ViolationRecord),
    Repeats(ViolationKey, u64),
    /// What followed that violation shows that the program may have meant it.
    OnlyPossible(ViolationKey),
    /// This program was started without the variables that put it on the mock.
    LostChild(String),
    /// A process could not protect the pages of a download.
    Unprotected,
    /// A test, and something that it asked for and the mock lacks. The pytest plugin reads these.
    Lacking(String, String),
}

/// A process's id, and its own number for the violation.
pub(crate) type ViolationKey = (u32, u64);

/// A violation in one process, with its repeats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ViolationRecord {
    /// The first of them.
    pub violation: Violation,
    /// How many there were. After a crash, at least half are counted.
    pub count: u64,
    /// The test that the environment named, or empty.
    pub test: String,
    /// The system's name for the thread, which is cut to 15 bytes, or empty.
    pub thread_name: String,
}

/// How one symbol was used.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// The symbol.
    pub symbol: &'static Symbol,
    /// How often it was called.
    pub calls: u64,
    /// How many of those calls returned an error.
    pub failures: u64,
    /// How many of those calls were answered with not-supported.
    pub refusals: u64,
}

/// All that a run has recorded so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Records {
    /// The symbols that were called at all.
    pub usage: Vec<Usage>,
    /// Kernels and operators that have had their turn.
    pub kernels: u64,
    /// The launches, by what is known of their accesses.
    pub accesses: KernelCounts,
    /// The violations, oldest first.
    pub violations: Vec<ViolationRecord>,
    /// The files that hold a statically linked CUDA runtime.
    pub static_runtimes: BTreeSet<String>,
    /// Each injected fault, once for each time that it struck.
    pub injected: Vec<String>,
    /// The messages of the mock's own panics.
    pub panics: BTreeSet<String>,
    /// The kernels that could not be executed, each with the reason.
    pub refused_kernels: BTreeSet<(String, String)>,
    /// What libraries' hooks have to tell the user, each with its label.
    pub remarks: BTreeSet<(String, String)>,
    /// The processes that used a device and have not been checked at an exit, with their names.
    pub unfinished: BTreeMap<u32, String>,
    /// The programs that were started out of the mock's reach: a path, or a name to search for.
    pub lost_children: BTreeSet<String>,
    /// Whether a process made a download with the mock loaded, but not preloaded.
    pub was_unprotected: bool,
    /// How many processes exited from a signal handler during a call, and so were not checked then.
    pub interrupted_exits: u64,
    /// How many records could not be written, or read back. Unless this is 0, findings may be
    /// missing.
    pub lost: u64,
}

impl Records {
    fn add_lines(&mut self, lines: &[u8]) {
        let mut indices = HashMap::new();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(Record::StaticRuntime(file)) => _ = self.static_runtimes.insert(file),
                Ok(Record::Injected(fault)) => self.injected.push(fault),
                Ok(Record::Panic(message)) => _ = self.panics.insert(message),
                Ok(Record::RefusedKernel(name, why)) => {
                    _ = self.refused_kernels.insert((name, why))
                }
                Ok(Record::Remark(label, text)) => _ = self.remarks.insert((label, text)),
                Ok(Record::Started(id, name)) => _ = self.unfinished.insert(id, name),
                Ok(Record::Exited(id)) => _ = self.unfinished.remove(&id),
                Ok(Record::Violation(key, record)) => {
                    indices.insert(key, self.violations.len());
                    self.violations.push(record);
                }
                Ok(Record::Repeats(key, more)) => {
                    if let Some(&index) = indices.get(&key) {
                        let count = &mut self.violations[index].count;
                        *count = count.saturating_add(more);
                    }
                }
                Ok(Record::OnlyPossible(key)) => {
                    if let Some(&index) = indices.get(&key) {
                        self.violations[index].violation.make_only_possible();
                    }
                }
                Ok(Record::LostChild(program)) => _ = self.lost_children.insert(program),
                Ok(Record::Unprotected) => self.was_unprotected = true,
                Ok(Record::Lacking(..)) => {}
                Err(_) => self.lost = self.lost.saturating_add(1),
            }
        }
    }

    /// Leaves out the calls that merely loading a library makes.
    fn own_usage(&self) -> impl Iterator<Item = &Usage> {
        let is_loading = |name: &str| name.contains("egister") && name.starts_with("__");
        self.usage.iter().filter(move |usage| {
            let call = usage.symbol.call();
            usage.symbol.api != Api::Nvml && call != "cuGetProcAddress" && !is_loading(call)
        })
    }

    /// How many calls were made, leaving out those that merely loading a library makes.
    pub fn calls(&self) -> u64 {
        self.own_usage().map(|usage| usage.calls).sum()
    }

    /// Whether any call succeeded, other than those that answer even with no GPU.
    pub fn any_succeeded(&self) -> bool {
        const NEED_NO_GPU: [&str; 4] = [
            "Error",
            "DriverGetVersion",
            "RuntimeGetVersion",
            "CallConfiguration",
        ];
        self.own_usage().any(|usage| {
            let name = usage.symbol.name;
            usage.calls > usage.failures && !NEED_NO_GPU.iter().any(|part| name.contains(part))
        })
    }

    /// Whether the command asked for memory, copies or launches, and got none of them.
    pub fn all_work_failed(&self) -> bool {
        const WORK: [&str; 5] = ["Alloc", "Malloc", "Memcpy", "Memset", "Launch"];
        let is_work = |usage: &&Usage| WORK.iter().any(|part| usage.symbol.name.contains(part));
        let mut work = self.own_usage().filter(is_work).peekable();
        work.peek().is_some() && work.all(|usage| usage.calls == usage.failures)
    }

    /// Whether any call asked for a context.
    pub fn used_a_context(&self) -> bool {
        let makers = ["cuDevicePrimaryCtxRetain", "cuCtxCreate", "cudaSetDevice"];
        let mut symbols = self.usage.iter().map(|usage| usage.symbol);
        symbols.any(|symbol| symbol.setup() == Setup::Context || makers.contains(&symbol.call()))
    }
}

/// Makes an existing folder ready to take records.
pub fn prepare(folder: &Path) -> io::Result<()> {
    // Real zeros, not a hole: on a full disk, writing to a mapped hole kills the process.
    fs::write(folder.join(COUNTS_FILE), vec![0; Counter::slots() * 8])?;
    fs::write(folder.join(LINES_FILE), "")
}

/// Keeps variables in that folder, for a child that has kept only a search path with the folder in it.
pub fn write_settings(
    folder: &Path,
    variables: &BTreeMap<String, OsString>,
) -> io::Result<PathBuf> {
    let file = folder.join(SETTINGS_FILE);
    fs::write(&file, serde_json::to_vec(variables)?).map(|()| file)
}

#[cfg_attr(not(native), allow(dead_code))]
pub(super) fn read_settings(folder: &Path) -> Option<BTreeMap<String, OsString>> {
    serde_json::from_slice(&fs::read(folder.join(SETTINGS_FILE)).ok()?).ok()
}

/// Reads a folder that [`prepare`] made ready.
pub fn read(folder: &Path) -> io::Result<Records> {
    let bytes = fs::read(folder.join(COUNTS_FILE))?;
    let (counts, _) = bytes.as_chunks::<8>();
    if counts.len() != Counter::slots() {
        return Err(io::Error::other("the file of counts has the wrong size"));
    }
    let count = |counter: Counter| u64::from_ne_bytes(counts[counter.slot()]);
    let usage = (0..SYMBOLS.len()).map(|symbol| Usage {
        symbol: &SYMBOLS[symbol],
        calls: count(Counter::Calls { symbol }),
        failures: count(Counter::Failures { symbol }),
        refusals: count(Counter::Refusals { symbol }),
    });
    let mut records = Records {
        usage: usage.filter(|usage| usage.calls > 0).collect(),
        kernels: count(Counter::Kernels),
        accesses: KernelCounts {
            declared: count(Counter::DeclaredKernels),
            inferred: count(Counter::InferredKernels),
            unknown: count(Counter::UnknownKernels),
            executed: count(Counter::ExecutedKernels),
        },
        interrupted_exits: count(Counter::InterruptedExits),
        lost: count(Counter::LostRecords),
        ..Records::default()
    };
    records.add_lines(&fs::read(folder.join(LINES_FILE))?);
    Ok(records)
}

/// As [`read`], but forgets the lines, and gives `None` at once if there are none and none was lost.
/// A record that could not be written counts as new for good.
pub fn take_new(folder: &Path) -> io::Result<Option<Records>> {
    let (mut counts, mut lost) = (File::open(folder.join(COUNTS_FILE))?, [0; 8]);
    counts.seek(SeekFrom::Start(8 * Counter::LostRecords.slot() as u64))?;
    counts.read_exact(&mut lost)?;
    if lost == [0; 8] && fs::metadata(folder.join(LINES_FILE))?.len() == 0 {
        return Ok(None);
    }
    // A thread that has answered its last step may still be writing, as it exits.
    let lines = OpenOptions::new()
        .write(true)
        .open(folder.join(LINES_FILE))?;
    locked(&lines, File::lock, || {
        let records = read(folder)?;
        lines.set_len(0).map(|()| Some(records))
    })
}

/// Closing the file would not unlock it, if a child had been forked meanwhile.
fn locked<T>(
    file: &File,
    lock: fn(&File) -> io::Result<()>,
    body: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    // A file system without locks is no reason to lose a record.
    let _ = lock(file);
    let result = body();
    let _ = file.unlock();
    result
}

/// Appends in one write, so that processes do not interleave. The file is not kept open, since
/// programs close descriptors that are not theirs.
#[cfg_attr(not(native), allow(dead_code))]
pub(super) fn append(folder: &Path, record: &Record) -> io::Result<()> {
    let line = serde_json::to_string(record)? + "\n";
    let file = OpenOptions::new()
        .append(true)
        .open(folder.join(LINES_FILE))?;
    locked(&file, File::lock_shared, || {
        (&file).write_all(line.as_bytes())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        prepare(folder.path()).unwrap();
        folder
    }

    #[test]
    fn a_record_that_was_never_written_is_new() {
        let folder = prepared();
        assert!(take_new(folder.path()).unwrap().is_none());
        let mut counts = vec![0; Counter::slots() * 8];
        counts[Counter::LostRecords.slot() * 8..][..8].copy_from_slice(&1_u64.to_ne_bytes());
        fs::write(folder.path().join(COUNTS_FILE), counts).unwrap();
        let new = take_new(folder.path()).unwrap();
        assert_eq!(new.map(|new| new.lost), Some(1));
    }

    #[test]
    fn taking_records_loses_none_that_is_being_written() {
        let folder = prepared();
        let mut taken = 0;
        std::thread::scope(|threads| {
            let writer = threads.spawn(|| {
                for number in 0..2000 {
                    append(folder.path(), &Record::Panic(format!("{number:5000}"))).unwrap();
                }
            });
            let mut is_last = false;
            while !is_last {
                is_last = writer.is_finished();
                taken += take_new(folder.path())
                    .unwrap()
                    .map_or(0, |it| it.panics.len());
            }
        });
        assert_eq!(taken, 2000);
    }

    #[test]
    fn a_damaged_line_counts_as_lost() {
        let folder = prepared();
        let lines = "{\"Panic\":\"a\"}\n\0\0{\"Panic\":\"b\"}\n{\"Viol";
        fs::write(folder.path().join(LINES_FILE), lines).unwrap();
        let records = read(folder.path()).unwrap();
        assert_eq!((records.panics.len(), records.lost), (1, 2));
    }

    #[test]
    fn any_text_comes_back() {
        let folder = prepared();
        let texts = ["", "two words\r\n\tand a line", "\\n \" \0 é"];
        for text in texts {
            append(folder.path(), &Record::Injected(text.into())).unwrap();
        }
        assert_eq!(read(folder.path()).unwrap().injected, texts);
    }
}
