//! Events that stand for all the work of a context, or hold all of it up. All measured.

use crate::event::Record;
use crate::queue::{After, Work};
use crate::stream::{StreamIndex, StreamKind};
use crate::{Context, Event, Model, Result, Status};

impl Model {
    /// `cuCtxRecordEvent`.
    pub fn context_record_event(&mut self, context: Context, event: Event) -> Result<()> {
        let stream = self.live(context)?.streams.retired;
        self.check_event_context(event, stream)?;
        self.refuse_if_capturing_in(context)?;
        self.schedule(stream, Work::Record(event), &self.all_work_of(context));
        Ok(())
    }

    /// `cuCtxWaitEvent`. It holds up the streams that are made later too.
    pub fn context_wait_event(&mut self, context: Context, event: Event) -> Result<()> {
        let barrier = self.live(context)?.streams.barrier;
        let is_captured = matches!(self.event(event)?.record, Record::Captured(_));
        self.refuse_if_capturing_in(context)?;
        crate::require(!is_captured, Status::STREAM_CAPTURE_UNSUPPORTED)?;
        let barrier = barrier.unwrap_or_else(|| self.new_stream(context, StreamKind::NonBlocking));
        self.live_mut(context).streams.barrier = Some(barrier);
        let awaited = self.awaiting(event);
        for stream in Vec::from_iter(self.streams_of(context)) {
            self.schedule(stream, Work::Marker, awaited.as_slice());
        }
        Ok(())
    }

    pub(crate) fn follow_context_waits(&mut self, new: StreamIndex) {
        for context in [self.streams[new].context, self.streams[new].scope] {
            let live = self.contexts[context].live.as_ref();
            if let Some(barrier) = live.and_then(|it| it.streams.barrier)
                // A context's own first streams are made before it is alive.
                && (self.streams[new].kind != StreamKind::Blocking || self.context_is_alive(self.streams[new].scope))
            {
                self.schedule(new, Work::Marker, &[After::Stream(barrier)]);
            }
        }
    }
}
