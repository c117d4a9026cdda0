//! Small subjects with one known bug each, which prove that the harness sees it.

mod decode_not_awaited;
mod init_leaves_context;
mod routing;
mod threads;
mod use_lost;

pub(super) use decode_not_awaited::DecodeNotAwaited;
pub(super) use init_leaves_context::InitLeavesContext;
pub(super) use routing::Bug;
pub(super) use threads::ThreadBug;
pub(super) use use_lost::UseLost;

use std::sync::Arc;

use super::Result;
use crate::driver::{ContextHandle, Driver, StreamHandle, StreamOptions};

/// A stream that is destroyed with its last reference.
struct OwnedStream {
    driver: Arc<dyn Driver>,
    handle: StreamHandle,
    context: ContextHandle,
}

impl OwnedStream {
    fn make(driver: &Arc<dyn Driver>, context: ContextHandle) -> Result<Self> {
        driver.push_context(context)?;
        let made = driver.create_stream(StreamOptions::default());
        driver.pop_context().or_else(|_| driver.pop_context())?;
        Ok(Self {
            driver: driver.clone(),
            handle: made?,
            context,
        })
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        let _ = self.driver.destroy_stream(self.handle);
    }
}
