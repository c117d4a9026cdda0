//! Device memory that lies in files, so that it can be mapped twice, or by another process.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use model::{Buffer, FileName, Status};
use ptx::Region;

use super::Result;
use super::mapping::Mapping;
use super::memory::Pageable;

/// Device addresses from `base` on. Where no file is attached, they hold zeros.
pub struct Reserved {
    base: u64,
    mapping: Mapping,
}

impl Reserved {
    pub fn new(base: u64, size: u64) -> Result<Self> {
        let mapping = Mapping::anonymous(size).ok_or(Status::OUT_OF_MEMORY)?;
        Ok(Self { base, mapping })
    }

    fn on_host(&self, address: u64, size: u64) -> u64 {
        assert!(address - self.base + size <= self.mapping.size);
        self.mapping.address + (address - self.base)
    }
}

impl Buffer for Reserved {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        Pageable.read(self.on_host(address, into.len() as u64), into)
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        Pageable.write(self.on_host(address, bytes.len() as u64), bytes);
    }

    fn map(&self, address: u64, size: u64) -> Option<u64> {
        Some(self.on_host(address, size))
    }

    fn region(self: Arc<Self>, base: u64, size: u64) -> Option<Region> {
        let host = self.on_host(base, size) as *mut u8;
        // SAFETY: all of the mapping can be read and written for as long as this lives.
        Some(unsafe { Region::new(base, size, host, self) })
    }

    fn attach(&self, address: u64, size: u64, file: Option<&File>) -> Result {
        // A file that is too short would fault.
        let fits = file.is_none_or(|it| it.metadata().is_ok_and(|it| it.len() >= size));
        let offset = self.on_host(address, size) - self.mapping.address;
        let is_done = fits && self.mapping.replace(offset, size, file);
        is_done.then_some(()).ok_or(Status::OUT_OF_MEMORY)
    }
}

pub fn create_file(size: u64) -> Option<(File, FileName)> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"ctxcheck".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: it is new, so nothing else owns it.
    let file = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
    let file = above_the_limit(&file).unwrap_or(file);
    file.set_len(size).ok()?;
    let name = [
        std::process::id().into(),
        file.as_raw_fd() as u64,
        file.metadata().ok()?.ino(),
    ];
    Some((file, name))
}

/// A real driver takes no descriptor for memory, so these must not use up the program's.
fn above_the_limit(file: &File) -> Option<File> {
    // Programs with a higher limit have enough, and a table that reached it would be large.
    const PLENTY: libc::rlim_t = 1 << 16;
    // SAFETY: the limits are live locals, and the new descriptor has no other owner.
    unsafe {
        let mut usual = std::mem::zeroed();
        (libc::getrlimit(libc::RLIMIT_NOFILE, &mut usual) == 0 && usual.rlim_cur < PLENTY)
            .then_some(())?;
        let raised = libc::rlimit {
            rlim_cur: usual.rlim_max,
            ..usual
        };
        libc::setrlimit(libc::RLIMIT_NOFILE, &raised);
        let copy = libc::fcntl(
            file.as_raw_fd(),
            libc::F_DUPFD_CLOEXEC,
            usual.rlim_cur as i32,
        );
        libc::setrlimit(libc::RLIMIT_NOFILE, &usual);
        (copy >= 0).then(|| File::from_raw_fd(copy))
    }
}

pub fn open_file([process, descriptor, inode]: FileName) -> Option<File> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    // The descriptor may have passed to another file, which even opening could disturb.
    (std::fs::metadata(&path).ok()?.ino() == inode).then_some(())?;
    File::options().read(true).write(true).open(path).ok()
}
