//! Reads the environment while another thread may be changing it.
//!
//! `setenv` and `putenv` free the array that `getenv` is walking, and pytest calls them for every
//! test. So each pointer is followed by a read that cannot fault.

use std::cell::Cell;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStringExt;

use super::mapping::try_read;

const TRIES: usize = 8;
/// No system's pages are smaller, so a read within one is whole or fails.
const PAGE: u64 = 4096;

thread_local! {
    /// The hash of the latest name and array, and where that name was in it.
    static LATEST: Cell<(u64, Option<usize>)> = const { Cell::new((0, None)) };
}

pub fn get(name: &str) -> Option<OsString> {
    let prefix = format!("{name}=");
    for _ in 0..TRIES {
        let Some(before) = entries() else { continue };
        let entry = position(&prefix, &before).and_then(|index| until_zero::<1>(before[index]));
        if entries() == Some(before) {
            let value = entry?
                .as_flattened()
                .strip_prefix(prefix.as_bytes())?
                .to_vec();
            return Some(OsString::from_vec(value));
        }
    }
    None
}

pub fn text(name: &str) -> Option<String> {
    Some(get(name)?.to_string_lossy().into())
}

/// A search costs a system call for each variable, and a mistake can repeat a million times.
fn position(prefix: &str, entries: &[u64]) -> Option<usize> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((prefix, entries));
    if LATEST.get().0 != hash {
        let mut start = vec![0; prefix.len()];
        let is_it = |&entry: &u64| try_read(entry, &mut start) && start == prefix.as_bytes();
        LATEST.set((hash, entries.iter().position(is_it)));
    }
    LATEST.get().1
}

/// The address of each `NAME=value`.
fn entries() -> Option<Vec<u64>> {
    // SAFETY: the variable itself is always there, and a word is written whole.
    let array = unsafe { (&raw const libc::environ).read_volatile() };
    Some(
        until_zero(array as u64)?
            .into_iter()
            .map(u64::from_ne_bytes)
            .collect(),
    )
}

/// The elements from `address` up to the first that is all zeros.
fn until_zero<const N: usize>(mut address: u64) -> Option<Vec<[u8; N]>> {
    let (mut elements, mut page) = (Vec::new(), [0; PAGE as usize]);
    loop {
        let rest = &mut page[..(PAGE - address % PAGE) as usize];
        try_read(address, rest).then_some(())?;
        for element in rest.as_chunks().0 {
            if *element == [0; N] {
                return Some(elements);
            }
            elements.push(*element);
        }
        address += rest.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_getenv_reads() {
        let variables: Vec<_> = std::env::vars().collect();
        assert!(!variables.is_empty());
        for (name, value) in variables {
            assert_eq!(text(&name), Some(value));
        }
        assert_eq!(get("CARGO_MANIFEST"), None);
    }
}
