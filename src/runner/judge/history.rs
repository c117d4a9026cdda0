//! What the contract expected after each step, kept to explain a finding.

use std::collections::{BTreeMap, BTreeSet};

use crate::contract::{ContextId, StreamId, ThreadState};
use crate::finding::Trace;
use crate::program::{Action, Program, Step, Thread};

/// The part of a thread's state that a trace shows.
#[derive(Clone, Copy)]
pub(super) enum Aspect {
    Context,
    Stream,
    Device,
}

struct Row {
    thread: Thread,
    top: Option<ContextId>,
    stream: Option<StreamId>,
}

/// A step that chose or restored something.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub(super) step: usize,
    /// For `end` and `pop`, the step that opened the scope.
    pub(super) closes: Option<usize>,
}

#[derive(Default)]
pub(super) struct History {
    /// One for each step taken or skipped.
    rows: Vec<Row>,
    last_changes: BTreeMap<Thread, Change>,
    /// Threads whose scopes the harness has begun to close.
    closing: BTreeSet<Thread>,
}

pub(super) fn or_none(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "none".into(), |value| value.to_string())
}

impl History {
    pub(super) fn note(
        &mut self,
        index: usize,
        step: &Step,
        changes: bool,
        opened_at: Option<usize>,
        after: &ThreadState,
    ) {
        self.rows.push(Row {
            thread: step.thread,
            top: after.top(),
            stream: after.stream().map(|chosen| chosen.stream),
        });
        let closes = match step.action {
            Action::Use(_) | Action::With(_) | Action::Push(_) | Action::Collect(_) if changes => {
                None
            }
            Action::End(_) | Action::Pop if changes => opened_at,
            _ => return self.note_unwritten(step, false),
        };
        let change = Change {
            step: index,
            closes,
        };
        self.last_changes.insert(step.thread, change);
    }

    pub(super) fn note_unwritten(&mut self, step: &Step, closing: bool) {
        if step.action == Action::Exit {
            self.last_changes.remove(&step.thread);
            self.closing.remove(&step.thread);
        } else if closing {
            self.closing.insert(step.thread);
        }
    }

    pub(super) fn is_closing(&self, thread: Thread) -> bool {
        self.closing.contains(&thread)
    }

    pub(super) fn last_change(&self, thread: Thread) -> Option<Change> {
        self.last_changes.get(&thread).copied()
    }

    pub(super) fn plain_trace(program: &Program, step: Option<usize>) -> Trace {
        Trace {
            program: program.clone(),
            step,
            heading: String::new(),
            values: Vec::new(),
            remark: step.map_or("", |_| "here").into(),
        }
    }

    /// The thread's expected state after each step so far, with what was `seen` after the last.
    pub(super) fn trace(
        &self,
        program: &Program,
        (thread, aspect): (Thread, Aspect),
        seen: String,
        remark: String,
    ) -> Trace {
        let show = |row: &Row| match aspect {
            _ if row.thread != thread => String::new(),
            Aspect::Context => or_none(row.top),
            Aspect::Stream => or_none(row.stream),
            Aspect::Device => or_none(row.top.map(ContextId::gpu)),
        };
        let mut values: Vec<_> = self.rows.iter().map(show).collect();
        if let Some(last) = values.last_mut() {
            *last = seen;
        }
        let what = match aspect {
            Aspect::Context => "context",
            Aspect::Stream => "stream",
            Aspect::Device => "device",
        };
        Trace {
            program: program.clone(),
            step: values.len().checked_sub(1),
            heading: format!("current {what} of {thread}"),
            values,
            remark,
        }
    }
}
