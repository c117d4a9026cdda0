//! Who made and who ended each object.

mod leaks;
mod misuse;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use super::shadow::Shadow;
use super::violation::{CallSite, MisuseKind, Name, Object, ObjectKind, Violation};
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
    /// A graph keeps what it both allocates and frees, though none may use that between launches.
    pub is_freed: bool,
}

/// A time in the run, as the count of frees before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    pub const NOW: Self = Self(u64::MAX);
}

/// What ends with a context.
pub(crate) struct Owned {
    pub memory: Vec<u64>,
    pub handles: Vec<u64>,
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
    /// For each context, its handles and addresses, and whether each is memory.
    owned: Map<u64, Map<u64, bool>>,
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
    /// What the checker has said that it forgets.
    forgotten: Vec<&'static str>,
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

    pub fn report(&self, violation: impl Into<Violation>) {
        let violation = violation.into();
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
            is_freed: false,
        };
        self.log(|ledger| LifetimeEvent::Created(ledger.in_context(&live)));
        if context != 0 {
            self.owned
                .entry(context)
                .or_default()
                .insert(handle, what.is_memory());
        }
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

    pub(super) fn has_memory_at(&mut self, address: u64) -> bool {
        // Most pointers are to the start of an allocation, which is quicker to find.
        self.memory.contains_key(&address) || self.memory_at(address, Moment::NOW).is_some()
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
        if let Some(owned) = self.owned.get_mut(&live.context) {
            owned.remove(&object.name.handle);
        }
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

    /// Ends a context and all that it owns.
    pub(super) fn context_ended(&mut self, context: u64) -> Owned {
        let mut owned = Vec::from_iter(self.owned.remove(&context).unwrap_or_default());
        owned.sort_unstable();
        let [memory, handles] = [true, false].map(|wanted| {
            Vec::from_iter(
                owned
                    .iter()
                    .filter(|(_, is_memory)| *is_memory == wanted)
                    .map(|it| it.0),
            )
        });
        self.report_leaks(memory.iter().map(|base| &self.memory[base]));
        self.destroyed(context);
        for base in &memory {
            let live = self.memory.remove(base);
            self.retire(live, true);
        }
        for handle in &handles {
            let live = self.handles.remove(handle);
            self.retire(live, true);
        }
        Owned { memory, handles }
    }

    fn find_freed(&self, address: u64) -> Option<&Ended> {
        let holds = |object: &Object| address.wrapping_sub(object.name.handle) < object.bytes;
        self.freed.iter().rfind(|freed| holds(&freed.object))
    }

    pub fn started(&mut self) {
        self.started_by = self.call.clone();
    }
}
