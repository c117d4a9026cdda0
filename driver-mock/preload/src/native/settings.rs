//! The run's settings. A child that has kept only its search path finds them in a file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::environment;
use crate::{PROTECT_VARIABLE, records};

const LIBC_STUBS: &str = "libctxcheck_libc.so";

static FROM_FILE: LazyLock<BTreeMap<String, OsString>> = LazyLock::new(|| {
    let is_lost = environment::get(records::VARIABLE).is_none();
    let folders = environment::get("LD_LIBRARY_PATH")
        .filter(|_| is_lost)
        .unwrap_or_default();
    let found = std::env::split_paths(&folders).find_map(|it| records::read_settings(&it));
    found.unwrap_or_default()
});

/// They are atomics, as libc's functions ask before this library has started.
static PROTECTS_PAGES: AtomicBool = AtomicBool::new(false);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Call it before the program can change its environment.
pub fn start() {
    let preloaded = environment::text("LD_PRELOAD").unwrap_or_default();
    PROTECTS_PAGES.store(*WANTS_PROTECTION && preloaded.contains(LIBC_STUBS), Relaxed);
    HAS_STARTED.store(records_folder().is_some(), Relaxed);
}

pub fn get(name: &str) -> Option<OsString> {
    environment::get(name).or_else(|| FROM_FILE.get(name).cloned())
}

pub fn text(name: &str) -> Option<String> {
    Some(get(name)?.to_string_lossy().into())
}

pub fn records_folder() -> Option<&'static OsString> {
    static FOLDER: LazyLock<Option<OsString>> = LazyLock::new(|| get(records::VARIABLE));
    FOLDER.as_ref()
}

pub static WANTS_PROTECTION: LazyLock<bool> = LazyLock::new(|| get(PROTECT_VARIABLE).is_some());

/// It would harm a program in which the mock does not stand in front of libc.
pub fn protects_pages() -> bool {
    PROTECTS_PAGES.load(Relaxed)
}

/// Whether a program with these `NAME=value` could not report to this run, or to one within it.
pub fn are_lost_in<'a>(variables: impl Iterator<Item = &'a [u8]>) -> bool {
    let Some(folder) = HAS_STARTED.load(Relaxed).then(records_folder).flatten() else {
        return false;
    };
    let (mut is_preloaded, mut has_folder) = (false, false);
    for variable in variables {
        let list = |name: &[u8]| {
            variable
                .strip_prefix(name)
                .unwrap_or_default()
                .split(|it| *it == b':')
        };
        if list(b"LD_LIBRARY_PATH=").any(|it| it == folder.as_bytes()) {
            return false;
        }
        is_preloaded |= list(b"LD_PRELOAD=").any(|it| it.ends_with(LIBC_STUBS.as_bytes()));
        has_folder |= variable.starts_with(records::VARIABLE.as_bytes());
    }
    !(is_preloaded && has_folder)
}
