//! Who made and who ended each object, and what is wrong with their lifetimes.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use super::shadow::Shadow;
use super::violation::{
    CallSite, KernelSite, Misuse, MisuseKind, Name, Object, ObjectKind, Violation,
};
use crate::Map;

/// How many freed allocations are remembered, and how many other ended objects.
const MAX_ENDED: usize = 4096;
/// Violations that nobody takes pile up to this many, and as many again of the graver ones.
const MAX_UNTAKEN: usize = 4096;

/// An object, and the context whose end would end it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInContext {
    /// The object.
    pub name: Name,
    /// `None` for a context, and for stream-ordered memory.
    pub context: Option<Name>,
}

/// The start or the end of an object's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifetimeEvent {
    /// It was made or allocated.
    Created(ObjectInContext),
    /// It was destroyed or freed. A context comes before what ends with it.
    Ended {
        /// The object.
        name: Name,
        /// Whether only the end of its context ended it.
        with_context: bool,
    },
}

pub(super) struct LiveObject {
    pub object: Object,
    /// The context that takes it along, or 0.
    context: u64,
    /// Whether it is the program's to end.
    must_end: bool,
    pub shadow: Shadow,
}

/// A time in the run, as the count of frees before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    pub const NOW: Self = Self(u64::MAX);
}

struct Ended {
    object: Object,
    with_context: bool,
}

#[derive(Default)]
struct DeviceUse {
    first_context: Option<Object>,
    worked: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// The call that is being made.
    pub call: CallSite,
    /// The call that started the driver.
    started_by: CallSite,
    /// In a cell, since the model finds stale handles while it only looks.
    violations: RefCell<Vec<Violation>>,
    made: [u64; ObjectKind::COUNT],
    handles: Map<u64, LiveObject>,
    memory: BTreeMap<u64, LiveObject>,
    ended: VecDeque<Ended>,
    /// Apart from the rest: a stale handle shows by its value, but a stale address only here.
    freed: VecDeque<Ended>,
    /// Freed memory with checks that are still delayed, by its address and when it was freed.
    kept: BTreeMap<(u64, Moment), LiveObject>,
    keeps_freed: bool,
    prune_above: usize,
    now: Moment,
    /// After a kernel has failed, nothing can be freed.
    pub hides_leaks: bool,
    devices: Vec<DeviceUse>,
    /// For each thread, its open pushes and how deep each made the stack.
    pushes: Map<u64, Vec<(usize, CallSite)>>,
    /// `None` unless someone has asked for them, and will take them.
    pub lifetime_events: Option<Vec<LifetimeEvent>>,
}

impl Ledger {
    pub fn take_violations(&mut self) -> Vec<Violation> {
        self.violations.take()
    }

    pub fn report(&self, violation: Violation) {
        let mut violations = self.violations.borrow_mut();
        // One launch of a large graph, or one exit, can bring thousands of the lesser sorts.
        let is_lesser = match &violation {
            Violation::Race(race) => !race.is_certain(),
            Violation::Misuse(misuse) => matches!(
                misuse.kind,
                MisuseKind::PossibleUseAfterFree
                    | MisuseKind::PossibleIllegalAddress
                    | MisuseKind::Leak
            ),
        };
        if violations.len() < MAX_UNTAKEN * if is_lesser { 1 } else { 2 } {
            violations.push(violation);
        }
    }

    fn misuse(&self, kind: MisuseKind, call: &CallSite, object: Option<&Object>, summary: String) {
        let (call, object) = (call.clone(), object.cloned());
        self.report(Violation::Misuse(Box::new(Misuse {
            kind,
            call,
            object,
            summary,
            in_kernel: None,
            began: None,
        })));
    }

    /// Reports the current call, as in "cuMemFree `did`".
    fn blame(&self, kind: MisuseKind, object: Option<&Object>, did: impl std::fmt::Display) {
        self.misuse(
            kind,
            &self.call,
            object,
            format!("{} {did}", self.call.name_or_default()),
        );
    }

    pub fn name(&mut self, what: ObjectKind, handle: u64, device: u64) -> Name {
        self.made[what as usize] += 1;
        Name {
            what,
            number: self.made[what as usize],
            device,
            handle,
        }
    }

    /// Enters something that the current call made.
    pub fn made(
        &mut self,
        what: ObjectKind,
        handle: u64,
        device: u64,
        context: u64,
        bytes: u64,
    ) -> Name {
        let name = self.name(what, handle, device);
        let object = Object {
            name,
            bytes,
            made: self.call.clone(),
            ended: None,
        };
        if matches!(what, ObjectKind::Context | ObjectKind::PrimaryContext) {
            self.device(device)
                .first_context
                .get_or_insert_with(|| object.clone());
        }
        // The runtime holds primary contexts and modules for as long as the process lives.
        let must_end = !matches!(
            what,
            ObjectKind::PrimaryContext
                | ObjectKind::Module
                | ObjectKind::Variable
                | ObjectKind::HeapMemory
        );
        let live = LiveObject {
            object,
            context,
            must_end,
            shadow: Shadow::default(),
        };
        self.log(|ledger| LifetimeEvent::Created(ledger.in_context(&live)));
        if what.is_memory() {
            self.device(device).worked |= what != ObjectKind::PinnedMemory;
            self.memory.insert(handle, live);
        } else {
            self.handles.insert(handle, live);
        }
        name
    }

    fn log(&mut self, event: impl FnOnce(&Self) -> LifetimeEvent) {
        if let Some(mut events) = self.lifetime_events.take() {
            events.push(event(self));
            self.lifetime_events = Some(events);
        }
    }

    fn in_context(&self, live: &LiveObject) -> ObjectInContext {
        let context = self.handles.get(&live.context);
        ObjectInContext {
            name: live.object.name,
            context: context.map(|context| context.object.name),
        }
    }

    pub fn live_objects(&self) -> impl Iterator<Item = ObjectInContext> {
        let all = self.handles.values().chain(self.memory.values());
        all.map(|live| self.in_context(live))
    }

    fn device(&mut self, device: u64) -> &mut DeviceUse {
        let index = device as usize;
        if self.devices.len() <= index {
            self.devices.resize_with(index + 1, DeviceUse::default);
        }
        &mut self.devices[index]
    }

    pub(super) fn worked_on(&mut self, device: u64) {
        self.device(device).worked = true;
    }

    /// The allocation that held `address` at `moment`.
    pub(super) fn memory_at(&mut self, address: u64, moment: Moment) -> Option<&mut LiveObject> {
        let holds = |it: &&mut LiveObject| address - it.object.name.handle < it.object.bytes;
        let last = self.kept.range(..=(address, Moment::NOW)).next_back();
        let kept = last.map(|(&(base, _), _)| (base, moment)..=(base, Moment::NOW));
        let kept = kept.and_then(|since| self.kept.range_mut(since).next());
        let live = self.memory.range_mut(..=address).next_back();
        let kept = kept.map(|(_, it)| it).filter(holds);
        kept.or(live.map(|(_, it)| it).filter(holds))
    }

    /// Keeps memory that is freed from now on, so that [`memory_at`](Self::memory_at) can look back.
    pub(super) fn keep_from_now(&mut self) -> Moment {
        self.keeps_freed = true;
        self.now
    }

    /// Nobody will look back past `moment` again.
    pub(super) fn forget_before(&mut self, moment: Moment) {
        self.keeps_freed = moment != Moment::NOW;
        if !self.keeps_freed || self.kept.len() > self.prune_above {
            self.kept.retain(|(_, freed), _| *freed >= moment);
            self.prune_above = 2 * self.kept.len();
        }
    }

    /// The allocation that holds `address` or once did, or else the nearest within `reach` bytes.
    pub fn memory_near(&self, address: u64, reach: u64) -> Option<&Object> {
        let distance = |it: &Object| {
            let (first, last) = (it.name.handle, it.name.handle + it.bytes - 1);
            address.abs_diff(address.clamp(first, last))
        };
        let before = self.memory.range(..=address).next_back();
        let live = before
            .into_iter()
            .chain(self.memory.range(address..).next());
        let freed = self.find_freed(address).map(|it| &it.object);
        let near = live.map(|(_, it)| &it.object).chain(freed);
        near.min_by_key(|it| distance(it))
            .filter(|it| distance(it) <= reach)
    }

    fn retire(&mut self, live: Option<LiveObject>, with_context: bool) {
        let Some(live) = live else {
            return;
        };
        let mut object = live.object.clone();
        if self.keeps_freed && object.name.what.is_memory() {
            self.kept.insert((object.name.handle, self.now), live);
            self.now.0 += 1;
        }
        let name = object.name;
        self.log(|_| LifetimeEvent::Ended { name, with_context });
        let list = if object.name.what.is_memory() {
            &mut self.freed
        } else {
            &mut self.ended
        };
        if list.len() == MAX_ENDED {
            list.pop_front();
        }
        object.ended = Some(self.call.clone());
        list.push_back(Ended {
            object,
            with_context,
        });
    }

    pub fn destroyed(&mut self, handle: u64) {
        let live = self.handles.remove(&handle);
        self.retire(live, false);
    }

    pub fn freed(&mut self, base: u64) {
        let live = self.memory.remove(&base);
        self.retire(live, false);
    }

    /// Says whether memory is the program's to free. A graph's is not
    /// until a launch leaves it allocated.
    pub fn set_must_free(&mut self, base: u64, must_free: bool) {
        if let Some(live) = self.memory.get_mut(&base) {
            live.must_end = must_free;
        }
    }

    /// Ends a context and all that it owns, and gives the handles that went with it.
    pub(super) fn context_ended(&mut self, context: u64) -> Vec<u64> {
        let owned = |(&key, live): (&u64, &LiveObject)| (live.context == context).then_some(key);
        let memory: Vec<_> = self.memory.iter().filter_map(owned).collect();
        let handles: Vec<_> = self.handles.iter().filter_map(owned).collect();
        self.report_leaks(memory.iter().map(|base| &self.memory[base]));
        self.destroyed(context);
        for base in memory {
            let live = self.memory.remove(&base);
            self.retire(live, true);
        }
        for handle in &handles {
            let live = self.handles.remove(handle);
            self.retire(live, true);
        }
        handles
    }

    fn find_freed(&self, address: u64) -> Option<&Ended> {
        let holds = |object: &Object| address.wrapping_sub(object.name.handle) < object.bytes;
        self.freed.iter().rfind(|freed| holds(&freed.object))
    }

    fn blame_for_ended(
        &self,
        kind: MisuseKind,
        verb: &str,
        Ended {
            object,
            with_context,
        }: &Ended,
    ) {
        let (kind, after) = match (with_context, object.name.what.is_memory()) {
            (true, _) if kind != MisuseKind::PossibleUseAfterFree => {
                (MisuseKind::UseAfterDestroy, "its context was destroyed")
            }
            (_, true) => (kind, "it was freed"),
            (_, false) => (kind, "it was destroyed"),
        };
        self.blame(
            kind,
            Some(object),
            format_args!("{verb} {} after {after}", object.name),
        );
    }

    /// The current call was given a handle that was valid once.
    pub fn stale_handle(&self, handle: u64) {
        match self
            .ended
            .iter()
            .rfind(|ended| ended.object.name.handle == handle)
        {
            Some(ended) => self.blame_for_ended(MisuseKind::UseAfterDestroy, "uses", ended),
            None => self.blame(
                MisuseKind::UseAfterDestroy,
                None,
                "uses a handle after its object was destroyed",
            ),
        }
    }

    /// The current call would access `address`, which is in no live allocation.
    pub fn stale_address(&self, address: u64, certain: bool) {
        match self.find_freed(address) {
            Some(ended) if certain => self.blame_for_ended(MisuseKind::UseAfterFree, "uses", ended),
            Some(ended) => self.blame_for_ended(MisuseKind::PossibleUseAfterFree, "may use", ended),
            None => {}
        }
    }

    /// The current call would free `address`, at which no live allocation starts.
    pub fn stale_free(&self, address: u64) {
        let found = self.find_freed(address);
        if let Some(ended) = found.filter(|ended| ended.object.name.handle == address) {
            self.blame_for_ended(MisuseKind::DoubleFree, "frees", ended);
        }
    }

    pub fn unmatched_release(&self, device: u64) {
        let did =
            format_args!("releases the primary context of gpu{device}, which nobody has retained");
        self.blame(MisuseKind::UnmatchedRelease, None, did);
    }

    /// The current call uses `what`, which `owner` owns, with a stream of the context `other`.
    pub fn wrong_context(&self, what: &str, handle: u64, owner: u64, other: u64) {
        let object = |handle| self.handles.get(&handle).map(|live| &live.object);
        let name =
            |context| object(context).map_or("a context".into(), |object| object.name.to_string());
        let did = format_args!(
            "uses {what} of {} with a stream of {}",
            name(owner),
            name(other)
        );
        self.blame(MisuseKind::WrongContext, object(handle), did);
    }

    pub fn call_failed(&self, error: &str) {
        self.blame(
            MisuseKind::DriverError,
            None,
            format_args!("returned {error}"),
        );
    }

    pub fn no_context(&self) {
        self.blame(
            MisuseKind::NoContext,
            None,
            "fails, as its thread has no current context",
        );
    }

    /// The current call invalidates the capture that `began` started.
    pub fn broke_capture(&self, began: &CallSite) {
        self.report(Violation::Misuse(Box::new(Misuse {
            kind: MisuseKind::BrokenCapture,
            call: self.call.clone(),
            object: None,
            summary: format!(
                "{} invalidates a stream capture",
                self.call.name_or_default()
            ),
            in_kernel: None,
            began: Some(began.clone()),
        })));
    }

    /// The current call launches `kernel`, which `does` something to memory out of its reach.
    pub fn unreachable(
        &self,
        kind: MisuseKind,
        kernel: &str,
        object: Option<&Object>,
        does: String,
    ) {
        let site = KernelSite {
            kernel: kernel.into(),
            function: String::new(),
            block: [0; 3],
            thread: [0; 3],
            source: None,
        };
        self.report(Violation::Misuse(Box::new(Misuse {
            kind,
            call: self.call.clone(),
            object: object.cloned(),
            summary: does,
            in_kernel: Some(site),
            began: None,
        })));
    }

    /// The current call queues work on `device`, outside its thread's capture on `capturing`.
    pub fn uncaptured_work(&self, device: u64, capturing: u64) {
        let did = format_args!(
            "queues work on gpu{device}, outside the capture that its thread began on gpu{capturing}"
        );
        self.blame(MisuseKind::UncapturedWork, None, did);
    }

    pub fn failed_after_fork(&self) {
        let starter = self.started_by.name_or_default();
        let did =
            format_args!("fails, as the process was forked after {starter} had started the driver");
        self.blame(MisuseKind::ForkAfterInit, None, did);
    }

    pub fn started(&mut self) {
        self.started_by = self.call.clone();
    }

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
            self.misuse(MisuseKind::UnpoppedContext, first, None, summary);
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
            self.misuse(
                MisuseKind::IdleContext,
                &context.made,
                Some(context),
                summary,
            );
        }
    }

    /// One violation for each place that made something that is left.
    fn report_leaks<'a>(&self, left: impl Iterator<Item = &'a LiveObject>) {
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
            self.misuse(
                MisuseKind::Leak,
                &first.made,
                Some(first),
                format!("{subject} never {end}"),
            );
        }
    }
}
