//! Stream capture: work goes into a graph, and calls that cannot be captured invalidate it.

use std::collections::BTreeSet;

use super::event::Record;
use super::graph::NodeWork;
use super::queue::Work;
use super::stream::{StreamIndex, StreamKind};
use super::{Context, Graph, Map, Model, Node, Result, Status, Stream, ThreadId, require};
use crate::check::CallSite;

/// A `CUstreamCaptureMode`: whose unsafe calls a capture forbids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CaptureMode {
    /// Every thread's.
    #[default]
    Global = 0,
    /// The capturing thread's.
    ThreadLocal = 1,
    /// Nobody's.
    Relaxed = 2,
}

impl TryFrom<u32> for CaptureMode {
    type Error = Status;
    fn try_from(value: u32) -> Result<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes
            .get(value as usize)
            .copied()
            .ok_or(Status::INVALID_VALUE)
    }
}

/// A `CUstreamCaptureStatus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureStatus {
    /// Not capturing.
    None = 0,
    /// Capturing.
    Active = 1,
    /// Capturing, but invalidated.
    Invalidated = 2,
}

/// What a call makes of a stream that is capturing. Measured, call by call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InCapture {
    /// It works, unless the capture is invalidated.
    Allowed,
    /// It fails, and invalidates the capture.
    Refused,
    /// It has rules of its own.
    Ignored,
}

pub(super) struct Capture {
    id: u64,
    graph: Graph,
    /// Whether the program gave the graph, which then outlives a failure.
    is_graph_given: bool,
    origin: StreamIndex,
    /// The origin, and the streams that have joined it.
    members: Vec<StreamIndex>,
    thread: ThreadId,
    mode: CaptureMode,
    began: CallSite,
    invalidated: bool,
    /// The captured nodes that must lead back to the origin.
    to_join: BTreeSet<Node>,
    /// For each stream, the frontier that the program was last shown.
    shown: Map<usize, Vec<Node>>,
}

/// A place in a capture.
#[derive(Clone)]
pub(super) struct Branch {
    pub capture: u64,
    /// The nodes that the next work would follow.
    frontier: BTreeSet<Node>,
}

impl Model {
    fn capture_index(&self, id: u64) -> Option<usize> {
        self.captures.iter().position(|capture| capture.id == id)
    }

    fn capture_on(&self, stream: StreamIndex) -> Option<usize> {
        self.capture_index(self.streams[stream].capture.as_ref()?.capture)
    }

    fn invalidate(&mut self, index: usize) {
        let capture = &mut self.captures[index];
        if !std::mem::replace(&mut capture.invalidated, true) {
            self.checker.ledger.broke_capture(&capture.began);
        }
    }

    /// Invalidates the captures that `hit` picks, and fails with `status` if there are any.
    fn invalidate_captures(
        &mut self,
        status: Status,
        hit: impl Fn(&Self, &Capture) -> bool,
    ) -> Result<()> {
        let mut result = Ok(());
        for index in 0..self.captures.len() {
            if hit(self, &self.captures[index]) {
                self.invalidate(index);
                result = Err(status);
            }
        }
        result
    }

    fn has_blocking_member_in(&self, capture: &Capture, context: Context) -> bool {
        let mut members = capture.members.iter().map(|stream| &self.streams[*stream]);
        members.any(|stream| stream.scope == context && stream.kind == StreamKind::Blocking)
    }

    /// Measured: the legacy stream cannot be used while a blocking stream of its context captures.
    fn refuse_implicit_capture(&mut self, stream: StreamIndex) -> Result<()> {
        let (kind, context) = (self.streams[stream].kind, self.streams[stream].scope);
        self.invalidate_captures(Status::STREAM_CAPTURE_IMPLICIT, |model, capture| {
            kind == StreamKind::Legacy && model.has_blocking_member_in(capture, context)
        })
    }

    /// The stream of a call that acts on a stream. Measured: these checks come before any of the
    /// call's other arguments.
    pub(super) fn resolve_stream(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        rule: InCapture,
    ) -> Result<StreamIndex> {
        let stream = self.find_stream(thread, stream)?;
        self.refuse_implicit_capture(stream)?;
        match (self.capture_on(stream), rule) {
            (Some(index), InCapture::Allowed) if self.captures[index].invalidated => {
                Err(Status::STREAM_CAPTURE_INVALIDATED)
            }
            (Some(_), InCapture::Refused) => {
                Err(self.invalidate_capture_on(stream, Status::STREAM_CAPTURE_UNSUPPORTED))
            }
            _ => Ok(stream),
        }
    }

    /// Tells the checker if a thread that is capturing queues work on `stream`, which is not.
    pub(super) fn check_uncaptured(&self, thread: ThreadId, stream: StreamIndex) {
        if let Some(capture) = self.captures.iter().find(|one| one.thread == thread) {
            let device =
                |stream: StreamIndex| self.contexts[self.streams[stream].context].device.0 as u64;
            let ledger = &self.checker.ledger;
            ledger.uncaptured_work(device(stream), device(capture.origin));
        }
    }

    /// For an error that also invalidates the capture that `stream` may be in.
    pub(super) fn invalidate_capture_on(&mut self, stream: StreamIndex, status: Status) -> Status {
        if let Some(index) = self.capture_on(stream) {
            self.invalidate(index);
        }
        status
    }

    /// Measured: the host cannot wait for a context in which a stream is capturing.
    pub(super) fn refuse_if_capturing_in(&mut self, context: Context) -> Result<()> {
        self.invalidate_captures(Status::STREAM_CAPTURE_UNSUPPORTED, |model, capture| {
            capture
                .members
                .iter()
                .any(|it| [model.streams[*it].context, model.streams[*it].scope].contains(&context))
        })
    }

    /// Measured: a call that allocates, frees, waits, or touches a pool or an executable graph invalidates
    /// the captures that forbid it. Which do depends on their modes and on the calling thread's.
    pub(crate) fn refuse_unsafe_call(&mut self, thread: ThreadId) -> Result<()> {
        self.ready()?;
        self.invalidate_captures(Status::STREAM_CAPTURE_UNSUPPORTED, |model, capture| {
            let mode = model.threads.get(&thread).map(|state| state.capture_mode);
            let mode = CaptureMode::try_from(mode.unwrap_or_default());
            match (mode.unwrap_or(CaptureMode::ThreadLocal), capture.mode) {
                (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
                (CaptureMode::Global, CaptureMode::Global) => true,
                _ => capture.thread == thread,
            }
        })
    }

    /// The capture that a captured event belongs to. Measured: once that has ended or is invalidated,
    /// the event is of no use until it is recorded again.
    pub(super) fn capture_of_record(&self, record: &Branch) -> Result<usize> {
        let index = self.capture_index(record.capture);
        index
            .filter(|index| !self.captures[*index].invalidated)
            .ok_or(Status::INVALID_VALUE)
    }

    /// Measured: waiting on the host for a captured event invalidates its capture.
    pub(super) fn refuse_captured_event(&mut self, record: &Branch) -> Result<()> {
        let index = self.capture_of_record(record)?;
        self.invalidate(index);
        Err(Status::CAPTURED_EVENT)
    }

    pub(super) fn graph_captured_on(&self, stream: StreamIndex) -> Option<Graph> {
        Some(self.captures[self.capture_on(stream)?].graph)
    }

    pub(super) fn is_being_captured(&self, graph: Graph) -> bool {
        self.captures.iter().any(|it| it.graph == graph)
    }

    /// For a stream that is capturing.
    fn branch_and_capture(&mut self, stream: StreamIndex) -> (&mut Branch, &mut Capture) {
        let both = self
            .capture_on(stream)
            .zip(self.streams[stream].capture.as_mut());
        let (index, branch) = both.expect("the stream is capturing");
        (branch, &mut self.captures[index])
    }

    /// Adds work on a capturing stream to its graph.
    pub(super) fn capture_work(&mut self, stream: StreamIndex, work: Work) -> Result<()> {
        match work {
            Work::Record(event) => {
                self.events[event].record =
                    Record::Captured(self.branch_and_capture(stream).0.clone())
            }
            // Measured: a capture cannot wait for work outside it.
            Work::Marker => {
                return Err(self.invalidate_capture_on(stream, Status::STREAM_CAPTURE_ISOLATION));
            }
            work => self.capture_node(stream, NodeWork::Queued(work)),
        }
        Ok(())
    }

    pub(super) fn capture_node(&mut self, stream: StreamIndex, work: NodeWork) {
        let (branch, capture) = self.branch_and_capture(stream);
        let (graph, mut after) = (
            capture.graph,
            Vec::from_iter(std::mem::take(&mut branch.frontier)),
        );
        // The program may have destroyed some.
        after.retain(|it| self.nodes.get(*it).is_some());
        let node = self.add_node(graph, &after, work);
        let (branch, capture) = self.branch_and_capture(stream);
        branch.frontier.insert(node);
        capture.to_join.insert(node);
    }

    /// Measured: a stream that waits for a captured event joins the capture.
    pub(super) fn join_capture(&mut self, stream: StreamIndex, from: Branch) -> Result<()> {
        let index = self
            .capture_of_record(&from)
            .map_err(|status| self.invalidate_capture_on(stream, status))?;
        if self.streams[stream].kind == StreamKind::Legacy {
            self.invalidate(index);
            return Err(Status::STREAM_CAPTURE_IMPLICIT);
        }
        match (self.capture_on(stream), &mut self.streams[stream].capture) {
            (Some(own), _) if own != index => {
                self.invalidate(own);
                self.invalidate(index);
                return Err(Status::STREAM_CAPTURE_MERGE);
            }
            (_, Some(branch)) => branch.frontier.extend(from.frontier),
            (_, vacant) => {
                *vacant = Some(from);
                self.captures[index].members.push(stream);
            }
        }
        Ok(())
    }

    fn close_capture(&mut self, index: usize) -> Capture {
        let capture = self.captures.remove(index);
        for stream in &capture.members {
            self.streams[*stream].capture = None;
        }
        capture
    }

    fn discard_capture(&mut self, capture: &Capture) {
        if !capture.is_graph_given {
            self.remove_graph(capture.graph);
        }
    }

    /// For a stream that is going away. A capture cannot outlive its origin.
    pub(super) fn leave_capture(&mut self, stream: StreamIndex) {
        let Some(index) = self.capture_on(stream) else {
            return;
        };
        if self.captures[index].origin == stream {
            let capture = self.close_capture(index);
            self.discard_capture(&capture);
        } else {
            self.captures[index]
                .members
                .retain(|member| *member != stream);
            self.streams[stream].capture = None;
        }
    }

    pub(super) fn abandon_captures(&mut self, context: Context) {
        for stream in self.streams_of(context).collect::<Vec<_>>() {
            self.leave_capture(stream);
        }
    }

    /// `cuStreamBeginCapture`. Measured: the legacy stream cannot capture.
    pub fn capture_begin(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        mode: CaptureMode,
    ) -> Result<()> {
        self.capture_begin_in(thread, stream, mode, None)
    }

    /// The same, or for `cuStreamBeginCaptureToGraph`, into a graph and after some of its nodes.
    pub fn capture_begin_in(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        mode: CaptureMode,
        given: Option<(Graph, &[Node])>,
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Ignored)?;
        require(
            self.streams[stream].kind != StreamKind::Legacy,
            Status::STREAM_CAPTURE_UNSUPPORTED,
        )?;
        require(
            self.streams[stream].capture.is_none(),
            Status::ILLEGAL_STATE,
        )?;
        let (graph, after) = match given {
            Some((graph, after)) => self.check_nodes(graph, after).map(|()| (graph, after))?,
            None => (self.graph_create(0)?, &[][..]),
        };
        let id = self.fresh_id();
        self.streams[stream].capture = Some(Branch {
            capture: id,
            frontier: after.iter().copied().collect(),
        });
        self.captures.push(Capture {
            id,
            graph,
            is_graph_given: given.is_some(),
            origin: stream,
            members: vec![stream],
            thread,
            mode,
            began: self.checker.ledger.call.clone(),
            invalidated: false,
            to_join: BTreeSet::new(),
            shown: Map::default(),
        });
        Ok(())
    }

    /// `cuStreamEndCapture`. Measured: all captured work must lead back to the first stream, and
    /// only a relaxed capture may be ended by another thread.
    pub fn capture_end(&mut self, thread: ThreadId, stream: Stream) -> Result<Graph> {
        let stream = self.resolve_stream(thread, stream, InCapture::Ignored)?;
        let index = self.capture_on(stream).ok_or(Status::ILLEGAL_STATE)?;
        if self.captures[index].origin != stream {
            self.invalidate(index);
            return Err(Status::STREAM_CAPTURE_UNMATCHED);
        }
        let ends = std::mem::take(&mut self.branch_and_capture(stream).0.frontier);
        let capture = self.close_capture(index);
        let is_joined = !capture
            .to_join
            .difference(&ends)
            .any(|it| self.is_leaf(*it));
        let may_end = capture.thread == thread || capture.mode == CaptureMode::Relaxed;
        require(!capture.invalidated, Status::STREAM_CAPTURE_INVALIDATED)
            .and(require(is_joined, Status::STREAM_CAPTURE_UNJOINED))
            .and(require(may_end, Status::STREAM_CAPTURE_WRONG_THREAD))
            .inspect_err(|_| self.discard_capture(&capture))?;
        Ok(capture.graph)
    }

    /// `cuStreamUpdateCaptureDependencies`. The only flag replaces them, and measured, those that
    /// it drops need not be joined.
    pub fn capture_update(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        nodes: &[Node],
        flags: u32,
    ) -> Result<()> {
        require(flags <= 1, Status::INVALID_VALUE)?;
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        self.check_nodes(
            self.graph_captured_on(stream)
                .ok_or(Status::ILLEGAL_STATE)?,
            nodes,
        )?;
        let (branch, capture) = self.branch_and_capture(stream);
        if flags == 1 {
            std::mem::take(&mut branch.frontier)
                .iter()
                .for_each(|it| _ = capture.to_join.remove(it));
        }
        branch.frontier.extend(nodes);
        Ok(())
    }

    /// For `cuStreamGetCaptureInfo`: the graph, and the nodes that the stream's next work would
    /// follow. They stay where they are until this is asked again, or the capture ends.
    pub fn capture_frontier(
        &mut self,
        thread: ThreadId,
        stream: Stream,
    ) -> Result<(Graph, &[Node])> {
        let stream = self.find_stream(thread, stream)?;
        if self.streams[stream].capture.is_none() {
            return Ok((Graph::NULL, &[]));
        }
        let (branch, capture) = self.branch_and_capture(stream);
        let shown = capture.shown.entry(stream.0).or_default();
        if !shown.iter().eq(&branch.frontier) {
            *shown = branch.frontier.iter().copied().collect();
        }
        Ok((capture.graph, shown))
    }

    /// `cuStreamIsCapturing` and `cuStreamGetCaptureInfo`: the status, and the capture's id or 0.
    pub fn capture_status(
        &mut self,
        thread: ThreadId,
        stream: Stream,
    ) -> Result<(CaptureStatus, u64)> {
        let stream = self.find_stream(thread, stream)?;
        if self.streams[stream].kind == StreamKind::Legacy {
            // Measured: asking the legacy stream fails as using it would, but invalidates nothing.
            let context = self.streams[stream].scope;
            let implied = self
                .captures
                .iter()
                .any(|c| self.has_blocking_member_in(c, context));
            require(!implied, Status::STREAM_CAPTURE_IMPLICIT)?;
        }
        Ok(
            match self.capture_on(stream).map(|index| &self.captures[index]) {
                None => (CaptureStatus::None, 0),
                Some(capture) if capture.invalidated => (CaptureStatus::Invalidated, capture.id),
                Some(capture) => (CaptureStatus::Active, capture.id),
            },
        )
    }

    /// `cuThreadExchangeStreamCaptureMode`: sets the thread's mode and returns the old one.
    /// Measured: it takes any number, and works even if `cuInit` failed.
    pub fn capture_exchange_mode(&mut self, thread: ThreadId, mode: u32) -> Result<u32> {
        if self.phase != crate::Phase::Failed {
            self.ready()?;
        }
        Ok(std::mem::replace(
            &mut self.thread_mut(thread).capture_mode,
            mode,
        ))
    }
}
