//! Where the bytes are kept. The model only hands buffers to [`Task`](crate::Task)s.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use crate::sparse::{HeapPages, SparseBuffer, paint};
use crate::{Result, Status};

/// Four bytes, repeated from every address that is a multiple of four.
pub type Pattern = [u8; 4];

/// Keeps bytes [protected](Buffer::protect) until it is dropped.
pub type Protection = Box<dyn Send>;

/// Bytes to [protect](Buffer::protect).
#[derive(Clone)]
pub struct Protected {
    /// From the first to the last.
    pub bytes: Range<u64>,
    /// The allocation that holds them.
    pub within: Range<u64>,
    /// Whether only stores are of interest.
    pub allows_loads: bool,
}

/// How another process finds a file that this one has open.
pub type FileName = [u64; 3];

/// Makes the buffers of one machine.
pub trait Memory: Send {
    /// Zeroed bytes for these device addresses.
    fn device(&mut self, base: u64, size: u64) -> Arc<dyn Buffer> {
        Arc::new(SparseBuffer::new(base, size, HeapPages))
    }

    /// Zeroed, page-aligned bytes that the host can reach, for pinned or managed memory, and their
    /// address. Dropping the buffer gives them back.
    fn pinned(&mut self, size: u64) -> Option<(u64, Arc<dyn Buffer>)>;

    /// The program's own memory, at every address.
    fn pageable(&self) -> Arc<dyn Buffer>;

    /// The same, for the parts that it has registered. A GPU locks those pages, so it is no crash
    /// if the program unmaps them too early.
    fn registered(&self) -> Arc<dyn Buffer> {
        self.pageable()
    }

    /// A buffer for these device addresses that files can be [attached](Buffer::attach) to.
    fn reserve(&mut self, _base: u64, _size: u64) -> Result<Arc<dyn Buffer>> {
        Err(Status::NOT_SUPPORTED)
    }

    /// A file of `size` zeros in memory.
    fn create_file(&mut self, _size: u64) -> Result<(File, FileName)> {
        Err(Status::NOT_SUPPORTED)
    }

    /// None if its process has closed it.
    fn open_file(&mut self, _name: FileName) -> Option<File> {
        None
    }
}

/// The bytes of one allocation, by their addresses. Callers keep within it.
pub trait Buffer: Send + Sync {
    /// Reads bytes, and says whether they were still there.
    #[must_use]
    fn read(&self, address: u64, into: &mut [u8]) -> bool;

    /// Reads an equal share of `into` from each address, of which there are at most 256, in order.
    #[must_use]
    fn gather(&self, addresses: &[u64], into: &mut [u8]) -> bool {
        let shares = into.chunks_mut(into.len() / addresses.len());
        (addresses.iter().zip(shares)).all(|(address, share)| self.read(*address, share))
    }

    /// Writes bytes, if they are still there.
    fn write(&self, address: u64, bytes: &[u8]);

    /// Repeats a pattern over `size` bytes.
    fn fill(&self, address: u64, size: u64, pattern: Pattern) {
        let mut piece = vec![0; size.min(PIECE) as usize];
        paint(&mut piece, address, pattern);
        for (start, len) in pieces(size) {
            self.write(address + start, &piece[..len]);
        }
    }

    /// The host's address for `size` bytes of a device, which holds for as long as this buffer
    /// lives. None if it has no room to put them side by side.
    fn map(&self, _address: u64, _size: u64) -> Option<u64> {
        None
    }

    /// The whole allocation, for a kernel. Its bytes stay for as long as the region does.
    fn region(self: Arc<Self>, _base: u64, _size: u64) -> Option<ptx::Region> {
        None
    }

    /// Has the host's own uses of these bytes reported to
    /// [`Model::host_uses`](crate::Model::host_uses), if it can. This buffer's methods still reach them.
    fn protect(&self, _: Protected) -> Option<Protection> {
        None
    }

    /// Shows the start of a file at these addresses, or with none, zeros.
    fn attach(&self, _address: u64, _size: u64, _file: Option<&File>) -> Result<()> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Says that the program has freed it. Its addresses stay reserved until it is dropped.
    fn discard(&self) {}
}

/// Long runs of bytes move in pieces of this size.
pub(crate) const PIECE: u64 = 1 << 16;

/// The offset and the length of each piece of `size` bytes.
pub(crate) fn pieces(size: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..size)
        .step_by(PIECE as usize)
        .map(move |start| (start, PIECE.min(size - start) as usize))
}
