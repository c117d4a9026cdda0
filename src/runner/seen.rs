//! Contexts and streams, as the driver knows them.

use crate::driver::{StreamHandle, StreamOptions};
use crate::program::Gpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SeenContext {
    pub(crate) handle: usize,
    pub(crate) gpu: Gpu,
    pub(crate) primary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SeenStream {
    pub(crate) handle: StreamHandle,
    /// `None` if the stream is dead, or is a default stream with no context to go by.
    pub(crate) context: Option<SeenContext>,
    /// `None` for a default stream.
    pub(crate) options: Option<StreamOptions>,
}
