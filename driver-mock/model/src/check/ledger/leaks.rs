//! What a thread, a context or a run leaves behind.

use super::{Ledger, LiveObject};
use crate::Map;
use crate::check::{CallSite, Misuse, MisuseKind, Object};

impl Ledger {
    pub fn pushed(&mut self, thread: u64, depth: usize) {
        self.pushes
            .entry(thread)
            .or_default()
            .push((depth, self.call.clone()));
    }

    /// A thread's stack has shrunk to `depth`.
    pub fn popped(&mut self, thread: u64, depth: usize) {
        if let Some(pushes) = self.pushes.get_mut(&thread) {
            pushes.pop_if(|(pushed_to, _)| *pushed_to > depth);
        }
    }

    pub fn thread_ended(&mut self, thread: u64) {
        if let Some(pushes @ [(_, first), ..]) = self.pushes.remove(&thread).as_deref() {
            let summary = match pushes.len() {
                1 => "a thread ended without popping the context that it pushed".into(),
                count => {
                    format!("a thread ended without popping the {count} contexts that it pushed")
                }
            };
            self.report(Misuse::new(
                MisuseKind::UnpoppedContext,
                first,
                None,
                summary,
            ));
        }
    }

    /// Reports what is left at the end of a run.
    pub fn finish(&self) {
        self.report_leaks(self.memory.values().chain(self.handles.values()));
        for context in self
            .devices
            .iter()
            .filter(|device| !device.worked)
            .flat_map(|device| &device.first_context)
        {
            let summary = format!(
                "a context was made on gpu{}, which did no work",
                context.name.device
            );
            self.report(Misuse::new(
                MisuseKind::IdleContext,
                &context.made,
                Some(context),
                summary,
            ));
        }
    }

    /// One violation for each place that made something that is left.
    pub(super) fn report_leaks<'a>(&self, left: impl Iterator<Item = &'a LiveObject>) {
        let mut left: Vec<_> = left
            .filter(|live| live.must_end && !self.hides_leaks)
            .map(|live| &live.object)
            .collect();
        left.sort_by_key(|object| (object.name.what as usize, object.name.number));
        let mut groups: Vec<(&Object, u64, u64)> = Vec::new();
        let mut places = Map::default();
        for object in left {
            let CallSite {
                name,
                tag,
                return_address,
                stack,
                ..
            } = &object.made;
            let index = *places
                .entry((object.name.what, name, tag, return_address, stack))
                .or_insert_with(|| {
                    groups.push((object, 0, 0));
                    groups.len() - 1
                });
            groups[index].1 += 1;
            groups[index].2 += object.bytes;
        }
        for (first, count, bytes) in groups {
            let what = first.name.what;
            let subject = if count == 1 {
                format!("{} was", first.name)
            } else {
                format!("{count} {}s were", what.noun())
            };
            let end = if what.is_memory() {
                format!("freed ({bytes} bytes)")
            } else {
                "destroyed".into()
            };
            self.report(Misuse::new(
                MisuseKind::Leak,
                &first.made,
                Some(first),
                format!("{subject} never {end}"),
            ));
        }
    }
}
