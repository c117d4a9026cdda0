//! What a running program has made. It is learnt from the driver's answers, never predicted.

use std::collections::HashMap;

use crate::conform::calls::{BUFFER, Object, Space};

/// Where work is queued. Work in one queue is in order; of two queues, nothing is assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Queue {
    pub context: u64,
    /// The stream's index among the resources.
    pub stream: usize,
    /// The thread, for a per-thread default stream.
    pub thread: Option<usize>,
    pub capture: Option<u64>,
}

pub(super) struct Resource {
    pub name: String,
    pub object: Object,
    pub value: u64,
    pub alive: bool,
    /// It was there before the program, and must be there after it.
    pub is_shared: bool,
    /// The context that takes it along when it goes, or 0.
    pub context: u64,
    /// The module or library that does so.
    pub parent: Option<usize>,
    /// Queues with work on this buffer that the host has not waited for.
    pub busy: Vec<Queue>,
    /// Whether every byte of this buffer was written, and free of races.
    pub is_determinate: bool,
    /// The captured queues that use it. A graph may do so again at any time.
    pub captured_in: Vec<Queue>,
    /// A graph copies to it, or writes it from several queues.
    pub graph_may_change: bool,
    /// It was allocated in this capture, and exists only while that graph runs.
    pub only_in: Option<Queue>,
}

#[derive(Default)]
pub(super) struct Resources {
    pub all: Vec<Resource>,
    names: HashMap<String, usize>,
    /// The buffer that was freed last, until its address may have been reused.
    pub just_freed: Option<usize>,
}

impl Resource {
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

impl Resources {
    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied()
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        object: Object,
        value: u64,
        context: u64,
    ) -> &mut Resource {
        self.alias(name, self.all.len());
        self.all.push(Resource {
            name: name.into(),
            object,
            value,
            alive: true,
            is_shared: false,
            context,
            parent: None,
            busy: Vec::new(),
            is_determinate: false,
            captured_in: Vec::new(),
            graph_may_change: false,
            only_in: None,
        });
        self.all.last_mut().expect("it was just added")
    }

    pub(super) fn alias(&mut self, name: &str, index: usize) {
        self.names.insert(name.into(), index);
    }

    /// Ends a resource and all that goes with it.
    pub(super) fn end(&mut self, index: usize) {
        let (object, value) = (self.all[index].object, self.all[index].value);
        self.all[index].alive = false;
        for other in 0..self.all.len() {
            let resource = &self.all[other];
            let owned = object == Object::Context && resource.context == value;
            if resource.alive && (owned || resource.parent == Some(index)) {
                self.end(other);
            }
        }
    }

    /// A result as it is compared: by name if it has one, since addresses differ.
    pub(super) fn show(&self, value: u64) -> String {
        if let Ok(small) = u32::try_from(value) {
            return (small as i32).to_string();
        }
        let visible = |resource: &&Resource| resource.alive || resource.object == Object::Context;
        let named = self.all.iter().rev().filter(visible).find_map(|resource| {
            match value.checked_sub(resource.value)? {
                0 => Some(resource.name.clone()),
                offset @ ..=BUFFER => resource
                    .space()
                    .map(|_| format!("{}+{offset}", resource.name)),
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
            target.graph_may_change |=
                from.is_some() || !target.captured_in.iter().all(same_stream);
            return both.for_each(|index| self.all[index].captured_in.push(queue));
        }
        let source_is_determinate =
            from.is_none_or(|from| from != to && self.has_known_bytes(from));
        self.all[to].is_determinate =
            source_is_determinate && (whole || self.all[to].is_determinate);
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
        for resource in self
            .all
            .iter_mut()
            .filter(|resource| races && !resource.busy.is_empty())
        {
            resource.is_determinate = false;
        }
    }

    pub(super) fn note_wait(&mut self, waited: impl Fn(&Queue) -> bool) {
        for resource in &mut self.all {
            resource.busy.retain(|queue| !waited(queue));
        }
    }

    pub(super) fn has_known_bytes(&self, index: usize) -> bool {
        self.all[index].is_determinate && !self.all[index].graph_may_change
    }
}
