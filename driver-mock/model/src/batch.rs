//! Batches of copies. Docs: they run in any order. Here they follow each other, so a race within
//! one batch is not seen.

use crate::stream::StreamKind;
use crate::transfer::Form;
use crate::{InCapture, Model, Result, Status, Stream, ThreadId, Transfer, Wait, require};

/// A `CUmemcpySrcAccessOrder`: when a copy may read its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceOrder {
    /// In its stream's order.
    Stream,
    /// Before the call returns.
    DuringCall,
    /// At any time until the copy is done.
    Any,
}

impl TryFrom<u32> for SourceOrder {
    type Error = Status;
    fn try_from(value: u32) -> Result<Self> {
        match value {
            1 => Ok(Self::Stream),
            2 => Ok(Self::DuringCall),
            3 => Ok(Self::Any),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

impl Model {
    /// One copy of `cuMemcpyBatchAsync`. Measured: those before a bad one are made. It cannot be
    /// empty, use the legacy stream, or be captured, though trying that invalidates nothing.
    pub fn copy_in_batch(
        &mut self,
        thread: ThreadId,
        copy: Transfer,
        order: SourceOrder,
        stream: Stream,
    ) -> Result<Wait> {
        let index = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        let state = &self.streams[index];
        require(
            state.kind != StreamKind::Legacy && copy.bytes() > 0,
            Status::INVALID_VALUE,
        )?;
        require(state.capture.is_none(), Status::STREAM_CAPTURE_UNSUPPORTED)?;
        self.queue_copy(thread, copy, stream, Form::Batch(order))
    }
}
