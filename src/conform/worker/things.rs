//! What a running program has made. It is learnt from the driver's answers, never predicted.

use std::collections::HashMap;

use crate::conform::calls::{BUFFER, Object, Space};

/// Where work is queued. Work in one queue is in order; of two queues, nothing is assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Queue {
    pub context: u64,
    /// The stream's index among the things.
    pub stream: usize,
    /// The thread, for a per-thread default stream.
    pub thread: Option<usize>,
    pub capture: Option<u64>,
}

pub(super) struct Thing {
    pub name: String,
    pub object: Object,
    pub value: u64,
    pub alive: bool,
    /// It was there before the program, and must be there after it.
    pub lent: bool,
    /// The context that takes it along when it goes, or 0.
    pub context: u64,
    /// The module or library that does so.
    pub parent: Option<usize>,
    /// Queues with work on this buffer that the host has not waited for.
    pub busy: Vec<Queue>,
    /// Whether every byte of this buffer was written, and free of races.
    pub settled: bool,
    /// The captured queues that use it. A graph may do so again at any time.
    pub captured_in: Vec<Queue>,
    /// A graph copies to it, or writes it from several queues.
    pub unknowable: bool,
    /// It was allocated in this capture, and exists only while that graph runs.
    pub only_in: Option<Queue>,
}

#[derive(Default)]
pub(super) struct Things {
    pub all: Vec<Thing>,
    names: HashMap<String, usize>,
    /// The buffer that was freed last, until its address may have been reused.
    pub just_freed: Option<usize>,
}

impl Thing {
    pub(super) fn space(&self) -> Option<Space> {
        match self.object {
            Object::Memory(space) => Some(space),
            _ => None,
        }
    }

    pub(super) fn is_only_busy_in(&self, queue: Option<Queue>) -> bool {
        self.busy.iter().all(|other| Some(*other) == queue)
    }
}

impl Things {
    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied()
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        object: Object,
        value: u64,
        context: u64,
    ) -> &mut Thing {
        self.alias(name, self.all.len());
        self.all.push(Thing {
            name: name.into(),
            object,
            value,
            alive: true,
            lent: false,
            context,
            parent: None,
            busy: Vec::new(),
            settled: false,
            captured_in: Vec::new(),
            unknowable: false,
            only_in: None,
        });
        self.all.last_mut().expect("it was just added")
    }

    pub(super) fn alias(&mut self, name: &str, index: usize) {
        self.names.insert(name.into(), index);
    }

    /// Ends a thing and all that goes with it.
    pub(super) fn end(&mut self, index: usize) {
        let (object, value) = (self.all[index].object, self.all[index].value);
        self.all[index].alive = false;
        for other in 0..self.all.len() {
            let thing = &self.all[other];
            let owned = object == Object::Context && thing.context == value;
            if thing.alive && (owned || thing.parent == Some(index)) {
                self.end(other);
            }
        }
    }

    /// A result as it is compared: by name if it has one, since addresses differ.
    pub(super) fn show(&self, value: u64) -> String {
        if let Ok(small) = u32::try_from(value) {
            return (small as i32).to_string();
        }
        let visible = |thing: &&Thing| thing.alive || thing.object == Object::Context;
        let named = self.all.iter().rev().filter(visible).find_map(|thing| {
            match value.checked_sub(thing.value)? {
                0 => Some(thing.name.clone()),
                offset @ ..=BUFFER => thing.space().map(|_| format!("{}+{offset}", thing.name)),
                _ => None,
            }
        });
        named.unwrap_or_else(|| "other".into())
    }

    /// Notes that work on `queue` writes to a buffer, all of it or a part, perhaps from another.
    pub(super) fn note_write(&mut self, queue: Queue, to: usize, from: Option<usize>, whole: bool) {
        let both = [Some(to), from].into_iter().flatten();
        if queue.capture.is_some() {
            let target = &mut self.all[to];
            let same_stream = |other: &Queue| {
                *other
                    == Queue {
                        capture: other.capture,
                        ..queue
                    }
            };
            target.unknowable |= from.is_some() || !target.captured_in.iter().all(same_stream);
            return both.for_each(|index| self.all[index].captured_in.push(queue));
        }
        let source_settled = from.is_none_or(|from| from != to && self.is_settled(from));
        self.all[to].settled = source_settled && (whole || self.all[to].settled);
        self.note_use(queue, &both.collect::<Vec<_>>());
    }

    /// Notes work on some buffers. If it may race, nothing that is in flight can be trusted.
    pub(super) fn note_use(&mut self, queue: Queue, buffers: &[usize]) {
        let races = buffers
            .iter()
            .any(|index| !self.all[*index].is_only_busy_in(Some(queue)));
        for index in buffers {
            self.all[*index].busy.push(queue);
        }
        for thing in self
            .all
            .iter_mut()
            .filter(|thing| races && !thing.busy.is_empty())
        {
            thing.settled = false;
        }
    }

    pub(super) fn note_wait(&mut self, waited: impl Fn(&Queue) -> bool) {
        for thing in &mut self.all {
            thing.busy.retain(|queue| !waited(queue));
        }
    }

    pub(super) fn is_settled(&self, index: usize) -> bool {
        self.all[index].settled && !self.all[index].unknowable
    }
}
