//! Ranges of this process's address space.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;

use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};

const ANONYMOUS: c_int = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// Readable, writable and page-aligned, until it is dropped.
pub struct Mapping {
    pub address: u64,
    pub size: u64,
}

impl Mapping {
    /// Zeros, which take no memory until they are written.
    pub fn anonymous(size: u64) -> Option<Self> {
        Self::new(size, ANONYMOUS, -1)
    }

    /// The whole of a file, shared with all who map it.
    pub fn shared(file: &File) -> Option<Self> {
        Self::new(
            file.metadata().ok()?.len(),
            libc::MAP_SHARED,
            file.as_raw_fd(),
        )
    }

    fn new(size: u64, flags: c_int, fd: c_int) -> Option<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let address = unsafe {
            libc::mmap(
                ptr::null_mut(),
                size as usize,
                PROT_READ | PROT_WRITE,
                flags,
                fd,
                0,
            )
        };
        (address != libc::MAP_FAILED).then(|| Self {
            address: address as u64,
            size,
        })
    }

    /// Puts the start of a file, or else zeros, in place of some pages. Says whether that worked.
    pub fn replace(&self, offset: u64, size: u64, file: Option<&File>) -> bool {
        assert!(offset + size <= self.size);
        let (flags, fd) = file.map_or((ANONYMOUS, -1), |it| (libc::MAP_SHARED, it.as_raw_fd()));
        let start = (self.address + offset) as *mut c_void;
        // SAFETY: these pages are ours, and stay readable and writable.
        unsafe {
            libc::mmap(
                start,
                size as usize,
                PROT_READ | PROT_WRITE,
                flags | libc::MAP_FIXED,
                fd,
                0,
            ) == start
        }
    }

    /// Gives the pages back, and keeps the addresses, at which every access then faults.
    ///
    /// # Safety
    /// Nothing of ours reads or writes it again.
    pub unsafe fn forbid(&self) {
        let flags = ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: this replaces only our own mapping.
        unsafe {
            libc::mmap(
                self.address as *mut c_void,
                self.size as usize,
                libc::PROT_NONE,
                flags,
                -1,
                0,
            )
        };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is ours, and whatever reaches its bytes keeps it alive.
        unsafe { libc::munmap(self.address as *mut c_void, self.size as usize) };
    }
}

/// The most address space that this process may have, as `ulimit -v` sets it.
pub fn address_space_limit() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: it writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    limit.rlim_cur
}

/// Reads bytes that may not be there, and says whether they were.
pub fn try_read(address: u64, into: &mut [u8]) -> bool {
    // SAFETY: `into` is ours to write.
    unsafe { try_copy(into.as_mut_ptr() as u64, address, into.len()) }
}

/// Reads an equal share of `into` from each address, in one system call where that is allowed.
pub fn try_gather(addresses: &[u64], into: &mut [u8]) -> bool {
    let (len, share) = (into.len(), into.len() / addresses.len());
    let piece = |address: u64, iov_len| libc::iovec {
        iov_base: address as *mut c_void,
        iov_len,
    };
    let local = piece(into.as_mut_ptr() as u64, len);
    let remote: Vec<_> = addresses.iter().map(|it| piece(*it, share)).collect();
    // SAFETY: `into` is ours to write, and the kernel checks the rest.
    let read = unsafe {
        libc::process_vm_readv(
            libc::getpid(),
            &local,
            1,
            remote.as_ptr(),
            remote.len() as _,
            0,
        )
    };
    let mut shares = addresses.iter().zip(into.chunks_mut(share));
    read == len as isize || shares.all(|(address, share)| try_read(*address, share))
}

/// Copies through the kernel, which gives an error where a plain copy would fault.
///
/// # Safety
/// If the bytes at `to` are there, they are the caller's to write.
pub unsafe fn try_copy(to: u64, from: u64, len: usize) -> bool {
    let [local, remote] = [to, from].map(|address| libc::iovec {
        iov_base: address as *mut c_void,
        iov_len: len,
    });
    // SAFETY: the kernel checks both ranges.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    if copied >= 0 || io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT) {
        return copied == len as isize;
    }
    // Some sandboxes and emulators refuse that call. There, being mapped is all that can be asked.
    let are_there = is_mapped(to, len) && is_mapped(from, len);
    if are_there {
        // SAFETY: both are mapped, and the caller vouches for `to`.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, len) };
    }
    are_there
}

/// Whether the program has these addresses, whatever it may do with them.
pub fn is_mapped(address: u64, len: usize) -> bool {
    let before = address % super::system::page_size();
    // SAFETY: it changes nothing.
    unsafe {
        libc::msync(
            (address - before) as *mut c_void,
            before as usize + len,
            libc::MS_ASYNC,
        ) == 0
    }
}
