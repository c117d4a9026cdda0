//! What the processes of one run leave behind, in a folder that they share.
//!
//! Everything is written at once, so it survives a crash or `_exit`. Counts live in a file that
//! each process maps; rarer news is appended as lines.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::{Api, Needs, SYMBOLS, Symbol};
use crate::KernelCounts;

/// Names the folder, made ready by [`prepare`]. If unset, nothing is recorded.
pub const VARIABLE: &str = "CTXCHECK_MOCK_RECORDS";

/// The kind of record that names a library with a statically linked CUDA runtime.
pub const STATIC_RUNTIME: &str = "static-runtime";
/// The kind of record that names an injected fault that has struck.
pub const INJECTED: &str = "injected";
/// The kind of record that tells of a fault in the mock itself.
pub const PANIC: &str = "panic";

// The version is in the file names: a mock of another format finds no files, and records nothing.
pub(super) const COUNTS_FILE: &str = "counts.2";
const LINES_FILE: &str = "lines.1";

/// One 64-bit slot of the counts file.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    Kernels,
    DeclaredKernels,
    InferredKernels,
    UnknownKernels,
    LostRecords,
    Calls { symbol: usize },
    Failures { symbol: usize },
    Refusals { symbol: usize },
}

impl Counter {
    pub(super) fn slots() -> usize {
        5 + 3 * SYMBOLS.len()
    }

    pub(super) fn slot(self) -> usize {
        match self {
            Self::Kernels => 0,
            Self::DeclaredKernels => 1,
            Self::InferredKernels => 2,
            Self::UnknownKernels => 3,
            Self::LostRecords => 4,
            Self::Calls { symbol } => 5 + 3 * symbol,
            Self::Failures { symbol } => 6 + 3 * symbol,
            Self::Refusals { symbol } => 7 + 3 * symbol,
        }
    }
}

/// One piece of news from one process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The process that wrote it.
    pub pid: u32,
    /// One word that says how to read `text`.
    pub kind: String,
    /// Any text.
    pub text: String,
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
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Records {
    /// The symbols that were called at all.
    pub usage: Vec<Usage>,
    /// Kernels that were launched, and so ordered but not executed.
    pub kernels: u64,
    /// The launches, by what is known of their accesses.
    pub accesses: KernelCounts,
    /// The news, oldest first.
    pub lines: Vec<Record>,
    /// How many pieces of news could not be written, or read back. Unless this is 0, findings may
    /// be missing.
    pub lost: u64,
}

impl Records {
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

    /// Whether any call asked for a context.
    pub fn used_a_context(&self) -> bool {
        let makers = ["cuDevicePrimaryCtxRetain", "cuCtxCreate", "cudaSetDevice"];
        let mut symbols = self.usage.iter().map(|usage| usage.symbol);
        symbols.any(|symbol| symbol.needs == Needs::Context || makers.contains(&symbol.call()))
    }
}

/// Makes an existing folder ready to take records.
pub fn prepare(folder: &Path) -> io::Result<()> {
    // Real zeros, not a hole: on a full disk, writing to a mapped hole kills the process.
    fs::write(folder.join(COUNTS_FILE), vec![0; Counter::slots() * 8])?;
    fs::write(folder.join(LINES_FILE), "")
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
    let lines = fs::read(folder.join(LINES_FILE))?;
    let lines = String::from_utf8_lossy(&lines);
    let lines: Vec<_> = lines.split_terminator('\n').map(decode).collect();
    let damaged = lines.iter().filter(|line| line.is_none()).count() as u64;
    Ok(Records {
        usage: usage.filter(|usage| usage.calls > 0).collect(),
        kernels: count(Counter::Kernels),
        accesses: KernelCounts {
            declared: count(Counter::DeclaredKernels),
            inferred: count(Counter::InferredKernels),
            unknown: count(Counter::UnknownKernels),
        },
        lines: lines.into_iter().flatten().collect(),
        lost: count(Counter::LostRecords).saturating_add(damaged),
    })
}

/// As [`read`], but forgets the lines, and gives `None` at once if there are none and none was lost.
/// A record that could not be written stays news for good. No process may be in a call meanwhile.
pub fn take_news(folder: &Path) -> io::Result<Option<Records>> {
    let (mut counts, mut lost) = (File::open(folder.join(COUNTS_FILE))?, [0; 8]);
    counts.seek(SeekFrom::Start(8 * Counter::LostRecords.slot() as u64))?;
    counts.read_exact(&mut lost)?;
    if lost == [0; 8] && fs::metadata(folder.join(LINES_FILE))?.len() == 0 {
        return Ok(None);
    }
    let records = read(folder)?;
    fs::write(folder.join(LINES_FILE), "")?;
    Ok(Some(records))
}

/// Appends in one write, so that processes do not interleave. The file is not kept open, since
/// programs close descriptors that are not theirs.
#[cfg_attr(not(native), allow(dead_code))]
pub(super) fn append(folder: &Path, kind: &str, text: &str) -> io::Result<()> {
    let text = text.replace('%', "%25").replace('\n', "%0A");
    let line = format!("{} {kind} {text}\n", std::process::id());
    let mut file = OpenOptions::new()
        .append(true)
        .open(folder.join(LINES_FILE))?;
    file.write_all(line.as_bytes())
}

fn decode(line: &str) -> Option<Record> {
    let mut fields = line.splitn(3, ' ');
    Some(Record {
        pid: fields.next()?.parse().ok()?,
        kind: fields.next()?.into(),
        text: fields.next()?.replace("%0A", "\n").replace("%25", "%"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(test: &str) -> std::path::PathBuf {
        let folder = std::env::temp_dir().join(format!("ctxcheck-{test}-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        prepare(&folder).unwrap();
        folder
    }

    #[test]
    fn a_record_that_was_never_written_is_news() {
        let folder = prepared("unwritten");
        assert!(take_news(&folder).unwrap().is_none());
        let mut counts = vec![0; Counter::slots() * 8];
        counts[Counter::LostRecords.slot() * 8..][..8].copy_from_slice(&1_u64.to_ne_bytes());
        fs::write(folder.join(COUNTS_FILE), counts).unwrap();
        let news = take_news(&folder).unwrap();
        fs::remove_dir_all(&folder).unwrap();
        assert_eq!(news.map(|news| news.lost), Some(1));
    }

    #[test]
    fn a_damaged_line_counts_as_lost() {
        let folder = prepared("damaged");
        fs::write(
            folder.join(LINES_FILE),
            "12 panic a\n\0\0 violation b\n12 viol",
        )
        .unwrap();
        let records = read(&folder).unwrap();
        fs::remove_dir_all(&folder).unwrap();
        assert_eq!((records.lines.len(), records.lost), (1, 2));
    }

    #[test]
    fn any_text_comes_back() {
        let folder = prepared("texts");
        let texts = ["", "two words\r\n\tand a line", "%0A %25 100%"];
        for text in texts {
            append(&folder, PANIC, text).unwrap();
        }
        let lines = read(&folder).unwrap().lines;
        fs::remove_dir_all(&folder).unwrap();
        assert!(lines.iter().map(|record| &record.text).eq(texts));
    }

    #[test]
    fn frozen_line() {
        let record = decode("12 panic a b%0Ac").unwrap();
        assert_eq!((record.pid, &*record.kind), (12, PANIC));
        assert_eq!(record.text, "a b\nc");
    }
}
